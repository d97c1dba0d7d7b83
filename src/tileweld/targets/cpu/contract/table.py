"""The matrix instructions of each instruction set, with their register tiles."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ....ir.dtypes import DType
from ....ir.matrix import MatrixOp, Operands, PanelFormat
from ..isa import Isa
from .amx import AmxUnit, amx_rows
from .panels import BlockPanels, BytePanels, FloatPanels, NibblePanels, PairPanels
from .unit import Elements, Unit, WrittenUnit

F32, BF16 = DType.F32, DType.BF16

# Each row needs an address register of its own, and x86-64 has none to spare beyond six. Six rows of two vectors
# already hide the latency of two FMA pipes (4 cycles each), so a tile half as wide still runs at full speed.
# NEON gives each row of A a register, and six by four vectors is then the most sums that fit: 24 + 6 + 1 for B. They
# are more than the 16 that four pipes of 4 cycles need, and 96 multiplications take only 22 loads.
_ROWS = 6

_PAIRS = Elements("pair", "pair", 4, "splat_pair", "add_pair_products")
_QUADS = Elements("pair", "pair", 4, "splat_pair", "add_quad_products", "integer_tile")
_DUOS = Elements("pair", "duo", 2, "splat_pair", "add_duo_products", "integer_tile")
_LANE_QUADS = replace(_QUADS, splat=None, add="add_lane_quad_products")
_SPLIT_QUADS = replace(_QUADS, b="split_quad", splat="splat_split_quad")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CpuOp(MatrixOp):
    """A row, with the C that runs it. `contract.h` describes the routines."""

    routines: tuple[str, ...]  # the one for panels, and then the strided one, if it has that
    units: tuple[Unit | WrittenUnit | AmxUnit, ...]  # that define them
    needs: tuple[str, ...] = ()  # among the instruction set's optional features
    afterwards: str = ""  # a function that a thread calls after a run of tiles

    @functools.cached_property
    def sources(self) -> list[str]:
        shared = self.fallback.sources if isinstance(self.fallback, CpuOp) else []
        return [*(unit.source(self) for unit in self.units), *shared]


@functools.cache
def table(isa: Isa) -> tuple[CpuOp, ...]:
    """Every row, even if it needs more than `isa.extras`. Plain FMA is the first."""
    lanes, is_x86 = isa.lanes, isa.architecture == "x86_64"
    # The widest tile that fits: its sums, one row of B, and two registers for broadcast elements of A.
    columns = (isa.registers - 2) // (_ROWS + 1) * lanes
    row = functools.partial(CpuOp, m=1, n=lanes, rows=_ROWS)

    def fma(name: str, b: DType, panels: PanelFormat, *loops: str) -> CpuOp:
        splat, add = (None, "add_lane_product") if isa.is_neon else ("tw_splat_f32", "add_product")
        packed = f"tw_contract_packed_{panels.dtype}".removesuffix("_f32")
        unit = Unit(Elements("f32", str(b), b.bytes, splat, add), packed, loops, finishes="packed" in loops)
        op = row(name, F32, F32, F32, k=1, per_cycle=isa.fma_rate, panels=panels, routines=(packed,), units=(unit,))
        return replace(op, finishes=unit.finishes)

    def quads(name: str, elements: Elements, speed: int, *settings: str, saturates: bool = False) -> CpuOp:
        unit = Unit(elements, "tw_multiply_quads", ("bytes",), (f"#define EXACT_QUADS {int(not saturates)}", *settings))
        return row(
            *(name, DType.U8, DType.I8, DType.I32),
            k=4,
            per_cycle=speed * isa.fma_rate,
            panels=BytePanels(DType.I8, columns, saturates, 128 * isa.is_neon),
            saturates=saturates,
            strided=True,
            routines=("tw_contract_packed_i8", "tw_contract_i8"),
            units=(unit, Unit(_DUOS, "tw_multiply_duos", ("words",)))[: 1 + saturates],
        )

    def nibbles(name: str, speed: int, *settings: str) -> CpuOp:
        return row(
            *(name, DType.I8, F32, F32),
            k=4,
            per_cycle=speed * isa.fma_rate,
            efficiency=0.7,  # each block is scaled
            panels=NibblePanels(DType.U8, columns),
            routines=("tw_contract_packed_nibbles",),
            units=(WrittenUnit("nibbles", settings),),
        )

    plain = fma("f32", F32, FloatPanels(F32, columns), "packed", "strided")
    rows = [
        replace(plain, strided=True, routines=(*plain.routines, "tw_contract")),
        fma("f16", DType.F16, FloatPanels(DType.F16, columns), "packed"),
        fma("bf16", BF16, FloatPanels(BF16, columns, 0 if isa.is_neon else lanes), "packed"),
        fma("blocks", F32, BlockPanels(DType.U8, columns), "blocks"),
        quads("i8_dot", _LANE_QUADS, 4)
        if "asimddp" in isa.features
        else quads("i8", _SPLIT_QUADS if isa.is_neon else _QUADS, 2 if is_x86 else 1, saturates=is_x86),
        nibbles("nibbles_dot", 4, "#define TW_SDOT") if "asimddp" in isa.features else nibbles("nibbles", 2),
    ]
    if is_x86:
        # An assembler takes the instruction for AVX-512's unless it is told otherwise.
        feature, prefix = ("avx512_vnni", "") if lanes == 16 else ("avx_vnni", "%{vex%} ")
        vnni = f'#define TW_VNNI "{prefix}"'
        rows += (
            replace(op, needs=(feature,))
            for op in (quads("i8_vnni", _QUADS, 4, vnni), nibbles("nibbles_vnni", 4, vnni))
        )
    if lanes == 16:  # the portable instruction set emulates it, for tests
        dot = row(
            *("bf16_dot", BF16, BF16, F32),
            k=2,
            per_cycle=2 * isa.fma_rate,
            panels=PairPanels(BF16, columns),
            strided=True,
            routines=("tw_contract_packed_pairs", "tw_contract_pairs"),
            units=(Unit(_PAIRS, "tw_contract_packed_pairs", ("pairs",)),),
            needs=("avx512_bf16",) * is_x86,
        )
        rows += [dot, *amx_rows({op.name: op for op in (*rows, dot)}, is_x86)]
    return tuple(rows)


def matrix_ops(isa: Isa) -> tuple[CpuOp, ...]:
    """The rows that it has the features for. Beside AMX, the bf16 dot instruction is slower than FMA."""
    rows = {op.name: op for op in table(isa) if set(op.needs).issubset(isa.extras)}
    return tuple(op for op in rows.values() if not (op.name == "bf16_dot" and "amx_pairs" in rows))


def faster_with(isa: Isa, used: Iterable[tuple[CpuOp, tuple[int, ...]]]) -> tuple[str, ...]:
    """The optional features of the faster rows that could take over from these, each at its m, n and k."""
    needs: set[str] = set()
    for old, sides in used:
        operands = Operands(
            old.a, old.b if old.panels.blockwise else old.panels.dtype, old.sum, True, old.panels.blockwise
        )
        faster = (op for op in table(isa) if op.sustained > old.sustained and op.cycles(*sides) < old.cycles(*sides))
        needs.update(*(op.needs for op in faster if op.takes(operands, isa.precision)))
    return tuple(feature for feature in isa.optional if feature in needs)
