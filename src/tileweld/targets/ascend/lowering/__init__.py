"""Lowers a phase of the tile IR to device code.

`sweeps` emits the instructions of one tile. `buffering` doubles the tensors of its copies, `allocate` gives every
tensor an address, and `synchronise` adds the flags and barriers that those addresses call for. Where there are
contractions, `stages` gives them to a cube core, whose code `products` emits, and `pieces` shares out the sweeps.
"""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING

from ....errors import UnsupportedError
from ....ir.dtypes import DType
from ....ir.sizes import Var, evaluate, symbols
from ....ir.tile import Contract, Phase, Sweep
from ....ir.tiling import TiledPhase
from ....ir.values import Map
from .. import code
from . import allocate, products
from .buffering import overlapped
from .emitter import Emitter
from .pieces import in_pieces
from .stages import Stages, in_stages
from .sweeps import Sweeps
from .synchronise import synchronised

if TYPE_CHECKING:
    from ..chips import Chip

_RESERVE = 8192  # bytes that Compare, Select and Gather want left free
_SPARE = 256  # bytes that the host holds back
_LONGEST_CHUNK, _SHORTEST_CHUNK = 16384, 32  # elements
_LARGE_FACTOR = 1024  # a cube core's helpers take any tile, in pieces
_SAMPLES = (1, 9, 100, 2**20)  # of a symbolic size; chunks of one axis grow as those of another shrink


def lower_phase(tiled: TiledPhase, chip: Chip) -> code.Function:
    """Long untiled axes go in chunks, as large as leave room for the smallest tile.

    Whole rows in scratch can overflow the unified buffer all the same. Their kernel then has another schedule.
    """
    phase = tiled.phase
    _refuse_float64(phase)
    stages = in_stages(phase) if any(isinstance(x, Contract) for x in phase.body) else None
    before, after = stages.around(cube=False) if stages else ((), ())
    chunk = _LONGEST_CHUNK
    while chunk > _SHORTEST_CHUNK and 3 * 4 * chunk > chip.ub_bytes:  # a float's three buffers at the least
        chunk //= 2
    while True:
        out = Emitter(chip.ub_bytes)
        rows = _tile(out, phase, stages, chip, chunk)
        body = overlapped(tuple(out.body), rows, {*phase.sizes, *(loop.factor for loop in phase.loops)})
        slots = allocate.slots(body)
        reserve = _RESERVE * any(isinstance(x, code.Compare | code.Select | code.Gather) for x in code.walk(body))
        excess = _need(phase, slots, rows, chip.ub_bytes, _LARGE_FACTOR if stages else 1) / max(
            chip.ub_bytes - reserve - _SPARE, 1
        )
        if excess <= 1 or chunk == _SHORTEST_CHUNK:
            addresses, end = allocate.addresses(slots)
            body = synchronised(body, slots)
            ((at, tiles),) = ((at, x) for at, x in enumerate(body) if isinstance(x, code.Loop))
            prologue, epilogue, cube = (*body[:at], *before), (*body[at + 1 :], *after), None
            if stages:
                cube = products.mixed(phase, stages, chip)
            return code.Function(phase, addresses, end + reserve, prologue, tiles.body, epilogue, cube)
        chunk = max(chunk >> min(int(excess).bit_length(), 3), _SHORTEST_CHUNK)


def _tile(out: Emitter, phase: Phase, stages: Stages | None, chip: Chip, chunk: int) -> list[code.Tensor]:
    """Emits the vector code of one tile, and gives the tensors that hold whole rows."""
    if not stages:
        lowering = Sweeps(out, phase, chunk, {loop.axis: loop.size for loop in phase.loops})
        for sweep in phase.body:
            assert isinstance(sweep, Sweep)
            lowering.lower(sweep)
        return lowering.scratch.reserved
    rows = []
    with out.steps(phase.steps):
        for stage in (stage for stage in stages.stages if stage.sweeps):
            out.body += stage.before
            for when, sweeps in groupby(stage.sweeps, lambda sweep: sweep.when):
                with out.when(when):
                    rows += in_pieces(out, phase, [*sweeps], chip.helpers, chunk)
            out.body += stage.after
    return rows


def _refuse_float64(phase: Phase) -> None:
    sweeps = [statement for statement in phase.body if isinstance(statement, Sweep)]
    wide = [value for sweep in sweeps for value in sweep.values if value.dtype is DType.F64]
    if wide or any(buffer.dtype is DType.F64 for buffer in phase.buffers):
        op = next((value.op.name for value in reversed(wide) if isinstance(value, Map)), "a copy")
        raise UnsupportedError(
            f"{op} needs float64, which an Ascend chip does not have. Use float32, or compile this model for the CPU."
        )


def _need(phase: Phase, slots: list[list[code.Tensor]], rows: list[code.Tensor], capacity: int, factor: int) -> int:
    """Bytes for a tile of that factor. Shorter chunks do not help `rows`, so those count for half the capacity."""
    free = list(dict.fromkeys(s for slot in slots for t in slot for s in symbols(t.bytes) if s in phase.sizes))
    points = {
        tuple(n if symbol == one else other for symbol in free)
        for one in (*free, None)
        for n in _SAMPLES
        for other in (_SAMPLES[0], n, _SAMPLES[-1])
    }
    others = [{tensor.bytes * tensor.buffers for tensor in slot if tensor not in rows} for slot in slots]
    need = 0
    for point in points:
        sizes: dict[Var, int] = {loop.factor: factor for loop in phase.loops}
        sizes |= {symbol: max(min(n, symbol.high), symbol.low) for symbol, n in zip(free, point, strict=True)}
        kept = sum(evaluate(tensor.bytes, sizes.__getitem__) for tensor in rows)
        rest = sum(max((evaluate(size, sizes.__getitem__) for size in slot), default=0) for slot in others)
        need = max(need, rest + min(kept, capacity // 2))
    return need
