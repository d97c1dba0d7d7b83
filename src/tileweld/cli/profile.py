"""The table of `bench --profile`: where a run's time goes, beside what the machine can do."""

from __future__ import annotations

import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import UnsupportedError
from ..model import Model
from ..runtime.build import Build
from ..runtime.decisions import profiling, solve
from ..runtime.limits import Limits
from .samples import Feeds
from .terminal import duration_text, printable

_FEWEST_RUNS = 3
_OPS_WIDTH = 48


@dataclass(frozen=True)
class Row:
    """All the kernels that share their code."""

    name: str
    count: int
    seconds: float
    flops: float
    bytes: float
    ops: tuple[str, ...]


def profile(model: Model, build: Build, feeds: Feeds, limits: Limits, seconds: float) -> list[Row]:
    """Each kernel's median time over the runs, slowest first."""
    if not limits.ticks:
        raise UnsupportedError("--profile needs the clock of an x86-64 or AArch64 CPU")
    solutions = solve(build, [np.shape(feeds[info.name]) for info in build.inputs])
    totals = [np.zeros(len(build.kernels), np.int64)]
    deadline = time.perf_counter() + seconds
    with profiling(build) as ticks:
        while len(totals) <= _FEWEST_RUNS or time.perf_counter() < deadline:
            model.run(feeds)
            totals.append(np.array(ticks, np.int64))
    medians = np.median(np.diff(totals, axis=0), axis=0) / limits.ticks
    equals: dict[str, list[int]] = {}
    for position, kernel in enumerate(build.kernels):
        equals.setdefault(kernel.source, []).append(position)
    rows = (
        Row(
            build.kernels[group[0]].name,
            len(group),
            float(medians[group].sum()),
            sum(solutions[position].flops for position in group),
            sum(solutions[position].bytes for position in group),
            build.kernels[group[0]].ops,
        )
        for group in equals.values()
    )
    return sorted(rows, key=lambda row: -row.seconds)


def table(rows: Sequence[Row], limits: Limits) -> Iterator[str]:
    total = Row(
        "in all",
        sum(row.count for row in rows),
        sum(row.seconds for row in rows),
        sum(row.flops for row in rows),
        sum(row.bytes for row in rows),
        (),
    )
    lines: list[tuple[str, ...]] = [
        ("kernel", "count", "time", "share", "GFLOP/s", "of peak", "GB/s", "of memory", "ops")
    ]
    lines += [_cells(row, total.seconds, limits) for row in (*rows, total)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, *figures, ops in lines:
        aligned = (figure.rjust(width) for figure, width in zip(figures, widths[1:-1], strict=True))
        yield "  ".join([name.ljust(widths[0]), *aligned, ops]).rstrip()


def _cells(row: Row, total: float, limits: Limits) -> tuple[str, ...]:
    def rate(amount: float, limit: float) -> tuple[str, str]:
        if not amount or not row.seconds:
            return "-", "-"
        return f"{amount / row.seconds / 1e9:.1f}", f"{amount / row.seconds / limit:.0%}"

    kinds = Counter(printable(op.partition(" ")[0]) for op in row.ops)
    ops = ", ".join(kind if count == 1 else f"{kind} x{count}" for kind, count in kinds.items())
    return (
        row.name,
        str(row.count),
        duration_text(row.seconds),
        f"{row.seconds / total:.1%}" if total else "-",
        *rate(row.flops, limits.flops),
        *rate(row.bytes, max(limits.read, limits.copy)),
        textwrap.shorten(ops, _OPS_WIDTH, placeholder=" ..."),
    )
