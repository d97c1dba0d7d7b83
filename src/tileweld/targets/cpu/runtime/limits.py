"""Measures how fast this machine multiplies and moves memory, on the threads that models run on."""

from __future__ import annotations

import enum
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np

from ....errors import CompilerBug, TileweldError
from ....ir.program import Program, TensorInfo
from ....ir.trace import Trace
from ....ir.variants import Variant
from ....options import Options
from ....system.machine import Machine
from ...backend import BuildCache, Request
from ..isa import Isa
from .build import Build
from .driver import obtain

_STEPS = 1_000_000  # about 2 ms: long beside waking a thread, and short enough to fit between interruptions
_FLOPS_A_LANE = 24  # of one step: the 12 FMAs of limits.c
_LEAST_BYTES, _MOST_BYTES = 256 << 20, 1 << 30
# A thread's share is an odd number of these, so that its streams and the other threads' meet in no set of a cache.
_GRAIN_BYTES = 17 * 256
_FEWEST_ROUNDS = 3


class _Loop(enum.IntEnum):
    MULTIPLY, WRITE, READ, COPY = range(4)  # writing comes first: pages that were never written all read as one


@dataclass(frozen=True)
class Limits:
    """The best rates seen, each for a second, of all the threads together."""

    flops: float  # of float32 FMAs
    read: float  # bytes from memory
    write: float  # bytes to memory, with streaming stores
    copy: float  # bytes both ways, when as many are read as are written

    @property
    def bandwidth(self) -> float:
        """The most that a kernel's traffic with memory can reach."""
        return max(self.read, self.copy)

    def __str__(self) -> str:
        rates = f"{self.read / 1e9:.1f} GB/s read, {self.write / 1e9:.1f} written, {self.copy / 1e9:.1f} copied"
        return f"{self.flops / 1e9:.0f} GFLOP/s in float32; {rates}"


class _Probe:
    """The source of limits.c, which is built and cached as a model is."""

    def recall(self) -> str:
        return "limits"  # the key of every build covers tileweld's own sources

    def identify(self, trace: Trace) -> str:
        return self.recall()

    def graph(self, options: Options, variant: Variant, trace: Trace) -> NoReturn:
        raise CompilerBug("the probe has a program, and no graph")

    def program(self, foresee: Callable[[str], None]) -> Program:
        request = TensorInfo("request", np.dtype(np.int64), (2,))
        source = Path(__file__).with_suffix(".c").read_text(encoding="utf-8")
        return Program((request,), (), (), (), (), (), (), 0, support=(source,))


def measure(isa: Isa, machine: Machine, cache: BuildCache, seconds: float = 0.5) -> Limits:
    probe = obtain(
        Request(source := _Probe(), Variant(), cache, Trace()), Options.checked(), isa, machine, source.program
    )
    assert isinstance(probe, Build)
    call = probe.call
    grains = min(max(_LEAST_BYTES, 8 * machine.l3), _MOST_BYTES) // (machine.threads * _GRAIN_BYTES) | 1
    size = machine.threads * grains * _GRAIN_BYTES

    def run(loop: _Loop, share: int) -> None:
        if not isinstance(call({"request": np.array([loop, share], np.int64)}), list):
            raise TileweldError(f"not enough memory to measure its bandwidth, which takes {size:,} bytes")

    times: dict[_Loop, list[float]] = {loop: [] for loop in _Loop}
    start = time.perf_counter()
    while len(times[_Loop.COPY]) < _FEWEST_ROUNDS or time.perf_counter() < start + seconds:
        for loop in (*_Loop, *[_Loop.MULTIPLY] * 3):
            before = time.perf_counter()
            run(loop, _STEPS if loop is _Loop.MULTIPLY else grains * _GRAIN_BYTES // 4)
            times[loop].append(time.perf_counter() - before)
    flops = machine.threads * _STEPS * _FLOPS_A_LANE * isa.lanes / min(times[_Loop.MULTIPLY])
    read, write, copy = (size / min(times[loop]) for loop in (_Loop.READ, _Loop.WRITE, _Loop.COPY))
    return Limits(flops, read, write, copy)
