"""Races `tileweld.jit` against NumPy, numexpr and `jax.jit` on six functions, in float32 and float64.

python benchmarks/numpy_functions.py [--seconds S] [NAME ...]

numexpr has only elementwise expressions and slow reductions, so it gets the elementwise part and NumPy the rest.
JAX is given arrays that it holds already. Its results are waited for, and not copied.
"""

from __future__ import annotations

import argparse
import math
import os
import statistics
import time
import types

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import numexpr
import numpy as np

import tileweld

jax.config.update("jax_enable_x64", True)


def heat(u, rate):
    return u[1:-1, 1:-1] + rate * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


def distances(a, b):
    return np.sqrt(((a[:, None] - b[None]) ** 2).sum(-1))


def normal_cdf(x):
    """Abramowitz and Stegun, 26.2.17."""
    t = 1 / (1 + 0.2316419 * abs(x))
    series = t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = np.exp(-0.5 * x * x) * series * (1 / math.sqrt(2 * math.pi))
    return np.where(x > 0, 1 - tail, tail)


def option_price(spot, strike, years, rate, volatility):
    spread = volatility * np.sqrt(years)
    d = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    return spot * normal_cdf(d) - strike * np.exp(-rate * years) * normal_cdf(d - spread)


def mixture_likelihood(x, means, deviations, weights):
    terms = np.log(weights / deviations) - 0.5 * ((x[:, None] - means) / deviations) ** 2
    peak = terms.max(1, keepdims=True)
    return (np.log(np.exp(terms - peak).sum(1)) + peak[:, 0]).mean()


def gravity(positions, masses, softening):
    gaps = positions[None] - positions[:, None]
    squares = (gaps * gaps).sum(-1) + softening
    return (gaps * (masses / (squares * np.sqrt(squares)))[..., None]).sum(1)


def haversine(north, east, north0, east0):
    h = np.sin((north - north0) / 2) ** 2 + np.cos(north) * np.cos(north0) * np.sin((east - east0) / 2) ** 2
    return 12742 * np.arcsin(np.sqrt(h))


def evaluate(text, **names):
    """numexpr takes a literal for a float64, so each becomes a scalar of the arrays' type."""
    kind = next(x.dtype.type for x in names.values() if isinstance(x, np.ndarray))
    return numexpr.evaluate(text, {name: x if isinstance(x, np.ndarray) else kind(x) for name, x in names.items()})


def cdf_by_numexpr(x):
    t = evaluate("1 / (1 + p * abs(x))", x=x, p=0.2316419)
    series = {"a": 0.31938153, "b": -0.356563782, "c": 1.781477937, "d": -1.821255978, "e": 1.330274429}
    text = "exp(h * x * x) * t * (a + t * (b + t * (c + t * (d + t * e)))) * k"
    return evaluate(
        "where(x > 0, 1 - y, y)", x=x, y=evaluate(text, x=x, t=t, h=-0.5, k=(2 * math.pi) ** -0.5, **series)
    )


def option_price_by_numexpr(s, k, t, r, v):
    d = evaluate("(log(s / k) + drift * t) / (v * sqrt(t))", s=s, k=k, t=t, v=v, drift=r + v * v / 2)
    first, second = cdf_by_numexpr(d), cdf_by_numexpr(evaluate("d - v * sqrt(t)", d=d, v=v, t=t))
    return evaluate("s * p - k * exp(-r * t) * q", s=s, k=k, t=t, r=r, p=first, q=second)


def likelihood_by_numexpr(x, means, deviations, weights):
    terms = evaluate(
        "c - h * ((x - m) / d) ** 2", c=np.log(weights / deviations), h=0.5, x=x[:, None], m=means, d=deviations
    )
    peak = terms.max(1, keepdims=True)
    return evaluate("log(s) + p", s=evaluate("exp(t - p)", t=terms, p=peak).sum(1), p=peak[:, 0]).mean()


def gravity_by_numexpr(positions, masses, softening):
    gaps = evaluate("a - b", a=positions[None], b=positions[:, None])
    pull = evaluate(
        "m / ((x*x + y*y + z*z + e) * sqrt(x*x + y*y + z*z + e))",
        m=masses,
        e=softening,
        **dict(zip("xyz", gaps.transpose(2, 0, 1), strict=True)),
    )
    return evaluate("g * p", g=gaps, p=pull[..., None]).sum(1)


# For each function: its version for numexpr, and its arguments, in which a tuple is the shape of an array.
CASES = {
    heat: (
        lambda u, r: evaluate(
            "c + r * (n + s + e + w - 4 * c)",
            r=r,
            c=u[1:-1, 1:-1],
            n=u[2:, 1:-1],
            s=u[:-2, 1:-1],
            e=u[1:-1, 2:],
            w=u[1:-1, :-2],
        ),
        [(1500, 1500), 0.2],
    ),
    distances: (
        lambda a, b: evaluate("sqrt(s)", s=evaluate("(a - b) ** 2", a=a[:, None], b=b[None]).sum(-1)),
        [(1000, 3), (1200, 3)],
    ),
    option_price: (option_price_by_numexpr, [(10**6,)] * 3 + [0.03, 0.25]),
    mixture_likelihood: (likelihood_by_numexpr, [(200_000,), (12,), (12,), (12,)]),
    gravity: (gravity_by_numexpr, [(800, 3), (800,), 1e-3]),
    haversine: (
        lambda n, e, p, q: evaluate(
            "12742 * arcsin(sqrt(sin((n - p) / 2) ** 2 + cos(n) * c * sin((e - q) / 2) ** 2))",
            n=n,
            e=e,
            p=p,
            q=q,
            c=math.cos(p),
        ),
        [(10**6,), (10**6,), 0.3, -0.1],
    ),
}


def with_jax(function):
    """The same source, with `np` standing for `jax.numpy`."""
    names = dict(globals(), np=jax.numpy)
    names["normal_cdf"] = types.FunctionType(normal_cdf.__code__, names)
    return jax.jit(types.FunctionType(function.__code__, names))


def median_time(run, seconds):
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(function, dtype, seconds):
    by_numexpr, described = CASES[function]
    rng = np.random.default_rng(0)
    arguments = [rng.uniform(0.5, 1.5, x).astype(dtype) if isinstance(x, tuple) else x for x in described]
    held = [jax.numpy.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
    ours, theirs = tileweld.jit(function), with_jax(function)
    runs = {
        "numpy": lambda: function(*arguments),
        "numexpr": lambda: by_numexpr(*arguments),
        "jax": lambda: theirs(*held).block_until_ready(),
        "tileweld": lambda: ours(*arguments),
    }
    want = function(*(x.astype(np.float64) if isinstance(x, np.ndarray) else x for x in arguments))
    for name, run in runs.items():
        error = np.linalg.norm(np.ravel(run() - want)) / np.linalg.norm(np.ravel(want))
        assert error < 100 * np.finfo(dtype).eps, f"{name} is off by {error:.1e} on {function.__name__}"
    rounds = [{name: (time.sleep(0.05), median_time(run, seconds))[1] for name, run in runs.items()} for _ in range(3)]
    return {name: statistics.median(each[name] for each in rounds) for name in runs}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each engine in each of three rounds")
    args = parser.parse_args()
    for dtype in np.float32, np.float64:
        rows = {f.__name__: race(f, dtype, args.seconds) for f in CASES if f.__name__ in (args.names or [f.__name__])}
        for name, row in rows.items():
            print(f"{name:<20}{dtype.__name__:<9}", *(f"{engine} {1e3 * x:7.2f} ms " for engine, x in row.items()))
        means = {
            e: statistics.geometric_mean(row[e] / row["tileweld"] for row in rows.values())
            for e in ("numpy", "numexpr", "jax")
        }
        print(f"{dtype.__name__}: tileweld's speed in the mean is", *(f"{x:.2f} of {e}'s;" for e, x in means.items()))
    tiny, x = tileweld.jit(lambda x, y, a: a * x + y), np.ones(4, np.float32)
    tiny(x, x, 2.0)
    print(
        f"a whole call on tiny arrays: {1e3 * median_time(lambda: [tiny(x, x, 2.0) for _ in range(1000)], 0.5):.2f} us"
    )


if __name__ == "__main__":
    main()
