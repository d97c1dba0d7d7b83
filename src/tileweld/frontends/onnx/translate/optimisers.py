"""One step of training, for any number of tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....ir import ops
from ....ir.dtypes import DType
from ...compose.elementwise import sqrt
from ...compose.tensor import Tensor
from ..operation import Operation

_TYPES = (DType.F32, DType.F64)


def _step(rule: Callable[..., list[Tensor]], states: int, op: Operation) -> list[Tensor]:
    """The rule takes the rate, the count of steps, a tensor, its gradient and its states, and gives the new ones."""
    count, extra = divmod(len(op.values(2)), 2 + states)
    if extra or not count:
        op.fail(f"it needs {2 + states} inputs for each tensor, after the rate and the count")
    rate, steps = op.input(0, _TYPES).reshape([]), op.input(1, [DType.I64]).reshape([])
    results = []
    for number in range(count):
        x, gradient, *old = (op.input(2 + number + kind * count, _TYPES) for kind in range(2 + states))
        gradient += op.real("norm_coefficient", 0) * x
        results.append(rule(op, rate.cast(x.dtype), steps.cast(x.dtype), x, gradient, *old))
    return [x for kind in zip(*results, strict=True) for x in kind]


def _momentum(op: Operation, rate: Tensor, steps: Tensor, x: Tensor, gradient: Tensor, speed: Tensor) -> list[Tensor]:
    alpha = op.real("alpha")
    speed = alpha * speed + (steps > 0).select(x.constant(op.real("beta")), 1) * gradient
    nesterov = op.choice("mode", ("standard", "nesterov"), required=True) == "nesterov"
    return [x - rate * (gradient + alpha * speed if nesterov else speed), speed]


def _adagrad(op: Operation, rate: Tensor, steps: Tensor, x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
    rate /= 1 + steps * op.real("decay_factor", 0)
    squares += gradient * gradient
    return [x - rate * gradient / (sqrt(squares) + op.real("epsilon", 1e-6)), squares]


def _adam(
    op: Operation, rate: Tensor, steps: Tensor, x: Tensor, gradient: Tensor, speed: Tensor, squares: Tensor
) -> list[Tensor]:
    alpha, beta = op.real("alpha", 0.9), op.real("beta", 0.999)
    speed, squares = alpha * speed + (1 - alpha) * gradient, beta * squares + (1 - beta) * gradient * gradient
    first, second = (1 - x.constant(decay).apply(ops.POW, steps) for decay in (alpha, beta))
    rate = (steps > 0).select(rate * sqrt(second) / first, rate)
    x -= rate * speed / (sqrt(squares) + op.real("epsilon", 1e-6))
    return [x.scaled(1 - op.real("norm_coefficient_post", 0)), speed, squares]


OPS: dict[str, Callable[[Operation], list[Tensor]]] = {
    "ai.onnx.preview.training.Momentum": partial(_step, _momentum, 1),
    "ai.onnx.preview.training.Adagrad": partial(_step, _adagrad, 1),
    "ai.onnx.preview.training.Adam": partial(_step, _adam, 2),
}
