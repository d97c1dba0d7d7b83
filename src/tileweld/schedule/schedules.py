"""Builds the alternative schedules of a fused group.

"fused" keeps each row in one tile, so that its reductions read it once from memory. "split" gives no long axis up,
so that a few long rows, or a reduction down columns, can use every core. It exists only where it differs.
"running" takes attention's rows in steps. It replaces "fused", but for a machine whose steps pass through memory.
"staged" runs each nest as a phase, with no scratch. It exists only where a hard capacity could rule both out.
"empty" serves when a reduction over several axes has no elements, so that nothing walks the long ones among them.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from ..ir import values
from ..ir.nests import Nest, typical, volume
from ..ir.sizes import (
    Axis,
    Size,
    Symbol,
    axis,
    exact_quotient,
    interval,
    maximum,
    minimum,
    product,
    stride,
    substitute,
    total,
)
from ..ir.target import Target
from ..ir.tile import Partial, Phase, Sweep
from ..ir.tiling import Launch, Schedule, ScheduledKernel, TiledPhase
from ..ir.values import Buffer, Role
from ..passes.clusters import LONG, Cluster, Clustering, Shared, extent, is_long
from ..passes.fuse import Group
from ..passes.verify import verify
from .draft import Draft, canonical, draft
from .jam import as_statement, jam
from .layout import lay_out
from .merge_axes import merge_axes
from .model import with_model
from .repeats import Outline, outline, repeated
from .steps import in_steps
from .vectorize import vectorize

_AMPLE_ROWS = 64  # with this many known at compile time, there is no need to divide a row among cores
_MOST_SPLIT_PHASES = 16  # each reads its input again, and has to be compiled
_MOST_IDLE_TURNS = 1 << 24  # of loops around an empty one; so many take milliseconds
_SCRATCH_SHARE = 8  # padding can make short rows four times as long, and the sweeps need the other half


def schedule(groups: Sequence[Group], target: Target) -> tuple[ScheduledKernel, ...]:
    scheduler = Scheduler(target)
    return tuple(scheduler.kernel(group) for group in groups)


def tiled_axes(clustering: Clustering, cluster: Cluster, split: bool) -> list[Shared]:
    """Tiling an axis that something reduces takes a second phase, so "fused" does so only if it has no other."""
    kept = [shared for shared in cluster.outer if not clustering.reducers(shared)]
    reduced = [shared for shared in cluster.outer if shared not in kept]
    alike = [shared for shared in reduced if clustering.reducers(shared) == clustering.reducers(reduced[0])]
    return kept + alike if (split or not kept) and is_long(alike) else kept


def needs_split(clustering: Clustering, cluster: Cluster, outer: list[Shared]) -> bool:
    """Whether the tiled axes may be too few for the cores, or cut across the rows of memory."""
    if contractions := clustering.contractions(cluster):
        packed = [n for n in contractions if clustering.nests[n].operands[1].buffer.role is Role.PANELS]
        return any(all(shared[n] not in clustering.nests[n].columns for shared in outer) for n in packed)
    known_rows = math.prod(size for shared in outer if isinstance(size := extent(shared), int))
    reductions = [nest for number in cluster.members if (nest := clustering.nests[number]).reduced]
    down_columns = any(stride(x.offset, a) == 1 for nest in reductions for x in nest.loads[:1] for a in nest.axes)
    return known_rows < _AMPLE_ROWS or down_columns


def _reduced_in_a_nest(schedules: Sequence[Schedule]) -> Size | None:
    """The length of the last reduction whose loops did not merge, if one of them may be empty and the others long."""
    for launch in (launch for schedule in schedules for launch in reversed(schedule.launches)):
        phase = launch.tiled.phase
        for sweep in (statement for statement in reversed(phase.body) if isinstance(statement, Sweep)):
            sizes = dict(zip(phase.sizes, launch.sizes, strict=True))
            extents = [substitute(phase.whole(a), sizes) for a in sweep.reduced]
            others = (product(extents[:n] + extents[n + 1 :]) for n, x in enumerate(extents) if interval(x)[0] <= 0)
            if any(interval(size)[1] > _MOST_IDLE_TURNS for size in others):
                return product(extents)
    return None


def _without_elements(group: Group, count: Size) -> Group:
    """What is left of the group when `count` is 0: reductions over so many give their identities, and read nothing."""
    needed, nests = set(group.results), []
    for nest in reversed(group.nests):
        if nest.buffer not in needed or exact_quotient(volume(nest.axes), count) is not None:
            continue
        if nest.reduction and exact_quotient(volume(nest.reduced), count) is not None:
            identity = values.literal(nest.value.dtype, nest.reduction.identity(nest.value.dtype))
            nest = Nest(nest.buffer, nest.offset, identity, nest.axes, origins=nest.origins)
        needed.update(nest.reads)
        nests.append(nest)
    return replace(group, nests=tuple(reversed(nests)))


class Scheduler:
    keeps_order = False  # of the axes that it is told to tile

    def __init__(self, target: Target) -> None:
        self.target = target
        self.phases: dict[Draft, TiledPhase] = {}
        self._scheduled: dict[Hashable, tuple[Outline, list[Schedule]]] = {}  # the first group of each structure

    def kernel(self, group: Group) -> ScheduledKernel:
        own = outline(group)
        if (known := self._scheduled.get(own.structure)) is None:
            known = self._scheduled[own.structure] = own, self.alternatives(group)
        first, schedules = known
        written = dict.fromkeys(nest.buffer for nest in group.nests)
        reads = tuple(dict.fromkeys(x.buffer for nest in group.nests for x in nest.loads if x.buffer not in written))
        writes = tuple(buffer for buffer in written if buffer in group.results)
        loaded = {x.buffer for nest in group.nests for x in nest.loads} if group.co_written else ()
        rereads = tuple(buffer for buffer in writes if buffer in group.co_written and buffer in loaded)
        made = repeated(schedules, first, own)
        return ScheduledKernel(tuple(group.origins), reads, writes, made, group.borders, rereads=rereads)

    def alternatives(self, group: Group) -> list[Schedule]:
        fused = Clustering(group.nests, self.target)
        plans = [[(cluster, tiled_axes(fused, cluster, False)) for cluster in fused.clusters]]
        schedules = [self.schedule("fused", group, plans[0], 0)]
        if any(launch.tiled.phase.steps for launch in schedules[0].launches):
            whole = [self.schedule("fused", group, plans[0], 0, whole_rows=True)] if self.target.matrix_cores else []
            schedules = [*whole, replace(schedules[0], name="running")]
        if any(needs_split(fused, *pair) for pair in plans[0]) or not self.always_fits(schedules[0]):
            split = Clustering(group.nests, self.target, keep_long_axes=True) if fused.weighed_long_axes else fused
            plans.append([(cluster, tiled_axes(split, cluster, True)) for cluster in split.clusters])
            if self.is_worth_adding(plans[1], plans[0]):
                work = max((volume(nest.axes + nest.reduced) for nest in group.nests), key=typical)
                schedules.append(self.schedule("split", group, plans[1], maximum(minimum(work - LONG, 0), -1)))
        if not any(map(self.always_fits, schedules)):
            apart = Clustering(group.nests, self.target, merge=False)
            plan = [(cluster, tiled_axes(apart, cluster, False)) for cluster in apart.clusters]
            schedules.append(self.schedule("staged", group, plan, -2))
        if self.target.whole_graph and (count := _reduced_in_a_nest(schedules)) is not None:  # a chip's are numbered
            rest = _without_elements(group, count)
            if rest.nests:
                left = Clustering(rest.nests, self.target)
                plan = [(cluster, tiled_axes(left, cluster, False)) for cluster in left.clusters]
                schedules.append(replace(self.schedule("empty", rest, plan, 0), if_zero=count))
        return schedules

    @staticmethod
    def is_worth_adding(split: list[tuple[Cluster, list[Shared]]], fused: list[tuple[Cluster, list[Shared]]]) -> bool:
        outlines = [[(cluster.members, len(outer)) for cluster, outer in plan] for plan in (split, fused)]
        return outlines[0] != outlines[1] and len(split) <= _MOST_SPLIT_PHASES

    def always_fits(self, schedule: Schedule) -> bool:
        """Whether its smallest tiles fit at every size. All but their scratch can be taken in chunks."""

        def fits(phase: Phase) -> bool:
            elements = total(buffer.size * max(buffer.dtype.bytes // 4, 1) for buffer, _ in phase.scratch)
            least = substitute(elements, {loop.factor: 1 for loop in phase.loops})
            return 4 * interval(least)[1] * _SCRATCH_SHARE <= self.target.fast_memory_bytes

        return not self.target.hard_capacity or all(fits(launch.tiled.phase) for launch in schedule.launches)

    def schedule(
        self, name: str, group: Group, plan: list[tuple[Cluster, list[Shared]]], score: Size, whole_rows: bool = False
    ) -> Schedule:
        launches: list[Launch] = []
        workspace: dict[Buffer, None] = {}
        users = Counter(buffer for cluster, _ in plan for buffer in cluster.reads | cluster.writes)
        writers = Counter(buffer for cluster, _ in plan for buffer in cluster.writes)
        visible = group.results.union(buffer for buffer, count in users.items() if count > 1)
        co_written = group.co_written.union(buffer for buffer, count in writers.items() if count > 1)
        for cluster, outer in plan:
            first = draft(group.nests, cluster, outer, visible, co_written, self.keeps_order)
            workspace |= dict.fromkeys(b for b in cluster.writes if users[b] > 1 and b not in group.results)
            launches += self.launches(replace(first, whole_rows=whole_rows), workspace)
        return Schedule(name, tuple(launches), tuple(workspace), score)

    def launches(self, original: Draft, workspace: dict[Buffer, None]) -> list[Launch]:
        """The draft's phase, then one that finishes its partial results, if it has any."""
        key, bindings = canonical(original, self.target.whole_graph)
        if key not in self.phases:
            self.phases[key] = self.phase(key, tuple(bindings.sizes), tuple(bindings.buffers))
            verify(self.phases[key].phase, blame="schedule")
        tiled = self.phases[key]
        buffers = {parameter.name: buffer for parameter, buffer in bindings.buffers.items()}
        exports, finishing = [], []
        for partial in tiled.phase.partials:
            result, count = buffers[partial.buffer.name], Symbol(f"parts{len(workspace)}")
            parts = replace(result, name=f"{result.name}_parts", dtype=partial.buffer.dtype, size=result.size * count)
            buffers[partial.buffer.name], workspace[parts] = parts, None
            exports.append((count, partial.loops))
            finishing += self.launches(_finish(partial, parts, count, result), workspace)
        launch = Launch(tiled, (*bindings.sizes.values(),), (*buffers.values(),), bindings.faults, tuple(exports))
        return [launch, *finishing]

    def phase(self, key: Draft, sizes: tuple[Symbol, ...], buffers: tuple[Buffer, ...]) -> TiledPhase:
        merged, parents = merge_axes(key)
        stepped = self.target.step_size and not key.whole_rows and in_steps(merged, self.target.step_size)
        body, steps = stepped or ([*map(as_statement, merged.nests)], None)
        carried = steps.carried if steps else ()
        body, lanes = vectorize(jam(body, carried), merged.outer, self.target, carried)
        extents = [tuple(parent.extent for parent in parents[tiled]) for tiled in merged.outer]
        return with_model(lay_out(body, lanes, sizes, buffers, steps=steps), extents, self.target)


def _finish(partial: Partial, parts: Buffer, count: Symbol, result: Buffer) -> Draft:
    """Combines the partial results, in the order of their tiles whichever core made them."""
    element, part = axis("o0", result.size), Axis("part", count)
    axes = (element,) if isinstance(element, Axis) else ()
    value = values.load(parts, part * result.size + element)
    return Draft((Nest(result, element, value, axes, (part,), partial.reduction),), axes)
