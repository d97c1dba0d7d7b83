"""A whole model for a chip: what the simulator runs, and what export and the Autofuser print."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ...errors import UnsupportedError
from ...ir.graph import If, Loop, Measure
from ...ir.plan import Plan, Step
from ...ir.program import Kernel
from ...ir.signature import kind_of
from ...ir.tiling import ScheduledKernel, TiledPhase
from .chips import Chip
from .code import Function
from .lowering import lower_phase
from .tiling.settings import Settings
from .tiling.tiler import Tiler


@dataclass(frozen=True, eq=False)
class NamedStep:
    name: str  # an identifier that no other step of the program has, such as "k3_reduce"
    step: Step
    plan: Plan  # that it is a step of

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(map(str, self.step.origins))


@dataclass(frozen=True, eq=False)
class ChipProgram:
    chip: Chip
    plan: Plan
    steps: Mapping[Plan, tuple[NamedStep, ...]]  # for the plan, and then for each under it
    functions: Mapping[TiledPhase, Function]  # for every phase of every schedule; equal phases share one
    tiler: Tiler

    def __iter__(self) -> Iterator[NamedStep]:
        return (named for steps in self.steps.values() for named in steps)

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        """With their device code."""
        texts = {tiled: str(function) for tiled, function in self.functions.items()}

        def source(named: NamedStep) -> str:
            assert isinstance(named.step, ScheduledKernel)
            return "".join(
                f"# schedule {schedule.name}, phase {number}\n{texts[launch.tiled]}\n"
                for schedule in named.step.schedules
                for number, launch in enumerate(schedule.launches)
            )

        return tuple(Kernel(x.name, x.ops, source(x)) for x in self if not runs_on_host(x.step))


def runs_on_host(step: Step) -> bool:
    """An If, a Loop or the reading of a size."""
    return not isinstance(step, ScheduledKernel)


def assemble(plan: Plan, chip: Chip, settings: Settings) -> ChipProgram:
    steps: dict[Plan, tuple[NamedStep, ...]] = {}
    functions: dict[TiledPhase, Function] = {}
    for each in reversed(list(plan.family())):
        numbered = enumerate(each.steps, sum(map(len, steps.values())))
        steps[each] = tuple(NamedStep(f"k{number}_{_kind(step, chip)}", step, each) for number, step in numbered)
        for kernel in each.kernels:
            phases = dict.fromkeys(launch.tiled for schedule in kernel.schedules for launch in schedule.launches)
            try:
                functions |= {tiled: lower_phase(tiled, chip) for tiled in phases if tiled not in functions}
            except UnsupportedError as error:
                raise UnsupportedError(f"{', '.join(map(str, kernel.origins)) or 'a copy'}: {error}") from None
    return ChipProgram(chip, plan, steps, functions, Tiler(chip, functions.__getitem__, settings))


def _kind(step: Step, chip: Chip) -> str:
    if isinstance(step, ScheduledKernel):
        return kind_of(step)
    if isinstance(step.node, If | Loop | Measure):
        return type(step.node).__name__.lower()
    raise UnsupportedError(f"{step.node.origin or 'an op'} has no kernel for {chip.name}; compile it for the CPU")
