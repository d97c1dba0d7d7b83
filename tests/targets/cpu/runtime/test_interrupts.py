"""A signal handler that raises stops a run, and the model and its inputs are sound afterwards."""

import contextlib
import signal

import numpy as np
import pytest

import tileweld


class Stop(Exception):
    pass


@contextlib.contextmanager
def alarm(handler):
    """After a little CPU time, which a busy machine does not use up."""
    previous = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def stop(*_):
    signal.setitimer(signal.ITIMER_PROF, 0)
    raise Stop


def powers(x):
    y = x
    for _ in range(12):
        y = y @ x
    return y


def permutation(size):
    return np.roll(np.eye(size, dtype=np.float32), 1, 0)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_run_stops_before_its_end_even_within_a_kernel(threads):
    @tileweld.jit(threads=threads)
    def function(x, done):
        done += powers(x).sum()

    done = np.zeros(1, np.float32)
    function(permutation(9), done)
    assert done == 9
    with pytest.raises(Stop), alarm(stop):
        function(permutation(3000), done)
    assert done == 9
    function(permutation(300), done)
    assert done == 309


def test_a_handler_that_returns_may_run_the_model_itself():
    function, inner = tileweld.jit(powers), []
    small, large = permutation(5), permutation(1000)
    function(small), function(large[:64, :64].copy())
    with alarm(lambda *_: inner.append(function(small))):
        result = function(large)
    np.testing.assert_array_equal(result, np.roll(large, 12, 0))
    assert inner
    assert all(np.array_equal(each, np.roll(small, 12, 0)) for each in inner)


def test_inputs_are_updated_all_or_not_at_all():
    @tileweld.jit(threads=1)
    def function(x, total):
        x *= 2
        total += powers(x).max()

    x, total = permutation(1000), np.zeros(1, np.float32)
    function(permutation(9), total.copy())
    with pytest.raises(Stop), alarm(stop):
        function(x, total)
    assert (x.sum(), total[0]) in ((1000, 0), (2000, 2**13))
