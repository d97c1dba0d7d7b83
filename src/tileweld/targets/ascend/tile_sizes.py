"""Chooses tiles by capacity alone: as large as the unified buffer allows, whatever they cost."""

from __future__ import annotations

from dataclasses import replace

from ...errors import UnsupportedError
from ...ir.sizes import interval
from ...ir.tile import Phase
from .facts import UNIFIED_BUFFER_BYTES
from .hivm import Tiles, print_phase

_LEAST_CHUNK = 16  # a whole block of the narrowest type


def choose_tiles(phase: Phase, capacity: int = UNIFIED_BUFFER_BYTES) -> Tiles:
    """Untiled axes stay whole if they can, since chunks cost a loop and rule out scratch along them."""

    def need(tiles: Tiles) -> int:
        return print_phase("trial", phase, tiles).unified_buffer_bytes

    tiles = Tiles((1,) * len(phase.loops))
    tiled = {loop.axis for loop in phase.loops}
    lengths = {int(interval(axis.extent)[1]) for step in phase.steps for axis in step.axes if axis not in tiled}
    # Only as many axes go into chunks as have to, the longest first.
    chunks = iter(sorted({*lengths, _LEAST_CHUNK}, reverse=True)[1:])
    while (least := need(tiles)) > capacity:
        if (chunk := next(chunks, None)) is None:
            raise UnsupportedError(
                f"a kernel's smallest tile takes {least} bytes, and the Ascend's unified buffer has {capacity}. "
                "Compile this model without fusion, or for the CPU."
            )
        tiles = replace(tiles, chunk=chunk)
    grown = None
    while grown != tiles:
        grown = tiles
        for loop in reversed(phase.loops):
            units = tuple(n * 2 if position == loop.position else n for position, n in enumerate(tiles.units))
            covered = tiles.units[loop.position] * loop.align >= interval(loop.extent)[1]
            if not covered and need(larger := replace(tiles, units=units)) <= capacity:
                tiles = larger
        if tiles.chunk and need(larger := replace(tiles, chunk=tiles.chunk * 2)) <= capacity:
            tiles = larger
    return tiles
