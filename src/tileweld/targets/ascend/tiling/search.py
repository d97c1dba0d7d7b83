"""HighPerf: searches a phase's tile sizes and cores by cost. `include/tileweld_tiling_search.h` is the same in C++.

It costs a grid of exponentially growing sizes, and then the neighbours of the cheapest few, in smaller and at last
in linear steps, until the cheapest have no neighbours left. Costs jump where a tile count, a row's alignment or a
load's size class changes, so one descent alone would stop too early. Every size is costed on every number of cores.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from .problem import Choice, Factors, Problem, divide_up, replaced

# benchmarks/ascend_solver.py chose these.
_MOST_GRID_POINTS, _BEAM, _MOST_ROUNDS, _LINEAR_STEPS = 2048, 6, 32, 3
_SIXTEENTHS = (8, 11, 13, 15, 17, 20, 24, 32)
_TRADES = ((32, 8), (24, 10), (20, 12))  # one axis grows while another shrinks, in sixteenths
_EVERY_COUNT_UP_TO = 128  # cores; above that, counts grow in steps of 3%


def core_limits(cores: int) -> list[int]:
    limits = [1]
    while limits[-1] < cores:
        limits.append(min(limits[-1] + 1 if limits[-1] < _EVERY_COUNT_UP_TO else limits[-1] * 33 // 32, cores))
    return limits


class Search:
    """The problem is not empty, and its smallest tile fits."""

    def __init__(self, problem: Problem, cores: int, start: Choice) -> None:
        self.problem, self.limits, self.case = problem, core_limits(cores), problem.cases[-1]
        self._seen: set[Factors] = set()
        self._expanded: set[Factors] = set()
        self._points: list[Factors] = []  # those that fit
        self._costs: NDArray[np.float64] = np.empty((0, len(self.limits)))
        ladders = self._ladders()
        self._visit([start.factors, *itertools.product(*ladders), *self._full(ladders)])

    @property
    def cheapest(self) -> list[float]:
        """So far, on at most each of `limits` cores."""
        return [*map(float, np.minimum.accumulate(self._costs.min(axis=0)))]

    def best(self, cores: int, cycles_per_part: float = 0) -> Choice:
        """`cycles_per_part` is what each partial result of a reduction costs a later phase."""
        columns = sum(limit <= cores for limit in self.limits)
        for _ in range(_MOST_ROUNDS):
            if not (
                fresh := [point for point in self._ranked(columns, cycles_per_part) if point not in self._expanded]
            ):
                break
            self._expanded.update(fresh)
            self._visit(near for factors in fresh for near in self._neighbours(factors, self._limit(factors, columns)))
        factors = self._ranked(columns, cycles_per_part)[0]
        return self.problem.choice(self.case, factors, self._limit(factors, columns))

    def parts(self, factors: Factors) -> int:
        counts = self.problem.counts(factors)
        return math.prod(count for count, loop in zip(counts, self.problem.loops, strict=True) if loop.reduced)

    def _limit(self, factors: Factors, columns: int) -> int:
        return self.limits[self._costs[self._points.index(factors), :columns].argmin()]

    def _ranked(self, columns: int, cycles_per_part: float) -> list[Factors]:
        """Of equally dear sizes, the ones that make fewer tiles come first, and then the smaller ones."""
        points = np.array(self._points, float)
        counts = np.ceil(np.array(self.problem.whole, float) / points)
        parts = counts[:, [n for n, loop in enumerate(self.problem.loops) if loop.reduced]].prod(axis=1)
        costs = self._costs[:, :columns].min(axis=1) + cycles_per_part * parts
        return [self._points[n] for n in np.lexsort((*points.T[::-1], counts.prod(axis=1), costs))[:_BEAM]]

    def _visit(self, points: Iterable[Factors]) -> None:
        if new := [point for point in dict.fromkeys(points) if point not in self._seen]:
            self._seen.update(new)
            costs = self.problem.costs(np.array(new, float), np.array(self.limits, float))
            fits = np.isfinite(costs[:, 0])
            self._points += itertools.compress(new, fits)
            self._costs = np.concatenate([self._costs, costs[fits]])

    def _even(self, loop: int, factors: int) -> int:
        """The smallest size that makes no more tiles."""
        whole = self.problem.whole[loop]
        return self.problem.legal(loop, divide_up(whole, divide_up(whole, max(factors, 1))))

    def _ladders(self) -> list[list[int]]:
        """The grid's sizes along each loop, as many as its number of points allows."""
        problem, growth = self.problem, 1
        tops = [problem.grown(problem.smallest, loop) for loop in range(len(problem.loops))]
        while True:
            ladders = [self._ladder(loop, top, growth) for loop, top in enumerate(tops)]
            if math.prod(map(len, ladders)) <= _MOST_GRID_POINTS or growth > 8 * max(tops):
                return ladders
            growth *= 2

    def _ladder(self, loop: int, top: int, growth: int) -> list[int]:
        """Each size is `growth` eighths more than the one before. The last few leave a short tail, or none."""
        sizes, size = [top - step for step in range(_LINEAR_STEPS if growth <= 8 else 1)], 1
        while size < top:
            sizes.append(self._even(loop, size))
            size += divide_up(size * growth, 8)
        return [*dict.fromkeys(self.problem.legal(loop, size) for size in sizes)]

    def _full(self, ladders: list[list[int]]) -> Iterator[Factors]:
        """Where the grid's lines meet the buffer's capacity, which the cheapest tiles often do."""
        for loop in range(len(ladders)):
            starts = [*itertools.product(*ladders[:loop], [1], *ladders[loop + 1 :])]
            for factors, size in zip(starts, self.problem.all_grown(starts, loop), strict=True):
                yield replaced(factors, loop, self.problem.legal(loop, size))
                yield replaced(factors, loop, self._even(loop, size))

    def _neighbours(self, factors: Factors, cores: int) -> Iterator[Factors]:
        problem = self.problem
        for loop, size in enumerate(factors):
            for value in self._near(factors, loop, cores):
                yield replaced(factors, loop, problem.legal(loop, value))
            # Where the buffer is full, an axis can grow only if another shrinks.
            for other, (more, less) in itertools.product(range(len(factors)), _TRADES):
                if other != loop:
                    grown = replaced(factors, loop, self._even(loop, divide_up(size * more, 16)))
                    yield replaced(grown, other, self._even(other, factors[other] * less // 16))

    def _near(self, factors: Factors, loop: int, cores: int) -> Iterator[int]:
        size, whole, count = factors[loop], self.problem.whole[loop], self.problem.counts(factors)[loop]
        for step in range(-_LINEAR_STEPS, _LINEAR_STEPS + 1):
            yield size + step
            yield divide_up(whole, max(count + step, 1))
        for sixteenths in _SIXTEENTHS:
            yield size * sixteenths // 16
            yield self._even(loop, size * sixteenths // 16)
        for multiple in 8, 32:  # whole blocks, for the widest and narrowest elements that matter
            yield size // multiple * multiple
            yield size // multiple * multiple + multiple
        # Sizes that give every core the same number of tiles.
        others = self.problem.tiles(factors) // count
        for limit, step in itertools.product((cores, self.limits[-1]), (-1, 0, 1)):
            yield divide_up(whole, max((divide_up(count * others, limit) + step) * limit // others, 1))
