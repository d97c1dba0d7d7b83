"""Translates a hint graph, a scheduled graph or a compute graph for one build."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...errors import TileweldError, genuine
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.explicit_tiling import ExplicitTiling
from ...ir.graph import Graph, Shape
from ...ir.ops import Array
from ...ir.program import TensorInfo
from ...ir.sizes import Size
from ..compose.tensor import Tensor
from ..signature import Shapes, declare_inputs
from ..text import BadText
from . import expressions, texts
from .fused import Call, Fused, alone, compute_graph, require_supported
from .memory import memory_shape
from .model import AscNode, Edge, asc_graph, blaming
from .operators import OPERATORS, Kind
from .size_vars import SizeVars
from .splits import Views
from .structure import dtype_of
from .translate import Context, Translation

SIZES = "size vars"


def load(text: str) -> Fused:
    if texts.is_asc_graph(text):
        return alone([asc_graph(texts.read_asc_graph(text))])
    return compute_graph(texts.read_compute_graph(text))


def to_graph(
    fused: Fused,
    *,
    shapes: Shapes | None = None,
    fixed: Mapping[tuple[int, int], int] | None = None,
    values: Mapping[str, Array] | None = None,
    general: bool = False,
    sizes_as_inputs: bool = False,
) -> Graph:
    """No size depends on `values`. With `sizes_as_inputs`, a last input, `SIZES`, has the size vars as its shape."""
    require_supported(fused)

    def translated(one: Fused) -> tuple[Graph, Translation | None, Views | None]:
        try:
            return _Importer(one, shapes or {}, general).run(fixed or {}, sizes_as_inputs)
        except genuine(TileweldError) as error:
            raise BadText(str(error)) if type(error) is TileweldError else error from None

    if not fused.cases:
        return translated(fused)[0]
    graphs, tilings = [], []
    for key, case in fused.cases:
        graph, translation, views = translated(replace(fused, calls=(replace(fused.calls[0], graph=case),)))
        assert translation and views
        graphs.append(graph)
        tilings.append(ExplicitTiling(key, views.tile_loops(translation.port_strides) if case.scheduled else None))
        if _meaning(graph) != _meaning(graphs[0]):
            first = fused.cases[0][1].name
            raise BadText(f"The graphs {first!r} and {case.name!r} compute different things. List only one's cases.")
    return replace(graphs[0], tilings=tuple(tilings))


def _meaning(graph: Graph) -> str:
    return str(replace(graph, guards=(), outputs=tuple(("", node) for _, node in graph.outputs)))


def size_vars_of(fused: Fused) -> list[str]:
    """Those that the graphs declare, in order, then the others that their original axes and views use."""
    graphs = [call.graph for call in fused.calls]
    used = [axis.size for graph in graphs for axis in graph.axes if not axis.parents]
    for node in (node for graph in graphs for node in graph.nodes.values()):
        used += [text for view in node.outputs for text in (*view.repeats, *view.strides)]
        used.append(str(node.attributes.get("offset", 0)))
    tiles = {name for graph in graphs for axis in graph.axes if axis.is_inner for name in expressions.names(axis.size)}
    tiles -= {
        name for graph in graphs for axis in graph.axes if not axis.parents for name in expressions.names(axis.size)
    }
    found = [*(name for graph in graphs for name in graph.size_vars), *(n for t in used for n in expressions.names(t))]
    return [name for name in dict.fromkeys(found) if name not in tiles]


class _Importer:
    def __init__(self, fused: Fused, shapes: Shapes, general: bool) -> None:
        self._fused, self._builder, self._names = fused, Builder(general), size_vars_of(fused)
        pinned = {name: size for name, size in shapes.items() if name in self._names and isinstance(size, int)}
        self._shapes = {name: entry for name, entry in shapes.items() if name not in pinned}
        self._vars = SizeVars(self._builder, pinned)
        self._views = {call.name: Views(call.graph, self._vars.evaluate) for call in fused.calls}

    def run(
        self, fixed: Mapping[tuple[int, int], int], sizes_as_inputs: bool
    ) -> tuple[Graph, Translation | None, Views | None]:
        """Also returns the last AscGraph's translation and views."""
        seen = {
            (call.name, index): _seen([(self._views[call.name], node) for node in nodes])
            for call in self._fused.calls
            for index, nodes in call.graph.inputs.items()
        }
        tensors = self._declare(fixed, sizes_as_inputs)
        for check in self._fused.checks:
            if not any(map(self._vars.is_free, expressions.names(check))):
                with blaming("shape_env_attr_group"):
                    problem = f"The graph holds only where {check}. Check the shapes of the inputs."
                    self._builder.require_at_most(1, self._vars.evaluate(check, {}), problem)
        context = Context(self._builder, self._vars, itertools.count().__next__)
        translation = views = None
        for call in self._fused.calls:
            self._builder.origin, views = None, self._views[call.name]
            for index in call.graph.inputs:
                place = f"input {index} of the op {call.name!r}"
                self._vars.learn(seen[call.name, index], tensors[call.inputs[index]].shape, place)
            translation = Translation(views, context, {index: tensors[edge] for index, edge in call.inputs.items()})
            results = translation.run(self._output_shapes(call))
            tensors |= {Edge(call.name, index): result for index, result in results.items()}
        outputs = [(name, tensors[edge].node) for name, edge in self._fused.outputs]
        return self._builder.finish(outputs), translation, views

    def _output_shapes(self, call: Call) -> dict[int, Shape]:
        with blaming(f"op {call.name!r}: the shape of an output"):
            return {
                index: tuple(self._vars.evaluate(str(size), {}) for size in dims)
                for index, dims in call.output_shapes.items()
                if None not in dims
            }

    def _declare(self, fixed: Mapping[tuple[int, int], int], sizes_as_inputs: bool) -> dict[Edge, Tensor]:
        said = {name: self._input(name) for name in self._fused.inputs}
        # These come first, so that every other size is written in them.
        given = {name: self._builder.symbol(name) for name in self._names if sizes_as_inputs}
        infos = [
            TensorInfo(name, dtype.numpy, tuple(map(self._vars.label, dims))) for name, (dtype, dims) in said.items()
        ]
        nodes = declare_inputs(self._builder, infos, self._shapes, fixed)
        if given:
            self._builder.input(SIZES, DType.U8, list(given.values()))
        dims: list[tuple[Size, Size, str]] = [(self._vars.unknown(name), x, name) for name, x in given.items()]
        dims += [
            (size, nodes[name].shape[axis], f"Axis {axis} of the input {name!r}")
            for name in self._fused.inputs
            for axis, size in enumerate(said[name][1])
        ]
        inputs = list(nodes.items())
        for name, (position, axis) in self._fused.sources.items():
            if 0 <= position < len(self._fused.inputs) and 0 <= axis < inputs[position][1].rank:
                place = f"Axis {axis} of the input {inputs[position][0]!r}"
                dims.append((self._vars.unknown(name), inputs[position][1].shape[axis], place))
        self._vars.bind(dims)
        return {Edge(name, 0): Tensor(self._builder, node) for name, node in nodes.items()}

    def _input(self, name: str) -> tuple[DType, Shape]:
        """Its type and shape: as the compute graph declares it, or else as the nodes that read it see it."""
        readers = [
            (self._views[call.name], node)
            for call in self._fused.calls
            for index, edge in call.inputs.items()
            if edge.node == name
            for node in call.graph.inputs.get(index, ())
        ]
        declared = self._fused.inputs[name]
        dtype = dtype_of(readers[0][1]) if readers else self._fused.dtypes.get(name, DType.F32)
        seen = _seen(readers)
        if declared is None or (None in declared and len(seen) == len(declared)):
            return dtype, seen
        with blaming(f"The shape of the input {name!r}"):
            return dtype, tuple(self._dim(size, f"{name}_{axis}") for axis, size in enumerate(declared))

    def _dim(self, expression: str | None, label: str) -> Size:
        return self._vars.unknown(label) if expression is None else self._vars.evaluate(expression, {})


def _seen(readers: Sequence[tuple[Views, AscNode]]) -> Shape:
    """By the views of the Data nodes, or else by those of their Loads."""
    windows = [views.window(node) for views, node in readers if node.outputs and node.outputs[0].axes] or [
        views.window(load)
        for views, node in readers
        for load in views.graph.readers(node)
        if load.outputs and load.op in OPERATORS and OPERATORS[load.op].kind is Kind.LOAD
    ]
    return memory_shape(windows) if windows else ()
