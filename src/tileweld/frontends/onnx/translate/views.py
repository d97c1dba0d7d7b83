"""Ops that rearrange elements by their positions alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....ir import ops
from ....ir.build.broadcasting import is_one
from ....ir.dtypes import DType
from ....ir.sizes import LARGEST, Expr, Size, ceil_div, exact_quotient, maximum, minimum, product, proves
from ...compose import movement
from ...compose.tensor import Tensor, concat
from ..operation import Operation
from ..values import Value
from .casts import moving
from .generators import require_sizes


def _reshape(op: Operation) -> Tensor:
    x, entries, zero_copies = op.input(0), op.sizes(1), not op.flag("allowzero")
    own = x.shape
    if entries.count(-1) > 1:
        op.fail(f"its shape {entries} has more than one -1")
    if op.builder.general and not all(proves(entry) for entry in entries if isinstance(entry, Expr)):
        return x.reshape(_settled(op, x, zero_copies))
    shape: list[Size | None] = []
    for axis, entry in enumerate(entries):
        if isinstance(entry, Expr):
            entry = _plain_size(op, entry, own[axis] if zero_copies and axis < x.rank else 0)
        elif entry == 0 and zero_copies:
            if axis >= x.rank:
                op.fail(f"the 0 at position {axis} of its shape copies a size, but its input has rank {x.rank}")
            entry = own[axis]
        shape.append(None if entry == -1 else entry)
    return x.reshape(shape)


def _settled(op: Operation, x: Tensor, zero_copies: bool) -> list[Size]:
    """The new shape, where the data decides which entry is 0 or -1."""
    entries, b = op.input(1).cast(DType.I64).reshape([None]), op.builder
    (rank,) = entries.shape
    assert isinstance(rank, int)
    if zero_copies:
        own = op.shape_tensors.tensor([*x.shape, *[-2] * rank][:rank], (rank,))
        entries = entries.equals(0).select(op.wrap(own), entries)
    rest = op.wrap(b.scalar(product(x.shape))) / -entries.reduce(ops.PRODUCT, [0])
    sizes = entries.equals(-1).select(rest, entries)
    problem = "its shape has the size {value}. Check the shapes of the inputs."
    return [b.measure(sizes.slice(0, axis, 1).node, problem) for axis in range(rank)]


def _plain_size(op: Operation, entry: Expr, instead_of_zero: Size) -> Size:
    """A symbolic entry of a Reshape's shape may turn out to be -1, or a 0 that stands for another size.

    Either changes what the operand means. An expression that covers both hides every equality of sizes, so only
    the general build has one.
    """
    b = op.builder
    problem = "an entry of its shape is negative, or is a 0 that copies a size. Check the shapes of the inputs."
    if proves(entry - 1) or exact_quotient(instead_of_zero, entry) is not None:
        b.assume_false(movement.is_negative(entry), problem)
    elif b.general:
        return b.named(entry + (1 - minimum(entry, 1)) * instead_of_zero)
    else:
        b.assume_false(minimum(maximum(minimum(instead_of_zero, 1) - entry, 0), 1), problem)
    return entry


def _flatten(op: Operation) -> Tensor:
    x, axis = op.input(0), op.integer("axis", 1)
    return movement.flatten(x, axis if axis == x.rank else op.axis(axis, x.rank))


def _squeeze(op: Operation) -> Tensor:
    x, axes = op.input(0), op.axes_operand(1, since=13)
    if axes:
        return x.squeeze({op.axis(axis, x.rank) for axis in axes})
    if axes is not None and 1 in x.shape:
        op.ambiguous("an empty list of axes")  # some engines take it for all axes, and others for none
    op.ask_for_values()
    problem = "it has no axes, so a size of 1 changes the rank of its result. Give it axes."
    return x.squeeze([axis for axis, size in enumerate(x.shape) if op.builder.decide(is_one(size), problem)])


def _unsqueeze(op: Operation) -> Tensor:
    x, axes = op.input(0), op.required_integers("axes") if op.opset < 13 else op.numbers(1)
    return x.unsqueeze(op.axes(axes, x.rank + len(axes)))


def _transpose(op: Operation) -> Tensor:
    x = op.input(0)
    return x.transpose(op.integers("perm", range(x.rank)[::-1]))


def _slice(op: Operation) -> Tensor:
    x = op.input(0)
    starts: list[Size] = [*op.required_integers("starts")] if op.opset < 10 else op.sizes(1)
    stops: list[Size] = [*op.required_integers("ends")] if op.opset < 10 else op.sizes(2)
    axes = op.axes_operand(3, since=10)
    axes = op.axes(range(len(starts)) if axes is None else axes, x.rank)
    steps = op.numbers(4) if op.opset >= 10 and op.has_input(4) else [1] * len(starts)
    if not len(starts) == len(stops) == len(axes) == len(steps):
        op.fail("its starts, ends, axes and steps differ in length")
    if 0 in steps:
        op.fail("it has a step of 0")
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        x = movement.strided_slice(x, axis, start, stop, step)
    return x


def _split(op: Operation) -> list[Tensor]:
    x, count = op.input(0), len(op.outputs)
    axis = op.axis(op.integer("axis", 0), x.rank)
    lengths: list[Size] = [*op.integers("split", ())] if op.opset < 13 else op.sizes(1) if op.has_input(1) else []
    if not lengths:
        extent, uneven = x.shape[axis], op.opset >= 18
        if uneven and op.integer("num_outputs", count) != count:
            op.fail(f"its attribute 'num_outputs' does not match its {count} outputs")
        each = ceil_div(extent, count) if uneven else extent // count
        lengths = [*[each] * (count - 1), extent - each * (count - 1) if uneven else each]
    if len(lengths) != count:
        op.fail(f"it has {len(lengths)} sizes for {count} outputs")
    return movement.split(x, axis, lengths)


def _concat(op: Operation) -> Tensor:
    parts = op.inputs()
    return concat(parts, op.axis(op.integer("axis"), parts[0].rank))


def _expand(op: Operation) -> Tensor:
    x = op.input(0)
    return x.broadcast(op.builder.broadcast_shapes(x.shape, require_sizes(op, op.sizes(1))))


def _tile(op: Operation) -> Tensor:
    x, repeats = op.input(0), require_sizes(op, op.sizes(1))
    if len(repeats) != x.rank:
        op.fail(f"it has {len(repeats)} repeats for an input of rank {x.rank}")
    return movement.tile(x, repeats)


def _spread(amounts: list[Size], axes: list[int], rank: int) -> list[Size]:
    """An amount for every axis: 0 for those not listed."""
    return [amounts[axes.index(axis)] if axis in axes else 0 for axis in range(rank)]


def _pad(op: Operation) -> Tensor:
    x, mode = op.input(0), op.choice("mode", ("constant", "edge", "reflect", "wrap"))
    pads: list[Size] = [*op.required_integers("pads")] if op.opset < 11 else op.sizes(1)
    fill = x.constant(op.real("value", 0)) if op.opset < 11 else op.scalar(2, [x.dtype])
    axes = op.axes(op.numbers(3) if op.has_input(3) else range(x.rank), x.rank)
    if len(pads) != 2 * len(axes):
        op.fail(f"it has {len(pads)} pads for {len(axes)} axes, but needs two for each")
    if any(isinstance(amount, int) and abs(amount) > LARGEST for amount in pads):
        op.fail(f"its pads {pads} are too large for any memory")
    before, after = _spread(pads[: len(axes)], axes, x.rank), _spread(pads[len(axes) :], axes, x.rank)
    if mode == "constant":
        return movement.pad(x, before, after, fill)
    for axis in axes:
        x = movement.pad_from_inside(x, axis, before[axis], after[axis], mode)
    return x


def _center_crop_pad(op: Operation) -> Tensor:
    x, targets = op.input(0), require_sizes(op, op.sizes(1))
    axes = op.axes(op.integers("axes", range(x.rank)), x.rank)
    if len(targets) != len(axes):
        op.fail(f"it has {len(targets)} sizes for {len(axes)} axes")
    growth = _spread([target - x.shape[axis] for axis, target in zip(axes, targets, strict=True)], axes, x.rank)
    before = [maximum(amount, 0) // 2 - maximum(-amount, 0) // 2 for amount in growth]
    return movement.pad(x, before, [amount - first for amount, first in zip(growth, before, strict=True)])


def _depth_to_space(op: Operation) -> Tensor:
    x, block = op.input(0, ranks=[4]), op.positive("blocksize")
    batch, channels, height, width = x.shape
    depth = op.divided(channels, block * block)
    if op.choice("mode", ("DCR", "CRD")) == "DCR":
        blocks = x.reshape([batch, block, block, depth, height, width]).transpose([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.reshape([batch, depth, block, block, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return blocks.reshape([batch, depth, height * block, width * block])


def _space_to_depth(op: Operation) -> Tensor:
    x, block = op.input(0, ranks=[4]), op.positive("blocksize")
    batch, channels, height, width = x.shape
    rows, columns = op.divided(height, block), op.divided(width, block)
    order = [0, 3, 5, 1, 2, 4] if op.choice("mode", ("DCR", "CRD")) == "DCR" else [0, 1, 3, 5, 2, 4]
    blocks = x.reshape([batch, channels, rows, block, columns, block]).transpose(order)
    return blocks.reshape([batch, channels * block * block, rows, columns])


OPS: dict[str, Callable[[Operation], Tensor | Value | list[Tensor]]] = {
    "Reshape": partial(moving, _reshape, [0]),
    "Flatten": partial(moving, _flatten, [0]),
    "Squeeze": partial(moving, _squeeze, [0]),
    "Unsqueeze": partial(moving, _unsqueeze, [0]),
    "Transpose": partial(moving, _transpose, [0]),
    "Slice": _slice,
    "Split": _split,
    "Concat": _concat,
    "Expand": _expand,
    "Tile": _tile,
    "Pad": partial(moving, _pad, [0, 2]),
    "CenterCropPad": _center_crop_pad,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
LIMITS = {
    "Squeeze": "An empty list of axes on a tensor that has a size of 1, which engines read in different ways",
}
