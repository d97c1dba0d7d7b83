"""Finds strided accesses that lie side by side in memory, so that one transposing access can serve them all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from ...ir.sizes import Axis, Size, constant_term, exact_quotient, stride
from ...ir.values import Buffer


@dataclass(frozen=True)
class Record:
    """`width` adjacent elements for each lane."""

    buffer: Buffer
    offset: Size
    step: Size  # from lane to lane
    width: int

    def arguments(self, step: str) -> str:
        return f", {step}" if self.width == 4 else ""


def records(accesses: Iterable[tuple[Buffer, Size]], lane: Axis, reading: bool) -> Mapping[tuple[Buffer, Size], Record]:
    """The record for each access that is in one. A read may take in elements that nobody wants."""
    return _records(tuple(accesses), lane, reading)


@lru_cache(maxsize=8)  # each load of a sweep asks about them all
def _records(accesses: Iterable[tuple[Buffer, Size]], lane: Axis, reading: bool) -> dict[tuple[Buffer, Size], Record]:
    columns: dict[tuple[Buffer, Size, Size], set[int]] = defaultdict(set)
    for buffer, offset in accesses:
        if (step := stride(offset, lane)) is not None and step not in (0, 1, -1):
            columns[buffer, offset - constant_term(offset), step].add(constant_term(offset))
    found: dict[tuple[Buffer, Size], Record] = {}
    for (buffer, base, step), present in columns.items():
        width = step if isinstance(step, int) and step in (2, 3) else 4
        # If the buffer is a whole number of records and these are aligned to them, none reaches outside it.
        aligned = reading and all(exact_quotient(size, width) is not None for size in (base, buffer.size))
        for column in sorted(present):
            starts = [s for s in range(column, column - width, -1) if present.issuperset(range(s, s + width))]
            starts += [column - column % width] * aligned
            if starts and (buffer, base + column) not in found:
                record = Record(buffer, base + starts[0], step, width)
                for member in present.intersection(range(starts[0], starts[0] + width)):
                    found.setdefault((buffer, base + member), record)
    return found
