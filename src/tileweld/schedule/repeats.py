"""Recognises the groups that differ only in their buffers and faults, as a model's layers do, to schedule them once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from ..ir.tiling import Schedule
from ..ir.values import Buffer, Checked, Load, Map, Value
from ..passes.fuse import Group


@dataclass(frozen=True)
class Outline:
    """A group, taken apart. Groups with equal structures have the same schedules, up to the other two fields."""

    structure: Hashable
    buffers: tuple[Buffer, ...]
    faults: tuple[int, ...]


def outline(group: Group) -> Outline:
    buffers: dict[Buffer, int] = {}
    faults: dict[int, int] = {}
    numbers: dict[Value, int] = {}
    parts: list[Hashable] = []
    for nest in group.nests:
        for value in nest.values:
            if value in numbers:
                continue
            numbers[value] = len(numbers)
            own: Hashable = value  # any other kind mentions no buffer, and has no inputs
            if isinstance(value, Map):
                own = value.op, value.dtype
            elif isinstance(value, Load):
                own = buffers.setdefault(value.buffer, len(buffers)), value.indices, value.via
            elif isinstance(value, Checked):
                own = faults.setdefault(value.fault, len(faults)), value.indices
            parts.append((own, *map(numbers.__getitem__, value.inputs)))
        written = buffers.setdefault(nest.buffer, len(buffers))
        loops = nest.axes, nest.reduced, nest.reduction, nest.columns, nest.row
        parts.append((written, nest.offset, numbers[nest.value], *loops))
    parts += [(replace(buffer, name=""), buffer in group.results, buffer in group.co_written) for buffer in buffers]
    return Outline(tuple(parts), tuple(buffers), tuple(faults))


def repeated(schedules: Sequence[Schedule], first: Outline, other: Outline) -> tuple[Schedule, ...]:
    """The schedules of one group, for another with its structure. Buffers that they add themselves stay the same."""
    buffers = dict(zip(first.buffers, other.buffers, strict=True))
    faults = dict(zip(first.faults, other.faults, strict=True))

    def own(old: Sequence[Buffer]) -> tuple[Buffer, ...]:
        return tuple(buffers.get(buffer, buffer) for buffer in old)

    def again(schedule: Schedule) -> Schedule:
        launches = (
            replace(launch, buffers=own(launch.buffers), faults=tuple(faults[fault] for fault in launch.faults))
            for launch in schedule.launches
        )
        return replace(schedule, launches=tuple(launches), workspace=own(schedule.workspace))

    return tuple(map(again, schedules))
