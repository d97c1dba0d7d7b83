"""Compositions around convolutions and pools. Tensors are [batch, channels, *space]."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

from ...ir import ops
from ...ir.build import windows
from ...ir.build.builder import Builder
from ...ir.build.windows import Slide
from ...ir.dtypes import DType
from ...ir.graph import flat_index, strides_of
from ...ir.sizes import Size, ceil_div, maximum, minimum, product
from . import movement
from .tensor import Tensor


def geometry_of(slides: Sequence[Slide]) -> tuple[list[int], list[int], list[Size], list[Size]]:
    strides, dilations = [s.stride for s in slides], [s.dilation for s in slides]
    return strides, dilations, [s.before for s in slides], [s.after + s.overhang for s in slides]


def conv(x: Tensor, filters: Tensor, slides: Sequence[Slide], groups: int = 1) -> Tensor:
    """`filters` is [outputs, channels / groups, *window]."""
    return x.wrap(windows.conv(x.builder, x.node, filters.node, slides, groups))


def pool(reduction: ops.Reduction, x: Tensor, slides: Sequence[Slide]) -> Tensor:
    return x.wrap(windows.pool(x.builder, reduction, x.node, slides))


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
