"""ONNX Runtime's MoE and QMoE, in which each token passes through the few small networks that its router chooses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ....ir.dtypes import FLOATS, DType
from ....ir.sizes import Size, ceil_div, product
from ...compose import elementwise, movement, sorting, statistics
from ...compose.routines import routine, workers
from ...compose.tensor import Tensor
from ..operation import Operation
from .fused_attention import refuse_flags
from .quantised_ops import codes_of

_FLOAT_BITS = 32
_COLUMNS = 4  # of experts.h
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": lambda x: x.at_least(0),
    "gelu": elementwise.tanh_gelu,
    "silu": elementwise.swish,
    "identity": lambda x: x,
}


class _Layer(NamedTuple):
    """One projection of every expert."""

    weights: Tensor  # [experts, columns, depth], or with the codes of each column packed into bytes
    bias: Tensor | None
    bits: int = _FLOAT_BITS
    block: Size = 0
    parameters: Sequence[Tensor] = ()  # each block's scale, and any zero point


_Reader = Callable[[Operation, int, Size], _Layer | None]  # takes the number of a projection, from 0, and its depth


def _float_layer(op: Operation, number: int, depth: Size) -> _Layer | None:
    if number == 2 and not op.has_input(6):
        return None
    return _Layer(op.input(2 + 2 * number, FLOATS, [3]).cast(DType.F32), op.optional(3 + 2 * number, FLOATS))


def _quantised_layer(op: Operation, number: int, depth: Size) -> _Layer | None:
    at, bits = 2 + 3 * number, op.integer(f"fc{number + 1}_expert_weight_bits", op.integer("expert_weight_bits", 4))
    if number == 2 and not op.has_input(at):
        return None
    if bits not in (2, 3, 4, 8):
        op.fail(f"its weights have {bits} bits", "Use 2, 3, 4 or 8.")
    weights, scales = op.input(at, [DType.U8], [3]), op.input(at + 1, FLOATS, [2, 3]).cast(DType.F32)
    (experts, columns, _), block, zeros = (
        weights.shape,
        op.integer("block_size", 0),
        op.optional(11 + number, [DType.U8]),
    )
    blocks = ceil_div(depth, block) if block > 0 else 1
    scales.require_shape([experts, columns, blocks][: 3 if block > 0 else max(scales.rank, 2)])
    parameters = [scales]
    if zeros and bits != 3:  # those of 3 bits have to be the middle code
        rows, count = (experts * columns, blocks) if zeros.rank == 3 else (experts, columns * blocks)
        parameters.append(codes_of(zeros.reshape([rows, ceil_div(count * bits, 8)]), bits).slice(1, 0, count))
    return _Layer(weights, op.optional(at + 2, FLOATS), bits, block if block > 0 else depth, parameters)


def _project(x: Tensor, chosen: Tensor, layer: _Layer, experts: Size) -> Tensor:
    """[rows, depth] by the experts [rows, choices], to [rows * choices, columns]."""
    (rows, depth), choices, columns = x.shape, chosen.shape[1], layer.weights.shape[1]
    is_float = layer.bits == _FLOAT_BITS
    layer.weights.require_shape([experts, columns, depth if is_float else ceil_div(depth * layer.bits, 8)])
    x.builder.require_at_most(1, depth, "its experts have no weights. Check the shapes of the inputs.")
    floats = DType.F32, (workers(experts * columns), _COLUMNS, 0 if is_float else depth)
    results = [(DType.F32, (rows * choices, columns)), (DType.I64, (experts + 2,)), (DType.I64, chosen.shape), floats]
    sizes = rows, choices, experts, columns, depth, layer.bits, layer.block, int(len(layer.parameters) > 1)
    y = routine(x.builder, "experts", DType.F32, [x, chosen, layer.weights, *layer.parameters], results, sizes)[0]
    if layer.bias is None:
        return y
    layer.bias.require_shape([experts, columns])
    return y + layer.bias.cast(DType.F32).take(chosen.reshape([rows * choices]), 0)


def _activated(op: Operation, first: Tensor, third: Tensor | None) -> Tensor:
    kind, fusion = op.choice("activation_type", (*_ACTIVATIONS, "swiglu")), op.integer("swiglu_fusion", 0)
    alpha, beta, limit = (
        op.real("activation_alpha", 1),
        op.real("activation_beta", 0),
        op.real("swiglu_limit", math.inf),
    )
    if kind != "swiglu":
        return _ACTIVATIONS[kind](first) * third if third else _ACTIVATIONS[kind](first)
    if fusion not in ((0,) if third else (0, 1, 2)):
        op.fail(f"its attribute 'swiglu_fusion' is {fusion}", "Use 0 with a third projection, and otherwise 1 or 2.")
    if third:
        gate, linear = first, third
    elif fusion == 2:
        gate, linear = movement.split(first, 1, [op.divided(first.shape[1], 2)] * 2)
    else:  # files from before that attribute are interleaved too
        gate, linear = (first.slice(1, start, op.divided(first.shape[1], 2), 2) for start in (0, 1))
    if limit < math.inf:
        gate, linear = gate.at_most(limit), elementwise.clip(linear, -limit, limit)
    return elementwise.swish(gate, alpha) * (linear + beta)


def _mixture(op: Operation, read: _Reader, always_normalised: bool, given_shares: Tensor | None = None) -> Tensor:
    refuse_flags(op, "use_sparse_mixer", "swiglu_limit_after_activation")
    given, logits, k = op.input(0, FLOATS, [2, 3]), op.input(1, FLOATS, [2]).cast(DType.F32), op.positive("k", 1)
    tokens, width, experts = product(given.shape[:-1]), given.shape[-1], logits.shape[1]
    logits.require_shape([tokens, experts])
    best, chosen = sorting.sort(logits, 1, descending=True, k=k)
    normalised = op.flag("normalize_routing_weights")
    if given_shares:
        given_shares.require_shape(logits.shape)
        shares = given_shares.cast(DType.F32).gather([tokens, k], lambda row, _: (row, chosen))
        shares = shares / (shares.sum([1]) > 0).select(shares.sum([1]), 1) if normalised else shares
    elif normalised or always_normalised:
        shares = statistics.softmax(best, [1])
    else:
        shares = elementwise.exp(best - statistics.log_sum_exp(logits, [1]))

    def project(number: int, x: Tensor, by: Tensor) -> Tensor | None:
        layer = read(op, number, x.shape[1])
        return layer and _project(x, by, layer, experts)

    x = given.cast(DType.F32).reshape([tokens, width])
    first = project(0, x, chosen)
    assert first
    y = project(1, _activated(op, first, project(2, x, chosen)), chosen.reshape([tokens * k, 1]))
    assert y
    y.require_shape([tokens * k, width])
    return (y.reshape([tokens, k, width]) * shares.unsqueeze([2])).sum([1]).reshape(given.shape).cast(given.dtype)


def _quantised_mixture(op: Operation) -> Tensor:
    if (op.has("quant_type") and op.text("quant_type") != "int") or op.integer("weights_prepacked", 0) > 0:
        op.unsupported("weights that are small floats, or packed for a GPU,")
    op.ignore("accuracy_level")  # it allows activations to be rounded, and never demands that
    return _mixture(op, _quantised_layer, True, op.optional(14, FLOATS))


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "com.microsoft.MoE": lambda op: _mixture(op, _float_layer, False),
    "com.microsoft.QMoE": _quantised_mixture,
}
LIMITS = {"com.microsoft.MoE, com.microsoft.QMoE": "The sparse mixer; what only CUDA runs, such as FP4 weights"}
