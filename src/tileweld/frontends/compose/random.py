"""Random tensors. An element is a function of its position and a key, so it fuses, and any thread may compute it.

The function is Threefry-2x32 with 13 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
Each draw takes a new key whenever it runs. With a seed, a loaded model's keys follow one another in a fixed order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...ir import ops
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import flat_index
from ...ir.sizes import Size
from .routines import routine
from .scans import scan
from .sorting import search_sorted
from .tensor import Tensor

Words = tuple[Tensor, Tensor]

_ROUNDS = 13
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def threefry(key: Tensor, counter: Tensor) -> tuple[Tensor, Tensor]:
    """Two uint32 words for each int64 counter. The key is two uint32 words."""
    keys = [key.slice(0, word, 1).squeeze([0]) for word in range(2)]
    keys.append((keys[0] ^ keys[1]).apply(ops.XOR, _PARITY))
    a, b = counter.cast(DType.U32) + keys[0], counter.apply(ops.SHR, 32).cast(DType.U32) + keys[1]
    for done in range(1, _ROUNDS + 1):
        rotation = _ROTATIONS[(done - 1) % len(_ROTATIONS)]
        a += b
        b = (b.apply(ops.SHL, rotation) | b.apply(ops.SHR, 32 - rotation)) ^ a
        if done % 4 == 0:
            a, b = a + keys[done // 4 % 3], b + (keys[(done // 4 + 1) % 3] + done // 4)
    return a, b


def random_bits(b: Builder, shape: Sequence[Size], seed: int | None) -> tuple[Tensor, Tensor]:
    """Two independent uint32 tensors."""
    sizes = (int(seed is not None), (seed or 0) % 2**32, ((seed or 0) >> 32) % 2**32)
    (key,) = routine(b, "random_key", DType.U32, [], [(DType.U32, (2,))], sizes, pure=False)
    return threefry(key, key.wrap(b.iota(shape, lambda *i: flat_index(i, shape))))


def uniform(b: Builder, shape: Sequence[Size], dtype: DType, seed: int | None) -> Tensor:
    """In [0, 1). The result is float64 if that is the type, and else float32."""
    return fraction(random_bits(b, shape, seed), dtype)


def fraction(words: Words, dtype: DType) -> Tensor:
    """`uniform`, from its bits."""
    first, second = words
    if dtype is not DType.F64:
        return _fraction(first, 24, DType.F32)
    return _fraction(first, 26, dtype) + _fraction(second, 27, dtype) * 2.0**-26


def normal(b: Builder, shape: Sequence[Size], dtype: DType, seed: int | None) -> Tensor:
    """Of mean 0 and variance 1, by the Box-Muller transform. The result's type is as for `uniform`."""
    if dtype is DType.F64:
        tail, turn = 1 - uniform(b, shape, dtype, seed), uniform(b, shape, dtype, seed)
    else:
        first, second = random_bits(b, shape, seed)
        tail, turn = _fraction(first, 31, DType.F32) + 2.0**-32, _fraction(second, 24, DType.F32)
    return (tail.apply(ops.LOG) * -2).apply(ops.SQRT) * (turn * (2 * math.pi)).apply(ops.COS)


def bernoulli(probability: Tensor, seed: int | None) -> Tensor:
    """Bools."""
    return uniform(probability.builder, probability.shape, probability.dtype, seed) < probability.widened()


def multinomial(logits: Tensor, samples: Size, seed: int | None) -> Tensor:
    """Classes for each row of [rows, classes], drawn with replacement."""
    b, (rows, classes), wide = logits.builder, logits.shape, logits.cast(DType.F64)
    b.require_at_most(1, classes, "it has no classes to draw from. Check the shapes of the inputs.")
    peak = wide.max([1])
    bounds = scan(ops.SUM, wide.equals(peak).select(1, (wide - peak).apply(ops.EXP)), 1)
    points = uniform(b, (rows, samples), DType.F64, seed) * bounds.slice(1, classes - 1, 1)
    return search_sorted(bounds.slice(1, 0, classes - 1), points)


def dropout(x: Tensor, ratio: Tensor, seed: int | None) -> tuple[Tensor, Tensor]:
    """The result, and the mask of the elements that it keeps. The ratio is a scalar."""
    wide, kept = x.widened(), ~bernoulli(ratio.broadcast(x.shape), seed)
    return (wide * kept.cast(wide.dtype) * (1 / (1 - ratio.cast(wide.dtype)))).cast(x.dtype), kept


def _fraction(word: Tensor, bits: int, dtype: DType) -> Tensor:
    """Its top bits, as a number below 1."""
    return word.apply(ops.SHR, 32 - bits).cast(DType.I32).cast(dtype) * 2.0**-bits
