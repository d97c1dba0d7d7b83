"""The exact pointwise ops, casts and folds of `vector.h`, against NumPy."""

from fractions import Fraction

import numpy as np
import pytest
from vector_driver import COMPUTE, FOLDS, OPS, SHORT
from vector_samples import BOUNDS, any_bits, assert_same, edges, mixed, operands

from tileweld.ir import ops
from tileweld.ir.dtypes import DType

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_compute_type = pytest.mark.parametrize("dtype", COMPUTE, ids=str)


@each_compute_type
def test_exact_ops_match_their_reference(driver, rng, dtype, subtests):
    for op in OPS:
        if dtype not in op.dtypes or op is ops.SELECT or (dtype.is_float and op.name in BOUNDS):
            continue
        arguments = operands(dtype, op.arity, rng)
        result = DType.BOOL if op.predicate else dtype
        expected = np.asarray(op.reference(*arguments)).astype(result.numpy)
        with subtests.test(op.name):
            assert_same(driver.map(f"{op}_{dtype}", result, *arguments), expected, op not in (ops.MAX, ops.MIN))


@pytest.mark.parametrize("dtype", [DType.F32, DType.F64], ids=str)
def test_fma_rounds_once_where_the_instruction_set_has_one(driver, rng, dtype):
    a, b = rng.normal(size=(2, 256)).astype(dtype.numpy)
    rounded = a * b
    errors = [Fraction(x) * Fraction(y) - Fraction(p) for x, y, p in np.stack([a, b, rounded], 1).tolist()]
    expected = np.array([float(error) * driver.has_fma for error in errors], dtype.numpy)
    np.testing.assert_array_equal(driver.map(f"fma_{dtype}", dtype, a, b, -rounded), expected)


def test_division_of_indices_is_exact(driver, rng):
    """A vector of short operands takes a path of its own, so a mixture would seldom reach it."""
    b = rng.integers(-(2**26), 2**26, 4096) >> rng.integers(0, 27, 4096)
    a = b * rng.integers(-(2**26), 2**26, 4096) + rng.integers(-1, 2, 4096)
    assert_same(driver.map("div_i64", DType.I64, a, b), ops.DIV.reference(a, b))


@each_compute_type
def test_select_splat_and_first(driver, rng, dtype):
    mask, a, b = any_bits(DType.BOOL, 512, rng), mixed(dtype, 512, rng), mixed(dtype, 512, rng)
    assert_same(driver.map(f"select_{dtype}", dtype, mask, a, b), np.where(mask, a, b))
    for first in edges(dtype):
        vector = np.concatenate([[first], a[1 : driver.lanes]])
        assert_same(driver.call(f"splat_first_{dtype}", vector, vector)[0], np.full_like(vector, first))


@pytest.mark.parametrize("kept", "ab")
def test_a_selection_between_merged_bits_and_their_source(driver, rng, kept):
    a, b = any_bits(DType.I32, driver.lanes, rng), any_bits(DType.I32, driver.lanes, rng)
    c = np.resize(np.array([-1, 1], np.int32), driver.lanes)
    expected = np.where(c < 0, a & 0xFF0 | b & ~0xFF0, a if kept == "a" else b)
    assert_same(driver.call(f"merge_bits_or_keep_{kept}", a, a, b, c)[0], expected)


@pytest.mark.parametrize(("name", "constant"), [("one", 1), ("nan", np.nan)])
def test_nan_wins_against_a_constant(driver, name, constant):
    x = np.resize(np.array([np.nan, -3, 3, np.inf], np.float32), driver.lanes)
    larger, smaller, _ = driver.call(f"extremes_with_{name}", x, x, x)
    assert_same(larger, np.maximum(x, constant))
    assert_same(smaller, np.minimum(x, constant))


@each_compute_type
def test_casts(driver, rng, dtype):
    (x,) = operands(dtype, 1, rng, 20000)
    for result in (other for other in COMPUTE if other is not dtype):
        actual = driver.map(f"cast_{dtype}_{result}", result, x)
        fits = np.full(len(x), True)
        if dtype.is_float and result.is_integer:
            fits = (np.trunc(x) >= result.lowest) & (x < float(result.highest + 1))
        assert_same(actual[fits], x[fits].astype(result.numpy))


def around_ties(half, wide):
    """Each value of a 16-bit float type, each midpoint between two, and the neighbours of those midpoints."""
    values = np.arange(2**15, dtype=np.uint16).view(half.numpy).astype(np.float64)
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    ties = (values + np.append(steps, steps[-1]) / 2).astype(wide.numpy)
    above = np.append(values[1:], np.inf)
    to_even = np.where(np.arange(len(values)) % 2, above, values)
    x = np.concatenate([values, np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)], dtype=wide.numpy)
    rounded = np.concatenate([values, values, to_even, above], dtype=np.float32)
    return np.concatenate([x, -x]), np.concatenate([rounded, -rounded])


@pytest.mark.parametrize("half", [DType.F16, DType.BF16], ids=str)
def test_halves_round_once_to_nearest_even(driver, half):
    x, expected = around_ties(half, DType.F32)
    assert_same(driver.map(f"round_{half}", DType.F32, x), expected)
    assert_same(driver.map(f"encode_{half}", half, x), expected.astype(half.numpy))
    x, expected = around_ties(half, DType.F64)
    assert_same(driver.map(f"round_f64_{half}", DType.F32, x), expected)
    extremes = np.array([1e300, -np.inf, np.nan, -1e-300])
    assert_same(driver.map(f"round_f64_{half}", DType.F32, extremes), extremes.astype(np.float32))


@pytest.mark.parametrize("short", SHORT, ids=str)
def test_short_types_convert(driver, rng, short):
    wide = SHORT[short]
    every = np.arange(2**16, dtype=np.uint16).view(short.numpy)
    assert_same(driver.map(f"decode_{short}", wide, every), every.astype(wide.numpy))
    nearly_infinite_nans = np.array([0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(wide.numpy)
    x = np.concatenate([*operands(wide, 1, rng), nearly_infinite_nans])
    assert_same(driver.map(f"round_{short}", wide, x), x.astype(short.numpy).astype(wide.numpy))


def test_any_byte_but_zero_is_true(driver):
    every = np.arange(256, dtype=np.uint8)
    assert_same(driver.map("decode_bool", DType.BOOL, every), every != 0)


def test_folds_reach_every_lane(driver, rng, subtests):
    shape = (256, driver.lanes)
    for op, dtype in FOLDS:
        if dtype is DType.BOOL:
            x = (rng.random(shape) < 0.1) ^ (op is ops.AND)
        elif dtype.is_float and op in (ops.ADD, ops.MUL):
            x = (rng.choice([-1, 1], shape) * 2.0 ** rng.integers(-6, 7, shape)).astype(
                dtype.numpy
            )  # exact in any order
        else:
            x = mixed(dtype, 256 * driver.lanes, rng).reshape(shape)
        actual = driver.map(f"fold_{op}_{dtype}", dtype, x.ravel()).reshape(shape)
        with subtests.test(f"{op}_{dtype}"):
            assert_same(actual[:, 0], op.reference.reduce(x, axis=1, dtype=dtype.numpy), zero_signs=False)
            assert_same(actual, actual[:, :1].repeat(driver.lanes, axis=1))


def test_lane_numbers_and_masks(driver):
    lanes = np.arange(driver.lanes, dtype=np.int64)
    for iota in driver.call("iota", np.zeros_like(lanes, np.int32), np.zeros_like(lanes)):
        assert iota.tolist() == lanes.tolist()
    for n in [*range(-1, driver.lanes + 2), 32, 256, 2**31, 2**32 + 1, 2**63 - 1, 1 - 2**32, -(2**63)]:
        assert_same(driver.call("lanes_below", lanes < 0, n=n)[0], lanes < n)
    for lane in range(-1, driver.lanes):
        assert driver.call("any", np.zeros(1, np.int32), lanes == lane)[0][0] == (lane >= 0)
