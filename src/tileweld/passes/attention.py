"""Finds attention over keys and values that are kept as state, and calls the routine that computes it.

It knows no op: only a product, scales, a cap, masks, a softmax and a product, however an exporter wrote them.
"""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from ..frontends.compose.routines import routine
from ..frontends.compose.tensor import Tensor, concat
from ..ir import ops
from ..ir.build.builder import Builder
from ..ir.dtypes import HALVES, DType
from ..ir.graph import Iota, MatMul, Node, Pointwise, Reduce, Shape, View, axes_of, strides_of
from ..ir.sizes import Axis, Size, minimum, product, stride, substitute
from ..ir.tile import HIDING
from .reads import Read
from .simplify import uniform

# The limits of include/routines/attend.h.
KEY_BLOCK, KEY_TILE = 16, 64
_MOST_WIDTH, _FEW_QUERIES, _MOST_PARTS, _PART_EXTRA = 256, 4, 32, 32

_SINGLE = (DType.F32, *HALVES)
_DEEPEST = 24  # steps that a search follows


class _Mask(NamedTuple):
    """A bias; or with a `fill`, a condition under which that replaces the score, if it is as `hides` says."""

    read: Read
    fill: float | None = None
    hides: bool = False


@dataclass(frozen=True)
class Attention:
    """softmax(masks(cap * tanh(scale * query @ keys))) @ values, over [batch, heads, length, width]."""

    scores: MatMul
    keys: Node
    values: Node
    scale: float
    cap: float = 0  # or no tanh
    masks: tuple[_Mask, ...] = ()
    clears: bool = False  # weights that are NaN become 0
    blank: Read | None = None  # whether a row's weights all become 0

    @property
    def operands(self) -> list[Node]:
        """Beside the caches."""
        return [
            self.scores.inputs[0],
            *(mask.read.node for mask in self.masks),
            *([self.blank.node] if self.blank else []),
        ]


class Cache(NamedTuple):
    buffer: Node
    room: Size  # in rows
    block: int


def attention_at(node: Node, caches: Container[Node]) -> Attention | None:
    """If the node is its last product."""
    if not isinstance(node, MatMul) or node.rank != 4 or node.dtype not in _SINGLE or 0 in node.shape:
        return None
    values, factor = _cached(node.inputs[1], caches, is_transposed=False)
    weights, clears, blank = _uncast(node.inputs[0]), False, None
    while values and (parts := _operands(weights, ops.SELECT)) and uniform(parts[1]) == 0:
        condition, weights = Read.whole(parts[0]), _uncast(parts[2])
        if [_uncast(x) for x in _operands(parts[0], ops.NE)] == [weights] * 2:
            clears = True
        elif not blank and _slope(condition, axes_of(weights.shape)[3]) == 0:
            blank = condition
        else:
            return None
    match weights:
        case Pointwise(
            op=ops.DIV,
            inputs=(
                Pointwise(op=ops.EXP_NONPOSITIVE, inputs=(Pointwise(inputs=(scores, View(inputs=(peak,)))),)) as grown,
                View(where=(), inputs=(Reduce(reduction=ops.SUM, axes=(3,)) as total,)) as spread,
            ),
        ) if values and factor == 1 and (total.inputs[0], total.shape) == (grown, peak.shape):
            found = _scores(scores, values, caches, _DEEPEST // 2) if spread.index == axes_of(total.shape) else None
            return found and replace(found, clears=clears, blank=blank)
    return None


def _operands(node: Node, op: ops.Op) -> tuple[Node, ...]:
    return node.inputs if isinstance(node, Pointwise) and node.op is op else ()


def _uncast(node: Node) -> Node:
    while (inner := _operands(node, ops.CAST)) and inner[0].dtype in _SINGLE and node.dtype in _SINGLE:
        node = inner[0]
    return node


def _cached(operand: Node, caches: Container[Node], is_transposed: bool) -> tuple[Node | None, float]:
    """The cache whose first rows it is, each head repeated for a group; and a factor on that."""
    read, factor = Read.whole(operand), 1.0
    while read.node not in caches:
        if (parts := read.operands(ops.MUL)) and (scale := uniform(parts[1].node)):
            read, factor = parts[0], factor * scale
        elif inner := read.before_cast(_SINGLE):
            read = inner
        else:
            return None, 1
    order = (0, 1, 3, 2) if is_transposed else (0, 1, 2, 3)
    (batch, heads, _, width), (b, h, t, d) = ([x[n] for n in order] for x in (operand.shape, axes_of(operand.shape)))
    cache = read.node
    if cache.rank != 4 or cache.dtype not in _SINGLE or (cache.shape[0], cache.shape[3]) != (batch, width):
        return None, 1
    if not (isinstance(heads, int) and isinstance(own := cache.shape[1], int) and own and heads % own == 0):
        return None, 1
    fits = isinstance(width, int) and 0 < width <= _MOST_WIDTH and read.index == (b, h // (heads // own), t, d)
    return cache if fits else None, factor


def _scores(node: Node, values: Node, caches: Container[Node], steps: int) -> Attention | None:
    node = _uncast(node)
    if isinstance(node, MatMul):
        keys, scale = _cached(node.inputs[1], caches, is_transposed=True)
        is_pair = keys and (keys.dtype, keys.shape[1]) == (values.dtype, values.shape[1])
        return Attention(node, keys, values, scale) if keys and is_pair else None
    if not (isinstance(node, Pointwise) and steps):
        return None
    for position in range(node.op is ops.SELECT, len(node.inputs)):
        if not (found := _scores(node.inputs[position], values, caches, steps - 1)):
            continue
        others = [x for n, x in enumerate(node.inputs) if n != position]
        number = uniform(others[-1]) if others else None
        if node.op is ops.ADD:
            return replace(found, masks=(*found.masks, _Mask(Read.whole(others[0]))))
        if node.op is ops.SELECT and number is not None and number <= HIDING:
            return replace(found, masks=(*found.masks, _Mask(Read.whole(others[0]), number, position == 2)))
        if node.op is ops.TANH and not (found.masks or found.cap):
            return replace(found, cap=1)
        if number and math.isfinite(number) and not found.masks and node.op in (ops.MUL, ops.DIV)[: 2 - position]:
            factor = number if node.op is ops.MUL else 1 / number
            return replace(found, cap=found.cap * factor) if found.cap else replace(found, scale=found.scale * factor)
    return None


def _slope(read: Read, axis: Size, steps: int = _DEEPEST) -> Size | None:
    """By how much it grows with each step along the axis, if that is known. Only integers have any but 0."""
    node = read.node
    if not read.uses([axis]):
        return 0
    if isinstance(node, Iota) and isinstance(axis, Axis):
        own = {a: i for a, i in zip(axes_of(node.shape), read.index, strict=True) if isinstance(a, Axis)}
        return stride(substitute(node.value, own), axis)
    if not (isinstance(node, Pointwise) and steps):
        return None
    slopes = []
    for operand in read.operands(node.op):
        if (slope := _slope(operand, axis, steps - 1)) is None:
            return None
        slopes.append(slope)
    if all(slope == 0 for slope in slopes):
        return 0
    if node.dtype not in (DType.I32, DType.I64) or node.op not in (ops.CAST, ops.ADD, ops.SUB):
        return None
    return slopes[0] if node.op is ops.CAST else slopes[0] + slopes[1] * (1 if node.op is ops.ADD else -1)


def _comparisons(masks: tuple[_Mask, ...], column: Size) -> list[tuple[Read, Read, bool, bool]] | None:
    """If they only bound the visible keys: each bound's two sides, whether it is strict, and whether it is upper."""
    pending: list[Read] = []
    found: list[tuple[Read, Read, bool, bool]] = []
    for mask in masks:
        parts = mask.read.operands(ops.SELECT) if mask.fill is None else []
        if mask[1:] != (-math.inf, False) and [uniform(x.node) for x in parts[1:]] != [0, -math.inf]:
            return None
        pending.append(parts[0] if parts else mask.read)
    while pending and len(found) + len(pending) < _DEEPEST:
        if both := (condition := pending.pop()).operands(ops.AND):
            pending += both
            continue
        sides = condition.operands(ops.LT) or condition.operands(ops.LE)
        slopes = [_slope(side, column) for side in sides]
        if slopes not in ([1, 0], [0, 1]):
            return None
        found.append((sides[0], sides[1], bool(condition.operands(ops.LT)), slopes[0] == 1))
    return None if pending else found


def attend(b: Builder, found: Attention, new: dict[Node, Node], keys: Cache, values: Cache, may_round: bool) -> Node:
    """The last product, in float32. `new` has what the operands have become."""
    shape, axes = found.scores.shape, axes_of(found.scores.shape)
    (batch, heads, length, count), (_, cached, _, depth), width = shape, found.keys.shape, found.values.shape[3]
    group = heads // cached

    def at(read: Read, part: Shape) -> Tensor:
        """At the index 0 of each axis on which the part has the size 1."""
        fixed = {a: 0 for a, size in zip(axes, part, strict=True) if size == 1 and isinstance(a, Axis)}
        index = tuple(substitute(i, fixed) for i in read.index)
        return Tensor(b, View(read.node.dtype, part, (new[read.node],), b.origin, index))

    reads = [mask.read for mask in found.masks]
    rows = tuple(n if any(_slope(x, a) != 0 for x in reads) else 1 for n, a in zip(shape[:3], axes, strict=False))
    bias = zero = Tensor(b, b.constant(0, DType.F32))
    if (comparisons := _comparisons(found.masks, axes[3])) is None:
        for mask in found.masks:
            x = at(mask.read, (*rows, count))
            choices = (mask.fill or 0, bias)[:: 1 if mask.hides else -1]
            bias = bias + x.cast(DType.F32) if mask.fill is None else x.select(*choices)
        (spans,) = routine(b, "visible", DType.F32, [bias], [(DType.I64, (*rows, 3))], [product(rows), count])
    else:
        bounds = [[zero.cast(DType.I64)], [Tensor(b, b.constant(DType.I64.highest, DType.I64))]]
        for left, right, is_strict, is_upper in comparisons:
            gap = at(right, (*rows, 1)).cast(DType.I64) - at(left, (*rows, 1)).cast(DType.I64) - is_strict
            bounds[is_upper].append(gap + 1 if is_upper else -gap)
        ends = reduce(Tensor.at_least, bounds[0]), reduce(Tensor.at_most, bounds[1]), bounds[0][0]
        spans = concat([x.broadcast((*rows, 1)) for x in ends], 3)
    query = Tensor(b, new[found.scores.inputs[0]]).cast(DType.F32).scaled(found.scale)
    query = query.view((batch, cached, length, group, depth), lambda n, h, s, g, d: (n, h * group + g, s, d))
    operands = [query, Tensor(b, keys.buffer), Tensor(b, values.buffer), spans, bias, zero.constant(found.cap)]
    parts = batch * heads * minimum(length, _FEW_QUERIES) * _MOST_PARTS * (width + _PART_EXTRA)
    results = [(DType.F32, (batch, length, heads, width)), (DType.F32, (parts,))]
    steps = (0 if size == 1 else step for size, step in zip(rows, strides_of(rows), strict=True))
    sizes = batch, cached, length, group, depth, width, count, keys.room, values.room, keys.block, *steps
    flags = int(found.clears), int(may_round)
    y = routine(b, "attend", keys.buffer.dtype, operands, results, (*sizes, *flags))[0].transpose((0, 2, 1, 3))
    return (at(found.blank, (*shape[:3], 1)).select(0, y) if found.blank else y).node
