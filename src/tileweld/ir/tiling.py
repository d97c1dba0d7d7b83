"""The tiling model: what may be chosen at launch, under which constraints, and what each choice costs.

A kernel has alternative schedules. A schedule is a list of phases. A phase has alternative cases. Everything that
depends on sizes is an expression, in the phase's sizes and the `factor` and `grains` of its tile loops.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from .graph import Origin
from .sizes import Parameter, Size, Symbol
from .tile import Phase, TileLoop
from .values import Buffer


class Position(Enum):
    ORIGINAL = "original"  # an axis of the tensors; given
    MERGED = "merged"  # the product of its parents
    INNER = "inner"  # a tile size; solved for. It never exceeds its parent, rounded up to its alignment
    OUTER = "outer"  # the number of tiles, which are divided among the cores


@dataclass(frozen=True)
class ModelAxis:
    name: str
    position: Position
    size: Size
    parents: tuple[str, ...] = ()
    loop: TileLoop | None = None  # of an inner axis: its alignment, its range, and whether it must divide its parent
    reduced: bool = False  # by some statement
    broadcast: bool = False  # some operand repeats along it
    innermost: bool = False  # in some statement


@dataclass(frozen=True)
class Case:
    key: int
    tag: str  # "R" for the sub-case that grows the innermost axes before the reduced ones
    order: tuple[ModelAxis, ...]  # the inner axes; an earlier one is grown first
    score: Size  # only the cases with the top score are solved


@dataclass(frozen=True)
class Costs:
    """Of one tile, unless said otherwise."""

    pipes: Mapping[str, Size]  # "vector" and "matrix" in instructions; "memory", "kept" and "cache" in bytes
    fast_memory: Size  # bytes that have to stay near the core; the capacity constraint
    footprint: Size  # bytes that the whole phase reads and writes
    written: Size  # the part of those that it writes
    flops: Size  # of the whole phase's contractions


@dataclass(frozen=True, eq=False)
class TiledPhase:
    """A phase with its model. Phases that are equal up to the names of their sizes share one."""

    phase: Phase
    axes: tuple[ModelAxis, ...]
    cases: tuple[Case, ...]
    costs: Costs


@dataclass(frozen=True)
class Launch:
    """One use of a phase."""

    tiled: TiledPhase
    sizes: tuple[Parameter, ...]  # only symbols, for a target that launches kernel by kernel
    buffers: tuple[Buffer, ...]
    faults: tuple[int, ...]  # what each of the phase's own fault numbers stands for
    exports: tuple[tuple[Symbol, tuple[TileLoop, ...]], ...]  # sizes for later phases: the tile count of these loops


@dataclass(frozen=True)
class Schedule:
    name: str
    launches: tuple[Launch, ...]
    workspace: tuple[Buffer, ...]  # passed between its phases
    score: Size  # only the schedules with the top score are solved
    key: int | None = None  # its tiling key, if the model gave it one
    if_zero: Size | None = None  # it is right only when this is 0, and is then taken whatever the scores; it comes last


@dataclass(frozen=True)
class ScheduledKernel:
    origins: tuple[Origin, ...]
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    schedules: tuple[Schedule, ...]
    borders: tuple[tuple[int, str], ...]
    sizes: tuple[Symbol, ...] = ()  # that its host code takes first, used or not, where an interface fixes them
    rereads: tuple[Buffer, ...] = ()  # those of its `writes` of which it also reads the parts that other kernels write
