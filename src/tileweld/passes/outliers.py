"""Computes directly the tiles of a convolution in which Winograd's transforms would spread an outlier.

An outlier is a NaN, an infinity, or a value so much larger than its neighbours that its rounding error would swamp
outputs whose window lacks it. A routine finds those tiles and computes them, and the output transform selects them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..ir import ops
from ..ir.arrays import converted, padded, reshaped
from ..ir.build.builder import Builder
from ..ir.dtypes import DType
from ..ir.graph import Conv, Node, Routine, Shape
from ..ir.sizes import Size, product

MOST_AXES, _PANEL = 3, 16  # as in outliers.h
_LEAST_SCALE = 2.0**-20  # of a channel; even one that no filter weighs can overflow the input transform
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Tiles:
    """Along one axis. A run is `woven` interleaved tiles, which each make `outputs` outputs from `inputs` inputs."""

    runs: Size
    woven: int
    outputs: int
    inputs: int


@dataclass(frozen=True, eq=False, repr=False)
class Outliers(Routine):
    """Its last sizes are the shape of its first input, of which it may read only a corner."""

    def reading(self, larger: Node) -> Outliers:
        """With a tensor that has the first input as its corner, which then needs no copy."""
        return replace(self, inputs=(larger, *self.inputs[1:]), sizes=(*self.sizes[: -larger.rank], *larger.shape))


def direct_tiles(
    b: Builder, x: Node, filters: ops.Array, node: Conv, tiles: Sequence[Tiles], gains: tuple[float, float]
) -> tuple[Node, Node]:
    """Each tile's slot, which is 0 unless it has an outlier, and [slots, *outputs of a tile, at least the channels].

    The gains are the most by which the input transform, and all of the transforms together, can magnify values.
    """
    *_, channels, outputs = filters.shape
    by_tap = converted(reshaped(filters, (-1, channels, outputs)), DType.F32)
    scales, shares, norm = _weighting(by_tap)
    limit = (_LARGEST / 2 / max(gains[0] / scales.min(), gains[1] * norm)) ** 2
    wide = padded(by_tap, (0, 0, -outputs % _PANEL))
    panels = reshaped(wide, (len(by_tap), channels, -1, _PANEL)).swapaxes(1, 2)
    tables = (*(b.constant(table, DType.F32) for table in (panels, scales, shares)), b.constant(limit, DType.F64))
    geometry = zip(x.shape[1:], node.shape[1:], node.window, node.strides, node.dilations, node.before, strict=False)
    axes = ((*own, t.runs, t.woven, t.outputs, t.inputs) for own, t in zip(geometry, tiles, strict=True))
    sizes = (len(tiles), outputs, *(size for axis in axes for size in axis), *x.shape)
    grid: Shape = (node.shape[0], *(size for t in tiles for size in (t.runs, t.woven)))
    results = (
        (DType.I64, grid),
        (DType.F32, (1 + product(grid), *(t.outputs for t in tiles if t.outputs > 1), wide.shape[-1])),
        (DType.I64, grid),
        (DType.F64, x.shape[:-1]),
    )
    slots, patches, *_ = b.results_of(Outliers(DType.F32, (), (x, *tables), b.origin, results, (), "outliers", sizes))
    return slots, patches


def _weighting(by_tap: ops.Array) -> tuple[ops.Array, ops.Array, float]:
    """How much the filters weigh each channel, the least share of each tap in a filter's energy, and a norm.

    No filter makes more than that norm of pixels whose scaled channels have a length of 1.
    """
    squares = np.square(by_tap, dtype=np.float64)
    taps, channels = squares.sum(1), squares.sum(0)
    totals = taps.sum(0)
    live = totals > 0
    weighed = (channels[:, live] / totals[live]).sum(1)
    scales = np.maximum(np.sqrt(weighed / (weighed.max() or 1)), _LEAST_SCALE)
    shares = (taps[:, live] / totals[live]).min(1, initial=1)
    return scales, shares, math.sqrt(len(by_tap) * (channels / np.square(scales)[:, None]).sum(0).max())
