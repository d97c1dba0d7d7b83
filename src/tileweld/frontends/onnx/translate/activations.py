"""Activation functions, and the gated units made of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....ir.dtypes import FLOATS, NUMBERS, DType
from ...compose import elementwise
from ...compose.tensor import Tensor
from ..operation import Operation
from .arithmetic import of_floats

# Each takes the node, for its attributes, and the input in float32 or float64.
_Activation = Callable[[Operation, Tensor], Tensor]


def _plain(function: _Activation, op: Operation) -> Tensor:
    return of_floats(partial(function, op), op)


def _gated(function: _Activation, op: Operation) -> Tensor:
    gate = op.input(0, FLOATS)
    value = op.input(1, [gate.dtype])
    value.require_shape(gate.shape)
    return (function(op, gate.widened()) * value.widened()).cast(gate.dtype)


def _gelu(op: Operation, x: Tensor) -> Tensor:
    return elementwise.gelu(x) if op.choice("approximate", ("none", "tanh")) == "none" else elementwise.tanh_gelu(x)


def _swish(op: Operation, x: Tensor) -> Tensor:
    return elementwise.swish(x, op.real("alpha", 1))


def _elu(op: Operation, x: Tensor) -> Tensor:
    return elementwise.elu(x, op.real("alpha", 1))


def _celu(op: Operation, x: Tensor) -> Tensor:
    if (alpha := op.real("alpha", 1)) == 0:
        op.fail("its attribute 'alpha' is 0, and it divides by that")
    return elementwise.elu(x, alpha, 1 / alpha)


def _selu(op: Operation, x: Tensor) -> Tensor:
    return op.real("gamma", 1.05070102214813232421875) * elementwise.elu(x, op.real("alpha", 1.67326319217681884765625))


def _leaky_relu(op: Operation, x: Tensor) -> Tensor:
    return elementwise.leaky_relu(x, op.real("alpha", 0.01))


def _thresholded_relu(op: Operation, x: Tensor) -> Tensor:
    return (x > op.real("alpha", 1)).select(x, 0)


def _hard_sigmoid(op: Operation, x: Tensor) -> Tensor:
    return elementwise.hard_sigmoid(x, op.real("alpha", 0.2), op.real("beta", 0.5))


def _prelu(op: Operation) -> Tensor:
    x = op.input(0, NUMBERS)
    return elementwise.leaky_relu(x, op.input(1, [x.dtype]).broadcast(x.shape))


def _shrink(op: Operation) -> Tensor:
    x, bias, limit = op.input(0, NUMBERS), op.real("bias", 0), op.real("lambd", 0.5)
    if x.dtype.is_integer and x.dtype.bytes == 8:
        op.unsupported("Shrink on 64-bit integers")  # no float holds them all
    wide = x.widened() if x.dtype.is_float else x.cast(DType.F64)
    return (wide < -limit).select(wide + bias, (wide > limit).select(wide - bias, 0)).cast(x.dtype)


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "Relu": lambda op: op.input(0, NUMBERS).at_least(0),
    "Sigmoid": partial(of_floats, elementwise.sigmoid),
    "Softplus": partial(of_floats, elementwise.softplus),
    "Softsign": partial(of_floats, elementwise.softsign),
    "Mish": partial(of_floats, elementwise.mish),
    "HardSwish": partial(of_floats, elementwise.hard_swish),
    "HardSigmoid": partial(_plain, _hard_sigmoid),
    "Gelu": partial(_plain, _gelu),
    "Swish": partial(_plain, _swish),
    "Elu": partial(_plain, _elu),
    "Celu": partial(_plain, _celu),
    "Selu": partial(_plain, _selu),
    "LeakyRelu": partial(_plain, _leaky_relu),
    "ThresholdedRelu": partial(_plain, _thresholded_relu),
    "PRelu": _prelu,
    "Shrink": _shrink,
    "GeGLU": partial(_gated, _gelu),
    "SwiGLU": partial(_gated, _swish),
}
LIMITS = {
    "Shrink": "64-bit integers",
}
