"""Compositions around reductions. Reduced axes stay, with size 1. Widen a half type first."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import minimum, product
from .elementwise import clip, exp, largest_finite, log, power, sqrt
from .tensor import Tensor


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """That of integers is rounded towards zero."""
    wide = x.cast(DType.I64) if x.dtype.is_integer and x.dtype is not DType.U64 else x
    count = x.wrap(x.builder.scalar(product(x.shape[axis] for axis in axes), wide.dtype))
    return (wide.sum(axes) / count).cast(x.dtype)


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, x less the mean, and the variance. Two passes: E[x²] - E[x]² cancels when the mean is large."""
    centre = mean(x, axes)
    centred = x - centre
    return centre, centred, mean(centred * centred, axes)


def inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return 1 / sqrt(variance + epsilon)


def standardise(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    _, centred, variance = moments(x, axes)
    return centred * inverse_deviation(variance, epsilon)


def rms_normalise(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return x * inverse_deviation(mean(x * x, axes), epsilon)


def norm(x: Tensor, axes: Sequence[int], p: float) -> Tensor:
    if p in (1, 2):
        return abs(x).sum(axes) if p == 1 else sqrt((x * x).sum(axes))
    return power(power(abs(x), x.constant(p)).sum(axes), x.constant(1 / p))


def in_range(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """x over a scale, and the scale: such that sums of its powers neither overflow nor vanish."""
    peak = abs(x).max(axes)
    # The bounds keep the scale's own reciprocal a normal number.
    bound = 2.0 ** (math.frexp(largest_finite(x.dtype))[1] - 3)
    scale = clip(peak, 1 / bound, bound)
    return x / scale, scale


def softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    e = exp(x - x.max(axes))
    return e / e.sum(axes)


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    shifted = x - x.max(axes)
    return shifted - log(exp(shifted).sum(axes))


def log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    bound = largest_finite(x.dtype)
    shift = clip(x.max(axes), -bound, bound)  # an infinite shift would turn an infinite answer into NaN
    return log(exp(x - shift).sum(axes)) + shift


def arg_extreme(x: Tensor, axis: int, extreme: ops.Reduction, last: bool = False, may_be_empty: bool = False) -> Tensor:
    """The int64 position of the first, or the last, of the largest or the smallest elements. NaN wins."""
    extent, others = x.shape[axis], product(size for position, size in enumerate(x.shape) if position != axis)
    if not may_be_empty:
        problem = f"axis {axis} is empty, so nothing on it can be chosen. Check the shapes of the inputs."
        x.builder.require_at_most(minimum(others, 1), extent, problem)
    # Positions as wide as the elements keep every lane of a vector busy.
    lanes = DType.I64 if x.dtype.bytes == 8 or (isinstance(extent, int) and extent >= 2**31) else DType.I32
    if lanes is DType.I32:
        problem = f"axis {axis} has {{left}} elements, but this build allows {{right}}. Fix its size with `shapes`."
        x.builder.require_at_most(extent, 2**31 - 1, problem)
    found = x.equals(x.reduce(extreme, [axis]))
    if x.dtype.is_float:
        found |= x.differs(x)
    candidates = found.select(x.positions(axis, lanes), 0 if last else lanes.highest)
    return candidates.reduce(ops.MAXIMUM if last else ops.MINIMUM, [axis]).cast(DType.I64)
