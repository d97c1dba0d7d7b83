"""A node together with its builder, so that a composition reads like its formula."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from ...ir import ops
from ...ir.build.builder import Builder
from ...ir.dtypes import HALVES, DType
from ...ir.graph import Node, Shape
from ...ir.sizes import Size

Operand: TypeAlias = "Tensor | float"


class Tensor:
    """Operators broadcast, and `/` on integers rounds towards zero. Axes are never negative."""

    __slots__ = ("builder", "node")

    def __init__(self, builder: Builder, node: Node) -> None:
        self.builder, self.node = builder, node

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def shape(self) -> Shape:
        return self.builder.shape(self.node)

    @property
    def rank(self) -> int:
        return self.node.rank

    def wrap(self, node: Node) -> Tensor:
        """Another node of the same graph."""
        return Tensor(self.builder, node)

    def constant(self, value: float) -> Tensor:
        """A scalar of this tensor's type."""
        return self.wrap(self.builder.constant(value, self.dtype))

    def uniform_value(self) -> float | None:
        """The value of a constant that has one element."""
        value = self.builder.constant_value(self.node) if all(size == 1 for size in self.shape) else None
        return None if value is None else value.item()

    # Pointwise ops

    def apply(self, op: ops.Op, *others: Operand) -> Tensor:
        return self.wrap(self.builder.apply(op, self.node, *(x.node if isinstance(x, Tensor) else x for x in others)))

    def select(self, if_true: Operand, if_false: Operand) -> Tensor:
        return self.apply(ops.SELECT, if_true, if_false)

    def cast(self, dtype: DType) -> Tensor:
        return self.wrap(self.builder.cast(self.node, dtype))

    def widened(self) -> Tensor:
        """Half types become float32, which the steps of a composition need for range and for accuracy."""
        return self.cast(DType.F32) if self.dtype in HALVES else self

    def __neg__(self) -> Tensor:
        return self.apply(ops.NEG)

    def __abs__(self) -> Tensor:
        return self.apply(ops.ABS)

    def __invert__(self) -> Tensor:
        return self.apply(ops.NOT)

    def __add__(self, other: Operand) -> Tensor:
        return self.apply(ops.ADD, other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply(ops.MUL, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply(ops.SUB, other)

    def __rsub__(self, other: float) -> Tensor:
        return self.constant(other) - self

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply(ops.DIV, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return self.constant(other) / self

    def __and__(self, other: Tensor) -> Tensor:
        return self.apply(ops.AND, other)

    def __or__(self, other: Tensor) -> Tensor:
        return self.apply(ops.OR, other)

    def __xor__(self, other: Tensor) -> Tensor:
        return self.apply(ops.XOR, other)

    def __lt__(self, other: Operand) -> Tensor:
        return self.apply(ops.LT, other)

    def __le__(self, other: Operand) -> Tensor:
        return self.apply(ops.LE, other)

    def __gt__(self, other: Operand) -> Tensor:
        return (other if isinstance(other, Tensor) else self.constant(other)) < self

    def __ge__(self, other: Operand) -> Tensor:
        return (other if isinstance(other, Tensor) else self.constant(other)) <= self

    def equals(self, other: Operand) -> Tensor:
        return self.apply(ops.EQ, other)

    def differs(self, other: Operand) -> Tensor:
        return self.apply(ops.NE, other)

    def at_least(self, low: Operand) -> Tensor:
        return self.apply(ops.MAX, low)

    def at_most(self, high: Operand) -> Tensor:
        return self.apply(ops.MIN, high)

    def scaled(self, factor: float) -> Tensor:
        return self if factor == 1 else self * factor

    # Views

    def view(self, shape: Sequence[Size], index: Callable[..., Sequence[Size]]) -> Tensor:
        return self.wrap(self.builder.view(self.node, shape, index))

    def broadcast(self, shape: Sequence[Size]) -> Tensor:
        return self.wrap(self.builder.broadcast(self.node, shape))

    def reshape(self, shape: Sequence[Size | None]) -> Tensor:
        return self.wrap(self.builder.reshape(self.node, shape))

    def transpose(self, order: Sequence[int]) -> Tensor:
        return self if list(order) == list(range(self.rank)) else self.wrap(self.builder.transpose(self.node, order))

    def slice(self, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
        if (start, length, step) == (0, self.shape[axis], 1):
            return self
        return self.wrap(self.builder.slice(self.node, axis, start, length, step))

    def unsqueeze(self, axes: Collection[int]) -> Tensor:
        """The axes are positions in the result."""
        sizes = iter(self.shape)
        shape = [1 if axis in axes else next(sizes) for axis in range(self.rank + len(axes))]
        return self.view(shape, lambda *i: [j for axis, j in enumerate(i) if axis not in axes]) if axes else self

    def squeeze(self, axes: Collection[int]) -> Tensor:
        for axis in axes:
            problem = f"axis {axis} has the size {{left}}, but must have the size 1. Check the shapes of the inputs."
            self.builder.require_equal(self.shape[axis], 1, problem)
        kept = [axis for axis in range(self.rank) if axis not in axes]

        def index(*i: Size) -> list[Size]:
            return [0 if axis in axes else i[kept.index(axis)] for axis in range(self.rank)]

        return self.view([self.shape[axis] for axis in kept], index) if axes else self

    def along(self, axis: int, shape: Sequence[Size]) -> Tensor:
        """A vector with one element for each position on that axis of the shape, made to broadcast to the shape."""
        self.require_shape([shape[axis]])
        return self.unsqueeze(range(1, len(shape) - axis))

    def require_shape(self, shape: Sequence[Size]) -> None:
        fix = "Check the shapes of the inputs."
        if self.rank != len(shape):
            self.builder.fail(f"an operand has rank {self.rank}, but must have rank {len(shape)}. {fix}")
        for axis, (size, wanted) in enumerate(zip(self.shape, shape, strict=True)):
            problem = f"an operand has the size {{left}} on axis {axis}, where {{right}} is needed. {fix}"
            self.builder.require_equal(size, wanted, problem)

    def take(self, indices: Tensor, axis: int) -> Tensor:
        return self.wrap(self.builder.take(self.node, indices.node, axis))

    def gather(self, shape: Sequence[Size], index: Callable[..., Sequence[Size | Tensor]]) -> Tensor:
        def entries(*i: Size) -> list[Size | Node]:
            return [entry.node if isinstance(entry, Tensor) else entry for entry in index(*i)]

        return self.wrap(self.builder.gather(self.node, shape, entries))

    def positions(self, axis: int, dtype: DType = DType.I64) -> Tensor:
        """Each element's index on that axis, in a shape that broadcasts to this tensor's."""
        shape = [size if position == axis else 1 for position, size in enumerate(self.shape)]
        return self.wrap(self.builder.iota(shape, lambda *i: i[axis], dtype))

    # Reductions and contractions

    def reduce(self, reduction: ops.Reduction, axes: Sequence[int]) -> Tensor:
        """The axes stay, with size 1."""
        return self.wrap(self.builder.reduce(reduction, self.node, axes))

    def sum(self, axes: Sequence[int]) -> Tensor:
        return self.reduce(ops.SUM, axes)

    def max(self, axes: Sequence[int]) -> Tensor:
        return self.reduce(ops.MAXIMUM, axes)

    def __matmul__(self, other: Tensor) -> Tensor:
        return self.wrap(self.builder.matmul(self.node, other.node))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0].wrap(parts[0].builder.concat([part.node for part in parts], axis))
