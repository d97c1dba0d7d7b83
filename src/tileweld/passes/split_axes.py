"""Splits loops until indices are plain sums of axes, and stages that share a buffer see it in the same pieces.

Fusion can then match one stage's axes with another's. Scheduling merges the pieces again wherever it can.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ..ir.sizes import Atom, Axis, FloorDiv, Named, Size, atoms, axis, exact_quotient, leaves, proves, stride
from ..ir.stages import Lowered, Stage
from ..ir.target import Target
from ..ir.values import Buffer, Holds

_LONGEST_NAME = 3  # each split adds a letter. Without a limit, a chain of strided layers halves an axis over and over.
_MOST_PIECES = 8  # that the borders of concats may cut one stage into
_MOST_CUTS = 32  # of one buffer. Each of its users tries them all, and each part of a concat may bring one.


def split_axes(lowered: Lowered, target: Target) -> Lowered:
    stages = [_without_divisions(piece) for stage in lowered.stages for piece in _pieces(_without_divisions(stage))]
    users: dict[Buffer, dict[int, None]] = defaultdict(dict)
    written = {stage.buffer for stage in stages}
    for number, stage in enumerate(stages):
        for buffer in written.intersection([stage.buffer, *(load.buffer for load in stage.loads)]):
            users[buffer][number] = None
    pending = dict.fromkeys(stage.buffer for stage in stages)
    while pending:
        buffer, _ = pending.popitem()
        cuts = [*dict.fromkeys(cut for number in users[buffer] for cut in _cuts(stages[number], buffer))][:_MOST_CUTS]
        for number in users[buffer]:
            while new := _cut(stages[number], buffer, cuts):
                stages[number] = new
                pending |= {b: None for b in (new.buffer, *(load.buffer for load in new.loads)) if b in written}
    return replace(lowered, stages=tuple(stages))


def _splittable(stage: Stage) -> tuple[Axis, ...]:
    return stage.axes if stage.is_contraction else stage.axes + stage.reduced


def _split(stage: Stage, loop: Axis, inner: Size) -> Stage | None:
    outer = exact_quotient(loop.extent, inner)
    if outer is None or 1 in (outer, inner) or not proves(inner) or not proves(outer):
        return None
    return stage.substitute({loop: Axis(f"{loop.name}a", outer) * inner + Axis(f"{loop.name}b", inner)})


def _divisions(size: Size) -> list[Atom]:
    compound = [atom for atom in atoms(size) if not isinstance(atom, Axis | Named)]
    inside = [found for atom in compound for part in atom.parts for found in _divisions(part)]
    return inside + [atom for atom in compound if isinstance(atom, FloorDiv)]


def _without_divisions(stage: Stage) -> Stage:
    for division in (found for index in stage.indices for found in _divisions(index)):
        dividend, divisor = division.parts
        for loop in _splittable(stage):
            step = stride(dividend, loop)
            if step and (inner := exact_quotient(divisor, step)) and (new := _split(stage, loop, inner)):
                return _without_divisions(new)
    return stage


def _offsets(stage: Stage, buffer: Buffer) -> list[Size]:
    own = [stage.offset] if stage.buffer == buffer else []
    return own + [load.offset for load in stage.loads if load.buffer == buffer and not load.where]


def _cuts(stage: Stage, buffer: Buffer) -> list[Size]:
    """The strides at which the stage sees an axis of the buffer end."""
    steps = [(loop, stride(offset, loop)) for offset in _offsets(stage, buffer) for loop in stage.axes + stage.reduced]
    return [step * loop.extent for loop, step in steps if step]


def _cut(stage: Stage, buffer: Buffer, cuts: list[Size]) -> Stage | None:
    for offset in _offsets(stage, buffer):
        for loop in _splittable(stage):
            if len(loop.name) <= _LONGEST_NAME and (step := stride(offset, loop)):
                for cut in cuts:
                    if (inner := exact_quotient(cut, step)) and (new := _split(stage, loop, inner)):
                        return new
    return None


def _pieces(stage: Stage) -> list[Stage]:
    """One stage for each side of the borders of the concats that it reads, so that none evaluates both."""
    done: list[Stage] = []
    pending = [stage]
    while pending:
        piece = pending.pop()
        halves = None if piece.reduction or len(done) + len(pending) + 2 > _MOST_PIECES else _halves(piece)
        if halves:
            pending += reversed(halves)
        else:
            done.append(piece)
    return done


def _halves(stage: Stage) -> list[Stage] | None:
    """A concat's border is a condition that selects one side, while its opposite guards the other."""
    conditions = set(stage.indices)
    for condition in (c for value in stage.values if isinstance(value, Holds) for c in value.conditions):
        for loop in stage.axes:
            if -1 - condition in conditions and stride(condition, loop) == -1:
                border = condition + loop + 1
                fixed = not any(isinstance(var, Axis) for var in leaves(border))
                if fixed and proves(border) and proves(loop.extent - border):
                    before, after = axis(loop.name, border), axis(loop.name, loop.extent - border)
                    return [stage.substitute({loop: before}), stage.substitute({loop: after + border})]
    return None
