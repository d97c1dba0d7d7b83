"""Chooses a kernel's schedule, tiles and cores for the sizes of a launch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache

from ....errors import UnsupportedError
from ....ir.sizes import Symbol, evaluate, symbols
from ....ir.tiling import Launch, Schedule, ScheduledKernel, TiledPhase
from ....ir.values import Buffer, Role
from ...expressions import evaluator, values_of
from .. import code
from ..chips import Chip
from ..lowering.blocks import usable
from .model import Model
from .results import Group, Placed, Result, Solved, Solver
from .settings import Settings
from .solution import KernelTiling, PhaseTiling

HELD_BACK_BYTES = 256  # of the unified buffer, as AutoFuse's host code does
_MOST_REMEMBERED = 4096  # solutions


def arguments(kernel: ScheduledKernel) -> tuple[Symbol, ...]:
    """The sizes that the kernel's tiling depends on, in the order in which its host function takes them."""
    found = dict.fromkeys(kernel.sizes)
    for schedule in kernel.schedules:
        used = [s for launch in schedule.launches for size in launch.sizes for s in symbols(size)]
        used += (s for size in (schedule.score, *(x.size for x in schedule.workspace)) for s in symbols(size))
        found |= dict.fromkeys(size for size in used if size not in exports(schedule))
    return (*found,)


def exports(schedule: Schedule) -> tuple[Symbol, ...]:
    return tuple(size for launch in schedule.launches for size, _ in launch.exports)


class Tiler:
    """Serves one compiled model. Equal phases share their formulas, and equal schedules their solutions."""

    def __init__(
        self, chip: Chip, function_of: Callable[[TiledPhase], code.Function], settings: Settings | None = None
    ) -> None:
        self.chip, self.settings = chip, settings or Settings()
        self.solver = Solver(chip.cores, chip.ub_bytes - HELD_BACK_BYTES, self.settings)
        self.model: Callable[[TiledPhase], Model] = cache(lambda tiled: Model(tiled, function_of(tiled), chip))
        self._solved = lru_cache(_MOST_REMEMBERED)(self.solver.solve)

    def result(self, kernel: ScheduledKernel, schedule: Schedule) -> Result:
        slots = (*arguments(kernel), *exports(schedule))
        groups = []
        for launch in schedule.launches:
            loops = launch.tiled.phase.loops
            exported = tuple((slots.index(size), (*map(loops.index, along),)) for size, along in launch.exports)
            groups.append(Group(self.model(launch.tiled), (*map(slots.index, launch.sizes),), exported))
        return Result(tuple(groups), _is_parallel(schedule) and not any(group.model.teams for group in groups))

    def helpers(self, kernel: ScheduledKernel) -> int:
        """The vector cores in each of its blocks."""
        return max([1, *(self.model(x.tiled).helpers for schedule in kernel.schedules for x in schedule.launches)])

    def solve(self, kernel: ScheduledKernel, sizes: Mapping[Symbol, int]) -> KernelTiling:
        """Raises UnsupportedError if no schedule fits the unified buffer.

        A positive top score picks its schedule outright. Otherwise the cheapest of those with the top score wins,
        and the others are solved only if none of these fits.
        """
        known = {size: int(sizes[size]) for size in arguments(kernel)}
        scores = [evaluate(schedule.score, known.__getitem__) for schedule in kernel.schedules]  # type: ignore[arg-type]
        usable = [number for number, schedule in enumerate(kernel.schedules) if schedule.launches]
        top = max(scores[number] for number in usable)
        first = [number for number in usable if scores[number] == top][: 1 if top > 0 else None]
        for numbers in first, [number for number in usable if number not in first]:
            found = [(n, self._solved(self.result(kernel, kernel.schedules[n]), (*known.values(),))) for n in numbers]
            if fitting := [(number, solved) for number, solved in found if solved]:
                return self._tiling(kernel, *min(fitting, key=lambda pair: pair[1].cycles))
        raise self._refusal(kernel, (*known.values(),))

    def _tiling(self, kernel: ScheduledKernel, number: int, solved: Solved) -> KernelTiling:
        schedule = kernel.schedules[number]
        parts = zip(schedule.launches, self.result(kernel, schedule).groups, solved.groups, strict=True)
        phases = tuple(self._phase(launch, group, placed, solved.slots) for launch, group, placed in parts)
        sizes = dict(zip((*arguments(kernel), *exports(schedule)), solved.slots, strict=True))
        return KernelTiling(schedule, number, phases, sizes, int(solved.cycles), self.helpers(kernel))

    def _phase(self, launch: Launch, group: Group, placed: Placed, slots: tuple[int, ...]) -> PhaseTiling:
        problem, (case, factors, tiles_per_core, cores, cycles) = self.solver.problem(group, slots), placed.choice
        pipes = problem.cycles(factors, tiles_per_core)[1:] if cores else [0.0] * len(group.model.formulas.pipes)
        tiling = PhaseTiling(
            launch,
            launch.tiled.cases[case],
            tuple(slots[slot] for slot in group.slots),
            factors,
            problem.counts(factors),
            tiles_per_core,
            cores,
            problem.ub_bytes(factors) if cores else 0,
            dict(zip(group.model.formulas.pipes, pipes, strict=True)),
            int(cycles),
            placed.wave,
            placed.first_core,
        )
        if not (mixed := group.model.function.mixed):
            return tiling
        phase = launch.tiled.phase
        known = values_of(
            zip((*phase.sizes, *(loop.factor for loop in phase.loops)), (*tiling.sizes, *factors), strict=True)
        )
        exchange, peak = evaluator(mixed.exchange_offsets[-1], mixed.peak_cycles)(known)
        return replace(
            tiling, helpers=mixed.helpers, exchange_bytes=exchange, use=problem.use(factors), peak_cycles=peak
        )

    def _refusal(self, kernel: ScheduledKernel, known: tuple[int, ...]) -> UnsupportedError:
        needs = []
        nodes = ", ".join(map(str, kernel.origins[:3])) + ", ..." * (len(kernel.origins) > 3)
        for schedule in kernel.schedules:
            slots = (*known, *(1 for _ in exports(schedule)))
            problems = [self.solver.problem(group, slots) for group in self.result(kernel, schedule).groups]
            for problem in problems:
                for memory, use in problem.use(problem.smallest).items():
                    if schedule is kernel.schedules[-1] and use > usable(self.chip, memory):
                        return UnsupportedError(
                            f"the smallest tile of {nodes} takes {use} bytes of {memory.value}, and {self.chip.name} "
                            f"has {usable(self.chip, memory)}. Give the chip a larger {memory.name.lower()}_bytes."
                        )
            needs += [max(p.ub_bytes(p.smallest) for p in problems if not p.empty)] if problems else []
        return UnsupportedError(
            f"the kernel for {nodes} does not fit the unified buffer of {self.chip}{' at these sizes' * bool(known)}: "
            f"its smallest tile takes {min(needs)} bytes, and {self.solver.capacity} are free. "
            "Choose a chip with a larger buffer, or compile with fuse=False"
        )


def _is_parallel(schedule: Schedule) -> bool:
    """Whether its phases may run at the same time. Those that write one buffer write different parts of it."""
    if len(schedule.launches) < 2 or schedule.workspace or exports(schedule):
        return False
    reads: list[set[Buffer]] = []
    writes: list[set[Buffer]] = []
    for launch in schedule.launches:
        phase = launch.tiled.phase
        actual = dict(zip((parameter.name for parameter in phase.buffers), launch.buffers, strict=True))
        loaded = (load.buffer for statement in phase.body for load in statement.loads)
        stored = (buffer for statement in phase.body for buffer in statement.written)
        reads.append({actual[buffer.name] for buffer in loaded if buffer.role is not Role.SCRATCH})
        writes.append({actual[buffer.name] for buffer in stored if buffer.role is not Role.SCRATCH})
    return not any(read & written for a, read in enumerate(reads) for b, written in enumerate(writes) if a != b)
