"""Makes the inputs of a step that follow from its lengths: the mask, the positions and their like."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ..ir.program import TensorInfo
from .wiring import Role

# From the number of tokens that the state holds, and that number with the new ones.
Feeder = Callable[[int, int], NDArray[Any]]


def feeder(role: Role, info: TensorInfo) -> Feeder:
    dtype, lead = info.dtype, [size if isinstance(size, int) else 1 for size in info.shape[:-1]]

    def number(value: Callable[[int, int], int]) -> Feeder:
        return lambda seen, total: np.full([1] * len(info.shape), value(seen, total), dtype)

    def row(make: Callable[[int], NDArray[Any]], only_new: bool) -> Feeder:
        """A slice of an array that is kept, since making one costs a step more than all its other Python."""
        kept = np.empty(0, dtype)

        def feed(seen: int, total: int) -> NDArray[Any]:
            nonlocal kept
            if total > (whole := kept).shape[-1]:
                kept = whole = np.tile(make(2 * total).astype(dtype), [*lead, 1])
            return whole[..., seen * only_new : total]

        return feed

    def causal(seen: int, total: int) -> NDArray[Any]:
        """Floats are added to the scores."""
        visible = np.broadcast_to(np.tri(total - seen, total, seen, bool), [*lead[:-1], total - seen, total])
        lowest = 0 if dtype.kind in "biu" else ml_dtypes.finfo(dtype).min  # type: ignore[no-untyped-call]
        return (np.where(visible, 0, lowest) if lowest else visible).astype(dtype)

    match role:
        case Role.MASK:
            return causal if len(info.shape) > 2 else row(np.ones, only_new=False)
        case Role.POSITIONS if info.shape:
            return row(np.arange, only_new=True)
        case Role.ZEROS:
            return row(np.zeros, only_new=True) if len(info.shape) > 1 else number(lambda seen, total: 0)
        case Role.SEEN | Role.POSITIONS:
            return number(lambda seen, total: seen)
        case Role.TOTAL:
            return number(lambda seen, total: total)
        case Role.LAST:
            return number(lambda seen, total: total - 1)
        case Role.BRANCH:
            return number(lambda seen, total: seen > 0)
    return number(lambda seen, total: 1)
