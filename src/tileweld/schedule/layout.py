"""Turns vectorised statements into a phase: tile loops, the layout of scratch, and partial results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..ir import ops, values
from ..ir.graph import flat_index
from ..ir.nests import Nest, typical
from ..ir.sizes import Axis, Size, Symbol, constant_term, maximum, product, proves, round_up, stride, substitute, total
from ..ir.target import Target
from ..ir.tile import PARITY, Contract, Partial, Phase, Probe, Statement, Steps, Store, Sweep, TileLoop
from ..ir.values import Buffer, Load, Role, Value
from ..passes.clusters import is_stack
from .epilogues import in_registers, with_epilogues
from .hoist import hoist
from .jam import DraftStatement
from .prefetch import with_prefetches
from .vectorize import Lanes, at

_BLOCK = 4
_ENOUGH_ROWS, _ROWS_FOR_LARGE_WEIGHTS = 12, 24


def lay_out(
    body: list[DraftStatement],
    lanes: Lanes,
    sizes: tuple[Symbol, ...],
    buffers: tuple[Buffer, ...],
    adjust: Callable[[Axis, TileLoop], TileLoop] = lambda axis, loop: loop,
    steps: Steps | None = None,
) -> Phase:
    loops = {axis: adjust(axis, _tile_loop(position, axis, body, lanes)) for position, axis in enumerate(lanes.outer)}
    placer = _Placer(lanes, loops, steps)
    placed: list[Statement] = []
    statements = [placer.sweep(x) if isinstance(x, Sweep) else placer.contract(x) for x in body]
    if any(isinstance(x, Contract) and x.op.finishes for x in statements):
        statements = with_epilogues(statements, {loop.axis for loop in loops.values()}, in_registers)
    for x in statements:
        # Where each value is a tile over its own axes, no row repeats anything.
        if isinstance(x, Sweep) and not lanes.target.values_are_tiles:
            placed += hoist(x, placer.most, placer.row, f"hoisted{len(placed)}_")
        else:
            placed.append(x)
    if lanes.target.prefetches:
        placed = with_prefetches(placed, tuple(loops.values()))
    steps = steps and placer.placed_steps(steps)
    scratch, scratch_bytes = _allocate(placed, lanes.target, steps.carried if steps else ())
    partials = {partial.buffer.name: partial for partial in placer.partials}
    parameters = tuple(partials[b.name].buffer if b.name in partials else b for b in buffers)
    tiles = tuple(loops.values())
    return Phase(sizes, parameters, tiles, scratch, scratch_bytes, tuple(placed), (*partials.values(),), steps=steps)


def _rows(nest: Nest) -> Axis | None:
    """The fastest axis that is long enough. A slower one may be a batch of one."""
    a, b = nest.operands
    free = [axis for axis in nest.axes if axis not in nest.columns and axis not in b.axes]
    even = [axis for axis in reversed(free) if stride(a.offset, axis) is not None]
    return max(even, key=lambda axis: min(typical(axis.extent), _ENOUGH_ROWS), default=None)


def _tile_loop(position: int, axis: Axis, body: list[DraftStatement], lanes: Lanes) -> TileLoop:
    sweeps = [statement for statement in body if isinstance(statement, Sweep)]
    contractions = [statement for statement in body if isinstance(statement, Nest)]
    # A sweep with one element for each row is too small to dictate how many rows a tile has.
    largest = max(typical(product(a.extent for a in sweep.axes)) for sweep in sweeps)
    main = [sweep for sweep in sweeps if typical(product(a.extent for a in sweep.axes)) * _BLOCK >= largest]
    align, divides = 1, False
    if any(sweep.lane == axis for sweep in main):
        align = lanes.row
    elif any(sweep.block == axis for sweep in main):
        align = lanes.target.line_bytes // 4
    if widths := [nest.row.columns for nest in contractions if nest.row and axis in nest.columns]:
        align = math.lcm(align, *widths)
        # Equal tiles balance the cores, where the number of panels has divisors of every size.
        divides = isinstance(axis.extent, int) and axis.extent % align == 0 and 6**8 % (axis.extent // align) == 0
    elif align == 1 and (heights := [nest.row.rows for nest in contractions if nest.row and _rows(nest) == axis]):
        # Weights that pass through the cache once a tile need enough rows, even if those overflow it too.
        stacks = [s.operands[1].buffer for s in contractions if is_stack(s, set(s.axes) - set(lanes.outer))]
        large = any(typical(w.size) * w.dtype.bytes > lanes.target.fast_memory_bytes for w in stacks)
        align = max(heights) * math.ceil(_ROWS_FOR_LARGE_WEIGHTS / max(heights) if large else 1)
    elif lanes.target.matrix_cores and any(axis in nest.operands[1].axes for nest in contractions):
        return TileLoop(position, axis.extent, single=True)  # the matrices of a batch share nothing
    return TileLoop(position, axis.extent, align, divides, any(axis in sweep.reduced for sweep in sweeps))


class _Placer:
    def __init__(self, lanes: Lanes, loops: dict[Axis, TileLoop], steps: Steps | None) -> None:
        # A machine that keeps values in tiles orders their dimensions itself, and needs only the untiled offsets.
        self.lanes, self.loops = replace(lanes, across=None) if lanes.target.values_are_tiles else lanes, loops
        self.row = lanes.row
        self.tiled: list[tuple[Size, Size]] = [(loops[a].axis, loops[a].size) for a in self.lanes.layout]
        self.partials: list[Partial] = []
        self.moved: dict[Axis, Size] = {axis: loop.start + loop.axis for axis, loop in loops.items()}
        self.most: dict[Any, Size] = dict(self.tiled) | ({steps.span: steps.most} if steps else {})
        self.halves: dict[Buffer, tuple[Buffer, Size]] = {}
        for carried in steps.carried if steps else ():
            self.halves |= {carried: (carried, PARITY), Steps.earlier(carried): (carried, 1 - PARITY)}

    def placed_steps(self, steps: Steps) -> Steps:
        """A tile needs what its last row does, in whole blocks of vectors, so that its sums keep their order."""
        steps, last = replace(steps, carried=tuple(self.scratch(x, 0)[0] for x in steps.carried)), steps.last
        block = _BLOCK * self.row
        if last is None or any((slope := stride(last, axis)) is None or not proves(slope) for axis in self.loops):
            if probe := steps.probe:
                probe = Probe(values.reindex(probe.mask, self.moved), self.value(probe.peak), block)
            return replace(steps, last=None, probe=probe)
        ends = {axis: loop.start + loop.axis.extent - 1 for axis, loop in self.loops.items()}
        middles = {axis: (loop.extent + loop.axis.extent) // 2 for axis, loop in self.loops.items()}
        rounded = round_up(substitute(last, ends) + 1, block) - 1
        return replace(steps, last=rounded, mean_last=substitute(last, middles), probe=None)

    def axis(self, axis: Axis) -> Axis:
        return self.loops[axis].axis if axis in self.loops else axis

    def scratch(self, buffer: Buffer, offset: Size) -> tuple[Buffer, Size]:
        """Gives a draft's scratch access its tiled axes."""
        dims = list(self.tiled)
        if buffer.size != 1 or not dims:
            dims.insert(len(dims) - bool(self.lanes.across), (offset, buffer.size))
        if buffer in self.halves:
            buffer, half = self.halves[buffer]
            dims.insert(0, (half, 2))
        shape = [*(size for _, size in dims[:-1]), round_up(dims[-1][1], self.row)]
        return replace(buffer, size=product(shape)), flat_index([index for index, _ in dims], shape)

    def value(self, value: Value) -> Value:
        if isinstance(value, Load) and value.buffer.role is Role.SCRATCH:
            return values.relocated(value, *self.scratch(value.buffer, value.offset))
        return value

    def sweep(self, sweep: Sweep) -> Sweep:
        moved = at(sweep, self.moved).rewritten(self.value)
        return Sweep(
            tuple(map(self.axis, sweep.axes)),
            tuple(self.store(store, sweep) for store in moved.stores),
            tuple(map(self.axis, sweep.reduced)),
            sweep.lane and self.axis(sweep.lane),
            sweep.block and self.axis(sweep.block),
            when=sweep.when,
        )

    def store(self, store: Store, sweep: Sweep) -> Store:
        if store.buffer.role is Role.SCRATCH:
            if sweep.lane in self.loops:
                padded = sweep.lane == self.lanes.layout[-1] and (bool(self.lanes.across) or store.buffer.size == 1)
            else:
                whole_row = sweep.lane is not None and substitute(sweep.lane.extent, self.most) == store.buffer.size
                padded = whole_row and not self.lanes.across and store.offset == sweep.lane
            buffer, offset = self.scratch(store.buffer, store.offset)
            return replace(store, buffer=buffer, offset=offset, padded=padded)
        loops = tuple(self.loops[axis] for axis in self.loops if axis in sweep.reduced)
        if not (store.reduction and loops):
            return store
        exact = store.reduction is ops.SUM and store.value.dtype.is_float
        buffer = replace(store.buffer, dtype=self.lanes.target.sum_type if exact else store.value.dtype)
        self.partials.append(Partial(buffer, store.reduction, loops))
        part = flat_index([loop.number for loop in loops], [loop.count for loop in loops])
        return replace(store, buffer=buffer, offset=store.offset + part * buffer.size)

    def contract(self, nest: Nest) -> Contract:
        a, b = (self.value(values.reindex(load, self.moved)) for load in nest.operands)
        assert isinstance(a, Load) and isinstance(b, Load) and nest.row
        assert nest.buffer.role is Role.SCRATCH, "a contraction's result has to be in scratch"
        (columns,), (depth,) = nest.columns, nest.reduced
        free = [self.axis(axis) for axis in nest.axes if axis != columns]
        usable = [axis for axis in free if axis not in b.axes and stride(a.offset, axis) is not None]
        preferred = _rows(nest)
        rows = self.axis(preferred) if preferred and self.axis(preferred) in usable else next(iter(usable), None)
        result, offset = self.scratch(nest.buffer, substitute(nest.offset, self.moved))
        batch = tuple(axis for axis in free if axis != rows)
        return Contract(nest.row, batch, rows, self.axis(columns), depth, a, b, result, offset)


def _allocate(
    body: list[Statement], target: Target, carried: Sequence[Buffer]
) -> tuple[tuple[tuple[Buffer, Size], ...], Size]:
    """Buffers that are never alive together share a slot."""
    last_use = {load.buffer: position for position, statement in enumerate(body) for load in statement.loads}
    slot_of = {buffer: slot for slot, buffer in enumerate(carried)}
    # Bytes, and the last statement that reads it.
    slots = [(round_up(buffer.size * buffer.dtype.bytes, target.line_bytes), len(body)) for buffer in carried]
    for position, statement in enumerate(body):
        for buffer in statement.written:
            if buffer.role is Role.SCRATCH and buffer not in slot_of:
                size = round_up(buffer.size * buffer.dtype.bytes, target.line_bytes)
                free = [slot_of[old] for old in _overwritable(statement, buffer) if slots[slot_of[old]][1] == position]
                free += [n for n, (other, until) in enumerate(slots) if until < position and _similar(size, other)]
                slot_of[buffer] = slot = free[0] if free else len(slots)
                slots[slot : slot + 1] = [
                    (maximum(size, slots[slot][0]) if free else size, last_use.get(buffer, len(body)))
                ]
    starts = [total(size for size, _ in slots[:end]) for end in range(len(slots) + 1)]
    spare = 8 * target.lanes if slots else 0  # a whole vector may be loaded from the last element
    return tuple((buffer, starts[slot]) for buffer, slot in slot_of.items()), starts[-1] + spare


def _overwritable(statement: Statement, buffer: Buffer) -> list[Buffer]:
    """Scratch that the statement reads only where it writes the buffer, one element at a time."""
    if not isinstance(statement, Sweep):
        return []
    (store, *others), first = [s for s in statement.stores if s.buffer == buffer], statement.stores[0]
    # Only the first store is sure to come after every load of the vector that it overwrites: those that it needs.
    if others or store is not first or store.reduction or statement.block or not store.padded:
        return []
    reads = [load for load in values.loads(store.value) if load.buffer.role is Role.SCRATCH]
    alike = [
        load
        for load in reads
        if (load.offset, load.dtype, load.buffer.size) == (store.offset, buffer.dtype, buffer.size)
    ]
    return [
        load.buffer for load in alike if all(other is load for other in statement.loads if other.buffer == load.buffer)
    ]


def _similar(a: Size, b: Size) -> bool:
    return a - constant_term(a) == b - constant_term(b)
