"""Gives a softmax a running peak, so that one loop over the scores finds it, their sum and their product.

The weights are normalised after the product, and no longer before it, which changes rounding.
"""

from __future__ import annotations

import math

from ..ir import ops, values
from ..ir.dtypes import HALVES, DType
from ..ir.nests import volume
from ..ir.sizes import Axis, Size, stride
from ..ir.values import Fold, Holds, Literal, Map, Value

_ZERO, _ONE, _NAN, _HIDDEN = (values.literal(DType.F32, x) for x in (0, 1, math.nan, -math.inf))


def with_running_peak(value: Value) -> Value:
    """A rule for `values.rewrite`."""
    if not isinstance(value, Fold) or value.reduction is not ops.SUM or value.running:
        return value
    return (_product(value) if value.row else _running(value.inputs[0], value.over)) or value


def last_visible(score: Value, axis: Axis) -> Size | None:
    """An index along the axis past which the score is -inf, as under a causal mask."""
    match score:
        case Map(op=ops.SELECT, inputs=(Holds(conditions=conditions), _, hidden)) if hidden is _HIDDEN:
            return next((c + axis for c in conditions if stride(c, axis) == -1), None)
        case Map(op=ops.SELECT, inputs=(Holds(conditions=(c,)), hidden, _)) if hidden is _HIDDEN:
            return axis - c - 1 if stride(c, axis) == 1 else None
        case Map(op=ops.ADD, inputs=(a, b)):
            return first if (first := last_visible(b, axis)) is not None else last_visible(a, axis)
    return None


def _running(weight: Value, over: tuple[Axis, ...], product: Fold | None = None) -> Value | None:
    """The sum of the weights, or their product with that one's second operand, if each is exp(score - peak)."""
    match weight:
        case Map(op=ops.EXP | ops.EXP_NONPOSITIVE, dtype=DType.F32, inputs=(Map(op=ops.SUB, inputs=(score, shift)),)):
            peak = values.fold(ops.MAXIMUM, over, score)
            others, row = (product.inputs[1:], product.row) if product else ((), None)
            total = values.fold(ops.SUM, over, score, *others, row=row, running=True)
            all_hidden = values.compute(ops.EQ, peak, _HIDDEN)
            if shift is values.compute(ops.SELECT, all_hidden, _ZERO, peak):
                return total
            if shift is peak:  # -inf less itself is NaN
                return _zero_if_empty(values.compute(ops.SELECT, all_hidden, _NAN, total), over)
    return None


def _product(product: Fold) -> Value | None:
    over, weight, is_guarded = product.over, _unrounded(product.inputs[0]), False
    match weight:
        case Map(op=ops.SELECT, inputs=(Map(op=ops.NE, inputs=(a, b)), Literal(value=0), c)) if a is b is c:
            weight, is_guarded = _unrounded(c), True
    if not (isinstance(weight, Map) and weight.op in (ops.MUL, ops.DIV)):
        return None if is_guarded else _running(weight, over, product)
    exps, scale = weight.inputs
    if not scale.axes.isdisjoint(over) or not (summed := _running(exps, over, product)):
        return None
    result = values.compute(weight.op, summed, scale)
    if is_guarded:
        # A weight that is NaN makes the sum NaN, and that makes every weight NaN. Any other sum is at least 1.
        total = _running(exps, over)
        assert total and isinstance(exps, Map)
        is_plain = isinstance(exps.inputs[0].inputs[1], Fold)
        if not is_plain or scale is not (total if weight.op is ops.DIV else values.compute(ops.DIV, _ONE, total)):
            return None
        result = values.compute(ops.SELECT, values.compute(ops.NE, total, total), _ZERO, result)
    return _zero_if_empty(result, over)


def _unrounded(value: Value) -> Value:
    """Without the casts to a half type and back."""
    while (
        isinstance(value, Map) and value.op is ops.CAST and {value.dtype, value.inputs[0].dtype} <= {*HALVES, DType.F32}
    ):
        value = value.inputs[0]
    return value


def _zero_if_empty(value: Value, over: tuple[Axis, ...]) -> Value:
    return values.compute(ops.SELECT, values.holds([volume(over) - 1]), value, _ZERO)
