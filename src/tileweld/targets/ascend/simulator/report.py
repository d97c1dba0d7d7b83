"""What a simulated run gives. Cycles are the cost model's, summed over the instructions that ran; none is measured."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ....ir.ops import Array
from ..chips import Chip
from ..tiling.costs import PIPES

NO_DEVICE = "Cycles are a model's; nothing here has run on an Ascend device."


@dataclass(frozen=True)
class LaunchReport:
    """One launch of a fused kernel."""

    name: str
    cores: int
    ub_bytes: int  # of the unified buffer, in the phase that needs most
    pipes: Mapping[str, float]  # cycles on the core where each pipe is busiest, summed over phases that run in turn
    cycles: int  # each phase takes as long as its busiest pipe, and the cost of a launch


@dataclass(frozen=True)
class Report:
    """The outputs of a simulated run, and its cycles by kernel and by pipe. `str` gives a table."""

    chip: Chip
    outputs: list[Array] = field(repr=False)
    kernels: tuple[LaunchReport, ...]  # in the order in which they ran
    library: tuple[str, ...]  # the library ops that ran, such as matmuls. The model has no cycles for them.

    @property
    def pipes(self) -> dict[str, float]:
        return summed(kernel.pipes for kernel in self.kernels)

    @property
    def cycles(self) -> int:
        return sum(kernel.cycles for kernel in self.kernels)

    @property
    def notes(self) -> tuple[str, ...]:
        """What has to be said beside these figures."""
        count = len(self.library)
        uncounted = f"The cycles leave out {count} call{'s' * (count != 1)} of Huawei's library." if count else None
        return tuple(note for note in (NO_DEVICE, uncounted, self.chip.caveat and f"{self.chip.caveat}.") if note)

    def __str__(self) -> str:
        def figures(pipes: Mapping[str, float], cycles: int) -> list[str]:
            return [f"{number:,.0f}" for number in (*(pipes[pipe] for pipe in PIPES), cycles)]

        rows = [["kernel", "cores", "UB bytes", *PIPES, "cycles"]]
        rows += [[k.name, str(k.cores), f"{k.ub_bytes:,}", *figures(k.pipes, k.cycles)] for k in self.kernels]
        rows += [["in all", "", "", *figures(self.pipes, self.cycles)]]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]
        return "\n".join([str(self.chip), *lines, *self.notes])


def summed(tables: Iterable[Mapping[str, float]]) -> dict[str, float]:
    tables = list(tables)
    return {pipe: sum(table[pipe] for table in tables) for pipe in PIPES}


def busiest(tables: Iterable[Mapping[str, float]]) -> dict[str, float]:
    tables = list(tables)
    return {pipe: max((table[pipe] for table in tables), default=0.0) for pipe in PIPES}
