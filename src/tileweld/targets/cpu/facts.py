"""A CPU as the shared passes see it."""

from __future__ import annotations

from ...ir.target import MatrixUnit, Target
from .contract import pack, packed_elements, register_tile
from .isa import Isa

_LEAST_L2_BYTES = 256 * 1024  # of any core that has AVX2


def cpu_target(isa: Isa) -> Target:
    tile = register_tile(isa)
    unit = MatrixUnit(tile.rows, tile.columns, lambda b: pack(b, isa), lambda k, n: packed_elements(k, n, isa))
    return Target(f"cpu-{isa.name}", isa.lanes, _LEAST_L2_BYTES, shuffles=True, matrix_unit=unit)
