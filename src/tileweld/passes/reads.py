"""Looks through views, for the passes that match what an operand is made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..ir import ops
from ..ir.dtypes import DType
from ..ir.graph import Node, Pointwise, Shape, View, axes_of
from ..ir.sizes import Axis, Size, leaves, substitute


@dataclass(frozen=True)
class Read:
    """A node that is no plain view, at an index in the axes of an operand."""

    node: Node
    index: Shape

    @staticmethod
    def of(node: Node, index: Shape) -> Read:
        while isinstance(node, View) and not node.where:
            mapping = {a: i for a, i in zip(axes_of(node.shape), index, strict=True) if isinstance(a, Axis)}
            index = tuple(substitute(i, mapping) for i in node.index)
            node = node.inputs[0]
        return Read(node, index)

    @staticmethod
    def whole(operand: Node) -> Read:
        return Read.of(operand, axes_of(operand.shape))

    def operands(self, op: ops.Op) -> list[Read]:
        """Empty unless the node applies that op."""
        applies = isinstance(self.node, Pointwise) and self.node.op is op
        return [Read.of(x, self.index) for x in self.node.inputs] if applies else []

    def uses(self, axes: Sequence[Size]) -> bool:
        return any(axis in leaves(i) for i in self.index for axis in axes)

    def before_cast(self, types: Sequence[DType]) -> Read | None:
        return next((x for x in self.operands(ops.CAST) if x.node.dtype in types), None)
