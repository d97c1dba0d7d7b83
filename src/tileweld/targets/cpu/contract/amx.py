"""The rows for Intel's AMX. Each reads the panels of a row of vector instructions, which is its fallback.

The figures are estimates from Intel's manual and from plain loops on an Emerald Rapids core. `contract_amx.h` takes
them all from here, so this is the place to tune, with `benchmarks/contract.py --row`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ....ir.dtypes import DType
from ....ir.matrix import MatrixOp, Overheads
from ..isa import AMX
from .unit import Unit

if TYPE_CHECKING:
    from .table import CpuOp

_SIDE, _LINE_BYTES = 16, 64  # of a tile
_PIECES = {DType.F32: 3, DType.F16: 2, DType.BF16: 1}  # of bf16, that add up to any number of the type

# Cycles for one tile. A product takes 16 at the peak, which no loop that loads its operands keeps up.
_PRODUCT_CYCLES, _LOAD_CYCLES = 24, 10
_COPY_CYCLES, _CUT_CYCLES = 16, 76  # the latter for each piece, as a Zen 4 cuts them
_PACK_CYCLES, _STORE_CYCLES, _UNSCALE_CYCLES = 80, 24, 36
_CALL_CYCLES = 300  # mostly the latency of the last product, and of its store
_EFFICIENCY = 0.8  # what those overheads leave of the rate, at 128 rows

# Tiles of 1 KB. A strip of A has to stay in an L1 of 48 KB, and a copy of a block of B is on the stack.
_A_TILES, _B_TILES, _MOST_PANELS = 36, 144, 4
_MOST_STEPS = {1: 18, 2: 4, 3: 4}  # by the pieces of B. Fewer steps leave room for more columns to share a cut of A.


class AmxUnit:
    """The one that all rows share."""

    def source(self, op: MatrixOp) -> str:
        return '/* Whether AMX can be used, and the state of its tiles. */\n#include "amx_state.h"\n'


@dataclass(frozen=True)
class _Routines(AmxUnit):
    routines: tuple[str, ...]
    plain: CpuOp
    a_pieces: int
    b_pieces: int

    def source(self, op: MatrixOp) -> str:
        steps = min(_A_TILES // (2 * self.a_pieces), _MOST_STEPS[self.b_pieces])
        panels = min(_B_TILES // (steps * self.b_pieces * op.columns // op.n), _MOST_PANELS)
        kinds = ("PACKED", "STRIDED")
        settings = {
            "FACTOR": f"tw_{op.a}",
            "WEIGHT": f"tw_{op.panels.dtype}",
            "SUM": f"tw_{op.sum}",
            "PANEL": f"panel_{op.panels.dtype}",
            "HEADER": op.panels.column_elements(0, None),  # elements of each column, before its weights
            "AMX_ADD": "amx_add_pairs" if op.sum.is_float else "amx_add_quads",
            "A_PIECES": self.a_pieces,
            "B_PIECES": self.b_pieces,
            "STEPS": steps,  # in a block
            "WIDEST_COPY": panels * op.columns,
            "STEP_CYCLES": round(op.instruction_cycles),
            **{f"{name.upper()}_CYCLES": getattr(op.overheads, name) for name in ("a", "b", "sum", "call")},
            "PLAIN_RATE": self.plain.per_cycle,
            **{f"CONTRACT_{kind}": name for kind, name in zip(kinds, self.routines, strict=False)},
            **{f"PLAIN_{kind}": name for kind, name in zip(kinds, self.plain.routines, strict=False)},
        }
        lines = [
            "/* Matrix products on AMX. */",
            f"enum {{ TILE_COLUMNS = {op.columns} }};",
            *(f"#define {name} {value}" for name, value in settings.items()),
            '#include "contract_amx.h"',
        ]
        return "\n".join(lines) + "\n"


def amx_rows(plain: Mapping[str, CpuOp], is_x86: bool) -> list[CpuOp]:
    """`plain` has the other rows of an instruction set of 16 lanes, by name."""
    pairs = plain["bf16_dot"]
    if is_x86:  # the routines keep their names, since `matrix_ops` never gives both rows
        units = (replace(x, settings=(*x.settings, "#define PAIRS_BY_FMA")) for x in pairs.units if isinstance(x, Unit))
        pairs = replace(pairs, per_cycle=plain["f32"].per_cycle, units=tuple(units), needs=())
    fallbacks = {name: plain[name] for name in ("f32", "f16", "bf16")}
    fallbacks |= {"pairs": pairs, "i8": plain["i8_vnni" if is_x86 else "i8"]}
    return [_on_tiles(f"amx_{name}", op) for name, op in fallbacks.items()]


def _on_tiles(name: str, plain: CpuOp) -> CpuOp:
    """A row that takes what `plain` takes. Float32 is cut while it runs, so weights take no more memory."""
    cuts = plain.a is DType.F32
    a, b = (_PIECES[plain.a], _PIECES[plain.panels.dtype]) if cuts else (1, 1)
    products = sum(i + j < a for i in range(a) for j in range(b))
    k = _LINE_BYTES // min(plain.a.bytes, DType.BF16.bytes)
    costs = (a * _CUT_CYCLES, b * _CUT_CYCLES, _STORE_CYCLES + _UNSCALE_CYCLES)
    routines = tuple(routine.replace("tw_", "tw_amx_") for routine in plain.routines)
    return replace(
        plain,
        name=name,
        m=_SIDE,
        n=_SIDE,
        k=k,
        rows=_SIDE,
        per_cycle=_SIDE * _SIDE * k / (products * _PRODUCT_CYCLES + _LOAD_CYCLES),
        efficiency=_EFFICIENCY,
        overheads=Overheads(
            *(costs if cuts else (_COPY_CYCLES, _COPY_CYCLES, _STORE_CYCLES)), _CALL_CYCLES, _PACK_CYCLES
        ),
        fallback=plain,
        finishes=False,
        routines=routines,
        units=(_Routines(routines, plain, a, b), AmxUnit()),
        needs=(*plain.needs, *AMX),
        afterwards="tw_amx_end",
    )
