"""Removes, merges and shortens the conversions of a target with blocked layouts. No rule changes a value.

`simplify` does the rest: it drops views that move nothing, and merges equal conversions of one tensor.

Together they stand for these passes of Huawei's Graph Engine:

- NoUseReshapeRemove, UnchangedTransposeRemove: views that move nothing go.
- ReshapeRemove, Dim1TransposeToSqueeze: a view or a TransData that keeps memory order costs no launch.
- Permute, TransposeTransData: a transpose from or to NHWC or HWCN becomes TransData's format.
- TransOpBreadthFusion, SameTransdataBreadthFusion: branches share one TransData, above their Casts.
- TransOpSymmetryElimination, TransOpWithoutReshapeFusion: a chain is shortened, unless it zeroes padding.
- CastRemove: only a Cast that loses nothing goes. Unlike there, float32 to float16 and back stays.

ReshapeRecovery is not needed, since both ends of an edge always have one shape. Nor is TransOpNearbyAllreduceFusion,
since there are no collective ops.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from ..ir.build.builder import Builder
from ..ir.conversions import Form, TransData, cast, is_cast, is_transpose, trans_data
from ..ir.dtypes import DType
from ..ir.graph import Graph, Node, View, axes_of
from ..ir.layouts import AnyLayout, Blocked, Layout
from ..ir.target import Target

_ORDERS = (Layout.CHANNELS_LAST, Layout.OUTPUTS_LAST)
_SIGNIFICANT_BITS = {DType.BF16: 8, DType.F16: 11, DType.F32: 24, DType.F64: 53}


def drop_conversions(graph: Graph, target: Target) -> Graph:
    if not any(isinstance(layout, Blocked) for pair in target.conversions for layout in pair):
        return graph  # there every conversion rides in a neighbour's loop
    rules = _Rules(graph, target)
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = replace(old, inputs=tuple(new[x] for x in old.inputs))
        if isinstance(old, TransData) and len(rules.branches[_under_casts(old.inputs[0]), old.result]) > 1:
            node = _above_casts(node)
        for rule in rules.exact_casts, rules.chain, rules.transpose_before, rules.transpose_after, _as_reshape:
            node = rule(node) or node
        new[old] = node
        rules.uses[node] += rules.uses[old]
    return graph.rewritten(new)


def holds_exactly(wide: DType, narrow: DType) -> bool:
    """Whether every value of one type is a value of the other."""
    if DType.BOOL in (wide, narrow):
        return narrow is DType.BOOL
    if not wide.is_float:
        return narrow.is_integer and wide.lowest <= narrow.lowest and narrow.highest <= wide.highest
    if narrow.is_integer:
        return bool(max(-narrow.lowest, narrow.highest) <= 2 ** _SIGNIFICANT_BITS[wide])
    return wide is narrow or wide.bytes > narrow.bytes  # of the two half types, neither holds the other


class _Rules:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.target = target
        self.uses = Counter([*(x for node in graph.nodes for x in node.inputs), *(node for _, node in graph.outputs)])
        self.branches: dict[tuple[Node, Form], set[Node]] = defaultdict(set)  # what is converted, of one tensor's casts
        for node in graph.nodes:
            if isinstance(node, TransData):
                self.branches[_under_casts(node.inputs[0]), node.result].add(node.inputs[0])

    def converts(self, source: AnyLayout, layout: AnyLayout) -> bool:
        return (source.family, layout.family) in self.target.conversions

    def exact_casts(self, node: Node) -> Node | None:
        """A cast that loses nothing is needless before another, with or without conversions between them."""
        if not is_cast(node):
            return None
        between, first = [], node.inputs[0]
        while self.uses[first] == 1 and (isinstance(first, TransData) or (isinstance(first, View) and not first.where)):
            between.append(first)
            first = first.inputs[0]
        if not is_cast(first) or not holds_exactly(first.dtype, (x := first.inputs[0]).dtype):
            return None
        for step in reversed(between):
            x = replace(step, dtype=x.dtype, inputs=(x,))
            x = self.chain(x) or x
        return x if x.dtype is node.dtype else replace(node, inputs=(x,))

    def chain(self, node: Node) -> Node | None:
        """Two changes of layout are one, or none. A round trip out of blocks stays if it zeroes their padding."""
        if not isinstance(node, TransData) or not isinstance(first := node.inputs[0], TransData):
            return None
        (source,), (x,) = first.operands, first.inputs
        if first.result != node.operands[0]:
            return None
        if source == node.result:
            return None if source.arrangement.is_padded else x
        return trans_data(x, source, node.result.layout) if self.converts(source.layout, node.result.layout) else None

    def transpose_before(self, node: Node) -> Node | None:
        """The conversion reads the transpose's source, as a tensor in another order."""
        if isinstance(node, TransData) and (source := node.operands[0]).layout is Layout.PLAIN:
            for layout in _ORDERS:
                inverse = np.argsort(layout.order(len(source.shape))).tolist()
                if self.converts(layout, node.result.layout) and is_transpose(node.inputs[0], inverse):
                    return trans_data(node.inputs[0].inputs[0], replace(source, layout=layout), node.result.layout)
        return None

    def transpose_after(self, node: Node) -> Node | None:
        first = node.inputs[0] if isinstance(node, View) else None
        if isinstance(first, TransData) and first.result.layout is Layout.PLAIN and self.uses[first] == 1:
            for layout in _ORDERS:
                if self.converts(first.operands[0].layout, layout) and is_transpose(node, layout.order(first.rank)):
                    return trans_data(first.inputs[0], first.operands[0], layout)
        return None


def _under_casts(node: Node) -> Node:
    while is_cast(node):
        node = node.inputs[0]
    return node


def _above_casts(node: Node) -> Node:
    """Converts first and casts then, so that branches of different types share the conversion."""
    if not is_cast(first := node.inputs[0]):
        return node
    return cast(_above_casts(replace(node, dtype=first.inputs[0].dtype, inputs=first.inputs)), node.dtype)


def _as_reshape(node: Node) -> Node | None:
    """A conversion that leaves every element where it is needs no work."""
    if not isinstance(node, TransData):
        return None
    before, after, index = node.operands[0].arrangement, node.result.arrangement, axes_of(node.result.shape)
    if before.is_padded or after.is_padded or before.offset(index) != after.offset(index):
        return None
    b = Builder()
    b.origin = node.origin
    return b.reshape(node.inputs[0], node.shape)
