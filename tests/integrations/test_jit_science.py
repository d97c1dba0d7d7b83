"""The functions that scientists use, and the calls that run in NumPy or SciPy between compiled parts."""

import dataclasses
import math
import warnings

import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.stats
from against_numpy import assert_same, builds, check, normal
from scipy import special
from scipy.special import logsumexp

import tileweld

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
TABLE = np.linspace(0, 1, 50)


def doubles(*shape, seed=0):
    return normal(*shape, dtype=float, seed=seed)


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: float
    offsets: np.ndarray


def test_builtins_containers_and_tables():
    def function(x, i, settings, named):
        first, second = named["pair"]
        return (
            [divmod(x, settings.scale), divmod(7, i + 9), np.divmod(i, 3), TABLE[i] + settings.offsets[first]],
            [round(x[0] * 9), round(x[1], 2), round(float(x[1]), 2), round(i[0]), round(second), x.round(1)],
            [int(x[2] * 9), math.floor(x[0]), x[0].item(), np.allclose(x, x + 1e-9)],
        )

    calls = [(doubles(n), np.array([1, -4, n]), Settings(n / 9, doubles(3)), {"pair": (1, n / 2)}) for n in (3, 5, 9)]
    with pytest.warns(UserWarning, match="runs round"):
        check(function, *calls, count=None)


def test_differences_searches_and_counts():
    def function(f, grid, x, i, taps):
        y = f[0]
        return (
            [np.gradient(f), np.gradient(f, 0.5, axis=0, edge_order=2), np.gradient(f, grid, axis=1), np.gradient(i)],
            [np.interp(x, grid, y), np.interp(x, grid, y, -1, 2), np.interp(0.3, grid, y)],
            [np.searchsorted(np.sort(x), x), np.sort(x).searchsorted(x, side="right"), np.searchsorted(grid, 1)],
            [np.bincount(i), np.bincount(i, i * 0.5, minlength=9)],
            [np.convolve(x, taps, mode) for mode in ("full", "same", "valid")],
            [np.isclose(x, x[::-1], atol=0.5), np.isclose(x, x, equal_nan=True), np.isclose(i, 3)],
        )

    def arguments(n, m):
        grid = np.sort(doubles(n))
        x = np.concatenate([doubles(m), grid[[0, 1, 1, -1]], [np.inf, -np.inf, 0, 0, 0, 0, np.nan]])
        return normal(4, n), grid, x, np.arange(m) ** 2 % 13, np.append(np.inf if m == 5 else 1, doubles(m // 4))

    check(function, arguments(3, 5), arguments(20, 40), arguments(7, 14))
    check(lambda a, v: np.convolve(a, v, "same"), (np.arange(3), np.arange(8)), (np.arange(2), np.arange(5)))


def test_medians_and_reductions_that_skip_nan():
    names = "median nanmedian nansum nanprod nanmean nanvar nanstd nanmin nanmax nancumsum"

    def function(x):
        ranked = np.nanargmax(x[1:], 1), np.nanargmin(x), np.median(x[2]), np.nanstd(x, ddof=1, keepdims=True)
        return [getattr(np, name)(x, axis=1) for name in names.split()], ranked, np.median((x > 0) * 3, (0, 1))

    calls = [(normal(4, n),) for n in (2, 7, 20)]
    for (x,) in calls:
        x[0], x[1, ::2] = np.nan, np.nan
    check(function, *calls)


def test_ufuncs_at_indices():
    def function(x, i, values):
        grid = np.zeros((3, len(x)))
        np.add.at(x, i, values)
        np.subtract.at(grid, (i % 3, i), 1)
        np.maximum.at(grid, (slice(None), i), values)
        return grid

    check(function, (doubles(4), np.array([1, 1, -1]), doubles(3)), (doubles(9), np.arange(20) % 7, doubles(20)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_functions_keep_their_digits(dtype):
    edges = [0, -0.0, 1, 2, -1, -7, 1.01, 1.99, 1e-30, -1e-30, 1e30, np.inf, -np.inf, np.nan]
    x = np.concatenate([edges, np.linspace(0.01, 26, 999), np.geomspace(1e-9, 1e9, 99)]).astype(dtype)
    x = np.append(x, -np.linspace(0.01, 26, 99, dtype=dtype))
    functions, limits = (special.gammaln, special.erfc, special.ndtr), np.finfo(dtype)
    with warnings.catch_warnings(action="error"):
        results = tileweld.jit(lambda x: [function(x) for function in functions])(x)
    for got, function in zip(results, functions, strict=True):
        assert got.dtype == dtype
        rtol = 8 * limits.eps if dtype is np.float32 else 2e-13  # SciPy's own tails are no better
        np.testing.assert_allclose(got, function(x.astype(float)), rtol=rtol, atol=limits.tiny, err_msg=str(function))


def test_softmax_and_its_relatives():
    def function(x):
        return logsumexp(x[2:]), logsumexp(x, axis=1, keepdims=True), special.softmax(x, 1), special.log_softmax(x[2:])

    x = doubles(5, 7) * 400
    x[0], x[1, 0] = -np.inf, np.inf
    check(function, (x,), (doubles(3, 2),))


def test_other_calls_run_between_compiled_parts_with_one_warning():
    def function(a, b, degree):
        x = np.linalg.solve(a @ a.T + np.eye(len(a)), b * 2)
        slope, offset = np.polyfit(b, x, 1)
        return (
            [x + b, slope * b + offset, np.linalg.eigh(a + a.T).eigenvalues, np.linalg.slogdet(a)],
            [scipy.linalg.expm(a) @ b, special.j0(x), scipy.stats.norm.cdf(x, scale=2), scipy.stats.rankdata(x)],
            [np.percentile(x, 10 * degree), np.unique(b > 0), np.rot90(a) + 1, np.hanning(degree)],
        )

    jitted = tileweld.jit(function)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for n in 3, 8, 5:
            assert_same(jitted(doubles(n, n), doubles(n), n), function(doubles(n, n), doubles(n), n))
    (message,) = (str(each.message) for each in caught)
    assert f"np.linalg.solve ({__file__}:{function.__code__.co_firstlineno + 1})" in message
    assert all(name in message for name in ("scipy.linalg.expm", "scipy.special.j0", "scipy.stats.norm.cdf"))
    assert builds(jitted) == 1


@pytest.mark.filterwarnings("ignore:jit ")
def test_numpy_repeats_a_call_that_raises_or_changes_its_type():
    def function(a, b):
        b += 1
        return np.linalg.solve(a, b), np.linalg.eigvals(a)

    jitted, b = tileweld.jit(function), np.zeros(2)
    for a in np.eye(2), np.array([[0.0, 1], [-1, 0]]):
        assert_same(jitted(a, np.zeros(2)), function(a, np.zeros(2)))
    with pytest.raises(np.linalg.LinAlgError):
        jitted(np.zeros((2, 2)), b)
    assert b.tolist() == [1, 1]


def writes_to_a_view(x):
    np.rot90(x)[0] = 1


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (writes_to_a_view, "np.rot90"),
        (lambda x: np.place(x, x > 0, 1), "np.place"),
        (lambda x: abs(np.fft.fft(x)), "np.fft.fft"),
        (lambda x: np.apply_along_axis(lambda row: row[0], 1, x), "np.apply_along_axis"),
        (lambda x: scipy.interpolate.CubicSpline(np.arange(3), x)(0.5), "scipy.interpolate.CubicSpline"),
    ],
)
def test_what_cannot_run_between_parts_leaves_all_to_numpy(function, name):
    ours, theirs = doubles(3, 3), doubles(3, 3)
    with pytest.warns(UserWarning, match=rf"jit leaves .*{name}.*test_jit_science.py:\d+"):
        assert_same((tileweld.jit(function)(ours), ours), (function(theirs), theirs))
