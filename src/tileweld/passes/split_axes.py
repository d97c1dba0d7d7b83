"""Splits loops until indices are plain sums of axes, and nests that share a buffer see it in the same pieces.

Fusion can then match one nest's axes with another's. Scheduling merges the pieces again wherever it can.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from ..ir.nests import Lowered, Nest
from ..ir.sizes import Atom, Axis, FloorDiv, Named, Size, atoms, axis, exact_quotient, leaves, proves, stride
from ..ir.target import Target
from ..ir.values import Buffer, Holds

_MOST_SPLITS = 2  # in a row. Without a limit, a chain of strided layers halves an axis over and over.
_MOST_PIECES = 8  # that the borders of concats may cut one nest into
_MOST_CUTS = 32  # of one buffer. Each of its users tries them all, and each part of a concat may bring one.


def split_axes(lowered: Lowered, target: Target) -> Lowered:
    splits: Counter[str] = Counter()  # how many splits made each axis
    pieces = (piece for nest in lowered.nests for piece in _pieces(_without_divisions(nest, splits)))
    nests = [_without_divisions(piece, splits) for piece in pieces]
    users: dict[Buffer, dict[int, None]] = defaultdict(dict)
    written = {nest.buffer for nest in nests}
    for number, nest in enumerate(nests):
        for buffer in written.intersection([nest.buffer, *(load.buffer for load in nest.loads)]):
            users[buffer][number] = None
    pending = dict.fromkeys(nest.buffer for nest in nests)
    while pending:
        buffer, _ = pending.popitem()
        cuts = (*{cut: None for number in users[buffer] for cut in _cuts(nests[number], buffer)},)[:_MOST_CUTS]
        for number in users[buffer]:
            while new := _cut(nests[number], buffer, cuts, splits):
                nests[number] = new
                pending |= {b: None for b in (new.buffer, *(load.buffer for load in new.loads)) if b in written}
    return replace(lowered, nests=tuple(nests))


def _splittable(nest: Nest) -> tuple[Axis, ...]:
    return nest.axes if nest.is_contraction else nest.axes + nest.reduced


def _divides(inner: Size, loop: Axis) -> bool:
    outer = exact_quotient(loop.extent, inner)
    return outer is not None and 1 not in (outer, inner) and proves(inner) and proves(outer)


def _split(nest: Nest, loop: Axis, inner: Size, splits: Counter[str]) -> Nest:
    outer = exact_quotient(loop.extent, inner)
    assert outer is not None
    high, low = Axis(f"{loop.name}a", outer), Axis(f"{loop.name}b", inner)
    splits[high.name] = splits[low.name] = splits[loop.name] + 1
    return nest.substitute({loop: high * inner + low})


@lru_cache(maxsize=1 << 12)
def _divisions(size: Size) -> tuple[Atom, ...]:
    compound = [atom for atom in atoms(size) if not isinstance(atom, Axis | Named)]
    inside = [found for atom in compound for part in atom.parts for found in _divisions(part)]
    return (*inside, *(atom for atom in compound if isinstance(atom, FloorDiv)))


def _without_divisions(nest: Nest, splits: Counter[str]) -> Nest:
    for division in dict.fromkeys(chain.from_iterable(map(_divisions, nest.indices))):
        dividend, divisor = division.parts
        for loop in _splittable(nest):
            step = stride(dividend, loop)
            if step and (inner := exact_quotient(divisor, step)) and _divides(inner, loop):
                return _without_divisions(_split(nest, loop, inner, splits), splits)
    return nest


def _steps(nest: Nest, buffer: Buffer, loops: tuple[Axis, ...]) -> dict[tuple[Axis, Size], None]:
    """Each loop with each stride that it has in the buffer."""
    offsets = [nest.offset] if nest.buffer == buffer else []
    offsets += [load.offset for load in nest.loads if load.buffer == buffer and not load.where]
    return {(loop, step): None for offset in offsets for loop in loops if (step := stride(offset, loop))}


def _cuts(nest: Nest, buffer: Buffer) -> list[Size]:
    """The strides at which the nest sees an axis of the buffer end."""
    return [step * loop.extent for loop, step in _steps(nest, buffer, nest.axes + nest.reduced)]


def _cut(nest: Nest, buffer: Buffer, cuts: tuple[Size, ...], splits: Counter[str]) -> Nest | None:
    for loop, step in _steps(nest, buffer, _splittable(nest)):
        if splits[loop.name] < _MOST_SPLITS and (inner := _first_cut(loop, step, cuts)):
            return _split(nest, loop, inner, splits)
    return None


@lru_cache(maxsize=1 << 12)
def _first_cut(loop: Axis, step: Size, cuts: tuple[Size, ...]) -> Size | None:
    """The inner extent, for the first of the cuts that lies within the loop."""
    return next((inner for cut in cuts if (inner := exact_quotient(cut, step)) and _divides(inner, loop)), None)


def _pieces(nest: Nest) -> list[Nest]:
    """One nest for each side of the borders of the concats that it reads, so that none evaluates both."""
    done: list[Nest] = []
    pending = [nest]
    while pending:
        piece = pending.pop()
        halves = None if piece.reduction or len(done) + len(pending) + 2 > _MOST_PIECES else _halves(piece)
        if halves:
            pending += reversed(halves)
        else:
            done.append(piece)
    return done


def _halves(nest: Nest) -> list[Nest] | None:
    """A concat's border is a condition that selects one side, while its opposite guards the other."""
    conditions = set(nest.indices)
    for condition in (c for value in nest.values if isinstance(value, Holds) for c in value.conditions):
        for loop in nest.axes:
            if -1 - condition in conditions and stride(condition, loop) == -1:
                border = condition + loop + 1
                fixed = not any(isinstance(var, Axis) for var in leaves(border))
                if fixed and proves(border) and proves(loop.extent - border):
                    before, after = axis(loop.name, border), axis(loop.name, loop.extent - border)
                    return [nest.substitute({loop: before}), nest.substitute({loop: after + border})]
    return None
