"""The cycles of a phase's busiest core, as formulas.

Cores differ in their tails, and a tail may cost less than a whole tile or, with narrow rows, many times more. So four
cores are costed: the first, which has the fewest tails; the first to reach the end of the last loop; and the last two.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from ....ir.sizes import Size, Var, leaves
from .. import code
from .costs import Meter
from .formulas import Number, Scope, below, ceil_div, floor_div, least, modulo, most, product

_MOST_TAILS = 3  # loops whose last tile is costed apart; each doubles the formulas


def busiest(
    function: code.Function,
    scope: Scope,
    counts: Sequence[Number],
    tiles_per_core: Number,
    pipes: Sequence[str],
    copies: int = 1,
) -> dict[str, Number]:
    """Each pipe's most cycles on any of those cores. `scope` knows the phase's sizes and factors.

    So many `copies` of the function run for each share of the tiles.
    """
    loops, matters = function.phase.loops, _leaves(function.body)
    tiles = product(counts)
    cores = ceil_div(tiles, tiles_per_core)
    fresh = functools.partial(Meter, cores * copies, pipes)
    scope = scope.with_(_guesses(function))
    tailed = [x for x in loops if not x.divides and {x.grains, x.number} & matters][-_MOST_TAILS:]
    kinds: dict[tuple[bool | None, ...], Meter] = {}
    for kind in itertools.product(*((False, True) if loop in tailed else (None,) for loop in loops)):
        tile: dict[Var, Number] = {}
        for loop, count, last in zip(loops, counts, kind, strict=True):
            size, extent = scope(loop.size // loop.grain), scope(loop.extent // loop.grain)
            tile[loop.number] = count - 1 if last else floor_div(count - 1, 2)  # the first may lie in padding
            tile[loop.grains] = extent - (count - 1) * size if last else least(size, extent)
        kinds[kind] = _meter(function.body, scope.with_(tile), fresh)

    last_start = (cores - 1) * tiles_per_core
    spans: list[tuple[Number, Number]] = [(0, tiles_per_core), (last_start, tiles)][: 1 + bool(tailed)]
    if tailed and len(loops) > 1:
        start = floor_div(counts[-1] - 1, tiles_per_core) * tiles_per_core
        spans += [(start, least(start + tiles_per_core, tiles)), (most(last_start - tiles_per_core, 0), last_start)]
    works = []
    for start, end in spans:
        meter = fresh()
        for kind, each in kinds.items():
            before_end = _among_all(counts, kind) if end is tiles else _among_first(end, counts, kind)
            meter.repeat(each, before_end - _among_first(start, counts, kind))
        works.append(meter.work)
    meter = _meter(function.prologue + function.epilogue, scope, fresh)
    meter.largest_load = most(meter.largest_load, next(iter(kinds.values())).largest_load)  # no tail has a larger
    for pipe in pipes:
        meter.work[pipe] += functools.reduce(most, (work[pipe] for work in works))
    return meter.pipes


def _guesses(function: code.Function) -> dict[Var, Number]:
    """What the data decide: an index is 0, which is in range, and a loop takes one turn."""
    instructions = [*code.walk(function.prologue + function.body)]
    turns = {x.count for x in instructions if isinstance(x, code.Loop)}
    guesses: dict[Var, Number] = {x.symbol: int(x.symbol in turns) for x in instructions if isinstance(x, code.Bind)}
    return {**guesses, code.TURN: 1, code.HELPER: 0}


def _among_all(counts: Sequence[Number], kind: Sequence[bool | None]) -> Number:
    return product(n if last is None else 1 if last else n - 1 for n, last in zip(counts, kind, strict=True))


def _among_first(tiles: Number, counts: Sequence[Number], kind: Sequence[bool | None]) -> Number:
    """How many of the first tiles are last, or not last, along each loop as `kind` says; None takes both."""
    if tiles == 0 or all(last is None for last in kind):
        return tiles
    if len(kind) == 1:
        return floor_div(tiles, counts[0]) if kind[0] else least(tiles, counts[0] - 1)
    slab = product(counts[1:])
    slabs = floor_div(tiles, slab)
    in_slab = _among_all(counts[1:], kind[1:])
    rest = _among_first(modulo(tiles, slab), counts[1:], kind[1:])
    if kind[0] is None:
        return slabs * in_slab + rest
    earlier, rest_is_earlier = least(slabs, counts[0] - 1), below(slabs, counts[0] - 1)
    if kind[0]:
        return (slabs - earlier) * in_slab + (1 - rest_is_earlier) * rest
    return earlier * in_slab + rest_is_earlier * rest


def _meter(body: code.Body, scope: Scope, fresh: Callable[[], Meter]) -> Meter:
    meter = fresh()
    for instruction in body:
        if isinstance(instruction, code.Loop):
            for index, times in _turns(instruction, most(scope(instruction.count), 0)):
                meter.repeat(_meter(instruction.body, scope.with_({instruction.index: index}), fresh), times)
        elif isinstance(instruction, code.Let):
            scope = scope.with_({instruction.symbol: scope(instruction.value)})
        elif isinstance(instruction, code.If):
            holds = product(below(-1, scope(condition)) for condition in instruction.conditions)
            meter.repeat(_meter(instruction.body, scope, fresh), holds)
            meter.repeat(_meter(instruction.otherwise, scope, fresh), 1 - holds)
        else:
            meter.add(instruction, scope)
    return meter


def _turns(loop: code.Loop, count: Number) -> list[tuple[Number, Number]]:
    """Indices that stand for all of the loop's, with how many each stands for."""
    if loop.index not in _leaves(loop.body):
        return [(0, count)]
    tests = [x for x in code.walk(loop.body) if isinstance(x, code.If) and _leaves((x,))]
    if any(loop.index in leaves(condition) for test in tests for condition in test.conditions):
        return [(0, below(1, count)), (1, most(count - 2, 0)), (count - 1, least(count, 1))]
    return [(0, most(count - 1, 0)), (count - 1, least(count, 1))]


def _leaves(body: code.Body) -> set[Var]:
    """The variables that its cost may depend on."""
    sizes: list[Size] = []
    for instruction in code.walk(body):
        if isinstance(instruction, code.Loop):
            sizes.append(instruction.count)
        elif isinstance(instruction, code.If) and any(inner.pipe for inner in code.walk([instruction])):
            sizes += instruction.conditions
        for view in (*instruction.reads, *instruction.writes):
            sizes += (*view.shape, *view.strides)
    found = {var for size in sizes for var in leaves(size)}
    for let in reversed([x for x in code.walk(body) if isinstance(x, code.Let)]):
        found |= leaves(let.value) if let.symbol in found else set()
    return found
