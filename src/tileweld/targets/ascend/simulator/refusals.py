"""The errors that the simulator raises, and the checks that they name."""

from __future__ import annotations

from enum import StrEnum

from ....errors import TileweldError


class Check(StrEnum):
    OVERFLOW = "overflow"
    MISALIGNMENT = "misalignment"
    BOUNDS = "access out of bounds"
    UNWRITTEN = "read of unwritten memory"
    SYNCHRONISATION = "missing synchronisation"
    RACE = "race between cores"
    ILLEGAL = "illegal instruction"


class SimulationError(TileweldError):
    """Device code broke a rule of the chip. `check` names the rule, and the message the kernel and the instruction."""

    def __init__(self, check: Check, detail: str, place: str = "") -> None:
        super().__init__(check, detail, place)
        self.check, self.detail, self.place = check, detail, place

    def within(self, place: str) -> SimulationError:
        return SimulationError(self.check, self.detail, f"{place}, {self.place}" if self.place else place)

    def __str__(self) -> str:
        return f"{self.check} in {self.place}: {self.detail}"


class IndexFault(Exception):
    """The code found an index out of range. The inputs are at fault, and not the code."""

    def __init__(self, fault: int, index: int, extent: int) -> None:
        super().__init__(fault, index, extent)
        self.fault, self.index, self.extent = fault, index, extent
