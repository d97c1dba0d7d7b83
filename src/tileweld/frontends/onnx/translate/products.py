"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable

from ....ir.dtypes import NUMBERS
from ...compose.einsum import einsum
from ...compose.tensor import Tensor
from ..operation import Operation


def transposed(x: Tensor) -> Tensor:
    """With the last two axes swapped, if it has two."""
    return x if x.rank < 2 else x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _gemm(op: Operation) -> Tensor:
    a = op.input(0, NUMBERS, [2] if op.opset < 29 else range(1, 64))
    b, c = op.input(1, [a.dtype], [2]), op.optional(2, [a.dtype])
    alpha, beta = op.real("alpha", 1), op.real("beta", 1)
    if a.dtype.is_integer and not all(x.is_integer() and abs(x) < 2**31 for x in (alpha, beta)):
        op.unsupported("integer matrices with an alpha or a beta that is not a small whole number")
    y = ((transposed(a) if op.flag("transA") else a) @ (transposed(b) if op.flag("transB") else b)).widened()
    y = y.scaled(int(alpha) if a.dtype.is_integer else alpha)
    if c and beta != 0:
        y += c.widened().scaled(int(beta) if a.dtype.is_integer else beta).broadcast(y.shape)
    return y.cast(a.dtype)


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "MatMul": lambda op: op.input(0, NUMBERS) @ op.input(1, NUMBERS),
    "Gemm": _gemm,
    "Einsum": lambda op: einsum(op.text("equation"), op.inputs(NUMBERS)),
}
