"""Makes a cluster into a draft of a phase: one set of names for its tiled axes, and scratch for what stays inside.

In a draft, the offset and the size of a scratch buffer leave out the tiled axes. `layout` puts them back.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ..ir import values
from ..ir.nests import Nest, typical, volume
from ..ir.sizes import Axis, Parameter, Size, Symbol, parameters, round_up, stride, substitute, symbols
from ..ir.values import Buffer, Checked, Role, Value
from ..passes.clusters import Cluster, Shared, extent, local_offsets

_ROW_MULTIPLE = 16  # elements; the widest vector

_Place: TypeAlias = tuple[Buffer, Size]


@dataclass(frozen=True)
class Draft:
    nests: tuple[Nest, ...]
    outer: tuple[Axis, ...]  # tiled, and in every nest; the slowest first
    whole_rows: bool = False  # it is not to run in steps

    @property
    def contractions(self) -> list[Nest]:
        return [nest for nest in self.nests if nest.is_contraction]

    def inner(self, nest: Nest) -> list[Axis]:
        return [axis for axis in nest.axes + nest.reduced if axis not in self.outer]


@dataclass(frozen=True)
class Bindings:
    """What a canonical draft's names stand for."""

    sizes: dict[Symbol, Parameter]
    buffers: dict[Buffer, Buffer]
    faults: tuple[int, ...]


def draft(
    nests: Sequence[Nest],
    cluster: Cluster,
    outer: list[Shared],
    visible: Collection[Buffer],
    co_written: Collection[Buffer],
    keep_order: bool = False,
) -> Draft:
    """Something outside the cluster uses the buffers in `visible`, and writes parts of those in `co_written`."""
    if not keep_order:
        outer = sorted(outer, key=lambda shared: _order(nests, cluster, shared), reverse=True)
    local: dict[int, dict[_Place, _Place]] = {number: {} for number in cluster.members}
    for buffer, writes in cluster.writes.items():
        needed = buffer in cluster.reads or nests[writes[0][0]].is_contraction
        if needed and buffer not in co_written and (found := local_offsets(buffer, cluster, outer)):
            writer = nests[writes[0][0]]
            tiled = [shared[writes[0][0]] for shared in outer]
            if writer.is_contraction and writer.columns[0] not in tiled:
                found = [_with_padded_rows(*pair, volume(writer.columns)) for pair in found]
            scratch = Buffer(f"{buffer.name}_", buffer.dtype, found[0][1], Role.SCRATCH)
            for (number, offset), (inner, _) in zip(cluster.accesses(buffer), found, strict=True):
                local[number][buffer, offset] = scratch, inner
    axes = tuple(Axis(f"o{position}", extent(shared)) for position, shared in enumerate(outer))
    result = []
    for number in cluster.members:
        names = {shared[number]: axis for shared, axis in zip(outer, axes, strict=True)}
        result += _localised(nests[number], names, local[number], visible)
    return Draft(tuple(result), axes)


def _with_padded_rows(offset: Size, size: Size, width: Size) -> tuple[Size, Size]:
    """The matrix unit writes whole vectors. `layout` pads the last row, which is usually the only one."""
    if size == width:
        return offset, size
    padding = round_up(width, _ROW_MULTIPLE) - width
    return offset + offset // width * padding, size + size // width * padding


def _order(nests: Sequence[Nest], cluster: Cluster, shared: Shared) -> tuple[int, ...]:
    """Larger for an axis that should vary more slowly: a matmul's batch, rows and columns; else by stride."""
    role = 0
    if (number := next((n for n in cluster.members if nests[n].is_contraction), None)) is not None:
        axis = shared[number]
        role = 0 if axis in nests[number].columns else 2 if axis in nests[number].operands[1].axes else 1

    def least(accesses: dict[Buffer, list[tuple[int, Size]]]) -> int:
        steps = (stride(offset, shared[n]) for found in accesses.values() for n, offset in found)
        return min((abs(typical(step)) for step in steps if step), default=0)

    largest = max((buffer for buffer in cluster.reads | cluster.writes), key=lambda buffer: typical(buffer.size))
    results = {
        buffer: found for buffer, found in cluster.writes.items() if typical(buffer.size) * 2 > typical(largest.size)
    }
    return role, least(results) or least({largest: cluster.accesses(largest)})


def _localised(
    nest: Nest, names: dict[Axis, Axis], local: dict[_Place, _Place], visible: Collection[Buffer]
) -> list[Nest]:
    new = nest.substitute(names, lambda buffer, offset: local.get((buffer, offset), (buffer, offset)))
    if nest.buffer in visible and (found := local.get((nest.buffer, nest.offset))):
        return [new, Nest(nest.buffer, nest.offset, values.widened(values.load(*found)), nest.axes).substitute(names)]
    return [new]


def canonical(original: Draft, passes_named_sizes: bool) -> tuple[Draft, Bindings]:
    """With names that depend on nothing but its structure, so that equal drafts compare equal.

    A phase that is given the values of named sizes takes each as a symbol of its own.
    """
    nests = original.nests
    used = dict.fromkeys(b for nest in nests for b in (*(load.buffer for load in nest.loads), nest.buffer))
    expressions = [*original.outer, *(e for s in nests for e in (*s.axes, *s.reduced, *s.indices))]
    expressions += (buffer.size for buffer in used)
    found = dict.fromkeys(
        s for e in dict.fromkeys(expressions) for s in (parameters if passes_named_sizes else symbols)(e)
    )
    sizes = {old: Symbol(f"s{position}", old.low, old.high) for position, old in enumerate(found)}
    renamed: dict[Any, Size] = {old: new for old, new in sizes.items() if old != new}
    written = {nest.buffer for nest in nests}
    buffers: dict[Buffer, Buffer] = {}
    counts: Counter[Role] = Counter()
    for old in used:
        role = old.role if old.role in (Role.SCRATCH, Role.PANELS) else Role.OUTPUT if old in written else Role.INPUT
        prefix = {Role.SCRATCH: "tmp", Role.PANELS: "panels", Role.OUTPUT: "out", Role.INPUT: "in"}[role]
        buffers[old] = Buffer(f"{prefix}{counts[role]}", old.dtype, substitute(old.size, renamed), role)
        counts[role] += 1
    faults = list(dict.fromkeys(v.fault for nest in nests for v in nest.values if isinstance(v, Checked)))

    def renumbered(value: Value) -> Value:
        return values.remake(value, fault=faults.index(value.fault)) if isinstance(value, Checked) else value

    if faults:
        nests = tuple(replace(nest, value=values.rewrite([nest.value], renumbered)[0]) for nest in nests)
    result = Draft(
        tuple(nest.substitute(renamed, lambda buffer, offset: (buffers[buffer], offset)) for nest in nests),
        tuple(Axis(axis.name, substitute(axis.extent, renamed)) for axis in original.outer),
        original.whole_rows,
    )
    passed = {new: old for old, new in buffers.items() if new.role is not Role.SCRATCH}
    return result, Bindings({new: old for old, new in sizes.items()}, passed, tuple(faults))
