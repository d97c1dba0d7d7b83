"""Gives each matmul a row of the target's table of matrix ops, and operands of the types that the row reads.

A conversion is an ordinary node. It goes before the operand's views and copies, so it fuses into the producer, and
happens once however many products read the result. A matmul that is left with no row is a reduction like any other.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial

from ..ir import ops
from ..ir.blockwise import Blockwise
from ..ir.dtypes import HALVES, DType
from ..ir.graph import (
    Concat,
    Constant,
    Copy,
    Graph,
    Input,
    MatMul,
    Node,
    Pointwise,
    Result,
    Routine,
    View,
    WindowedMatMul,
    axes_of,
)
from ..ir.matrix import CODED_BLOCK, CODED_BYTES, MatrixOp, Operands, pick
from ..ir.nests import typical
from ..ir.sizes import ceil_div, product
from ..ir.target import Target
from .constants import Matrices, narrowest_storage, storage_of

_LARGEST_BF16 = (2 - 2**-7) * 2.0**127
_TINY_MATRIX = 8  # products with no side above this are unrolled like any other small reduction


def choose_rows(graph: Graph, target: Target) -> Graph:
    if not target.matrix_ops or not any(isinstance(node, MatMul) for node in graph.nodes):
        return graph
    convert = partial(_converted, {})
    coded = cache(lambda a: _coded(convert(a, DType.F32)))
    free = _only_multiplied(graph)
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = old.rewired(new)
        if isinstance(node, MatMul):
            (a, b), packed = node.inputs, Matrices.of(node.inputs[1])
            # Rounding a second operand that others read in full, as a KV cache, would take a pass of its own.
            rounds = node.may_round and (packed is not None or old.inputs[1] in free)
            rounds = rounds and target.precision != "exact" and not (packed and _overflows(packed.source))
            if row := _row(node, packed, target, target.precision if rounds else "exact"):
                row = row.with_windows(node.windows) if isinstance(node, WindowedMatMul) else row
                a = coded(a) if row.panels.blockwise and row.a is DType.I8 else convert(a, row.a)
                node = replace(node, row=row, inputs=(a, b if packed else convert(b, row.b)))
        new[old] = node
    return graph.rewritten(new)


def _row(node: MatMul, packed: Matrices | None, target: Target, precision: str) -> MatrixOp | None:
    (a, b), table = node.inputs, target.matrix_ops
    m, n, k = sides = *node.shape[-2:], a.shape[-1]
    if all(isinstance(side, int) and side <= _TINY_MATRIX for side in sides) or k in (0, 1) or n in (0, 1):
        return None
    operands = Operands(
        _own_type(a), _own_type(b), DType.F32 if node.dtype in HALVES else node.dtype, packed is not None
    )
    if packed and isinstance(packed.source, Constant):
        is_half = target.matrix_cores and operands.a in HALVES  # then even small weights are worth narrowing
        storage = narrowest_storage(packed.source.value, [operands.a]) if is_half else storage_of(packed.source, table)
        operands = operands._replace(b=storage)
    elif packed:
        operands = operands._replace(b=DType.F32, blockwise=True)
    # The matrices of `a` that share their weights, as an image's rows do, run as one.
    sharing = typical(product(node.shape[:-2])) // max(math.prod(packed.shape[:-2]), 1) if packed else 1
    work = max(sharing, 1) * typical(m), typical(n), typical(k)
    may_code = node.may_code or precision in ("int8", "int4")
    suits = packed and isinstance(packed.source, Blockwise) and packed.source.weights.suits_coded_rows
    in_bytes = pick(table, operands._replace(a=DType.I8), precision, *work) if may_code and suits else None
    return in_bytes or pick(table, operands, precision, *work)


def _coded(a: Node) -> Node:
    """Stands for rows of coded blocks. They are longer than it is, and its reader knows that."""
    *rows, k = a.shape
    shape, sizes = (*rows, ceil_div(k, CODED_BLOCK) * CODED_BYTES), (product(rows), k)
    call = Routine(DType.F32, (), (a,), a.origin, ((DType.I8, shape),), (), "code_blocks", sizes)
    return View(DType.I8, a.shape, (Result(DType.I8, shape, (call,), a.origin, 0),), a.origin, axes_of(a.shape))


def _is_widening(node: Node) -> bool:
    is_cast = isinstance(node, Pointwise) and node.op is ops.CAST
    return is_cast and node.dtype is DType.F32 and node.inputs[0].dtype in HALVES


def _own_type(node: Node) -> DType:
    """Frontends widen the operands of a product in a half type, so that its bias is added before it is rounded."""
    while isinstance(node, View | Copy) and not (isinstance(node, View) and node.fill):
        node = node.inputs[0]
    return node.inputs[0].dtype if _is_widening(node) else node.dtype


def _overflows(weights: Node) -> bool:
    """Rounded, a mask's lowest float would be an infinity, and its product with 0 a NaN."""
    if not isinstance(weights, Constant) or weights.dtype is not DType.F32:
        return False
    return bool(max(weights.value.max(initial=0), -weights.value.min(initial=0)) > _LARGEST_BF16)


def _only_multiplied(graph: Graph) -> set[Node]:
    """The computed nodes that nothing but matmuls read, and the views and copies of those."""
    others: dict[Node, bool] = defaultdict(bool, {node: True for _, node in graph.outputs})
    for node in reversed(graph.nodes):
        for x in node.inputs:
            others[x] |= others[node] if isinstance(node, View | Copy) else not isinstance(node, MatMul)
    found: set[Node] = set()
    for node in graph.nodes:
        is_stored = isinstance(node, Input | Constant | Result | Concat) or others[node]
        if node.inputs[0] in found if isinstance(node, View | Copy) else not is_stored:
            found.add(node)
    return found


def _converted(made: dict[tuple[Node, DType], Node], node: Node, dtype: DType) -> Node:
    """A half type is computed in float32, so even a node of that type needs the cast that rounds it."""
    if node.dtype is dtype and dtype not in HALVES:
        return node
    if _is_widening(node) and node.inputs[0].dtype is dtype:
        return _converted(made, node.inputs[0], dtype)
    if isinstance(node, View | Copy):
        moved = replace(node, dtype=dtype, inputs=(_converted(made, node.inputs[0], dtype),))
        return made.setdefault((node, dtype), moved)
    if node.dtype is dtype and isinstance(node, Input | Constant | Result):
        return node
    return made.setdefault((node, dtype), Pointwise(dtype, node.shape, (node,), node.origin, ops.CAST))
