"""Makes equal things one object, so that they hash and compare by identity, which costs no Python call."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

_T = TypeVar("_T")

# A WeakValueDictionary would take three times as long, and its `setdefault` is not atomic.
_alive: dict[Hashable, weakref.ref[Any]] = {}
_lock = threading.RLock()  # two threads that make the same thing must end up with one


def interned(make: Callable[..., _T], *fields: Hashable) -> _T:
    """`make(*fields)`, or the result of an equal call if that is still alive."""
    key = make, fields
    with _lock:
        known = _alive.get(key)
        found: _T | None = known() if known else None
        if found is None:
            found = make(*fields)
            _alive[key] = weakref.ref(found, partial(_forget, key))
    return found


def _forget(key: Hashable, dead: weakref.ref[Any]) -> None:
    with _lock:
        if _alive.get(key) is dead:
            del _alive[key]


if not TYPE_CHECKING:  # the cache would hide its signature
    interned = lru_cache(maxsize=1 << 15)(interned)  # the recent ones stay alive, and are found sooner


def _renew_lock() -> None:
    """A thread that held it is gone in a child."""
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
