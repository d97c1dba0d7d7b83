"""The steps that make one constant from others. A weight made only by these and by views has a recipe (recipes.py)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import evaluation, ops
from .dtypes import DType
from .matrix import PanelFormat
from .ops import Array
from .recipes import step

# Those whose results IEEE 754 or integer arithmetic fixes.
_EXACT_OPS = {
    op.name: op
    for op in (
        *(ops.NEG, ops.ABS, ops.NOT, ops.SQRT, ops.FLOOR, ops.CEIL, ops.RINT, ops.TRUNC, ops.SELECT, ops.CAST),
        *(ops.ADD, ops.SUB, ops.MUL, ops.FUSIBLE_MUL, ops.DIV, ops.MAX, ops.MIN),
        *(ops.AND, ops.OR, ops.XOR, ops.SHL, ops.SHR, ops.EQ, ops.NE, ops.LT, ops.LE),
    )
}
_COLUMNS = 1 << 12  # that `transformed` takes at a time, so that its sums stay in the cache


def pointwise(op: ops.Op, dtype: DType, *operands: Array) -> Array:
    if op.name in _EXACT_OPS:
        return _exact(op.name, dtype, *operands)
    return evaluation.apply(op, list(operands), dtype)


@step
def _exact(op: str, dtype: DType, *operands: Array) -> Array:
    return evaluation.apply(_EXACT_OPS[op], list(operands), dtype)


@step
def converted(array: Array, dtype: DType) -> Array:
    return evaluation.convert(array, dtype)


@step
def contiguous(array: Array, dtype: np.dtype[Any] | None = None) -> Array:
    return np.ascontiguousarray(array, dtype)


@step
def reshaped(array: Array, shape: Sequence[int]) -> Array:
    return array.reshape(shape)


@step
def concatenated(axis: int, *arrays: Array) -> Array:
    return np.concatenate(arrays, axis)


@step
def padded(array: Array, after: Sequence[int]) -> Array:
    """With so many zeros at the end of each axis."""
    return np.pad(array, [(0, count) for count in after]) if any(after) else array


@step
def indexed(array: Array, *index: Any) -> Array:
    return np.asarray(array[index])


@step
def selected(condition: Any, array: Array, fill: Array) -> Array:
    """Unlike `pointwise`, it does not widen half types, which could alter a NaN."""
    return np.where(condition, array, fill)


@step
def unpacked(array: Array, bits: int) -> Array:
    """Each byte as its codes along a new last axis, the one in the lowest bits first."""
    codes = np.empty((*array.shape, 8 // bits), np.uint8)
    for place in range(8 // bits):
        np.bitwise_and(array >> place * bits, 2**bits - 1, out=codes[..., place])
    return codes


@step
def packed(form: PanelFormat, weights: Any) -> Array:
    return form.pack(weights)


@step
def transformed(array: Array, *matrices: Array) -> Array:
    """Multiplies each axis but the last by its matrix, in float64, and rounds to float32.

    Term by term, since the order of a BLAS's sums, and whether it fuses them, depends on the CPU.
    """
    result = np.empty((*map(len, matrices), array.shape[-1]), np.float32)
    for start in range(0, array.shape[-1], _COLUMNS):
        block = array[..., start : start + _COLUMNS].astype(np.float64, order="C")
        for axis, matrix in enumerate(matrices):
            terms = block.swapaxes(0, axis)
            sums = np.empty((len(matrix), *terms.shape[1:]))
            for total, row in zip(sums, matrix.tolist(), strict=True):
                (factor, term), *others = (pair for pair in zip(row, terms, strict=True) if pair[0])
                np.multiply(term, factor, out=total)
                for factor, term in others:
                    total += term * factor
            block = sums.swapaxes(0, axis)
        result[..., start : start + _COLUMNS] = block
    return result
