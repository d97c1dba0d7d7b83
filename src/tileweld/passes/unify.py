"""Writes every size in the fewest symbols. Afterwards, sizes that the guards make equal are the same expression."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..ir.constraints import Equalities
from ..ir.graph import Call, Graph, Node
from ..ir.sizes import Expr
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
    return graph.rewritten(new, equalities=())
