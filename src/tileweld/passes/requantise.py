"""Keeps a statically quantised network in its codes, and makes each requantisation a few instructions.

Between an integer product and the next codes lie zero points, scales, a bias and perhaps a residual sum or a clip.
That is a clipped sum of integers times constants, and the constants are worked out here in float64. It rounds less
often than the graph did, which may flip a code at a tie, so it is done only behind an integer product. A maximum over
a window, and a view, take the codes and leave the scale for later.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..ir import ops
from ..ir.build.builder import Builder
from ..ir.build.quantised import BYTES, LONGEST_SUM
from ..ir.dtypes import DType
from ..ir.graph import Constant, Conv, Graph, MatMul, Node, Pointwise, Pool, View, axes_of
from ..ir.sizes import leaves, proves
from ..ir.target import Target
from .simplify import uniform

_MOST_TERMS, _MOST_CONSTANTS = 4, 1 << 16
_LARGEST_SHIFT = 1 << 11  # in codes. A larger one would cancel against its terms, and lose the bits that decide a code.
_LARGEST_SUMMAND = 1 << 29  # that a sum of up to LONGEST_SUM products has room for


@dataclass(frozen=True)
class _Affine:
    """The sum of integer nodes times their factors, plus a shift, clipped. The arrays broadcast to the node's shape."""

    factors: Mapping[Node, ops.Array]
    shift: ops.Array
    low: float = -math.inf
    high: float = math.inf
    roundings: int = 0  # of the graph's products and quotients that it stands for

    @property
    def is_clipped(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)

    def times(self, factor: ops.Array) -> _Affine | None:
        bounds = self.low, self.high
        if self.is_clipped:
            if factor.size != 1 or not factor.item() > 0:
                return None
            bounds = self.low * factor.item(), self.high * factor.item()
        factors = {node: own * factor for node, own in self.factors.items()}
        return _Affine(factors, self.shift * factor, *bounds, self.roundings + 1)

    def plus(self, other: _Affine, sign: int) -> _Affine | None:
        if self.is_clipped or other.is_clipped:
            return None
        factors = dict(self.factors)
        for node, own in other.factors.items():
            factors[node] = factors.get(node, 0) + sign * own
        total = _Affine(factors, self.shift + sign * other.shift, roundings=self.roundings + other.roundings)
        return total if len(factors) <= _MOST_TERMS else None

    def clipped(self, low: float, high: float) -> _Affine:
        return replace(self, low=min(max(self.low, low), high), high=min(max(self.high, low), high))

    @property
    def codes(self) -> Node | None:
        """The one node that it has, if it scales all of that alike."""
        (node, factor), *others = self.factors.items()
        return node if not others and factor.size == self.shift.size == 1 and node.dtype in BYTES else None


def requantise(graph: Graph, target: Target) -> Graph:
    if not target.matrix_ops or not any(map(_is_integer_product, graph.nodes)):
        return graph
    b, forms = Builder(), dict[Node, _Affine]()
    behind: set[Node] = set()
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = old.rewired(new)
        b.origin = node.origin
        if _is_integer_product(node) or not behind.isdisjoint(node.inputs):
            with np.errstate(all="ignore"):
                if (form := _affine(node, forms)) and form.factors:
                    forms[node] = form
                node = _requantised(b, node, forms) or node
            behind.add(node)
        new[old] = node
    return graph.rewritten(new)


def _is_integer_product(node: Node) -> bool:
    return isinstance(node, MatMul | Conv) and node.dtype is DType.I32


def _constant(node: Node) -> ops.Array | None:
    """In float64, and with the size 1 on axes that it repeats along."""
    own = axes_of(node.shape)
    source, index = (node.inputs[0], node.index) if isinstance(node, View) and not node.where else (node, own)
    if not isinstance(source, Constant) or not 0 < source.value.size <= _MOST_CONSTANTS:
        return None
    used = set().union(*map(leaves, index))
    shape = tuple(size if axis in used else 1 for size, axis in zip(node.shape, own, strict=True))
    value = Builder().constant_value(View(node.dtype, shape, (source,), None, index))
    if value is None or value.size > _MOST_CONSTANTS:
        return None
    return value.astype(np.float64).reshape(() if value.size == 1 else value.shape)


def _affine(node: Node, forms: Mapping[Node, _Affine]) -> _Affine | None:
    def of(x: Node) -> _Affine | None:
        return forms.get(x) or (None if (value := _constant(x)) is None else _Affine({}, value))

    match node:
        case MatMul() | Conv() if _is_integer_product(node):
            depth = node.inputs[0].shape[-1] if isinstance(node, MatMul) else math.prod(node.inputs[1].shape[1:])
            is_short = node.inputs[0].dtype in BYTES and proves(LONGEST_SUM - depth)
            return _Affine({node: np.ones(())}, np.zeros(())) if is_short else None
        case Pointwise(op=ops.CAST, dtype=DType.F32, inputs=(x,)) if x.dtype.is_integer:
            return forms.get(x) or _Affine({x: np.ones(())}, np.zeros(()))
        case Pointwise(op=ops.ADD | ops.SUB, dtype=DType.I32, inputs=(x, y)) if x in forms:
            total = forms[x].plus(shift, -1 if node.op is ops.SUB else 1) if (shift := of(y)) else None
            return total if total and len(total.factors) == 1 and np.abs(total.shift).max() < _LARGEST_SUMMAND else None
        case Pointwise(op=op, dtype=DType.F32, inputs=(x, y)) if x in forms or y in forms:
            if not ((left := of(x)) and (right := of(y))):
                return None
            if op in (ops.ADD, ops.SUB):
                return left.plus(right, -1 if op is ops.SUB else 1)
            left, right = (right, left) if right.factors and op is not ops.DIV else (left, right)
            if op in (ops.MUL, ops.DIV) and not right.factors:
                return left.times(right.shift if op is ops.MUL else 1 / right.shift)
            if op in (ops.MAX, ops.MIN) and not right.factors and right.shift.size == 1 and np.isfinite(right.shift):
                bound = right.shift.item()
                return left.clipped(*((bound, math.inf) if op is ops.MAX else (-math.inf, bound)))
        case View(where=(), inputs=(x,)) | Pool(reduction=ops.MAXIMUM, inputs=(x,)) if x in forms:
            if (codes := forms[x].codes) and (isinstance(node, View) or _takes_codes(node, forms[x].factors[codes])):
                moved = replace(node, dtype=codes.dtype, inputs=(codes,))
                return replace(forms[x], factors={moved: forms[x].factors[codes]})
    return None


def _takes_codes(pool: Pool, scale: ops.Array) -> bool:
    """A window that lies wholly in the padding would give the lowest code, and not minus infinity."""
    sides = zip(pool.shape[2:], pool.inputs[0].shape[2:], pool.strides, pool.window, pool.before, strict=True)
    inside = (proves(taps - 1 - pad) and proves(n + pad - 1 - (out - 1) * step) for out, n, step, taps, pad in sides)
    return scale.item() > 0 and max(pool.dilations) == 1 and all(inside)


def _requantised(b: Builder, node: Node, forms: Mapping[Node, _Affine]) -> Node | None:
    """For cast(clip(rint(x) + zero)). Clipping first lets one instruction round and cast."""
    match node:
        case Pointwise(
            op=ops.CAST,
            dtype=DType.U8 | DType.I8,
            inputs=(Pointwise(op=ops.MIN, inputs=(Pointwise(op=ops.MAX, inputs=(x, floor)), ceiling)),),
        ) if x.dtype is DType.F32:
            x, zero = (x.inputs[0], uniform(x.inputs[1])) if isinstance(x, Pointwise) and x.op is ops.ADD else (x, 0)
            low, high = uniform(floor), uniform(ceiling)
        case _:
            return None
    if not (isinstance(x, Pointwise) and x.op is ops.RINT) or zero is None or low is None or high is None:
        return None
    if not all(float(number).is_integer() and abs(number) < 256 for number in (zero, low, high)) or low > high:
        return None
    steps, form = x.inputs[0], forms.get(x.inputs[0])
    low, high = low - zero, high - zero
    if form and form.roundings > 1:  # one product is as an op on codes defines it
        form = form.clipped(low, high)
        if (codes := form.codes) and _is_identity(form, codes, node.dtype, zero):
            return codes
        even = zero - zero % 2  # an odd number would turn ties the other way
        if total := _evaluated(b, form, form.shift + even):
            steps, zero, low, high = total, zero - even, form.low + even, form.high + even
    rounded = b.apply(ops.RINT, b.apply(ops.MIN, b.apply(ops.MAX, steps, low), high))
    return b.cast(b.apply(ops.ADD, rounded, zero) if zero else rounded, node.dtype)


def _is_identity(form: _Affine, codes: Node, dtype: DType, zero: float) -> bool:
    every = np.arange(codes.dtype.lowest, codes.dtype.highest + 1)
    steps = np.clip(every * form.factors[codes] + form.shift, form.low, form.high)
    return codes.dtype is dtype and bool(np.all(np.abs(steps + zero - every) < 0.25))


def _evaluated(b: Builder, form: _Affine, shift: ops.Array) -> Node | None:
    terms: list[tuple[Node, ops.Array]] = []
    for node, factor in form.factors.items():
        if np.abs(shift).max() > _LARGEST_SHIFT and _is_integer_product(node):
            whole = np.nan_to_num(np.clip(np.rint(shift / factor), -_LARGEST_SUMMAND, _LARGEST_SUMMAND))
            node, shift = b.apply(ops.ADD, node, b.constant(whole, DType.I32)), shift - whole * factor
        terms.append((b.cast(node, DType.F32), factor))
    if not all(np.all(np.abs(x) <= _LARGEST_SHIFT) for x in (shift, *form.factors.values())):
        return None
    total = b.constant(shift, DType.F32)
    for node, factor in terms:
        total = b.apply(ops.ADD, b.apply(ops.FUSIBLE_MUL, node, b.constant(factor, DType.F32)), total)
    return total
