"""Constant right-hand operands, laid out in the order in which a register tile reads them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....ir.dtypes import DType
from ..isa import Isa
from .shape import register_tile

_SAMPLE = 256


def packed_elements(k: int, n: int, isa: Isa) -> int:
    """The length of one packed k x n matrix."""
    columns = register_tile(isa).columns
    return k * -(-n // columns) * columns


def narrowest_storage(b: NDArray[Any]) -> DType:
    """A 16-bit type that holds every element of `b` exactly, or else float32."""
    if (own := DType.of(b.dtype)) in (DType.BF16, DType.F16):
        return own
    # Trained float32 weights fail within a few elements, which saves converting the rest. Not always the first
    # few: a table's rows for unused tokens may be as they were initialised.
    sample = b.flat[:: max(b.size // _SAMPLE, 1)]
    return next((short for short in (DType.BF16, DType.F16) if _holds(short, sample) and _holds(short, b)), DType.F32)


def _holds(storage: DType, values: NDArray[Any]) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(values.astype(storage.numpy).astype(values.dtype), values)


def panel_storage(exact: DType, isa: Isa) -> DType:
    """The type of the panels of a constant that `exact` holds. Rounding float16 gains only with dot instructions."""
    return DType.BF16 if isa.bf16_dot or (isa.bf16_weights and exact is DType.F32) else exact


def pack(b: NDArray[Any], isa: Isa, storage: DType = DType.F32) -> NDArray[Any]:
    """Cuts `b[..., K, N]` into panels `[..., ceil(N / columns), K, columns]`, the last one padded with zeros.

    So the panel that starts at column j starts at element j * K of its matrix. In bf16, each two vectors of a
    panel's row are interleaved, which makes them cheaper to widen. For dot instructions each two rows are interleaved
    instead, which leaves only the last of an odd K to be widened. NEON needs neither.
    """
    columns = register_tile(isa).columns
    *batch, k, n = b.shape
    whole, rest = divmod(n, columns)
    panels = np.empty((*batch, whole + (rest > 0), k, columns), storage.numpy)
    panels[..., :whole, :, :] = b[..., : n - rest].reshape(*batch, k, whole, columns).swapaxes(-3, -2)
    if rest:
        panels[..., whole, :, :rest] = b[..., n - rest :]
        panels[..., whole, :, rest:] = 0
    if storage is DType.BF16 and not isa.is_neon:
        paired = k - k % 2 if isa.bf16_dot else 0
        _interleave(panels[..., :paired, :], columns)
        _interleave(panels[..., paired:, :], isa.lanes)
    return panels


def _interleave(values: NDArray[Any], run: int) -> None:
    """Shuffles each two consecutive runs of 16-bit elements together, in place."""
    runs = values.view(np.uint16).reshape(-1, 2, run)
    pairs = runs[:, 1].astype(np.uint32) << 16 | runs[:, 0]
    values[...] = pairs.view(values.dtype).reshape(values.shape)
