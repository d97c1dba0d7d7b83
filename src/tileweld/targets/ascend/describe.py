"""Reports on a chip's program for the tools: its kernels' tiles, code and modelled cycles."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from ...errors import TileweldError, genuine
from ...ir.graph import Graph
from ...ir.program import Kernel
from ...ir.tiling import ScheduledKernel
from ...ir.values import Buffer
from ...options import Options
from ...schedule.memory import plan_slots
from ...system.text import bytes_text, counted
from ..expressions import value, values_of
from ..report import (
    Arena,
    KernelReport,
    KnownSizes,
    NamedPlan,
    Observer,
    Query,
    Report,
    Schedule,
    Simulation,
    Spent,
    Tile,
    Tiling,
)
from .ascendc.kernels import print_kernel
from .backend import compile_for_chip
from .chips import BLOCK_BYTES, Chip
from .formats.conversions import conversions
from .hivm import has_ops, print_function
from .program import ChipProgram, NamedStep, runs_on_host
from .simulator.global_memory import Stored
from .simulator.host import Ran, Run, Simulator
from .simulator.report import NO_DEVICE, summed
from .tiling.costs import MAC, VEC
from .tiling.solution import KernelTiling, PhaseTiling
from .tiling.tiler import arguments

T = TypeVar("T")


def describe(simulator: Simulator, query: Query) -> Report:
    program, runs = simulator.program, list[Run]()
    if query.run:
        simulator.on_run = runs.append
        try:
            query.run()
        finally:
            simulator.on_run = lambda run: None
    times: dict[NamedStep, list[Ran]] = {named: [] for named in program if not runs_on_host(named.step)}
    for ran in runs[-1].steps if runs else ():
        times[ran.step].append(ran)
    codes: dict[object, str] = {}
    kernels = [_kernel(program, k, x, times[x], query, codes) for k, x in zip(program.kernels, times, strict=True)]
    machine = f"{program.chip}, tiled by {program.tiler.settings.tiling_algorithm}"
    report = Report(kernels, machine, [*_heading(program)], "", simulator.seconds, {}, notices=[NO_DEVICE], roof=(1, 1))
    for plan in reversed(list(query.plan.family())) if query.plan else ():
        slots = plan_slots(plan.steps, {*plan.lowered.outputs, *plan.in_place}, plan.lowered.updates)
        report.arenas.append(Arena(plan, slots, lambda size: -(-size // BLOCK_BYTES) * BLOCK_BYTES, {}))
    if runs:
        whole = runs[-1].report
        report.cost, report.notices = _cycles(whole.cycles, whole.pipes), list(whole.notes)
        report.figures = {"cycles": whole.cycles, "pipe_cycles": whole.pipes}
        launches = [
            {"name": k.name, "ops": ran.step.ops, "cores": k.cores, "cycles": k.cycles, "pipe_cycles": dict(k.pipes)}
            | ({"share_of_peak": k.share_of_peak} if k.share_of_peak else {})
            for ran in runs[-1].steps
            for k in [ran.report]
        ]
        report.simulation = Simulation(whole.cycles, str(whole), launches)
    return report


def _heading(program: ChipProgram) -> Iterator[str]:
    kernels = [x.step for x in program if isinstance(x.step, ScheduledKernel)]
    cube = sum(any(program.functions[x.tiled].mixed for x in kernel.schedules[0].launches) for kernel in kernels)
    yield f"{counted(len(kernels) - cube, 'vector kernel')} and {counted(cube, 'Cube kernel')} for {program.chip}"
    if inside := Counter(op.type for plan in program.steps for _, op in conversions(plan.graph)):
        listed = ", ".join(f"{count} {kind}" for kind, count in sorted(inside.items()))
        yield f"Conversions are part of those: {listed}."
    yield f"Tiles are chosen by {program.tiler.settings.tiling_algorithm}."


def _kernel(
    program: ChipProgram, kernel: Kernel, named: NamedStep, times: Sequence[Ran], query: Query, codes: dict[object, str]
) -> KernelReport:
    """In a Loop it may run many times, and in an If never. A plan's sizes are those of the last turn."""
    step, shown = named.step, times[-1 if query.plan else 0] if times else None
    cost = _cycles(shown.report.cycles, shown.report.pipes) if shown else ""
    if shown and shown.report.share_of_peak:
        cost += f", {shown.report.share_of_peak:.0%} of the Cube's peak"
    again = f" (the first of {len(times)} runs)" * (len(times) > 1)
    report = KernelReport(kernel, cost + again if shown else "not run on these inputs")
    assert isinstance(step, ScheduledKernel)
    report.borders = [f"{program.steps[named.plan][number].name}: {reason}" for number, reason in step.borders]
    if query.run:
        launches = [ran.report for ran in times]
        pipes, cycles = summed(x.pipes for x in launches), sum(x.cycles for x in launches)
        work = max(pipes[VEC], pipes.get(MAC, 0))
        traffic = max(spent for pipe, spent in pipes.items() if pipe not in (VEC, MAC))
        report.spent = Spent(cycles, max(pipes.values()), work, traffic, len(times), pipes)
    tiling = shown.tiling if shown else _solved(program, step, query.sizes) if query.plan else None
    if tiling:
        report.schedules = [Schedule(each.name, each is tiling.schedule) for each in step.schedules]
        report.tilings = [_tiling(number, phase, program.chip) for number, phase in enumerate(tiling.phases)]
    if query.plan:
        report.listings = list(_listings(program, named.name, step, tiling, codes))
    return report


def _solved(program: ChipProgram, kernel: ScheduledKernel, sizes: KnownSizes) -> KernelTiling | None:
    try:
        wanted = arguments(kernel)
        return program.tiler.solve(kernel, {x: sizes.of(x) for x in wanted}) if sizes.knows(*wanted) else None
    except genuine(TileweldError):  # these may be the very sizes that the model refused
        return None


def _tiling(number: int, tiling: PhaseTiling, chip: Chip) -> Tiling:
    if not tiling.cores:
        return Tiling(f"Phase {number}", (), ("empty at these sizes",))
    phase = tiling.launch.tiled.phase
    known = values_of(zip(phase.sizes, tiling.sizes, strict=True))
    tiles = tuple(
        Tile(min(factor * loop.align, extent), extent, "reduced" * loop.reduced)
        for loop, factor in zip(phase.loops, tiling.factors, strict=True)
        for extent in [value(loop.extent, known)]
    )
    last, share = tiling.first_core + tiling.cores - 1, f"of UB ({tiling.ub_bytes / chip.ub_bytes:.0%})"
    cores = f"core {last}" if tiling.cores == 1 else f"each of cores {tiling.first_core} to {last}"
    facts: tuple[str, ...] = counted(tiling.cores, "core"), f"{counted(tiling.tiles_per_core, 'tile')} a core"
    summary = f"{tiling.tiles_per_core} on {cores}; {tiling.ub_bytes:,} bytes {share}"
    if tiling.helpers is not None:
        used = [f"{bytes_text(use)} of {memory.value}" for memory, use in tiling.use.items() if use]
        team = "cube cores" + f", each with {counted(tiling.helpers, 'vector core')}" * bool(tiling.helpers)
        facts, summary = (*facts, team, *used), f"{summary}; {team}: {', '.join(used)}"
    title = f"Phase {number}, case {tiling.case.key}{tiling.case.tag}"
    return Tiling(title, tiles, (*facts, f"{bytes_text(tiling.ub_bytes)} {share}"), summary)


def _listings(
    program: ChipProgram, name: str, kernel: ScheduledKernel, tiling: KernelTiling | None, codes: dict[object, str]
) -> Iterator[tuple[str, str]]:
    """Code that would differ only in its name is printed once, under the first kernel's."""
    function = program.functions.__getitem__
    if (text := print_kernel("kernel", kernel, function)) not in codes:
        codes[text] = print_kernel(name, kernel, function)
    yield "Ascend C", codes[text]
    if tiling:
        if (key := tuple((x.launch.tiled, x.sizes, x.factors) for x in tiling.phases)) not in codes:
            phases = [(n, x) for n, x in enumerate(tiling.phases) if has_ops(function(x.launch.tiled), x)]
            codes[key] = "\n".join(print_function(f"{name}_phase{n}", function(x.launch.tiled), x) for n, x in phases)
        if codes[key]:
            yield "HIVM", codes[key]


def _cycles(cycles: int, pipes: Mapping[str, float]) -> str:
    return f"{cycles:,} cycles ({', '.join(f'{pipe} {spent:,.0f}' for pipe, spent in pipes.items())})"


def replan(real: ChipProgram, graph: Graph, options: Options) -> NamedPlan | None:
    chip = real.chip
    again = compile_for_chip(graph, chip, fuse=options.fuse, precision=options.precision, settings=real.tiler.settings)
    named = NamedPlan(again.plan, [step.name for step in again], f"the simulator of {chip.name}")
    return named if again.kernels == real.kernels else None


def observe(simulator: Simulator, run: Callable[[], T], observer: Observer) -> T:
    numbers = {named: number for number, named in enumerate(simulator.program)}

    def watcher(named: NamedStep, memory: Mapping[Buffer, Stored], sizes: Mapping[str, int]) -> None:
        written = filter(memory.__contains__, named.step.writes)
        observer(numbers[named], sizes, written, lambda buffer, _: memory[buffer].array.copy())

    simulator.watcher = watcher
    try:
        return run()
    finally:
        simulator.watcher = None
