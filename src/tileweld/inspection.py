"""Looks inside a model: the executable that some inputs run on, its plan, and its report as `explain`'s text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from functools import partial

from .dispatch import Dispatcher
from .errors import CompilerBug, TileweldError
from .ir.graph import Graph
from .ir.program import Deferral
from .ir.trace import Trace
from .ir.variants import Variant
from .store.cache import Cache
from .store.saved import SavedSource
from .store.sources import FileSource
from .targets.backend import Executable
from .targets.report import KernelReport, NamedPlan, Query, Report

_WIDTH = 118


def executable_for(model: Dispatcher, feeds: object) -> Executable:
    """Only a run can tell, unless the model has no variants. A simulator's runs are slow."""
    first = model.first
    if isinstance(first, Deferral) or first.guesses or (first.ports and first.ports.defaults):
        return model.run_with(feeds)[1]
    return first


def describe(model: Dispatcher, feeds: object, seconds: float | None = None, trace: bool = False) -> Report:
    query = Query(Cache(), partial(model.run, feeds), seconds=seconds, trace=trace)
    return executable_for(model, feeds).describe(query)


def replan(model: Dispatcher, executable: Executable) -> tuple[Graph, NamedPlan]:
    """The imported graph and the plan. The cache keeps neither, so the passes run again, now with tensors' names."""
    variant = next((model.made[key] for key, other in model.variants.items() if other is executable), Variant())
    source, options = model.source, model.backend.options
    read = partial(source.graph, named=True) if isinstance(source, FileSource) else source.graph
    graph = read(options, variant, Trace())
    assert isinstance(graph, Graph)
    if named := executable.replan(graph, options):
        return graph, named
    if isinstance(source, SavedSource):
        raise TileweldError(
            f"{source.container.name} holds kernels from tileweld {source.release}, which this release would not make "
            "and cannot look inside; pass the model that it was saved from, or save it again with `tileweld compile`"
        )
    raise CompilerBug("a second compile of the model gives other kernels than its build has")


def explain(model: Dispatcher, feeds: object) -> str:
    """What each kernel computes, why it ends where it does, and how it is tiled for these inputs."""
    report = describe(model, feeds)
    lines = [*report.heading, *report.notices]
    for each in report.kernels:
        lines += ["", *_kernel(each)]
    lines += ["", f"In all: {report.cost}", ""]
    lines += [f"Compile stages{' (of the compile that filled the cache)' * report.cached}:"]
    lines += [f"  {stage:<24}{1e3 * seconds:9.1f} ms" for stage, seconds in report.stages.items()]
    return "\n".join(lines) + "\n"


def _kernel(report: KernelReport) -> Iterator[str]:
    yield f"{report.kernel.name}: {report.cost}"
    ops = ", ".join(op.replace(" ", "\N{NO-BREAK SPACE}") for op in report.kernel.ops)
    for label, text in {"ops": ops or "a copy", **report.details}.items():
        lines = textwrap.wrap(text, _WIDTH, initial_indent=f"  {label}: ", subsequent_indent=" " * (len(label) + 4))
        yield from (line.replace("\N{NO-BREAK SPACE}", " ") for line in lines)
    yield from (f"  apart from {border}" for border in report.borders)
    others = ", ".join(x.name for x in report.schedules if not x.is_chosen and not x.verdict)
    for schedule in report.schedules:
        if schedule.is_chosen:
            yield f"  schedule {schedule.name}" + f" (not chosen: {others})" * bool(others)
            for tiling in report.tilings:
                tiles = " x ".join(
                    f"{size} of {whole}" + f" ({note})" * bool(note) for size, whole, note in tiling.tiles
                )
                text = f": tile {tiles or 'whole'}; {tiling.summary}" if tiling.summary else f", {tiling.facts[0]}"
                yield f"    {tiling.title[0].lower()}{tiling.title[1:]}{text}"
        elif schedule.verdict:
            yield f"  schedule {schedule.name}, not chosen: {schedule.verdict}"
