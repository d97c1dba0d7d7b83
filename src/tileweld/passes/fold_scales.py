"""Moves a constant scale for each channel, as batch normalisation leaves behind a convolution, into its filters.

This changes rounding, by an ulp for each weight. It is done only where no weight overflows or vanishes.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.arrays import pointwise
from ..ir.build.folding import Folder
from ..ir.dtypes import DType
from ..ir.graph import Constant, Conv, Graph, Node, Pointwise, View, axes_of
from ..ir.layouts import Layout
from ..ir.target import Target


def fold_scales(graph: Graph, target: Target) -> Graph:
    uses = Counter([*(x for node in graph.nodes for x in node.inputs), *(node for _, node in graph.outputs)])
    if not any(isinstance(node, Conv) for node in uses):
        return graph
    folder = Folder()
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = replace(old, inputs=tuple(new[x] for x in old.inputs))
        if isinstance(node, Pointwise) and node.op is ops.MUL and node.dtype in (DType.F32, DType.F64):
            for x, factor in node.inputs, node.inputs[::-1]:
                if (scale := _per_channel(factor)) is not None and (scaled := _scaled(x, scale, uses, folder)):
                    node = scaled
                    break
        new[old], uses[node] = node, uses[old]
    return graph.rewritten(new)


def _per_channel(node: Node) -> ops.Array | None:
    """The values of a constant that varies along axis 1 alone."""
    if node.rank < 3 or not isinstance(node, View) or node.where or not isinstance(source := node.inputs[0], Constant):
        return None
    varying = [index for index in node.index if index != 0]
    whole = varying == [axes_of(node.shape)[1]] and source.value.size == node.shape[1]
    return source.value.reshape(-1) if whole else None


def _scaled(node: Node, scale: ops.Array, uses: Counter[Node], folder: Folder) -> Node | None:
    """The node times the scale, if it is a convolution plus constants for its channels, and nothing else reads it."""
    if uses[node] != 1:
        return None
    if isinstance(node, Conv) and node.layout is Layout.PLAIN:
        filters = _product(folder.value(node.inputs[1]), scale.reshape(-1, *[1] * (node.rank - 1)), node.inputs[1])
        return filters and replace(node, inputs=(node.inputs[0], filters))
    if isinstance(node, Pointwise) and node.op in (ops.ADD, ops.SUB):
        x, shift = node.inputs
        if (product := _product(_per_channel(shift), scale, shift)) and (inner := _scaled(x, scale, uses, folder)):
            return replace(
                node, inputs=(inner, View(node.dtype, node.shape, (product,), shift.origin, axes_of(node.shape)[1:2]))
            )
    return None


def _product(values: ops.Array | None, scale: ops.Array, like: Node) -> Node | None:
    if values is None:
        return None
    result = pointwise(ops.MUL, like.dtype, values, scale)
    safe = np.isfinite(result).all() and np.all((np.abs(result) >= np.finfo(result.dtype).tiny) | (values == 0))
    return Constant(like.dtype, result.shape, (), like.origin, result) if safe else None
