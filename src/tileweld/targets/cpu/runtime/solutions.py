"""Watches, and may overrule, what a build's generated solver decides. The structures mirror tiling.h and abi.h."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_double, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

from .build import Build

_MOST_LOOPS = 12
_LOCK = threading.RLock()  # a library has one observer


class Range(ctypes.Structure):
    _fields_ = (("extent", c_int64), ("align", c_int64), ("divides", c_int64))


class Tiling(ctypes.Structure):
    _fields_ = (
        ("factors", c_int64 * _MOST_LOOPS),
        *((name, c_int64) for name in ("threads", "stream")),
        ("counts", c_int64 * _MOST_LOOPS),
        *((name, c_int64) for name in ("tiles", "scratch", "chosen_case")),
        *((name, c_double) for name in ("cycles", "bytes", "flops")),
    )


class Option(ctypes.Structure):
    _fields_ = (*((name, c_int64) for name in ("score", "eligible", "workspace", "scratch")), ("cycles", c_double))


_Tiled = CFUNCTYPE(None, c_int64, POINTER(Range), POINTER(Tiling))
_Ranked = CFUNCTYPE(None, c_int64, POINTER(Option))
_Chosen = CFUNCTYPE(None, c_int64, POINTER(Option), POINTER(c_int64))
Wrote = CFUNCTYPE(None, POINTER(c_int64), c_int64, POINTER(c_void_p), c_int64)
Finished = CFUNCTYPE(None, c_int64)


class _Hooks(ctypes.Structure):
    _fields_ = (
        ("epoch", c_int64),
        ("tiled", _Tiled),
        ("ranked", _Ranked),
        ("chosen", _Chosen),
        ("solution", c_int64),
        ("ticks", CFUNCTYPE(c_int64)),
        ("tallies", c_void_p),
        ("pending", c_double * 4),
        ("spans", c_void_p),
        ("most_spans", c_int64),
        ("span_count", c_int64),
        ("wrote", Wrote),
        ("finished", Finished),
    )


def _hooks(build: Build) -> _Hooks:
    return _Hooks.in_dll(ctypes.CDLL(str(build.library)), "tw_observer")


class _Call(ctypes.Structure):
    _fields_ = (
        ("inputs", c_void_p),
        ("dims", POINTER(c_int64)),
        ("weights", c_void_p),
        ("machine", c_int64 * 4),
        ("plan", c_void_p),
        ("callbacks", c_void_p * 5),
        ("detail", c_int64 * 2),
    )


@dataclass(frozen=True)
class SolvedPhase:
    extents: tuple[int, ...]
    aligns: tuple[int, ...]
    tiling: Tiling

    @property
    def tile(self) -> tuple[int, ...]:
        sizes = zip(self.extents, self.aligns, self.tiling.factors, strict=False)
        return tuple(min(extent, align * factors) for extent, align, factors in sizes)


@dataclass(frozen=True)
class Solution:
    """One kernel's. A schedule that its score ruled out has no phases."""

    schedule: int
    phases: tuple[tuple[SolvedPhase, ...], ...]
    workspace: int = 0  # bytes at the end of the arena, with the threads' scratch


UNSOLVED = Solution(0, ((),))  # of a kernel that has no tiles, or did not run


@contextmanager
def observing(
    build: Build,
    tiled: Callable[[Sequence[Range], Tiling], None],
    ranked: Callable[[Sequence[Option]], None],
    chosen: Callable[[Sequence[Option], Any], None] = lambda options, schedule: None,
) -> Iterator[None]:
    """The callbacks run while a call plans, and may change what they are given. Plans made meanwhile do not last."""
    hooks = _hooks(build)
    with _LOCK:
        hooks.tiled = _Tiled(lambda loops, ranges, tiling: tiled([ranges[i] for i in range(loops)], tiling.contents))
        hooks.ranked = _Ranked(lambda count, options: ranked([options[i] for i in range(count)]))
        hooks.chosen = _Chosen(lambda count, options, best: chosen([options[i] for i in range(count)], best.contents))
        hooks.epoch += 1
        try:
            yield
        finally:
            hooks.tiled, hooks.ranked, hooks.chosen = _Tiled(), _Ranked(), _Chosen()
            hooks.epoch += 1


@contextmanager
def hooked(build: Build) -> Iterator[_Hooks]:
    """The build's observer, which no other thread changes meanwhile."""
    with _LOCK:
        yield _hooks(build)


def solve(build: Build, shapes: Sequence[Sequence[int]]) -> list[Solution]:
    """What each kernel would do with inputs of these shapes, which the build has to accept. Nothing runs, so this
    tells nothing of the kernels that wait for a branch, a loop or a size that depends on data."""
    library = ctypes.CDLL(str(build.library))
    dims = [size for shape in shapes for size in shape]
    plan = (c_int64 * (c_int64.in_dll(library, "tw_main").value // 8 + 1))()
    call = _Call(dims=(c_int64 * len(dims))(*dims), machine=tuple(build.machine), plan=ctypes.addressof(plan))
    return watch(build, lambda: library.tw_make_plan(ctypes.byref(call)))


def watch(build: Build, run: Callable[[], object]) -> list[Solution]:
    """What each kernel last chose during a run."""
    library, hooks = ctypes.CDLL(str(build.library)), _hooks(build)
    owners = list((c_int64 * len(build.kernels)).in_dll(library, "tw_solution_of_kernel"))
    pending: list[tuple[Sequence[Range], Tiling]] = []
    solutions: dict[int, Solution] = {}

    def chosen(options: Sequence[Option], schedule: Any) -> None:
        solved = (
            SolvedPhase(
                tuple(r.extent for r in ranges), tuple(r.align for r in ranges), Tiling.from_buffer_copy(tiling)
            )
            for ranges, tiling in pending
        )
        counts = [len(phases) for _, phases in build.notes[owners.index(hooks.solution)].schedules]
        phases = [tuple(next(solved) for _ in range(n * o.eligible)) for n, o in zip(counts, options, strict=True)]
        best = options[schedule.value]
        solutions[hooks.solution] = Solution(schedule.value, tuple(phases), best.workspace + best.scratch)
        pending.clear()

    def tiled(ranges: Sequence[Range], tiling: Tiling) -> None:
        pending.append(([Range.from_buffer_copy(r) for r in ranges], tiling))

    with observing(build, tiled, lambda options: None, chosen):
        run()
    return [solutions.get(owner, UNSOLVED) for owner in owners]
