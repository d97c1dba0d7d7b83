"""Puts a flag or a barrier before each access that could otherwise overtake one that it conflicts with.

It follows the accesses that may still be under way, and for each the pipes that are sure to have waited for it. What
comes before a loop or a conditional is settled there, and not in each turn.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from ....ir.sizes import Symbol, leaves
from ....ir.values import Buffer, Role
from .. import code
from ..code import Body, Instruction, Pipe, Tensor


class _Access(NamedTuple):
    place: int | Buffer  # a slot of the unified buffer, or a global output
    pipe: Pipe
    writes: bool
    tensor: Tensor | None  # if it is double-buffered, or the access is a load into it


_Pending: TypeAlias = dict[_Access, frozenset[Pipe]]


def synchronised(body: Body, slots: list[list[Tensor]]) -> Body:
    place = {tensor: number for number, slot in enumerate(slots) for tensor in slot}
    return _Synchroniser(place).straight(body, {})[0]


def _conflict(earlier: _Access, later: _Access) -> bool:
    if earlier.place != later.place or not (earlier.writes or later.writes):
        return False
    if isinstance(later.place, Buffer):  # each element is stored once, and loaded only afterwards
        return not later.writes
    return not (earlier == later and later.pipe is Pipe.MTE2)  # the loads that fill one tensor take different rows


def _either(a: _Pending, b: _Pending) -> _Pending:
    return {access: a.get(access, pipes) & pipes for access, pipes in (a | b).items()}


class _Synchroniser:
    def __init__(self, place: Mapping[Tensor, int]) -> None:
        self.place = place

    def accesses(self, instruction: Instruction) -> Iterable[_Access]:
        for inner in code.walk([instruction]):
            for writes, views in (False, inner.reads), (True, inner.writes):
                for base in (view.base for view in views):
                    assert inner.pipe
                    if isinstance(base, Tensor):
                        named = base.buffers > 1 or inner.pipe is Pipe.MTE2
                        yield _Access(self.place[base], inner.pipe, writes, base if named else None)
                    elif base.role is Role.OUTPUT:
                        yield _Access(base, inner.pipe, writes, None)

    def repeated(self, body: Body, index: Symbol, pending: _Pending) -> tuple[Body, _Pending]:
        """The flags of `buffering` order one turn's use of a double buffer after those of earlier turns."""
        while True:
            result, after = self.straight(body, pending)
            carried = {a: pipes for a, pipes in after.items() if not (a.tensor and index in leaves(a.tensor.slot))}
            if (merged := _either(pending, carried)) == pending:
                return result, _either(pending, after)
            pending = merged

    def straight(self, body: Body, pending: _Pending) -> tuple[Body, _Pending]:
        result: list[Instruction] = []
        for instruction in body:
            accesses = list(dict.fromkeys(self.accesses(instruction)))
            for access in accesses:
                pending = _settled(access, pending, result)
            if isinstance(instruction, code.Iota):  # V has waited for all that S has to
                result += [code.SetFlag(Pipe.V, Pipe.S, 0), code.WaitFlag(Pipe.V, Pipe.S, 0)]
            if isinstance(instruction, code.Loop):
                turn, pending = self.repeated(instruction.body, instruction.index, pending)
                instruction = replace(instruction, body=turn)
            elif isinstance(instruction, code.If):
                (taken, one), (skipped, other) = (
                    self.straight(b, pending) for b in (instruction.body, instruction.otherwise)
                )
                instruction, pending = replace(instruction, body=taken, otherwise=skipped), _either(one, other)
            else:
                # Whatever has to wait for an access that a write has waited for will wait for the write.
                pending = {a: p for a, p in pending.items() if not any(b.writes and _conflict(a, b) for b in accesses)}
                pending |= {access: frozenset({Pipe.S} & {access.pipe}) for access in accesses}
            result.append(instruction)
        return tuple(result), pending


def _settled(access: _Access, pending: _Pending, result: list[Instruction]) -> _Pending:
    """Appends what the access has to wait for. Flags go first, since a round trip of them serves as a barrier."""
    target = access.pipe
    conflicts = [earlier for earlier in pending if _conflict(earlier, access)]
    # The last pipe to touch the data has often waited for the others.
    for earlier in sorted(reversed(conflicts), key=lambda earlier: (earlier.pipe is target, earlier.writes)):
        if target not in pending[earlier]:
            source = earlier.pipe
            if source is target:
                result.append(code.Barrier(target))
            else:
                result += [code.SetFlag(source, target, 0), code.WaitFlag(source, target, 0)]
            pending = {
                a: pipes | {target} if a.pipe is source or source in pipes else pipes for a, pipes in pending.items()
            }
    return pending
