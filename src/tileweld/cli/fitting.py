"""Moves made-up sizes as little as it takes to satisfy a model's guards."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np

from ..ir.graph import Call, Graph, Guard, If
from ..ir.sizes import Atom, Extreme, Size, Symbol, symbols, terms_of

Shapes = Mapping[str, tuple[int, ...]]
Free = Mapping[tuple[str, int], str]  # the name of each size that may change, by its input and axis

_CANDIDATES = np.arange(4097)  # a larger size is found only where a guard is a plain sum
_MOST_STEPS = 64
_EXTREMES = {"min": np.minimum, "max": np.maximum}
_SHORT = (4, 1)  # for a small table of positions, whose length no guard tells


def fitting(graph: Graph, shapes: Shapes, free: Free) -> Iterator[Shapes]:
    """Shapes near these that pass the guards, the nearest first. Only a run can tell which branches count."""
    places = {
        size: (parameter.name, axis)
        for parameter in graph.parameters
        if len(shapes.get(parameter.name, ())) == len(parameter.dims)
        for axis, size in enumerate(parameter.dims)
        if isinstance(size, Symbol)
    }
    names = {size: free[place] for size, place in places.items() if place in free}
    start = {size: shapes[name][axis] for size, (name, axis) in places.items()}
    bounds = [Guard(a, "<=", b, "") for size in names for a, b in ((size.low, size), (size, size.high))]
    for most in (None, *_SHORT):
        first = start | {size: min(start[size], most) for size in names if most}
        for side in (0, 1, None):
            every = {(g.left, g.relation, g.right): g for g in (*bounds, *_guards(graph, side))}.values()
            guards = [g for g in every if places.keys() >= {*symbols(g.left), *symbols(g.right)}]
            if values := _solve(guards, first, names) or _solve([g for g in guards if not g.guess], first, names):
                moved = {places[size]: value for size, value in values.items()}
                yield {name: tuple(moved.get((name, a), n) for a, n in enumerate(x)) for name, x in shapes.items()}


def _guards(graph: Graph, side: int | None) -> Iterator[Guard]:
    """With those of its loops and of that side of every branch, or with no side only its own."""
    yield from graph.guards
    if side is not None:
        for call in (node for node in graph.nodes if isinstance(node, Call)):
            for child in [call.children[side]] if isinstance(call, If) else call.children:
                yield from _guards(child, side)


def _solve(
    guards: Sequence[Guard], first: Mapping[Symbol, int], names: Mapping[Symbol, str]
) -> dict[Symbol, int] | None:
    """Mends the first guard that fails, again and again, each time by the move that leaves the fewest failing."""
    values, seen = dict(first), {tuple(first.values())}
    for _ in range(_MOST_STEPS):
        known: dict[Any, Any] = dict(values)
        if (failing := next((guard for guard in guards if not _holds(guard, known)), None)) is None:
            return values
        options = []
        for rank, move in enumerate(_moves(failing, names)):
            old, gap = values[move[0]], _value(failing.left, known) - _value(failing.right, known)
            tried = np.append(_CANDIDATES, [max(old - gap, 0), max(old + gap, 0)] if abs(gap) < 2**31 else [old])
            moved: dict[Any, Any] = values | dict.fromkeys(move, tried)
            failures = sum((~_holds(guard, moved) for guard in guards), np.zeros_like(tried))
            distance = np.abs(np.log((tried + 0.01) / (old + 0.01)))
            order = np.lexsort((distance, failures))
            for n in order[np.broadcast_to(_holds(failing, moved), tried.shape)[order]][:2]:
                new = values | dict.fromkeys(move, int(tried[n]))
                if tuple(new.values()) not in seen:
                    options.append(((failures[n], tried[n] == 0, rank, distance[n]), new))
        if not options:
            break
        values = min(options, key=lambda option: option[0])[1]
        seen.add(tuple(values.values()))
    return None


def _moves(guard: Guard, names: Mapping[Symbol, str]) -> list[list[Symbol]]:
    """Sets of sizes to give one value, the most natural first."""
    own = [size for size in (*symbols(guard.left), *symbols(guard.right)) if size in names]
    # A name such as "total" or "past + 1" follows from the others.
    labels = sorted(dict.fromkeys(names[x] for x in own), key=lambda name: name.isidentifier() and "total" not in name)
    singles, pairs = [(label,) for label in labels], list(combinations(labels[:6], 2))
    is_product = any(len(monomial) > 1 for side in (guard.left, guard.right) for monomial in terms_of(side))
    groups = pairs + singles if is_product else singles + pairs  # an image stays square
    return [[size for size, name in names.items() if name in group] for group in groups] + [[size] for size in own]


def _holds(guard: Guard, known: dict[Atom, Any]) -> Any:
    compare = np.equal if guard.relation == "==" else np.less_equal
    with np.errstate(all="ignore"):
        return compare(_value(guard.left, known), _value(guard.right, known))


def _value(size: Size, known: dict[Atom, Any]) -> Any:
    """Symbols may have arrays of values. `known` gains the atoms on the way. Floats overflow with no error."""

    def of(atom: Atom) -> Any:
        if atom not in known:
            a, b = (_value(part, known) for part in atom.parts)
            known[atom] = _EXTREMES[atom.pick](a, b) if isinstance(atom, Extreme) else np.floor_divide(a, b)
        return known[atom]

    return sum(reduce(np.multiply, map(of, monomial), float(c)) for monomial, c in terms_of(size).items())
