"""Chooses the axis that each sweep's vectors lie along, and unrolls the short axes beside it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from ..ir import values
from ..ir.nests import Nest, typical, volume
from ..ir.sizes import Axis, FloorDiv, Size, Symbol, atoms, stride, substitute
from ..ir.target import Target
from ..ir.tile import Store, Sweep, lane_stride
from ..ir.values import Buffer, Role
from .jam import DraftStatement, jam
from .merge_axes import SHORT, TINY

_MOST_UNROLLED_VALUES = 600  # in one sweep
_ROW_COST, _FOLD_COST, _TAIL_COST = 4, 16, 4  # in simple vector instructions
_MOST_TAPS = 8
_TYPICAL_ELEMENTS = 1 << 17
_TYPICAL_ROW = 200  # of a symbolic axis; short enough that a row's overheads count


@dataclass(frozen=True)
class Lanes:
    """How one phase lays its tiles out. With `across`, that tiled axis is the fastest in every scratch buffer."""

    target: Target
    outer: tuple[Axis, ...]
    across: Axis | None

    @property
    def layout(self) -> tuple[Axis, ...]:
        return tuple(sorted(self.outer, key=lambda axis: axis == self.across))

    @property
    def row(self) -> int:
        """What a row of scratch is padded to, in elements."""
        return max(self.target.lanes, self.target.line_bytes // 4)

    def step(self, buffer: Buffer, offset: Size, lane: Axis) -> Size | None:
        """From one lane's element to the next; None if that is not a known, even step."""
        step = lane_stride(offset, lane, self.target.lanes)
        if buffer.role is not Role.SCRATCH:
            return step
        if lane in self.outer:
            return 1 if lane == self.layout[-1] and (self.across or buffer.size == 1) and step == 0 else None
        return None if self.across and step != 0 else step

    def access_cost(self, sweep: Sweep, buffer: Buffer, offset: Size, lane: Axis) -> float:
        step = self.step(buffer, offset, lane)
        if step in (0, 1, -1):
            return 1 if step != -1 else 2
        beside = _unit_axis(sweep, offset)
        whole = beside is not None and (not sweep.reduced or typical(beside.extent) <= SHORT)
        transposes = self.target.shuffles and step is not None and (whole or step in (2, 3, 4))
        return 4 if transposes else 2 * self.target.lanes

    def cost(self, sweep: Sweep, lane: Axis) -> float:
        width = self.target.lanes
        varying = [value for value in sweep.values if lane in value.axes or lane in self.outer]
        body = sum(value.cost for value in varying) + len(sweep.stores) * bool(sweep.reduced)
        body += sum(self.access_cost(sweep, load.buffer, load.offset, lane) for load in sweep.loads)
        for store in sweep.stores:
            if not (store.reduction and lane in sweep.reduced):
                share = typical(volume(sweep.reduced)) if store.reduction else 1
                body += 1.5 * self.access_cost(sweep, store.buffer, store.offset, lane) / max(share, 1)
        length = _likely_length(lane, sweep)
        row = math.ceil(length / width) * body + _ROW_COST + _TAIL_COST * bool(length % width) * len(sweep.stores)
        if lane in sweep.reduced:
            row += _FOLD_COST * len(sweep.stores) * typical(lane.extent) / max(typical(volume(sweep.reduced)), 1)
        return row / max(length, 1) * typical(volume(sweep.axes))

    def best(self, sweep: Sweep) -> tuple[float, Axis | None]:
        return min(((self.cost(sweep, a), a) for a in reversed(sweep.axes)), key=lambda p: p[0], default=(0, None))


def vectorize(
    body: list[DraftStatement], outer: tuple[Axis, ...], target: Target, carried: Collection[Buffer] = ()
) -> tuple[list[DraftStatement], Lanes]:
    sweeps = [statement for statement in body if isinstance(statement, Sweep)]
    has_scratch = any(buffer.role is Role.SCRATCH for sweep in sweeps for buffer in sweep.written)
    choices = [None, *(reversed(outer) if has_scratch and len(sweeps) == len(body) else ())]
    for statement in body:
        # A matmul writes rows of adjacent columns, so what else its tile holds whole has to lie outside them.
        if isinstance(statement, Nest) and statement.columns[0] in outer and not set(statement.axes).issubset(outer):
            choices = [statement.columns[0]]
    lanes = min(
        (Lanes(target, outer, across) for across in choices),
        key=lambda candidate: sum(candidate.best(sweep)[0] for sweep in sweeps),
    )
    body = [_unrolled(replace(s, lane=lanes.best(s)[1]), lanes) if isinstance(s, Sweep) else s for s in body]
    return [_ordered(s, lanes) if isinstance(s, Sweep) else s for s in jam(body, carried)], lanes


def _likely_length(lane: Axis, sweep: Sweep) -> int:
    """The more that is known to stand beside a symbolic axis, the likelier it is to be a batch of one or two.

    A size with a division in it comes from a strided window, so is likely to be a side of an image.
    """
    if isinstance(lane.extent, int):
        return lane.extent
    beside = math.prod(axis.extent for axis in sweep.axes if isinstance(axis.extent, int))
    if isinstance(lane.extent, Symbol):
        beside *= typical(volume(a for a in sweep.axes if any(isinstance(x, FloorDiv) for x in atoms(a.extent))))
    return min(typical(lane.extent), _TYPICAL_ROW, max(_TYPICAL_ELEMENTS // beside, 2))


def _unit_axis(sweep: Sweep, offset: Size) -> Axis | None:
    return next((axis for axis in sweep.axes if stride(offset, axis) == 1), None)


def _far_offsets(sweep: Sweep) -> list[Size]:
    """Of the accesses outside scratch, stores first."""
    accesses = [*((s.buffer, s.offset) for s in sweep.stores), *((load.buffer, load.offset) for load in sweep.loads)]
    return [offset for buffer, offset in accesses if buffer.role is not Role.SCRATCH]


def _unrolled(sweep: Sweep, lanes: Lanes) -> Sweep:
    if sweep.lane is None or lanes.target.values_are_tiles:
        return sweep
    strided = [offset for offset in _far_offsets(sweep) if stride(offset, sweep.lane) not in (0, 1, -1)]
    contiguous = {_unit_axis(sweep, offset) for offset in strided}
    chosen: dict[Axis, range] = {}
    for axis in sorted(reversed(sweep.axes), key=lambda axis: axis not in contiguous):
        if isinstance(axis.extent, int) and axis != sweep.lane and axis not in lanes.outer:
            copies = axis.extent * math.prod(map(len, chosen.values()))
            fits = copies <= SHORT and copies * len(sweep.values) <= _MOST_UNROLLED_VALUES
            # A sum over taps is one chain of additions unless a row of them is added up apart.
            taps = axis.extent <= _MOST_TAPS and axis in sweep.reduced and sweep.lane not in sweep.reduced
            if fits and (axis.extent <= TINY or axis in contiguous or taps):
                chosen[axis] = range(axis.extent)
    if not chosen:
        return sweep
    reduced = tuple(axis for axis in sweep.reduced if axis not in chosen)
    parts: dict[tuple[int, Size], list[values.Value]] = {}
    chosen = dict(reversed(chosen.items()))
    for point in itertools.product(*chosen.values()):
        for number, store in enumerate(at(sweep, dict(zip(chosen, point, strict=True))).stores):
            parts.setdefault((number, store.offset), []).append(store.value)
    stores = []
    for (number, offset), terms in parts.items():
        store = sweep.stores[number]
        value = terms[0]
        if reduction := store.reduction:
            value = reduce(lambda a, b, op=reduction.combine: values.compute(op, a, b), terms)  # type: ignore[misc]
        stores.append(Store(store.buffer, offset, value, reduction if reduced else None))
    # The axes that are left get the names that a sweep over them alone has, so that the two can be jammed.
    inner = sorted(set(sweep.axes) - {*chosen, *lanes.outer}, key=lambda axis: axis.name)
    names = {axis: axis for axis in lanes.outer} | {a: Axis(f"j{n}", a.extent) for n, a in enumerate(inner)}
    axes = tuple(names[axis] for axis in sweep.axes if axis not in chosen)
    reduced = tuple(names[axis] for axis in reduced)
    return at(Sweep(axes, tuple(stores), reduced, names[sweep.lane], when=sweep.when), {**names})


def at(sweep: Sweep, mapping: Mapping[Any, Size]) -> Sweep:
    """With the mapping applied to its values and offsets, but not to its loops."""
    moved = sweep.rewritten(lambda value: values.reindexed(value, mapping))
    stores = tuple(replace(s, offset=substitute(s.offset, mapping)) for s in moved.stores)
    return replace(moved, stores=stores, prefetches=tuple((b, substitute(x, mapping)) for b, x in moved.prefetches))


def _ordered(sweep: Sweep, lanes: Lanes) -> Sweep:
    """Puts the loops in the order of the first access that has them all, and finds the axis to block."""
    offsets = _far_offsets(sweep)
    axes = [*lanes.layout, *sorted(set(sweep.axes) - set(lanes.outer), key=lambda axis: axis.name)]
    if (lead := next((offset for offset in offsets if all(stride(offset, a) for a in axes)), None)) is not None:
        axes.sort(key=lambda axis: -abs(typical(stride(lead, axis) or 0)))
    if lanes.target.values_are_tiles:  # an instruction takes a whole tile, in rows along the lanes
        axes.sort(key=lambda axis: axis == sweep.lane)
    block = None
    if sweep.lane and lanes.target.shuffles and not sweep.reduced and 5 * len(sweep.values) <= _MOST_UNROLLED_VALUES:
        strided = (offset for offset in offsets if stride(offset, sweep.lane) not in (0, 1, -1, None))
        block = next(filter(None, (_unit_axis(sweep, offset) for offset in strided)), None)
    return replace(sweep, axes=tuple(axes), block=block)
