"""Gives tensors their addresses. Those that are never alive together share a slot, as large as the largest."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce

from ....ir.sizes import Size, Symbol, evaluate, leaves, maximum
from ....ir.tile import TileFactor
from .. import code
from ..code import Body, Instruction, Tensor

_TYPICAL_FACTOR, _TYPICAL_SIZE = 16, 1000


@dataclass
class _Life:
    first: int
    last: int
    replaces: set[Tensor] = field(default_factory=set)  # operands that its first instruction may overwrite


def slots(body: Body) -> list[list[Tensor]]:
    lives = _lives(body)

    def apart(a: Tensor, b: Tensor) -> bool:
        return lives[a].last < lives[b].first or (lives[a].last == lives[b].first and a in lives[b].replaces)

    def guess(tensor: Tensor) -> int:
        def value(var: object) -> int:
            assert isinstance(var, Symbol)
            return _TYPICAL_FACTOR if isinstance(var, TileFactor) else max(min(var.high, _TYPICAL_SIZE), var.low)

        return evaluate(tensor.bytes, value) * tensor.buffers

    found: list[list[Tensor]] = []
    for tensor in sorted(lives, key=guess, reverse=True):
        free = (slot for slot in found if all(apart(tensor, other) or apart(other, tensor) for other in slot))
        if slot := next(free, None):
            slot.append(tensor)
        else:
            found.append([tensor])
    return found


def addresses(shared: list[list[Tensor]]) -> tuple[dict[Tensor, Size], Size]:
    """Also returns where the last slot ends."""
    found: dict[Tensor, Size] = {}
    end: Size = 0
    for slot in shared:
        found |= dict.fromkeys(slot, end)
        sizes = dict.fromkeys(tensor.bytes * tensor.buffers // code.BLOCK for tensor in slot)
        end += reduce(maximum, sizes) * code.BLOCK
    return found, end


def _lives(body: Body) -> dict[Tensor, _Life]:
    lives: dict[Tensor, _Life] = {}
    loops: list[tuple[Symbol, int, int]] = []  # inner ones first
    position = 0

    def visit(instruction: Instruction) -> None:
        nonlocal position
        start = position = position + 1
        for view in (*instruction.reads, *instruction.writes):
            if isinstance(view.base, Tensor):
                lives.setdefault(view.base, _Life(position, position, _overwritable(instruction))).last = position
        if isinstance(instruction, code.Loop | code.If):
            for inner in (*instruction.body, *getattr(instruction, "otherwise", ())):
                visit(inner)
            position += 1
        if isinstance(instruction, code.Loop):
            loops.append((instruction.index, start, position))

    for instruction in body:
        visit(instruction)
    for index, start, end in loops:
        for tensor, life in lives.items():
            # What crosses a loop's border is alive in all its turns, and so is a buffer that its next turn fills.
            if (start < life.first < end) != (start < life.last < end) or index in leaves(tensor.slot):
                life.first, life.last = min(life.first, start), max(life.last, end)
    return lives


def _overwritable(instruction: Instruction) -> set[Tensor]:
    if not isinstance(instruction, code.Unary | code.Binary):
        return set()
    result = instruction.result
    alike: set[Tensor] = set()
    other: set[Tensor] = set()
    for view in instruction.reads:
        assert isinstance(view.base, Tensor)
        same = (view.offset, view.shape, view.strides) == (result.offset, result.shape, result.strides)
        (alike if same else other).add(view.base)
    return alike - other
