"""What the shared passes know about a machine. They read these facts, and never its name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .dtypes import DType
from .graph import Conv
from .layouts import AnyLayout
from .matrix import MatrixOp


@dataclass(frozen=True)
class Support:
    """What one kind of op accepts."""

    layouts: tuple[tuple[AnyLayout, ...], ...]  # each choice gives one for every operand; the first is preferred
    dtypes: frozenset[DType]


@dataclass(frozen=True)
class Target:
    name: str
    lanes: int  # float32 elements in a vector
    fast_memory_bytes: int  # that one core can count on for a tile; the solver knows the real figure at launch
    values_are_tiles: bool = False  # an instruction takes whole tiles in a local memory, and not vectors in registers
    shuffles: bool = False  # it transposes small blocks in registers, so a strided access can be cheap
    prefetches: bool = False  # memory is cached, and a kernel may ask for lines ahead of their use
    orders_accesses: bool = False  # a store never overtakes an earlier load, as a copy on a pipe of its own may
    matrix_ops: tuple[MatrixOp, ...] = ()
    precision: str = "exact"  # which decides the rows that a contraction may take
    supports: Mapping[type, Support] = field(default_factory=dict)  # by kind of node; the others accept any layout
    conversions: frozenset[tuple[AnyLayout, AnyLayout]] = frozenset()
    matrix_cores: bool = False  # contractions run on cores of their own, which copy rows of any pitch from memory
    takes_windows: Callable[[Conv], bool] = lambda node: False  # whether those unfold a convolution's windows too
    whole_graph: bool = True  # it takes a graph as one program, and not kernel by kernel
    hard_capacity: bool = False  # a tile that overflows fast memory cannot run at all
    line_bytes: int = 64  # rows of scratch, and tiles along the lanes, start on a multiple of it where they can
    fuses_products: bool = False  # its kernels know `ops.FUSIBLE_MUL` and `ops.SHORT_MUL`
    keeps_state: bool = False  # it has the routines of `keep_state`
    step_size: int = 0  # the scores of a row that attention takes at a time, if its tiles are in scratch
    register_elements: int = 0  # of one value, if a core keeps its tiles in registers, and so has no scratch to index
    widest_tile: int = 0  # on such a machine, the longest axis that a tile may have to hold whole
    sum_type: DType = DType.F64  # of the partial sums of floats that one phase leaves for the next
