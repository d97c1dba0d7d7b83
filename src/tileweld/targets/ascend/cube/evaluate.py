"""What library ops compute, with NumPy. Products stay in their blocked layouts and go tile by tile.

Padding is multiplied like any other cell, so a graph that fails to zero it gets a wrong answer here too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from ....ir.blocked import Diagonal
from ....ir.conversions import BlockedOp, Formatted, rearranged
from ....ir.dtypes import HALVES
from ....ir.evaluation import convert
from ....ir.graph import Conv, Pool
from ....ir.layouts import whole_numbers
from ....ir.ops import Array
from ....ir.sizes import Size
from ..chips import Chip
from .tiles import Tiles, tiles_of

Value = Callable[[Size], int]
Panel = Callable[[slice, slice], Array]  # some rows (or columns) of an operand, by some of k


def evaluate(node: Formatted, operands: Sequence[Array], value: Value, chip: Chip) -> Array:
    """The node's storage. The operands hold their inputs' storage, in any shape."""
    arrays = [np.reshape(array, [*map(value, x.shape)]) for array, x in zip(operands, node.inputs, strict=True)]
    shape = tuple(map(value, node.shape))
    if 0 in shape:
        return np.zeros(shape, node.dtype.numpy)
    if not isinstance(node, BlockedOp):
        return rearranged(arrays[0], node.operands[0].at(value), node.result.at(value))
    with np.errstate(all="ignore"):
        if isinstance(node.op, Pool):
            return convert(_pool(node, node.op, arrays[0], value), node.dtype)
        left, right = (array.astype(np.float32, copy=False) for array in arrays)
        multiply = _grouped_conv if isinstance(node.op, Conv) else _matmul
        return convert(multiply(node, left, right, value, tiles_of(node, value, chip)), node.dtype)


def _multiply(tiles: Tiles, left: Panel, right: Panel, result: Array) -> None:
    """One product, into [blocks of columns, rows, C0]."""
    whole, c0 = tiles.product, result.shape[-1]
    width = min(-(-whole.n // c0), len(result)) * c0
    for top, first in tiles.corners():
        rows, columns = slice(top, min(top + tiles.m, whole.m)), slice(first, min(first + tiles.n, width))
        if first >= width:
            continue  # the last pack may have fewer groups
        sums = np.zeros((rows.stop - top, columns.stop - first), np.float32)
        for start in range(0, whole.k, tiles.l1_k):
            depth = slice(start, min(start + tiles.l1_k, whole.k))
            a, b = left(rows, depth), right(columns, depth)
            for k in range(0, depth.stop - start, tiles.k):
                sums += a[:, k : k + tiles.k] @ b[:, k : k + tiles.k].T
        result[first // c0 : columns.stop // c0, rows] = sums.reshape(len(sums), -1, c0).transpose(1, 0, 2)


def _panel(blocks: Array, k_is_blocked: bool, across: slice, depth: slice) -> Array:
    """From a matrix that is stored as [blocks of columns, rows, C0]."""
    rows, columns = (across, depth) if k_is_blocked else (depth, across)
    c0 = blocks.shape[-1]
    cells = blocks[columns.start // c0 : -(-columns.stop // c0), rows].transpose(1, 0, 2)
    matrix = cells.reshape(len(cells), -1)[:, : columns.stop - columns.start]
    return matrix if k_is_blocked else matrix.T


def _matmul(node: BlockedOp, left: Array, right: Array, value: Value, tiles: Tiles) -> Array:
    result = np.zeros([*map(value, node.shape)], np.float32)
    batch = result.shape[:-4]
    left, right = (np.broadcast_to(x, batch + x.shape[-4:]) for x in (left, right))
    for at in np.ndindex(*batch):
        a, b, c = (_merged_rows(x[at]) for x in (left, right, result))
        _multiply(tiles, partial(_panel, a, not node.transposed[0]), partial(_panel, b, node.transposed[1]), c)
    return result


def _merged_rows(x: Array) -> Array:
    """[blocks, a, b, C0] as [blocks, a * b, C0]."""
    return x.reshape(x.shape[0], x.shape[1] * x.shape[2], x.shape[3])


def _grouped_conv(node: BlockedOp, x: Array, filters: Array, value: Value, tiles: Tiles) -> Array:
    """The zeros off a pack's diagonal would carry an infinity or a NaN to its other groups, so those then go apart."""
    stored = node.operands[1].arrangement
    if not isinstance(stored, Diagonal) or np.isfinite(x).all():
        return _conv(node, x, filters, value, tiles)
    (outputs, inputs), count = whole_numbers(stored.shape[:2]), stored.members

    def members(like: Array, channels: int) -> Array:
        blocks, c0 = like.shape[-4], like.shape[-1]
        return np.asarray(np.arange(blocks * c0).reshape(blocks, 1, 1, c0) // channels % count)

    result = np.zeros([*map(value, node.shape)], np.float32)
    for member in range(count):
        alone = _conv(node, np.where(members(x, inputs) == member, x, np.float32(0)), filters, value, tiles)
        np.copyto(result, alone, where=members(result, outputs // stored.groups) == member)
    return result


def _conv(node: BlockedOp, x: Array, filters: Array, value: Value, tiles: Tiles) -> Array:
    op, stored = node.op, np.zeros([*map(value, node.shape)], np.float32)
    assert isinstance(op, Conv)
    x, result = (a if a.ndim == 6 else a[:, None] for a in (x, stored))  # [N, D, C1, H, W, C0]
    missing, c0 = 3 - len(op.window), x.shape[-1]
    window, strides, dilations = ((1,) * missing + sizes for sizes in (op.window, op.strides, op.dilations))
    before = (0,) * missing + tuple(map(value, op.before))
    depth = tiles.product.k // c0
    blocks = depth // int(np.prod(window))
    tap_d, block, tap_h, tap_w = np.indices((window[0], blocks, *window[1:])).reshape(4, 1, -1)
    out_h, out_w = np.indices(result.shape[3:5]).reshape(2, -1, 1)

    def windows(cells: Array, out_d: int, pack: int, rows: slice, ks: slice) -> Array:
        taps = slice(ks.start // c0, ks.stop // c0)
        corner = np.array(out_d), out_h[rows], out_w[rows]
        d, h, w = (
            corner[axis] * strides[axis] + tap[:, taps] * dilations[axis] - before[axis]
            for axis, tap in enumerate((tap_d, tap_h, tap_w))
        )
        cell, inside = np.array(0), np.array(True)
        for index, size in zip((d, block[:, taps] + pack * blocks, h, w), x.shape[1:5], strict=True):
            cell, inside = cell * size + index, inside & (index >= 0) & (index < size)
        found: Array = cells.take(np.where(inside, cell, -1), axis=0)
        return found.reshape(len(found), -1)

    for image in range(len(x)):
        cells = np.concatenate([x[image].reshape(-1, c0), np.zeros((1, c0), np.float32)])  # the last is for outside
        for out_d, pack in product(range(result.shape[1]), range(len(filters) // depth)):
            weights = _merged_rows(filters[pack * depth : (pack + 1) * depth])
            target = _merged_rows(result[image, out_d])[pack * tiles.product.n // c0 :]
            _multiply(tiles, partial(windows, cells, out_d, pack), partial(_panel, weights, True), target)
    return stored


def _pool(node: BlockedOp, op: Pool, x: Array, value: Value) -> Array:
    x = x.astype(np.float32) if node.dtype in HALVES else x
    result = np.full([*map(value, node.shape)], op.reduction.identity(node.dtype), x.dtype)
    axes = [node.result.arrangement.positions(axis)[0] for axis in range(2, len(node.result.shape))]
    for taps in np.ndindex(*op.window):
        source, target = [slice(None)] * x.ndim, [slice(None)] * x.ndim
        for at, tap, stride, dilation, before in zip(axes, taps, op.strides, op.dilations, op.before, strict=True):
            shift = tap * dilation - value(before)
            first = max(-(shift // stride), 0)
            count = max(min((x.shape[at] - 1 - shift) // stride + 1, result.shape[at]) - first, 0)
            start = first * stride + shift
            source[at], target[at] = slice(start, start + count * stride, stride), slice(first, first + count)
        part = result[tuple(target)]
        op.reduction.reference(part, x[tuple(source)], out=part)
    return result
