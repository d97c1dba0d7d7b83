"""The index maps of Huawei's blocked formats. Shapes are [N, C, *space], or [..., rows, columns] for matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .layouts import Arrangement, Digit, whole_numbers
from .sizes import Size, ceil_div

FRACTAL_ROWS = 16  # a fractal is this many rows of C0 elements

# Storage axes are apart, and digits that share one are joined by a dot. G counts packs of groups.
_STORAGE = {
    "NC1HWC0": "N C1 H W C0",
    "NDC1HWC0": "N D C1 H W C0",
    "FRACTAL_Z": "G.C1.H.W N1 N0 C0",
    "FRACTAL_Z_3D": "G.D.C1.H.W N1 N0 C0",
    "C1HWNCoC0": "C1 H W N C0 C0",
}
NAMES = (*_STORAGE, "FRACTAL_NZ")


def arrange(name: str, shape: tuple[Size, ...], c0: int, groups: int = 1) -> Arrangement:
    """A spatial axis that the shape lacks has size 1. FRACTAL_Z takes a shape of rank 2 as [K, N]."""
    rank = len(shape)
    if name == "FRACTAL_NZ":
        return _fractals(shape, rows=rank - 2, columns=rank - 1, c0=c0)
    if rank == 2:
        return _fractals(shape, rows=1, columns=0, c0=c0)
    digits = {
        "N": Digit(0),
        "N1": Digit(0, FRACTAL_ROWS),
        "N0": Digit(0, 1, FRACTAL_ROWS),
        "C1": Digit(1, c0),
        "C0": Digit(1, 1, c0),
        **dict(zip("WHD", map(Digit, range(rank - 1, 1, -1)), strict=False)),
        **({"G": Digit(rank)} if groups > 1 else {}),
    }
    axes = tuple(tuple(digits[part] for part in parts.split(".") if part in digits) for parts in _STORAGE[name].split())
    return Arrangement(shape, axes) if groups == 1 else Diagonal(shape, axes, groups, _pack_size(shape, c0, groups))


def _fractals(shape: tuple[Size, ...], rows: int, columns: int, c0: int) -> Arrangement:
    matrix = Digit(columns, c0), Digit(rows, FRACTAL_ROWS), Digit(rows, 1, FRACTAL_ROWS), Digit(columns, 1, c0)
    return Arrangement(shape, tuple((digit,) for digit in (*map(Digit, range(len(shape) - 2)), *matrix)))


def _pack_size(filters: Sequence[Size], c0: int, groups: int) -> int:
    """How many neighbouring groups it takes to fill whole blocks of input and of output channels."""
    outputs, inputs = whole_numbers(filters[:2])
    return min(math.lcm(c0 // math.gcd(inputs, c0), FRACTAL_ROWS // math.gcd(outputs // groups, FRACTAL_ROWS)), groups)


@dataclass(frozen=True)
class Diagonal(Arrangement):
    """Grouped filters. Each pack of groups lies along the diagonal of one dense filter; packs are a last axis."""

    groups: int
    members: int  # of a pack

    @property
    def domain(self) -> tuple[Size, ...]:
        outputs, inputs, *window = self.shape
        packs = ceil_div(self.groups, self.members)
        return (outputs // self.groups * self.members, inputs * self.members, *window, packs)

    def embed(self, index: Sequence[Any]) -> Sequence[Any]:
        output, channel, *tap = index
        each = self.shape[0] // self.groups
        group = output // each
        member = group % self.members
        return (member * each + output % each, member * self.shape[1] + channel, *tap, group // self.members)
