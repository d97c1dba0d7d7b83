"""Prints the sweeps of one tile: each value becomes a scalar, or a tile over the axes that it depends on."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from ...errors import UnsupportedError
from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import Axis, Size, Symbol, interval, leaves, substitute
from ...ir.tile import Store, Sweep
from ...ir.values import Buffer, Index, Literal, Load, Map, Role, Value
from . import instructions
from .mlir_text import unsupported
from .unified_buffer import Dims, Extent, Operand, Scalar, Tile, UnifiedBuffer


@dataclass(frozen=True)
class _Held:
    """A tile that stays in the unified buffer, and the elements of a buffer that it stands for."""

    tile: Tile
    offset: Size


class SweepPrinter:
    def __init__(self, ub: UnifiedBuffer, chunk: int | None) -> None:
        """The extents of the tiled axes are in `ub`. Another axis that may exceed `chunk` gets a loop of its own."""
        self.ub, self.out, self.chunk = ub, ub.out, chunk
        self.tiled = frozenset(ub.extents)
        self.held: dict[Buffer, list[_Held]] = {}
        self.sweep = Sweep((), ())
        self.moved: Mapping[Axis, Size] = {}  # for each axis in chunks, the index along the whole of it

    def print(self, sweep: Sweep) -> None:
        if any(load.via for load in sweep.loads):
            unsupported("a gather")
        self.sweep = sweep
        self.out("// to " + ", ".join(dict.fromkeys(buffer.name for buffer in sweep.written)))
        inner = [axis for axis in sweep.axes if axis not in self.tiled]
        long = [axis for axis in inner if self.chunk and interval(axis.extent)[1] > self.chunk]
        for axis in inner:
            if axis not in long:
                self.ub.extents[axis] = self._extent(axis.extent, int(interval(axis.extent)[1]))
        self.moved = {axis: _start(axis) + axis for axis in long}
        with self._chunks([axis for axis in long if axis not in sweep.reduced]):
            self._stores([axis for axis in long if axis in sweep.reduced])

    def _stores(self, long: list[Axis]) -> None:
        """A reduction over the `long` axes keeps a running total across their chunks."""
        sweep, ub = self.sweep, self.ub
        whole, kept = self._dims(sweep.axes), self._dims(set(sweep.axes) - set(sweep.reduced))
        totals = {
            store: instructions.identity(ub, store.reduction, store.value.dtype, kept)
            for store in sweep.stores
            if store.reduction and long
        }
        with self._chunks(long):
            operands: dict[Value, Operand] = {}
            for value in sweep.values:
                operands[value] = self._value(value, [operands[x] for x in value.inputs])
            for store in sweep.stores:
                dims = whole if store.reduction else self._dims(leaves(store.offset))
                tile = instructions.broadcast(ub, operands[store.value], dims)
                if store.reduction:
                    tile = instructions.reduce(ub, store.reduction, tile, sweep.reduced)
                if store.reduction and long:
                    instructions.accumulate(ub, store.reduction, totals[store], tile)
                else:
                    self._store(store, tile)
        for store, total in totals.items():
            self._store(store, total)

    @contextmanager
    def _chunks(self, axes: list[Axis]) -> Iterator[None]:
        with ExitStack() as stack:
            for axis in axes:
                assert self.chunk
                stack.enter_context(self.out.loop(_start(axis), 0, axis.extent, self.chunk))
                self.ub.extents[axis] = self._extent(axis.extent - _start(axis), self.chunk)
            yield

    def _extent(self, size: Size, most: int) -> Extent:
        return Extent(most, None if size == most else self.out.at_most(size, most))

    def _dims(self, axes: Collection[object]) -> Dims:
        return tuple(axis if axis in axes else None for axis in self.sweep.axes) or (None,)

    def _value(self, value: Value, inputs: list[Operand]) -> Operand:
        match value:
            case Literal():
                return Scalar(self.out.constant(value.value, value.dtype), value.dtype)
            case Index() if not value.axes:
                kind = "i32" if value.dtype is DType.I32 else "i64"
                name = self.out.pure(f"arith.index_cast {self.out.index(value.value)} : index to {kind}")
                return Scalar(name, value.dtype)
            case Load() if not value.where:
                return self._load(value)
            case Map() if value.op is ops.CAST:
                return self._cast(inputs[0], value)
            case Map():
                return instructions.apply(self.ub, value.op, inputs, self._dims(value.axes))
        unsupported("a value that depends on an element's position (an iota, a pad or a concat)")

    def _cast(self, operand: Operand, value: Map) -> Operand:
        # The vector unit has no 64-bit integers, but a mean over a symbolic size divides by one.
        if isinstance(value.inputs[0], Index) and value.dtype is DType.F32:
            kind = operand.dtype.value
            return Scalar(self.out.pure(f"arith.sitofp {operand.name} : {kind} to f32"), value.dtype)
        return instructions.cast(self.ub, instructions.broadcast(self.ub, operand, self._dims(value.axes)), value.dtype)

    def _load(self, load: Load) -> Tile:
        dims = self._dims(load.axes)
        in_chunks = not load.axes.isdisjoint(self.moved)
        for held in [] if in_chunks else self.held.get(load.buffer, []):
            if _same_elements(held, load, tuple(filter(None, dims))):
                return self.ub.reshaped(held.tile, dims)
        if load.buffer.role is Role.SCRATCH:
            unsupported("a part, or another order, of a result that stays in the unified buffer")
        tile = self.ub.load(load.buffer, substitute(load.offset, self.moved), dims)
        if load.buffer.role is Role.INPUT and not self.moved:  # a tile from inside a loop ends with the loop
            self.held.setdefault(load.buffer, []).append(_Held(tile, load.offset))
        return tile

    def _store(self, store: Store, tile: Tile) -> None:
        tile = instructions.cast(self.ub, tile, store.buffer.dtype)
        if store.buffer.role is not Role.SCRATCH:
            self.ub.store(tile, store.buffer, substitute(store.offset, self.moved))
            return
        # Any loop over chunks is still open here, unless it is one that this store reduces over.
        if open_loops := [axis for axis in self.moved if not (store.reduction and axis in self.sweep.reduced)]:
            raise UnsupportedError(
                f"a kernel keeps whole rows of {open_loops[0].extent} elements, which may not fit the Ascend's unified "
                "buffer. Fix or bound the length of the rows, or compile this model for the CPU."
            )
        self.held.setdefault(store.buffer, []).append(_Held(tile, store.offset))


def _start(axis: Axis) -> Symbol:
    return Symbol(f"{axis}_start")


def _same_elements(held: _Held, load: Load, axes: tuple[Axis, ...]) -> bool:
    """Sweeps name their inner axes by position, so one axis may go by two names."""
    if [axis.extent for axis in axes] != [axis.extent for axis in held.tile.axes]:
        return False
    return substitute(held.offset, dict(zip(held.tile.axes, axes, strict=True))) == load.offset
