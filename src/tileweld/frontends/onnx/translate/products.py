"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable

from ....ir.dtypes import FLOATS, NUMBERS
from ...compose.einsum import einsum
from ...compose.elementwise import sqrt
from ...compose.movement import is_zero
from ...compose.tensor import Tensor
from ..operation import Operation
from .generators import require_sizes
from .indexing import INDICES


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


def _grouped_matmul(op: Operation) -> Tensor:
    x, groups = op.input(0, FLOATS, [2]), op.input(2, INDICES, [2])
    weights = op.input(1, [x.dtype], [3])
    weights = transposed(weights) if op.flag("transB") else weights
    x.require_shape([groups.shape[0], weights.shape[1]])
    # As a sum, the chosen matrices are read in place. A matrix product would need a copy of one for each row.
    y = (x.widened().unsqueeze([1, 3]) * weights.take(groups, 0).widened()).sum([2]).squeeze([2])
    if bias := op.optional(3, [x.dtype]):
        bias.require_shape([weights.shape[0], weights.shape[2]])
        y += bias.take(groups, 0).widened()
    return y.cast(x.dtype)


def _distances(op: Operation) -> Tensor:
    a = op.input(0, FLOATS, [2])
    b = op.input(1, [a.dtype], [2])
    b.require_shape([b.shape[0], a.shape[1]])
    apart = a.widened().unsqueeze([1]) - b.widened()  # a product would cancel between near points
    squares = (apart * apart).sum([2]).squeeze([2])
    return (sqrt(squares) if op.choice("metric", ("sqeuclidean", "euclidean")) == "euclidean" else squares).cast(
        a.dtype
    )


def _affine_grid(op: Operation) -> Tensor:
    theta, sizes, corners = op.input(0, FLOATS), require_sizes(op, op.sizes(1)), op.flag("align_corners")
    if len(sizes) not in (4, 5):
        op.fail(f"its size has {len(sizes)} entries, but must have 4 or 5")
    batch, _, *space = sizes
    theta.require_shape([batch, len(space), len(space) + 1])

    def column(number: int) -> Tensor:
        return theta.widened().view([batch, *space, len(space)], lambda *i: (i[0], i[-1], number))

    grid = column(len(space))
    for axis, extent in enumerate(space, 1):
        if corners:
            what = "aligned corners on an axis of size 1"  # engines put that point at -1, or at 0
            if op.builder.decide(is_zero(extent - 1), f"tileweld does not support {what} yet."):
                op.unsupported(what)
        count = op.wrap(op.builder.scalar(extent, grid.dtype))
        position = (2 * grid.positions(axis, grid.dtype) + 1 - count) / (count - 1 if corners else count)
        grid += position * column(len(space) - axis)  # the matrix takes the axes as x, y, z: from the last
    return grid.cast(theta.dtype)


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "MatMul": lambda op: op.input(0, NUMBERS) @ op.input(1, NUMBERS),
    "Gemm": _gemm,
    "GroupedMatMul": _grouped_matmul,
    "AffineGrid": _affine_grid,
    "com.microsoft.CDist": _distances,
    "Einsum": lambda op: einsum(op.text("equation"), op.inputs(NUMBERS)),
}
LIMITS = {
    "Gemm": "On integers, an `alpha` or a `beta` that is not whole",
    "AffineGrid": "`align_corners` on an axis of size 1",
}
