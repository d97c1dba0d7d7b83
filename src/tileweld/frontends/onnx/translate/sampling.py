"""Ops that read an image where other tensors say: grids, regions, and deformed windows."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from ....ir import ops
from ....ir.dtypes import FLOATS, DType
from ....ir.graph import flat_index
from ....ir.sizes import Size, product
from ...compose import sampling
from ...compose.elementwise import clip
from ...compose.tensor import Tensor
from ..operation import Operation
from .indexing import INDICES, from_the_start
from .windows import filters_of, per_axis, slides_of

_MOST_TERMS = 64  # each is a gather of its own


def _require_few_terms(op: Operation, count: int) -> None:
    if count > _MOST_TERMS:
        op.unsupported(f"interpolating between over {_MOST_TERMS} elements")


def _grid_sample(op: Operation) -> Tensor:
    given = op.input(0, ranks=range(3, 64))
    grid, space, corners = op.input(1, FLOATS, [given.rank]).widened(), given.shape[2:], op.flag("align_corners")
    grid.require_shape([given.shape[0], *grid.shape[1:-1], len(space)])
    mode = op.choice("mode", ("linear", "nearest", "cubic", "bilinear", "bicubic")).removeprefix("bi")
    padding = op.choice("padding_mode", ("zeros", "border", "reflection"))
    _require_few_terms(op, {"nearest": 1, "linear": 2, "cubic": 4}[mode] ** len(space))
    x = given if mode == "nearest" else given.widened() if given.dtype.is_float else given.cast(DType.F64)
    grid = grid.cast(DType.F64) if x.dtype is DType.F64 else grid
    x = x.cast(DType.F64) if grid.dtype is DType.F64 and mode != "nearest" else x

    def taps(axis: int, extent: Size) -> list[sampling.Tap]:
        place = grid.slice(grid.rank - 1, len(space) - 1 - axis, 1).squeeze([grid.rank - 1]).unsqueeze([1]) + 1
        size = op.wrap(op.builder.scalar(extent, grid.dtype))
        position = place * 0.5 * (size - 1) if corners else (place * size - 1) * 0.5
        return sampling.taps(position, extent, mode, padding, corners)

    shape, axes = [*x.shape[:2], *grid.shape[1:-1]], [taps(*axis) for axis in enumerate(space)]
    return sampling.interpolate(x, shape, lambda *i: i[:2], axes).cast(given.dtype)


def _column(regions: Tensor, number: int) -> Tensor:
    """Made to broadcast to [regions, channels, rows, columns, rows of samples, columns of samples]."""
    return regions.view([regions.shape[0], *[1] * 5], lambda *i: (i[0], number))


def _counting(op: Operation, axis: int, count: Size, dtype: DType) -> Tensor:
    return op.wrap(op.builder.iota([count, *[1] * (5 - axis)], lambda *i: i[0], dtype))


def _most(op: Operation, counts: Tensor) -> Size:
    """Every region gets as many samples as the one with the most, and masks those that it does not need."""
    most = (counts > 1).select(counts.at_most(2.0**31), 1).max(range(counts.rank)).at_least(1).cast(DType.I64)
    return op.builder.measure(most.node, "a region needs {value} samples in a bin. Check the regions.", 1, 1 << 16)


def _roi_align(op: Operation) -> Tensor:
    given, images = op.input(0, FLOATS, [4]), op.input(2, INDICES, [1])
    x, regions = given.widened(), op.input(1, [given.dtype]).widened() * op.real("spatial_scale", 1)
    regions.require_shape([images.shape[0], 4])
    modes = ("half_pixel", "output_half_pixel")
    centred = op.choice("coordinate_transformation_mode", modes if op.opset >= 16 else modes[::-1]) == "half_pixel"
    bins, ratio = [op.positive("output_height", 1), op.positive("output_width", 1)], op.integer("sampling_ratio", 0)
    axes, counts, needed, samples = [], [], [], []
    for axis, extent in enumerate(x.shape[2:]):
        start, stop = (_column(regions, number - axis) - 0.5 * centred for number in (1, 3))
        step = (stop - start if centred else (stop - start).at_least(1)) / bins[axis]
        counts.append(x.constant(ratio) if ratio > 0 else step.apply(ops.CEIL).at_least(0))
        samples.append(ratio if ratio > 0 else _most(op, counts[-1]))
        sample = _counting(op, 4 + axis, samples[-1], x.dtype)
        position = start + _counting(op, 2 + axis, bins[axis], x.dtype) * step + (sample + 0.5) * step / counts[-1]
        needed.append(sample < counts[-1])
        size = op.wrap(op.builder.scalar(extent, x.dtype))
        inside = needed[-1] & (position >= -1) & (position <= size)
        taps = sampling.taps(clip(position, 0, size - 1), extent, "linear", "border")
        axes.append([tap._replace(inside=inside) for tap in taps])
    shape = [images.shape[0], x.shape[1], *bins, *samples]
    image = from_the_start(images).along(0, shape)
    if op.choice("mode", ("avg", "max")) == "avg":
        y = sampling.interpolate(x, shape, lambda *i: (image, i[1]), axes).sum([4, 5])
        y /= (counts[0] * counts[1]).at_least(1)
    else:  # of the weighted corners, not of their sum
        largest = reduce(Tensor.at_least, sampling.terms(x, shape, lambda *i: (image, i[1]), axes))
        y = (needed[0] & needed[1]).select(largest, x.dtype.lowest).max([4, 5])
        y = (counts[0] * counts[1] > 0).select(y, 0)
    return y.squeeze([4, 5]).cast(given.dtype)


def _max_roi_pool(op: Operation) -> Tensor:
    x = op.input(0, FLOATS, [4])
    regions = op.input(1, [x.dtype], [2]).widened()
    if not op.required_integers("pooled_shape"):
        op.fail("its attribute 'pooled_shape' is empty")
    regions.require_shape([regions.shape[0], 5])
    bins, scaled = per_axis(op, "pooled_shape", 2, 1), regions * op.real("spatial_scale", 1)
    rounded = (scaled + (scaled < 0).select(scaled.constant(-0.5), 0.5)).apply(ops.TRUNC)
    places, counts, samples, needed = [], [], [], []
    for axis, extent in enumerate(x.shape[2:]):
        start, size = _column(rounded, 2 - axis), op.wrap(op.builder.scalar(extent, regions.dtype))
        step = (_column(rounded, 4 - axis) - start + 1).at_least(1) / bins[axis]
        number = _counting(op, 2 + axis, bins[axis], regions.dtype)
        first = clip(start + (number * step).apply(ops.FLOOR), 0, size)
        counts.append(clip(start + ((number + 1) * step).apply(ops.CEIL), 0, size) - first)
        samples.append(_most(op, counts[-1]))
        sample = _counting(op, 4 + axis, samples[-1], regions.dtype)
        needed.append(sample < counts[-1])
        places.append(needed[-1].select(first + sample, 0).cast(DType.I64))
    image = from_the_start(_column(regions, 0).cast(DType.I64))
    cells = x.gather([regions.shape[0], x.shape[1], *bins, *samples], lambda *i: (image, i[1], *places))
    largest = (needed[0] & needed[1]).select(cells, x.dtype.lowest).max([4, 5])
    return (counts[0] * counts[1] > 0).select(largest, 0).squeeze([4, 5])


def _deform_conv(op: Operation) -> Tensor:
    given = op.input(0, FLOATS, range(3, 64))
    batch, channels, *space = given.shape
    filters = op.input(1, [given.dtype], [given.rank])
    _, window = filters_of(op, filters.view([1, 1, *filters.shape[2:]], lambda *i: i))  # the rest may be symbolic
    slides, groups, moved = slides_of(op, given, window), op.positive("group", 1), op.positive("offset_group", 1)
    _require_few_terms(op, 2 ** len(space))
    filters.require_shape([filters.shape[0], op.divided(channels, groups), *window])
    result = [(n + s.before + s.after - s.span) // s.stride + 1 for n, s in zip(space, slides, strict=True)]
    rank, shape = len(space), [batch, moved, op.divided(channels, moved), *window, *result]

    def for_each_tap(position: int, parts: int, part: int) -> Tensor:
        x = op.input(position, [given.dtype]).widened()
        x.require_shape([batch, moved * product(window) * parts, *result])

        def index(*i: Size) -> list[Size]:
            return [i[0], flat_index((i[1], *i[3 : 3 + rank], part), (moved, *window, parts)), *i[3 + rank :]]

        return x.view([batch, moved, 1, *shape[3:]], index)

    def taps(axis: int) -> list[sampling.Tap]:
        s, offset = slides[axis], for_each_tap(2, rank, axis)
        plain = op.builder.iota(shape[3:], lambda *i: i[axis] * s.dilation + i[rank + axis] * s.stride - s.before)
        return sampling.taps(op.wrap(plain).cast(offset.dtype) + offset, space[axis], "linear", "zeros")

    axes = [taps(axis) for axis in range(rank)]
    columns = sampling.interpolate(given.widened(), shape, lambda *i: (i[0], i[1] * shape[2] + i[2]), axes)
    if op.has_input(4):
        columns *= for_each_tap(4, 1, 0)
    depth = product(filters.shape[1:])
    matrices = filters.widened().reshape([groups, op.divided(filters.shape[0], groups), depth])
    y = matrices @ columns.reshape([batch, groups, depth, product(result)])
    y = y.reshape([batch, filters.shape[0], *result])
    bias = op.optional(3, [given.dtype])
    return (y + bias.widened().along(1, y.shape) if bias else y).cast(given.dtype)


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "GridSample": _grid_sample,
    "RoiAlign": _roi_align,
    "MaxRoiPool": _max_roi_pool,
    "DeformConv": _deform_conv,
}
LIMITS = {
    "GridSample": f"Interpolating between over {_MOST_TERMS} elements, as cubic mode does in 4-D",
    "DeformConv": "A window of a symbolic size; over 6 axes of space",
}
