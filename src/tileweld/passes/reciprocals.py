"""Replaces a division by something that repeats with a multiplication by its reciprocal, computed once.

That costs up to an ulp, so it is done only where the divisor is known to have a finite reciprocal or to be 0, and
where nothing would turn the ulp into a different answer: 49 * (1 / 49) is below 1.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.dtypes import DType
from ..ir.graph import Constant, Graph, Node, Pointwise, View
from ..ir.nests import typical
from ..ir.sizes import product
from ..ir.target import Target
from .sensitivity import Reach, Sensitivity

_SAFE = 1e-30  # the reciprocal of anything between this and its own is a normal float32


def reciprocals(graph: Graph, target: Target, is_child: bool) -> Graph:
    if not (divisions := set(filter(_has_repeated_divisor, graph.nodes))):
        return graph
    found = Sensitivity(graph, is_child)
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = old.rewired(new)
        if isinstance(node, Pointwise) and old in divisions and _is_harmless(old, found):
            x, spread = node.inputs
            node = replace(node, op=ops.MUL, inputs=(x, replace(spread, inputs=(_reciprocal(spread.inputs[0], node),))))
        new[old] = node
    return graph.rewritten(new)


def _has_repeated_divisor(node: Node) -> bool:
    match node:
        case Pointwise(op=ops.DIV, dtype=DType.F32, inputs=(_, View(where=(), inputs=(divisor,)))):
            return typical(product(node.shape)) >= 2 * typical(product(divisor.shape))
    return False


def _is_harmless(division: Node, found: Sensitivity) -> bool:
    dividend, divisor = division.inputs[0], division.inputs[1].inputs[0]
    low, high = found.bounds[divisor]
    if not found.may_differ(division, dividend in found.inexact):
        return False
    if isinstance(divisor, Constant):
        # Users expect a sum over its count to be exactly that, so a constant's reciprocal has to stay out of sight.
        return not found.reach[division] & Reach.OUTPUT and low > _SAFE and high < 1 / _SAFE
    return low > _SAFE or (isinstance(divisor, Pointwise) and divisor.op is ops.SQRT)


def _reciprocal(x: Node, like: Node) -> Node:
    one = Constant(x.dtype, (), (), like.origin, np.array(1, np.float32))
    return Pointwise(x.dtype, x.shape, (View(x.dtype, x.shape, (one,), like.origin, ()), x), like.origin, ops.DIV)
