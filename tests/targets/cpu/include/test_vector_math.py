"""The error of each math function of `vector.h`, over its whole range."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
from vector_samples import MEASURED, assert_same, exact, in_domain, math_arguments, ulps

from tileweld.ir.dtypes import DType

each_float = pytest.mark.parametrize("dtype", [DType.F32, DType.F64], ids=str)


@functools.cache
def sample(name, dtype):
    count = 1000 if (name, dtype) == ("erf", DType.F64) else 10000  # mpmath is slow
    arguments = in_domain(name, math_arguments(name, dtype, count, np.random.default_rng(1)))
    return arguments, exact(name, *arguments)


@pytest.mark.parametrize(("name", "dtype", "bound"), MEASURED, ids=str)
def test_error_is_within_the_bound(driver, name, dtype, bound):
    arguments, expected = sample(name, dtype)
    errors = ulps(driver.map(f"{name}_{dtype}", dtype, *arguments), expected)
    worst = errors.argmax()
    assert errors[worst] <= bound, [argument[worst] for argument in arguments]


def test_the_docs_give_the_same_bounds():
    page = (Path(__file__).parents[4] / "docs/numerics.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| ([\d.]+) .*? \| ([\d.]*)", page, re.MULTILINE)
    bounds = [(name, *pair) for name, *texts in rows for pair in zip((DType.F32, DType.F64), texts, strict=True)]
    assert [(name, dtype, float(bound)) for name, dtype, bound in bounds if bound] == MEASURED


@pytest.mark.parametrize("name", ["exp", "exp_nonpositive"])
def test_exp_is_exact_for_the_largest_score_and_for_masked_ones(driver, name):
    x = np.array([0, -0.0, *-np.geomspace(104.5, 3.4e38, 5000), -np.inf], np.float32)
    assert_same(driver.map(f"{name}_f32", DType.F32, x), (x == 0).astype(np.float32))


@each_float
@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_sigmoids_reach_one_and_never_pass_it(driver, name, dtype):
    x = np.concatenate([np.linspace(2, 20, 100000), np.geomspace(20, 3e38, 1000), [np.inf]], dtype=dtype.numpy)
    y = driver.map(f"{name}_{dtype}", dtype, x)
    assert y.max() == 1
    assert (y[x >= 20] == 1).all()
    assert_same(driver.map(f"{name}_{dtype}", dtype, -x), -y)


@each_float
def test_powers_that_a_float_holds_are_exact(driver, dtype):
    cases = [(x, y, x**y) for x in range(-30, 31) for y in range(25) if abs(x**y) < 2**24]
    cases += [(x * x, 0.5, x) for x in range(1, 1000)] + [(2, y, 2.0**y) for y in range(-149, 128)]
    x, y, expected = np.array(cases, dtype.numpy).T
    assert_same(driver.map(f"pow_{dtype}", dtype, x, y), expected)
