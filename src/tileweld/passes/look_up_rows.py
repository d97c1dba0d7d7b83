"""Turns a product of one-hot rows and a constant matrix into a gather of the matrix's rows. No bit changes.

A matrix with an infinity or a NaN stays, since the zeros of every row would spread it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.arrays import padded, pointwise
from ..ir.build.builder import Builder
from ..ir.build.folding import Folder
from ..ir.dtypes import DType
from ..ir.graph import Graph, Iota, MatMul, Node, Pointwise, View, axes_of
from ..ir.sizes import leaves
from ..ir.target import Target
from .simplify import uniform


def look_up_rows(graph: Graph, target: Target) -> Graph:
    if not target.matrix_ops or not any(isinstance(x, MatMul) and _equality(x.inputs[0]) for x in graph.nodes):
        return graph
    folder = Folder()
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = replace(old, inputs=tuple(new[x] for x in old.inputs))
        sides = _equality(node.inputs[0]) if isinstance(node, MatMul) else None
        found = sides and (_gathered(node, *sides, folder) or _gathered(node, *sides[::-1], folder))
        new[old] = found or node
    return graph.rewritten(new)


def _equality(node: Node) -> tuple[Node, Node] | None:
    """Two integer tensors, if the node is 1 where they are equal and 0 elsewhere."""
    while isinstance(node, Pointwise) and (
        node.op is ops.CAST or (node.op is ops.SELECT and list(map(uniform, node.inputs[1:])) == [1, 0])
    ):
        node = node.inputs[0]
    if isinstance(node, Pointwise) and node.op is ops.EQ and node.inputs[0].dtype.is_integer:
        return node.inputs[0], node.inputs[1]
    return None


def _repeats(node: Node, axes: range) -> bool:
    """Whether it is a view or an iota that does not vary along these axes."""
    if not isinstance(node, View | Iota):
        return all(node.shape[axis] == 1 for axis in axes)
    sizes = (*node.index, *node.where) if isinstance(node, View) else (node.value,)
    return not any(axes_of(node.shape)[axis] in leaves(size) for axis in axes for size in sizes)


def _last_axes(node: Node, count: int, folder: Folder) -> ops.Array | None:
    """Its value, if it is a constant that varies only along its last axes."""
    lead = node.rank - count
    if not _repeats(node, range(lead)):
        return None
    own = (*[1] * lead, *node.shape[lead:])
    value = folder.value(node if own == node.shape else replace(node, shape=own))
    return None if value is None else value.reshape(value.shape[lead:])


def _gathered(node: Node, codes: Node, classes: Node, folder: Folder) -> Node | None:
    numbers, matrix = _last_axes(classes, 1, folder), _last_axes(node.inputs[1], 2, folder)
    if numbers is None or matrix is None or len(numbers) < 2 or not _repeats(codes, range(node.rank - 1, node.rank)):
        return None
    first, count = int(numbers[0]), len(numbers)
    in_order = abs(first) < 2**31 and numbers.tolist() == list(range(first, first + count))
    if not in_order or not np.isfinite(matrix.astype(np.float64)).all():
        return None
    b = Builder()
    b.origin = node.origin
    # A code that is no class takes a row of zeros. Adding 0 does to -0 what the sum would.
    table = b.constant(pointwise(ops.ADD, node.dtype, padded(matrix, (1, 0)), np.zeros((), matrix.dtype)))
    code = replace(codes, shape=node.shape)
    known = b.apply(ops.AND, b.apply(ops.LE, first, code), b.apply(ops.LE, code, first + count - 1))
    row = b.apply(ops.SELECT, known, b.apply(ops.SUB, b.cast(code, DType.I64), first), count)
    return b.gather(table, node.shape, lambda *i: (row, i[-1]))
