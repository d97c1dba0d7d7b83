"""Prints one case of a phase as a Triton kernel. A value is computed once, outside every loop that it can be."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from ...ir import ops, values
from ...ir.dtypes import DType
from ...ir.order import needs_first
from ...ir.sizes import Atom, Axis, Size, proves
from ...ir.tile import Store
from ...ir.values import Checked, Fold, Holds, Index, Literal, Load, Map, Value
from ...schedule.running import last_visible
from .indices import Scope, Tile
from .maps import apply, cast, filled, pointer_type
from .tiles import LEAST_SIDE, Case, term_axes


@dataclass(frozen=True)
class Code:
    """A kernel. Its arguments are addresses, the last of which are those of two int64 for each fault; then numbers."""

    name: str
    text: str
    signature: tuple[tuple[str, str], ...]
    warps: int
    stages: int


@dataclass(frozen=True)
class Printed:
    code: Code
    numbers: tuple[Atom, ...]  # that the host passes
    indices: tuple[Size, ...]  # that the kernel computes
    faults: int


def print_case(case: Case, name: str, is_wide: bool) -> Printed:
    """A wide kernel has indices of 64 bits."""
    printer, layout = _Printer(case, is_wide), case.layout
    printer.start()
    invariant = (printer.invariants([x.value for x in sweep.stores], sweep.axes) for sweep in layout.sweeps)
    printer.compute([x for found in invariant for x in found], only_folds=True)  # so that all sweeps' share loops
    for sweep in layout.sweeps:
        printer.within(sweep.axes, [x.value for x in sweep.stores], partial(printer.store, sweep.stores, sweep.axes))
    faults = max((value.fault + 1 for value in layout.values if isinstance(value, Checked)), default=0)
    signature = (
        *((buffer.name, pointer_type(buffer.dtype)) for buffer in layout.phase.buffers),
        *((f"fault{number}", "*i64") for number in range(faults)),
        *((number, "i64" if is_wide else "i32") for number in printer.arguments.values()),
    )
    text = "\n".join([f"def {name}({', '.join(name for name, _ in signature)}):", *printer.lines, ""])
    code = Code(name, text, signature, case.warps, case.stages)
    return Printed(code, tuple(printer.arguments), tuple(printer.printed), faults)


class _Printer(Scope):
    def __getitem__(self, value: Value) -> Tile:
        return self.known[value][0]

    def invariants(self, roots: Iterable[Value], axes: Iterable[Axis]) -> list[Value]:
        """The outermost values under the roots that need no loop over these axes, nor that of a fold in between."""
        found: dict[Value, None] = {}
        pending = [(root, self.case.looped.intersection(axes)) for root in roots]
        seen = set(pending)
        for value, open_axes in pending:
            if value.axes.isdisjoint(open_axes):
                found[value] = None
                continue
            inside = open_axes | self.case.looped.intersection(value.over) if isinstance(value, Fold) else open_axes
            new = [(x, inside) for x in dict.fromkeys(value.inputs) if (x, inside) not in seen]
            seen.update(new)
            pending += new
        return list(found)

    def needs(self, value: Value) -> Sequence[Value]:
        if value in self.known:
            return ()
        return self.invariants(value.inputs, value.over) if isinstance(value, Fold) else value.inputs

    def compute(self, roots: Iterable[Value], only_folds: bool = False) -> None:
        """Folds go first, so that an epilogue's operands take no registers during their loops."""
        order = [value for value in needs_first(roots, self.needs) if value not in self.known]
        folds = [value for value in order if isinstance(value, Fold)]
        for fold in folds:
            if fold not in self.known:
                self.fold([x for x in folds if x.over == fold.over and x not in self.known and self.is_ready(x)])
        for value in () if only_folds else order:
            if value not in self.known:
                tile = self.value(value)
                self.known[value] = tile if tile.text.isidentifier() else self.name(tile), value.axes

    def is_ready(self, fold: Fold) -> bool:
        return all(x in self.known for x in needs_first(self.needs(fold), self.needs) if isinstance(x, Fold))

    def within(
        self, axes: Sequence[Axis], roots: list[Value], body: Callable[[], None], end: Tile | None = None
    ) -> None:
        """Prints the body in loops over those of the axes that have one, with the roots computed."""
        looped = [axis for axis in axes if axis in self.case.looped]
        self.compute(self.invariants(roots, looped))
        if not looped:
            return body()
        with self.loop(looped[0], end):
            self.within(looped[1:], roots, body)

    def store(self, stores: Sequence[Store], axes: Sequence[Axis]) -> None:
        mask = self.mask(axes)
        for store in stores:
            value, dtype = self[store.value], store.buffer.dtype
            text = cast(value.text, store.value.dtype, dtype) + ".to(tl.uint8)" * (dtype is DType.BOOL)
            place = self.broadcast(self.format(f"{store.buffer} + {{}}", self.integer(store.offset)), axes)
            tiles = place, self.broadcast(Tile(text, value.dims), axes), *filter(None, [mask])
            self.line(self.format(f"tl.store({', '.join(['{}'] * len(tiles))})", *tiles).text)

    def value(self, value: Value) -> Tile:
        match value:
            case Literal():
                return Tile(filled([], value.value, value.dtype))
            case Index():
                index = self.tensor(value.value)
                return Tile(cast(f"{index.operand()}.to(tl.int64)", DType.I64, value.dtype), index.dims)
            case Holds():
                return self.mask((), value.conditions) or Tile(filled([], True, DType.BOOL))
            case Load():
                return self.load(value)
            case Checked():
                return self.checked(value)
        assert isinstance(value, Map)
        texts, dims = self.together(*(self[x] for x in value.inputs))
        dtype = value.inputs[-1].dtype
        return Tile(
            cast(texts[0], dtype, value.dtype) if value.op is ops.CAST else apply(value.op, dtype, *texts), dims
        )

    def load(self, load: Load) -> Tile:
        outside, self.known = self.known, dict(self.known)  # another load's gathered axes may have the same names
        for axis, x in zip(load.via, load.inputs, strict=True):
            index = self.name(Tile(f"{self[x].text}.to({self.index_type})", self[x].dims), "g")
            self.known[axis] = index, x.axes
        filled_axes = [axis.extent - 1 for axis in load.via if not proves(axis.extent - 1)]
        mask = self.mask(load.axes, [*load.where, *filled_axes])
        place = self.broadcast(self.format(f"{load.buffer} + {{}}", self.integer(load.offset)), load.axes)
        self.known = outside if load.via else self.known
        zero = filled([], 0, DType.U8 if load.dtype is DType.BOOL else load.dtype)
        tile = self.format(f"tl.load({{}}, {{}}, {zero})", place, mask) if mask else self.format("tl.load({})", place)
        return Tile(f"{tile.text} != 0", tile.dims) if load.dtype is DType.BOOL else tile

    def checked(self, value: Checked) -> Tile:
        """An index out of range reads as 0. It is left for the host, beside the extent plus 1."""
        index, extent = self[value.inputs[0]], self.name(self.format("{}.to(tl.int64)", self.tensor(value.extent)))
        index = self.name(self.broadcast(self.format("{}.to(tl.int64)", index), value.axes))
        is_bad = self.name(self.format("({0} < -{1}) | ({0} >= {1})", index, extent))
        reported = self.name(self.all_of([is_bad, self.mask(value.axes, value.where)]) or is_bad)
        for place, number in (f"fault{value.fault}", index), (f"fault{value.fault} + 1", self.format("{} + 1", extent)):
            tiles = (self.broadcast(tile, index.dims) for tile in (Tile(place), number, reported))
            self.line(self.format("tl.store({}, {}, {})", *tiles).text)
        return self.format("tl.where({2}, 0, tl.where({0} < 0, {0} + {1}, {0}))", index, extent, is_bad)

    def fold(self, folds: list[Fold]) -> None:
        """All are over the same axes, and share their loops."""
        over = folds[0].over
        peaks = {x.inputs[0]: values.fold(ops.MAXIMUM, over, x.inputs[0]) for x in folds if x.running}
        plain = [x for x in folds if x not in peaks.values()]
        has_loop = not self.case.looped.isdisjoint(over)
        roots = [x for fold in folds for x in fold.inputs]
        self.compute(self.invariants(roots, over))
        totals: dict[Fold, Tile] = {}
        for fold in (*peaks.values(), *plain):
            # Where it can, each element of a block has an accumulator of its own, and they meet after the loop.
            is_apart = fold in plain and not fold.running and not self.sides(fold)
            dims = self.dims(term_axes(fold) if is_apart else fold.axes)
            if has_loop or not is_apart:
                identity = filled(self.shape(dims), fold.reduction.identity(fold.dtype), fold.dtype)
                totals[fold] = self.name(Tile(identity, dims), "total")

        def step() -> None:
            weights = {score: self.weigh(score, totals[peak], over) for score, peak in peaks.items()}
            for fold in plain:
                first, total = self[fold.inputs[0]], totals.get(fold)
                if fold.running:
                    first, scale = weights[fold.inputs[0]]
                    total = self.name(self.format("{} * {}", totals[fold], scale))
                new = self.accumulated(fold, first, total)
                if fold in totals:
                    self.line(f"{totals[fold].text} = {new.text}")
                else:
                    totals[fold] = self.name(new)

        score = next(iter(peaks), None)
        is_one_softmax = score and len(over) == 1 and all(x.running and x.inputs[0] is score for x in plain)
        self.within(over, roots, step, self.end_of(score, over[0]) if score and is_one_softmax else None)
        for fold, total in totals.items():
            self.known[fold] = self.reduced(total, over, fold.reduction), fold.axes

    def end_of(self, score: Value, axis: Axis) -> Tile | None:
        """Of a loop over scores, if a mask hides the rest from every row of the tile."""
        if axis not in self.case.looped or (last := last_visible(score, axis)) is None:
            return None
        end = self.reduced(self.tensor(last + 1), self.blocks, ops.MAXIMUM)
        return self.name(self.format("tl.minimum({}, {})", end, self.tensor(axis.extent)), "end")

    def weigh(self, score: Value, peak: Tile, over: Sequence[Axis]) -> tuple[Tile, Tile]:
        """Raises the peak. Gives this block's weights, and what the earlier ones have to be scaled by."""
        scores = self.name(
            self.padded(self.broadcast(self[score], [*over, *peak.dims]), over, -float("inf"), DType.F32)
        )
        new = self.name(self.format("combine_maximum({}, {})", peak, self.reduced(scores, over, ops.MAXIMUM)))
        shift = self.name(self.format('tl.where({0} == float("-inf"), 0.0, {0})', new))
        weights, scale = (self.name(self.format("tl.exp({} - {})", x, shift)) for x in (scores, peak))
        self.line(f"{peak.text} = {new.text}")
        return weights, scale

    def padded(self, tile: Tile, over: Sequence[Axis], number: float, dtype: DType) -> Tile:
        mask = self.mask(over)
        return self.format(f"tl.where({{}}, {{}}, {filled([], number, dtype)})", mask, tile) if mask else tile

    def reduced(self, tile: Tile, over: Iterable[Axis], reduction: ops.Reduction) -> Tile:
        for axis in [axis for axis in reversed(tile.dims) if axis in over]:
            rest = tuple(other for other in tile.dims if other != axis)
            tile = self.name(Tile(f"fold({tile.text}, {tile.dims.index(axis)}, combine_{reduction})", rest))
        return tile

    def sides(self, fold: Fold) -> tuple[Axis, Axis, Axis] | None:
        """The rows, the depth and the columns, if the blocks of its operands suit the matrix unit."""
        if not fold.row:
            return None
        depth, (rows, columns) = self.dims(fold.over), (self.dims(x.axes.difference(fold.over)) for x in fold.inputs)
        found = (*rows, *depth, *columns)
        suits = len(rows) == len(depth) == len(columns) == 1 and rows != columns
        return (found[0], found[1], found[2]) if suits and min(self.shape(found)) >= LEAST_SIDE else None

    def accumulated(self, fold: Fold, first: Tile, total: Tile | None) -> Tile:
        """The total after one more block."""
        if fold.row:
            types = DType.F32 if fold.running else fold.inputs[0].dtype, fold.inputs[1].dtype
            a, b = (
                Tile(cast(tile.operand(), dtype, wanted), tile.dims)
                for tile, dtype, wanted in zip(
                    (first, self[fold.inputs[1]]), types, (fold.row.a, fold.row.b), strict=True
                )
            )
            if sides := self.sides(fold):
                assert total
                return self.product(fold, sides, a, b, total)
            wide = (Tile(cast(x.operand(), fold.row.a, fold.dtype), x.dims) for x in (a, b))
            first = self.format("{} * {}", *wide)
        if isinstance(fold.inputs[0], Fold) and fold.dtype.is_float and total:
            # Triton would move the inner fold out of the loop, as if the two were always of one kind.
            first = self.format("{} + 0.0", first)
        identity = fold.reduction.identity(fold.dtype)
        term = self.padded(self.broadcast(first, term_axes(fold)), fold.over, identity, fold.dtype)
        term = self.reduced(term, fold.over, ops.SUM) if fold.running else term
        return self.format(f"combine_{fold.reduction}({{}}, {{}})", total, term) if total else term

    def product(self, fold: Fold, sides: tuple[Axis, Axis, Axis], a: Tile, b: Tile, total: Tile) -> Tile:
        assert fold.row
        rows, depth, columns = sides

        def matrix(tile: Tile, source: Value, dtype: DType, *dims: Axis) -> str:
            is_padded = depth in source.axes and (isinstance(source, Load) or (fold.running and tile is a))
            tile = self.broadcast(tile if is_padded else self.padded(tile, fold.over, 0, dtype), dims)
            return tile.text if tile.dims == dims else f"tl.trans({tile.text})"

        left, right = (
            matrix(a, fold.inputs[0], fold.row.a, rows, depth),
            matrix(b, fold.inputs[1], fold.row.b, depth, columns),
        )
        if total.dims == (rows, columns):
            return Tile(f"dot({left}, {right}, {total.text})", total.dims)
        return Tile(f"tl.trans(dot({left}, {right}, tl.trans({total.text})))", total.dims)
