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
from .elementwise import exp, log
from .tensor import Tensor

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
