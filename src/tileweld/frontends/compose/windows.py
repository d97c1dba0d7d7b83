"""Compositions around convolutions and pools. Tensors are [batch, channels, *space]."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ...ir import ops
from ...ir.build import windows
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import flat_index, strides_of
from ...ir.sizes import Size, ceil_div, maximum, minimum, product
from . import movement
from .tensor import Tensor


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    taps: int
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0
    overhang: Size = 0  # how far the last window may reach beyond the padding; negative if it stops short

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def with_outputs(self, extent: Size, count: Size) -> Slide:
        """With exactly this many windows, whose number then has this very expression."""
        overhang = (count - 1) * self.stride + self.span - self.before - extent - self.after
        return Slide(self.taps, self.stride, self.dilation, self.before, self.after, overhang)

    def rounded_up(self, extent: Size) -> Slide:
        """With a last, partial window, unless that would start in the padding."""
        reach = self.before + extent + minimum(self.after - self.span + self.stride, 0)
        return self.with_outputs(extent, ceil_div(reach, self.stride))

    def padded_to_keep_size(self, extent: Size, odd_cell_first: bool) -> Slide:
        """With the least padding that gives one window for each stride."""
        count = ceil_div(extent, self.stride)
        total = maximum((count - 1) * self.stride + self.span - extent, 0)
        before = (total + int(odd_cell_first)) // 2
        return Slide(self.taps, self.stride, self.dilation, before, total - before).with_outputs(extent, count)


def geometry_of(slides: Sequence[Slide]) -> tuple[list[int], list[int], list[Size], list[Size]]:
    strides, dilations = [s.stride for s in slides], [s.dilation for s in slides]
    return strides, dilations, [s.before for s in slides], [s.after + s.overhang for s in slides]


def conv(x: Tensor, filters: Tensor, slides: Sequence[Slide], groups: int = 1) -> Tensor:
    """`filters` is [outputs, channels / groups, *window]."""
    return x.wrap(windows.conv(x.builder, x.node, filters.node, *geometry_of(slides), groups))


def pool(reduction: ops.Reduction, x: Tensor, slides: Sequence[Slide]) -> Tensor:
    return x.wrap(windows.pool(x.builder, reduction, x.node, [s.taps for s in slides], *geometry_of(slides)))


def average_pool(x: Tensor, slides: Sequence[Slide], count_padding: bool) -> Tensor:
    """What overhangs the padding is never counted."""
    total = pool(ops.SUM, x, slides)
    return total / cells_counted(x.builder, slides, x.shape[2:], total.shape[2:], count_padding).cast(x.dtype)


def cells_counted(
    b: Builder, slides: Sequence[Slide], space: Sequence[Size], counts: Sequence[Size], count_padding: bool
) -> Tensor:
    """What an average divides by, for each of so many windows."""

    def cells(slide: Slide, extent: Size, position: Size) -> Size:
        start = position * slide.stride - slide.before
        low, high = (-slide.before, extent + slide.after) if count_padding else (0, extent)
        if slide.overhang == 0 and (count_padding or (slide.before, slide.after) == (0, 0)):
            return slide.taps
        first, stop = (ceil_div(bound - start, slide.dilation) for bound in (low, high))
        return maximum(minimum(stop, slide.taps) - maximum(first, 0), 0)

    return Tensor(b, b.iota(counts, lambda *i: product(map(cells, slides, space, i)), DType.I32))


def positions_in_plane(x: Tensor, largest: Tensor, slides: Sequence[Slide]) -> Tensor:
    """For each result of a max pool, the position in its flattened channel of the first element that gave it."""
    _, _, before, after = geometry_of(slides)
    space, count, nowhere = x.shape[2:], len(slides), DType.I64.highest
    shape = (*largest.shape, *(slide.taps for slide in slides))

    def tap(*i: Size) -> list[Size]:
        geometry = zip(slides, i[2:], i[2 + count :], strict=False)
        return [*i[:2], *(out * slide.stride + t * slide.dilation for slide, out, t in geometry)]

    def taps(source: Tensor, fill: float) -> Tensor:
        return movement.pad(source, [0, 0, *before], [0, 0, *after], source.constant(fill)).view(shape, tap)

    values, axes = taps(x, 0), range(x.rank, x.rank + count)
    found = values.equals(largest.unsqueeze(axes)) | values.differs(values)
    in_plane = x.wrap(x.builder.iota(x.shape, lambda *i: flat_index(i[2:], space)))
    return found.select(taps(in_plane, nowhere), nowhere).reduce(ops.MINIMUM, axes).squeeze(axes)


def max_pool_positions(x: Tensor, largest: Tensor, slides: Sequence[Slide], column_major: bool) -> Tensor:
    """The same, as positions in the flattened x."""
    first, space, count = positions_in_plane(x, largest, slides), x.shape[2:], len(slides)

    def scalar(size: Size) -> Tensor:
        return x.wrap(x.builder.scalar(size))

    if column_major:
        digits = zip(strides_of(space), space, strides_of(space[::-1])[::-1], strict=True)
        first = reduce(
            operator.add, ((first / scalar(old)).apply(ops.REM, scalar(n)) * scalar(new) for old, n, new in digits)
        )
    plane = x.builder.iota((*x.shape[:2], *[1] * count), lambda *i: flat_index(i[:2], x.shape[:2]) * product(space))
    return first + x.wrap(plane)
