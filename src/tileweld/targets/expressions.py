"""Sizes as Python functions. A host evaluates the same few again and again, where `substitute` is too slow."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TypeAlias

from ..ir.sizes import Atom, Extreme, Named, Size, Symbol, Var, named_in, polynomial

Values: TypeAlias = dict[str, int]  # by each symbol's key, which hashes faster than the symbol
Evaluator: TypeAlias = Callable[[Values], tuple[int, ...]]


def values_of(pairs: Iterable[tuple[Symbol, int]]) -> Values:
    return {symbol.key: value for symbol, value in pairs}


def _factor(atom: Atom) -> str:
    if isinstance(atom, Var):
        return f"values[{atom.key!r}]"
    if isinstance(atom, Named):
        return atom.name
    a, b = (polynomial(part, _factor) for part in atom.parts)
    if isinstance(atom, Extreme):
        return f"{atom.pick}({a}, {b})"
    return f"(({a}) // {b})" if isinstance(atom.parts[1], int) else f"(({a}) // (({b}) or 1))"


@lru_cache(maxsize=1 << 14)
def evaluator(*sizes: Size) -> Evaluator:
    text = "".join(f"{polynomial(size, _factor)}, " for size in sizes)
    names = "".join(f"({size.name} := {polynomial(size.value, _factor)}), " for size in named_in(sizes))
    body = f"({names}({text}))[-1]" if names else f"({text})"
    function: Evaluator = eval(f"lambda values: {body}", {"__builtins__": {"min": min, "max": max}})
    return function


def value(size: Size, values: Values) -> int:
    return size if isinstance(size, int) else evaluator(size)(values)[0]
