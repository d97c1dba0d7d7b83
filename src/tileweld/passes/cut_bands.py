"""Cuts a large expansion and the depthwise convolution after it into bands of rows, each an image of its own.

The expanded tensor is the largest in a mobile network. A band has its own copy of the rows that it shares with its
neighbours, so fusion can take it through expansion, depthwise convolution and projection without leaving the cache.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from ..ir import ops
from ..ir.build.builder import Builder
from ..ir.graph import Constant, Conv, Graph, Node, Pointwise, View, axes_of
from ..ir.sizes import leaves
from ..ir.target import Target
from .padding import copy, padded_view
from .simplify import simplify

_LARGE = 4  # times the fast memory; a smaller expansion costs less to store than its shared rows do to compute twice
_MOST_REPEATED = 1.5  # rows computed, over rows needed


def cut_bands(graph: Graph, target: Target) -> Graph:
    if not any(_band_rows(node, target) for node in graph.nodes):
        return graph
    graph = simplify(graph, target)  # so that a constant is one view away
    uses = Counter([*(x for node in graph.nodes for x in node.inputs), *(node for _, node in graph.outputs)])
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = replace(old, inputs=tuple(new[x] for x in old.inputs))
        uses[node] = uses[old]
        if (
            isinstance(node, Conv)
            and (rows := _band_rows(node, target))
            and (chain := _expansion(node.inputs[0], uses))
        ):
            node = _in_bands(node, chain, rows)
        new[old], uses[node] = node, uses[old]
    return graph.rewritten(new)


def _span(node: Conv, axis: int, outputs: int) -> int:
    return (outputs - 1) * node.strides[axis] + (node.window[axis] - 1) * node.dilations[axis] + 1


def _band_rows(node: Node, target: Target) -> int | None:
    """The most output rows whose input fits the fast memory, if the node is a large depthwise convolution."""
    if not isinstance(node, Conv) or node.rank != 4 or node.groups != node.inputs[0].shape[-1] or node.groups == 1:
        return None
    sizes = [size for size in (*node.shape[1:3], *node.inputs[0].shape[1:]) if isinstance(size, int) and size]
    if len(sizes) < 5 or math.prod(sizes[2:]) * node.dtype.bytes < _LARGE * target.fast_memory_bytes:
        return None
    height, width, *_ = sizes
    row_bytes = _span(node, 1, width) * node.groups * node.dtype.bytes
    fitting = [
        n for n in range(1, height) if height % n == 0 and _span(node, 0, n) * row_bytes <= target.fast_memory_bytes
    ]
    rows = max(fitting, default=0)
    return rows if rows and _span(node, 0, rows) <= _MOST_REPEATED * rows * node.strides[0] else None


def _expansion(last: Node, uses: Counter[Node]) -> list[Node] | None:
    """A 1 x 1 convolution and the pointwise ops after it, in order, if nothing else reads any of them."""
    chain: list[Node] = []
    waiting = Counter([last])  # how many of each node's readers are in the chain
    while ready := next((node for node, count in waiting.items() if count == uses[node]), None):
        del waiting[ready]
        chain.append(ready)
        if isinstance(ready, Conv):
            pointwise = ready.window == ready.strides == (1, 1) and ready.shape[:-1] == ready.inputs[0].shape[:-1]
            return chain[::-1] if pointwise and ready.before == (0, 0) and ready.groups == 1 and not waiting else None
        if not isinstance(ready, Pointwise):
            return None
        waiting.update(x for x in ready.inputs if not _per_channel(x))
    return None


def _per_channel(node: Node) -> bool:
    if not isinstance(node, View) or node.where or not isinstance(node.inputs[0], Constant):
        return False
    return all(leaves(index) <= leaves(axes_of(node.shape)[-1]) for index in node.index)


def _in_bands(node: Conv, chain: list[Node], rows: int) -> Node:
    b = Builder()
    b.origin = node.origin
    batch, height, width, _ = node.shape
    assert isinstance(height, int) and isinstance(width, int)
    bands = height // rows
    space = (batch * bands, _span(node, 0, rows), _span(node, 1, width))

    def banded(x: Node) -> Node:
        image, row, column, channel = axes_of(shape := (*space, x.shape[-1]))
        top = image % bands * rows * node.strides[0] - node.before[0]
        return padded_view(x, shape, (image // bands, top + row, column - node.before[1], channel), node)

    new: dict[Node, Node] = {}
    for old in chain:
        shape = (*space, old.shape[-1])
        if isinstance(old, Conv):
            new[old] = replace(old, shape=shape, inputs=(copy(banded(old.inputs[0])), old.inputs[1]))
        else:
            new[old] = replace(
                old, shape=shape, inputs=tuple(new.get(x) or replace(x, shape=shape) for x in old.inputs)
            )
    # The padding has been expanded too, and has to be zero again.
    inside = banded(b.broadcast(b.constant(True), chain[-1].shape))
    source = copy(b.apply(ops.SELECT, inside, new[chain[-1]], 0))
    result = replace(node, shape=(space[0], rows, *node.shape[2:]), inputs=(source, node.inputs[1]), before=(0, 0))
    return b.reshape(result, node.shape)
