"""Folds constants, composes views, applies algebraic rules, and merges equal nodes.

Afterwards only views and matmuls take nothing but constants, and a view has a plain view as its input only where
their composed index would be too long.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir import ops
from ..ir.build.folding import Folder, compact
from ..ir.dtypes import DType
from ..ir.evaluation import convert
from ..ir.graph import Constant, Graph, MatMul, Node, Pointwise, Reduce, Routine, View, axes_of, flat_index
from ..ir.sizes import LONGEST_INDEX, Axis, index_length, substitute
from ..ir.target import Target

_SMALL_CONSTANT = 64  # elements; larger ones are not compared by value
_LARGEST_UNROLLED_POWER = 8
_SMALLEST_MOVED_FACTOR = 1e-3


def simplify(graph: Graph, target: Target) -> Graph:
    folder = Folder()
    seen: dict[Any, Node] = {}

    def merged(node: Node) -> Node:
        return seen.setdefault(_identity(node), node)

    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = old.rewired(new)
        if not isinstance(node, Constant | View) and (value := folder.value(node)) is not None:
            node = _as_constant(node, value)
        for kind, rule in _RULES:
            if isinstance(node, kind):
                node = rule(node) or node
        new[old] = merged(node)
    return graph.rewritten(new)


def _identity(node: Node) -> Any:
    if isinstance(node, Constant):
        return (node.dtype, node.shape, node.value.tobytes()) if node.value.size <= _SMALL_CONSTANT else node
    if isinstance(node, Routine) and not node.pure:
        return node
    attributes = [repr(value) if isinstance(value, float) else value for value in node.attributes().values()]
    return (type(node), node.dtype, node.shape, node.inputs, *attributes)


def _as_constant(like: Node, value: ops.Array) -> Node:
    """Keeps a broadcast as a view, so that it takes no memory."""
    small = compact(value)
    constant = Constant(like.dtype, small.shape, (), like.origin, small)
    if small.shape == like.shape:
        return constant
    repeated = [0] * like.rank if small.ndim == 0 else [n == 1 for n in small.shape]
    index = tuple(0 if same else i for same, i in zip(repeated, axes_of(like.shape), strict=True))
    return View(like.dtype, like.shape, (constant,), like.origin, index[: small.ndim])


def uniform(node: Node) -> float | None:
    """The value of every element, if the node repeats one constant."""
    while isinstance(node, View) and not node.where:
        node = node.inputs[0]
    return node.value.item() if isinstance(node, Constant) and node.value.size == 1 else None


def _filled(like: Node, value: float) -> Node:
    constant = Constant(like.dtype, (), (), like.origin, convert(np.asarray(value), like.dtype))
    return View(like.dtype, like.shape, (constant,), like.origin, ())


def _apply(like: Node, op: ops.Op, *inputs: Node) -> Node:
    return Pointwise(like.dtype, like.shape, inputs, like.origin, op)


def _compose_views(node: View) -> Node:
    inner = node.inputs[0]
    if isinstance(inner, View) and not inner.where:
        mapping = {a: i for a, i in zip(axes_of(inner.shape), node.index, strict=True) if isinstance(a, Axis)}
        index = tuple(substitute(i, mapping) for i in inner.index)
        composed = View(node.dtype, node.shape, inner.inputs, node.origin, index, node.where, node.fill)
        if _length(composed) <= max(LONGEST_INDEX, _length(node), _length(inner)):
            node = composed
    moves_nothing = not node.where and node.shape == node.inputs[0].shape and node.index == axes_of(node.shape)
    return node.inputs[0] if moves_nothing else node


def _length(view: View) -> int:
    """Not the sum over its axes, since the digits of a reshaped index cancel in the offset."""
    return max(map(index_length, (*view.index, flat_index(view.index, view.inputs[0].shape))))


def _times_one(node: Pointwise) -> Node | None:
    if node.op in (ops.MUL, ops.DIV) and uniform(node.inputs[1]) == 1:
        return node.inputs[0]
    return None


def _divide_by_power_of_two(node: Pointwise) -> Node | None:
    """Exact, unlike other reciprocals: 49 * (1 / 49) is below 1, which a floor would make visible."""
    if node.op is ops.DIV and node.dtype.is_float:
        divisor = uniform(node.inputs[1]) or 0
        if abs(math.frexp(divisor)[0]) == 0.5 and 2**-14 <= abs(divisor) <= 2**14:
            return _apply(node, ops.MUL, node.inputs[0], _filled(node, 1 / divisor))
    return None


def _small_power(node: Pointwise) -> Node | None:
    """Whole powers become products, which round once for each multiplication."""
    if node.op is not ops.POW or (power := uniform(node.inputs[1])) is None:
        return None
    base = node.inputs[0]
    if power in (0.5, -0.5):
        # pow, unlike sqrt, is +0 at -0 and +inf at -inf.
        lowest = Pointwise(DType.BOOL, node.shape, (base, _filled(node, -math.inf)), node.origin, ops.EQ)
        root = _apply(node, ops.ABS, _apply(node, ops.SQRT, base))
        result = _apply(node, ops.SELECT, lowest, _filled(node, math.inf), root)
    elif power in range(1, _LARGEST_UNROLLED_POWER + 1) or (power == -1 and node.dtype.is_float):
        result = base
        for bit in bin(abs(int(power)))[3:]:
            result = _apply(node, ops.MUL, result, result)
            result = _apply(node, ops.MUL, result, base) if bit == "1" else result
    else:
        return None
    return result if power > 0 else _apply(node, ops.DIV, _filled(node, 1), result)


def _exp_below_maximum(node: Pointwise) -> Node | None:
    """x - max(x) is never positive, so its exp cannot overflow and takes fewer instructions."""
    match node:
        case Pointwise(
            op=ops.EXP,
            dtype=DType.F32,
            inputs=(Pointwise(op=ops.SUB, inputs=(x, View(where=(), inputs=(Reduce() as peak,)) as spread)),),
        ) if peak.reduction is ops.MAXIMUM and peak.inputs[0] is x and spread.index == axes_of(peak.shape):
            return _apply(node, ops.EXP_NONPOSITIVE, *node.inputs)
    return None


def _scale_rows_not_columns(node: MatMul) -> Node | None:
    """a @ (b * c) is (a * c) @ b, up to rounding, and then b is read in place, as cached keys should be.

    A factor above 1 stays, as it could overflow the other operand.
    """
    a, b = node.inputs
    scaled = b.inputs[0] if isinstance(b, View) and not b.where else b
    if not (isinstance(scaled, Pointwise) and scaled.op is ops.MUL and node.dtype is DType.F32):
        return None
    if not _SMALLEST_MOVED_FACTOR <= abs(factor := uniform(scaled.inputs[1]) or 0) <= 1:
        return None
    bare = scaled.inputs[0] if scaled is b else replace(b, inputs=scaled.inputs[:1])
    product = Pointwise(a.dtype, a.shape, (a, _filled(a, factor)), scaled.origin, ops.MUL)
    return replace(node, inputs=(product, _compose_views(bare) if isinstance(bare, View) else bare))


_RULES: tuple[tuple[type[Node], Callable[[Any], Node | None]], ...] = (
    (View, _compose_views),
    (Pointwise, _times_one),
    (Pointwise, _divide_by_power_of_two),
    (Pointwise, _small_power),
    (Pointwise, _exp_below_maximum),
    (MatMul, _scale_rows_not_columns),
)
