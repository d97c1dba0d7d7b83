"""What each command does."""

from __future__ import annotations

import statistics
import time
from argparse import Namespace
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from ..errors import TileweldError, UnsupportedError
from ..model import Model
from ..origin import ModelOrigin
from ..runtime.build import Deferral
from ..runtime.cache import Cache, discard
from ..runtime.driver import Variant
from ..runtime.feeds import names_text, prepare, shape_text
from ..runtime.limits import measure
from ..runtime.options import Options
from .files import read_inputs, replacing, write_outputs
from .profile import profile, table
from .samples import Feeds, Sizes, make_up, require_values
from .terminal import bytes_text, duration_text, printable, progress

if TYPE_CHECKING:
    from ..targets.ascend.simulator.host import Simulator

_VALUES_SHOWN = 4
_FEWEST_RUNS = 3


def run(args: Namespace) -> None:
    with ExitStack() as stack:
        file = stack.enter_context(replacing(args.output)) if args.output is not None else None
        model = _compile(args)
        feeds = read_inputs(args.input, model.inputs)
        if missing := [info.name for info in model.inputs if info.name not in feeds]:
            raise TileweldError(f"no value was given for {names_text(missing)}; pass each as --input NAME=FILE.npy")
        with progress("running"):
            outputs = dict(zip((info.name for info in model.outputs), model.run(feeds), strict=True))
        if file:
            write_outputs(file, outputs)
    for name, array in outputs.items():
        values = ", ".join(str(value) for value in array.flat[:_VALUES_SHOWN])
        print(f"{_array_text(name, array)} = [{values}{', ...' if array.size > _VALUES_SHOWN else ''}]")


def bench(args: Namespace) -> None:
    start = time.perf_counter()
    model = _compile(args)
    ready = time.perf_counter() - start
    feeds = _feeds(model, args)
    build = model._run_with_build(feeds)[1]

    times: list[float] = []
    with progress(f"measuring for {args.seconds:g} s", animated=False):
        deadline = time.perf_counter() + args.seconds
        while (start := time.perf_counter()) < deadline or len(times) < _FEWEST_RUNS:
            model.run(feeds)
            times.append(time.perf_counter() - start)
    threads = build.machine.threads
    print(f"build: {_count(len(build.kernels), 'kernel')}, {build.isa.name}, {_count(threads, 'thread')}")
    print(f"start: {duration_text(ready)}, {'from the cache' if build.cached else 'compiled'}")
    print(
        f"run: median {duration_text(statistics.median(times))}, fastest {duration_text(min(times))}, "
        f"90th percentile {duration_text(float(np.quantile(times, 0.9)))}, over {len(times):,} runs"
    )
    if args.profile:
        with progress("measuring the machine's limits", animated=False):
            limits = measure(build.isa, build.machine)
        with progress(f"profiling for {args.seconds:g} s", animated=False):
            rows = profile(model, build, feeds, limits, args.seconds)
        print(f"limits: {limits}", "", *table(rows, limits), sep="\n")


def explain(args: Namespace) -> None:
    from .. import explain as report  # it imports more than the other commands need

    model = _compile(args)
    feeds = _feeds(model, args)
    print()
    print("\n".join(map(printable, report.explain(model, feeds).rstrip("\n").split("\n"))))


def export(args: Namespace) -> None:
    if _options(args).chip is None:
        raise UnsupportedError("export writes files for an Ascend chip; name one, as in --target Ascend910B1")
    from ..export.ascend import ENTRIES, export_program  # the other commands need nothing that these import
    from ..export.example import Example
    from ..export.folder import exporting

    with exporting(args.output, ENTRIES) as folder:
        model = _compile(args)
        given = read_inputs(args.input, model.inputs)
        given = prepare(given, [info for info in model.inputs if info.name in given])
        build = model._first
        values: Feeds = {}
        while isinstance(build, Deferral):
            require_values(build, given)
            values |= {name: given[name] for name in build.needs}
            build = model._variant(Variant(values=dict(values)), "sizes depend on the values of inputs")
        program = cast("Simulator", build).program
        example = Example(program.plan.graph, _shapes(model, args, given))
        with progress("writing"):
            summary = export_program(program, example, values, folder)
    print(
        f"exported {_count(summary.launches, 'fused kernel')} ({summary.kernels} distinct), "
        f"{_count(summary.library_ops, 'library op')} and {bytes_text(summary.constant_bytes)} of constants "
        f"for {program.chip}\nplan: {printable(str(Path(args.output, 'plan.json')))}"
    )
    if program.chip.caveat:
        print(f"note: {program.chip.caveat}, and its Ascend C keeps to a 910B's limits")


def cache(args: Namespace) -> None:
    store = Cache()
    items = store.items()
    size, models = bytes_text(sum(item.bytes for item in items)), sum(item.kind == "model" for item in items)
    if args.action == "info":
        print(f"folder: {printable(str(store.root))}\nbuilds: {models}\nsize: {size} of {bytes_text(store.limit)}")
        return
    with progress("clearing the cache"):
        for item in items:
            discard(item.path)
    if left := [item for item in items if item.path.exists()]:
        raise TileweldError(f"cannot delete {left[0].path}; check its permissions")
    print(f"deleted {_count(models, 'build')}, {size} in all, from {printable(str(store.root))}")


def _options(args: Namespace) -> Options:
    options = Options.checked(
        target=args.target,
        tiling_algorithm=args.tiling_algorithm,
        threads=args.threads,
        precision=args.precision,
        strict=args.strict,
        fuse=args.fuse,
        isa=args.isa,
    )
    if args.cores is None and args.ub_bytes is None:
        return options
    if options.chip is None:
        raise TileweldError("--cores and --ub-bytes change an Ascend chip; name one, as in --target Ascend910B1")
    return replace(options, chip=options.chip.named(args.target, cores=args.cores, ub_bytes=args.ub_bytes))


def _compile(args: Namespace) -> Model:
    options = _options(args)
    with progress(f"compiling {Path(args.model).name}") as on_stage:
        return Model(ModelOrigin(args.model), options, on_stage)


def _feeds(model: Model, args: Namespace) -> Feeds:
    """Feeds that the model accepts. Prints what was assumed."""
    given = read_inputs(args.input, model.inputs)
    shapes = _shapes(model, args, given)
    with progress("running"):
        feeds = make_up(model, shapes, given)
    for info in model.inputs:
        print(f"input {_array_text(info.name, feeds[info.name])}{'' if info.name in given else ', made up'}")
    return feeds


def _shapes(model: Model, args: Namespace, given: Feeds) -> dict[str, tuple[int, ...]]:
    """Of every input. Prints the defaults that it took."""
    sizes = Sizes(model.inputs, dict(args.dim), given)
    if sizes.defaults:
        print(f"default sizes: {_sizes_text(sizes.defaults)} (change one with --dim NAME=SIZE)")
    return sizes.shapes


def _sizes_text(sizes: Mapping[str, int]) -> str:
    return " ".join(f"{printable(name)}={size}" for name, size in sizes.items())


def _array_text(name: str, array: NDArray[Any]) -> str:
    return f"{printable(name)}: {array.dtype}{shape_text(array.shape)}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
