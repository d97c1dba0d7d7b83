"""What the benchmarks of tileweld alone share: choosing workloads, timing runs, and Markdown tables."""

from __future__ import annotations

import argparse
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

# Before NumPy loads OpenBLAS, whose idle threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from workloads import Workload

FEWEST_RUNS = 3


def parser_for(description: str | None, workloads: Mapping[str, Workload]) -> argparse.ArgumentParser:
    known = [*dict.fromkeys(workload.suite for workload in workloads.values()), *workloads]

    def name(text: str) -> str:
        if text not in known:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(known)}")
        return text

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", type=name, help="workloads or suites; default: all")
    parser.add_argument("--threads", type=int, help="default: the allowed cores")
    return parser


def chosen(workloads: Mapping[str, Workload], names: Sequence[str]) -> dict[str, Workload]:
    return {name: workload for name, workload in workloads.items() if not names or {name, workload.suite} & set(names)}


def label(name: str, size: Mapping[str, int]) -> str:
    return f"{name} {'x'.join(map(str, size.values()))}"


def median_seconds(run: Callable[[Any], object], feeds: Sequence[Any], seconds: float) -> float:
    """Takes the sets of inputs in turn, as the race does, after one run that plans and is not timed."""
    run(feeds[-1])
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < FEWEST_RUNS or time.perf_counter() < deadline:
        inputs, start = feeds[len(times) % len(feeds)], time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*titles: str) -> None:
    print_row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")
