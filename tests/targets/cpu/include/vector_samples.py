"""Arguments for the vector functions, and the ways that their results are compared."""

import math

import ml_dtypes
import mpmath
import numpy as np

from tileweld.ir.dtypes import DType

# The largest error of each function, in ULPs, as float32 and as float64. docs/numerics.md has the same table.
BOUNDS = {
    "exp": (2.5, 1),
    "exp_nonpositive": (2.5, None),
    "expm1": (2, 2.5),
    "log": (1.5, 1.5),
    "log1p": (1.5, 1.5),
    "tanh": (6.5, 3),
    "erf": (7, 2),
    "sin": (2, 3),
    "cos": (2, 3),
    "atan": (2, 2),
    "pow": (0.6, 1.5),
    "sqrt": (0.5, 0.5),
}
MEASURED = [
    (name, dtype, bound)
    for name, bounds in BOUNDS.items()
    for dtype, bound in zip((DType.F32, DType.F64), bounds, strict=True)
    if bound is not None
]


def edges(dtype):
    """The values at which something changes."""
    if dtype is DType.BOOL:
        return np.array([False, True])
    if dtype.is_integer:
        values = [0, 3, 5, 100, *(2**k + d for k in (1, 3, 5, 6, 7, 8, 15, 16, 31, 32, 52, 53, 63) for d in (-1, 0, 1))]
        values += [2**62 + 2**38 + d for d in (-1, 0, 1)]  # a tie as a float32, which a double would blur
        return np.array([sign * v % 2**64 for v in values for sign in (1, -1)], np.uint64).astype(dtype.numpy)
    info = ml_dtypes.finfo(dtype.numpy)
    values = [0, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 10, 65504, 65520, np.inf, np.nan]
    values += [float(v) for v in (info.smallest_subnormal, info.tiny, info.max)]
    values += [0.5 - float(info.eps) / 4, 1 - float(info.epsneg), 1 + float(info.eps)]
    values += [2.0**k + d for k in (22, 23, 24, 31, 32, 51, 52, 53, 63) for d in (-1, -0.5, 0, 1)]
    with np.errstate(over="ignore"):
        return np.array([sign * v for v in map(float, values) for sign in (1, -1)]).astype(dtype.numpy)


def any_bits(dtype, count, rng):
    if dtype is DType.BOOL:
        return rng.random(count) < 0.5
    return np.frombuffer(rng.bytes(count * dtype.bytes), dtype.numpy)


def mixed(dtype, count, rng):
    """Edges, any bits, and values of every ordinary size, shuffled."""
    if dtype.is_float:
        ordinary = (rng.normal(size=count) * 2.0 ** rng.integers(-12, 12, count)).astype(dtype.numpy)
    elif dtype.is_integer:
        ordinary = any_bits(dtype, count, rng) >> rng.integers(0, 8 * dtype.bytes, count).astype(dtype.numpy)
    else:
        ordinary = any_bits(dtype, count, rng)
    pool = np.concatenate([rng.choice(edges(dtype), count), any_bits(dtype, count, rng), ordinary, ordinary])
    return rng.choice(pool, count)


def operands(dtype, arity, rng, count=4096):
    """Every combination of edges, and then a mixture."""
    grid = np.meshgrid(*[edges(dtype)] * arity)
    return [np.concatenate([axis.ravel(), mixed(dtype, count, rng)]) for axis in grid]


def assert_same(actual, expected, zero_signs=True):
    """Equal values, any NaN for a NaN, and zeros of the same sign."""
    assert actual.dtype == expected.dtype
    if actual.dtype == np.bool_:
        actual, expected = actual.view(np.uint8), expected.view(np.uint8)
    elif actual.dtype.kind not in "iu":
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        if zero_signs:
            np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))
    np.testing.assert_array_equal(actual, expected)


def math_arguments(name, dtype, count, rng):
    """Arguments over the whole range of a function, and more of them where it is hardest."""
    info = np.finfo(dtype.numpy)
    lowest, highest = math.log(info.smallest_subnormal), math.log(info.max)
    if name == "pow":
        x, y = operands(dtype, 2, rng, count)
        # Results over the whole range, from bases of any size and from bases near 1.
        near_one = 1 + rng.uniform(-0.5, 1, count) * 0.5 ** (
            rng.integers(0, info.nmant, count) * rng.integers(0, 2, count)
        )
        bases = np.concatenate([np.exp(rng.uniform(lowest, highest, count)), near_one]).astype(dtype.numpy)
        with np.errstate(divide="ignore"):
            powers = rng.uniform(lowest - 2, highest + 2, 2 * count) / np.log(bases)
        whole = rng.integers(-20, 20, (2, count))
        return [np.concatenate(parts, dtype=dtype.numpy) for parts in ((x, bases, whole[0]), (y, powers, whole[1]))]
    near_quadrants = np.rint(2 ** rng.uniform(0, 24, count)) * np.longdouble("1.57079632679489661923")
    spans = [(-1, 1), (-10, 10), (lowest - 2, highest + 2)]
    parts = [edges(dtype), any_bits(dtype, count, rng), mixed(dtype, count, rng), near_quadrants]
    parts += [rng.uniform(*span, count) for span in spans]
    if dtype is DType.F64:
        parts.append([math.ldexp(6381956970095103, 797)])  # the double that is nearest to a multiple of pi / 2
    return [np.concatenate(parts, dtype=dtype.numpy)]


def exact(name, *arguments):
    """The function in a longer type: float64 for float32, and long double for float64."""
    longer = np.float64 if arguments[0].dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        if name != "erf":
            function = {"exp_nonpositive": "exp", "atan": "arctan", "pow": "power"}.get(name, name)
            # Multiplying quietens signalling NaNs, for which C's pow has other special cases.
            results = getattr(np, function)(*(argument.astype(longer) * 1 for argument in arguments))
            if name == "pow":  # glibc's powl(-inf, -2^63) is wrong; the powers of infinity are exact in any type
                return np.where(np.isinf(arguments[0]), np.power(arguments[0], arguments[1] * 1), results)
            return results
        values = arguments[0].astype(np.float64)
    rounded = np.fromiter(map(math.erf, values.tolist()), np.float64).astype(longer)
    if longer is np.longdouble:
        with mpmath.workprec(80):
            for i in np.flatnonzero((np.abs(values) < 7) & (values != 0)):
                rounded[i] *= 1 + np.longdouble(float(mpmath.erf(values[i]) / float(rounded[i]) - 1))
    return rounded


def ulps(actual, expected):
    """The error of each result in units of the last place of the exact one. A wrong NaN or sign is infinite."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        beyond = np.ldexp(expected.dtype.type(1), info.maxexp)  # where the next float would be, if not for infinity
        ours, theirs = (np.clip(values.astype(expected.dtype), -beyond, beyond) for values in (actual, expected))
        exponent = np.frexp(np.clip(np.abs(theirs), info.tiny, info.max))[1]
        errors = np.ldexp(np.abs(ours - theirs), info.nmant + 1 - exponent)
    wrong = (np.signbit(actual) != np.signbit(expected)) | np.isnan(actual) | (np.isinf(expected) & ~np.isinf(actual))
    return np.where(np.isnan(expected), np.where(np.isnan(actual), 0, np.inf), np.where(wrong, np.inf, errors))


def in_domain(name, arguments):
    return [argument[~(argument > 0)] for argument in arguments] if name == "exp_nonpositive" else arguments
