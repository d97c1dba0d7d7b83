"""Work on the scalar pipe, one element at a time: the last resort, for what the vector unit lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ....ir import ops
from ....ir.dtypes import DType
from ....ir.evaluation import convert
from ....ir.sizes import Axis, Size, substitute
from .. import code
from ..code import Constant, Register, Scalar, View
from .emitter import Axes, Emitter, Operand, Point, Tile

_F32, _I64, _U64 = DType.F32, DType.I64, DType.U64


def compute(out: Emitter, op: ops.Op, dtype: DType, *operands: Scalar) -> Register:
    result = out.register(dtype)
    out(code.Compute(op, result, operands))
    return result


def converted(out: Emitter, x: Scalar, dtype: DType) -> Scalar:
    if x.dtype is dtype:
        return x
    if isinstance(x, Constant):
        return Constant(dtype, convert(np.asarray(x.value), dtype).item())
    if dtype.is_float and x.dtype in code.UNSIGNED:
        return _from_unsigned(out, x, dtype)
    if x.dtype.is_float and dtype in code.UNSIGNED and dtype is not DType.BOOL:
        return _to_unsigned(out, x, dtype)
    return compute(out, ops.CAST, dtype, x)


def _from_unsigned(out: Emitter, x: Scalar, dtype: DType) -> Scalar:
    """Huawei's compiler converts only signed integers. One of 64 bits is halved, and keeps its last bit to round by."""
    if x.dtype is not _U64:
        return converted(out, converted(out, x, _I64), dtype)
    one, large = Constant(_U64, 1), compute(out, ops.LT, DType.BOOL, converted(out, x, _I64), Constant(_I64, 0))
    half = compute(out, ops.OR, _U64, *(compute(out, op, _U64, x, one) for op in (ops.SHR, ops.AND)))
    small = converted(out, converted(out, compute(out, ops.SELECT, _U64, large, half, x), _I64), _F32)
    return converted(out, _scaled(out, small, large, 2), dtype)


def _to_unsigned(out: Emitter, x: Scalar, dtype: DType) -> Scalar:
    """A float from 2^63 up is even, so halving it loses nothing."""
    if dtype is not _U64:
        return converted(out, converted(out, x, _I64), dtype)
    half = converted(out, compute(out, ops.MUL, _F32, x := converted(out, x, _F32), Constant(_F32, 0.5)), _I64)
    large = compute(out, ops.LE, DType.BOOL, Constant(_I64, 2**62), half)
    small = converted(out, converted(out, _scaled(out, x, large, 0.5), _I64), _U64)
    return compute(out, ops.SHL, _U64, small, converted(out, large, _U64))


def _scaled(out: Emitter, x: Scalar, condition: Scalar, by: float) -> Scalar:
    factor = compute(out, ops.SELECT, _F32, condition, Constant(_F32, by), Constant(_F32, 1))
    return compute(out, ops.MUL, _F32, x, factor)


def evaluate(out: Emitter, size: Size, dtype: DType = DType.I64) -> Scalar:
    if isinstance(size, int):
        return converted(out, Constant(DType.I64, size), dtype)
    result = out.register(DType.I64)
    out(code.Evaluate(result, size))
    return converted(out, result, dtype)


def fetch(out: Emitter, element: View) -> Register:
    result = out.register(element.dtype)
    out(code.Read(result, element))
    return result


def read(out: Emitter, x: Operand, point: Point, dtype: DType) -> Scalar:
    """`x` is held in no mask, and in no half type unless that is `dtype`."""
    return converted(out, fetch(out, x.element(point)) if isinstance(x, Tile) else x, dtype)


def bind(out: Emitter, x: Operand, point: Point, low: int = 0, high: int = 2**48) -> Size:
    """An element, which lies between `low` and `high`, for use in index expressions."""
    value = read(out, x, point, DType.I64)
    if isinstance(value, Constant):
        return int(value.value)
    symbol = out.symbol("x", low, high)
    out(code.Bind(symbol, value))
    return symbol


def with_indices(out: Emitter, point: Point, via: Mapping[Axis, Operand]) -> dict[Axis, Size]:
    """The point, with the value that each gathered axis has there."""
    return {**point, **{axis: bind(out, x, point) for axis, x in via.items()}}


def apply(out: Emitter, op: ops.Op, operands: Sequence[tuple[Operand, DType]], dtype: DType, axes: Axes) -> Tile:
    """Each operand comes with the type that the op takes it in."""
    result = out.tile(DType.U8 if dtype is DType.BOOL else dtype, axes)
    with out.loops(axes) as point:
        values = [read(out, x, point, kind) for x, kind in operands]
        value = converted(out, values[0], dtype) if op is ops.CAST else compute(out, op, dtype, *values)
        out(code.Write(result.element(point), converted(out, value, result.dtype)))
    return result


def reduce(out: Emitter, reduction: ops.Reduction, x: Tile, total: Tile) -> None:
    """Combines `x` into `total` along the axes that only `x` has."""
    with out.loops(x.axes) as point:
        operands = (read(out, tile, point, total.dtype) for tile in (total, x))
        out(code.Write(total.element(point), compute(out, reduction.combine, total.dtype, *operands)))


def checked(out: Emitter, x: Operand, extent: Size, where: Sequence[Size], fault: int, axes: Axes) -> Tile:
    """Indices from 0 up. One that is negative counts from the end, and one that is out of range becomes 0."""
    result = out.tile(DType.I64, axes, "index")
    with out.loops(axes) as point:
        out(code.Write(result.element(point), Constant(DType.I64, 0)))
        with out.when(substitute(condition, point) for condition in where):
            index = bind(out, x, point, -(2**63), 2**63 - 1)
            # Compared as they are, since adding the extent to a huge index would overflow.
            value, end, start = (evaluate(out, size) for size in (index, extent, -extent))
            tests = compute(out, ops.LE, DType.BOOL, start, value), compute(out, ops.LT, DType.BOOL, value, end)
            inside = bind(out, compute(out, ops.AND, DType.BOOL, *tests), point, 0, 1)
            with out.block() as good:
                from_end = compute(out, ops.LT, DType.BOOL, value, Constant(DType.I64, 0))
                wrapped = compute(
                    out, ops.SELECT, DType.I64, from_end, compute(out, ops.ADD, DType.I64, value, end), value
                )
                out(code.Write(result.element(point), wrapped))
            out.choose([inside - 1], good, [code.Fail(fault, index, extent)])
    return result
