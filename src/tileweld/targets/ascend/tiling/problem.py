"""A phase's model at the sizes of one launch. `include/tileweld_tiling_problem.h` is the same in C++."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ....ir.sizes import Var
from ..code import Memory
from .formulas import Scope
from .model import Model

Factors: TypeAlias = tuple[int, ...]

_BATCH = 12_000  # tilings costed at once; larger arrays leave the cache


class Choice(NamedTuple):
    case: int  # its place in the phase's list
    factors: Factors
    tiles_per_core: int
    cores: int
    cycles: float  # whole


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def largest(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """Tries `high`, then bisects. It takes `low` to hold."""
    if high <= low or holds(high):
        return max(low, high)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def replaced(factors: Factors, loop: int, value: int) -> Factors:
    return (*factors[:loop], value, *factors[loop + 1 :])


@lru_cache(maxsize=64)
def _divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


class Problem:
    def __init__(self, model: Model, sizes: Sequence[int], capacity: int) -> None:
        self.model, self.capacity, self.loops = model, capacity, model.phase.loops
        self._sizes = {f"s[{n}]": float(size) for n, size in enumerate(sizes)}
        known: dict[Var, Any] = dict(zip(model.phase.sizes, sizes, strict=True))
        value: Callable[[Any], Any] = Scope(known)
        self.extents: Factors = tuple(max(value(loop.extent), 0) for loop in self.loops)
        self.whole = tuple(divide_up(extent, x.align) for extent, x in zip(self.extents, self.loops, strict=True))
        self.most = tuple(1 if loop.single else whole for whole, loop in zip(self.whole, self.loops, strict=True))
        self.smallest = (1,) * len(self.loops)
        self.empty = 0 in self.extents  # then it has no tiles, and nothing has to fit
        scores = [value(case.score) for case in model.tiled.cases]
        # Cases differ only in their order, so if those of the top score do not fit, no others do.
        self.cases = [n for n, score in enumerate(scores) if score == max(scores)]

    def counts(self, factors: Factors) -> Factors:
        return tuple(map(divide_up, self.whole, factors))

    def tiles(self, factors: Factors) -> int:
        return math.prod(self.counts(factors))

    def legal(self, loop: int, factors: int) -> int:
        """The nearest size that the loop allows, at most `factors` if there is one."""
        factors = min(max(factors, 1), self.most[loop])
        if not self.loops[loop].divides:
            return factors
        divisors = _divisors(self.whole[loop])
        return divisors[bisect.bisect_right(divisors, factors) - 1]

    def variables(self, factors: Any) -> dict[str, Any]:
        """`factors` holds a number or an array for each loop."""
        return {**self._sizes, **{f"factors[{n}]": column * 1.0 for n, column in enumerate(factors)}}

    def ub_bytes(self, factors: Factors) -> int:
        return int(self.model.ub_bytes(self.variables(factors))[0])

    def use(self, factors: Factors) -> dict[Memory, int]:
        """Bytes of a cube core's memories."""
        return dict(zip(self.model.formulas.use, map(int, self.model.use(self.variables(factors))), strict=True))

    def fits(self, factors: Factors) -> bool:
        return self.ub_bytes(factors) <= self.capacity

    def grown(self, factors: Factors, loop: int) -> int:
        """The largest size along the loop that fits. A tile that does not fit keeps its size."""
        return largest(factors[loop], self.most[loop], lambda size: self.fits(replaced(factors, loop, size)))

    def all_grown(self, starts: Sequence[Factors], loop: int) -> list[int]:
        """`grown` for many tiles at once."""
        columns = np.array(starts, float).T
        low, high = columns[loop].copy(), np.full(len(starts), float(self.most[loop]))
        columns[loop] = high
        while True:
            fits = self.model.ub_bytes(self.variables(columns))[0] <= self.capacity
            low, high = np.where(fits, columns[loop], low), np.where(fits, high, columns[loop])
            if (high - low <= 1).all():
                return [*map(int, low)]
            columns[loop] = np.where(high - low > 1, (low + high) // 2, high)

    def costs(self, points: NDArray[np.float64], limits: NDArray[np.float64]) -> NDArray[np.float64]:
        """Whole cycles for each row of factors, on at most each number of cores; infinite where a tile does not fit."""
        table = np.full((len(points), len(limits)), np.inf)
        fits = np.broadcast_to(self.model.ub_bytes(self.variables(points.T))[0] <= self.capacity, len(points))
        rows, step = np.flatnonzero(fits), _BATCH // len(limits) + 1
        for batch in (rows[start : start + step] for start in range(0, len(rows), step)):
            tiles = np.ceil(np.array(self.whole, float) / points[batch]).prod(axis=1, keepdims=True)
            variables = self.variables(points[batch].T[:, :, None]) | {"tiles_per_core": np.ceil(tiles / limits)}
            table[batch] = np.floor(self.model.cycles(variables)[0] + 0.5)
        return table

    def choice(self, case: int, factors: Factors, limit: int, tiles_per_core: int = 0) -> Choice:
        """Unless told otherwise, each core takes as few tiles as the limit on cores allows."""
        tiles = self.tiles(factors)
        tiles_per_core = tiles_per_core or divide_up(tiles, limit)
        cycles = math.floor(self.cycles(factors, tiles_per_core)[0] + 0.5)
        return Choice(case, factors, tiles_per_core, divide_up(tiles, tiles_per_core), cycles)

    def cycles(self, factors: Factors, tiles_per_core: int) -> list[float]:
        """Those of the phase, then of each pipe."""
        return [*map(float, self.model.cycles(self.variables(factors) | {"tiles_per_core": float(tiles_per_core)}))]
