"""What the shared passes know about a machine. They read these facts, and never its name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .ops import Array


@dataclass(frozen=True)
class MatrixUnit:
    """How the machine multiplies float32 matrices: in blocks of `rows` by `columns`."""

    rows: int
    columns: int
    pack: Callable[[Array], Array]  # constant [..., k, n] operands as panels; column j's panel starts at j * k
    packed_elements: Callable[[int, int], int]  # of one k by n matrix


@dataclass(frozen=True)
class Target:
    name: str
    lanes: int  # float32 elements in a vector
    fast_memory_bytes: int  # that one core can count on for a tile; the solver knows the real figure at launch
    shuffles: bool  # values live in registers, so small axes may be unrolled and transposed there
    matrix_unit: MatrixUnit | None
