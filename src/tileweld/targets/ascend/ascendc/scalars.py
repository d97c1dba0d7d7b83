"""Types, constants and the scalar pipe's arithmetic, as C++."""

from __future__ import annotations

import math

import numpy as np

from ....ir import ops
from ....ir.dtypes import DType

_FLOATS = {DType.F16: "half", DType.BF16: "bfloat16_t", DType.F32: "float", DType.F64: "double"}
_FORMULAS = {
    ops.NEG: "tw::Minus<{T}>(0, {0})",
    ops.ABS: "tw::IsNegative({0}) ? tw::Minus<{T}>(0, {0}) : {0}",
    ops.NOT: "~{0}",
    ops.ADD: "tw::Plus({0}, {1})",
    ops.SUB: "tw::Minus({0}, {1})",
    ops.MUL: "tw::Times({0}, {1})",
    ops.DIV: "tw::Quotient({0}, {1})",
    ops.REM: "tw::Remainder({0}, {1})",
    ops.POW: "tw::Power({0}, {1})",
    ops.SHL: "tw::ShiftedLeft({0}, {1})",
    ops.SHR: "tw::ShiftedRight({0}, {1})",
    ops.MAX: "{0} > {1} ? {0} : {1}",
    ops.MIN: "{0} < {1} ? {0} : {1}",
    ops.AND: "{0} & {1}",
    ops.OR: "{0} | {1}",
    ops.XOR: "{0} ^ {1}",
    ops.EQ: "{0} == {1}",
    ops.NE: "{0} != {1}",
    ops.LT: "{0} < {1}",
    ops.LE: "{0} <= {1}",
    ops.SELECT: "{0} ? {1} : {2}",
    ops.CAST: "tw::Converted<{T}>({0})",
}


def scalar_type(dtype: DType) -> str:
    if dtype is DType.BOOL:
        return "bool"
    return _FLOATS.get(dtype) or f"{'' if dtype.is_signed else 'u'}int{8 * dtype.bytes}_t"


def element_type(dtype: DType) -> str:
    """Bools in global memory, and masks, are addressed as bytes."""
    return scalar_type(DType.U8 if dtype is DType.BOOL else dtype)


def constant(dtype: DType, value: float) -> str:
    """An expression of exactly that type, which templates deduce from."""
    if dtype is DType.BOOL:
        return "true" if value else "false"
    if dtype.is_integer:
        text = "INT64_MIN" if value == -(2**63) else f"{int(value)}{'u' * (value >= 2**63)}"
        return text if dtype is DType.I32 and value > -(2**31) else f"{scalar_type(dtype)}({text})"
    if math.isfinite(value):
        text = repr(float(value)) if dtype is DType.F64 else f"{np.float32(value)!s}f"
    else:
        text = '__builtin_nanf("")' if math.isnan(value) else f"{'-' * (value < 0)}__builtin_inff()"
    return text if dtype is DType.F32 else f"{scalar_type(dtype)}({text})"


def formula(op: ops.Op, dtype: DType, operands: list[str]) -> str:
    """`dtype` is the result's."""
    pattern = {(ops.NOT, DType.BOOL): "!{0}", (ops.MUL, DType.F32): "{0} * {1}"}.get((op, dtype)) or _FORMULAS[op]
    return pattern.format(*operands, T=scalar_type(dtype))
