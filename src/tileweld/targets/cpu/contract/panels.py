"""Constant right-hand operands, laid out in the order in which a register tile reads them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..isa import Isa
from .shape import register_tile


def packed_elements(k: int, n: int, isa: Isa) -> int:
    """The length of one packed k x n matrix."""
    columns = register_tile(isa).columns
    return k * -(-n // columns) * columns


def pack(b: NDArray[Any], isa: Isa) -> NDArray[np.float32]:
    """Cuts `b[..., K, N]` into panels `[..., ceil(N / columns), K, columns]`, the last one padded with zeros.

    So the panel that starts at column j starts at element j * K of its matrix.
    """
    columns = register_tile(isa).columns
    *batch, k, n = b.shape
    whole, rest = divmod(n, columns)
    panels = np.empty((*batch, whole + (rest > 0), k, columns), np.float32)
    panels[..., :whole, :, :] = b[..., : n - rest].reshape(*batch, k, whole, columns).swapaxes(-3, -2)
    if rest:
        panels[..., whole, :, :rest] = b[..., n - rest :]
        panels[..., whole, :, rest:] = 0
    return panels
