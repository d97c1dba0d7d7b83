"""Solves all the phases of one schedule. `include/tileweld_tiling.h` is the same in C++.

AutoFuse calls a schedule a result, and its phases groups. Sizes are numbered slots: first the kernel's arguments,
then what phases export. So kernels that differ only in the names of their sizes have equal results, and one solution.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .axes_reorder import axes_reorder
from .model import Model
from .problem import Choice, Factors, Problem
from .search import Search
from .settings import AXES_REORDER, Settings

_ROUNDS = 3  # of re-solving a phase for what it costs the others
_UNFIT_CYCLES = 1e15


@dataclass(frozen=True)
class Group:
    model: Model
    slots: tuple[int, ...]  # of the phase's sizes
    exports: tuple[tuple[int, tuple[int, ...]], ...]  # a slot, and the loops whose tile count it gets


@dataclass(frozen=True)
class Result:
    groups: tuple[Group, ...]
    parallel: bool  # no group depends on another


class Placed(NamedTuple):
    choice: Choice
    wave: int
    first_core: int


class Solved(NamedTuple):
    groups: tuple[Placed, ...]
    slots: tuple[int, ...]
    cycles: float


class Solver:
    def __init__(self, cores: int, capacity: int, settings: Settings) -> None:
        self.cores, self.capacity, self.settings = cores, capacity, settings

    def solve(self, result: Result, arguments: tuple[int, ...]) -> Solved | None:
        """None if some phase's smallest tile does not fit."""
        slots = (*arguments, *(0 for group in result.groups for _ in group.exports))
        ordered = self._in_turn(result, slots, search=False)
        if self.settings.tiling_algorithm == AXES_REORDER:
            return ordered
        if result.parallel and ordered:
            searched: Solved | None = self._side_by_side(result, ordered)
        else:
            searched = self._in_turn(result, slots, search=True)
        return ordered if searched is None or (ordered and ordered.cycles < searched.cycles) else searched

    def problem(self, group: Group, slots: Sequence[int]) -> Problem:
        return Problem(group.model, [slots[slot] for slot in group.slots], self.capacity)

    def _in_turn(self, result: Result, slots: tuple[int, ...], *, search: bool) -> Solved | None:
        choices = []
        for number, group in enumerate(result.groups):
            if (choice := self._alone(result, number, slots, search)) is None:
                return None
            choices.append(choice)
            slots = self._exported(group, slots, choice.factors)
        starts, busy = [], self.cores
        for number, choice in enumerate(choices):
            if not number or not result.parallel or busy + choice.cores > self.cores:
                starts.append(number)
                busy = 0
            busy += choice.cores
        return _in_waves(choices, starts, slots)

    def _exported(self, group: Group, slots: tuple[int, ...], factors: Factors) -> tuple[int, ...]:
        counts = self.problem(group, slots).counts(factors)
        exported = {slot: math.prod(counts[loop] for loop in loops) for slot, loops in group.exports}
        return tuple(exported.get(slot, size) for slot, size in enumerate(slots))

    def _alone(self, result: Result, number: int, slots: tuple[int, ...], search: bool) -> Choice | None:
        group = result.groups[number]
        problem = self.problem(group, slots)
        if problem.empty:
            return Choice(problem.cases[-1], problem.smallest, 1, 0, 0)
        if not problem.fits(problem.smallest):
            return None
        cores = group.model.usable_cores(self.cores)
        start = axes_reorder(problem, cores, self.settings, parallel=result.parallel)
        if not search:
            return start
        searched = Search(problem, cores, start)
        best = found = searched.best(cores)
        if not group.exports or searched.parts(found.factors) == 1:
            return best
        # More partial results cost the phases that combine them more, about in proportion.
        floor = self._later(result, number, self._exported(group, slots, problem.whole))
        cheapest, tried = math.inf, set[Factors]()
        while found.factors not in tried and len(tried) < _ROUNDS:
            tried.add(found.factors)
            later = self._later(result, number, self._exported(group, slots, found.factors))
            if found.cycles + later < cheapest:
                best, cheapest = found, found.cycles + later
            found = searched.best(cores, max(later - floor, 0) / max(searched.parts(found.factors) - 1, 1))
        return best

    def _later(self, result: Result, source: int, slots: tuple[int, ...]) -> float:
        """The cycles of the groups whose sizes come from that one, directly or not."""
        cycles, exported = 0.0, {slot for slot, _ in result.groups[source].exports}
        for number, group in enumerate(result.groups):
            if number > source and exported & set(group.slots):
                if (choice := self._alone(result, number, slots, True)) is None:
                    return _UNFIT_CYCLES
                cycles, slots = cycles + choice.cycles, self._exported(group, slots, choice.factors)
                exported |= {slot for slot, _ in group.exports}
        return cycles

    def _side_by_side(self, result: Result, ordered: Solved) -> Solved:
        """Shares the cores out by what each phase costs on each number of them, and searches again within its share."""
        choices = [placed.choice for placed in ordered.groups]
        searches = {
            number: Search(self.problem(group, ordered.slots), self.cores, choices[number])
            for number, group in enumerate(result.groups)
            if choices[number].cores
        }
        shares, starts = [self.cores] * len(choices), [0]
        for turn in range(_ROUNDS):
            if turn:
                tables = [searches[n].cheapest if n in searches else [] for n in range(len(choices))]
                starts, shares = _shared_out(tables, searches[min(searches)].limits if searches else [self.cores])
            for number, search in searches.items():
                choices[number] = search.best(shares[number])
        return _in_waves(choices, starts, ordered.slots)


def _shared_out(tables: list[list[float]], limits: list[int]) -> tuple[list[int], list[int]]:
    """The cheapest way to cut the groups into waves: the first group of each wave, and the cores of each group."""
    best: list[tuple[float, list[int], list[int]]] = [(0, [], [])]
    for end in range(1, len(tables) + 1):
        options = []
        for start in reversed(range(end)):
            if (wave := _one_wave(tables[start:end], limits)) is None:
                break
            cycles, starts, shares = best[start]
            options.append((cycles + wave[0], [*starts, start], shares + wave[1]))
        best.append(min(options, key=lambda option: option[0]))
    return best[-1][1:]


def _one_wave(tables: list[list[float]], limits: list[int]) -> tuple[float, list[int]] | None:
    """Gives the dearest group more cores for as long as that helps it. An empty group has an empty table."""
    columns = {number: 0 for number, table in enumerate(tables) if table}
    if (free := limits[-1] - len(columns)) < 0:
        return None
    cycles = 0.0
    while columns:
        dearest = max(columns, key=lambda number: tables[number][columns[number]])
        cycles = tables[dearest][columns[dearest]]
        better = next((column for column, cost in enumerate(tables[dearest]) if cost < cycles), None)
        if better is None or (free := free - limits[better] + limits[columns[dearest]]) < 0:
            break
        columns[dearest] = better
    return cycles, [limits[columns[number]] if table else 0 for number, table in enumerate(tables)]


def _in_waves(choices: list[Choice], starts: list[int], slots: tuple[int, ...]) -> Solved:
    placed, cycles = [], 0.0
    for wave, (start, end) in enumerate(itertools.pairwise([*starts, len(choices)])):
        firsts = itertools.accumulate((choice.cores for choice in choices[start:end]), initial=0)
        placed += [Placed(choice, wave, first) for choice, first in zip(choices[start:end], firsts, strict=False)]
        cycles += max(choice.cycles for choice in choices[start:end])
    return Solved(tuple(placed), slots, cycles)
