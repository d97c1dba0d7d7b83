"""Storage layouts: where a tensor's elements lie in memory. A layout reorders axes, or cuts them into padded blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from .dtypes import DType
from .ops import Array
from .sizes import Size, ceil_div, product, total


@dataclass(frozen=True)
class Digit:
    """A part of the index along one logical axis: `index // step`, and of that the remainder by `block`."""

    axis: int
    step: int = 1
    block: int | None = None

    def extent(self, shape: Sequence[Size]) -> Size:
        return self.block or ceil_div(shape[self.axis], self.step)

    def of(self, index: Sequence[Any]) -> Any:
        quotient = index[self.axis] // self.step
        return quotient % self.block if self.block else quotient


@dataclass(frozen=True)
class Arrangement:
    """An index map from a tensor of one shape into dense, row-major storage. Indices are sizes or NumPy arrays."""

    shape: tuple[Size, ...]
    axes: tuple[tuple[Digit, ...], ...]  # each storage axis is these digits, the slowest first

    @property
    def domain(self) -> tuple[Size, ...]:
        """The shape whose indices the digits are taken from."""
        return self.shape

    def embed(self, index: Sequence[Any]) -> Sequence[Any]:
        """An element's index in `domain`."""
        return index

    @property
    def storage(self) -> tuple[Size, ...]:
        return tuple(product(digit.extent(self.domain) for digit in digits) for digits in self.axes)

    @property
    def is_padded(self) -> bool:
        """Whether there may be cells that no element maps to."""
        return product(self.storage) != product(self.shape)

    def place(self, index: Sequence[Any]) -> tuple[Any, ...]:
        """An element's index in storage."""
        inside, result = self.embed(index), []
        for digits in self.axes:
            position: Any = 0
            for digit in digits:
                position = position * digit.extent(self.domain) + digit.of(inside)
            result.append(position)
        return tuple(result)

    def offset(self, index: Sequence[Any]) -> Any:
        """An element's distance from the start of storage."""
        result: Any = 0
        for position, extent in zip(self.place(index), self.storage, strict=True):
            result = result * extent + position
        return result

    def pack(self, array: Array) -> Array:
        """The array in storage, with zeros in the padding. The shape has no symbols."""
        stored = np.zeros(whole_numbers(self.storage), array.dtype)
        if array.size:
            stored.reshape(-1)[self._offsets()] = array
        return stored

    def unpack(self, stored: Array) -> Array:
        """The inverse of `pack`. It reads no padding."""
        if 0 in self.shape:
            return np.zeros(whole_numbers(self.shape), stored.dtype)
        return np.asarray(stored.reshape(-1)[self._offsets()])

    def _offsets(self) -> Any:
        shape = whole_numbers(self.shape)
        return np.broadcast_to(self.offset(np.indices(shape, sparse=True)), shape)

    # What follows is for arrangements in which ops can work as they do on plain tensors.

    @property
    def is_separable(self) -> bool:
        """Whether each storage axis belongs to one logical axis at most."""
        return self.domain == self.shape and all(len(digits) <= 1 for digits in self.axes)

    def positions(self, axis: int) -> tuple[int, ...]:
        """The storage axes of a logical one, the slowest first."""
        return tuple(at for at, digits in enumerate(self.axes) if digits and digits[0].axis == axis)

    def block(self, axis: int) -> int:
        """What a logical axis is padded to a multiple of."""
        return self.axes[self.positions(axis)[0]][0].step

    def element(self, cell: Sequence[Size]) -> tuple[Size, ...]:
        """The inverse of `place`. In the padding it lies beyond the shape."""
        return tuple(
            total(cell[at] * self.axes[at][0].step for at in self.positions(axis)) for axis in range(len(self.shape))
        )


def whole_numbers(shape: Sequence[Size]) -> tuple[int, ...]:
    numbers = tuple(size for size in shape if isinstance(size, int))
    assert len(numbers) == len(shape), shape
    return numbers


class Layout(Enum):
    """An order of the axes."""

    PLAIN = "plain"  # the logical order: batch, channels, space; for a filter outputs, inputs, space
    CHANNELS_LAST = "channels last"  # batch, space, channels
    OUTPUTS_LAST = "outputs last"  # of a filter: space, inputs, outputs

    def __str__(self) -> str:
        return self.value

    @property
    def family(self) -> Layout:
        return self

    def order(self, rank: int) -> tuple[int, ...]:
        """The logical axis at each position in storage."""
        space = range(2, rank)
        if self is Layout.PLAIN:
            return tuple(range(rank))
        return (0, *space, 1) if self is Layout.CHANNELS_LAST else (*space, 1, 0)

    def arrange(self, shape: tuple[Size, ...]) -> Arrangement:
        return Arrangement(shape, tuple((Digit(axis),) for axis in self.order(len(shape))))


class Blocked(ABC):
    """A layout that cuts axes into blocks. A target's facts name a family, whose members differ in block sizes."""

    @property
    @abstractmethod
    def family(self) -> Blocked: ...

    @abstractmethod
    def fit(self, rank: int, dtype: DType, groups: int) -> Blocked | None:
        """The member for an operand of an op with so many groups, or None if there is none for the rank."""

    @abstractmethod
    def arrange(self, shape: tuple[Size, ...]) -> Arrangement: ...


AnyLayout: TypeAlias = Layout | Blocked
