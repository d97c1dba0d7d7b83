"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....errors import UnsupportedError
from ....ir.build.builder import Builder
from ....ir.build.control import Iteration, RanksDiffer, branch, loop
from ....ir.dtypes import DType
from ....ir.graph import Node
from ....ir.nests import typical
from ....ir.program import Form
from ....ir.sizes import LARGEST, Expr, Size, maximum, minimum
from ...compose import sequences
from ...compose.tensor import Tensor
from ..operation import Operation
from ..source import Body
from ..values import Composite, Value, parts_of, rebuilt
from .sequences import is_sequence, packed


class _FormsDiffer(UnsupportedError):
    """A value would be carried by other tensors, depending on data."""


def _all_parts(values: Sequence[Value]) -> list[Node]:
    return [part for value in values for part in parts_of(value)]


def _common(op: Operation, first: Value, second: Value) -> Value:
    """One of the two, which says all that either does about its form."""
    if not isinstance(first, Composite) and not isinstance(second, Composite):
        return first
    if isinstance(first, Composite) and isinstance(second, Composite):
        same = (first.form, len(first.parts), first.dtype) == (second.form, len(second.parts), second.dtype)
        if same and first.labels == second.labels and len({first.rank, second.rank} - {None}) < 2:
            return second if first.rank is None else first
    raise _FormsDiffer(f"{op.builder.origin}: tileweld does not support a value whose kind or rank depends on data.")


def _if(op: Operation) -> list[Value]:
    b, bodies = op.builder, (op.body("then_branch"), op.body("else_branch"))
    if any(len(body.outputs) != len(op.outputs) for body in bodies):
        op.fail(f"a branch must have {len(op.outputs)} outputs")
    condition = op.input(0, [DType.BOOL])
    condition = condition.squeeze(range(condition.rank))
    known = op.known_scalar(condition)
    if known is not None and not isinstance(known, Expr):
        return op.run(bodies[not known], b, [])

    def both(pack: bool) -> list[Value]:
        likes: list[Value] = []

        def side(body: Body, child: Builder) -> list[Node]:
            values = [packed(child, x) if pack and is_sequence(x) else x for x in op.run(body, child, [])]
            likes[:] = [_common(op, *pair) for pair in zip(likes or values, values, strict=True)]
            return _all_parts(values)

        parts = branch(b, condition.node, lambda child: side(bodies[0], child), lambda child: side(bodies[1], child))
        return rebuilt(likes, parts)

    try:
        try:
            return both(pack=False)
        except _FormsDiffer:
            return both(pack=True)
    except (RanksDiffer, _FormsDiffer):
        if known is None or not (b.general or b.can_fix(known)):
            op.ask_for_values(condition)
            raise
    # As when an exporter squeezes an axis only if its size is 1. The rare side gets a build of its own.
    usual = typical(known + 1) - 1
    is_rare = b.decide(1 - known if usual else known, "the rank of its result depends on a size.")
    return op.run(bodies[bool(usual) == is_rare], b, [])


def _trip_count(op: Operation) -> Size | None:
    if (count := op.scalar(0, [DType.I64])) is None:
        return None
    known = op.known_scalar(count)
    if known is None:
        return op.builder.measure(count.at_least(0).at_most(LARGEST).node, "its trip count is {value}.")
    return maximum(known, 0) if isinstance(known, Expr) else minimum(maximum(int(known), 0), LARGEST)


def _carry(
    op: Operation,
    b: Builder,
    count: Size | None,
    condition: Node | None,
    initial: Sequence[Value],
    step: Callable[[Builder, Tensor, list[Value]], tuple[Node | None, Sequence[Value], Sequence[Value]]],
) -> list[Value]:
    """`loop` for any values. `step` gives the condition, the next values and the slices."""
    likes = [packed(b, x) if is_sequence(x) else x for x in initial]

    def body(child: Builder, number: Node, carried: Sequence[Node]) -> Iteration:
        goes_on, values, slices = step(child, Tensor(child, number), rebuilt(likes, list(carried)))
        values = [packed(child, x) if is_sequence(x) else x for x in values]
        likes[:] = [_common(op, *pair) for pair in zip(likes, values, strict=True)]
        if any(isinstance(x, Composite) for x in slices):
            op.unsupported("stacking values that are not plain tensors")
        return Iteration(goes_on, _all_parts(values), _all_parts(slices))

    first = _all_parts(likes)
    results = loop(b, count, condition, first, body)
    return [*rebuilt(likes, results[: len(first)]), *results[len(first) :]]


def _loop(op: Operation) -> list[Value]:
    body, count, condition = op.body("body"), _trip_count(op), op.scalar(1, [DType.BOOL])
    initial = op.values(2)
    if len(body.outputs) < 1 + len(initial):
        op.fail(f"its body must give a condition and {len(initial)} carried values")

    def step(b: Builder, number: Tensor, carried: list[Value]) -> tuple[Node | None, list[Value], list[Value]]:
        # With no condition the loop goes on regardless, but the body still sees what it last gave.
        flag, carried = (b.constant(True), carried) if condition else (carried[0], carried[1:])
        goes_on, *values = op.run(body, b, [number.node, flag, *carried])
        if isinstance(goes_on, Composite) or goes_on.dtype is not DType.BOOL:
            op.fail("the first output of its body must be a bool tensor")
        goes_on, kept = b.reshape(goes_on, ()), values[: len(initial)]
        return (
            (goes_on, kept, values[len(initial) :]) if condition else (None, [goes_on, *kept], values[len(initial) :])
        )

    b = op.builder
    if condition:
        return _carry(op, b, count, condition.node, initial, step)
    return _carry(op, b, count, None, [b.constant(True), *initial], step)[1:]


def _flipped(x: Tensor, axis: int, flip: int) -> Tensor:
    return x.slice(axis, x.shape[axis] - 1, x.shape[axis], -1) if flip else x


def _listed(op: Operation, name: str, count: int) -> list[int]:
    if len(values := op.integers(name, [0] * count)) != count:
        op.fail(f"its attribute {name!r} must have {count} entries")
    return values


def _scan_once(op: Operation, b: Builder, states: Sequence[Value], scanned: Sequence[Tensor]) -> list[Value]:
    """Along the first axes, forwards."""
    length = scanned[0].shape[0]
    for x in scanned[1:]:
        length = b.require_equal(length, x.shape[0], "it scans axes of the sizes {left} and {right}. Check the inputs.")

    def step(child: Builder, number: Tensor, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        rows = [child.take(child.capture(x.node), number.node, 0) for x in scanned]
        values = op.run(op.body("body"), child, [*carried, *rows])
        return None, values[: len(states)], values[len(states) :]

    return _carry(op, b, length, None, states, step)


def _scan(op: Operation) -> list[Value]:
    first, count = int(op.opset < 9), op.positive("num_scan_inputs")
    operands = op.values(first)
    kept = len(operands) - count
    made = len(op.body("body").outputs) - kept
    if kept < 0 or made < 0:
        op.fail(f"it has {len(operands)} operands for {count} scanned inputs, or its body gives too few outputs")
    scanned = [op.input(first + kept + number, ranks=range(1 + first, 64)) for number in range(count)]
    if first:
        return _batched_scan(op, [op.input(1 + number, ranks=range(1, 64)) for number in range(kept)], scanned)
    axes = [op.axis(axis, x.rank) for axis, x in zip(_listed(op, "scan_input_axes", count), scanned, strict=True)]
    scanned = [
        _flipped(x.transpose([axis, *(a for a in range(x.rank) if a != axis)]), 0, flip)
        for x, axis, flip in zip(scanned, axes, _listed(op, "scan_input_directions", count), strict=True)
    ]
    results = _scan_once(op, op.builder, operands[:kept], scanned)
    places = zip(_listed(op, "scan_output_axes", made), _listed(op, "scan_output_directions", made), strict=True)
    for number, (axis, flip) in enumerate(places, kept):
        stack = _flipped(op.wrap(parts_of(results[number])[0]), 0, flip)
        axis = op.axis(axis, stack.rank)
        results[number] = stack.transpose([*range(1, axis + 1), 0, *range(axis + 1, stack.rank)]).node
    return results


def _batched_scan(op: Operation, states: list[Tensor], scanned: list[Tensor]) -> list[Value]:
    """Opset 8 has a batch on the first axis."""
    if op.has_input(0):
        op.unsupported("sequence lengths in a Scan of opset 8")
    flips = _listed(op, "directions", len(scanned))
    tensors = [*states, *(_flipped(x, 1, flip) for x, flip in zip(scanned, flips, strict=True))]

    def step(b: Builder, number: Tensor, _: list[Value]) -> tuple[None, list[Value], list[Value]]:
        rows = [b.take(b.capture(x.node), number.node, 0) for x in tensors]
        return None, [], _scan_once(op, b, rows[: len(states)], [Tensor(b, x) for x in rows[len(states) :]])

    return _carry(op, op.builder, scanned[0].shape[0], None, [], step)


def _sequence_map(op: Operation) -> list[Value]:
    b, body, operands = op.builder, op.body("body"), op.values(0)
    if not operands or not is_sequence(operands[0]):
        op.refuse(0)
    mapped = [x for x in operands if isinstance(x, Composite)]
    if not all(map(is_sequence, mapped)):
        op.unsupported("further inputs that are neither tensors nor sequences")

    def outputs(builder: Builder, inputs: list[Value]) -> list[Node]:
        values = op.run(body, builder, inputs)
        if any(isinstance(x, Composite) for x in values):
            op.unsupported("a sequence of values that are not plain tensors")
        return _all_parts(values)

    if all(x.form is Form.LIST and len(x.parts) == len(mapped[0].parts) > 0 for x in mapped):
        rows = ([x.parts[n] if isinstance(x, Composite) else x for x in operands] for n in range(len(mapped[0].parts)))
        columns = zip(*(outputs(b, list(row)) for row in rows), strict=True)
        return [Composite(Form.LIST, column, column[0].dtype.numpy) for column in columns]
    operands = [packed(b, x) if isinstance(x, Composite) else x for x in operands]
    lengths = [b.shape(x.parts[1])[0] for x in operands if isinstance(x, Composite)]
    for length in lengths[1:]:
        b.require_equal(lengths[0], length, "its sequences have {left} and {right} tensors. Check the inputs.")

    def apply(child: Builder, number: Tensor) -> list[Node]:
        def item(x: Value) -> Node:
            if not isinstance(x, Composite):
                return child.capture(x)
            data, shapes = (Tensor(child, child.capture(part)) for part in x.parts)
            return sequences.at(sequences.Packed(data, shapes), number, x.rank or 0).node

        return outputs(child, list(map(item, operands)))

    def step(child: Builder, number: Tensor, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        grown: list[Value] = []
        for old, new in zip(carried, apply(child, number), strict=True):
            assert isinstance(old, Composite)
            more = sequences.appended(sequences.Packed(*(Tensor(child, x) for x in old.parts)), Tensor(child, new))
            grown.append(Composite(Form.PACKED, tuple(x.node for x in more), old.dtype, new.rank))
        return None, grown, []

    trial = b.child()  # only to learn the types of the results
    kinds = apply(trial, Tensor(trial, trial.input("iteration", DType.I64, ())))
    return _carry(op, b, lengths[0], None, [Composite(Form.LIST, (), x.dtype.numpy) for x in kinds], step)


OPS: dict[str, Callable[[Operation], list[Value]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
LIMITS = {
    "Loop, Scan": "Stacking sequences, optionals or tensors of the small types",
    "Scan": "`sequence_lens`, in opset 8",
}
