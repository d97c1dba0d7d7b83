"""Graphs in memory: built by hand, or read from text."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping, Sequence

from ..frontends.ascir import schema, texts
from ..frontends.ascir.fused import Fused, alone, compute_graph
from ..frontends.ascir.model import NO_KEY, AscGraph, asc_graph
from ..frontends.ascir.schema import Message
from ..frontends.text import BadText
from .nodes import Container, Operator
from .sizes import Axis, SizeExpr, size_var
from .writing import add_nodes, inferred_dtypes, producers_first


def _name(name: object, of: str) -> str:
    if not isinstance(name, str) or not name.isprintable():
        raise BadText(f"The name of {of} must be one line of text, not {name!r}.")
    return name


class HintGraph(Container, texts.Serialisable):
    """An AscGraph: ops inside one loop nest. `tileweld.compile` takes it as a model."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._base = schema.new("AscGraphDef")  # all but the nodes that were built by hand
        self._base.asc_graph_attr.tiling_key = NO_KEY
        self._ids: dict[Axis, int] = {}
        self.set_name(name)

    def get_name(self) -> str:
        return str(self._base.graph_name)

    def set_name(self, name: str) -> None:
        self._base.graph_name = _name(name, "a graph")

    def create_size(self, name: str) -> SizeExpr:
        """A size var. Its value comes from the shapes of the inputs."""
        size, known = size_var(name), self._base.asc_graph_attr.size_var
        known.extend([name] * (name not in known))
        return size

    def create_axis(self, name: str, size: SizeExpr | int) -> Axis:
        axes = self._base.asc_graph_attr.axis
        axis = Axis(len(axes), _name(name, "an axis"), SizeExpr(size))
        axes.add(id=axis.id, name=name, size=str(axis.size), align="1", allow_unaligned_tail=True)
        self._ids[axis] = axis.id
        return axis

    def set_axis_map(self, map: Mapping[Axis, Sequence[Axis]]) -> None:
        """Says that each of the listed axes is the same loop as its key."""
        groups = map.items() if isinstance(map, Mapping) else [(None, None)]
        for axis, others in groups:
            if not isinstance(others, list | tuple) or not all(
                isinstance(x, Axis) and x in self._ids for x in (axis, *others)
            ):
                raise BadText("set_axis_map takes a dict from this graph's axes to lists of them.")
            self._ids |= {other: self._ids[axis] for other in others}

    def infer_dtypes(self) -> None:
        """Sets each dtype that is unset. Writing and compiling infer them anyway."""
        for output, dtype in inferred_dtypes(self._nodes).items():
            output.dtype = dtype

    def get_input_num(self) -> int:
        return len(self._model().inputs)

    def get_output_num(self) -> int:
        return len(self._model().outputs)

    def serialize(self) -> str:
        """As `asc_graph` text."""
        return texts.write(self._message())

    def __repr__(self) -> str:
        return f"<HintGraph {self.get_name()!r}>"

    def _message(self) -> Message:
        message = copy.deepcopy(self._base)
        add_nodes(message, self._nodes, self._ids)
        return message

    def _model(self) -> AscGraph:
        return asc_graph(self._message())


class HintComputeGraph(texts.Serialisable):
    """A graph whose ops are AscGraphs. `tileweld.compile` takes it as a model."""

    def __init__(self, name: str) -> None:
        self._base = schema.new("GraphDef")
        self._base.name = _name(name, "a graph")

    def get_name(self) -> str:
        return str(self._base.name)

    def get_info(self) -> str:
        """A JSON object with its name, inputs, outputs and AscGraph ops."""
        fused = self._model()
        outputs, ops = [name for name, _ in fused.outputs], [call.name for call in fused.calls]
        return json.dumps({"name": fused.name, "inputs": list(fused.inputs), "outputs": outputs, "ops": ops})

    def serialize(self) -> str:
        """As `compute_graph` text."""
        return texts.write(self._message())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.get_name()!r}>"

    def _message(self) -> Message:
        return self._base

    def _model(self) -> Fused:
        return compute_graph(self._message())


class FusedGraph(Container, HintComputeGraph):
    """A compute graph to build by hand, from Data, AscGraph and Output nodes."""

    def __init__(self, name: str) -> None:
        Container.__init__(self)
        HintComputeGraph.__init__(self, name)

    def _message(self) -> Message:
        message = copy.deepcopy(self._base)
        producers_first(self._nodes)
        for node in self._nodes:
            op = message.op.add(name=node.name, type=node.type)
            op.input.extend(f"{x.node.name}:{x.index}" for x in node._operands)
            if isinstance(node, SubgraphOperator):
                op.attr["ascgraph"].s = node._body.serialize().encode()
            elif isinstance(index := getattr(node.attr.ir_attr, "index", None), int):
                op.attr["index"].i = index
        return message


class SubgraphOperator(Operator):
    """A whole HintGraph as one node of a FusedGraph. Its `x` is a list, and so is its `y`."""

    __slots__ = ("_body",)
    type = "AscGraph"
    _variadic_input = _variadic_output = True

    def __init__(self, name: str, body: HintGraph, graph: FusedGraph | None = None) -> None:
        if not isinstance(body, HintGraph):
            raise BadText(f"{self.type} {name!r}: its second argument must be a HintGraph, not {body!r}.")
        super().__init__(name, graph)
        self._body = body
        self.y[max(body.get_output_num() - 1, 0)]


def from_asc_graph(text: str) -> HintGraph:
    graph = HintGraph("")
    graph._base = texts.read_asc_graph(text)
    graph._model()
    return graph


def from_compute_graph(text: str) -> HintComputeGraph:
    graph = HintComputeGraph("")
    graph._base = texts.read_compute_graph(text)
    graph._model()
    return graph


def as_fused(graph: object) -> Fused:
    """A list of graphs is the tiling cases of one computation."""
    if isinstance(graph, HintComputeGraph):
        return graph._model()
    given = graph if isinstance(graph, list | tuple) else [graph]
    graphs = [each for each in given if isinstance(each, HintGraph)]
    if len(graphs) < len(given):
        raise BadText(f"Give a HintGraph, a list of them or a compute graph, not {graph!r}.")
    return alone([each._model() for each in graphs])
