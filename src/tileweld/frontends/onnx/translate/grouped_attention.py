"""ONNX Runtime's GroupQueryAttention and RotaryEmbedding, of which its decoders are made."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ....ir.dtypes import FLOATS, DType
from ....ir.graph import Splice
from ....ir.sizes import Size, bounded, maximum, minimum, product
from ...compose import attention, elementwise, movement, statistics
from ...compose.tensor import Tensor
from ..operation import Operation
from .caches import Window, coding_of
from .fused_attention import as_heads, refuse_flags, refuse_inputs
from .indexing import INDICES, from_the_start


def _rotate(op: Operation, x: Tensor, tables_at: int, positions: Tensor, interleaved: bool, pairs: Size = 0) -> Tensor:
    cos, sin = (op.input(position, FLOATS, [2]) for position in (tables_at, tables_at + 1))
    sin.require_shape(cos.shape)
    pairs = pairs or cos.shape[1]
    op.builder.require_at_most(pairs, cos.shape[1], "it turns {left} pairs, but its tables have {right}. Check them.")
    cos, sin = (table.slice(1, 0, pairs).take(from_the_start(positions), 0).widened() for table in (cos, sin))
    return attention.rotate(x.widened(), cos, sin, interleaved)


def _rotary_embedding(op: Operation) -> Tensor:
    refuse_flags(op, "is_packed_batching")
    if op.real("scale", 1) != 1:
        op.unsupported("a scale")
    given, positions = op.input(0, FLOATS, [3, 4]), op.input(1, INDICES, [0, 1, 2])
    heads, rotated = op.integer("num_heads", 0), op.integer("rotary_embedding_dim", 0)
    if given.rank == 4:
        x = given
    elif heads or rotated:
        x = as_heads(op, given, op.positive("num_heads"))
    else:
        width = 2 * op.input(2, FLOATS, [2]).shape[1]
        x = attention.split_heads(given, op.divided(given.shape[2], width), width)
    if positions.rank < 2:  # that of the first token
        positions = positions.reshape([]) + op.wrap(op.builder.iota([x.shape[2]], lambda i: i, positions.dtype))
    y = _rotate(op, x, 2, positions, op.flag("interleaved"), op.divided(rotated or x.shape[3], 2)).cast(given.dtype)
    return y if given.rank == 4 else attention.join_heads(y)


def _multimodal_rotary_embedding(op: Operation) -> Tensor:
    """Each pair turns by one of a token's three positions: in time, down, or across."""
    refuse_flags(op, "is_packed_batching")
    if op.real("scale", 1) != 1:
        op.unsupported("a scale")
    given, positions, sections = (
        op.input(0, FLOATS, [3, 4]),
        op.input(1, INDICES, [3]),
        op.required_integers("mrope_section"),
    )
    x = given if given.rank == 4 else as_heads(op, given, op.positive("num_heads"))
    if len(sections) != 3 or min(sections) < 0 or sum(sections) > 2**16:
        op.fail(f"its attribute 'mrope_section' is {sections}, but must be three sizes")
    op.ignore("num_heads")
    rotated, pairs = op.integer("rotary_embedding_dim", 0) or x.shape[3], np.arange(sum(sections))
    op.builder.require_equal(
        rotated, 2 * len(pairs), "it turns {left} elements, but its sections have {right}. Check them."
    )
    positions.require_shape([3, x.shape[0], x.shape[2]])
    if op.flag("mrope_layout"):
        kinds = np.where(pairs < 3 * np.array(sections)[pairs % 3], pairs % 3, 0)
    else:
        kinds = np.repeat(np.arange(3), sections)
    rows = from_the_start(positions).transpose([1, 2, 0]).take(op.wrap(op.builder.constant(kinds)), 2)
    cos, sin = (op.input(position, FLOATS, [2]) for position in (2, 3))
    sin.require_shape(cos.shape)
    op.builder.require_at_most(
        len(pairs), cos.shape[1], "it turns {left} pairs, but its tables have {right}. Check them."
    )
    cos, sin = (table.gather(rows.shape, lambda *i: (rows, i[2])).widened() for table in (cos, sin))
    y = attention.rotate(x.widened(), cos, sin, op.flag("interleaved")).cast(given.dtype)
    return y if given.rank == 4 else attention.join_heads(y)


def _heads(op: Operation) -> list[Tensor]:
    given, heads, kv_heads = op.input(0, FLOATS, [3]), op.positive("num_heads"), op.positive("kv_num_heads")
    if not op.has_input(1) and not op.has_input(2):
        return movement.split(as_heads(op, given, heads + 2 * kv_heads), 1, [heads, kv_heads, kv_heads])
    query = as_heads(op, given, heads)
    key, value = (op.input(position, [given.dtype], [3]) for position in (1, 2))
    batch, length, _ = given.shape
    # A layer that borrows the cache of another has no new keys: the past has its queries' rows already.
    borrows = key.shape[1] != length and op.builder.decide(1 - minimum(key.shape[1], 1), "it has no new keys")
    for x in key, value:
        x.require_shape([batch, 0 if borrows else length, kv_heads * query.shape[3]])
    return [query, as_heads(op, key, kv_heads), as_heads(op, value, kv_heads)]


def _present(op: Operation, past_at: int, new: Tensor, start: Tensor, count: Tensor, total: Size) -> Tensor:
    """For each sequence: `start` rows of the past, `count` new ones, and then zeros."""
    batch, heads, _, width = new.shape
    past = op.input(past_at, [new.dtype], [4]) if op.has_input(past_at) else new.slice(2, 0, 0)
    past.require_shape([batch, heads, past.shape[2], width])
    if new.shape[2] == 0:
        op.builder.require_at_most(total, past.shape[2], "it has {left} tokens in all, but {right} keys. Check them.")
        return past
    span = (x.broadcast([batch, 1, 1, 1]).reshape([batch]).node for x in (start, count))
    shape = batch, heads, op.builder.resolve(bounded(past.shape[2] + maximum(total - past.shape[2], 0))), width
    op.builder.require_at_most(minimum(product(shape), 1), new.shape[2], "it has no new tokens. Check the inputs.")
    return op.wrap(Splice(new.dtype, shape, (past.node, new.node, *span), op.builder.origin, 2, total))


def _scalar(op: Operation, size: Size) -> Tensor:
    return op.wrap(op.builder.scalar(size, DType.I32))


def _weights(op: Operation, scores: Tensor) -> Tensor:
    """A sink is one more score, which has no value."""
    if op.has_input(11):
        sink = op.input(11, FLOATS).cast(scores.dtype).along(1, scores.shape)
    elif op.integer("smooth_softmax", 0) == 1:
        sink = scores.constant(0)
    else:
        return statistics.softmax(scores, [3])
    peak = scores.max([3]).at_least(sink)
    grown = elementwise.exp(scores - peak)
    return grown / (grown.sum([3]) + elementwise.exp(sink - peak))


def _refuse_the_rest(op: Operation) -> None:
    refuse_flags(op, "qk_output")
    refuse_inputs(op, {14: "q_norm_weight", 15: "k_norm_weight"})
    op.ignore("kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon", "smooth_softmax")


def _group_query_attention(op: Operation) -> list[Tensor]:
    _refuse_the_rest(op)
    query, key, value = _heads(op)
    (batch, heads, length, _), dtype, totals = query.shape, query.dtype, op.sizes(6)
    if len(totals) != 1:
        op.fail("its total_sequence_length must have one element")
    total = totals[0]
    op.builder.require_at_most(length, total, "it has {left} new tokens, but {right} in all. Check the inputs.")

    def per_sequence(position: int) -> Tensor:
        return op.input(position, [DType.I32]).reshape([batch, 1, 1, 1])

    end = per_sequence(5) + 1
    count = per_sequence(16) if op.has_input(16) else _scalar(op, length)
    start = end - count.at_most(end)
    places = start + query.positions(2, DType.I32)
    interleaved, given_positions = op.flag("rotary_interleaved"), op.optional(9, INDICES)
    if op.flag("do_rotary"):
        positions = (places < end).select(places, 0).reshape([batch, length])  # padding may lie beyond the tables
        if given_positions:
            given_positions.require_shape([batch, length])
            steps = given_positions.view([], lambda: (0, 0)) + given_positions.positions(1, given_positions.dtype)
            first_prompt = _scalar(op, length).equals(_scalar(op, total))
            positions = given_positions if op.has_input(16) else first_prompt.select(steps, given_positions)
        query, key = (x if x.shape[2] == 0 else _rotate(op, x, 7, positions, interleaved) for x in (query, key))
    else:
        for unused_table in 7, 8:
            op.optional(unused_table)
    checked = (end > 0).select(start, -1)
    evicting = Window(op, key, checked, count) if op.flag("sliding_window_cache") else None
    if evicting and key.shape[2] != length:
        op.unsupported("borrowing a cache that evicts")

    def cached(number: int, x: Tensor) -> tuple[Tensor, Tensor]:
        """The rows that each head of the queries attends to, and the present."""
        coding = coding_of(op, number, x, dtype)
        if evicting:
            rows, present = evicting.step(3 + number, coding.stored(x))
        else:
            present = _present(op, 3 + number, coding.stored(x), checked, count, total)
            rows = present.slice(2, 0, total)
        return movement.repeat_each(coding.read(rows), 1, op.divided(heads, x.shape[1]), heads), present

    (key, keys), (value, values) = cached(0, key), cached(1, value)
    scores = attention.scaled_scores(query.widened(), key, op.real("scale", 0) or None)
    columns = evicting.positions.transpose([0, 1, 3, 2]) if evicting else scores.positions(3, DType.I32)
    cap = max(op.real("softcap", 0), 0)
    scores = attention.soft_capped(scores, cap)
    if op.has_input(10):
        bias = op.input(10, FLOATS, [4]).cast(scores.dtype).broadcast([*scores.shape[:3], total])
        scores += bias.gather(scores.shape, lambda *i: (*i[:3], columns.at_least(0))) if evicting else bias
    window = op.integer("local_window_size", -1)
    if window == 0 or (window > 0 and not op.flag("causal", True)):
        op.fail(f"its attribute 'local_window_size' is {window}", "Use -1, or a positive size with `causal`.")
    last = places.at_most(end - 1) if op.flag("causal", True) else end - 1
    visible = (columns <= last) & (columns > last - min(window, 2**30)) if window > 0 else columns <= last
    scores = (visible & (columns >= 0) if evicting else visible).select(scores, -math.inf)
    weights = _weights(op, scores)
    if op.has_input(10):
        # A row that the bias hides gives zeros. In ONNX Runtime's plain kernel the lowest number hides a key too.
        is_plain = not (cap or op.has_input(11) or op.integer("smooth_softmax", 0) == 1)
        hidden = -elementwise.largest_finite(scores.dtype) if is_plain else -math.inf
        weights = (scores.max([3]) <= hidden).select(0, weights)
    y = weights @ value
    return [attention.join_heads(y).cast(dtype), keys, values]


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor]]] = {
    "com.microsoft.GroupQueryAttention": _group_query_attention,
    "com.microsoft.RotaryEmbedding": _rotary_embedding,
    "com.microsoft.MRotaryEmbedding": _multimodal_rotary_embedding,
}
LIMITS = {
    "com.microsoft.GroupQueryAttention": "A cache of 8-bit floats; `qk_output`; norms of Q and K",
    "com.microsoft.MRotaryEmbedding, com.microsoft.RotaryEmbedding": "`is_packed_batching`; a `scale` other than 1",
}
