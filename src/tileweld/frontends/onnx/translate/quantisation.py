"""Linear quantisation, to and from integers and the small float types."""

from __future__ import annotations

from collections.abc import Callable

from ....ir.build.quantised import BYTES
from ....ir.dtypes import FLOATS, DType
from ....ir.sizes import ceil_div
from ...compose import coded, movement
from ...compose.quantised import Quantised, dynamic_quantise, saturated
from ...compose.tensor import Tensor
from ..operation import Operation
from ..tensors import CODED
from ..values import Value
from .casts import as_coded, numbers_of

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


def _quantize(op: Operation) -> Tensor | Value:
    x, scale, saturate = op.input(0, [*FLOATS, DType.I32]), numbers_of(op, 1), op.flag("saturate", True)
    stated, precision = op.integer("output_dtype", 0), op.dtype("precision", scale.dtype)
    small, zero = CODED.get(stated), None
    dtype = DType.U8 if small else op.dtype("output_dtype", DType.U8)
    if op.has_input(2):
        declared, small = small or dtype.numpy, op.uncode([2])
        zero = op.input(2, _QUANTISED)
        if stated and declared != (small or zero.dtype.numpy):
            op.fail(f"its zero point has type {small or zero.dtype.numpy}, but its output has type {declared}")
        dtype, zero = zero.dtype, _spread(op, coded.decode(zero, small) if small else zero, x)
    if dtype not in _QUANTISED or precision not in FLOATS:
        op.unsupported(f"quantising to {dtype} with a division in {precision}")
    steps = x.cast(precision).widened() / _spread(op, scale, x).cast(precision).widened()
    steps = steps.cast(precision).widened()
    if small is None:
        return saturated(steps, zero, dtype)
    if coded.is_integer(small):
        count = 2 ** coded.bits_of(small)
        low = 0 if small.name.startswith("u") else -count // 2
        return as_coded(coded.encode(saturated(steps, zero, DType.I8, (low, low + count - 1)), small), small)
    return as_coded(coded.encode(steps + zero.cast(steps.dtype) if zero else steps, small, saturate), small)


def _dequantize(op: Operation) -> Tensor:
    small, scale = op.uncode([0, 2]), numbers_of(op, 1)
    x = op.input(0, [*_QUANTISED, DType.I32, DType.U32])
    dtype, zero = op.dtype("output_dtype", scale.dtype), op.optional(2, [x.dtype])
    if dtype not in FLOATS or scale.dtype not in FLOATS:
        op.fail(f"its scale and its output have the types {scale.dtype} and {dtype}, but must be floats")
    if small:
        x, zero = coded.decode(x, small), zero and coded.decode(zero, small)
    return Quantised(x, _spread(op, scale, x), zero and _spread(op, zero, x)).dequantised(dtype)


def _dynamic_quantize(op: Operation) -> list[Tensor]:
    codes, scale, zero = dynamic_quantise(op.input(0, [DType.F32]))
    assert zero
    return [codes, scale.reshape([]), zero.reshape([])]


OPS: dict[str, Callable[[Operation], Tensor | Value | list[Tensor]]] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "com.microsoft.QuantizeLinear": _quantize,
    "com.microsoft.DequantizeLinear": _dequantize,
}
