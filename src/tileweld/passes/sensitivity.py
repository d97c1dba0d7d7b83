"""Finds where a change in the last bit of a float would show, for the passes that round otherwise than the source.

Such a change stays small unless terms cancel, or something jumps: 49 * (1 / 49) has the floor 0, and its acos is 3e-4.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from ..ir import ops
from ..ir.graph import Call, Concat, Constant, Copy, Graph, MatMul, Node, Pointwise, Reduce, View, axes_of


class Reach:
    """What a value's last bit reaches, as bits of an int. An `enum.Flag` would double the time of the analysis."""

    NOTHING = 0
    OUTPUT = 1
    MATMUL = 2
    CANCELLATION = 4  # a sum whose terms may differ in sign
    ZERO_EDGE = 8  # a root, a logarithm or a divisor, with no cancellation between: only 0 and signs matter
    JUMP = 16  # a comparison or a floor, or such an edge by way of a cancellation


class Bounds(NamedTuple):
    """Of the elements that are not NaN. They need hold only as far as signs and orders of magnitude go."""

    low: float = -math.inf
    high: float = math.inf

    def __neg__(self) -> Bounds:
        return Bounds(-self.high, -self.low)


_NONNEGATIVE = Bounds(0)
_JUMPS = {ops.FLOOR, ops.CEIL, ops.RINT, ops.TRUNC, ops.REM, ops.EQ, ops.LT, ops.LE, ops.NE, ops.LOG1P}
_FLAT = {ops.EXP, ops.EXP_NONPOSITIVE, ops.TANH, ops.ERF}  # their own errors swamp that of an ordinary argument
_NEAR_ROOTS = {ops.LOG, ops.SIN, ops.COS}  # they cancel within, as log does at 1
_INEXACT = _FLAT | _NEAR_ROOTS | {ops.EXPM1, ops.LOG1P, ops.ATAN, ops.POW, ops.FUSIBLE_MUL}
_MOST_READ = 1 << 16  # elements of a constant, for its bounds


class Sensitivity:
    """The results of a child graph may reach anything in its parent."""

    def __init__(self, graph: Graph, is_child: bool) -> None:
        self.bounds: dict[Node, Bounds] = {}
        self.inexact: set[Node] = set()  # no two engines agree on the last bits of these anyway
        for node in graph.nodes:
            self.bounds[node] = _bounds(node, [self.bounds[x] for x in node.inputs])
            if node.dtype.is_float and (_is_inexact(node) or not self.inexact.isdisjoint(node.inputs)):
                self.inexact.add(node)
        self.reach: dict[Node, int] = defaultdict(int)
        for _, node in graph.outputs:
            self.reach[node] = Reach.JUMP if is_child else Reach.OUTPUT
        for node in reversed(graph.nodes):
            for position, x in enumerate(node.inputs):
                if x.dtype.is_float:
                    self.reach[x] |= self._through(node, position)

    def may_differ(self, node: Node, inexact: bool) -> bool:
        """Whether its last bit is free. One that IEEE arithmetic fixes has to stay out of sight altogether."""
        return not self.reach[node] & (Reach.JUMP if inexact else ~Reach.ZERO_EDGE)

    def cancels(self, node: Node) -> bool:
        """Whether it is a sum whose terms may differ in sign."""
        if not is_sum(node):
            return False
        terms = [self.bounds[x] for x in node.inputs]
        if isinstance(node, Pointwise) and node.op is ops.SUB:
            terms[1] = -terms[1]
        return not (all(x.low >= 0 for x in terms) or all(x.high <= 0 for x in terms))

    def _through(self, node: Node, position: int) -> int:
        """What an operand reaches by way of this reader."""
        reach, op = self.reach[node], node.op if isinstance(node, Pointwise) else None
        if isinstance(node, MatMul):
            return Reach.MATMUL
        if op is ops.NE and node.inputs[0] is node.inputs[1]:
            return Reach.NOTHING
        if op in _JUMPS or isinstance(node, Call) or not node.dtype.is_float or (op is ops.POW and position == 1):
            return Reach.JUMP
        if op in _FLAT:  # they are exact at 0, and the odd ones keep its sign
            seen = Reach.JUMP if op in (ops.EXP, ops.EXP_NONPOSITIVE) else Reach.JUMP | Reach.ZERO_EDGE
            return Reach.ZERO_EDGE if reach & seen else Reach.NOTHING
        if (cancels := self.cancels(node)) or op in _NEAR_ROOTS:
            reach |= Reach.JUMP if reach & Reach.ZERO_EDGE else Reach.NOTHING
            reach |= Reach.CANCELLATION if cancels and not _is_below_maximum(node) else Reach.NOTHING
        elif isinstance(node, Reduce) and is_sum(node):  # a variance or a norm, which no last bit takes across 0
            reach &= ~Reach.ZERO_EDGE
        if op in (ops.SQRT, ops.LOG, ops.POW) or (op is ops.DIV and position == 1):
            reach |= Reach.ZERO_EDGE
        if op is ops.DIV and position == 1 and self.bounds[node.inputs[1]].low > 0:
            reach &= ~Reach.CANCELLATION  # a divisor with an epsilon in it is meant to match nothing exactly
        return reach


def is_sum(node: Node) -> bool:
    if isinstance(node, Reduce):
        return node.reduction is ops.SUM
    return isinstance(node, Pointwise) and node.op in (ops.ADD, ops.SUB)


def _is_inexact(node: Node) -> bool:
    if isinstance(node, Pointwise):
        return node.op in _INEXACT
    return isinstance(node, MatMul) or is_sum(node)


def _is_below_maximum(node: Node) -> bool:
    """x - max(x) is 0 at the maximum, however x was rounded."""
    match node:
        case Pointwise(op=ops.SUB, inputs=(x, View(where=(), inputs=(Reduce(reduction=ops.MAXIMUM) as peak,)) as view)):
            return peak.inputs[0] is x and view.index == axes_of(peak.shape)
    return False


def _bounds(node: Node, operands: list[Bounds]) -> Bounds:
    match node:
        case _ if not node.dtype.is_float:
            return Bounds()
        case Constant() if node.value.size == 1 and not math.isnan(number := float(node.value.item())):
            return Bounds(number, number)
        case Constant() if 0 < node.value.size <= _MOST_READ and (node.value == node.value).all():
            return Bounds(float(node.value.min()), float(node.value.max()))
        case View(where=()) | Copy():
            return operands[0]
        case View() | Concat():
            parts = [*operands, Bounds(node.fill, node.fill)] if isinstance(node, View) else operands
            return Bounds(min(x.low for x in parts), max(x.high for x in parts))
        case Reduce(reduction=ops.SUM, inputs=(Pointwise(op=ops.EXP_NONPOSITIVE, inputs=(shifted,)),)):
            # If the maximum is over the same axes, one term is exp(0).
            whole = _is_below_maximum(shifted) and shifted.inputs[1].inputs[0].shape == node.shape
            return Bounds(1) if whole else _NONNEGATIVE
        case Reduce(reduction=ops.SUM) if operands[0].low >= 0:
            return _NONNEGATIVE
        case Pointwise(op=ops.SQRT):
            return Bounds(math.sqrt(max(operands[0].low, 0)))
        case Pointwise(op=ops.EXP | ops.EXP_NONPOSITIVE | ops.ABS):
            return _NONNEGATIVE
        case Pointwise(op=ops.MUL) if node.inputs[0] is node.inputs[1]:
            return _NONNEGATIVE
        case Pointwise(op=ops.MAX):
            return Bounds(max(x.low for x in operands), max(x.high for x in operands))
        case Pointwise(op=ops.ADD) if all(x.low >= 0 for x in operands):
            return Bounds(sum(x.low for x in operands))
        case Pointwise(op=ops.MUL | ops.DIV) if all(x.low >= 0 or x.high <= 0 for x in operands):
            return _NONNEGATIVE if (operands[0].low >= 0) == (operands[1].low >= 0) else -_NONNEGATIVE
    return Bounds()
