"""The functions that printed kernels call, beside those of Triton. An export has a copy of this file."""

# mypy: ignore-errors

import triton.language as tl
from triton import JITFunction as jit  # `triton.jit` would follow TRITON_INTERPRET, and then compile nothing

fold, scan = tl.reduce, tl.associative_scan


@jit
def combine_sum(a, b):
    return a + b


@jit
def combine_product(a, b):
    return a * b


@jit
def combine_maximum(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@jit
def combine_minimum(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@jit
def combine_any(a, b):
    return a | b


@jit
def combine_all(a, b):
    return a & b


@jit
def dot(a, b, total):
    """Float32 is cut into two TF32 pieces, for three products. The setting means nothing to a half type."""
    return tl.dot(a, b, total, input_precision="tf32x3")


@jit
def convert(x, dtype: tl.constexpr):
    """To or from bfloat16."""
    return x.to(dtype)


@jit
def dividend(a):
    """Hides that numbers are consecutive, or Triton would share quotients among them as if none were negative."""
    zero = tl.full([], 0, a.dtype)
    return tl.minimum(a, zero) + tl.maximum(a, zero)


@jit
def floor_div(a, b):
    """Triton's own division rounds towards zero."""
    a = dividend(a)
    return a // b - ((a % b != 0) & ((a < 0) != (b < 0))).to(tl.int32)


@jit
def integer_power(a, b):
    """A negative power is rounded towards zero."""
    one = tl.full([], 1, a.dtype)
    result, square, rest = a * 0 + b * 0 + one, a + b * 0, tl.where(b < 0, b & one, b) + a * 0
    for _ in range(a.dtype.primitive_bitwidth):
        result = tl.where((rest & one) != 0, result * square, result)
        square, rest = square * square, rest >> one
    return tl.where((b < 0) & (a != one) & (a + one != 0), result * 0, result)
