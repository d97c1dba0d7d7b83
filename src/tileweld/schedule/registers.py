"""Schedules for a machine that keeps its tiles in registers, which no index can address.

Its phases have only sweeps, of values with folds in them. The target takes each axis that is not tiled either whole, or
in a loop that computes again whatever varies along it. A group that would repeat too much that way is fused less.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, permutations

from ..errors import CompilerBug
from ..ir import ops, values
from ..ir.graph import flat_index
from ..ir.nests import Nest, typical, volume
from ..ir.sizes import Axis, Size, Symbol, interval, stride, substitute
from ..ir.target import Target
from ..ir.tile import Partial, Phase, Store, Sweep, TileLoop
from ..ir.tiling import Schedule, TiledPhase
from ..ir.values import Buffer, Fold, Holds, Load, Map, Value
from ..passes.clusters import Clustering
from ..passes.fuse import Group
from .draft import Draft
from .folds import NeedsScratch, without_scratch
from .merge_axes import adjacent, as_one, merge_tiled_axes
from .model import with_model
from .running import with_running_peak
from .schedules import Scheduler, needs_split, tiled_axes

_MOST_VISITS = 6000  # of values, once in each loop that computes them; the time of a compile grows with it

_Loops = tuple[tuple[Axis, object], ...]  # that are open around a value, outermost first, each with what it is for


class RegisterScheduler(Scheduler):
    def alternatives(self, group: Group) -> list[Schedule]:
        apart = replace(self.target, widest_tile=0)
        for name, target, merge in ("fused", self.target, True), ("apart", apart, True), ("staged", apart, False):
            with suppress(NeedsScratch):
                return self._alternatives(name, group, target, merge)
        raise CompilerBug("a single nest needs scratch")

    def _alternatives(self, name: str, group: Group, target: Target, merge: bool) -> list[Schedule]:
        fused = Clustering(group.nests, target, merge)
        plan = [(cluster, tiled_axes(fused, cluster, False)) for cluster in fused.clusters]
        schedules = [self.schedule(name, group, plan, 0)]
        if any(not fused.contractions(cluster) and needs_split(fused, cluster, outer) for cluster, outer in plan):
            split = Clustering(group.nests, target, merge, keep_long_axes=True)
            other = [(cluster, tiled_axes(split, cluster, True)) for cluster in split.clusters]
            if self.is_worth_adding(other, plan):
                with suppress(NeedsScratch):
                    schedules.append(self.schedule("split", group, other, 0))
        return schedules

    def phase(self, key: Draft, sizes: tuple[Symbol, ...], buffers: tuple[Buffer, ...]) -> TiledPhase:
        draft, parents = merge_tiled_axes(key)
        nests = _aligned(_merged(without_scratch(draft), draft.outer), draft.outer)
        nests = _rewritten(nests, _without_idle_select)
        if any(x.row or interval(volume(x.over))[0] > self.target.register_elements for x in _folds(nests)):
            nests = _rewritten(nests, with_running_peak)
        folds = _folds(nests)
        # An axis that every store and every fold has, as the columns of a convolution, can go to the cores too.
        free = [a for a in nests[0].axes if a not in draft.outer and all(a in nest.axes for nest in nests)]
        outer = (*draft.outer, *(a for a in free if all(a in x.axes for x in folds)))
        loops = {a: TileLoop(n, a.extent, reduced=any(a in x.over for x in folds)) for n, a in enumerate(outer)}
        nests = [replace(nest, axes=_in_memory_order(nest)) for nest in nests]
        held = _held(nests, set(outer), self.target)
        body, partials = self._placed(nests, loops)
        written = {partial.buffer.name: partial.buffer for partial in partials}
        buffers = tuple(written.get(buffer.name, buffer) for buffer in buffers)
        phase = Phase(sizes, buffers, tuple(loops.values()), (), 0, body, partials, held)
        return with_model(phase, [tuple(x.extent for x in parents.get(a, [a])) for a in outer], self.target)

    def _placed(self, nests: list[Nest], loops: dict[Axis, TileLoop]) -> tuple[tuple[Sweep, ...], tuple[Partial, ...]]:
        """In the terms of one tile. A fold over a tiled axis leaves a partial result."""
        moved = _substituted(
            nests, {a: x.start + x.axis for a, x in loops.items()}, {a: x.axis for a, x in loops.items()}
        )
        sweeps: dict[frozenset[Axis], Sweep] = {}
        partials = []
        for old, nest in zip(nests, moved, strict=True):
            store = Store(nest.buffer, nest.offset, nest.value)
            if isinstance(fold := old.value, Fold) and (split := [x for a, x in loops.items() if a in fold.over]):
                is_sum = fold.reduction is ops.SUM and fold.dtype.is_float
                buffer = replace(nest.buffer, dtype=self.target.sum_type if is_sum else fold.dtype)
                partials.append(Partial(buffer, fold.reduction, tuple(split)))
                part = flat_index([loop.number for loop in split], [loop.count for loop in split])
                store = Store(buffer, nest.offset + part * buffer.size, nest.value)
            sweep = sweeps.get(frozenset(nest.axes), Sweep(nest.axes, ()))
            sweeps[frozenset(nest.axes)] = replace(sweep, stores=(*sweep.stores, store))
        return tuple(sweeps.values()), tuple(partials)


def _folds(nests: Iterable[Nest]) -> list[Fold]:
    return [value for value in values.walk(nest.value for nest in nests) if isinstance(value, Fold)]


def _rewritten(nests: list[Nest], rule: Callable[[Value], Value]) -> list[Nest]:
    new = values.rewrite((nest.value for nest in nests), rule)
    return [replace(nest, value=value) for nest, value in zip(nests, new, strict=True)]


def _without_idle_select(value: Value) -> Value:
    """A load pads with zeros by itself, and only a bare one can go straight to the matrix unit's memory."""
    match value:
        case Map(op=ops.SELECT, inputs=(Holds(conditions=conditions), x, zero)) if zero is values.literal(x.dtype, 0):
            load = x.inputs[0] if isinstance(x, Map) and x.op is ops.CAST else x
            if isinstance(load, Load) and set(conditions).issubset(load.where):
                return x
    return value


def _in_memory_order(nest: Nest) -> tuple[Axis, ...]:
    return tuple(sorted(nest.axes, key=lambda axis: -abs(typical(stride(nest.offset, axis) or 1))))


def _substituted(nests: list[Nest], mapping: Mapping[Axis, Size], loops: Mapping[Axis, Axis]) -> list[Nest]:
    """`loops` has the axis that takes the place of each of those in the mapping."""

    def renamed(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(dict.fromkeys(loops.get(axis, axis) for axis in axes))

    def rule(x: Value) -> Value:
        return values.remake(x, over=renamed(x.over)) if isinstance(x, Fold) else values.reindexed(x, mapping)

    new = values.rewrite((nest.value for nest in nests), rule)
    return [Nest(x.buffer, substitute(x.offset, mapping), v, renamed(x.axes)) for x, v in zip(nests, new, strict=True)]


def _merged(nests: list[Nest], outer: Sequence[Axis]) -> list[Nest]:
    """Axes that always go together, and are adjacent in every index, become one."""
    groups = [*(nest.axes for nest in nests), *(fold.over for fold in _folds(nests))]
    indices = {index for nest in nests for index in nest.indices}
    for high, low in (pair for group in groups for pair in permutations([a for a in group if a not in outer], 2)):
        if all((high in group) == (low in group) for group in groups) and adjacent(indices, high, low):
            one, mapping = as_one(high, low)
            return _merged(_substituted(nests, mapping, {high: one, low: one}), outer)
    return nests


def _aligned(nests: list[Nest], outer: Sequence[Axis]) -> list[Nest]:
    """Two axes get one name if they never meet and go through the same elements, which are then loaded once."""
    every = values.walk(nest.value for nest in nests)
    folds, loads = [x for x in every if isinstance(x, Fold)], {x for x in every if isinstance(x, Load)}
    groups = [*(set(nest.axes) for nest in nests), *({*x.axes, *x.over} for x in folds)]
    depths = [x.over for x in folds if x.row]  # beside products, only their depths may
    axes = dict.fromkeys(a for group in depths or (*(x.axes for x in nests), *(x.over for x in folds)) for a in group)
    for a, b in combinations([axis for axis in axes if axis not in outer], 2):
        if a.extent != b.extent or any(a in group and b in group for group in groups):
            continue
        along = ([x for x in folds if axis in x.over] for axis in (a, b))
        are_alike = not depths and {(x.over, x.axes) for x in next(along)} & {((a,), x.axes) for x in next(along)}
        if are_alike or any(b in x.axes and not x.via and values.reindexed(x, {b: a}) in loads for x in loads):
            return _aligned(_substituted(nests, {b: a}, {b: a}), outer)
    return nests


def _held(nests: list[Nest], tiled: set[Axis], target: Target) -> frozenset[Axis]:
    held: set[Axis] = set()
    while choices := _repeating(nests, tiled | held):
        short = [axes for axes in choices if all(interval(a.extent)[1] <= target.widest_tile for a in axes)]
        if not short:
            raise NeedsScratch
        held |= min(short, key=lambda axes: typical(volume(axes)))
    for value in values.walk(nest.value for nest in nests):
        if math.prod(interval(a.extent)[1] for a in value.axes & held) > target.register_elements // 2:
            raise NeedsScratch
    return frozenset(held)


def _repeating(nests: list[Nest], whole: set[Axis]) -> list[set[Axis]]:
    """Sets of axes, any of which would keep a fold from being computed again if it had no loops. None if none is."""

    def opened(axes: Iterable[Axis], owner: object) -> _Loops:
        return tuple((axis, owner) for axis in axes if axis not in whole)

    pending = [(nest.value, opened(nest.axes, frozenset(nest.axes))) for nest in nests]
    seen: dict[Value, set[_Loops]] = defaultdict(set)
    for visits, (value, loops) in enumerate(pending):
        while loops and loops[-1][0] not in value.axes:
            loops = loops[:-1]
        if loops in seen[value]:
            continue
        seen[value].add(loops)
        if visits > 2 * _MOST_VISITS:
            raise NeedsScratch
        if isinstance(value, Fold):
            own = set(value.axes - whole)
            if idle := {axis for axis, _ in loops} - own:
                return [idle, own]
            if value.row and len(seen[value]) > 1:
                return [own]
            shares_a_loop = value.running or value.reduction is ops.MAXIMUM
            loops += opened(value.over, value.inputs[0] if shares_a_loop else value)
        pending += ((x, loops) for x in value.inputs)
    return []
