"""Writes a compile's stages and a few runs' kernels, thread by thread, as the trace events that Perfetto opens."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from ...ir.trace import BUILD, Span
from ...targets.report import Slice

_FIRST_TRACKS = "compile", "C compiler", "runs", "kernels"  # any others follow, such as threads
# An eighth of a microsecond is exact both as a double and in nanoseconds, so slices that touch never overlap.
_PARTS_OF_A_MICROSECOND = 8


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


def trace_events(title: str, slices: Sequence[Slice]) -> dict[str, Any]:
    """In the JSON form of Chrome's trace events: one process, with a thread for each track."""

    def rank(track: str) -> tuple[int, str, int]:
        kind, _, number = track.rpartition(" ") if track[-1].isdecimal() else (track, "", "0")
        return (*_FIRST_TRACKS, kind).index(kind), kind, int(number)

    def microseconds(seconds: float) -> float:
        return round((seconds - origin) * 1e6 * _PARTS_OF_A_MICROSECOND) / _PARTS_OF_A_MICROSECOND

    origin = min(each.start for each in slices)
    tracks = {track: number for number, track in enumerate(sorted({each.track for each in slices}, key=rank), 1)}
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "pid": 1, "tid": 1, "args": {"name": title}}]
    events += ({"ph": "M", "name": "thread_name", "pid": 1, "tid": n, "args": {"name": x}} for x, n in tracks.items())
    placed = ((microseconds(each.start), microseconds(each.end), each) for each in slices)
    for start, end, each in sorted(placed, key=lambda row: (row[0], -row[1])):  # a parent before its children
        place = {"pid": 1, "tid": tracks[each.track], "ts": start, "dur": max(end - start, 0)}
        events.append({"ph": "X", "name": each.name, **place, "args": dict(each.details)})
    return {"traceEvents": events, "displayTimeUnit": "ns"}
