"""Chooses a layout and a type for every op that the target is particular about, for the whole graph at once.

Afterwards each node's shape is in storage order. A conversion is a node. Ops that work in any layout take that of
their operands, so a conversion and its inverse never stand around them; and each tensor is converted to each layout
once, however many branches want it. `simplify` then folds conversions of constants, and the others ride in the
loops of their neighbours, as all views do.
"""

from __future__ import annotations

from dataclasses import replace

from ..errors import UnsupportedError
from ..ir import ops
from ..ir.dtypes import HALVES, DType
from ..ir.graph import Concat, Conversion, Gather, Graph, Node, Pointwise, Reduce, View, Windowed, axes_of
from ..ir.layouts import Layout
from ..ir.sizes import leaves
from ..ir.target import Target


def assign_layouts(graph: Graph, target: Target) -> Graph:
    if not any(isinstance(node, Windowed) for node in graph.nodes):
        return graph
    assignment = _Assignment(target)
    for node in graph.nodes:
        assignment.place(node)
    return replace(graph, outputs=tuple((name, assignment.form(node, Layout.PLAIN)) for name, node in graph.outputs))


def _cast(node: Node, dtype: DType) -> Node:
    return node if node.dtype is dtype else Pointwise(dtype, node.shape, (node,), node.origin, ops.CAST)


class _Assignment:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.forms: dict[Node, dict[Layout, Node]] = {}  # the first is the one that its readers should prefer

    def native(self, node: Node) -> Layout:
        return next(iter(self.forms[node]))

    def form(self, node: Node, layout: Layout) -> Node:
        forms = self.forms[node]
        if layout not in forms:
            source = self.native(node)
            forms[layout] = self.converted(forms[source], source, layout)
        return forms[layout]

    def converted(self, node: Node, source: Layout, layout: Layout) -> Node:
        if (source, layout) not in self.target.conversions:
            if Layout.PLAIN in (source, layout):
                raise UnsupportedError(f"{node.origin}: {self.target.name} cannot convert from {source} to {layout}.")
            return self.converted(self.converted(node, source, Layout.PLAIN), Layout.PLAIN, layout)
        before, after = source.order(node.rank), layout.order(node.rank)
        shape = tuple(node.shape[before.index(axis)] for axis in after)
        index = tuple(axes_of(shape)[after.index(axis)] for axis in before)
        return Conversion(node.dtype, shape, (node,), node.origin, index, source=source, layout=layout)

    def place(self, node: Node) -> None:
        inherited = next((layout for x in node.inputs if (layout := self.native(x)) is not Layout.PLAIN), Layout.PLAIN)
        if isinstance(node, Windowed):
            self.place_window(node, inherited)
            return
        layout = inherited if isinstance(node, Pointwise | Concat | Reduce) else Layout.PLAIN
        order = layout.order(node.rank)
        new = replace(
            node, shape=tuple(node.shape[a] for a in order), inputs=tuple(self.form(x, layout) for x in node.inputs)
        )
        if isinstance(new, Concat):
            new = replace(new, axis=order.index(new.axis))
        if isinstance(new, Reduce):
            new = replace(new, axes=tuple(sorted(map(order.index, new.axes))))
        self.forms[node] = {layout: new}
        if layout is not inherited and _keeps_channels(node):
            self.forms[node] = {inherited: self.converted(new, layout, inherited), layout: new}

    def place_window(self, node: Windowed, inherited: Layout) -> None:
        if (support := self.target.supports.get(type(node))) is None:
            raise UnsupportedError(f"{node.origin}: {self.target.name} does not support it.")
        layouts = next((choice for choice in support.layouts if choice[0] is inherited), support.layouts[0])
        dtype = DType.F32 if node.dtype in HALVES and node.dtype not in support.dtypes else node.dtype
        if dtype not in support.dtypes:
            raise UnsupportedError(f"{node.origin}: {self.target.name} does not support it on {node.dtype}.")
        inputs = tuple(_cast(self.form(x, layout), dtype) for x, layout in zip(node.inputs, layouts, strict=True))
        shape = tuple(node.shape[axis] for axis in layouts[0].order(node.rank))
        new = replace(node, dtype=dtype, shape=shape, inputs=inputs, layout=layouts[0])
        self.forms[node] = {layouts[0]: _cast(new, node.dtype)}


def _keeps_channels(node: Node) -> bool:
    """Whether it is a view that leaves channels on their axis, as a crop, a resize or a pixel shuffle does."""
    if not isinstance(node, View | Gather) or node.rank != node.inputs[0].rank or node.rank < 3:
        return False
    channel = axes_of(node.shape)[1]
    return [axis for axis, index in enumerate(node.index) if index is not None and channel in leaves(index)] == [1]
