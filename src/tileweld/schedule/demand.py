"""Finds the sizes at which a kernel or a phase has to run: not when all that it feeds is empty.

A tensor of [2^40, 0] has no elements, but it has 2^40 row maxima. Where the 0 is fixed, lowering has dropped them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from ..ir.graph import Routine
from ..ir.nests import Invocation
from ..ir.plan import Step
from ..ir.sizes import Size, Symbol, atoms, from_terms, interval, leaves, product, substitute, terms_of, total
from ..ir.tile import Sweep
from ..ir.tiling import Launch, TiledPhase
from ..ir.values import Buffer

# It holds if, in any one of its sets, all sizes are positive.
Condition: TypeAlias = frozenset[frozenset[Size]]
ALWAYS: Condition = frozenset([frozenset()])
NEVER: Condition = frozenset()

# Past these, a condition gives way to a weaker one, which costs only work on empty tensors.
_MOST_SETS, _MOST_SIZES = 4, 16


class _Work(NamedTuple):
    writes: Mapping[Buffer, Condition]  # when it writes any element of each
    reads: Mapping[Buffer, Condition]  # when it reads each, given that it runs
    always: bool = False


def steps_wanted(steps: Sequence[Step], needed: Collection[Buffer]) -> list[Condition]:
    """For each step, when it has to run so that the needed buffers are filled."""
    return _wanted(list(map(_of_step, steps)), needed)


def launches_wanted(launches: Sequence[Launch], needed: Collection[Buffer]) -> list[Condition]:
    return _wanted(list(map(_of_launch, launches)), needed)


def positive(size: Size) -> Condition:
    if isinstance(size, int):
        return ALWAYS if size > 0 else NEVER
    terms = terms_of(size)
    is_product = len(terms) == 1 and min(terms.values()) > 0 and all(interval(atom)[0] >= 0 for atom in atoms(size))
    factors: Iterable[Size] = atoms(size) if is_product else [size]
    return frozenset([frozenset(factor for factor in factors if interval(factor)[0] <= 0)])


def substituted(condition: Condition, mapping: Mapping[Any, Size]) -> Condition:
    return frozenset(frozenset(substitute(size, mapping) for size in sizes) for sizes in condition)


def any_of(conditions: Iterable[Condition]) -> Condition:
    sets = {sizes for condition in conditions for sizes in condition}
    sets = {frozenset(sorted(x, key=str)[:_MOST_SIZES]) if len(x) > _MOST_SIZES else x for x in sets}
    sets = {sizes for sizes in sets if not any(other < sizes for other in sets)}
    return frozenset(sets if len(sets) <= _MOST_SETS else [frozenset.intersection(*sets)])


def _both(first: Condition, second: Condition) -> Condition:
    return frozenset(a | b for a in first for b in second)


def _wanted(works: Sequence[_Work], needed: Collection[Buffer]) -> list[Condition]:
    demand = dict.fromkeys(needed, ALWAYS)
    conditions = []
    for work in reversed(works):
        useful = (_both(demand.get(buffer, NEVER), when) for buffer, when in work.writes.items())
        conditions.append(runs := ALWAYS if work.always else any_of(useful))
        for buffer, when in work.reads.items():
            demand[buffer] = any_of([demand.get(buffer, NEVER), _both(runs, when)])
    return conditions[::-1]


def _of_step(step: Step) -> _Work:
    writes = {buffer: positive(buffer.size) for buffer in step.writes}
    if isinstance(step, Invocation):
        node = step.node
        only_computes = isinstance(node, Routine) and node.pure and not node.binds and not node.faults
        return _Work(writes, dict.fromkeys(step.reads, ALWAYS), always=not only_computes)
    reads = dict.fromkeys(step.reads + step.rereads, NEVER)
    count = step.schedules[-1].if_zero
    for schedule in step.schedules:
        taken = ALWAYS if count is None or schedule.if_zero is not None else positive(count)
        works = list(map(_of_launch, schedule.launches))
        for work, runs in zip(works, _wanted(works, step.writes), strict=True):
            for buffer in work.reads.keys() & reads.keys():
                reads[buffer] = any_of([reads[buffer], _both(_both(taken, runs), work.reads[buffer])])
    return _Work(writes, reads)


def _of_launch(launch: Launch) -> _Work:
    phase = launch.tiled.phase
    buffers = {own.name: buffer for own, buffer in zip(phase.buffers, launch.buffers, strict=True)}
    sizes = dict(zip(phase.sizes, launch.sizes, strict=True))
    writes, reads = (
        {buffers[name]: substituted(when, sizes) for name, when in accesses.items() if name in buffers}
        for accesses in _accesses(launch.tiled)
    )
    return _Work(writes, reads)


@lru_cache(maxsize=256)
def _accesses(tiled: TiledPhase) -> tuple[Mapping[str, Condition], Mapping[str, Condition]]:
    """The writes and the reads, by the phase's own names."""
    phase = tiled.phase
    writes: dict[str, Condition] = {}
    reads: dict[str, Condition] = {}
    for statement in phase.body:
        if isinstance(statement, Sweep):
            stores = [(x.buffer.name, statement.reduced if x.reduction else ()) for x in statement.stores]
        else:
            stores = [(statement.result.name, (statement.depth,))]
        for name, reduced in stores:
            when = positive(product(phase.whole(axis) for axis in statement.axes if axis not in reduced))
            writes[name] = any_of([writes.get(name, NEVER), when])
        for name, where in dict.fromkeys((load.buffer.name, load.where) for load in statement.loads):
            if reads.get(name) != ALWAYS:
                reads[name] = any_of([reads.get(name, NEVER), _satisfiable(where, phase.sizes)])
    return writes, reads


def _satisfiable(where: tuple[Size, ...], sizes: tuple[Symbol, ...]) -> Condition:
    """What a masked load needs in order to read at all. For a part of a concat, that the part is not empty."""
    condition = ALWAYS
    for bound in (*where, *map(total, pairwise(where))):
        fixed = from_terms({m: n for m, n in terms_of(bound).items() if all(leaves(x) <= set(sizes) for x in m)})
        if interval(bound - fixed)[1] <= 0:
            condition = _both(condition, positive(fixed + 1))
    return condition
