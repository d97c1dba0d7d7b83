"""What the solvers choose for one launch of a kernel. Cycles are the model's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ....ir.sizes import Symbol
from ....ir.tiling import Case, Launch, Schedule


@dataclass(frozen=True)
class PhaseTiling:
    """Core `first_core + c` runs the tiles from `c * tiles_per_core` on. An empty phase has no tiles and no cores."""

    launch: Launch
    case: Case
    sizes: tuple[int, ...]  # one for each of the phase's sizes
    factors: tuple[int, ...]  # one for each of its loops
    counts: tuple[int, ...]  # tiles along each loop
    tiles_per_core: int
    cores: int
    ub_bytes: int
    pipes: Mapping[str, float]  # each one's cycles on the core where it is busiest, with its start
    cycles: int
    wave: int  # phases of one wave run at the same time; waves run in order
    first_core: int


@dataclass(frozen=True)
class KernelTiling:
    schedule: Schedule
    index: int  # of the schedule among the kernel's
    phases: tuple[PhaseTiling, ...]  # one for each of its launches
    sizes: Mapping[Symbol, int]  # those that the launches read and export; they give the workspace's size
    cycles: int

    @property
    def cores(self) -> int:
        """The block dimension."""
        return max((phase.first_core + phase.cores for phase in self.phases), default=0)
