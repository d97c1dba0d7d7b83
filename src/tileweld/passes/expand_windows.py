"""Writes convolutions and pools in terms of views, reductions and matmuls, so that they fuse like anything else.

A window is a view with extra axes. A dense convolution multiplies those windows, laid out as rows, by its filters;
fusion builds the rows one tile at a time, in scratch. A depthwise one is a small reduction along whole channels.
"""

from __future__ import annotations

import math
from dataclasses import replace

from ..ir import ops
from ..ir.arrays import contiguous, reshaped
from ..ir.build.builder import Builder
from ..ir.dtypes import DType
from ..ir.graph import Conv, Conversion, Graph, Node, Pool, Shape, View, Windowed, WindowedMatMul, axes_of, strides_of
from ..ir.layouts import Layout
from ..ir.matrix import Windows
from ..ir.sizes import Size
from ..ir.target import Target
from . import winograd
from .padding import copy, padded_view

_FEW_CHANNELS = 16  # below this, a row of a window is copied whole, which needs the padding to be in memory


def expand_windows(graph: Graph, target: Target) -> Graph:
    b = Builder()
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = replace(old, inputs=tuple(new[x] for x in old.inputs))
        b.origin = node.origin
        new[old] = (
            _pool(b, node) if isinstance(node, Pool) else _conv(b, node, target) if isinstance(node, Conv) else node
        )
    return graph.rewritten(new)


def windows(x: Node, node: Windowed, fill: float = 0) -> Node:
    """The node's output space, then its window, in place of x's space."""
    count = len(node.window)
    first = 1 if node.layout is Layout.CHANNELS_LAST else 2
    shape = (*x.shape[:first], *node.shape[first : first + count], *node.window, *x.shape[first + count :])
    i = axes_of(shape)
    geometry = zip(i[first:], i[first + count :], node.strides, node.dilations, node.before, strict=False)
    space = [out * stride + tap * dilation - before for out, tap, stride, dilation, before in geometry]
    return padded_view(x, shape, (*i[:first], *space, *i[first + 2 * count :]), node, fill)


def _over_taps(b: Builder, reduction: ops.Reduction, taps: Node, node: Windowed) -> Node:
    count = len(node.window)
    first = count + (1 if node.layout is Layout.CHANNELS_LAST else 2)
    return b.reshape(b.reduce(reduction, taps, range(first, first + count)), node.shape)


def _pool(b: Builder, node: Pool) -> Node:
    return _over_taps(b, node.reduction, windows(node.inputs[0], node, node.reduction.identity(node.dtype)), node)


def _conv(b: Builder, node: Conv, target: Target) -> Node:
    assert node.layout is Layout.CHANNELS_LAST
    x, filters = node.inputs
    *_, inputs, outputs = filters.shape
    assert isinstance(inputs, int) and isinstance(outputs, int)
    taps, space, groups = math.prod(node.window), node.shape[:-1], node.groups
    if 0 in (inputs, outputs):
        return b.broadcast(b.constant(0, node.dtype), node.shape)
    weights = b.constant_value(filters)
    if inputs == 1 and groups > 1:
        filters = copy(filters) if weights is None else b.constant(contiguous(weights))
        source = windows(copy(x) if isinstance(x, Conversion) else x, node)
        repeated = b.view(source, (*source.shape[:-1], outputs), lambda *i: (*i[:-1], i[-1] // (outputs // groups)))
        is_short = x.dtype is DType.U8 and target.fuses_products
        times = ops.FUSIBLE_MUL if node.dtype.is_float else ops.SHORT_MUL if is_short else ops.MUL
        factors = b.reshape(b.cast(filters, node.dtype), (*node.window, outputs))
        return _over_taps(b, ops.SUM, b.apply(times, b.cast(repeated, node.dtype), factors), node)
    if weights is not None and (cuts := winograd.best_cuts(node, target)) and winograd.can_transform(weights):
        return winograd.convolve(b, copy(x) if isinstance(x, Conversion) else x, weights, node, cuts)
    if weights is not None and groups == 1 and (taps > 1 or x.shape[:-1] != space) and target.takes_windows(node):
        return _unfolded(b, copy(x) if isinstance(x, View) else x, b.constant(reshaped(weights, (-1, outputs))), node)
    if taps > 1 and inputs * groups < _FEW_CHANNELS:
        x, node = _with_padding(x, node)
    elif taps > 1 and isinstance(x, Conversion):
        x = copy(x)
    rows = windows(x, node)
    flat = (taps * inputs, outputs)
    matrix = b.reshape(filters, flat) if weights is None else b.constant(reshaped(weights, flat))
    if groups > 1:
        lead, count = len(space), len(node.window)

        def in_group(*i: Size) -> Shape:
            return (*i[1 : 1 + lead + count], i[0] * inputs + i[-1])

        rows = b.reshape(
            copy(b.view(rows, (groups, *rows.shape[:-1], inputs), in_group)), (groups, *space, taps * inputs)
        )
        matrices = b.transpose(b.reshape(matrix, (taps * inputs, groups, outputs // groups)), (1, 0, 2))
        result = b.matmul(rows, b.reshape(matrices, (groups, *[1] * (lead - 1), taps * inputs, outputs // groups)))
        return b.reshape(b.transpose(result, (*range(1, lead + 1), 0, lead + 1)), node.shape)
    in_place = (
        taps == 1
        and x.shape[:-1] == space
        and not any(before != 0 for before in node.before)
        and max(node.strides) == 1
    )
    rows = x if in_place else b.reshape(copy(rows), (*space, taps * inputs))
    return b.matmul(rows, matrix)


def _unfolded(b: Builder, x: Node, matrix: Node, node: Conv) -> Node:
    """The windows stay a view, which the matrix unit reads."""
    shape, sides = (*node.shape[:-1], matrix.shape[0]), (*node.window, x.shape[-1])
    image, *outs, k = axes_of(shape)
    *taps, channel = (k // step % side for step, side in zip(strides_of(sides), sides, strict=True))
    geometry = zip(outs, taps, node.strides, node.dilations, node.before, strict=True)
    space = [out * stride + tap * dilation - before for out, tap, stride, dilation, before in geometry]
    operands = padded_view(x, shape, (image, *space, channel), node), b.broadcast(matrix, (*shape[:-2], *matrix.shape))
    unfolded = Windows(node.window, node.strides, node.dilations)
    return WindowedMatMul(node.dtype, node.shape, operands, node.origin, windows=unfolded)


def _with_padding(x: Node, node: Conv) -> tuple[Node, Conv]:
    """A copy of exactly what the windows cover, and the convolution of that copy."""
    geometry = zip(node.shape[1:-1], node.strides, node.window, node.dilations, strict=True)
    shape = (
        x.shape[0],
        *(out * stride + max((size - 1) * dilation + 1 - stride, 0) for out, stride, size, dilation in geometry),
        x.shape[-1],
    )
    i = axes_of(shape)
    index = (i[0], *(position - before for position, before in zip(i[1:-1], node.before, strict=True)), i[-1])
    return copy(padded_view(x, shape, index, node)), replace(node, before=(0,) * len(node.window))
