"""Global memory: each buffer's bytes, which of its elements are written, and by which core."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir.ops import Array
from .ordering import History
from .refusals import Check, SimulationError

# In the tables of writers and readers, core c is c + 1.
_NOBODY, _EARLIER, _SEVERAL = 0, -1, -2


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """From the first element of a view that is not empty to just past its last."""
    return sum([(extent - 1) * step for extent, step in zip(shape, strides, strict=True)]) + 1


def strided(memory: Array, dtype: np.dtype[Any], offset: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A view of contiguous memory, in elements of the type."""
    size = dtype.itemsize
    return np.ndarray(shape, dtype, memory, offset * size, [step * size for step in strides])


class Stored:
    """One buffer. A wave is the cores that run at once; nothing orders their accesses."""

    def __init__(self, name: str, array: Array, *, written: bool, fixed: bool = False) -> None:
        self.name, self.array, self.fixed = name, array.reshape(-1), fixed
        self.bytes = self.array.view(np.uint8)
        self.history = History()
        self.writers = None if written else np.zeros(array.size, np.int16)  # None once all of it is written
        self.readers: Array | None = None
        self.open = False  # whether the present wave may write it

    def start_wave(self) -> None:
        self.open = True
        if self.writers is None:
            self.writers = np.full(self.array.size, _EARLIER, np.int16)

    def forget(self) -> None:
        """As new, and open to writes."""
        self.open, self.writers, self.readers = True, np.zeros(self.array.size, np.int16), None

    def end_wave(self) -> None:
        assert self.writers is not None
        self.open, self.readers = False, None
        self.writers = None if self.writers.all() else np.where(self.writers, np.int16(_EARLIER), np.int16(_NOBODY))

    def whole(self) -> Array:
        """For the host."""
        if self.writers is not None and not self.writers.all():
            first = int(np.argmax(self.writers == _NOBODY))
            raise SimulationError(Check.UNWRITTEN, f"no core has written element {first} of {self.name}")
        return self.array


class GlobalRegion:
    """A view of global memory that is not empty, for one core."""

    __slots__ = ("core", "end", "history", "offset", "shape", "start", "stored", "strides", "touched")

    def __init__(
        self, stored: Stored, dtype: np.dtype[Any], core: int, offset: int, shape: Sequence[int], strides: Sequence[int]
    ) -> None:
        self.stored, self.core, self.offset, self.shape, self.strides = stored, core + 1, offset, shape, strides
        self.start, self.end, self.history = offset, offset + span(shape, strides), stored.history
        if offset < 0 or self.end > stored.array.size:
            raise SimulationError(
                Check.BOUNDS,
                f"it reaches elements {offset} to {self.end - 1} of {stored.name} in global memory, "
                f"which has {stored.array.size}",
            )
        if strides[-1] != 1 and shape[-1] != 1:
            raise SimulationError(Check.ILLEGAL, f"the elements of a row of {stored.name} are {strides[-1]} apart")
        self.touched = strided(stored.bytes, dtype, offset, shape, strides)

    def read(self) -> Array:
        stored = self.stored
        if stored.writers is not None:
            writers = self._of(stored.writers)
            if (unknown := (writers != _EARLIER) & (writers != self.core)).any():
                element, writer = self._first(unknown, writers)
                if writer == _NOBODY:
                    raise SimulationError(Check.UNWRITTEN, f"nothing has written {element} in global memory")
                raise SimulationError(
                    Check.RACE, f"it reads {element}, which core {writer - 1} writes at the same time"
                )
        if stored.open:
            if stored.readers is None:
                stored.readers = np.zeros(stored.array.size, np.int16)
            readers = self._of(stored.readers)
            readers[...] = np.where((readers == _NOBODY) | (readers == self.core), self.core, _SEVERAL)
        return self.touched

    def write(self, values: Any) -> None:
        stored = self.stored
        if stored.fixed:
            raise SimulationError(Check.BOUNDS, f"it writes to {stored.name}, which kernels may only read")
        assert stored.writers is not None
        writers = self._of(stored.writers)
        if writers.max() > _NOBODY and (taken := (writers > _NOBODY) & (writers != self.core)).any():
            element, writer = self._first(taken, writers)
            raise SimulationError(Check.RACE, f"it writes {element}, and so does core {writer - 1}")
        if stored.readers is not None:
            readers = self._of(stored.readers)
            if (wanted := (readers != _NOBODY) & (readers != self.core)).any():
                element, _ = self._first(wanted, readers)
                raise SimulationError(Check.RACE, f"it writes {element}, which another core reads at the same time")
        writers[...] = self.core
        self.touched[...] = values

    def _of(self, table: Array) -> Array:
        return strided(table, table.dtype, self.offset, self.shape, self.strides)

    def _first(self, where: Array, table: Array) -> tuple[str, int]:
        index = np.unravel_index(np.argmax(where), where.shape)
        return f"element {self.offset + np.dot(index, self.strides)} of {self.stored.name}", int(table[index])
