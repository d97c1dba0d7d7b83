"""The graph after views and pointwise ops are inlined: a list of loop nests, each of which fills a buffer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Any, TypeAlias

from .graph import Foreign, If, Loop, Node, Origin
from .matrix import MatrixOp
from .ops import Array, Reduction
from .records import value_record
from .sizes import TYPICAL_SIZE, Axis, Named, Size, Symbol, atoms, guess, product, substitute, substitute_all, symbols
from .values import Buffer, Load, Value, loads, reindexed, relocated, rewrite, show, walk

Move: TypeAlias = Callable[[Buffer, Size], tuple[Buffer, Size]]  # from one place in memory to another


@lru_cache(maxsize=1 << 14)
def typical(size: Size) -> int:
    """A guess at a size. It may steer a choice between correct programs, and nothing else."""
    return guess(size) or (0 if size == 0 else TYPICAL_SIZE)  # a difference of two symbols is seldom 0


def volume(axes: Iterable[Axis]) -> Size:
    return _volume(*axes)


@lru_cache(maxsize=1 << 12)
def _volume(*axes: Axis) -> Size:
    return product(axis.extent for axis in axes)


@dataclass(frozen=True, eq=False)
class Invocation:
    """A `Call`, which no fused kernel computes. Its tensors are row-major."""

    node: Node
    operands: tuple[Buffer, ...]  # for each of the node's inputs
    results: tuple[Buffer, ...]  # for each of its results

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(self.operands))

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return self.results

    @property
    def rereads(self) -> tuple[Buffer, ...]:
        return ()

    @property
    def origins(self) -> tuple[Origin, ...]:
        return (self.node.origin,) if self.node.origin else ()

    @property
    def allocates(self) -> bool:
        """Whether it finds memory for its results itself, since their sizes may be known only as it runs."""
        return isinstance(self.node, If | Loop | Foreign)


@value_record
class Nest:
    """buffer[offset] = value for every index of `axes`, combined over `reduced`."""

    buffer: Buffer
    offset: Size
    value: Value
    axes: tuple[Axis, ...]
    reduced: tuple[Axis, ...] = ()
    reduction: Reduction | None = None
    # A contraction runs on the matrix unit. Its value is the product of two loads, each linear in its one reduced
    # axis, and its columns are adjacent in the second operand and in the result. Other nests have none.
    columns: tuple[Axis, ...] = ()
    row: MatrixOp | None = None
    origins: frozenset[Origin] = field(default=frozenset(), compare=False)
    invocation: Invocation | None = None  # if there is one, the nest only holds its place in the order

    @property
    def reads(self) -> Iterable[Buffer]:
        return self.invocation.reads if self.invocation else [load.buffer for load in self.loads]

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return self.invocation.writes if self.invocation else (self.buffer,)

    @property
    def symbols(self) -> set[Symbol]:
        sizes = (*self.axes, *self.reduced, *self.indices, *(buffer.size for buffer in (*self.reads, *self.writes)))
        return {symbol for size in sizes for symbol in symbols(size)}

    @property
    def is_contraction(self) -> bool:
        return bool(self.columns)

    @property
    def operands(self) -> tuple[Load, Load]:
        """Of a contraction."""
        a, b = (loads(x)[0] for x in self.value.inputs)  # either may be held in a half type
        return a, b

    @property
    def values(self) -> Sequence[Value]:
        return walk([self.value])

    @property
    def loads(self) -> Sequence[Load]:
        return loads(self.value)

    @property
    def indices(self) -> Sequence[Size]:
        """Every integer expression in the nest."""
        return _indices(self.offset, self.value)

    def substitute(self, mapping: Mapping[Any, Size], move: Move | None = None) -> Nest:
        """Replaces axes or symbols. Each loop gives way to the axes of its replacement, outermost first.

        Before that, and in the same walk, `move` may give each access another buffer and offset.
        """
        if not (mapping := {old: new for old, new in mapping.items() if old != new}) and not move:
            return self

        def loops(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
            return axes and tuple(dict.fromkeys(chain.from_iterable(map(_axes_in, substitute_all(axes, mapping)))))

        def rule(value: Value) -> Value:
            if move and isinstance(value, Load):
                value = relocated(value, *move(value.buffer, value.offset))
            return reindexed(value, mapping) if mapping else value

        buffer, offset = move(self.buffer, self.offset) if move else (self.buffer, self.offset)
        offset, (value,) = substitute(offset, mapping), rewrite([self.value], rule)
        axes, reduced, columns = map(loops, (self.axes, self.reduced, self.columns))
        return Nest(
            buffer, offset, value, axes, reduced, self.reduction, columns, self.row, self.origins, self.invocation
        )

    def __str__(self) -> str:
        if self.invocation:
            return f"{list(self.writes)} = {type(self.invocation.node).__name__.lower()} {list(self.reads)}"
        names: dict[Value, str] = {}
        body = show([self.value], names)
        over = f"{self.reduction} over {list(self.reduced)} of " if self.reduction else ""
        head = ", ".join(f"{axis} < {axis.extent}" for axis in self.axes + self.reduced)
        return "\n  ".join([f"for {head}:", *body, f"{self.buffer}[{self.offset}] = {over}{names[self.value]}"])


@lru_cache(maxsize=1 << 12)
def _indices(offset: Size, root: Value) -> tuple[Size, ...]:
    return tuple(dict.fromkeys([offset, *(index for value in walk([root]) for index in value.indices)]))


@lru_cache(maxsize=1 << 12)
def _axes_in(size: Size) -> Sequence[Axis]:
    open_atoms = (atom for atom in atoms(size) if not isinstance(atom, Named))
    found = [[atom] if isinstance(atom, Axis) else [a for p in atom.parts for a in _axes_in(p)] for atom in open_atoms]
    return sorted((axis for axes in found for axis in axes), key=lambda axis: axis.name)


@dataclass(frozen=True)
class Lowered:
    nests: tuple[Nest, ...]  # writers before readers
    inputs: Mapping[Buffer, int]  # positions in the signature
    outputs: tuple[Buffer, ...]  # for each of the graph's results
    constants: Mapping[Buffer, Callable[[], Array]]
    faults: tuple[str, ...]  # the message for each `Checked.fault`
    updates: Mapping[Buffer, int]  # buffers with the role of outputs, and the inputs whose new values they hold
    nodes: Mapping[Buffer, Node]  # what each holds, though maybe in another order, and without what merely repeats
    orders: Mapping[Buffer, tuple[Axis, ...]]  # that order, in the node's axes, unless it is row-major
    packed: Mapping[Buffer, Node]  # the constant whose elements each set of panels holds

    def __str__(self) -> str:
        return "\n".join(map(str, self.nests))
