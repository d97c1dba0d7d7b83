"""A phase's cases: a few sets of constant tiles, and what each costs at the sizes of a launch."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ...ir.dtypes import HALVES
from ...ir.nests import typical
from ...ir.sizes import LARGEST, Axis, Size, guess, interval, product, stride, substitute
from ...ir.tile import Phase, Sweep
from ...ir.values import Fold, Load, Value, walk
from ..expressions import Values, evaluator
from .facts import REGISTER_ELEMENTS, Gpu

LEAST_SIDE = 16  # of a matrix instruction's operands
_COALESCED = 32  # neighbouring elements, which a warp reads at once
_MAP_TILE, _FOLD_TILE, _SPLIT_TILE = 1024, 2048, 4096  # elements
_WIDTHS = 64, 1024, 4096  # for a contiguous axis whose length is not known
_FEW_TAPS = 7
# Rows, columns and depth, by the bytes of an operand's element.
_MATRIX_TILES = {2: ((128, 128, 64), (64, 64, 64), (16, 32, 128)), 4: ((128, 64, 32), (64, 32, 32), (16, 32, 64))}
_LAUNCH_CYCLES, _TILE_CYCLES, _BYTES_A_CYCLE = 3000, 100, 32  # the last for one multiprocessor


@dataclass(frozen=True, eq=False)
class Case:
    blocks: Mapping[Axis, int]  # each a power of 2, in the order of a tile's dimensions
    looped: frozenset[Axis]  # the others are tiled, or taken whole: it serves only if those fit their blocks
    warps: int
    stages: int  # of a loop's loads that are in flight
    layout: Layout = field(repr=False)

    def tile_counts(self, sizes: Values) -> list[int]:
        extents = self.layout.at(sizes)
        return [-(-extents[axis] // self.blocks[axis]) for axis in self.layout.tiled]

    def cycles(self, sizes: Values, gpu: Gpu) -> float:
        """A rough estimate, which only has to rank cases and schedules. It is infinite if the case cannot serve."""
        layout, extents = self.layout, self.layout.at(sizes)
        steps = {axis: -(-extents[axis] // block) for axis, block in self.blocks.items() if axis not in layout.tiled}
        if any(count > 1 and axis not in self.looped for axis, count in steps.items()):
            return math.inf

        def elements(axes: Iterable[Axis]) -> int:
            return math.prod(self.blocks[a] * (steps[a] if a in self.looped else 1) for a in axes)

        tile = _TILE_CYCLES * (1 + sum(steps[axis] for axis in self.looped) / self.stages)
        for axes, _, width in layout.accesses:
            tile += elements(axes) * width * (1 + bool(axes & self.looped & layout.revisited)) / _BYTES_A_CYCLE
        tile += sum(elements(term_axes(x)) / x.row.per_cycle for x in layout.folds if x.row)
        return _LAUNCH_CYCLES + -(-math.prod(self.tile_counts(sizes)) // gpu.multiprocessors) * tile


def term_axes(fold: Fold) -> frozenset[Axis]:
    return fold.axes.union(fold.over)


class Layout:
    """A phase's axes, and how it uses each."""

    def __init__(self, phase: Phase) -> None:
        self.phase, self.tiled = phase, [loop.axis for loop in phase.loops]
        self.sweeps = sweeps = [statement for statement in phase.body if isinstance(statement, Sweep)]
        self.values = walk(store.value for sweep in sweeps for store in sweep.stores)
        self.folds = [value for value in self.values if isinstance(value, Fold)]
        groups = [*(sweep.axes for sweep in sweeps), *(fold.over for fold in self.folds)]
        self.extents: dict[Axis, Size] = {loop.axis: loop.extent for loop in phase.loops}
        self.extents |= {axis: axis.extent for group in groups for axis in group if axis not in self.extents}
        self.reduced = {axis for fold in self.folds for axis in fold.over}
        self.accesses = [(frozenset(x.axes), s.offset, s.buffer.dtype.bytes) for x in sweeps for s in x.stores]
        self.accesses += [(x.axes, x.offset, x.dtype.bytes) for x in self.values if isinstance(x, Load)]
        # Those of the values that a loop would have to compute again.
        passes = Counter(axis for group in groups for axis in group)
        self.revisited = {axis for axis, count in passes.items() if count > 1 and axis not in self.tiled}
        self._evaluate = evaluator(*self.extents.values())
        largest = max(typical(self._volume(axes)) for axes, _, _ in self.accesses)
        large = [(axes, offset) for axes, offset, _ in self.accesses if 8 * typical(self._volume(axes)) >= largest]
        numbers = [loop.number for loop in phase.loops]
        gaps = {a: min((_gap(x, a, numbers) for axes, x in large if a in axes), default=LARGEST) for a in self.extents}
        self.fastest_first = sorted(reversed(self.extents), key=gaps.__getitem__)
        self.contiguous = [axis for axis in self.fastest_first if gaps[axis] <= 2]

    def _volume(self, axes: Iterable[Axis]) -> Size:
        return product(self.extents[axis] for axis in axes)

    def at(self, sizes: Values) -> dict[Axis, int]:
        return {axis: max(extent, 0) for axis, extent in zip(self.extents, self._evaluate(sizes), strict=True)}

    def most(self, axis: Axis) -> float:
        return interval(self.extents[axis])[1]

    def cover(self, axis: Axis) -> int:
        """The least block that takes it whole."""
        return 1 << (max(int(min(self.most(axis), LARGEST)), 1) - 1).bit_length()

    def case(self, blocks: dict[Axis, int], whole: Iterable[Axis], warps: int, stages: int) -> Case:
        looped = {axis for axis in blocks if axis not in self.tiled and blocks[axis] < self.most(axis)}
        return Case(blocks, frozenset(looped.difference(whole)), warps, stages, self)


def _gap(offset: Size, axis: Axis, numbers: Iterable[Size]) -> int:
    """About how far apart an access's elements lie along the axis."""
    if (step := stride(offset, axis)) is None:
        origin: dict[object, Size] = dict.fromkeys(numbers, 0)
        step = substitute(offset, origin | {axis: 1}) - substitute(offset, origin | {axis: 0})
    return abs(guess(step)) or LARGEST


def cases_of(phase: Phase, gpu: Gpu) -> list[Case]:
    layout = Layout(phase)
    products = [fold for fold in layout.folds if fold.row]
    if any(a.axes - b.axes and b.axes - a.axes for a, b in (fold.inputs for fold in products)):  # no mere vector's
        width = max(2 if x.row and x.row.a in HALVES else 4 for x in products)
        cases = [_for_matrices(layout, products, tile, width) for tile in _MATRIX_TILES[width]]
    else:
        cases = [*(_for_rows(layout, width, True) for width in _WIDTHS), _for_rows(layout, _WIDTHS[1], False)]
    cases = list({(*case.blocks.items(), case.looped): case for case in cases}.values())
    if all(isinstance(extent, int) for extent in layout.extents.values()):
        return [min(cases, key=lambda case: case.cycles({}, gpu))]
    return cases


def _largest(shapes: Iterable[Iterable[Axis]], blocks: Mapping[Axis, int]) -> int:
    return max(math.prod(blocks[axis] for axis in shape) for shape in shapes)


def _for_rows(layout: Layout, width: int, holds_rows: bool) -> Case:
    """`width` is the block of a contiguous axis of unknown length. With `holds_rows`, a revisited one has to fit."""
    shapes = {*(axes for axes, _, _ in layout.accesses), *map(term_axes, layout.folds)}
    blocks = {axis: layout.cover(axis) if axis in layout.phase.held else 1 for axis in reversed(layout.fastest_first)}
    inner = [axis for axis in layout.fastest_first if axis not in layout.tiled]
    is_known = {
        axis: layout.most(axis) <= REGISTER_ELEMENTS or isinstance(layout.extents[axis], int) for axis in blocks
    }
    room = REGISTER_ELEMENTS // (2 if any(_is_wide(value, blocks) for value in layout.values) else 1)

    def fits(axis: Axis, block: int, budget: int) -> bool:
        return _largest([shape for shape in shapes if axis in shape] or [[axis]], blocks | {axis: block}) <= budget

    def grow(axes: list[Axis], budget: int, limit: int = LARGEST) -> None:
        """Doubles them in turn."""
        while axes:
            axis, *axes = axes
            most = min(layout.cover(axis), limit, LARGEST if is_known[axis] else width)
            if blocks[axis] < most and fits(axis, 2 * blocks[axis], budget):
                blocks[axis] *= 2
                axes.append(axis)

    whole = []
    grow([axis for axis in layout.contiguous if axis not in layout.revisited], _MAP_TILE, _COALESCED)
    for axis in (axis for axis in inner if axis in layout.revisited):
        block = layout.cover(axis) if is_known[axis] else width
        if (is_known[axis] or (holds_rows and axis in layout.contiguous)) and fits(axis, block, room):
            blocks[axis] = block
            whole.append(axis)
    is_split = not layout.reduced.isdisjoint(layout.tiled)
    budget = _SPLIT_TILE if is_split else _FOLD_TILE if layout.folds else _MAP_TILE
    # A window's few taps stay a plain loop, which pads nothing.
    taps = [a for a in inner if layout.most(a) <= _FEW_TAPS and a not in layout.contiguous]
    rest = [axis for axis in layout.fastest_first if axis not in taps]
    grow([axis for axis in layout.contiguous if axis in layout.reduced], budget)
    grow([axis for axis in rest if axis in layout.reduced], budget)
    grow(layout.contiguous, budget)
    grow([axis for axis in rest if is_known[axis]], budget)
    grow(rest, budget)
    elements = _largest(shapes, blocks)
    return layout.case(blocks, whole, min(max(elements // 512, 4 if elements > 128 else 1), 16), 1)


def _is_wide(value: Value, axes: Iterable[Axis]) -> bool:
    return value.dtype.bytes == 8 and value.axes.issuperset(axes)


def _for_matrices(layout: Layout, products: list[Fold], tile: tuple[int, int, int], width: int) -> Case:
    """Each product gets one axis of rows, one of columns and its depth. Any other axis goes one index at a time."""
    held, chosen = layout.phase.held, dict[Axis, int]()
    nested = len(layout.folds) > 1

    def choose(axes: Iterable[Axis], block: int) -> Axis | None:
        def merit(axis: Axis) -> tuple[bool, bool, int, int]:
            length = min(typical(layout.extents[axis]), block)
            return axis in chosen, axis in held, length, -layout.fastest_first.index(axis)

        if (axis := max(axes, key=merit, default=None)) is not None:
            block = layout.cover(axis) if axis in held else min(block, layout.cover(axis), chosen.get(axis, block))
            chosen[axis] = max(block, LEAST_SIDE)
        return axis

    rows = []
    for fold in products:
        a, b = (x.axes.difference(fold.over) for x in fold.inputs)
        rows.append(choose(a - b, tile[0]))
        # Beside a loop over its columns, a short depth is held whole, and its first operand is loaded once.
        is_short = layout.most(fold.over[0]) <= 256 and any(x.running and set(x.over) & b for x in layout.folds)
        choose(fold.over, 256 if is_short else min(tile[2], 128 // width) if nested else tile[2])
        choose(b - a, 128 if nested and rows[-1] else tile[1])
    others = {a: layout.cover(a) if a in held else 1 for a in reversed(layout.fastest_first) if a not in chosen}
    blocks = others | chosen
    tiles = [axes for x in products for axes in (x.axes, *(operand.axes for operand in x.inputs))]
    room = 2 * REGISTER_ELEMENTS * 2 // width // (2 if nested else 1)
    free = [axis for axis in chosen if axis not in held]
    while _largest(tiles, blocks) > room:
        crowded = [
            a for a in free if blocks[a] > LEAST_SIDE and any(a in t and _largest([t], blocks) > room for t in tiles)
        ]
        if not crowded:
            break
        blocks[max(crowded, key=lambda a: (a in rows, blocks[a]))] //= 2
    # Float32 also keeps the pieces of its operands in registers.
    is_heavy = any(row and blocks[row] > 64 for row in rows) or (nested and width == 4 and max(blocks.values()) > 64)
    return layout.case(blocks, (), 8 if is_heavy else 4, 2 if nested else 3)
