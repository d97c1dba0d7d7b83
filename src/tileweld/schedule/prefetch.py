"""Keeps memory busy while a tile is worked on in the cache, by asking for the next tile's input meanwhile."""

from __future__ import annotations

from dataclasses import replace

from ..ir.sizes import Size, constant_term, leaves, stride, substitute
from ..ir.tile import Contract, Sweep, TileLoop
from ..ir.values import Buffer, Role


def with_prefetches(steps: list[Sweep | Contract], loops: tuple[TileLoop, ...]) -> list[Sweep | Contract]:
    """The requests go in the busiest later sweep over the same elements, which spreads them evenly through it."""
    sweeps = [step for step in steps if isinstance(step, Sweep)]
    if not loops or len(sweeps) < len(steps):
        return steps
    tile = loops[-1].number
    seen: set[tuple[Buffer, Size]] = set()
    wanted: dict[int, list[tuple[Buffer, Size]]] = {}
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
                host = max(later, key=lambda n: sum(value.cost for value in sweeps[n].values))
                wanted.setdefault(host, []).append((load.buffer, substitute(offset, {tile: tile + 1})))
            seen.add((load.buffer, offset))
    return [replace(sweep, prefetches=tuple(wanted.get(position, ()))) for position, sweep in enumerate(sweeps)]


def _alike(a: Sweep, b: Sweep) -> bool:
    return set(a.axes) == set(b.axes) and a.lane == b.lane
