"""Compares a jitted function with itself, run by NumPy."""

import numpy as np

import tileweld

TOLERANCE = {2: 4e-3, 4: 2e-5, 8: 1e-11}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def assert_same(got, want, label=""):
    assert type(got) is type(want) or (np.ndim(want) == 0 and isinstance(got, np.generic)), label
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want:
            assert_same(got[key], want[key], f"{label} {key}")
    elif isinstance(want, tuple | list):
        for number, (a, b) in enumerate(zip(got, want, strict=True)):
            assert_same(a, b, f"{label} {number}")
    else:
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), label
        if want.dtype.kind == "f":
            tolerance = TOLERANCE[want.itemsize]
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(got, want, err_msg=label)


def builds(jitted):
    return sum(1 + len(compiled.model._variants) for compiled in jitted._compiled.values())


def check(function, *calls, count=1, **options):
    """Each call is a tuple of arguments. What the function writes to them is compared too."""
    jitted = tileweld.jit(function, **options)
    for arguments in calls:
        ours, theirs = ([x.copy() if isinstance(x, np.ndarray) else x for x in arguments] for _ in range(2))
        with np.errstate(all="ignore"):
            want = function(*theirs)
        assert_same(jitted(*ours), want, str([np.shape(x) for x in arguments]))
        assert_same(ours, theirs, "the arguments")
    assert count is None or builds(jitted) == count
    return jitted
