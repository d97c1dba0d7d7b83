"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection
from functools import partial, reduce

from ....ir import ops
from ....ir.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, DType
from ...compose import elementwise
from ...compose.tensor import Tensor
from ..operation import Operation
from ..values import Value
from .casts import numbers_of
from .random import training_dropout

_BOOL = (DType.BOOL,)


def _unary(primitive: ops.Op, types: Collection[DType], op: Operation) -> Tensor:
    return op.input(0, types).apply(primitive)


def _binary(function: Callable[[Tensor, Tensor], Tensor], types: Collection[DType], op: Operation) -> Tensor:
    return function(op.input(0, types), op.input(1, types))


def of_floats(function: Callable[[Tensor], Tensor], op: Operation) -> Tensor:
    x = op.input(0, FLOATS)
    return function(x.widened()).cast(x.dtype)


def _erf(op: Operation) -> Tensor:
    x = op.input(0, NUMBERS)
    return x.apply(ops.ERF) if x.dtype.is_float else x.cast(DType.F64).apply(ops.ERF).cast(x.dtype)


def _mod(op: Operation) -> Tensor:
    a, b = op.input(0, NUMBERS), op.input(1, NUMBERS)
    return a.apply(ops.REM, b) if op.flag("fmod") else elementwise.floor_mod(a, b)


def _bit_shift(op: Operation) -> Tensor:
    left = op.choice("direction", ("LEFT", "RIGHT"), required=True) == "LEFT"
    return op.input(0, INTEGERS).apply(ops.SHL if left else ops.SHR, op.input(1, INTEGERS))


def _any_float(op: Operation) -> Tensor:
    x = numbers_of(op, 0)
    return x if x.dtype.is_float else op.input(0, FLOATS)


def _is_nan(op: Operation) -> Tensor:
    x = _any_float(op)
    return x.differs(x)


def _is_inf(op: Operation) -> Tensor:
    x, negative, positive = _any_float(op), op.flag("detect_negative", True), op.flag("detect_positive", True)
    if negative and positive:
        return abs(x).equals(math.inf)
    if negative or positive:
        return x.equals(math.inf if positive else -math.inf)
    return op.wrap(op.builder.constant(False)).broadcast(x.shape)


def _extreme(function: Callable[[Tensor, Tensor], Tensor], op: Operation) -> Tensor:
    return reduce(function, op.inputs(NUMBERS))


def _sum(op: Operation, average: bool = False) -> Tensor:
    terms = op.inputs(FLOATS if average else NUMBERS)
    total = reduce(operator.add, (x.widened() for x in terms))
    return (total / len(terms) if average else total).cast(terms[0].dtype)


def _clip(op: Operation) -> Tensor:
    x = op.input(0, NUMBERS)
    if op.opset < 11:
        bound = elementwise.largest_finite(DType.F32)
        return elementwise.clip(op.input(0, FLOATS), op.real("min", -bound), op.real("max", bound))
    if low := op.scalar(1, [x.dtype]):
        x = x.at_least(low)
    if high := op.scalar(2, [x.dtype]):
        x = x.at_most(high)
    return x


def _dropout(op: Operation) -> list[Tensor]:
    x = op.input(0, FLOATS)
    op.ignore("ratio", "seed")
    if op.opset >= 12:
        ratio, training = op.scalar(1, FLOATS), op.scalar(2, _BOOL)
        if training and training.uniform_value() is not False and (ratio is None or ratio.uniform_value() != 0):
            return training_dropout(op, x, ratio, training)
    kept = op.builder.constant(1, DType.BOOL if op.opset >= 10 else x.dtype)
    return [x, op.wrap(kept).broadcast(x.shape)]


OPS: dict[str, Callable[[Operation], Tensor | Value | list[Tensor]]] = {
    "Abs": partial(_unary, ops.ABS, NUMBERS),
    "Neg": partial(_unary, ops.NEG, NUMBERS),
    "Sqrt": partial(_unary, ops.SQRT, FLOATS),
    "Exp": partial(_unary, ops.EXP, FLOATS),
    "Expm1": partial(_unary, ops.EXPM1, FLOATS),
    "Log": partial(_unary, ops.LOG, FLOATS),
    "Log1p": partial(_unary, ops.LOG1P, FLOATS),
    "Sin": partial(_unary, ops.SIN, FLOATS),
    "Cos": partial(_unary, ops.COS, FLOATS),
    "Atan": partial(_unary, ops.ATAN, FLOATS),
    "Tanh": partial(_unary, ops.TANH, FLOATS),
    "Floor": partial(_unary, ops.FLOOR, FLOATS),
    "Ceil": partial(_unary, ops.CEIL, FLOATS),
    "Round": partial(_unary, ops.RINT, FLOATS),
    "Not": partial(_unary, ops.NOT, _BOOL),
    "BitwiseNot": partial(_unary, ops.NOT, INTEGERS),
    "Erf": _erf,
    "Tan": partial(of_floats, elementwise.tan),
    "Asin": partial(of_floats, elementwise.asin),
    "Acos": partial(of_floats, elementwise.acos),
    "Sinh": partial(of_floats, elementwise.sinh),
    "Cosh": partial(of_floats, elementwise.cosh),
    "Asinh": partial(of_floats, elementwise.asinh),
    "Acosh": partial(of_floats, elementwise.acosh),
    "Atanh": partial(of_floats, elementwise.atanh),
    "Reciprocal": lambda op: 1 / op.input(0, FLOATS),
    "Sign": lambda op: elementwise.sign(op.input(0, NUMBERS)),
    "IsNaN": _is_nan,
    "IsInf": _is_inf,
    "Add": partial(_binary, operator.add, NUMBERS),
    "Sub": partial(_binary, operator.sub, NUMBERS),
    "Mul": partial(_binary, operator.mul, NUMBERS),
    "Div": partial(_binary, operator.truediv, NUMBERS),
    "Pow": partial(_binary, elementwise.power, NUMBERS),
    "Mod": _mod,
    "Equal": partial(_binary, Tensor.equals, ALL),
    "Less": partial(_binary, operator.lt, NUMBERS),
    "LessOrEqual": partial(_binary, operator.le, NUMBERS),
    "Greater": partial(_binary, operator.gt, NUMBERS),
    "GreaterOrEqual": partial(_binary, operator.ge, NUMBERS),
    "And": partial(_binary, operator.and_, _BOOL),
    "Or": partial(_binary, operator.or_, _BOOL),
    "Xor": partial(_binary, operator.xor, _BOOL),
    "BitwiseAnd": partial(_binary, operator.and_, INTEGERS),
    "BitwiseOr": partial(_binary, operator.or_, INTEGERS),
    "BitwiseXor": partial(_binary, operator.xor, INTEGERS),
    "BitShift": _bit_shift,
    "Max": partial(_extreme, Tensor.at_least),
    "Min": partial(_extreme, Tensor.at_most),
    "Sum": _sum,
    "Mean": partial(_sum, average=True),
    "Clip": _clip,
    "Where": lambda op: op.input(0, _BOOL).select(op.input(1), op.input(2)),
    "Identity": lambda op: op.value(0),
    "Dropout": _dropout,
}
LIMITS = {
    "Dropout": "The 8-bit floats",
}
