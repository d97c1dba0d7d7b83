"""Gives attention over a fixed, long sequence a running softmax, where that is no slower than whole rows of scores.

Its operands are copied for the routine, which costs a short sequence up to a fifth. So a free length keeps whole rows.
"""

from __future__ import annotations

from ..frontends.compose import movement
from ..frontends.compose.tensor import Tensor
from ..ir.build.builder import Builder
from ..ir.dtypes import HALVES, DType
from ..ir.graph import Constant, Graph, MatMul, Node
from ..ir.matrix import Operands, pick
from ..ir.sizes import round_up
from ..ir.target import Target
from .attention import KEY_BLOCK, KEY_TILE, MOST_WIDTH, Attention, Cache, attend, attention_at
from .reads import Read, still_read

_LEAST_SIDE = 256  # of the scores, to repay the copies
_LEAST_KEYS = 1024  # at which the two tie, in float32 with no mask
_WIDTH_TILE = 64  # the routine's widest register tile


def long_attention(graph: Graph, target: Target) -> Graph:
    found: dict[Node, tuple[Attention, DType]] = {}
    for node in graph.nodes if target.keeps_state else ():
        each = attention_at(node, lambda operand, _: (operand, 1))
        if each and isinstance(node, MatMul) and (dtype := _operand_type(each, node, target)):
            found[node] = each, dtype
    if found:  # scores that something else reads would be computed twice
        operands = {node: [*each.operands, each.keys, each.values] for node, (each, _) in found.items()}
        read = still_read(graph, (node for _, node in graph.outputs), operands)
        found = {node: (each, dtype) for node, (each, dtype) in found.items() if each.scores not in read}
    if not found:
        return graph

    b, new = Builder(), dict[Node, Node]()
    for old in graph.nodes:
        new[old], b.origin = old.rewired(new), old.origin
        if old in found:
            each, dtype = found[old]
            keys, values = (Tensor(b, new[x]).cast(dtype) for x in (each.keys, each.values))
            new[old] = attend(b, each, new, _in_blocks(keys), Cache(values.node, values.shape[2], 1), dtype in HALVES)
    return graph.rewritten(new)


def _operand_type(found: Attention, product: MatMul, target: Target) -> DType | None:
    """In which the routine would multiply, if it is no slower."""
    (_, _, queries, keys), depth, width = found.scores.shape, found.keys.shape[2], product.shape[3]
    if not (isinstance(queries, int) and isinstance(keys, int) and isinstance(depth, int) and isinstance(width, int)):
        return None
    if min(queries, keys) < _LEAST_SIDE or not 1 < depth <= MOST_WIDTH or width > MOST_WIDTH or abs(found.scale) > 1:
        return None
    if any(x.dtype in HALVES or Read.whole(x).before_cast([*HALVES]) for x in (found.keys, found.values)):
        return None  # they have rows of their own
    precision = target.precision if product.may_round and found.scores.may_round else "exact"
    row = pick(target.matrix_ops, Operands(DType.F32, DType.F32, DType.F32), precision, queries, keys, depth)
    _, heads, length = found.mask_rows
    # The routine has no tiles of a matrix unit, pairs only whole vectors, and would store a bias for each head.
    if not row or row.fallback or (row.a in HALVES and depth % target.lanes) or heads != 1:
        return None
    least = _LEAST_KEYS * (4 if row.a in HALVES else 1)
    if length == 1:
        return row.a if keys >= least and width % _WIDTH_TILE == 0 else None
    # A causal mask or a window lets it skip half the keys or more. A short one has been folded into a constant.
    skips = found.comparisons or all(isinstance(mask.read.node, Constant) for mask in found.masks)
    return row.a if skips and keys >= (2 * least if width % _WIDTH_TILE else least // 4) else None


def _in_blocks(turned: Tensor) -> Cache:
    batch, heads, depth, count = turned.shape
    room = round_up(count, KEY_TILE)
    padded = movement.pad(turned, [0] * 4, [0, 0, 0, room - count])
    shape = batch, heads, room // KEY_BLOCK, depth, KEY_BLOCK
    return Cache(padded.view(shape, lambda n, h, t, d, i: (n, h, d, t * KEY_BLOCK + i)).node, room, KEY_BLOCK)
