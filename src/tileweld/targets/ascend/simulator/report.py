"""What a simulated run gives. Cycles are the cost model's, summed over the instructions that ran; none is measured."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from ....ir.ops import Array
from ..chips import Chip
from ..tiling.costs import CUBE_PIPES, PIPES

NO_DEVICE = "Cycles are a model's; nothing here has run on an Ascend device."


@dataclass(frozen=True)
class LaunchReport:
    """One launch of a fused kernel."""

    name: str
    cores: int
    ub_bytes: int  # of the unified buffer, in the phase that needs most
    pipes: Mapping[str, float]  # cycles on the core where each pipe is busiest, summed over phases that run in turn
    cycles: int  # each phase takes as long as its busiest pipe, and the cost of a launch
    share_of_peak: float | None = None  # of all the chip's cube cores, if it has a product


@dataclass(frozen=True)
class Report:
    """The outputs of a simulated run, and its cycles by kernel and by pipe. `str` gives a table."""

    chip: Chip
    outputs: list[Array] = field(repr=False)
    kernels: tuple[LaunchReport, ...]  # in the order in which they ran

    @property
    def pipes(self) -> dict[str, float]:
        return summed(kernel.pipes for kernel in self.kernels)

    @property
    def cycles(self) -> int:
        return sum(kernel.cycles for kernel in self.kernels)

    @property
    def notes(self) -> tuple[str, ...]:
        """What has to be said beside these figures."""
        return tuple(note for note in (NO_DEVICE, self.chip.caveat and f"{self.chip.caveat}.") if note)

    def __str__(self) -> str:
        def figures(pipes: Mapping[str, float], cycles: int) -> list[str]:
            return [f"{number:,.0f}" for number in (*(pipes.get(pipe, 0) for pipe in shown), cycles)]

        shown = self.pipes
        rows = [["kernel", "cores", "UB bytes", *shown, "cycles"]]
        rows += [[k.name, str(k.cores), f"{k.ub_bytes:,}", *figures(k.pipes, k.cycles)] for k in self.kernels]
        rows += [["in all", "", "", *figures(shown, self.cycles)]]
        if any(k.share_of_peak for k in self.kernels):
            shares = [f"{k.share_of_peak:.0%}" if k.share_of_peak else "" for k in self.kernels]
            rows = [[*row, share] for row, share in zip(rows, ["of peak", *shares, ""], strict=True)]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]
        return "\n".join([str(self.chip), *lines, *self.notes])


def summed(tables: Iterable[Mapping[str, float]]) -> dict[str, float]:
    return _combined(sum, list(tables))


def busiest(tables: Iterable[Mapping[str, float]]) -> dict[str, float]:
    return _combined(max, list(tables))


def _combined(combine: Callable[[list[float]], float], tables: list[Mapping[str, float]]) -> dict[str, float]:
    """The Cube's pipes are there only if some table has them."""
    pipes = (*(pipe for pipe in CUBE_PIPES if any(pipe in table for table in tables)), *PIPES)
    return {pipe: combine([0.0, *(table.get(pipe, 0) for table in tables)]) for pipe in pipes}
