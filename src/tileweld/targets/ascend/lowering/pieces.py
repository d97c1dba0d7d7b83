"""Lowers a stage of sweeps for a cube core's helpers. Each has a share of the tile, and takes that in pieces."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce

from ....ir import values
from ....ir.nests import volume
from ....ir.sizes import Axis, Size, ceil_div, maximum, minimum, round_up, substitute
from ....ir.tile import Contract, Phase, Sweep
from ....ir.values import Buffer, Load, Role, Value
from ..code import HELPER, Tensor, per_block
from .blocks import is_one_index
from .emitter import Emitter
from .sweeps import Sweeps, narrowed
from .tiles import F32


def in_pieces(out: Emitter, phase: Phase, sweeps: Sequence[Sweep], helpers: int, chunk: int) -> list[Tensor]:
    """A piece has about `chunk` elements, or one row. Gives the tensors that hold whole rows."""
    tiled, loops = {loop.axis for loop in phase.loops}, [loop for loop in phase.loops if not is_one_index(loop)]
    columns = {x.columns for x in phase.body if isinstance(x, Contract)}
    shared = max(loops, key=lambda loop: (loop.axis not in columns, loop.position), default=None)
    inside = reduce(maximum, [1, *(phase.most(volume(set(sweep.axes) - tiled)) for sweep in sweeps)])
    padding = per_block(F32)
    lengths: dict[Axis, Size] = {}
    for loop in reversed(loops):
        most = minimum(loop.size, loop.extent)
        room = chunk // (inside if inside == 1 else round_up(inside, 1 if lengths else padding))
        lengths[loop.axis] = length = maximum(minimum(ceil_div(most, helpers) if loop is shared else most, room), 1)
        inside = round_up(length, padding) if inside == 1 else inside * length
    within: dict[Axis, Size] = dict.fromkeys(tiled, 0)
    whole, pieces = dict(within), dict[Axis, Axis]()
    with ExitStack() as stack:
        if not shared:
            stack.enter_context(out.loop(1 - HELPER))
        for loop in loops:
            first: Size = 0
            count, length = loop.axis.extent, lengths[loop.axis]
            if loop is shared and helpers > 1:
                first = HELPER * ceil_div(count, 2)
                count = (count + 1 - HELPER) // 2
            start = stack.enter_context(out.loop(ceil_div(count, length))) * length
            within[loop.axis] = pieces[loop.axis] = piece = Axis(f"{loop.axis.name}_", minimum(length, count - start))
            whole[loop.axis] = first + start + piece

        def mapping(buffer: Buffer) -> dict[Axis, Size]:
            return within if buffer.role is Role.SCRATCH else whole

        def rule(value: Value) -> Value:
            new = values.reindexed(value, whole)
            if isinstance(value, Load) and isinstance(new, Load):
                return values.relocated(new, new.buffer, substitute(value.offset, mapping(new.buffer)))
            return new

        lowering = Sweeps(out, phase, chunk, {piece: lengths[axis] for axis, piece in pieces.items()})
        for sweep in sweeps:
            sweep = sweep.rewritten(partial(narrowed, phase)).rewritten(rule)
            stores = tuple(replace(s, offset=substitute(s.offset, mapping(s.buffer))) for s in sweep.stores)
            axes = tuple(pieces.get(axis, axis) for axis in sweep.axes if axis in pieces or axis not in tiled)
            lowering.lower(Sweep(axes, stores, sweep.reduced))
    return lowering.scratch.reserved
