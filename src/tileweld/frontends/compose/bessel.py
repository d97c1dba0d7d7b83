"""Bessel functions of the orders 0 and 1, in float64: power series near 0, and fits to their integrals beyond."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ...ir import ops
from .elementwise import exp, log, sqrt
from .special import fitted, polynomial
from .tensor import Tensor

_TERMS = 24


def _series(order: int, x: Tensor, sign: int, weight: Callable[[int], float] = lambda k: 1) -> Tensor:
    """That of I, or with a negative sign that of J."""
    terms = [sign**k * weight(k) / (math.factorial(k) * math.factorial(k + order)) for k in range(_TERMS)]
    total = polynomial(terms, x * x / 4)
    return total * (x / 2) if order else total


def _with_logarithm(order: int, x: Tensor, sign: int) -> Tensor:
    """What K and Y have in common near 0."""

    def harmonic(k: int) -> float:
        return math.fsum(1 / n for count in (k, k + order) for n in range(1, count + 1)) / 2

    total = (log(x) + (np.euler_gamma - math.log(2))) * _series(order, x, sign) - _series(order, x, sign, harmonic)
    return total + sign / x if order else total


@cache
def _hankel(order: int, start: float, turn: complex, part: str) -> Callable[[float], float]:
    """The slowly changing factor of K or of J + iY, where t is 2 start / x - 1. The trapezoid rule is exact here."""

    def curve(t: float) -> float:
        squares = (np.arange(-160, 161) / 20) ** 2
        terms: Any = np.exp(-squares) * squares**order * (1 + turn * squares * (t + 1) / (4 * start)) ** (order - 0.5)
        return math.fsum(getattr(terms, part)) / 20 / math.gamma(order + 0.5)

    return curve


@cache
def _growing(order: int) -> Callable[[float], float]:
    """sqrt(x) exp(-x) I(x), where t is 16 / x - 1."""

    def curve(t: float) -> float:
        x, angles = 16 / (t + 1), (np.arange(4096) + 0.5) * (np.pi / 4096)
        return math.sqrt(x) * math.fsum(np.exp(-2 * x * np.sin(angles / 2) ** 2) * np.cos(order * angles)) / 4096

    return curve


def modified_i(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    """If it is scaled, times exp(-|x|)."""
    size = abs(x)
    near, far = _series(order, x, 1), fitted(_growing(order), 16 / size - 1, 24) / sqrt(size)
    far = (x < 0).select(-far, far) if order else far
    return (size <= 8).select(near * exp(-size), far) if is_scaled else (size <= 8).select(near, far * exp(size))


def modified_k(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    """If it is scaled, times exp(x)."""
    near = _with_logarithm(order, x, 1) * (1 if order else -1)
    far = fitted(_hankel(order, 2, 1, "real"), 4 / x - 1, 24) * sqrt(math.pi / 2 / x)
    near, far = (near * exp(x), far) if is_scaled else (near, far * exp(-x))
    return x.equals(0).select(math.inf, (x <= 2).select(near, far))


def _waves(order: int, x: Tensor) -> tuple[Tensor, Tensor]:
    """J and Y beyond 5. The phase is turned after its sine is taken, since x less a part of pi would round."""
    p, q = (fitted(_hankel(order, 5, 1j, part), 10 / x - 1, 22) / sqrt(math.pi * x) for part in ("real", "imag"))
    sine, cosine = x.apply(ops.SIN), x.apply(ops.COS)
    c, s = (sine - cosine, -sine - cosine) if order else (cosine + sine, sine - cosine)
    return p * c - q * s, p * s + q * c


def first_kind(order: int, x: Tensor) -> Tensor:
    far = _waves(order, abs(x))[0]
    return (abs(x) <= 5).select(_series(order, x, -1), (x < 0).select(-far, far) if order else far)


def second_kind(order: int, x: Tensor) -> Tensor:
    near = _with_logarithm(order, x, -1) * (2 / math.pi)
    return x.equals(0).select(-math.inf, (x <= 5).select(near, _waves(order, x)[1]))
