"""Translates the ops that compute."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

from ...ir import ops
from ...ir.build.windows import Slide
from ...ir.dtypes import DType
from ...ir.sizes import Size, maximum, minimum
from ..compose import elementwise, statistics, windows
from ..compose.tensor import Tensor
from .operation import Operation
from .vocabulary import GE_BOOL, ON_NUMBERS, ON_TRUTHS, POOLING_MODES, REDUCTIONS


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    return (a / b).apply(ops.FLOOR) if a.dtype.is_float else (a - elementwise.floor_mod(a, b)) / b


# With the number of operands.
_COMPOSED: dict[str, tuple[int, Callable[..., Tensor]]] = {
    "Identity": (1, lambda x: x),
    "Square": (1, lambda x: x * x),
    "Reciprocal": (1, lambda x: 1 / x),
    "Rsqrt": (1, lambda x: 1 / elementwise.sqrt(x)),
    "Sign": (1, elementwise.sign),
    "Relu": (1, lambda x: x.at_least(0)),
    "Relu6": (1, lambda x: elementwise.clip(x, 0, 6)),
    "Sigmoid": (1, elementwise.sigmoid),
    "Softplus": (1, elementwise.softplus),
    "Gelu": (1, elementwise.tanh_gelu),
    "ReluGrad": (2, lambda gradient, x: (x > 0).select(gradient, 0)),
    "SquaredDifference": (2, lambda a, b: (a - b) * (a - b)),
    "Greater": (2, operator.gt),
    "GreaterEqual": (2, operator.ge),
    "TruncateDiv": (2, lambda a, b: (a / b).apply(ops.TRUNC) if a.dtype.is_float else a / b),
    "FloorDiv": (2, _floor_divide),
    "FloorMod": (2, elementwise.floor_mod),
}
_ON_SIZES: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "Minimum": minimum,
    "Maximum": maximum,
}


def _pointwise(count: int, function: Callable[..., Tensor], op: Operation) -> Tensor:
    operands = op.inputs(count)
    if op.entry.type in _ON_SIZES and any(x.node in op.vectors for x in operands):
        a, b = map(op.known, operands)
        if a and b and (len(a) == len(b) or 1 in (len(a), len(b))) and all(x.rank == 1 for x in operands):
            pairs = [(a[i % len(a)], b[i % len(b)]) for i in range(max(len(a), len(b)))]
            return op.vector([_ON_SIZES[op.entry.type](*pair) for pair in pairs])
    if op.entry.type not in _COMPOSED:
        return function(*operands)
    result = function(*(x.widened() for x in operands))
    return result if result.dtype is DType.BOOL else result.cast(operands[0].dtype)


def _apply(primitive: ops.Op, first: Tensor, *others: Tensor) -> Tensor:
    return first.apply(primitive, *others)


def _logical(primitive: ops.Op, op: Operation) -> Tensor:
    return _apply(primitive, *op.inputs(primitive.arity, truth=True))


def _select(op: Operation) -> Tensor:
    _, a, b = op.inputs(3)
    condition = op.input(0, truth=True)
    if op.entry.type == "Select" and condition.rank == 1 < a.rank:  # it chooses rows
        condition = condition.along(0, a.shape)
    return condition.select(a, b)


def _cast(op: Operation) -> Tensor:
    to_bool = op.attribute(0, "dst_type", default=-1).of(int) == GE_BOOL
    return op.inputs(1)[0].cast(DType.BOOL if to_bool else op.dtype)


def _reduce(reduction: ops.Reduction | None, op: Operation) -> Tensor:
    """None stands for the mean. The axes are an attribute, or a second input."""
    op.expect(1, optional=1)
    x = op.input(0, truth=reduction in (ops.ANY, ops.EVERY))
    listed = op.numbers(1) if op.has(1) else op.attribute(0, "axis", "axes", default=[])
    axes = sorted(set(op.axes(listed, x.rank) or range(x.rank)))
    result = x.reduce(reduction, axes) if reduction else statistics.mean(x.widened(), axes).cast(x.dtype)
    return result if op.attribute(0 if op.has(1) else 1, "keep_dims", default=False).flag() else result.squeeze(axes)


def _softmax(function: Callable[[Tensor, Sequence[int]], Tensor], op: Operation) -> Tensor:
    (x,) = op.inputs(1)
    return function(x.widened(), op.axes(op.attribute(0, "axis", "axes", default=[-1]), x.rank)).cast(x.dtype)


def _matmul(op: Operation) -> Tensor:
    op.expect(2, optional=1)
    sides = []
    for position in range(2):
        x, names = op.input(position).cast(op.dtype), (f"transpose_x{position + 1}", f"transpose_{'ab'[position]}")
        swaps = op.attribute(position, *names, f"adj_x{position + 1}", default=False).flag() and x.rank > 1
        sides.append(x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2]) if swaps else x)
    result = sides[0] @ sides[1]
    return result + op.input(2).cast(op.dtype) if op.has(2) else result


def _spatial(op: Operation, position: int, name: str, each: int = 1) -> list[int]:
    """A list attribute's last entries: so many for each spatial axis."""
    item, count = op.attribute(position, name, f"{name.removesuffix('_list')}s"), (op.input(0).rank - 2) * each
    if not 0 < count <= len(values := item.integers()):
        item.fail(f"it does not suit an input of rank {op.input(0).rank}.")
    return values[-count:]


def _slides(op: Operation, window: Sequence[Size], strides: list[int], pads: list[int], gaps: list[int]) -> list[Slide]:
    if any(x and x.logical_format not in ("NCHW", "NCDHW", "ND") for x in op.entry.inputs[:2]):
        op.entry.item.unsupported("its ori_format has to be NCHW or NCDHW.")
    taps = [size for size in window if isinstance(size, int)]
    if len(taps) != len(strides):
        op.entry.item.fail("its window has to be fixed, with a size for each spatial axis.")
    return list(map(Slide, taps, strides, gaps, pads[::2], pads[1::2]))


def _convolution(op: Operation) -> Tensor:
    op.expect(2, optional=1)
    x, filters = op.input(0).cast(op.dtype), op.input(1).cast(op.dtype)
    geometry = _spatial(op, 0, "stride"), _spatial(op, 1, "pad_list", 2), _spatial(op, 2, "dilation")
    groups = op.attribute(3, "groups", default=1).of(int)
    result = windows.conv(x, filters, _slides(op, filters.shape[2:], *geometry), groups)
    return result + op.input(2).cast(op.dtype).along(1, result.shape) if op.has(2) else result


def _pooling(op: Operation) -> Tensor:
    (x,), mode = op.inputs(1), op.attribute(2, "mode")
    geometry = _spatial(op, 1, "stride"), _spatial(op, 3, "pad", 2), _spatial(op, 4, "dilation")
    slides = _slides(op, _spatial(op, 0, "window"), *geometry)
    if mode.of(int) == POOLING_MODES[ops.MAXIMUM]:
        return windows.pool(ops.MAXIMUM, x, slides)
    if mode.value != POOLING_MODES[ops.SUM]:
        mode.fail("it has to be 0, for the maximum, or 1, for the average.")
    divisor = op.attribute(5, "divisor_override", default=0).of(int)
    return windows.pool(ops.SUM, x, slides) / divisor if divisor else windows.average_pool(x, slides, True)


def _bias_add(op: Operation) -> Tensor:
    x, bias = op.inputs(2)
    channels_first = op.attribute(0, "format", "data_format", default="NCHW").of(str).startswith("NC") and x.rank > 1
    return x + bias.along(1 if channels_first else x.rank - 1, x.shape) if x.rank else x + bias


ARITHMETIC: dict[str, Callable[[Operation], Tensor | list[Tensor]]] = {
    **{name: partial(_pointwise, op.arity, partial(_apply, op)) for name, op in ON_NUMBERS.items()},
    **{name: partial(_pointwise, *composition) for name, composition in _COMPOSED.items()},
    **{name: partial(_logical, op) for name, op in ON_TRUTHS.items()},
    **{name + d: partial(_reduce, how) for name, how in {**REDUCTIONS, "ReduceMean": None}.items() for d in ("", "D")},
    **dict.fromkeys(("AddN", "AccumulateNV2"), lambda op: reduce(operator.add, op.inputs())),
    **dict.fromkeys(("Select", "SelectV2"), _select),
    **dict.fromkeys(("Softmax", "SoftmaxV2"), partial(_softmax, statistics.softmax)),
    **dict.fromkeys(("LogSoftmax", "LogSoftmaxV2"), partial(_softmax, statistics.log_softmax)),
    **dict.fromkeys(("MatMul", "MatMulV2", "BatchMatMul", "BatchMatMulV2"), _matmul),
    **dict.fromkeys(("Conv2D", "Conv3D"), _convolution),
    "Pooling": _pooling,
    "BiasAdd": _bias_add,
    "Cast": _cast,
}
