"""An Ascend 910B1 as the shared passes see it. The figures are those of Huawei's compiler, not measurements."""

from __future__ import annotations

from ...ir.target import Target

BLOCK_BYTES = 32  # every row in the unified buffer starts on a block
UNIFIED_BUFFER_BYTES = 192 * 1024
VECTOR_CORES = 48

# The vector unit takes 8 blocks a step, but any length. Tiles are multiples of `lanes`, so those are one block's.
ASCEND_910B1 = Target("Ascend910B1", BLOCK_BYTES // 4, UNIFIED_BUFFER_BYTES, shuffles=False, matrix_unit=None)
