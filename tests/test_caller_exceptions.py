"""What the caller's signal handlers and trace functions raise passes through tileweld unchanged."""

import functools
import os
import random
import signal
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tileweld
from tileweld.errors import CompilerBug, TileweldError, genuine, suppress
from tileweld.onnxruntime import InferenceSession

PACKAGE = str(Path(tileweld.__file__).parent)
KINDS = OSError, TimeoutError, ValueError, RuntimeError, KeyError, TypeError, type("Custom", (Exception,), {})
X = np.arange(300, dtype=np.float32)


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


class Striker:
    """Raises where Python runs signal handlers: as a function starts, or after a call into C."""

    def __init__(self, place=None, error=None):
        self.place, self.error, self.places, self.struck = place, error, {}, False

    def __call__(self, frame, event, _):
        if event not in ("call", "c_return"):
            return
        # Those that the standard library catches for us count too, but not those of its threads and processes.
        own = frame
        while own and Path(own.f_code.co_filename).stem in FILE_MODULES:
            own = own.f_back
        if own and own.f_code.co_filename.startswith(PACKAGE):
            place = own.f_code.co_filename, own.f_lineno, frame.f_code.co_filename, frame.f_lineno, event
            self.places[place] = None
            if place == self.place:
                self.struck = True
                raise self.error

    def run(self, action):
        sys.setprofile(self)
        try:
            action()
        finally:
            sys.setprofile(None)


FILE_MODULES = {"pathlib", "shutil", "<frozen genericpath>", "<frozen posixpath>"}


def model_of(weights):
    ports = [[helper.make_tensor_value_info(name, 1, [300])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "g", *ports)
    graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


@pytest.mark.parametrize(
    ("name", "count"), [("cold", 6), ("warm", 80), ("load", 80), ("save", 80), ("run", 40), ("session", 40)]
)
def test_an_exception_passes_through_from_anywhere(tmp_path, monkeypatch, name, count):
    source, saved, rng = tmp_path / "model.onnx", tmp_path / "model.twm", random.Random(name)
    onnx.save(model_of(X), source, save_as_external_data=True, location="weights")
    model = tileweld.compile(source)
    model.save(saved, isa="portable")
    action = {
        "cold": lambda: tileweld.compile(model_of(X + np.float32(rng.random()))),
        "warm": lambda: tileweld.compile(source),
        "load": lambda: tileweld.load(saved, isa="portable"),
        "save": lambda: model.save(saved, isa="portable"),
        "run": lambda: model.run({"x": X.tolist()}),
        "session": lambda: InferenceSession(source).run(["y"], {"x": X}),
    }[name]
    dropped = []  # by Python itself, in a finaliser
    monkeypatch.setattr(sys, "unraisablehook", lambda event: dropped.append(event.exc_value))
    action()
    (survey := Striker()).run(action)
    places = [place for place in survey.places if name != "cold" or "/runtime/" in place[0]]
    lost, strikes = [], 0
    for place in rng.sample(places, min(count, len(places))):
        kinds = [kind for kind in KINDS if kind is not TypeError or place[0] == place[2]]  # pathlib's / takes those
        striker, outcome = Striker(place, rng.choice(kinds)("the caller's")), None
        try:
            striker.run(action)
        except Exception as error:
            outcome = error
        strikes += striker.struck
        if striker.struck and outcome is not striker.error and striker.error not in dropped:
            lost.append(f"{striker.error!r} at {place} became {outcome!r}")
    assert not lost, "\n".join(lost)
    assert strikes > min(count, len(places)) / 2
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "model.twm", "weights"]
    for each in model, tileweld.compile(source), tileweld.load(saved, isa="portable"):
        np.testing.assert_array_equal(each.run({"x": X})[0], 2 * X)


@pytest.mark.parametrize("start", [tileweld.compile, InferenceSession])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("victim", ["frontends.onnx.loading.split_weights", "passes.pipeline.lower"])
def test_a_bug_is_not_blamed_on_the_model_or_the_cache(tmp_path, monkeypatch, start, kind, victim):
    def broken(*_):
        raise bug

    bug = kind("a bug") if kind is not OSError else FileNotFoundError(2, "No such file", "/absent/header.h")
    onnx.save(model_of(np.frombuffer(os.urandom(300), np.uint8).astype(np.float32)), tmp_path / "model.onnx")
    monkeypatch.setattr(f"tileweld.{victim}", broken)
    with pytest.raises(kind) as caught:
        start(tmp_path / "model.onnx" if kind is not OSError else (tmp_path / "model.onnx").read_bytes())
    assert caught.value is bug
