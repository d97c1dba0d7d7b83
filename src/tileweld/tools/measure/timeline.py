"""A compile's stages and a few runs' kernels, thread by thread, as the trace events that Perfetto opens."""

from __future__ import annotations

import textwrap
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from ...dispatch import Dispatcher
from ...ir.program import Kernel
from ...ir.trace import BUILD, Span
from ...targets.cpu.runtime.build import Build
from .kernels import kinds_text
from .observer import CHUNK, FORK, Clock, recording

_RUNS = 5
_WARMING_SECONDS = 0.1
_MOST_SPANS = 200_000
_NAME_WIDTH = 80
_LEAST_SERIAL_SECONDS = 1e-6  # after a fork, less than this is the cost of logging it
# An eighth of a microsecond is exact both as a double and in nanoseconds, so slices that touch never overlap.
_STEPS_A_MICROSECOND = 8


@dataclass(frozen=True)
class Slice:
    """Its times are those of `time.perf_counter`."""

    track: str
    name: str
    start: float
    end: float
    details: Mapping[str, object] = field(default_factory=dict)


def compile_slices(spans: Sequence[Span], earlier: Mapping[str, float]) -> list[Slice]:
    """Of the spans that this thread collected. `earlier` has the stages' seconds, if the last build was cached."""
    own = threading.get_ident()
    stages = [span for span in spans if span.thread == own and span.name != BUILD]
    slices = [Slice("compile", span.name, span.start, span.end) for span in stages]
    builds = [span for span in spans if span.name == BUILD]
    for whole in builds:
        if any(whole.start <= stage.start <= whole.end and stage.name != "load" for stage in stages):
            slices.append(Slice("compile", "compile", whole.start, whole.end))
        else:
            details = {f"{stage}, when it was compiled (s)": seconds for stage, seconds in earlier.items()}
            name = "load, with nothing to compile"
            slices.append(Slice("compile", name, whole.start, whole.end, details if whole is builds[-1] else {}))
    jobs = [span for span in spans if span.thread != own]
    ends: list[float] = []  # of the last job on each track
    for job in sorted(jobs, key=lambda job: job.start):
        free = next((number for number, end in enumerate(ends) if end <= job.start), len(ends))
        ends[free : free + 1] = [job.end]
        slices.append(Slice(f"C compiler {free}", job.name, job.start, job.end))
    return slices


def run_slices(model: Dispatcher, build: Build, feeds: Mapping[str, ArrayLike]) -> list[Slice]:
    """Of a few runs in a row, once the caches are warm and the threads awake."""
    slices: list[Slice] = []
    with recording(build, _MOST_SPANS) as records:
        deadline = time.perf_counter() + _WARMING_SECONDS
        while True:
            records.forget_spans()
            model.run(feeds)
            if time.perf_counter() > deadline:
                break
        spans_a_run = records.span_count
        records.forget_spans()
        for number in range(min(_RUNS, _MOST_SPANS // max(spans_a_run, 1)) or 1):
            start = time.perf_counter()
            model.run(feeds)
            slices.append(Slice("runs", f"run {number + 1}", start, time.perf_counter()))
    if records.span_count > _MOST_SPANS:
        warnings.warn(f"the trace has room for {_MOST_SPANS / records.span_count:.0%} of the kernels", stacklevel=2)
    slices += kernel_slices(records.spans[: records.span_count].tolist(), build.kernels, records.clock)
    return slices


def kernel_slices(log: Iterable[Sequence[int]], kernels: Sequence[Kernel], clock: Clock) -> Iterator[Slice]:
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


def trace_events(title: str, slices: Sequence[Slice]) -> dict[str, Any]:
    """In the JSON form of Chrome's trace events: one process, with a thread for each track."""

    def rank(track: str) -> tuple[int, int]:
        kind, _, number = track.rpartition(" ") if track[-1].isdecimal() else (track, "", "0")
        return ("compile", "C compiler", "runs", "kernels", "thread").index(kind), int(number)

    def microseconds(seconds: float) -> float:
        return round((seconds - origin) * 1e6 * _STEPS_A_MICROSECOND) / _STEPS_A_MICROSECOND

    origin = min(each.start for each in slices)
    tracks = {track: number for number, track in enumerate(sorted({each.track for each in slices}, key=rank), 1)}
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "pid": 1, "tid": 1, "args": {"name": title}}]
    events += ({"ph": "M", "name": "thread_name", "pid": 1, "tid": n, "args": {"name": x}} for x, n in tracks.items())
    placed = ((microseconds(each.start), microseconds(each.end), each) for each in slices)
    for start, end, each in sorted(placed, key=lambda row: (row[0], -row[1])):  # a parent before its children
        place = {"pid": 1, "tid": tracks[each.track], "ts": start, "dur": max(end - start, 0)}
        events.append({"ph": "X", "name": each.name, **place, "args": each.details})
    return {"traceEvents": events, "displayTimeUnit": "ns"}
