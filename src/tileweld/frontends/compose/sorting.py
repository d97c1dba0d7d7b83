"""Sorts and searches. Every sort is stable, takes NaN to be the largest number, and the two zeros to be equal."""

from __future__ import annotations

from typing import NamedTuple

from ...ir.dtypes import DType
from ...ir.sizes import Size, minimum, product
from .routines import around, counted, entries, routine, workers
from .tensor import Tensor

_SPARE_CANDIDATES = 8  # with room for 2k and these, a row of n elements takes O(n log k) steps at worst


class Groups(NamedTuple):
    """Of equal slices."""

    values: Tensor
    firsts: Tensor  # the index of each group's first slice
    inverse: Tensor  # the group of each slice
    counts: Tensor


def sort(x: Tensor, axis: int, descending: bool = False, k: Size | None = None) -> tuple[Tensor, Tensor]:
    """The first k elements, or all of them, and their indices."""
    b, wide = x.builder, x.widened()
    if k is not None:
        problem = "it is asked for {left} elements of an axis that has {right}. Check the inputs."
        b.require_at_most(0, k, "it is asked for {right} elements. Check the inputs.")
        b.require_at_most(k, x.shape[axis], problem)
    outer, length, inner = around(x.shape, axis)
    k = length if k is None else k
    shape, room = (*x.shape[:axis], k, *x.shape[axis + 1 :]), minimum(length, 2 * k + _SPARE_CANDIDATES)
    results = [(wide.dtype, shape), (DType.I64, shape), entries(workers(outer * inner), room)]
    values, indices, _ = routine(
        b, "sort", wide.dtype, [wide], results, (outer, length, inner, k, int(descending), room)
    )
    return values.cast(x.dtype), indices


def unique(x: Tensor, axis: int, ordered: bool = True) -> Groups:
    """Of the slices along an axis: in ascending order, or else in that of their first appearance."""
    others = [other for other in range(x.rank) if other != axis]
    rows, matrix = x.shape[axis], x.widened().transpose([axis, *others])
    results = [(DType.I64, ()), *[(DType.I64, (rows,))] * 3, entries(rows)]
    sizes = (rows, product(matrix.shape[1:]), int(ordered))
    number, firsts, inverse, counts, _ = routine(x.builder, "unique", matrix.dtype, [matrix], results, sizes)
    firsts, counts = (each.slice(0, 0, counted(number)) for each in (firsts, counts))
    return Groups(x.take(firsts, axis), firsts, inverse, counts)


def search_sorted(rows: Tensor, values: Tensor, left: bool = False, nan_last: bool = False) -> Tensor:
    """NumPy's `searchsorted`, along the last axis. The other sizes are equal."""
    values.require_shape([*rows.shape[:-1], values.shape[-1]])
    rows, values = rows.widened(), values.widened()
    sizes = (product(rows.shape[:-1]), rows.shape[-1], values.shape[-1], int(left), int(nan_last))
    return routine(rows.builder, "search", rows.dtype, [rows, values], [(DType.I64, values.shape)], sizes)[0]


def suppress_overlaps(corners: Tensor, scores: Tensor, most: Size, share: Tensor, floor: Tensor | None) -> Tensor:
    """Non-maximum suppression of [images, boxes, 4] by [images, classes, boxes], as rows of image, class and box.

    A box goes if its intersection with a better one is above a share of their union, or its score is not above a floor.
    """
    images, classes, boxes = scores.shape
    corners.require_shape([images, boxes, 4])
    items, most = images * classes * minimum(boxes, 1), minimum(most, boxes)
    operands = [x.cast(DType.F32) for x in (corners, scores, share, floor or share)]
    results = [(DType.I64, ()), (DType.I64, (items * most, 3)), (DType.I64, (items,)), entries(workers(items), boxes)]
    sizes = (images, classes, boxes, most, int(floor is not None))
    fault = "its threshold for overlaps is not between 0 and 1. Check the inputs."
    number, taken, _, _ = routine(scores.builder, "suppress", DType.F32, operands, results, sizes, [fault])
    return taken.slice(0, 0, counted(number))
