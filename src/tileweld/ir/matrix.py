"""The rows of a target's table of matrix instructions, and the choice of one for a contraction."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from .dtypes import HALVES, DType
from .sizes import Size, ceil_div, guess

WEIGHT_RATE = 5  # bytes a cycle that one core reads from memory
# A row for blockwise weights whose `a` is int8 reads each run of so many activations as so many bytes, with its scale.
CODED_BLOCK, CODED_BYTES = 32, 40
_ROUNDS_TO = dict.fromkeys(("bf16", "int8", "int4"), DType.BF16)  # by precision, for operands that are still floats


@dataclass(frozen=True)
class PanelFormat(ABC):
    """How a constant right-hand operand is laid out: as panels of `columns` columns, one after another."""

    dtype: DType  # of the buffer that holds them
    columns: int
    blockwise: ClassVar[bool] = False  # it packs `BlockWeights`, and not an array [..., k, n]

    @abstractmethod
    def column_elements(self, k: int, weights: Any) -> int:
        """That each column takes in a panel."""

    @abstractmethod
    def pack(self, weights: Any) -> NDArray[Any]: ...


class Operands(NamedTuple):
    """Of a contraction. A constant `b` has the narrowest type that holds it exactly."""

    a: DType
    b: DType
    sum: DType
    constant: bool = False
    blockwise: bool = False


class Overheads(NamedTuple):
    """Cycles: to prepare one instruction's worth of each operand, to store its sums, and for a whole product."""

    a: int = 0
    b: int = 0
    sum: int = 0
    call: int = 0
    packing: int = 0  # beside `b`, for one that is not packed


class Windows(NamedTuple):
    """A first operand whose rows are the windows of an image with its channels last, and whose depth is their taps."""

    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]


_NO_OVERHEADS = Overheads()


@dataclass(frozen=True, eq=False, repr=False)
class MatrixOp:
    """One instruction of one machine: sum[m, n] += a[m, k] @ b[k, n]."""

    name: str
    a: DType
    b: DType
    sum: DType
    m: int
    n: int
    k: int
    per_cycle: float  # multiply-adds on one core, at its peak
    rows: int  # of the block of sums that stays in registers, which is as wide as a panel
    panels: PanelFormat
    strided: bool = False  # it also takes a `b` that is not packed, where that lies
    efficiency: float = 1  # the share of its peak that estimates of a kernel's time count on
    overheads: Overheads = _NO_OVERHEADS
    fallback: MatrixOp | None = None  # takes the same operands, and runs instead at the sizes where it is faster
    finishes: bool = False  # with panels, it can apply an `Epilogue` in registers, and store anywhere
    saturates: bool = False  # it is slower unless each two weights that are neighbours along k add up to at most 128

    def __repr__(self) -> str:
        return self.name

    @property
    def columns(self) -> int:
        return self.panels.columns

    @property
    def sustained(self) -> float:
        return self.per_cycle * self.efficiency

    @property
    def instruction_cycles(self) -> float:
        return self.m * self.n * self.k / self.per_cycle

    @property
    def unfolds(self) -> bool:
        return False

    def with_windows(self, windows: Windows) -> MatrixOp:
        """The row that also unfolds these, for a target that `takes_windows`."""
        raise NotImplementedError

    def takes(self, operands: Operands, precision: str) -> bool:
        """Whether it can multiply them with no more rounding than the precision allows."""
        a, b, total, constant, blockwise = operands
        if total is not self.sum or blockwise != self.panels.blockwise or not (constant or self.strided):
            return False
        conversions = [(a, self.a), (b, self.b), *[(b, self.panels.dtype)] * (constant and not blockwise)]
        return all(
            new is old or (old in HALVES and new is DType.F32) or (old.is_float and new is _ROUNDS_TO.get(precision))
            for old, new in conversions
        )

    def cycles(self, m: int, n: int, k: int) -> float:
        """At the peak, for the whole instructions that cover a product, and for bringing its `b` in."""
        instructions, overheads = self.work(m, n, k)
        busy = guess(instructions) * self.instruction_cycles + guess(overheads)
        return busy + k * n * self.panels.dtype.bytes / WEIGHT_RATE

    def work(self, m: Size, n: Size, k: Size, packed: bool = True) -> tuple[Size, Size]:
        """The instructions that cover a product, and the cycles of its overheads."""
        m, n, k, cost = ceil_div(m, self.m), ceil_div(n, self.n), ceil_div(k, self.k), self.overheads
        b = cost.b + (0 if packed else cost.packing)
        return m * n * k, k * (m * cost.a + n * b) + m * n * cost.sum + cost.call


def pick(table: Iterable[MatrixOp], operands: Operands, precision: str, m: int, n: int, k: int) -> MatrixOp | None:
    """The fastest row that takes the operands, or the first of several."""
    return min((op for op in table if op.takes(operands, precision)), key=lambda op: op.cycles(m, n, k), default=None)
