"""Schedules a graph that brings its own tilings. Each becomes one schedule, whose tile loops are the given ones.

A given axis is recognised by how it steps through the inputs and outputs. The rest of a phase is built as ever.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..errors import UnsupportedError
from ..ir.explicit_tiling import ExplicitAxis, ExplicitLoop, ExplicitTiling
from ..ir.nests import Lowered
from ..ir.sizes import Axis, Symbol, stride
from ..ir.target import Target
from ..ir.tile import TileLoop
from ..ir.tiling import Launch, Schedule, ScheduledKernel, TiledPhase
from ..ir.values import Buffer
from ..passes.clusters import Cluster, Clustering, Shared, extent
from ..passes.fuse import Group
from .draft import Draft
from .jam import as_statement, jam
from .layout import lay_out
from .merge_axes import merge_axes
from .model import with_model
from .schedules import Scheduler, schedule
from .vectorize import vectorize

_Match = list[tuple[ExplicitLoop, list[Shared]]]  # the given loops that a cluster has, and its own axes for each


def schedule_as_given(
    groups: Sequence[Group], lowered: Lowered, tilings: Sequence[ExplicitTiling], target: Target
) -> tuple[ScheduledKernel, ...]:
    ports = {(False, position): buffer for buffer, position in lowered.inputs.items()}
    ports |= {(True, position): buffer for position, buffer in enumerate(lowered.outputs)}
    kernels = schedule(groups, target)
    schedules: list[list[Schedule]] = [[] for _ in groups]
    for tiling in tilings:
        if tiling.loops is None:
            for found, kernel in zip(schedules, kernels, strict=True):
                own = kernel.schedules[: None if len(tilings) == 1 else 1]
                found += [_keyed(each, key) for key, each in enumerate(own, tiling.key)]
            continue
        plans = [_plan(group, tiling.loops, ports, target) for group in groups]
        kept = {axis for plan in plans for _, match in plan for loop, _ in match for axis in loop.axes}
        for axis in (axis for loop in tiling.loops for axis in loop.axes if axis.port_strides and groups):
            if axis not in kept:
                raise UnsupportedError(
                    f"The graph with the tiling key {tiling.key} tiles the axis {axis.name!r}, but tileweld cannot "
                    "tile along it. Leave it unsplit, or give the graph as it was before scheduling."
                )
        for found, group, plan in zip(schedules, groups, plans, strict=True):
            found.append(_keyed(_ExplicitScheduler(target, plan).alternative(f"key {tiling.key}", group), tiling.key))
    return tuple(replace(kernel, schedules=tuple(found)) for kernel, found in zip(kernels, schedules, strict=True))


def _keyed(original: Schedule, key: int) -> Schedule:
    def keyed(tiled: TiledPhase) -> TiledPhase:
        return replace(tiled, cases=tuple(replace(case, key=key) for case in tiled.cases))

    return replace(original, key=key, launches=tuple(replace(x, tiled=keyed(x.tiled)) for x in original.launches))


def _plan(
    group: Group, loops: Sequence[ExplicitLoop], ports: dict[tuple[bool, int], Buffer], target: Target
) -> list[tuple[Cluster, _Match]]:
    """Of the ways to cluster, from the most fused down, the first that lacks the fewest of the given axes."""
    plans = []
    for merge, keep_long_axes in (True, False), (True, True), (False, False):
        clustering = Clustering(group.nests, target, merge=merge, keep_long_axes=keep_long_axes)
        plans.append([(cluster, list(_match(clustering, cluster, loops, ports))) for cluster in clustering.clusters])
    return max(plans, key=lambda plan: len({a for _, match in plan for loop, _ in match for a in loop.axes}))


def _match(
    clustering: Clustering, cluster: Cluster, loops: Sequence[ExplicitLoop], ports: dict[tuple[bool, int], Buffer]
) -> Iterator[tuple[ExplicitLoop, list[Shared]]]:
    def likeness(axis: ExplicitAxis, shared: Shared) -> int:
        port_strides = [(port, ports[port[:2]]) for port in axis.port_strides if port[:2] in ports]
        return (extent(shared) == axis.extent) * sum(
            any(stride(offset, shared[number]) == port.stride for number, offset in cluster.accesses(buffer))
            for port, buffer in port_strides
        )

    unused = list(cluster.outer)
    reducers: list[int] = []  # partial results are left along every tiled axis that is reduced, so those must agree
    for loop in loops:
        found: dict[ExplicitAxis, Shared] = {}
        for axis in loop.axes:
            best = max(unused, key=lambda shared: likeness(axis, shared), default=None)
            if best is None or not likeness(axis, best):
                continue
            own = clustering.reducers(best)
            merges = all(clustering.reducers(other) == own for other in found.values())
            if merges and (not own or not reducers or own == reducers):
                found[axis], reducers = best, reducers or own
                unused.remove(best)
        if found:
            yield replace(loop, axes=tuple(found)), list(found.values())


class _ExplicitScheduler(Scheduler):
    """Builds the first phase of each cluster as it is told. One that finishes partial results is its own choice."""

    keeps_order = True

    def __init__(self, target: Target, plan: list[tuple[Cluster, _Match]]) -> None:
        super().__init__(target)
        self._plan = plan
        self._pending = [[loop for loop, _ in match] for _, match in plan]
        self._finishing = False

    def alternative(self, name: str, group: Group) -> Schedule:
        plan = [(cluster, [shared for _, axes in match for shared in axes]) for cluster, match in self._plan]
        return self.schedule(name, group, plan, 0)

    def launches(self, original: Draft, workspace: dict[Buffer, None]) -> list[Launch]:
        if self._finishing:
            return Scheduler(self.target).launches(original, workspace)
        self.phases, self._finishing = {}, True  # equal drafts may have been given different loops
        launches = super().launches(original, workspace)
        self._finishing = False
        return launches

    def phase(self, key: Draft, sizes: tuple[Symbol, ...], buffers: tuple[Buffer, ...]) -> TiledPhase:
        loops = self._pending.pop(0)
        merged, parents = merge_axes(key, [len(loop.axes) for loop in loops])
        given = dict(zip(merged.outer, loops, strict=True))

        def adjust(axis: Axis, own: TileLoop) -> TileLoop:
            return replace(own, align=given[axis].align, divides=given[axis].divides, single=given[axis].single)

        body, lanes = vectorize(jam(map(as_statement, merged.nests)), merged.outer, self.target)
        extents = [tuple(parent.extent for parent in parents[tiled]) for tiled in merged.outer]
        return with_model(lay_out(body, lanes, sizes, buffers, adjust), extents, self.target)
