"""AxesReorder: grows the axes in the case's order until the buffer is full, then divides the tiles among the cores.

`include/tileweld_tiling_axes_reorder.h` is the same in C++.
"""

from __future__ import annotations

from ..code import BLOCK
from .problem import Choice, Factors, Problem, divide_up, largest, replaced
from .settings import Settings

_DECISIVE_CYCLES = 5000
_WELL_USED = 19  # per cent of the buffer
_SHORT_BYTES, _SHORT_WHOLE_BYTES = 64, 512  # tiles that need not be whole blocks


def axes_reorder(problem: Problem, cores: int, settings: Settings, *, parallel: bool) -> Choice:
    """The problem is not empty, and its smallest tile fits."""
    trade_off = problem.model.trade_off(settings)
    best, used = None, 0
    for case in problem.cases:
        order = problem.model.orders[case]
        factors = _grown(problem, order)
        if trade_off:
            factors = _traded(
                problem, order, factors, problem.capacity * trade_off[0], divide_up(cores * trade_off[1], 100)
            )
        found = problem.choice(case, factors, cores)
        if settings.att_accuracy_level and not trade_off and not parallel:
            found = _balanced(problem, order, _refined(problem, order, found, cores))
        if best is None or prefers(found.cycles, problem.ub_bytes(found.factors), best.cycles, used, problem.capacity):
            best, used = found, problem.ub_bytes(found.factors)
    assert best
    return best


def prefers(cycles: float, used: int, earlier_cycles: float, earlier_used: int, capacity: int) -> bool:
    """Whether a case beats an earlier one, by their costs and their bytes of the buffer."""
    if abs(cycles - earlier_cycles) <= _DECISIVE_CYCLES and 100 * min(used, earlier_used) < _WELL_USED * capacity:
        return used > earlier_used
    return cycles < earlier_cycles


def _grown(problem: Problem, order: tuple[int, ...]) -> Factors:
    factors = problem.smallest
    for loop in order:
        if loop == min(problem.model.transposed, key=order.index, default=None):
            factors = _grown_together(problem, factors)
        factors = _stepped_down(problem, factors, loop, problem.grown(factors, loop))
    return factors


def _grown_together(problem: Problem, factors: Factors) -> Factors:
    def square(side: int) -> Factors:
        result = factors
        for loop in problem.model.transposed:
            result = replaced(result, loop, problem.legal(loop, side // problem.loops[loop].align))
        return result

    longest = max(problem.most[loop] * problem.loops[loop].align for loop in problem.model.transposed)
    return square(largest(1, longest, lambda side: problem.fits(square(side))))


def _stepped_down(problem: Problem, factors: Factors, loop: int, size: int) -> Factors:
    """To a divisor if there may be no tail, and to whole blocks along an innermost axis."""
    align, width = problem.loops[loop].align, problem.model.widths[loop]
    size = problem.legal(loop, size)
    exact = size * align == problem.extents[loop] and size * align * width <= _SHORT_WHOLE_BYTES
    while not exact and size > 1 and size * align * width > _SHORT_BYTES and size * align * width % BLOCK:
        size = problem.legal(loop, size - 1)
    return replaced(factors, loop, size) if problem.fits(replaced(factors, loop, size)) else factors


def _traded(problem: Problem, order: tuple[int, ...], factors: Factors, least_use: int, tiles: int) -> Factors:
    """Shrinks tiles, the last grown first, until there are that many. `least_use` is in hundredths of a byte."""

    def shrunk(factors: Factors, loop: int) -> Factors:
        count = divide_up(tiles, problem.tiles(factors) // problem.counts(factors)[loop])
        size = max((problem.whole[loop] - 1) // (count - 1), 1)
        too_small = largest(0, factors[loop], lambda n: 100 * problem.ub_bytes(replaced(factors, loop, n)) < least_use)
        return _stepped_down(problem, factors, loop, min(max(size, too_small + 1), factors[loop]))

    for loop in reversed(order):
        if problem.tiles(factors) < tiles:
            factors = shrunk(factors, loop)
    return factors


def _refined(problem: Problem, order: tuple[int, ...], start: Choice, cores: int) -> Choice:
    """Moves to neighbouring numbers of cores, down and then up, for as long as that is no dearer."""
    ladder = [n for n in range(1, cores) if n % (1 if n <= 4 else 2 if n < 16 else 4) == 0] + [cores]
    best = start
    for limits in [n for n in reversed(ladder) if n < start.cores], [n for n in ladder if n > start.cores]:
        cycles = start.cycles
        for limit in limits:
            found = problem.choice(start.case, _spread(problem, order, start.factors, limit), limit)
            if found.cycles > cycles:
                break
            best, cycles = found if found.cycles < best.cycles else best, found.cycles
    return best


def _spread(problem: Problem, order: tuple[int, ...], factors: Factors, cores: int) -> Factors:
    """Shrinks tiles, the last grown first, until each of the cores has one."""
    for loop in reversed(order):
        if problem.tiles(factors) < cores:
            count = cores // (problem.tiles(factors) // problem.counts(factors)[loop])
            factors = _stepped_down(problem, factors, loop, min(divide_up(problem.whole[loop], count), factors[loop]))
    return factors


def _balanced(problem: Problem, order: tuple[int, ...], found: Choice) -> Choice:
    """Shrinks the first tile size as far as the same cores, with as many tiles each, still cover the axis."""
    if not order:
        return found
    loop = order[0]
    count = found.cores * found.tiles_per_core // (problem.tiles(found.factors) // problem.counts(found.factors)[loop])
    for size in range(divide_up(problem.whole[loop], count), found.factors[loop]):
        if (factors := _stepped_down(problem, found.factors, loop, size))[loop] == size:
            return problem.choice(found.case, factors, found.cores, found.tiles_per_core)
    return found
