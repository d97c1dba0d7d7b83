"""Loads and stores of global memory.

A copy moves rows that are contiguous there. Where those are not the tile's rows, it goes through a tile in memory's
order, which a gather rearranges. Axes along which an access does not step evenly become loops around the copy.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ....ir.dtypes import HALVES, DType
from ....ir.sizes import Axis, Size, ceil_div, maximum, minimum, proves, stride, substitute
from ....ir.stages import typical
from ....ir.values import Buffer, Load, Role
from .. import code
from ..code import Constant, View
from . import scalar
from .emitter import UNIT, Axes, Emitter, Operand, Point, axes_of, whole
from .indices import Via, arranged, axes_in
from .tiles import WIDE, carrier, converted, held, one_in_a_block


@dataclass(frozen=True)
class _Route:
    axes: Axes  # of the tile that is copied. If no axis is contiguous, the last is UNIT or has small gaps
    steps: dict[Axis, Size]  # of the axes that the copy itself covers, in order; forwards
    flips: dict[Axis, Size]  # the axes that run backwards in memory, and their indices from the other end

    @property
    def loops(self) -> list[Axis]:
        return [axis for axis in self.axes if axis not in self.steps]


def _route(out: Emitter, offset: Size, axes: Axes, where: Sequence[Size], gathered: set[Axis], gap: int) -> _Route:
    """The elements of a row may be up to `gap` apart."""
    steps: dict[Axis, Size] = {}
    flips: dict[Axis, Size] = {}
    for axis in axes:
        step = stride(offset, axis)
        if step and axis not in gathered and not axes_in(step) and (proves(step) or proves(-step)):
            steps[axis] = step if proves(step) else -step
            flips |= {} if proves(step) else {axis: axis.extent - 1 - axis}
    for condition in where:
        # A copy can be cut short along one axis of each condition.
        bounded = [axis for axis in steps if axis in axes_in(condition)]
        even = [axis for axis in bounded if isinstance(stride(condition, axis), int)]
        kept = max(even, key=lambda axis: (steps[axis] == 1, typical(axis.extent)), default=None)
        steps = {axis: step for axis, step in steps.items() if axis not in bounded or axis == kept}
    close = {axis: step for axis, step in reversed(steps.items()) if isinstance(step, int) and step <= gap}
    row = min(close, key=close.__getitem__, default=UNIT)
    order = (*(axis for axis in axes if axis not in (row, UNIT)), row)
    steps[row] = steps.get(row, 1)
    return _Route(order, {a: steps[a] for a in order if a in steps}, {a: flips[a] for a in flips if a in steps})


def _stored(buffer: Buffer) -> DType:
    return DType.U8 if buffer.dtype is DType.BOOL else buffer.dtype


def load(out: Emitter, value: Load, via: Via) -> Operand:
    buffer, dtype, axes = value.buffer, _stored(value.buffer), out.ordered(value.axes)
    where = [*value.where, *(axis.extent - 1 for axis in via if not proves(axis.extent - 1))]
    # What lies between the elements of a buffer that this phase writes may be another core's, or not there yet.
    gap = code.per_block(dtype) if buffer.role is Role.INPUT else 1
    route = _route(out, value.offset, axes, where, axes_of(*via.values()), gap)
    if list(route.steps) == [UNIT] and buffer.role is Role.INPUT:
        return _by_element(out, value, where, via)
    offset = substitute(value.offset, route.flips)
    where = [substitute(condition, route.flips) for condition in where]
    *outer, row = route.axes
    step = route.steps[row]
    span = row if step == 1 else Axis(f"{row.name}_by{step}", (row.extent - 1) * step + 1)
    out.capacities[span] = out.capacity(row) * step
    staged = out.tile(dtype, (*outer, span), buffer.name)
    if where:
        out(code.Fill(whole(staged.tensor), Constant(dtype, 0)))
    with out.loops(route.loops) as loops:
        point = scalar.with_indices(out, loops, via)
        first, counts, conditions = _box([substitute(condition, point) for condition in where], tuple(route.steps))
        shape = (*(counts[axis] for axis in route.steps if axis != row), (counts[row] - 1) * step + 1)
        source = View(buffer, substitute(offset, {**point, **first}), shape, (*list(route.steps.values())[:-1], 1))
        start = staged.position({**loops, **first, span: first[row] * step})
        result = View(staged.tensor, start, shape, staged.at(loops).strides)
        with out.when(conditions):
            out(code.Load(result, source, padded=counts[row] != row.extent))
    moved = route.flips if span == row else {**route.flips, span: route.flips.get(row, row) * step}
    return arranged(out, staged, axes, moved)


def _box(where: Sequence[Size], axes: Axes) -> tuple[Point, Point, list[Size]]:
    """The first index and the count along each axis for which the conditions hold, and when there are any."""
    first: dict[Axis, Size] = dict.fromkeys(axes, 0)
    end = {axis: axis.extent for axis in axes}
    others = []
    for condition in where:
        if not axes_in(condition):
            others.append(condition)
            continue
        (axis,) = axes_in(condition)
        step, rest = stride(condition, axis), substitute(condition, {axis: 0})
        assert isinstance(step, int)
        if step > 0:
            first[axis] = maximum(first[axis], ceil_div(-rest, step))
        else:
            end[axis] = minimum(end[axis], rest // -step + 1)
    counts = {axis: end[axis] - first[axis] for axis in axes}
    return first, counts, [*others, *(count - 1 for axis, count in counts.items() if count != axis.extent)]


def _by_element(out: Emitter, value: Load, where: Sequence[Size], via: Via) -> Operand:
    def element(point: Point) -> code.Register:
        return scalar.fetch(out, View(value.buffer, substitute(value.offset, point), (1,), (1,)))

    if not (value.axes or where or value.dtype in HALVES):
        return element(scalar.with_indices(out, {}, via))
    result = out.tile(_stored(value.buffer), out.ordered(value.axes), value.buffer.name)
    with out.loops(result.axes) as loops:
        point = scalar.with_indices(out, loops, via)
        with out.block() as body:
            out(code.Write(result.element(point), element(point)))
        otherwise = code.Write(result.element(point), Constant(result.dtype, 0))
        out.choose((substitute(condition, point) for condition in where), body, [otherwise])
    return result


def store(out: Emitter, buffer: Buffer, offset: Size, x: Operand) -> None:
    """`x` holds values of the buffer's type."""
    dtype, axes = _stored(buffer), out.ordered(axes_in(offset))
    route = _route(out, offset, axes, (), set(), 1)
    if route.axes == axes and not route.flips:
        tile = held(out, x, dtype, axes)
    else:
        word = DType.I32 if dtype in WIDE and x.dtype is DType.I32 else carrier(buffer.dtype)
        order = tuple(axis for axis in route.axes if axis != UNIT)
        tile = arranged(out, held(out, x, word, axes), order, route.flips)
        tile = converted(out, tile, dtype) if order == route.axes else one_in_a_block(out, tile, dtype)
    with out.loops(route.loops) as point:
        source = tile.at(point).view()
        start = substitute(substitute(offset, route.flips), {**point, **dict.fromkeys(route.steps, 0)})
        out(code.Store(View(buffer, start, source.shape, tuple(route.steps.values())), source))
