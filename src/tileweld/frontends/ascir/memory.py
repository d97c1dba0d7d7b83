"""Translates views of global memory into indices. A tensor's memory is its elements in row-major order.

So repeats (s0, s1) with strides (s1, 1) are an array of shape (s0, s1), and with strides (1, s0) one of shape (s1, s0).
Repeats (1, s1) with strides (0, 1) are an array of shape (1, s1).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

from ...ir.graph import Shape, View, axes_of, flat_index, strides_of
from ...ir.nests import typical
from ...ir.sizes import Size, exact_quotient, maximum, minimum, product, proves, split_multiples, total
from ..compose.tensor import Tensor, concat
from .model import FIX


@dataclass(frozen=True)
class Window:
    """The element at index i is at offset + sum(i[k] * strides[k])."""

    axes: tuple[int, ...]  # the ids of original axes
    repeats: Shape
    strides: Shape
    offset: Size = 0

    @property
    def distinct(self) -> Shape:
        """The repeats, but 1 where all are the same element."""
        return tuple(1 if step == 0 else count for count, step in zip(self.repeats, self.strides, strict=True))

    @property
    def order(self) -> list[int]:
        """The positions that step through memory, the slowest first. A guess, where strides are symbols."""
        live = [position for position, count in enumerate(self.distinct) if count != 1]
        return sorted(live, key=lambda position: -abs(typical(self.strides[position])))

    @property
    def memory_order(self) -> list[int]:
        """Every position. Those that do not step stay where they are."""
        live = iter(self.order)
        return [position if count == 1 else next(live) for position, count in enumerate(self.distinct)]

    @property
    def bounds(self) -> tuple[Size, Size]:
        """The first place that it touches, and the one after the last, unless it is empty."""
        ends = [((count - 1) * step, step) for count, step in zip(self.repeats, self.strides, strict=True)]
        low = total(0 if proves(step) else end if proves(-step) else minimum(end, 0) for end, step in ends)
        return self.offset + low, self.offset + total(end for end, _ in ends) - low + 1


def memory_shape(windows: Sequence[Window]) -> Shape:
    """The shape of an array that is known only by its views: their rows, in the order of memory."""
    main = max(windows, key=lambda window: len(window.order))
    places = sorted(main.order)
    steps = [_magnitude(main.strides[position]) for position in main.order]
    end = reduce(maximum, (window.bounds[1] for window in windows))
    if not steps:
        return (*main.distinct[:-1], end) if main.axes or end != 1 else ()
    if steps[-1] != 1 and places[-1] < len(main.axes) - 1:
        places, steps = [*places, len(main.axes) - 1], [*steps, 1]  # it is a column
    inner = [exact_quotient(outer, step) for outer, step in pairwise([*steps[:-1], 1])]
    if None in inner:
        return (end,)
    rows = reduce(maximum, (_rows(window, steps[0]) for window in windows))
    dims = dict(zip(places, [rows if inner else rows * steps[0], *inner], strict=True))
    for place, position in zip(places, main.order, strict=False):
        stacked = exact_quotient(dims[place] or 0, main.repeats[position])
        if len(windows) > 1 and place > 0 and place - 1 not in dims and stacked:
            dims |= {place - 1: stacked, place: main.repeats[position]}  # each view is one of a stack
    return tuple(size if (size := dims.get(place)) is not None else 1 for place in range(len(main.axes)))


def _magnitude(step: Size) -> Size:
    return -step if typical(step) < 0 else step


def _divmod(place: Size, step: Size) -> tuple[Size, Size]:
    return divmod(place, step) if isinstance(place, int) and isinstance(step, int) else split_multiples(place, step)


def _rows(window: Window, step: Size) -> Size:
    """How many rows of that length it reaches into."""
    slowest = window.order[:1]
    if not isinstance(window.bounds[1], int) and slowest and _magnitude(window.strides[slowest[0]]) == step:
        return _divmod(window.bounds[0], step)[0] + window.repeats[slowest[0]]
    return (window.bounds[1] + step - 1) // step


def _require_inside(window: Window, shape: Shape, x: Tensor, verb: str) -> None:
    (low, end), count, any_ = window.bounds, product(shape), minimum(product(window.repeats), 1)
    if not proves(low):
        x.builder.require_at_most(0, low * any_, f"it {verb} element {{right}}, before the tensor's start. {FIX}")
    if not proves(count - end):
        problem = f"it {verb} up to element {{left}} of a tensor that has {{right}}. Check the shapes of the inputs."
        x.builder.require_at_most(end * any_, count, problem)


def _box(window: Window, shape: Shape) -> tuple[list[Size], list[int | None]] | None:
    """If the view is a slice of the array: where it starts, and which of its positions runs along each axis."""
    if 0 in shape:
        return None
    live = {window.strides[position]: position for position in window.order}
    overlaps = len(live) < len(window.order)
    starts: list[Size] = []
    along: list[int | None] = []
    rest = window.offset
    for size, step in zip(shape, strides_of(shape), strict=True):
        position = None if size == 1 else live.pop(step, None)
        start, rest = (0, rest) if size == 1 else _divmod(rest, step)
        if not (proves(start) and proves(size - start - (1 if position is None else window.repeats[position]))):
            return None
        starts.append(start)
        along.append(position)
    return None if live or overlaps or rest != 0 else (starts, along)


def read(memory: Tensor, window: Window) -> Tensor:
    if box := _box(window, memory.shape):
        return memory.view(window.repeats, lambda *i: [a if p is None else a + i[p] for a, p in zip(*box, strict=True)])
    _require_inside(window, memory.shape, memory, "reads")
    flat = memory.reshape([product(memory.shape)])
    return flat.view(
        window.repeats, lambda *i: [window.offset + total(j * step for j, step in zip(i, window.strides, strict=True))]
    )


def written(shape: Shape, stores: Sequence[tuple[Window, Tensor]]) -> Tensor:
    """The array after the stores, in order. What none of them writes is 0."""
    if (tiled := _as_concat(shape, stores)) is not None:
        return tiled
    result = stores[0][1].constant(0).broadcast(shape)
    for window, value in stores:
        _require_inside(window, shape, value, "writes")
        index, where = _inverse(window, flat_index(axes_of(shape), shape), value)
        marks = value.wrap(value.builder.constant(True)).broadcast(value.shape)
        inside, placed = (
            x.wrap(View(x.dtype, shape, (x.node,), x.builder.origin, index, where)) for x in (marks, value)
        )
        result = placed if len(stores) == 1 else inside.select(placed, result)
    return result


def _as_concat(shape: Shape, stores: Sequence[tuple[Window, Tensor]]) -> Tensor | None:
    """The usual case: the stores are slices that fill the array, side by side along one axis."""
    parts: list[tuple[list[Size], Tensor]] = []
    for window, value in stores:
        if (box := _box(window, shape)) is None:
            return None
        parts.append((box[0], permuted(value, box[1])))
    axes = {axis for _, part in parts for axis, size in enumerate(shape) if part.shape[axis] != size}
    if len(axes) != 1:
        return None if axes else parts[-1][1]
    (axis,) = axes
    parts.sort(key=lambda part: typical(part[0][axis]))
    ends = [starts[axis] + part.shape[axis] for starts, part in parts]
    fills = [*(starts[axis] for starts, _ in parts), shape[axis]] == [0, *ends]
    return concat([part for _, part in parts], axis) if fills else None


def permuted(x: Tensor, along: Sequence[int | None]) -> Tensor:
    """Each entry is one of x's axes, or None for a new one of size 1. The axes left out have the size 1."""
    if list(along) == list(range(x.rank)):
        return x
    shape = [1 if position is None else x.shape[position] for position in along]
    return x.view(shape, lambda *i: [i[along.index(p)] if p in along else 0 for p in range(x.rank)])


def _inverse(window: Window, place: Size, x: Tensor) -> tuple[Shape, Shape]:
    """The index that is written to a place, and what has to be at least 0 for there to be one."""
    rest = place - window.bounds[0]
    index: list[Size] = [0] * len(window.axes)
    where = [rest]
    for done, position in enumerate(window.order, 1):
        count, step = window.repeats[position], _magnitude(window.strides[position])
        span = 1 + total((window.repeats[p] - 1) * _magnitude(window.strides[p]) for p in window.order[done:])
        if not proves(step - span):
            problem = f"its rows span {{left}} elements and lie {{right}} apart, so they overlap. {FIX}"
            x.builder.require_at_most(span * minimum(product(window.repeats), 1), step, problem)
        digit = rest // step
        index[position] = digit if step == window.strides[position] else count - 1 - digit
        where.append(count - 1 - digit)
        rest -= digit * step
    return tuple(index), tuple(condition for condition in (*where, -rest) if not proves(condition))
