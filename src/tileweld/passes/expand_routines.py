"""Writes scans and sorts as reductions over pairs of elements, for a chip whose cores are too weak for a routine.

Pairs are taken within blocks, whose totals or best elements then make a shorter problem of the same kind.
"""

from __future__ import annotations

from ..ir import ops
from ..ir.build.builder import Builder
from ..ir.dtypes import DType
from ..ir.graph import Graph, Node, Result, Routine
from ..ir.sizes import Size, ceil_div, maximum, minimum, proves
from ..ir.target import Target

_BLOCK, _LEVELS = 64, 2
_THINNING = 8  # a block has so many elements for each that a sort keeps


def expand_routines(graph: Graph, target: Target) -> Graph:
    if not target.matrix_cores:
        return graph
    b = Builder()
    new: dict[Node, Node] = {}
    results: dict[Node, list[Node]] = {}
    for old in graph.nodes:
        node = new[old] = old.rewired(new)
        b.origin = node.origin
        if isinstance(node, Routine) and (expanded := _expanded(b, node)):
            results[node] = expanded
        elif isinstance(node, Result) and node.inputs[0] in results:
            new[old] = b.reshape(results[node.inputs[0]][node.position], node.shape)
    return graph.rewritten(new)


def _expanded(b: Builder, node: Routine) -> list[Node] | None:
    if node.name not in ("scan", "sort") or (node.name == "scan" and node.sizes[-1] != 0):
        return None
    x = b.reshape(node.inputs[0], node.sizes[:3])
    if node.name == "sort":
        places = b.iota(x.shape, lambda _, i, __: i, DType.I32)
        values, places = _best(b, x, places, node.sizes[3], node.sizes[4] == 1, _LEVELS)
        return [values, b.cast(places, DType.I64), b.iota(node.results[2][1], lambda *_: 0, node.results[2][0])]
    how, exclusive, reverse, _ = node.sizes[3:]
    reduction = next(each for each, number in ops.COMBINATIONS.items() if number == how)
    assert reduction

    def turned(y: Node) -> Node:
        return b.view(y, y.shape, lambda o, i, j: (o, y.shape[1] - 1 - i, j)) if reverse == 1 else y

    return [turned(_running(b, reduction, turned(x), exclusive == 1, _LEVELS))]


def _blocks(b: Builder, x: Node, most: Size | None, fill: float) -> Node:
    """[outer, length, inner] as [outer, blocks, elements, inner]."""
    outer, length, inner = x.shape
    if most is None:
        return b.reshape(x, (outer, 1, length, inner))
    size = minimum(maximum(length, 1), most)
    count = ceil_div(length, size)
    padded = b.pad(x, [0] * 3, [0, count * size - length, 0], fill)
    return b.view(padded, (outer, count, size, inner), lambda o, c, i, j: (o, c * size + i, j))


def _pairs(b: Builder, blocks: Node, rows: Size) -> tuple[Node, Node, Node]:
    """Each block, repeated for so many rows on a new axis before its elements; and the positions along those two."""
    shape = *blocks.shape[:2], rows, *blocks.shape[2:]
    row, column = (b.iota(shape, lambda *i, axis=axis: i[axis], DType.I32) for axis in (2, 3))
    return b.view(blocks, shape, lambda o, c, _, i, j: (o, c, i, j)), row, column


def _joined(b: Builder, blocks: Node) -> Node:
    outer, count, size, inner = blocks.shape
    return b.reshape(blocks, (outer, count * size, inner))


def _running(b: Builder, reduction: ops.Reduction, x: Node, exclusive: bool, levels: int) -> Node:
    identity, is_last = reduction.identity(x.dtype), not levels or proves(_BLOCK - x.shape[1])
    blocks = _blocks(b, x, None if is_last else _BLOCK, identity)
    terms, row, column = _pairs(b, blocks, blocks.shape[2])
    counted = b.apply(ops.LT if exclusive else ops.LE, column, row)
    within = b.reduce(reduction, b.apply(ops.SELECT, counted, terms, b.constant(identity, x.dtype)), [3], keep=False)
    if is_last:
        return _joined(b, within)
    carries = _running(b, reduction, b.reduce(reduction, blocks, [2], keep=False), True, levels - 1)
    whole = b.apply(reduction.combine, b.view(carries, within.shape, lambda o, c, _, j: (o, c, j)), within)
    return b.slice(_joined(b, whole), 1, 0, x.shape[1])


def _best(b: Builder, x: Node, places: Node, k: Size, descending: bool, levels: int) -> tuple[Node, Node]:
    """An element's rank is the count of those that go before it. Padding is last among equals, so it never wins."""
    most = maximum(_THINNING * k, _BLOCK)
    is_last = not levels or proves(most - x.shape[1])
    worst = x.dtype.lowest if descending else float("nan") if x.dtype.is_float else x.dtype.highest
    blocks, sources = (_blocks(b, y, None if is_last else most, fill) for y, fill in ((x, worst), (places, 0)))
    keys = b.cast(blocks, DType.I32) if x.dtype is DType.BOOL else blocks
    other, row, column = _pairs(b, keys, keys.shape[2])
    own = b.view(keys, other.shape, lambda o, c, i, _, j: (o, c, i, j))

    def precedes(first: Node, second: Node) -> Node:
        low, high = (second, first) if descending else (first, second)
        only_nan = b.apply(ops.AND, b.apply(ops.NE, high, high), b.apply(ops.EQ, low, low))
        return b.apply(ops.OR, b.apply(ops.LT, low, high), only_nan) if x.dtype.is_float else b.apply(ops.LT, low, high)

    wins_tie = b.apply(ops.AND, b.apply(ops.LT, column, row), b.apply(ops.NOT, precedes(own, other)))
    counts = b.cast(b.apply(ops.OR, precedes(other, own), wins_tie), DType.I32)
    ranks, row, column = _pairs(b, b.reduce(ops.SUM, counts, [3], keep=False), k)
    found = b.reduce(ops.SUM, b.apply(ops.SELECT, b.apply(ops.EQ, ranks, row), column, 0), [3], keep=False)
    x, places = (_joined(b, b.gather(y, found.shape, lambda o, c, _, j: (o, c, found, j))) for y in (blocks, sources))
    return (x, places) if is_last else _best(b, x, places, k, descending, levels - 1)
