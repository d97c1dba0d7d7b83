"""Padded views and copies, which the passes over convolutions build with."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir.graph import Copy, Node, Shape, View
from ..ir.sizes import proves


@dataclass(frozen=True, eq=False, repr=False)
class WholeTiles(Copy):
    """Only the corner of this shape means anything."""

    used: Shape


def copy(x: Node) -> Node:
    return Copy(x.dtype, x.shape, (x,), x.origin)


def padded_view(x: Node, shape: Shape, index: Shape, like: Node, fill: float = 0) -> Node:
    sides = (side for i, size in zip(index, x.shape, strict=True) for side in (i, size - 1 - i))
    return View(x.dtype, shape, (x,), like.origin, index, tuple(side for side in sides if not proves(side)), fill)
