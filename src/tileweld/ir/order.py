"""Topological order, found without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def needs_first(roots: Iterable[_T], needs: Callable[[_T], Sequence[_T]]) -> list[_T]:
    """Everything under the roots, once, each after what it needs. It does not recurse, as chains can be long."""
    done: dict[_T, None] = {}
    path: list[_T] = []
    pending = [iter(roots)]  # the roots, then the needs of each item on the path
    while True:
        for item in pending[-1]:
            if item not in done:
                if needed := needs(item):
                    path.append(item)
                    pending.append(iter(needed))
                    break
                done[item] = None
        else:
            if not path:
                return list(done)
            done[path.pop()] = None
            pending.pop()
