"""Finds the nodes that compute only with sizes. They are evaluated inside the kernels that use them, never launched."""

from __future__ import annotations

from ..ir.graph import Concat, Constant, Graph, Iota, Node, Pointwise, View

_MOST_ELEMENTS = 64  # of a constant that counts as part of a shape


def shape_arithmetic(graph: Graph) -> set[Node]:
    found: set[Node] = set()
    for node in graph.nodes:
        source = isinstance(node, Iota) or (isinstance(node, Constant) and node.value.size <= _MOST_ELEMENTS)
        if source or (isinstance(node, Pointwise | View | Concat) and found.issuperset(node.inputs)):
            found.add(node)
    return found
