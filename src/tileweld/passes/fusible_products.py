"""Marks the products that their sums may take unrounded, in a fused multiply-add. All others are rounded.

A product of the source is marked only if it is exact, or if its one reader is a sum of terms of one sign, which no
cancellation or jump can see. Fused, a * b - a * b is the rounding error of a * b, of either sign. The products that
stand for a convolution come marked already, and `lower` marks a matmul's: neither promises a particular rounding.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from ..ir import ops
from ..ir.graph import Graph, Node, Pointwise
from ..ir.target import Target
from .sensitivity import Reach, Sensitivity, is_sum
from .simplify import uniform


def fusible_products(graph: Graph, target: Target, is_child: bool) -> Graph:
    chosen = _harmless(graph, is_child) if target.fuses_products else set()
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = old.rewired(new)
        if isinstance(node, Pointwise) and old in chosen:
            node = replace(node, op=ops.FUSIBLE_MUL)
        elif isinstance(node, Pointwise) and node.op is ops.FUSIBLE_MUL and not target.fuses_products:
            node = replace(node, op=ops.MUL)
        new[old] = node
    return graph.rewritten(new)


def _harmless(graph: Graph, is_child: bool) -> set[Node]:
    sums = {
        x: node
        for node in graph.nodes
        if node.dtype.is_float and is_sum(node)
        for x in node.inputs
        if isinstance(x, Pointwise) and x.op is ops.MUL
    }
    if not sums:
        return set()
    found = Sensitivity(graph, is_child)
    uses = Counter([*(x for node in graph.nodes for x in node.inputs), *(node for _, node in graph.outputs)])

    def is_harmless(product: Node, total: Node) -> bool:
        if any(map(_only_shrinks, product.inputs)):
            return not found.reach[product] & Reach.JUMP
        # A later cancellation counts even after a long sum: sum(x * x) - sum(x * y) is 0 only if both round alike.
        cancels = bool(found.reach[product] & Reach.CANCELLATION) or found.cancels(total)
        return uses[product] == 1 and not cancels and found.may_differ(total, total in found.inexact)

    return {product for product, total in sums.items() if is_harmless(product, total)}


def _only_shrinks(factor: Node) -> bool:
    """A power of 2 that cannot overflow. Its product is exact, but for the last place of a subnormal."""
    size = abs(uniform(factor) or 0)
    return size <= 1 and math.frexp(size)[0] == 0.5
