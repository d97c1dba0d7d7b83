"""Times a build's kernels, and traces its threads, while it runs. The records mirror tiling.h."""

from __future__ import annotations

import sys
import textwrap
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....errors import UnsupportedError
from ....ir.program import Kernel
from ....system.text import kinds_text
from ...backend import Outcome
from ...report import Slice
from .build import Build
from .solutions import hooked

CHUNK, FORK, KERNEL = range(3)

_CALIBRATION_SECONDS = 0.02  # a reading is good to a microsecond
_FEWEST_RUNS = 3
_MOST_BYTES = 32 << 20  # of the tallies of all runs
_TRACED_RUNS = 5
_WARMING_SECONDS = 0.1
_MOST_SPANS = 200_000
_NAME_WIDTH = 80
_LEAST_SERIAL_SECONDS = 1e-6  # after a fork, less than this is the cost of logging it


class Clock:
    """Turns a build's ticks into the seconds of `time.perf_counter`. It compares the two now, and at `stop`."""

    def __init__(self, ticks: Callable[[], int]) -> None:
        if not ticks():
            raise UnsupportedError("timing kernels needs the clock of an x86-64 or AArch64 CPU")
        self._ticks = ticks
        self._tick, self._time = self._read()
        self.rate = 0.0

    def _read(self) -> tuple[int, float]:
        readings = ((time.perf_counter(), self._ticks(), time.perf_counter()) for _ in range(8))
        before, tick, after = min(readings, key=lambda reading: reading[2] - reading[0])
        return tick, (before + after) / 2

    def stop(self) -> None:
        time.sleep(max(self._time + _CALIBRATION_SECONDS - time.perf_counter(), 0))
        tick, now = self._read()
        self.rate = (tick - self._tick) / (now - self._time)

    def time(self, tick: int) -> float:
        return self._time + (tick - self._tick) / self.rate


class Records:
    """What runs leave behind. Its clock can be asked once the recording has ended."""

    def __init__(self, hooks: Any, kernels: int, most_spans: int) -> None:
        self.hooks, self.clock = hooks, Clock(hooks.ticks)
        self.tallies = np.zeros((kernels, 4))  # ticks, launches, flops and bytes
        # Kind, number, start, end and items. Written once now, so that no run pays for its pages.
        self.spans: NDArray[np.int64] = np.full((most_spans, 5), -1, np.int64)


_lasting: dict[Path, Records] = {}  # by library


@contextmanager
def recording(build: Build, most_spans: int = 0) -> Iterator[Records]:
    """Runs have to take turns, and none may outlast the block."""
    with hooked(build) as hooks:
        records = Records(hooks, len(build.kernels), most_spans)
        hooks.most_spans, hooks.span_count = most_spans, 0
        hooks.tallies, hooks.spans = records.tallies.ctypes.data, records.spans.ctypes.data if most_spans else None
        try:
            yield records
        finally:
            hooks.tallies = hooks.spans = None
    records.clock.stop()


def kernel_costs(build: Build, run: Callable[[], object], seconds: float) -> list[tuple[float, int, float, float]]:
    """Each kernel's seconds, launches, matrix flops and modelled bytes in a run, as medians over the runs."""
    runs: list[NDArray[np.float64]] = []
    deadline = time.perf_counter() + seconds
    with recording(build) as records:
        most_runs = _MOST_BYTES // sys.getsizeof(records.tallies)
        while len(runs) < _FEWEST_RUNS or (len(runs) < most_runs and time.perf_counter() < deadline):
            run()
            runs.append(records.tallies.copy())
            records.tallies.fill(0)
    medians = np.median(np.array(runs), axis=0).tolist()
    return [(ticks / records.clock.rate, round(count), flops, size) for ticks, count, flops, size in medians]


def run_slices(build: Build, run: Callable[[], object]) -> list[Slice]:
    """Of a few runs in a row, once the caches are warm and the threads awake."""
    slices: list[Slice] = []
    with recording(build, _MOST_SPANS) as records:
        deadline = time.perf_counter() + _WARMING_SECONDS
        while True:
            records.hooks.span_count = 0
            run()
            if time.perf_counter() > deadline:
                break
        spans_a_run, records.hooks.span_count = records.hooks.span_count, 0
        for number in range(min(_TRACED_RUNS, _MOST_SPANS // max(spans_a_run, 1)) or 1):
            start = time.perf_counter()
            run()
            slices.append(Slice("runs", f"run {number + 1}", start, time.perf_counter()))
    if (count := records.hooks.span_count) > _MOST_SPANS:  # it counts those that found no room
        warnings.warn(f"the trace has room for {_MOST_SPANS / count:.0%} of the kernels", stacklevel=2)
    slices += _kernel_slices(records.spans[:count].tolist(), build.kernels, records.clock)
    return slices


def recorded_call(build: Build, feeds: object) -> tuple[Outcome, list[tuple[Kernel, float, float]]]:
    """Other models may be running the same library, so its records are never taken away again, only closed."""
    with hooked(build) as hooks:
        if (records := _lasting.get(build.library)) is None:
            records = _lasting[build.library] = Records(hooks, len(build.kernels), _MOST_SPANS // 4)
        hooks.span_count, hooks.spans, hooks.tallies = 0, records.spans.ctypes.data, records.tallies.ctypes.data
        hooks.most_spans = len(records.spans)
        try:
            outcome = build.call(feeds)
        finally:
            hooks.most_spans = 0
        records.clock.stop()
        log, when = records.spans[: hooks.span_count], records.clock.time
        launches = log[(log[:, 0] == KERNEL) & (log[:, 1] < len(build.kernels))].tolist()
        return outcome, [(build.kernels[number], when(start), when(end)) for _, number, start, end, _ in launches]


def _kernel_slices(log: Iterable[Sequence[int]], kernels: Sequence[Kernel], clock: Clock) -> Iterator[Slice]:
    """Each launch, and each thread's work in it. Chunks are logged before their fork, forks before their kernel."""
    names = [textwrap.shorten(f"{k.name} {kinds_text(k.ops)}", _NAME_WIDTH, placeholder=" ...") for k in kernels]
    ops = [", ".join(kernel.ops) for kernel in kernels]
    shares: dict[int, tuple[float, float, int]] = {}  # a worker's start, end and items in one fork
    forks: list[tuple[float, float, dict[int, tuple[float, float, int]]]] = []
    for kind, number, first_tick, last_tick, items in log:
        start, end = clock.time(first_tick), clock.time(last_tick)
        if kind == CHUNK:  # a worker never rests between its chunks
            began, _, done = shares.get(number, (start, end, 0))
            shares[number] = began, end, done + items
        elif kind == FORK:
            forks.append((start, end, shares))
            shares = {}
        else:
            work: list[tuple[int, float, float, int]] = []
            since = start
            for forked, joined, parts in forks:  # the caller works throughout, but for its waits at the joins
                _, finished, done = parts.pop(0, (forked, forked, 0))
                work += [(0, since, finished, done), *((worker, *part) for worker, part in parts.items())]
                since = joined
            if not forks or end - since > _LEAST_SERIAL_SECONDS:
                work.append((0, since, end, 0))
            busy = sum(finished - began for _, began, finished, _ in work) / (end - start) if end > start else 1
            yield Slice("kernels", names[number], start, end, {"ops": ops[number], "busy threads": round(busy, 2)})
            for worker, began, finished, done in work:
                details = {"ops": ops[number], "tiles": done} if done else {"ops": ops[number]}
                yield Slice(f"thread {worker}", names[number], began, finished, details)
            forks = []
