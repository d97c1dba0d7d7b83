"""Compares a jitted function with itself, run by NumPy."""

import linecache
import random
import textwrap
import warnings
from copy import deepcopy

import numpy as np

import tileweld

LEFT_TO_NUMPY = "jit leaves"
TOLERANCE = {2: 4e-3, 4: 2e-5, 8: 1e-11}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def assert_same(got, want, label=""):
    assert type(got).__name__ == type(want).__name__, f"{label}: {got!r} is not {want!r}"
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want:
            assert_same(got[key], want[key], f"{label} {key}")
    elif isinstance(want, tuple | list):
        for number, (a, b) in enumerate(zip(got, want, strict=True)):
            assert_same(a, b, f"{label} {number}")
    elif not isinstance(want, np.ndarray | np.generic | float):
        assert got == want, label
    else:
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), label
        if want.dtype.kind == "f":
            tolerance = TOLERANCE[want.itemsize]
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(got, want, err_msg=label)


def builds(jitted):
    return len(jitted._models)


def check(function, *calls, count=1, **options):
    """Each call is a tuple of arguments. What the function writes to them is compared too."""
    jitted = tileweld.jit(function, **options)
    for arguments in calls:
        ours, theirs = ([x.copy() if isinstance(x, np.ndarray) else x for x in arguments] for _ in range(2))
        with np.errstate(all="ignore"):
            want = function(*theirs)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", LEFT_TO_NUMPY)
            assert_same(jitted(*ours), want, str([np.shape(x) for x in arguments]))
        assert_same(ours, theirs, "the arguments")
    assert count is None or builds(jitted) == count
    return jitted


def check_program(source, count=None, compiled=True):
    """Runs a module twice, with and without `jit`, and compares all that it passes to `see`.

    `compiled` says whether no call, or some call, is left to NumPy. None allows either.
    """
    seen, made = ([], []), []
    source, path = textwrap.dedent(source), f"<program {hash(source)}>"
    code, linecache.cache[path] = compile(source, path, "exec"), (len(source), None, source.splitlines(True), path)

    def jit(function, **options):
        made.append(tileweld.jit(function, **options))
        return made[-1]

    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        for values, wrap in zip(seen, (lambda function, **_: function, jit), strict=True):
            np.random.seed(0), random.seed(0)
            names = {"np": np, "jit": wrap, "x": np.arange(1.0, 5)}
            exec(code, names | {"see": lambda *items, to=values: to.append(deepcopy(items))})
    assert seen[0]
    assert_same(seen[1], seen[0])
    left = [str(each.message) for each in caught if LEFT_TO_NUMPY in str(each.message)]
    assert compiled in (None, not left), left
    assert not any("inside tileweld" in message for message in left), left
    assert count is None or sum(map(builds, made)) == count
    return left
