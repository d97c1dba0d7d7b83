"""Winograd's algorithm for convolutions of stride 1: m outputs of r taps from m + r - 1 multiplications, not m r.

It runs along both axes of a 3 x 3 window, or along one axis of any window. There a long window is cut into pieces,
which add up in the matmul, and a tile's outputs lie a dilation apart.

It changes rounding. The transforms mix all the inputs of a tile, so one that has an outlier is computed directly.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ..ir import ops
from ..ir.arrays import padded, reshaped, transformed
from ..ir.build.builder import Builder
from ..ir.dtypes import DType
from ..ir.graph import Conv, MatMul, Node, axes_of
from ..ir.matrix import WEIGHT_RATE, Operands, pick
from ..ir.nests import typical
from ..ir.sizes import Size, ceil_div, product
from ..ir.target import Target
from .outliers import MOST_AXES, Tiles, direct_tiles
from .padding import WholeTiles, copy, padded_view
from .quantise import quantised_cycles

# Where the polynomials are evaluated, besides 0, infinity and the negatives of these, by the length of a tile's input.
# At 6 the textbook's 1 and 2 lose about three times the accuracy.
_POINTS = {4: (1,), 6: (0.625, 1.5), 8: (0.5, 1, 2)}
_MOST_WEIGHT_BYTES = 12 << 20  # of one convolution, transformed; they grow by up to four times
_TRANSFORM_CYCLES = {1: 0.7, 2: 1.2}  # for each transformed element, by the number of axes, with 8 lanes or fewer
_COPY_CYCLES = 0.15  # for each element of the windows that the direct method copies
_LEAST_GAIN = 1.25
_LARGEST_WEIGHT = 1e36
_LONG_ROW = 24  # of an image; a matmul that reads shorter ones with gaps between them is slow
_SHORT_SHARE = 8  # the lengths of sequences are often this far below `typical`


@dataclass(frozen=True)
class Cut:
    """Along one axis, a tile has `outputs` outputs, and the window is taken `taps` at a time."""

    outputs: int = 1
    taps: int = 1

    @property
    def inputs(self) -> int:
        return self.outputs + self.taps - 1


DIRECT = Cut()


def best_cuts(node: Conv, target: Target) -> tuple[Cut, ...] | None:
    """For each axis, what the model expects to be fastest for one image; None for the direct method."""
    if node.groups != 1 or node.dtype is not DType.F32 or len(node.window) > MOST_AXES or target.register_elements:
        return None
    if target.matrix_cores:  # the transforms would take the other cores longer than the products that they save
        return None
    inputs, outputs = map(typical, node.inputs[1].shape[-2:])
    space = [typical(size) for size in node.shape[1:-1]]
    if sum(size > 1 for size in space) == 1 and not isinstance(product(node.shape[1:-1]), int):
        space = [_ceil(size, _SHORT_SHARE) for size in space]
    floats = Operands(DType.F32, DType.F32, DType.F32, constant=True)
    sides = math.prod(space), outputs, inputs * math.prod(node.window)
    exact, rounded = (pick(target.matrix_ops, floats, precision, *sides) for precision in ("exact", target.precision))
    if not (exact and rounded):
        return None

    def cycles(cuts: Sequence[Cut]) -> float:
        op = rounded if _may_round(cuts) else exact
        weight_bytes = op.panels.dtype.bytes
        matrices = math.prod(cut.inputs for cut in cuts)
        depth = inputs * math.prod(_pieces(node, cuts))
        tiles = math.prod(
            _ceil(size, cut.outputs * n) * n if isinstance(exact, int) and cut != DIRECT else size / cut.outputs
            for size, exact, cut, n in zip(space, node.shape[1:], cuts, node.dilations, strict=False)
        )
        products = matrices * depth * outputs * math.hypot((tiles + 2) / op.sustained, weight_bytes / WEIGHT_RATE)
        if matrices == 1:
            if each := quantised_cycles(target, outputs, depth):
                products = math.hypot(tiles * each, depth * outputs / WEIGHT_RATE)
            return (products + _COPY_CYCLES * tiles * depth) / _LEAST_GAIN
        if 4 * matrices * depth * outputs > _MOST_WEIGHT_BYTES:
            return math.inf
        each = _TRANSFORM_CYCLES[len(_cut_axes(cuts))] * min(8 / target.lanes, 1)
        return products + each * matrices * tiles * (depth + outputs)

    direct = (DIRECT,) * len(space)
    best = min((direct, *_choices(node)), key=cycles)
    return None if best is direct else best


def _may_round(cuts: Sequence[Cut]) -> bool:
    """Longer transforms than the shortest would magnify the error of a half type about tenfold."""
    return all(cut.inputs <= min(_POINTS) for cut in cuts)


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _choices(node: Conv) -> Iterator[tuple[Cut, ...]]:
    if node.window == (3, 3) and node.strides == node.dilations == (1, 1):
        yield from ((Cut(2, 3),) * 2, (Cut(4, 3),) * 2)
        return
    for axis, (window, stride) in enumerate(zip(node.window, node.strides, strict=True)):
        for length in _POINTS if stride == 1 else ():
            for taps in range(2, min(window + 1, length)):
                yield tuple(Cut(length + 1 - taps, taps) if n == axis else DIRECT for n in range(len(node.window)))


def _cut_axes(cuts: Sequence[Cut]) -> list[int]:
    return [axis for axis, cut in enumerate(cuts) if cut != DIRECT]


def _pieces(node: Conv, cuts: Sequence[Cut]) -> list[int]:
    return [_ceil(window, cut.taps) for window, cut in zip(node.window, cuts, strict=True)]


def _matrices(cut: Cut) -> tuple[ops.Array, ops.Array, ops.Array]:
    """Cook and Toom's transforms of the input, the filter and the output."""
    points = np.array([0, *(sign * point for point in _POINTS[cut.inputs] for sign in (1, -1))], np.float64)
    others = [np.delete(points, position) for position in range(len(points))]
    data = np.array([[*np.poly(rest)[::-1], 0] for rest in others] + [np.poly(points)[::-1]])
    scales = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]
    filters = np.vander(points, cut.taps, increasing=True) / np.reshape(scales, (-1, 1))
    outputs = np.vander(points, cut.outputs, increasing=True)
    return data, np.vstack([filters, np.eye(cut.taps)[-1]]), np.vstack([outputs, np.eye(cut.outputs)[-1]]).T


def _combination(b: Builder, factors: ops.Array, parts: Sequence[Node]) -> Node:
    """Written out term by term, so that the zeros and ones cost nothing."""
    terms = sorted(((float(c), part) for c, part in zip(factors, parts, strict=True) if c), key=lambda t: t[0] != 1)
    products = (part if c == 1 else b.apply(ops.FUSIBLE_MUL, part, c) for c, part in terms)
    return reduce(lambda p, q: b.apply(ops.ADD, p, q), products)


def _transformed_input(b: Builder, cut: Cut, x: Node, axis: int) -> Node:
    """The rows for a point and its negative differ only in the sign of their odd terms."""
    matrix, parts = _matrices(cut)[0], [b.slice(x, axis, position, 1) for position in range(cut.inputs)]
    rows = [_combination(b, matrix[0], parts)]
    for row in matrix[1:-1:2]:
        even, odd = (_combination(b, row[first::2], parts[first::2]) for first in (0, 1))
        rows += [b.apply(ops.ADD, even, odd), b.apply(ops.SUB, even, odd)]
    return b.concat([*rows, _combination(b, matrix[-1], parts)], axis)


def _transformed_output(b: Builder, cut: Cut, x: Node, axis: int) -> Node:
    """An even output needs only the sum of the products at a point and its negative, and an odd one the difference."""
    first, *paired, last = (b.slice(x, axis, position, 1) for position in range(cut.inputs))
    sums, differences = (
        [first, *(b.apply(op, p, q) for p, q in zip(paired[::2], paired[1::2], strict=True)), last]
        for op in (ops.ADD, ops.SUB)
    )
    matrix = _matrices(cut)[2][:, [0, *range(1, cut.inputs, 2)]]
    return b.concat([_combination(b, row, differences if n % 2 else sums) for n, row in enumerate(matrix)], axis)


def _transformed_filters(filters: ops.Array, node: Conv, cuts: Sequence[Cut]) -> ops.Array:
    """[*inputs of a tile, pieces * channels, outputs]"""
    pieces, count = _pieces(node, cuts), len(cuts)
    spare = [n * cut.taps - window for n, cut, window in zip(pieces, cuts, node.window, strict=True)]
    sizes = (size for n, cut in zip(pieces, cuts, strict=True) for size in (n, cut.taps))
    split = reshaped(padded(filters, (*spare, 0, 0)), (*sizes, -1))
    by_tap = split.transpose(*range(1, 2 * count, 2), *range(0, 2 * count + 1, 2))
    active = [cuts[axis] for axis in _cut_axes(cuts)]
    result = transformed(reshaped(by_tap, (*(cut.taps for cut in active), -1)), *(_matrices(cut)[1] for cut in active))
    return result.reshape(*result.shape[:-1], -1, filters.shape[-1])


def can_transform(filters: ops.Array) -> bool:
    """The transform would spread a NaN or an infinity over all of a filter's taps, or make one of a huge weight."""
    return bool(filters.min() > -_LARGEST_WEIGHT and filters.max() < _LARGEST_WEIGHT)


def _gains(cuts: Sequence[Cut]) -> tuple[float, float]:
    """The most by which the input transform, and all three together, can magnify values."""
    each = np.prod([[np.abs(matrix).sum(1).max() for matrix in _matrices(cut)] for cut in cuts if cut != DIRECT], 0)
    return float(each[0]), float(each.prod())


def convolve(b: Builder, x: Node, filters: ops.Array, node: Conv, cuts: Sequence[Cut]) -> Node:
    """`filters` is [*window, inputs, outputs]. The result may be a crop of whole tiles, for `sink_crops`."""
    count, axes = len(cuts), _cut_axes(cuts)
    # Along an axis, so many tiles are interleaved in a run.
    woven = [node.dilations[axis] if axis in axes else 1 for axis in range(count)]
    runs = [ceil_div(size, cut.outputs * n) for size, cut, n in zip(node.shape[1:], cuts, woven, strict=False)]
    tiles = (node.shape[0], *(size for pair in zip(runs, woven, strict=True) for size in pair))
    lead, sides = len(tiles), [cuts[axis].inputs for axis in axes]
    shape = (*tiles, *sides, *_pieces(node, cuts), x.shape[-1])
    i = axes_of(shape)

    def source(axis: int) -> Size:
        cut, (run, thread) = cuts[axis], i[1 + 2 * axis : 3 + 2 * axis]
        tap = i[lead + len(axes) + axis] * cut.taps + (i[lead + axes.index(axis)] if axis in axes else 0)
        first = run * cut.outputs * woven[axis] + thread
        return first * node.strides[axis] + tap * node.dilations[axis] - node.before[axis]

    # Copied, so that the padding and whatever computes x are dealt with once for each element, in a short loop.
    data = copy(padded_view(x, shape, (i[0], *map(source, range(count)), i[-1]), node))
    for position, axis in enumerate(axes, lead):
        data = _transformed_input(b, cuts[axis], data, position)
    if sides[-1] == min(_POINTS):  # a concat of so few parts would be inlined
        data = copy(data)
    weights = _transformed_filters(filters, node, cuts)
    # The longest run goes last, as the rows of the matmul.
    order = sorted(range(lead), key=lambda axis: tiles[axis] != 1)
    order = [*range(lead, lead + len(axes)), *order, lead + len(axes)]
    rows = b.transpose(b.reshape(data, (*tiles, *sides, weights.shape[-2])), order)
    products = b.matmul(rows, b.constant(weights.reshape(*sides, *[1] * (lead - 1), *weights.shape[-2:]), DType.F32))
    assert isinstance(products, MatMul)
    products = replace(products, may_round=_may_round(cuts))
    result = b.transpose(products, np.argsort(order).tolist())
    for position, axis in enumerate(axes, lead):
        result = _transformed_output(b, cuts[axis], result, position)
    spans = [cut.outputs + n * cut.taps - 1 for cut, n in zip(cuts, _pieces(node, cuts), strict=True)]
    layout = [Tiles(*each) for each in zip(runs, woven, (cut.outputs for cut in cuts), spans, strict=True)]
    slots, patches = direct_tiles(b, x, filters, node, layout, _gains(cuts))
    slot = b.view(slots, result.shape, lambda *i: i[:lead])
    direct = b.gather(patches, result.shape, lambda *i: (slot, *i[lead:]))
    result = b.apply(ops.SELECT, b.apply(ops.NE, slot, 0), direct, copy(result))

    def in_tile(n: Size, *at: Size) -> list[Size]:
        places = [size for y, cut, n in zip(at, cuts, woven, strict=False) for size in (y // (cut.outputs * n), y % n)]
        return [n, *places, *(at[axis] // woven[axis] % cuts[axis].outputs for axis in axes), at[-1]]

    space = (size * cut.outputs * n for size, cut, n in zip(runs, cuts, woven, strict=True))
    whole = b.view(result, (node.shape[0], *space, node.shape[-1]), in_tile)
    if whole.shape == node.shape:
        return whole
    if sum(size != 1 for size in node.shape[1:-1]) > 1 and typical(node.shape[-2]) < _LONG_ROW:
        return b.view(copy(whole), node.shape, lambda *i: i)
    return b.view(WholeTiles(whole.dtype, whole.shape, (whole,), whole.origin, node.shape), node.shape, lambda *i: i)
