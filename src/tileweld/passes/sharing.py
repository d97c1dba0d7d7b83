"""Finds the nodes that would be computed more than once if every view and pointwise op were inlined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from ..ir.graph import Concat, Copy, Gather, Graph, MatMul, Node, Reduce, View

_MOST_PLACES = 32  # counted for one node; more make no difference to any decision


@dataclass(frozen=True, eq=False)
class _Place:
    """One index at which one nest reads."""

    nest: Node


@dataclass(frozen=True)
class Sharing:
    places: int
    in_one_nest: bool  # as with the taps of a stencil


def shared_nodes(graph: Graph, stored: Collection[Node]) -> dict[Node, Sharing]:
    """The nodes that are read by several nests, or at several indices, if each of them is a nest itself.

    A node that one nest reads several times at one index is not among them: interning computes it once.
    A copy is stored anyway, and is among them only if several nests read it.
    """
    readers: dict[Node, dict[_Place, None]] = defaultdict(dict)
    shared: dict[Node, Sharing] = {}
    for node in reversed(graph.nodes):
        places = list(readers.pop(node, ()))[:_MOST_PLACES]
        if node in stored or isinstance(node, Reduce | MatMul | Copy):
            if isinstance(node, Copy) and len({place.nest for place in places}) > 1:
                shared[node] = Sharing(len(places), False)
            places = [_Place(node)]
        elif len(places) > 1 and not isinstance(node, View):
            shared[node] = Sharing(len(places), len({place.nest for place in places}) == 1)
            places = [_Place(node)]
        for position, operand in enumerate(node.inputs):
            moved = isinstance(node, View | Concat | MatMul) or (isinstance(node, Gather) and position == 0)
            readers[operand] |= dict.fromkeys(_Place(place.nest) if moved else place for place in places)
    return shared
