"""What the solvers choose for one launch of a kernel. Cycles are the model's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ....ir.sizes import Symbol
from ....ir.tiling import Case, Launch, Schedule
from ..code import Memory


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
    helpers: int | None = None  # of each of its cores, if those are cube cores
    exchange_bytes: int = 0  # of the workspace, for each of those
    use: Mapping[Memory, int] = field(default_factory=dict)  # bytes of each one's memories
    peak_cycles: int = 0  # that one would take for all of the phase at its peak


@dataclass(frozen=True)
class KernelTiling:
    schedule: Schedule
    index: int  # of the schedule among the kernel's
    phases: tuple[PhaseTiling, ...]  # one for each of its launches
    sizes: Mapping[Symbol, int]  # those that the launches read and export; they give the workspace's size
    cycles: int
    helpers: int = 1  # vector cores in each block

    @property
    def cores(self) -> int:
        """The block dimension. Where any schedule has a product, a block is a cube core with its helpers."""
        ends = (x.cores if x.helpers is not None else -(-(x.first_core + x.cores) // self.helpers) for x in self.phases)
        return max(ends, default=0)
