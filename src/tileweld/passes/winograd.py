"""Winograd's algorithm for 3 x 3 convolutions: an m x m tile of outputs from (m + 2)^2 multiplications, not 9 m^2.

It changes rounding, and a NaN or an infinity in the input spreads to the whole of each tile that reads it.
"""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ..ir import ops
from ..ir.builder import Builder
from ..ir.dtypes import DType
from ..ir.graph import Conv, Copy, Node, Shape
from ..ir.sizes import Size, ceil_div, exact_quotient
from ..ir.stages import typical
from ..ir.target import Target

# Where the polynomials are evaluated, besides infinity. The textbook's 1 and 2 lose about three times the accuracy.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
_MOST_WEIGHT_BYTES = 12 << 20  # of one convolution, transformed; they grow by up to four times
_WEIGHT_RATE, _TRANSFORM_CYCLES = 5, 1.2  # bytes a cycle from memory; cycles for each transformed element
_LEAST_GAIN = 1.25


def best_tile(node: Conv, target: Target) -> int | None:
    """The m that the model expects to be fastest for one image, or None for the direct method."""
    plain = node.window == (3, 3) and node.strides == node.dilations == (1, 1) and node.groups == 1
    if not plain or node.dtype is not DType.F32 or target.matrix_unit is None:
        return None
    height, width, inputs, outputs = map(typical, (*node.shape[1:3], *node.inputs[1].shape[2:]))

    def cycles(matrices: int, rows: int) -> float:
        return matrices * inputs * outputs * math.hypot((rows + 2) / (2 * target.lanes), 4 / _WEIGHT_RATE)

    costs: dict[int | None, float] = {None: cycles(9, height * width) / _LEAST_GAIN}
    for size in _POINTS:
        matrices, tiles = (size + 2) ** 2, math.ceil(height / size) * math.ceil(width / size)
        if 4 * matrices * inputs * outputs <= _MOST_WEIGHT_BYTES:
            costs[size] = cycles(matrices, tiles) + _TRANSFORM_CYCLES * matrices * tiles * (inputs + outputs)
    return min(costs, key=costs.__getitem__)


def tiled_shape(node: Conv, size: int) -> Shape:
    batch, height, width, channels = node.shape
    return batch, ceil_div(height, size), ceil_div(width, size), channels


def _matrices(size: int) -> tuple[ops.Array, ops.Array, ops.Array]:
    """Cook and Toom's transforms of the input, the filter and the output."""
    points = np.array(_POINTS[size], np.float64)
    others = [np.delete(points, position) for position in range(len(points))]
    data = np.array([[*np.poly(rest)[::-1], 0] for rest in others] + [np.poly(points)[::-1]])
    scales = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]
    filters = np.vstack([np.vander(points, 3, increasing=True) / np.reshape(scales, (-1, 1)), np.eye(3)[-1]])
    return data, filters, np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]]).T


def _transform(b: Builder, matrix: ops.Array, x: Node) -> Node:
    """Along axes 3 and 4. Written out term by term, so that the zeros and ones cost nothing."""
    for axis in 3, 4:
        parts = [b.slice(x, axis, position, 1) for position in range(matrix.shape[1])]
        rows = []
        for row in matrix:
            terms = sorted(((float(c), part) for c, part in zip(row, parts, strict=True) if c), key=lambda t: t[0] != 1)
            rows.append(reduce(lambda p, q: b.apply(ops.ADD, p, q), (b.apply(ops.MUL, part, c) for c, part in terms)))
        x = b.concat(rows, axis)
    return x


def convolve(b: Builder, tiles: Node, filters: ops.Array, node: Conv) -> Node:
    """`tiles` is [batch, tiles down, tiles across, m + 2, m + 2, channels]; `filters` is [3, 3, inputs, outputs]."""
    side = tiles.shape[3]
    assert isinstance(side, int)
    size = side - 2
    of_data, of_filters, of_output = _matrices(size)
    weights = np.tensordot(np.kron(of_filters, of_filters), filters.reshape(9, *filters.shape[2:]), 1)
    constant = b.constant(weights.reshape(side, side, 1, 1, *filters.shape[2:]), DType.F32)
    products = b.matmul(b.transpose(_transform(b, of_data, tiles), (3, 4, 0, 1, 2, 5)), constant)
    result = _transform(b, of_output, b.transpose(products, (2, 3, 4, 0, 1, 5)))
    if any(exact_quotient(extent, size) is None for extent in node.shape[1:3]):
        result = Copy(result.dtype, result.shape, (result,), result.origin)  # whole tiles first, and then the crop

    def in_tile(n: Size, y: Size, x: Size, channel: Size) -> Shape:
        return n, y // size, x // size, y % size, x % size, channel

    return b.view(result, node.shape, in_tile)
