"""Takes a view's index apart into a pad, a slice, a transpose and reshapes. What has no such form becomes a gather."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ....ir.dtypes import DType
from ....ir.evaluation import convert
from ....ir.graph import Shape, View, axes_of, flat_index
from ....ir.nests import typical
from ....ir.sizes import (
    Axis,
    Expr,
    FloorDiv,
    Size,
    atoms,
    axis,
    below,
    exact_quotient,
    leaves,
    maximum,
    minimum,
    product,
    proves,
    split_multiples,
    stride,
    substitute,
    total,
)
from .emitter import Emitter
from .scope import Op


@dataclass(frozen=True)
class _Cut:
    """What is taken of one dimension: element start + step * digit."""

    extent: Size
    start: Size
    digit: Axis | None = None
    step: int = 1

    @property
    def length(self) -> Size:
        return self.digit.extent if self.digit else 1


def view(out: Emitter, node: View, x: Op) -> Op:
    """The result broadcasts to the view's shape."""
    shape, index = node.shape or (1,), node.index or (0,)
    x = out.broadcast(x, node.inputs[0].shape)
    if not node.where:
        return _moved(out, x, shape, index) or _gathered(out, x, shape, index)
    fill = out.constant(convert(np.asarray(node.fill), node.dtype))
    if padded := _padded(out, x, index, node.where, fill):
        return _moved(out, padded[0], shape, padded[1]) or _gathered(out, padded[0], shape, padded[1])
    clamped = [minimum(maximum(entry, 0), size - 1) for entry, size in zip(index, x.shape, strict=True)]
    least = out.evaluate(reduce(minimum, node.where), axes_of(shape))
    inside = out.pointwise("LessEqual", out.evaluate(0), least, dtype=DType.BOOL)
    return out.pointwise("SelectV2", inside, _gathered(out, x, shape, clamped), fill)


def gather_nd(out: Emitter, x: Op, shape: Shape, entries: Sequence[Op]) -> Op:
    """There is an entry for each axis of x."""
    parts = [out.broadcast(entry, shape) for entry in entries]
    return out.move("GatherNd", [x, out.move("Pack", parts, (*shape, len(parts)), axis=len(shape))], shape)


def _gathered(out: Emitter, x: Op, shape: Shape, index: Sequence[Size]) -> Op:
    return gather_nd(out, x, shape, [out.evaluate(entry, axes_of(shape)) for entry in index])


def _axes(size: Size) -> list[Axis]:
    return sorted((var for var in leaves(size) if isinstance(var, Axis)), key=lambda var: var.name)


def _linear(size: Size) -> tuple[Size, dict[Axis, Size]] | None:
    """The value where every axis is 0, and the step along each."""
    steps = {var: step for var in _axes(size) if (step := stride(size, var)) is not None and not _axes(step)}
    return (substitute(size, dict.fromkeys(steps, 0)), steps) if len(steps) == len(_axes(size)) else None


def _padded(out: Emitter, x: Op, index: Shape, where: Shape, fill: Op) -> tuple[Op, Shape] | None:
    """A source that holds the fill wherever a condition fails, and the index into it."""
    lows: list[Size] = [0] * len(index)
    highs = [size - 1 for size in x.shape]
    for condition in where:
        for position, entry in enumerate(index):
            if _axes(entry) and not _axes(entry - condition):
                lows[position] = maximum(lows[position], entry - condition)
                break
            if _axes(entry) and not _axes(entry + condition):
                highs[position] = minimum(highs[position], entry + condition)
                break
        else:
            return None
    lengths = [high + 1 - low for low, high in zip(lows, highs, strict=True)]
    if not all(map(proves, lengths)):
        return None
    borders: list[Size] = []
    for entry, low, high in zip(index, lows, highs, strict=True):
        if proves(entry - low) and proves(high - entry):
            borders += [0, 0]
            continue
        if not (line := _linear(entry)) or not all(isinstance(step, int) for step in line[1].values()):
            return None
        reaches = [(proves(step), step * (var.extent - 1)) for var, step in line[1].items()]
        first, last = (line[0] + total(n for rises, n in reaches if rises == up) for up in (False, True))
        borders += [maximum(low - first, 0), maximum(last - high, 0)]
    shape = [a + length + b for a, length, b in zip(borders[::2], lengths, borders[1::2], strict=True)]
    result = out.move("PadV3", [_sliced(out, x, lows, lengths), out.sizes(borders), fill], shape)
    return result, tuple(entry - low + a for entry, low, a in zip(index, lows, borders[::2], strict=True))


def _sliced(out: Emitter, x: Op, starts: Sequence[Size], lengths: Sequence[Size]) -> Op:
    if tuple(lengths) == x.shape:
        return x
    to_end = [not isinstance(n, int) and a + n == size for a, n, size in zip(starts, lengths, x.shape, strict=True)]
    sizes = [-1 if rest else length for rest, length in zip(to_end, lengths, strict=True)]
    return out.move("Slice", [x, out.sizes(starts), out.sizes(sizes)], lengths)


def _moved(out: Emitter, x: Op, shape: Shape, index: Shape) -> Op | None:
    flat, count = flat_index(index, x.shape), product(x.shape)
    used = [size if var in leaves(flat) else 1 for var, size in zip(axes_of(shape), shape, strict=True)]
    in_order = flat_index([var if var in leaves(flat) else 0 for var in axes_of(shape)], used)
    if flat == in_order and product(used) == count:
        return _aligned(out, x, used)
    for entries, extents in (index, x.shape), ((flat,), (count,)):
        entries, digits = _split_axes(entries, shape)
        found = [_cuts(entry, extent) for entry, extent in zip(entries, extents, strict=True)]
        cuts = [cut for each in found for cut in each or ()]
        taken = [cut.digit for cut in cuts if cut.digit]
        if all(found) and len(set(taken)) == len(taken):
            return _arranged(out, _cut(out, x, cuts), cuts, digits)
    return None


def _aligned(out: Emitter, x: Op, shape: Sequence[Size]) -> Op:
    """In that shape, but for leading sizes of 1, which broadcasting adds."""
    return x if (1,) * (len(shape) - len(x.shape)) + x.shape == tuple(shape) else out.reshape(x, shape)


def _split_axes(entries: Shape, shape: Shape) -> tuple[Shape, list[list[Axis]]]:
    """Cuts the result's axes into digits, for as long as that takes a division out of the index."""
    digits = [_axes(var) for var in axes_of(shape)]
    while split := next((found for entry in entries if (found := _division(entry))), None):
        var, divisor, count = split
        new = axis(f"{var.name}a", count) * divisor + axis(f"{var.name}b", divisor)
        entries = tuple(substitute(entry, {var: new}) for entry in entries)
        digits = [[part for old in run for part in (_axes(new) if old == var else [old])] for run in digits]
    return entries, digits


def _division(size: Size) -> tuple[Axis, Size, Size] | None:
    """An axis that the expression divides, and the two factors into which that cuts its extent."""
    for atom in atoms(size):
        if isinstance(atom, FloorDiv) and _axes(atom):
            dividend, divisor = atom.parts
            if inner := _division(dividend):
                return inner
            for var, step in (_linear(dividend) or (0, {}))[1].items():
                low = exact_quotient(divisor, step)
                high = exact_quotient(var.extent, low) if low and proves(low) else None
                if low and high and 1 not in (low, high):
                    return var, low, high
    return None


def _cuts(entry: Size, extent: Size) -> list[_Cut] | None:
    """One dimension of the source as several, of which each has at most one digit."""
    if not (line := _linear(entry)):
        return None
    start, steps = line
    if not steps:
        return [_Cut(extent, start)]
    cuts: list[_Cut] = []
    for var in sorted(steps, key=lambda var: -abs(typical(steps[var]))):
        step = steps[var]
        if len(cuts) == len(steps) - 1 and isinstance(step, int):
            return [*cuts, _Cut(extent, start, var, step)] if not cuts or below(start + step * var, extent) else None
        if not proves(step) or (count := exact_quotient(extent, step)) is None:
            return None
        whole = isinstance(start, int) and isinstance(step, int)
        first, start = (start // step, start % step) if whole else split_multiples(start, step)
        if not below(first + var, count):
            return None
        cuts, extent = [*cuts, _Cut(count, first, var)], step
    return [*cuts, _Cut(extent, start)] if start == 0 or below(start, extent) else None


def _cut(out: Emitter, x: Op, cuts: Sequence[_Cut]) -> Op:
    x, starts, lengths = out.reshape(x, [c.extent for c in cuts]), [c.start for c in cuts], [c.length for c in cuts]
    if all(cut.step == 1 for cut in cuts):
        return _sliced(out, x, starts, lengths)
    # An end is counted from the back where it may be -1, which would mean the last element.
    ends = [cut.start + cut.step * cut.length - (cut.extent if cut.step < 0 else 0) for cut in cuts]
    whole = [
        isinstance(end, Expr) and (cut.step, cut.length) == (1, cut.extent) for cut, end in zip(cuts, ends, strict=True)
    ]
    bounds: list[Sequence[Size]] = [
        starts,
        [0 if skip else end for skip, end in zip(whole, ends, strict=True)],
        [cut.step for cut in cuts],
    ]
    mask = sum(skip << position for position, skip in enumerate(whole))
    return out.move("StridedSlice", [x, *map(out.sizes, bounds)], lengths, end_mask=mask)


def _arranged(out: Emitter, x: Op, cuts: Sequence[_Cut], digits: Sequence[Sequence[Axis]]) -> Op:
    """Puts the digits in the result's order, repeats along those that the source lacks, and merges them."""
    places = {cut.digit: position for position, cut in enumerate(cuts) if cut.digit}
    runs = [run if places.keys() & set(run) else [] for run in digits]
    flat = [digit for run in runs for digit in run]
    if (moved := [places[digit] for digit in flat if digit in places]) != sorted(moved):
        rest = iter(moved)
        order = [next(rest) if cut.digit else position for position, cut in enumerate(cuts)]
        x = out.move("TransposeD", [x], [x.shape[position] for position in order], perm=order)
    if len(flat) > len(places):
        x = _aligned(out, x, [digit.extent if digit in places else 1 for digit in flat])
        x = out.broadcast(x, [digit.extent for digit in flat])
    return _aligned(out, x, [product(digit.extent for digit in run) for run in runs])
