"""Finds an access's offset within one tile, which proves that its buffer can live in that tile's scratch."""

from __future__ import annotations

from functools import lru_cache

from ..ir.nests import typical
from ..ir.sizes import Axis, Size, below, exact_quotient, leaves, split_multiples


@lru_cache(maxsize=1 << 12)
def within_tile(size: Size, offset: Size, tiled: tuple[tuple[Axis, Size], ...]) -> tuple[Size, Size] | None:
    """The offset and the buffer's size with the tiled axes taken out; None if that cannot be proved to work.

    Each tiled axis comes with its stride. It has to be one whole digit of the offset, which nothing else carries
    into. Two accesses with the same digits then meet only if they agree on those axes.
    """
    rest = offset
    for axis, step in tiled:
        rest = rest - axis * step
    if leaves(rest) & {axis for axis, _ in tiled}:
        return None
    inner: Size = 0
    count: Size = 1
    unit: Size = 1  # the stride of what is left of the offset

    def significance(pair: tuple[Axis, Size]) -> tuple[int, int]:
        """By what divides the stride: a guess at max(0, total - past) is 0, which would put its digit first."""
        return sum(exact_quotient(pair[1], step) is not None for _, step in tiled), abs(typical(pair[1]))

    for axis, step in sorted(tiled, key=significance):
        if (gap := exact_quotient(step, unit)) is None or gap == 0:
            return None
        rest, low = split_multiples(rest, gap * axis.extent)
        if low != 0 and not below(low, gap):
            return None
        inner, count, unit = inner + low * count, count * gap, step * axis.extent
    top = exact_quotient(size, unit)
    return None if top is None else (inner + rest * count, count * top)
