"""Translates one AscGraph. A tensor in a buffer is its elements by original axis; only memory has strides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import UnsupportedError
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.explicit_tiling import PortStride
from ...ir.graph import Origin, Shape
from ...ir.order import needs_first
from ...ir.sizes import Size, product
from ..compose.tensor import Tensor
from . import structure
from .memory import Window, memory_shape, read, written
from .model import FIX, AscNode, Edge, blaming
from .operators import OPERATORS, Kind
from .size_vars import SizeVars
from .splits import Views
from .structure import Placed, dtype_of

_MEMORIES = ("Output", "Workspace", "Store")


@dataclass(frozen=True)
class Context:
    """What the AscGraphs of one model share."""

    builder: Builder
    size_vars: SizeVars
    next_position: Callable[[], int]


class Translation:
    def __init__(self, views: Views, context: Context, inputs: Mapping[int, Tensor]) -> None:
        self._views, self._graph, self._context, self._builder = views, views.graph, context, context.builder
        self._values: dict[Edge, Placed] = {}
        self._memories = {node: inputs[index] for index, nodes in self._graph.inputs.items() for node in nodes}
        self._input_numbers = {node: n for n, nodes in enumerate(self._graph.inputs.values()) for node in nodes}
        self._stores: dict[AscNode, tuple[Window, Tensor]] = {}
        self.port_strides: dict[int, list[PortStride]] = defaultdict(list)  # by original axis

    def run(self, shapes: Mapping[int, Shape]) -> dict[int, Tensor]:
        """The outputs by index, in the given shapes where there are any."""
        ends = [node for nodes in self._graph.outputs.values() for node in nodes]
        for node in needs_first(ends, self._sources):
            self._builder.origin = Origin(self._context.next_position(), node.op, node.name)
            with blaming(node):
                self._translate(node)
        results = {}
        for position, (index, nodes) in enumerate(self._graph.outputs.items()):
            self._builder.origin = Origin(self._context.next_position(), "Output", nodes[0].name)
            results[index] = self._assemble(nodes, shapes.get(index))
            for window, _ in self._stores_into(nodes):
                self._follow(window, True, position)
        return results

    def _sources(self, node: AscNode) -> list[AscNode]:
        return [self._graph.nodes[edge.node] for edge in node.inputs if edge]

    def _window(self, node: AscNode, output: int = 0) -> Window:
        window = self._views.window(node, output)
        for count in window.repeats:
            self._builder.require_at_most(0, count, "a repeat is {right}. Check the shapes of the inputs.")
        return window

    def _follow(self, window: Window, output: bool, position: int) -> None:
        for place in window.order:
            self.port_strides[window.axes[place]].append(PortStride(output, position, window.strides[place]))

    # Memory

    def _stores_into(self, nodes: Sequence[AscNode]) -> list[tuple[Window, Tensor]]:
        """An Output or a Workspace that takes something other than a Store holds that tensor as it is."""
        stores = []
        for node in nodes:
            for edge in [Edge(node.name, 0)] if node.op == "Store" else filter(None, node.inputs):
                source = self._graph.nodes[edge.node]
                if source in self._stores:
                    stores.append(self._stores[source])
                else:
                    stores.append(structure.dense(self._operand(edge)))
        return stores

    def _assemble(self, nodes: Sequence[AscNode], shape: Shape | None) -> Tensor:
        stores = self._stores_into(nodes)
        if len({value.dtype for _, value in stores}) > 1:
            self._builder.fail(f"what is stored in it differs in dtype. {FIX}")
        own = memory_shape([window for window, _ in stores])
        if shape is None and nodes[0].op != "Store" and nodes[0].outputs[0].axes:
            shape = memory_shape([self._window(nodes[0])])
        if shape is None or product(shape) == product(own):
            return written(own, stores).reshape(own if shape is None else shape)
        return written(shape, stores)

    def _memory(self, node: AscNode) -> Tensor:
        if node not in self._memories:
            if node.op not in _MEMORIES:
                self._builder.fail(f"it reads {node}, which is not in global memory. Store that first.")
            sharing = next((nodes for nodes in self._graph.outputs.values() if node in nodes), [node])
            self._memories[node] = self._assemble([x for x in sharing if self._is_ready(x)], None)
        return self._memories[node]

    def _is_ready(self, node: AscNode) -> bool:
        return node in self._stores or all(
            x in self._stores or Edge(x.name, 0) in self._values for x in self._sources(node)
        )

    def _read(self, source: AscNode, window: Window) -> Placed:
        if source in self._input_numbers:
            self._follow(window, False, self._input_numbers[source])
        return Placed(read(self._memory(source), window), window.axes)

    def _operand(self, edge: Edge) -> Placed:
        """An op may take memory as it is, through that node's own view."""
        source = self._graph.nodes[edge.node]
        if edge in self._values:
            return self._values[edge]
        if source.outputs[0].axes:
            return self._read(source, self._window(source))
        memory = self._memory(source)
        return Placed(memory, tuple(range(-memory.rank, 0)))

    # Nodes

    def _translate(self, node: AscNode) -> None:
        if (operator := OPERATORS.get(node.op)) is None:
            raise UnsupportedError(f"{node}: tileweld does not know this op.")
        edges = [edge for edge in node.inputs if edge]
        variadic = node.op in ("Concat", "Output", "Workspace") and edges
        if len(edges) < len(node.inputs) or (len(edges) != len(operator.inputs) and not variadic):
            self._builder.fail(
                f"it takes {' '.join(operator.inputs) or 'no inputs'}, and {len(edges)} are connected. {FIX}"
            )
        if len(node.outputs) != 1 and not (node.op == "Split" and node.outputs):
            self._builder.fail(f"it has {len(node.outputs)} outputs. {FIX}")
        if node in self._memories:
            if self._memories[node].dtype is not dtype_of(node):
                self._builder.fail(f"its dtype is {dtype_of(node)}, but it is fed {self._memories[node].dtype}. {FIX}")
        elif node.op == "Store":
            self._store(node, self._operand(edges[0]))
        elif node.op not in _MEMORIES:
            for output, value in enumerate(self._compute(node, edges)):
                self._require_dtype(node, value.tensor, output)
                self._values[Edge(node.name, output)] = value

    def _require_dtype(self, node: AscNode, x: Tensor, output: int = 0) -> None:
        if (declared := dtype_of(node, output)) is not x.dtype:
            self._builder.fail(f"its dtype is {declared}, but it computes {x.dtype}. Correct it, or add a Cast.")

    def _store(self, node: AscNode, value: Placed) -> None:
        window = self._window(node)
        if not window.axes:
            self._stores[node] = structure.dense(value)
        else:
            x = structure.aligned(value, window.axes)
            for size, step in zip(x.shape, window.strides, strict=True):
                if step == 0:
                    self._builder.require_at_most(size, 1, f"it writes {{left}} elements to one place. {FIX}")
            window = Window(window.axes, window.distinct, window.strides, window.offset)
            self._stores[node] = window, x.broadcast(window.repeats)
        self._require_dtype(node, value.tensor)

    def _compute(self, node: AscNode, edges: Sequence[Edge]) -> list[Placed]:
        operator, window, dtype = OPERATORS[node.op], self._window(node), dtype_of(node)
        attributes = {name: self._attribute(node, name) for name in operator.attributes if name in node.attributes}
        if operator.kind is Kind.LOAD:
            source = self._graph.nodes[edges[0].node]
            bare = not window.axes and window.offset == 0
            return [self._operand(edges[0]) if bare else self._read(source, window)]
        if node.op == "Scalar":
            return [Placed(structure.scalar(self._builder, attributes.get("value", ""), dtype), ())]
        if node.op == "IndexExpr":
            return [self._index(node, window, attributes.get("expr", "0"), dtype)]
        operands = self._operands(node, edges)
        if operator.kind is Kind.SPLIT:
            return self._split(node, operands[0])
        if operator.kind is Kind.CUBE:
            windows = [self._window(self._graph.nodes[edge.node], edge.output) for edge in edges]
            named = dict(zip(operator.inputs, zip(operands, windows, strict=True), strict=True))
            return [structure.matmul(named, attributes, window, dtype)]
        if operator.kind is Kind.GATHER:
            return [structure.gather(operands[0], operands[1], attributes.get("axis", 0), window)]
        if operator.kind is Kind.CONCAT:
            return [structure.joined(operands, window)]
        if node.op in ("Pad", "RemovePad"):
            return [structure.resized(operands[0], window)]
        if operator.kind is Kind.REDUCE:
            x, reduced, axes = structure.for_reduction(operands[0], window)
            arguments: list[Any] = [x, reduced]
        else:
            axes = window.axes or max((x.axes for x in operands), key=len)
            arguments = [structure.aligned(x, axes) for x in operands]
        if node.op == "TrueDiv" and dtype.is_float:
            arguments = [x if x.dtype.is_float else x.cast(dtype) for x in arguments]
        result = operator.compute(*arguments, **attributes) if operator.compute else arguments[0]
        result = result.cast(dtype) if operator.predicate or node.op == "Cast" else result
        placed = structure.fitted(Placed(result, axes), window)
        if operator.kind is Kind.BROADCAST and window.axes:  # whatever its strides
            placed = Placed(placed.tensor.broadcast(window.repeats), window.axes)
        return [placed]

    def _attribute(self, node: AscNode, name: str) -> Any:
        value, kind = node.attributes[name], OPERATORS[node.op].attributes[name]
        if not isinstance(value, {"i": int, "f": int | float}.get(kind, int | float | str)):
            self._builder.fail(f"its attribute {name!r} is of the wrong kind: it should use `{kind}`. {FIX}")
        return value if kind in ("i", "f") else str(value)

    def _operands(self, node: AscNode, edges: Sequence[Edge]) -> list[Placed]:
        """A Scalar takes the type of the tensors beside it, as its own is often left unset."""
        operands = [self._operand(edge) for edge in edges]
        first = int(node.op in ("Select", "Where"))
        sources = list(enumerate(self._sources(node)))[first:]
        scalars = {n: x for n, x in sources if x.op == "Scalar" and x not in self._memories}
        beside = [operands[n].tensor.dtype for n, _ in sources if n not in scalars]
        if OPERATORS[node.op].kind is Kind.ELEMENTWISE and beside and node.op != "Pow":
            for n, source in scalars.items():
                operands[n] = Placed(structure.scalar(self._builder, str(source.attributes["value"]), beside[0]), ())
        return operands

    def _index(self, node: AscNode, window: Window, expression: str, dtype: DType) -> Placed:
        names = [self._graph.axes[axis].name for axis in window.axes]

        def value(*index: Size) -> Size:
            return self._context.size_vars.evaluate(expression, dict(zip(names, index, strict=True)))

        return Placed(Tensor(self._builder, self._builder.iota(window.repeats, value, dtype)), window.axes)

    def _split(self, node: AscNode, x: Placed) -> list[Placed]:
        """The parts may be spread over several nodes, which then share their input and `gid`."""
        group = [node]
        if "index" in node.attributes:
            alike = (n for n in self._graph.nodes.values() if (n.op, n.inputs) == (node.op, node.inputs))
            group = [
                n for n in alike if "index" in n.attributes and n.attributes.get("gid") == node.attributes.get("gid")
            ]
            group.sort(key=lambda n: self._attribute(n, "index"))
        places = [(n, output) for n in group for output in range(len(n.outputs))]
        parts = structure.parted(x, [self._window(*place) for place in places])
        return [part for part, (owner, _) in zip(parts, places, strict=True) if owner is node]
