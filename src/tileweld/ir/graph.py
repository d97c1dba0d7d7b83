"""The graph: immutable nodes of a few kinds, over tensors with symbolic shapes.

Nothing broadcasts implicitly. An index expression in a node is written in that node's own `axes_of(shape)`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, Self, TypeAlias

from .dtypes import DType
from .explicit_tiling import ExplicitTiling
from .layouts import Layout
from .matrix import MatrixOp, Windows
from .ops import Array, Op, Reduction
from .order import needs_first
from .program import Guess, Ports
from .sizes import Atom, Size, Symbol, axis, text, total

Shape: TypeAlias = tuple[Size, ...]


@lru_cache(maxsize=1 << 12)
def axes_of(shape: Shape) -> Shape:
    """The index of an element of a tensor of this shape."""
    return tuple(axis(f"i{position}", extent) for position, extent in enumerate(shape))


def strides_of(shape: Sequence[Size]) -> Shape:
    """Row-major, in elements."""
    strides: list[Size] = [1]
    for extent in reversed(shape[1:]):
        strides.append(strides[-1] * extent)
    return tuple(reversed(strides))[: len(shape)]


def flat_index(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    return _flat_index(tuple(index), tuple(shape))


@lru_cache(maxsize=1 << 12)
def _flat_index(index: Shape, shape: Shape) -> Size:
    return total(i * step for i, step in zip(index, strides_of(shape), strict=True))


@dataclass(frozen=True, order=True)
class Origin:
    """The op in the user's model that a node comes from. Both texts are the user's."""

    position: int  # in the model's order
    op: str
    name: str

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}" if self.name else self.op


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    dtype: DType
    shape: Shape
    inputs: tuple[Node, ...]
    origin: Origin | None

    @property
    def rank(self) -> int:
        return len(self.shape)

    def attributes(self) -> dict[str, Any]:
        """The fields that this kind of node adds."""
        kind: type = type(self)
        return {name: getattr(self, name) for name in _attribute_names(kind)}

    def rewired(self, new: Mapping[Node, Node]) -> Self:
        """With what `new` has for each of its inputs. If they are the same, so is the node."""
        inputs = tuple(map(new.__getitem__, self.inputs))
        if inputs == self.inputs:
            return self
        node = object.__new__(type(self))  # `replace` takes five times as long, and most passes do this to each node
        vars(node).update(vars(self), inputs=inputs)
        return node

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype}{list(self.shape)}>"


@cache
def _attribute_names(kind: type) -> tuple[str, ...]:
    return tuple(each.name for each in fields(kind)[len(fields(Node)) :])


@dataclass(frozen=True, eq=False, repr=False)
class Input(Node):
    position: int


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Node):
    value: Array


@dataclass(frozen=True, eq=False, repr=False)
class Iota(Node):
    """Each element is an integer expression of its own index and of sizes."""

    value: Size


@dataclass(frozen=True, eq=False, repr=False)
class Pointwise(Node):
    op: Op


@dataclass(frozen=True, eq=False, repr=False)
class View(Node):
    """The input's element at `index` where every expression in `where` is >= 0, and `fill` elsewhere."""

    index: Shape
    where: Shape = ()
    fill: float = 0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Conversion(View):
    """The same tensor in another layout."""

    source: Layout
    layout: Layout


@dataclass(frozen=True, eq=False, repr=False)
class Copy(Node):
    """Its input, stored in this order. Fusion may still keep it in scratch."""


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Node):
    """Like a view of the first input, but each None in `index` is read from the next of the other inputs.

    Those have this node's shape. A negative value counts from the end, and one out of range fails the run.
    """

    index: tuple[Size | None, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Concat(Node):
    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Splice(Node):
    """Along the axis: `start` rows of the first input, `count` of the second, and then zeros.

    Those are its other inputs: int32, with one element for each index of axis 0. A run fails if either is negative,
    if the first input lacks the rows, or if they end beyond `limit`. It is no shorter than that input.
    """

    axis: int
    limit: Size


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Node):
    """The reduced axes stay, with extent 1."""

    reduction: Reduction
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class MatMul(Node):
    """[..., m, k] by [..., k, n], with equal leading sizes. The operands have its type, or are uint8 and int8.

    Once `choose_rows` has given it a row of the target's table, they have the types that the row reads.
    """

    row: MatrixOp | None = None
    may_round: bool = True  # as far as `precision` allows
    may_code: bool = False  # the model itself lets the first operand be rounded to bytes, block by block


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WindowedMatMul(MatMul):
    """Its first operand is a view of an image, which the matrix unit unfolds itself. The second is a constant."""

    windows: Windows


@dataclass(frozen=True, eq=False, repr=False)
class Windowed(Node):
    """Along each spatial axis, output o reads input o * stride + tap * dilation - before, for each tap."""

    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    layout: Layout  # of the first input and of the result


@dataclass(frozen=True, eq=False, repr=False)
class Conv(Windowed):
    """Of the first input, with the second as filters. Outside the input are zeros. Types are as for `MatMul`."""

    groups: int


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Windowed):
    """Taps outside the input take no part."""

    reduction: Reduction


@dataclass(frozen=True, eq=False, repr=False)
class Call(Node):
    """An op with any number of results, which `Result` nodes stand for. Its own shape means nothing."""

    results: tuple[tuple[DType, Shape], ...]
    binds: tuple[Symbol, ...]  # sizes that depend on data. One that is a result's dimension takes that size.

    @property
    def children(self) -> tuple[Graph, ...]:
        """They may use this graph's symbols, but get its tensors as parameters. No pass rewrites them here."""
        return ()


@dataclass(frozen=True, eq=False, repr=False)
class Result(Node):
    position: int


@dataclass(frozen=True, eq=False, repr=False)
class Measure(Call):
    """Binds its one symbol to the value of its input, an int64 scalar."""

    problem: str  # for a value outside the symbol's range
    guess: Guess | None  # if the range is only that

    @property
    def guards(self) -> tuple[Guard, Guard]:
        (size,) = self.binds
        below, above = (self.problem.replace("{value}", side) for side in ("{right}", "{left}"))
        return Guard(size.low, "<=", size, below, self.guess), Guard(size, "<=", size.high, above, self.guess)


@dataclass(frozen=True, eq=False, repr=False)
class If(Call):
    """Its inputs are a bool scalar, then the parameters of `then`, then those of `otherwise`."""

    then: Graph
    otherwise: Graph

    @property
    def children(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise


@dataclass(frozen=True, eq=False, repr=False)
class Loop(Call):
    """Runs its body while a condition holds, and at most `count` times.

    inputs:             the first condition, the carried tensors, other tensors
    body's parameters:  the iteration (int64), the carried tensors, those others
    body's results:     the next condition, the next carried tensors, slices
    results:            the last carried tensors, each kind of slice stacked along a new first axis

    Slices of one kind must have one shape. If the body never runs, the stacks' bound sizes are 0.
    """

    body: Graph
    count: Size | None
    carried: int
    varying: tuple[Symbol, ...]  # dimensions of the body's carried parameters that take each iteration's size

    @property
    def children(self) -> tuple[Graph, ...]:
        return (self.body,)


@dataclass(frozen=True, eq=False, repr=False)
class Routine(Call):
    """A primitive that is no loop over tiles, such as a sort. Its type is the one that it works on."""

    name: str
    sizes: Shape
    faults: tuple[str, ...] = ()  # the message for each that it may raise
    pure: bool = True  # if not, each call gives other results, so it is never merged with another, or moved


@dataclass(frozen=True, eq=False, repr=False)
class Foreign(Call):
    """An op that the compiler knows nothing about. Whoever runs the program is called back to compute it."""

    recipe: str  # for that runner


@dataclass(frozen=True, eq=False, repr=False)
class Update(Node):
    """As an output: its input is written over a parameter, once nothing needs the old values."""

    position: int
    appends: bool = False  # its input is computed in that memory, of which it changes only what nothing reads


@dataclass(frozen=True)
class Guard:
    """What must hold of the sizes for a build to apply. Guards are checked in order."""

    left: Size
    relation: str  # "==" or "<="
    right: Size
    message: str  # with {left} and {right}
    guess: Guess | None = None  # if it is one, another build may serve where it fails
    decision: int = 0  # its number, for that kind of guess


@dataclass(frozen=True)
class Parameter:
    """An input as the caller passes it. But for a child graph's, a size is a number or a symbol of its own."""

    name: str
    dtype: DType
    dims: Shape


@dataclass(frozen=True, eq=False)
class Graph:
    parameters: tuple[Parameter, ...]
    # All that a run has to compute: the calls that bind symbols, in the order of those; the results; the updates.
    outputs: tuple[tuple[str, Node], ...]
    guards: tuple[Guard, ...]
    labels: Mapping[Symbol, str]  # the user's name for each symbol; only a hint
    equalities: tuple[tuple[Atom, Size], ...] = ()  # follow from the guards; `unify` applies them, in order
    tilings: tuple[ExplicitTiling, ...] = ()  # the alternatives, if the model comes already scheduled
    ports: Ports | None = None  # how its parameters and results carry the user's values, if a frontend says
    # The model's own tensors, if `check` asks. They steer no pass, so one may be a view that no output needs.
    named: tuple[tuple[str, Node], ...] = ()
    state: tuple[tuple[str, str], ...] = ()  # the names of inputs, each with that of the output which replaces it
    lends_state: bool = False  # those inputs have room for their outputs, and are to be written to
    source_ops: tuple[tuple[Origin, tuple[str, ...]], ...] = ()  # with those: each op, and its results' names
    nodes: tuple[Node, ...] = field(init=False)  # those that the outputs need, producers first

    def __post_init__(self) -> None:
        object.__setattr__(self, "nodes", producers_first(node for _, node in self.outputs))

    @property
    def results(self) -> tuple[tuple[str, Node], ...]:
        """The outputs that the caller gets."""
        return tuple((name, node) for name, node in self.outputs if not isinstance(node, Call | Update))

    @property
    def updated(self) -> tuple[int, ...]:
        """The positions of the parameters that it writes."""
        return tuple(node.position for _, node in self.outputs if isinstance(node, Update))

    @property
    def appended(self) -> set[int]:
        """Those of them that only gain rows."""
        return {node.position for _, node in self.outputs if isinstance(node, Update) and node.appends}

    def rewritten(self, new: Mapping[Node, Node], **changes: Any) -> Graph:
        """After a pass that has made, for each node, one with the same value."""
        known, named = dict(new) if self.named else {}, []
        for name, node in self.named:
            chain = [node]
            while chain[-1] not in known and len(chain[-1].inputs) == 1:
                chain.append(chain[-1].inputs[0])
            if chain.pop() in known:
                for step in reversed(chain):
                    known[step] = replace(step, inputs=(known[step.inputs[0]],))
                named.append((name, known[node]))
        outputs = tuple((name, new[node]) for name, node in self.outputs)
        if outputs == self.outputs and not self.named and not changes:
            return self
        return replace(self, outputs=outputs, named=tuple(named), **changes)

    def label(self, size: Size) -> int | str:
        """A size in the user's names."""
        if isinstance(size, int):
            return size
        return text(size, lambda var: self.labels.get(var, var.name) if isinstance(var, Symbol) else var.name)

    def __str__(self) -> str:
        names = {node: f"%{number}" for number, node in enumerate(self.nodes)}
        lines = [f"guard {guard.left} {guard.relation} {guard.right}" for guard in self.guards]
        for node in self.nodes:
            shown = {} if isinstance(node, Constant) and node.value.size > 4 else node.attributes()
            words = [*(names[x] for x in node.inputs), *(f"{key}={value}" for key, value in shown.items())]
            kind = type(node).__name__.lower()
            lines.append(f"{names[node]}: {node.dtype}{list(node.shape)} = {kind} {', '.join(words)}")
        return "\n".join([*lines, *(f"output {name!r} = {names[node]}" for name, node in self.outputs)])


def producers_first(roots: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(needs_first(roots, attrgetter("inputs")))
