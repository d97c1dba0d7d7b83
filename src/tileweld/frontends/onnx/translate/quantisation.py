"""Linear quantisation to and from integers of 8 and 16 bits, and products of such integers."""

from __future__ import annotations

from collections.abc import Callable

from ....ir import ops
from ....ir.dtypes import FLOATS, DType
from ....ir.sizes import ceil_div
from ...compose import elementwise, movement
from ...compose.tensor import Tensor
from ..operation import Operation

_BYTES = (DType.I8, DType.U8)
_QUANTISED = (*_BYTES, DType.I16, DType.U16)


def _spread(op: Operation, parameter: Tensor, x: Tensor) -> Tensor:
    """A scale or a zero point for the tensor, for each position on an axis, or for each block along it."""
    axis, block = op.integer("axis", 1), op.integer("block_size", 0)
    if not block and parameter.shape in ((), (1,)):
        return parameter.reshape([])
    axis = op.axis(axis, x.rank)
    if not block:
        return parameter.broadcast([x.shape[axis]]).along(axis, x.shape)
    extent = x.shape[axis]
    parameter.require_shape([*x.shape[:axis], ceil_div(extent, op.positive("block_size")), *x.shape[axis + 1 :]])
    return movement.repeat_each(parameter, axis, block, extent)


def _quotient(x: Tensor, scale: Tensor, precision: DType) -> Tensor:
    """Correctly rounded to that precision, since the last bit decides ties.

    A float32 division may become a product with a reciprocal. In float64 that error does not survive the rounding.
    """
    wide = x.cast(precision).cast(DType.F64) / scale.cast(precision).cast(DType.F64)
    return wide.cast(precision).widened()


def _saturated(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    rounded = steps.apply(ops.RINT)
    return elementwise.clip(rounded + zero.cast(steps.dtype) if zero else rounded, dtype.lowest, dtype.highest).cast(
        dtype
    )


def _quantize(op: Operation) -> Tensor:
    x, scale, zero = op.input(0, [*FLOATS, DType.I32]), op.input(1), op.optional(2, _QUANTISED)
    op.ignore("saturate")  # it concerns only the 8-bit floats
    dtype, precision = op.dtype("output_dtype", zero.dtype if zero else DType.U8), op.dtype("precision", scale.dtype)
    if dtype not in _QUANTISED or precision not in FLOATS:
        op.unsupported(f"quantising to {dtype} with a division in {precision}")
    if zero and zero.dtype is not dtype:
        op.fail(f"its zero point has type {zero.dtype}, but its output has type {dtype}")
    return _saturated(_quotient(x, _spread(op, scale, x), precision), zero and _spread(op, zero, x), dtype)


def _dequantize(op: Operation) -> Tensor:
    x, scale = op.input(0, [*_QUANTISED, DType.I32, DType.U32]), op.input(1, FLOATS)
    dtype, zero = op.dtype("output_dtype", scale.dtype), op.optional(2, [x.dtype])
    if dtype not in FLOATS:
        op.fail(f"its output cannot have type {dtype}")
    exact = DType.F32 if x.dtype in _QUANTISED else DType.F64
    steps = x.cast(exact) - _spread(op, zero, x).cast(exact) if zero else x
    working = DType.F64 if DType.F64 in (dtype, scale.dtype) else DType.F32
    return (steps.cast(working) * _spread(op, scale, x).cast(working)).cast(dtype)


def _dynamic_quantize(op: Operation) -> list[Tensor]:
    x = op.input(0, [DType.F32])
    axes = range(x.rank)
    low, high = x.reduce(ops.MINIMUM, axes).squeeze(axes).at_most(0), x.max(axes).squeeze(axes).at_least(0)
    scale = high.equals(low).select(1, _quotient(high - low, x.constant(255), x.dtype))
    zero = _saturated(_quotient(-low, scale, x.dtype), None, DType.U8)
    return [_saturated(_quotient(x, scale, x.dtype), zero, DType.U8), scale, zero]


def _by_row(parameter: Tensor, matrix: Tensor) -> Tensor:
    """A vector that belongs to the left operand of a product has an element for each row."""
    return parameter.unsqueeze([1]) if parameter.rank == 1 and matrix.rank > 1 else parameter


def _integer_product(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    def centred(x: Tensor, zero: Tensor | None) -> Tensor:
        return x.cast(DType.I32) - zero.cast(DType.I32).broadcast(x.shape) if zero else x.cast(DType.I32)

    return centred(a, a_zero and _by_row(a_zero, a)) @ centred(b, b_zero)


def _matmul_integer(op: Operation) -> Tensor:
    a, b = op.input(0, _BYTES), op.input(1, _BYTES)
    return _integer_product(a, op.optional(2, [a.dtype]), b, op.optional(3, [b.dtype]))


def _qlinear_matmul(op: Operation) -> Tensor:
    a, b, zero = op.input(0, _BYTES, range(2, 64)), op.input(3, _BYTES, range(2, 64)), op.input(7, _BYTES)
    total = _integer_product(a, op.input(2, [a.dtype]), b, op.input(5, [b.dtype]))
    a_scale, b_scale, scale = (op.input(position, FLOATS).cast(DType.F32) for position in (1, 4, 6))
    factor = _quotient(_by_row(a_scale, a) * b_scale, scale.squeeze(range(scale.rank)), DType.F32)
    steps = total.cast(DType.F64) * factor.cast(DType.F64).broadcast(total.shape)
    return _saturated(steps, zero.squeeze(range(zero.rank)), zero.dtype)


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor]]] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _matmul_integer,
    "QLinearMatMul": _qlinear_matmul,
}
