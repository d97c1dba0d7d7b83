"""Takes several neighbouring rows of a sweep at once, where they share many loads, as the windows of an image do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from ...ir import values
from ...ir.build.quantised import BYTES
from ...ir.nests import volume
from ...ir.sizes import Axis, Size, constant_term, interval
from ...ir.tile import Sweep
from ...ir.values import Holds, Load, Value
from ...schedule.vectorize import at

_WORTHWHILE_LOADS = 8  # saved for each row; a 3 x 3 window of floats saves 9 at a stride of 2
_MOST_VALUES, _MOST_TAPS = 80, 32


class Neighbours(NamedTuple):
    sweep: Sweep
    conditions: list[Size]  # under which it is right


def repeated(sweep: Sweep, axis: Axis, count: int) -> Sweep:
    copies = [at(sweep, {axis: axis + step}) for step in range(count)]
    prefetches = dict.fromkeys(x for copy in copies for x in copy.prefetches)
    return replace(sweep, stores=tuple(x for copy in copies for x in copy.stores), prefetches=tuple(prefetches))


def neighbours(sweep: Sweep, axis: Axis, count: int) -> Neighbours | None:
    """The sweep for so many steps of the axis, if that saves enough loads. It still tests for padding around them."""
    taps = interval(volume(sweep.reduced))[1]
    if not sweep.lane or sweep.lane in sweep.reduced or taps > _MOST_TAPS or len(sweep.values) > _MOST_VALUES:
        return None
    if _loading(sweep) * taps < 2 * _WORTHWHILE_LOADS or any(x.via for x in sweep.loads):
        return None
    several = repeated(sweep, axis, count)
    assumed = _between(several.loads, {*sweep.reduced, sweep.lane})

    def inside(value: Value) -> Value:
        if isinstance(value, Holds):
            return values.holds(c for c in value.conditions if c not in assumed)
        if isinstance(value, Load):
            return values.remake(value, where=[c for c in value.where if c not in assumed])
        return value

    several = several.rewritten(inside)
    saves = (_loading(sweep) * count - _loading(several)) * taps >= _WORTHWHILE_LOADS * count
    return Neighbours(several, _tightest(assumed)) if saves else None


def _between(loads: Iterable[Load], inner: set[Axis]) -> dict[Size, None]:
    """The conditions in which loads of one place differ. They hold unless the rows lie across an image's edge."""
    places: dict[object, list[Load]] = defaultdict(list)
    for load in loads:
        places[load.buffer, load.offset].append(load)
    differing = (c for same in places.values() for x in same for c in x.where if any(c not in y.where for y in same))
    return dict.fromkeys(c for c in differing if inner.isdisjoint(values.holds([c]).axes))


def _loading(sweep: Sweep) -> int:
    """Bytes have to be widened too, in the pipes that multiply them."""
    return sum(3 if load.dtype in BYTES else 1 for load in sweep.loads)


def _tightest(conditions: Iterable[Size]) -> list[Size]:
    """Those that imply the rest."""
    ordered = sorted(conditions, key=constant_term, reverse=True)
    return list({condition - constant_term(condition): condition for condition in ordered}.values())
