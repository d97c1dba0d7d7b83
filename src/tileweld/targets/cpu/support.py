"""The C that every program links with."""

from __future__ import annotations

from pathlib import Path

from .contract import contract_unit
from .isa import Isa


def support_units(isa: Isa) -> tuple[str, ...]:
    """The same for every model, so each is compiled once for an instruction set."""
    return (Path(__file__).with_name("tiling.c").read_text(encoding="utf-8"), contract_unit(isa))
