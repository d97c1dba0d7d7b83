"""Resampling, one axis at a time.

Coordinates are fractions of integers, so a tie falls the same way at every size, and each tap is a view.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from ...ir.sizes import Size, ceil_div, maximum, minimum, proves
from .tensor import Tensor


@dataclass(frozen=True)
class Grid:
    """`length` samples along an axis. Sample i lies at (first + i * step) / unit, and the unit is positive."""

    axis: int
    length: Size
    first: Size
    step: Size
    unit: Size

    def at(self, i: Size) -> Size:
        """In units."""
        return self.first + i * self.step

    def shape(self, x: Tensor) -> list[Size]:
        return [self.length if axis == self.axis else size for axis, size in enumerate(x.shape)]


@dataclass(frozen=True)
class Kernel:
    radius: int
    weight: Callable[[Tensor], Tensor]  # of a distance that is not negative


LINEAR = Kernel(1, lambda distance: (1 - distance).at_least(0))


def cubic(a: float) -> Kernel:
    """Keys's kernel, in factors, so that it is exactly 0 at whole distances."""

    def weight(d: Tensor) -> Tensor:
        near = (d - 1) * (((a + 2) * d - 1) * d - 1)
        beyond = (2 - d).at_least(0)
        return (d <= 1).select(near, a * (d - 1) * beyond * beyond)

    return Kernel(2, weight)


# Each takes a fraction.
ROUNDINGS: dict[str, Callable[[Size, Size], Size]] = {
    "round_prefer_floor": lambda a, b: (2 * a + b - 1) // (2 * b),
    "round_prefer_ceil": lambda a, b: (2 * a + b) // (2 * b),
    "floor": lambda a, b: a // b,
    "ceil": ceil_div,
}


def _samples(x: Tensor, grid: Grid, source: Callable[..., Size], *extra: Size) -> Tensor:
    """`source` takes the number of a sample, and an index on each extra axis. Its result is clamped to the axis."""
    axis, extent = grid.axis, x.shape[grid.axis]
    problem = f"axis {axis} is empty, so it cannot be resized to another length. Check the shapes of the inputs."
    x.builder.require_at_most(minimum(grid.length, 1), extent, problem)

    def index(*i: Size) -> list[Size]:
        return [*i[:axis], minimum(maximum(source(i[axis], *i[x.rank :]), 0), extent - 1), *i[axis + 1 : x.rank]]

    return x.view([*grid.shape(x), *extra], index)


def _table(x: Tensor, grid: Grid, value: Callable[..., Size], *extra: Size) -> Tensor:
    """Integers that broadcast to the samples. `value` is called as `source` is in `_samples`."""
    shape = [grid.length if axis == grid.axis else 1 for axis in range(x.rank)]
    return x.wrap(x.builder.iota([*shape, *extra], lambda *i: value(i[grid.axis], *i[x.rank :])))


def _number(x: Tensor, size: Size) -> Tensor:
    return x.wrap(x.builder.scalar(size, x.dtype))


def nearest(x: Tensor, grid: Grid, rounding: str) -> Tensor:
    return _samples(x, grid, lambda i: ROUNDINGS[rounding](grid.at(i), grid.unit))


def interpolate(x: Tensor, grid: Grid, kernel: Kernel, exclude_outside: bool = False) -> Tensor:
    """A tap beyond the axis reads its edge, or else is left out and the others make up for it."""
    fraction = _table(x, grid, lambda i: grid.at(i) % grid.unit).cast(x.dtype) / _number(x, grid.unit)
    if kernel.radius == 1:  # from the edge on both taps are one element, and a weight of 0 would make NaN of infinity
        last = (x.shape[grid.axis] - 1) * grid.unit
        between = _table(x, grid, lambda i: minimum(grid.at(i), last - 1 - grid.at(i))) >= 0
        fraction, exclude_outside = between.select(fraction, 0.5), False

    def tap(offset: int) -> tuple[Tensor, Tensor]:
        def source(i: Size) -> Size:
            return grid.at(i) // grid.unit + offset

        weight = kernel.weight(abs(fraction - offset))
        return _samples(x, grid, source), _inside(x, grid, source).select(weight, 0) if exclude_outside else weight

    taps = [tap(offset) for offset in range(1 - kernel.radius, 1 + kernel.radius)]
    if exclude_outside:
        total = reduce(operator.add, (weight for _, weight in taps))
        taps = [(values, weight / total) for values, weight in taps]
    return _unless_copied(x, grid, reduce(operator.add, (values * weight for values, weight in taps)))


def antialiased(x: Tensor, grid: Grid, kernel: Kernel, scale: tuple[Size, Size], exclude_outside: bool) -> Tensor:
    """Like `interpolate`, with the kernel stretched by 1 / scale where the axis shrinks. The scale is a fraction."""
    narrow, wide = maximum(scale[0], 1), maximum(scale[1], maximum(scale[0], 1))
    radius = ceil_div(kernel.radius * wide, narrow)

    def source(i: Size, tap: Size) -> Size:
        return grid.at(i) // grid.unit + tap + 1 - radius

    def apart(i: Size, tap: Size) -> Size:
        return source(i, tap) * grid.unit - grid.at(i)

    def in_support(i: Size, tap: Size) -> Size:
        """Engines read an element at its upper end, with a weight of 0, if there is one."""
        reach = kernel.radius * wide * grid.unit
        beyond = minimum(maximum(source(i, tap) + 1 - x.shape[grid.axis], 0), 1)
        return minimum(reach - apart(i, tap) * narrow - beyond, reach + apart(i, tap) * narrow - 1)

    distances = abs(_table(x, grid, apart, 2 * radius).cast(x.dtype))
    weights = kernel.weight(distances * (_number(x, narrow) / (_number(x, wide) * _number(x, grid.unit))))
    # The radius is rounded up, and a weight of 0 would not keep an infinity or a NaN out.
    read = _table(x, grid, in_support, 2 * radius) >= 0
    if exclude_outside:
        read &= _inside(x, grid, source, 2 * radius)
    weights, taps = read.select(weights, 0), [x.rank]
    terms = read.select(_samples(x, grid, source, 2 * radius), 0) * (weights / weights.sum(taps))
    return _unless_copied(x, grid, terms.sum(taps).squeeze(taps))


def _unless_copied(x: Tensor, grid: Grid, resampled: Tensor) -> Tensor:
    """An axis that turns out to keep its samples reads no neighbours, just as one that is known to."""
    differences = grid.first, -grid.first, grid.step - grid.unit, grid.unit - grid.step
    if any(proves(difference - 1) for difference in differences):
        return resampled
    moved = x.wrap(x.builder.scalar(reduce(maximum, differences))) > 0
    return moved.select(resampled, nearest(x, grid, "floor"))


def _inside(x: Tensor, grid: Grid, source: Callable[..., Size], *extra: Size) -> Tensor:
    last = x.shape[grid.axis] - 1
    return _table(x, grid, lambda *i: minimum(source(*i), last - source(*i)), *extra) >= 0


def within(x: Tensor, grid: Grid) -> Tensor:
    """Whether each sample lies between the first and the last element of x."""
    last = (x.shape[grid.axis] - 1) * grid.unit
    return _table(x, grid, lambda i: minimum(grid.at(i), last - grid.at(i))) >= 0
