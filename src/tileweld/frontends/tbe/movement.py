"""Translates the ops that only move elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...ir.sizes import LARGEST, Size, ceil_div, maximum
from ..compose import movement
from ..compose.tensor import Tensor, concat
from .document import Item
from .operation import Operation


def _reshape(op: Operation) -> Tensor:
    x, _ = op.inputs(2)
    shape = [None if size == -1 else size for size in op.sizes(1)]
    if shape.count(None) > 1:
        op.entry.item.fail("its shape has more than one -1.")
    return x.reshape(shape)


def _broadcast(op: Operation) -> Tensor:
    x, _ = op.inputs(2)
    for size in op.sizes(1):
        op.builder.require_at_most(0, size, "the new shape has the size {right}. Check the shape.")
    return x.broadcast(op.sizes(1))


def _transpose(op: Operation) -> Tensor:
    op.expect(1, optional=1)
    x = op.input(0)
    return x.transpose(op.axes(op.numbers(1) if op.has(1) else op.attribute(0, "perm"), x.rank))


def _slice(op: Operation) -> Tensor:
    x, _, _ = op.inputs(3)
    whole = op.vectors.get(x.node)
    for axis, (start, length) in enumerate(zip(op.sizes(1, x.rank), op.sizes(2, x.rank), strict=True)):
        length = x.shape[axis] - start if length == -1 else length
        for low, high in (0, start), (0, length), (start + length, x.shape[axis]):
            op.builder.require_at_most(low, high, f"the slice leaves axis {axis}. Check its start and its size.")
        x = x.slice(axis, start, length)
        if whole is not None and isinstance(start, int) and isinstance(length, int):
            return op.vector(whole[start : start + length])
    return x


def _strided_slice(op: Operation) -> Tensor:
    x, _, _, _ = op.inputs(4)
    names = "begin", "end", "ellipsis", "new_axis", "shrink_axis"
    begin, end, *others = (
        op.attribute(position, f"{name}_mask", default=0).of(int) for position, name in enumerate(names)
    )
    if any(others):
        op.entry.item.unsupported("of its masks, only begin_mask and end_mask may be set. Use a Reshape for the rest.")
    if len(steps := op.numbers(3).integers()) > x.rank or 0 in steps:
        op.numbers(3).fail("there has to be at most one step for each axis, and none may be 0.")
    for axis, (start, stop, step) in enumerate(
        zip(op.sizes(1, len(steps)), op.sizes(2, len(steps)), steps, strict=True)
    ):
        far = 2 * LARGEST if step > 0 else -2 * LARGEST
        x = movement.strided_slice(
            x, axis, -far if begin >> axis & 1 else start, far if end >> axis & 1 else stop, step
        )
    return x


def _pad(op: Operation) -> Tensor:
    x, fill = op.input(0), None
    borders: Sequence[Size]
    if op.entry.type == "PadD":
        op.expect(1)
        borders = [size for pair in op.attribute(0, "paddings").items() for size in pair.integers()]
        if len(borders) != 2 * x.rank:
            op.attribute(0, "paddings").fail("it needs a pair for each axis.")
    else:
        op.expect(2, optional=1)
        if op.attribute(0, "mode", default="constant").value != "constant":
            op.attribute(0, "mode").unsupported("only constant padding is supported.")
        borders, fill = op.sizes(1, 2 * x.rank), op.input(2).cast(x.dtype).reshape([]) if op.has(2) else None
    return movement.pad(x, borders[::2], borders[1::2], fill)


def _concat(op: Operation) -> Tensor:
    parts = op.inputs()
    axis = op.axis(op.attribute(0, "axis", "concat_dim"), parts[0].rank)
    of_sizes = all(part.rank == 1 for part in parts) and any(part.node in op.vectors for part in parts)
    if of_sizes and None not in (vectors := [op.known(part) for part in parts]):
        return op.vector([size for vector in vectors for size in vector or ()])
    return concat(parts, axis)


def _pack(op: Operation) -> Tensor:
    parts = op.inputs()
    axis = op.axis(op.attribute(0, "axis", default=0), min(part.rank for part in parts) + 1)
    return concat([part.unsqueeze([axis]) for part in parts], axis)


def _split(op: Operation) -> list[Tensor]:
    (x,), count = op.inputs(1), len(op.entry.outputs)
    axis = op.axis(op.attribute(0, "axis", "split_dim"), x.rank)
    return movement.split(x, axis, [x.shape[axis] // count] * count)


def _gather(op: Operation) -> Tensor:
    x, indices, _ = op.inputs(3)
    axis = op.numbers(2, 1)
    return x.take(indices, op.axis(Item(axis.value[0], axis.path), x.rank))


def _gather_elements(op: Operation) -> Tensor:
    x, indices = op.inputs(2)
    axis = op.axis(op.attribute(0, "dim", default=0), x.rank)
    if x.rank != indices.rank:
        op.entry.item.fail("its inputs have to be of one rank.")
    for other in set(range(x.rank)) - {axis}:
        problem = f"the indices are longer than the data on axis {other}. Check the shapes of the inputs."
        op.builder.require_at_most(indices.shape[other], x.shape[other], problem)
    return x.gather(indices.shape, lambda *i: (*i[:axis], indices, *i[axis + 1 :]))


def _gather_nd(op: Operation) -> Tensor:
    x, indices = op.inputs(2)
    if not indices.rank or not isinstance(depth := indices.shape[-1], int) or depth > x.rank:
        op.entry.item.fail("the last size of its indices has to be fixed, and at most the rank of its data.")
    last, shape = indices.rank - 1, (*indices.shape[:-1], *x.shape[depth:])
    entries = [indices.slice(last, k, 1).view(shape, lambda *i: (*i[:last], 0)) for k in range(depth)]
    return x.gather(shape, lambda *i: (*entries, *i[last:]))


def _range(op: Operation) -> Tensor:
    op.expect(3)
    (start,), (limit,), (step,) = op.sizes(0, 1), op.sizes(1, 1), op.numbers(2, 1).integers()
    if step == 0:
        op.numbers(2).fail("the step is 0.")
    count = maximum(ceil_div(limit - start if step > 0 else start - limit, abs(step)), 0)
    return Tensor(op.builder, op.builder.iota([count], lambda i: start + i * step, op.dtype))


MOVEMENT: dict[str, Callable[[Operation], Tensor | list[Tensor]]] = {
    "Shape": lambda op: op.vector(op.inputs(1)[0].shape or (1,)),
    "TransData": lambda op: op.inputs(1)[0],  # its descriptors say it all
    "Reshape": _reshape,
    "BroadcastTo": _broadcast,
    **dict.fromkeys(("Transpose", "TransposeD"), _transpose),
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    **dict.fromkeys(("PadD", "PadV3"), _pad),
    "ConcatD": _concat,
    "Pack": _pack,
    **dict.fromkeys(("Split", "SplitD"), _split),
    "GatherV2": _gather,
    "GatherElements": _gather_elements,
    "GatherNd": _gather_nd,
    "Range": _range,
}
