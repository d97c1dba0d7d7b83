"""The C that programs have in common, and link with."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ...ir.dtypes import DType
from ...ir.program import Place
from .contract import contract_units
from .isa import Isa


def solver_unit() -> str:
    return Path(__file__).with_name("tiling.c").read_text(encoding="utf-8")


def support_units(isa: Isa, operands: Iterable[DType]) -> dict[str, Place]:
    """For a program whose matrix products have right-hand operands of these types."""
    products = {
        unit: Place(f"support/matmul_{dtype}{f'_{number}' * bool(number)}")
        for dtype in dict.fromkeys(operands)
        for number, unit in enumerate(contract_units(isa, dtype))
    }
    return {solver_unit(): Place("support/tiling")} | products
