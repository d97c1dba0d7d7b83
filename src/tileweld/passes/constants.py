"""The buffers that hold a graph's constants: as narrow as is exact, and packed for matrix ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..ir import values
from ..ir.arrays import contiguous, converted, packed, reshaped
from ..ir.blockwise import BlockWeights
from ..ir.dtypes import HALVES, DType
from ..ir.graph import Constant, flat_index, strides_of
from ..ir.matrix import MatrixOp
from ..ir.ops import Array
from ..ir.sizes import Axis, constant_term, leaves, stride
from ..ir.values import Buffer, Load, Role, Value

_LARGE = 1 << 14  # elements; a smaller constant stays in the cache whatever its type
_SAMPLE = 256


class Constants:
    def __init__(self, table: Sequence[MatrixOp]) -> None:
        self.makers: dict[Buffer, Callable[[], Array]] = {}
        self._halves = [half for half in (DType.BF16, DType.F16) if any(op.panels.dtype is half for op in table)]
        self._arrays: dict[Buffer, Array] = {}
        self._packed: dict[tuple[object, ...], Buffer] = {}
        self._blocks: dict[Buffer, BlockWeights] = {}

    def _add(self, dtype: DType, size: int, role: Role, make: Callable[[], Array]) -> Buffer:
        buffer = Buffer(f"w{len(self.makers)}", dtype, size, role)
        self.makers[buffer] = make
        return buffer

    def plain(self, node: Constant) -> Buffer:
        dtype, array = node.dtype, node.value
        if dtype is DType.F32 and array.size >= _LARGE:
            dtype = narrowest_storage(array, self._halves)
        buffer = self._add(dtype, array.size, Role.CONSTANT, partial(contiguous, array, dtype.numpy))
        self._arrays[buffer] = array
        return buffer

    def blockwise(self, weights: BlockWeights) -> Buffer:
        """Its floats are made only if something other than a matrix op reads them."""
        buffer = self._add(DType.F32, weights.codes.size, Role.CONSTANT, weights.dequantised)
        self._blocks[buffer] = weights
        return buffer

    def exact(self, array: Array, dtype: DType) -> Buffer:
        """For an invocation, which reads a tensor in its own type."""
        return self._add(dtype, array.size, Role.CONSTANT, partial(contiguous, array, dtype.numpy))

    def panels(
        self, load: Load, k: Axis, column: Axis, choose: Callable[[DType, bool, bool], MatrixOp | None]
    ) -> tuple[MatrixOp, Value] | None:
        """A row, and a load of the same elements from its panels; None unless it is a strided view of a constant.

        `choose` gives the row for `b`, `constant` and `blockwise`, as `Operands` has them.
        """
        batch = sorted(leaves(load.offset) - {k, column}, key=lambda var: var.name)
        axes = [a for a in (*batch, k, column) if isinstance(a, Axis)]
        shape = [a.extent for a in axes if isinstance(a.extent, int)]
        steps = [step for a in axes if isinstance(step := stride(load.offset, a), int)]
        if not len(shape) == len(steps) == len(batch) + 2:
            return None
        start, blocks = constant_term(load.offset), self._blocks.get(load.buffer)
        packable = (*shape, *steps) == (*blocks.codes.shape, shape[-1], 1) if blocks else load.buffer in self._arrays
        if not (op := packable and choose(load.dtype, True, blocks is not None)):
            return None
        form, read = op.panels, DType.F32 if load.dtype in HALVES else load.dtype
        width, each = -(-shape[-1] // form.columns) * form.columns, form.column_elements(shape[-2], blocks)
        if (key := (form, load.buffer, start, *shape, *steps)) not in self._packed:
            array = self._arrays.get(load.buffer)
            matrix = (lambda: blocks) if array is None else partial(_matrix, array, read, start, shape, steps)
            size = math.prod(shape[:-2]) * width * each
            self._packed[key] = self._add(form.dtype, size, Role.PANELS, lambda: packed(form, matrix()))
        offset = (flat_index(axes[:-2], shape[:-2]) * width + column) * each + k
        return op, values.cast(values.load(self._packed[key], offset), read)


def _matrix(array: Array, read: DType, start: int, shape: list[int], steps: list[int]) -> Array:
    if (start, math.prod(shape), tuple(steps)) == (0, array.size, strides_of(shape)):
        return converted(reshaped(array, shape), read)  # a transposed array is then copied only once
    first = contiguous(array, read.numpy).reshape(-1)[start:]
    strides = [read.bytes * step for step in steps]
    return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)


def narrowest_storage(b: Array, halves: Sequence[DType]) -> DType:
    """The first of these types that holds every element of `b` exactly, or else float32."""
    if (own := DType.of(b.dtype)) and own in halves:
        return own
    # Trained float32 weights fail within a few elements, which saves converting the rest. Not always the first
    # few: a table's rows for unused tokens may be as they were initialised.
    sample = b.flat[:: max(b.size // _SAMPLE, 1)]
    return next((half for half in halves if _holds(half, sample) and _holds(half, b)), DType.F32)


def _holds(storage: DType, elements: Array) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(elements.astype(storage.numpy).astype(elements.dtype), elements)
