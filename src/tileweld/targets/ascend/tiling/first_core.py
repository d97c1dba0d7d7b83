"""The cycles of a phase's first core, as formulas. That core has the most tiles, and the fewest tails among them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ....ir.sizes import Size, Var, leaves
from .. import code
from .costs import Meter
from .formulas import Number, Scope, below, floor_div, least, most, product

_MOST_TAILS = 3  # loops whose last tile is costed apart; each doubles the formulas


def first_core(function: code.Function, scope: Scope, counts: Sequence[Number], tiles: Number, cores: Number) -> Meter:
    """The core runs `tiles` tiles. `scope` knows the phase's sizes and units, `counts` its tiles along each loop."""
    loops, matters = function.phase.loops, _leaves(function.body)
    # What the data would decide is taken to be 0, an index that is in range.
    binds = [x for x in code.walk(function.prologue + function.body) if isinstance(x, code.Bind)]
    scope = scope.with_({bind.symbol: 0 for bind in binds}).with_({code.TURN: 1})
    meter = _meter(function.prologue + function.epilogue, scope, cores)
    tailed = [x for x in loops if not x.divides and {x.grains, x.number} & matters][-_MOST_TAILS:]
    for kind in itertools.product(*((False, True) if loop in tailed else (None,) for loop in loops)):
        tile: dict[Var, Number] = {}
        for loop, count, last in zip(loops, counts, kind, strict=True):
            size, extent = scope(loop.size // loop.grain), scope(loop.extent // loop.grain)
            tile[loop.number] = count - 1 if last else 0
            tile[loop.grains] = extent - (count - 1) * size if last else least(size, extent)
        meter.repeat(_meter(function.body, scope.with_(tile), cores), _among_first(tiles, counts, kind))
    return meter


def _among_first(tiles: Number, counts: Sequence[Number], kind: Sequence[bool | None]) -> Number:
    """How many of the first tiles are last, or not last, along each loop as `kind` says; None takes both."""
    if all(last is None for last in kind):
        return tiles
    slab = product(counts[1:])
    slabs = floor_div(tiles, slab)
    in_slab = product(n if last is None else 1 if last else n - 1 for n, last in zip(counts[1:], kind[1:], strict=True))
    rest = _among_first(tiles - slabs * slab, counts[1:], kind[1:])
    if kind[0] is None:
        return slabs * in_slab + rest
    earlier, rest_is_earlier = least(slabs, counts[0] - 1), below(slabs, counts[0] - 1)
    if kind[0]:
        return (slabs - earlier) * in_slab + (1 - rest_is_earlier) * rest
    return earlier * in_slab + rest_is_earlier * rest


def _meter(body: code.Body, scope: Scope, cores: Number) -> Meter:
    meter = Meter(cores)
    for instruction in body:
        if isinstance(instruction, code.Loop):
            for index, times in _turns(instruction, most(scope(instruction.count), 0)):
                meter.repeat(_meter(instruction.body, scope.with_({instruction.index: index}), cores), times)
        elif isinstance(instruction, code.If):
            holds = product(below(-1, scope(condition)) for condition in instruction.conditions)
            meter.repeat(_meter(instruction.body, scope, cores), holds)
            meter.repeat(_meter(instruction.otherwise, scope, cores), 1 - holds)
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
    return {var for size in sizes for var in leaves(size)}
