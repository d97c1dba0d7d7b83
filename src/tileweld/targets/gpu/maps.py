"""Element types, literals and pointwise ops as Triton's text."""

from __future__ import annotations

import math

from ...ir import ops
from ...ir.dtypes import HALVES, DType

_KINDS = {"i": "int", "u": "uint", "f": "float", "b": "bfloat"}
_OPERATORS = {
    **{ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.AND: "&", ops.OR: "|", ops.XOR: "^"},
    **{ops.EQ: "==", ops.NE: "!=", ops.LT: "<", ops.LE: "<="},
}
_BUILT_IN = {ops.ABS: "tl.abs", ops.FLOOR: "tl.floor", ops.CEIL: "tl.ceil", ops.SELECT: "tl.where"}
# Triton's plain division and square root of float32 are approximate. So is its exp, but by little below 0.
_OF_FLOAT32 = {ops.DIV: "tl.div_rn", ops.SQRT: "tl.sqrt_rn", ops.EXP_NONPOSITIVE: "tl.exp"}


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.BOOL else f"tl.{_KINDS[dtype.value[0]]}{8 * dtype.bytes}"


def pointer_type(dtype: DType) -> str:
    """As a signature has it. A bool is a byte in memory."""
    return "*u8" if dtype is DType.BOOL else f"*fp{dtype.value[1:]}" if dtype.value[0] == "f" else f"*{dtype}"


def filled(shape: list[int], number: float, dtype: DType) -> str:
    if dtype in HALVES:
        return cast(filled(shape, number, DType.F32), DType.F32, dtype)
    if dtype.is_float and number == 0 and math.copysign(1, number) < 0:  # Triton would drop its sign
        bits = 8 * dtype.bytes
        return f"tl.full({shape}, {-(2 ** (bits - 1))}, tl.int{bits}).to({type_name(dtype)}, bitcast=True)"
    text = repr(number) if math.isfinite(number) else f'float("{number}")'
    return f"tl.full({shape}, {text}, {type_name(dtype)})"


def cast(x: str, source: DType, dtype: DType) -> str:
    if source is dtype:
        return x
    if DType.BF16 in (source, dtype):
        if DType.F32 in (source, dtype):
            return f"convert({x}, {type_name(dtype)})"
        return cast(cast(x, source, DType.F32), DType.F32, dtype)
    return f"({x} != 0)" if dtype is DType.BOOL else f"{x}.to({type_name(dtype)})"


def apply(op: ops.Op, dtype: DType, *operands: str) -> str:
    """The type is that of the operands, which are names or calls."""
    a, b, bits, arguments = operands[0], operands[-1], 8 * dtype.bytes, ", ".join(operands)
    zero, one = filled([], 0, dtype), filled([], 1, dtype)
    if op in _OPERATORS:
        return f"{a} {_OPERATORS[op]} {b}"
    if name := _BUILT_IN.get(op) or (dtype is DType.F32 and _OF_FLOAT32.get(op)):
        return f"{name}({arguments})"
    match op:
        case ops.MAX | ops.MIN:
            return f"combine_{op.name}imum({arguments})"
        case ops.NEG:
            return f"{a} * -1.0" if dtype.is_float else f"{zero} - {a}"
        case ops.NOT:
            return f"{a} ^ {filled([], -1 if dtype.is_signed else dtype.highest, dtype)}"
        case ops.SHL | ops.SHR:
            inside = f"({b} >= 0) & ({b} < {bits})"
            shifted = f"{a} {'<<' if op is ops.SHL else '>>'} tl.where({inside}, {b}, {filled([], bits - 1, dtype)})"
            return shifted if op is ops.SHR and dtype.is_signed else f"tl.where({inside}, {shifted}, {zero})"
        case ops.DIV | ops.REM if dtype.is_integer:  # the lowest number over -1 is undefined too
            divisor = f"tl.where(({b} == 0){f' | ({b} == -1)' * dtype.is_signed}, {one}, {b})"
            a = f"dividend({a})" if dtype.is_signed else a
            if op is ops.REM:
                return f"{a} % {divisor}"
            return f"tl.where(({b} == 0){f' | ({b} == -1)' * dtype.is_signed}, {a} * {b}, {a} // {divisor})"
        case ops.POW if dtype.is_integer:
            return f"integer_power({arguments})"
        case ops.DIV:
            return f"{a} / {b}"
    return f"libdevice.{'fmod' if op is ops.REM else op.name}({arguments})"
