"""ATen's convolutions and pools, forwards and backwards, and its sampling on a grid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...ir import ops
from ...ir.build.windows import Slide
from ...ir.dtypes import DType
from ...ir.sizes import Size, ceil_div, maximum, minimum, product
from ..compose import movement, sampling, scatter, windows
from ..compose.conv_transpose import conv_transpose
from ..compose.tensor import Tensor
from .context import TRANSLATORS, Context, translates

Sizes = Sequence[Size]


def _slides(c: Context, count: int, *lists: Sizes) -> list[Slide]:
    """From the window, the strides, the padding and the dilations. One entry stands for every axis."""
    columns = (c.fixed(list(values) * (count // len(values))) for values in lists)
    return [Slide(taps, stride, dilation, pad, pad) for taps, stride, pad, dilation in zip(*columns, strict=True)]


def _exactly(slides: Sequence[Slide], extents: Sizes, counts: Sizes) -> list[Slide]:
    """Where the padding does not already give these numbers of windows."""
    return [
        s if (s.before + extent + s.after - s.span) // s.stride + 1 == count else s.with_outputs(extent, count)
        for s, extent, count in zip(slides, extents, counts, strict=True)
    ]


def _transposed(c: Context, x: Tensor, filters: Tensor, slides: Sequence[Slide], groups: int, space: Sizes) -> Tensor:
    c.fixed(filters.shape)
    ends = (
        (n - 1) * s.stride + s.span - s.before - size for s, n, size in zip(slides, x.shape[2:], space, strict=True)
    )
    return conv_transpose(x, filters, [replace(s, after=end) for s, end in zip(slides, ends, strict=True)], groups)


def _geometry(
    c: Context, filters: Tensor, strides: Sizes, pads: Sizes, dilations: Sizes, transposed: bool, _: Any, groups: Size
) -> tuple[list[Slide], bool, int]:
    """From the arguments that a convolution and its backward op share."""
    return _slides(c, filters.rank - 2, filters.shape[2:], strides, pads, dilations), transposed, c.fixed([groups])[0]


@translates("convolution")
def _convolution(c: Context, x: Tensor, filters: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    if not x.dtype.is_float:
        c.unsupported("a convolution of integers")
    slides, transposed, count = _geometry(c, filters, *geometry)
    x, filters = x.widened(), filters.widened()
    y = (
        _transposed(c, x, filters, slides, count, c.shape[2:])
        if transposed
        else windows.conv(x, filters, slides, count)
    )
    return y if bias is None else y + bias.widened().along(1, y.shape)


def _filter_gradient(x: Tensor, grad: Tensor, slides: Sequence[Slide], groups: int) -> Tensor:
    """A product for each image and group, of the gradient with the windows of x."""
    (batch, channels), outputs, count = x.shape[:2], grad.shape[1], len(slides)
    padded = movement.pad(x, [0, 0, *(s.before for s in slides)], [0, 0, *(s.after for s in slides)])
    taps, places = [s.taps for s in slides], product(grad.shape[2:])

    def index(n: Size, group: Size, *i: Size) -> list[Size]:
        geometry = zip(slides, i[:count], i[count + 1 :], strict=True)
        return [n, group * (channels // groups) + i[count], *(o * s.stride + t * s.dilation for s, o, t in geometry)]

    columns = padded.view([batch, groups, *grad.shape[2:], channels // groups, *taps], index)
    columns = columns.reshape([batch, groups, places, channels // groups * product(taps)])
    each = grad.reshape([batch, groups, outputs // groups, places]) @ columns
    return each.sum([0]).reshape([outputs, channels // groups, *taps])


@translates("convolution_backward")
def _convolution_backward(c: Context, grad: Tensor, x: Tensor, filters: Tensor, _: Any, *rest: Any) -> list[Tensor]:
    slides, transposed, count = _geometry(c, filters, *rest[:-1])  # the last says which results are wanted
    grad, x, filters = grad.widened(), x.widened(), filters.widened()
    by_bias = grad.sum([0, *range(2, grad.rank)]).reshape([grad.shape[1]])
    if transposed:
        by_input = windows.conv(grad, filters, _exactly(slides, grad.shape[2:], x.shape[2:]), count)
        return [by_input, _filter_gradient(grad, x, slides, count), by_bias]
    by_input = _transposed(c, grad, filters, slides, count, x.shape[2:])
    return [by_input, _filter_gradient(x, grad, slides, count), by_bias]


def _batched(x: Tensor, count: int) -> Tensor:
    return x.widened().unsqueeze(range(count + 2 - x.rank))


def _max_pool(
    count: int, c: Context, x: Tensor, window: Sizes, strides: Sizes, pads: Sizes, dilations: Sizes, _: bool
) -> list[Tensor]:
    x, slides = _batched(x, count), _slides(c, count, window, strides or window, pads, dilations)
    slides = _exactly(slides, x.shape[2:], c.shape[-count:])
    largest = windows.pool(ops.MAXIMUM, x, slides)
    return [each.reshape(c.shape) for each in (largest, windows.positions_in_plane(x, largest, slides))]


def _max_pool_backward(count: int, c: Context, grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    def planes(t: Tensor) -> Tensor:
        return t.reshape([product(t.shape[:-count]), product(t.shape[-count:])])

    zeros = planes(grad.widened().constant(0).broadcast(x.shape))
    return scatter.scatter_elements(zeros, planes(rest[-1]), planes(grad.widened()), 1, ops.SUM).reshape(c.shape)


def _averaging(
    c: Context, count: int, window: Sizes, strides: Sizes, pads: Sizes, _: bool, with_padding: bool, divisor: int | None
) -> tuple[list[Slide], bool, int | None]:
    """From the arguments that an average pool and its backward op share."""
    return _slides(c, count, window, strides or window, pads, [1]), with_padding, divisor


def _average_pool(count: int, c: Context, x: Tensor, *rest: Any) -> Tensor:
    if not x.dtype.is_float:
        c.unsupported("an average of integers")
    slides, with_padding, divisor = _averaging(c, count, *rest)
    x = _batched(x, count)
    slides = _exactly(slides, x.shape[2:], c.shape[-count:])
    return (
        windows.pool(ops.SUM, x, slides) / divisor if divisor else windows.average_pool(x, slides, with_padding)
    ).reshape(c.shape)


def _average_pool_backward(count: int, c: Context, grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    slides, with_padding, divisor = _averaging(c, count, *rest)
    grad, space = _batched(grad, count), x.shape[-count:]
    cells = windows.cells_counted(
        c.builder, _exactly(slides, space, grad.shape[2:]), space, grad.shape[2:], with_padding
    )
    shares = (grad / (divisor or cells.cast(grad.dtype))).reshape([product(grad.shape[:2]), 1, *grad.shape[2:]])
    ones = grad.constant(1).broadcast([1, 1, *(s.taps for s in slides)])
    return _transposed(c, shares, ones, slides, 1, space).reshape(c.shape)


def _adaptive(count: int, backwards: bool, c: Context, x: Tensor, *_: Any) -> Tensor:
    """One axis at a time."""
    x = x.widened()
    for axis in range(x.rank - count, x.rank):
        own, new = x.shape[axis], c.shape[axis]
        if not backwards and new != 0 and own % new == 0:
            split = x.reshape([*x.shape[:axis], new, own // new, *x.shape[axis + 1 :]])
            x = split.sum([axis + 1]).squeeze([axis + 1]) / c.operand(own // new)
        else:
            x = _uneven(x, axis, new, backwards)
    return x


def _uneven(x: Tensor, axis: int, length: Size, backwards: bool) -> Tensor:
    """Element i of the result overlaps a run of x's. That holds in both directions, and only the divisor differs."""
    own = x.shape[axis]

    def run(i: Size, few: Size, many: Size) -> tuple[Size, Size]:
        first = i * many // maximum(few, 1)
        return first, ceil_div((i + 1) * many, maximum(few, 1)) - first

    def source(*i: Size) -> Size:
        return minimum(run(i[axis], length, own)[0] + i[axis + 1], own - 1)

    def table(value: Callable[..., Size]) -> Tensor:
        sizes = [size if n in (axis, axis + 1) else 1 for n, size in enumerate(shape)]
        return x.wrap(x.builder.iota(sizes, value, DType.I32))

    shape = [*x.shape[:axis], length, minimum(ceil_div(own, maximum(length, 1)) + 1, own), *x.shape[axis + 1 :]]
    taps = x.view(shape, lambda *i: (*i[:axis], source(*i), *i[axis + 2 :]))
    counts = table(lambda *i: (run(source(*i), own, length) if backwards else run(i[axis], length, own))[1])
    inside = table(lambda *i: run(i[axis], length, own)[1] - i[axis + 1]) > 0
    return inside.select(taps * (1 / counts.cast(x.dtype)), 0).sum([axis + 1]).squeeze([axis + 1])


@translates("im2col")
def _windows_as_columns(
    c: Context, x: Tensor, window: Sizes, dilations: Sizes, padding: Sizes, strides: Sizes
) -> Tensor:
    slides, spare = _slides(c, 2, window, strides, padding, dilations), [0] * (x.rank - 2)
    padded = movement.pad(x, [*spare, *(s.before for s in slides)], [*spare, *(s.after for s in slides)])
    counts = [(extent - s.span) // s.stride + 1 for s, extent in zip(slides, padded.shape[-2:], strict=True)]

    def index(*i: Size) -> list[Size]:
        return [*i[:-4], *(tap * s.dilation + n * s.stride for s, tap, n in zip(slides, i[-4:], i[-2:], strict=False))]

    return padded.view([*x.shape[:-2], *(s.taps for s in slides), *counts], index).reshape(c.shape)


@translates("grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(c: Context, x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    """PyTorch's decomposition reads the first pixel for each tap outside, which spreads an infinity there as NaN."""
    x, grid = x.widened(), grid.widened()
    kind, outside = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]

    def taps(coordinate: int, extent: Size) -> list[sampling.Tap]:
        given = grid.view([grid.shape[0], 1, *grid.shape[1:-1]], lambda n, _, *i: (n, *i, coordinate))
        size, last = c.tensor(extent, grid.dtype), c.tensor(extent - 1, grid.dtype)
        position = (given + 1) * (last / 2) if corners else (given + 1) * (size / 2) - 0.5
        if kind == "cubic":  # eager pads each of its taps, and for the other kinds moves the position
            return sampling.taps(position, extent, kind, outside, corners)
        if outside == "reflection":
            edge, period = (0.0, 2 * last.at_least(1)) if corners else (0.5, 2 * size)
            phase = abs(position + edge)
            phase -= period * (phase / period).apply(ops.FLOOR)
            position = phase.at_most(period - phase) - edge
        if outside != "zeros":
            position = (position > 0).select(position.at_most(last), 0)
        return sampling.taps(position, extent, kind, "zeros")

    axes = [taps(x.rank - 1 - axis, x.shape[axis]) for axis in range(2, x.rank)]
    return sampling.interpolate(x, c.shape, lambda n, channel, *_: (n, channel), axes)


for _count in 2, 3:
    TRANSLATORS[f"max_pool{_count}d_with_indices"] = partial(_max_pool, _count)
    TRANSLATORS[f"max_pool{_count}d_with_indices_backward"] = partial(_max_pool_backward, _count)
    TRANSLATORS[f"avg_pool{_count}d"] = partial(_average_pool, _count)
    TRANSLATORS[f"avg_pool{_count}d_backward"] = partial(_average_pool_backward, _count)
    TRANSLATORS[f"_adaptive_avg_pool{_count}d"] = partial(_adaptive, _count, False)
    TRANSLATORS[f"_adaptive_avg_pool{_count}d_backward"] = partial(_adaptive, _count, True)
