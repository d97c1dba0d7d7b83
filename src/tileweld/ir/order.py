"""The order in which to visit a graph that has no cycles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def needs_first(roots: Iterable[_T], needs: Callable[[_T], Sequence[_T]]) -> list[_T]:
    """Everything under the roots, once, each after what it needs. It does not recurse, as chains can be long."""
    done: dict[_T, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            done[item] = None
        elif item not in done:
            stack.append((item, True))
            stack.extend((other, False) for other in reversed(needs(item)))
    return list(done)
