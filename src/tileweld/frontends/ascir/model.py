"""An AscGraph as plain data, checked. Sizes stay text, as their meaning depends on the build."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from ...ir.dtypes import DType
from ..text import BadText
from . import expressions
from .schema import Message

FIX = "Correct the graph, or dump it again."
NO_KEY, IMPL_GRAPH = -1, 1
GE_DTYPES = {
    **{0: DType.F32, 1: DType.F16, 27: DType.BF16, 11: DType.F64, 12: DType.BOOL},
    **{2: DType.I8, 6: DType.I16, 3: DType.I32, 9: DType.I64, 4: DType.U8, 7: DType.U16, 8: DType.U32, 10: DType.U64},
}


class AxisKind(IntEnum):
    ORIGINAL = 0
    BLOCK_OUTER = 1
    BLOCK_INNER = 2
    TILE_OUTER = 3
    TILE_INNER = 4
    MERGED = 5
    INVALID = 6


class Edge(NamedTuple):
    node: str
    output: int


@dataclass(frozen=True)
class AscAxis:
    name: str
    kind: AxisKind
    size: str
    align: str
    parents: tuple[int, ...]
    allows_tail: bool

    @property
    def is_inner(self) -> bool:
        return self.kind in (AxisKind.BLOCK_INNER, AxisKind.TILE_INNER)


@dataclass(frozen=True)
class AscView:
    dtype: int  # in GE's numbering
    axes: tuple[int, ...]
    repeats: tuple[str, ...]
    strides: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class AscNode:
    name: str
    op: str
    inputs: tuple[Edge | None, ...]
    outputs: tuple[AscView, ...]
    loops: tuple[int, ...]
    loop_axis: int
    attributes: Mapping[str, Any]  # numbers and texts

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}"


@dataclass(frozen=True, eq=False)
class AscGraph:
    name: str
    key: int
    scheduled: bool
    axes: tuple[AscAxis, ...]  # by id
    size_vars: tuple[str, ...]
    nodes: Mapping[str, AscNode]  # producers first
    inputs: Mapping[int, tuple[AscNode, ...]]  # by index, in order. Several nodes may stand for one tensor
    outputs: Mapping[int, tuple[AscNode, ...]]

    def readers(self, node: AscNode) -> list[AscNode]:
        return [other for other in self.nodes.values() if any(x and x.node == node.name for x in other.inputs)]


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Says where a bad expression stands."""
    try:
        yield
    except expressions.BadExpression as error:
        raise BadText(f"{place}: {error}") from None


def asc_graph(message: Message) -> AscGraph:
    attr = message.asc_graph_attr
    axes = tuple(_axis(position, axis) for position, axis in enumerate(attr.axis))
    nodes = by_name(_node(node, len(axes)) for node in message.asc_node)
    for node in nodes.values():
        for edge in filter(None, node.inputs):
            if edge.node not in nodes:
                raise BadText(f"{node}: src_node_name {edge.node!r} names no node. {FIX}")
            if not 0 <= edge.output < len(nodes[edge.node].outputs):
                raise BadText(f"{node}: src_out_index is {edge.output}, and {edge.node!r} has no such output. {FIX}")
    order = in_order({name: [edge.node for edge in node.inputs if edge] for name, node in nodes.items()})
    fed = [n for n in nodes.values() if n.op == "Data" or (n.op == "Scalar" and list(n.attributes) == ["index"])]
    return AscGraph(
        message.graph_name,
        attr.tiling_key,
        attr.type == IMPL_GRAPH or any(axis.parents for axis in axes),
        axes,
        tuple(attr.size_var),
        {name: nodes[name] for name in order},
        _numbered(fed),
        _numbered([node for node in nodes.values() if node.op == "Output"]),
    )


def by_name(items: Iterable[Any]) -> dict[str, Any]:
    found = {}
    for item in items:
        if not item.name or item.name in found:
            raise BadText(f"{f'Two nodes have the name {item.name!r}' if item.name else 'A node has no name'}. {FIX}")
        found[item.name] = item
    return found


def in_order(sources: Mapping[str, Sequence[str]]) -> list[str]:
    """Producers first."""
    try:
        return list(graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError as error:
        raise BadText(f"The node {error.args[1][0]!r} depends on its own result. {FIX}") from None


def attribute(value: Message) -> Any:
    """A number or a text. Other kinds stay messages."""
    held = getattr(value, value.WhichOneof("value") or "i")
    return held.decode(errors="replace") if isinstance(held, bytes) else held


def _axis(position: int, axis: Message) -> AscAxis:
    place = f"axis {axis.name!r}"
    parents = tuple(getattr(axis, "from"))
    if axis.id != position:
        raise BadText(f"{place}: its id is {axis.id}, but must be its place in the list, {position}. {FIX}")
    if not 0 <= axis.axis_type < AxisKind.INVALID:
        raise BadText(f"{place}: axis_type {axis.axis_type} is not one of 0 to 5. {FIX}")
    kind = AxisKind(axis.axis_type)
    fits = len(parents) >= 1 if kind is AxisKind.MERGED else len(parents) == (kind is not AxisKind.ORIGINAL)
    if not fits or not all(0 <= parent < position for parent in parents):
        raise BadText(f"{place}: `from` is {list(parents)}, which are not the earlier axes that it comes from. {FIX}")
    with blaming(place):
        expressions.parse(axis.size)
        expressions.parse(axis.align or "1")
    return AscAxis(axis.name, kind, axis.size, axis.align or "1", parents, axis.allow_unaligned_tail)


def _node(node: Message, axis_count: int) -> AscNode:
    attr, slots = node.attr, node.ir_def
    place = f"{attr.type} {attr.name!r}"
    for side in "input", "output":
        keys = [f"{side}_{part}" for part in ("names", "ir_type", "nums")]
        if len({len(getattr(slots, key)) for key in keys}) > 1:
            raise BadText(f"{place}: {', '.join(keys)} in ir_def differ in length. {FIX}")
    views = tuple(
        AscView(view.dtype, tuple(view.axis_ids), tuple(view.repeats), tuple(view.strides))
        for view in (output.attr for output in node.outputs)
    )
    for key, ids in ("sched.axis", attr.sched.axis), *(("axis_ids", view.axes) for view in views):
        if len(set(ids)) < len(ids) or not all(0 <= number < axis_count for number in ids):
            raise BadText(f"{place}: {key} is {list(ids)}, and the graph has {axis_count} axes to name once. {FIX}")
    attributes = {key: attribute(value) for key, value in attr.ir_attr_def.attr.items()}
    with blaming(place):
        for view in views:
            if not len(view.axes) == len(view.repeats) == len(view.strides):
                raise BadText(f"{place}: axis_ids, repeats and strides differ in length. {FIX}")
            for text in *view.repeats, *view.strides, str(attributes.get("offset", 0)):
                expressions.parse(text)
    inputs = tuple(Edge(x.src_node_name, x.src_out_index) if x.src_node_name else None for x in node.input_src)
    return AscNode(attr.name, attr.type, inputs, views, tuple(attr.sched.axis), attr.sched.loop_axis, attributes)


def _numbered(nodes: Sequence[AscNode]) -> dict[int, tuple[AscNode, ...]]:
    """A node without an index takes the lowest that is free."""
    given = {node: node.attributes["index"] for node in nodes if "index" in node.attributes}
    free = (number for number in itertools.count() if number not in given.values())
    found: dict[int, tuple[AscNode, ...]] = {}
    for node in nodes:
        index = given[node] if node in given else next(free)
        if not isinstance(index, int) or index < 0:
            raise BadText(f"{node}: its index is {index!r}, but must be a whole number from 0. {FIX}")
        found[index] = (*found.get(index, ()), node)
    return dict(sorted(found.items()))
