"""Rounds a matrix of weights [k, n] to int8: weights[i, j] is about factors[i] * codes[i, j] * scales[j].

The factors go to the other operand. An outlier among its channels would take up a row's range, and training gives such
a channel small weights. So a channel's factor is the square root of its weights' norm.
"""

from __future__ import annotations

import numpy as np

from .ops import Array
from .recipes import step

LARGEST_CODE = 127
LEAST_SCALE = float(np.finfo(np.float32).tiny)  # its reciprocal is finite
_MOST_SAY = 4  # times a typical column's. A transformer's outlier channels come from larger ones.
_MOST_SHIFT = 0.25  # before rounding: too little to take a code, or a pair, out of range
_NUDGE = 2**-10  # parts neighbours that lie halfway between two codes, as all of a column of equal weights can
_FEW, _HUGE = 1 / 8, 1 << 13  # a share of a column's weights, and a ratio to the others


@step
def channel_factors(*matrices: Array) -> Array:
    """At most 1. Columns of larger weights have more say, up to a limit, and those that are not finite have none."""
    squares = np.zeros(len(matrices[0]), np.float32)
    for weights in matrices:
        shares = np.abs(weights)
        sizes = shares.mean(0)
        is_finite = np.isfinite(sizes)
        shares /= np.maximum(sizes, max(_MOST_SAY * np.median(np.where(is_finite, sizes, 0)), LEAST_SCALE))
        shares[:, ~is_finite] = 0
        squares += np.square(shares, out=shares).sum(1)
    return np.sqrt(np.sqrt(squares / max(squares.max(), LEAST_SCALE)))


def _smoothed(weights: Array, factors: Array) -> Array:
    return weights * np.where(factors > 0, 1 / factors, 0)[:, None]


@step
def column_scales(weights: Array, factors: Array, saturates: bool) -> Array:
    """To keep within a saturating sum, each two neighbours count as one weight. That costs less than a bit would."""
    smoothed = _smoothed(weights, factors)
    parts = (smoothed, smoothed[:-1:2] + smoothed[1::2]) if saturates else (smoothed,)
    peaks = np.max([np.abs(part, out=part).max(0, initial=0) for part in parts], 0)
    return np.asarray(np.maximum(peaks / LARGEST_CODE, LEAST_SCALE))


@step
def column_codes(weights: Array, factors: Array, scales: Array) -> Array:
    """A column's errors add up to about 0. Otherwise the mean of the rows would shift all its results alike."""
    steps = _smoothed(weights, factors)
    steps /= scales
    steps[::2] += _NUDGE
    steps[1::2] -= _NUDGE
    errors = np.rint(steps)
    paired = np.subtract(errors, steps, out=errors)[len(errors) % 2 :]  # an odd one out would outweigh the nudge
    steps -= np.clip(paired.sum(0) / len(errors), -_MOST_SHIFT, _MOST_SHIFT)
    return np.rint(steps, out=steps).astype(np.int8)


def has_mask(weights: Array, codes: Array, scales: Array) -> bool:
    """Whether a huge weight has wiped out its column. Small columns do not count: training leaves dead ones."""
    sparse = np.count_nonzero(codes, 0) < _FEW * len(codes)
    suspects = np.abs(weights[:, sparse & (scales >= np.median(scales))])
    comparable = np.count_nonzero(suspects > suspects.max(0) / _HUGE, 0)
    return bool((comparable < _FEW * np.count_nonzero(suspects, 0)).any())
