"""Plans an arena: tensors that are never alive together share a slot."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..ir.plan import Step
from ..ir.sizes import Size
from ..ir.stages import Invocation, typical
from ..ir.values import Buffer


def plan_slots(steps: Sequence[Step], elsewhere: Collection[Buffer], kept: Collection[Buffer]) -> list[list[Buffer]]:
    """The buffers in each slot. A slot is as large as the largest of them, at the sizes of a call.

    Those that have memory `elsewhere` get none. Those that are `kept` are needed after the last step.
    """
    last_use = {buffer: number for number, step in enumerate(steps) for buffer in step.reads + step.writes}
    last_use |= dict.fromkeys(kept, len(steps))
    slots: list[list[Buffer]] = []
    placed = set(elsewhere)
    for number, step in enumerate(steps):
        for buffer in () if isinstance(step, Invocation) and step.allocates else step.writes:
            if buffer not in placed:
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
