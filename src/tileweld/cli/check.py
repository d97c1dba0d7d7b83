"""`tileweld check`, which compares each kernel with a reference, and reports the first that diverges."""

from __future__ import annotations

import argparse
import math
import os
import shlex
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..dispatch import Dispatcher
from ..errors import TileweldError, genuine
from ..options import Unsaid
from ..store.saved import SavedSource, source_of
from ..store.sources import FileSource, ModelSource
from ..system.text import counted
from .arguments import Commands, chip_arguments, sized_arguments
from .shared import feeds_for, options_of, source_file
from .terminal import printable, progress

if TYPE_CHECKING:
    from ..tools.check.comparison import Comparison, Finding

DIVERGES = 3  # the exit status; 1 is an error's, and 2 that of a wrong command line

# What the small model's command repeats.
_VALUES = (
    "target",
    "isa",
    "threads",
    "precision",
    "tiling_algorithm",
    "cores",
    "ub_bytes",
    "reference",
    "rtol",
    "atol",
)


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "check",
        parents=[sized_arguments(), chip_arguments()],
        help="compare each kernel with a reference, and find the first that diverges",
        epilog=f"The exit status is 0 if tileweld agrees with the reference, {DIVERGES} if it diverges, and 1 after "
        "an error. With a lower --precision it also shows what that costs.",
    )
    parser.add_argument(
        "--reference",
        choices=("auto", "onnxruntime", "onnx"),
        default="auto",
        help="auto is ONNX Runtime if it is installed, and onnx.reference otherwise (default: auto)",
    )
    parser.add_argument("--rtol", type=_tolerance, metavar="X", help="the relative tolerance (default: by type)")
    parser.add_argument("--atol", type=_tolerance, metavar="X", help="the absolute tolerance (default: by type)")
    parser.add_argument("--all", action="store_true", help="list the error of every kernel")
    files = parser.add_mutually_exclusive_group()
    files.add_argument(
        "-o", "--output", metavar="DIR", help="a new folder for the model that reproduces a fault (default: NAME-repro)"
    )
    files.add_argument("--no-repro", action="store_true", help="write no files")
    parser.set_defaults(command=check, default_of=parser.get_default)


def _tolerance(text: str) -> float:
    try:
        if 0 <= (number := float(text)) < math.inf:
            return number
    except genuine(ValueError):
        pass
    raise argparse.ArgumentTypeError(f"expected a number that is not negative, such as 1e-3, not {text!r}")


def check(args: Namespace) -> int:
    """A .twm file's code is judged by its source model. Its keywords become flags, for the small model's command."""
    if isinstance(source := source_of(args.model), SavedSource):
        saved = source.options
        args.strict, args.fuse, args.shapes = saved.strict or args.strict, saved.fuse and args.fuse, saved.shapes
        if isinstance(args.precision, Unsaid):
            args.precision = saved.precision
        if isinstance(chip := saved.target, dict) and isinstance(args.target, Unsaid):
            args.target, args.tiling_algorithm = chip["name"], args.tiling_algorithm or saved.tiling_algorithm
            args.cores, args.ub_bytes = args.cores or chip["vector_cores"] or None, args.ub_bytes or chip["ub_bytes"]
    with source_file(args.model) as args.model:
        return _check(args, source)


def _check(args: Namespace, source: FileSource) -> int:
    # The other commands start without onnx and the passes.
    from ..tools.check.comparison import Comparison
    from ..tools.check.differences import Tolerance
    from ..tools.check.first_nan import first_nan
    from ..tools.check.pieces import OnnxFile
    from ..tools.check.precision import cost_of_precision
    from ..tools.check.references import references
    from .findings import Wording

    options, engines = options_of(args), references(args.reference)
    with progress(f"compiling {Path(args.model).name}") as on_stage:
        file, model = OnnxFile(args.model), Dispatcher(source, options, on_stage)
    feeds = {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in feeds_for(model, args).items()}
    with progress("checking") as on_stage:
        comparison = Comparison(model, file, feeds, engines, Tolerance(args.rtol, args.atol), on_stage)
        nan = first_nan(comparison)
    wording, fault = Wording(comparison), comparison.first_fault
    _say(wording.summary())
    _say(wording.table() if args.all else ())
    _say(wording.nan(nan))
    if options.precision != "exact":
        with progress("comparing with the exact build", animated=False):
            exact = Dispatcher(ModelSource(args.model), replace(options, precision="exact"))
            cost = cost_of_precision(comparison, exact)
        _say(wording.cost(cost))
    if fault:
        _say(wording.fault(fault))
        _say(() if args.no_repro else _reproduce(comparison, fault, args))
        return DIVERGES
    beyond = [name for name, total in comparison.outputs.items() if total and total.wrong]
    _say(wording.growth() if beyond else ())
    if beyond and comparison.tolerance.is_given:
        _say([f"diverges: {counted(len(beyond), 'output')} beyond the given tolerance, though no kernel is"])
        return DIVERGES
    if any(skipped.refusal for skipped in comparison.skipped):
        raise TileweldError("the check is incomplete, since the reference cannot run all of the model")
    if not comparison.findings:
        raise TileweldError("nothing could be checked, since all that the model computes is random")
    _say([f"agrees: every kernel{' that was checked' * bool(comparison.skipped)} matches the reference"])
    return 0


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), flush=True)


def _reproduce(comparison: Comparison, fault: Finding, args: Namespace) -> Iterator[str]:
    from ..tools.check.reproducing import MODEL, reproduce

    wanted = Path(os.path.expanduser(args.output or f"{Path(args.model).stem}-repro"))
    try:
        with progress("reproducing") as on_stage:
            made = reproduce(comparison, fault, wanted if wanted.name not in ("", "..") else wanted / "repro", on_stage)
    except genuine(TileweldError) as error:
        yield f"no small model was written: {error}"
        return
    path = made.folder / MODEL
    neighbours = ", with the kernels around it" if made.margin else ""
    yield f"wrote {path} ({counted(made.op_count, 'op')}{neighbours}) and {counted(len(made.inputs), 'input')}"
    if made.is_confirmed:
        yield "it reproduces the fault:"
    else:
        yield "it does NOT reproduce the fault, nor do larger pieces; report the whole model. To run it anyway:"
    words = ["tileweld", "check", os.path.join(os.curdir, path) if str(path).startswith("-") else str(path)]
    words += (f"--input={name}={made.folder / file}" for name, file in made.inputs.items())
    changed = (name for name in _VALUES if getattr(args, name) != args.default_of(name))
    words += (f"--{name.replace('_', '-')}={getattr(args, name)}" for name in changed)
    if not args.isa and comparison.model.backend.isas_to_save(None, ()) and (isa := os.environ.get("TILEWELD_ISA")):
        words.append(f"--isa={isa}")
    yield f"  {shlex.join([*words, *['--strict'] * args.strict, *['--no-fuse'] * (not args.fuse), '--no-repro'])}"
