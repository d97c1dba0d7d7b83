"""Tracks which accesses of a core, or of a cube core and its helpers, happen before which others, and finds hazards.

The simulator runs instructions in program order, but a device runs its pipes at once. So each pipe's instructions
are cut into epochs, which end at a flag or a barrier, and each pipe has a vector clock: the last epoch of every pipe
that it knows to have finished. Two accesses to one place, one of them a write, have to be ordered by those clocks.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ....ir.ops import Array
from ..code import EVENTS, SIGNALS, Instruction, Pipe
from .refusals import Check, SimulationError

PIPES = tuple(Pipe)
_SCALAR = PIPES.index(Pipe.S)
_MOST_SIGNALS = 15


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
    """Pipe p of member m is number m * len(PIPES) + p. Of several members, the first is the cube core."""

    def __init__(self, members: int = 1) -> None:
        self._members, count = members, members * len(PIPES)
        self._epochs = [1] * count
        self._clocks = [[0] * count for _ in range(count)]
        self._signals: dict[tuple[int, int, int], list[list[int]]] = defaultdict(list)  # by sender, receiver and flag
        self._raised: dict[tuple[int, int, int], list[int]] = {}

    def check(self, pipe: int, place: Place, writes: bool) -> None:
        """Checks an access against those before it."""
        clock, start, end = self._clocks[pipe], place.start, place.end
        for (other, wrote), epochs in place.history.items():
            if not (writes or wrote) or (other == pipe and pipe % len(PIPES) == _SCALAR):
                continue
            for epoch in reversed(epochs):
                if epoch.number <= clock[other]:
                    break
                if epoch.start < end and start < epoch.end:
                    for earlier, culprit in epoch.accesses:
                        if overlap(earlier, place):
                            raise _hazard(other, wrote, culprit, pipe, writes)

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
        self._raised[flag] = self._finished(source)

    def _finished(self, pipe: int) -> list[int]:
        """What is known once it has finished all that it was given."""
        clock = list(self._clocks[pipe])
        clock[pipe] = self._epochs[pipe]
        self._epochs[pipe] += 1
        return clock

    def _partners(self, member: int) -> range:
        return range(1) if member else range(1, self._members)

    def signal(self, pipe: int, flag: int) -> None:
        member, clock = pipe // len(PIPES), self._finished(pipe)
        for partner in self._partners(member):
            (waiting := self._signals[member, partner, flag]).append(clock)
            if not 0 <= flag < SIGNALS or len(waiting) > _MOST_SIGNALS:
                detail = f"there are {SIGNALS} flags between cores, and each counts to {_MOST_SIGNALS}"
                raise SimulationError(Check.OVERFLOW, detail)

    def received(self, member: int, flag: int) -> bool:
        """Takes the signals of all of its partners, if they have come."""
        queues = [self._signals[partner, member, flag] for partner in self._partners(member)]
        if not queues or not all(queues):
            return False
        clocks = [queue.pop(0) for queue in queues]
        for pipe in range(member * len(PIPES), (member + 1) * len(PIPES)):
            self._clocks[pipe] = list(map(max, self._clocks[pipe], *clocks))
        return True

    def wait_flag(self, source: int, target: int, event: int) -> None:
        flag = source, target, event
        if flag not in self._raised:
            raise SimulationError(Check.SYNCHRONISATION, f"nothing has set {_name(flag)}, so the wait never ends")
        self._clocks[target] = list(map(max, self._clocks[target], self._raised.pop(flag)))

    def finish(self) -> None:
        for flag in self._raised:
            raise SimulationError(Check.SYNCHRONISATION, f"{_name(flag)} is left set, where the next kernel sees it")
        for _, _, number in (key for key, waiting in self._signals.items() if waiting):
            raise SimulationError(Check.SYNCHRONISATION, f"flag {number} between cores is left set")


def overlap(a: Place, b: Place) -> bool:
    return a.start < b.end and b.start < a.end and np.shares_memory(a.touched, b.touched)


def _name(flag: tuple[int, int, int]) -> str:
    return f"flag {flag[2]} from {_pipe(flag[0])} to {_pipe(flag[1])}"


def _pipe(number: int) -> str:
    return PIPES[number % len(PIPES)].value


def _hazard(first: int, wrote: bool, culprit: Instruction, second: int, writes: bool) -> SimulationError:
    kind = f"{'write' if writes else 'read'} after {'write' if wrote else 'read'}"
    cure = f"a barrier on {_pipe(first)}" if first == second else f"a flag from {_pipe(first)} to {_pipe(second)}"
    if first // len(PIPES) != second // len(PIPES):
        cure = "a flag from one core to the other"
    return SimulationError(
        Check.SYNCHRONISATION,
        f"{kind}: {_pipe(first)} may still be {'writing' if wrote else 'reading'} that memory for {culprit}; "
        f"they need {cure} between them",
    )
