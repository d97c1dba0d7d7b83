"""An explicit tiling: one that comes with a graph, and that the scheduler keeps in place of its own choice."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .sizes import Size


class PortStride(NamedTuple):
    """How an axis steps through an input or an output. Passes rename axes, but cannot change this."""

    output: bool
    position: int
    stride: Size


@dataclass(frozen=True)
class ExplicitAxis:
    name: str  # the user's
    extent: Size
    port_strides: tuple[PortStride, ...]


@dataclass(frozen=True)
class ExplicitLoop:
    """A tile loop over some axes, merged with the slowest first."""

    axes: tuple[ExplicitAxis, ...]
    align: int = 1
    divides: bool = False
    single: bool = False  # the tile size is `align`, and is not solved for


@dataclass(frozen=True)
class ExplicitTiling:
    key: int
    loops: tuple[ExplicitLoop, ...] | None  # None gives only the key
