"""A CPU as the shared passes see it."""

from __future__ import annotations

from itertools import permutations

from ...ir.dtypes import ALL, DType
from ...ir.graph import Conv, Pool
from ...ir.layouts import Layout
from ...ir.target import Support, Target
from .contract.table import matrix_ops
from .isa import Isa

_LEAST_L2_BYTES = 256 * 1024  # of any core that has AVX2
_STEP_SIZE = 512  # on Zen 5 with no mask, half and twice as many are within 4%

_SUPPORTS: dict[type, Support] = {
    Conv: Support(((Layout.CHANNELS_LAST, Layout.OUTPUTS_LAST),), frozenset({DType.F32, DType.F64, DType.I32})),
    Pool: Support(((Layout.PLAIN,), (Layout.CHANNELS_LAST,)), ALL),
}


def cpu_target(isa: Isa) -> Target:
    return Target(
        f"cpu-{isa.name}",
        isa.lanes,
        _LEAST_L2_BYTES,
        shuffles=True,
        prefetches=True,
        orders_accesses=True,
        matrix_ops=matrix_ops(isa),
        precision=isa.precision,
        supports=_SUPPORTS,
        conversions=frozenset(permutations(Layout, 2)),
        fuses_products=True,
        keeps_state=True,
        step_size=_STEP_SIZE,
    )
