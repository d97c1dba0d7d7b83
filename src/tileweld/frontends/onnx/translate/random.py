"""Ops that draw random numbers."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ....ir.dtypes import FLOATS, DType
from ....ir.evaluation import convert
from ....ir.sizes import Size
from ...compose import random
from ...compose.tensor import Tensor
from ..operation import Operation
from .generators import require_sizes
from .indexing import INDICES


def _seed(op: Operation) -> int | None:
    """It is a float, of which every bit counts."""
    return int.from_bytes(struct.pack("<d", op.real("seed")), "little") if op.has("seed") else None


def _result(op: Operation, like: bool) -> tuple[Sequence[Size], DType]:
    if like:
        shape, dtype = op.input(0).shape, op.dtype("dtype", op.input(0).dtype)
    else:
        shape, dtype = tuple(require_sizes(op, [*op.required_integers("shape")])), op.dtype("dtype", DType.F32)
    if not dtype.is_float:
        op.fail(f"it cannot draw numbers of type {dtype}", "Set its attribute 'dtype' to a float type.")
    return shape, dtype


def _normal(like: bool, op: Operation) -> Tensor:
    shape, dtype = _result(op, like)
    drawn = random.normal(op.builder, shape, dtype, _seed(op))
    return (drawn.scaled(op.real("scale", 1)) + op.real("mean", 0)).cast(dtype)


def _uniform(like: bool, op: Operation) -> Tensor:
    (shape, dtype), low, high = _result(op, like), op.real("low", 0), op.real("high", 1)
    share = random.uniform(op.builder, shape, dtype, _seed(op))
    drawn = (1 - share) * low + share * high  # the difference of the ends might overflow
    if not low < high:
        return drawn.cast(dtype)
    first, end = convert(np.array([low, high]), dtype)  # rounding must not reach the end
    return drawn.at_most(float(np.nextafter(end, first))).at_least(float(first)).cast(dtype)


def _bernoulli(op: Operation) -> Tensor:
    x = op.input(0, FLOATS)
    return random.bernoulli(x, _seed(op)).cast(op.dtype("dtype", x.dtype))


def _multinomial(op: Operation) -> Tensor:
    if (dtype := op.dtype("dtype", DType.I32)) not in INDICES:
        op.fail(f"its classes cannot have type {dtype}")
    (samples,) = require_sizes(op, [op.positive("sample_size", 1)])
    return random.multinomial(op.input(0, FLOATS, [2]), samples, _seed(op)).cast(dtype)


def training_dropout(op: Operation, x: Tensor, ratio: Tensor | None, training: Tensor) -> list[Tensor]:
    """Dropout's two outputs, where its scalar `training` may be true."""
    chance = training.select(ratio or x.constant(0.5), 0)
    return list(random.dropout(x, chance, op.integer("seed") if op.has("seed") else None))


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "RandomNormal": partial(_normal, False),
    "RandomNormalLike": partial(_normal, True),
    "RandomUniform": partial(_uniform, False),
    "RandomUniformLike": partial(_uniform, True),
}
