"""The Cube's rows of the matrix table, and the format of its weights."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....ir.blocked import FRACTAL_ROWS
from ....ir.dtypes import DType
from ....ir.graph import Conv
from ....ir.matrix import MatrixOp, PanelFormat, Windows
from ....ir.sizes import proves
from ..code import BLOCK

SIDE = FRACTAL_ROWS  # each of one block
NO_WINDOWS = Windows((1, 1), (1, 1), (1, 1))
MOST_PADDING, MOST_STRIDE, MOST_TAPS = 255, 63, 255  # of a LoadData that unfolds windows


@dataclass(frozen=True)
class Fractals(PanelFormat):
    """`b[..., K, N]` in FRACTAL_NZ, with N in whole `columns`.

    The rows of filters are in the order in which windows unfold: blocks of channels, taps, channels of a block.
    """

    taps: int = 1

    def column_elements(self, k: int, weights: object) -> int:
        channels, block = k // self.taps, BLOCK // self.dtype.bytes
        rows = self.taps * (channels + -channels % block)
        return rows + -rows % SIDE

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        (*batch, k, n), block = weights.shape, BLOCK // self.dtype.bytes
        channels, width = k // self.taps, n + -n % self.columns
        taps = np.zeros((math.prod(batch), self.taps, channels + -channels % block, width), self.dtype.numpy)
        taps[:, :, :channels, :n] = weights.reshape(-1, self.taps, channels, n)
        rows = taps.reshape(len(taps), self.taps, -1, block, width).swapaxes(1, 2).reshape(len(taps), -1, width)
        panels = np.zeros((len(rows), width // block, self.column_elements(k, None), block), self.dtype.numpy)
        panels[:, :, : rows.shape[1]] = rows.reshape(len(rows), -1, width // block, block).swapaxes(1, 2)
        return panels


@dataclass(frozen=True, eq=False, repr=False)
class CubeOp(MatrixOp):
    windows: Windows = NO_WINDOWS  # along two axes

    @property
    def unfolds(self) -> bool:
        return self.windows != NO_WINDOWS

    def with_windows(self, windows: Windows) -> MatrixOp:
        return _with_windows(self, Windows(*((1, *sizes)[-2:] for sizes in windows)))


@cache  # equal phases are found by the identity of their rows
def _with_windows(op: CubeOp, windows: Windows) -> CubeOp:
    return replace(op, windows=windows, panels=Fractals(op.b, op.columns, math.prod(windows.taps)))


def _row(dtype: DType, depth: int) -> CubeOp:
    """A cycle takes so many steps along k."""
    total, panels = DType.F32 if dtype.is_float else DType.I32, Fractals(dtype, max(SIDE, BLOCK // dtype.bytes))
    return CubeOp(f"mmad_{dtype}", dtype, dtype, total, SIDE, SIDE, depth, SIDE * SIDE * depth, SIDE, panels, True)


ROWS = {op.a: op for op in (_row(DType.F16, 16), _row(DType.BF16, 16), _row(DType.F32, 4), _row(DType.I8, 32))}


def takes_windows(l1_bytes: int, node: Conv) -> bool:
    """Whether LoadData can unfold them, and L1 holds two of the smallest panels. The channels are last."""
    if not node.dtype.is_float or len(node.window) > 2 or max(node.strides) > MOST_STRIDE:
        return False
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(node.window, node.dilations, strict=True)]
    geometry = zip(node.shape[1:], node.inputs[0].shape[1:], node.strides, spans, node.before, strict=False)
    pads = [p for out, size, step, span, first in geometry for p in (first, (out - 1) * step + span - first - size)]
    pixels = math.prod(span + (SIDE - 1) * step for span, step in zip(spans[::-1], (node.strides[-1], 0), strict=False))
    panel = SIDE * DType.F32.bytes * (pixels + SIDE * math.prod(node.window))
    return max(spans) <= MOST_TAPS and all(proves(MOST_PADDING - pad) for pad in pads) and 3 * panel <= l1_bytes
