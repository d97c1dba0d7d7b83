"""Finds the updates of inputs that can be written in place, because nothing reads an old value after its new one."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..ir.graph import Routine
from ..ir.nests import Invocation, Lowered
from ..ir.plan import Plan, Step
from ..ir.target import Target
from ..ir.tile import Phase, Sweep
from ..ir.tiling import Schedule
from ..ir.values import Buffer


def in_place(lowered: Lowered, steps: Sequence[Step], target: Target, appended: Collection[int]) -> frozenset[Buffer]:
    old = {position: buffer for buffer, position in lowered.inputs.items()}
    updates = lowered.updates.items()
    return frozenset(new for new, at in updates if at in appended or _may_share(old.get(at), new, steps, target))


def overwritten(body: Plan, carried: int) -> dict[Buffer, int]:
    """The results of scatters that lead from a loop's carried tensor to its next value, each with that parameter.

    Each scatter is the last to read its data, so from the second turn on all may have the parameter's memory.
    """
    found: dict[Buffer, int] = {}
    outputs, last = body.lowered.outputs, {buffer: step for step in body.steps for buffer in step.reads}
    for first, position in body.lowered.inputs.items():
        chain = [first]
        while isinstance(step := last.get(chain[-1]), Invocation) and chain[-1] not in outputs:
            is_scatter = isinstance(step.node, Routine) and step.node.name == "scatter"
            if not is_scatter or chain[-1] in step.operands[1:]:
                break
            chain += step.results
        if 1 <= position <= carried and chain[-1] == outputs[position]:
            found |= dict.fromkeys(chain[1:], position)
    return found


def _may_share(old: Buffer | None, new: Buffer, steps: Sequence[Step], target: Target) -> bool:
    first = next((number for number, step in enumerate(steps) if new in step.writes), None)
    if first is None or old is None or not any(old in step.reads for step in steps[first:]):
        return True
    writer = steps[first]
    if isinstance(writer, Invocation) or any(old in step.reads for step in steps[first + 1 :]):
        return False
    return target.orders_accesses and all(_within_schedule(old, new, schedule) for schedule in writer.schedules)


def _within_schedule(old: Buffer, new: Buffer, schedule: Schedule) -> bool:
    """Phases that share no buffer may run at once on some machines, so only one phase may touch the two."""
    touching = [launch for launch in schedule.launches if old in launch.buffers or new in launch.buffers]
    if not any(new in launch.buffers for launch in touching):  # it is empty whenever this schedule is taken
        return True
    if len(touching) > 1:
        return False
    phase = touching[0].tiled.phase
    names = dict(zip(touching[0].buffers, phase.buffers, strict=True))
    return old not in names or _within_phase(names[old], names[new], phase)


def _within_phase(old: Buffer, new: Buffer, phase: Phase) -> bool:
    """Each element has to be read only where it is written: at the same offset, and in that sweep or an earlier one.

    A sweep makes its loads at an offset before its store at that offset.
    """
    stores = [(n, x) for n, s in enumerate(phase.body) if isinstance(s, Sweep) for x in s.stores if x.buffer == new]
    if len(stores) != 1 or sum(s.written.count(new) for s in phase.body) != 1 or stores[0][1].reduction:
        return False
    last, store = stores[0]
    loads = [
        (number, load) for number, statement in enumerate(phase.body) for load in statement.loads if load.buffer == old
    ]
    return all(number <= last and load.offset == store.offset and not load.via for number, load in loads)
