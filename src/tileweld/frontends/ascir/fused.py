"""A compute graph as plain data, checked: AscGraphs that feed each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ...errors import UnsupportedError
from ...ir.dtypes import DType
from ..text import BadText
from . import expressions, texts
from .model import FIX, NO_KEY, AscGraph, Edge, asc_graph, attribute, blaming, by_name, in_order
from .schema import Message

Dims: TypeAlias = tuple[str | None, ...]  # expressions; None is a size that is not known

FUSED_TYPES = ("AscGraph", "AscBackend")
_CONTROL = -1
# A descriptor's numbering, which is not GE's.
_SHORT_NAMES = ("f32", "f16", "i8", "u8", "i16", "u16", "i32", "i64", "u32", "u64", "bool", "f64")
_DTYPES = dict(enumerate(map(DType, _SHORT_NAMES), 1)) | {27: DType.BF16}


@dataclass(frozen=True)
class Call:
    name: str
    graph: AscGraph
    inputs: Mapping[int, Edge]  # by the index of the graph's Data
    output_shapes: Mapping[int, Dims] = field(default_factory=dict)  # where they are declared


@dataclass(frozen=True)
class Fused:
    name: str
    inputs: Mapping[str, Dims | None]  # in order, with the shapes that are declared
    calls: tuple[Call, ...]  # producers first
    outputs: tuple[tuple[str, Edge], ...]
    sources: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # the input and the axis of a size var
    checks: tuple[str, ...] = ()  # conditions on the size vars
    cases: tuple[tuple[int, AscGraph], ...] = ()  # by tiling key, the ways to schedule the only call
    others: tuple[str, ...] = ()  # ops of other types
    dtypes: Mapping[str, DType] = field(default_factory=dict)  # of the inputs, where they are declared


def alone(graphs: Sequence[AscGraph]) -> Fused:
    """The graphs are the tiling cases of one computation."""
    if not graphs:
        raise BadText("The list of graphs is empty. Give at least one.")
    keyed = [graph for graph in graphs if graph.key > NO_KEY]
    if 0 < len(keyed) < len(graphs):
        bare = next(graph for graph in graphs if graph not in keyed)
        raise BadText(
            f"The graph {keyed[0].name!r} has the tiling_key {keyed[0].key}, and {bare.name!r} has none. "
            "Give every graph a key, or none."
        )
    cases = tuple((graph.key if keyed else number, graph) for number, graph in enumerate(graphs))
    first = graphs[0]
    edges = {index: Edge(nodes[0].name, 0) for index, nodes in first.inputs.items()}
    outputs = tuple((nodes[0].name, Edge("", index)) for index, nodes in first.outputs.items())
    fused = Fused(first.name, dict.fromkeys(edge.node for edge in edges.values()), (Call("", first, edges),), outputs)
    return replace(fused, cases=cases) if len(graphs) > 1 or first.scheduled or first.key > 0 else fused


def compute_graph(message: Message) -> Fused:
    ops = by_name(message.op)
    edges = {name: _edges(op.input, ops, f"op {name!r}") for name, op in ops.items()}
    order = in_order({name: [edge.node for edge in found.values()] for name, found in edges.items()})
    calls = tuple(_call(ops[name], edges[name]) for name in order if ops[name].type in FUSED_TYPES)

    listed = [edge.node for edge in _edges(message.input, ops, "input").values()]
    data = sorted(
        (op for op in ops.values() if op.type == "Data"),
        key=lambda op: (_index(op), listed.index(op.name) if op.name in listed else len(listed)),
    )
    inputs = {op.name: _input_shape(op, ops, edges) for op in data}
    ends = sorted((op for op in ops.values() if op.type in ("NetOutput", "Output")), key=_index)
    outputs = [
        (op.name if op.type == "Output" else f"{edge.node}:{edge.output}", edge)
        for op in ends
        for edge in edges[op.name].values()
    ] or [(f"{edge.node}:{edge.output}", edge) for edge in _edges(message.output, ops, "output").values()]

    made = {call.name: call.graph.outputs for call in calls} | {name: {0: ()} for name in inputs}
    for edge in *(edge for call in calls for edge in call.inputs.values()), *(edge for _, edge in outputs):
        if edge.node in made and edge.output not in made[edge.node]:
            raise BadText(f"input '{edge.node}:{edge.output}': {edge.node!r} has no such output. {FIX}")
    environments = [group.shape_env_attr_group for group in message.attr_groups.attr_group_def]
    sources = {n: (x.input_data_idx, x.dim_idx) for env in environments for n, x in env.symbol_to_source.items()}
    checks = tuple(x.expr for env in environments for x in (*env.symbol_check_infos, *env.symbol_assert_infos))
    with blaming("shape_env_attr_group"):
        for check in checks:
            expressions.parse(check)
    others = tuple(f"{op.type} {name!r}" for name, op in ops.items() if name not in made and op not in ends)
    cases = alone([calls[0].graph]).cases if len(calls) == 1 else ()
    dtypes = {op.name: _DTYPES[desc.dtype] for op in data for desc in op.output_desc if desc.dtype in _DTYPES}
    sources = dict(sorted(sources.items()))
    return Fused(message.name, inputs, calls, tuple(outputs), sources, checks, cases, others, dtypes)


def require_supported(fused: Fused) -> None:
    if fused.others:
        raise UnsupportedError(f"{fused.others[0]}: a compute graph may hold only Data, AscGraph and NetOutput ops.")
    if not fused.outputs:
        raise BadText(f"The graph {fused.name!r} has no outputs. Add an Output node, or a NetOutput op.")
    if len(fused.calls) > 1 and (call := next((call for call in fused.calls if call.graph.scheduled), None)):
        raise UnsupportedError(f"op {call.name!r} is scheduled already, so it cannot fuse. Compile its graph alone.")


def _index(op: Message) -> int:
    return int(op.attr["index"].i) if "index" in op.attr else 2**63


def _edges(texts: Sequence[str], ops: Mapping[str, Message], place: str) -> dict[int, Edge]:
    edges = {}
    for position, text in enumerate(texts):
        name, _, number = text.rpartition(":")
        if text and (name not in ops or not (number.isdecimal() or number == str(_CONTROL)) or len(number) > 9):
            raise BadText(f"{place}: {text!r} is not the name of an op, a colon and an output's number. {FIX}")
        if text and int(number) != _CONTROL:
            edges[position] = Edge(name, int(number))
    return edges


def _call(op: Message, edges: Mapping[int, Edge]) -> Call:
    text = attribute(op.attr["ascgraph"]) if "ascgraph" in op.attr else None
    if not isinstance(text, str):
        raise BadText(f"op {op.name!r} has no string attribute `ascgraph`. {FIX}")
    try:
        graph = asc_graph(texts.read_asc_graph(text, "its attribute `ascgraph`"))
    except BadText as error:
        raise BadText(f"op {op.name!r}: {error}") from None
    for index, nodes in graph.inputs.items():
        if index not in edges:
            raise BadText(f"op {op.name!r}: input {index}, which {nodes[0]} reads, is not connected. {FIX}")
    shapes = {index: dims for index, desc in enumerate(op.output_desc) if (dims := _dims(desc, op.name))}
    return Call(op.name, graph, edges, shapes)


def _input_shape(data: Message, ops: Mapping[str, Message], edges: Mapping[str, Mapping[int, Edge]]) -> Dims | None:
    """A Data op's own shape may be empty. Its consumers then say what it is."""
    found = [_dims(desc, data.name) for desc in data.output_desc]
    for name, op in ops.items():
        readers = [position for position, edge in edges[name].items() if edge.node == data.name]
        found += [_dims(op.input_desc[position], name) for position in readers if position < len(op.input_desc)]
    return min(filter(None, found), key=lambda dims: dims.count(None), default=None)


def _dims(descriptor: Message, op: str) -> Dims:
    for group in descriptor.attr_groups.attr_group_def:
        if symbolic := tuple(group.tensor_attr_group.origin_symbol_shape):
            with blaming(f"op {op!r}: origin_symbol_shape"):
                for text in symbolic:
                    expressions.parse(text)
            return symbolic
    dims = list(descriptor.shape.dim)
    return () if dims == [-2] else tuple(str(size) if size >= 0 else None for size in dims)
