"""Lowers the sweeps of one tile. Each value becomes a scalar, or a tile over the axes that it depends on."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from ....ir import values
from ....ir.dtypes import DType
from ....ir.ops import CAST
from ....ir.sizes import Axis, Size, ceil_div, interval, maximum, minimum, proves, round_up, substitute
from ....ir.tile import Phase, Store, Sweep
from ....ir.values import Buffer, Checked, Holds, Index, Literal, Load, Map, Role, Value
from ....schedule.vectorize import at
from ..code import Constant, per_block
from . import copies, functions, indices, maps, reductions, scalar
from .emitter import Axes, Emitter, Operand, Tile
from .scratch import Scratch
from .tiles import F32, I32, assign, converted, readable

_SHORT, _LEAST_ROW = 16, 256  # an outer axis this short stays whole, if that leaves rows this long
_AMPLE_FACTOR = 16  # an axis stays whole if the tiled ones inside it can still grow this far


class Sweeps:
    def __init__(self, out: Emitter, phase: Phase, chunk: int, tiled: Mapping[Axis, Size]) -> None:
        """A sweep takes untiled axes in chunks, so that a tile has about `chunk` elements from the first of them in.

        `tiled` has the most that each of the other axes can be.
        """
        self.out, self.phase, self.chunk = out, phase, chunk
        self.scratch = Scratch(out, phase, tiled)
        self.tiled = set(tiled)
        self.loaded: dict[tuple[Value, Axes], Operand] = {}  # inputs that later sweeps need not load again
        self.outgoing: list[tuple[Buffer, Size, Operand]] = []  # stores that wait for others to the same buffer
        out.capacities |= tiled

    def lower(self, sweep: Sweep) -> None:
        out = self.out
        out.order, out.known = sweep.axes, ChainMap()
        lengths = self._chunk_lengths(sweep)
        outer = {axis: length for axis, length in lengths.items() if axis not in sweep.reduced}
        inner = {axis: length for axis, length in lengths.items() if axis in sweep.reduced}
        sweep = self.scratch.located(sweep).rewritten(partial(narrowed, self.phase))
        stores, in_parts = [], set()
        for number, store in enumerate(sweep.stores):
            in_loop = outer or (inner and not store.reduction)
            if store.buffer.role is Role.SCRATCH and (in_loop or not self.scratch.can_keep(store)):
                store = self.scratch.reserve(store)
                in_parts.add(number)
            stores.append(store)
        with self._chunks(replace(sweep, stores=tuple(stores)), outer) as rows:
            kept = out.ordered(set(rows.axes) - set(rows.reduced))
            totals = {
                number: reductions.identity(out, store.reduction, store.value.dtype, kept)
                for number, store in enumerate(rows.stores)
                if store.reduction and inner
            }
            with self._chunks(rows, inner) as part:
                operands: dict[Value, Operand] = {}
                for number, store in enumerate(part.stores):
                    x = self._evaluate(store.value, operands, share=not lengths)
                    if store.reduction:
                        x = reductions.reduce(out, store.reduction, x, store.value.dtype, part.reduced)
                    if store.reduction and inner:
                        reductions.accumulate(out, store.reduction, totals[number], x)
                    else:
                        self._store(store, x, number in in_parts)
                    if all(later.buffer != store.buffer for later in part.stores[number + 1 :]):
                        self._send()
            for number, total in totals.items():
                self._store(rows.stores[number], total, number in in_parts)
            self._send()

    def _chunk_lengths(self, sweep: Sweep) -> dict[Axis, Size]:
        """An axis that may be empty has chunks too, so that no instruction meets an empty tile."""
        budget, spared = self.chunk, set(self.tiled)
        for axis in reversed(sweep.axes[:-1]):
            if axis not in spared and isinstance(n := axis.extent, int) and 0 < n <= min(_SHORT, budget // _LEAST_ROW):
                spared.add(axis)
                budget //= 1 << (n - 1).bit_length()
        ample = {loop.factor: _AMPLE_FACTOR for loop in self.phase.loops}
        lengths: dict[Axis, Size] = {}
        inside: Size = 1
        for axis in reversed(sweep.axes):
            size = self.out.capacity(axis)
            if axis not in spared:
                room = maximum(budget // inside, 1)
                if not (proves(size - 1) and proves(substitute(room, ample) - size)):
                    lengths[axis] = room
                    size = maximum(minimum(size, room), 1)
            if axis in self.tiled or axis not in spared:
                inside = round_up(size, per_block(F32)) if axis == sweep.axes[-1] else inside * size
        return dict(reversed(lengths.items()))

    @contextmanager
    def _chunks(self, sweep: Sweep, lengths: Mapping[Axis, Size]) -> Iterator[Sweep]:
        """Loops over the chunks of some axes, and gives the sweep over one."""
        out = self.out
        moved: dict[Axis, Size] = {}
        parts: dict[Axis, Axes] = {}
        with ExitStack() as stack:
            for axis, length in lengths.items():
                start = stack.enter_context(out.loop(ceil_div(axis.extent, length))) * length
                even = isinstance(length, int) and axis.extent % length == 0
                part = Axis(f"{axis.name}_", length if even else minimum(length, axis.extent - start))
                out.capacities[part] = minimum(length, axis.extent)
                moved[axis], parts[axis] = (start, ()) if length == 1 else (start + part, (part,))
            axes, reduced = (tuple(p for a in some for p in parts.get(a, (a,))) for some in (sweep.axes, sweep.reduced))
            order, out.order = out.order, axes
            yield replace(at(sweep, moved), axes=axes, reduced=reduced) if moved else sweep
            out.order = order

    def _evaluate(self, root: Value, operands: dict[Value, Operand], share: bool) -> Operand:
        for value in values.walk([root]):
            if value not in operands:
                key = value, self.out.ordered(value.axes)
                operands[value] = self.loaded.get(key) or self._value(value, [operands[x] for x in value.inputs])
                if share and isinstance(value, Load) and value.buffer.role is Role.INPUT and not value.via:
                    self.loaded[key] = operands[value]
        return operands[root]

    def _value(self, value: Value, inputs: list[Operand]) -> Operand:
        out = self.out
        match value:
            case Literal():
                return Constant(value.dtype, value.value)
            case Index():
                return (indices.words if value.dtype is I32 else indices.longs)(out, value.value)
            case Holds():
                return indices.holds(out, value.conditions)
            case Checked():
                index = readable(out, inputs[0])
                return scalar.checked(out, index, value.extent, value.where, value.fault, out.ordered(value.axes))
            case Load():
                via = dict(zip(value.via, inputs, strict=True))
                return (
                    self._from_scratch(value, via)
                    if value.buffer.role is Role.SCRATCH
                    else copies.load(out, value, via)
                )
        assert isinstance(value, Map)
        if value.op is CAST:
            return maps.cast(out, inputs[0], value.inputs[0].dtype, value.dtype)
        return functions.apply(out, value.op, value.inputs[-1].dtype, *inputs)

    def _from_scratch(self, load: Load, via: indices.Via) -> Tile:
        out, source = self.out, self.scratch[load.buffer]
        doubts = [c for c in self.scratch.nonempty(load.buffer) if (load.where or via) and not proves(c)]
        with out.block() as body:
            tile = indices.pick(out, source.tensor, load.offset, out.ordered(load.axes), load.where, via)
        with out.block() as otherwise:
            if doubts:
                assign(out, tile, Constant(tile.dtype, 0))
        out.choose(doubts, body, otherwise)
        return tile

    def _send(self) -> None:
        copies.store_all(self.out, self.outgoing)
        self.outgoing = []

    def _store(self, store: Store, x: Operand, in_parts: bool) -> None:
        out, dtype = self.out, store.value.dtype
        if store.reduction and isinstance(x, Tile) and dtype.is_integer and x.dtype is I32:
            x = maps.wrapped(out, converted(out, x, I32), dtype)
        x = maps.cast(out, x, F32 if store.reduction and dtype.is_float else dtype, store.buffer.dtype)
        if store.buffer.role is not Role.SCRATCH:
            self.outgoing.append((store.buffer, store.offset, x))
        elif in_parts:
            indices.place(out, self.scratch[store.buffer].tensor, store.offset, x)
        else:
            self.scratch.keep(store, x)


def narrowed(phase: Phase, value: Value) -> Value:
    """An iota that is known to fit I32 is computed in it."""
    if not (isinstance(value, Index) and value.dtype is not I32):
        return value
    everywhere: dict[object, Size] = {loop.number: 0 for loop in phase.loops}
    everywhere |= {loop.axis: Axis(loop.axis.name, loop.extent) for loop in phase.loops}
    low, high = interval(substitute(value.value, everywhere))
    dtype = I32 if I32.lowest <= low and high <= I32.highest else DType.I64
    return values.cast(values.index(dtype, value.value), value.dtype)
