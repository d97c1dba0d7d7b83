"""Times a model beside other engines. They take turns, so that drift of the machine hits all alike."""

from __future__ import annotations

import math
import os
import sys
import time
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import genuine
from .peers import PEERS, Run, import_peer
from .remote import Failure, Remote, settle

_FEWEST_RUNS = 3
_ROUNDS = 5
_PATIENCE_SECONDS = 600


@dataclass
class Result:
    """One engine's."""

    version: str
    start_seconds: float
    difference: float = 0.0  # of its outputs from tileweld's
    times: array[float] = field(default_factory=lambda: array("d"))

    def quantile(self, share: float) -> float:
        return float(np.quantile(self.times, share))


def time_runs(run: Run, feeds: Mapping[str, Any], seconds: float) -> array[float]:
    times, deadline = array("d"), time.perf_counter() + seconds
    while len(times) < _FEWEST_RUNS or time.perf_counter() < deadline:
        start = time.perf_counter()
        run(feeds)
        times.append(time.perf_counter() - start)
    return times


def difference(got: Any, want: Any) -> float:
    """The worst of the outputs' errors, each as a root mean square over that of the wanted values.

    It is 1 if only the wanted ones are all zero, and infinite if they disagree on a shape, a type, a string, a NaN
    or an infinity.
    """
    if isinstance(want, dict):
        alike = isinstance(got, dict) and got.keys() == want.keys()
        return difference([got[key] for key in want], list(want.values())) if alike else math.inf
    if isinstance(want, list | tuple):
        alike = isinstance(got, list | tuple) and len(got) == len(want)
        return max(map(difference, got, want), default=0.0) if alike else math.inf
    if isinstance(got, list | tuple | dict):
        return math.inf
    got, want = np.asarray(got), np.asarray(want)
    if want.dtype.kind in "OSU":
        return 0.0 if np.array_equal(got, want) else math.inf
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return math.inf
    wide = np.clongdouble if want.dtype.kind == "c" else np.longdouble if want.itemsize == 8 else np.float64
    got, want = got.astype(wide), want.astype(wide)  # to hold every digit of an integer, and the square of a double
    finite = np.isfinite(got) & np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return math.inf
    got, want = got[finite], want[finite]
    error, size = (np.square(np.abs(values)).sum() for values in (got - want, want))
    return float(min(np.sqrt(error / (size or error)), sys.float_info.max)) if error else 0.0


class Peer:
    """Lives in the peer's process."""

    def __init__(self, name: str) -> None:
        self._name = name
        try:
            self._module = import_peer(name)
        except ImportError as error:
            absent = isinstance(error, ModuleNotFoundError) and error.name == name
            raise Failure(f"not installed (pip install {name})" if absent else f"cannot be imported: {error}") from None

    def load(self, path: str, threads: int, feeds: Mapping[str, Any]) -> tuple[str, float, list[Any]]:
        """Its version, the seconds that loading took, and its outputs."""
        self._feeds = {name: np.array(value, order="C") for name, value in feeds.items()}
        start = time.perf_counter()
        try:
            self._run = PEERS[self._name](self._module, path, threads)
        except genuine(Exception) as error:
            hint = "" if path.lower().endswith(".onnx") else ", which has to be an ONNX file"
            raise Failure(f"refuses the model{hint}: {error}") from None
        seconds = time.perf_counter() - start
        try:
            return str(self._module.__version__).partition("-")[0], seconds, list(self._run(self._feeds))
        except genuine(Exception) as error:
            raise Failure(f"cannot run the model: {error}") from None

    def time(self, seconds: float) -> array[float]:
        return time_runs(self._run, self._feeds, seconds)


def race(
    run: Run,
    path: str,
    feeds: Mapping[str, Any],
    threads: int,
    names: Sequence[str],
    seconds: float,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> tuple[array[float], dict[str, Result | str]]:
    """The times of `run`, and each peer's result or why it has none. Every engine is timed for `seconds` in all."""
    results: dict[str, Result] = {}
    failures: dict[str, str] = {}
    remotes: dict[str, Remote] = {}

    @contextmanager
    def turn_of(name: str) -> Iterator[None]:
        on_stage(name)
        try:
            yield
        except genuine(Failure, OSError) as failure:
            failures[name] = str(failure)
            remotes.pop(name, None)

    with ExitStack() as stack:
        for name in names:
            with turn_of(name):
                if not os.path.isfile(path):
                    raise Failure("needs the model as a regular file")
                remote = stack.enter_context(Remote(f"{__name__}:Peer", name))
                version, start_seconds, outputs = remote.ask("load", os.path.abspath(path), threads, feeds)
                remotes[name], results[name] = remote, Result(version, start_seconds, difference(outputs, run(feeds)))
        times, rounds = array("d"), _ROUNDS if remotes else 1
        for _ in range(rounds):
            on_stage("tileweld")
            times += time_runs(run, feeds, seconds / rounds)
            if remotes:
                settle()
            for name, remote in list(remotes.items()):
                with turn_of(name):
                    results[name].times += remote.ask("time", seconds / rounds, patience=seconds + _PATIENCE_SECONDS)
    return times, {name: failures[name] if name in failures else results[name] for name in names}
