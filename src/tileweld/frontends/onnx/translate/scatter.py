"""ScatterND as a gather: each place in the data looks for the update that names it."""

from __future__ import annotations

from collections.abc import Callable

from ....ir.graph import flat_index
from ....ir.sizes import Expr, maximum, product
from ...compose.movement import is_negative, pad
from ...compose.tensor import Tensor
from ..operation import Operation
from .indexing import INDICES

_MOST_COMPARISONS = 2**28  # of places with indices; beyond it, a refusal serves better than a run that crawls


def _scatter_nd(op: Operation) -> Tensor:
    x, indices = op.input(0), op.input(1, INDICES, range(1, 64))
    updates, (*outer, width) = op.input(2, [x.dtype]), indices.shape
    if op.has("reduction") and op.text("reduction") != "none":
        op.unsupported("a reduction in a scatter")
    if isinstance(width, Expr) or width == 0:
        op.unsupported("indices whose last size is symbolic or 0")
    if width > x.rank:
        op.fail(f"{width} indices do not fit data of rank {x.rank}")
    places, rest, count = x.shape[:width], x.shape[width:], product(outer)
    updates.require_shape([*outer, *rest])
    what = f"a scatter whose places times its updates exceed {_MOST_COMPARISONS}"
    if (too_many := is_negative(_MOST_COMPARISONS - product(places) * count)) == 1:
        op.unsupported(what)
    op.builder.assume_false(too_many, f"tileweld does not support {what} yet.")

    # Looking the indices up, rather than multiplying them out, wraps the negative ones and checks the bounds.
    numbers, tuples = (
        op.wrap(op.builder.iota(places, lambda *i: flat_index(i, places))),
        indices.reshape([count, width]),
    )
    named = numbers.gather([count], lambda _: [tuples.slice(1, k, 1).squeeze([1]) for k in range(width)])
    chosen = numbers.unsqueeze([width]).equals(named).select(named.positions(0), -1).max([width]).squeeze([width])
    # Padding gives the other places something to read even if there are no updates.
    rows = pad(updates.reshape([count, *rest]), [0] * (1 + len(rest)), [maximum(1 - count, 0), *[0] * len(rest)])
    return (chosen >= 0).unsqueeze(range(width, x.rank)).select(rows.take(chosen.at_least(0), 0), x)


OPS: dict[str, Callable[[Operation], Tensor]] = {"ScatterND": _scatter_nd}
