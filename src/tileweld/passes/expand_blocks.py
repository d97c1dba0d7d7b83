"""Writes each `BlockedOp` as a plain op on views of its operands' blocks, so that kernels are generated for it."""

from __future__ import annotations

from dataclasses import replace

from ..ir.build.builder import Builder
from ..ir.conversions import BlockedOp, Form, TransData, cast, is_cast, trans_data
from ..ir.graph import Conv, Graph, MatMul, Node, View, axes_of
from ..ir.layouts import Layout
from ..ir.target import Target


def expand_blocks(graph: Graph, target: Target) -> Graph:
    if not any(isinstance(node, BlockedOp) for node in graph.nodes):
        return graph
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = old.rewired(new)
        new[old] = _expanded(node) if isinstance(node, BlockedOp) else node
    return graph.rewritten(new)


def _expanded(node: BlockedOp) -> Node:
    op, b = node.op, Builder()
    b.origin = node.origin
    if isinstance(op, MatMul):
        operands = []
        for x, form, swapped in zip(node.inputs, node.operands, node.transposed, strict=True):
            x = _viewed(x, form, Layout.PLAIN)
            x = x if (weights := b.constant_value(x)) is None else b.constant(weights)
            x = b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if swapped else x
            operands.append(b.broadcast(cast(x, node.dtype), (*op.shape[:-2], *x.shape[-2:])))
        return trans_data(replace(op, inputs=tuple(operands)), Form(op.shape, Layout.PLAIN), node.result.layout)
    first = Form(op.shape, Layout.CHANNELS_LAST)
    operands = [_viewed(node.inputs[0], node.operands[0], Layout.CHANNELS_LAST)]
    if isinstance(op, Conv):
        filters, form = node.inputs[1], node.operands[1]
        while is_cast(filters) or isinstance(filters, TransData):  # the matrix unit has its own blocks for them
            filters, form = filters.inputs[0], filters.operands[0] if isinstance(filters, TransData) else form
        operands.append(_viewed(filters, form, Layout.OUTPUTS_LAST))
    inputs = tuple(cast(x, node.dtype) for x in operands)
    plain = replace(op, shape=first.arrangement.storage, inputs=inputs, layout=Layout.CHANNELS_LAST)
    return trans_data(plain, first, node.result.layout)


def _viewed(x: Node, form: Form, order: Layout) -> Node:
    after = order.arrange(form.shape)
    return View(x.dtype, after.storage, (x,), x.origin, form.arrangement.place(after.element(axes_of(after.storage))))
