"""A GPU as the shared passes and the choice of tiles see it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir.dtypes import ALL, DType
from ...ir.graph import Conv, Pool
from ...ir.layouts import Layout
from ...ir.matrix import MatrixOp, PanelFormat
from ...ir.target import Support, Target

REGISTER_ELEMENTS = 8192  # of one value: 16 for each thread of 16 warps
_WIDEST_TILE = 256

_SUPPORTS: dict[type, Support] = {
    Conv: Support(((Layout.CHANNELS_LAST, Layout.OUTPUTS_LAST),), frozenset({DType.F32, DType.F64, DType.I32})),
    Pool: Support(((Layout.PLAIN,), (Layout.CHANNELS_LAST,)), ALL),
}


@dataclass(frozen=True)
class Gpu:
    capability: int  # 90 for sm_90
    multiprocessors: int
    shared_bytes: int  # that one block may use
    half_rate: int  # multiply-adds of a half type, in a cycle of one multiprocessor

    def __str__(self) -> str:
        return f"cuda:sm_{self.capability}"

    def target(self, precision: str) -> Target:
        return Target(
            str(self),
            lanes=1,
            fast_memory_bytes=self.shared_bytes,
            matrix_ops=_table(self.half_rate),
            precision=precision,
            supports=_SUPPORTS,
            conversions=frozenset(permutations(Layout, 2)),
            register_elements=REGISTER_ELEMENTS,
            widest_tile=_WIDEST_TILE,
        )


# An A100, an A10, an L40S and an H100.
GPUS = {
    gpu.capability: gpu
    for gpu in (
        Gpu(80, 108, 163 << 10, 1024),
        Gpu(86, 72, 99 << 10, 512),
        Gpu(89, 142, 99 << 10, 512),
        Gpu(90, 132, 227 << 10, 2048),
    )
}


@dataclass(frozen=True)
class ColumnPanels(PanelFormat):
    """`b[..., K, N]` as `[..., N, K]`, which tensor cores read with no transpose. Zeros pad K to whole 16 bytes."""

    def column_elements(self, k: int, weights: object) -> int:
        return k + -k % (16 // self.dtype.bytes)

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        *batch, k, n = weights.shape
        panels = np.zeros((*batch, n, self.column_elements(k, weights)), self.dtype.numpy)
        panels[..., :k] = weights.swapaxes(-1, -2)
        return panels


@cache
def _table(half_rate: int) -> tuple[MatrixOp, ...]:
    """Float32 takes three products of TF32 pieces, each at half the rate of a half type."""
    rows = ("f16", DType.F16, 16, 1), ("bf16", DType.BF16, 16, 1), ("tf32x3", DType.F32, 8, 6)
    return tuple(
        MatrixOp(name, dtype, dtype, DType.F32, 16, 8, k, half_rate / cost, 16, ColumnPanels(dtype, 1), strided=True)
        for name, dtype, k, cost in rows
    )
