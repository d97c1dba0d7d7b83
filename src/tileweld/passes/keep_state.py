"""Makes state that only gains rows stay in place, so that a run writes its own rows and copies none.

Such an input gets a second parameter, its buffer, which `ir/state.py` describes. The input itself and its output keep
only their sizes. Where attention alone reads a buffer, that decides its layout, and a lower precision its type.
Afterwards there are no splices, on any target.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from ..frontends.compose import movement
from ..frontends.compose.routines import routine
from ..frontends.compose.tensor import Tensor
from ..ir.build.builder import Builder
from ..ir.dtypes import DType
from ..ir.graph import Concat, Graph, Guard, Input, Node, Parameter, Shape, Splice, Update, View
from ..ir.program import Guess
from ..ir.sizes import Size, Symbol, product, round_up
from ..ir.state import buffer_name
from ..ir.target import Target
from .attention import KEY_BLOCK, KEY_TILE, Attention, Cache, attend, attention_at

_Grown = Concat | Splice
_MISFIT = "the lengths of sequence {left} do not fit its past and its new rows. Check the inputs."


def keep_state(graph: Graph, target: Target) -> Graph:
    grown = _grown(graph) if target.keeps_state else {}
    if not grown and not any(isinstance(node, Splice) for node in graph.nodes):
        return graph
    caches = {node for node in grown if node.axis == 2}
    found = {node: each for node in graph.nodes if caches and (each := attention_at(node, caches))}
    while wasted := [node for read in [_read(graph, grown, found)] for node, x in found.items() if x.scores in read]:
        found = {node: each for node, each in found.items() if node not in wasted}
    read = _read(graph, grown, found)
    keys, values = ({getattr(each, side) for each in found.values()} for side in ("keys", "values"))
    private = set() if graph.lends_state else {x for x in keys | values if read.isdisjoint([x, x.inputs[0]])}
    narrows = private == keys | values and target.precision != "exact"
    has_pairs = any(op.a is DType.BF16 and not op.fallback for op in target.matrix_ops)  # where those are faster
    may_round = has_pairs and target.precision != "exact"

    b, buffers, new = Builder(), _Buffers(graph), dict[Node, Node]()
    kept: dict[Node, Cache] = {}
    for x in grown:
        dtype = DType.BF16 if narrows and x in private and x.dtype is DType.F32 else x.dtype
        kept[x] = buffers.add(x, dtype, KEY_BLOCK if x in private - values else 1)
        new[x.inputs[0]] = _rows(b, kept[x], x.inputs[0], x.axis)
    updates = []
    for old in (node for node in graph.nodes if node not in new):
        node: Node = old.rewired(new)
        b.origin = old.origin
        if old in kept and isinstance(node, _Grown) and isinstance(buffer := kept[old].buffer, Input):
            written = _appended(b, node, kept[old], clears=not graph.lends_state)
            updates.append(("", Update(written.dtype, written.shape, (written,), b.origin, buffer.position, True)))
            kept[old] = kept[old]._replace(buffer=written)
            node = _rows(b, kept[old], old, node.axis)
        elif each := found.get(old):
            node = b.cast(attend(b, each, new, kept[each.keys], kept[each.values], may_round), old.dtype)
        elif isinstance(node, Splice):
            node = _composed(b, node)
        new[old] = node
    graph = graph.rewritten(new)
    empty = {name: _only_sizes(b, node) for node, name in grown.items()}
    outputs = (*((name, empty.get(name, node)) for name, node in graph.outputs), *updates)
    parameters, guards = tuple(buffers.parameters), (*graph.guards, *buffers.guards)
    return replace(graph, outputs=outputs, parameters=parameters, guards=guards, labels=buffers.labels)


def _grown(graph: Graph) -> dict[_Grown, str]:
    """The outputs that are their input and more rows, with their names."""
    if not graph.state or (graph.ports and not graph.ports.are_plain):
        return {}
    results, readers = dict(graph.results), Counter(x for node in graph.nodes for x in node.inputs)
    readers.update(results.values())
    claims = Counter(results.get(output) for _, output in graph.state)
    grown = {}
    for name, output in graph.state:
        node = results.get(output)
        if not isinstance(node, _Grown) or claims[node] > 1 or not isinstance(old := node.inputs[0], Input):
            continue
        # A splice may write over rows that another reader would still want.
        suits = readers[old] == 1 if isinstance(node, Splice) else not graph.lends_state
        if suits and graph.parameters[old.position].name == name and 0 not in node.shape:
            grown[node] = output
    return grown


def _read(graph: Graph, grown: dict[_Grown, str], found: dict[Node, Attention]) -> set[Node]:
    """The nodes that are read as ordinary tensors."""
    read = {node for name, node in graph.outputs if name not in grown.values()}
    for node in reversed(graph.nodes):
        if node in grown:
            read.update(node.inputs[1:])
        elif node in read:
            read.update(found[node].operands if node in found else node.inputs)
    return read


class _Buffers:
    """The signature, as it gains them."""

    def __init__(self, graph: Graph) -> None:
        self.parameters, self.labels, self.is_lent = list(graph.parameters), dict(graph.labels), graph.lends_state
        self.guards: list[Guard] = []

    def add(self, node: _Grown, dtype: DType, block: int) -> Cache:
        old, axis = node.inputs[0], node.axis
        assert isinstance(old, Input)
        own, rows = self.parameters[old.position], node.shape[axis]
        message = f"the state {own.name!r} needs {{left}} on an axis, and has {{right}}."
        if self.is_lent:
            self.guards.append(Guard(rows, "<=", old.shape[axis], message))
            return Cache(replace(old, shape=(*old.shape, 1)), old.shape[axis], 1)
        self.parameters[old.position] = replace(own, dims=(*own.dims, 0))
        dims, room = list(old.shape), self._symbol("room")
        for position, size in enumerate(old.shape):
            if position != axis and not isinstance(size, int):
                dims[position] = self._symbol(f"{own.name}_{position}")
                self.guards.append(Guard(size, "==", dims[position], message))
        dims[axis] = room
        self.guards.append(Guard(round_up(rows, KEY_TILE if block > 1 else 1), "<=", room * block, message, Guess.ROOM))
        self.parameters.append(Parameter(buffer_name(own.name, axis), dtype, (*dims, block)))
        shape = (*old.shape[:axis], room, *old.shape[axis + 1 :], block)
        return Cache(Input(dtype, shape, (), None, len(self.parameters) - 1), room * block, block)

    def _symbol(self, label: str) -> Symbol:
        symbol = Symbol(f"kept{len(self.labels)}")
        self.labels[symbol] = label
        return symbol


def _rows(b: Builder, cache: Cache, like: Node, axis: int) -> Node:
    def index(*i: Size) -> Shape:
        return *i[:axis], i[axis] // cache.block, *i[axis + 1 :], i[axis] % cache.block

    return b.cast(b.view(cache.buffer, like.shape, index), like.dtype)


def _appended(b: Builder, node: _Grown, cache: Cache, clears: bool) -> Node:
    axis, buffer, (old, *rest) = node.axis, cache.buffer, node.inputs
    rows, *span = rest if isinstance(node, Splice) else [b.concat(rest, axis)]
    operands = [Tensor(b, x) for x in (b.cast(rows, buffer.dtype), *span)]
    first, outer, inner = node.shape[:axis][:1], node.shape[1:axis], node.shape[axis + 1 :]
    sizes: Shape = product(first), product(outer), rows.shape[axis], product(inner), cache.room, cache.block
    sizes += node.shape[axis] * clears, int(bool(span)), old.shape[axis], node.limit if isinstance(node, Splice) else 0
    results = [(buffer.dtype, buffer.shape)]
    assert isinstance(buffer, Input)
    sizes += (buffer.position,)  # so that two states which gain the same rows are not merged
    return routine(b, "append", buffer.dtype, operands, results, sizes, [_MISFIT] * bool(span))[0].node


def _composed(b: Builder, node: Splice) -> Node:
    (past, new, *span), axis = (Tensor(b, x) for x in node.inputs), node.axis
    start, count = (x.unsqueeze(range(1, node.rank)) for x in span)
    after = [size - own for size, own in zip(node.shape, past.shape, strict=True)]
    old = movement.pad(past, [0] * node.rank, after)
    rows = old.positions(axis, DType.I32) - start
    written = (rows >= 0) & (rows < count)
    length, limit = (Tensor(b, b.scalar(size, DType.I32)) for size in (past.shape[axis], node.limit))
    fits = (start >= 0) & (start <= length) & (count >= 0) & (start + count <= limit)
    sources = fits.select(written.select(rows, 0), DType.I32.highest)  # an index past the end fails the run
    moved = new.gather(old.shape, lambda *i: (*i[:axis], sources, *i[axis + 1 :]))
    return written.select(moved, (rows < 0).select(old, 0)).node


def _only_sizes(b: Builder, node: Node) -> Node:
    return View(node.dtype, (*node.shape, 0), (b.constant(0, node.dtype),), node.origin, ())
