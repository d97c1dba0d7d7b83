"""Runs nests over the same elements in one sweep, and passes values between them in registers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..ir import values
from ..ir.nests import Nest
from ..ir.tile import Store, Sweep
from ..ir.values import Buffer, Load, Role, Value

Step = Sweep | Nest  # a nest that is left here is a contraction

_MOST_VALUES = 1200  # in one sweep


def as_step(nest: Nest) -> Step:
    if nest.is_contraction:
        return nest
    store = Store(nest.buffer, nest.offset, nest.value, nest.reduction)
    return Sweep(nest.axes + nest.reduced, (store,), nest.reduced)


def written(step: Step) -> list[Buffer]:
    return step.written if isinstance(step, Sweep) else [step.buffer]


def jam(steps: Iterable[Step]) -> list[Step]:
    done: list[Step] = []
    for step in steps:
        needs = {load.buffer for load in step.loads}
        earliest = max((n for n, other in enumerate(done) if needs.intersection(written(other))), default=0)
        for position in range(earliest, len(done)):
            if together := _together(done[position], step):
                done[position] = together
                break
        else:
            done.append(step)
    return _without_unread_scratch(done)


def _together(first: Step, second: Step) -> Sweep | None:
    if not (isinstance(first, Sweep) and isinstance(second, Sweep)):
        return None
    same_loops = set(first.axes) == set(second.axes) and (first.lane, first.block) == (second.lane, second.block)
    if not same_loops or (first.reduced and second.reduced and set(first.reduced) != set(second.reduced)):
        return None
    buffers = {*first.written, *(load.buffer for load in first.loads)}
    related = buffers.intersection([*second.written, *(load.buffer for load in second.loads)])
    if not related or len(first.values) + len(second.values) > _MOST_VALUES:
        return None
    at_hand = {(store.buffer, store.offset): store.value for store in first.stores if not store.reduction}
    passed = {load for load in second.loads if load.buffer in first.written}
    if any(load.where or load.via or (load.buffer, load.offset) not in at_hand for load in passed):
        return None

    def forward(value: Value) -> Value:
        if isinstance(value, Load) and value in passed:
            return values.cast(at_hand[value.buffer, value.offset], value.dtype)
        return value

    stores = first.stores + second.rewritten(forward).stores
    return replace(first, stores=stores, reduced=first.reduced or second.reduced)


def _without_unread_scratch(steps: list[Step]) -> list[Step]:
    read: set[Buffer] = set()
    live: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, Sweep):
            stores = tuple(s for s in step.stores if s.buffer.role is not Role.SCRATCH or s.buffer in read)
            if not stores:
                continue
            step = replace(step, stores=stores, reduced=step.reduced if any(s.reduction for s in stores) else ())
        read.update(load.buffer for load in step.loads)
        live.append(step)
    return live[::-1]
