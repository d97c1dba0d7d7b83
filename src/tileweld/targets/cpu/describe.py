"""Reports on a CPU build for the tools: its plan, tiles, memory and kernel times, and what its kernels write."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ...errors import TileweldError, genuine
from ...ir.graph import Graph
from ...ir.nests import Invocation
from ...ir.ops import Array
from ...ir.plan import Plan, Step
from ...ir.program import Kernel, KernelNotes
from ...ir.trace import Trace
from ...ir.values import Buffer
from ...system.text import bytes_text, counted
from ..report import Arena, KernelReport, NamedPlan, Observer, Query, Report, Schedule, Spent, Tile, Tiling
from .runtime import limits, timing
from .runtime.build import Build
from .runtime.solutions import UNSOLVED, Finished, Solution, SolvedPhase, Wrote, hooked, solve, watch

T = TypeVar("T")


def describe(build: Build, query: Query) -> Report:
    if query.run:
        solutions = watch(build, query.run)
    elif all(info.name in query.shapes for info in build.inputs):
        solutions = solve(build, [query.shapes[info.name] for info in build.inputs])
    else:
        solutions = [UNSOLVED] * len(build.kernels)
    isa, threads, cost = build.isa.name, build.machine.threads, partial(_cost, _hertz())
    distinct = len({kernel.source for kernel in build.kernels})
    report = Report(
        kernels=list(map(partial(_kernel, cost), build.kernels, build.notes, solutions)),
        machine=f"{isa}, {counted(threads, 'thread')}",
        heading=[f"{len(build.kernels)} kernels ({distinct} distinct) for {isa}, on {threads} threads"],
        cost=cost([phase for solution in solutions for phase in solution.phases[solution.schedule]]),
        stages=build.seconds,
        figures={"isa": isa, "threads": threads, "cached": build.cached},
        cached=build.cached,
        threads=threads,
        weight_bytes=build.weight_bytes,
        arenas=list(_arenas(build, query.plan, solutions)) if query.plan else [],
        slices=timing.run_slices(build, query.run) if query.run and query.trace else [],
    )
    if query.run and query.seconds is not None:
        try:
            costs = timing.kernel_costs(build, query.run, query.seconds)
        except genuine(TileweldError) as error:
            return replace(report, untimed=str(error))
        try:
            peak = limits.measure(build.isa, build.machine, query.cache)
            report.roof, report.limits = (peak.flops, peak.bandwidth), str(peak)
        except genuine(TileweldError) as error:
            report.notices.append(f"There are no floors, since this machine's limits could not be measured: {error}")
        for kernel, (seconds, launches, flops, size) in zip(report.kernels, costs, strict=True):
            floor = max(flops / peak.flops, size / peak.bandwidth) if report.roof and size else None
            kernel.spent = Spent(seconds, floor, flops, size, launches)
    return report


def _kernel(cost: Callable[[Any], str], kernel: Kernel, notes: KernelNotes, solution: Solution) -> KernelReport:
    report = KernelReport(kernel, cost(solution.phases[solution.schedule]), notes.borders)
    report.listings = [("C", kernel.source)] if kernel.source else []
    if solution is UNSOLVED:
        return report
    for number, ((name, _), phases) in enumerate(zip(notes.schedules, solution.phases, strict=True)):
        is_chosen = number == solution.schedule
        if phases or is_chosen:
            report.schedules.append(Schedule(name, is_chosen, cost(phases), sum(x.tiling.cycles for x in phases)))
        else:
            report.schedules.append(Schedule(name, False, "its score rules it out at this size"))
    chosen = zip(solution.phases[solution.schedule], notes.schedules[solution.schedule][1], strict=True)
    for number, (phase, (*axes, cases)) in enumerate(chosen):
        tiling = phase.tiling
        more = [f"{bytes_text(tiling.scratch)} of scratch"] * bool(tiling.scratch)
        more += ["streaming stores"] * tiling.stream
        facts = f"{tiling.tiles:,} tile{'s' * (tiling.tiles != 1)}", counted(tiling.threads, "thread"), *more
        summary = ", ".join([f"{tiling.tiles} tiles on {tiling.threads} threads", *more])
        tiles = tuple(map(Tile, phase.tile, phase.extents, axes))
        report.tilings.append(
            Tiling(f"Phase {number}, case {cases.split()[tiling.chosen_case]}", tiles, facts, summary)
        )
    return report


def _cost(hertz: float, phases: list[SolvedPhase]) -> str:
    seconds = sum(phase.tiling.cycles for phase in phases) / hertz
    time = f"{1e3 * seconds:.3g} ms" if seconds >= 1e-3 else f"{1e6 * seconds:.3g} us"
    return f"{bytes_text(sum(phase.tiling.bytes for phase in phases))} moved, {time} predicted"


def _hertz() -> float:
    """The model counts cycles. Where the system does not say how fast they are, 3 GHz will do for a prediction."""
    path = Path("/proc/cpuinfo")
    found = re.search(r"cpu MHz\s*:\s*([1-9][\d.]*)", path.read_text()) if path.exists() else None
    return float(found[1]) * 1e6 if found else 3e9


# Whatever has a plan has imported the compiler. The text of a cached build needs none of it.


def replan(build: Build, graph: Graph, fuse: bool) -> NamedPlan | None:
    from ...schedule.pipeline import plan_graph
    from .facts import cpu_target
    from .program import assemble

    plan = plan_graph(replace(graph, tilings=()), cpu_target(build.isa), fuse=fuse, trace=Trace())
    is_same = assemble(plan, build.isa).kernels == build.kernels
    return NamedPlan(plan, list(_steps(plan)), build.isa.name) if is_same else None


def _steps(root: Plan) -> dict[str, tuple[int, Step]]:
    """By name. Branches, loops and measures are steps, but no kernels."""
    from .program import step_name

    steps = (step for plan in reversed(list(root.family())) for step in plan.steps)
    return {step_name(step, number): (number, step) for number, step in enumerate(steps)}


def _arenas(build: Build, root: Plan, solutions: Iterable[Solution]) -> Iterator[Arena]:
    from .segments import STAGGER, Host

    host, steps, start = Host(root, {}), _steps(root), 0
    workspaces = {steps[kernel.name][0]: x.workspace for kernel, x in zip(build.kernels, solutions, strict=True)}
    for plan in reversed(list(root.family())):
        for segment in plan.segments:
            numbers = range(start, start := start + len(segment.steps))
            own = {number: workspaces.get(number, 0) for number in numbers}
            yield Arena(plan, host.segment(plan, segment).slots, lambda size: -(-size // 64) * 64 + STAGGER, own)


def observe(build: Build, plan: Plan, run: Callable[[], T], observer: Observer) -> T:
    """Only fused kernels show their arguments, so the results of other steps are seen when one of those reads them."""
    from .kernels import Signature

    steps, sizes, addresses = _steps(plan), list[int](), list[int]()
    errors: list[BaseException] = []

    def wrote(values: Any, size_count: int, pointers: Any, buffer_count: int) -> None:
        # They are gone by the time that the kernel tells its number.
        sizes[:], addresses[:] = values[:size_count], pointers[:buffer_count]

    def finished(kernel: int) -> None:
        try:
            number, step = steps[build.kernels[kernel].name] if kernel >= 0 else (0, None)
            if step and not isinstance(step, Invocation):
                signature = Signature.of(step)
                where = dict(zip(signature.buffers, addresses, strict=True))
                seen = {size.key: value for size, value in zip(signature.sizes, sizes, strict=True)}
                observer(number, seen, where, lambda buffer, count: _copy(buffer, count, where[buffer]))
        except BaseException as error:  # ctypes would drop it, even if it is Ctrl-C
            errors.append(error)

    with hooked(build) as hooks:
        hooks.wrote, hooks.finished = Wrote(wrote), Finished(finished)
        try:
            result = run()
        finally:
            hooks.wrote, hooks.finished = Wrote(), Finished()
    if errors:
        raise errors[0]
    return result


def _copy(buffer: Buffer, count: int, address: int) -> Array:
    array = np.empty(count, buffer.dtype.numpy)
    ctypes.memmove(array.ctypes.data, address, array.nbytes)
    return array
