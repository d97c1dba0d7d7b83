"""Runs nests over the same elements in one sweep, and passes values between them in registers."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..ir import values
from ..ir.nests import Nest
from ..ir.tile import Store, Sweep
from ..ir.values import Buffer, Load, Role, Value

DraftStatement = Sweep | Nest  # a nest that is left here is a contraction

_MOST_VALUES = 1200  # in one sweep


def as_statement(nest: Nest) -> DraftStatement:
    if nest.is_contraction:
        return nest
    store = Store(nest.buffer, nest.offset, nest.value, nest.reduction)
    return Sweep(nest.axes + nest.reduced, (store,), nest.reduced)


def written(statement: DraftStatement) -> list[Buffer]:
    return statement.written if isinstance(statement, Sweep) else [statement.buffer]


def jam(body: Iterable[DraftStatement], carried: Collection[Buffer] = ()) -> list[DraftStatement]:
    done: list[DraftStatement] = []
    for statement in body:
        needs = {load.buffer for load in statement.loads}
        earliest = max((n for n, other in enumerate(done) if needs.intersection(written(other))), default=0)
        for position in range(earliest, len(done)):
            if together := _together(done[position], statement):
                done[position] = together
                break
        else:
            done.append(statement)
    return _without_unread_scratch(done, {*carried})


def _together(first: DraftStatement, second: DraftStatement) -> Sweep | None:
    if not (isinstance(first, Sweep) and isinstance(second, Sweep) and first.when == second.when):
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


def _without_unread_scratch(body: list[DraftStatement], read: set[Buffer]) -> list[DraftStatement]:
    live: list[DraftStatement] = []
    for statement in reversed(body):
        if isinstance(statement, Sweep):
            stores = tuple(s for s in statement.stores if s.buffer.role is not Role.SCRATCH or s.buffer in read)
            if not stores:
                continue
            statement = replace(
                statement, stores=stores, reduced=statement.reduced if any(s.reduction for s in stores) else ()
            )
        read.update(load.buffer for load in statement.loads)
        live.append(statement)
    return live[::-1]
