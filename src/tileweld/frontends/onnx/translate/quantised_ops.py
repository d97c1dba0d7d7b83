"""Ops that take quantised tensors: products, convolutions, and the others that quantisation tools write."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from ....ir import ops
from ....ir.arrays import unpacked
from ....ir.build.quantised import BYTES
from ....ir.dtypes import FLOATS, DType
from ....ir.sizes import Size, ceil_div, product
from ...compose import coded, movement, quantised, statistics, windows
from ...compose.quantised import Quantised, saturated
from ...compose.tensor import Tensor, concat
from ..operation import Operation
from .indexing import INDICES
from .products import transposed
from .windows import filters_of, pool_slides, slides_of

_WITH_SPACE = range(3, 64)
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# What the codes of bitsandbytes stand for, by `quant_type`. The second are quantiles of a normal distribution.
_LEVELS = (
    (*_FP4, *-_FP4),
    (
        *(-1, -0.6961928010, -0.5250730515, -0.3949174881, -0.2844413817, -0.1847734302, -0.0910500363, 0),
        *(0.0795802996, 0.1609302014, 0.2461123019, 0.3379152417, 0.4407098293, 0.5626170039, 0.7229568362, 1),
    ),
)
_IN_BYTES = 4  # MatMulNBits's `accuracy_level`


def _fitted(parameter: Tensor, matrix: Tensor, contracted: int) -> Tensor:
    """A scale or a zero point, in a shape that broadcasts to its operand and is 1 on the contracted axis, -1 or -2.

    As a vector it has an element for each row of a left operand, or each column of a right one.
    """
    if all(size == 1 for size in parameter.shape) or matrix.rank == 1:
        return parameter.reshape([])
    shape: list[Size] = list(matrix.shape)
    shape[contracted] = 1
    parameter = parameter.unsqueeze([1]) if parameter.rank == 1 and contracted == -1 else parameter
    parameter.broadcast(shape)  # for its guards
    return parameter


def _zero(op: Operation, position: int, matrix: Tensor, contracted: int) -> Tensor | None:
    zero = op.optional(position, [matrix.dtype])
    return zero and _fitted(zero, matrix, contracted)


def _operand(op: Operation, codes: Tensor, scale: int, zero: int, contracted: int) -> Quantised:
    return Quantised(codes, _fitted(op.input(scale, FLOATS), codes, contracted), _zero(op, zero, codes, contracted))


def _one(op: Operation, position: int) -> Tensor:
    return op.input(position, FLOATS).reshape([]).cast(DType.F32)


def _requantised(op: Operation, total: Tensor, scale: Tensor, position: int) -> Tensor:
    """Sums of that scale, in the scale at this position and the zero point after it."""
    zero, factor = op.input(position + 1, BYTES).reshape([]), scale / _one(op, position)
    return saturated(total.cast(DType.F32) * factor.broadcast(total.shape), zero, zero.dtype)


def float_product(op: Operation, a: tuple[int, int, int], b: tuple[int, int, int]) -> Tensor:
    """a @ b in float32. Each is the positions of its codes, its scale and its zero point."""
    left, right = op.input(a[0], BYTES), op.input(b[0], BYTES)
    return quantised.product(_operand(op, left, *a[1:], -1), _operand(op, right, *b[1:], -2))


def _matmul_integer(op: Operation) -> Tensor:
    a, b = op.input(0, BYTES), op.input(1, BYTES)
    return quantised.integer_product(a, _zero(op, 2, a, -1), b, _zero(op, 3, b, -2))


def _qlinear_matmul(op: Operation) -> Tensor:
    a, b = _operand(op, op.input(0, BYTES), 1, 2, -1), _operand(op, op.input(3, BYTES), 4, 5, -2)
    return _requantised(op, *quantised.scaled_product(a, b), 6)


def _with_bias(op: Operation, y: Tensor, position: int, dtype: DType) -> Tensor:
    bias = op.optional(position, [dtype])
    return (y + bias.widened().broadcast(y.shape) if bias else y).cast(dtype)


def _dynamic_quantize_matmul(op: Operation) -> Tensor:
    codes, scale, zero = quantised.dynamic_quantise(op.input(0, [DType.F32]))
    a = Quantised(codes, scale.reshape([]), zero and zero.reshape([]))
    return _with_bias(op, quantised.product(a, _operand(op, op.input(1, BYTES), 2, 3, -2)), 4, DType.F32)


def _matmul_integer_to_float(op: Operation) -> Tensor:
    return _with_bias(op, float_product(op, (0, 2, 4), (1, 3, 5)), 6, op.input(2).dtype)


def _qgemm(op: Operation) -> Tensor:
    a, b = op.input(0, BYTES, [2]), op.input(3, BYTES, [2])
    a, b = transposed(a) if op.flag("transA") else a, transposed(b) if op.flag("transB") else b
    total, scale = quantised.scaled_product(_operand(op, a, 1, 2, -1), _operand(op, b, 4, 5, -2))
    total, scale = _with_bias(op, total, 6, DType.I32), scale.scaled(op.real("alpha", 1))
    return _requantised(op, total, scale, 7) if op.has_input(7) else total.cast(DType.F32) * scale


def _per_filter(parameter: Tensor, filters: Tensor, rank: int) -> Tensor:
    """One value, or one for each filter on the first of this many axes."""
    if all(size == 1 for size in parameter.shape):
        return parameter.reshape([])
    return parameter.along(0, filters.shape[:rank])


def _in_either_layout(function: Callable[[Operation, Tensor], Tensor], op: Operation, always: bool = False) -> Tensor:
    """The function takes and gives channels first."""
    x = op.input(0, BYTES, _WITH_SPACE)
    if not always and not op.flag("channels_last"):
        return function(op, x)
    return function(op, x.transpose([0, x.rank - 1, *range(1, x.rank - 1)])).transpose([0, *range(2, x.rank), 1])


def _integer_conv(op: Operation, x: Tensor, x_zero: int, weights: int, weights_zero: int) -> tuple[Tensor, Tensor]:
    """The sums, and the filters."""
    filters, window = filters_of(op, op.input(weights, BYTES, [x.rank]))
    zero = op.optional(weights_zero, [filters.dtype])
    operands = x, op.scalar(x_zero, [x.dtype]), filters, zero and _per_filter(zero, filters, x.rank)
    return quantised.integer_conv(*operands, slides_of(op, x, window), op.positive("group", 1)), filters


def _qlinear_conv(op: Operation, x: Tensor) -> Tensor:
    total, filters = _integer_conv(op, x, 2, 3, 5)
    if bias := op.optional(8, [DType.I32]):
        total += bias.along(1, total.shape)
    return _requantised(op, total, _one(op, 1) * _per_filter(op.input(4, [DType.F32]), filters, total.rank - 1), 6)


def codes_of(packed: Tensor, bits: int) -> Tensor:
    """Each byte of the last axis as its codes, the lowest first."""
    (*rows, width), count = packed.shape, 8 // bits
    if count == 1:
        return packed
    if (array := packed.builder.constant_value(packed.node)) is not None:
        # Folding would leave a large matrix for run time, since it grows.
        return packed.wrap(packed.builder.constant(unpacked(array, bits).reshape(*array.shape[:-1], -1)))
    shifts = packed.wrap(packed.builder.iota([count], lambda i: i * bits, DType.I32)).cast(DType.U8)
    codes = packed.unsqueeze([packed.rank]).apply(ops.SHR, shifts).apply(ops.AND, 2**bits - 1)
    return codes.reshape([*rows, width * count])


def _matmul_nbits(op: Operation) -> Tensor:
    a, depth, width = op.input(0, FLOATS), op.positive("K"), op.positive("N")
    bits, block = op.positive("bits", 4), op.positive("block_size")
    may_code = op.integer("accuracy_level", 0) == _IN_BYTES  # a level allows A to be rounded, and never demands that
    if bits not in (2, 4, 8) or block * bits % 8 or op.integer("weight_prepacked", 0):
        op.unsupported(f"blocks of {block} weights of {bits} bits in this layout")
    blocks = ceil_div(depth, block)
    codes = codes_of(op.input(1, [DType.U8]).reshape([width, blocks * block * bits // 8]), bits).slice(1, 0, depth)
    scales, zeros = op.input(2, [a.dtype]).reshape([width, blocks]), op.optional(3, [DType.U8, a.dtype])
    if zeros is None:
        zeros = scales.constant(2 ** (bits - 1)).broadcast(scales.shape)
    elif zeros.dtype is DType.U8:
        zeros = codes_of(zeros.reshape([width, ceil_div(blocks * bits, 8)]), bits).slice(1, 0, blocks)
    groups = op.optional(4, [DType.I32])

    def spread(parameter: Tensor) -> Tensor:
        matrix = parameter.reshape([width, blocks])
        return matrix.take(groups.reshape([depth]), 1) if groups else movement.repeat_each(matrix, 1, block, depth)

    weights = Quantised(codes, spread(scales), spread(zeros)).dequantised()
    y = op.builder.matmul(a.widened().node, transposed(weights).node, may_code=may_code)
    return _with_bias(op, op.wrap(y), 5, a.dtype)


def _gather_block_quantized(op: Operation) -> Tensor:
    """The table stays as it is stored, and only the chosen rows are decoded. An index out of range gives zeros."""
    small = op.uncode([0, 3])
    table, indices = op.input(0, [DType.U8], range(2, 64)), op.input(1, INDICES)
    scales, zeros = op.input(2, FLOATS, [table.rank]), op.optional(3, [DType.U8])
    axis = op.axis(op.integer("gather_axis", 0), table.rank)
    blocked, bits = op.axis(op.integer("quantize_axis", 1), table.rank), op.positive("bits", 4)
    if not small and (bits not in (2, 4, 8) or (axis, blocked) != (0, table.rank - 1)):
        op.fail("a table of bytes must have codes of 2, 4 or 8 bits, rows on its first axis and blocks on its last")
    count = 1 if small else 8 // bits  # of codes in an element
    extent = table.shape[blocked] * count
    block = op.positive("block_size", 128) if op.integer("block_size", 128) else None
    blocks = ceil_div(extent, block) if block else 1
    shape = [*table.shape[:blocked], blocks, *table.shape[blocked + 1 :]]
    rows, wide = op.wrap(op.builder.scalar(table.shape[axis])), indices.cast(DType.I64)
    inside = (wide >= -rows) & (wide < rows)
    chosen = inside.select(wide, 0)

    def numbers(x: Tensor) -> Tensor:
        return coded.decode(x, small) if small else codes_of(x, bits)

    def spread(parameter: Tensor, read: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        if axis == blocked:
            return read(movement.repeat_each(parameter, axis, block or extent, extent).take(chosen, axis))
        place = blocked + (indices.rank - 1) * (axis < blocked)
        return movement.repeat_each(read(parameter.take(chosen, axis)), place, block or extent, extent)

    if not small or coded.is_integer(small):  # the scales of small floats may broadcast
        scales.require_shape(shape)
    codes = numbers(table.take(chosen, axis))
    if zeros:
        zeros.require_shape([*shape[:blocked], ceil_div(blocks, count), *shape[blocked + 1 :]])
    zero = spread(zeros, numbers) if zeros else None if small else codes.constant(2 ** (bits - 1))
    y = Quantised(codes, spread(scales.broadcast(shape)), zero).dequantised(scales.dtype)
    return inside.unsqueeze(range(indices.rank, y.rank - axis)).select(y, 0)


def _matmul_bnb4(op: Operation) -> Tensor:
    """Its levels are not evenly spaced, so it multiplies by floats."""
    a, depth, width, block = op.input(0, FLOATS), op.positive("K"), op.positive("N"), op.positive("block_size")
    op.ignore("training_mode")
    if (kind := op.integer("quant_type")) not in (0, 1):
        op.fail(f"its attribute 'quant_type' is {kind}", "Use 0 or 1.")
    count = depth * width
    stored = (
        op.input(1, [DType.U8]).reshape([ceil_div(count, 2)]),
        op.input(2, [a.dtype]).reshape([ceil_div(count, block)]),
    )
    packed, scales = (op.builder.constant_value(x.node) for x in stored)
    if packed is None or scales is None:
        op.unsupported("weights that are no constants")
    weights = np.array(_LEVELS[kind], np.float32)[unpacked(packed, 4)[:, ::-1].reshape(-1)[:count]]
    weights *= np.repeat(scales.astype(np.float32), min(block, count))[:count]
    matrix = op.wrap(op.builder.constant(weights.reshape(width, depth)))
    return (a.widened() @ (transposed(matrix) if op.flag("transB", True) else matrix)).cast(a.dtype)


def dequantised(op: Operation, codes: Tensor, scale: int, zero: int) -> Tensor:
    """By the one scale and zero point at these positions."""
    return Quantised(codes, _one(op, scale), op.scalar(zero, [codes.dtype])).dequantised()


def _real(op: Operation, position: int) -> Tensor:
    """A tensor whose scale and zero point follow it."""
    return dequantised(op, op.input(position, BYTES), position + 1, position + 2)


def _coded(op: Operation, y: Tensor, position: int, first: int = 0) -> Tensor:
    """In the type of the first tensor, with the scale at this position and the zero point after it."""
    dtype = op.input(first).dtype
    return saturated(y / _one(op, position), op.scalar(position + 1, [dtype]), dtype)


def _binary(function: Callable[[Tensor, Tensor], Tensor], op: Operation) -> Tensor:
    return _coded(op, function(_real(op, 0), _real(op, 3)), 6)


def _leaky_relu(op: Operation) -> Tensor:
    x = _real(op, 0)
    return _coded(op, (x < 0).select(x * op.real("alpha", 0.01), x), 3)


def _concat(op: Operation) -> Tensor:
    parts = [_real(op, position) for position in range(2, max(len(op.values(0)), 3), 3)]
    return _coded(op, concat(parts, op.axis(op.integer("axis"), parts[0].rank)), 0, first=2)


def _where(op: Operation) -> Tensor:
    return _coded(op, op.input(0, [DType.BOOL]).select(_real(op, 1), _real(op, 4)), 7, first=1)


def _softmax(op: Operation) -> Tensor:
    x, is_flat = _real(op, 0), op.integer("opset") < 13
    axis = op.axis(op.integer("axis", -1), x.rank)
    y = statistics.softmax(x, range(axis, x.rank) if is_flat else [axis])
    # ONNX Runtime takes 1 to be a whole number of steps.
    return saturated(y * (1 / _one(op, 3)).apply(ops.FLOOR), op.scalar(4, [dtype := op.input(0).dtype]), dtype)


def _average_pool(op: Operation, x: Tensor) -> Tensor:
    real, slides = dequantised(op, x, 1, 2), pool_slides(op, x)
    if op.flag("count_include_pad"):  # unlike AveragePool, it counts what overhangs the padding too
        return _coded(op, windows.pool(ops.SUM, real, slides) / math.prod(slide.taps for slide in slides), 3)
    return _coded(op, windows.average_pool(real, slides, False), 3)


def _max_pool(op: Operation, x: Tensor) -> Tensor:
    op.ignore("storage_order")
    return windows.pool(ops.MAXIMUM, x, pool_slides(op, x))


def _global_average_pool(op: Operation) -> Tensor:
    x = op.input(0, BYTES, _WITH_SPACE)
    axes = range(1, x.rank - 1) if op.flag("channels_last") else range(2, x.rank)
    total = (x.cast(DType.I32) - op.input(2, [x.dtype]).reshape([]).cast(DType.I32)).sum(axes)
    count = op.wrap(op.builder.scalar(product(x.shape[axis] for axis in axes), DType.F32))
    return _coded(op, total.cast(DType.F32) * (_one(op, 1) / count), 3)


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "MatMulInteger": _matmul_integer,
    "QLinearMatMul": _qlinear_matmul,
    "ConvInteger": lambda op: _integer_conv(op, op.input(0, BYTES, _WITH_SPACE), 2, 1, 3)[0],
    "QLinearConv": lambda op: _qlinear_conv(op, op.input(0, BYTES, _WITH_SPACE)),
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_quantize_matmul,
    "com.microsoft.GatherBlockQuantized": _gather_block_quantized,
    "com.microsoft.MatMulIntegerToFloat": _matmul_integer_to_float,
    "com.microsoft.MatMulNBits": _matmul_nbits,
    "com.microsoft.QGemm": _qgemm,
    "com.microsoft.QLinearAdd": partial(_binary, operator.add),
    "com.microsoft.QLinearMul": partial(_binary, operator.mul),
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearLeakyRelu": _leaky_relu,
    "com.microsoft.QLinearSigmoid": lambda op: _coded(op, 1 / (1 + (-_real(op, 0)).apply(ops.EXP)), 3),
    "com.microsoft.QLinearGlobalAveragePool": _global_average_pool,
    "com.microsoft.QLinearAveragePool": partial(_in_either_layout, _average_pool),
    "com.microsoft.QLinearConv": partial(_in_either_layout, _qlinear_conv),
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearWhere": _where,
    "com.microsoft.NhwcMaxPool": partial(_in_either_layout, _max_pool, always=True),
    "com.microsoft.MatMulBnb4": _matmul_bnb4,
}
LIMITS = {"com.microsoft.MatMulNBits": "Weights of other than 2, 4 or 8 bits; prepacked weights"}
