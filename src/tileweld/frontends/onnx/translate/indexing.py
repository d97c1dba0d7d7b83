"""Ops that choose elements by the values of an index tensor, or by comparing positions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ....ir.dtypes import NUMBERS, DType
from ....ir.sizes import Expr, Size, maximum
from ...compose.elementwise import floor_mod
from ...compose.movement import pad
from ...compose.tensor import Tensor
from ..operation import Operation
from ..values import Value
from .casts import moving
from .generators import require_sizes

INDICES = (DType.I32, DType.I64)
_SOME_AXES = range(1, 64)


def from_the_start(indices: Tensor) -> Tensor:
    """For ops whose indices never count from the end: a negative one fails the run, as one past the end does."""
    return (indices < 0).select(indices.dtype.highest, indices)


def _gather(op: Operation) -> Tensor:
    x = op.input(0)
    return x.take(op.input(1, INDICES), op.axis(op.integer("axis", 0), x.rank))


def _gather_elements(op: Operation) -> Tensor:
    x = op.input(0)
    indices, axis = op.input(1, INDICES, [x.rank]), op.axis(op.integer("axis", 0), x.rank)
    for other in range(x.rank):
        if other != axis:
            problem = f"its indices have the size {{left}} on axis {other}, but its data only {{right}}."
            op.builder.require_at_most(indices.shape[other], x.shape[other], f"{problem} Check their shapes.")
    return x.gather(indices.shape, lambda *i: (*i[:axis], indices, *i[axis + 1 :]))


def _gather_nd(op: Operation) -> Tensor:
    x, indices, batch = op.input(0), op.input(1, INDICES, _SOME_AXES), op.integer("batch_dims", 0)
    *outer, width = indices.shape
    if isinstance(width, Expr):
        op.unsupported("indices whose last size is symbolic")
    if not (0 <= batch < indices.rank and 1 <= width <= x.rank - batch):
        op.fail(f"{batch} batch axes and {width} indices do not fit data of rank {x.rank}")
    indices.require_shape([*x.shape[:batch], *indices.shape[batch:]])
    shape = [*outer, *x.shape[batch + width :]]

    def component(number: int) -> Tensor:
        return indices.view(shape, lambda *i: (*i[: len(outer)], number))

    components = [component(number) for number in range(width)]
    return x.gather(shape, lambda *i: (*i[:batch], *components, *i[len(outer) :]))


def _one_hot(op: Operation) -> Tensor:
    indices, depths, values = op.input(0, NUMBERS), op.known(op.input(1, NUMBERS)), op.input(2)
    if len(depths) != 1 or not (isinstance(depths[0], Expr) or math.isfinite(depths[0])):
        op.fail(f"its depth is {depths}, but must be one number")
    depth: Size = depths[0] if isinstance(depths[0], Expr) else int(depths[0])
    require_sizes(op, [depth])
    values.require_shape([2])
    axis = op.axis(op.integer("axis", -1), indices.rank + 1)
    chosen = indices.cast(DType.I64).unsqueeze([axis])
    if indices.dtype.lowest < 0:
        chosen = (chosen < 0).select(chosen + op.wrap(op.builder.scalar(depth)), chosen)
    classes = op.wrap(op.builder.iota([depth], lambda i: i)).unsqueeze(range(1, chosen.rank - axis))
    return chosen.equals(classes).select(values.view([], lambda: [1]), values.view([], lambda: [0]))


def _trilu(op: Operation) -> Tensor:
    x = op.input(0, ranks=range(2, 64))
    diagonal, limit = x.positions(x.rank - 1) - x.positions(x.rank - 2), op.scalar(1, [DType.I64]) or 0
    return (diagonal >= limit if op.flag("upper", True) else diagonal <= limit).select(x, 0)


def _reverse_sequence(op: Operation) -> Tensor:
    x, batch, time = op.input(0, ranks=range(2, 64)), op.integer("batch_axis", 1), op.integer("time_axis", 0)
    if {batch, time} != {0, 1}:
        op.fail("one of its batch and time axes must be 0, and the other 1")
    lengths, steps = op.input(1, [DType.I64]).along(batch, x.shape), x.positions(time)
    # A negative length becomes an index past the end, so that the run fails as it does for one that is too long.
    sources = (steps < lengths).select(lengths - 1 - steps, (lengths < 0).select(DType.I64.highest, steps))
    return x.gather(x.shape, lambda *i: (*i[:time], sources, *i[time + 1 :]))


def _tensor_scatter(op: Operation) -> Tensor:
    cache = op.input(0)
    update, axis = op.input(1, [cache.dtype], [cache.rank]), op.axis(op.integer("axis", -2), cache.rank)
    if axis == 0:
        op.fail("its axis is that of the batch")
    extent, length = cache.shape[axis], update.shape[axis]
    update.require_shape([*cache.shape[:axis], length, *cache.shape[axis + 1 :]])
    op.builder.require_at_most(length, extent, "its update is longer than its cache. Check the shapes of the inputs.")
    room, count = op.wrap(op.builder.scalar(extent)), op.wrap(op.builder.scalar(length))
    starts = op.input(2, [DType.I64]).along(0, cache.shape) if op.has_input(2) else room.constant(0)
    offsets = cache.positions(axis) - starts
    if circular := op.choice("mode", ("linear", "circular")) == "circular":
        offsets = floor_mod(offsets, room)
    written = (offsets >= 0) & (offsets < count)
    sources = written.select(offsets, 0)
    if not circular:
        # An update that does not fit becomes an index past the end, which fails the run.
        sources = ((starts < 0) | (starts > room - count)).select(DType.I64.highest, sources)
    # Padding gives the unwritten places something to read even if the update is empty.
    padded = pad(update, [0] * cache.rank, [maximum(1 - length, 0) if a == axis else 0 for a in range(cache.rank)])
    return written.select(padded.gather(cache.shape, lambda *i: (*i[:axis], sources, *i[axis + 1 :])), cache)


OPS: dict[str, Callable[[Operation], Tensor | Value]] = {
    "Gather": partial(moving, _gather, [0]),
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "TensorScatter": partial(moving, _tensor_scatter, [0, 1]),
    "OneHot": _one_hot,
    "Trilu": _trilu,
    "ReverseSequence": _reverse_sequence,
}
LIMITS = {
    "GatherND": "Indices whose last size is symbolic",
}
