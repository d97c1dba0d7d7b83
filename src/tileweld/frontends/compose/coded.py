"""The floats of at most 8 bits and the integers of at most 4, each held as a uint8 with its bits; and bit casts."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import product
from .routines import routine
from .tensor import Tensor


def is_integer(dtype: np.dtype[Any]) -> bool:
    return "int" in dtype.name


def _info(dtype: np.dtype[Any]) -> Any:
    describe: Any = ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo
    return describe(dtype)


def bits_of(dtype: np.dtype[Any]) -> int:
    return int(_info(dtype).bits)


def decode(codes: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """The exact values: as float32, or as int8 or uint8."""
    bits = bits_of(dtype)
    if not is_integer(dtype):
        values = np.arange(2**bits, dtype=np.uint8).view(dtype).astype(np.float32)
        return codes.wrap(codes.builder.constant(values)).take(codes, 0)
    if dtype.name.startswith("u"):
        return codes
    sign = 1 << bits - 1
    return codes.cast(DType.I8).apply(ops.XOR, sign) - sign


def encode(x: Tensor, dtype: np.dtype[Any], saturate: bool = True, rounding: str = "up") -> Tensor:
    """Integer types keep the low bits of the whole part. Float types round once, to the nearest, with ties to even.

    Without `saturate`, what is too large becomes infinity, or else NaN, where the type has one. The type that is only
    an exponent rounds "up", "down" or to the "nearest" instead.
    """
    if is_integer(dtype):
        whole = x.cast(DType.I32) if x.dtype.is_float else x
        return whole.cast(DType.U8).apply(ops.AND, 2 ** bits_of(dtype) - 1)
    info = _info(dtype)
    if info.nmant == 0:
        return _encode_exponent(x.cast(DType.F64), saturate, rounding)

    def code_of(value: float) -> int:
        return int(np.array(value, np.float32).astype(dtype).view(np.uint8))

    x, largest, sign = x if x.dtype is DType.F64 else x.cast(DType.F32), float(info.max), 2 ** (info.bits - 1)
    steps = abs(x).at_most(2 * largest) / float(info.smallest_subnormal)
    exponent, steps = _normalised(steps, 2**info.nmant, info.nexp + 1)
    size = exponent * 2**info.nmant + steps.apply(ops.RINT)
    overflows, negative = size > code_of(largest), (x < 0) | (1 / x < 0)
    size = overflows.select(code_of(largest if saturate else math.inf), size)
    if code_of(-0.0) == 0:  # the code that would be -0 is the one NaN
        negative &= (size > 0) & (size < sign)
    return x.differs(x).select(code_of(math.nan), negative.select(size + sign, size)).cast(DType.U8)


def _normalised(x: Tensor, least: float, bits: int) -> tuple[Tensor, Tensor]:
    """How often x can be halved and stay at least that large, as a count of so many bits, and what is then left."""
    count = x.constant(0)
    for halvings in (2**bit for bit in reversed(range(bits))):
        large = x >= least * 2.0**halvings
        count, x = large.select(count + halvings, count), large.select(x * 2.0**-halvings, x)
    return count, x


def _encode_exponent(x: Tensor, saturate: bool, rounding: str) -> Tensor:
    """Code n stands for 2 ** (n - 127), and 255 for NaN."""
    steps = abs(x) * 2.0**127
    code, rest = _normalised(steps, 1, 8)
    if rounding != "down":
        code = (rest > 1 if rounding == "up" else rest >= 1.5).select(code + 1, code)
    valid = x.equals(x) if saturate else (steps >= 1) & (steps <= 2.0**254)
    return valid.select(code.at_most(254), 255).cast(DType.U8)


def bit_cast(x: Tensor, dtype: DType) -> Tensor:
    """To a type of the same width. Floats are copied outside any kernel, where a NaN could lose its payload."""
    if (not x.dtype.is_float and not dtype.is_float) or x.dtype is dtype:
        return x.cast(dtype)
    if (value := x.builder.constant_value(x.node)) is not None:
        return x.wrap(x.builder.constant(np.array(value).view(dtype.numpy)))
    return routine(x.builder, "copy_bits", DType.U8, [x], [(dtype, x.shape)], [product(x.shape) * dtype.bytes])[0]
