"""The shared tiling model of a phase, with the capacity and costs of its device code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ....ir import ops
from ....ir.sizes import Axis, Size, Var, leaves, stride
from ....ir.tile import Phase, Sweep
from ....ir.tiling import TiledPhase
from ....ir.values import Buffer, Role
from .. import code
from ..chips import Chip
from ..lowering.blocks import usable
from .cores import busiest
from .costs import CUBE_PIPES, PIPES, overlapped
from .formulas import Number, Scope, ceil_div, evaluator, least, most, product, total, variable
from .settings import Settings

# Per cent of the unified buffer and of the cores, in trade-off mode.
_ASKED, _HEAVY, _STRIDED = (20, 40), (10, 40), (10, 80)
_NO_ROOM = 2**32  # bytes


@dataclass(frozen=True)
class Formulas:
    tiles: Number
    cores: Number
    ub_bytes: Number
    pipes: Mapping[str, Number]
    cycles: Number
    use: Mapping[code.Memory, Number]  # of a cube core's memories, in bytes
    exchange_bytes: Number  # for each cube core


def formulas(function: code.Function, known: Mapping[Var, Number], tiles_per_core: Number) -> Formulas:
    """`known` has the phase's sizes and factors. There is at least one tile, and no fewer than `tiles_per_core`."""
    scope = Scope(known)
    counts = [ceil_div(scope(loop.extent), scope(loop.size)) for loop in function.phase.loops]
    tiles = product(counts)
    tiles_per_core = tiles_per_core if counts else 1
    cores, ub_bytes, mixed = ceil_div(tiles, tiles_per_core), scope(function.ub_bytes), function.mixed
    pipes = busiest(function, scope, counts, tiles_per_core, PIPES, mixed.helpers if mixed else 1)
    if not mixed:
        return Formulas(tiles, cores, ub_bytes, pipes, overlapped(pipes), {}, 0)
    pipes = busiest(mixed.cube, scope, counts, tiles_per_core, CUBE_PIPES) | pipes
    cycles = overlapped(pipes, 1 if mixed.takes_turns else tiles_per_core)
    use = {memory: scope(size) for memory, size in mixed.use.items()}
    return Formulas(tiles, cores, ub_bytes, pipes, cycles, use, scope(mixed.exchange_offsets[-1]))


class Model:
    """All that the solvers know of a phase. Its formulas are in `s[n]`, `factors[n]` and `tiles_per_core`."""

    def __init__(self, tiled: TiledPhase, function: code.Function, chip: Chip) -> None:
        self.tiled, self.function, self.phase = tiled, function, tiled.phase
        known: dict[Var, Number] = {size: variable(f"s[{n}]") for n, size in enumerate(self.phase.sizes)}
        known |= {loop.factor: variable(f"factors[{n}]") for n, loop in enumerate(self.phase.loops)}
        self.scope = Scope(known)
        self.formulas = formulas(function, known, variable("tiles_per_core"))
        self.teams = chip.teams if function.mixed else 0  # the cube cores that it may use
        self.helpers = chip.helpers if function.mixed else 0
        # The solvers know one capacity. A tile that overflows a cube core's memories counts as overflowing that.
        excess = total(most(use - usable(chip, memory), 0) for memory, use in self.formulas.use.items())
        self.need = self.formulas.ub_bytes + least(excess, 1) * _NO_ROOM

    @cached_property
    def ub_bytes(self) -> Callable[[Mapping[str, Any]], list[Any]]:
        return evaluator([self.need])

    @cached_property
    def use(self) -> Callable[[Mapping[str, Any]], list[Any]]:
        """The bytes of each of a cube core's memories."""
        return evaluator([*self.formulas.use.values()])

    @cached_property
    def cycles(self) -> Callable[[Mapping[str, Any]], list[Any]]:
        """Those of the phase, then of each pipe."""
        return evaluator([self.formulas.cycles, *self.formulas.pipes.values()])

    @cached_property
    def orders(self) -> tuple[tuple[int, ...], ...]:
        """For each case, the loops in the order in which they grow."""
        loops = self.phase.loops
        return tuple(tuple(loops.index(axis.loop) for axis in case.order if axis.loop) for case in self.tiled.cases)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """For each loop, the bytes of the narrowest element in global rows along it; 0 if it is nowhere innermost."""
        return tuple(
            min((b.dtype.bytes for b, offset, _ in _accesses(self.phase) if stride(offset, loop.axis) == 1), default=0)
            for loop in self.phase.loops
        )

    @cached_property
    def transposed(self) -> tuple[int, ...]:
        """The two loops that are innermost in a load and in a store, if the phase transposes; else none."""
        along: dict[bool, list[int]] = {False: [], True: []}
        for _, offset, stored in _accesses(self.phase):
            axes = [n for n, loop in enumerate(self.phase.loops) if loop.axis in leaves(offset)]
            if len(axes) > 1:
                along[stored] += (n for n in axes if stride(offset, self.phase.loops[n].axis) == 1)
        return next(((load, store) for load in along[False] for store in along[True] if load != store), ())

    def usable_cores(self, cores: int) -> int:
        """Given so many vector cores. With a product, it counts cube cores that have their helpers."""
        return min(self.teams, cores // self.helpers) if self.teams else cores

    def trade_off(self, settings: Settings) -> tuple[int, int] | None:
        """The least share of the buffer and the target share of the cores, in per cent, or None outside that mode."""
        if self.teams:
            return None
        ub, cores = settings.att_ub_threshold, settings.att_corenum_threshold
        if ub is not None or cores is not None:
            return _ASKED[0] if ub is None else ub, _ASKED[1] if cores is None else cores
        sweeps = [statement for statement in self.phase.body if isinstance(statement, Sweep)]
        if any(sweep.reduced or any(getattr(x, "op", None) is ops.POW for x in sweep.values) for sweep in sweeps):
            return _HEAVY
        return _STRIDED if any(_is_strided(offset, self.phase) for _, offset, _ in _accesses(self.phase)) else None


def _accesses(phase: Phase) -> Iterator[tuple[Buffer, Size, bool]]:
    """Those of global memory: the buffer, the offset, and whether it is a store."""
    for statement in phase.body:
        yield from ((x.buffer, x.offset, False) for x in statement.loads if x.buffer.role is not Role.SCRATCH)
        if isinstance(statement, Sweep):
            yield from ((x.buffer, x.offset, True) for x in statement.stores if x.buffer.role is not Role.SCRATCH)


def _is_strided(offset: Size, phase: Phase) -> bool:
    """Whether the whole phase's access leaves gaps."""
    axes = [var for var in leaves(offset) if isinstance(var, Axis)]
    extents = {stride(offset, axis): phase.whole(axis) for axis in axes}
    step: Size = 1
    while step in extents:
        step = step * extents.pop(step)
    return bool(extents)
