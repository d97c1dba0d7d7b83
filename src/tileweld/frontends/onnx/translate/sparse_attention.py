"""ONNX Runtime's SparseAttention, as causal attention over a cache of fixed size with its unlisted blocks masked."""

from __future__ import annotations

import math
from collections.abc import Callable

from ....ir.dtypes import FLOATS, DType
from ...compose import attention, movement, statistics
from ...compose.tensor import Tensor
from ..operation import Operation
from .fused_attention import as_heads
from .indexing import from_the_start


def _listed(op: Operation, scores: Tensor, places: Tensor) -> Tensor:
    """Whether each score's block is in the layout of its head. The layouts are compressed rows."""
    starts, columns = op.input(5, [DType.I32], [2]), op.input(6, [DType.I32], [2])
    (layouts, borders), block = starts.shape, op.positive("sparse_block_size")
    columns.require_shape([layouts, columns.shape[1]])
    op.divided(scores.shape[1], layouts)
    problem = "it has {left} keys, but its layouts cover {right}. Shorten the input."
    op.builder.require_at_most(scores.shape[3], (borders - 1) * block, problem)
    entries, blocks = columns.unsqueeze([1, 2]), borders - 1
    first, stop = (starts.slice(1, n, blocks).unsqueeze([2, 3]) for n in (0, 1))
    number, column = entries.positions(3, DType.I32), first.positions(1, DType.I32).transpose([0, 2, 1, 3])
    present = ((number >= first) & (number < stop) & entries.equals(column)).cast(DType.U8).max([3])
    rows = from_the_start(places) / block
    return present.gather(scores.shape, lambda _, head, __, key: (head % layouts, rows, key // block, 0)) > 0


def _sparse_attention(op: Operation) -> list[Tensor]:
    given, heads, kv_heads = op.input(0, FLOATS, [3]), op.positive("num_heads"), op.positive("kv_num_heads")
    if op.has_input(1):
        parts = [as_heads(op, op.input(n, [given.dtype], [3]), kv_heads if n else heads) for n in range(3)]
    else:
        parts = movement.split(as_heads(op, given, heads + 2 * kv_heads), 1, [heads, kv_heads, kv_heads])
    (batch, _, length, width), (query, key, value) = parts[0].shape, (x.widened() for x in parts)
    if len(totals := op.sizes(7)) != 1:
        op.fail("its total_sequence_length must have one element")
    total, count = totals[0], op.wrap(op.builder.scalar(length, DType.I32))
    end = op.input(8, [DType.I32]).reshape([batch, 1, 1, 1])
    start = (end - count).at_least(0)
    places = start + query.positions(2, DType.I32)
    interleaved, _, _ = op.flag("rotary_interleaved"), op.optional(9), op.optional(10)
    if op.flag("do_rotary"):
        positions = places.reshape([batch, length])
        cos, sin = (op.input(position, FLOATS, [2]).take(positions, 0).widened() for position in (9, 10))
        query, key = (attention.rotate(x, cos, sin, interleaved) for x in (query, key))

    def present(position: int, new: Tensor) -> Tensor:
        past = op.input(position, [given.dtype], [4])
        past.require_shape([batch, kv_heads, past.shape[2], width])
        new.require_shape([batch, kv_heads, length, width])
        op.builder.require_at_most(total, past.shape[2], "it has {left} keys, but room for {right}. Shorten the input.")
        rows = past.positions(2, DType.I32) - start
        written = (rows >= 0) & (rows < count)
        # A length past the total becomes an index past the end, which fails the run.
        sources = (end <= op.wrap(op.builder.scalar(total, DType.I32))).select(written.select(rows, 0), count)
        return written.select(new.cast(past.dtype).gather(past.shape, lambda *i: (*i[:2], sources, i[3])), past)

    def for_each_head(x: Tensor) -> Tensor:
        return movement.repeat_each(x.slice(2, 0, total).widened(), 1, op.divided(heads, kv_heads), heads)

    keys, values = present(3, key), present(4, value)
    scores = attention.scaled_scores(query, for_each_head(keys), op.real("scale", 0) or None)
    visible = (scores.positions(3, DType.I32) <= places) & _listed(op, scores, places)
    y = statistics.softmax(visible.select(scores, -math.inf), [3]) @ for_each_head(values)
    return [attention.join_heads(y).cast(given.dtype), keys, values]


OPS: dict[str, Callable[[Operation], list[Tensor]]] = {"com.microsoft.SparseAttention": _sparse_attention}
