"""Chooses a layout and a type for every op that the target is particular about, for the whole graph at once.

Afterwards each node's shape is that of its storage. A conversion is a node. Ops that work in any layout take that of
their operands, so a conversion and its inverse never stand around them; and each tensor is converted to each layout
once, however many branches want it. A change of order is a view, which `simplify` folds into a constant or lets ride
in the loops of its neighbours. A change of blocks is folded here, or stays a `TransData`.

Padding may hold anything. Whatever would add it up first replaces it, unless a conversion has just zeroed it.
"""

from __future__ import annotations

from dataclasses import replace

from ..errors import UnsupportedError
from ..ir.build.folding import Folder
from ..ir.conversions import BlockedOp, Form, cast, rearranged, trans_data
from ..ir.dtypes import HALVES, DType
from ..ir.graph import Constant, Conv, Conversion, Gather, Graph, MatMul, Node, Pool, View, Windowed, axes_of
from ..ir.layouts import AnyLayout, Blocked, Layout
from ..ir.sizes import leaves
from ..ir.target import Support, Target
from . import propagate_layouts

_TINY_MATRIX = 8  # a batch of products with no side above this would be mostly padding in blocks


def assign_layouts(graph: Graph, target: Target) -> Graph:
    if not any(isinstance(node, Windowed) or type(node) in target.supports for node in graph.nodes):
        return graph
    assignment = _Assignment(target)
    for node in graph.nodes:
        assignment.place(node)
    asked = [*(node for _, node in graph.outputs), *(graph.nodes if graph.named else ())]
    return graph.rewritten({node: assignment.form(node, Layout.PLAIN) for node in asked})


class _Assignment:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.forms: dict[Node, dict[AnyLayout, Node]] = {}  # the first is the one that its readers should prefer
        self.zeroed: set[Node] = set()  # those whose padding is known to hold zeros
        self.folder = Folder()

    def native(self, node: Node) -> AnyLayout:
        return next(iter(self.forms[node]))

    def form(self, node: Node, layout: AnyLayout) -> Node:
        forms = self.forms[node]
        if layout not in forms:
            source = self.native(node)
            forms[layout] = self.converted(forms[source], Form(node.shape, source), layout)
        return forms[layout]

    def converted(self, x: Node, source: Form, layout: AnyLayout) -> Node:
        if (source.layout.family, layout.family) not in self.target.conversions:
            if Layout.PLAIN in (source.layout, layout):
                raise UnsupportedError(
                    f"{x.origin}: {self.target.name} cannot convert from {source.layout} to {layout}."
                )
            return self.converted(self.converted(x, source, Layout.PLAIN), Form(source.shape, Layout.PLAIN), layout)
        result = replace(source, layout=layout)
        after = result.arrangement
        if isinstance(source.layout, Layout) and isinstance(layout, Layout):
            index = source.arrangement.place(after.element(axes_of(after.storage)))
            return Conversion(x.dtype, after.storage, (x,), x.origin, index, source=source.layout, layout=layout)
        if source.layout is Layout.PLAIN and after.is_separable:
            if made := propagate_layouts.made_in(x, after):
                return made
            if isinstance(x, View) and (small := propagate_layouts.without_repeats(x, range(x.rank))).shape != x.shape:
                stored = self.converted(small, Form(small.shape, Layout.PLAIN), layout)
                spread = View(x.dtype, x.shape, (small,), x.origin, axes_of(small.shape))
                return propagate_layouts.propagate(spread, layout, (stored,))
        new: Node = trans_data(x, source, layout)
        if (value := self.folder.value(x)) is not None:
            new = Constant(x.dtype, new.shape, (), x.origin, rearranged(value, source, result))
        self.zeroed.add(new)
        return new

    def place(self, node: Node) -> None:
        inherited = next((layout for x in node.inputs if (layout := self.native(x)) is not Layout.PLAIN), Layout.PLAIN)
        support = self.target.supports.get(type(node))
        if support and isinstance(node, MatMul | Conv | Pool) and self.place_blocked(node, support, inherited):
            return
        if isinstance(node, Windowed):
            self.place_window(node, support, inherited)
            return
        layout = inherited if propagate_layouts.can_propagate(node, inherited) else Layout.PLAIN
        inputs = tuple(self.form(x, layout) for x in node.inputs)
        new = (
            replace(node, inputs=inputs)
            if layout is Layout.PLAIN
            else propagate_layouts.propagate(node, layout, inputs)
        )
        self.forms[node] = {layout: new}
        if layout is not inherited and isinstance(inherited, Layout) and _keeps_channels(node):
            self.forms[node] = {inherited: self.converted(new, Form(node.shape, layout), inherited), layout: new}

    def place_window(self, node: Windowed, support: Support | None, inherited: AnyLayout) -> None:
        """In an order of its axes, for `expand_windows` to write out."""
        choices = [choice for choice in support.layouts if isinstance(choice[0], Layout)] if support else []
        if support is None or not choices:
            raise UnsupportedError(f"{node.origin}: {self.target.name} does not support it.")
        layouts = next((choice for choice in choices if choice[0] is inherited), choices[0])
        if (dtype := _operand_type(node, support)) is None:
            raise UnsupportedError(f"{node.origin}: {self.target.name} does not support it on {node.dtype}.")
        forms = (self.form(x, layout) for x, layout in zip(node.inputs, layouts, strict=True))
        inputs = tuple(x if dtype is node.dtype else cast(x, dtype) for x in forms)
        first = layouts[0]
        assert isinstance(first, Layout)
        new = replace(node, dtype=dtype, shape=first.arrange(node.shape).storage, inputs=inputs, layout=first)
        self.forms[node] = {first: cast(new, node.dtype)}

    def place_blocked(self, node: MatMul | Conv | Pool, support: Support, inherited: AnyLayout) -> bool:
        """In blocks, if the target has blocked layouts that suit it."""
        dtype = _operand_type(node, support)
        if dtype is None or any(0 in x.shape for x in (node, *node.inputs)) or _is_tiny(node):
            return False
        if not (layouts := _fitted(support, node, dtype)):
            return False
        if isinstance(node, Pool) and inherited.family == layouts[0].family:
            layouts = [inherited]  # it works on blocks of any size
        inputs, forms, transposed = [], [], []
        for position, (x, layout) in enumerate(zip(node.inputs, layouts, strict=True)):
            x, swapped = self.matrices(x) if isinstance(node, MatMul) else (x, False)
            form, stored = Form(x.shape, layout), self.form(x, layout)
            if stored not in self.zeroed and not isinstance(node, Pool):
                contracted = 1 if isinstance(node, Conv) else x.rank - 1 - (position ^ swapped)
                stored = propagate_layouts.with_padding(stored, form.arrangement, [contracted], 0)
            inputs.append(cast(stored, dtype))
            forms.append(form)
            transposed.append(swapped)
        result, op = Form(node.shape, layouts[0]), replace(node, inputs=())
        new = BlockedOp(
            node.dtype, result.arrangement.storage, (*inputs,), node.origin, (*forms,), result, op, (*transposed,)
        )
        self.forms[node] = {layouts[0]: new}
        return True

    def matrices(self, x: Node) -> tuple[Node, bool]:
        """A matmul's operand without what a `BlockedOp` does by itself: broadcasting it, and transposing it."""
        if not isinstance(x, View):
            return x, False
        swapped = propagate_layouts.runs_down_columns(x) and self.folder.value(x.inputs[0]) is None
        bare = propagate_layouts.bare_matrices(x, swapped)
        if bare not in self.forms:
            self.place(bare)
        return bare, swapped


def _operand_type(node: Node, support: Support) -> DType | None:
    """A half type that the target lacks is widened. A target that lacks float32 asks for bfloat16."""
    other = DType.F32 if node.dtype in HALVES else DType.BF16 if node.dtype is DType.F32 else None
    return next((dtype for dtype in (node.dtype, other) if dtype in support.dtypes), None)


def _fitted(support: Support, node: Node, dtype: DType) -> list[AnyLayout]:
    """The first choice of blocked layouts that has members for the node's operands, or nothing."""
    groups = node.groups if isinstance(node, Conv) else 1
    for choice in support.layouts:
        members = [layout.fit(node.rank, dtype, groups) if isinstance(layout, Blocked) else None for layout in choice]
        if all(members):
            return [member for member in members if member]
    return []


def _is_tiny(node: Node) -> bool:
    if not isinstance(node, MatMul) or all(size == 1 for size in node.shape[:-2]):
        return False
    return all(isinstance(side, int) and side <= _TINY_MATRIX for side in (*node.shape[-2:], node.inputs[0].shape[-1]))


def _keeps_channels(node: Node) -> bool:
    """Whether it is a view that leaves channels on their axis, as a crop, a resize or a pixel shuffle does."""
    if not isinstance(node, View | Gather) or node.rank != node.inputs[0].rank or node.rank < 3:
        return False
    channel = axes_of(node.shape)[1]
    return [axis for axis, index in enumerate(node.index) if index is not None and channel in leaves(index)] == [1]
