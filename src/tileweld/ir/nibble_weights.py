"""Rounds a matrix of weights [k, n] to 4 bits: weights[i, j] is about factors[i] * codes[i, j] * scales[i // BLOCK, j].

The factors go to the other operand. Training gives small weights to its large channels, and a block's scale would
swamp those. So a channel's factor is the size of its weights, which takes a third off SmolLM2's divergence.
"""

from __future__ import annotations

import numpy as np

from .ops import Array
from .recipes import step

BLOCK = 32
LOWEST, HIGHEST = -8, 7
_PEAK_CODES = (-8, -8.6, -7.4, -6.9)  # where a block's largest weight may land. Clipping it can suit the others.
_MOST_FACTOR = 32
_PIECE = 1 << 16  # elements, which stay in the cache
_HALF = np.finfo(np.float16)


@step
def channel_factors(*matrices: Array) -> Array:
    """Each matrix has the same say."""
    squares = np.zeros(len(matrices[0]))
    for weights in matrices:
        own = np.sum([np.square(weights[:, piece], dtype=np.float64).sum(1) for piece in _pieces(weights)], 0)
        squares += own / own.mean()
    return np.clip(np.sqrt(squares / len(matrices)), 1 / _MOST_FACTOR, _MOST_FACTOR).astype(np.float32)


def _blocks(weights: Array, factors: Array) -> Array:
    """As [blocks, BLOCK, n], filled up with zeros."""
    padded = np.zeros((-(-len(weights) // BLOCK) * BLOCK, weights.shape[1]), np.float32)
    np.divide(weights, factors[:, None], out=padded[: len(weights)])
    return padded.reshape(-1, BLOCK, weights.shape[1])


def _pieces(weights: Array) -> list[slice]:
    width = max(_PIECE // len(weights), 16)
    return [slice(start, start + width) for start in range(0, weights.shape[1], width)]


def _codes(blocks: Array, scales: Array) -> Array:
    steps = blocks * np.where(scales != 0, 1 / scales, 0)[:, None]
    return np.asarray(np.clip(np.rint(steps, out=steps), LOWEST, HIGHEST, out=steps))


@step
def block_scales(weights: Array, factors: Array, fits_best: bool) -> Array:
    """Those with the least squared error among a few, or else those that keep each block's largest weight.

    Within float16's normal range, they have its precision.
    """
    scales = np.empty((-(-len(weights) // BLOCK), weights.shape[1]), np.float32)
    for piece in _pieces(weights):
        blocks = _blocks(weights[:, piece], factors)
        low, high = blocks.min(1), blocks.max(1)
        peak = np.where(high > -low, high, low)
        blocks *= np.where(peak != 0, 1 / peak, 0)[:, None]  # so that no square overflows or vanishes
        best, most = np.full_like(peak, 1 / LOWEST), np.zeros_like(peak)
        for code in _PEAK_CODES if fits_best else ():
            codes = _codes(blocks, np.full_like(peak, 1 / code))
            overlap = (codes * blocks).sum(1)
            fitted = overlap / np.maximum(np.square(codes, out=codes).sum(1), 1)
            best, most = np.where(fitted * overlap > most, fitted, best), np.maximum(fitted * overlap, most)
        scales[:, piece] = best * peak
    sizes = np.abs(scales)
    fits = sizes.max() <= _HALF.max and np.median(sizes) >= _HALF.tiny
    return scales.astype(np.float16).astype(np.float32) if fits else scales


@step
def block_codes(weights: Array, factors: Array, scales: Array) -> Array:
    codes = np.empty(weights.shape, np.int8)
    for piece in _pieces(weights):
        rounded = _codes(_blocks(weights[:, piece], factors), scales[:, piece])
        codes[:, piece] = rounded.reshape(-1, rounded.shape[-1])[: len(weights)]
    return codes
