"""Moves the pointwise ops that follow a convolution in front of the crop of its whole tiles.

They then run on the spare elements too, but in the tiles of the convolution, and only their results are stored.
"""

from __future__ import annotations

from dataclasses import replace

from ..ir.graph import Constant, Graph, Node, Pointwise, Shape, View, axes_of
from ..ir.sizes import leaves
from ..ir.target import Target
from .outliers import Outliers
from .padding import WholeTiles, copy, padded_view
from .recompute import THROUGH_SCRATCH


def sink_crops(graph: Graph, target: Target) -> Graph:
    crops = {node: number for number, node in enumerate(graph.nodes) if _is_crop(node)}
    if not crops:
        return graph
    latest: dict[Node, int] = {}  # the last of the crops that a node depends on
    sinks: dict[Node, list[Node]] = {}  # each pointwise op that can move, and its operands that come from that crop
    for node in graph.nodes:
        last = latest[node] = crops.get(node, max((latest[x] for x in node.inputs), default=-1))
        own = [x for x in node.inputs if latest[x] == last]
        # An operand that needs the crop in any other way, such as its mean, cannot be had in its tiles.
        if isinstance(node, Pointwise) and last >= 0 and all(x in crops or x in sinks for x in own):
            sinks[node] = own
    staying = _cheaper_again(graph, sinks) - {node.inputs[0] for node in graph.nodes if isinstance(node, Outliers)}
    new: dict[Node, Node] = {}
    whole: dict[Node, Node] = {}  # before the crop
    for old in graph.nodes:
        node = new[old] = old.rewired(new)
        if old in crops:
            whole[old] = node.inputs[0].inputs[0]
        elif old in sinks:
            shape = whole[sinks[old][0]].shape
            inputs = tuple(whole[x] if x in sinks[old] else _extended(new[x], shape) for x in old.inputs)
            whole[old] = replace(node, shape=shape, inputs=inputs)
            if old not in staying:
                new[old] = View(node.dtype, node.shape, (copy(whole[old]),), node.origin, axes_of(node.shape))
        elif isinstance(node, Outliers) and old.inputs[0] in whole:
            new[old] = node.reading(node.inputs[0].inputs[0])
    return graph.rewritten(new)


def _cheaper_again(graph: Graph, sinks: dict[Node, list[Node]]) -> set[Node]:
    """The cheap functions of a single result that is stored anyway, as the activation of a residual sum is."""
    leaving = {x for node in graph.nodes for x in node.inputs if x not in sinks.get(node, ())}
    found: dict[Node, tuple[Node, frozenset[Pointwise]]] = {}  # that result, and the ops since
    for node, own in sinks.items():
        assert isinstance(node, Pointwise)
        parts = [found.get(x) or (x, frozenset[Pointwise]()) for x in own]
        steps = frozenset([node]).union(*(steps for _, steps in parts))
        alone = all(x in own or (isinstance(x, View) and isinstance(x.inputs[0], Constant)) for x in node.inputs)
        sources = {source for source, _ in parts}
        if alone and len(sources) == 1 and sources <= leaving and sum(x.op.cost for x in steps) <= THROUGH_SCRATCH:
            found[node] = sources.pop(), steps
    return set(found)


def _is_crop(node: Node) -> bool:
    keeps_indices = isinstance(node, View) and not node.where and node.index == axes_of(node.shape)
    return keeps_indices and isinstance(tiles := node.inputs[0], WholeTiles) and tiles.used == node.shape


def _extended(x: Node, shape: Shape) -> Node:
    """With spare elements of any value."""
    grown = {i for i, old, size in zip(axes_of(x.shape), x.shape, shape, strict=True) if old != size}
    if isinstance(x, View) and not any(leaves(index) & grown for index in (*x.index, *x.where)):
        return replace(x, shape=shape)
    return padded_view(x, shape, axes_of(shape), x)
