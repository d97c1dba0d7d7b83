"""The table of `bench --profile`: where a run's time goes, beside what the machine can do."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..ir.program import Kernel
from ..targets.cpu.runtime.limits import Limits
from ..tools.measure.kernels import Cost, kinds_text
from .terminal import duration_text, printable

_OPS_WIDTH = 48


@dataclass(frozen=True)
class Row:
    """All the kernels that share their code."""

    name: str
    count: int  # of launches
    seconds: float
    flops: float
    bytes: float
    ops: tuple[str, ...]


def rows_of(kernels: Sequence[Kernel], costs: Sequence[Cost]) -> list[Row]:
    """Slowest first."""
    equals: dict[str, list[tuple[Kernel, Cost]]] = {}
    for kernel, cost in zip(kernels, costs, strict=True):
        equals.setdefault(kernel.source or kernel.name, []).append((kernel, cost))  # foreign ops have no code
    rows = (
        Row(
            group[0][0].name,
            sum(cost.launches for _, cost in group),
            sum(cost.seconds for _, cost in group),
            sum(cost.flops for _, cost in group),
            sum(cost.bytes for _, cost in group),
            group[0][0].ops,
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

    return (
        row.name,
        str(row.count),
        duration_text(row.seconds),
        f"{row.seconds / total:.1%}" if total else "-",
        *rate(row.flops, limits.flops),
        *rate(row.bytes, limits.bandwidth),
        textwrap.shorten(printable(kinds_text(row.ops)), _OPS_WIDTH, placeholder=" ..."),
    )
