"""Running sums and products."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....ir import ops
from ....ir.dtypes import FLOATS, NUMBERS
from ...compose.scans import log_cumsum_exp, scan
from ...compose.tensor import Tensor
from ..operation import Operation


def _scan(reduction: ops.Reduction, op: Operation) -> Tensor:
    x, axes = op.input(0, NUMBERS), op.numbers(1)
    if len(axes) != 1:
        op.fail(f"its axis is {axes}, but must be one number")
    return scan(reduction, x, op.axis(axes[0], x.rank), op.flag("exclusive"), op.flag("reverse"))


def _log_cumsum_exp(op: Operation) -> Tensor:
    x = op.input(0, FLOATS)
    return log_cumsum_exp(x, op.axis(op.integer("axis", 0), x.rank))


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "CumSum": partial(_scan, ops.SUM),
    "CumProd": partial(_scan, ops.PRODUCT),
    "LogCumSumExp": _log_cumsum_exp,
}
