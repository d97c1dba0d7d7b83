"""Measures what a lower precision costs in accuracy, kernel by kernel, and what it gains in time."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...dispatch import Dispatcher
from ...errors import suppress
from .comparison import Comparison, Finding
from .differences import Difference, Tolerance, compare, is_float
from .references import Refusal, Session, Values

_TRACING_SECONDS = 20  # each kernel's error takes one more run of the reference, from that kernel on
_TIMING_SECONDS = 0.5
_FEWEST_RUNS = 3


@dataclass(frozen=True)
class Contribution:
    finding: Finding
    effect: float  # the relative error of the worst output, if this kernel alone had its error


@dataclass(frozen=True)
class Cost:
    outputs: dict[str, Difference]  # against the exact build
    rounded: int  # the number of results that the precision has a part in
    contributions: list[Contribution]  # the largest first; of those that there was time for
    seconds: tuple[float, float] | None  # of an exact run and of a rounded one; a simulator's would mean nothing


def cost_of_precision(comparison: Comparison, exact: Dispatcher) -> Cost:
    wanted = zip(comparison.capture.outputs.items(), exact.run(comparison.feeds), strict=True)
    known = {name for name, total in comparison.outputs.items() if total}
    outputs = {name: compare(got, expected, Tolerance()) for (name, got), expected in wanted if name in known}
    rounded = [x for x in comparison.findings if comparison.rounded_to(x.intermediate) and x.own.relative]
    tracer, contributions, deadline = _Tracer(comparison), [], time.perf_counter() + _TRACING_SECONDS
    for finding in sorted(rounded, key=lambda x: -x.own.relative):
        if time.perf_counter() < deadline and not finding.own.mismatch:
            with suppress(Refusal):
                contributions.append(Contribution(finding, tracer.effect(finding)))
    seconds = None if exact.backend.is_simulated else _medians([exact, comparison.model], comparison.feeds)
    return Cost(outputs, len(rounded), sorted(contributions, key=lambda x: -x.effect), seconds)


class _Tracer:
    """Adds one kernel's own error to the reference's value, and has the reference carry it to the outputs."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._sessions: dict[Finding, Session] = {}

    def effect(self, start: Finding) -> float:
        clean, findings = self._comparison.expected, self._comparison.findings
        name, value = start.intermediate.name, start.intermediate.value
        if is_float(value) and value.shape == clean[name].shape:
            with np.errstate(all="ignore"):
                error = np.nan_to_num(value.astype(np.float64) - start.expected.astype(np.float64))
                value = np.asarray(clean[name] + error).astype(value.dtype)
        changed = {name: value}
        for finding in findings[findings.index(start) + 1 :]:
            if finding.intermediate.name not in changed and not changed.keys().isdisjoint(finding.piece.inputs):
                feeds = {name: changed.get(name, clean[name]) for name in finding.piece.inputs}
                if finding not in self._sessions:
                    self._sessions[finding] = finding.reference.session(self._comparison.file, finding.piece, feeds)
                (changed[finding.intermediate.name],) = self._sessions[finding](feeds)
        reached = changed.keys() & self._comparison.capture.outputs.keys()
        return max((compare(changed[name], clean[name], Tolerance()).relative for name in reached), default=0)


def _medians(models: Sequence[Dispatcher], feeds: Values) -> tuple[float, float]:
    """They take turns, so that a busy machine slows both. Only the second of two runs counts: it finds warm caches."""
    times: list[list[float]] = [[], []]
    deadline = time.perf_counter() + _TIMING_SECONDS
    while time.perf_counter() < deadline or len(times[0]) < _FEWEST_RUNS:
        for model, own in zip(models, times, strict=True):
            model.run(feeds)
            start = time.perf_counter()
            model.run(feeds)
            own.append(time.perf_counter() - start)
    return statistics.median(times[0]), statistics.median(times[1])
