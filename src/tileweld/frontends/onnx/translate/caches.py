"""The rarer forms of GroupQueryAttention's cache: quantised, and evicting what has left the window."""

from __future__ import annotations

from typing import NamedTuple

from ....ir import ops
from ....ir.dtypes import DType
from ...compose.quantised import saturated
from ...compose.tensor import Tensor, concat
from ..operation import Operation
from .quantised_ops import codes_of

_MIDDLE_NIBBLE = 8


class Coding(NamedTuple):
    """How a cache holds its rows: as they are, in int8, or as two codes of 4 bits in each uint8."""

    dtype: DType
    scale: Tensor | None = None

    def stored(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x.cast(self.dtype)
        steps = x.cast(DType.F32) * self.scale.equals(0).select(0, 1 / self.scale)
        if self.dtype is DType.I8:
            return saturated(steps, None, DType.I8)
        codes = saturated(steps, steps.constant(_MIDDLE_NIBBLE), DType.U8, (0, 15))
        low, high = (codes.slice(3, first, x.shape[3] // 2, 2) for first in (0, 1))
        return low | high.apply(ops.SHL, 4)

    def read(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x.widened()
        steps = x.cast(DType.F32) if self.dtype is DType.I8 else codes_of(x, 4).cast(DType.F32) - _MIDDLE_NIBBLE
        return steps * self.scale


def coding_of(op: Operation, number: int, new: Tensor, dtype: DType) -> Coding:
    """Of the keys, which are number 0, or of the values."""
    kind = op.choice(f"{'kv'[number]}_quant_type", ("NONE", "PER_TENSOR", "PER_CHANNEL"))
    if kind == "NONE":
        return Coding(dtype)
    if (bits := op.integer("kv_cache_bit_width")) not in (4, 8):
        op.fail(f"its attribute 'kv_cache_bit_width' is {bits}", "Use 4 or 8.")
    stored = op.input(3 + number, [DType.I8 if bits == 8 else DType.U8]).dtype
    op.divided(new.shape[3], 8 // bits)
    shape = [] if kind == "PER_TENSOR" else [new.shape[1], 1, new.shape[3]]
    return Coding(stored, op.input(12 + number, [DType.F32]).reshape(shape))


class Window:
    """A cache of fixed size, whose first rows are the latest tokens. When it is full, all but a window of them go.

    A step attends to the past's rows and then the new ones. `positions` has the token in each, or else -1.
    """

    def __init__(self, op: Operation, new: Tensor, start: Tensor, count: Tensor) -> None:
        b, past, window = op.builder, op.input(3, ranks=[4]), min(op.positive("local_window_size"), 2**30)
        self._op, self._room = op, past.shape[2]
        b.require_at_most(
            window, self._room, "its window is {left}, but its cache has {right} rows. Pass a larger one."
        )
        room, end = op.wrap(b.scalar(self._room, DType.I32)), start + count

        def oldest(length: Tensor) -> Tensor:
            evicted = room - window + 1  # at a time
            return ((length - room).at_least(0) + evicted - 1) / evicted * evicted

        def place(token: Tensor) -> Tensor:
            return (token < start).select(token - oldest(start), token - start + room)

        rows = op.wrap(b.iota([self._room + new.shape[2], 1], lambda i, _: i, DType.I32))
        tokens = (rows < room).select(rows + oldest(start), rows - room + start)
        self.positions = (tokens < (rows < room).select(start, end)).select(tokens, -1)
        kept = rows.slice(0, 0, self._room) + oldest(end)
        self._is_kept = kept < end
        # Lengths that make no sense become an index past the end, which fails the run.
        fits = (start >= 0) & (count >= 0)
        self._sources = fits.select(self._is_kept.select(place(kept), 0), DType.I32.highest)

    def step(self, past_at: int, new: Tensor) -> tuple[Tensor, Tensor]:
        """The rows to attend to, and the present. Rows that hold no token may hold anything, so they are cleared."""
        past = self._op.input(past_at, [new.dtype], [4])
        past.require_shape([*new.shape[:2], self._room, new.shape[3]])
        both = concat([past, new], 2)
        present = both.gather(past.shape, lambda *i: (*i[:2], self._sources, i[3]))
        return (self.positions >= 0).select(both, 0), self._is_kept.select(present, 0)
