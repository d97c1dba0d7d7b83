"""Device code: what one core does for a phase, instruction by instruction. cube/code.py has the Cube's.

A core's pipes run at once, and each takes its own instructions in order. Nothing orders two accesses to the same
memory, one of them a write, but a flag between their pipes or a barrier within one. The scalar pipe needs no barrier.

Every `Size` here is an expression in the phase's sizes, its loops' `factor`, `number` and `grains`, `TURN`, `HELPER`,
and the symbols that a `Loop`, a `Let` or a `Bind` defines. Tensors' shapes and addresses use only sizes and factors.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from enum import Enum
from functools import cached_property
from itertools import accumulate
from typing import ClassVar, TypeAlias

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import Size, Symbol, product, round_up
from ...ir.tile import Phase
from ...ir.values import Buffer

BLOCK = 32  # bytes
EVENTS = 6  # flags from one pipe to another
TURN = Symbol("turn")  # how many tiles this core has finished
HELPER = Symbol("helper", 0, 1)  # which of its cube core's vector cores this is
SIGNALS = 11  # flags between a cube core and its vector cores; SyncAll has the others

_F16, _F32, _I16, _I32 = DType.F16, DType.F32, DType.I16, DType.I32
REALS = frozenset({_F16, _F32})
WORDS = REALS | {_I16, _I32}
UNSIGNED = frozenset({DType.BOOL, DType.U8, DType.U16, DType.U32, DType.U64})
_BITS = frozenset({_I16, _I32, DType.BOOL})

# The types that each vector instruction takes.
UNARY = dict.fromkeys((ops.ABS, ops.SQRT, ops.EXP, ops.LOG), REALS) | {ops.NOT: _BITS}
BINARY = (
    dict.fromkeys((ops.ADD, ops.SUB, ops.MUL, ops.MAX, ops.MIN), WORDS)
    | {ops.DIV: REALS}
    | dict.fromkeys((ops.AND, ops.OR), _BITS)
)
WITH_SCALAR = frozenset({ops.ADD, ops.MUL, ops.MAX, ops.MIN})
COMPARISONS = dict.fromkeys((ops.NE, ops.LT, ops.LE), REALS) | {ops.EQ: REALS | {_I32}}
REDUCTIONS = frozenset({ops.SUM, ops.MAXIMUM, ops.MINIMUM})
_CONVERTIBLE = {_F32: (_F32, _F16, DType.BF16, _I16, _I32, DType.I64), _F16: (DType.I8, DType.U8), _I32: (DType.I64,)}
CASTS = frozenset(pair for a, others in _CONVERTIBLE.items() for b in others for pair in ((a, b), (b, a)))


class Pipe(Enum):
    MTE2 = "MTE2"  # from global memory to the unified buffer, or to L1
    V = "V"
    MTE3 = "MTE3"  # back
    S = "S"
    MTE1 = "MTE1"  # from L1 to L0A, L0B and the bias table
    M = "M"
    FIX = "FIX"  # from L0C to global memory


class Memory(Enum):
    """In AutoFuse's order, and under its names. All but UB are a cube core's."""

    L1 = "L1"
    L0A = "L0A"
    L0B = "L0B"
    L0C = "L0C"
    UB = "the unified buffer"
    BTBUF = "the bias table"


def per_block(dtype: DType) -> int:
    """Elements in a block of the unified buffer."""
    return BLOCK * 8 if dtype is DType.BOOL else BLOCK // dtype.bytes


# Operands ----------------------------------------------------------------------------------------------------------


@dataclass(frozen=True, eq=False)
class Tensor:
    """A part of a local memory. BOOL makes it a mask, one bit an element; a global bool is copied as U8."""

    name: str
    dtype: DType
    shape: tuple[Size, ...]  # as allocated, row-major; the last is a whole number of blocks
    buffers: int = 1  # 2 is double buffering; the copies lie one after the other
    slot: Size = 0  # the copy that an access means
    memory: Memory = Memory.UB

    @cached_property
    def bytes(self) -> Size:
        """Of one copy."""
        return product(self.shape[:-1]) * (self.shape[-1] // per_block(self.dtype)) * BLOCK

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class View:
    """Element i is base[offset + sum(i * strides)]. It has at least one dimension, and may be empty.

    Unless an instruction says otherwise, its views have one shape and lie in the unified buffer, in rows: the last
    stride is 1, and the offset and the other strides are whole blocks. A dimension of 1 may have any stride.
    Most views are the valid corner of their tensor. Those of scratch, which is flat, have strides of their own.
    """

    base: Tensor | Buffer
    offset: Size
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]  # never negative

    @property
    def dtype(self) -> DType:
        return DType.U8 if isinstance(self.base, Buffer) and self.base.dtype is DType.BOOL else self.base.dtype

    def __repr__(self) -> str:
        return f"{self.base}[{self.offset}; {', '.join(map('{} by {}'.format, self.shape, self.strides))}]"


@dataclass(frozen=True)
class Constant:
    dtype: DType
    value: float

    def __repr__(self) -> str:
        return f"{self.value}:{self.dtype}"


@dataclass(frozen=True)
class Register:
    """A scalar. One instruction defines it, for the rest of the body that it stands in. No flag guards it."""

    name: str
    dtype: DType

    def __repr__(self) -> str:
        return self.name


Scalar: TypeAlias = Constant | Register


@dataclass(frozen=True)
class Instruction:
    """It writes its fields `result` and `workspace`, and reads its other operands."""

    pipe: ClassVar[Pipe | None] = None  # None for control and synchronisation

    @property
    def reads(self) -> list[View]:
        return [x for name, x in vars(self).items() if isinstance(x, View) and name not in ("result", "workspace")]

    @property
    def writes(self) -> list[View]:
        return [x for name, x in vars(self).items() if isinstance(x, View) and name in ("result", "workspace")]


Body: TypeAlias = tuple[Instruction, ...]


# Copies ------------------------------------------------------------------------------------------------------------


@dataclass(frozen=True)
class Load(Instruction):
    """Global memory to the unified buffer. The source's last stride is 1; its rows may lie anywhere, and overlap.

    The rest of each row's last block becomes undefined. With `padded`, the result's offset need not be whole blocks,
    and what each row leaves of its first and last blocks becomes zero.
    """

    pipe = Pipe.MTE2
    result: View
    source: View
    padded: bool = False


@dataclass(frozen=True)
class Store(Instruction):
    """The unified buffer to global memory, where the last stride is 1. It writes the view's elements and no more."""

    pipe = Pipe.MTE3
    result: View
    source: View


# The vector pipe ---------------------------------------------------------------------------------------------------
# Ops mean what `ops` says, NaN included. The result of a Unary or a Binary may be the same view as an operand.


@dataclass(frozen=True)
class Unary(Instruction):
    pipe = Pipe.V
    op: ops.Op  # in UNARY
    result: View
    source: View


@dataclass(frozen=True)
class Binary(Instruction):
    """`b` is a scalar only for WITH_SCALAR. As a view it may have a 1 in one dimension but the last, and repeats."""

    pipe = Pipe.V
    op: ops.Op  # in BINARY
    result: View
    a: View
    b: View | Scalar


@dataclass(frozen=True)
class Cast(Instruction):
    """Between a pair in CASTS. Float32 to itself rounds to a whole number. Integers out of range saturate."""

    pipe = Pipe.V
    result: View
    source: View
    rounding: ops.Op = ops.RINT  # or FLOOR, CEIL or TRUNC, which only a float rounded to a whole number takes


@dataclass(frozen=True)
class Compare(Instruction):
    """The result is a mask. The hardware takes 256 bytes at a time, so the rest of a row's bits are undefined."""

    pipe = Pipe.V
    op: ops.Op  # in COMPARISONS
    result: View
    a: View
    b: View | Scalar


@dataclass(frozen=True)
class Select(Instruction):
    """`a` where the mask is set, else `b`. It moves the bits of any type in WORDS."""

    pipe = Pipe.V
    result: View
    mask: View
    a: View
    b: View | Scalar


@dataclass(frozen=True)
class Fill(Instruction):
    """For WORDS. Other types but masks take only the constant 0, in rows of whole blocks."""

    pipe = Pipe.V
    result: View
    value: Scalar


@dataclass(frozen=True)
class Iota(Instruction):
    """result[j] = j, in one dimension of I32. The scalar pipe writes the first block, and waits for nothing first."""

    pipe = Pipe.V
    result: View


@dataclass(frozen=True)
class Move(Instruction):
    """A copy within the unified buffer, for WORDS."""

    pipe = Pipe.V
    result: View
    source: View


@dataclass(frozen=True)
class Broadcast(Instruction):
    """Repeats the source, which has a 1 at `axis`, for WORDS.

    If that is the last axis, the source's rows lie along the axis before it, and there is a workspace.
    """

    pipe = Pipe.V
    result: View
    source: View
    axis: int
    workspace: View | None = None  # left undefined


@dataclass(frozen=True)
class Reduce(Instruction):
    """Combines F32 along an axis that is not empty, in any order. The result has a 1 there, and is overwritten.

    If that is the last axis, the result's rows lie along the axis before it.
    """

    pipe = Pipe.V
    reduction: ops.Reduction  # in REDUCTIONS
    result: View
    source: View
    axis: int
    workspace: View  # F32, left undefined; at least 8 KiB, and as long as the source with its padding


@dataclass(frozen=True)
class Gather(Instruction):
    """result[i] = table[indices[i]], for WORDS. The indices are I32, in bytes.

    The table has one dimension, and is read only where the indices point.
    """

    pipe = Pipe.V
    result: View
    table: View
    indices: View


# The scalar pipe ---------------------------------------------------------------------------------------------------


@dataclass(frozen=True)
class Read(Instruction):
    """One element, of shape (1,) and at any offset, of a tensor that is no mask or of a global input."""

    pipe = Pipe.S
    result: Register
    source: View


@dataclass(frozen=True)
class Write(Instruction):
    """One element, of shape (1,) and at any offset, of a tensor that is no mask."""

    pipe = Pipe.S
    result: View
    value: Scalar


@dataclass(frozen=True)
class Compute(Instruction):
    """Any op on integers and bools; MUL and SELECT on F32; or a CAST among integers, or between F32 and signed ones."""

    pipe = Pipe.S
    op: ops.Op
    result: Register
    operands: tuple[Scalar, ...]


@dataclass(frozen=True)
class Evaluate(Instruction):
    """An index expression as an I64."""

    pipe = Pipe.S
    result: Register
    value: Size


@dataclass(frozen=True)
class Bind(Instruction):
    """Gives the symbol an I64's value, for the rest of the body that it stands in."""

    pipe = Pipe.S
    symbol: Symbol
    value: Register


@dataclass(frozen=True)
class Fail(Instruction):
    """Reports the phase's fault of that number: an index is out of range. The run's results then mean nothing.

    A simulator may stop here. A device goes on, and the code that follows stays within bounds.
    """

    pipe = Pipe.S
    fault: int
    index: Size
    extent: Size


# Control and synchronisation ---------------------------------------------------------------------------------------


@dataclass(frozen=True)
class Loop(Instruction):
    """For index in range(count). The count may be 0."""

    index: Symbol
    count: Size
    body: Body


@dataclass(frozen=True)
class Let(Instruction):
    """Names a size, for the rest of the body that it stands in."""

    symbol: Symbol
    value: Size


@dataclass(frozen=True)
class If(Instruction):
    """Runs the body if every condition is >= 0."""

    conditions: tuple[Size, ...]
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True)
class SetFlag(Instruction):
    """The source pipe raises the flag once it has finished all that it was given. Sets and waits alternate."""

    source: Pipe
    target: Pipe
    event: Size  # below EVENTS


@dataclass(frozen=True)
class WaitFlag(Instruction):
    """The target pipe starts nothing more until the flag is raised, and lowers it."""

    source: Pipe
    target: Pipe
    event: Size


@dataclass(frozen=True)
class Barrier(Instruction):
    """The pipe, which is not S, finishes all that it was given before it starts more."""

    of: Pipe


@dataclass(frozen=True)
class Signal(Instruction):
    """Counts the flag up once the pipe has finished its work: on the cube core, or on each of its helpers."""

    after: Pipe
    flag: int  # below SIGNALS


@dataclass(frozen=True)
class Await(Instruction):
    """No pipe starts more until the flag can be counted down. A cube core waits for all of its vector cores."""

    flag: int


@dataclass(frozen=True)
class Mixed:
    """What a phase with contractions has beside its vector code. Each of its cores is a cube core with its helpers."""

    cube: Function
    team_size: int  # the chip's vector cores for each cube core
    helpers: int  # those of them that share its tiles: all, or none
    use: Mapping[Memory, Size]  # bytes
    exchange: tuple[Buffer, ...]  # global memory, of which each cube core has its own
    takes_turns: bool  # a tile goes back and forth, so that the two sides do not overlap
    peak_cycles: Size  # that one cube core would take for the whole phase at its peak

    @cached_property
    def exchange_offsets(self) -> list[Size]:
        """In bytes: of each buffer, and then of their end."""
        return [*accumulate((round_up(x.size * x.dtype.bytes, 512) for x in self.exchange), initial=0)]


@dataclass(frozen=True, eq=False)
class Function:
    """A core that has tiles runs the prologue, the body for each of its tiles, and the epilogue.

    Tiles are numbered row-major over the phase's loops, and core c has those from c * tiles_per_core on. In the body,
    each loop's `number` and `grains` are the tile's. The global buffers are the phase's. No flag is left raised.
    """

    phase: Phase
    addresses: Mapping[Tensor, Size]  # in bytes, whole blocks; tensors that are never alive together overlap
    ub_bytes: Size  # all that it needs, with the 8 KiB at the end that Compare, Select and Gather want left free
    prologue: Body
    body: Body
    epilogue: Body
    mixed: Mixed | None = None

    @cached_property
    def instructions(self) -> list[Instruction]:
        return list(walk(self.prologue + self.body + self.epilogue))

    def __str__(self) -> str:
        lines = [f"{t}: {t.buffers} x {t.dtype}{list(t.shape)} at {at}" for t, at in self.addresses.items()]
        lines += [*_lines(self.prologue), "for each tile:", *_lines(self.body, 1), *_lines(self.epilogue)]
        if self.mixed:
            lines = ["on the cube core:", str(self.mixed.cube), *["on its vector cores:", *lines] * bool(self.body)]
        return "\n".join(lines)


def walk(body: Iterable[Instruction]) -> Iterator[Instruction]:
    """Every instruction, those in loops and conditionals too."""
    for instruction in body:
        yield instruction
        if isinstance(instruction, Loop | If):
            yield from walk(instruction.body)
        if isinstance(instruction, If):
            yield from walk(instruction.otherwise)


def _lines(body: Body, depth: int = 0) -> Iterator[str]:
    for instruction in body:
        operands = (getattr(instruction, f.name) for f in fields(instruction) if f.name not in ("body", "otherwise"))
        words = ", ".join(str(x.value if isinstance(x, Pipe) else x) for x in operands)
        yield f"{'  ' * depth}{type(instruction).__name__.lower()} {words}"
        if isinstance(instruction, Loop | If):
            yield from _lines(instruction.body, depth + 1)
        if isinstance(instruction, If) and instruction.otherwise:
            yield f"{'  ' * depth}else"
            yield from _lines(instruction.otherwise, depth + 1)
