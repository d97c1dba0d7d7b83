"""The page's facts about a build for the CPU. The cache keeps no plan, so the passes run again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...dispatch import Dispatcher
from ...errors import CompilerBug, TileweldError, genuine
from ...ir.graph import Graph
from ...ir.nests import Invocation
from ...ir.ops import Array
from ...ir.plan import Plan, Step
from ...ir.program import KernelNotes
from ...ir.sizes import Measured, Parameter
from ...ir.trace import Trace
from ...schedule.pipeline import plan_graph
from ...store.cache import Cache
from ...store.saved import SavedSource
from ...targets.cpu.facts import cpu_target
from ...targets.cpu.kernels import Signature
from ...targets.cpu.program import assemble, step_name
from ...targets.cpu.runtime import limits
from ...targets.cpu.runtime.build import Build
from ...targets.cpu.runtime.solutions import UNSOLVED, Finished, Solution, Wrote, hooked, solve, watch
from ...targets.cpu.segments import STAGGER, Host
from ..explain import bytes_text
from ..measure.kernels import measure_kernels
from . import facts
from .outline import Outline
from .tensors import Sizes

_SECONDS = 1.0  # of runs, for the kernels' times

Feeds = Mapping[str, Array]


def describe_build(
    page: facts.Page,
    model: Dispatcher,
    build: Build,
    graph: Graph,
    shapes: Mapping[str, Sequence[int]],
    feeds: Feeds | None,
) -> None:
    """With no feeds nothing runs, and tiles are solved for the shapes."""
    plan = plan_graph(replace(graph, tilings=()), cpu_target(build.isa), fuse=model.options.fuse, trace=Trace())
    if assemble(plan, build.isa).kernels != build.kernels:
        if isinstance(origin := model.source, SavedSource):
            raise TileweldError(
                f"{origin.container.name} holds kernels from tileweld {origin.release}, which this release would not "
                "make and cannot show; pass the model that it was saved from"
            )
        raise CompilerBug("a second compile of the model gives other kernels than its build has")
    steps = [step for each in reversed(list(plan.family())) for step in each.steps]
    names = {step_name(step, number): number for number, step in enumerate(steps)}
    numbers = [names[kernel.name] for kernel in build.kernels]  # branches, loops and measures are no kernels

    sizes = Sizes(plan.graph)
    for parameter in plan.graph.parameters:
        sizes.learn(parameter.dims, shapes.get(parameter.name, ()))
    if feeds is not None:
        _learn_measured(sizes, model, build, plan, [steps[number] for number in numbers], feeds)
        solutions = watch(build, lambda: model.run(feeds))
    elif all(info.name in shapes for info in build.inputs):
        solutions = solve(build, [shapes[info.name] for info in build.inputs])
    else:
        solutions = [UNSOLVED] * len(numbers)

    outline = Outline(page, plan, list(names), graph, sizes)
    kernels = [page.steps[number] for number in numbers]
    for step, kernel, notes, solution in zip(kernels, build.kernels, build.notes, solutions, strict=True):
        step.listings = [("C", outline.code(kernel.source))] if kernel.source else []
        _add_tiles(step, notes, solution)
    _add_arenas(outline, plan, {number: x.workspace for number, x in zip(numbers, solutions, strict=True)})
    threads = build.machine.threads
    page.target = f"{build.isa.name}, {threads} thread{'s' * (threads != 1)}"
    page.weight_bytes, page.stages, page.cached = build.weight_bytes, list(build.seconds.items()), build.cached
    if feeds is not None and kernels:
        _add_times(page, kernels, model, build, feeds)


def _learn_measured(
    sizes: Sizes, model: Dispatcher, build: Build, plan: Plan, kernels: list[Step], feeds: Feeds
) -> None:
    """Sizes that depend on data, as the last kernel that took each saw it in a run, or as an output has it."""
    if all(len(each.segments) == 1 and not each.children for each in plan.family()):
        return
    taken = [() if isinstance(x, Invocation) else Signature.of(x).sizes for x in kernels]
    latest: list[int] = []
    seen: dict[Parameter, int] = {}

    def wrote(values: Any, count: int, *_: object) -> None:
        latest[:] = values[:count] if count else ()  # they are gone by the time that the kernel tells its number

    def finished(kernel: int) -> None:
        seen.update(zip(taken[kernel] if kernel >= 0 else (), latest, strict=False))

    with hooked(build) as hooks:
        hooks.wrote, hooks.finished = Wrote(wrote), Finished(finished)
        try:
            outputs = model.run(feeds)
        finally:
            hooks.wrote, hooks.finished = Wrote(), Finished()
    if build.ports is None or build.ports.are_plain:
        for (_, node), output in zip(plan.graph.results, outputs, strict=True):
            seen |= {size: n for size, n in zip(node.shape, output.shape, strict=True) if isinstance(size, Measured)}
    sizes.learn(seen, seen.values())


def _add_tiles(step: facts.Step, notes: KernelNotes, solution: Solution) -> None:
    if solution is UNSOLVED:
        return
    for number, ((name, descriptions), phases) in enumerate(zip(notes.schedules, solution.phases, strict=True)):
        cycles = sum(phase.tiling.cycles for phase in phases)
        if number != solution.schedule:
            verdict = f"the tiling model gives it {cycles:,.0f} cycles" if phases else "its score rules it out here"
            step.remarks.append(f"Schedule {name} is not chosen: {verdict}.")
            continue
        step.schedule = f"Schedule {name}, at {cycles:,.0f} cycles by the tiling model"
        for position, (phase, (*axes, cases)) in enumerate(zip(phases, descriptions, strict=True)):
            tiling = phase.tiling
            words = [
                f"{tiling.tiles:,} tile{'s' * (tiling.tiles != 1)}",
                f"{tiling.threads} thread{'s' * (tiling.threads != 1)}",
                *[f"{bytes_text(tiling.scratch)} of scratch"] * bool(tiling.scratch),
                *["streaming stores"] * tiling.stream,
            ]
            tiles = tuple(map(facts.Tile, phase.tile, phase.extents, axes))
            step.tilings.append(
                facts.Tiling(f"Phase {position}, case {cases.split()[tiling.chosen_case]}", tiles, (*words,))
            )


def _add_arenas(outline: Outline, root: Plan, workspaces: Mapping[int, int]) -> None:
    host, start = Host(root, {}), 0
    for plan in outline.plans:
        for segment in plan.segments:
            numbers = range(start, start := start + len(segment.steps))
            own = {number: workspaces.get(number, 0) for number in numbers}
            outline.add_arena(plan, host.segment(plan, segment).slots, lambda size: -(-size // 64) * 64 + STAGGER, own)


def _add_times(page: facts.Page, kernels: list[facts.Step], model: Dispatcher, build: Build, feeds: Feeds) -> None:
    try:
        costs = measure_kernels(model, build, feeds, _SECONDS)
    except genuine(TileweldError) as error:
        page.untimed = str(error)
        return
    try:
        peak = limits.measure(build.isa, build.machine, Cache())
        page.roof = peak.flops, peak.bandwidth
    except genuine(TileweldError) as error:
        peak = None
        page.notices.append(f"There are no floors, since this machine's limits could not be measured: {error}")
    for step, cost in zip(kernels, costs, strict=True):
        if cost.launches:
            floor = cost.floor(peak) if peak and cost.bytes else None
            step.spent = facts.Spent(cost.seconds, floor, cost.flops, cost.bytes, cost.launches)
        else:
            step.untimed = "It did not run on these inputs."
