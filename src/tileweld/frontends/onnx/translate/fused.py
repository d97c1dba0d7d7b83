"""The fusions that ONNX Runtime's optimisers write into files, other than attention. They are taken apart again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ....ir import ops
from ....ir.build.quantised import BYTES
from ....ir.dtypes import FLOATS, DType
from ...compose import elementwise, movement, statistics
from ...compose.tensor import Tensor
from ..operation import Operation
from . import products, windows
from .indexing import INDICES, from_the_start
from .quantised_ops import dequantised

_SOME_AXES = range(1, 64)
# By name: the defaults of the parameters, and the function of x and those.
_ACTIVATIONS: dict[str, tuple[tuple[float, ...], Callable[..., Tensor]]] = {
    "Relu": ((), lambda x: x.at_least(0)),
    "Tanh": ((), lambda x: x.apply(ops.TANH)),
    "Sigmoid": ((), elementwise.sigmoid),
    "Softplus": ((), elementwise.softplus),
    "Softsign": ((), elementwise.softsign),
    "HardSwish": ((), elementwise.hard_swish),
    "LeakyRelu": ((0.01,), elementwise.leaky_relu),
    "Elu": ((1.0,), elementwise.elu),
    "ThresholdedRelu": ((1.0,), lambda x, alpha: (x > alpha).select(x, 0)),
    "HardSigmoid": ((0.2, 0.5), elementwise.hard_sigmoid),
    "Clip": ((DType.F32.lowest, DType.F32.highest), elementwise.clip),
    "Selu": ((1.6732632, 1.050701), lambda x, alpha, gamma: gamma * elementwise.elu(x, alpha)),
}


def _vector(op: Operation, position: int, x: Tensor, axis: int = -1) -> Tensor:
    """With one element for each position on that axis of x."""
    return op.input(position, FLOATS).cast(x.dtype).along(axis % x.rank, x.shape)


def _biased(op: Operation, position: int, x: Tensor, axis: int = -1) -> Tensor:
    return x + _vector(op, position, x, axis) if op.has_input(position) else x


def _bias_then(function: Callable[[Tensor], Tensor], op: Operation) -> Tensor:
    x = op.input(0, FLOATS, _SOME_AXES if op.has_input(1) else None)
    return function(_biased(op, 1, x.widened())).cast(x.dtype)


def _quick_gelu(op: Operation) -> Tensor:
    x = op.input(0, FLOATS)
    return elementwise.swish(x.widened(), op.real("alpha", 1.702)).cast(x.dtype)


def _bias_split_gelu(op: Operation) -> Tensor:
    x = op.input(0, FLOATS, _SOME_AXES)
    value, gate = movement.split(_biased(op, 1, x.widened()), x.rank - 1, [op.divided(x.shape[-1], 2)] * 2)
    return (value * elementwise.gelu(gate)).cast(x.dtype)


def _bias_add(op: Operation) -> Tensor:
    x = op.input(0, FLOATS, _SOME_AXES)
    return (_biased(op, 1, x.widened()) + op.input(2, [x.dtype]).widened().broadcast(x.shape)).cast(x.dtype)


def _matmul(op: Operation) -> Tensor:
    def operand(position: int, letter: str) -> Tensor:
        x = op.input(position, FLOATS)
        if op.flag(f"transBatch{letter}"):
            if x.rank < 3:
                op.fail(f"it transposes the batch of an operand of rank {x.rank}, which has none")
            x = x.transpose([*range(1, x.rank - 1), 0, x.rank - 1])
        return products.transposed(x) if op.flag(f"trans{letter}") else x

    y = operand(0, "A") @ operand(1, "B")
    return y.widened().scaled(op.real("alpha", 1)).cast(y.dtype)


def _activation(op: Operation) -> tuple[tuple[float, ...], Callable[..., Tensor]]:
    if not op.has("activation"):
        return (), lambda x: x
    if (name := op.text("activation")) not in _ACTIVATIONS:
        op.unsupported(f"the activation {name!r}")
    return _ACTIVATIONS[name]


def _gemm(op: Operation) -> Tensor:
    dtype, (defaults, function) = op.input(0, FLOATS).dtype, _activation(op)
    names = ("alpha", "gamma") if op.has("activation") and op.text("activation") == "Selu" else ("alpha", "beta")
    parameters = [op.real(f"activation_{name}", default) for name, default in zip(names, defaults, strict=False)]
    return function(products.OPS["Gemm"](op).widened(), *parameters).cast(dtype)


def _conv(op: Operation) -> Tensor:
    y, (defaults, function) = windows.OPS["Conv"](op), _activation(op)
    assert isinstance(y, Tensor)
    parameters: Sequence[float] = op.reals("activation_params") if op.has("activation_params") else ()
    if len(parameters) < len(defaults):
        op.fail(f"its activation has {len(parameters)} parameters, but needs {len(defaults)}")
    total = y.widened()
    if addend := op.optional(3, [y.dtype]):
        addend.require_shape(y.shape)
        total += addend.widened()
    return function(total, *parameters[: len(defaults)]).cast(y.dtype)


def _simplified_norm(op: Operation) -> list[Tensor]:
    given, scale, stash = op.input(0, FLOATS), op.input(1, FLOATS), op.dtype("stash_type", DType.F32)
    x, axes = given.widened(), range(op.axis(op.integer("axis", -1), given.rank), given.rank)
    inverse = statistics.inverse_deviation(statistics.mean(x * x, axes), op.real("epsilon", 1e-5))
    return [(x * inverse * scale.cast(x.dtype).broadcast(x.shape)).cast(scale.dtype), inverse.cast(stash)]


def _skip_norm(op: Operation, centred: bool) -> list[Tensor]:
    given = op.input(0, FLOATS, [2, 3])
    total = given.widened() + op.input(1, [given.dtype]).widened().broadcast(given.shape)
    total, axes = _biased(op, 4 if centred else 3, total), [given.rank - 1]
    if centred:
        mean, x, variance = statistics.moments(total, axes)
    else:
        x, variance = total, statistics.mean(total * total, axes)
        mean = x.constant(0).broadcast(variance.shape)
    inverse = statistics.inverse_deviation(variance, op.real("epsilon", 1e-12))
    y = x * inverse * _vector(op, 2, x)
    y = _biased(op, 3, y) if centred else y
    return [y.cast(given.dtype), mean.cast(DType.F32), inverse.cast(DType.F32), total.cast(given.dtype)]


def _embed_norm(op: Operation, is_quantised: bool = False) -> list[Tensor]:
    words, dtype = op.input(0, INDICES, [2]), op.input(8 if is_quantised else 2, FLOATS).dtype
    op.ignore("mask_index_type")  # only for shape inference

    def table(position: int, rank: int = 2) -> Tensor:
        return op.input(position, BYTES if is_quantised else [dtype] if rank == 2 else FLOATS, [rank])

    def real(position: int, x: Tensor) -> Tensor:
        return (
            dequantised(op, x, position + 6, position + 11)
            if is_quantised
            else x.cast(DType.F64 if dtype is DType.F64 else DType.F32)
        )

    def rows(position: int, ids: Tensor) -> Tensor:
        return real(position, table(position).take(from_the_start(ids).broadcast(words.shape), 0))

    if op.has_input(8) and not is_quantised:
        places = rows(3, op.input(8, INDICES, [2]))
    else:
        problem = "its input has {left} tokens, but it has embeddings for {right} positions. Shorten the input."
        op.builder.require_at_most(words.shape[1], table(3).shape[0], problem)
        places = real(3, table(3).slice(0, 0, words.shape[1]))
    total = rows(2, words) + places
    if op.has_input(1) or op.has_input(4):
        total += rows(4, op.input(1, INDICES, [2]))
    y = statistics.standardise(total, [2], op.real("epsilon", 1e-12)) * real(5, table(5, 1)).along(2, total.shape)
    if op.has_input(6):
        y += real(6, table(6, 1)).along(2, total.shape)
    lengths = op.wrap(op.builder.constant(0, DType.I32)).broadcast(words.shape[:1])
    if mask := op.optional(7, INDICES):
        mask.require_shape(words.shape)
        lengths = mask.equals(1).cast(DType.I32).sum([1]).squeeze([1])
    return [y.cast(dtype), lengths, total.cast(dtype)]


def _group_norm(op: Operation, skip: bool = False) -> list[Tensor]:
    given, groups, axis = op.input(0, FLOATS, [4]), op.positive("groups"), 3 if op.flag("channels_last", True) else 1
    x = given.widened()
    if skip:
        addend = op.input(3, [given.dtype], [2, 4]).widened()
        addend = addend.unsqueeze({1, 2, 3} - {axis} if addend.rank == 2 else [])
        x = _biased(op, 4, x + addend.broadcast(x.shape), axis)
    grouped = x.reshape([*x.shape[:axis], groups, op.divided(x.shape[axis], groups), *x.shape[axis + 1 :]])
    y = statistics.standardise(grouped, [a for a in range(1, 5) if a != axis], op.real("epsilon", 1e-5))
    y = y.reshape(x.shape) * _vector(op, 1, x, axis) + _vector(op, 2, x, axis)
    if (activation := op.integer("activation")) not in (0, 1):
        op.fail(f"its attribute 'activation' is {activation}", "Use 0 or 1.")
    return [(elementwise.swish(y) if activation else y).cast(given.dtype), *([x.cast(given.dtype)] if skip else [])]


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor]]] = {
    "com.microsoft.Gelu": partial(_bias_then, elementwise.gelu),
    "com.microsoft.BiasGelu": partial(_bias_then, elementwise.gelu),
    "com.microsoft.FastGelu": partial(_bias_then, elementwise.tanh_gelu),
    "com.microsoft.QuickGelu": _quick_gelu,
    "com.microsoft.BiasSplitGelu": _bias_split_gelu,
    "com.microsoft.BiasAdd": _bias_add,
    "com.microsoft.FusedMatMul": _matmul,
    "com.microsoft.TransposeMatMul": _matmul,
    "com.microsoft.FusedGemm": _gemm,
    "com.microsoft.FusedConv": _conv,
    "SimplifiedLayerNormalization": _simplified_norm,
    "com.microsoft.SkipLayerNormalization": partial(_skip_norm, centred=True),
    "com.microsoft.SkipSimplifiedLayerNormalization": partial(_skip_norm, centred=False),
    "com.microsoft.EmbedLayerNormalization": _embed_norm,
    "com.microsoft.QEmbedLayerNormalization": partial(_embed_norm, is_quantised=True),
    "com.microsoft.GroupNorm": _group_norm,
    "com.microsoft.SkipGroupNorm": partial(_group_norm, skip=True),
}
LIMITS = {
    "com.microsoft.FusedConv, com.microsoft.FusedGemm": f"Activations other than {', '.join(sorted(_ACTIVATIONS))}"
}
