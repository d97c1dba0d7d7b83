"""Loads and stores of global memory.

A copy moves rows that are contiguous there. Where those are not the tile's rows, it goes through a tile in memory's
order, which a gather rearranges. Axes along which an access does not step evenly become loops around the copy.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ....ir.dtypes import HALVES, DType
from ....ir.nests import typical
from ....ir.sizes import Axis, Size, ceil_div, constant_term, maximum, minimum, proves, stride, substitute, total
from ....ir.values import Buffer, Load, Role
from .. import code
from ..code import Constant, View
from . import scalar
from .emitter import UNIT, Axes, Emitter, Operand, Point, axes_of, whole
from .indices import Via, arranged, axes_in
from .tiles import WIDE, assign, carrier, converted, held, one_in_a_block

_LONG_STORE = 512  # bytes; a shorter row that is not whole blocks is slow to store


@dataclass(frozen=True)
class _Route:
    outer: Axes  # of the tile that is copied
    row: dict[Axis, int]  # the axes that one contiguous row spans, with their steps; UNIT if none is close enough
    steps: dict[Axis, Size]  # of the outer axes that the copy itself covers; the others are loops
    flips: dict[Axis, Size]  # the axes that run backwards in memory, and their indices from the other end

    @property
    def loops(self) -> list[Axis]:
        return [axis for axis in self.outer if axis not in self.steps]

    def length(self, count: Callable[[Axis], Size]) -> Size:
        return total((count(axis) - 1) * step for axis, step in self.row.items()) + 1

    def span(self, out: Emitter) -> Axis:
        """The index within a row."""
        if list(self.row.values()) == [1]:
            return next(iter(self.row))
        span = Axis("_".join(f"{a.name}_by{step}" for a, step in self.row.items()), self.length(lambda a: a.extent))
        out.capacities[span] = self.length(out.capacity)
        return span


def _route(
    offset: Size, axes: Axes, where: Sequence[Size], gathered: set[Axis], buffer: Buffer, stores: bool
) -> _Route:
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
    row = _row(steps, set().union(*map(axes_in, where)), buffer, stores)
    outer = tuple(axis for axis in axes if axis not in (*row, UNIT))
    return _Route(outer, row, {a: steps[a] for a in outer if a in steps}, {a: flips[a] for a in flips if a in steps})


def _row(steps: dict[Axis, Size], bounded: set[Axis], buffer: Buffer, stores: bool) -> dict[Axis, int]:
    """Short rows are slow to copy, so a row takes in more axes while it is short and they are close."""
    width = buffer.dtype.bytes
    # What lies between the elements of a buffer that this phase writes may be another core's, or not there yet.
    gap = code.BLOCK // width - 1 if buffer.role is Role.INPUT else 0
    fixed = {axis: step for axis, step in reversed(steps.items()) if isinstance(step, int)}
    row: dict[Axis, int] = {}
    length = 1
    for axis in sorted(fixed, key=fixed.__getitem__):
        if fixed[axis] > length + gap or (row and bounded.intersection([*row, axis])):
            break
        row[axis] = fixed[axis]
        if not isinstance(axis.extent, int) or buffer.dtype in WIDE:  # no gather rearranges those
            break
        length += (axis.extent - 1) * fixed[axis]
        if length * width % code.BLOCK == 0 or length * width > (_LONG_STORE if stores else code.BLOCK):
            break
    return row or {UNIT: 1}


def _stored(buffer: Buffer) -> DType:
    return DType.U8 if buffer.dtype is DType.BOOL else buffer.dtype


def load(out: Emitter, value: Load, via: Via) -> Operand:
    buffer, dtype, axes = value.buffer, _stored(value.buffer), out.ordered(value.axes)
    where = [*value.where, *(axis.extent - 1 for axis in via if not proves(axis.extent - 1))]
    route = _route(value.offset, axes, where, axes_of(*via.values()), buffer, stores=False)
    if UNIT in route.row and not route.steps and buffer.role is Role.INPUT:
        return _by_element(out, value, where, via)
    offset = substitute(value.offset, route.flips)
    where = [substitute(condition, route.flips) for condition in where]
    span = route.span(out)
    staged = out.tile(dtype, (*route.outer, span), buffer.name)
    if where:
        out(code.Fill(whole(staged.tensor), Constant(dtype, 0)))
    with out.loops(route.loops) as loops:
        point = scalar.with_indices(out, loops, via)
        first, counts, conditions = box([substitute(c, point) for c in where], (*route.steps, *route.row))
        shape = (*(counts[axis] for axis in route.steps), route.length(counts.__getitem__))
        source = View(buffer, substitute(offset, {**point, **first}), shape, (*route.steps.values(), 1))
        start = staged.position({**loops, **first, span: total(first[a] * step for a, step in route.row.items())})
        result = View(staged.tensor, start, shape, staged.at(loops).strides)
        with out.when(conditions):
            out(code.Load(result, source, padded=shape[-1] != span.extent))
    if span in route.row:
        return arranged(out, staged, axes, route.flips)
    within = total(route.flips.get(axis, axis) * step for axis, step in route.row.items())
    return arranged(out, staged, axes, {**route.flips, span: within})


def box(where: Sequence[Size], axes: Axes) -> tuple[Point, Point, list[Size]]:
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


def store_all(out: Emitter, stores: Sequence[tuple[Buffer, Size, Operand]]) -> None:
    """Stores that interleave, such as the narrow parts of a concat, become one whose rows are long."""
    groups: dict[tuple[Buffer, Size], dict[int, Operand]] = defaultdict(dict)
    for buffer, offset, x in stores:
        groups[buffer, offset - constant_term(offset)][constant_term(offset)] = x
    for (buffer, offset), parts in groups.items():
        starts = sorted(parts)
        step, *uneven = {b - a for a, b in pairwise(starts)} or {0}
        width = step * buffer.dtype.bytes
        if uneven or width % code.BLOCK == 0 or width > _LONG_STORE or buffer.dtype in WIDE or not axes_in(offset):
            for start in starts:
                store(out, buffer, offset + start, parts[start])
            continue
        part = Axis("part", len(starts))
        stack = out.tile(carrier(buffer.dtype), (part, *out.ordered(axes_in(offset))))
        for number, start in enumerate(starts):
            assign(out, stack.at({part: number}), parts[start])
        with out.reordered(stack.axes):
            store(out, buffer, offset + starts[0] + part * step, stack)


def store(out: Emitter, buffer: Buffer, offset: Size, x: Operand) -> None:
    """`x` holds values of the buffer's type."""
    dtype, axes = _stored(buffer), out.ordered(axes_in(offset))
    route = _route(offset, axes, (), set(), buffer, stores=True)
    span, moved = route.span(out), dict(route.flips)
    order = (*route.outer, span)
    if order == axes and not moved:
        tile = held(out, x, dtype, axes)
    else:
        if span not in route.row:
            digits = {axis: span // step % axis.extent for axis, step in list(route.row.items())[:-1]}
            digits |= {axis: span // step for axis, step in list(route.row.items())[-1:]}
            moved |= {axis: substitute(moved.get(axis, axis), digits) for axis in digits}
        word = DType.I32 if dtype in WIDE and x.dtype is DType.I32 else carrier(buffer.dtype)
        tile = arranged(out, held(out, x, word, axes), route.outer if span == UNIT else order, moved)
        tile = one_in_a_block(out, tile, dtype) if span == UNIT else converted(out, tile, dtype)
    with out.loops(route.loops) as point:
        source = tile.at(point).view()
        start = substitute(substitute(offset, route.flips), {**point, **dict.fromkeys((*route.steps, *route.row), 0)})
        out(code.Store(View(buffer, start, source.shape, (*route.steps.values(), 1)), source))
