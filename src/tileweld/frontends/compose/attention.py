"""The parts that all kinds of attention share. Heads are [batch, heads, length, width]."""

from __future__ import annotations

from ...ir import ops
from ...ir.sizes import Size
from . import elementwise, movement
from .tensor import Tensor, concat

_SWAP_HEADS = (0, 2, 1, 3)


def split_heads(x: Tensor, heads: Size, width: Size) -> Tensor:
    """From [batch, length, heads * width]."""
    return x.reshape([*x.shape[:2], heads, width]).transpose(_SWAP_HEADS)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return x.transpose(_SWAP_HEADS).reshape([batch, length, heads * width])


def scaled_scores(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    """The default scale is one over the root of the width."""
    scores = query @ key.transpose([0, 1, 3, 2])
    if scale is not None:
        return scores.scaled(scale)
    return scores * (1 / elementwise.sqrt(query.wrap(query.builder.scalar(query.shape[3], scores.dtype))))


def soft_capped(scores: Tensor, cap: float) -> Tensor:
    """A cap of 0 is none."""
    return (scores / cap).apply(ops.TANH) * cap if cap else scores


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Turns pairs from the start of each head by angles that broadcast to [batch, length, pairs].

    A pair is two neighbours if they are `interleaved`, and otherwise one element of each half.
    """
    *outer, width = x.shape
    half = cos.shape[-1]
    cos, sin = (table.broadcast([outer[0], outer[2], half]).unsqueeze([1]) for table in (cos, sin))
    head, tail = movement.split(x, 3, [2 * half, width - 2 * half])
    a, b = (
        (head.slice(3, 0, half, 2), head.slice(3, 1, half, 2)) if interleaved else movement.split(head, 3, [half] * 2)
    )
    parts = [cos * a - sin * b, sin * a + cos * b]
    if interleaved:
        parts = [concat([part.unsqueeze([4]) for part in parts], 4).reshape([*outer, 2 * half])]
    return concat(parts if tail.shape[3] == 0 else [*parts, tail], 3)
