"""Evaluates small tensors that depend only on sizes, with an integer expression for each element.

It works on nodes, not on ONNX's ops, so whatever an exporter does to a shape is covered by the few kinds of node.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ...errors import genuine
from ...ir import evaluation, ops
from ...ir.build.builder import Builder
from ...ir.dtypes import HALVES, DType
from ...ir.graph import Concat, Constant, Gather, Input, Iota, Node, Pointwise, Reduce, View, axes_of
from ...ir.ops import Array
from ...ir.sizes import (
    LARGEST,
    Axis,
    Expr,
    Measured,
    Size,
    Symbol,
    bounded,
    maximum,
    minimum,
    proves,
    substitute,
    symbols,
    terms_of,
)
from ..compose.movement import is_negative, is_zero

MOST_ELEMENTS = 64
_EVALUATED = (Constant, Iota, Pointwise, View, Gather, Concat, Reduce)
_ARITHMETIC = (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.MAX, ops.MIN, ops.CAST)
# Up to here the type holds every whole number, and no quotient of two is rounded to a whole number.
_EXACT_IN = {DType.F32: 2**23, DType.F64: 2**52}


class _Quotient(NamedTuple):
    """A float that may not be whole. It can only be rounded: any other op would add an error of its own."""

    dividend: Size
    divisor: Size  # positive


class _Known(NamedTuple):
    elements: Array  # of objects: numbers, expressions (0 or 1 for bool) and quotients
    provided: frozenset[tuple[Size, Size]]  # the first of each pair is at most the second


class _Unknown(Exception):
    """An element has no form as an expression."""


class ShapeTensors:
    def __init__(self, builder: Builder, input_names: Sequence[str]) -> None:
        self._builder, self._input_names = builder, input_names
        self._known: dict[Node, _Known | None] = {}
        self._sources: dict[Symbol, tuple[Builder, Node]] = {}  # of the measured sizes

    @property
    def builder(self) -> Builder:
        return self._builder

    def child(self, builder: Builder) -> ShapeTensors:
        child = ShapeTensors(builder, self._input_names)
        child._sources = self._sources
        return child

    def measure(self, root: Node) -> list[Size]:
        """The elements of a small integer tensor that depends on data.

        The data is measured where it enters the arithmetic on shapes, so that two shapes which share it share a symbol.
        That takes it to be a valid size. The general build measures the results instead, whatever they are.
        """
        pending, seen = [] if self._builder.general else [root], set()
        while pending:
            if (node := pending.pop()) in seen or self._evaluate(node) is not None:
                continue
            seen.add(node)
            if self._is_arithmetic(node):
                pending += node.inputs
            else:
                self._seed(node, hasty=True)
        for node in seen:
            if self._known[node] is None:
                del self._known[node]
        if self._evaluate(root) is None:
            self._seed(root, hasty=not self._builder.general)
        elements = self.elements(root)
        assert elements is not None
        return [element if isinstance(element, Expr) else int(element) for element in elements]

    def _is_arithmetic(self, node: Node) -> bool:
        shapes = [self._small_shape(x) for x in node.inputs]
        if None in shapes or not all(x.dtype.is_integer for x in node.inputs):
            return False
        if isinstance(node, View):  # but not one that picks from a longer list, whose other elements could be anything
            return math.prod(shapes[0] or ()) <= math.prod(self._small_shape(node) or ())
        return isinstance(node, Concat) or (isinstance(node, Pointwise) and node.op in _ARITHMETIC)

    def _seed(self, node: Node, hasty: bool) -> None:
        b, shape = self._builder, self._small_shape(node)
        assert shape is not None
        flat = b.cast(b.reshape(node, [math.prod(shape)]), DType.I64)
        if not hasty:  # a size this far out means no more than the nearest that can be
            flat = b.apply(ops.MIN, b.apply(ops.MAX, flat, -LARGEST), LARGEST)
        problem, low = "it needs a size, and is given {value}. Check the inputs.", 0 if hasty else -LARGEST
        sizes = [b.measure(b.slice(flat, 0, n, 1), problem, low, hasty=hasty) for n in range(math.prod(shape))]
        self._sources |= {symbol: (b, node) for size in sizes for symbol in symbols(size)}
        self._known[node] = _Known(_array(sizes, shape), frozenset())

    def elements(self, node: Node) -> list[Size | float] | None:
        """In row-major order. Guards that sizes fit the narrow types that they passed through."""
        if 0 in self._builder.shape(node):
            return []
        if (value := self._builder.constant_value(node)) is not None:
            return list(value.reshape(-1).tolist())
        known = self._evaluate(node)
        if known is None or any(isinstance(element, _Quotient) for element in known.elements.flat):
            return None
        for small, large in sorted(known.provided, key=str):
            problem = "a size is too large for the type in which the model computes it ({left} > {right})."
            self._builder.require_at_most(small, large, problem)
        return [self._builder.resolve(element) for element in known.elements.flat]

    def tensor(self, sizes: list[Size], shape: tuple[int, ...], dtype: DType = DType.I64) -> Node:
        """The simplest node that has these elements."""
        builder, elements = self._builder, _array(sizes, shape)
        if not any(isinstance(size, Expr) for size in sizes):
            node = builder.constant(elements.astype(dtype.numpy))
        elif len(set(sizes)) == 1:
            node = builder.iota(shape, lambda *_: sizes[0], dtype)
        else:
            runs = [list(run) for _, run in groupby(sizes, lambda size: isinstance(size, Expr) and size)]
            node = builder.concat([self.tensor(run, (len(run),), dtype) for run in runs], 0)
            node = node if len(shape) == 1 else builder.reshape(node, shape)
        self._known[node] = _Known(elements, frozenset())
        return node

    def simplified(self, node: Node) -> Node:
        """A shape tensor without the chain that computed it; any other node as it is."""
        if node.dtype.is_float or isinstance(node, Constant) or (known := self._evaluate(node)) is None:
            return node
        sizes = known.elements.reshape(-1).tolist()
        # Arithmetic with large factors may be meant to wrap around, which that of sizes does not.
        if known.provided or any(abs(c) >= 2**31 for x in sizes if isinstance(x, Expr) for c in terms_of(x).values()):
            return node
        return self.tensor(sizes, known.elements.shape, node.dtype)

    def inputs_behind(self, root: Node) -> dict[str, Input] | None:
        """The model's inputs whose values settle this node, by name. None if no values of inputs would."""
        found: list[Input] = []
        seen, stack = set(), [(self._builder, root)]
        while stack:
            if (place := stack.pop()) in seen:
                continue
            seen.add(place)
            b, node = place
            measured = [s for s in symbols(node.value) if isinstance(s, Measured)] if isinstance(node, Iota) else []
            if isinstance(node, Input) and not b.parent:
                found.append(node)
            elif b.parent and isinstance(node, Input) and (outer := b.outer(node)):
                stack.append((b.parent, outer))
            elif not isinstance(node, _EVALUATED) or any(symbol not in self._sources for symbol in measured):
                return None
            stack += [*((b, x) for x in node.inputs), *(self._sources[symbol] for symbol in measured)]
        return {self._input_names[node.position]: node for node in sorted(found, key=lambda node: node.position)}

    def _small_shape(self, node: Node) -> tuple[int, ...] | None:
        shape = tuple(size for size in self._builder.shape(node) if isinstance(size, int))
        return shape if len(shape) == node.rank and math.prod(filter(None, shape)) <= MOST_ELEMENTS else None

    def _evaluate(self, root: Node) -> _Known | None:
        known, stack = self._known, [root]
        while stack:
            node = stack.pop()
            if node in known:
                continue
            if not isinstance(node, _EVALUATED) or (shape := self._small_shape(node)) is None:
                known[node] = None
            elif pending := [x for x in node.inputs if x not in known]:
                stack += [node, *pending]
            else:
                known[node] = self._step(node, shape)
        return known[root]

    def _step(self, node: Node, shape: tuple[int, ...]) -> _Known | None:
        operands = [known for x in node.inputs if (known := self._known[x]) is not None]
        if isinstance(node, Constant) or len(operands) < len(node.inputs):
            value = self._builder.constant_value(node)  # a small part of a large constant is known too
            return None if value is None else _Known(_array(value.reshape(-1).tolist(), shape), frozenset())
        provided = set().union(*(operand.provided for operand in operands))
        try:
            elements = list(self._compute(node, shape, [operand.elements for operand in operands], provided))
        except _Unknown:
            return None
        if isinstance(node, Iota | Pointwise | Reduce):
            provided.update(pair for element in elements for pair in _limits(element, node.dtype))
        return _Known(_array(elements, shape), frozenset(pair for pair in provided if not proves(pair[1] - pair[0])))

    def _compute(
        self, node: Node, shape: tuple[int, ...], operands: list[Array], provided: set[tuple[Size, Size]]
    ) -> Iterator[Any]:
        if isinstance(node, Concat):
            yield from np.concatenate(operands, node.axis).flat
            return
        for point in np.ndindex(shape):
            match node:
                case Iota():
                    yield self._at(node.value, node, point)
                case Pointwise():
                    yield _apply(node.op, [operand[point] for operand in operands], node, provided)
                case View() if any(_number(self._at(condition, node, point)) < 0 for condition in node.where):
                    yield node.fill
                case View():
                    yield _pick(operands[0], [self._at(i, node, point) for i in node.index])
                case Gather():
                    picks: Iterator[Any] = (operand[point] for operand in operands[1:])
                    yield _pick(
                        operands[0], [next(picks) if i is None else self._at(i, node, point) for i in node.index]
                    )
                case Reduce():
                    row = operands[0][tuple(slice(None) if a in node.axes else i for a, i in enumerate(point))]
                    combine, start = node.reduction.combine, node.reduction.identity(node.dtype)
                    if node.dtype.is_float:
                        raise _Unknown  # the order of its sums is not ours to choose
                    yield reduce(lambda a, b: _apply(combine, [a, b], node, provided), row.flat, start)

    def _at(self, size: Size, node: Node, point: tuple[int, ...]) -> Size:
        if isinstance(size, int):
            return size
        index = {axis: i for axis, i in zip(axes_of(node.shape), point, strict=True) if isinstance(axis, Axis)}
        return self._builder.resolve(substitute(size, index))


def _array(elements: list[Any], shape: tuple[int, ...]) -> Array:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def _number(size: Size) -> int:
    if isinstance(size, Expr):
        raise _Unknown
    return size


def _pick(source: Array, index: list[Size]) -> Any:
    try:
        return source[tuple(map(_number, index))]
    except genuine(IndexError):
        raise _Unknown from None  # the run reports it


def _limits(element: Any, dtype: DType) -> Iterator[tuple[Size, Size]]:
    """What makes the element's expression the value that a tensor of this type would hold."""
    if dtype in (DType.I64, DType.BOOL) or not isinstance(element, Expr | _Quotient):
        return
    low, high = (-_EXACT_IN[dtype], _EXACT_IN[dtype]) if dtype.is_float else (int(dtype.lowest), int(dtype.highest))
    for part in element if isinstance(element, _Quotient) else [element]:
        yield low, part
        if dtype is not DType.U64:
            yield part, high


def _truncated(a: Size, b: Size) -> Size:
    if proves(b):
        return maximum(a, 0) // b - maximum(-a, 0) // b
    if proves(-b):
        return -_truncated(a, -b)
    raise _Unknown


_ON_WHOLE_NUMBERS: dict[ops.Op, Callable[..., Size]] = {
    ops.NEG: lambda a: -a,
    ops.ABS: lambda a: maximum(a, -a),
    ops.ADD: lambda a, b: a + b,
    ops.SUB: lambda a, b: a - b,
    ops.MUL: lambda a, b: a * b,
    ops.DIV: _truncated,
    ops.REM: lambda a, b: a - b * _truncated(a, b),
    ops.MAX: maximum,
    ops.MIN: minimum,
    ops.EQ: lambda a, b: is_zero(a - b),
    ops.NE: lambda a, b: 1 - is_zero(a - b),
    ops.LT: lambda a, b: is_negative(a - b),
    ops.LE: lambda a, b: 1 - is_negative(b - a),
    ops.SELECT: lambda condition, a, b: b + condition * (a - b),
    **dict.fromkeys((ops.CAST, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT), lambda a: a),
}
_ON_TRUTHS: dict[ops.Op, Callable[..., Size]] = {
    ops.CAST: lambda a: 1 - is_zero(a),
    ops.NOT: lambda a: 1 - a,
    ops.AND: minimum,
    ops.OR: maximum,
    ops.XOR: lambda a, b: maximum(a, b) - minimum(a, b),
}
_ROUNDINGS: dict[ops.Op, Callable[[Size, Size], Size]] = {
    ops.FLOOR: lambda a, b: a // b,
    ops.CEIL: lambda a, b: (a + b - 1) // b,
    ops.TRUNC: _truncated,
}


def _apply(op: ops.Op, operands: list[Any], node: Node, provided: set[tuple[Size, Size]]) -> Any:
    dtype = node.dtype
    if op is ops.SELECT and not isinstance(operands[0], Expr):
        return operands[1] if operands[0] else operands[2]
    if not any(isinstance(x, Expr | _Quotient) for x in operands):
        return evaluation.apply(op, [np.asarray(x, node.inputs[-1].dtype.numpy) for x in operands], dtype).item()
    if dtype in HALVES:
        raise _Unknown
    if isinstance(quotient := operands[0], _Quotient):
        if (rounding := _ROUNDINGS.get(ops.TRUNC if op is ops.CAST and dtype.is_integer else op)) is None:
            raise _Unknown
        return rounding(*quotient)
    if dtype.is_float and op is ops.DIV:
        provided.add((1, _whole(operands[1])))
        return _Quotient(*map(_whole, operands))
    if op is ops.MUL:
        for factor, other in operands, operands[::-1]:
            if isinstance(factor, float) and (factor * 256).is_integer() and not factor.is_integer():
                numerator, denominator = factor.as_integer_ratio()
                return _Quotient(_whole(other) * numerator, denominator)
    function = (_ON_TRUTHS.get(op) if dtype is DType.BOOL else None) or _ON_WHOLE_NUMBERS.get(op)
    if function is None:
        raise _Unknown
    return bounded(function(*map(_whole, operands)))


def _whole(element: Any) -> Size:
    if isinstance(element, Expr):
        return element
    if isinstance(element, _Quotient) or not float(element).is_integer():
        raise _Unknown
    return int(element)
