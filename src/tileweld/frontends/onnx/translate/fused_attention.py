"""ONNX Runtime's Attention and MultiHeadAttention, whose masks add a large negative number to the scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ....ir.dtypes import FLOATS, DType
from ....ir.sizes import Size
from ...compose import attention, elementwise, movement, statistics
from ...compose.tensor import Tensor, concat
from ..operation import Operation
from .indexing import INDICES
from .quantised_ops import float_product


def refuse_inputs(op: Operation, names: Mapping[int, str]) -> None:
    for position, name in names.items():
        if op.has_input(position):
            op.unsupported(f"its input {name!r}")


def refuse_flags(op: Operation, *names: str) -> None:
    for name in names:
        if op.flag(name):
            op.unsupported(f"its attribute {name!r}")


def as_heads(op: Operation, x: Tensor, heads: int) -> Tensor:
    return attention.split_heads(x, heads, op.divided(x.shape[2], heads))


def _visible(op: Operation, mask: Tensor, scores: Tensor) -> Tensor:
    batch, _, length, total = scores.shape
    if mask.rank == 4:  # for the longest sequence, of which this is a corner
        op.builder.require_at_most(length, total, "such a mask needs no more queries than keys. Use one of rank 3.")
        for size in mask.shape[2:]:
            op.builder.require_at_most(total, size, "it has {left} keys, but its mask only {right}. Shorten the input.")
        return mask.slice(2, total - length, length).slice(3, 0, total) > 0
    if mask.rank > 1:
        return mask.unsqueeze([1, 2] if mask.rank == 2 else [1]) > 0
    # Where each sequence ends; then either where each starts, or offsets that say nothing more.
    (count,), keys = mask.shape, scores.positions(3, mask.dtype)
    ends_only, has_starts, has_offsets = (movement.is_zero(count - n) for n in (batch, 2 * batch, 3 * batch + 2))
    problem = "its mask of positions needs one or two for each sequence. Check the shapes of the inputs."
    op.builder.require_at_most(1, ends_only + has_starts + has_offsets, problem)
    visible = keys < mask.slice(0, 0, batch).along(0, scores.shape)
    if count != batch:
        starts = movement.pad(mask, [-batch], [2 * batch - count]) * op.wrap(op.builder.scalar(has_starts, mask.dtype))
        visible &= keys >= starts.along(0, scores.shape)
    return visible


def _attend(
    op: Operation, query: Tensor, key: Tensor, value: Tensor, past: Size, mask_at: int, bias_at: int | None = 5
) -> list[Tensor]:
    """The result, and the scores that its softmax takes."""
    key.require_shape([*query.shape[:2], key.shape[2], query.shape[3]])
    value.require_shape([*key.shape[:3], value.shape[3]])
    scores = attention.scaled_scores(query, key.widened(), op.real("scale", 0) or None)
    penalty, bias = op.real("mask_filter_value", -10000), None
    if op.has_input(mask_at):
        bias = _visible(op, op.input(mask_at, INDICES, range(1, 5)), scores).select(scores.constant(0), penalty)
    if op.flag("unidirectional"):
        length, total = scores.shape[2:]
        reach = past if total == past + length else past + movement.is_zero(length - 1) * total  # one query sees all
        earlier = scores.positions(3) <= scores.positions(2) + op.wrap(op.builder.scalar(reach))
        bias = earlier.select(bias or scores.constant(0), -elementwise.largest_finite(scores.dtype))
    if bias_at and op.has_input(bias_at):
        given = op.input(bias_at, FLOATS, [4]).cast(scores.dtype)
        bias = bias + given if bias else given
    if bias:
        scores += bias.broadcast(scores.shape)
    return [attention.join_heads(statistics.softmax(scores, [3]) @ value.widened()), scores]


def _attention(op: Operation) -> list[Tensor]:
    refuse_inputs(op, {6: "past_sequence_length"})
    op.ignore("rotary_embedding_dim")
    x = op.input(0, FLOATS, [3])
    weights = op.input(1, [x.dtype], [2])
    widths: list[Size] = [*op.integers("qkv_hidden_sizes", ())] or [op.divided(weights.shape[1], 3)] * 3
    if len(widths) != 3:
        op.fail(f"its attribute 'qkv_hidden_sizes' has {len(widths)} entries, but must have 3")
    parts = [(x @ part).widened() for part in movement.split(weights, 1, widths)]
    return _self_attention(op, parts, x.dtype, past_at=4, mask_at=3, bias_at=5)


def _quantised_attention(op: Operation) -> list[Tensor]:
    op.input(0, ranks=[3]), op.input(1, ranks=[2])
    y = float_product(op, (0, 3, 6), (1, 4, 7))
    parts = movement.split(y, 2, [op.divided(y.shape[2], 3)] * 3)
    return _self_attention(op, parts, op.input(2, FLOATS).dtype, past_at=8, mask_at=5, bias_at=None)


def _self_attention(
    op: Operation, parts: list[Tensor], dtype: DType, past_at: int, mask_at: int, bias_at: int | None
) -> list[Tensor]:
    """From the projections, before their bias."""
    refuse_flags(op, "do_rotary", "past_present_share_buffer")
    if op.has_input(2):
        biases = movement.split(op.input(2, [dtype], [1]).widened(), 0, [part.shape[2] for part in parts])
        parts = [part + bias for part, bias in zip(parts, biases, strict=True)]
    query, key, value = (as_heads(op, part, op.positive("num_heads")) for part in parts)
    past: Size = 0
    if op.has_input(past_at):
        state = op.input(past_at, [dtype], [5]).widened()
        keys, values = (part.squeeze([0]) for part in movement.split(state, 0, [1, 1]))
        past, key, value = state.shape[3], concat([keys, key], 2), concat([values, value], 2)
    y = _attend(op, query, key, value, past, mask_at, bias_at)[0].cast(dtype)
    return [y, concat([key.unsqueeze([0]), value.unsqueeze([0])], 0).cast(dtype)] if any(op.outputs[1:]) else [y]


def _multi_head_attention(op: Operation) -> list[Tensor]:
    refuse_inputs(op, {8: "past_sequence_length", 9: "cache_indirection"})
    given, heads = op.input(0, FLOATS, [3, 5]), op.positive("num_heads")

    def unpacked(x: Tensor, count: int) -> list[Tensor]:
        x.require_shape([*x.shape[:2], heads, count, x.shape[4]])
        return [x.slice(3, n, 1).squeeze([3]).transpose([0, 2, 1, 3]) for n in range(count)]

    ready = False  # whether keys and values come from a cache, and so have their bias
    if given.rank == 5:
        parts = unpacked(given, 3)
    elif (key := op.input(1, [given.dtype], [3, 4, 5])).rank == 5:
        parts = [as_heads(op, given, heads), *unpacked(key, 2)]
    else:
        ready, pair = key.rank == 4, [key, op.input(2, [given.dtype], [key.rank])]
        parts = [as_heads(op, given, heads), *(x if ready else as_heads(op, x, heads) for x in pair)]
    parts = [part.widened() for part in parts]
    if op.has_input(3):
        biases = movement.split(op.input(3, [given.dtype], [1]).widened(), 0, [heads * x.shape[3] for x in parts])
        for n in range(1 if ready else 3):
            parts[n] += biases[n].reshape([heads, 1, parts[n].shape[3]])
    query, key, value = parts
    past: Size = 0
    if op.has_input(6) or op.has_input(7):
        keys, values = (op.input(position, [given.dtype], [4]).widened() for position in (6, 7))
        past, key, value = keys.shape[2], concat([keys, key], 2), concat([values, value], 2)
    y, scores = _attend(op, query, key, value, past, 4)
    return [x.cast(given.dtype) for x in (y, key, value, scores)]


OPS: dict[str, Callable[[Operation], list[Tensor]]] = {
    "com.microsoft.Attention": _attention,
    "com.microsoft.QAttention": _quantised_attention,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
}
LIMITS = {
    "com.microsoft.Attention, com.microsoft.QAttention": "`do_rotary`; `past_present_share_buffer`",
    "com.microsoft.MultiHeadAttention": "`past_sequence_length`; `cache_indirection`",
}
