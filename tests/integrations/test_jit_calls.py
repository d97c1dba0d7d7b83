"""When a jitted function compiles, and what it says when it cannot."""

import math
import pickle
import signal
from collections import namedtuple

import numpy as np
import pytest
from against_numpy import assert_same, builds, check, normal

import tileweld
from tileweld.errors import CompilerBug
from tileweld.frontends.numpy.array import FUNCTIONS


def centred(x):
    return x - np.ones(len(x), x.dtype) @ x / len(x)


@tileweld.jit
def damped(x, rate=0.5):
    return centred(x) * math.exp(-rate * 2)


def test_one_build_serves_every_size_and_every_python_number():
    for arguments in (
        (normal(4, 3),),
        (normal(1, 9), 2.0),
        (normal(40, 1).T, -1.0),
        (normal(5, 0), 0.0),
        (normal(4, 3),),
    ):
        assert_same(damped(*arguments), damped.__wrapped__(*arguments))
    assert_same(damped(rate=1.0, x=normal(2, 2)), damped.__wrapped__(normal(2, 2), 1.0))
    assert builds(damped) == 1
    assert pickle.loads(pickle.dumps(damped)) is damped
    text = damped.explain(normal(4, 3))
    assert "schedule fused" in text and "multiply 'test_jit_calls.py:" in text


def test_new_dtypes_and_ranks_and_sizes_that_broadcast_compile_again():
    x = normal(3, 4)
    calls = (x, x), (x, x[:1]), (x[:2], x[:1]), (x, x), (x, 2), (x, np.float64(2)), (x, x[0]), (x, 3)
    check(lambda a, b: a * b, *calls, count=5)


def test_static_values_and_sizes_steer_python():
    Result = namedtuple("Result", "value parts")

    def function(x, times, mode):
        for _ in range(times):
            x = x * 2 if mode == "double" else x + 1
        return Result(x, list(x)) if x.shape[0] < 3 else {"long": x, "mode": mode, "very": x.shape[0] > 7}

    calls = (
        (normal(5), 2, "double"),
        (normal(9), 2, "double"),
        (normal(2), 2, "double"),
        (normal(5), 2, "double"),
        (normal(1), 3, None),
    )
    check(function, *calls, count=3, static="times")


def test_a_jitted_function_may_call_another():
    x = normal(3, 2)
    assert_same(tileweld.jit(lambda x: damped(x) + 1)(x), damped.__wrapped__(x) + 1)


def branches(x):
    if x.sum() > 0:
        return x


def loops(x, n=3):
    return [x for _ in range(n)]


def writes_through_a_reshape(x):
    flat = (x + 1).reshape(-1)
    flat[0] = 1


def hides_a_refusal(x):
    try:
        return x * 2 if x.max() > 0 else x
    except Exception:
        return x


@pytest.mark.parametrize(
    ("function", "line", "advice"),
    [
        (branches, "if x.sum() > 0:", "np.where"),
        (loops, "range(n)", "tileweld.fori_loop"),
        (writes_through_a_reshape, "flat[0] = 1", ".copy()"),
        (hides_a_refusal, "x.max() > 0", "np.where"),
    ],
)
def test_an_error_points_at_the_line_and_says_what_to_write(function, line, advice):
    with pytest.raises(tileweld.UnsupportedError) as caught:
        tileweld.jit(function)(normal(2, 2))
    place, _, rest = str(caught.value).partition(": ")
    path, _, number = place.rpartition(":")
    with open(path) as file:
        assert line in file.readlines()[int(number) - 1]
    assert advice in rest


def test_bad_arguments_get_clear_errors():
    def function(a, b, k):
        a += b[k] + k

    jitted, small = tileweld.jit(function), np.zeros(3, np.int8)
    for arguments, message in [
        ((small, np.zeros((9, 2), np.int8), 1), r"add 'test_jit_calls.py:\d+': sizes 3 and 2"),
        ((small, np.zeros((9, 3), np.int8), 9), "out of range"),
        ((small, np.zeros((300, 3), np.int8), 200), "does not fit int8"),
        ((small, np.zeros((9, 3)), 1), "Cannot cast"),
        ((np.ma.array(small), small, 1), "MaskedArray"),
        ((small.astype(complex), small, 1), "complex128"),
    ]:
        with pytest.raises(tileweld.TileweldError, match=message):
            jitted(*arguments)
    with pytest.raises(tileweld.TileweldError, match="static names 'z'"):
        tileweld.jit(function, static="z")


@pytest.mark.parametrize("kind", [TimeoutError, TypeError, KeyError, KeyboardInterrupt, tileweld.TileweldError])
def test_the_functions_own_exception_passes_through_after_its_writes(kind):
    error, x = kind("mine"), np.zeros(2)

    def function(x, n):
        x += 1
        if n < 0:
            raise error

    with pytest.raises(kind) as caught:
        tileweld.jit(function)(x, -1)
    assert caught.value is error and x.tolist() == [1, 1]


def test_an_exception_from_a_signal_handler_passes_through_a_trace(monkeypatch):
    def handler(number, frame):
        raise ValueError("time is up")

    monkeypatch.setitem(FUNCTIONS, "sum", lambda r, a: signal.raise_signal(signal.SIGUSR1))
    old = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(ValueError, match="time is up"):
            tileweld.jit(lambda x: x.sum())(np.ones(2))
    finally:
        signal.signal(signal.SIGUSR1, old)


def test_a_bug_of_ours_is_not_blamed_on_the_function(monkeypatch):
    from tileweld.frontends.numpy import ufuncs

    monkeypatch.setitem(ufuncs._UFUNCS, "exp", None)
    with pytest.warns(UserWarning, match="failed inside tileweld"):
        assert tileweld.jit(lambda x: np.exp(x))(np.zeros(1)) == 1

    def broken(x):
        raise CompilerBug("a rule is broken")

    monkeypatch.setitem(ufuncs._UFUNCS, "exp", broken)
    with pytest.raises(CompilerBug):
        tileweld.jit(lambda x: np.exp(x))(np.zeros(1))
