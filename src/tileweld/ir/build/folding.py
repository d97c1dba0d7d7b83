"""The values of nodes that depend on neither inputs nor symbols."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from ..arrays import concatenated, converted, indexed, pointwise, reshaped, selected
from ..evaluation import convert
from ..graph import Concat, Constant, Gather, Iota, Node, Pointwise, Reduce, View, axes_of, flat_index
from ..limits import MOST_CELLS, MOST_FOLDED_BYTES, MOST_GROWN_ELEMENTS
from ..ops import Array
from ..sizes import Atom, Axis, Expr, Extreme, Size, constant_term, stride, symbols, terms_of, total

# A result may be this much larger than its operands. Beyond it, the work is cheaper at run time than the memory.
_MOST_NEW_ELEMENTS = 1 << 20


def compact(array: Array) -> Array:
    """Without the repeats along broadcast axes."""
    return array[(*(slice(0, 1) if step == 0 else slice(None) for step in array.strides), ...)]


def _on_grid(size: Size, shape: tuple[int, ...]) -> Any:
    """An index expression's value at every element, in a form that broadcasts to the shape."""

    def value(atom: Atom) -> Any:
        if isinstance(atom, Axis):
            position = axes_of(shape).index(atom)
            return np.arange(shape[position]).reshape(-1, *[1] * (len(shape) - position - 1))
        a, b = (_on_grid(part, shape) for part in atom.parts)
        if isinstance(atom, Extreme):
            return np.minimum(a, b) if atom.pick == "min" else np.maximum(a, b)
        return a // b

    return sum(reduce(np.multiply, map(value, monomial), c) for monomial, c in terms_of(size).items())


def _as_basic_index(node: View, source: Array, shape: tuple[int, ...]) -> Array | None:
    """A view that NumPy can make without a copy: a reshape, or any mix of transposes, slices and broadcasts."""
    if node.where:
        return None
    if flat_index(node.index, source.shape) == flat_index(axes_of(shape), shape) and source.size == np.prod(shape):
        return reshaped(source, shape)
    offset = total(index * step for index, step in zip(node.index, source.strides, strict=True))
    steps = [stride(offset, i) if isinstance(i, Axis) else 0 for i in axes_of(shape)]
    if not all(isinstance(step, int) for step in steps) or any(
        not isinstance(atom, Axis) for index in node.index for monomial in terms_of(index) for atom in monomial
    ):
        return None
    corner: Any = (*(slice(constant_term(index), None) for index in node.index), ...)
    first = source[corner]
    as_bits = first.view(f"u{source.itemsize}")  # as_strided does not know bfloat16
    return np.lib.stride_tricks.as_strided(as_bits, shape, steps, writeable=False).view(source.dtype)  # type: ignore[arg-type]


def fold(node: Node, operands: list[Array], room: int = MOST_FOLDED_BYTES) -> Array | None:
    """The node's value from its operands' values; None if it has to wait for run time. `room` is in bytes."""
    if isinstance(node, Constant):
        return node.value
    if not isinstance(node, Iota | Pointwise | View | Gather | Concat | Reduce):
        return None  # among these are the products, since no library multiplies matrices for us
    expressions = [*node.shape, *(e for v in node.attributes().values() for e in (v if isinstance(v, tuple) else (v,)))]
    if any(symbols(e) for e in expressions if isinstance(e, Expr)):
        return None
    shape = tuple(size for size in node.shape if isinstance(size, int))
    if np.prod([size or 1 for size in shape], dtype=float) > MOST_CELLS:
        return None  # NumPy could not even make a view of it
    if 0 in shape:
        return np.zeros(shape, node.dtype.numpy)
    if isinstance(node, View) and (view := _as_basic_index(node, operands[0], shape)) is not None:
        return view
    if isinstance(node, Pointwise):
        operands = [compact(operand) for operand in operands]
    made = np.broadcast_shapes(*(x.shape for x in operands)) if isinstance(node, Pointwise) else shape
    work = max(np.prod(made, dtype=float), 0 if isinstance(node, Pointwise | View) else sum(x.size for x in operands))
    if work > _MOST_NEW_ELEMENTS + sum(compact(operand).size for operand in operands):
        return None
    count = np.prod(made, dtype=float)
    if count > max(MOST_GROWN_ELEMENTS, max((x.size for x in operands), default=0)):
        return None
    if count > _MOST_NEW_ELEMENTS and count * node.dtype.bytes > room:
        return None
    return _whole(node, operands, shape)


def compute(node: Node, operands: list[Array], shape: tuple[int, ...]) -> Array | None:
    """As `fold`, whatever it costs. The node has no symbols, and is of a kind that folds."""
    view = _as_basic_index(node, operands[0], shape) if isinstance(node, View) else None
    return _whole(node, operands, shape) if view is None else view


def _whole(node: Node, operands: list[Array], shape: tuple[int, ...]) -> Array | None:
    with np.errstate(all="ignore"):
        value = _compute(node, operands, shape)
    return None if value is None else np.broadcast_to(converted(value, node.dtype), shape)


def _compute(node: Node, operands: list[Array], shape: tuple[int, ...]) -> Any:
    match node:
        case Iota():
            return _on_grid(node.value, shape)
        case Pointwise():
            return pointwise(node.op, node.dtype, *operands)
        case View():
            source, fill = operands[0], convert(np.array(node.fill), node.dtype)
            if source.size == 0:
                return fill
            index = tuple(np.clip(_on_grid(i, shape), 0, n - 1) for i, n in zip(node.index, source.shape, strict=True))
            picked = indexed(source, *index)
            valid = reduce(np.logical_and, (_on_grid(condition, shape) >= 0 for condition in node.where), np.True_)
            return selected(valid, picked, fill) if node.where else picked
        case Gather():
            selectors = iter(operands[1:])
            index = tuple(next(selectors) if i is None else _on_grid(i, shape) for i in node.index)
            in_range = all(np.all((i >= -n) & (i < n)) for i, n in zip(index, operands[0].shape, strict=True))
            return indexed(operands[0], *index) if in_range else None  # the run reports it
        case Concat():
            return concatenated(node.axis, *operands)
        case Reduce():
            values = operands[0].astype(np.float64) if node.dtype.is_float else operands[0]
            initial = node.reduction.identity(node.dtype)
            return node.reduction.reference.reduce(values, node.axes, values.dtype, keepdims=True, initial=initial)
    raise AssertionError(node)


class Folder:
    """Finds constant values on demand, and remembers them."""

    def __init__(self) -> None:
        self._values: dict[Node, Array | None] = {}
        self._room = MOST_FOLDED_BYTES

    def value(self, root: Node) -> Array | None:
        stack = [root]
        while stack:
            node = stack[-1]
            pending = next((x for x in node.inputs if self._values.get(x) is None), None)
            if node in self._values:
                stack.pop()
            elif pending is None:
                operands = [v for x in node.inputs if (v := self._values[x]) is not None]
                made = self._values[node] = fold(node, operands, self._room)
                if made is not None and not isinstance(node, Constant) and made.size > _MOST_NEW_ELEMENTS:
                    self._room -= 0 if operands and np.may_share_memory(made, operands[0]) else compact(made).nbytes
            elif pending in self._values:
                self._values[node] = None
            else:
                stack.append(pending)
        return self._values[root]
