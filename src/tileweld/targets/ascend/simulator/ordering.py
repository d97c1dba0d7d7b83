"""Tracks which accesses of one core happen before which others, and finds hazards between its pipes.

The simulator runs instructions in program order, but a device runs four pipes at once. So each pipe's instructions
are cut into epochs, which end at a flag or a barrier, and each pipe has a vector clock: the last epoch of every pipe
that it knows to have finished. Two accesses to one place, one of them a write, have to be ordered by those clocks.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ....ir.ops import Array
from ..code import EVENTS, Instruction, Pipe
from .refusals import Check, SimulationError

PIPES = tuple(Pipe)
_SCALAR = PIPES.index(Pipe.S)


class Place(Protocol):
    """Bytes that an instruction touches."""

    history: History
    touched: Array
    start: int  # these two bound them
    end: int


@dataclass(slots=True)
class _Epoch:
    number: int
    start: int  # these two bound all of its accesses
    end: int
    accesses: list[tuple[Place, Instruction]]


class History(dict[tuple[int, bool], list[_Epoch]]):
    """One core's accesses to a piece of memory, by pipe and by whether they write."""


class Pipes:
    def __init__(self) -> None:
        self._epochs = [1] * len(PIPES)
        self._clocks = [[0] * len(PIPES) for _ in PIPES]
        self._raised: dict[tuple[int, int, int], list[int]] = {}

    def check(self, pipe: int, place: Place, writes: bool) -> None:
        """Checks an access against those before it."""
        clock, start, end = self._clocks[pipe], place.start, place.end
        for (other, wrote), epochs in place.history.items():
            if not (writes or wrote) or other == pipe == _SCALAR:
                continue
            for epoch in reversed(epochs):
                if epoch.number <= clock[other]:
                    break
                if epoch.start < end and start < epoch.end:
                    for earlier, culprit in epoch.accesses:
                        if overlap(earlier, place):
                            raise _hazard(PIPES[other], wrote, culprit, PIPES[pipe], writes)

    def record(self, pipe: int, place: Place, writes: bool, instruction: Instruction) -> None:
        epochs = place.history.setdefault((pipe, writes), [])
        if epochs and (last := epochs[-1]).number == self._epochs[pipe]:
            last.start, last.end = min(last.start, place.start), max(last.end, place.end)
            last.accesses.append((place, instruction))
        else:
            epochs.append(_Epoch(self._epochs[pipe], place.start, place.end, [(place, instruction)]))

    def barrier(self, pipe: int) -> None:
        self._clocks[pipe][pipe] = self._epochs[pipe]
        self._epochs[pipe] += 1

    def set_flag(self, source: int, target: int, event: int) -> None:
        flag = source, target, event
        if not 0 <= event < EVENTS:
            raise SimulationError(Check.OVERFLOW, f"there is no {_name(flag)}; a pair of pipes has {EVENTS}")
        if flag in self._raised:
            raise SimulationError(Check.SYNCHRONISATION, f"{_name(flag)} is set again before anything waits for it")
        self._raised[flag] = clock = list(self._clocks[source])
        clock[source] = self._epochs[source]
        self._epochs[source] += 1

    def wait_flag(self, source: int, target: int, event: int) -> None:
        flag = source, target, event
        if flag not in self._raised:
            raise SimulationError(Check.SYNCHRONISATION, f"nothing has set {_name(flag)}, so the wait never ends")
        self._clocks[target] = list(map(max, self._clocks[target], self._raised.pop(flag)))

    def finish(self) -> None:
        for flag in self._raised:
            raise SimulationError(Check.SYNCHRONISATION, f"{_name(flag)} is left set, where the next kernel sees it")


def overlap(a: Place, b: Place) -> bool:
    return a.start < b.end and b.start < a.end and np.shares_memory(a.touched, b.touched)


def _name(flag: tuple[int, int, int]) -> str:
    return f"flag {flag[2]} from {PIPES[flag[0]].value} to {PIPES[flag[1]].value}"


def _hazard(first: Pipe, wrote: bool, culprit: Instruction, second: Pipe, writes: bool) -> SimulationError:
    kind = f"{'write' if writes else 'read'} after {'write' if wrote else 'read'}"
    cure = f"a barrier on {first.value}" if first is second else f"a flag from {first.value} to {second.value}"
    return SimulationError(
        Check.SYNCHRONISATION,
        f"{kind}: {first.value} may still be {'writing' if wrote else 'reading'} that memory for {culprit}; "
        f"they need {cure} between them",
    )
