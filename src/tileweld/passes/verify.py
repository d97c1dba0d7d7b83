"""What every pass must leave true."""

from __future__ import annotations

from ..errors import CompilerBug
from ..ir import ops
from ..ir.graph import Concat, Gather, Graph, Iota, MatMul, Node, Pointwise, Reduce, View, axes_of
from ..ir.nests import Lowered
from ..ir.sizes import Axis, Size, bounded, leaves, total
from ..ir.values import Role


def verify(ir: Graph | Lowered, blame: str) -> None:
    if problem := _problem_in_graph(ir) if isinstance(ir, Graph) else _problem_in_nests(ir):
        raise CompilerBug(f"after the pass {blame!r}, {problem}")


def _problem_in_graph(graph: Graph) -> str | None:
    return next((f"{node.origin}: {node!r} is malformed" for node in graph.nodes if not _well_formed(node)), None)


def _well_formed(node: Node) -> bool:
    def own_axes(*indices: Size | None) -> bool:
        used = {var for index in indices if index is not None for var in leaves(index) if isinstance(var, Axis)}
        return used <= set(axes_of(node.shape))

    shapes = [x.shape for x in node.inputs]
    match node:
        case Iota():
            return own_axes(node.value)
        case Pointwise():
            operands = node.inputs[1:] if node.op is ops.SELECT else node.inputs
            typed = len({x.dtype for x in operands}) == 1 and operands[0].dtype in node.op.dtypes
            return typed and shapes == [node.shape] * node.op.arity
        case View():
            return len(node.index) == len(shapes[0]) and own_axes(*node.index, *node.where)
        case Gather():
            selectors = shapes[1:] == [node.shape] * node.index.count(None)
            return selectors and len(node.index) == len(shapes[0]) and own_axes(*node.index)
        case Concat():
            others = {shape[: node.axis] + shape[node.axis + 1 :] for shape in (node.shape, *shapes)}
            length = total(shape[node.axis] for shape in shapes)
            return len(others) == 1 and node.shape[node.axis] in (length, bounded(length))
        case Reduce():
            return node.shape == tuple(1 if a in node.axes else size for a, size in enumerate(shapes[0]))
        case MatMul():
            *batch, m, n = node.shape
            return shapes == [(*batch, m, shapes[0][-1]), (*batch, shapes[0][-1], n)]
    return True


def _problem_in_nests(lowered: Lowered) -> str | None:
    written = {*lowered.inputs, *lowered.constants}
    for nest in lowered.nests:
        if not nest.value.axes <= {*nest.axes, *nest.reduced} or not leaves(nest.offset) >= set(nest.axes):
            return f"the loops and the indices of this nest differ:\n{nest}"
        for buffer in nest.reads:
            if buffer not in written and buffer.size != 0:
                return f"{buffer} is read before it is written"
        if nest.buffer.role not in (Role.OUTPUT, Role.TEMPORARY):
            return f"{nest.buffer} is written"
        written.update(nest.writes)
    return None
