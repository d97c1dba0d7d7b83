"""Constant operands that are small integers, in the panels that `contract_bytes.h` and `contract_blocks.h` describe."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....ir.blockwise import BlockWeights
from ..isa import Isa
from .shape import register_tile

_WORD = 4  # bytes
_LARGEST_PAIR = np.iinfo(np.int16).max // 255  # the sum of two weights of one sign that no bytes make saturate
_NEON_OFFSET = 128  # OFFSET in contract_bytes.h


def byte_column(k: int) -> int:
    """The bytes that each column of a panel of int8 takes."""
    return _WORD + -(-k // _WORD) * _WORD


def _cut(b: NDArray[Any], rows: int, columns: int) -> NDArray[Any]:
    """`b[..., K, N]` as `[..., panels, rows, columns]`, filled up with zeros."""
    *batch, k, n = b.shape
    padded = np.zeros((*batch, rows, -(-n // columns) * columns), b.dtype)
    padded[..., :k, :n] = b
    return padded.reshape(*batch, rows, -(-n // columns), columns).swapaxes(-3, -2)


def _in_words(codes: NDArray[Any], bits: int, word: type) -> NDArray[Any]:
    """Joins each run of rows that fills a word into one row. The codes are unsigned."""
    count = 8 * np.dtype(word).itemsize // bits
    words: NDArray[Any] = codes[..., ::count, :].astype(word, order="C")
    for position in range(1, count):
        words |= codes[..., position::count, :].astype(word) << position * bits
    return words


def pack_bytes(b: NDArray[Any], isa: Isa) -> NDArray[Any]:
    """Each panel lies in quads, unless the instruction set's quads could saturate on its weights."""
    columns, rows = register_tile(isa).columns, byte_column(b.shape[-2]) - _WORD
    weights = _cut(b, rows, columns)
    codes, lead = weights.view(np.uint8), weights.shape[:-2]
    if isa.is_neon:
        codes = codes ^ np.uint8(_NEON_OFFSET)
    panels = np.zeros((*lead, (_WORD + rows) * columns), np.uint8)
    panels[..., _WORD * columns :] = _in_words(codes, 8, np.uint32).view(np.uint8).reshape(*lead, rows * columns)
    if not isa.exact_quads:
        # Weights of opposite signs cannot saturate, and their sum is no larger than either.
        sums = np.add(weights[..., ::2, :], weights[..., 1::2, :], dtype=np.int16)
        duos = np.abs(sums).max((-2, -1), initial=0) > _LARGEST_PAIR
        panels[duos, _WORD * columns :] = (
            _in_words(codes[duos], 8, np.uint16).view(np.uint8).reshape(-1, rows * columns)
        )
        panels[duos, 0] = 1
    return panels.view(np.int8)


def _has_zeros(weights: BlockWeights) -> bool:
    return bool((weights.zeros != weights.zeros.flat[0]).any())


def block_column(weights: BlockWeights) -> int:
    """The bytes that each column of a panel of these weights takes."""
    return _WORD + len(weights.scales) * (_WORD * (1 + _has_zeros(weights)) + weights.block * weights.bits // 8)


def pack_blocks(weights: BlockWeights, isa: Isa) -> NDArray[Any]:
    columns, blocks, has_zeros = register_tile(isa).columns, len(weights.scales), _has_zeros(weights)
    zeros = weights.zeros - np.float32(weights.lowest)
    codes = weights.codes.view(np.uint8) - np.uint8(weights.lowest % 256)
    words = _in_words(_cut(codes, blocks * weights.block, columns), weights.bits, np.uint32)
    parameters = (_cut(x, blocks, columns).view(np.uint32) for x in (weights.scales, zeros)[: 1 + has_zeros])
    rows = np.concatenate([x.reshape(len(words), blocks, -1) for x in (*parameters, words)], axis=2)
    header = np.zeros((len(words), columns), np.uint32)
    header[:, :4] = weights.bits, weights.block, has_zeros, zeros.flat[0].view(np.uint32)
    return np.concatenate([header, rows.reshape(len(words), -1)], axis=1).view(np.uint8)
