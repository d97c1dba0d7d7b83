"""The instructions of a cube core. Operands go from global memory through L1 to L0A and L0B, and sums back from L0C.

A block is C0 elements. A matrix in L1 is in NZ: a view of [blocks of columns, height, width, C0], whose rows are the
pixels. L0A has [blocks of m, blocks of k, 16, C0], L0B [blocks of k, blocks of n, 16, C0] and L0C [blocks of n, m, 16].
"""

from __future__ import annotations

from dataclasses import dataclass

from ....ir.matrix import Windows
from ....ir.sizes import Size
from ..code import Instruction, Pipe, View
from .rows import NO_WINDOWS

FEW_FRACTALS = 10  # an Mmad with fewer in its result needs a barrier before the next one adds to them
LONGEST_SIDE = 4095  # of an Mmad


@dataclass(frozen=True)
class Fetch(Instruction):
    """Global memory to L1. The source is [height, width, columns], and zeros fill its last block; or it is in NZ."""

    pipe = Pipe.MTE2
    result: View
    source: View
    readers: Size = 1  # how many fetches of the phase take these bytes while the L2 cache has them


@dataclass(frozen=True)
class Feed(Instruction):
    """L1 to L0A or L0B: a matrix that is `side` across and `depth` along k. The rest of its fractals is undefined.

    The source's columns lie along k, or if it is `transposed` its rows do. With windows, the matrix has a row for each,
    and its columns count from `start` through blocks of channels, taps, and the channels of a block.
    """

    pipe = Pipe.MTE1
    result: View
    source: View
    side: Size
    depth: Size
    transposed: bool = False
    windows: Windows = NO_WINDOWS
    pads: tuple[Size, ...] = (0, 0, 0, 0)  # zeros above, below, left and right
    start: Size = 0


@dataclass(frozen=True)
class Clear(Instruction):
    """Fills fractals of L0A or L0B with zeros."""

    pipe = Pipe.MTE1
    result: View


@dataclass(frozen=True)
class FeedBias(Instruction):
    """One row in L1 to the bias table."""

    pipe = Pipe.MTE1
    result: View
    source: View


@dataclass(frozen=True)
class Mmad(Instruction):
    """result += a @ b. Where `step` is 0 it starts from the bias, or from zeros. With m = 1 it would misread `a`."""

    pipe = Pipe.M
    result: View
    a: View
    b: View
    m: Size
    k: Size
    n: Size
    step: Size
    bias: View | None = None
    aligned: bool = False  # `a` has whole sixteens along k, as a transposed float32 does


@dataclass(frozen=True)
class Fixpipe(Instruction):
    """[blocks of n, height, width, 16] in L0C to [height, width, n] in global memory. Floats may round to halves."""

    pipe = Pipe.FIX
    result: View
    source: View
    relu: bool = False
    stalls: Size = 0  # 1 if L0C has no room for the next sums meanwhile


INSTRUCTIONS = Fetch | Feed | Clear | FeedBias | Mmad | Fixpipe
