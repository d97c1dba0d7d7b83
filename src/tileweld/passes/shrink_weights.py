"""At precision "int4", rounds the constant matrices of products to 4 bits, with a scale for each block of a column."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np

from ..ir import nibble_weights, ops
from ..ir.blockwise import BlockWeights, Blockwise
from ..ir.build.builder import Builder
from ..ir.dtypes import HALVES, DType
from ..ir.graph import Constant, Graph, MatMul, Node
from ..ir.target import Target
from .constants import Matrices

_LEAST_WEIGHTS = 1 << 12  # a smaller matrix stays in the cache anyway
_HUGE = 1 << 13  # times a matrix's larger weights. That is a mask's constant, which would wipe out its block.
_SAMPLE = 1 << 10


def shrink_weights(graph: Graph, target: Target) -> Graph:
    if target.precision != "int4" or not any(op.panels.blockwise for op in target.matrix_ops):
        return graph
    multiplied: set[Node] = set()  # what some product depends on
    for node in reversed(graph.nodes):
        if isinstance(node, MatMul) or node in multiplied:
            multiplied.update(node.inputs)
    readers: dict[tuple[Node, bool], dict[Node, Matrices]] = defaultdict(dict)
    for node in graph.nodes:
        if matrix := _matrix(node):
            readers[node.inputs[0], node in multiplied][node] = matrix
    b, shrunk = Builder(), cache(_shrunk)  # layers may share their weights
    scaled: dict[Node, Node] = {}
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        new[old] = node = old.rewired(new)
        if isinstance(node, MatMul) and old in (matrices := readers[old.inputs[0], is_inner := old in multiplied]):
            (a, weights), b.origin = node.inputs, node.origin
            factors, blocks = shrunk(is_inner, *matrices.values())
            if is_inner:
                a = scaled.get(a) or scaled.setdefault(a, b.apply(ops.MUL, b.cast(a, DType.F32), b.constant(factors)))
            operands = b.cast(a, DType.F32), b.broadcast(blocks[matrices[old]], weights.shape)
            new[old] = b.cast(replace(node, dtype=DType.F32, inputs=operands), old.dtype)
    return graph.rewritten(new)


def _matrix(node: Node) -> Matrices | None:
    """The weights of a product that is to be rounded. Stacks of them, as Winograd's, are left alone."""
    if not (isinstance(node, MatMul) and node.may_round) or node.dtype not in (DType.F32, *HALVES):
        return None
    matrix = Matrices.of(node.inputs[1])
    if not (matrix and isinstance(matrix.source, Constant) and len(matrix.shape) == 2):
        return None
    if (array := _array(matrix)).size < _LEAST_WEIGHTS or len(array) < nibble_weights.BLOCK:
        return None
    usual = float(np.quantile(np.abs(array.flat[:: array.size // _SAMPLE | 1]), 0.9))
    return matrix._replace(axes=()) if 0 < float(np.maximum(array.max(), -array.min())) <= _HUGE * usual else None


def _array(matrix: Matrices) -> ops.Array:
    array = matrix.weights(DType.F32)
    assert isinstance(array, np.ndarray)
    return array


def _shrunk(is_inner: bool, *matrices: Matrices) -> tuple[ops.Array, dict[Matrices, Node]]:
    """With a factor for each channel of their common operand.

    A last layer is rounded plainly. It is often a table of embeddings too, whose largest weights matter most.
    """
    arrays, blocks = {matrix: _array(matrix) for matrix in matrices}, dict[Matrices, Node]()
    with np.errstate(all="ignore"):
        factors = nibble_weights.channel_factors(*arrays.values()) if is_inner else np.ones(matrices[0].shape[0], "f4")
        for matrix, array in arrays.items():
            scales = nibble_weights.block_scales(array, factors, is_inner)
            codes, zeros = (
                nibble_weights.block_codes(array, factors, scales),
                np.broadcast_to(np.float32(0), scales.shape),
            )
            weights = BlockWeights(codes, scales, zeros, nibble_weights.BLOCK, nibble_weights.LOWEST, 4)
            blocks[matrix] = Blockwise(DType.F32, matrix.shape, (), matrix.source.origin, weights)
    return factors, blocks
