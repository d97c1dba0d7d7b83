"""`tileweld bench`."""

from __future__ import annotations

import argparse
import json
import sys
import threading
import time
import warnings
from argparse import Namespace
from contextlib import ExitStack, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .. import __version__
from ..dispatch import Dispatcher
from ..errors import TileweldError
from ..ir.trace import BUILD, Span, collecting
from ..store.cache import Cache
from ..system.atomic import replacing
from ..targets.backend import backend_for
from ..targets.cpu.runtime.build import Build
from ..tools.measure.peers import PEERS
from ..tools.running import run_natively, simulated
from .arguments import Commands, chip_arguments, sized_arguments
from .samples import Feeds
from .shared import compile_model, counted, feeds_for, options_of, source_file
from .terminal import duration_text, printable, progress

if TYPE_CHECKING:  # the functions import what the other commands do not need
    from ..targets.ascend.simulator.host import Run


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "bench",
        parents=[sized_arguments(), chip_arguments()],
        help="time a model, on made-up inputs if none are given",
    )
    parser.add_argument("--seconds", type=_seconds, default=2.0, help="how long to time each engine (default: 2)")
    parser.add_argument("--profile", action="store_true", help="time each kernel, beside the machine's limits")
    parser.add_argument(
        "--against", metavar="ENGINES", type=_peers, action="extend", default=[], help=f"race {','.join(PEERS)}"
    )
    parser.add_argument("--trace", metavar="FILE", help="write the compile and a few runs as a trace for Perfetto")
    parser.add_argument("--json", action="store_true", help="print one JSON object, and the text to standard error")
    parser.set_defaults(command=bench)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number of seconds, such as 0.5, not {text!r}")
    return float(text)


def _peers(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in (name for name in names if name not in PEERS):
        raise argparse.ArgumentTypeError(f"expected {' or '.join(PEERS)}, or both with a comma between, not {name!r}")
    return names


def bench(args: Namespace) -> None:
    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        report = _measure(args)
    if args.json:
        print(json.dumps(report, allow_nan=False))


def _measure(args: Namespace) -> dict[str, object]:
    """Prints each part as soon as it is known, and gives all of them as the object of --json."""
    if args.against and backend_for(options_of(args)).is_simulated:
        raise TileweldError(f"--against races on the CPU, and {args.target} is only simulated; leave out one of them")
    with ExitStack() as stack:
        file = stack.enter_context(replacing(args.trace)) if args.trace is not None else None
        with collecting() as spans:
            model = _start(args, spans)
            feeds = {name: _plain(value) for name, value in feeds_for(model, args).items()}
            ran = simulated(model, feeds)[0] if model.backend.is_simulated else run_natively(model, feeds)[1]
        if file:
            _write_trace(file, args, spans, model, ran if isinstance(ran, Build) else None, feeds)
    if file:
        compiled = any(span.name not in (BUILD, "load") for span in spans)
        print(
            f"trace: {printable(args.trace)}" + ", without compile stages, since nothing was compiled" * (not compiled)
        )

    start_seconds = sum(span.end - span.start for span in spans if span.name == BUILD)
    report = {
        "version": __version__,
        "target": model.backend.name,
        "precision": model.options.precision,
        "inputs": {info.name: feeds[info.name].shape for info in model.inputs},
        "start_seconds": start_seconds,
    }
    if isinstance(ran, Build):
        return report | _on_cpu(args, model, ran, feeds, start_seconds)
    return report | _on_chip(args, ran, start_seconds)


def _start(args: Namespace, spans: list[Span]) -> Dispatcher:
    """Leaves a span of a build, even for a model that starts in some other way."""
    began = time.perf_counter()
    model = compile_model(args)
    if not any(span.name == BUILD for span in spans):
        spans.append(Span(BUILD, began, time.perf_counter(), threading.get_ident()))
    return model


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    """So that no engine is timed converting it, and none takes its bytes in the wrong order."""
    return np.require(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), ("C", "A"))


def _on_cpu(args: Namespace, model: Dispatcher, build: Build, feeds: Feeds, start_seconds: float) -> dict[str, object]:
    from ..targets.cpu.runtime.limits import measure
    from ..tools.measure.kernels import measure_kernels
    from ..tools.measure.race import Result, race
    from . import figures, profile

    threads, precision = build.machine.threads, model.options.precision
    print(f"build: {counted(len(build.kernels), 'kernel')}, {build.isa.name}, {counted(threads, 'thread')}")
    how = "compiled" if not build.cached else "loaded" if args.model.endswith(".twm") else "from the cache"
    print(f"start: {duration_text(start_seconds)}, {how}")
    if args.against and precision != "exact":
        warnings.warn(f"tileweld runs at precision {precision}, and the other engines in float32", stacklevel=1)
    source = source_file(args.model) if args.against else nullcontext(args.model)
    with source as path, progress("measuring", animated=False) as on_stage:
        names = list(dict.fromkeys(args.against))
        times, peers = race(model.run, path, feeds, threads, names, args.seconds, on_stage)
    own = Result(__version__, start_seconds, times=times)
    print(f"run: {figures.times_text(own)}")
    for name, peer in peers.items():
        print(figures.peer_text(name, peer, own))
    report = {"isa": build.isa.name, "threads": threads, "cached": build.cached, **figures.engine_json(own)}
    if peers:
        report["against"] = {name: figures.peer_json(peer, own) for name, peer in peers.items()}

    if args.profile:
        with progress("measuring the machine's limits", animated=False):
            limits = measure(build.isa, build.machine, Cache())
        with progress(f"profiling for {args.seconds:g} s", animated=False):
            costs = measure_kernels(model, build, feeds, args.seconds)
        print(f"limits: {limits}", "", *profile.table(profile.rows_of(build.kernels, costs), limits), sep="\n")
        report["profile"] = figures.profile_json(build.kernels, costs, limits)
    return report


def _on_chip(args: Namespace, run: Run, start_seconds: float) -> dict[str, object]:
    """A simulator's times mean nothing, so this gives the cost model's cycles."""
    from . import figures

    report = run.report
    print(f"start: {duration_text(start_seconds)}, compiled")
    print(f"run: {report.cycles:,} cycles on {report.chip.name}")
    print(*map(printable, ["", *str(report).split("\n")] if args.profile else report.notes), sep="\n")
    return figures.chip_json(run, profile=args.profile)


def _write_trace(
    file: BinaryIO, args: Namespace, spans: list[Span], model: Dispatcher, build: Build | None, feeds: Feeds
) -> None:
    from ..tools.measure import timeline

    with progress("tracing", animated=False):
        slices = timeline.compile_slices(spans, build.seconds if build and build.cached else {})
        if build:
            slices += timeline.run_slices(model, build, feeds)
        file.write(json.dumps(timeline.trace_events(f"tileweld {Path(args.model).name}", slices)).encode())
