"""Recognises a constant that is a range or a causal mask. Written in indices, it shows which scores can be skipped."""

from __future__ import annotations

import numpy as np

from ..ir import ops, values
from ..ir.build.folding import compact
from ..ir.dtypes import DType
from ..ir.graph import Constant, axes_of
from ..ir.sizes import Size, total
from ..ir.values import Value

_LEAST_SIDE = 128


def in_indices(node: Constant) -> Value | None:
    whole = compact(node.value)
    sides = {axis: side for axis, side in zip(axes_of(node.shape), whole.shape, strict=True) if side > 1}
    if min(sides.values(), default=0) < _LEAST_SIDE:
        return None
    if len(sides) == 2:
        return _triangle(whole.squeeze(), node.dtype, *sides)
    if len(sides) == 1 and node.dtype is DType.I64 and abs(first := whole.item(0)) < 2**31:
        return values.index(node.dtype, total(sides) + first) if (np.diff(whole.ravel()) == 1).all() else None
    return None


def _triangle(matrix: ops.Array, dtype: DType, *axes: Size) -> Value | None:
    """If it holds one value up to a diagonal and another past it, which is -inf or a bool."""
    (row, column), (height, width) = axes, matrix.shape
    below, above = matrix[-1, 0], matrix[0, -1]
    if below == above or not (dtype is DType.BOOL or above == -np.inf):
        return None
    reach = int((matrix[0] == below).sum() - 1 if matrix[0, 0] == below else -(matrix[:, 0] != below).sum())
    if matrix.tobytes() != np.where(np.tri(height, width, reach, bool), below, above).tobytes():
        return None
    if dtype is DType.BOOL:
        return values.holds([row + reach - column if below else column - row - reach - 1])
    sides = (values.widened(values.literal(dtype, x.item())) for x in (below, above))
    return values.compute(ops.SELECT, values.holds([row + reach - column]), *sides)
