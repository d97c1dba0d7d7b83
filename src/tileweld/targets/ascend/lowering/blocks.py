"""Finds a product's matrices in memory, and the sizes of its blocks in L1 and L0, as expressions in the tile's."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....errors import CompilerBug
from ....ir.sizes import Axis, Size, exact_quotient, maximum, minimum, product, proves, round_up, stride, substitute
from ....ir.tile import Contract, Phase, TileLoop
from ....ir.values import Role
from ..chips import Chip
from ..code import Memory, per_block
from ..cube.rows import NO_WINDOWS, SIDE, CubeOp

L1_KEPT_BYTES = 2048  # at its end: for a bias, and what Huawei's library reserves
_MOST_L0_BYTES = 1 << 16  # of one copy, so that no side of an Mmad is too long
_DEEPEST_PANEL_BYTES = 1024  # the Cube idles while the first panel arrives
_WIDEST = 256  # columns of a block, where they are not tiled; the bias table has no more


def room(chip: Chip, memory: Memory) -> int:
    """The bytes of each of a memory's two copies."""
    if memory is Memory.L1:
        return max(chip.l1_bytes - L1_KEPT_BYTES, 0) // 2048 * 1024
    return min(chip.bytes_of(memory) // 2048 * 1024, _MOST_L0_BYTES * (4 if memory is Memory.L0C else 1))


def usable(chip: Chip, memory: Memory) -> int:
    return (
        chip.bytes_of(memory)
        if memory is Memory.BTBUF
        else 2 * room(chip, memory) + L1_KEPT_BYTES * (memory is Memory.L1)
    )


def is_one_index(loop: TileLoop) -> bool:
    return loop.single and loop.align == 1


class Slide(NamedTuple):
    """The first operand's rows lie along two axes, as an image's windows do. Those of a plain matrix have one tap."""

    axis: Axis | None
    most: Size  # rows along it in a tile
    taps: int
    step: int
    dilation: int
    slopes: tuple[Size, ...]  # from one pixel to the next: of the operand's offset, then of each of its conditions

    @property
    def valid(self) -> Size:
        return self.axis.extent if self.axis else 1

    def span(self, count: Size) -> Size:
        """The pixels under so many windows."""
        return (count - 1) * self.step + (self.taps - 1) * self.dilation + 1


class Blocks:
    def __init__(self, x: Contract, phase: Phase, chip: Chip) -> None:
        assert isinstance(x.op, CubeOp)
        self.product, self.windows, self.dtype = x, x.op.windows, x.op.a
        self.loops = {loop.axis: loop for loop in phase.loops}
        self.block, self.grain, self.taps = per_block(self.dtype), x.op.columns, math.prod(self.windows.taps)
        self.channels = x.depth.extent // self.taps
        self.is_packed = x.b.buffer.role is Role.PANELS
        self.a_transposed = self.windows == NO_WINDOWS and stride(x.a.offset, x.depth) != 1 and self.channels != 1
        self.b_transposed = self.is_packed or stride(x.b.offset, x.depth) != 1
        self.slides, self.a_indices = self._slides()
        self.batch = [a for a in x.axes[:-2] if all(a != slide.axis for slide in self.slides)]

        size, l0a, l0b = self.dtype.bytes, room(chip, Memory.L0A), room(chip, Memory.L0B)
        widest = min(_WIDEST, l0b // (self.grain * size), room(chip, Memory.L0C) // (4 * SIDE))
        widest = min(widest, room(chip, Memory.L1) // (2 * self.grain * size * self.taps))
        self.widest = max(widest // self.grain, 1) * self.grain
        self.width = self._most(x.columns, minimum(self.widest, phase.most(x.columns.extent)))
        self.n = round_up(maximum(self.width, 1), self.grain)
        self.m = round_up(maximum(product(slide.most for slide in self.slides), 1), SIDE)
        self.pixels = self.m if self.a_transposed else product(slide.span(slide.most) for slide in self.slides)

        across = maximum(self.pixels, 1) + self.taps * self.n
        deepest = minimum(round_up(phase.most(self.channels), self.grain), _DEEPEST_PANEL_BYTES // size // self.taps)
        panel = self._grains(minimum(room(chip, Memory.L1) // size // across, deepest))
        self.step = self._grains(minimum(minimum(l0a // size // self.m, l0b // size // self.n), panel * self.taps))
        self.panel = panel  # channels in L1 at a time; `step` is the depth in L0
        self.use = {
            Memory.L1: 2 * size * self.panel * across + L1_KEPT_BYTES,
            Memory.L0A: 2 * size * self.m * self.step,
            Memory.L0B: 2 * size * self.n * self.step,
            Memory.L0C: 4 * self.m * self.n,
            Memory.BTBUF: 4 * self.n if x.bias else 0,
        }

    def _grains(self, count: Size) -> Size:
        return maximum(count // self.grain, 1) * self.grain

    def _most(self, axis: Axis, untiled: Size) -> Size:
        return minimum(loop.size, maximum(loop.extent, 1)) if (loop := self.loops.get(axis)) else untiled

    def _slides(self) -> tuple[list[Slide], list[Size]]:
        """Also gives the offset and the conditions of the first operand's first element in a tile."""
        x, (rows, columns) = self.product, self.windows.taps
        taps = [Axis(f"tap{n}", count) for n, count in enumerate((rows, columns))]
        tap = (taps[0] * columns if rows > 1 else 0) + (taps[1] if columns > 1 else 0)
        indices = [substitute(i, {x.depth: tap * self.channels}) for i in x.a.indices]
        free = [a for a in x.axes[:-2] if a in self.loops and a not in x.b.axes and not is_one_index(self.loops[a])]
        free = [a for a in free if _rises(stride(indices[0], a)) and _rises(stride(x.offset, a))]
        free.sort(key=lambda axis: self.loops[axis].position, reverse=True)
        slides: dict[int, Slide] = {}
        for n in sorted((1, 0), key=lambda n: self.windows.taps[n] == 1):
            count, step, dilation = (sizes[n] for sizes in self.windows)
            if count > 1:
                slopes = tuple(_over(stride(i, taps[n]), dilation) for i in indices)
                found = next((a for a in free if _slopes(indices, a) == tuple(s * step for s in slopes)), None)
            else:
                # Each condition may bound only one of the two, and a transposed copy takes only rows that are whole.
                bound = [any(slide.slopes[i] != 0 for slide in slides.values()) for i in range(1, len(indices))]
                usable = [a for a in free if _is_apart(indices[1:], a, bound)]
                if self.a_transposed:
                    usable = [a for a in usable if n == 1 and stride(indices[0], a) == 1]
                found, step, dilation = next(iter(usable), None), 1, 1
                slopes = _slopes(indices, found) if found else (0,) * len(indices)
            free = [axis for axis in free if axis != found]
            slides[n] = Slide(found, self._most(found, 1) if found else 1, count, step, dilation, slopes)
        first: Mapping[Axis, Size] = dict.fromkeys([*taps, *(s.axis for s in slides.values() if s.axis)], 0)
        return [slides[0], slides[1]], [substitute(i, first) for i in indices]


def _rises(step: Size | None) -> bool:
    return step is not None and proves(step)


def _slopes(indices: Sequence[Size], axis: Axis) -> tuple[Size, ...]:
    """None at all if one is uneven."""
    steps = tuple(step for i in indices if (step := stride(i, axis)) is not None)
    return steps if len(steps) == len(indices) else ()


def _is_apart(conditions: Sequence[Size], axis: Axis, bound: Sequence[bool]) -> bool:
    steps = (stride(condition, axis) for condition in conditions)
    return all(isinstance(step, int) and not (step and taken) for step, taken in zip(steps, bound, strict=True))


def _over(step: Size | None, dilation: int) -> Size:
    if step is None or (slope := exact_quotient(step, dilation)) is None:
        raise CompilerBug("a convolution's taps do not lie evenly in its image")
    return slope
