"""Functions of pairs of elements, with the special cases of C's library. Widen a half type first."""

from __future__ import annotations

import math

from ...ir import ops
from .elementwise import exp, sqrt
from .tensor import Tensor


def sign_bit(x: Tensor) -> Tensor:
    """Of a float. That of a NaN counts as clear."""
    return (x < 0) | (1 / x < 0)


def copy_sign(size: Tensor, sign: Tensor) -> Tensor:
    return sign_bit(sign).select(-abs(size), abs(size))


def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """Of any numbers. For floats it agrees with the remainder, which the floor of a rounded quotient may not."""
    if a.dtype.lowest == 0:
        return a / b
    rest = a.apply(ops.REM, b)
    borrow = (rest.differs(0) & ((rest < 0) ^ (b < 0))).cast(a.dtype)
    if a.dtype.is_integer:
        return a / b - borrow
    whole = ((a - rest) / b - borrow).apply(ops.RINT)
    return b.equals(0).select(a / b, whole.equals(0).select(copy_sign(whole, a / b), whole))


def atan2(y: Tensor, x: Tensor) -> Tensor:
    rise, run = abs(y), abs(x)
    slope = rise.equals(run).select(rise.differs(0).cast(y.dtype), rise / run)  # 0 / 0 and inf / inf have angles
    angle = slope.apply(ops.ATAN)
    return copy_sign(sign_bit(x).select(math.pi - angle, angle), y)


def hypot(a: Tensor, b: Tensor) -> Tensor:
    long, short = abs(a).at_least(abs(b)), abs(a).at_most(abs(b))
    ratio = long.equals(0).select(0, short / long)
    return (abs(a).equals(math.inf) | abs(b).equals(math.inf)).select(math.inf, long * sqrt(1 + ratio * ratio))


def log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    gap = a.equals(b).select(0, abs(a - b))  # of equal infinities too
    return a.at_least(b) + exp(-gap).apply(ops.LOG1P)


def ignoring_nan(extreme: ops.Op, a: Tensor, b: Tensor) -> Tensor:
    return a.differs(a).select(b, b.differs(b).select(a, a.apply(extreme, b)))
