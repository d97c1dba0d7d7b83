"""The value of one pointwise op on NumPy arrays, rounded as a kernel would round it."""

from __future__ import annotations

import numpy as np

from . import ops
from .dtypes import HALVES, DType
from .ops import Array


def convert(array: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(array).astype(dtype.numpy, copy=False)


def apply(op: ops.Op, operands: list[Array], dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return convert(op.reference(*map(widen, operands)), dtype)


def widen(array: Array) -> Array:
    return array.astype(np.float32) if DType.of(array.dtype) in HALVES else array
