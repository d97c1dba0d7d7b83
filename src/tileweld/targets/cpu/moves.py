"""Prints a sweep that only moves rows of narrow elements, as a convolution's windows are moved, in whole registers."""

from __future__ import annotations

import numpy as np

from ...ir import ops
from ...ir.dtypes import HALVES, DType
from ...ir.sizes import Size, stride, substitute
from ...ir.tile import Store
from ...ir.values import Holds, Literal, Load, Map, Role, Value
from ..c_text import integer
from .body import Body, all_hold, is_cast


def print_moves(body: Body) -> bool:
    """One row of each store, if all are such moves. Lane by lane, each element would be widened and narrowed again."""
    lane, moves = body.sweep.lane, [_move(store) for store in body.sweep.stores]
    if not lane or not moves or body.sweep.reduced:
        return False
    for store, move in zip(body.sweep.stores, moves, strict=True):
        if not move or [stride(x, lane) for x in (store.offset, *move[0].indices)] != [1, 1, *[0] * len(move[0].where)]:
            return False
    for store, (load, fill) in zip(body.sweep.stores, filter(None, moves), strict=True):
        to, source = (body.pointer(x.buffer.name, substitute(x.offset, {lane: 0})) for x in (store, load))
        size = integer(lane.extent * load.dtype.bytes)
        if where := body.undecided(load.where):
            word = np.full(4 // load.dtype.bytes, fill, load.dtype.numpy).view(np.uint32).item()
            body.out(
                f"if ({all_hold(where)}) tw_move({to}, {source}, {size});", f"else tw_fill({to}, {word}u, {size});"
            )
        else:
            body.out(f"tw_move({to}, {source}, {size});")
    return True


def _move(store: Store) -> tuple[Load, float] | None:
    """What it copies, and what it writes where that load's conditions fail."""
    value, dtype, fill = store.value, store.buffer.dtype, 0.0
    conditions: tuple[Size, ...] | None = None
    match value:
        case Map(op=ops.SELECT, inputs=(Holds(conditions=conditions), value, Literal(value=fill))):
            pass
    load = _narrowed(value)
    if not isinstance(load, Load) or load.via or load.dtype is not dtype or dtype.bytes >= 4 or dtype is DType.BOOL:
        return None
    # An output may be an input that is updated in place, which another store of the sweep still reads.
    is_padding = conditions is None or set(conditions) == set(load.where)
    return (load, fill) if is_padding and store.buffer.role is Role.SCRATCH else None


def _narrowed(value: Value) -> Value:
    return value.inputs[0] if is_cast(value) and value.dtype is DType.F32 and value.inputs[0].dtype in HALVES else value
