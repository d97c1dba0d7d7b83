"""A simulated run as text: each kernel with its tiles and cycles, and each library op with its layouts."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from ..ir.conversions import Formatted, TransData
from ..ir.sizes import Size
from ..ir.tiling import ScheduledKernel
from ..targets.ascend.chips import Chip
from ..targets.ascend.cube.describe import conversions, describe
from ..targets.ascend.program import ChipProgram, NamedStep, runs_on_host
from ..targets.ascend.simulator.expressions import value, values_of
from ..targets.ascend.simulator.host import Ran, Run
from ..targets.ascend.tiling.solution import PhaseTiling
from ..targets.feeds import shape_text

_WIDTH = 118


def explain_chip(program: ChipProgram, run: Run) -> Iterator[str]:
    chip, report = program.chip, run.report
    runs: dict[NamedStep, list[Ran]] = {named: [] for named in program if not runs_on_host(named.step)}
    for ran in run.steps:
        runs[ran.step].append(ran)
    library = {named.library for named in runs if named.library}
    launched = sum(isinstance(node, TransData) for node in library)
    yield (
        f"{_count(len(runs) - len(library), 'vector kernel')}, {_count(len(library) - launched, 'library op')} and "
        f"{_count(launched, 'conversion')} for {chip}"
    )
    inside = Counter(
        op.type for plan in program.steps for node, op in conversions(plan.graph, chip) if node not in library
    )
    if inside:
        listed = ", ".join(f"{count} {kind}" for kind, count in sorted(inside.items()))
        yield f"Other conversions need no launch of their own: {listed}."
    yield f"Tiles are chosen by {program.tiler.settings.tiling_algorithm}."
    yield from report.notes
    for named, times in runs.items():
        yield ""
        yield from _step(program, named, times)
    yield ""
    yield f"In all: {_cycles(report.cycles, report.pipes)}"


def _step(program: ChipProgram, named: NamedStep, times: list[Ran]) -> Iterator[str]:
    """In a Loop a step may run many times, and in an If never. It is shown as it first ran."""
    step, first = named.step, times[0] if times else None
    again = f" (the first of {len(times)} runs)" * (len(times) > 1)
    if first and first.report:
        yield f"{named.name}: {_cycles(first.report.cycles, first.report.pipes)}{again}"
    else:
        yield f"{named.name}: {f'in the library{again}' if first else 'not run on these inputs'}"
    if named.ops or isinstance(step, ScheduledKernel):
        yield from _wrapped("ops", ", ".join(named.ops) or "a copy")
    if named.library:
        yield from _wrapped("as", str(describe(named.library, program.chip, first.size if first else None)))
        yield from _wrapped("storage", _storage(named.library, first.size if first else named.plan.graph.label))
    if not isinstance(step, ScheduledKernel):
        return
    yield from (f"  apart from {program.steps[named.plan][number].name}: {reason}" for number, reason in step.borders)
    if first and first.tiling:
        others = [schedule.name for schedule in step.schedules if schedule is not first.tiling.schedule]
        yield f"  schedule {first.tiling.schedule.name}" + f" (not chosen: {', '.join(others)})" * bool(others)
        for number, phase in enumerate(first.tiling.phases):
            yield f"    phase {number}, {_phase(phase, program.chip)}"


def _storage(node: Formatted, size: Callable[[Size], int | str]) -> str:
    *operands, result = (f"{x.dtype}{shape_text([*map(size, x.shape)])}" for x in (*node.inputs, node))
    return f"{', '.join(operands)} -> {result}"


def phase_tiles(tiling: PhaseTiling) -> list[tuple[int, int, bool]]:
    """Along each loop: the tile's size, the extent, and whether it is reduced."""
    phase = tiling.launch.tiled.phase
    known = values_of(zip(phase.sizes, tiling.sizes, strict=True))
    return [
        (min(units * loop.align, extent), extent, loop.reduced)
        for loop, units in zip(phase.loops, tiling.units, strict=True)
        for extent in [value(loop.extent, known)]
    ]


def _phase(tiling: PhaseTiling, chip: Chip) -> str:
    if not tiling.cores:
        return "empty at these sizes"
    tiles = [f"{size} of {extent}{' (reduced)' * reduced}" for size, extent, reduced in phase_tiles(tiling)]
    last = tiling.first_core + tiling.cores - 1
    cores = f"core {last}" if tiling.cores == 1 else f"each of cores {tiling.first_core} to {last}"
    return (
        f"case {tiling.case.key}{tiling.case.tag}: tile {' x '.join(tiles) or 'whole'}; "
        f"{tiling.tiles_per_core} on {cores}; {tiling.ub_bytes:,} bytes of UB ({tiling.ub_bytes / chip.ub_bytes:.0%})"
    )


def _cycles(cycles: int, pipes: Mapping[str, float]) -> str:
    return f"{cycles:,} cycles ({', '.join(f'{pipe} {spent:,.0f}' for pipe, spent in pipes.items())})"


def _wrapped(label: str, text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=f"  {label}: ", subsequent_indent=" " * (len(label) + 4))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
