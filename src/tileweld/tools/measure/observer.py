"""Has a build tally its kernels and log its spans while it runs. The records mirror tiling.h."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import UnsupportedError
from ...targets.cpu.runtime.build import Build
from ...targets.cpu.runtime.solutions import hooked

CHUNK, FORK, KERNEL = range(3)

_CALIBRATION_SECONDS = 0.02  # a reading is good to a microsecond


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
        self._hooks, self.clock = hooks, Clock(hooks.ticks)
        self.tallies = np.zeros((kernels, 4))  # ticks, launches, flops and bytes
        # Kind, number, start, end and items. Written once now, so that no run pays for its pages.
        self.spans: NDArray[np.int64] = np.full((most_spans, 5), -1, np.int64)

    @property
    def span_count(self) -> int:
        """With those that found no room."""
        return int(self._hooks.span_count)

    def forget_spans(self) -> None:
        self._hooks.span_count = 0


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
