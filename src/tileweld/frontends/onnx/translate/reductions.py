"""Reductions, global pooling, and softmax with its relatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ....ir import ops
from ....ir.dtypes import ALL, FLOATS, NUMBERS, DType
from ...compose import elementwise, movement, statistics
from ...compose.tensor import Tensor
from ..operation import Operation

_Reducer = Callable[[Tensor, Sequence[int]], Tensor]


def _reduce(reducer: _Reducer, op: Operation, axes_since: int = 18, types: frozenset[DType] = NUMBERS) -> Tensor:
    x, listed = op.input(0, types), op.axes_operand(1, axes_since)
    all_if_none = op.opset < axes_since or not op.flag("noop_with_empty_axes")
    axes = sorted({op.axis(axis, x.rank) for axis in listed or range(x.rank if all_if_none else 0)})
    result = reducer(x, axes).cast(x.dtype)
    return result if op.flag("keepdims", True) else result.squeeze(axes)


def _widened(reducer: _Reducer) -> _Reducer:
    """A lone primitive needs none of this: it accumulates a half type in float32, and a cast would only round it."""
    return lambda x, axes: reducer(x.widened(), axes)


def _in_floats(reducer: _Reducer) -> _Reducer:
    return lambda x, axes: reducer(x.widened() if x.dtype.is_float else x.cast(DType.F64), axes)


def _largest(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reduce(ops.ANY if x.dtype is DType.BOOL else ops.MAXIMUM, axes)


def _smallest(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reduce(ops.EVERY if x.dtype is DType.BOOL else ops.MINIMUM, axes)


def _arg_extreme(extreme: ops.Reduction, op: Operation) -> Tensor:
    x = op.input(0, NUMBERS)
    axis = op.axis(op.integer("axis", 0), x.rank)
    result = statistics.arg_extreme(x.widened(), axis, extreme, last=op.flag("select_last_index"))
    return result if op.flag("keepdims", True) else result.squeeze([axis])


def _global_pool(reducer: _Reducer, op: Operation) -> Tensor:
    x = op.input(0, FLOATS, ranks=range(2, 64))
    return reducer(x.widened(), range(2, x.rank)).cast(x.dtype)


def _global_lp_pool(op: Operation) -> Tensor:
    def reducer(x: Tensor, axes: Sequence[int]) -> Tensor:
        scaled, scale = statistics.in_range(x, axes)
        return statistics.norm(scaled, axes, op.positive("p", 2)) * scale

    return _global_pool(reducer, op)


def _softmax(function: _Reducer, op: Operation) -> Tensor:
    x = op.input(0, FLOATS)
    axis = op.axis(op.integer("axis", 1 if op.opset < 13 else -1), x.rank)
    return function(x.widened(), range(axis, x.rank) if op.opset < 13 else [axis]).cast(x.dtype)


def _hardmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    rows, axis = (x, axes[0]) if len(axes) == 1 else (movement.flatten(x, axes[0]), 1)
    # Unlike ArgMax, this is defined for an empty axis.
    first = statistics.arg_extreme(rows, axis, ops.MAXIMUM, may_be_empty=True)
    return rows.positions(axis).equals(first).reshape(x.shape)


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "ReduceSum": partial(_reduce, Tensor.sum, axes_since=13),
    "ReduceMean": partial(_reduce, _widened(statistics.mean)),
    "ReduceMax": partial(_reduce, _largest, types=ALL),
    "ReduceMin": partial(_reduce, _smallest, types=ALL),
    "ReduceProd": partial(_reduce, lambda x, axes: x.reduce(ops.PRODUCT, axes)),
    "ReduceSumSquare": partial(_reduce, _widened(lambda x, axes: (x * x).sum(axes))),
    "ReduceL1": partial(_reduce, _widened(partial(statistics.norm, p=1))),
    "ReduceL2": partial(_reduce, _in_floats(partial(statistics.norm, p=2))),
    "ReduceLogSum": partial(_reduce, _in_floats(lambda x, axes: elementwise.log(x.sum(axes)))),
    "ReduceLogSumExp": partial(_reduce, _in_floats(statistics.log_sum_exp)),
    "ArgMax": partial(_arg_extreme, ops.MAXIMUM),
    "ArgMin": partial(_arg_extreme, ops.MINIMUM),
    "GlobalAveragePool": partial(_global_pool, statistics.mean),
    "GlobalMaxPool": partial(_global_pool, Tensor.max),
    "GlobalLpPool": _global_lp_pool,
    "Softmax": partial(_softmax, statistics.softmax),
    "LogSoftmax": partial(_softmax, statistics.log_softmax),
    "Hardmax": partial(_softmax, _hardmax),
}
LIMITS = {
    "ArgMax, ArgMin, Hardmax": "A symbolic axis of 2³¹ elements or more, unless the type has 64 bits",
}
