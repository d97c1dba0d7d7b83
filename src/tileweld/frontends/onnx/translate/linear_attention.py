"""ONNX Runtime's ops for decoders with a state of fixed size: linear attention, its gates and its convolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....ir.build.builder import Builder
from ....ir.build.control import Iteration, loop
from ....ir.dtypes import FLOATS, DType
from ....ir.graph import Node
from ....ir.sizes import Size, maximum
from ...compose import elementwise, movement, statistics
from ...compose.recurrent import beside
from ...compose.tensor import Tensor, concat
from ..operation import Operation
from .fused_attention import refuse_flags, refuse_inputs

_RULES = ("gated_delta", "linear", "gated", "delta")


def _recur(op: Operation, qkv: Sequence[Tensor], gates: Sequence[Tensor | None], state: Tensor) -> list[Tensor]:
    """The outputs, and the last state, which is [batch, heads, key width, value width].

    The others are [batch, length, heads, width], and those with fewer heads share them. The gates are the logarithm of
    the decay and the rate of the update.
    """
    rule, (batch, heads, key_width, value_width) = op.choice("update_rule", _RULES), state.shape
    for gate, word in zip(gates, ("gated", "delta"), strict=True):
        if word in rule and gate is None:
            op.fail(f"its rule {rule!r} needs the input {'decay' if word == 'gated' else 'beta'!r}")
    length, wide = qkv[0].shape[1], maximum(qkv[0].shape[2], heads)

    def spread(x: Tensor, count: Size, width: Size) -> Tensor:
        x = movement.repeat_each(x.cast(DType.F32), 2, op.divided(count, x.shape[2]), count)
        x.require_shape([batch, length, count, width])
        return x

    query, key, value = map(spread, qkv, (wide, heads, heads), (key_width, key_width, value_width))
    query = query.reshape([batch, length, heads, op.divided(wide, heads), key_width])
    decay, rate = (
        x.cast(DType.F32) if x and word in rule else None for x, word in zip(gates, ("gated", "delta"), strict=True)
    )
    decay = decay and elementwise.exp(decay).broadcast(key.shape)
    rate = rate and rate.broadcast([batch, length, heads, 1])

    def body(child: Builder, number: Node, carried: Sequence[Node]) -> Iteration:
        time, memory = Tensor(child, number), Tensor(child, carried[0])

        def now(x: Tensor, axis: int) -> Tensor:
            return beside(time, x).take(time, 1).unsqueeze([axis])

        memory = memory * now(decay, 3) if decay else memory
        change = (now(value, 2) - (memory * now(key, 3)).sum([2])) * now(rate, 2) if rate else now(value, 2)
        memory += now(key, 3) * change
        return Iteration(None, [memory.node], [(now(query, 4) * memory.unsqueeze([2])).sum([3]).node])

    last, outputs = map(op.wrap, loop(op.builder, length, None, [state.cast(DType.F32).node], body))
    outputs = outputs.reshape([length, batch, wide, value_width]).transpose([1, 0, 2, 3])
    scale = op.real("scale", 0) or 1 / elementwise.sqrt(op.wrap(op.builder.scalar(key_width, DType.F32)))
    return [(outputs * scale).cast(qkv[0].dtype), last]


def _heads(op: Operation, x: Tensor, count: Size) -> Tensor:
    return x.reshape([*x.shape[:-1], count, op.divided(x.shape[-1], count)])


def _linear_attention(op: Operation) -> list[Tensor]:
    refuse_flags(op, "state_window")
    op.ignore("chunk_size")
    heads, query = op.positive("kv_num_heads"), _heads(op, op.input(0, FLOATS, [3]), op.positive("q_num_heads"))
    key, value = op.input(1, [query.dtype], [3]), _heads(op, op.input(2, [query.dtype], [3]), heads)
    key = _heads(op, key, op.divided(key.shape[2], query.shape[3]))
    shape = [query.shape[0], heads, query.shape[3], value.shape[3]]
    state = op.optional(3, FLOATS) or query.constant(0).broadcast(shape)
    state.require_shape(shape)
    decay = _heads(op, op.input(4, FLOATS, [3]), heads) if op.has_input(4) else None
    rate = op.input(5, FLOATS, [3]).unsqueeze([3]) if op.has_input(5) else None
    y, last = _recur(op, (query, key, value), (decay, rate), state)
    return [y.reshape([*y.shape[:2], y.shape[2] * y.shape[3]]), last.cast(state.dtype)]


def _decay(op: Operation, raw: Tensor) -> Tensor:
    kind = op.choice("gate_activation", ("none", "softplus", "qwen", "sigmoid", "kda"))
    lowest, logs, bias = op.real("gate_lower_bound", -5), op.optional(7, FLOATS), op.optional(8, FLOATS)
    if kind == "none":
        return raw
    speed = elementwise.exp(logs.cast(DType.F32)).along(2, raw.shape) if logs else raw.constant(1)
    raw = raw + bias.cast(DType.F32).reshape([raw.shape[2], None]).broadcast(raw.shape) if bias else raw
    return (
        lowest * elementwise.sigmoid(speed * raw) if kind in ("sigmoid", "kda") else -speed * elementwise.softplus(raw)
    )


def _gated_delta_net(op: Operation) -> list[Tensor]:
    refuse_flags(op, "state_update_capacity")
    refuse_inputs(op, {3: "cu_seqlens", 10: "state_update_active"})
    op.ignore("chunk_size")
    state, is_packed = op.input(6, FLOATS, [4]), not op.has_input(1)
    (batch, heads, value_width, key_width), query = state.shape, op.input(0, FLOATS, [2, 3] if is_packed else [3, 4])
    tokens = query.shape[: -1 if is_packed else -2]
    length = op.divided(tokens[0], batch) if len(tokens) == 1 else tokens[1]

    def by_sequence(x: Tensor) -> Tensor:
        x.require_shape([*tokens, *x.shape[len(tokens) :]])
        return x.reshape([batch, length, *x.shape[len(tokens) :]])

    def gate(position: int) -> Tensor | None:
        if not op.has_input(position):
            return None
        x = by_sequence(op.input(position, FLOATS, [len(tokens) + 1, len(tokens) + 2])).cast(DType.F32)
        return x.unsqueeze([3] if x.rank == 3 else [])

    if is_packed:
        key_heads = op.divided(query.shape[-1] - heads * value_width, 2 * key_width)
        parts = movement.split(by_sequence(query), 2, [key_heads * key_width] * 2 + [heads * value_width])
        qkv = [_heads(op, x, count) for x, count in zip(parts, (key_heads, key_heads, heads), strict=True)]
    else:
        qkv = [by_sequence(op.input(position, [query.dtype], [query.rank])) for position in range(3)]
    qkv, decay, rate = [x.cast(DType.F32) for x in qkv], gate(4), gate(5)
    if op.flag("qk_l2_norm"):
        qkv[:2] = (x / elementwise.sqrt((x * x).sum([3]) + 1e-12) for x in qkv[:2])
    if op.choice("beta_activation", ("none", "sigmoid")) == "sigmoid" and rate:
        rate = elementwise.sigmoid(rate)
    y, last = _recur(op, qkv, (decay and _decay(op, decay), rate), state.transpose([0, 1, 3, 2]))
    return [y.reshape([*tokens, *y.shape[2:]]).cast(query.dtype), last.transpose([0, 1, 3, 2]).cast(state.dtype)]


def _causal_conv(op: Operation) -> list[Tensor]:
    refuse_flags(op, "state_window", "state_update_capacity", "state_length", "input_channel_offset", "input_channels")
    if op.integer("ndim", 1) != 1 or op.integer("state_channels_last", -1) != -1:
        op.unsupported("several axes of space, or a state in a layout of its own,")
    is_last, dilation = op.flag("channels_last"), op.positive("dilation", 1)
    given = op.input(0, FLOATS, range(3, 64) if is_last else [3])
    filters = op.input(1, [given.dtype], [3]).widened()
    if not isinstance(taps := filters.shape[2], int) or not 0 < taps <= 64:
        op.unsupported(f"a window of {taps} taps")
    channels, kept, length = filters.shape[0], (taps - 1) * dilation, given.shape[axis := 1 if is_last else 2]
    shape = [*given.shape[:axis], kept, *given.shape[axis + 1 :]]
    past = op.optional(3, [given.dtype]) or given.constant(0).broadcast(shape)
    past.require_shape(shape)
    filters.require_shape([channels, 1, taps])
    if not is_last:
        given.require_shape([given.shape[0], channels, length])

    def by_channel(x: Tensor) -> Tensor:
        return x.reshape(given.shape[2:] if is_last else [channels, 1])

    whole = concat([past, given], axis)
    terms = [
        whole.slice(axis, n * dilation, length).widened() * by_channel(filters.slice(2, n, 1)) for n in range(taps)
    ]
    y = sum(terms[1:], terms[0])
    if bias := op.optional(2, [given.dtype]):
        y += by_channel(bias.widened())
    y = y if op.choice("activation", ("none", "silu", "swish")) == "none" else elementwise.swish(y)
    return [y.cast(given.dtype), whole.slice(axis, length, kept)]


def _gates(op: Operation) -> list[Tensor]:
    given = op.input(0, FLOATS, [3])
    bias, scale = (op.input(position, [DType.F32]).along(2, given.shape) for position in (1, 2))
    gates = [scale * elementwise.softplus(given.cast(DType.F32) + bias)]
    if rate := op.optional(3, [given.dtype]):
        gates.append(elementwise.sigmoid(rate.widened()))
    return [x.cast(given.dtype) for x in gates]


def _gated_norm(op: Operation) -> Tensor:
    given, scale = op.input(0, FLOATS, range(1, 64)), op.input(1, FLOATS, [1])
    gate, x = op.input(2, [given.dtype]).widened(), given.widened()
    gate.require_shape(x.shape)
    groups = x.reshape([*x.shape[:-1], op.divided(x.shape[-1], scale.shape[0]), scale.shape[0]])
    y = statistics.rms_normalise(groups, [x.rank], op.real("epsilon", 1e-5)) * scale.cast(x.dtype)
    is_plain = op.choice("activation", ("silu", "swish", "sigmoid")) == "sigmoid"
    return (y.reshape(x.shape) * (elementwise.sigmoid(gate) if is_plain else elementwise.swish(gate))).cast(given.dtype)


def _gated_add(op: Operation) -> Tensor:
    refuse_inputs(op, {3: "gate_weight"})
    x = op.input(0, FLOATS, range(1, 64))
    y, gate = op.input(1, [x.dtype]), op.input(2, [x.dtype])
    y.require_shape(x.shape)
    gate.require_shape([*x.shape[:-1], 1])
    return x + y * gate


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor]]] = {
    "com.microsoft.CausalConvWithState": _causal_conv,
    "com.microsoft.GatedAdd": _gated_add,
    "com.microsoft.GatedDeltaNet": _gated_delta_net,
    "com.microsoft.GatedRMSNorm": _gated_norm,
    "com.microsoft.LinearAttention": _linear_attention,
    "com.microsoft.LinearAttentionGate": _gates,
}
LIMITS = {
    "com.microsoft.CausalConvWithState, com.microsoft.GatedDeltaNet, com.microsoft.LinearAttention": "Ragged batches; "
    "states kept for speculation; several axes of space"
}
