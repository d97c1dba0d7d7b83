#!/usr/bin/env python3
"""Run published libraries on ONNX Runtime and on tileweld, compare their answers, and time their models.

Each library runs unmodified, in a process that may not use the network. A different answer or an op on the fallback
is a failure. Its models are then timed on the feeds and options of its own calls, both engines in turn, round after
round. `make clients` installs the libraries first. Keep the machine otherwise idle.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from client_programs import PROGRAMS, outcome_of  # first, since it sets the environment

# isort: split
import numpy as np
from client_answers import compare

from tileweld.system.machine import usable_cores

PARK_S = 0.15  # lets the spinning threads of the previous engine go to sleep
ROUND_S = 0.2
CALLS_TIMED = 2  # of each model


def check(name: str) -> tuple[bool, list[dict[str, Any]]]:
    """Whether the engines agree, and the calls to time if both ran."""
    try:
        want, got = outcome_of("onnxruntime", name), outcome_of("tileweld", name)
    except RuntimeError as error:
        print(f"{name}: FAILED {error}", flush=True)
        return False, []
    verdicts = [compare(x, y) for x, y in zip(got.answers, want.answers, strict=True)]
    agrees = all(same for same, _ in verdicts)
    print(
        f"{name}: {'agrees' if agrees else 'DIFFERS'}", *(f"  {words}" for _, words in verdicts), sep="\n", flush=True
    )
    return agrees, want.calls


def race(runs: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """For each, the median over the rounds of its median call, in seconds."""
    medians: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, own in zip(runs, medians, strict=True):
            time.sleep(PARK_S)
            marks = [time.perf_counter()]
            while marks[-1] - marks[0] < ROUND_S:
                run()
                marks.append(time.perf_counter())
            own.append(float(np.median(np.diff(marks))))
    return list(map(statistics.median, medians))


def timings(calls: Sequence[dict[str, Any]], rounds: int) -> Iterator[tuple[str, str, int, float, float]]:
    """The model, its first input's shape, the threads, and the seconds on ONNX Runtime and on tileweld."""
    import onnxruntime

    import tileweld

    for path in dict.fromkeys(call["path"] for call in calls):
        own = [call for call in calls if call["path"] == path][:CALLS_TIMED]
        options = onnxruntime.SessionOptions()
        for name, value in own[0]["options"].items():
            setattr(options, name, value)
        threads = options.intra_op_num_threads = options.intra_op_num_threads or usable_cores()
        options.log_severity_level = 3
        sessions = [engine.InferenceSession(path, options) for engine in (onnxruntime, tileweld)]
        for call in own:
            runs = [partial(session.run, call["names"], call["feeds"]) for session in sessions]
            for run in runs * 2:
                run()
            shape = "x".join(map(str, np.shape(next(iter(call["feeds"].values())))))
            yield Path(path).stem, shape, threads, *race(runs, rounds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(PROGRAMS)}; default: all")
    parser.add_argument("--rounds", type=int, default=7, help="of timing; 0 only compares answers")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in PROGRAMS]:
        parser.error(f"there is no client {unknown[0]!r}; choose from {', '.join(PROGRAMS)}")

    outcomes = {name: check(name) for name in arguments.names or PROGRAMS}
    speedups: dict[str, list[float]] = defaultdict(list)
    if arguments.rounds > 0:
        print("\n| Client | Model | Input | Threads | ONNX Runtime, ms | tileweld, ms | Speed-up |")
        print("|---|---|---|--:|--:|--:|--:|")
        for name, (_, calls) in outcomes.items():
            for model, shape, threads, theirs, ours in timings(calls, arguments.rounds):
                speedups[f"{name}, {model}"].append(theirs / ours)
                cells = name, model, shape, threads, f"{theirs * 1e3:.4g}", f"{ours * 1e3:.4g}", f"{theirs / ours:.2f}"
                print("|", " | ".join(map(str, cells)), "|", flush=True)
    if speedups:
        mean = statistics.geometric_mean(map(statistics.geometric_mean, speedups.values()))
        worst, model = min((min(values), model) for model, values in speedups.items())
        print(f"\nGeometric mean of {len(speedups)} models: {mean:.2f}. Worst call: {worst:.2f} ({model}).")
    if failed := [name for name, (agrees, _) in outcomes.items() if not agrees]:
        print(f"\nFailed: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
