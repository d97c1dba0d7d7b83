"""Nodes that work on blocked layouts.

Their `shape` is that of storage, like any node's. A `Form` says which tensor that storage holds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from .dtypes import DType
from .graph import Conv, MatMul, Node, Pointwise, Pool, Shape, View, axes_of
from .layouts import AnyLayout, Arrangement, Layout
from .ops import CAST, Array
from .sizes import Size, proves


@dataclass(frozen=True)
class Form:
    """A tensor's logical shape, and the layout that it is stored in."""

    shape: Shape
    layout: AnyLayout

    @property
    def arrangement(self) -> Arrangement:
        return self.layout.arrange(self.shape)

    def at(self, value: Callable[[Size], Size]) -> Form:
        """With the sizes of a launch."""
        return replace(self, shape=tuple(map(value, self.shape)))

    def __str__(self) -> str:
        return f"{self.layout}{list(self.shape)}"


@dataclass(frozen=True, eq=False, repr=False)
class Formatted(Node):
    operands: tuple[Form, ...]
    result: Form


@dataclass(frozen=True, eq=False, repr=False)
class TransData(Formatted):
    """The same tensor in another layout. It reads no padding, and fills its own with zeros."""

    def as_view(self) -> View:
        """The result's layout is separable."""
        (source,), after = self.operands, self.result.arrangement
        element = after.element(axes_of(self.shape))
        inside = (size - 1 - i for i, size in zip(element, source.shape, strict=True))
        where = tuple(condition for condition in inside if not proves(condition))
        return View(self.dtype, self.shape, self.inputs, self.origin, source.arrangement.place(element), where)


@dataclass(frozen=True, eq=False, repr=False)
class BlockedOp(Formatted):
    """A matmul, a convolution or a pool.

    Padding along a contracted axis has to hold zeros. Other padding, the result's too, may hold anything.
    A matmul's leading axes broadcast as NumPy's do. Products are summed in float32, whatever the operands' type.
    """

    op: MatMul | Conv | Pool  # for its kind and its attributes; it has no inputs
    transposed: tuple[bool, ...]  # for each operand, whether a matmul swaps its last two axes


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else Pointwise(dtype, x.shape, (x,), x.origin, CAST)


def is_cast(node: Node) -> bool:
    return isinstance(node, Pointwise) and node.op is CAST


def is_transpose(node: Node, order: Sequence[int]) -> bool:
    """Whether it is NumPy's `transpose` of its input."""
    if not isinstance(node, View) or node.where or not node.rank == node.inputs[0].rank == len(order):
        return False
    moved = tuple((node.inputs[0].shape[axis], node.index[axis]) for axis in order)
    return moved == tuple(zip(node.shape, axes_of(node.shape), strict=True))


def trans_data(x: Node, source: Form, layout: AnyLayout) -> TransData:
    result = replace(source, layout=layout)
    return TransData(x.dtype, result.arrangement.storage, (x,), x.origin, (source,), result)


def rearranged(array: Array, source: Form, result: Form) -> Array:
    """What a `TransData` computes. The forms have no symbols."""
    plain = array if source.layout is Layout.PLAIN else source.arrangement.unpack(array)
    if isinstance(result.layout, Layout):
        return plain.transpose(result.layout.order(plain.ndim))
    return result.arrangement.pack(plain)
