"""Compositions of views: they move elements and compute nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...ir.sizes import LARGEST, Size, bounded, maximum, minimum, product, proves
from .tensor import Tensor, concat


def is_negative(size: Size) -> Size:
    """1 or 0."""
    return 0 if proves(size) else 1 if proves(-size - 1) else minimum(maximum(-size, 0), 1)


def is_zero(size: Size) -> Size:
    """1 or 0."""
    return 1 - is_negative(size) - is_negative(-size)


def _position(index: Size, extent: Size) -> Size:
    """An index that may count from the end, as one that counts from the start. It is not yet clamped."""
    if isinstance(index, int) and abs(index) > LARGEST:
        return extent if index > 0 else -1  # spares the generated code arithmetic on the extremes of int64
    return index + is_negative(index) * extent


def strided_slice(x: Tensor, axis: int, start: Size, stop: Size, step: int) -> Tensor:
    """Negative bounds count from the end, and both are then clamped to the axis."""
    extent = x.shape[axis]
    start, stop = _position(start, extent), _position(stop, extent)
    if step > 0:
        start = maximum(start, 0)
        span = minimum(stop, extent) - start
    else:
        start = minimum(maximum(start, 0), extent - 1)
        span = start - maximum(stop, -1)
    span = maximum(span, 0)
    if abs(step) > LARGEST:
        return x.slice(axis, start, minimum(span, 1))
    return x.slice(axis, start, (span + abs(step) - 1) // abs(step), step)


def split(x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    parts: list[Tensor] = []
    start: Size = 0
    for length in lengths:
        x.builder.require_at_most(0, length, "a part would have the size {right}. Check the sizes of the parts.")
        parts.append(x.slice(axis, start, length))
        start = bounded(start + length)
    problem = f"the parts add up to {{right}}, but axis {axis} has the size {{left}}. Check the sizes of the parts."
    x.builder.require_equal(x.shape[axis], start, problem)
    return parts


def tile(x: Tensor, repeats: Sequence[Size]) -> Tensor:
    for count in repeats:
        x.builder.require_at_most(0, count, "it cannot repeat {right} times. Check the repeats.")
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = x.view([size for pair in pairs for size in pair], lambda *i: i[1::2])
    return spread.reshape([count * size for count, size in pairs])


def repeat_each(x: Tensor, axis: int, count: Size, length: Size) -> Tensor:
    """Each element `count` times in a row, up to that length."""
    if count == 1 and length == x.shape[axis]:
        return x
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return x.view(shape, lambda *i: (*i[:axis], i[axis] // count, *i[axis + 1 :]))


def roll(x: Tensor, axis: int, shift: Size) -> Tensor:
    """Along the last axis it is a concatenation, whose parts are read in whole vectors."""
    extent = x.shape[axis]
    period = maximum(extent, 1)
    if axis < x.rank - 1:
        return x.view(x.shape, lambda *i: (*i[:axis], (i[axis] - shift) % period, *i[axis + 1 :]))
    # The commonest shifts need no division, so their borders can be proved to lie inside the axis.
    moved = minimum(extent, 1) if shift == 1 else maximum(extent - 1, 0) if shift == -1 else shift % period
    return concat([x.slice(axis, extent - moved, moved), x.slice(axis, 0, extent - moved)], axis)


def flatten(x: Tensor, axis: int) -> Tensor:
    """The matrix whose rows are the axes before this one."""
    return x.reshape([product(x.shape[:axis]), product(x.shape[axis:])])


def pad(x: Tensor, before: Sequence[Size], after: Sequence[Size], fill: Tensor | None = None) -> Tensor:
    """With a scalar, or with zeros. Negative amounts crop."""
    value = 0 if fill is None else fill.uniform_value()
    padded = x.wrap(x.builder.pad(x.node, before, after, 0 if value is None else value))
    if fill is None or value is not None:
        return padded
    inside = x.builder.pad(x.builder.broadcast(x.builder.constant(True), x.shape), before, after, False)
    return x.wrap(inside).select(padded, fill)


def _reflected(position: Size, extent: Size) -> Size:
    period = maximum(2 * extent - 2, 1)
    phase = position % period
    return minimum(phase, period - phase)


# For each mode, the source of the element that lies so many steps (from 1) before the start of an axis.
_BORDERS: dict[str, Callable[[Size, Size], Size]] = {
    "edge": lambda steps, extent: 0,
    "reflect": _reflected,
    "wrap": lambda steps, extent: extent - 1 - (steps - 1) % maximum(extent, 1),
}


def pad_from_inside(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    """The mode is "edge", "reflect" or "wrap". Negative amounts crop first.

    A concatenation, so that only the borders pay for their index arithmetic.
    """
    extent = x.shape[axis] + minimum(before, 0) + minimum(after, 0)
    x.builder.require_at_most(0, extent, "cropping leaves a size of {right}. Check the shapes of the inputs.")
    x, before, after = x.slice(axis, maximum(-before, 0), extent), maximum(before, 0), maximum(after, 0)
    problem = f"axis {axis} is empty, so it cannot be padded in {mode} mode. Check the shapes of the inputs."
    x.builder.require_at_most(minimum(before + after, 1), extent, problem)

    def border(length: Size, source: Callable[[Size], Size]) -> list[Tensor]:
        shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
        return [] if length == 0 else [x.view(shape, lambda *i: (*i[:axis], source(i[axis]), *i[axis + 1 :]))]

    first = border(before, lambda i: _BORDERS[mode](before - i, extent))
    last = border(after, lambda i: extent - 1 - _BORDERS[mode](i + 1, extent))
    return concat([*first, x, *last], axis)
