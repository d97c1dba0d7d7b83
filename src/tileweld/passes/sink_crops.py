"""Moves the pointwise ops after a cropped copy in front of it, as after a convolution that makes whole tiles.

They then run on the spare elements too, but in the tiles of what made the copy, and only their results are stored.
"""

from __future__ import annotations

from dataclasses import replace

from ..ir.graph import Copy, Graph, Node, Pointwise, Shape, View, axes_of
from ..ir.sizes import leaves
from ..ir.target import Target
from .padding import padded_view


def sink_crops(graph: Graph, target: Target) -> Graph:
    crops = {node: number for number, node in enumerate(graph.nodes) if _is_crop(node)}
    if not crops:
        return graph
    new: dict[Node, Node] = {}
    latest: dict[Node, int] = {}  # the last of the crops that a node depends on
    whole: dict[Node, Node] = {}  # before that crop
    for old in graph.nodes:
        node = new[old] = replace(old, inputs=tuple(new[x] for x in old.inputs))
        last = latest[old] = crops.get(old, max((latest[x] for x in old.inputs), default=-1))
        if old in crops:
            whole[old] = node.inputs[0].inputs[0]
        # An operand that needs the crop in any other way, such as its mean, cannot be had in its tiles.
        elif isinstance(node, Pointwise) and last >= 0 and all(x in whole for x in old.inputs if latest[x] == last):
            shape = next(whole[x].shape for x in old.inputs if latest[x] == last)
            inputs = tuple(whole[x] if latest[x] == last else _extended(new[x], shape) for x in old.inputs)
            whole[old] = replace(node, shape=shape, inputs=inputs)
            stored = Copy(node.dtype, shape, (whole[old],), node.origin)
            new[old] = View(node.dtype, node.shape, (stored,), node.origin, axes_of(node.shape))
    return replace(graph, outputs=tuple((name, new[node]) for name, node in graph.outputs))


def _is_crop(node: Node) -> bool:
    keeps_indices = isinstance(node, View) and not node.where and node.index == axes_of(node.shape)
    return keeps_indices and isinstance(node.inputs[0], Copy)


def _extended(x: Node, shape: Shape) -> Node:
    """With spare elements of any value."""
    grown = {i for i, old, size in zip(axes_of(x.shape), x.shape, shape, strict=True) if old != size}
    if isinstance(x, View) and not any(leaves(index) & grown for index in (*x.index, *x.where)):
        return replace(x, shape=shape)
    return padded_view(x, shape, axes_of(shape), x)
