"""Reductions of a tile, and running totals over its chunks."""

from __future__ import annotations

from collections.abc import Collection

from ....ir import ops
from ....ir.dtypes import DType
from ....ir.sizes import Axis, product
from .. import code
from ..code import Constant
from . import scalar
from .emitter import UNIT, Axes, Emitter, Operand, Tile, axes_of
from .indices import arranged
from .tiles import F32, I32, WIDE, assign, carrier, held, is_narrow, readable

_ON_NUMBERS = {ops.ANY: ops.MAXIMUM, ops.EVERY: ops.MINIMUM}


def identity(out: Emitter, reduction: ops.Reduction, dtype: DType, axes: Axes) -> Tile:
    total = out.tile(carrier(dtype), axes, "total")
    assign(out, total, Constant(dtype, reduction.identity(dtype)))
    return total


def accumulate(out: Emitter, reduction: ops.Reduction, total: Tile, part: Operand) -> None:
    if total.dtype in WIDE:
        scalar.reduce(out, reduction, held(out, part, total.dtype, total.axes), total)
    else:
        combine = _ON_NUMBERS.get(reduction, reduction).combine
        out(code.Binary(combine, total.view(), total.view(), held(out, part, total.dtype, total.axes).view()))


def reduce(out: Emitter, reduction: ops.Reduction, x: Operand, dtype: DType, axes: Collection[Axis]) -> Operand:
    """None of the axes is empty. Sums and products of short integers are left to be wrapped."""
    if not axes:
        return x
    reduction, word = _ON_NUMBERS.get(reduction, reduction), carrier(dtype)
    if word in WIDE and is_narrow(x) and reduction in (ops.MAXIMUM, ops.MINIMUM):
        word = I32
    tile = held(out, readable(out, x), word, out.ordered({*axes_of(x), *axes}))
    if word in WIDE:
        total = identity(out, reduction, word, out.ordered(set(tile.axes) - set(axes)))
        scalar.reduce(out, reduction, tile, total)
        return total
    for axis in [axis for axis in tile.axes if axis in axes]:  # outer ones first: whole rows combine at once
        kept = tuple(other for other in tile.axes if other != axis) or (UNIT,)
        if word is F32 and reduction in code.REDUCTIONS:
            if product(tile.tensor.shape) != out.padded(tile.axes):
                # Huawei's compiler sizes a reduction's workspace by the whole tensor that its source is a part of.
                part, tile = tile, out.tile(F32, tile.axes)
                assign(out, tile, part)
            total = out.tile(F32, kept)
            workspace = out.workspace(out.padded(tile.axes))
            out(code.Reduce(reduction, total.view(tile.axes), tile.view(), tile.axes.index(axis), workspace))
        else:
            rows_last = arranged(out, tile, (axis, *kept))
            total = identity(out, reduction, word, kept)
            with out.loops([axis]) as point:
                accumulate(out, reduction, total, rows_last.at(point))
        tile = total
    return tile
