"""Gathers nests into clusters. A cluster runs tile by tile, over axes that all of its nests share.

Nests join greedily, producers first. Every refusal is kept with its reason.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import TypeAlias

from ..ir.graph import Call
from ..ir.nests import Nest, typical, volume
from ..ir.order import needs_first
from ..ir.sizes import Axis, Size, Symbol, interval, leaves, stride, terms_of
from ..ir.target import Target
from ..ir.values import Buffer, Role
from .digits import within_tile

Shared: TypeAlias = dict[int, Axis]  # one axis of a cluster: what each nest, by its number, calls it

DETOUR = "another kernel has to run after one and before the other"
LONG = 8192  # elements; from here on, one row is worth dividing among cores
_MOST_NESTS, _MOST_VALUES = 96, 1500  # in a cluster; the time of a C compiler grows faster than a function
_WORTHWHILE_SHARE = 8  # a cluster gives up an axis only to save traffic of at least 1/8 of its own size
_SIBLINGS_TRIED = 4
_SMALL_WINDOW, _FEWEST_BANDS = 64, 4
_STACK_GAIN, _FEWEST_STACKED_ROWS = 2, 48


@dataclass(eq=False)
class Cluster:
    members: list[int]  # nest numbers, in order
    outer: list[Shared]
    writes: dict[Buffer, list[tuple[int, Size]]]
    reads: dict[Buffer, list[tuple[int, Size]]]
    upstream: set[Cluster] = field(default_factory=set)
    downstream: set[Cluster] = field(default_factory=set)

    def accesses(self, buffer: Buffer) -> list[tuple[int, Size]]:
        return self.writes.get(buffer, []) + self.reads.get(buffer, [])


@dataclass(frozen=True)
class _Gain:
    """What speaks for a join."""

    elements: int  # that no longer go through memory
    expands: bool  # the producer's result is larger than its input, as windows are
    reduces: bool  # a row is reduced and read again, which pays even if only the outer cache holds it
    banded: bool  # a window reads across rows, and the tiles are bands of them


def extent(shared: Shared) -> Size:
    return next(iter(shared.values())).extent


def is_long(axes: Iterable[Shared]) -> bool:
    return interval(volume(next(iter(shared.values())) for shared in axes))[1] >= LONG


def common_stride(accesses: Sequence[tuple[int, Size]], shared: Shared) -> Size | None:
    """The axis's stride, if all the accesses agree on one that is not 0."""
    steps = {stride(offset, shared[number]) for number, offset in accesses}
    return (steps.pop() or None) if len(steps) == 1 else None


def local_offsets(buffer: Buffer, cluster: Cluster, outer: list[Shared]) -> Sequence[tuple[Size, Size]] | None:
    """`within_tile` for each of the cluster's accesses to the buffer, writes first."""
    accesses = cluster.accesses(buffer)
    tiled = {number: tuple([shared[number] for shared in outer]) for number in dict(accesses)}
    return _local_offsets(buffer.size, *[(offset, tiled[number]) for number, offset in accesses])


@lru_cache(maxsize=1 << 12)
def _local_offsets(size: Size, *accesses: tuple[Size, tuple[Axis, ...]]) -> tuple[tuple[Size, Size], ...] | None:
    """Each access is an offset, and what its nest calls the tiled axes. They all have to agree on the strides."""
    steps, *others = {_strides(*access) for access in accesses}
    if others or steps is None:
        return None
    found = []
    for offset, axes in accesses:
        if (local := within_tile(size, offset, tuple(zip(axes, steps, strict=True)))) is None:
            return None
        found.append(local)
    return tuple(found)


@lru_cache(maxsize=1 << 14)
def _strides(offset: Size, axes: tuple[Axis, ...]) -> tuple[Size, ...] | None:
    """None unless each is even, and not 0."""
    steps = tuple([step for axis in axes if (step := stride(offset, axis))])
    return steps if len(steps) == len(axes) else None


def upstream_first(clusters: Iterable[Cluster]) -> list[Cluster]:
    def in_order(some: Iterable[Cluster]) -> list[Cluster]:
        return sorted(some, key=lambda cluster: cluster.members[0])

    return needs_first(in_order(clusters), lambda cluster: in_order(cluster.upstream))


def has_detour(source: Cluster, sink: Cluster) -> bool:
    """Whether a third cluster has to run after the source and before the sink."""
    seen, stack = {sink}, list(source.downstream - {sink})
    while stack:
        cluster = stack.pop()
        if sink in cluster.downstream:
            return True
        stack.extend(cluster.downstream - seen)
        seen |= cluster.downstream
    return False


def joined(a: Cluster, b: Cluster, outer: list[Shared]) -> Cluster:
    """A new cluster. Its neighbours do not know of it until `relink`."""
    writes = a.writes | {buffer: a.writes.get(buffer, []) + found for buffer, found in b.writes.items()}
    reads = a.reads | {buffer: a.reads.get(buffer, []) + found for buffer, found in b.reads.items()}
    upstream, downstream = (a.upstream | b.upstream) - {a, b}, (a.downstream | b.downstream) - {a, b}
    return Cluster(sorted(a.members + b.members), outer, writes, reads, upstream, downstream)


def relink(new: Cluster, *old: Cluster) -> None:
    for neighbours in (*(c.downstream for c in new.upstream), *(c.upstream for c in new.downstream)):
        neighbours.difference_update(old)
        neighbours.add(new)


class Clustering:
    """With `keep_long_axes`, no cluster gives up a long axis, so each can be divided among any number of cores."""

    def __init__(self, nests: Sequence[Nest], target: Target, merge: bool = True, keep_long_axes: bool = False):
        self.nests, self.target, self.keep_long_axes = nests, target, keep_long_axes
        self.refusals: dict[tuple[int, int], str] = {}  # between the clusters of two nests
        self.weighed_long_axes = False  # if it never did, `keep_long_axes` would change nothing
        self._work = list(map(_elements, nests))
        self._lengths = [len(nest.values) for nest in nests]
        self._windows = {number for number, nest in enumerate(nests) if _is_window(nest)}
        self._reductions = {number for number, nest in enumerate(nests) if nest.reduced and not nest.is_contraction}
        self._contractions = {number for number, nest in enumerate(nests) if nest.is_contraction}
        self.home: dict[int, Cluster] = {}
        writers: dict[Buffer, list[int]] = defaultdict(list)
        users: dict[Buffer, list[int]] = defaultdict(list)
        binders: dict[Symbol, int] = {}
        for number, nest in enumerate(nests):
            cluster = self.home[number] = self._alone(number)
            producers = [writer for buffer in cluster.reads for writer in writers[buffer]]
            sized_by = binders.keys() & nest.symbols if binders and not nest.invocation else binders
            cluster.upstream = {self.home[writer] for writer in (*producers, *map(binders.__getitem__, sized_by))}
            relink(cluster)
            for buffer in nest.writes:
                writers[buffer].append(number)
            if nest.invocation:
                node = nest.invocation.node
                binders |= dict.fromkeys(node.binds if isinstance(node, Call) else (), number)
                continue
            touched = dict.fromkeys([nest.buffer, *_large_reads(nest)])
            siblings = [user for buffer in touched for user in reversed(users[buffer][-_SIBLINGS_TRIED:])]
            producers.sort(key=lambda n: (not self.contractions(self.home[n]), -self.work(self.home[n]), -n))
            tried = set()
            for other in producers + siblings if merge else ():
                if (pair := (self.home[other], self.home[number])) not in tried and pair[0] is not pair[1]:
                    tried.add(pair)
                    self._try(other, number)
            for buffer in touched:
                users[buffer].append(number)
        self.clusters = upstream_first(set(self.home.values()))

    def _alone(self, number: int) -> Cluster:
        nest = self.nests[number]
        if nest.invocation:
            whole: list[tuple[int, Size]] = [(number, 0)]
            return Cluster([number], [], dict.fromkeys(nest.writes, whole), dict.fromkeys(nest.reads, whole))
        reads: dict[Buffer, list[tuple[int, Size]]] = {}
        for load in nest.loads:
            reads.setdefault(load.buffer, []).append((number, load.offset))
        axes = nest.axes if nest.is_contraction else nest.axes + nest.reduced
        return Cluster([number], [{number: axis} for axis in axes], {nest.buffer: [(number, nest.offset)]}, reads)

    def contractions(self, cluster: Cluster) -> list[int]:
        return sorted(self._contractions.intersection(cluster.members))

    def invokes(self, cluster: Cluster) -> bool:
        return self.nests[cluster.members[0]].invocation is not None

    def work(self, cluster: Cluster) -> int:
        """About how many elements its largest nest visits."""
        return max(map(self._work.__getitem__, cluster.members))

    def reducers(self, shared: Shared) -> list[int]:
        return [number for number, axis in shared.items() if axis in self.nests[number].reduced]

    def _try(self, first: int, second: int) -> None:
        a, b = self.home[first], self.home[second]
        result = self._merged(a, b)
        if isinstance(result, str):
            self.refusals[first, second] = result
        else:
            relink(result, a, b)
            self.home |= dict.fromkeys(result.members, result)

    def _merged(self, a: Cluster, b: Cluster) -> Cluster | str:
        """The two as one cluster, or the reason against it."""
        members = a.members + b.members
        if self.invokes(a):
            return "that is not a fused kernel, and its results go through memory"
        if len(members) > _MOST_NESTS or sum(map(self._lengths.__getitem__, members)) > _MOST_VALUES:
            return "together they would be too long to compile quickly"
        if has_detour(a, b) or has_detour(b, a):
            return DETOUR
        passed = [buffer for x, y in ((a, b), (b, a)) for buffer in x.writes if buffer in y.reads]
        common = [buffer for buffer in a.reads | a.writes if buffer in b.reads or buffer in b.writes]
        if not passed and bool(self.contractions(a)) != bool(self.contractions(b)):
            return "they only read the same tensor, and one is bound by arithmetic"
        if not passed and self.contractions(a) and self.target.register_elements:
            return "they only read the same tensor, and their sums would crowd each other out of the registers"
        saving = {
            x: min(max([_footprint(offset) for _, offset in side.accesses(x)]) for side in (a, b)) for x in common
        }
        pairs = self._pairs(a, b, passed, max(common, key=saving.__getitem__))
        cluster = joined(a, b, [])
        inside = cluster.writes.keys() & cluster.reads.keys()

        def legal(chosen: list[tuple[Shared, Shared]]) -> bool:
            outer = [p | q for p, q in chosen]
            # What was legal on one side stays so, unless the tiles change or the other side touches it.
            changed = [side.writes for side in (a, b) if len(side.outer) != len(outer)]
            unsettled = inside.intersection(chain(common, *changed))
            return all(local_offsets(buffer, cluster, outer) is not None for buffer in unsettled)

        if not legal(pairs):
            pairs = [pair for pair in pairs if legal([pair])]
            pairs = pairs if legal(pairs) else []
        if self._windows.intersection(b.members):
            pairs = self._without_columns(a, pairs)
        if not pairs and (self.contractions(cluster) or is_long(a.outer) or is_long(b.outer)):
            return "they share no axis to tile over: one needs the whole of the other's result, or reads it shifted"
        tiles = math.prod(math.gcd(*terms_of(extent(p)).values()) for p, _ in pairs)  # at least, unless there are none
        banded = not self._windows.isdisjoint(members) and tiles >= _FEWEST_BANDS
        reduces = bool(self._reductions.intersection(members) - self._windows)
        for side, kept in (a, [p for p, _ in pairs]), (b, [q for _, q in pairs]):
            lost = [shared for shared in side.outer if shared not in kept]
            # Parts of a concat gain from sharing a tile only if they are narrow enough to share cache lines.
            if not passed and all(buffer in a.writes for buffer in common) and is_long(lost):
                return "they fill different parts of one tensor"
            if not lost:
                continue
            gain = _Gain(max(saving.values()), side is b and self._expands(a), reduces, banded)
            if reason := self._why_not_lose(side, lost, gain):
                return reason
        cluster.outer = [p | q for p, q in pairs]
        if len({self._tiled_columns(cluster, number) for number in self.contractions(cluster)}) > 1:
            return "their matmuls would have to be tiled along different columns"
        return cluster

    def _without_columns(self, a: Cluster, pairs: list[tuple[Shared, Shared]]) -> list[tuple[Shared, Shared]]:
        """A matmul whose tile is a whole band of rows has to have all their columns too."""
        lost = [shared for shared in a.outer if all(shared is not p for p, _ in pairs)]
        if typical(volume(next(iter(shared.values())) for shared in lost)) <= _SMALL_WINDOW:
            return pairs
        products = self.contractions(a)
        return [(p, q) for p, q in pairs if not any(p[number] in self.nests[number].columns for number in products)]

    def _expands(self, cluster: Cluster) -> bool:
        nest = self.nests[cluster.members[-1]]
        reads = sum(typical(buffer.size) for buffer in cluster.reads)
        return not self.contractions(cluster) and 2 * typical(nest.buffer.size) > 3 * reads

    def _tiled_columns(self, cluster: Cluster, number: int) -> tuple[int, ...]:
        tiled = [shared[number] for shared in cluster.outer]
        return tuple(tiled.index(column) for column in self.nests[number].columns if column in tiled)

    def _pairs(self, a: Cluster, b: Cluster, passed: list[Buffer], largest: Buffer) -> list[tuple[Shared, Shared]]:
        """Axes of the two that step through the buffers between them in the same way."""
        with_contraction = self.contractions(a) or self.contractions(b)

        def signatures(side: Cluster) -> list[tuple[Shared, tuple[Size | None, ...]]]:
            usable = [shared for shared in side.outer if not (with_contraction and self.reducers(shared))]
            links = [side.accesses(buffer) for buffer in passed or [largest]]
            return [(s, (extent(s), *(common_stride(accesses, s) for accesses in links))) for s in usable]

        pairs, unused = [], signatures(b)
        for shared, signature in signatures(a):
            match = next((entry for entry in unused if entry[1] == signature), None)
            if match and not (passed and None in signature):
                unused.remove(match)
                pairs.append((shared, match[0]))
        return pairs

    def _keeps_long_axes(self) -> bool:
        self.weighed_long_axes = True
        return self.keep_long_axes

    def _why_not_lose(self, side: Cluster, lost: list[Shared], gain: _Gain) -> str | None:
        """A lost axis is no longer tiled: each tile holds the whole of it."""
        if is_long(lost) and not self.contractions(side) and self._keeps_long_axes():
            return "a long axis could no longer be divided among cores"
        for number in self.contractions(side):
            nest = self.nests[number]
            whole = set(nest.axes) - {shared[number] for shared in side.outer if shared not in lost}
            if self.target.register_elements:  # a short depth can be held while a loop takes the columns
                least_side = min(interval(volume(axes))[1] for axes in (nest.columns, nest.reduced))
                if whole != set(nest.columns) or (least_side > self.target.widest_tile and not gain.expands):
                    return "registers would not hold whole rows of the matmul's result, or of its first operand"
                if gain.expands:
                    continue
            if self.target.matrix_cores and whole != set(nest.columns):
                return "the matmul's tiles would have to span more than whole rows of its result"
            if is_stack(nest, whole) and len(self.contractions(side)) == 1:
                return _why_not_stack(nest, whole)
            fits = 4 * interval(volume(whole))[1] <= self.target.fast_memory_bytes
            in_bands = whole > set(nest.columns) and gain.banded and fits and not self._keeps_long_axes()
            if whole != set(nest.columns) and not in_bands:
                return "the matmul's tiles would have to span more than whole rows of its result"
            weights = nest.operands[1]
            size = typical(volume(nest.columns + nest.reduced)) * weights.dtype.bytes
            large = weights.buffer.role is Role.PANELS and size > self.target.fast_memory_bytes // 2
            if large and (not gain.expands or self._keeps_long_axes()):
                return f"each tile of rows would read all {size} bytes of the matmul's weights; tiles of columns do not"
        kept = [shared for shared in lost if not self.reducers(shared)]
        if kept and gain.elements * _WORTHWHILE_SHARE < self.work(side):
            return "too little passes between them to be worth giving up a tiled axis"
        least = 4 * typical(volume(next(iter(shared.values())) for shared in kept))
        if least > self.target.fast_memory_bytes and not gain.reduces:
            return f"the smallest tile would take about {least} bytes, more than the cache holds"
        return None


def _why_not_stack(nest: Nest, whole: set[Axis]) -> str | None:
    """A tile that has all the columns reads all the weights, and is worth it only for large operands."""
    # A size that is a symbol of its own is likely to be a batch of one.
    rows = typical(volume(a for a in set(nest.axes) - {*whole, *nest.columns} if not isinstance(a.extent, Symbol)))
    depth, columns = typical(volume(nest.reduced)), typical(volume(nest.columns))
    heavy = whole.issuperset(nest.columns) and rows * (depth + columns) < _STACK_GAIN * depth * columns
    if heavy or rows < _FEWEST_STACKED_ROWS:
        return "there are too few rows for each tile to go through a whole stack of weights"
    return None


def is_stack(nest: Nest, whole: set[Axis]) -> bool:
    """Whether these axes of a contraction take in a few constant matrices, each with an operand of its own."""
    weights = nest.operands[1]
    several = not whole.issubset(nest.columns) and interval(volume(whole - set(nest.columns)))[1] <= _SMALL_WINDOW
    return several and weights.buffer.role is Role.PANELS and whole <= weights.axes


def _large_reads(nest: Nest) -> list[Buffer]:
    least = 0 if nest.is_contraction else typical(volume(nest.axes + nest.reduced))
    return [load.buffer for load in nest.loads if _footprint(load.offset) * _WORTHWHILE_SHARE >= least]


def _is_window(nest: Nest) -> bool:
    return len(nest.reduced) > 1 and interval(volume(nest.reduced))[1] <= _SMALL_WINDOW


def _elements(nest: Nest) -> int:
    """A matmul and a small window read each element many times, but from the cache."""
    return typical(volume(nest.axes if nest.is_contraction or _is_window(nest) else nest.axes + nest.reduced))


@lru_cache(maxsize=1 << 12)
def _footprint(offset: Size) -> int:
    """About how many elements an access touches."""
    return typical(volume(var for var in leaves(offset) if isinstance(var, Axis)))
