"""Sequences and optionals. A sequence is a list of nodes for as long as its length is known, and costs nothing."""

from __future__ import annotations

from collections.abc import Callable

from ....errors import UnsupportedError
from ....ir.build.builder import Builder
from ....ir.dtypes import DType
from ....ir.graph import Node
from ....ir.program import SHAPE_COLUMNS, Form
from ....ir.sizes import Expr, Size, ceil_div, minimum
from ...compose import movement, sequences
from ...compose.tensor import Tensor, concat
from ..operation import Operation
from ..values import ABSENT, Composite, Value

_POSITIONS = (DType.I32, DType.I64)
_MOST_LISTED = 256  # pieces of a split; more are cut by a loop


def is_sequence(value: Value) -> bool:
    return isinstance(value, Composite) and value.form in (Form.LIST, Form.PACKED)


def _require_rank(b: Builder, ranks: set[int | None]) -> int | None:
    known = {rank for rank in ranks if rank is not None}
    if len(known) > 1 or max(known, default=0) >= SHAPE_COLUMNS:
        raise UnsupportedError(
            f"{b.origin}: a sequence whose length depends on data needs tensors of one rank, below {SHAPE_COLUMNS}."
        )
    return max(known, default=None)


def packed(b: Builder, sequence: Value) -> Composite:
    assert isinstance(sequence, Composite)
    if sequence.form is Form.PACKED:
        return sequence
    dtype, rank = DType.of(sequence.dtype), _require_rank(b, {x.rank for x in sequence.parts})
    assert dtype
    return _of(sequences.pack(b, dtype, [Tensor(b, x) for x in sequence.parts]), rank)


def _of(parts: sequences.Packed, rank: int | None) -> Composite:
    return Composite(Form.PACKED, (parts.data.node, parts.shapes.node), parts.data.dtype.numpy, rank)


def _listed(dtype: DType, tensors: list[Tensor]) -> Composite:
    return Composite(Form.LIST, tuple(x.node for x in tensors), dtype.numpy)


def _sequence(op: Operation) -> Composite:
    value = op.value(0)
    return value if isinstance(value, Composite) and is_sequence(value) else op.refuse(0)


def _unpacked(op: Operation, sequence: Composite) -> tuple[sequences.Packed, int]:
    """For an op that reads a tensor of it."""
    sequence = packed(op.builder, sequence)
    if sequence.rank is None:
        op.unsupported("reading a sequence that starts empty, in the loop that fills it")
    return sequences.Packed(*map(op.wrap, sequence.parts)), sequence.rank


def _fixed(op: Operation, sequence: Composite, position: Tensor, spare: int = 0) -> int | None:
    """The position from the start, if it and the length are known."""
    known = op.known_scalar(position)
    if sequence.form is not Form.LIST or known is None or isinstance(known, Expr):
        return None
    if not -len(sequence.parts) <= known < len(sequence.parts) + spare:
        op.fail(f"the position {known} is outside a sequence of {len(sequence.parts)} tensors", "Check the inputs.")
    return int(known) + (known < 0) * len(sequence.parts)


def _at(op: Operation) -> Node:
    sequence, position = _sequence(op), op.input(1, _POSITIONS).reshape([])
    if (index := _fixed(op, sequence, position)) is not None:
        return sequence.parts[index]
    parts, rank = _unpacked(op, sequence)
    return sequences.at(parts, position, rank).node


def _insert(op: Operation) -> Composite:
    sequence, position = _sequence(op), op.scalar(2, _POSITIONS)
    x = op.input(1, [dtype for dtype in DType if dtype.numpy == sequence.dtype])
    index = _fixed(op, sequence, position, 1) if position else len(sequence.parts)
    if sequence.form is Form.LIST and index is not None:
        return sequence.with_parts((*sequence.parts[:index], x.node, *sequence.parts[index:]))
    sequence = packed(op.builder, sequence)
    rank, parts = _require_rank(op.builder, {sequence.rank, x.rank}), sequences.Packed(*map(op.wrap, sequence.parts))
    return _of(sequences.inserted(parts, x, position) if position else sequences.appended(parts, x), rank)


def _erase(op: Operation) -> Composite:
    sequence = _sequence(op)
    position = op.scalar(1, _POSITIONS) or op.wrap(op.builder.scalar(-1))
    if (index := _fixed(op, sequence, position)) is not None:
        return sequence.with_parts((*sequence.parts[:index], *sequence.parts[index + 1 :]))
    parts, rank = _unpacked(op, sequence)
    return _of(sequences.erased(parts, position, rank), rank)


def _length(op: Operation) -> Node:
    sequence = _sequence(op)
    return op.builder.scalar(len(sequence.parts) if sequence.form is Form.LIST else sequence.parts[1].shape[0])


def _concat(op: Operation) -> Tensor:
    sequence, new_axis = _sequence(op), op.flag("new_axis")
    if sequence.form is Form.PACKED:
        parts, rank = _unpacked(op, sequence)
        return sequences.joined(parts, rank, op.axis(op.integer("axis"), rank + new_axis), new_axis)
    if not sequence.parts:
        op.fail("its sequence is empty")
    axis = op.axis(op.integer("axis"), sequence.parts[0].rank + new_axis)
    if len({x.rank for x in sequence.parts}) > 1:
        op.fail("the tensors of its sequence differ in rank")
    return concat([op.wrap(x).unsqueeze([axis] * new_axis) for x in sequence.parts], axis)


def _split(op: Operation) -> Composite:
    b, x, given = op.builder, op.input(0), op.optional(1, _POSITIONS)
    axis, keep_axis = op.axis(op.integer("axis", 0), x.rank), op.flag("keepdims", True) or given is not None
    extent = x.shape[axis]
    if given and given.rank:
        count, lengths = given.shape[0], given.cast(DType.I64)
        fixed = isinstance(count, int) and count <= _MOST_LISTED
        sizes = op.sizes(1) if fixed else []
    else:
        each: Size = op.sizes(1)[0] if given else 1
        b.require_at_most(1, each, "its pieces would have the size {right}. Check the inputs.")
        count = ceil_div(extent, each)
        lengths = op.wrap(b.iota([count], lambda i: minimum(each, extent - i * each)))
        fixed = isinstance(count, int) and count <= _MOST_LISTED
        sizes = [minimum(each, extent - i * each) for i in range(count)] if fixed and isinstance(count, int) else []
    if fixed:
        return _listed(x.dtype, [p if keep_axis else p.squeeze([axis]) for p in movement.split(x, axis, sizes)])
    return _of(sequences.split(x, axis, lengths, keep_axis), _require_rank(b, {x.rank - (not keep_axis)}))


def _present(op: Operation) -> Value | None:
    value = op.value(0) if op.has_input(0) else ABSENT
    if isinstance(value, Composite) and value.form is Form.OBJECT:
        op.refuse(0)  # only the fallback can look into it
    return None if isinstance(value, Composite) and value.form is Form.ABSENT else value


def _optional(op: Operation) -> Value:
    op.ignore("type")
    return op.value(0) if op.has_input(0) else ABSENT


OPS: dict[str, Callable[[Operation], Tensor | Value]] = {
    "SequenceEmpty": lambda op: _listed(op.dtype("dtype", DType.F32), []),
    "SequenceConstruct": lambda op: _listed(op.input(0).dtype, op.inputs()),
    "SequenceAt": _at,
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SequenceLength": _length,
    "ConcatFromSequence": _concat,
    "SplitToSequence": _split,
    "Optional": _optional,
    "OptionalHasElement": lambda op: op.builder.constant(_present(op) is not None),
    "OptionalGetElement": lambda op: _present(op) or op.fail("its optional is empty"),
}
LIMITS = {
    "SequenceInsert": "In a sequence whose length depends on data: tensors of several ranks, or of over 8 axes",
    "SequenceAt": "Reading a sequence that starts empty, in the loop that fills it",
}
