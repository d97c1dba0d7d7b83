"""Builds a phase's tiling model: its axes, the order in which to grow them, and the cost of a tile."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from itertools import pairwise

from ..ir.matrix import MatrixOp
from ..ir.nests import typical, volume
from ..ir.sizes import (
    Axis,
    Size,
    Symbol,
    ceil_div,
    constant_term,
    leaves,
    minimum,
    product,
    round_up,
    stride,
    substitute,
    total,
)
from ..ir.target import Target
from ..ir.tile import LAST_STEP, STEP, Contract, Phase, Statement, Sweep, lane_stride
from ..ir.tiling import Case, Costs, ModelAxis, Position, TiledPhase
from ..ir.values import Buffer, Role

_ROW_COST, _FOLD_COST, _CALL_COST = 12, 24, 150  # in instructions
_RUN_BYTES = 256  # starting a new run of addresses costs about as much as reading this many bytes


def with_model(phase: Phase, parents: list[tuple[Size, ...]], target: Target) -> TiledPhase:
    """`parents` holds the extents of the original axes behind each tile loop."""
    axes = _axes(phase, parents)
    inner = [axis for axis in axes if axis.position is Position.INNER]
    ranks: list[Callable[[ModelAxis], bool]] = [lambda a: a.reduced, lambda a: a.broadcast, lambda a: a.innermost]

    def order(precedence: list[Callable[[ModelAxis], bool]]) -> tuple[ModelAxis, ...]:
        return tuple(sorted(reversed(inner), key=lambda axis: [not first(axis) for first in precedence]))

    cases = [Case(0, "", order(ranks), 0)]
    split = [axis.loop for axis in inner if axis.loop and axis.loop.reduced]
    if split and order(ranks[::-1]) != order(ranks):
        # It leaves the reduced axes to the cores, which is pointless while they are too short to divide.
        score = minimum(product(ceil_div(loop.extent, loop.align) for loop in split) - 2, 0)
        cases.insert(0, Case(0, "R", order(ranks[::-1]), score))
    return TiledPhase(phase, tuple(axes), tuple(cases), _costs(phase, target))


def _axes(phase: Phase, parents: list[tuple[Size, ...]]) -> list[ModelAxis]:
    axes: list[ModelAxis] = []
    sweeps = [statement for statement in phase.body if isinstance(statement, Sweep)]
    far = [load for statement in phase.body for load in statement.loads if load.buffer.role is not Role.SCRATCH]
    for loop, extents in zip(phase.loops, parents, strict=True):
        name = f"z{loop.position}"
        pieces = tuple(f"{name}_{number}" for number in range(len(extents))) if len(extents) > 1 else ()
        axes += [ModelAxis(piece, Position.ORIGINAL, extent) for piece, extent in zip(pieces, extents, strict=False)]
        axes.append(ModelAxis(name, Position.MERGED if pieces else Position.ORIGINAL, loop.extent, pieces))
        axes.append(ModelAxis(f"{name}T", Position.OUTER, loop.count, (name,)))
        axes.append(
            ModelAxis(
                f"{name}t",
                Position.INNER,
                loop.size,
                (name,),
                loop=loop,
                reduced=loop.reduced,
                broadcast=any(load.axes and loop.axis not in load.axes for load in far),
                innermost=any(sweep.lane == loop.axis for sweep in sweeps),
            )
        )
    return axes


def _costs(phase: Phase, target: Target) -> Costs:
    pipes: dict[str, Size] = dict.fromkeys(("vector", "matrix", "memory", "kept", "cache"), 0)
    visits: Counter[tuple[Buffer, Size]] = Counter()
    repeated: set[tuple[Buffer, Size]] = set()
    one_of_stack: dict[tuple[Buffer, Size], Size] = {}  # bytes; a stack's matrices pass through the cache in turn
    gathered = {axis for statement in phase.body for load in statement.loads for axis in load.via}
    count, evenly = _mean_steps(phase)
    for statement in phase.body:
        if not statement.written:
            continue
        times = _times(statement, count)
        if isinstance(statement, Sweep):
            pipes["vector"] += times * _instructions(statement, target.lanes)
            accesses = [
                *((x.buffer, x.offset) for x in statement.loads),
                *((x.buffer, x.offset) for x in statement.stores),
            ]
        else:
            pipes["matrix"] += times * volume(statement.batch) * _multiplications(statement, statement.op, target.lanes)
            accesses = [*((x.buffer, x.offset) for x in statement.loads), (statement.result, statement.offset)]
        for buffer, offset in accesses:
            if buffer.role is Role.SCRATCH:
                pipes["cache"] += times * _touched(buffer, offset, gathered)
        # Accesses a constant apart touch about the same memory, as in a stencil, or all of it between them.
        for key in dict.fromkeys(
            (b, offset - constant_term(offset)) for b, offset in accesses if b.role is not Role.SCRATCH
        ):
            visits[key] += 1
            if isinstance(statement, Sweep) and (
                statement.block or not (leaves(key[1]) >= set(statement.axes) or key[0].role is Role.OUTPUT)
            ):
                repeated.add(key)
        if isinstance(statement, Contract) and (a := statement.a).buffer.role is not Role.SCRATCH:
            repeated.add(key := (a.buffer, a.offset - constant_term(a.offset)))
            if stack := a.axes.intersection(statement.batch).difference(loop.axis for loop in phase.loops):
                one_of_stack[key] = _touched(*key, gathered | stack)
    fast_memory = phase.scratch_bytes
    for (buffer, offset), again in visits.items():
        size, times = _touched(buffer, offset, gathered), count if STEP in leaves(offset) else 1
        moves = not phase.loops or phase.loops[-1].number in leaves(offset) or (buffer, offset) in one_of_stack
        pipes["memory" if moves else "kept"] += times * (size + _RUN_BYTES * _runs(offset, gathered, phase))
        pipes["cache"] += times * size * (again - 1)
        if again > 1 or (buffer, offset) in repeated:
            fast_memory += one_of_stack.get((buffer, offset), size)
    sizes = {buffer: buffer.size * buffer.dtype.bytes for buffer in phase.buffers}
    written = total(size for buffer, size in sizes.items() if buffer.role is Role.OUTPUT)
    flops = total(2 * product(map(phase.whole, s.axes)) for s in phase.body if isinstance(s, Contract))
    pipes = {name: substitute(cost, evenly) for name, cost in pipes.items()}
    return Costs(pipes, phase.most(fast_memory), total(sizes.values()), written, flops)


def _mean_steps(phase: Phase) -> tuple[Size, dict[Symbol, Size]]:
    """How many steps a tile takes, and their span if all were alike."""
    if not (steps := phase.steps):
        return 1, {}
    count = steps.count(needed := steps.needed(steps.mean_last))
    return count, {steps.span: ceil_div(needed, count)}


def _times(statement: Statement, steps: Size) -> Size:
    when = statement.when if isinstance(statement, Sweep) else ()
    return 1 if LAST_STEP in when else steps - len(when)


def _loops_of(offset: Size, gathered: set[Axis]) -> list[Axis]:
    """In the order of their strides. Gathered axes are not loops."""
    axes = [var for var in leaves(offset) if isinstance(var, Axis) and var not in gathered]
    return sorted(axes, key=lambda axis: (abs(typical(stride(offset, axis) or 1)), axis.name))


def _touched(buffer: Buffer, offset: Size, gathered: set[Axis]) -> Size:
    """Bytes. Elements a few apart share cache lines, so those between them count too."""
    axes = _loops_of(offset, gathered)
    step = stride(offset, axes[0]) if axes and buffer.role is not Role.SCRATCH else 1
    return volume(axes) * buffer.dtype.bytes * (min(abs(step), 16) if isinstance(step, int) and step else 1)


def _runs(offset: Size, gathered: set[Axis], phase: Phase) -> Size:
    """How many stretches of consecutive addresses a tile's access makes."""
    full = {loop.axis: loop.extent for loop in phase.loops}
    axes = _loops_of(offset, gathered)
    runs: Size = 1
    broken: Size = 0  # 1 once an axis leaves a gap before the next one begins
    for axis, following in pairwise(axes):
        step, extent = stride(offset, axis), full.get(axis, axis.extent)
        if step is None or stride(offset, following) != step * extent:
            return runs * volume(axes[axes.index(following) :])
        if axis in full:
            broken = minimum(broken + extent - axis.extent, 1)
        runs = runs * (1 + (following.extent - 1) * broken)
    return runs


def _instructions(sweep: Sweep, lanes: int) -> Size:
    lane = sweep.lane
    body = sum(value.cost for value in sweep.values if lane is None or lane in value.axes)
    for offset in (*(load.offset for load in sweep.loads), *(store.offset for store in sweep.stores)):
        body += 1 if lane_stride(offset, lane, lanes) in (0, 1) else 4
    per_row = sum(value.cost for value in sweep.values if lane not in value.axes and value.axes) + _ROW_COST
    per_row += _FOLD_COST * (lane in sweep.reduced)
    vectors = ceil_div(lane.extent, lanes) if lane else 1
    return volume(axis for axis in sweep.axes if axis != lane) * (vectors * math.ceil(body) + math.ceil(per_row))


def _multiplications(contract: Contract, op: MatrixOp, lanes: int) -> Size:
    """Of one product, in half cycles, which is one FMA each."""
    if op.fallback:
        m, n, k = (axis.extent if axis else 1 for axis in (contract.rows, contract.columns, contract.depth))
        instructions, overheads = op.work(m, n, k, contract.b.buffer.role is Role.PANELS)
        own = instructions * round(2 * op.instruction_cycles) + 2 * overheads
        return minimum(own, _multiplications(contract, op.fallback, lanes))
    vectors = ceil_div(round_up(contract.columns.extent, min(op.columns, 2 * lanes)), lanes)
    rows = round_up(contract.rows.extent if contract.rows else 1, op.m)
    # Bringing the second operand in costs about as much as a few more rows would; packing it, several times that.
    extra_rows = 2 if contract.b.buffer.role is Role.PANELS else 6
    steps = ceil_div(round_up(contract.depth.extent, op.k) * 2 * lanes, round(op.sustained))
    return (rows + extra_rows) * vectors * steps + _CALL_COST
