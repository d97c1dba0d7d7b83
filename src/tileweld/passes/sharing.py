"""Which nodes would be computed more than once if every view and pointwise op were inlined."""

from __future__ import annotations

from typing import Any

from ..ir.graph import Concat, Copy, Gather, Graph, MatMul, Node, Reduce, View

_MANY = object()


def shared_nodes(graph: Graph) -> set[Node]:
    """The nodes that are read by several stages, or at several indices, if each of them is a stage itself.

    A node that one stage reads several times at one index is not among them: interning computes it once.
    """
    outputs = {node for _, node in graph.outputs}
    places: dict[Node, Any] = {}  # the stage and the chain of views that read a node, or _MANY
    shared = set()
    for node in reversed(graph.nodes):
        place = places.get(node)
        if node in outputs or isinstance(node, Reduce | MatMul | Copy):
            place = node
        elif place is _MANY and not isinstance(node, View):
            shared.add(node)
            place = node
        for position, operand in enumerate(node.inputs):
            moved = isinstance(node, View | Concat | MatMul) or (isinstance(node, Gather) and position == 0)
            here = object() if moved and place is not _MANY else place
            if places.setdefault(operand, here) is not here:
                places[operand] = _MANY
    return shared
