"""Resampling, one axis at a time.

Coordinates are fractions of integers, so a tie falls the same way at every size, and each tap is a view.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from ...ir.sizes import Size, ceil_div, maximum, minimum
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

    def tap(offset: int) -> tuple[Tensor, Tensor]:
        def source(i: Size) -> Size:
            return grid.at(i) // grid.unit + offset

        weight = kernel.weight(abs(fraction - offset))
        return _samples(x, grid, source), _inside(x, grid, source).select(weight, 0) if exclude_outside else weight

    taps = [tap(offset) for offset in range(1 - kernel.radius, 1 + kernel.radius)]
    if exclude_outside:
        total = reduce(operator.add, (weight for _, weight in taps))
        taps = [(values, weight / total) for values, weight in taps]
    return reduce(operator.add, (values * weight for values, weight in taps))


def antialiased(x: Tensor, grid: Grid, kernel: Kernel, scale: tuple[Size, Size], exclude_outside: bool) -> Tensor:
    """Like `interpolate`, with the kernel stretched by 1 / scale where the axis shrinks. The scale is a fraction."""
    narrow, wide = maximum(scale[0], 1), maximum(scale[1], maximum(scale[0], 1))
    radius = ceil_div(kernel.radius * wide, narrow)

    def source(i: Size, tap: Size) -> Size:
        return grid.at(i) // grid.unit + tap + 1 - radius

    apart = _table(x, grid, lambda i, tap: source(i, tap) * grid.unit - grid.at(i), 2 * radius).cast(x.dtype)
    weights = kernel.weight(abs(apart) * (_number(x, narrow) / (_number(x, wide) * _number(x, grid.unit))))
    if exclude_outside:
        weights = _inside(x, grid, source, 2 * radius).select(weights, 0)
    taps = [x.rank]
    return (_samples(x, grid, source, 2 * radius) * (weights / weights.sum(taps))).sum(taps).squeeze(taps)


def _inside(x: Tensor, grid: Grid, source: Callable[..., Size], *extra: Size) -> Tensor:
    last = x.shape[grid.axis] - 1
    return _table(x, grid, lambda *i: minimum(source(*i), last - source(*i)), *extra) >= 0


def within(x: Tensor, grid: Grid) -> Tensor:
    """Whether each sample lies between the first and the last element of x."""
    last = (x.shape[grid.axis] - 1) * grid.unit
    return _table(x, grid, lambda i: minimum(grid.at(i), last - grid.at(i))) >= 0
