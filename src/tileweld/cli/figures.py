"""Puts what `bench` has measured as text and as JSON. The JSON's keys are public: docs/bench.md lists them."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Sequence

from ..system.text import kinds_text
from ..targets.report import KernelReport, Spent
from ..tools.measure.race import Result
from .terminal import duration_text, printable

_OPS_WIDTH = 48
_SUMMED = "total", "work", "traffic", "launches"


def times_text(result: Result) -> str:
    median, fastest, slow = (duration_text(result.quantile(share)) for share in (0.5, 0, 0.9))
    return f"median {median}, fastest {fastest}, 90th percentile {slow}, over {len(result.times):,} runs"


def peer_text(name: str, peer: Result | str, own: Result) -> str:
    if isinstance(peer, str):
        return f"{name}: {printable(peer)}"
    outputs = (
        "the outputs differ in shape, type, strings, NaNs or infinities"
        if math.isinf(peer.difference)
        else f"the outputs differ by {peer.difference:.1e}"
        if peer.difference
        else "the outputs are equal"
    )
    return (
        f"{name} {printable(peer.version)}: tileweld is {_speedup(peer, own):.2f}x as fast, and {outputs}\n"
        f"  start: {duration_text(peer.start_seconds)}\n  run: {times_text(peer)}"
    )


def engine_json(result: Result) -> dict[str, object]:
    return {
        "version": result.version,
        "start_seconds": result.start_seconds,
        "median_seconds": result.quantile(0.5),
        "fastest_seconds": result.quantile(0),
        "p90_seconds": result.quantile(0.9),
        "runs": len(result.times),
    }


def peer_json(peer: Result | str, own: Result) -> dict[str, object]:
    if isinstance(peer, str):
        return {"error": peer}
    difference = peer.difference if math.isfinite(peer.difference) else None
    return engine_json(peer) | {"speedup": _speedup(peer, own), "difference": difference}


def profile_json(kernels: Sequence[KernelReport], roof: tuple[float, float]) -> dict[str, object]:
    rows = [
        {"name": x.kernel.name, "ops": x.kernel.ops, "launches": spent.launches, "seconds": spent.total}
        | {"flops": spent.work, "bytes": spent.traffic}
        for x in kernels
        if (spent := x.spent)
    ]
    return {"peak_flops_per_second": roof[0], "peak_bytes_per_second": roof[1], "kernels": rows}


def profile_table(kernels: Sequence[KernelReport], roof: tuple[float, float]) -> Iterator[str]:
    """Where a run's time goes, slowest first, beside what the machine can do. Kernels with one code share a row."""

    def summed(group: Sequence[KernelReport]) -> Spent:
        parts = [each.spent for each in group if each.spent]
        total, work, traffic, launches = (sum(getattr(x, name) for x in parts) for name in _SUMMED)
        return Spent(total, None, work, traffic, launches)

    def cells(name: str, ops: Sequence[str], spent: Spent) -> Iterator[str]:
        yield from (name, str(spent.launches), duration_text(spent.total))
        yield f"{spent.total / whole.total:.1%}" if whole.total else "-"
        for amount, limit in zip((spent.work, spent.traffic), roof, strict=True):
            rate = amount / spent.total if spent.total else 0
            yield from (f"{rate / 1e9:.1f}", f"{rate / limit:.0%}") if rate else ("-", "-")
        yield textwrap.shorten(printable(kinds_text(ops)), _OPS_WIDTH, placeholder=" ...")

    equals: dict[str, list[KernelReport]] = {}
    for each in kernels:
        equals.setdefault(each.kernel.source or each.kernel.name, []).append(each)  # foreign ops have no code
    whole, rows = summed(kernels), [(x[0].kernel.name, x[0].kernel.ops, summed(x)) for x in equals.values()]
    lines = [["kernel", "count", "time", "share", "GFLOP/s", "of peak", "GB/s", "of memory", "ops"]]
    lines += [[*cells(*row)] for row in (*sorted(rows, key=lambda row: -row[2].total), ("in all", (), whole))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, *figures, ops in lines:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), ops]).rstrip()


def _speedup(peer: Result, own: Result) -> float:
    return peer.quantile(0.5) / own.quantile(0.5)
