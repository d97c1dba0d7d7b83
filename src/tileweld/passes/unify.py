"""Writes every size in the fewest symbols. Afterwards, sizes that the guards make equal are the same expression."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..ir.equalities import Equalities
from ..ir.graph import Call, Concat, Graph, Node, View, axes_of
from ..ir.sizes import Expr, bounded, total
from ..ir.target import Target

_DEFINED = ("binds", "varying")  # a symbol gets its value even if another has taken its place


def unify(graph: Graph, target: Target) -> Graph:
    if not graph.equalities:
        return graph
    equalities = Equalities(graph.equalities)

    def resolve(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(resolve, item))
        return equalities.resolve(item) if isinstance(item, Expr) else item

    new: dict[Node, Node] = {}
    for node in graph.nodes:
        attributes = {key: resolve(value) for key, value in node.attributes().items() if key not in _DEFINED}
        if isinstance(node, Call):
            attributes["results"] = tuple(
                (dtype, tuple(size if size in node.binds else resolve(size) for size in shape))
                for dtype, shape in node.results
            )
        new[node] = replace(node, shape=resolve(node.shape), inputs=tuple(new[x] for x in node.inputs), **attributes)
        if isinstance(concat := new[node], Concat):
            new[node] = _with_own_length(concat)
    return graph.rewritten(new, equalities=())


def _with_own_length(node: Concat) -> Node:
    """An equality may have replaced the name of its length. A view then takes the new size."""
    length = total(part.shape[node.axis] for part in node.inputs)
    if node.shape[node.axis] in (length, bounded(length)):
        return node
    own = replace(node, shape=(*node.shape[: node.axis], bounded(length), *node.shape[node.axis + 1 :]))
    return View(node.dtype, node.shape, (own,), node.origin, axes_of(node.shape))
