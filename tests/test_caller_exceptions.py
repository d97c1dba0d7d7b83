"""What the caller's signal handlers and trace functions raise passes through tileweld unchanged."""

import functools
import os
import signal
import sys

import pytest

from tileweld.errors import CompilerBug, TileweldError, genuine, suppress


def plain(number, frame):
    raise OSError(5, "the caller's")


def starred(*_):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    plain(None, None)


def forgetful(number, frame):
    del number, frame
    raise OSError(5, "the caller's")


class Deadline:
    def __call__(self, label, number, frame):
        raise OSError(5, label)


@pytest.mark.parametrize("handler", [plain, starred, forgetful, functools.partial(Deadline(), "the caller's")])
def test_what_a_signal_handler_raises_is_not_caught(handler):
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(OSError, match="the caller's"), suppress(OSError):
            try:
                signal.raise_signal(signal.SIGUSR1)
            except genuine(OSError):
                pytest.fail("caught")
    finally:
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("at", ["call", "line", "return"])
def test_what_a_trace_function_raises_is_not_caught(at):
    def trace(frame, event, _):
        if event == at:
            raise ValueError("the caller's")
        return trace

    previous = sys.gettrace()
    try:
        with pytest.raises(ValueError, match="the caller's"), suppress(ValueError):
            sys.settrace(trace)
            os.fsencode("name")
    finally:
        sys.settrace(previous)


def test_an_operations_own_error_is_caught_and_a_bug_is_not(tmp_path):
    with suppress(OSError):
        (tmp_path / "absent").read_text()
    with pytest.raises(CompilerBug), suppress(TileweldError):
        try:
            (tmp_path / "absent").read_text()
        except genuine(ValueError, OSError):
            raise CompilerBug("reached") from None
