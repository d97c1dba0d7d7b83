"""Merges adjacent axes into long ones, and stops tiling axes too short to be worth it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, permutations

from ..ir.nests import Nest, typical, volume
from ..ir.sizes import Axis, Size, stride, total
from ..ir.values import Buffer, Role
from ..passes.clusters import is_stack
from .draft import Draft

TINY, SHORT = 4, 16  # extents: always unrolled, and unrolled where that makes accesses contiguous
_LONG_ROWS, _CACHED_WEIGHTS = 24, 1 << 15


def merge_axes(draft: Draft, runs: Sequence[int] | None = None) -> tuple[Draft, dict[Axis, tuple[Axis, ...]]]:
    """Also returns the original axes behind each tiled one. `runs` dictates how many go into each, in order."""
    draft, parents = merge_tiled_axes(draft, runs)
    draft = _untile_short_axes(draft) if runs is None else draft
    return replace(draft, nests=tuple(_merge_inner(draft, nest) for nest in draft.nests)), parents


def merge_tiled_axes(draft: Draft, runs: Sequence[int] | None = None) -> tuple[Draft, dict[Axis, tuple[Axis, ...]]]:
    parents: dict[Axis, tuple[Axis, ...]] = {axis: (axis,) for axis in draft.outer}
    ends = set(accumulate(runs or ()))
    dictated = iter([n for n in range(1, len(draft.outer)) if n not in ends])

    def next_pair(now: Draft, count: int = len(draft.outer)) -> tuple[Axis, Axis] | None:
        if runs is None:
            return _pair(now, _merges_cleanly) or _pair(now, _merges_in_matmuls)
        low = next(dictated, count) - (count - len(now.outer))
        return (now.outer[low - 1], now.outer[low]) if low < len(now.outer) else None

    while pair := next_pair(draft):
        merged, mapping = as_one(*pair)
        parents[merged] = parents[pair[0]] + parents[pair[1]]
        outer = tuple(merged if axis == pair[1] else axis for axis in draft.outer if axis != pair[0])
        draft = Draft(tuple(nest.substitute(mapping) for nest in draft.nests), outer)
    return draft, parents


def as_one(high: Axis, low: Axis) -> tuple[Axis, dict[Axis, Size]]:
    merged = Axis(low.name, high.extent * low.extent)
    return merged, {high: merged // low.extent, low: merged % low.extent}


def adjacent(indices: Iterable[Size], high: Axis, low: Axis) -> bool:
    return all((step := stride(i, low)) is not None and stride(i, high) == step * low.extent for i in indices)


def _alike(nest: Nest, high: Axis, low: Axis) -> bool:
    return (high in nest.reduced) == (low in nest.reduced)


def _pair(draft: Draft, merges: Callable[[Draft, Axis, Axis], bool]) -> tuple[Axis, Axis] | None:
    pairs = (
        (high, low) for high, low in permutations(draft.outer, 2) if all(_alike(s, high, low) for s in draft.nests)
    )
    return next((pair for pair in pairs if merges(draft, *pair)), None)


def _merges_cleanly(draft: Draft, high: Axis, low: Axis) -> bool:
    return all(adjacent(nest.indices, high, low) for nest in draft.nests)


def _merges_in_matmuls(draft: Draft, high: Axis, low: Axis) -> bool:
    """A matmul's rows, and its columns, merge even if that leaves a division in its prologue or epilogue."""
    operands = [load for nest in draft.contractions for load in nest.operands]
    if not (any(low not in load.axes for load in operands) and adjacent((x.offset for x in operands), high, low)):
        return False
    windowed = (x for nest in draft.contractions if nest.row and nest.row.unfolds for x in nest.operands)
    if not all(adjacent(x.indices, high, low) for x in windowed):  # padding lies between an image's rows
        return False
    if low in draft.contractions[0].columns:
        return True
    if any(is_stack(nest, set(nest.axes) - set(draft.outer)) for nest in draft.contractions):
        return draft.outer.index(low) == draft.outer.index(high) + 1
    # Rows that are long already need not pay for the division, while the weights stay in the cache between them.
    weights = typical(total(nest.operands[1].buffer.size for nest in draft.contractions))
    if isinstance(low.extent, int) and low.extent >= _LONG_ROWS and weights <= _CACHED_WEIGHTS:
        return False
    if any(low in load.axes for load in operands):
        return True
    # Operands in scratch do not show the tiled axes yet. Any order would be right; that of the results is best.
    return adjacent((nest.offset for nest in draft.nests), high, low)


def _merge_inner(draft: Draft, nest: Nest) -> Nest:
    """Also names the inner axes by position, so that nests over the same elements have the same axes."""

    def mergeable(high: Axis, low: Axis) -> bool:
        return _alike(nest, high, low) and adjacent(nest.indices, high, low)

    while pair := next((pair for pair in permutations(draft.inner(nest), 2) if mergeable(*pair)), None):
        nest = nest.substitute(as_one(*pair)[1])
    inner = sorted(draft.inner(nest), key=lambda axis: axis.name)
    return nest.substitute({axis: Axis(f"j{position}", axis.extent) for position, axis in enumerate(inner)})


def _untile_short_axes(draft: Draft) -> Draft:
    for axis in reversed(draft.outer):
        flat = not any(map(draft.inner, draft.nests))
        others = tuple(other for other in draft.outer if other != axis)
        short = isinstance(axis.extent, int) and axis.extent <= (SHORT if flat and axis == draft.outer[-1] else TINY)
        if short and not draft.contractions and typical(volume(others)) > SHORT * TINY:

            def widen(buffer: Buffer, offset: Size, axis: Axis = axis) -> tuple[Buffer, Size]:
                if buffer.role is not Role.SCRATCH:
                    return buffer, offset
                return replace(buffer, size=buffer.size * axis.extent), offset + axis * buffer.size

            draft = Draft(tuple(nest.substitute({}, widen) for nest in draft.nests), others)
    return draft
