"""At precision "int4", rounds the constant matrices of products to 4 bits, with a scale for each block of a column."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from ..ir import nibble_weights
from ..ir.blockwise import BlockWeights, Blockwise
from ..ir.build.builder import Builder
from ..ir.dtypes import HALVES, DType
from ..ir.graph import Constant, Graph, MatMul, Node
from ..ir.target import Target
from .constants import Matrices

_LEAST_WEIGHTS = 1 << 12  # a smaller matrix stays in the cache anyway
_HUGE = 1 << 13  # times a matrix's mean weight. That is a mask's constant, which would wipe out its block.


def shrink_weights(graph: Graph, target: Target) -> Graph:
    if target.precision != "int4" or not any(op.panels.blockwise for op in target.matrix_ops):
        return graph
    b, shrunk = Builder(), cache(_shrunk)  # layers may share their weights
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        new[old] = node = old.rewired(new)
        if isinstance(node, MatMul) and node.may_round and node.dtype in (DType.F32, *HALVES):
            a, weights = node.inputs
            if (matrix := Matrices.of(weights)) and (blocks := shrunk(matrix._replace(axes=()), weights.dtype)):
                b.origin = node.origin
                new[old] = replace(node, inputs=(a, b.broadcast(blocks, weights.shape)))
    return graph.rewritten(new)


def _shrunk(matrix: Matrices, dtype: DType) -> Node | None:
    """Stacks of matrices, as Winograd's, are left alone."""
    if not isinstance(matrix.source, Constant) or len(matrix.shape) != 2:
        return None
    array, block = matrix.weights(DType.F32), nibble_weights.BLOCK
    if not isinstance(array, np.ndarray) or array.size < _LEAST_WEIGHTS or len(array) < block:
        return None
    with np.errstate(all="ignore"):
        sizes = np.abs(scales := nibble_weights.block_scales(array))
        if not sizes.max() <= _HUGE * np.median(sizes) < np.inf:
            return None
        codes = nibble_weights.block_codes(array, scales)
    weights = BlockWeights(codes, scales, np.broadcast_to(np.float32(0), scales.shape), block, nibble_weights.LOWEST, 4)
    return Blockwise(dtype, matrix.shape, (), matrix.source.origin, weights)
