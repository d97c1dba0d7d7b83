"""The C that programs have in common, and link with."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ...ir.program import Place
from .contract.table import CpuOp


def solver_unit() -> str:
    return Path(__file__).with_name("tiling.c").read_text(encoding="utf-8")


def support_units(rows: Iterable[CpuOp]) -> dict[str, Place]:
    """For a program whose matrix products take these rows of the table."""
    products = {
        unit: Place(f"support/matmul_{op.name}{f'_{number}' * bool(number)}")
        for op in rows
        for number, unit in enumerate(op.sources)
    }
    return {solver_unit(): Place("support/tiling")} | products
