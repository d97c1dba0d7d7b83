"""What `bench` has measured, as text and as JSON. The JSON's keys are public: docs/bench.md lists them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..ir.program import Kernel
from ..targets.cpu.runtime.limits import Limits
from ..tools.measure.kernels import Cost
from ..tools.measure.race import Result
from .terminal import duration_text, printable

if TYPE_CHECKING:
    from ..targets.ascend.simulator.host import Run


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


def profile_json(kernels: Sequence[Kernel], costs: Sequence[Cost], limits: Limits) -> dict[str, object]:
    rows = [
        {"name": k.name, "ops": k.ops, "launches": c.launches, "seconds": c.seconds, "flops": c.flops, "bytes": c.bytes}
        for k, c in zip(kernels, costs, strict=True)
    ]
    return {"peak_flops_per_second": limits.flops, "peak_bytes_per_second": limits.bandwidth, "kernels": rows}


def chip_json(run: Run, *, profile: bool) -> dict[str, object]:
    report = run.report
    whole = {
        "cycles": report.cycles,
        "pipe_cycles": report.pipes,
        "library_calls": len(report.library),
        "notes": report.notes,
    }
    rows = [
        {"name": k.name, "ops": ran.step.ops, "cores": k.cores, "cycles": k.cycles, "pipe_cycles": dict(k.pipes)}
        for ran in run.steps
        if (k := ran.report)
    ]
    return whole | {"profile": {"kernels": rows}} if profile else whole


def _speedup(peer: Result, own: Result) -> float:
    return peer.quantile(0.5) / own.quantile(0.5)
