"""Ops that write elements to the places that indices, or windows, name."""

from __future__ import annotations

import math
from collections.abc import Callable

from ....ir import ops
from ....ir.build.windows import Slide
from ....ir.dtypes import DType
from ....ir.sizes import Expr, Size
from ...compose.scatter import fold_windows, scatter_elements, scatter_mean, scatter_slices
from ...compose.tensor import Tensor
from ..operation import Operation
from .generators import require_sizes
from .indexing import INDICES
from .windows import per_axis

_SOME_AXES = range(1, 64)
_REDUCTIONS = {"none": None, "add": ops.SUM, "mul": ops.PRODUCT, "max": ops.MAXIMUM, "min": ops.MINIMUM}
_FIRST_OPSETS = {"none": 0, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}


def _reduced(op: Operation, x: Tensor, scatter: Callable[[Tensor, Tensor, ops.Reduction | None], Tensor]) -> Tensor:
    updates = op.input(2, [x.dtype])
    name = op.choice("reduction", [name for name, first in _FIRST_OPSETS.items() if op.opset >= first])
    if name != "mean":
        return scatter(x, updates, _REDUCTIONS[name])
    if x.dtype is DType.BOOL:
        op.fail("it cannot take the mean of bools", "Cast them first.")
    return scatter_mean(x, updates, lambda data, terms: scatter(data, terms, ops.SUM))


def _scatter_nd(op: Operation) -> Tensor:
    x, indices = op.input(0, ranks=_SOME_AXES), op.input(1, INDICES, _SOME_AXES)
    depth = x.rank + indices.rank - 1 - op.input(2).rank
    if not 0 <= depth <= x.rank or not (isinstance(indices.shape[-1], Expr) or indices.shape[-1] == depth):
        op.fail(f"indices of the shape {list(indices.shape)} do not fit the ranks of its data and updates")
    indices.require_shape([*indices.shape[:-1], depth])
    indices = indices.slice(indices.rank - 1, 0, depth)
    return _reduced(op, x, lambda data, updates, how: scatter_slices(data, indices, updates, how))


def _scatter_elements(op: Operation) -> Tensor:
    x = op.input(0)
    indices, axis = op.input(1, INDICES, [x.rank]), op.axis(op.integer("axis", 0), x.rank)
    return _reduced(op, x, lambda data, updates, how: scatter_elements(data, indices, updates, axis, how))


def _max_unpool(op: Operation) -> Tensor:
    x = op.input(0, ranks=range(3, 64))
    indices, count = op.input(1, [DType.I64]), x.rank - 2
    indices.require_shape(x.shape)
    op.required_integers("kernel_shape")
    window, strides = per_axis(op, "kernel_shape", count, 1), per_axis(op, "strides", count, 1)
    pads = per_axis(op, "pads", 2 * count, 0)
    space = ((x.shape[2 + a] - 1) * strides[a] + window[a] - pads[a] - pads[count + a] for a in range(count))
    shape: list[Size] = require_sizes(op, op.sizes(2) if op.has_input(2) else [*x.shape[:2], *space])
    if len(shape) != x.rank:
        op.fail(f"its output shape has {len(shape)} sizes, but its input has rank {x.rank}")
    zeros = x.constant(0).broadcast(shape).reshape([None])
    return scatter_elements(zeros, indices.reshape([None]), x.reshape([None]), 0, wraps=False).reshape(shape)


def _col2im(op: Operation) -> Tensor:
    x, space, block = op.input(0, ranks=[3]), require_sizes(op, op.sizes(1)), op.numbers(2)
    count = len(block)
    if not block or len(space) != count or min(block) < 1:
        op.fail(f"blocks of the shape {block} do not fit an image with {len(space)} axes")
    strides, dilations = per_axis(op, "strides", count, 1), per_axis(op, "dilations", count, 1)
    pads, taps = per_axis(op, "pads", 2 * count, 0), math.prod(block)
    columns = x.reshape([x.shape[0], op.divided(x.shape[1], taps), taps, x.shape[2]])
    return fold_windows(columns, space, list(map(Slide, block, strides, dilations, pads, pads[count:])))


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "Col2Im": _col2im,
    "MaxUnpool": _max_unpool,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
}
