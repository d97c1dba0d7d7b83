"""The C that programs have in common, and link with."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ...ir.dtypes import DType
from .contract import contract_units
from .isa import Isa


def solver_unit() -> str:
    return Path(__file__).with_name("tiling.c").read_text(encoding="utf-8")


def support_units(isa: Isa, operands: Iterable[DType]) -> tuple[str, ...]:
    """For a program whose matrix products have right-hand operands of these types."""
    return (solver_unit(), *(unit for dtype in dict.fromkeys(operands) for unit in contract_units(isa, dtype)))
