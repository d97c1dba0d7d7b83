"""The buffers that hold a graph's constants: as narrow as is exact, and packed for the matrix unit."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..ir import values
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
        self._packed: dict[Load, Value] = {}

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
        readable = load.buffer in self._arrays and load.dtype in HALVES | {DType.F32}
        if unit is None or not readable or not len(shape) == len(steps) == len(batch) + 2:
            return None
        if load not in self._packed:
            storage = unit.panel_storage(load.dtype)

            def make() -> Array:
                first = np.ascontiguousarray(self._arrays[load.buffer], np.float32).reshape(-1)[
                    constant_term(load.offset) :
                ]
                matrices = np.lib.stride_tricks.as_strided(first, shape, [4 * step for step in steps], writeable=False)
                return unit.pack(matrices, storage)

            each = unit.packed_elements(*shape[-2:])
            buffer = self._add(storage, math.prod(shape[:-2]) * each, Role.PANELS, make)
            offset = flat_index(axes[:-2], shape[:-2]) * each + column * shape[-2] + k
            self._packed[load] = values.widened(values.load(buffer, offset))
        return self._packed[load]
