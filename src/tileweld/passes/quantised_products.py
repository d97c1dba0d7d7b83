"""Finds products of dequantised tensors, (codes - zero) * scale, and makes them read the codes.

If both operands are bytes whose scales and zero points are the same along the contracted axes, the product becomes
one of integers, scaled afterwards. Otherwise constant weights stay in their blocks. Either rounds less often than the
graph did. It runs before `simplify`, which would fold the weights into floats.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..ir import ops
from ..ir.arrays import converted
from ..ir.blockwise import BLOCK_GRAIN, BlockWeights, Blockwise
from ..ir.build import quantised
from ..ir.build.builder import Builder
from ..ir.build.quantised import BYTES, LONGEST_SUM, Integers
from ..ir.dtypes import HALVES, DType
from ..ir.graph import Conv, Graph, MatMul, Node, Shape, View, axes_of
from ..ir.layouts import Layout
from ..ir.sizes import Axis, FloorDiv, Size, atoms, ceil_div, leaves, proves, substitute
from ..ir.target import Target
from .reads import Read

_NARROW = (*BYTES, *HALVES)  # float32 holds them exactly


class _Dequantised(NamedTuple):
    codes: Read
    zero: Read | None  # it and the scale may be of narrower types than float32
    scale: Read

    @property
    def parameters(self) -> list[Read]:
        return [self.scale, *([self.zero] if self.zero else [])]


def quantised_products(graph: Graph, target: Target) -> Graph:
    if not target.matrix_ops or not any(node.dtype in BYTES for node in graph.nodes):
        return graph
    rewriter, in_blocks = _Rewriter(), any(op.panels.blockwise for op in target.matrix_ops)
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = replace(old, inputs=tuple(new[x] for x in old.inputs))
        rewriter.b.origin = node.origin
        if isinstance(node, MatMul):
            node = rewriter.integer_matmul(node) or (rewriter.blockwise_matmul(node) if in_blocks else None) or node
        elif isinstance(node, Conv) and node.layout is Layout.PLAIN:
            node = rewriter.integer_conv(node) or node
        new[old] = node
    return graph.rewritten(new)


def _dequantised(operand: Node, through_halves: bool = False) -> _Dequantised | None:
    read = Read.whole(operand)
    while through_halves and (inner := read.before_cast([*HALVES, DType.F32])):
        read = inner
    if read.node.dtype is DType.F32 and (factors := read.operands(ops.MUL)):
        for steps, scale in factors, factors[::-1]:
            wide, zero = steps.operands(ops.SUB) or (steps, None)
            if wide and (codes := wide.before_cast(BYTES)):
                return _Dequantised(
                    codes, zero and (zero.before_cast(_NARROW) or zero), scale.before_cast(_NARROW) or scale
                )
    return None


def _compact(read: Read, shape: Shape) -> Node:
    """In the operand's shape, but with the size 1 on axes that it repeats along."""
    own = tuple(size if size == 0 or read.uses([axis]) else 1 for size, axis in zip(shape, axes_of(shape), strict=True))
    return View(read.node.dtype, own, (read.node,), read.node.origin, read.index)


def _block(parameters: Sequence[Read], k: Size, depth: int) -> int | None:
    """For how many steps of k at a time they stay the same."""
    found = {atom for read in parameters for i in read.index for atom in atoms(i) if k in leaves(atom)}
    if not found:
        return depth + -depth % BLOCK_GRAIN
    atom, *others = found
    if others or not isinstance(atom, FloorDiv) or atom.parts[0] != k or not isinstance(block := atom.parts[1], int):
        return None
    return None if block % BLOCK_GRAIN else block


class _Rewriter:
    def __init__(self) -> None:
        self.b = Builder()
        # So that weights which several products share are still stored once.
        self.compact, self.blockwise = cache(_compact), cache(partial(_blockwise, self.b))

    def integers(self, operand: Node, contracted: Sequence[int]) -> tuple[Integers, Node] | None:
        """With their scale."""
        found, axes = _dequantised(operand), axes_of(operand.shape)
        if not found or any(read.uses([axes[position] for position in contracted]) for read in found.parameters):
            return None
        codes, zero = self.compact(found.codes, operand.shape), found.zero
        # Codes may repeat only along a batch of matrices, and their zero point has to do so too.
        repeats = [axis for axis, own, size in zip(axes, codes.shape, operand.shape, strict=True) if own != size]
        if (zero and (zero.node.dtype is not codes.dtype or zero.uses(repeats))) or codes.shape[-2:] != operand.shape[
            -2:
        ]:
            return None
        return Integers(codes, self.compact(zero, operand.shape) if zero else None), self.compact(
            found.scale, operand.shape
        )

    def scaled(self, total: Node, left: Node, right: Node, like: Node) -> Node:
        b = self.b
        total, left, right = (b.cast(x, DType.F32) for x in (total, left, right))
        return b.broadcast(b.apply(ops.MUL, total, b.apply(ops.MUL, left, right)), like.shape)

    def integer_matmul(self, node: MatMul) -> Node | None:
        a, b = node.inputs
        left, right = self.integers(a, [a.rank - 1]), self.integers(b, [b.rank - 2])
        if not (left and right and proves(LONGEST_SUM - a.shape[-1])):
            return None
        return self.scaled(quantised.matmul(self.b, left[0], right[0]), left[1], right[1], node)

    def integer_conv(self, node: Conv) -> Node | None:
        x, w = node.inputs
        image, filters = self.integers(x, range(x.rank)), self.integers(w, range(1, w.rank))
        if not (image and filters and proves(LONGEST_SUM - w.shape[1] * math.prod(node.window))):
            return None
        if (image[0].codes.shape, filters[0].codes.shape) != (x.shape, w.shape):
            return None
        geometry = zip(node.shape[2:], x.shape[2:], node.strides, node.window, node.dilations, node.before, strict=True)
        after = [(out - 1) * step + (taps - 1) * gap + 1 - size - pad for out, size, step, taps, gap, pad in geometry]
        after = [0 if proves(-amount) and pad == 0 else amount for amount, pad in zip(after, node.before, strict=True)]
        total = quantised.conv(
            self.b, image[0], filters[0], node.strides, node.dilations, node.before, after, node.groups
        )
        if total.shape != node.shape:
            return None
        return self.scaled(
            total, image[1], self.b.reshape(filters[1], (filters[1].shape[0], *[1] * (w.rank - 2))), node
        )

    def blockwise_matmul(self, node: MatMul) -> Node | None:
        a, b = node.inputs
        *batch, k, column = axes_of(b.shape)
        found = _dequantised(b, through_halves=True)
        if not found or any(read.uses(batch) for read in (found.codes, *found.parameters)):
            return None
        matrix = self.blockwise(found, k, column, b.dtype) if isinstance(k, Axis) and isinstance(column, Axis) else None
        return matrix and replace(node, inputs=(a, self.b.broadcast(matrix, b.shape)))


def _blockwise(b: Builder, found: _Dequantised, k: Axis, column: Axis, dtype: DType) -> Node | None:
    depth, width = k.extent, column.extent
    if not (isinstance(depth, int) and isinstance(width, int) and depth and width):
        return None
    if not (block := _block(found.parameters, k, depth)):
        return None

    def matrix(read: Read, step: int) -> ops.Array | None:
        def index(row: Size, n: Size) -> list[Size]:
            return [substitute(i, {k: row * step, column: n}) for i in read.index]

        return b.constant_value(b.view(read.node, (ceil_div(depth, step), width), index))

    codes, scales = matrix(found.codes, 1), matrix(found.scale, block)
    zeros = matrix(found.zero, block) if found.zero else np.zeros((), np.float32)
    if codes is None or scales is None or zeros is None:
        return None
    scales, zeros = converted(scales, DType.F32), np.broadcast_to(converted(zeros, DType.F32), scales.shape)
    # Codes are stored from the lowest up, so the zero points move too, and must not round.
    lowest = min(int(codes.min()), 0)
    if not (np.isfinite(scales).all() and np.array_equal(zeros - np.float32(lowest), zeros - np.float64(lowest))):
        return None
    weights = BlockWeights(codes, scales, zeros, block, lowest, 4 if int(codes.max()) < lowest + 16 else 8)
    return Blockwise(dtype, (depth, width), (), b.origin, weights)
