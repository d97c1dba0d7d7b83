"""ATen's convolutions and pools, forwards and backwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import Size, ceil_div, product
from ..compose import movement, scatter, windows
from ..compose.conv_transpose import conv_transpose
from ..compose.tensor import Tensor
from ..compose.windows import Slide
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


@translates("convolution")
def _convolution(
    c: Context,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    strides: Sizes,
    pads: Sizes,
    dilations: Sizes,
    transposed: bool,
    extra: Any,
    groups: Size,
) -> Tensor:
    if not x.dtype.is_float:
        c.unsupported("a convolution of integers")
    slides, (count,) = _slides(c, x.rank - 2, filters.shape[2:], strides, pads, dilations), c.fixed([groups])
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
def _convolution_backward(
    c: Context,
    grad: Tensor,
    x: Tensor,
    filters: Tensor,
    _: Any,
    strides: Sizes,
    pads: Sizes,
    dilations: Sizes,
    transposed: bool,
    extra: Any,
    groups: Size,
    wanted: Any,
) -> list[Tensor]:
    slides, (count,) = _slides(c, x.rank - 2, filters.shape[2:], strides, pads, dilations), c.fixed([groups])
    grad, x, filters = grad.widened(), x.widened(), filters.widened()
    by_bias = grad.sum([0, *range(2, grad.rank)]).reshape([grad.shape[1]])
    if transposed:
        by_input = windows.conv(grad, filters, _exactly(slides, grad.shape[2:], x.shape[2:]), count)
        return [by_input, _filter_gradient(grad, x, slides, count), by_bias]
    return [
        _transposed(c, grad, filters, slides, count, x.shape[2:]),
        _filter_gradient(x, grad, slides, count),
        by_bias,
    ]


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


def _average_pool(
    count: int,
    c: Context,
    x: Tensor,
    window: Sizes,
    strides: Sizes,
    pads: Sizes,
    _: bool,
    with_padding: bool,
    divisor: int | None,
) -> Tensor:
    if not x.dtype.is_float:
        c.unsupported("an average of integers")
    x, slides = _batched(x, count), _slides(c, count, window, strides or window, pads, [1])
    slides = _exactly(slides, x.shape[2:], c.shape[-count:])
    return (
        windows.pool(ops.SUM, x, slides) / divisor if divisor else windows.average_pool(x, slides, with_padding)
    ).reshape(c.shape)


def _average_pool_backward(
    count: int,
    c: Context,
    grad: Tensor,
    x: Tensor,
    window: Sizes,
    strides: Sizes,
    pads: Sizes,
    _: bool,
    with_padding: bool,
    divisor: int | None,
) -> Tensor:
    grad, slides, space = (
        _batched(grad, count),
        _slides(c, count, window, strides or window, pads, [1]),
        x.shape[-count:],
    )
    cells = windows.cells_counted(
        c.builder, _exactly(slides, space, grad.shape[2:]), space, grad.shape[2:], with_padding
    )
    shares = (grad / (divisor or cells.cast(grad.dtype))).reshape([product(grad.shape[:2]), 1, *grad.shape[2:]])
    ones = grad.constant(1).broadcast([1, 1, *(s.taps for s in slides)])
    return _transposed(c, shares, ones, slides, 1, space).reshape(c.shape)


def _adaptive(count: int, backwards: bool, c: Context, x: Tensor, *_: Any) -> Tensor:
    """One axis at a time. Uneven windows are a masked sum over the whole axis."""
    x = x.widened()
    for axis in range(x.rank - count, x.rank):
        own, new = x.shape[axis], c.shape[axis]
        extent, pools = (new, own) if backwards else (own, new)
        if not backwards and pools != 0 and extent % pools == 0:
            split = x.reshape([*x.shape[:axis], pools, extent // pools, *x.shape[axis + 1 :]])
            x = split.sum([axis + 1]).squeeze([axis + 1]) / c.operand(extent // pools)
            continue
        pairs = x.unsqueeze([axis]).broadcast([*x.shape[:axis], new, *x.shape[axis:]])
        place = pairs.positions(axis if backwards else axis + 1)
        shape = pairs.positions(pool := axis + 1 if backwards else axis).shape
        first = x.wrap(c.builder.iota(shape, lambda *i: i[pool] * extent // pools))  # noqa: B023
        stop = x.wrap(c.builder.iota(shape, lambda *i: ceil_div((i[pool] + 1) * extent, pools)))  # noqa: B023
        shares = pairs / (stop - first).cast(DType.I32).cast(x.dtype)
        x = ((first <= place) & (place < stop)).select(shares, 0).sum([axis + 1]).squeeze([axis + 1])
    return x


for _count in 2, 3:
    TRANSLATORS[f"max_pool{_count}d_with_indices"] = partial(_max_pool, _count)
    TRANSLATORS[f"max_pool{_count}d_with_indices_backward"] = partial(_max_pool_backward, _count)
    TRANSLATORS[f"avg_pool{_count}d"] = partial(_average_pool, _count)
    TRANSLATORS[f"avg_pool{_count}d_backward"] = partial(_average_pool_backward, _count)
    TRANSLATORS[f"_adaptive_avg_pool{_count}d"] = partial(_adaptive, _count, False)
    TRANSLATORS[f"_adaptive_avg_pool{_count}d_backward"] = partial(_adaptive, _count, True)
