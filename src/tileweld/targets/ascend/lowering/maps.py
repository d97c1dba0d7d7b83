"""Pointwise ops of every type, from the few that the vector unit has. `functions` builds the rest on these."""

from __future__ import annotations

from ....ir import ops
from ....ir.dtypes import HALVES, DType
from .. import code
from ..code import Constant, Register
from . import scalar
from .emitter import Emitter, Operand, Tile, axes_of
from .tiles import F32, I32, MASK, SHORT, WIDE, as_scalar, converted, held, is_narrow, readable, repeating

_ROUNDINGS = frozenset({ops.FLOOR, ops.CEIL, ops.RINT, ops.TRUNC})
_COMMUTATIVE = code.WITH_SCALAR | {ops.AND, ops.OR, ops.EQ, ops.NE}
# On integers: those whose result is in the range of their operands, and those whose result may wrap.
_IN_RANGE = frozenset({ops.SELECT, ops.MAX, ops.MIN, ops.AND, ops.OR, ops.XOR, *code.COMPARISONS})
_WRAPPING = frozenset({ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, ops.NOT})


def apply(out: Emitter, op: ops.Op, dtype: DType, *operands: Operand) -> Operand:
    """`dtype` is that of the operands, but for the condition of a select. Floats are F32."""
    if dtype.is_float:
        return _on_words(out, op, F32, operands)
    result = DType.BOOL if op.predicate else dtype
    types = [DType.BOOL, dtype, dtype] if op is ops.SELECT else [dtype] * op.arity
    if not any(isinstance(x, Tile) for x in operands):
        return scalar.compute(out, op, result, *(as_scalar(out, x, t) for x, t in zip(operands, types, strict=True)))
    if dtype is DType.BOOL:
        return _on_words(out, op, F32 if op is ops.SELECT else MASK, operands)
    if op in _IN_RANGE and all(map(is_narrow, operands)):
        return _on_words(out, op, I32, operands)
    if op in _IN_RANGE | _WRAPPING and dtype not in WIDE:
        word = _on_words(out, op, I32, operands)
        return wrapped(out, word, dtype) if op in _WRAPPING else word
    typed = [(readable(out, x), kind) for x, kind in zip(operands, types, strict=True)]
    return scalar.apply(out, op, typed, result, out.ordered(axes_of(*operands)))


def wrapped(out: Emitter, x: Tile, dtype: DType) -> Tile:
    """The low bits of an I32, as a short type reads them. The hardware's cast would saturate."""
    if dtype not in SHORT:
        return x
    low, bits = int(dtype.lowest), Constant(I32, 256**dtype.bytes - 1)
    x = _on_words(out, ops.ADD, I32, (x, Constant(I32, -low))) if low else x
    x = _on_words(out, ops.AND, I32, (x, bits))
    return _on_words(out, ops.ADD, I32, (x, Constant(I32, low))) if low else x


def cast(out: Emitter, x: Operand, source: DType, dtype: DType) -> Operand:
    if source is dtype or (source in HALVES and dtype is F32 and isinstance(x, Tile)):
        return x
    if not isinstance(x, Tile):
        if isinstance(x, Constant) or dtype not in HALVES:
            return scalar.converted(out, x, dtype)
        x = held(out, x, F32, out.ordered(()))
    if dtype is DType.BOOL:
        return converted(out, x, MASK)
    if dtype.is_float:
        return converted(out, converted(out, x, F32), dtype)
    if source.is_float:
        if dtype not in (DType.U32, DType.U64):
            result = out.tile(DType.I64 if dtype is DType.I64 else I32, x.axes)
            out(code.Cast(result.view(), converted(out, x, F32).view(), ops.TRUNC))
            return result
    elif dtype.lowest <= source.lowest and source.highest <= dtype.highest:
        return x
    elif is_narrow(x) and dtype not in WIDE:
        return wrapped(out, converted(out, x, I32), dtype)
    return scalar.apply(out, ops.CAST, [(readable(out, x), F32 if source.is_float else source)], dtype, x.axes)


def _on_words(out: Emitter, op: ops.Op, dtype: DType, operands: tuple[Operand, ...]) -> Tile:
    """In F32, in I32, or on masks."""

    def do(op: ops.Op, *operands: Operand) -> Tile:
        return _on_words(out, op, dtype, operands)

    def negated(mask: Tile) -> Tile:
        return _on_words(out, ops.NOT, MASK, (mask,))

    a, b = operands[0], operands[-1]
    if op is ops.NEG:  # 0 - x would lose the sign of a zero
        return do(ops.MUL, a, Constant(dtype, -1))
    if op is ops.SUB and isinstance(b, Constant) and (dtype is F32 or b.value > I32.lowest):
        return do(ops.ADD, a, Constant(dtype, -float(b.value) if dtype is F32 else -b.value))
    if op is ops.XOR or (op is ops.NE and dtype is MASK):
        return do(ops.AND, do(ops.OR, a, b), do(ops.NOT, do(ops.AND, a, b)))
    if op is ops.EQ and dtype is MASK:
        return negated(do(ops.XOR, a, b))
    if dtype is I32:
        if op is ops.ABS:
            return do(ops.MAX, a, do(ops.NEG, a))
        if op is ops.LE:
            return do(ops.EQ, do(ops.MAX, a, b), b)
        if op in (ops.LT, ops.NE):
            return negated(do(ops.LE, b, a) if op is ops.LT else do(ops.EQ, a, b))
    return _instruction(out, ops.EXP if op is ops.EXP_NONPOSITIVE else op, dtype, operands)


def _instruction(out: Emitter, op: ops.Op, dtype: DType, operands: tuple[Operand, ...]) -> Tile:
    axes = out.ordered(axes_of(*operands))

    def rank(x: Operand) -> int:
        return len(axes_of(x)) if isinstance(x, Tile) else -1

    if op in _COMMUTATIVE and rank(operands[0]) < rank(operands[1]):
        operands = operands[::-1]  # only the second is spared its broadcast
    *others, last = operands
    types = [MASK, dtype] if op is ops.SELECT else [dtype] * len(others)
    views = [held(out, x, kind, axes).view() for x, kind in zip(others, types, strict=True)]
    takes_scalar = op in code.WITH_SCALAR or op.predicate or op is ops.SELECT
    b: code.View | Constant | Register
    if takes_scalar and not axes_of(last) and (axes_of(*others) or not isinstance(last, Tile)):
        b = as_scalar(out, last, dtype)
    else:
        b = (repeating if op in code.BINARY and dtype is not MASK else held)(out, last, dtype, axes).view(axes)
    result = out.tile(MASK, axes, "mask") if op.predicate else out.tile(dtype, axes)
    if op is ops.SELECT:
        out(code.Select(result.view(), views[0], views[1], b))
    elif op.arity == 2:
        out((code.Compare if op.predicate else code.Binary)(op, result.view(), views[0], b))
    else:
        assert isinstance(b, code.View)
        out(code.Cast(result.view(), b, op) if op in _ROUNDINGS else code.Unary(op, result.view(), b))
    return result
