"""Ops that pick elements by their values."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....ir.dtypes import FLOATS, NUMBERS, DType
from ....ir.sizes import LARGEST, Size
from ...compose.masks import compress, nonzero
from ...compose.sorting import sort, suppress_overlaps, unique
from ...compose.tensor import Tensor, concat
from ..operation import Operation
from .indexing import INDICES


def _top_k(op: Operation) -> Sequence[Tensor]:
    x, counts = op.input(0, NUMBERS), [op.integer("k")] if op.opset < 10 else op.sizes(1)
    if len(counts) != 1:
        op.fail(f"its k has {len(counts)} elements, but must have one")
    if op.opset >= 11:
        op.ignore("sorted")  # without it, any order is right
    return sort(x, op.axis(op.integer("axis", -1), x.rank), op.opset < 11 or op.flag("largest", True), counts[0])


def _along_axis(op: Operation) -> tuple[Tensor, int]:
    """The first input, which is flattened unless there is an axis."""
    x = op.input(0)
    return (x, op.axis(op.integer("axis"), x.rank)) if op.has("axis") else (x.reshape([None]), 0)


def _unique(op: Operation) -> Sequence[Tensor]:
    return unique(*_along_axis(op), op.flag("sorted", True))


def _compress(op: Operation) -> Tensor:
    x, axis = _along_axis(op)
    return compress(x, op.input(1, [DType.BOOL], [1]), axis)


def _non_max_suppression(op: Operation) -> Tensor:
    boxes, scores = op.input(0, FLOATS, [3]), op.input(1, FLOATS, [3])
    boxes.require_shape([*boxes.shape[:2], 4])
    if op.flag("center_point_box"):
        centres, reach = boxes.slice(2, 0, 2), boxes.slice(2, 2, 2) * 0.5
        boxes = concat([centres - reach, centres + reach], 2)
    most: Size = 0
    if limit := op.scalar(2, INDICES):
        clamped = limit.cast(DType.I64).at_least(0).at_most(LARGEST)
        most = op.builder.measure(clamped.node, "it cannot take {value} boxes. Check the inputs.")
    return suppress_overlaps(boxes, scores, most, op.scalar(3, FLOATS) or scores.constant(0), op.scalar(4, FLOATS))


OPS: dict[str, Callable[[Operation], Tensor | Sequence[Tensor]]] = {
    "Compress": _compress,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": lambda op: nonzero(op.input(0)),
    "TopK": _top_k,
    "Unique": _unique,
}
