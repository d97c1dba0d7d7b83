"""Tiles in the unified buffer: their shapes, their copies to and from global memory, and the room they take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from ...ir.dtypes import DType
from ...ir.graph import strides_of
from ...ir.sizes import Axis, Size, leaves, proves, stride, substitute
from ...ir.values import Buffer
from .facts import BLOCK_BYTES
from .mlir_text import Writer, element_type, unsupported


@dataclass(frozen=True)
class Extent:
    """Of an axis, within the current tile."""

    most: int
    valid: str | None = None  # the name of its value, unless that is always `most`


# An instruction's operands all have one rank, so a tile has a dimension of 1 (None) for each axis that it lacks.
Dims: TypeAlias = tuple[Axis | None, ...]


@dataclass(frozen=True)
class Scalar:
    name: str
    dtype: DType

    @property
    def type(self) -> str:
        return element_type(self.dtype)


@dataclass(frozen=True)
class Tile:
    name: str
    dtype: DType
    dims: Dims
    type: str
    storage: str  # the name of the buffer that it is a view of

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(filter(None, self.dims))


Operand: TypeAlias = Scalar | Tile


def global_type(buffer: Buffer) -> str:
    if buffer.dtype is DType.BOOL:  # a byte in memory, but a bit to the vector unit
        unsupported("a bool tensor in global memory")
    return f"memref<?x{element_type(buffer.dtype)}>"


def strided(buffer: Buffer, offset: Size, axes: Sequence[Axis]) -> tuple[Size, list[Size]]:
    """The offset of an access's first element, and its step along each axis."""
    steps = []
    for axis in axes:
        step = stride(offset, axis)
        if step is None or leaves(step).intersection(axes) or not proves(step):
            unsupported(f"an access that does not move forwards in even steps ({buffer}[{offset}])")
        steps.append(step)
    return substitute(offset, dict.fromkeys(axes, 0)), steps


class UnifiedBuffer:
    """Huawei's compiler assigns the addresses. `bytes` estimates its need from above: no room is ever reused.

    A tile is the valid corner of a static buffer with padded rows. That compiler cannot pad a buffer of dynamic shape:
    it reports that the alignment cannot be satisfied, and yet exits with 0.
    """

    def __init__(self, out: Writer) -> None:
        self.out = out
        self.extents: dict[Axis, Extent] = {}
        self.bytes = 0

    def allocate(self, dtype: DType, dims: Dims, hint: str = "v") -> Tile:
        self.reserve(dtype, dims)
        storage = self.out.define(f"memref.alloc() : {self._storage_type(dtype, dims)}", hint)
        return self._valid_corner(storage, dtype, dims)

    def reserve(self, dtype: DType, dims: Dims, copies: int = 1) -> None:
        """A last dimension of 1 may be padded to a block too, depending on the instructions that use the tile."""
        *rows, row = self._padded(dtype, dims)
        self.bytes += copies * math.prod(rows) * math.ceil(row * dtype.bytes / BLOCK_BYTES) * BLOCK_BYTES

    def instruct(self, op: str, inputs: Sequence[Operand], result: Tile, attributes: str = "") -> Tile:
        names, types = ", ".join(x.name for x in inputs), ", ".join(x.type for x in inputs)
        self.out(f"hivm.hir.{op} ins({names} : {types}) outs({result.name} : {result.type}) {attributes}".rstrip())
        return result

    def load(self, buffer: Buffer, offset: Size, dims: Dims) -> Tile:
        source = self._window(buffer, offset, dims)
        return self.instruct("load", [source], self.allocate(buffer.dtype, dims, buffer.name))

    def store(self, tile: Tile, buffer: Buffer, offset: Size) -> None:
        self.instruct("store", [tile], self._window(buffer, offset, tile.dims))

    def reshaped(self, tile: Tile, dims: Dims) -> Tile:
        """The same elements in the same order, with the dimensions of 1 in other places."""
        if [bool(axis) for axis in tile.dims] == [bool(axis) for axis in dims]:
            return replace(tile, dims=dims)
        old, bare, new = (self._storage_type(tile.dtype, each) for each in (tile.dims, tile.axes, dims))
        name = tile.storage
        if None in tile.dims:
            name = self.out.pure(f"memref.collapse_shape {name} {_groups(tile.dims)} : {old} into {bare}", "v")
        if None in dims:
            shape = f"output_shape {self._padded(tile.dtype, dims)}"
            name = self.out.pure(f"memref.expand_shape {name} {_groups(dims)} {shape} : {bare} into {new}", "v")
        return self._valid_corner(name, tile.dtype, dims)

    def _valid_corner(self, storage: str, dtype: DType, dims: Dims) -> Tile:
        shape, whole = self._padded(dtype, dims), self._storage_type(dtype, dims)
        if self._extents(dims) == [Extent(size) for size in shape]:
            return Tile(storage, dtype, dims, whole, storage)
        kind = self._view_type(dtype, dims, 0, strides_of(shape))
        corner = f"{[0] * len(dims)} [{self._sizes(dims)}] {[1] * len(dims)}"
        name = self.out.pure(f"memref.subview {storage}{corner} : {whole} to {kind}", "tile")
        return Tile(name, dtype, dims, kind, storage)

    def _window(self, buffer: Buffer, offset: Size, dims: Dims) -> Tile:
        axes = tuple(filter(None, dims))
        start, steps = strided(buffer, offset, axes)
        if steps and steps[-1] != 1:
            unsupported(f"an access whose rows are not contiguous ({buffer}[{offset}])")
        # The second buffer, which lets the next tile's copy overlap this tile's arithmetic.
        self.reserve(buffer.dtype, dims)
        strides = [steps[axes.index(axis)] if axis else 1 for axis in dims]
        kind = self._view_type(buffer.dtype, dims, start, strides)
        view = f"offset: [{self.out.mixed(start)}], sizes: [{self._sizes(dims)}], "
        view += f"strides: [{', '.join(map(self.out.mixed, strides))}]"
        name = self.out.pure(f"memref.reinterpret_cast %{buffer} to {view} : {global_type(buffer)} to {kind}", "window")
        return Tile(name, buffer.dtype, dims, kind, f"%{buffer}")

    def _extents(self, dims: Dims) -> list[Extent]:
        return [self.extents[axis] if axis else Extent(1) for axis in dims]

    def _padded(self, dtype: DType, dims: Dims) -> list[int]:
        shape = [extent.most for extent in self._extents(dims)]
        if axes := [position for position, axis in enumerate(dims) if axis]:
            block = BLOCK_BYTES * 8 if dtype is DType.BOOL else BLOCK_BYTES // dtype.bytes
            shape[axes[-1]] += -shape[axes[-1]] % block
        return shape

    def _sizes(self, dims: Dims) -> str:
        return ", ".join(extent.valid or str(extent.most) for extent in self._extents(dims))

    def _storage_type(self, dtype: DType, dims: Dims) -> str:
        return f"memref<{''.join(f'{size}x' for size in self._padded(dtype, dims))}{element_type(dtype)}>"

    def _view_type(self, dtype: DType, dims: Dims, start: Size, strides: Sequence[Size]) -> str:
        shape = "".join("?x" if extent.valid else f"{extent.most}x" for extent in self._extents(dims))
        layout = f"strided<[{', '.join(map(_static, strides))}], offset: {_static(start)}>"
        return f"memref<{shape}{element_type(dtype)}, {layout}>"


def _static(size: Size) -> str:
    return str(size) if isinstance(size, int) else "?"


def _groups(dims: Dims) -> list[list[int]]:
    """For each axis, its dimension and the dimensions of 1 that collapse into it."""
    starts = [position for position, axis in enumerate(dims) if axis]
    borders = [0, *starts[1:], len(dims)]
    return [list(range(borders[number], borders[number + 1])) for number in range(len(starts))]
