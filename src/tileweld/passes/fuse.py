"""Divides the nests into groups, each of which becomes one kernel.

A group is a cluster, with the clusters that pass it nothing but small results: a table that it broadcasts, or the
totals of a reduction; or that fill the other parts of its concat. Those become phases of its kernel, with a workspace
between them.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ..ir.graph import Origin
from ..ir.nests import Lowered, Nest, typical
from ..ir.target import Target
from ..ir.values import Buffer, Role
from .clusters import Cluster, Clustering, has_detour, joined, relink, upstream_first

_SMALL_SHARE = 8  # a result is small if its reader or its writer visits this many times more elements
_MOST_PHASES = 64


@dataclass(frozen=True)
class Group:
    nests: tuple[Nest, ...]  # writers before readers
    results: frozenset[Buffer]  # what it writes that is needed outside it
    co_written: frozenset[Buffer]  # the results of which another group writes other parts
    borders: tuple[tuple[int, str], ...]  # a neighbouring group's position, and why the two are apart

    @property
    def origins(self) -> list[Origin]:
        return sorted(frozenset().union(*(nest.origins for nest in self.nests)))


def fuse(lowered: Lowered, target: Target, enabled: bool = True) -> tuple[Group, ...]:
    clustering = Clustering(lowered.nests, target, merge=enabled)
    home = dict(clustering.home)
    if enabled:
        _join_phases(clustering, home)
    ordered = upstream_first(set(home.values()))
    position = {cluster: number for number, cluster in enumerate(ordered)}
    users: dict[Buffer, set[Cluster]] = defaultdict(set)
    for cluster in ordered:
        for buffer in cluster.reads | cluster.writes:
            users[buffer].add(cluster)
    borders: dict[Cluster, dict[int, str]] = defaultdict(dict)
    passing: dict[Cluster, dict[int, str]] = defaultdict(dict)
    for (first, second), reason in clustering.refusals.items():
        earlier, later = sorted((home[first], home[second]), key=position.__getitem__)
        # Two parts of a concat may have been kept apart before one of them came to read the other.
        if earlier is not later and not set(lowered.nests[first].writes).isdisjoint(lowered.nests[second].reads):
            passing[later].setdefault(position[earlier], reason)
        elif earlier is not later:
            borders[later].setdefault(position[earlier], reason)
    otherwise = "one needs a size that the other finds" if enabled else "fusion is off"
    return tuple(
        Group(
            tuple(lowered.nests[number] for number in cluster.members),
            frozenset(buffer for buffer in cluster.writes if buffer.role is Role.OUTPUT or len(users[buffer]) > 1),
            frozenset(b for b in cluster.writes if any(b in other.writes for other in users[b] - {cluster})),
            tuple(
                sorted(
                    ({position[c]: otherwise for c in cluster.upstream} | borders[cluster] | passing[cluster]).items()
                )
            ),
        )
        for cluster in ordered
    )


def as_one_group(lowered: Lowered) -> tuple[Group, ...]:
    """For the nests of a single op, none of them an invocation."""
    results = frozenset((*lowered.outputs, *lowered.updates))
    return (Group(lowered.nests, results, frozenset(), ()),) if lowered.nests else ()


def _join_phases(clustering: Clustering, home: dict[int, Cluster]) -> None:
    phases = dict.fromkeys(clustering.clusters, 1)

    def join(a: Cluster, b: Cluster) -> Cluster:
        group = joined(a, b, [])
        relink(group, a, b)
        phases[group] = phases[a] + phases[b]
        home.update(dict.fromkeys(group.members, group))
        return group

    first_writers: dict[Buffer, int] = {}
    for number, nest in enumerate(clustering.nests):
        a, b = home[first_writers.setdefault(nest.buffer, number)], home[number]
        multiplies = clustering.contractions(a) or clustering.contractions(b)
        if not (a is b or multiplies or has_detour(a, b) or has_detour(b, a)):
            join(a, b)
    for number in (cluster.members[0] for cluster in reversed(clustering.clusters)):
        source = home[number]
        for sink in sorted(source.downstream, key=lambda cluster: cluster.members[0]):
            if sink not in source.downstream or phases[source] + phases[sink] > _MOST_PHASES:
                continue
            if clustering.invokes(source) or clustering.invokes(sink):
                continue
            passed = max(typical(buffer.size) for buffer in source.writes if buffer in sink.reads)
            small = passed * _SMALL_SHARE <= max(clustering.work(source), clustering.work(sink), _SMALL_SHARE)
            # A matmul keeps its own kernel, and so does a table that several matmuls read.
            apart = clustering.contractions(source) or (clustering.contractions(sink) and len(source.downstream) > 1)
            if small and not apart and not has_detour(source, sink):
                source = join(source, sink)
