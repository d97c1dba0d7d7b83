"""Functions of single elements. Those on floats take float32 or float64: widen a half type first."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from ...ir import ops
from ...ir.dtypes import DType
from .tensor import Operand, Tensor

# From here on x * x swamps 1 even in float64, and it still fits in float32.
_HUGE = 2.0**60


def exp(x: Tensor) -> Tensor:
    return x.apply(ops.EXP)


def log(x: Tensor) -> Tensor:
    return x.apply(ops.LOG)


def sqrt(x: Tensor) -> Tensor:
    return x.apply(ops.SQRT)


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return x.at_least(low).at_most(high)


def logarithm(base: float, x: Tensor) -> Tensor:
    """Exact at the powers of its base, since a floor or a cast often follows."""
    near = log(x) * (1 / math.log(base))
    whole = near.apply(ops.RINT)
    return x.constant(base).apply(ops.POW, whole).equals(x).select(whole, near)


def is_infinite(x: Tensor) -> Tensor:
    return abs(x).equals(math.inf) if x.dtype.is_float else x.differs(x)


def rounded(how: ops.Op, x: Tensor) -> Tensor:
    """Of any number."""
    return x.apply(how) if x.dtype.is_float else x


def largest_finite(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).max)  # type: ignore[no-untyped-call]  # NumPy's lacks bfloat16


def sign(x: Tensor) -> Tensor:
    """Of any number. Zeros and NaN stay as they are."""
    return (x > 0).select(1, (x < 0).select(-1, x) if x.dtype.lowest < 0 else x)


def floor_mod(a: Tensor, b: Tensor) -> Tensor:
    """Of any numbers. The result has the sign of the divisor."""
    rest = a.apply(ops.REM, b)
    if a.dtype.lowest == 0:
        return rest
    zero = (b < 0).select(b.constant(-0.0), 0.0) if a.dtype.is_float else rest
    return rest.equals(0).select(zero, ((rest < 0) ^ (b < 0)).select(rest + b, rest))


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """Of any two types of number. The result has the type of the base."""
    known = exponent.uniform_value()
    if known is not None and (result := _small_power(base.widened(), known)) is not None:
        return result.cast(base.dtype).broadcast(base.builder.broadcast_shapes(base.shape, exponent.shape))
    types = {base.widened().dtype, exponent.widened().dtype}
    if len(types) == 1:
        common = types.pop()
    elif all(dtype.is_integer for dtype in types):
        common = DType.I64 if exponent.dtype.is_signed else DType.U64
    else:  # float32 would lose the digits of a large integer, and with them its parity
        fits = base.dtype.is_float and known is not None and abs(known) < 2**24 and known == float(np.float32(known))
        common = base.widened().dtype if fits else DType.F64
    return base.cast(common).apply(ops.POW, exponent.cast(common)).cast(base.dtype)


def _small_power(x: Tensor, exponent: float) -> Tensor | None:
    if exponent == 1:
        return x
    if exponent in (2, 3, 4):
        square = x * x
        return square if exponent == 2 else square * (x if exponent == 3 else square)
    if x.dtype.is_float and exponent == -1:
        return 1 / x
    if x.dtype.is_float and exponent in (0.5, -0.5):
        root = x.equals(-math.inf).select(math.inf, abs(sqrt(x)))  # pow and sqrt differ at -inf and at -0
        return root if exponent > 0 else 1 / root
    return None


# Circular and hyperbolic functions


def _odd(x: Tensor, of_magnitude: Tensor) -> Tensor:
    """An odd function of x, from its value at |x|."""
    return (x > 0).select(of_magnitude, (x < 0).select(-of_magnitude, x))


def tan(x: Tensor) -> Tensor:
    return x.apply(ops.SIN) / x.apply(ops.COS)


def asin(x: Tensor) -> Tensor:
    return (x / sqrt((1 - x) * (1 + x))).apply(ops.ATAN)


def acos(x: Tensor) -> Tensor:
    return 2 * sqrt((1 - x) / (1 + x)).apply(ops.ATAN)


def sinh(x: Tensor) -> Tensor:
    # As 2 sinh(x/2) cosh(x/2), since exp(x) overflows a little before sinh(x). The cap keeps inf * 0 away.
    less_one = (0.5 * abs(x).at_most(math.log(largest_finite(x.dtype)) + 2)).apply(ops.EXPM1)
    inverse = 1 / (less_one + 1)
    return _odd(x, (0.5 * (less_one + less_one * inverse)) * (less_one + 1 + inverse))


def cosh(x: Tensor) -> Tensor:
    root = exp(0.5 * abs(x))  # exp(x) overflows a little before cosh(x)
    half = (0.5 * root) * root
    return half + 0.25 / half


def _log_of_about_twice(x: Tensor, less_one: Tensor) -> Tensor:
    """log(1 + less_one), where `less_one` tends to 2 x and overflows for a huge x."""
    huge = x > _HUGE
    return huge.select(x, less_one).apply(ops.LOG1P) + huge.select(x.constant(math.log(2)), 0)


def asinh(x: Tensor) -> Tensor:
    size, square = abs(x), x * x
    return _odd(x, _log_of_about_twice(size, size + square / (1 + sqrt(1 + square))))


def acosh(x: Tensor) -> Tensor:
    above = x - 1
    return _log_of_about_twice(x, above + sqrt(above) * sqrt(x + 1))


def atanh(x: Tensor) -> Tensor:
    size = abs(x)
    return _odd(x, 0.5 * (2 * size / (1 - size)).apply(ops.LOG1P))


# Activations


def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


def swish(x: Tensor, alpha: float = 1) -> Tensor:
    return x / (1 + exp(-x if alpha == 1 else x * -alpha))


def softplus(x: Tensor) -> Tensor:
    return x.at_least(0) + exp(-abs(x)).apply(ops.LOG1P)


def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


def mish(x: Tensor) -> Tensor:
    # tanh(softplus(x)) is n / (n + 2) for this n. Beyond the cap that is 1, even in float64.
    grown = exp(x.at_most(30))
    n = grown * (grown + 2)
    return x * (n / (n + 2))


def gelu(x: Tensor) -> Tensor:
    return (0.5 * x) * (1 + (x * math.sqrt(0.5)).apply(ops.ERF))


def tanh_gelu(x: Tensor) -> Tensor:
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and does not cancel for a negative u.
    scale = -2 * math.sqrt(2 / math.pi)
    return x / (1 + exp(x * (scale + (scale * 0.044715) * (x * x))))


def elu(x: Tensor, alpha: float, input_scale: float = 1) -> Tensor:
    return (x < 0).select(x.scaled(input_scale).apply(ops.EXPM1).scaled(alpha), x)


def leaky_relu(x: Tensor, slope: Operand) -> Tensor:
    return (x < 0).select(x * slope, x)


def hard_sigmoid(x: Tensor, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    return clip(x * alpha + beta, 0, 1)


def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)
