"""Linear quantisation, to and from integers and the small float types."""

from __future__ import annotations

from collections.abc import Callable

from ....ir.dtypes import FLOATS, DType
from ....ir.quantised import BYTES
from ....ir.sizes import ceil_div
from ...compose import movement
from ...compose.quantised import Quantised, dynamic_quantise, saturated
from ...compose.tensor import Tensor
from ..operation import Operation

_QUANTISED = (*BYTES, DType.I16, DType.U16)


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


def _quantize(op: Operation) -> Tensor:
    x, scale, zero = op.input(0, [*FLOATS, DType.I32]), op.input(1), op.optional(2, _QUANTISED)
    op.ignore("saturate")  # it concerns only the 8-bit floats
    dtype, precision = op.dtype("output_dtype", zero.dtype if zero else DType.U8), op.dtype("precision", scale.dtype)
    if dtype not in _QUANTISED or precision not in FLOATS:
        op.unsupported(f"quantising to {dtype} with a division in {precision}")
    if zero and zero.dtype is not dtype:
        op.fail(f"its zero point has type {zero.dtype}, but its output has type {dtype}")
    steps = x.cast(precision).widened() / _spread(op, scale, x).cast(precision).widened()
    return saturated(steps.cast(precision).widened(), zero and _spread(op, zero, x), dtype)


def _dequantize(op: Operation) -> Tensor:
    x, scale = op.input(0, [*_QUANTISED, DType.I32, DType.U32]), op.input(1, FLOATS)
    dtype, zero = op.dtype("output_dtype", scale.dtype), op.optional(2, [x.dtype])
    if dtype not in FLOATS:
        op.fail(f"its output cannot have type {dtype}")
    return Quantised(x, _spread(op, scale, x), zero and _spread(op, zero, x)).dequantised(dtype)


def _dynamic_quantize(op: Operation) -> list[Tensor]:
    codes, scale, zero = dynamic_quantise(op.input(0, [DType.F32]))
    assert zero
    return [codes, scale.reshape([]), zero.reshape([])]


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor]]] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "com.microsoft.QuantizeLinear": _quantize,
    "com.microsoft.DequantizeLinear": _dequantize,
}
