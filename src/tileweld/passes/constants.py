"""The buffers that hold a graph's constants: as narrow as is exact, and packed for the matrix unit."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..ir import values
from ..ir.blockwise import BlockWeights
from ..ir.dtypes import HALVES, DType
from ..ir.graph import Constant, flat_index
from ..ir.ops import Array
from ..ir.sizes import Axis, constant_term, leaves, stride
from ..ir.target import MatrixUnit
from ..ir.values import Buffer, Load, Role, Value

_LARGE = 1 << 14  # elements; a smaller constant stays in the cache whatever its type


class Constants:
    def __init__(self, unit: MatrixUnit | None) -> None:
        self.makers: dict[Buffer, Callable[[], Array]] = {}
        self._unit = unit
        self._arrays: dict[Buffer, Array] = {}
        self._packed: dict[tuple[object, ...], Buffer] = {}
        self._blocks: dict[Buffer, BlockWeights] = {}

    def _add(self, dtype: DType, size: int, role: Role, make: Callable[[], Array]) -> Buffer:
        buffer = Buffer(f"w{len(self.makers)}", dtype, size, role)
        self.makers[buffer] = make
        return buffer

    def plain(self, node: Constant) -> Buffer:
        dtype, array = node.dtype, node.value
        if self._unit and dtype is DType.F32 and array.size >= _LARGE:
            dtype = self._unit.storage(array)
        buffer = self._add(dtype, array.size, Role.CONSTANT, lambda: np.ascontiguousarray(array, dtype.numpy))
        self._arrays[buffer] = array
        return buffer

    def blockwise(self, weights: BlockWeights) -> Buffer:
        """Its floats are made only if something other than the matrix unit reads them."""
        buffer = self._add(DType.F32, weights.codes.size, Role.CONSTANT, weights.dequantised)
        self._blocks[buffer] = weights
        return buffer

    def exact(self, array: Array, dtype: DType) -> Buffer:
        """For an invocation, which reads a tensor in its own type."""
        return self._add(dtype, array.size, Role.CONSTANT, lambda: np.ascontiguousarray(array, dtype.numpy))

    def panels(self, load: Load, k: Axis, column: Axis) -> Value | None:
        """A load of the same elements from panels; None unless it is a strided view of a constant."""
        unit = self._unit
        batch = sorted(leaves(load.offset) - {k, column}, key=lambda var: var.name)
        axes = [a for a in (*batch, k, column) if isinstance(a, Axis)]
        shape = [a.extent for a in axes if isinstance(a.extent, int)]
        steps = [step for a in axes if isinstance(step := stride(load.offset, a), int)]
        if unit is None or not len(shape) == len(steps) == len(batch) + 2:
            return None
        key = (load.buffer, constant_term(load.offset), *shape, *steps)
        width = -(-shape[-1] // unit.columns) * unit.columns
        if (weights := self._blocks.get(load.buffer)) and (*shape, *steps) == (*weights.codes.shape, shape[-1], 1):
            storage, each, make = DType.U8, unit.column_bytes(weights), partial(unit.pack_blocks, weights)
        elif load.buffer in self._arrays and load.dtype in {*HALVES, DType.F32, DType.I8}:
            storage, read = (DType.I8,) * 2 if load.dtype is DType.I8 else (unit.panel_storage(load.dtype), DType.F32)
            each, array = unit.column_elements(shape[-2], storage), self._arrays[load.buffer]
            make = partial(_pack, unit, array, read, constant_term(load.offset), shape, steps, storage)
        else:
            return None
        if key not in self._packed:
            self._packed[key] = self._add(storage, math.prod(shape[:-2]) * width * each, Role.PANELS, make)
        offset = (flat_index(axes[:-2], shape[:-2]) * width + column) * each + k
        return values.cast(values.load(self._packed[key], offset), DType.I8 if storage is DType.I8 else DType.F32)


def _pack(
    unit: MatrixUnit, array: Array, read: DType, start: int, shape: list[int], steps: list[int], storage: DType
) -> Array:
    first = np.ascontiguousarray(array, read.numpy).reshape(-1)[start:]
    strides = [read.bytes * step for step in steps]
    return unit.pack(np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False), storage)
