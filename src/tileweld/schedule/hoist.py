"""Computes once for each tile what a sweep would repeat for each of its rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..ir import values
from ..ir.graph import flat_index
from ..ir.sizes import Axis, Size, product, round_up, stride, substitute
from ..ir.tile import Store, Sweep
from ..ir.values import Buffer, Checked, Load, Role, Value

_WORTHWHILE_COST = 3  # above the load that takes its place
_STRIDED_COST = 4


def hoist(sweep: Sweep, most: Mapping[Any, Size], row: int, prefix: str) -> list[Sweep]:
    """`most` bounds the tiled axes, and any symbol in the extents of others that changes as the phase runs.

    Values that do not vary along the lanes need none of this: they stay in a register through the row.
    """
    lane = sweep.lane
    if lane is None:
        return [sweep]
    whole = set(sweep.axes)
    operands = [x for value in sweep.values if value.axes >= whole for x in value.inputs]
    partial = [x for x in dict.fromkeys(operands) if lane in x.axes and x.axes < whole]
    groups: dict[tuple[Axis, ...], list[Store]] = {}
    replacements: dict[Value, Value] = {}
    for value in partial:
        if not isinstance(value, Checked) and _cost(value, lane) >= _WORTHWHILE_COST:
            axes = (*(axis for axis in sweep.axes if axis in value.axes and axis != lane), lane)
            shape: list[Size] = [most.get(axis) or substitute(axis.extent, most) for axis in axes]
            shape[-1] = round_up(shape[-1], row)
            buffer = Buffer(f"{prefix}{len(replacements)}", value.dtype, product(shape), Role.SCRATCH)
            groups.setdefault(axes, []).append(Store(buffer, flat_index(axes, shape), value, padded=True))
            replacements[value] = values.load(buffer, flat_index(axes, shape))
    if not replacements:
        return [sweep]
    new = values.replaced((store.value for store in sweep.stores), replacements)
    rest = replace(sweep, stores=tuple(replace(store, value=x) for store, x in zip(sweep.stores, new, strict=True)))
    return [*(Sweep(axes, tuple(stores), lane=lane, when=sweep.when) for axes, stores in groups.items()), rest]


def _cost(root: Value, lane: Axis) -> float:
    def own(value: Value) -> float:
        if isinstance(value, Load):
            return 0.5 if stride(value.offset, lane) in (0, 1) and not value.via else _STRIDED_COST
        return value.cost

    return sum(own(value) for value in values.walk([root]) if lane in value.axes)
