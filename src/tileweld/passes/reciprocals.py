"""Replaces a division by something that repeats with a multiplication by its reciprocal, computed once.

That costs up to an ulp, so it is done only where the divisor is known to have a finite reciprocal or to be 0, and
where no floor, comparison or cast would turn the ulp into a different answer: 49 * (1 / 49) is below 1.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.dtypes import DType
from ..ir.graph import Constant, Graph, MatMul, Node, Pointwise, Reduce, View
from ..ir.sizes import product
from ..ir.stages import typical
from ..ir.target import Target

_JUMPS = {ops.FLOOR, ops.CEIL, ops.RINT, ops.TRUNC, ops.REM, ops.EQ, ops.LT, ops.LE, ops.NE}
_ROUNDS_ANYWAY = {ops.EXP, ops.EXP_NONPOSITIVE, ops.TANH, ops.ERF}
_SAFE = 1e-30  # the reciprocal of anything between this and its own is a normal float32


def reciprocals(graph: Graph, target: Target) -> Graph:
    fragile, visible = _fragile(graph)
    floors: dict[Node, float] = {}
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = new[old] = replace(old, inputs=tuple(new[x] for x in old.inputs))
        floors[node] = _floor(node, [floors[x] for x in node.inputs])
        if isinstance(node, Pointwise) and node.op is ops.DIV and node.dtype is DType.F32 and old not in fragile:
            x, spread = node.inputs
            if isinstance(spread, View) and not spread.where:
                divisor = spread.inputs[0]
                repeats = typical(product(node.shape)) >= 2 * typical(product(divisor.shape))
                if isinstance(divisor, Constant):
                    # Users expect x / 255 to be exactly that, so a constant's reciprocal has to stay out of sight.
                    safe = old not in visible and floors[divisor] > _SAFE and divisor.value.max() < 1 / _SAFE
                else:
                    safe = floors[divisor] > _SAFE or (isinstance(divisor, Pointwise) and divisor.op is ops.SQRT)
                if repeats and safe:
                    new[old] = replace(
                        node, op=ops.MUL, inputs=(x, replace(spread, inputs=(_reciprocal(divisor, node),)))
                    )
                    floors[new[old]] = floors[node]
    return graph.rewritten(new)


def _reciprocal(x: Node, like: Node) -> Node:
    one = Constant(x.dtype, (), (), like.origin, np.array(1, np.float32))
    return Pointwise(x.dtype, x.shape, (View(x.dtype, x.shape, (one,), like.origin, ()), x), like.origin, ops.DIV)


def _fragile(graph: Graph) -> tuple[set[Node], set[Node]]:
    """The nodes whose last bit could decide a jump, and those whose last bit reaches an output."""
    fragile: set[Node] = set()
    visible = {node for _, node in graph.outputs}
    for node in reversed(graph.nodes):
        op = node.op if isinstance(node, Pointwise) else None
        if op in _ROUNDS_ANYWAY or isinstance(node, MatMul) or (op is ops.NE and node.inputs[0] is node.inputs[1]):
            continue
        if op in _JUMPS or (op is ops.CAST and not node.dtype.is_float) or node in fragile:
            fragile.update(node.inputs)
        if node in visible:
            visible.update(node.inputs)
    return fragile, visible


def _floor(node: Node, floors: list[float]) -> float:
    """A bound below every element that is not NaN: at least 0, or else -1 for "not known"."""
    match node:
        case Constant() if node.dtype.is_float and 0 < node.value.size <= 1 << 16:
            return max(float(node.value.min()), -1) if node.value.min() >= 0 else -1
        case View(where=()):
            return floors[0]
        case Reduce(reduction=ops.SUM, inputs=(Pointwise(op=ops.EXP_NONPOSITIVE, inputs=(shifted,)),)):
            # If the maximum is over the same axes, one term is exp(0).
            return 1 if shifted.inputs[1].inputs[0].shape == node.shape else 0
        case Reduce(reduction=ops.SUM):
            return min(floors[0], 0)
        case Pointwise(op=ops.EXP | ops.EXP_NONPOSITIVE | ops.ABS | ops.SQRT):
            return 0
        case Pointwise(op=ops.MUL) if node.inputs[0] is node.inputs[1]:
            return 0
        case Pointwise(op=ops.MAX):
            return max(floors)
        case Pointwise(op=ops.ADD | ops.MUL | ops.DIV) if min(floors) >= 0:
            return sum(floors) if node.op is ops.ADD else 0
    return -1
