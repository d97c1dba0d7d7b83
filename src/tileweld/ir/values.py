"""What a kernel computes for one element: interned expressions over loads, at indices written in axes.

Equal expressions are the same object, so a shared subexpression is computed once without a pass to find it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from . import ops
from .dtypes import HALVES, DType
from .evaluation import apply, convert
from .interning import interned
from .matrix import MatrixOp
from .order import needs_first
from .records import lazy, record
from .sizes import LONGEST_INDEX, Axis, Size, index_length, leaves, proves, substitute, substitute_all


class Role(Enum):
    INPUT = "input"
    OUTPUT = "output"
    CONSTANT = "constant"
    PANELS = "panels"  # a constant operand, packed for the matrix unit
    TEMPORARY = "temporary"
    SCRATCH = "scratch"  # one tile's, private to a core

    __hash__ = object.__hash__  # an enum's own is a Python call


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Buffer:
    """Flat memory. Equal buffers are one object."""

    name: str
    dtype: DType
    size: Size  # in elements
    role: Role

    def __new__(cls, name: str, dtype: DType, size: Size, role: Role) -> Buffer:
        return interned(_buffer, name, dtype, size, role)

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffer, (self.name, self.dtype, self.size, self.role)

    def __repr__(self) -> str:
        return self.name


def _buffer(name: str, dtype: DType, size: Size, role: Role) -> Buffer:
    buffer = object.__new__(Buffer)
    vars(buffer).update(name=name, dtype=dtype, size=size, role=role)
    return buffer


@record
class Value:
    """Make values with the functions below, which intern and simplify them."""

    dtype: DType
    inputs: tuple[Value, ...]
    axes: frozenset[Axis] = field(init=False)  # the loops that it depends on

    def __post_init__(self) -> None:
        axes = _NO_AXES.union(*map(_axes_in, indices)) if (indices := self.indices) else _NO_AXES
        if isinstance(self, Load) and self.via:
            axes = axes.difference(self.via)
        for x in self.inputs:
            if not x.axes <= axes:
                axes = x.axes if axes <= x.axes else axes | x.axes  # so most values share a set
        object.__setattr__(self, "axes", axes)

    @property
    def indices(self) -> tuple[Size, ...]:
        """The integer expressions in this value itself."""
        return ()

    @property
    def cost(self) -> float:
        """In simple vector instructions, without its inputs."""
        return 0


@record
class Literal(Value):
    value: float


@record
class Index(Value):
    value: Size

    @property
    def indices(self) -> tuple[Size, ...]:
        return (self.value,)

    @property
    def cost(self) -> float:
        return 1


@record
class Holds(Value):
    """Whether every condition is >= 0."""

    conditions: tuple[Size, ...]

    @property
    def indices(self) -> tuple[Size, ...]:
        return self.conditions

    @property
    def cost(self) -> float:
        return len(self.conditions)


@record
class Load(Value):
    """Reads nothing, and gives 0, unless every condition in `where` is >= 0.

    The axes in `via` are not loops: each takes the value of the input at its position.
    """

    buffer: Buffer
    offset: Size
    where: tuple[Size, ...]
    via: tuple[Axis, ...]

    @property
    def indices(self) -> tuple[Size, ...]:
        return (self.offset, *self.where)


@record
class Checked(Value):
    """Its input as an index below `extent`. Where the conditions hold, one out of range raises the fault."""

    extent: Size
    where: tuple[Size, ...]
    fault: int

    @property
    def indices(self) -> tuple[Size, ...]:
        return (self.extent, *self.where)

    @property
    def cost(self) -> float:
        return 8


@record
class Map(Value):
    op: ops.Op

    @lazy
    def cost(self) -> float:
        widest = max(x.dtype.bytes for x in (self, *self.inputs))
        slow = self.op in (ops.DIV, ops.REM) and self.dtype.is_integer
        return self.op.cost * (3 if widest == 8 else 1) * (4 if slow else 1)


@record
class Fold(Value):
    """Its term, combined over some axes in an accumulator that stays on chip while a loop takes them tile by tile.

    The term is its one input, or with a `row` the product of two. If it is `running`, the first input is a score, and
    stands for exp(score - peak), rounded to what the row reads. The peak is the greatest score, or 0 if that is -inf.
    It need not be known ahead: the loop scales its sum down whenever the peak so far rises.
    """

    reduction: ops.Reduction
    over: tuple[Axis, ...]  # they are its own, even where a value around it has an axis of the same name
    row: MatrixOp | None
    running: bool

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", _NO_AXES.union(*(x.axes for x in self.inputs)).difference(self.over))


_NO_AXES: frozenset[Axis] = frozenset()
_INPUTS = attrgetter("inputs")


@lru_cache(maxsize=1 << 14)
def _axes_in(size: Size) -> frozenset[Axis]:
    return frozenset(var for var in leaves(size) if isinstance(var, Axis))


def literal(dtype: DType, value: Any) -> Literal:
    number = convert(np.asarray(value), dtype).item()
    if isinstance(number, float):
        return interned(_float, dtype, number.hex())  # as text, -0.0 is not 0.0, and NaN is NaN
    return interned(Literal, dtype, (), number)


def _float(dtype: DType, text: str) -> Literal:
    return Literal(dtype, (), float.fromhex(text))


def index(dtype: DType, value: Size) -> Value:
    return literal(dtype, value) if isinstance(value, int) else interned(Index, dtype, (), value)


@lru_cache(maxsize=1 << 14)
def _open(*conditions: Size) -> tuple[Size, ...] | None:
    """The conditions that may fail; None if one always does."""
    remaining = tuple(c for c in dict.fromkeys(conditions) if not proves(c))
    return None if any(proves(-1 - c) for c in remaining) else remaining


def holds(conditions: Iterable[Size]) -> Value:
    remaining = _open(*conditions)
    return interned(Holds, DType.BOOL, (), remaining) if remaining else literal(DType.BOOL, remaining is not None)


def load(buffer: Buffer, offset: Size, where: Iterable[Size] = (), via: Iterable[tuple[Axis, Value]] = ()) -> Value:
    if (remaining := _open(*where)) is None:
        return literal(buffer.dtype, 0)
    bound = dict(via)
    return interned(Load, buffer.dtype, tuple(bound.values()), buffer, offset, remaining, tuple(bound))


def checked(value: Value, extent: Size, where: Iterable[Size], fault: int) -> Value:
    if (remaining := _open(*where)) is None:
        return literal(value.dtype, 0)
    return interned(Checked, value.dtype, (value,), extent, remaining, fault)


def fold(
    reduction: ops.Reduction, over: Iterable[Axis], *inputs: Value, row: MatrixOp | None = None, running: bool = False
) -> Fold:
    return interned(Fold, row.sum if row else inputs[0].dtype, inputs, reduction, tuple(over), row, running)


def compute(op: ops.Op, *inputs: Value) -> Value:
    dtype = DType.BOOL if op.predicate else inputs[-1].dtype
    if op is ops.SELECT and isinstance(inputs[0], Literal):
        return inputs[1] if inputs[0].value else inputs[2]
    if op is ops.FUSIBLE_MUL:
        inputs = _uncast(inputs[0]), inputs[1]
    return (inputs[0].dtype is DType.I64 and _on_indices(op, inputs)) or _map(op, dtype, inputs)


def _on_indices(op: ops.Op, inputs: tuple[Value, ...]) -> Value | None:
    """Sums and comparisons of iotas, as in a causal mask, are index arithmetic and need no 64-bit lanes."""
    sizes: list[Size] = [x.value for x in inputs if isinstance(x, Index)]
    if not sizes or len(inputs) != 2:
        return None
    for position, x in enumerate(inputs):
        if isinstance(x, Literal) and abs(x.value) < 2**32:
            sizes.insert(position, int(x.value))
    if len(sizes) != 2:
        return None
    a, b = sizes
    if index_length(a) + index_length(b) > LONGEST_INDEX:
        return None
    if op in (ops.ADD, ops.SUB):
        return index(DType.I64, a + b if op is ops.ADD else a - b)
    conditions = {ops.LT: [b - a - 1], ops.LE: [b - a], ops.EQ: [b - a, a - b]}.get(op)
    return holds(conditions) if conditions else None


def cast(value: Value, dtype: DType) -> Value:
    if dtype in HALVES and isinstance(value, Map) and value.op is ops.CAST and value.inputs[0].dtype is dtype:
        value = value.inputs[0] if value.dtype is DType.F32 else value
    return value if value.dtype is dtype else _map(ops.CAST, dtype, (value,))


def _uncast(value: Value) -> Value:
    """Without a round trip through integers, if that changes nothing but the sign of a zero, which a sum loses."""
    match value:
        case Map(op=ops.CAST, inputs=(Map(op=ops.CAST, inputs=(source,), dtype=dtype),)) if dtype.is_integer:
            return source if source.dtype is value.dtype and _is_whole(source, dtype) else value
    return value


def _is_whole(value: Value, dtype: DType, shift: float = 0) -> bool:
    """Whether it is a float that is clipped and rounded to numbers which that type of integer holds."""
    match value:
        case Map(op=ops.ADD, inputs=(x, Literal(value=number))) if not shift and float(number).is_integer():
            return _is_whole(x, dtype, number)
        case Map(
            op=ops.RINT,
            inputs=(Map(op=ops.MIN, inputs=(Map(op=ops.MAX, inputs=(_, Literal(value=low))), Literal(value=high))),),
        ):
            return dtype.lowest <= low + shift <= high + shift <= dtype.highest
    return False


def _map(op: ops.Op, dtype: DType, inputs: tuple[Value, ...]) -> Value:
    known = [x for x in inputs if isinstance(x, Literal)]
    if len(known) == len(inputs):
        return literal(dtype, apply(op, [convert(np.asarray(x.value), x.dtype) for x in known], dtype))
    return interned(Map, dtype, inputs, op)


def widened(value: Value) -> Value:
    """Half types are only stored; they are computed as float32."""
    return cast(value, DType.F32) if value.dtype in HALVES else value


def walk(roots: Iterable[Value]) -> list[Value]:
    """Every value under the roots, once, inputs first."""
    return list(_walk(*roots))


@lru_cache(maxsize=1 << 12)
def _walk(*roots: Value) -> tuple[Value, ...]:
    return tuple(needs_first(roots, _INPUTS))


@lru_cache(maxsize=1 << 12)
def loads(*roots: Value) -> tuple[Load, ...]:
    return tuple([value for value in _walk(*roots) if isinstance(value, Load)])


@lru_cache(maxsize=1 << 12)
def longest_index(root: Value) -> int:
    """The greatest `index_length` of one value under it, its conditions included."""
    return max(sum(map(index_length, value.indices)) for value in walk([root]))


def remake(value: Value, **changes: Any) -> Value:
    """The value with some fields changed, simplified and interned."""
    new = vars(value) | changes
    inputs = new["inputs"]
    match value:
        case Map():
            return cast(inputs[0], new["dtype"]) if new["op"] is ops.CAST else compute(new["op"], *inputs)
        case Load():
            return load(new["buffer"], new["offset"], new["where"], zip(new["via"], inputs, strict=True))
        case Index():
            return index(new["dtype"], new["value"])
        case Holds():
            return holds(new["conditions"])
        case Checked():
            return checked(inputs[0], new["extent"], new["where"], new["fault"])
        case Fold():
            return fold(new["reduction"], new["over"], *inputs, row=new["row"], running=new["running"])
    return value


@lru_cache(maxsize=1 << 14)
def _with_inputs(value: Value, inputs: tuple[Value, ...]) -> Value:
    if isinstance(value, Map) and value.op is not ops.CAST:  # most are
        return compute(value.op, *inputs)
    return remake(value, inputs=inputs)


def rewrite(roots: Iterable[Value], rule: Callable[[Value], Value]) -> list[Value]:
    """Applies the rule to every value, after its inputs."""
    roots = list(roots)
    new: dict[Value, Value] = {}
    rewritten = new.__getitem__
    for value in _walk(*roots):
        inputs = value.inputs and tuple(map(rewritten, value.inputs))
        remade = value if inputs == value.inputs else _with_inputs(value, inputs)
        # If it has simplified away, what is left is made of results of the rule, which must not apply twice.
        new[value] = rule(remade) if remade.inputs == inputs else remade
    return list(map(rewritten, roots))


def replaced(roots: Iterable[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    """Unlike `rewrite`, it finds a value even if one of its inputs is replaced too."""
    roots, new = list(roots), dict[Value, Value]()
    for value in _walk(*roots):
        new[value] = replacements.get(value) or remake(value, inputs=tuple(new[x] for x in value.inputs))
    return [new[root] for root in roots]


def relocated(value: Load, buffer: Buffer, offset: Size) -> Load:
    """A load of another place, under the same conditions."""
    return interned(Load, buffer.dtype, value.inputs, buffer, offset, value.where, value.via)


def reindexed(value: Value, mapping: Mapping[Any, Size]) -> Value:
    """A rule for `rewrite`: replaces axes or symbols in the value's own expressions."""
    if isinstance(value, Map) or not (indices := value.indices):
        return value
    new = substitute_all(indices, mapping)
    if new == indices and not value.inputs:
        return value
    match value:
        case Load() if not value.via and not value.where:
            return relocated(value, value.buffer, new[0])
        case Load():
            via: list[Any] = [substitute(axis, mapping) for axis in value.via]
            return load(value.buffer, new[0], new[1:], zip(via, value.inputs, strict=True))
        case Index():
            return index(value.dtype, *new)
        case Checked():
            return checked(value.inputs[0], new[0], new[1:], value.fault)
    return holds(new)


def reindex(root: Value, mapping: Mapping[Any, Size]) -> Value:
    changes = tuple([(old, new) for old, new in mapping.items() if old != new])
    return _reindex(root, changes) if changes else root


@lru_cache(maxsize=1 << 12)
def _reindex(root: Value, changes: tuple[tuple[Any, Size], ...]) -> Value:
    return rewrite([root], partial(reindexed, mapping=dict(changes)))[0]


def guarded(root: Value, conditions: tuple[Size, ...]) -> Value:
    """The value, made safe to evaluate where the conditions fail. There its result means nothing."""

    def rule(value: Value) -> Value:
        return remake(value, where=value.where + conditions) if isinstance(value, Load | Checked) else value

    return rewrite([root], rule)[0]


def show(roots: Iterable[Value], names: dict[Value, str]) -> list[str]:
    """One line for each value that `names` lacks, which it then gains."""
    lines = []
    for value in walk(roots):
        if isinstance(value, Literal):
            names[value] = repr(value.value)
        elif value not in names:
            words = [names[x] for x in value.inputs]
            if isinstance(value, Load):
                words = [f"{value.buffer}[{value.offset}]", *words, *(f"if {c} >= 0" for c in value.where)]
            elif isinstance(value, Fold):
                words.append(f"{'running ' * value.running}{value.row or value.reduction} over {list(value.over)}")
            else:
                words += map(str, value.indices)
            names[value] = f"%{len(names)}"
            kind = value.op.name if isinstance(value, Map) else type(value).__name__.lower()
            lines.append(f"{names[value]}: {value.dtype} = {kind} {', '.join(words)}")
    return lines
