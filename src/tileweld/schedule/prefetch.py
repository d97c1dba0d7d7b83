"""Asks for memory ahead of time, where the hardware would not: the next tile's, a transpose's, the next rows'."""

from __future__ import annotations

from dataclasses import replace

from ..ir.nests import typical
from ..ir.sizes import Size, constant_term, leaves, stride, substitute
from ..ir.tile import Statement, Sweep, TileLoop
from ..ir.values import Buffer, Role

ROW_BLOCK = 8  # a reduction down columns takes this many rows at a time
_AHEAD, _MOST_STREAMS = 2048, 16  # elements; accesses in a sweep


def with_prefetches(body: list[Statement], loops: tuple[TileLoop, ...]) -> list[Statement]:
    return [
        new
        for statement in _across_tiles(body, loops)
        for new in (_within(statement) if isinstance(statement, Sweep) else [statement])
    ]


def _within(sweep: Sweep) -> list[Sweep]:
    """For orders of access that the hardware cannot follow."""
    far = dict.fromkeys(
        (load.buffer, load.offset - constant_term(load.offset))
        for load in sweep.loads
        if load.buffer.role is Role.INPUT and not load.via and leaves(load.offset) >= set(sweep.axes)
    )
    if sweep.block:
        # A transpose takes a few bytes from each of many rows. A sweep before it asks for the rows one by one.
        far |= dict.fromkeys(
            (s.buffer, s.offset)
            for s in sweep.stores
            if s.buffer.role is Role.OUTPUT and sweep.lane and stride(s.offset, sweep.lane) != 1
        )
        ahead = []
        for buffer, offset in far:
            steps = {axis: abs(typical(stride(offset, axis) or 0)) for axis in sweep.axes}
            axes = sorted(steps, key=steps.__getitem__, reverse=True)
            if stride(offset, axes[-1]) == 1:
                ahead.append(Sweep(tuple(axes), (), lane=axes[-1], prefetches=((buffer, offset),), when=sweep.when))
        return [*ahead, sweep]
    rows = [axis for axis in sweep.axes if axis in sweep.reduced]
    if rows and sweep.lane not in sweep.reduced and typical(rows[-1].extent) > 2 * ROW_BLOCK:
        ahead_of_rows = tuple((buffer, substitute(offset, {rows[-1]: rows[-1] + ROW_BLOCK})) for buffer, offset in far)
        return [replace(sweep, prefetches=sweep.prefetches + ahead_of_rows)]
    return [sweep]


def _across_tiles(body: list[Statement], loops: tuple[TileLoop, ...]) -> list[Statement]:
    """The requests go in the busiest other sweep over the same elements, which spreads them evenly through it."""
    sweeps = [statement for statement in body if isinstance(statement, Sweep)]
    if not loops:
        return body
    if len(sweeps) < len(body):
        return [_along_rows(statement, loops[-1]) if isinstance(statement, Sweep) else statement for statement in body]
    tile = loops[-1].number
    seen: set[tuple[Buffer, Size]] = set()
    wanted: dict[int, list[tuple[Buffer, Size]]] = {}

    def busiest(positions: list[int]) -> int:
        return max(positions, key=lambda n: sum(value.cost for value in sweeps[n].values))

    for position, sweep in enumerate(sweeps):
        later = [n for n in range(position + 1, len(sweeps)) if _alike(sweep, sweeps[n])]
        for load in sweep.loads:
            offset = load.offset - constant_term(load.offset)
            streams = sweep.lane and stride(offset, sweep.lane) == 1 and leaves(offset) >= {tile, *sweep.axes}
            if (
                later
                and streams
                and load.buffer.role is Role.INPUT
                and not load.via
                and (load.buffer, offset) not in seen
            ):
                wanted.setdefault(busiest(later), []).append((load.buffer, substitute(offset, {tile: tile + 1})))
            seen.add((load.buffer, offset))
        # A store has to read its line first, unless it is streamed.
        earlier = [n for n in range(position) if _alike(sweep, sweeps[n])]
        for store in sweep.stores:
            if (
                earlier
                and store.buffer.role is Role.OUTPUT
                and sweep.lane
                and not store.reduction
                and stride(store.offset, sweep.lane) == 1
            ):
                wanted.setdefault(busiest(earlier), []).append((store.buffer, store.offset))
    return [replace(sweep, prefetches=tuple(wanted.get(position, ()))) for position, sweep in enumerate(sweeps)]


def _along_rows(sweep: Sweep, rows: TileLoop) -> Sweep:
    """The hardware loses track of rows that are taken in turns, or a few at a time between matmuls."""
    if sweep.lane in (None, rows.axis) or sweep.block or sweep.reduced:
        return sweep
    accesses = [
        *((x.buffer, x.offset) for x in sweep.loads if not x.via),
        *((x.buffer, x.offset) for x in sweep.stores),
    ]
    steps = [axis for axis in sweep.axes if axis != sweep.lane]
    wanted = dict.fromkeys(
        (buffer, offset + _AHEAD)
        for buffer, offset in accesses
        if buffer.role is not Role.SCRATCH and rows.axis in leaves(offset) and stride(offset, sweep.lane) == 1
        # A window's other taps follow in the tracks of its foremost ones.
        if not any((step := stride(offset, axis)) and (buffer, offset + step) in accesses for axis in steps)
    )
    return replace(sweep, prefetches=tuple(wanted)) if len(wanted) <= _MOST_STREAMS else sweep


def _alike(a: Sweep, b: Sweep) -> bool:
    return set(a.axes) == set(b.axes) and a.lane == b.lane
