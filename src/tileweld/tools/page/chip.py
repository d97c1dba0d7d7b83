"""The page's facts about a program for an Ascend chip. Its cycles are the cost model's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from ...errors import TileweldError, genuine
from ...ir.conversions import Formatted
from ...ir.graph import Graph
from ...ir.plan import Plan
from ...ir.sizes import symbols
from ...ir.tiling import ScheduledKernel
from ...schedule.memory import plan_slots
from ...targets.ascend.ascendc.kernels import print_kernel
from ...targets.ascend.chips import BLOCK_BYTES
from ...targets.ascend.cube.describe import describe
from ...targets.ascend.hivm import print_function
from ...targets.ascend.program import ChipProgram, NamedStep
from ...targets.ascend.simulator.host import Ran, Run
from ...targets.ascend.simulator.report import NO_DEVICE, summed
from ...targets.ascend.tiling.costs import MTE2, MTE3, VEC
from ...targets.ascend.tiling.solution import KernelTiling, PhaseTiling
from ...targets.ascend.tiling.tiler import arguments
from ..explain import bytes_text
from ..explain_chip import phase_tiles
from . import facts
from .outline import Outline
from .tensors import Sizes


def describe_program(
    page: facts.Page,
    program: ChipProgram,
    graph: Graph,
    plan: Plan,
    shapes: Mapping[str, Sequence[int]],
    run: Run | None,
) -> None:
    """The plan is the program's, with its tensors' names. With no run, tiles are solved for the shapes."""
    chip, sizes = program.chip, Sizes(program.plan.graph)
    for parameter in program.plan.graph.parameters:
        sizes.learn(parameter.dims, shapes.get(parameter.name, ()))
    runs: dict[NamedStep, list[Ran]] = defaultdict(list)
    for ran in run.steps if run else ():
        runs[ran.step].append(ran)
    for named, (*_, last) in runs.items():
        used = [symbol for buffer in named.step.reads + named.step.writes for symbol in symbols(buffer.size)]
        sizes.learn(used, map(last.size, used))

    outline = Outline(page, plan, [named.name for named in program], graph, sizes)
    listings = _Listings(program, outline)
    for step, named in zip(page.steps, program, strict=True):
        times = runs.get(named, [])
        if named.library:
            _add_library(step, named.library, program, sizes)
        elif isinstance(kernel := named.step, ScheduledKernel):
            tiling = times[-1].tiling if times else _solved(program, kernel, sizes)
            step.listings = listings.of(named.name, kernel, tiling)
            if tiling:
                _add_tiles(step, kernel, tiling, program)
            _add_cycles(step, times, ran=run is not None)
    for each in outline.plans:
        slots = plan_slots(each.steps, {*each.lowered.outputs, *each.in_place}, each.lowered.updates)
        outline.add_arena(each, slots, lambda size: -(-size // BLOCK_BYTES) * BLOCK_BYTES, {})
    page.target = f"{chip}, tiled by {program.tiler.settings.tiling_algorithm}"
    page.notices += run.report.notes if run else [NO_DEVICE]
    page.roof = 1, 1
    page.weight_bytes = sum(tensor.bytes or 0 for tensor in page.tensors if tensor.role == "weights")


def _solved(program: ChipProgram, kernel: ScheduledKernel, sizes: Sizes) -> KernelTiling | None:
    values = {size: value for size in arguments(kernel) if (value := sizes.value(size)) is not None}
    try:
        return program.tiler.solve(kernel, values) if len(values) == len(arguments(kernel)) else None
    except genuine(TileweldError):  # these may be the very sizes that the model refused
        return None


def _add_cycles(step: facts.Step, times: Sequence[Ran], *, ran: bool) -> None:
    if reports := [each.report for each in times if each.report]:
        pipes, cycles = summed(report.pipes for report in reports), sum(report.cycles for report in reports)
        copies = max(pipes[MTE2], pipes[MTE3])
        step.spent = facts.Spent(cycles, max(pipes.values()), pipes[VEC], copies, len(reports), pipes)
    elif ran:
        step.untimed = "It did not run on these inputs."


def _add_tiles(step: facts.Step, kernel: ScheduledKernel, tiling: KernelTiling, program: ChipProgram) -> None:
    step.schedule = f"Schedule {tiling.schedule.name}"
    step.remarks = [
        f"Schedule {other.name} is not chosen." for other in kernel.schedules if other is not tiling.schedule
    ]
    for number, phase in enumerate(tiling.phases):
        if not phase.cores:
            step.tilings.append(facts.Tiling(f"Phase {number}", (), ("empty at these sizes",)))
            continue
        tiles = tuple(facts.Tile(size, extent, "reduced" * reduced) for size, extent, reduced in phase_tiles(phase))
        words = (
            f"{phase.cores} core{'s' * (phase.cores != 1)}",
            f"{phase.tiles_per_core} tile{'s' * (phase.tiles_per_core != 1)} a core",
            f"{bytes_text(phase.ub_bytes)} of UB ({phase.ub_bytes / program.chip.ub_bytes:.0%})",
        )
        step.tilings.append(facts.Tiling(f"Phase {number}, case {phase.case.key}{phase.case.tag}", tiles, words))


def _add_library(step: facts.Step, node: Formatted, program: ChipProgram, sizes: Sizes) -> None:
    step.untimed = "Huawei's library runs it, and the cost model has no cycles for that."
    known = all(sizes.value(size) is not None for x in (node, *node.inputs) for size in x.shape)
    step.schedule = str(describe(node, program.chip))
    try:
        tiles = describe(node, program.chip, lambda size: sizes.value(size) or 0).tiles if known else None
    except genuine(TileweldError):
        return
    if tiles is None:
        return
    for level in "l0", "l1", "l2":
        sides = tuple(facts.Tile(size, tiles["product"][axis], axis) for axis, size in tiles[level].items())
        used = [f"{bytes_text(n)} of {name.upper()}" for name, n in tiles["bytes"].items() if name.startswith(level)]
        shared = [f"{tiles['count']:,} tiles", f"{tiles['cores']} of the cube cores"] * (level == "l0")
        step.tilings.append(facts.Tiling(f"In {level.upper()}", sides, (*shared, *used)))


class _Listings:
    """Code that would differ only in its name is printed once, under the first kernel's."""

    def __init__(self, program: ChipProgram, outline: Outline) -> None:
        self._function, self._outline = program.functions.__getitem__, outline
        self._codes: dict[object, int] = {}

    def of(self, name: str, kernel: ScheduledKernel, tiling: KernelTiling | None) -> list[tuple[str, int]]:
        key = print_kernel("kernel", kernel, self._function)
        listings = [("Ascend C", self._once(key, lambda: print_kernel(name, kernel, self._function)))]
        if tiling:
            phases = tuple((phase.launch.tiled, phase.sizes, phase.units) for phase in tiling.phases)
            listings.append(("HIVM", self._once(phases, lambda: self._hivm(name, tiling.phases))))
        return listings

    def _once(self, key: object, text: Callable[[], str]) -> int:
        if key not in self._codes:
            self._codes[key] = self._outline.code(text())
        return self._codes[key]

    def _hivm(self, name: str, phases: Sequence[PhaseTiling]) -> str:
        return "\n".join(
            print_function(f"{name}_phase{number}", self._function(phase.launch.tiled), phase)
            for number, phase in enumerate(phases)
        )
