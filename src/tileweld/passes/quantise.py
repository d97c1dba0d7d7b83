"""At precision "int8", turns products of floats with a constant matrix into products of bytes, where that is faster.

Weights get a scale for each column. Each row of the other operand gets a scale and a zero point at run time, from its
own range, so no result depends on another row. Those are ordinary nodes: they fuse into the row's producer, and serve
all the products that read it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..ir import byte_weights, ops
from ..ir.build import quantised
from ..ir.build.builder import Builder
from ..ir.build.quantised import Integers
from ..ir.dtypes import HALVES, DType
from ..ir.graph import Constant, Copy, Graph, MatMul, Node, Pointwise, View, axes_of
from ..ir.matrix import MatrixOp, Operands, pick
from ..ir.nests import typical
from ..ir.sizes import Size, leaves, product
from ..ir.target import Target
from .constants import Matrices
from .simplify import uniform

_DEEPEST = int(DType.I32.highest) // (255 * byte_weights.LARGEST_CODE)  # that cannot overflow
_STEPS = 254.9  # in a row's range. Below 255, no code is out of range once it and the zero point are rounded.

_BYTES = Operands(DType.U8, DType.I8, DType.I32, constant=True)
_FLOATS = Operands(DType.F32, DType.F32, DType.F32, constant=True)
_MANY_ROWS = 256  # Fewer gain more, from smaller weights. The real count has no say, or results would depend on it.
_INPUT_CYCLES, _OUTPUT_CYCLES, _ROW_CYCLES = 7, 2, 40  # that are added for each vector, and for each row
_LEAST_GAIN = 1.2


class _Rows(NamedTuple):
    """They stand for (codes - zero) * scale."""

    codes: Node
    zero: Node | None
    scale: Node


class _Weights(NamedTuple):
    codes: Node
    scales: Node


def quantised_cycles(target: Target, n: int, k: int) -> float | None:
    """For one row of a product with a constant [k, n], with its conversions. None if it is to stay in floats."""
    if target.precision != "int8" or k > _DEEPEST:
        return None
    floats, row = _row(target, _FLOATS, n, k), _row(target, _BYTES, n, k)
    if not (floats and row):
        return None
    conversions = (_INPUT_CYCLES * k + _OUTPUT_CYCLES * n) / target.lanes + _ROW_CYCLES
    own = row.cycles(_MANY_ROWS, n, k) / _MANY_ROWS + conversions
    return own if _LEAST_GAIN * own < floats.cycles(_MANY_ROWS, n, k) / _MANY_ROWS else None


def _row(target: Target, operands: Operands, n: int, k: int) -> MatrixOp | None:
    return pick(target.matrix_ops, operands, target.precision, _MANY_ROWS, n, k)


def quantise(graph: Graph, target: Target) -> Graph:
    if target.precision != "int8":
        return graph
    readers: dict[Node, dict[Node, Matrices]] = defaultdict(dict)
    for node in graph.nodes:
        if matrix := _matrix(node, target):
            readers[_source(node.inputs[0])][node] = matrix
    b = Builder()
    weights_for = cache(lambda *matrices: _quantised_weights(b, matrices, target))  # layers may share theirs
    rows: dict[Node, _Rows] = {}
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        new[old] = old.rewired(new)
        if not isinstance(old, MatMul) or old not in (matrices := readers[source := _source(old.inputs[0])]):
            continue
        factors, weights = weights_for(*matrices.values())
        if own := weights.get(matrices[old]):
            b.origin = old.origin
            if source not in rows:
                rows[source] = _quantised_rows(b, new[source], factors, target)
            left = rows[source] if source is old.inputs[0] else _viewed(rows[source], old.inputs[0])
            total = quantised.matmul(b, Integers(left.codes, left.zero), Integers(own.codes))
            scaled = b.apply(ops.MUL, b.apply(ops.MUL, b.cast(total, DType.F32), own.scales), left.scale)
            new[old] = b.cast(scaled, old.dtype)
    return graph.rewritten(new)


def _matrix(node: Node, target: Target) -> Matrices | None:
    """The weights of a product that is worth quantising. Stacks of them, as Winograd's, are left alone."""
    if not (isinstance(node, MatMul) and node.may_round) or node.dtype not in (DType.F32, *HALVES) or 0 in node.shape:
        return None
    matrix = Matrices.of(node.inputs[1])
    if not (matrix and isinstance(matrix.source, Constant) and len(matrix.shape) == 2 and 0 not in matrix.shape):
        return None
    return matrix if quantised_cycles(target, *matrix.shape[::-1]) else None


def _source(operand: Node) -> Node:
    """What is quantised: it comes before a view that only moves or repeats whole rows, so that it can fuse."""
    if not isinstance(operand, View) or operand.where:
        return operand
    (source,), last = operand.inputs, axes_of(operand.shape)[-1]
    if (source.shape[-1:], operand.index[-1:]) != (operand.shape[-1:], (last,)):
        return operand
    drops_rows = typical(product(source.shape)) > typical(product(operand.shape))
    return operand if drops_rows or any(last in leaves(i) for i in operand.index[:-1]) else source


def _viewed(rows: _Rows, view: Node) -> _Rows:
    assert isinstance(view, View)

    def of(x: Node, last: Size) -> Node:
        return View(x.dtype, (*view.shape[:-1], x.shape[-1]), (x,), view.origin, (*outer, last))

    *outer, channel = view.index
    return _Rows(of(rows.codes, channel), rows.zero and of(rows.zero, 0), of(rows.scale, 0))


def _quantised_rows(b: Builder, x: Node, factors: Node, target: Target) -> _Rows:
    """0 has a code of its own, since most of an activation's results lie near it, and their errors would add up."""
    is_signed, last = not _is_clipped_at_zero(x), [x.rank - 1]
    x = b.apply(ops.MUL, b.cast(x, DType.F32), factors)
    high = b.apply(ops.MAX, b.reduce(ops.MAXIMUM, x, last), 0)
    low = b.apply(ops.MIN, b.reduce(ops.MINIMUM, x, last), 0) if is_signed else None
    scale = b.apply(ops.MUL, high, 1 / _STEPS)
    if low:
        scale = b.apply(ops.SUB, scale, b.apply(ops.MUL, low, 1 / _STEPS))
    # An infinity becomes NaN. The codes are then arbitrary, and so would be the sign of an infinite result.
    scale = b.apply(ops.ADD, b.apply(ops.MAX, scale, byte_weights.LEAST_SCALE), b.apply(ops.MUL, scale, 0))
    reciprocal = b.apply(ops.DIV, 1, scale)
    zero = low and b.apply(ops.RINT, b.apply(ops.MUL, b.apply(ops.NEG, low), reciprocal))
    # No code is negative, so the cast rounds down.
    steps = b.apply(ops.FUSIBLE_MUL if target.fuses_products else ops.MUL, x, reciprocal)
    codes = b.apply(ops.ADD, steps, b.apply(ops.ADD, zero, 0.5) if zero else 0.5)
    return _Rows(_byte(b, codes), zero and _byte(b, zero), scale)


def _is_clipped_at_zero(x: Node) -> bool:
    while isinstance(x, Copy) or (isinstance(x, View) and x.fill >= 0) or _clips(x, ops.MIN):
        x = x.inputs[0]
    return _clips(x, ops.MAX)


def _clips(x: Node, op: ops.Op) -> bool:
    """To a constant that is not negative."""
    return isinstance(x, Pointwise) and x.op is op and (bound := uniform(x.inputs[1])) is not None and bound >= 0


def _byte(b: Builder, x: Node) -> Node:
    return b.cast(b.cast(x, DType.I32), DType.U8)


def _quantised_weights(
    b: Builder, matrices: Sequence[Matrices], target: Target
) -> tuple[Node, dict[Matrices, _Weights]]:
    """A factor for each channel of their common operand, and those of the matrices that bytes can stand for."""
    arrays = {matrix: array for matrix in matrices if isinstance(array := matrix.weights(DType.F32), np.ndarray)}
    weights = {}
    with np.errstate(all="ignore"):
        factors = byte_weights.channel_factors(*arrays.values())
        for matrix, array in arrays.items():
            row = _row(target, _BYTES, *array.shape[::-1])
            if row and np.isfinite(scales := byte_weights.column_scales(array, factors, row.saturates)).all():
                codes = byte_weights.column_codes(array, factors, scales)
                if not byte_weights.has_mask(array, codes, scales):
                    weights[matrix] = _Weights(b.constant(codes), b.constant(scales))
    return b.constant(factors), weights
