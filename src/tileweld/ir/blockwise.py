"""Float weights that are held as small integers, with a scale and a zero point for each block of a column."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .dtypes import DType
from .graph import Node
from .matrix import CODED_BLOCK
from .ops import Array
from .recipes import step

BLOCK_GRAIN = 8  # rows; their 4-bit codes fill a 32-bit word
_USUAL_ZERO = 8  # of codes that count from 0


@dataclass(frozen=True, eq=False)
class BlockWeights:
    """The matrix whose element (k, n) is (codes[k, n] - zeros[k // block, n]) * scales[k // block, n]."""

    codes: Array  # int8 or uint8
    scales: Array  # float32
    zeros: Array  # float32
    block: int  # a multiple of BLOCK_GRAIN
    lowest: int  # no code is below it
    bits: int  # 4 or 8; they hold every code less the lowest

    @property
    def suits_coded_rows(self) -> bool:
        return self.bits == 4 and self.block % CODED_BLOCK == 0

    @cached_property
    def narrow_parameters(self) -> list[Array]:
        """The scales, and unless it is 0 the share by which each zero point is above 8: in 16 bits if that is exact."""
        excess = (self.zeros - np.float32(self.lowest)) / _USUAL_ZERO - 1
        rows = [self.scales, excess][: 1 + bool(excess.any())]
        with np.errstate(all="ignore"):
            for half in DType.F16, DType.BF16:
                narrow = [row.astype(half.numpy) for row in rows]
                if all(np.array_equal(new.astype(np.float32), old) for new, old in zip(narrow, rows, strict=True)):
                    return narrow
        return rows

    @step
    def dequantised(self) -> Array:
        blocks = np.arange(len(self.codes)) // self.block
        return np.ascontiguousarray((self.codes - self.zeros[blocks]) * self.scales[blocks], np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Blockwise(Node):
    """A constant matrix that is never folded, so that the matrix unit can read it in its own form."""

    weights: BlockWeights
