"""Builds and checks convolutions and pools, for the frontends. Tensors are [batch, channels, *space]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import UnsupportedError
from ..dtypes import FLOATS, DType, product_type
from ..graph import Conv, Node, Pool, Shape
from ..layouts import Layout
from ..ops import Reduction
from ..sizes import Size, ceil_div, maximum, minimum
from .builder import Builder

_CHECK = "Check the shapes of the inputs and the node's attributes."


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


def _output_space(b: Builder, x: Node, slides: Sequence[Slide]) -> Shape:
    if x.rank < 3 or len(slides) != x.rank - 2:
        b.fail(f"its window, strides, dilations and pads do not suit an input of rank {x.rank}. {_CHECK}")
    if min(min(s.taps, s.stride, s.dilation) for s in slides) < 1:
        b.fail(f"its window, strides and dilations have to be positive. {_CHECK}")
    space = []
    for axis, (size, s) in enumerate(zip(b.shape(x)[2:], slides, strict=True), 2):
        padded = b.resolve(s.before + size + s.after + s.overhang)
        problem = f"a window of {s.span} does not fit axis {axis}, which with its padding is {{right}}. {_CHECK}"
        b.require_at_most(s.span - s.stride, padded, problem)  # a shortfall within one stride leaves no windows
        space.append((padded - s.span) // s.stride + 1)
    return tuple(space)


def _geometry(b: Builder, slides: Sequence[Slide]) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], Shape]:
    """As the fields of a `Windowed`."""
    window, strides, dilations = zip(*((s.taps, s.stride, s.dilation) for s in slides), strict=True)
    return window, strides, dilations, tuple(b.resolve(s.before) for s in slides)


def conv(b: Builder, x: Node, filters: Node, slides: Sequence[Slide], groups: int = 1) -> Node:
    """`filters` is [outputs, channels / groups, *window]. The padding holds zeros; a negative amount crops."""
    dtype = product_type(x.dtype, filters.dtype)
    if dtype is None or dtype not in {*FLOATS, DType.I32} or x.rank != filters.rank or groups < 1:
        b.fail(f"it cannot convolve {x.dtype} of rank {x.rank} with {filters.dtype} of rank {filters.rank}. {_CHECK}")
    fixed = [size for size in b.shape(filters) if isinstance(size, int)]
    if len(fixed) < filters.rank:
        raise UnsupportedError(f"{b.origin}: the sizes of its filters have to be fixed. Give them in `shapes`.")
    space = _output_space(b, x, slides)
    assert fixed[2:] == [s.taps for s in slides]
    b.require_equal(fixed[0] % groups, 0, f"its {fixed[0]} filters do not divide into {groups} groups. {_CHECK}")
    b.require_equal(x.shape[1], fixed[1] * groups, f"the input has {{left}} channels, the filters {{right}}. {_CHECK}")
    shape = (x.shape[0], fixed[0], *space)
    return Conv(dtype, shape, (x, filters), b.origin, *_geometry(b, slides), Layout.PLAIN, groups)


def pool(b: Builder, reduction: Reduction, x: Node, slides: Sequence[Slide]) -> Node:
    """The padding takes no part in the reduction."""
    if x.dtype not in reduction.combine.dtypes:
        b.fail(f"it does not take tensors of type {x.dtype}. Cast them first.")
    shape = (*x.shape[:2], *_output_space(b, x, slides))
    return Pool(x.dtype, shape, (x,), b.origin, *_geometry(b, slides), Layout.PLAIN, reduction)
