"""Special functions of single elements, in float32 or float64. Widen a half type first.

Their polynomials are fitted on first use, to slow formulas that converge to the last digit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from ...ir import ops
from ...ir.dtypes import DType
from .binary import copy_sign
from .elementwise import exp, log, sqrt, tan
from .tensor import Tensor, concat

_STIRLING = 10  # from here on, `_TERMS` terms of the series in Bernoulli's numbers reach float64's last digit
_TERMS = 8


def polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """From the constant term up."""
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


@cache
def _fit(function: Callable[[float], float], degree: int) -> list[float]:
    nodes = np.cos(np.pi * (np.arange(count := 4 * degree) + 0.5) / count)
    values = np.array([function(float(node)) for node in nodes])
    series = chebyshev.chebfit(nodes, values, degree)
    series += chebyshev.chebfit(nodes, values - chebyshev.chebval(nodes, series), degree)
    return [float(x) for x in chebyshev.cheb2poly(series)]


def fitted(function: Callable[[float], float], t: Tensor, degree: int) -> Tensor:
    """A smooth function on [-1, 1]. The degree is that for float64."""
    return polynomial(_fit(function, degree if t.dtype is DType.F64 else degree // 2), t)


@cache
def _bernoulli(n: int) -> Fraction:
    return -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction()) / (n + 1) if n else Fraction(1)


def _even_bernoulli(weight: Callable[[int], float]) -> list[float]:
    """B(2), B(4) and so on, each times a function of its index."""
    return [float(_bernoulli(n)) * weight(n) for n in range(2, 2 * _TERMS + 1, 2)]


# The error function's complement


def _erfcx_curve(t: float) -> float:
    """(1 + 2 x) erfcx(x), where t is (x - 4) / (x + 4)."""
    x = 4 * (1 + t) / (1 - t)
    if x < 1:
        return (1 + 2 * x) * math.exp(x * x) * math.erfc(x)
    fraction = x
    for k in range(400, 0, -1):
        fraction = x + k / 2 / fraction
    return (1 + 2 * x) / fraction / math.sqrt(math.pi)


def _erfcx_of_size(x: Tensor) -> Tensor:
    return 0.5 * fitted(_erfcx_curve, 1 - 8 / (x + 4), 24) / (0.5 + x)


def _gaussian(x: Tensor, factor: float) -> Tensor:
    """exp(factor x²), for a power of 2. A rounded square would cost as many digits as it has before its point."""
    size = abs(x).at_most(64)
    head = (size * 64).apply(ops.FLOOR) / 64
    return exp(head * head * factor) * exp((size - head) * (size + head) * factor)


def erfc(x: Tensor) -> Tensor:
    tail = _erfcx_of_size(abs(x)) * _gaussian(x, -1)
    return (x < 0).select(2 - tail, x.equals(0).select(1, tail))


def erfcx(x: Tensor) -> Tensor:
    """exp(x²) erfc(x)."""
    tail = _erfcx_of_size(abs(x))
    return (x < 0).select(2 * _gaussian(x, 1) - tail, tail)


def normal_cdf(x: Tensor) -> Tensor:
    tail = 0.5 * _erfcx_of_size(abs(x) * math.sqrt(0.5)) * _gaussian(x, -0.5)
    return (x > 0).select(1 - tail, x.equals(0).select(0.5, tail))


# The gamma function and its relatives. Their steps cancel, so they are computed in float64.


def _zeta(s: int, start: int) -> float:
    """The sum of n ** -s from `start` on."""
    end = 2 * _STIRLING
    weights = _even_bernoulli(lambda n: math.perm(s + n - 2, n - 1) / math.factorial(n) * end ** (1.0 - s - n))
    return math.fsum([*(n ** -float(s) for n in range(start, end)), end ** (1.0 - s) / (s - 1), end**-s / 2, *weights])


def _log_gamma_curve(t: float) -> float:
    """log(gamma(2 + x)) / x, where x is t / 2."""
    return math.fsum([1, -np.euler_gamma, *((-t / 2) ** (k - 1) * -tail / k for k, tail in _zeta_tails())])


@cache
def _zeta_tails() -> list[tuple[int, float]]:
    return [(k, _zeta(k, 2)) for k in range(2, 32)]


def log_gamma(x: Tensor) -> Tensor:
    """Of its absolute value."""
    wide = x.cast(DType.F64)
    size = abs(wide)
    whole = size.apply(ops.RINT)
    part = size - whole
    # gamma(size) is gamma(2 + part) times a few factors, or over one or two.
    factors = part.constant(1)
    for k in range(2, _STIRLING):
        factors = (whole > k).select(factors * (part + k), factors)
    is_large = size > _STIRLING
    logarithm = log(is_large.select(size, (whole < 1).select(part, factors)))
    near = part * polynomial(_fit(_log_gamma_curve, 20 if x.dtype is DType.F64 else 10), 2 * part)
    near += (whole < 1).select(-logarithm, logarithm) - (whole < 2).select(part, 0).apply(ops.LOG1P)
    series = polynomial(_even_bernoulli(lambda n: 1 / (n * (n - 1))), (inverse := 1 / size) * inverse) * inverse
    positive = is_large.select((size - 0.5) * (logarithm - 1) + (series + (math.log(2 * math.pi) - 1) / 2), near)
    sine = abs((part * math.pi).apply(ops.SIN)) / math.pi
    reflected = -log((size < 1e-100).select(size, size * sine)) - (size < 1e-100).select(0, positive)
    return size.equals(math.inf).select(size, (wide < 0).select(reflected, positive)).cast(x.dtype)


def digamma(x: Tensor) -> Tensor:
    wide = x.cast(DType.F64)
    part = wide - wide.apply(ops.RINT)
    start = (wide < 0).select(1 - wide, wide)
    inverse = 1 / (start + _STIRLING)
    square = inverse * inverse
    total = log(start + _STIRLING) - inverse / 2 - polynomial(_even_bernoulli(lambda n: 1 / n), square) * square
    for k in reversed(range(_STIRLING)):
        total -= 1 / (start + k if k else start)
    reflected = part.equals(0).select(math.nan, total - math.pi / tan(part * math.pi))
    return (wide < 0).select(reflected, total).cast(x.dtype)


def _positive_zeta(s: Tensor, q: Tensor) -> Tensor:
    """By Euler and Maclaurin's formula."""
    end = q + _STIRLING
    last, rising = end.apply(ops.POW, -s), s / end
    tail = end / (s - 1) + 0.5
    for k, weight in enumerate(_even_bernoulli(lambda n: 1 / math.factorial(n))):
        tail, rising = tail + rising * weight, rising * ((s + (2 * k + 1)) / end) * ((s + (2 * k + 2)) / end)
    total = last.equals(0).select(0, last * tail)
    for k in reversed(range(_STIRLING)):
        total += (q + k).apply(ops.POW, -s)
    return total


def zeta(s: Tensor, q: Tensor) -> Tensor:
    """Hurwitz's: the sum of (q + k) ** -s. A negative q needs a whole s."""
    dtype, s, q = s.dtype, s.cast(DType.F64), q.cast(DType.F64)
    part = q - q.apply(ops.FLOOR)
    # The three sums are rows of one tensor, so that their code is there once.
    starts = concat([x.unsqueeze([0]) for x in ((q < 0).select(part, q), 1 - part, 1 - q.at_most(0))], 0)
    sums = _positive_zeta(s, starts.unsqueeze(range(1, 1 + s.rank - q.rank)))
    above, below, beyond = (sums.slice(0, row, 1).squeeze([0]) for row in range(3))
    signed = above + s.constant(-1).apply(ops.POW, s) * (below - beyond)
    total = (q > 0).select(above, part.equals(0).select(math.inf, signed))
    return s.equals(1).select(math.inf, (s < 1).select(math.nan, total)).cast(dtype)


def inverse_erf(y: Tensor, tail: Tensor) -> Tensor:
    """By Newton's method, in float64. `tail` is 1 - |y|, of which the caller may know more digits."""
    size, is_small, target, half_root = abs(y), abs(y) < 0.5, log(tail), math.sqrt(math.pi) / 2
    spread = -target - size.apply(ops.LOG1P)
    middle = 4.33 - spread / 2  # Winitzki's approximation, which has three digits
    z = is_small.select(
        size * half_root * (1 + size * size * (math.pi / 12)), sqrt(sqrt(middle * middle + spread * 6.8) - middle)
    )
    for _ in range(3):
        scaled = _erfcx_of_size(z)
        z += half_root * is_small.select(
            (size - z.apply(ops.ERF)) * exp(z * z), (log(scaled) - z * z - target) * scaled
        )
    return copy_sign(tail.equals(0).select(math.inf, z), y)
