"""A CPU as the shared passes see it."""

from __future__ import annotations

from itertools import permutations

from ...ir.dtypes import ALL, DType
from ...ir.graph import Conv, Pool
from ...ir.layouts import Layout
from ...ir.target import MatrixUnit, Support, Target
from .contract import (
    block_column,
    byte_column,
    narrowest_storage,
    pack,
    pack_blocks,
    pack_bytes,
    panel_storage,
    register_tile,
)
from .isa import Isa

_LEAST_L2_BYTES = 256 * 1024  # of any core that has AVX2

_SUPPORTS: dict[type, Support] = {
    Conv: Support(((Layout.CHANNELS_LAST, Layout.OUTPUTS_LAST),), frozenset({DType.F32, DType.F64, DType.I32})),
    Pool: Support(((Layout.PLAIN,), (Layout.CHANNELS_LAST,)), ALL),
}


def cpu_target(isa: Isa) -> Target:
    tile = register_tile(isa)
    unit = MatrixUnit(
        tile.rows,
        tile.columns,
        narrowest_storage,
        lambda b, storage: pack_bytes(b, isa) if storage is DType.I8 else pack(b, isa, storage),
        lambda k, storage: byte_column(k) if storage is DType.I8 else k,
        lambda weights: pack_blocks(weights, isa),
        block_column,
        lambda exact: panel_storage(exact, isa),
    )
    conversions = frozenset(permutations(Layout, 2))
    name = f"cpu-{isa.name}"
    return Target(name, isa.lanes, _LEAST_L2_BYTES, True, unit, _SUPPORTS, conversions, fuses_products=True)
