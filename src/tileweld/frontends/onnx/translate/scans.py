"""Running sums and products, as masked reductions: the work grows with the square of the axis's length."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....ir import ops
from ....ir.dtypes import NUMBERS
from ...compose.tensor import Tensor
from ..operation import Operation


def _scan(reduction: ops.Reduction, op: Operation) -> Tensor:
    x, axes = op.input(0, NUMBERS), op.numbers(1)
    if len(axes) != 1:
        op.fail(f"its axis is {axes}, but must be one number")
    axis = op.axis(axes[0], x.rank)
    shape = (*x.shape[: axis + 1], *x.shape[axis:])
    pairs = x.view(shape, lambda *i: (*i[:axis], *i[axis + 1 :]))
    result, term = pairs.positions(axis), pairs.positions(axis + 1)
    earlier, later = (result, term) if op.flag("reverse") else (term, result)
    counted = earlier < later if op.flag("exclusive") else earlier <= later
    return counted.select(pairs, reduction.identity(x.dtype)).reduce(reduction, [axis + 1]).squeeze([axis + 1])


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "CumSum": partial(_scan, ops.SUM),
    "CumProd": partial(_scan, ops.PRODUCT),
}
