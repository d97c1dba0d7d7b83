"""The tile IR: loops over tiles, buffers that live for one tile, and statements that each work on a whole tile.

In a statement, every value stands for a tile of elements: one for each index of the axes that it depends on, whose
extents are the valid extents of the current tile. A machine with a local memory keeps each value in a buffer and
prints one instruction for it. A CPU runs the statement as one loop nest and keeps the values in registers.
A GPU keeps whole tiles in registers, so its phases have no scratch: their reductions and products are `Fold` values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from .matrix import MatrixOp
from .ops import Reduction
from .sizes import LARGEST, Axis, Size, Symbol, ceil_div, interval, maximum, minimum, stride, substitute, terms_of
from .values import Buffer, Load, Value, rewrite, show, walk


class TileFactor(Symbol):
    """What the solver chooses: a tile's size over its alignment."""


@dataclass(frozen=True)
class TileLoop:
    """A loop over the tiles of one axis. The tiles of all of a phase's loops are divided among the cores."""

    position: int
    extent: Size
    align: int = 1  # the tile size is a multiple of it
    divides: bool = False  # the tile size divides the extent, so there is no tail
    reduced: bool = False  # some reduction leaves a partial result for each tile along it
    single: bool = False  # every tile is one index: there is nothing to choose

    @property
    def factor(self) -> TileFactor:
        return TileFactor(f"factor{self.position}", 1)

    @property
    def number(self) -> Symbol:
        return Symbol(f"tile{self.position}")

    @property
    def size(self) -> Size:
        return self.factor * self.align

    @property
    def count(self) -> Size:
        return ceil_div(self.extent, self.size)

    @property
    def start(self) -> Size:
        return self.number * self.size

    @property
    def grain(self) -> int:
        """What the valid extent of every tile is a multiple of."""
        return math.gcd(self.align, *terms_of(self.extent).values())

    @property
    def grains(self) -> Symbol:
        """min(size, extent - start) over `grain`."""
        return Symbol(f"valid{self.position}", 1)

    @property
    def axis(self) -> Axis:
        """The index within the current tile."""
        return Axis(f"t{self.position}", self.grains * self.grain)


STEP = Symbol("step")
PARITY = Symbol("parity", 0, 1)  # of the step
LAST_STEP = Symbol("last_step", -LARGEST, 0)  # 0 in the last step, and negative before it
PROBED = Symbol("probed")
HIDING = -1e30  # added to any score that has a meaning, a lower number stays as it is


@dataclass(frozen=True)
class Probe:
    """How a running tile may find that it needs no scores past some index: from its mask, in blocks from the end."""

    mask: Value  # at most `HIDING` where a score is hidden; of one span from `PROBED` on
    peak: Value  # of a row, so far. If one ends as low as a hidden score, the tile needs them all
    size: int = 0  # of a block


@dataclass(frozen=True)
class Steps:
    """A tile runs its phase's body once for each step along a reduced axis, in order, and at least once.

    Carried scratch has two halves. A step writes one, and reads from the other what the step before it wrote.
    """

    extent: Size
    size: int
    last: Size | None = None  # an index past which the tile needs nothing
    mean_last: Size | None = None  # over all tiles
    probe: Probe | None = None
    carried: tuple[Buffer, ...] = ()

    @staticmethod
    def earlier(carried: Buffer) -> Buffer:
        """What a draft calls the half that is read."""
        return replace(carried, name=f"{carried.name}_earlier")

    @property
    def span(self) -> Symbol:
        """The valid extent of the current step."""
        return Symbol("span", 0, int(min(self.size, interval(self.extent)[1])))

    @property
    def most(self) -> Size:
        return minimum(self.extent, self.size)

    def needed(self, last: Size | None) -> Size:
        return self.extent if last is None else minimum(maximum(last + 1, 0), self.extent)

    def count(self, needed: Size) -> Size:
        return maximum(ceil_div(needed, self.size), 1)

    def known(self, needed: Size, count: Size) -> dict[Symbol, Size]:
        """The symbols that follow from `STEP`."""
        return {self.span: minimum(needed - STEP * self.size, self.size), PARITY: STEP % 2, LAST_STEP: STEP + 1 - count}


@dataclass(frozen=True)
class Store:
    """Converts the value to the buffer's type. With a reduction, it first combines over the sweep's reduced axes."""

    buffer: Buffer
    offset: Size
    value: Value
    reduction: Reduction | None = None
    padded: bool = False  # the row is followed by padding, up to a whole vector


@dataclass(frozen=True)
class Sweep:
    """Loads, maps, reductions and stores over one set of axes."""

    axes: tuple[Axis, ...]  # in the best order for memory, outermost first
    stores: tuple[Store, ...]
    reduced: tuple[Axis, ...] = ()
    lane: Axis | None = None  # the axis that vectors lie along
    block: Axis | None = None  # an axis to take four steps at a time, so that strided accesses become transposes
    prefetches: tuple[tuple[Buffer, Size], ...] = ()  # elements that will be wanted soon; they need not exist
    when: tuple[Size, ...] = ()  # it runs only in the steps in which these are >= 0

    @cached_property
    def values(self) -> list[Value]:
        return walk(store.value for store in self.stores)

    @cached_property
    def loads(self) -> list[Load]:
        return [value for value in self.values if isinstance(value, Load)]

    @property
    def written(self) -> list[Buffer]:
        return [store.buffer for store in self.stores]

    def rewritten(self, rule: Callable[[Value], Value]) -> Sweep:
        new = rewrite((store.value for store in self.stores), rule)
        return replace(self, stores=tuple(replace(s, value=v) for s, v in zip(self.stores, new, strict=True)))

    def __str__(self) -> str:
        names: dict[Value, str] = {}
        lines = show((store.value for store in self.stores), names)
        for store in self.stores:
            over = f"{store.reduction} over {list(self.reduced)} of " if store.reduction else ""
            lines.append(f"{store.buffer}[{store.offset}] = {over}{names[store.value]}")
        when = "".join(f", if {condition} >= 0" for condition in self.when)
        return "\n    ".join([f"sweep {_ranges(self.axes)}, lanes along {self.lane}{when}:", *lines])


@dataclass(frozen=True)
class Epilogue:
    """min(max(sums + bias, low), high). The bias is the same in every row."""

    bias: Load | None = None
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class Contract:
    """result[offset] = sum over `depth` of a * b, as one matrix product for each index of `batch`."""

    op: MatrixOp
    batch: tuple[Axis, ...]
    rows: Axis | None
    columns: Axis
    depth: Axis
    a: Load
    b: Load
    result: Buffer  # scratch, with padded rows, unless it has an epilogue
    offset: Size
    epilogue: Epilogue | None = None

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (*self.batch, *([self.rows] if self.rows else []), self.columns, self.depth)

    @property
    def loads(self) -> list[Load]:
        return [self.a, self.b, *filter(None, [self.bias])]

    @property
    def bias(self) -> Load | None:
        return self.epilogue.bias if self.epilogue else None

    @property
    def written(self) -> list[Buffer]:
        return [self.result]

    def __str__(self) -> str:
        a, b, *added = (f"{load.buffer}[{load.offset}]" for load in self.loads)
        text = ", plus ".join([f"{self.result}[{self.offset}] = sum over {self.depth} of {a} * {b}", *added])
        bounds = f", within {self.epilogue.low} and {self.epilogue.high}" if self.epilogue else ""
        return f"contract {_ranges(self.axes)}:\n    {text}{bounds}"


Statement: TypeAlias = Sweep | Contract


@dataclass(frozen=True)
class Partial:
    """A reduction that a phase leaves unfinished: one copy of its result for each tile along some loops."""

    buffer: Buffer  # as the phase's stores name it
    reduction: Reduction
    loops: tuple[TileLoop, ...]


@dataclass(frozen=True)
class Phase:
    """One parallel loop over tiles. Its sizes and buffers are parameters, so equal phases are one object."""

    sizes: tuple[Symbol, ...]
    buffers: tuple[Buffer, ...]
    loops: tuple[TileLoop, ...]  # consecutive tiles differ in the last
    scratch: tuple[tuple[Buffer, Size], ...]  # with offsets in bytes; buffers that are not alive together overlap
    scratch_bytes: Size
    body: tuple[Statement, ...]
    partials: tuple[Partial, ...]
    held: frozenset[Axis] = frozenset()  # of its sweeps and folds: a loop over one of these would repeat a fold
    steps: Steps | None = None

    def whole(self, axis: Axis) -> Size:
        """Its extent over all tiles and steps."""
        if self.steps and axis.extent == self.steps.span:
            return self.steps.extent
        return next((loop.extent for loop in self.loops if loop.axis == axis), axis.extent)

    def most(self, size: Size) -> Size:
        """In any step."""
        return substitute(size, {self.steps.span: self.steps.most}) if self.steps else size

    def __str__(self) -> str:
        loops = ", ".join(f"{loop.number} over {loop.extent} by {loop.size}" for loop in self.loops)
        if steps := self.steps:
            loops = f"{loops or 'one tile'}, {STEP} over {steps.needed(steps.last)} by {steps.size}"
        scratch = [f"scratch {buffer}: {buffer.dtype}[{buffer.size}]" for buffer, _ in self.scratch]
        return "\n  ".join([f"for {loops or 'one tile'}:", *scratch, *map(str, self.body)])


def _ranges(axes: Iterable[Axis]) -> str:
    return ", ".join(f"{axis} < {axis.extent}" for axis in axes)


def lane_stride(size: Size, lane: Axis | None, lanes: int) -> Size | None:
    """The step from lane to lane in a vector that starts at a multiple of its width; None if the step varies."""
    if lane is None:
        return 0
    if (step := stride(size, lane)) is not None:
        return step
    within = Axis("lane", lanes)
    return stride(substitute(size, {lane: Symbol("vector") * lanes + within}), within)
