"""What the tools show of a GPU's build: each kernel's schedule, tiles, launches and bytes, and what it writes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ...ir.ops import Array
from ...ir.sizes import Symbol
from ...ir.tiling import ScheduledKernel
from ...ir.values import Buffer, Load
from ...system.text import counted, megabytes_text
from ..expressions import Values, values_of
from ..report import KernelReport, Observer, Query, Report, Schedule, Tile, Tiling
from .program import GpuProgram, Launch, NamedStep, Solution

if TYPE_CHECKING:
    from .backend import GpuExecutable

_UNTIMED = "tileweld does not time a GPU's kernels one by one; use torch.profiler or Nsight, which show their names"


def _touched(solution: Solution) -> Iterator[tuple[Buffer, int]]:
    """The bytes of each buffer that each launch reads or writes. A gather touches no more than it gives."""
    for launch in solution.launches:
        reads: Counter[Buffer] = Counter()
        if case := launch.case:
            extents, passed = (
                case.layout.at(launch.sizes),
                dict(zip(case.layout.phase.buffers, launch.buffers, strict=True)),
            )
            for load in (x for x in case.layout.values if isinstance(x, Load)):
                reads[passed[load.buffer]] += math.prod(extents[axis] for axis in load.axes)
        for buffer in launch.buffers:
            yield buffer, min(count := solution.elements[buffer], reads.get(buffer, count)) * buffer.dtype.bytes


def traffic(solution: Solution) -> int:
    """What a launch reads twice counts once."""
    return sum(count for _, count in _touched(solution))


def floor(program: GpuProgram, solutions: Iterable[Solution]) -> int:
    """The bytes of the inputs, the constants and the outputs."""
    lowered, found = program.plan.lowered, Counter[Buffer]()
    for solution in solutions:
        for buffer, count in _touched(solution):
            found[buffer] = min(found[buffer] + count, solution.elements[buffer] * buffer.dtype.bytes)
    return sum(found[x] for x in {*lowered.inputs, *lowered.constants, *lowered.outputs, *lowered.updates})


def describe(executable: GpuExecutable, query: Query) -> Report:
    """It runs the model only for sizes that depend on data."""
    program, plan = executable.program, executable.program.plan
    seen: dict[NamedStep, Values] = {}
    if query.shapes and len(plan.segments) == 1 and not plan.children:
        pairs = (x for p in plan.graph.parameters for x in zip(p.dims, query.shapes[p.name], strict=True))
        seen = dict.fromkeys(program, values_of((x, n) for x, n in pairs if isinstance(x, Symbol)))
    elif query.run:
        _watching(executable, lambda named, sizes, _: seen.update({named: dict(sizes)}), query.run)
    on_device = [named for named in program if named.is_on_device]
    solved = {named: program.solve(named, seen[named]) for named in on_device if named in seen}
    reports = []
    for named, kernel in zip(on_device, program.kernels, strict=True):
        solution = solved.get(named)
        report = KernelReport(kernel, _cost([solution]) if solution else "did not run", untimed=_UNTIMED)
        report.listings = [("Triton", kernel.source)]
        if isinstance(step := named.step, ScheduledKernel):
            report.borders = [f"{program.steps[named.plan][at].name}: {reason}" for at, reason in step.borders]
            report.schedules = [Schedule(x.name, bool(solution and x is solution.schedule)) for x in step.schedules]
            report.tilings = [_tiling(*each) for each in enumerate(solution.launches if solution else ())]
        reports.append(report)
    figures: dict[str, object] = {
        "launches": sum(len(x.launches) for x in solved.values()),
        "bytes": sum(map(traffic, solved.values())),
    }
    cost = _cost(list(solved.values()))
    if solved and not plan.children and len(seen) == len(plan.steps):
        figures["floor_bytes"] = least = floor(program, solved.values())
        cost += f", over a floor of {megabytes_text(least)}"
    on_host = [
        f"{named.name} runs from the host, which waits for the GPU" for named in program if not named.is_on_device
    ]
    heading = [
        f"{counted(len(reports), 'kernel')} for {program.gpu}, with {program.gpu.multiprocessors} multiprocessors"
    ]
    machine = f"{program.gpu}{' on the interpreter' * executable.backend.is_simulated}"
    return Report(reports, machine, heading, cost, executable.seconds, figures, notices=on_host, untimed=_UNTIMED)


def _cost(solutions: list[Solution]) -> str:
    launches = sum(len(solution.launches) for solution in solutions)
    return f"{launches} launch{'es' * (launches != 1)}, {megabytes_text(sum(map(traffic, solutions)))}"


def _tiling(number: int, launch: Launch) -> Tiling:
    case = launch.case
    assert case
    extents = case.layout.at(launch.sizes)
    notes = dict.fromkeys(case.looped, "in a loop") | dict.fromkeys(case.layout.tiled, "")
    tiles = tuple(Tile(min(size, extents[a]), extents[a], notes.get(a, "whole")) for a, size in case.blocks.items())
    facts = launch.code.name, counted(math.prod(case.tile_counts(launch.sizes)), "block"), counted(case.warps, "warp")
    return Tiling(f"Phase {number}", tiles, facts, ", ".join(facts))


def _watching(executable: GpuExecutable, watcher: Any, run: Callable[[], Any]) -> Any:
    executable.watcher = watcher
    try:
        return run()
    finally:
        executable.watcher = None


def observe(executable: GpuExecutable, run: Callable[[], list[Array]], observer: Observer) -> list[Array]:
    numbers, download = {named: n for n, named in enumerate(executable.program)}, executable.runner.device.download

    def watcher(named: NamedStep, sizes: Values, memory: Mapping[Buffer, Any]) -> None:
        observer(numbers[named], sizes, named.step.writes, lambda buffer, _: download(memory[buffer]).reshape(-1))

    outputs: list[Array] = _watching(executable, watcher, run)
    return outputs
