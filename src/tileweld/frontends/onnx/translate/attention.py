"""Scaled dot-product attention and rotary position embeddings."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce

from ....ir.dtypes import FLOATS, DType
from ....ir.sizes import Size
from ...compose import attention, elementwise, movement, statistics
from ...compose.tensor import Tensor, concat
from ..operation import Operation
from .indexing import INDICES


def _split_heads(op: Operation, x: Tensor, attribute: str) -> Tensor:
    """As [batch, heads, length, width]."""
    if x.rank == 4:
        if op.integer(attribute, 0):
            x.require_shape([x.shape[0], op.integer(attribute), *x.shape[2:]])
        return x
    heads = op.positive(attribute)
    return attention.split_heads(x, heads, op.divided(x.shape[2], heads))


def _attention(op: Operation) -> list[Tensor]:
    given = op.input(0, FLOATS, [3, 4])
    query = _split_heads(op, given, "q_num_heads")
    key = _split_heads(op, op.input(1, [given.dtype], [given.rank]), "kv_num_heads")
    value = _split_heads(op, op.input(2, FLOATS, [given.rank]), "kv_num_heads")
    batch, heads, _, width = query.shape
    key.require_shape([batch, *key.shape[1:3], width])
    value.require_shape([*key.shape[:3], value.shape[3]])
    past: Size = 0
    if op.has_input(4) or op.has_input(5):
        past_key, past_value = op.input(4, [key.dtype], [4]), op.input(5, [value.dtype], [4])
        past_value.require_shape([*past_key.shape[:3], past_value.shape[3]])
        past, key, value = past_key.shape[2], concat([past_key, key], 2), concat([past_value, value], 2)
    group = op.divided(heads, key.shape[1])

    def for_each_query_head(x: Tensor) -> Tensor:
        return movement.repeat_each(x.widened(), 1, group, heads)

    scale = op.real("scale") if op.has("scale") else None
    scores = attention.scaled_scores(query.widened(), for_each_query_head(key), scale)
    cap = op.real("softcap", 0)
    if cap < 0:
        op.unsupported("a negative softcap")
    capped = attention.soft_capped(scores, cap)
    bias, may_hide_a_row = _bias(op, scores, past)
    biased = capped + bias.broadcast(capped.shape) if bias else capped
    precise = op.dtype("softmax_precision", DType.F32) is DType.F64
    weights = statistics.softmax(biased.cast(DType.F64) if precise else biased, [3]).cast(scores.dtype)
    if bias and may_hide_a_row:
        # Exporters mask with the type's lowest number, which ONNX Runtime takes for minus infinity here.
        hidden = -elementwise.largest_finite(given.dtype)
        weights = (bias.max([bias.rank - 1]) <= hidden).select(0, weights)
    y = (weights @ for_each_query_head(value).cast(weights.dtype)).cast(given.dtype)
    if (mode := op.integer("qk_matmul_output_mode", 0)) not in range(4):
        op.fail(f"its attribute 'qk_matmul_output_mode' is {mode}", "Use 0, 1, 2 or 3.")
    return [
        y if given.rank == 4 else attention.join_heads(y),
        key,
        value,
        (scores, capped, biased, weights)[mode].cast(y.dtype),
    ]


def _bias(op: Operation, scores: Tensor, past: Size) -> tuple[Tensor | None, bool]:
    """What the masks add to the scores, and whether that may be minus infinity for a whole row."""
    keys, offset = scores.positions(3), op.wrap(op.builder.scalar(past))
    allowed: list[Tensor] = []
    if lengths := op.optional(6, [DType.I64]):
        if op.has_input(4):
            op.fail("it has both a past and the lengths of an external cache", "Give one or the other.")
        lengths = lengths.along(0, scores.shape)
        offset = lengths - op.wrap(op.builder.scalar(scores.shape[2]))
        allowed.append(keys < lengths)
    ahead = keys - (scores.positions(2) + offset)
    left, right = op.integer("left_window_size", -1), op.integer("right_window_size", -1)
    if min(left, right) < -1:
        op.fail(f"it has a window of size {min(left, right)}", "Use -1 for no bound.")
    if op.flag("is_causal"):
        right = 0
    allowed += [ahead <= right] if right >= 0 else []
    allowed += [ahead >= -left] if left >= 0 else []
    bias = None
    if mask := op.optional(3):
        if mask.rank == 0:
            mask = mask.broadcast(scores.shape[3:])
        missing = scores.shape[3] - mask.shape[-1]
        op.builder.require_at_most(0, missing, "its mask is longer than its keys. Check the shapes of the inputs.")
        mask = mask if mask.dtype is DType.BOOL else mask.cast(scores.dtype)
        if missing != 0:
            hidden = mask.constant(False if mask.dtype is DType.BOOL else -math.inf)
            mask = movement.pad(mask, [0] * mask.rank, [*[0] * (mask.rank - 1), missing], hidden)
        if mask.dtype is DType.BOOL:
            allowed.append(mask)
        else:
            bias = mask
    if allowed:
        hiding = reduce(operator.and_, allowed).select(scores.constant(0), -math.inf)
        bias = bias + hiding if bias else hiding
    return bias, bool(mask or lengths or left >= 0)


def _rotary_embedding(op: Operation) -> Tensor:
    given = op.input(0, FLOATS, [3, 4])
    x = _split_heads(op, given, "num_heads").widened()
    half = op.divided(op.integer("rotary_embedding_dim", 0) or x.shape[3], 2)
    positions = op.input(3, INDICES, [2]) if op.has_input(3) else None

    def angles(position: int) -> Tensor:
        table = op.input(position, [given.dtype], [2 if positions else 3])
        table.require_shape([*table.shape[:-1], half])
        return (table.take(positions, 0) if positions else table).widened()

    y = attention.rotate(x, angles(1), angles(2), op.flag("interleaved")).cast(given.dtype)
    return y if given.rank == 4 else attention.join_heads(y)


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor]]] = {
    "Attention": _attention,
    "RotaryEmbedding": _rotary_embedding,
}
LIMITS = {"Attention": "A negative `softcap`"}
