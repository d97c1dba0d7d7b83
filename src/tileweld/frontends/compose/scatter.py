"""Copies of a tensor with updates combined into it. Updates of one place apply in row-major order.

An index out of range fails the run; a negative one `wraps` around first. With no reduction, an update replaces.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ...errors import genuine
from ...ir import ops
from ...ir.build.windows import Slide
from ...ir.dtypes import DType
from ...ir.graph import strides_of
from ...ir.sizes import Size, product
from .elementwise import floor_mod
from .movement import pad
from .routines import is_at_most, routine
from .tensor import Tensor, concat

_Dimensions: TypeAlias = Sequence[tuple[Size, Size]]  # extents, and steps in the data

_FEW_ELEMENTS = 64  # so few at constant indices are a gather, which fuses, folds, and can describe a shape
_BITS = {1: DType.U8, 2: DType.U16, 4: DType.U32, 8: DType.U64}
_ON_TRUTHS = {ops.SUM: ops.MAXIMUM, ops.PRODUCT: ops.MINIMUM}
_OUT_OF_RANGE = (
    "the index {left} is out of range for an axis of size {right}. Check the input that the indices come from."
)


def scatter_slices(x: Tensor, indices: Tensor, updates: Tensor, reduction: ops.Reduction | None = None) -> Tensor:
    """NumPy's `x[tuple(moveaxis(indices, -1, 0))] = updates`. The last size of the indices is fixed."""
    *outer, depth = indices.shape
    assert isinstance(depth, int)
    updates.require_shape([*outer, *x.shape[depth:]])
    if reduction is None and (few := _as_gather(x, indices, updates)):
        return few
    indexed = list(zip(x.shape[:depth], strides_of(x.shape), strict=False))
    return _scatter(x, indices, updates, reduction, product(x.shape[depth:]), indexed, [(product(outer), 0)])


def scatter_flat(x: Tensor, places: Tensor, updates: Tensor, reduction: ops.Reduction | None = None) -> Tensor:
    """NumPy's `x.flat[places] = updates`, for places of the updates' shape."""
    return _scatter(x, places, updates, reduction, 1, [(product(x.shape), 1)], [(product(places.shape), 0)])


def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: ops.Reduction | None = None, wraps: bool = True
) -> Tensor:
    """An update's place is its own index, but on this axis. The indices have the shape of the updates."""
    updates.require_shape(indices.shape)
    for other in range(x.rank):
        if other != axis:
            problem = f"its updates have the size {{left}} on axis {other}, but its data only {{right}}."
            x.builder.require_at_most(indices.shape[other], x.shape[other], f"{problem} Check their shapes.")
    steps = strides_of(x.shape)
    grid = [(extent, 0 if other == axis else steps[other]) for other, extent in enumerate(indices.shape)]
    return _scatter(x, indices, updates, reduction, 1, [(x.shape[axis], steps[axis])], grid, wraps)


def scatter_mean(x: Tensor, updates: Tensor, add: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Of each element and its updates, given a scatter that adds. Integers round down, and no sum overflows."""

    def total(part: Callable[[Tensor], Tensor]) -> Tensor:
        return add(part(x), part(updates))

    counts = total(lambda t: t.wrap(t.builder.constant(1, DType.I64)).broadcast(t.shape))
    if x.dtype.is_float:
        mean = total(lambda t: t.cast(DType.F64)) / counts.cast(DType.F64)
        if x.dtype is DType.F64:
            scaled = total(lambda t: t * 2.0**-64) / counts.cast(DType.F64) * 2.0**64
            mean = (abs(mean) < np.inf).select(mean, scaled)
        return mean.cast(x.dtype)
    if x.dtype.bytes < 8:
        sums = total(lambda t: t.cast(DType.I64))
        return ((sums - floor_mod(sums, counts)) / counts).cast(x.dtype)
    high, low = total(lambda t: t.apply(ops.SHR, 32)), total(lambda t: t.apply(ops.AND, 2**32 - 1))
    counts = counts.cast(x.dtype)
    rest = floor_mod(high, counts)
    return (high - rest) / counts * 2**32 + (rest * 2**32 + low) / counts


def fold_windows(columns: Tensor, space: Sequence[Size], slides: Sequence[Slide]) -> Tensor:
    """Adds [batch, channels, taps, windows] into [batch, channels, *space], each element where its tap lies."""
    b, outer = columns.builder, columns.shape[:2]
    padded = [*outer, *(s.before + extent + s.after for s, extent in zip(slides, space, strict=True))]
    for slide, extent in zip(slides, padded[2:], strict=True):
        b.require_at_most(slide.span, extent, "a window of {left} does not fit a size of {right}. Check the shapes.")
    axes = list(zip(slides, padded[2:], strides_of(padded[2:]), strict=True))
    taps = [(slide.taps, slide.dilation * step) for slide, _, step in axes]
    windows = [((extent - slide.span) // slide.stride + 1, slide.stride * step) for slide, extent, step in axes]
    columns.require_shape([*outer, product(n for n, _ in taps), product(n for n, _ in windows)])
    grid = [(product(outer), product(padded[2:])), *taps, *windows]
    run = grid.pop()[0] if slides[-1].stride == 1 else 1
    no_indices = columns.wrap(b.constant(0, DType.I64))
    sums = _scatter(columns.constant(0).broadcast(padded), no_indices, columns, ops.SUM, run, [], grid)
    return pad(sums, [0, 0, *(-s.before for s in slides)], [0, 0, *(-s.after for s in slides)])


def _scatter(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    reduction: ops.Reduction | None,
    run: Size,
    indexed: _Dimensions,
    grid: _Dimensions,
    wraps: bool = True,
) -> Tensor:
    dtype = x.dtype
    if reduction:
        x, updates = x.widened(), updates.widened()
        reduction = _ON_TRUTHS.get(reduction, reduction) if dtype is DType.BOOL else reduction
    dimensions = (size for dimension in (*indexed, *grid) for size in dimension)
    sizes = (product(x.shape), ops.COMBINATIONS[reduction], run, len(indexed), len(grid), int(wraps), *dimensions)
    works_on, operands = x.dtype if reduction else _BITS[dtype.bytes], (x, indices.cast(DType.I64), updates)
    return routine(x.builder, "scatter", works_on, operands, [(x.dtype, x.shape)], sizes, [_OUT_OF_RANGE])[0].cast(
        dtype
    )


def _as_gather(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor | None:
    shape, new = ([n for n in t.shape if isinstance(n, int)] for t in (x, updates))
    few = all(is_at_most(product(t.shape), _FEW_ELEMENTS) and 0 not in t.shape for t in (x, updates, indices))
    if not few or (values := x.builder.constant_value(indices.node)) is None:
        return None
    sources = np.arange(np.prod(shape)).reshape(shape)
    try:
        sources[tuple(np.moveaxis(values, -1, 0))] = sources.size + np.arange(np.prod(new, dtype=int)).reshape(new)
    except genuine(IndexError):
        return None  # the run reports it
    return concat([x.reshape([None]), updates.reshape([None])], 0).take(x.wrap(x.builder.constant(sources)), 0)
