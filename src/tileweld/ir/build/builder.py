"""How frontends make graphs. The builder broadcasts, checks types, and guards what it cannot prove."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import count
from typing import NoReturn, TypeAlias

import numpy as np

from ...errors import TileweldError, UnsupportedError
from .. import ops
from ..arrays import converted
from ..dtypes import DType, product_type
from ..evaluation import convert
from ..graph import (
    Call,
    Concat,
    Constant,
    Gather,
    Graph,
    Input,
    Iota,
    MatMul,
    Measure,
    Node,
    Origin,
    Parameter,
    Pointwise,
    Reduce,
    Result,
    Shape,
    Update,
    View,
    axes_of,
    flat_index,
    strides_of,
)
from ..ops import Array
from ..program import Guess
from ..sizes import (
    LARGEST,
    Measured,
    Size,
    Symbol,
    bounded,
    exact_quotient,
    is_measured,
    minimum,
    product,
    proves,
    symbols,
    total,
)
from .broadcasting import Broadcasting
from .constraints import Constraints
from .folding import Folder

Operand: TypeAlias = Node | float  # a Python number takes the type of the tensors beside it
_FEW_NODES = 128
_CHECK_SHAPES = "Check the shapes of the inputs."


class Builder:
    """Axes are never negative here, and sizes never mean "the rest": frontends settle that."""

    def __init__(self, general: bool = False, decisions: Collection[int] = ()) -> None:
        """The general build guesses nothing about sizes. `decisions` are the calls of `decide` that say yes."""
        self.general, self._rare = general, decisions
        self._decisions: dict[Size, int] = {}  # the number of each flag
        self.parent: Builder | None = None
        self.origin: Origin | None = None  # given to every new node, and named in every error
        self._constraints = Constraints()
        self._broadcasting = self._new_broadcasting()
        self._named: dict[Size, Size] = {}
        self._folder = Folder()
        self._parameters: list[Parameter] = []
        self._labels: dict[Symbol, str] = {}
        self._numbers = count()  # of measured sizes, in this graph and all its children
        self._known: set[Symbol] = set()  # the measured sizes that have a value here
        self._binders: list[Call] = []
        self._measures: dict[Node, Symbol] = {}
        self._made: dict[Hashable, Node] = {}
        self._updates: dict[int, Node] = {}
        self._captured: dict[Node, Node] = {}

    def _new_broadcasting(self) -> Broadcasting:
        builder = weakref.proxy(self)  # a cycle would keep its constants alive
        return Broadcasting(self._constraints, self.general, lambda *arguments: builder.named(*arguments))

    def finish(self, outputs: Sequence[tuple[str, Node]]) -> Graph:
        guards, equalities = tuple(self._constraints.guards), tuple(self._constraints.rules)
        everything = (*(("", call) for call in self._binders), *outputs, *(("", x) for x in self._updates.values()))
        return Graph(tuple(self._parameters), everything, guards, dict(self._labels), equalities)

    # Child graphs, calls and updates

    def child(self) -> Builder:
        """For a branch or a loop's body. It knows this graph's sizes, but has to `capture` its tensors."""
        child = Builder(self.general, self._rare)
        child.origin, child._constraints, child.parent = self.origin, self._constraints.inner(), self
        child._folder, child._labels, child._numbers = self._folder, self._labels, self._numbers
        child._known, child._named, child._decisions = set(self._known), dict(self._named), self._decisions
        child._broadcasting = child._new_broadcasting()
        child._broadcasting.inherit(self._broadcasting)
        return child

    def capture(self, outer: Node) -> Node:
        """A tensor of the parent graph, as one of this graph. A graph with no parent has it already."""
        if self.parent is None or self.constant_value(outer) is not None or _needs_only_sizes(outer):
            return outer
        if outer not in self._captured:
            self._captured[outer] = self.input("captured", outer.dtype, self.shape(outer))
        return self._captured[outer]

    @property
    def captured(self) -> tuple[Node, ...]:
        return tuple(self._captured)

    def outer(self, parameter: Node) -> Node | None:
        """The parent's tensor that this one captures."""
        return next((outer for outer, own in self._captured.items() if own is parameter), None)

    def results_of(self, call: Call) -> list[Node]:
        if call.binds:
            self._binders.append(call)
        return [Result(dtype, shape, (call,), call.origin, n) for n, (dtype, shape) in enumerate(call.results)]

    def update(self, target: Node, value: Node) -> None:
        """After a run, the array that was passed as this input holds the value. Nodes still see its old one."""
        if self.parent or not isinstance(target, Input):
            self.fail("it writes to a tensor that is not an input of the model. Return the new value instead.")
        if value.dtype is not target.dtype:
            self.fail(f"it writes {value.dtype} to an input of type {target.dtype}. Cast it first.")
        new = self.broadcast(value, target.shape)
        self._updates[target.position] = Update(new.dtype, new.shape, (new,), self.origin, target.position)

    # Sizes

    def symbol(self, label: str, low: int = 0, high: int = LARGEST) -> Symbol:
        """A new size, for one dimension of one input."""
        symbol = Symbol(f"s{len(self._labels)}", low, high)
        self._labels[symbol] = label
        return symbol

    def measured(self, low: int = 0, high: int = LARGEST) -> Symbol:
        """A new size that depends on data. Some call has to bind it."""
        symbol = Measured(next(self._numbers), low, high)
        self._labels[symbol] = f"size{symbol.number}"
        self._known.add(symbol)
        return symbol

    def measure(self, x: Node, problem: str, low: int = 0, high: int = LARGEST, hasty: bool = False) -> Size:
        """The value of an integer tensor of one element, as a size. The problem, of one out of range, has {value}.

        If the range is `hasty`, a value outside it gets the general build.
        """
        if (value := self.constant_value(x)) is not None and value.size == 1:
            if not low <= (size := int(value.reshape(()))) <= high:
                self.fail(problem.replace("{value}", str(size)))
            return size
        if x not in self._measures:
            symbol = self._measures[x] = self.measured(low, high)
            scalar = self.cast(self.reshape(x, ()), DType.I64)
            guess = Guess.PLAIN if hasty else None
            self.results_of(Measure(DType.I64, (), (scalar,), self.origin, (), (symbol,), self._blame(problem), guess))
        self.require_at_most(low, self._measures[x], problem.replace("{value}", "{right}"))
        self.require_at_most(self._measures[x], high, problem.replace("{value}", "{left}"))
        return self.resolve(self._measures[x])

    def named(self, size: Size, low: int = 0, high: int = LARGEST) -> Size:
        """A symbol for an expression that would make all that is built on it large."""
        if isinstance(size := self.resolve(size), int | Symbol):
            return size
        if size not in self._named:
            problem = f"it would have the size {{value}}. {_CHECK_SHAPES}"
            self._named[size] = self.measure(self.scalar(size), problem, low, min(high, LARGEST))
        return self.resolve(self._named[size])

    def once(self, key: Hashable, make: Callable[[], Node]) -> Node:
        """For a tensor with a measured size. Passes merge equal nodes, but cannot tell that two symbols are equal."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def can_fix(self, size: Size) -> bool:
        """Whether a build for given input sizes would know it."""
        return not is_measured(self.resolve(size))

    def knows(self, size: Size) -> bool:
        """Whether it has a value in this graph, which the sizes that a child measures do not."""
        return all(symbol in self._known for symbol in symbols(size) if isinstance(symbol, Measured))

    def resolve(self, size: Size) -> Size:
        """The size's simplest form, given the equalities so far."""
        return self._constraints.resolve(size)

    def shape(self, x: Node) -> Shape:
        return tuple(map(self.resolve, x.shape))

    def fail(self, problem: str) -> NoReturn:
        """The problem is a sentence or two: the cause, then the fix."""
        raise TileweldError(self._blame(problem))

    def require_equal(self, left: Size, right: Size, problem: str) -> Size:
        """Fails now, or guards the run. The problem may mention {left} and {right}."""
        self._constraints.require(left, "==", right, self._blame(problem))
        return self.resolve(left)

    def require_at_most(self, left: Size, right: Size, problem: str) -> None:
        self._constraints.require(left, "<=", right, self._blame(problem))

    def assume_false(self, flag: Size, problem: str) -> None:
        """The flag is 0 or 1. Sizes that make it 1 get the general build."""
        self._constraints.require(flag, "==", 0, self._blame(problem), Guess.PLAIN)

    def decide(self, flag: Size, problem: str) -> bool:
        """Whether a flag of 0 or 1 is set, where that is rare and changes the graph. Each way gets a build."""
        if isinstance(flag := self.resolve(flag), int):
            return bool(flag)
        number = self._decisions.setdefault(flag, len(self._decisions))
        self._constraints.require(flag, "==", int(number in self._rare), self._blame(problem), Guess.DECISION, number)
        return number in self._rare

    def broadcast_shapes(self, *shapes: Sequence[Size]) -> Shape:
        """NumPy's rule."""
        result: list[Size] = [1] * max(map(len, shapes))
        for shape in shapes:
            for position, size in enumerate(shape, len(result) - len(shape)):
                result[position] = self._broadcasting.common(result[position], size, self._mismatch(position))
        return tuple(map(self.resolve, result))

    def _mismatch(self, position: int) -> str:
        return self._blame(f"sizes {{left}} and {{right}} on axis {position} do not broadcast. {_CHECK_SHAPES}")

    def _blame(self, problem: str) -> str:
        return f"{self.origin}: {problem}" if self.origin else problem

    # Sources

    def input(self, name: str, dtype: DType, dims: Sequence[Size]) -> Node:
        self._parameters.append(Parameter(name, dtype, tuple(dims)))
        return Input(dtype, tuple(dims), (), None, len(self._parameters) - 1)

    def unchecked_input(self, name: str, dtype: DType, shape: Sequence[Size]) -> Node:
        """Its caller passes only an address, and vouches for the shape, which is in the sizes of other inputs."""
        self._parameters.append(Parameter(name, dtype, ()))
        return Input(dtype, tuple(shape), (), None, len(self._parameters) - 1)

    def constant(self, value: Array | float, dtype: DType | None = None) -> Node:
        array = np.asarray(value) if dtype is None else converted(np.asarray(value), dtype)
        if (found := DType.of(array.dtype)) is None:
            raise UnsupportedError(self._blame(f"tensors of type {array.dtype} are not supported."))
        return Constant(found, array.shape, (), None, array)

    def constant_value(self, x: Node) -> Array | None:
        """The tensor's value, if it depends on no input and no symbol."""
        return self._folder.value(x)

    def iota(self, shape: Sequence[Size], value: Callable[..., Size], dtype: DType = DType.I64) -> Node:
        """`value` takes an element's index, one argument an axis, and returns an integer expression."""
        shape = tuple(map(self.resolve, shape))
        kind = DType.I32 if dtype is DType.I32 else DType.I64
        return self.cast(Iota(kind, shape, (), self.origin, value(*axes_of(shape))), dtype)

    def scalar(self, size: Size, dtype: DType = DType.I64) -> Node:
        """A size as a tensor of rank 0."""
        size = self.resolve(size)
        return self.constant(size, dtype) if isinstance(size, int) else self.iota((), lambda: size, dtype)

    # Pointwise ops

    def apply(self, op: ops.Op, *operands: Operand) -> Node:
        """Any op but `cast`. The operands broadcast."""
        typed = operands[1:] if op is ops.SELECT else operands
        dtypes = list(dict.fromkeys(x.dtype for x in typed if isinstance(x, Node)))
        if len(dtypes) != 1:
            self.fail(f"its operands have the types {' and '.join(map(str, dtypes))}. Cast them to one type.")
        if dtypes[0] not in op.dtypes:
            self.fail(f"it does not take tensors of type {dtypes[0]}. Cast them first.")
        nodes = [x if isinstance(x, Node) else self.constant(x, dtypes[0]) for x in operands]
        if op is ops.SELECT and nodes[0].dtype is not DType.BOOL:
            self.fail(f"its condition has type {nodes[0].dtype}. Cast it to bool.")
        shape = self.broadcast_shapes(*(x.shape for x in nodes))
        inputs = tuple(self.broadcast(x, shape) for x in nodes)
        return Pointwise(DType.BOOL if op.predicate else dtypes[0], shape, inputs, self.origin, op)

    def cast(self, x: Node, dtype: DType) -> Node:
        return x if x.dtype is dtype else Pointwise(dtype, x.shape, (x,), self.origin, ops.CAST)

    # Views

    def view(self, x: Node, shape: Sequence[Size], index: Callable[..., Sequence[Size]]) -> Node:
        """`index` maps an index of the result to one of x. The caller guards that it stays in range."""
        shape = tuple(map(self.resolve, shape))
        return View(x.dtype, shape, (x,), self.origin, tuple(index(*axes_of(shape))))

    def broadcast(self, x: Node, shape: Sequence[Size]) -> Node:
        """To exactly this shape."""
        if x.rank > len(shape):
            self.fail(f"a tensor of rank {x.rank} does not broadcast to rank {len(shape)}. {_CHECK_SHAPES}")
        extra = len(shape) - x.rank
        steps = [self._broadcasting.step(n, shape[axis], self._mismatch(axis)) for axis, n in enumerate(x.shape, extra)]
        own = self.shape(x)
        if own == tuple(map(self.resolve, shape)):
            return x
        return self.view(
            x, shape, lambda *i: [0 if n == 1 else j * s for n, j, s in zip(own, i[extra:], steps, strict=True)]
        )

    def reshape(self, x: Node, shape: Sequence[Size | None]) -> Node:
        """One size may be None, for whatever is left."""
        count, known = product(self.shape(x)), product(self.resolve(n) for n in shape if n is not None)
        rest = exact_quotient(count, known) if None in shape else 1
        if rest is None:
            self.require_at_most(1, known, f"a size cannot be inferred beside a size of 0. {_CHECK_SHAPES}")
            rest = count // known
        full = [rest if size is None else size for size in shape]
        for size in full:
            self.require_at_most(0, size, f"the new shape has the size {{right}}. {_CHECK_SHAPES}")
        problem = f"{{left}} elements do not fill the new shape, which has {{right}}. {_CHECK_SHAPES}"
        self.require_equal(count, product(full), problem)
        own, new = self.shape(x), tuple(map(self.resolve, full))
        return x if own == new else self.view(x, new, lambda *i: _reshaped_index(i, new, own))

    def transpose(self, x: Node, order: Sequence[int]) -> Node:
        if sorted(order) != list(range(x.rank)):
            self.fail(f"{list(order)} is not an order of {x.rank} axes. Correct the permutation.")
        order = list(order)
        return self.view(x, [x.shape[a] for a in order], lambda *i: [i[order.index(a)] for a in range(x.rank)])

    def slice(self, x: Node, axis: int, start: Size, length: Size, step: int = 1) -> Node:
        """Elements start, start + step and so on. The caller has clamped them to the axis."""
        start, shape = self.resolve(start), (*x.shape[:axis], bounded(length), *x.shape[axis + 1 :])
        return self.view(x, shape, lambda *i: (*i[:axis], start + i[axis] * step, *i[axis + 1 :]))

    def pad(self, x: Node, before: Sequence[Size], after: Sequence[Size], fill: float = 0) -> Node:
        """Negative amounts crop."""
        own = self.shape(x)
        shape = tuple(self.resolve(bounded(a + n + b)) for a, n, b in zip(before, own, after, strict=True))
        for size in shape:
            self.require_at_most(0, size, f"cropping leaves a size of {{right}}. {_CHECK_SHAPES}")
        index = tuple(i - self.resolve(a) for i, a in zip(axes_of(shape), before, strict=True))
        where = tuple(c for i, n in zip(index, own, strict=True) for c in (i, n - 1 - i) if not proves(c))
        return View(x.dtype, shape, (x,), self.origin, index, where, convert(np.asarray(fill), x.dtype).item())

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        first = parts[0]
        for part in parts[1:]:
            if (part.dtype, part.rank) != (first.dtype, first.rank):
                self.fail("its operands differ in type or rank. Cast or reshape them first.")
            for position in set(range(first.rank)) - {axis}:
                problem = f"its operands have the sizes {{left}} and {{right}} on axis {position}. {_CHECK_SHAPES}"
                self.require_equal(first.shape[position], part.shape[position], problem)
        own = self.shape(first)

        def with_length(length: Size) -> Shape:
            return (*own[:axis], self.resolve(length), *own[axis + 1 :])

        inputs = tuple(self._relabel(part, with_length(part.shape[axis])) for part in parts)
        shape = with_length(bounded(total(self.resolve(part.shape[axis]) for part in parts)))
        return inputs[0] if len(inputs) == 1 else Concat(first.dtype, shape, inputs, self.origin, axis)

    def _relabel(self, x: Node, shape: Shape) -> Node:
        """The same tensor, under sizes that a guard makes equal to its own."""
        return x if self.shape(x) == tuple(map(self.resolve, shape)) else self.view(x, shape, lambda *i: i)

    def gather(self, x: Node, shape: Sequence[Size], index: Callable[..., Sequence[Size | Node]]) -> Node:
        """Like `view`, but an entry of the index may be an integer tensor that broadcasts to the shape."""
        shape = tuple(map(self.resolve, shape))
        entries = list(index(*axes_of(shape)))
        selectors = []
        for entry, extent in zip(entries, x.shape, strict=True):
            if isinstance(entry, Node):
                if not entry.dtype.is_integer:
                    self.fail(f"its indices have type {entry.dtype}. Cast them to an integer type.")
                problem = f"it indexes an axis of size 0. {_CHECK_SHAPES}"
                self.require_at_most(minimum(product(shape), 1), extent, problem)
                selectors.append(self.broadcast(self.cast(entry, DType.I64), shape))
        fixed = tuple(None if isinstance(entry, Node) else entry for entry in entries)
        return Gather(x.dtype, shape, (x, *selectors), self.origin, fixed)

    def take(self, x: Node, indices: Node, axis: int) -> Node:
        """NumPy's `take`. Constant indices at an even spacing make a view."""
        own, rank = self.shape(x), indices.rank
        shape = (*own[:axis], *self.shape(indices), *own[axis + 1 :])
        values = self.constant_value(indices) if indices.dtype.is_integer else None
        if values is not None and (line := _evenly_spaced(values)):
            first, step = line
            low, high = sorted((first, first + step * (values.size - 1)))
            if low >= 0 or high < 0:
                problem = f"an index needs a size of {{left}} on axis {axis}, which has {{right}}. {_CHECK_SHAPES}"
                self.require_at_most(high + 1 if low >= 0 else -low, own[axis], problem)
                start = first if low >= 0 else own[axis] + first

                def index(*i: Size) -> Shape:
                    return (
                        *i[:axis],
                        start + step * flat_index(i[axis : axis + rank], values.shape),
                        *i[axis + rank :],
                    )

                return self.view(x, shape, index)
        selector = self.view(indices, shape, lambda *i: i[axis : axis + rank])
        return self.gather(x, shape, lambda *i: (*i[:axis], selector, *i[axis + rank :]))

    # Reductions and contractions

    def reduce(self, reduction: ops.Reduction, x: Node, axes: Sequence[int], keep: bool = True) -> Node:
        if x.dtype not in reduction.combine.dtypes:
            self.fail(f"it does not take tensors of type {x.dtype}. Cast them first.")
        axes, own = tuple(sorted(set(axes))), self.shape(x)
        shape = tuple(1 if position in axes else size for position, size in enumerate(own))
        result = x if shape == own else Reduce(x.dtype, shape, (x,), self.origin, reduction, axes)
        return result if keep else self.reshape(result, [n for position, n in enumerate(own) if position not in axes])

    def matmul(self, a: Node, b: Node, may_round: bool = True, may_code: bool = False) -> Node:
        """NumPy's `matmul`. It also takes uint8 by int8, which gives int32."""
        dtype = product_type(a.dtype, b.dtype)
        if dtype is None or 0 in (a.rank, b.rank):
            self.fail(f"it cannot multiply {a.dtype} of rank {a.rank} by {b.dtype} of rank {b.rank}. Cast or reshape.")
        left = self.reshape(a, (1, *a.shape)) if a.rank == 1 else a
        right = self.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
        problem = f"the contracted sizes are {{left}} and {{right}}, but must be equal. {_CHECK_SHAPES}"
        depth = self.require_equal(left.shape[-1], right.shape[-2], problem)
        batch = self.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        m, n = self.resolve(left.shape[-2]), self.resolve(right.shape[-1])
        left = self.broadcast(self._relabel(left, (*left.shape[:-1], depth)), (*batch, m, depth))
        right = self.broadcast(self._relabel(right, (*right.shape[:-2], depth, n)), (*batch, depth, n))
        result = MatMul(dtype, (*batch, m, n), (left, right), self.origin, may_round=may_round, may_code=may_code)
        return self.reshape(result, (*batch, *([m] if a.rank > 1 else []), *([n] if b.rank > 1 else [])))


def _needs_only_sizes(root: Node) -> bool:
    """Whether a few nodes compute it from sizes and constants."""
    seen, pending = {root}, [root]
    while pending and len(seen) <= _FEW_NODES:
        if isinstance(node := pending.pop(), Input | Result | MatMul):
            return False
        pending += [x for x in node.inputs if x not in seen]
        seen.update(node.inputs)
    return not pending


def _evenly_spaced(values: Array) -> tuple[int, int] | None:
    """The first value and the step."""
    flat = values.reshape(-1).astype(np.int64)
    steps = np.unique(np.diff(flat))
    return (int(flat[0]), int(steps.sum())) if flat.size and steps.size <= 1 else None


def _reshaped_index(index: Shape, new: Shape, old: Shape) -> Shape:
    """The index in the old shape. Runs of axes that hold the same elements on both sides are converted apart."""
    if 0 in old:
        return (0,) * len(old)
    result: list[Size] = []
    ends = {product(new[:end]): end for end in range(len(new) + 1)}
    start = 0
    for stop in range(1, len(old) + 1):
        end = len(new) if stop == len(old) else ends.get(product(old[:stop]), -1)
        if end >= start:
            flat, run = flat_index(index[start:end], new[start:end]), old[len(result) : stop]
            quotients = [flat // step for step in strides_of(run)]
            result += [q - n * above for q, n, above in zip(quotients, run, [0, *quotients], strict=False)]
            start = end
    return tuple(result)
