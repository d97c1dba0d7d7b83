"""Loop-invariant code motion: moves out of a loop's body what need not be done in each iteration.

- A carried tensor that the body hands on as it is becomes a captured one, or a constant.
- What depends on no iteration is computed once.
- Where iterations count through the rows of a tensor and multiply each by one matrix, a single matmul does all rows.

What moves also runs if the body never does, so it must be unable to fail, and must not rely on the body's guards.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .. import ops
from ..dtypes import DType
from ..graph import (
    Concat,
    Constant,
    Gather,
    Graph,
    Input,
    Iota,
    MatMul,
    Node,
    Pointwise,
    Reduce,
    Shape,
    View,
    Windowed,
    axes_of,
)
from ..sizes import Axis, Size, product, proves, substitute, total
from .builder import Builder

_MOST_WIDENING = 8  # of rows by their matrix: the products of all iterations are in memory at once


class Body(NamedTuple):
    graph: Graph
    carried: Mapping[int, Node]  # the first values of those that are left, by their former positions
    captured: Sequence[Node]


class _Row(NamedTuple):
    """A tensor of the body that is one position on the first axis of a tensor outside."""

    rows: Node
    position: Node  # an integer scalar of the body
    gather: Node  # which is blamed for a position out of range


def without_invariants(b: Builder, body: Body, count: Size | None) -> Body:
    """`b` builds the graph around the loop."""
    graph, origin = body.graph, b.origin
    results = [node for _, node in graph.results]
    steady = {
        n
        for n, first in body.carried.items()
        if _is_parameter(results[1 + n], 1 + n) and b.shape(first) == b.shape(results[1 + n])
    }
    if len(steady) == len(results) - 1:  # with no results the loop would be dropped, even an endless one
        return body
    given = {1 + n: body.carried[n] for n in steady} | dict(enumerate(body.captured, 1 + len(body.carried)))
    counters = {0, *(1 + n for n in body.carried if _counts(results[1 + n], 1 + n))}
    analysis = _Analysis(b, graph, given, counters, count)
    b.origin = origin

    child, kept = b.child(), {n: x for n, x in body.carried.items() if n not in steady}
    parameters = {
        position: child.input(p.name, p.dtype, p.dims)
        for position, p in enumerate(graph.parameters)
        if position not in given
    }
    outputs = list(graph.outputs)
    first_result = next(n for n, (_, node) in enumerate(outputs) if node is results[0])
    outputs = [output for n, output in enumerate(outputs, -first_result - 1) if n not in steady]

    needed = {node for _, node in outputs}
    for node in reversed(graph.nodes):
        if node in needed and node not in analysis.moved:
            row = analysis.products.get(node)
            needed.update([row.position] if row else node.inputs)
    new: dict[Node, Node] = {}
    for node in filter(needed.__contains__, graph.nodes):
        if node in analysis.moved:
            new[node] = child.capture(analysis.outside[node])
        elif isinstance(node, Input):
            new[node] = (
                parameters[node.position] if node.position in parameters else child.capture(given[node.position])
            )
        elif row := analysis.products.get(node):
            child.origin = row.gather.origin
            position = View(DType.I64, node.shape, (child.cast(new[row.position], DType.I64),), child.origin, ())
            inputs = (child.capture(row.rows), position)
            new[node] = Gather(node.dtype, node.shape, inputs, child.origin, (None, *axes_of(node.shape)))
        else:
            new[node] = replace(node, inputs=tuple(new[x] for x in node.inputs))
    made = tuple((name, new[node]) for name, node in outputs)
    return Body(replace(graph, parameters=child.finish([]).parameters, outputs=made), kept, child.captured)


def _counts(following: Node, position: int) -> bool:
    """Whether it is that parameter plus or minus a constant."""
    if not isinstance(following, Pointwise) or following.op not in (ops.ADD, ops.SUB):
        return False
    operands = list(map(_unviewed, following.inputs))
    return any(_is_parameter(x, position) for x in operands) and any(isinstance(x, Constant) for x in operands)


def _is_parameter(node: Node, position: int) -> bool:
    return isinstance(node, Input) and node.position == position


def _unviewed(node: Node) -> Node:
    while isinstance(node, View) and not node.where:
        node = node.inputs[0]
    return node


def _selector(gather: Gather) -> Node:
    """Its indices, before they were broadcast and widened."""
    x = _unviewed(gather.inputs[1])
    is_widened = isinstance(x, Pointwise) and x.op is ops.CAST and x.inputs[0].dtype.is_integer
    return _unviewed(x.inputs[0]) if is_widened else x


class _Analysis:
    def __init__(
        self, b: Builder, graph: Graph, given: Mapping[int, Node], counters: set[int], count: Size | None
    ) -> None:
        self.b, self.count = b, count
        self.outside: dict[Node, Node] = {}  # each invariant, as a tensor of the graph around the loop
        self.moved: set[Node] = set()  # the invariants that are worth storing
        self.products: dict[Node, _Row] = {}
        self._counted: set[Node] = set()  # depends on nothing but counters and invariants
        self._rows: dict[Node, _Row] = {}
        for node in graph.nodes:
            if isinstance(node, Input):
                if node.position in given and b.shape(given[node.position]) == b.shape(node):
                    self.outside[node] = given[node.position]
            elif all(x in self.outside for x in node.inputs) and self._is_safe(node):
                self.outside[node] = replace(node, inputs=tuple(self.outside[x] for x in node.inputs))
                if self._is_worth_storing(node):
                    self.moved.add(node)
            is_counter = isinstance(node, Input) and node.position in counters
            follows = isinstance(node, View | Pointwise) and self._counted.issuperset(node.inputs)
            if is_counter or follows or node in self.outside:
                self._counted.add(node)
        # A loop that data may end at any time might need few of the rows.
        if graph.results[0][1] in self._counted:
            for node in graph.nodes:
                self._find_rows(node)

    def _exists(self, shape: Shape, *others: Size) -> bool:
        b = self.b
        return all(map(b.knows, (*shape, *others))) and all(proves(b.resolve(size)) for size in shape)

    def _within(self, index: Sequence[Size], shape: Shape, where: Shape = ()) -> bool:
        sides = (side for i, size in zip(index, shape, strict=True) for side in (i, size - 1 - i))
        return all(side in where or proves(self.b.resolve(side)) for side in sides)

    def _is_safe(self, node: Node) -> bool:
        shape, shapes = self.b.shape(node), list(map(self.b.shape, node.inputs))
        match node:
            case Constant():
                return True
            case Iota():
                return self._exists(shape, node.value)
            case View():
                return self._exists(shape, *node.index, *node.where) and self._within(node.index, shapes[0], node.where)
            case Pointwise():
                return set(shapes) == {shape}
            case Reduce():
                return shape == tuple(1 if axis in node.axes else size for axis, size in enumerate(shapes[0]))
            case Concat():
                others = {each[: node.axis] + each[node.axis + 1 :] for each in (shape, *shapes)}
                return len(others) == 1 and total(each[node.axis] for each in shapes) == shape[node.axis]
            case MatMul():
                return shapes == [(*shape[:-1], shapes[0][-1]), (*shape[:-2], shapes[0][-1], shape[-1])]
            case Windowed():
                fixed = all(isinstance(size, int) for each in (shape, *shapes) for size in each[1:])
                return fixed and shape[0] == shapes[0][0] and self._exists(shape, *node.before)
        return False

    def _is_worth_storing(self, node: Node) -> bool:
        """Views cost nothing where they are. A pointwise op on nothing but broadcasts may be far larger than they."""
        if isinstance(node, Pointwise):
            count = product(self.b.shape(node))
            sources = (x for x in map(_unviewed, node.inputs) if x in self.moved or isinstance(x, Input | Constant))
            return any(proves(product(self.b.shape(x)) - count) for x in sources)
        return not isinstance(node, Constant | Iota | View)

    def _find_rows(self, node: Node) -> None:
        b, shape = self.b, self.b.shape(node)
        b.origin = node.origin
        if isinstance(node, Gather) and len(node.inputs) == 2 and node.inputs[0] in self.outside:
            source, position, axis = self.outside[node.inputs[0]], _selector(node), node.index.index(None)
            own, index = b.shape(source), node.index[:axis] + node.index[axis + 1 :]
            is_row = own[:axis] + own[axis + 1 :] == shape and index == axes_of(node.shape)
            takes_all = self.count is None or proves(b.resolve(self.count - own[axis]))
            if is_row and takes_all and position.rank == 0 and position in self._counted - self.outside.keys():
                order = (axis, *(other for other in range(source.rank) if other != axis))
                self._rows[node] = _Row(b.transpose(source, order), position, node)
        elif isinstance(node, View) and not node.where and (row := self._rows.get(node.inputs[0])):
            if self._is_safe(node) and proves(product(b.shape(node.inputs[0])) - product(shape)):

                def at(first: Size, *i: Size) -> Shape:
                    mapping = {a: j for a, j in zip(axes_of(node.shape), i, strict=True) if isinstance(a, Axis)}
                    return (first, *(substitute(entry, mapping) for entry in node.index))

                self._rows[node] = row._replace(rows=b.view(row.rows, (row.rows.shape[0], *shape), at))
        elif isinstance(node, MatMul) and (row := self._rows.get(node.inputs[0])) and node.inputs[1] in self.outside:
            matrix = self.outside[node.inputs[1]]
            depth, width = b.shape(matrix)[-2:]
            if self._is_safe(node) and proves(_MOST_WIDENING * depth - width):
                inputs = (row.rows, b.broadcast(matrix, (row.rows.shape[0], *matrix.shape)))
                rows = replace(node, shape=(row.rows.shape[0], *shape), inputs=inputs)
                self.products[node] = row._replace(rows=rows)
