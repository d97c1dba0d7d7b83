"""One of a core's own memories: its bytes, and for each the tensor that wrote it.

Tensors that are never alive together share addresses, so a byte counts as written only for the tensor that wrote it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from ....ir.dtypes import DType
from ....ir.ops import Array
from ...expressions import Values, value
from ..chips import Chip
from ..code import BLOCK, Compare, Function, Gather, Memory, Select, Tensor, per_block
from .global_memory import span, strided
from .ordering import History
from .refusals import Check, SimulationError

_RESERVED_BYTES = 8 * 1024  # at the end of the buffer; Compare, Select and Gather use them
_ALIGNMENTS = {Memory.L0A: 512, Memory.L0B: 512, Memory.L0C: 1024, Memory.BTBUF: 64}
_BYTE = np.dtype(np.uint8)


class Form(Enum):
    """How an operand lies in blocks."""

    ROWS = auto()
    COLUMN = auto()  # its last extent is 1, and its rows lie along the axis before
    ELEMENT = auto()  # anywhere
    LOADED = auto()  # rows; the rest of each one's last block becomes undefined
    PADDED = auto()  # rows that start anywhere; the rest of their blocks becomes zero


@dataclass(frozen=True)
class _Allocation:
    address: int
    bytes: int  # of one copy
    mark: int  # what its bytes are marked with once written
    history: History  # shared with the tensors that overlap it


class LocalMemory:
    def __init__(self, chip: Chip, function: Function, values: Values, memory: Memory = Memory.UB) -> None:
        capacity = chip.bytes_of(memory)
        self.bytes = np.zeros(capacity, np.uint8)
        self.marks = np.zeros(capacity, np.uint8)
        self.mask_bits = np.zeros(capacity, np.uint8)  # which bits of a mask's bytes are defined
        self.allocations: dict[Tensor, _Allocation] = {}
        places = {
            t: (value(address, values), value(t.bytes, values))
            for t, address in function.addresses.items()
            if t.memory is memory
        }
        top, history = 0, History()
        for number, (tensor, (address, size)) in enumerate(sorted(places.items(), key=lambda item: item[1])):
            end = address + size * tensor.buffers
            if address < 0 or end > capacity:
                raise SimulationError(
                    Check.OVERFLOW,
                    f"{tensor} takes bytes {address} to {end} of {memory.value}, which has {capacity}",
                )
            if address % BLOCK:
                raise SimulationError(Check.MISALIGNMENT, f"{tensor} is at byte {address}, which starts no block")
            history = history if address < top else History()
            self.allocations[tensor] = _Allocation(address, size, 1 + number % 255, history)
            top = max(top, end)
        greedy = next((x for x in function.instructions if isinstance(x, Compare | Select | Gather)), None)
        if greedy and top + _RESERVED_BYTES > chip.ub_bytes:
            raise SimulationError(
                Check.OVERFLOW,
                f"tensors take {top} of the unified buffer's {chip.ub_bytes} bytes, but {_RESERVED_BYTES} must be free",
                str(greedy),
            )

    def reset(self) -> None:
        """For the next core."""
        self.marks[...] = 0
        for allocation in self.allocations.values():
            allocation.history.clear()


class Region:
    """A view of a tensor that is not empty. It is checked once, and serves every tile and core that has the same."""

    def __init__(
        self,
        buffer: LocalMemory,
        tensor: Tensor,
        form: Form,
        slot: int,
        offset: int,
        shape: Sequence[int],
        strides: Sequence[int],
    ) -> None:
        if tensor not in buffer.allocations:
            raise SimulationError(Check.BOUNDS, f"{tensor} has no address")
        allocation, block = buffer.allocations[tensor], per_block(tensor.dtype)
        self.tensor, self.form, self.shape, self.strides = tensor, form, shape, strides
        self.history, self.mark = allocation.history, allocation.mark
        _check_alignment(tensor, form, offset, shape, strides)
        capacity, reach = allocation.bytes // BLOCK * block, offset + span(shape, strides)
        if offset < 0 or reach > capacity:
            raise SimulationError(
                Check.BOUNDS,
                f"it reaches elements {offset} to {reach - 1} of {tensor} in {tensor.memory.value}, "
                f"which has {capacity}",
            )
        if not 0 <= slot < tensor.buffers:
            raise SimulationError(Check.BOUNDS, f"it uses copy {slot} of {tensor}, which has {tensor.buffers}")

        origin = (allocation.address + slot * allocation.bytes) // BLOCK * block + offset
        self.is_mask = tensor.dtype is DType.BOOL
        dtype = _BYTE if self.is_mask else tensor.dtype.numpy
        if self.is_mask:
            # Every row is written up to the end of its last block, whose other bits become undefined.
            self.length, block, form = shape[-1], BLOCK, Form.LOADED
            origin, shape = origin // 8, (*shape[:-1], -(-shape[-1] // 8))
            strides = (*(step // 8 for step in strides[:-1]), 1)
            self.bits = strided(buffer.mask_bits, dtype, origin, shape, strides)
            self.all_bits = np.packbits(np.ones(self.length, bool), bitorder="little")
        words = np.dtype(f"u{dtype.itemsize}")
        self.data = self.touched = strided(buffer.bytes, dtype, origin, shape, strides)
        self.marks = self.touched_marks = strided(buffer.marks, words, origin, shape, strides)
        self.written = np.full(dtype.itemsize, self.mark, np.uint8).view(words)[0]
        if form in (Form.LOADED, Form.PADDED) and (origin % block or shape[-1] % block):
            before = origin % block
            origin, shape = origin - before, (*shape[:-1], -(-(before + shape[-1]) // block) * block)
            strides = (*strides[:-1], 1)
            self.touched = strided(buffer.bytes, dtype, origin, shape, strides)
            self.touched_marks = strided(buffer.marks, words, origin, shape, strides)
        self.start = origin * dtype.itemsize
        if self.start % _ALIGNMENTS.get(tensor.memory, 1):
            detail = f"its view of {tensor} starts at byte {self.start}, no multiple of {_ALIGNMENTS[tensor.memory]}"
            raise SimulationError(Check.MISALIGNMENT, detail)
        self.end = self.start + span(shape, strides) * dtype.itemsize

    def coincides_with(self, other: Region) -> bool:
        steps = zip(self.data.shape, self.data.strides, other.data.strides, strict=False)
        alike = (self.start, self.end, self.data.shape) == (other.start, other.end, other.data.shape)
        return alike and all(extent == 1 or own == theirs for extent, own, theirs in steps)

    def read(self) -> Array:
        self.require(self.marks)
        if not self.is_mask:
            return self.data
        if (self.all_bits & ~self.bits).any():
            raise SimulationError(Check.UNWRITTEN, f"some of the bits of {self.tensor} that it reads are undefined")
        return np.unpackbits(self.data, -1, self.length, "little").view(bool)

    def require(self, marks: Array) -> None:
        """That these of its marks say that the tensor wrote them."""
        if (wrong := marks != self.written).any():
            index = np.unravel_index(np.argmax(wrong), wrong.shape)
            cause = "holds another tensor's data" if marks[index] else "has not been written, or is undefined"
            raise SimulationError(
                Check.UNWRITTEN, f"element {list(map(int, index))} of its view of {self.tensor} {cause}"
            )

    def write(self, values: Any) -> None:
        if self.touched is not self.data:
            zeroed = self.form is Form.PADDED
            self.touched_marks[...] = self.written if zeroed else 0
            if zeroed:
                self.touched[...] = 0
        if self.is_mask:
            values, self.bits[...] = np.packbits(values, -1, "little"), self.all_bits
        self.data[...] = values
        self.marks[...] = self.written

    def spoil(self) -> None:
        self.marks[...] = 0


def _check_alignment(tensor: Tensor, form: Form, offset: int, shape: Sequence[int], strides: Sequence[int]) -> None:
    block = per_block(tensor.dtype)
    if form is Form.COLUMN and len(shape) > 1:
        shape, strides = shape[:-1], strides[:-1]
    if offset % block and form not in (Form.ELEMENT, Form.PADDED):
        problem = f"starts at element {offset}"
    elif strides[-1] != 1 and shape[-1] != 1:
        problem = f"has a stride of {strides[-1]} along its rows"
    elif steps := [step for extent, step in zip(shape[:-1], strides, strict=False) if extent != 1 and step % block]:
        problem = f"has rows that are {steps[0]} elements apart"
    else:
        return
    raise SimulationError(Check.MISALIGNMENT, f"its view of {tensor} {problem}, and a block has {block} elements")
