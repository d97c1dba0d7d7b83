"""Plans an arena: tensors that are never alive together share a slot."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..ir.nests import Invocation, typical
from ..ir.plan import Step
from ..ir.sizes import Size
from ..ir.values import Buffer


def plan_slots(steps: Sequence[Step], elsewhere: Collection[Buffer], kept: Collection[Buffer]) -> list[list[Buffer]]:
    """The buffers in each slot. A slot is as large as the largest of them, at the sizes of a call.

    Those that have memory `elsewhere` get none. Those that are `kept` are needed after the last step.
    """
    last_use = {buffer: number for number, step in enumerate(steps) for buffer in step.reads + step.writes}
    last_use |= dict.fromkeys(kept, len(steps))
    placed = set(elsewhere)
    first_use: dict[Buffer, int] = {}
    for number, step in enumerate(steps):
        for buffer in () if isinstance(step, Invocation) and step.allocates else step.writes:
            first_use.setdefault(buffer, number)
    slots: list[list[Buffer]] = []
    busy: list[int] = []  # for each slot, a bit for each step
    # The largest go first, so that they share few slots and the small ones fill the gaps.
    for buffer in sorted((b for b in first_use if b not in placed), key=lambda b: -typical(_bytes(b))):
        life = (2 << last_use[buffer]) - (1 << first_use[buffer])
        free = next((number for number, taken in enumerate(busy) if not taken & life), len(slots))
        if free == len(slots):
            slots.append([])
            busy.append(0)
        slots[free].append(buffer)
        busy[free] |= life
    return [sorted(slot, key=first_use.__getitem__) for slot in slots]


def _bytes(buffer: Buffer) -> Size:
    return buffer.size * buffer.dtype.bytes
