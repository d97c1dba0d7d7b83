"""Fit the polynomials of the vector math functions, and write `math_coefficients.h`.

    python tools/fit_coefficients.py

Each is a weighted minimax fit by Remez's exchange on a fixed grid, so the output is the same on every run.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np

HEADER = Path(__file__).parents[1] / "src/tileweld/targets/cpu/include/math_coefficients.h"
GRID = 500
Real = Any  # mpmath has no type annotations


@dataclass(frozen=True)
class Fit:
    """P(x) / Q(x) that stays close to `target` on [low, high]. Q(0) is 1."""

    name: str
    meaning: str
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]  # turns an error in the target into a relative error in the final result
    low: float
    high: float
    terms: int
    divisor_terms: int = 0  # besides the 1
    exact_at_zero: bool = False  # P(0) is 1, and is not among the terms


def alternating_peaks(errors: Sequence[Real], count: int) -> list[int]:
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(fit: Fit) -> tuple[list[Real], list[Real], Real]:
    """The coefficients of P and of Q, lowest first, and the largest weighted error."""
    xs = [fit.low + (fit.high - fit.low) * mp.sin(mp.pi * (i + 0.5) / (2 * GRID)) ** 2 for i in range(GRID)]
    targets, weights = [fit.target(x) for x in xs], [fit.weight(x) for x in xs]
    fixed = int(fit.exact_at_zero)
    count = fit.terms + fit.divisor_terms + 1
    points = [(2 * i + 1) * GRID // (2 * count) for i in range(count)]
    q = [mp.mpf(1)]
    for _ in range(40):
        # The levelled error multiplies Q, so each pass takes that Q from the pass before.
        for _ in range(6 if fit.divisor_terms else 1):
            rows = [
                [xs[i] ** (k + fixed) for k in range(fit.terms)]
                + [-targets[i] * xs[i] ** (k + 1) for k in range(fit.divisor_terms)]
                + [(-1) ** n * mp.polyval(q[::-1], xs[i]) / weights[i]]
                for n, i in enumerate(points)
            ]
            *solution, level = mp.lu_solve(rows, [targets[i] - fixed for i in points])
            p, q = [mp.mpf(1)] * fixed + solution[: fit.terms], [mp.mpf(1), *solution[fit.terms :]]
        errors = [
            (mp.polyval(p[::-1], x) / mp.polyval(q[::-1], x) - target) * weight
            for x, target, weight in zip(xs, targets, weights, strict=True)
        ]
        worst = max(map(abs, errors))
        if worst < 1.001 * abs(level):
            return p, q, worst
        points = alternating_peaks(errors, count)
    raise ArithmeticError(f"the fit of {fit.name} does not settle")


def of_square(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return lambda square: function(mp.sqrt(square))


def odd(name: str, label: str, function: Callable[[Real], Real], reach: float, terms: int) -> Fit:
    target = of_square(lambda x: (function(x) - x) / x**3)
    weight = of_square(lambda x: x**3 / function(x))
    return Fit(name, f"{label}(x) = x + x^3 P(x^2)", target, weight, 0, reach**2, terms)


def exp(name: str, halvings: int) -> Fit:
    scale = 2**halvings
    meaning = f"exp(x) = 1 + {f'2^{halvings} ' if halvings else ''}x P(x)"
    return Fit(
        name, meaning, lambda x: mp.expm1(x) / x / scale, lambda x: scale * abs(x) / mp.exp(x), -0.3467, 0.3467, 5
    )


def expm1(name: str, terms: int) -> Fit:
    def target(x: Real) -> Real:
        return (mp.expm1(x) - x) / x**2

    # The true weight vanishes at 0, in mid-range, where the exchange needs it to keep its sign.
    return Fit(name, "expm1(x) = x + x^2 P(x)", target, lambda _: 0.4, -0.347, 0.347, terms)


def cosine(name: str, reach: float, terms: int) -> Fit:
    target = of_square(lambda x: (mp.cos(x) - 1) / x**2)
    return Fit(name, "cos(x) = 1 + x^2 P(x^2)", target, of_square(lambda x: x**2 / mp.cos(x)), 0, reach**2, terms)


def rational(name: str, label: str, function: Callable[[Real], Real], reach: float, *shape: Any) -> Fit:
    target = of_square(lambda x: function(x) / x)
    return Fit(name, f"{label}(x) = x P(x^2) / Q(x^2)", target, lambda z: 1 / target(z), 0, reach**2, *shape)


def erfc_argument(t: Real) -> Real:
    return 2 / (t + 0.5) - 2


def fits() -> list[Fit]:
    atanh_reach = 0.1716  # (sqrt 2 - 1) / (sqrt 2 + 1)
    return [
        exp("EXP_F32", 0),
        exp("SCALED_EXP_F32", 32),
        expm1("EXPM1_F32", 6),
        expm1("EXPM1_F64", 11),
        expm1("POW_EXPM1_F64", 6),
        odd("ATANH_F32", "atanh", mp.atanh, atanh_reach, 3),
        odd("ATANH_F64", "atanh", mp.atanh, atanh_reach, 7),
        odd("POW_ATANH_F64", "atanh", mp.atanh, atanh_reach, 4),
        Fit(
            "ATANH_TAIL_F64",
            "atanh(x) = x + x^3 / 3 + x^5 P(x^2)",
            of_square(lambda x: (mp.atanh(x) - x - x**3 / 3) / x**5),
            lambda z: z**2,
            0,
            atanh_reach**2,
            8,
        ),
        # Near 2^20, float32 picks the quadrant up to 0.07 late, so its range is wider than pi / 4.
        odd("SIN_F32", "sin", mp.sin, 0.86, 3),
        odd("SIN_F64", "sin", mp.sin, 0.786, 6),
        cosine("COS_F32", 0.86, 4),
        cosine("COS_F64", 0.786, 7),
        odd("ATAN_F32", "atan", mp.atan, 1, 8),
        odd("ATAN_F64", "atan", mp.atan, 1, 20),
        rational("TANH_F32", "tanh", mp.tanh, 8.5, 4, 4, True),
        rational("ERF_F32", "erf", mp.erf, 3.8, 6, 5),
        Fit(
            "ERF_F64",
            "erf(x) = x + x P(x^2)",
            of_square(lambda x: mp.erf(x) / x - 1),
            of_square(lambda x: x / mp.erf(x)),
            0,
            1,
            12,
        ),
        Fit(
            "ERFC_F64",
            "erfc(x) = exp(-x^2) P(2 / (x + 2) - 1 / 2)",
            lambda t: mp.erfc(erfc_argument(t)) * mp.exp(erfc_argument(t) ** 2),
            lambda t: mp.exp(-(erfc_argument(t) ** 2)),
            -0.25,
            1 / 6,
            14,
        ),
    ]


def horner(name: str, coefficients: Sequence[Real], single: bool) -> str:
    literals = [f"{np.float32(c)!s}f" if single else repr(float(c)) for c in coefficients]
    body = "tw_fma(x, " * (len(literals) - 1) + f"{literals[-1]}, " + "), ".join(reversed(literals[:-1])) + ")"
    lines = textwrap.wrap(body, 112, break_on_hyphens=False)
    return " \\\n    ".join([f"#define TW_{name}(x)", *lines])


def two_over_pi() -> str:
    with mp.workprec(1400):
        bits = int(mp.floor(2 / mp.pi * 2 ** (64 * 19)))
    words = ", ".join(f"0x{bits >> 64 * k & (2**64 - 1):016x}" for k in reversed(range(20)))
    lines = " \\\n    ".join(["#define TW_TWO_OVER_PI", *textwrap.wrap(words, 112)])
    return f"/* 2 / pi in words of 64 bits, starting with its integer part. */\n{lines}"


def main() -> None:
    mp.mp.dps = 60
    parts = ["/* Written by tools/fit_coefficients.py. Each error is relative, before the coefficients are rounded. */"]
    for fit in fits():
        p, q, error = remez(fit)
        single = fit.name.endswith("F32")
        lines = [f"/* {fit.meaning}, with P on [{fit.low:.4g}, {fit.high:.4g}]: error {float(error):.1e}. */"]
        lines.append(horner(f"P_{fit.name}", p, single))
        if fit.divisor_terms:
            lines.append(horner(f"Q_{fit.name}", q, single))
        parts.append("\n".join(lines))
    HEADER.write_text("\n\n".join([*parts, two_over_pi()]) + "\n")


if __name__ == "__main__":
    main()
