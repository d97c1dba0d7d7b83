"""Sequences of tensors whose number is known only at run time.

Such a sequence is two tensors: all the elements one after another, and a table with a row for each tensor. A row is the
tensor's rank, its sizes, and then ones. Adding a tensor copies the sequence.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...ir import ops
from ...ir.build.builder import Builder
from ...ir.build.control import Iteration, loop
from ...ir.dtypes import DType
from ...ir.graph import Node
from ...ir.program import SHAPE_COLUMNS
from ...ir.sizes import Size, maximum, product
from .tensor import Tensor, concat

_UNEQUAL = "the tensors of its sequence differ in size on another axis than the one that joins them. Check the inputs."


class Packed(NamedTuple):
    data: Tensor
    shapes: Tensor

    @property
    def length(self) -> Size:
        return self.shapes.shape[0]


def _row(b: Builder, shape: Sequence[Size]) -> Tensor:
    entries = (len(shape), *shape, *[1] * (SHAPE_COLUMNS - 1 - len(shape)))
    return concat([Tensor(b, b.scalar(size)).reshape([1, 1]) for size in entries], 1)


def pack(b: Builder, dtype: DType, tensors: Sequence[Tensor]) -> Packed:
    if not tensors:
        return Packed(
            *(Tensor(b, b.constant(x)) for x in (np.zeros(0, dtype.numpy), np.zeros((0, SHAPE_COLUMNS), np.int64)))
        )
    return Packed(
        concat([x.reshape([product(x.shape)]) for x in tensors], 0), concat([_row(b, x.shape) for x in tensors], 0)
    )


def appended(sequence: Packed, x: Tensor) -> Packed:
    return Packed(*(concat(pair, 0) for pair in zip(sequence, pack(x.builder, x.dtype, [x]), strict=True)))


def _size(x: Tensor) -> Size:
    return x.builder.measure(x.node, "a size in its sequence is {value}.")


def _place(sequence: Packed, position: Tensor, spare: int) -> tuple[Size, Size]:
    """A position that may count from the end as one from the start, and the number of elements before it."""
    b, position = position.builder, position.cast(DType.I64)
    counted = (position < 0).select(position + position.wrap(b.scalar(sequence.length)), position)
    problem = "its position is outside the sequence. Check the inputs."
    index = b.measure(counted.node, problem)
    b.require_at_most(index + 1 - spare, sequence.length, problem)
    counts = sequence.shapes.slice(0, 0, index).slice(1, 1, SHAPE_COLUMNS - 1).reduce(ops.PRODUCT, [1])
    return index, _size(counts.sum([0, 1]))


def _within(data: Tensor, start: Size, count: Size) -> Tensor:
    data.builder.require_at_most(start + count, data.shape[0], "its sequence is malformed.")
    return data.slice(0, start, count)


def _shape_at(sequence: Packed, index: Size, rank: int) -> list[Size]:
    return [_size(sequence.shapes.slice(0, index, 1).slice(1, 1 + axis, 1)) for axis in range(rank)]


def at(sequence: Packed, position: Tensor, rank: int) -> Tensor:
    index, start = _place(sequence, position, 0)
    shape = _shape_at(sequence, index, rank)
    return _within(sequence.data, start, product(shape)).reshape(shape)


def _spliced(x: Tensor, start: Size, removed: Size, *new: Tensor) -> Tensor:
    head = _within(x, 0, start + removed).slice(0, 0, start)
    return concat([head, *new, x.slice(0, start + removed, maximum(x.shape[0] - start - removed, 0))], 0)


def inserted(sequence: Packed, x: Tensor, position: Tensor) -> Packed:
    (index, start), new = _place(sequence, position, 1), pack(x.builder, x.dtype, [x])
    return Packed(_spliced(sequence.data, start, 0, new.data), _spliced(sequence.shapes, index, 0, new.shapes))


def erased(sequence: Packed, position: Tensor, rank: int) -> Packed:
    index, start = _place(sequence, position, 0)
    count = product(_shape_at(sequence, index, rank))
    return Packed(_spliced(sequence.data, start, count), _spliced(sequence.shapes, index, 1))


def joined(sequence: Packed, rank: int, axis: int, new_axis: bool) -> Tensor:
    b, shapes = sequence.data.builder, sequence.shapes
    b.require_at_most(1, sequence.length, "its sequence is empty. Check the inputs.")
    shape = _shape_at(sequence, 0, rank)
    odd = shapes.differs(shapes.slice(0, 0, 1))
    odd = odd if new_axis else odd & odd.positions(1).differs(1 + axis)
    b.measure(odd.cast(DType.I64).sum([0, 1]).node, _UNEQUAL, high=0)
    if new_axis:
        stack = sequence.data.reshape([sequence.length, *shape])
        return stack.transpose([*range(1, axis + 1), 0, *range(axis + 1, rank + 1)])
    if axis == 0:
        return sequence.data.reshape([_size(shapes.slice(1, 1, 1).sum([0])), *shape[1:]])

    def body(child: Builder, number: Node, carried: Sequence[Node]) -> Iteration:
        x = at(Packed(*(Tensor(child, child.capture(part.node)) for part in sequence)), Tensor(child, number), rank)
        return Iteration(None, [child.concat([carried[0], x.node], axis)])

    nothing = b.broadcast(b.constant(0, sequence.data.dtype), [*shape[:axis], 0, *shape[axis + 1 :]])
    return Tensor(b, loop(b, sequence.length, None, [nothing], body)[0])


def split(x: Tensor, axis: int, lengths: Tensor, keep_axis: bool) -> Packed:
    """`lengths` has one for each piece, and they add up to the axis."""
    b = x.builder

    def body(child: Builder, number: Node, carried: Sequence[Node]) -> Iteration:
        whole, (data, shapes, start) = Tensor(child, child.capture(x.node)), (Tensor(child, c) for c in carried)
        length = start.wrap(child.take(child.capture(lengths.node), number, 0))
        first, count = _size(start), _size(length) if keep_axis else 1
        child.require_at_most(
            first + count, whole.shape[axis], "its pieces are longer than the axis. Check the inputs."
        )
        piece = whole.slice(axis, first, count)
        grown = appended(Packed(data, shapes), piece if keep_axis else piece.squeeze([axis]))
        return Iteration(None, [grown.data.node, grown.shapes.node, (start + length).node])

    first = [*(part.node for part in pack(b, x.dtype, [])), b.constant(0, DType.I64)]
    data, shapes, end = (Tensor(b, node) for node in loop(b, lengths.shape[0], None, first, body))
    problem = "its pieces add up to {right}, but the axis has the size {left}. Check the inputs."
    b.require_at_most(x.shape[axis], _size(end), problem)
    return Packed(data, shapes)
