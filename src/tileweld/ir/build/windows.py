"""Builds and checks convolutions and pools, for the frontends. Tensors are [batch, channels, *space]."""

from __future__ import annotations

from collections.abc import Sequence

from ...errors import UnsupportedError
from ..dtypes import FLOATS, DType, product_type
from ..graph import Conv, Node, Pool, Shape
from ..layouts import Layout
from ..ops import Reduction
from ..sizes import Size
from .builder import Builder

_CHECK = "Check the shapes of the inputs and the node's attributes."


def _output_space(
    b: Builder,
    x: Node,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
) -> Shape:
    if x.rank < 3 or any(len(values) != x.rank - 2 for values in (window, strides, dilations, before, after)):
        b.fail(f"its window, strides, dilations and pads do not suit an input of rank {x.rank}. {_CHECK}")
    if min((*window, *strides, *dilations)) < 1:
        b.fail(f"its window, strides and dilations have to be positive. {_CHECK}")
    space = []
    for axis, size in enumerate(b.shape(x)[2:]):
        span, padded = (window[axis] - 1) * dilations[axis] + 1, b.resolve(before[axis] + size + after[axis])
        problem = f"a window of {span} does not fit axis {axis + 2}, which with its padding is {{right}}. {_CHECK}"
        b.require_at_most(span - strides[axis], padded, problem)  # a shortfall within one stride leaves no windows
        space.append((padded - span) // strides[axis] + 1)
    return tuple(space)


def conv(
    b: Builder,
    x: Node,
    filters: Node,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
    groups: int = 1,
) -> Node:
    """`filters` is [outputs, channels / groups, *window]. The padding holds zeros; a negative amount crops."""
    dtype = product_type(x.dtype, filters.dtype)
    if dtype is None or dtype not in {*FLOATS, DType.I32} or x.rank != filters.rank or groups < 1:
        b.fail(f"it cannot convolve {x.dtype} of rank {x.rank} with {filters.dtype} of rank {filters.rank}. {_CHECK}")
    fixed = [size for size in b.shape(filters) if isinstance(size, int)]
    if len(fixed) < filters.rank:
        raise UnsupportedError(f"{b.origin}: the sizes of its filters have to be fixed. Give them in `shapes`.")
    space = _output_space(b, x, fixed[2:], strides, dilations, before, after)
    b.require_equal(fixed[0] % groups, 0, f"its {fixed[0]} filters do not divide into {groups} groups. {_CHECK}")
    b.require_equal(x.shape[1], fixed[1] * groups, f"the input has {{left}} channels, the filters {{right}}. {_CHECK}")
    geometry = tuple(fixed[2:]), tuple(strides), tuple(dilations), tuple(map(b.resolve, before))
    return Conv(dtype, (x.shape[0], fixed[0], *space), (x, filters), b.origin, *geometry, Layout.PLAIN, groups)


def pool(
    b: Builder,
    reduction: Reduction,
    x: Node,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
) -> Node:
    """The padding takes no part in the reduction."""
    if x.dtype not in reduction.combine.dtypes:
        b.fail(f"it does not take tensors of type {x.dtype}. Cast them first.")
    space = _output_space(b, x, window, strides, dilations, before, after)
    geometry = tuple(window), tuple(strides), tuple(dilations), tuple(map(b.resolve, before))
    return Pool(x.dtype, (*x.shape[:2], *space), (x,), b.origin, *geometry, Layout.PLAIN, reduction)
