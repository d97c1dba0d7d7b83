"""`tileweld bench`, which times a model, and may profile it, trace it or race it against other engines."""

from __future__ import annotations

import argparse
import json
import sys
import warnings
from argparse import Namespace
from contextlib import ExitStack, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import __version__
from ..dispatch import Dispatcher
from ..errors import TileweldError
from ..ir.trace import BUILD, collecting
from ..system.atomic import replacing
from ..system.text import counted
from ..targets.backend import backend_for
from ..tools.measure.peers import PEERS
from .arguments import Commands, chip_arguments, sized_arguments
from .samples import Feeds
from .shared import compile_model, feeds_for, options_of, source_file
from .terminal import duration_text, printable, progress

if TYPE_CHECKING:
    from ..targets.report import Report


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
    from ..inspection import describe  # the other commands need nothing that these import
    from ..tools.measure import timeline

    if args.against and backend_for(options_of(args)).is_simulated:
        raise TileweldError(f"--against races on the CPU, and {args.target} is only simulated; leave out one of them")
    with ExitStack() as stack:
        file = stack.enter_context(replacing(args.trace)) if args.trace is not None else None
        with collecting() as spans:
            model = compile_model(args)
            feeds = {name: _plain(value) for name, value in feeds_for(model, args).items()}
        with progress("tracing" if file else "running", animated=False):
            report = describe(model, feeds, trace=bool(file))
        if file:
            slices = [*timeline.compile_slices(spans, report.stages if report.cached else {}), *report.slices]
            file.write(json.dumps(timeline.trace_events(f"tileweld {Path(args.model).name}", slices)).encode())
    if file:
        compiled = any(span.name not in (BUILD, "load") for span in spans)
        print(
            f"trace: {printable(args.trace)}" + ", without compile stages, since nothing was compiled" * (not compiled)
        )

    start_seconds = sum(span.end - span.start for span in spans if span.name == BUILD)
    result = {
        "version": __version__,
        "target": model.backend.name,
        "precision": model.options.precision,
        "inputs": {info.name: feeds[info.name].shape for info in model.inputs},
        "start_seconds": start_seconds,
        **report.figures,
    }
    if not report.simulation:
        print(f"build: {counted(len(report.kernels), 'kernel')}, {report.machine}")
    how = "compiled" if not report.cached else "loaded" if args.model.endswith(".twm") else "from the cache"
    print(f"start: {duration_text(start_seconds)}, {how}")
    if not report.simulation:
        return result | _timed(args, model, report, feeds, start_seconds)
    cycles, table, launches = report.simulation
    print(f"run: {cycles:,} cycles on {model.backend.name}")
    print(*map(printable, ["", *table.split("\n")] if args.profile else report.notices), sep="\n")
    return result | {"notes": report.notices} | ({"profile": {"kernels": launches}} if args.profile else {})


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    """So that no engine is timed converting it, and none takes its bytes in the wrong order."""
    return np.require(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), ("C", "A"))


def _timed(args: Namespace, model: Dispatcher, report: Report, feeds: Feeds, start_seconds: float) -> dict[str, object]:
    from ..inspection import describe
    from ..tools.measure.race import Result, race
    from . import figures

    if args.against and (precision := model.options.precision) != "exact":
        warnings.warn(f"tileweld runs at precision {precision}, and the other engines in float32", stacklevel=1)
    source = source_file(args.model) if args.against else nullcontext(args.model)
    with source as path, progress("measuring", animated=False) as on_stage:
        names = list(dict.fromkeys(args.against))
        times, peers = race(model.run, path, feeds, report.threads, names, args.seconds, on_stage)
    own = Result(__version__, start_seconds, times=times)
    print(f"run: {figures.times_text(own)}")
    for name, peer in peers.items():
        print(figures.peer_text(name, peer, own))
    result = figures.engine_json(own)
    if peers:
        result["against"] = {name: figures.peer_json(peer, own) for name, peer in peers.items()}
    if args.profile:
        with progress(f"profiling for {args.seconds:g} s, and measuring the machine's limits", animated=False):
            report = describe(model, feeds, args.seconds)
        if not report.roof:
            raise TileweldError(report.untimed or " ".join(report.notices))
        print(f"limits: {report.limits}", "", *figures.profile_table(report.kernels, report.roof), sep="\n")
        result["profile"] = figures.profile_json(report.kernels, report.roof)
    return result
