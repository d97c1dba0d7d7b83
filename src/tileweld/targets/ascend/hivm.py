"""Prints a phase as a function in HIVM, the tile-level MLIR dialect of Huawei's compiler.

We choose the tiles and their cores. That compiler assigns addresses, pads rows, double-buffers and synchronises the
pipes. The tests have it lower this text as far as calls into its device library. Nothing has run on a device.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...errors import TileweldError
from ...ir.sizes import Size, Symbol, ceil_div, product
from ...ir.tile import Contract, Phase, TileLoop
from .facts import VECTOR_CORES
from .mlir_text import Writer, unsupported
from .sweeps import SweepPrinter
from .unified_buffer import Extent, UnifiedBuffer, global_type


@dataclass(frozen=True)
class Tiles:
    """They are fixed in the text, because HIVM's buffers have static bounds."""

    units: tuple[int, ...]  # for each tile loop, the tile size over its alignment
    chunk: int | None = None  # the most elements of an untiled axis that a sweep takes at a time; None for all


@dataclass(frozen=True)
class Function:
    """It takes the phase's buffers, then its sizes. Every core runs it."""

    text: str
    unified_buffer_bytes: int  # an estimate, from above


def print_phase(name: str, phase: Phase, tiles: Tiles, cores: int = VECTOR_CORES) -> Function:
    """Tiles that overflow the unified buffer are printed too. `choose_tiles` finds some that do not."""
    if len(tiles.units) != len(phase.loops) or min(*tiles.units, cores, 1 if tiles.chunk is None else tiles.chunk) < 1:
        raise TileweldError(f"{tiles} on {cores} cores does not suit {len(phase.loops)} loops. Give positive sizes.")
    out = Writer()
    ub = UnifiedBuffer(out)
    buffers = [f"%{buffer}: {global_type(buffer)}" for buffer in phase.buffers]
    parameters = ", ".join([*buffers, *(f"%{size}: index" for size in phase.sizes)])
    attributes = "{hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>}"
    with out.region(f"func.func @{name}({parameters}) attributes {attributes}"):
        for symbol in phase.sizes:
            out.bind(symbol, f"%{symbol}")
        for loop, units in zip(phase.loops, tiles.units, strict=True):
            out.bind(loop.units, out.index(units))
        core, tile = Symbol("core"), Symbol("tile")
        block = out.define("hivm.hir.get_block_idx -> i64", "block")
        out.bind(core, out.define(f"arith.index_cast {block} : i64 to index", "core"))
        sizes = [units * loop.align for loop, units in zip(phase.loops, tiles.units, strict=True)]
        counts = [ceil_div(loop.extent, size) for loop, size in zip(phase.loops, sizes, strict=True)]
        with out.loop(tile, core, product(counts), cores):
            rest: Size = tile
            for loop, size, count in reversed(list(zip(phase.loops, sizes, counts, strict=True))):
                out.bind(loop.number, out.index(rest % count if loop.position else rest))
                ub.extents[loop.axis] = _valid_extent(out, loop, size)
                rest //= count
            sweeps = SweepPrinter(ub, tiles.chunk)
            for step in phase.steps:
                if isinstance(step, Contract):
                    unsupported("a matrix product")
                sweeps.print(step)
        out("return")
    return Function(str(out), ub.bytes)


def _valid_extent(out: Writer, loop: TileLoop, size: int) -> Extent:
    if isinstance(loop.extent, int) and (loop.extent <= size or loop.extent % size == 0):
        return Extent(min(loop.extent, size))
    return Extent(size, out.at_most(loop.extent - loop.number * size, size))
