"""Plans the arena: tensors that are never alive together share a slot."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.sizes import Size
from ..ir.stages import typical
from ..ir.tiling import ScheduledKernel
from ..ir.values import Buffer, Role


def plan_slots(kernels: Sequence[ScheduledKernel]) -> list[list[Buffer]]:
    """The buffers in each slot. A slot is as large as the largest of them, at the sizes of a call."""
    last_use = {buffer: number for number, kernel in enumerate(kernels) for buffer in kernel.reads + kernel.writes}
    slots: list[list[Buffer]] = []
    placed: set[Buffer] = set()
    for number, kernel in enumerate(kernels):
        for buffer in kernel.writes:
            if buffer.role is Role.TEMPORARY and buffer not in placed:
                placed.add(buffer)
                free = [slot for slot in slots if last_use[slot[-1]] < number]
                if not free:
                    slots.append([])
                # The closest size wastes least. Among those, the slot used last is the likeliest to be in the cache.
                ranks = [(abs(typical(_bytes(s[-1]) - _bytes(buffer))), -last_use[s[-1]]) for s in free]
                (free[ranks.index(min(ranks))] if free else slots[-1]).append(buffer)
    return slots


def _bytes(buffer: Buffer) -> Size:
    return buffer.size * buffer.dtype.bytes
