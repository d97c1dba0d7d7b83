"""Composes scans: running sums, products and their like along an axis."""

from __future__ import annotations

import math

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import product
from .movement import pad
from .routines import around, is_at_most, routine
from .tensor import Tensor

# Up to these sizes a scan is a masked reduction, which is quadratic, but fuses, folds, and can describe a shape.
_SHORT_AXIS = 4
_FEW_ELEMENTS = 8


def scan(reduction: ops.Reduction, x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running sums, products, maxima or minima. Over a long axis, floats accumulate in float64."""
    if not (is_at_most(x.shape[axis], _SHORT_AXIS) or is_at_most(product(x.shape), _FEW_ELEMENTS)):
        return _by_routine(reduction, x.widened(), None, axis, exclusive, reverse).cast(x.dtype)
    shape = (*x.shape[: axis + 1], *x.shape[axis:])
    pairs = x.view(shape, lambda *i: (*i[:axis], *i[axis + 1 :]))
    result, term = pairs.positions(axis), pairs.positions(axis + 1)
    earlier, later = (result, term) if reverse else (term, result)
    counted = earlier < later if exclusive else earlier <= later
    return counted.select(pairs, reduction.identity(x.dtype)).reduce(reduction, [axis + 1]).squeeze([axis + 1])


def log_cumsum_exp(x: Tensor, axis: int) -> Tensor:
    """Each running sum is kept relative to the running maximum, so nothing overflows or vanishes."""
    peak = scan(ops.MAXIMUM, x.widened(), axis).cast(DType.F64)
    shift = [int(other == axis) for other in range(x.rank)]
    previous = pad(peak, shift, [-amount for amount in shift], peak.constant(-math.inf))

    def relative(value: Tensor) -> Tensor:
        """Infinities that are equal would give NaN."""
        return value.equals(peak).select(1, (value - peak).apply(ops.EXP))

    sums = _by_routine(ops.SUM, relative(x.cast(DType.F64)), relative(previous), axis, False, False)
    return (peak + sums.apply(ops.LOG)).cast(x.dtype)


def _by_routine(
    reduction: ops.Reduction, x: Tensor, factors: Tensor | None, axis: int, exclusive: bool, reverse: bool
) -> Tensor:
    operands = [x, x.constant(reduction.identity(x.dtype)), *([factors] if factors else [])]
    sizes = (*around(x.shape, axis), ops.COMBINATIONS[reduction], int(exclusive), int(reverse), int(bool(factors)))
    return routine(x.builder, "scan", x.dtype, operands, [(x.dtype, x.shape)], sizes)[0]
