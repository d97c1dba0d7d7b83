"""Element types."""

from __future__ import annotations

from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np

from .records import lazy


class DType(Enum):
    """An element type. Its value is the short name that printed IR and C use."""

    BOOL = "bool"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    U8 = "u8"
    U16 = "u16"
    U32 = "u32"
    U64 = "u64"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"

    __hash__ = object.__hash__  # an enum's own is a Python call

    def __str__(self) -> str:
        return self.value

    @lazy
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY[self]

    @lazy
    def bytes(self) -> int:
        return _NUMPY[self].itemsize

    @lazy
    def is_float(self) -> bool:
        return self in FLOATS

    @lazy
    def is_integer(self) -> bool:
        return self in INTEGERS

    @lazy
    def is_signed(self) -> bool:
        return self.value[0] == "i"

    @lazy
    def lowest(self) -> float:
        if self.is_integer:
            return int(np.iinfo(self.numpy).min)
        return -np.inf if self.is_float else False

    @lazy
    def highest(self) -> float:
        if self.is_integer:
            return int(np.iinfo(self.numpy).max)
        return np.inf if self.is_float else True

    @staticmethod
    def of(dtype: np.dtype[Any]) -> DType | None:
        """The type that matches NumPy's, if there is one."""
        return _BY_NUMPY.get(dtype)


_NUMPY: dict[DType, np.dtype[Any]] = {
    DType.BOOL: np.dtype(np.bool_),
    DType.I8: np.dtype(np.int8),
    DType.I16: np.dtype(np.int16),
    DType.I32: np.dtype(np.int32),
    DType.I64: np.dtype(np.int64),
    DType.U8: np.dtype(np.uint8),
    DType.U16: np.dtype(np.uint16),
    DType.U32: np.dtype(np.uint32),
    DType.U64: np.dtype(np.uint64),
    DType.F16: np.dtype(np.float16),
    DType.BF16: np.dtype(ml_dtypes.bfloat16),
    DType.F32: np.dtype(np.float32),
    DType.F64: np.dtype(np.float64),
}
_BY_NUMPY = {theirs: ours for ours, theirs in _NUMPY.items()}

HALVES = frozenset({DType.F16, DType.BF16})
FLOATS = HALVES | {DType.F32, DType.F64}
INTEGERS = frozenset(DType) - FLOATS - {DType.BOOL}
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {DType.BOOL}
ALL = frozenset(DType)


def product_type(left: DType, right: DType) -> DType | None:
    """Of a matrix product or a convolution, if there is one of such operands."""
    if (left, right) == (DType.U8, DType.I8):
        return DType.I32
    return left if left is right and left in NUMBERS else None
