"""The formats of constant right-hand operands, which lie in the order in which a register tile reads them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ....ir.matrix import CODED_BLOCK, PanelFormat

if TYPE_CHECKING:
    from ....ir.blockwise import BlockWeights

_WORD = 4  # bytes
_LARGEST_PAIR = np.iinfo(np.int16).max // 255  # the sum of two weights of one sign that no bytes make saturate


@dataclass(frozen=True)
class FloatPanels(PanelFormat):
    """`b[..., K, N]` as `[..., ceil(N / columns), K, columns]`, the last panel padded with zeros."""

    woven_lanes: int = 0  # each two vectors of a row are interleaved, which makes bf16 cheaper to widen

    def column_elements(self, k: int, weights: object) -> int:
        return k

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        *batch, k, n = weights.shape
        whole, rest = divmod(n, self.columns)
        weights = weights.astype(self.dtype.numpy, copy=False)  # in its own order, which is the quickest
        panels = np.empty((*batch, whole + (rest > 0), k, self.columns), self.dtype.numpy)
        panels[..., :whole, :, :] = weights[..., : n - rest].reshape(*batch, k, whole, self.columns).swapaxes(-3, -2)
        if rest:
            panels[..., whole, :, :rest] = weights[..., n - rest :]
            panels[..., whole, :, rest:] = 0
        if self.woven_lanes:
            _interleave(panels, self.woven_lanes)
        return panels


@dataclass(frozen=True)
class PairPanels(PanelFormat):
    """Like `FloatPanels` of a half type, with each two rows interleaved, and a row of zeros after an odd K."""

    def column_elements(self, k: int, weights: object) -> int:
        return k + k % 2

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        halves = _cut(weights.astype(self.dtype.numpy), self.column_elements(weights.shape[-2], weights), self.columns)
        return _in_words(halves.view(np.uint16), 16, np.uint32).view(self.dtype.numpy)


@dataclass(frozen=True)
class BytePanels(PanelFormat):
    """int8, as `contract_bytes.h` describes it: each panel lies in quads, unless those could saturate on it."""

    saturates: bool = False  # the instruction adds each two products in 16 bits
    offset: int = 0  # that is added to each byte; OFFSET in the header

    def column_elements(self, k: int, weights: object) -> int:
        return _WORD + -(-k // _WORD) * _WORD

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        columns, rows = self.columns, self.column_elements(weights.shape[-2], weights) - _WORD
        weights = _cut(weights, rows, columns)
        codes, lead = weights.view(np.uint8), weights.shape[:-2]
        if self.offset:
            codes = codes + np.uint8(self.offset)
        panels = np.zeros((*lead, (_WORD + rows) * columns), np.uint8)
        body = panels[..., _WORD * columns :]
        body[...] = _in_words(codes, 8, np.uint32).view(np.uint8).reshape(*lead, rows * columns)
        if self.saturates:
            # Weights of opposite signs cannot saturate, and their sum is no larger than either.
            sums = np.add(weights[..., ::2, :], weights[..., 1::2, :], dtype=np.int16)
            duos = np.abs(sums).max((-2, -1), initial=0) > _LARGEST_PAIR
            body[duos] = _in_words(codes[duos], 8, np.uint16).view(np.uint8).reshape(-1, rows * columns)
            panels[duos, 0] = 1
        return panels.view(np.int8)


@dataclass(frozen=True)
class BlockPanels(PanelFormat):
    """Codes with a scale for each block of a column, as `contract_blocks.h` describes them."""

    blockwise = True

    def column_elements(self, k: int, weights: BlockWeights) -> int:
        return _WORD + len(weights.scales) * (_WORD * (1 + _has_zeros(weights)) + weights.block * weights.bits // 8)

    def pack(self, weights: BlockWeights) -> NDArray[Any]:
        columns, blocks, has_zeros = self.columns, len(weights.scales), _has_zeros(weights)
        zeros = weights.zeros - np.float32(weights.lowest)
        codes = weights.codes.view(np.uint8) - np.uint8(weights.lowest % 256)
        words = _in_words(_cut(codes, blocks * weights.block, columns), weights.bits, np.uint32)
        parameters = (_cut(x, blocks, columns).view(np.uint32) for x in (weights.scales, zeros)[: 1 + has_zeros])
        rows = np.concatenate([x.reshape(len(words), blocks, -1) for x in (*parameters, words)], axis=2)
        header = np.zeros((len(words), columns), np.uint32)
        header[:, :4] = weights.bits, weights.block, has_zeros, zeros.flat[0].view(np.uint32)
        return np.concatenate([header, rows.reshape(len(words), -1)], axis=1).view(np.uint8)


@dataclass(frozen=True)
class NibblePanels(PanelFormat):
    """4-bit codes for integer dot products, as `contract_nibbles.h` describes them."""

    blockwise = True

    def column_elements(self, k: int, weights: BlockWeights) -> int:
        rows = weights.narrow_parameters
        return 1 + len(weights.scales) * (len(rows) * rows[0].itemsize + weights.block // 2)

    def pack(self, weights: BlockWeights) -> NDArray[Any]:
        columns, blocks, rows = self.columns, len(weights.scales), weights.narrow_parameters
        codes = _cut(weights.codes.view(np.uint8) - np.uint8(weights.lowest % 256), blocks * weights.block, columns)
        halves = codes.reshape(len(codes), -1, 2, _WORD, columns)
        words = _in_words(halves[:, :, 0] | halves[:, :, 1] << 4, 8, np.uint32)
        parts = [np.ascontiguousarray(x) for x in (*(_cut(row, blocks, columns) for row in rows), words)]
        body = np.concatenate([x.view(np.uint8).reshape(len(codes), blocks, -1) for x in parts], axis=2)
        header = np.zeros((len(codes), columns), np.uint8)
        kind = ("float32", "float16", "bfloat16").index(rows[0].dtype.name)
        header[:, :6] = *(weights.block // CODED_BLOCK).to_bytes(_WORD, "little"), kind, len(rows) - 1
        return np.concatenate([header, body.reshape(len(codes), -1)], axis=1)


def _has_zeros(weights: BlockWeights) -> bool:
    return bool((weights.zeros != weights.zeros.flat[0]).any())


def _interleave(values: NDArray[Any], run: int) -> None:
    """Shuffles each two consecutive runs of 16-bit elements together, in place."""
    runs = values.view(np.uint16).reshape(-1, 2, run)
    pairs = runs[:, 1].astype(np.uint32) << 16 | runs[:, 0]
    values[...] = pairs.view(values.dtype).reshape(values.shape)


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
