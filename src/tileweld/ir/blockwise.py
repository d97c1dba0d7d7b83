"""Float weights that are held as small integers, with a scale and a zero point for each block of a column."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .graph import Node
from .ops import Array
from .recipes import step

BLOCK_GRAIN = 8  # rows; their 4-bit codes fill a 32-bit word


@dataclass(frozen=True, eq=False)
class BlockWeights:
    """The matrix whose element (k, n) is (codes[k, n] - zeros[k // block, n]) * scales[k // block, n]."""

    codes: Array  # int8 or uint8
    scales: Array  # float32
    zeros: Array  # float32
    block: int  # a multiple of BLOCK_GRAIN
    lowest: int  # no code is below it
    bits: int  # 4 or 8; they hold every code less the lowest

    @step
    def dequantised(self) -> Array:
        blocks = np.arange(len(self.codes)) // self.block
        return np.ascontiguousarray((self.codes - self.zeros[blocks]) * self.scales[blocks], np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Blockwise(Node):
    """A constant matrix that is never folded, so that the matrix unit can read it in its own form."""

    weights: BlockWeights
