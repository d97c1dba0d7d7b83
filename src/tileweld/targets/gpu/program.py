"""A plan as Triton kernels, and the choice of a schedule and of its cases for the sizes of a run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from ...ir.graph import Routine
from ...ir.nests import Invocation
from ...ir.plan import Plan, Step
from ...ir.program import Kernel
from ...ir.signature import kind_of
from ...ir.sizes import Atom, Axis, Extreme, FloorDiv, Size, leaves, terms_of
from ...ir.tiling import Schedule, ScheduledKernel, TiledPhase
from ...ir.values import Buffer
from ..expressions import Values, evaluator, value, values_of
from .facts import Gpu
from .printer import Code, Printed, print_case
from .routines import passes_of
from .tiles import Case, cases_of

_NARROW = 2**31 - 2**16  # the most that an index of 32 bits may reach, with room for the padding of a block
_MOST_CHOICES = 1024


class Launch(NamedTuple):
    code: Code
    programs: int
    buffers: tuple[Buffer, ...]
    faults: tuple[str, ...]
    numbers: tuple[int, ...]
    case: Case | None = None  # these two are a phase's
    sizes: Values = {}  # noqa: RUF012


class Solution(NamedTuple):
    """How a step runs at some sizes."""

    launches: list[Launch]
    elements: Mapping[Buffer, int]  # of each buffer that they use
    schedule: Schedule | None = None
    cycles: float = 0


@dataclass(frozen=True, eq=False)
class NamedStep:
    name: str
    step: Step
    plan: Plan

    @cached_property
    def is_on_device(self) -> bool:
        return isinstance(self.step, ScheduledKernel) or bool(passes_of(self.step))


class GpuProgram:
    def __init__(self, plan: Plan, gpu: Gpu) -> None:
        self.plan, self.gpu = plan, gpu
        self.steps: dict[Plan, list[NamedStep]] = {}  # for the plan, and then for each under it
        for each in reversed(list(plan.family())):
            numbered = enumerate(each.steps, sum(map(len, self.steps.values())))
            self.steps[each] = [NamedStep(f"k{number}_{_kind(step)}", step, each) for number, step in numbered]
        self.cases = cache(lambda tiled: cases_of(tiled.phase, gpu))
        self.printed = cache(lambda case, is_wide: print_case(case, _name(case), is_wide))
        self._chosen = lru_cache(_MOST_CHOICES)(self._choose)  # a model's layers share their phases

    def __iter__(self) -> Iterator[NamedStep]:
        return (named for steps in self.steps.values() for named in steps)

    def codes(self, named: NamedStep) -> list[Code]:
        """All that it may launch, but for those that only a tensor of 2**31 elements needs."""
        if isinstance(step := named.step, Invocation):
            return [each.code for each in passes_of(step)]
        launches = [launch for schedule in step.schedules for launch in schedule.launches]
        counts = {count for launch in launches for count, _ in launch.exports}
        sizes = (*(x for launch in launches for x in launch.sizes), *(x.size for x in step.reads + step.writes))
        if all(counts.issuperset(leaves(size)) for size in sizes):
            return list(dict.fromkeys(launch.code for launch in self.solve(named, {}).launches))
        least = {x.tiled: values_of((size, size.low) for size in x.tiled.phase.sizes) for x in launches}
        return list(dict.fromkeys(self._printed_for(c, at).code for x, at in least.items() for c in self.cases(x)))

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(
            Kernel(named.name, tuple(map(str, named.step.origins)), "\n\n".join(x.text for x in self.codes(named)))
            for named in self
            if named.is_on_device
        )

    def solve(self, named: NamedStep, sizes: Values) -> Solution:
        if isinstance(step := named.step, ScheduledKernel):
            return min((self._solved(x, named.plan, dict(sizes)) for x in step.schedules), key=lambda x: x.cycles)
        assert isinstance(step.node, Routine)
        launches = [
            Launch(
                x.code, value(x.programs, sizes), x.buffers, step.node.faults[: x.faults], evaluator(*x.numbers)(sizes)
            )
            for x in passes_of(step)
        ]
        return Solution(launches, _elements(launches, sizes))

    def _solved(self, schedule: Schedule, plan: Plan, sizes: Values) -> Solution:
        launches, cycles = [], 0.0
        for launch in schedule.launches:
            cost, case, own, counts, printed, numbers = self._chosen(launch.tiled, evaluator(*launch.sizes)(sizes))
            sizes |= {name.key: math.prod(counts[x.position] for x in loops) for name, loops in launch.exports}
            faults = tuple(plan.lowered.faults[number] for number in launch.faults)[: printed.faults]
            launches.append(Launch(printed.code, math.prod(counts), launch.buffers, faults, numbers, case, own))
            cycles += cost
        return Solution(launches, _elements(launches, sizes), schedule, cycles)

    def _choose(
        self, tiled: TiledPhase, numbers: tuple[int, ...]
    ) -> tuple[float, Case, Values, list[int], Printed, tuple[int, ...]]:
        """The least cost and its case; the phase's sizes; its counts of tiles; its kernel, and that one's numbers."""
        sizes = values_of(zip(tiled.phase.sizes, numbers, strict=True))
        cost, case = min(((case.cycles(sizes, self.gpu), case) for case in self.cases(tiled)), key=lambda pair: pair[0])
        printed = self._printed_for(case, sizes)
        return cost, case, sizes, case.tile_counts(sizes), printed, evaluator(*printed.numbers)(sizes)

    def _printed_for(self, case: Case, sizes: Values) -> Printed:
        narrow: Printed = self.printed(case, False)
        known: dict[Atom, int] = dict(zip(narrow.numbers, evaluator(*narrow.numbers)(sizes), strict=True))
        known |= {axis: max(extent, case.blocks[axis]) for axis, extent in case.layout.at(sizes).items()}
        for loop, count in zip(case.layout.phase.loops, case.tile_counts(sizes), strict=True):
            known |= {loop.number: count - 1, loop.axis: case.blocks[loop.axis]}
        fits = all(_magnitude(index, known, sizes) <= _NARROW for index in narrow.indices)
        return narrow if fits else self.printed(case, True)


def _magnitude(index: Size, known: Mapping[Atom, int], sizes: Values) -> int:
    """A bound on the index and on its partial sums. The parts of its quotients are indices of their own."""

    def of(atom: Atom) -> int:
        if atom in known:
            return abs(known[atom])
        if isinstance(atom, Axis):  # a gathered one
            return value(atom.extent, sizes)
        assert isinstance(atom, FloorDiv | Extreme)
        a, b = (_magnitude(part, known, sizes) for part in atom.parts)
        if isinstance(atom, Extreme):
            return max(a, b)
        is_fixed = all(var.key in sizes for var in leaves(atom.parts[1]))
        return a // max(abs(value(atom.parts[1], sizes)), 1) + 1 if is_fixed else a

    return sum(abs(c) * math.prod(max(of(atom), 1) for atom in monomial) for monomial, c in terms_of(index).items())


def _elements(launches: list[Launch], sizes: Values) -> dict[Buffer, int]:
    return {buffer: max(value(buffer.size, sizes), 0) for launch in launches for buffer in launch.buffers}


def _kind(step: Step) -> str:
    if isinstance(step, ScheduledKernel):
        return kind_of(step)
    return step.node.name if isinstance(step.node, Routine) else type(step.node).__name__.lower()


def _name(case: Case) -> str:
    """What a profiler shows."""
    folds = case.layout.folds
    kind = "attention" if any(x.running and x.row for x in folds) else "matmul" if any(x.row for x in folds) else None
    tile = "x".join(str(block) for block in case.blocks.values() if block > 1)
    return f"{kind or ('reduce' if folds else 'map')}_{tile or 1}{'_looped' * bool(case.looped)}"
