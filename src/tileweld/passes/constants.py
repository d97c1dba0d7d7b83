"""The buffers that hold a graph's constants: as narrow as is exact, and packed for matrix ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..ir import values
from ..ir.arrays import contiguous, converted, packed, reshaped
from ..ir.blockwise import BlockWeights, Blockwise
from ..ir.dtypes import HALVES, DType
from ..ir.graph import Constant, Node, View, axes_of, flat_index, strides_of
from ..ir.matrix import MatrixOp, PanelFormat
from ..ir.ops import Array
from ..ir.sizes import Axis, constant_term, leaves, stride
from ..ir.values import Buffer, Role, Value

_LARGE = 1 << 14  # elements; a smaller constant stays in the cache whatever its type
_SAMPLE = 256

_storages: WeakKeyDictionary[Constant, dict[tuple[DType, ...], DType]] = WeakKeyDictionary()  # each takes a pass


class Matrices(NamedTuple):
    """A right-hand operand that is a strided view of a constant, and so can be packed ahead."""

    source: Constant | Blockwise
    start: int
    axes: tuple[Axis, ...]  # those of the operand that it varies along
    shape: tuple[int, ...]
    steps: tuple[int, ...]

    @staticmethod
    def of(node: Node) -> Matrices | None:
        own = axes_of(node.shape)
        source, index = (node.inputs[0], node.index) if isinstance(node, View) and not node.where else (node, own)
        if not isinstance(source, Constant | Blockwise):
            return None
        offset = flat_index(index, source.shape)
        used = sorted(leaves(offset) - set(own[-2:]), key=lambda var: var.name)
        axes = tuple(a for a in (*used, *own[-2:]) if isinstance(a, Axis))
        shape = tuple(a.extent for a in axes if isinstance(a.extent, int))
        steps = tuple(step for a in axes if isinstance(step := stride(offset, a), int))
        if not len(shape) == len(steps) == len(used) + 2 or source.shape == (1,) * source.rank:
            return None
        if isinstance(source, Blockwise) and (*shape, *steps) != (*source.shape, shape[-1], 1):
            return None
        return Matrices(source, constant_term(offset), axes, shape, steps)

    def weights(self, read: DType) -> Array | BlockWeights:
        if isinstance(self.source, Blockwise):
            return self.source.weights
        array, shape = self.source.value, self.shape
        if (self.start, math.prod(shape), self.steps) == (0, array.size, strides_of(shape)):
            return converted(reshaped(array, shape), read)  # a transposed array is then copied only once
        first = contiguous(array, read.numpy).reshape(-1)[self.start :]
        strides = [read.bytes * step for step in self.steps]
        return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)


class Constants:
    def __init__(self, table: Sequence[MatrixOp]) -> None:
        self.makers: dict[Buffer, Callable[[], Array]] = {}
        self.sources: dict[Buffer, Node] = {}  # of panels
        self._table = table
        self._packed: dict[tuple[object, ...], Buffer] = {}

    def _add(self, dtype: DType, size: int, role: Role, make: Callable[[], Array]) -> Buffer:
        buffer = Buffer(f"w{len(self.makers)}", dtype, size, role)
        self.makers[buffer] = make
        return buffer

    def plain(self, node: Constant) -> Buffer:
        return self.exact(node.value, storage_of(node, self._table))

    def blockwise(self, weights: BlockWeights) -> Buffer:
        """Its floats are made only if something other than a matrix op reads them."""
        return self._add(DType.F32, weights.codes.size, Role.CONSTANT, weights.dequantised)

    def exact(self, array: Array, dtype: DType) -> Buffer:
        """For an invocation, which reads a tensor in its own type."""
        return self._add(dtype, array.size, Role.CONSTANT, partial(contiguous, array, dtype.numpy))

    def panels(self, matrices: Matrices, form: PanelFormat) -> Value:
        """A load of the same elements from panels."""
        source, start, (*batch, k, column), shape, steps = matrices
        read = DType.F32 if source.dtype in HALVES else source.dtype
        width = -(-shape[-1] // form.columns) * form.columns
        each = form.column_elements(shape[-2], source.weights if isinstance(source, Blockwise) else None)
        if (key := (form, source, start, shape, steps)) not in self._packed:
            size = math.prod(shape[:-2]) * width * each
            self._packed[key] = self._add(form.dtype, size, Role.PANELS, lambda: packed(form, matrices.weights(read)))
            self.sources[self._packed[key]] = source
        offset = (flat_index(batch, shape[:-2]) * width + column) * each + k
        return values.cast(values.load(self._packed[key], offset), read)


def storage_of(node: Constant, table: Sequence[MatrixOp]) -> DType:
    if node.dtype is not DType.F32 or node.value.size < _LARGE:
        return node.dtype
    halves = tuple(half for half in (DType.BF16, DType.F16) if any(op.panels.dtype is half for op in table))
    known = _storages.setdefault(node, {})
    return known.get(halves) or known.setdefault(halves, narrowest_storage(node.value, halves))


def narrowest_storage(b: Array, halves: Sequence[DType]) -> DType:
    """The first of these types that holds every element of `b` exactly, or else float32."""
    if (own := DType.of(b.dtype)) and own in halves:
        return own
    # Trained float32 weights fail within a few elements, which saves converting the rest. Not always the first
    # few: a table's rows for unused tokens may be as they were initialised.
    sample = b.flat[:: max(b.size // _SAMPLE, 1)]
    return next((half for half in halves if _holds(half, sample) and _holds(half, b)), DType.F32)


def _holds(storage: DType, elements: Array) -> bool:
    if storage is DType.BF16 and elements.dtype == np.float32:  # its bits are the upper half
        return not np.bitwise_or.reduce(elements.view(np.uint32), None) & 0xFFFF
    with np.errstate(all="ignore"):
        return np.array_equal(elements.astype(storage.numpy).astype(elements.dtype), elements)
