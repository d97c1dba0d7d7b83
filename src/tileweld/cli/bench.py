"""`tileweld bench`."""

from __future__ import annotations

import argparse
import statistics
import time
from argparse import Namespace

import numpy as np

from ..measuring.kernels import measure_kernels
from ..runtime.limits import measure
from .arguments import Commands, sized_arguments
from .profile import rows_of, table
from .shared import compile_model, counted, feeds_for
from .terminal import duration_text, progress

_FEWEST_RUNS = 3


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "bench", parents=[sized_arguments()], help="time a model, on made-up inputs if none are given"
    )
    parser.add_argument("--seconds", type=_seconds, default=2.0, help="how long to measure (default: 2)")
    parser.add_argument("--profile", action="store_true", help="time each kernel, beside the machine's limits")
    parser.set_defaults(command=bench, tiling_algorithm=None, cores=None, ub_bytes=None)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number of seconds, such as 0.5, not {text!r}")
    return float(text)


def bench(args: Namespace) -> None:
    start = time.perf_counter()
    model = compile_model(args)
    ready = time.perf_counter() - start
    feeds = feeds_for(model, args)
    build = model._run_with_build(feeds)[1]

    times: list[float] = []
    with progress(f"measuring for {args.seconds:g} s", animated=False):
        deadline = time.perf_counter() + args.seconds
        while (start := time.perf_counter()) < deadline or len(times) < _FEWEST_RUNS:
            model.run(feeds)
            times.append(time.perf_counter() - start)
    threads = build.machine.threads
    print(f"build: {counted(len(build.kernels), 'kernel')}, {build.isa.name}, {counted(threads, 'thread')}")
    print(f"start: {duration_text(ready)}, {'from the cache' if build.cached else 'compiled'}")
    print(
        f"run: median {duration_text(statistics.median(times))}, fastest {duration_text(min(times))}, "
        f"90th percentile {duration_text(float(np.quantile(times, 0.9)))}, over {len(times):,} runs"
    )
    if args.profile:
        with progress("measuring the machine's limits", animated=False):
            limits = measure(build.isa, build.machine)
        with progress(f"profiling for {args.seconds:g} s", animated=False):
            rows = rows_of(build.kernels, measure_kernels(model, build, feeds, args.seconds))
        print(f"limits: {limits}", "", *table(rows, limits), sep="\n")
