"""Reading a tensor between its elements, at positions that are data. Element n lies at position n."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import Size, maximum
from .tensor import Tensor

_CUBIC_SLOPE = -0.75


class Tap(NamedTuple):
    """One of the elements that an interpolation reads along one axis."""

    element: Tensor  # its index, always in range
    weight: Tensor | None = None
    inside: Tensor | None = None  # where it is false, the element counts as 0


def taps(position: Tensor, extent: Size, mode: str, padding: str, corners: bool = False) -> list[Tap]:
    """The mode is "nearest", "linear" or "cubic". The padding is "zeros", "border" or "reflection".

    Reflection is about the outermost elements if `corners`, and otherwise about their outer edges.
    """
    last = position.wrap(position.builder.scalar(extent - 1, position.dtype))
    if padding == "border" and mode != "cubic":
        # Half a step outside, both taps are the edge. On the edge, its neighbour would be read with a weight of 0.
        position = (position < 0).select(-0.5, (position > last).select(last + 0.5, position))

    def tap(place: Tensor, weight: Tensor | None) -> Tap:
        if padding == "reflection":
            period = position.wrap(position.builder.scalar(maximum(2 * (extent - corners), 1), position.dtype))
            phase = place - period * (place / period).apply(ops.FLOOR)
            place = phase.at_most(period - phase - int(not corners))
        index = (place >= 0).select(place.at_most(last), 0)  # NaN is not at least 0
        small = isinstance(extent, int) and extent <= 2**24
        whole = index.cast(DType.I32 if small else DType.I64)
        return Tap(whole, weight, index.equals(place) if padding == "zeros" else None)

    if mode == "nearest":
        return [tap(position.apply(ops.RINT), None)]
    floor = position.apply(ops.FLOOR)
    part = position - floor
    if mode == "linear":
        return [tap(floor, 1 - part), tap(floor + 1, part)]
    weights = _far(1 + part), _near(part), _near(1 - part), _far(2 - part)
    return [tap(floor + step, weight) for step, weight in enumerate(weights, -1)]


def _near(distance: Tensor) -> Tensor:
    return ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1


def _far(distance: Tensor) -> Tensor:
    return _CUBIC_SLOPE * (distance - 1) * (distance - 2) * (distance - 2)


def terms(
    x: Tensor, shape: Sequence[Size], outer: Callable[..., Sequence[Size | Tensor]], axes: Sequence[Sequence[Tap]]
) -> Iterator[Tensor]:
    """Each element that is read, times its weight. `outer` indexes x's first axes, and the taps index the rest."""

    def term(chosen: Sequence[Tap]) -> Tensor:
        value = x.gather(shape, lambda *i: (*outer(*i), *(tap.element for tap in chosen)))
        if weights := [tap.weight for tap in chosen if tap.weight]:
            value *= reduce(operator.mul, weights)
        inside = [tap.inside for tap in chosen if tap.inside]
        return reduce(operator.and_, inside).select(value, 0) if inside else value

    return map(term, product(*axes))


def interpolate(
    x: Tensor, shape: Sequence[Size], outer: Callable[..., Sequence[Size | Tensor]], axes: Sequence[Sequence[Tap]]
) -> Tensor:
    return reduce(operator.add, terms(x, shape, outer, axes))
