"""Casts a tile to another type, or broadcasts it along more axes."""

from __future__ import annotations

from ....ir import ops
from ....ir.dtypes import HALVES, DType
from ....ir.sizes import Axis
from .. import code
from ..code import Constant, Scalar
from . import scalar
from .emitter import UNIT, Axes, Emitter, Operand, Tile, axes_of

F16, F32, I32, I64, MASK = DType.F16, DType.F32, DType.I32, DType.I64, DType.BOOL
BYTES = frozenset({DType.I8, DType.U8})
SHORT = BYTES | {DType.I16, DType.U16}
WIDE = frozenset({DType.I64, DType.U32, DType.U64})  # only the scalar pipe computes in these
_NO_CASTS = frozenset({DType.U16, DType.U32, DType.U64})


def carrier(dtype: DType) -> DType:
    """The type in which elements of this one are computed and kept."""
    return F32 if dtype in HALVES or dtype is DType.BOOL else I32 if dtype in SHORT else dtype


def is_narrow(x: Operand) -> bool:
    """Whether integers are known to fit I32."""
    return I32.lowest <= x.value <= I32.highest if isinstance(x, Constant) else x.dtype not in WIDE


def held(out: Emitter, x: Operand, dtype: DType, axes: Axes) -> Tile:
    """As a tile of that type, or a mask for BOOL, over just those axes."""
    if isinstance(x, Tile) and x.axes == axes:
        return converted(out, x, dtype)
    key = (repr(x) if isinstance(x, Constant) else x, dtype, axes)  # -0.0 equals 0.0
    if key not in out.known:
        word = dtype if dtype in code.WORDS else F16 if dtype in BYTES else carrier(dtype)
        if dtype in WIDE and is_narrow(x):
            word = I32
        if word in WIDE:
            spread = scalar.apply(out, ops.CAST, [(readable(out, x), word)], word, axes)
        elif isinstance(x, Tile) and axes_of(x):
            spread = _broadcast(out, converted(out, x, word), axes)
        else:
            word = F32 if word is F16 and not isinstance(x, Constant) else word
            spread = out.tile(word, axes)
            out(code.Fill(spread.view(), as_scalar(out, x, word)))
        out.known[key] = converted(out, spread, dtype)
    tile: Tile = out.known[key]
    return tile


def as_scalar(out: Emitter, x: Operand, dtype: DType) -> Scalar:
    """`x` has no axes."""
    if not isinstance(x, Tile):
        return scalar.converted(out, x, dtype)
    if (x, dtype) not in out.known:
        out.known[x, dtype] = scalar.read(out, readable(out, x), {}, dtype)
    value: Scalar = out.known[x, dtype]
    return value


def readable(out: Emitter, x: Operand) -> Operand:
    """In a type that the scalar pipe can convert."""
    return converted(out, x, F32) if isinstance(x, Tile) and x.dtype in (MASK, *HALVES) else x


def converted(out: Emitter, x: Tile, dtype: DType) -> Tile:
    """Rounds to nearest if the type is a float's that is not exact. To a mask, it tests for nonzero."""
    if x.dtype is dtype:
        return x
    if (x, dtype, x.axes) not in out.known:
        out.known[x, dtype, x.axes] = converted(out, _one_step(out, x, dtype), dtype)
    tile: Tile = out.known[x, dtype, x.axes]
    return tile


def _one_step(out: Emitter, x: Tile, goal: DType) -> Tile:
    if x.dtype is MASK:
        result = out.tile(F16 if goal in BYTES else I32 if goal in (I32, DType.I64) else F32, x.axes)
        ones = held(out, Constant(result.dtype, 1), result.dtype, x.axes)
        out(code.Select(result.view(), x.view(), ones.view(), Constant(result.dtype, 0)))
        return result
    if goal is MASK and x.dtype in code.REALS:
        result = out.tile(MASK, x.axes, "mask")
        out(code.Compare(ops.NE, result.view(), x.view(), Constant(x.dtype, 0)))
        return result
    if x.dtype in _NO_CASTS or (goal in _NO_CASTS and x.dtype not in HALVES):
        step = goal if goal.is_integer else F32
        return scalar.apply(out, ops.CAST, [(x, x.dtype)], step, x.axes)
    direct = (x.dtype, goal) in code.CASTS
    result = out.tile(goal if direct else F16 if x.dtype in BYTES or x.dtype is F32 else F32, x.axes)
    out(code.Cast(result.view(), x.view()))
    return result


def _broadcast(out: Emitter, x: Tile, axes: Axes) -> Tile:
    """The last axis goes first, because it is the dearest."""
    for axis in reversed(axes):
        if axis not in x.axes:
            wider = out.tile(x.dtype, tuple(a for a in axes if a in x.axes or a == axis))
            workspace = out.workspace(out.padded(x.axes) * code.per_block(F32)) if axis == axes[-1] else None
            out(code.Broadcast(wider.view(), x.view(wider.axes), wider.axes.index(axis), workspace))
            x = wider
    return x


def repeating(out: Emitter, x: Operand, dtype: DType, axes: Axes) -> Tile:
    """As the second operand of a Binary, which may lack one outer axis."""
    own = axes_of(x)
    lacking = [axis for axis in axes[:-1] if axis not in own]
    return held(out, x, dtype, tuple(axis for axis in axes if axis not in lacking[:1]))


def one_in_a_block(out: Emitter, x: Tile, dtype: DType) -> Tile:
    """With UNIT as its last axis."""
    if x.dtype in WIDE or dtype in WIDE:
        return scalar.apply(out, ops.CAST, [(x, dtype)], dtype, (*x.axes, UNIT))
    block = Axis("block", code.per_block(F32))
    spread = held(out, x, dtype, (*x.axes, block))
    return Tile(spread.tensor, (*x.axes, UNIT), spread.strides)


def assign(out: Emitter, result: Tile, x: Operand) -> None:
    if result.dtype not in code.WORDS:
        x = readable(out, x)
        with out.loops(result.axes) as point:
            out(code.Write(result.element(point), scalar.read(out, x, point, result.dtype)))
    elif isinstance(x, Tile):
        out(code.Move(result.view(), held(out, x, result.dtype, result.axes).view()))
    else:
        out(code.Fill(result.view(), as_scalar(out, x, result.dtype)))
