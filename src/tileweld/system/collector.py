"""Keeps Python's garbage collector out of the way of a compile."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_SELDOM = 2_000_000  # objects that may pile up between garbage collections; more than most compiles keep


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Passes keep most of what they make, and looking through it for cycles takes a seventh of their time.

    So no cycle may hold a model's weights: they have to be freed before their packed copies are loaded.
    """
    usual = gc.get_threshold()
    if not 0 < usual[0] < _SELDOM:  # the program, or a compile in another thread, has seen to it
        yield
        return
    gc.set_threshold(_SELDOM)
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this makes everything old in one step, where a collection would visit it all
            gc.freeze()
            gc.unfreeze()
        gc.set_threshold(*usual)
