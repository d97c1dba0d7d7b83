"""Normalisations. Statistics are taken in at least float32, and the result is rounded once."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

from ....ir.dtypes import FLOATS, DType
from ....ir.sizes import Size
from ...compose import elementwise, movement, statistics
from ...compose.tensor import Tensor
from ..operation import Operation

_WITH_CHANNELS = range(2, 64)
_WIDEST_WINDOW = 1024  # each channel of an LRN window is a term of a sum


def _working(op: Operation, x: Tensor) -> Tensor:
    """In the stash type, or in a wider one."""
    return x.cast(DType.F64) if op.dtype("stash_type", DType.F32) is DType.F64 else x.widened()


def _parameter(op: Operation, position: int, like: Tensor) -> Tensor:
    return op.input(position, FLOATS).cast(like.dtype)


def _trailing_axes(op: Operation, x: Tensor) -> range:
    return range(op.axis(op.integer("axis", -1), x.rank), x.rank)


def _layer(op: Operation) -> list[Tensor]:
    x, stash = op.input(0, FLOATS), op.dtype("stash_type", DType.F32)
    mean, centred, variance = statistics.moments(_working(op, x), _trailing_axes(op, x))
    inverse = statistics.inverse_deviation(variance, op.real("epsilon", 1e-5))
    y = centred * inverse * _parameter(op, 1, mean).broadcast(x.shape)
    if op.has_input(2):
        y += _parameter(op, 2, y).broadcast(x.shape)
    return [y.cast(x.dtype), mean.cast(stash), inverse.cast(stash)]


def _rms(op: Operation) -> Tensor:
    x, scale = op.input(0, FLOATS), op.input(1, FLOATS)
    y = statistics.rms_normalise(_working(op, x), _trailing_axes(op, x), op.real("epsilon", 1e-5))
    return (y * scale.cast(y.dtype).broadcast(x.shape)).cast(scale.dtype)


def _affine(op: Operation, y: Tensor) -> Tensor:
    """With the scale and the bias of each position on axis 1."""
    return y * _parameter(op, 1, y).along(1, y.shape) + _parameter(op, 2, y).along(1, y.shape)


def _instance(op: Operation) -> Tensor:
    x = op.input(0, FLOATS, _WITH_CHANNELS)
    return _affine(op, statistics.standardise(x.widened(), range(2, x.rank), op.real("epsilon", 1e-5))).cast(x.dtype)


def _group(op: Operation) -> Tensor:
    x, groups = op.input(0, FLOATS, _WITH_CHANNELS), op.positive("num_groups")
    grouped = _working(op, x).reshape([x.shape[0], groups, op.divided(x.shape[1], groups), *x.shape[2:]])
    y = statistics.standardise(grouped, range(2, grouped.rank), op.real("epsilon", 1e-5))
    if op.opset < 21:  # its scale and bias were by group, not by channel
        return _affine(op, y).cast(x.dtype).reshape(x.shape)
    scale, bias = (
        _parameter(op, position, y).along(1, x.shape).reshape([*y.shape[1:3], *[1] * (x.rank - 2)])
        for position in (1, 2)
    )
    return (y * scale + bias).cast(x.dtype).reshape(x.shape)


def _batch(op: Operation) -> list[Tensor]:
    given = op.input(0, FLOATS, range(1, 64))
    x = given.widened().unsqueeze([1] if given.rank == 1 else [])
    if op.opset < 9 and not op.flag("spatial", True):
        op.unsupported("statistics for each position (spatial=0)")
    scale, bias, mean, variance = (_parameter(op, position, x).along(1, x.shape) for position in range(1, 5))
    momentum, running = op.real("momentum", 0.9), []
    if op.opset >= 14 and op.flag("training_mode"):
        new_mean, centred, new_variance = statistics.moments(x, [0, *range(2, x.rank)])
        for position, old, new in (3, mean, new_mean), (4, variance, new_variance):
            running.append((old * momentum + new * (1 - momentum)).reshape([x.shape[1]]).cast(op.input(position).dtype))
        variance = new_variance
    else:
        centred = x - mean
    y = centred * (scale / elementwise.sqrt(variance + op.real("epsilon", 1e-5))) + bias
    return [y.cast(given.dtype).reshape(given.shape), *running]


def _lp(op: Operation) -> Tensor:
    x, p = op.input(0, FLOATS), op.integer("p", 2)
    if p not in (1, 2):
        op.fail(f"its attribute 'p' is {p}", "Use 1 or 2.")
    axes = [op.axis(op.integer("axis", -1), x.rank)]
    scaled, _ = statistics.in_range(x.widened(), axes)
    norm = statistics.norm(scaled, axes, p)
    return (scaled / norm.equals(0).select(1, norm)).cast(x.dtype)


def _mean_variance(op: Operation) -> Tensor:
    x = op.input(0, FLOATS)
    axes = op.axes(op.integers("axes", [0, 2, 3]) or range(x.rank), x.rank)
    _, centred, variance = statistics.moments(x.widened(), axes)
    return (centred / (elementwise.sqrt(variance) + op.real("epsilon", 1e-9))).cast(x.dtype)


def _local_response(op: Operation) -> Tensor:
    given, size = op.input(0, FLOATS, _WITH_CHANNELS), op.positive("size")
    if size > _WIDEST_WINDOW:
        op.unsupported(f"a window of over {_WIDEST_WINDOW} channels")
    x = given.widened()

    def square(shift: int) -> Tensor:
        before: list[Size] = [shift if axis == 1 else 0 for axis in range(x.rank)]
        shifted = movement.pad(x, before, [-amount for amount in before])
        return shifted * shifted

    total = reduce(operator.add, map(square, range(-(size // 2), (size + 1) // 2)))
    base = op.real("bias", 1) + op.real("alpha", 1e-4) / size * total
    return (x / elementwise.power(base, base.constant(op.real("beta", 0.75)))).cast(given.dtype)


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor]]] = {
    "LayerNormalization": _layer,
    "RMSNormalization": _rms,
    "InstanceNormalization": _instance,
    "GroupNormalization": _group,
    "BatchNormalization": _batch,
    "LpNormalization": _lp,
    "MeanVarianceNormalization": _mean_variance,
    "LRN": _local_response,
}
LIMITS = {
    "BatchNormalization": "`spatial=0`; the training outputs before opset 14",
    "LRN": f"A window of over {_WIDEST_WINDOW} channels",
}
