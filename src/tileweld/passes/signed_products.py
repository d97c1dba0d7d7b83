"""Moves the unsigned operand of each integer matmul down by 128, for a matrix unit that takes only signed bytes."""

from __future__ import annotations

from dataclasses import replace

from ..ir import ops
from ..ir.build.builder import Builder
from ..ir.conversions import is_cast
from ..ir.dtypes import DType
from ..ir.graph import Copy, Graph, MatMul, Node, Pointwise, View
from ..ir.target import Target
from .propagate_layouts import without_repeats
from .simplify import uniform

_SHIFT = 128


def signed_products(graph: Graph, target: Target) -> Graph:
    lefts = {op.a for op in target.matrix_ops}
    if DType.U8 in lefts or DType.I8 not in lefts:
        return graph
    b = Builder()
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = old.rewired(new)
        if isinstance(node, MatMul) and [x.dtype for x in node.inputs] == [DType.U8, DType.I8]:
            (left, right), b.origin = node.inputs, node.origin
            weights = without_repeats(right, range(right.rank - 2)) if isinstance(right, View) else right
            sums = b.apply(ops.MUL, b.reduce(ops.SUM, b.cast(weights, DType.I32), [right.rank - 2]), _SHIFT)
            node = b.apply(ops.ADD, replace(node, inputs=(_signed(b, left), right)), b.broadcast(sums, node.shape))
        new[old] = node
    return graph.rewritten(new)


def _signed(b: Builder, x: Node) -> Node:
    if isinstance(x, View | Copy):
        moved = replace(x, dtype=DType.I8, inputs=(_signed(b, x.inputs[0]),))
        return replace(moved, fill=moved.fill - _SHIFT) if isinstance(moved, View) and moved.where else moved
    if isinstance(x, Pointwise) and x.op is ops.XOR and uniform(x.inputs[1]) == _SHIFT:  # a frontend has moved it up
        codes = x.inputs[0]
        return codes.inputs[0] if is_cast(codes) and codes.inputs[0].dtype is DType.I8 else b.cast(codes, DType.I8)
    return b.cast(b.apply(ops.XOR, x, _SHIFT), DType.I8)
