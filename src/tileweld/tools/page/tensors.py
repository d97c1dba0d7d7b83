"""Says what each buffer of a plan holds: which of the model's tensors, in what layout, and how large at given sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from ...ir.blockwise import Blockwise
from ...ir.conversions import Formatted, TransData
from ...ir.graph import Call, Constant, Conversion, Copy, Graph, Node, Origin, Pointwise, View, axes_of
from ...ir.layouts import AnyLayout, Layout
from ...ir.plan import Plan
from ...ir.sizes import Axis, Size, product
from ...ir.values import Buffer, Role
from ...targets.report import KnownSizes
from .facts import Tensor


class ModelNames:
    """What the model calls each op's results and weights."""

    def __init__(self, imported: Graph) -> None:
        self.results: dict[Origin | None, tuple[str, ...]] = dict(imported.source_ops)
        self.weights: dict[Origin | None, dict[str, Node]] = defaultdict(dict)
        names = {node: name for name, node in reversed(imported.named)}
        behind: dict[Node, dict[str, Node]] = {}  # the named constants that each constant node is made from
        for node in imported.nodes:
            found = {name: x for operand in node.inputs for name, x in behind.get(operand, {}).items()}
            self.weights[node.origin] |= found
            if isinstance(node, Constant | Blockwise):
                behind[node] = {names[node]: node} if node in names else {}
            elif node.inputs and all(operand in behind for operand in node.inputs):
                behind[node] = found


class Tensors:
    def __init__(self, plan: Plan, sizes: KnownSizes, label: Callable[[Size], int | str], model: ModelNames) -> None:
        graph, lowered = plan.graph, plan.lowered
        self._lowered, self._sizes, self._label = lowered, sizes, label
        self._layouts = _layouts(graph)
        self._names, self._model = _names(graph), model
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for operand in node.inputs:
                self._readers[operand].append(node)
        updates = {**lowered.inputs, **lowered.updates}
        self._ports = {buffer: graph.parameters[position].name for buffer, position in updates.items()}
        self._ports |= {buffer: name for buffer, (name, _) in zip(lowered.outputs, graph.results, strict=True)}

    def rename_input(self, position: int, name: str) -> None:
        """A child graph's parameter takes the name of what its parent passes."""
        self._ports |= {buffer: name for buffer, at in self._lowered.inputs.items() if at == position and name}

    def describe(self, buffer: Buffer) -> Tensor:
        node = self._lowered.nodes.get(buffer) or self._lowered.packed.get(buffer)
        shape, layout = self._storage(buffer, node)
        name, near = self._ports.get(buffer) or (self._names.get(node, "") if node else ""), ""
        if node and not name:
            is_weight = buffer in self._lowered.constants
            near = self._sources(node) if is_weight else next(iter(self._model.results.get(node.origin, ())), "")
        return Tensor(
            buffer=buffer.name,
            name=name,
            near=near,
            maker=str(node.origin) if node and node.origin else "",
            role="weights" if buffer in self._lowered.constants else buffer.role.value,
            dtype=str(buffer.dtype),
            shape=tuple(self._sizes.of(size) if self._sizes.knows(size) else self._label(size) for size in shape),
            layout=layout,
            bytes=self.bytes(buffer),
        )

    def _sources(self, constant: Node) -> str:
        """The model's weights of the ops that read it. A pass has made it of those, most likely of one of its size."""
        origins: dict[Origin | None, None] = {}
        pending: list[Node] = [constant]
        while pending:
            readers = self._readers[pending.pop()]
            origins |= dict.fromkeys(reader.origin for reader in readers)
            pending += (reader for reader in readers if isinstance(reader, View))
        found = {name: node for origin in origins for name, node in self._model.weights.get(origin, {}).items()}
        alike = [name for name, node in found.items() if product(node.shape) == product(constant.shape)]
        return ", ".join(alike or found)

    def bytes(self, buffer: Buffer) -> int | None:
        return self._sizes.of(buffer.size) * buffer.dtype.bytes if self._sizes.knows(buffer.size) else None

    def _storage(self, buffer: Buffer, node: Node | None) -> tuple[Sequence[Size], str]:
        if buffer.role is Role.PANELS:
            return [buffer.size], "packed in panels"
        if node is None or isinstance(node, Call):
            return [buffer.size], "flat"
        layout = self._layouts.get(node, Layout.PLAIN)
        name = "row-major" if layout is Layout.PLAIN else str(layout)
        axes, order = axes_of(node.shape), self._lowered.orders.get(buffer)
        if order is None:
            return (node.shape, name) if product(node.shape) == buffer.size else ([buffer.size], "flat")
        # An axis that the tensor only repeats along is not stored.
        moved = iter(order)
        positions = [axes.index(next(moved)) if axis in order else at for at, axis in enumerate(axes)]
        shape = [axis.extent if isinstance(axis := axes[at], Axis) and axis in order else 1 for at in positions]
        if positions == sorted(positions):
            return shape, name
        return shape, f"{f'{name}, ' * (layout is not Layout.PLAIN)}axes in the order {', '.join(map(str, positions))}"


def _names(graph: Graph) -> dict[Node, str]:
    """A tensor in another layout or shape is still the same tensor."""
    names: dict[Node, str] = {}
    for name, node in graph.named:
        names.setdefault(node, name)
    for node, name in list(names.items()):
        while _converts(node) or _rearranges(node):
            names.setdefault(node := node.inputs[0], name)
    for node in graph.nodes:
        if _converts(node) and node.inputs[0] in names:
            names.setdefault(node, names[node.inputs[0]])
    return names


def _rearranges(node: Node) -> bool:
    return isinstance(node, View | Copy) and product(node.shape) == product(node.inputs[0].shape)


def _converts(node: Node) -> bool:
    return isinstance(node, Conversion | TransData)


def _layouts(graph: Graph) -> dict[Node, AnyLayout]:
    """Conversions state their layouts, and a pointwise op shares one with its operands."""
    layouts: dict[Node, AnyLayout] = {}
    for node in (*graph.nodes, *(node for _, node in graph.named)):
        if isinstance(node, Conversion):
            layouts |= {node.inputs[0]: node.source, node: node.layout}
        elif isinstance(node, Formatted):
            forms = zip((*node.inputs, node), (*node.operands, node.result), strict=True)
            layouts |= {x: form.layout for x, form in forms}
    for node in (*graph.nodes, *reversed(graph.nodes)):
        if isinstance(node, Pointwise):
            family = [x for x in (node, *node.inputs) if x.inputs and not (isinstance(x, View) and x not in layouts)]
            if known := next((layouts[x] for x in family if x in layouts), None):
                layouts |= {x: known for x in family if x not in layouts}
    return layouts
