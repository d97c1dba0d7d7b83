"""Where only one row of a product with weights is read, computes only that row, and so for all that leads up to it.

That is a decoder's last position, or a classifier's first token. It stops at a product of two activations, so
attention keeps the kernels that it has in every other layer.
"""

from __future__ import annotations

from dataclasses import replace

from ..ir.graph import Call, Graph, Input, MatMul, Node, Pointwise, Reduce, Shape, View, axes_of
from ..ir.sizes import Axis, Size, leaves, proves, substitute
from ..ir.target import Target

Fixed = dict[int, Size]  # by axis, the only index at which a tensor is read


def needed_rows(graph: Graph, target: Target) -> Graph:
    fixed = _demand(graph)
    if graph.tilings or not any(isinstance(node, MatMul) and at for node, at in fixed.items()):
        return graph
    new: dict[Node, Node] = {}
    narrow: dict[Node, Node] = {}  # with the size 1 on its fixed axes

    def view(like: Node, shape: Shape, x: Node, index: Shape) -> Node:
        if x in narrow:
            index = tuple(0 if axis in fixed[x] else i for axis, i in enumerate(index))
        return View(x.dtype, shape, (narrow.get(x) or new[x],), like.origin, index)

    def operand(node: Node, x: Node) -> Node:
        return view(node, _narrowed(x.shape, fixed[node]), x, _index(x.shape, fixed[node]))

    for node in graph.nodes:
        at = fixed[node]
        if not (any(x in narrow for x in node.inputs) or (at and isinstance(node, MatMul))):
            new[node] = node.rewired(new)
        elif isinstance(node, View):
            (narrow if at else new)[node] = view(node, _narrowed(node.shape, at), node.inputs[0], _read(node, at))
        else:
            rows, weights = (node.inputs[:1], node.inputs[1:]) if isinstance(node, MatMul) else (node.inputs, ())
            inputs = *(operand(node, x) for x in rows), *(new[x] for x in weights)
            narrow[node] = replace(node, shape=_narrowed(node.shape, at), inputs=inputs)
    return graph.rewritten(new)


def _demand(graph: Graph) -> dict[Node, Fixed]:
    """Empty for a node that has to be computed whole."""
    varying: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node, Input | Call) or not varying.isdisjoint(node.inputs):
            varying.add(node)
    fixed: dict[Node, Fixed] = {node: {} for _, node in graph.outputs}
    for node in reversed(graph.nodes):
        at = fixed[node]
        if isinstance(node, MatMul) and node.inputs[1] not in varying and proves(node.shape[-1] - 1):
            at = fixed[node] = {axis: index for axis, index in at.items() if axis == node.rank - 2}
            asked = [at, {}]
        elif type(node) is View and not node.where and node in varying:
            asked = [_through(node, at)]
        else:
            at = fixed[node] = at if type(node) in (Pointwise, Reduce) else {}
            asked = [at] * len(node.inputs)
        for x, own in zip(node.inputs, asked, strict=True):
            known = fixed.setdefault(x, own)
            fixed[x] = {axis: index for axis, index in known.items() if own.get(axis) == index} if known else known
    return fixed


def _through(view: View, at: Fixed) -> Fixed:
    shape = view.inputs[0].shape
    fixed = {
        axis: index
        for axis, index in enumerate(_read(view, at))
        if shape[axis] != 1 and not any(isinstance(var, Axis) for var in leaves(index))
    }
    # The index of an empty view may be out of range, so what it reads must then be empty too.
    kept = _narrowed(shape, fixed)
    return fixed if fixed and all(size in kept or proves(size - 1) for size in _narrowed(view.shape, at)) else {}


def _narrowed(shape: Shape, at: Fixed) -> Shape:
    return tuple(1 if axis in at else size for axis, size in enumerate(shape))


def _index(shape: Shape, at: Fixed) -> Shape:
    return tuple(at.get(axis, i) for axis, i in enumerate(axes_of(shape)))


def _read(view: View, at: Fixed) -> Shape:
    mapping = {a: at[axis] for axis, a in enumerate(axes_of(view.shape)) if axis in at and isinstance(a, Axis)}
    return tuple(substitute(i, mapping) for i in view.index) if mapping else view.index
