"""Says what each buffer of a plan holds: which of the model's tensors, in what layout, and how large at given sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...ir.conversions import Formatted, TransData
from ...ir.graph import Call, Conversion, Graph, Node, Pointwise, View, axes_of
from ...ir.layouts import AnyLayout, Layout
from ...ir.plan import Plan
from ...ir.sizes import Axis, Size, product
from ...ir.values import Buffer, Role
from ...targets.report import KnownSizes
from .facts import Tensor


class Tensors:
    def __init__(self, plan: Plan, sizes: KnownSizes, label: Callable[[Size], int | str]) -> None:
        graph, lowered = plan.graph, plan.lowered
        self._lowered, self._sizes, self._label = lowered, sizes, label
        self._layouts = _layouts(graph)
        self._names = _names(graph)
        updates = {**lowered.inputs, **lowered.updates}
        self._ports = {buffer: graph.parameters[position].name for buffer, position in updates.items()}
        self._ports |= {buffer: name for buffer, (name, _) in zip(lowered.outputs, graph.results, strict=True)}

    def describe(self, buffer: Buffer) -> Tensor:
        node = self._lowered.nodes.get(buffer)
        shape, layout = self._storage(buffer, node)
        return Tensor(
            buffer=buffer.name,
            name=self._ports.get(buffer) or (self._names.get(node, "") if node else ""),
            maker=str(node.origin) if node and node.origin else "",
            role="weights" if buffer in self._lowered.constants else buffer.role.value,
            dtype=str(buffer.dtype),
            shape=tuple(self._sizes.of(size) if self._sizes.knows(size) else self._label(size) for size in shape),
            layout=layout,
            bytes=self.bytes(buffer),
        )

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
    """A tensor in another layout is still the same tensor."""
    names: dict[Node, str] = {}
    for name, node in graph.named:
        names.setdefault(node, name)
    for node, name in list(names.items()):
        if _converts(node):
            names.setdefault(node.inputs[0], name)
    for node in graph.nodes:
        if _converts(node) and node.inputs[0] in names:
            names.setdefault(node, names[node.inputs[0]])
    return names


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
