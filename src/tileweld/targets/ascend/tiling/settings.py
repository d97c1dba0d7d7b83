"""What a user may tell the solvers."""

from __future__ import annotations

import numbers
from dataclasses import dataclass

from ....errors import TileweldError

AXES_REORDER, HIGH_PERF = "AxesReorder", "HighPerf"
ALGORITHMS = (AXES_REORDER, HIGH_PERF)


@dataclass(frozen=True)
class Settings:
    """The fields have the names of AutoFuse's options. All but the first bear on AxesReorder alone."""

    tiling_algorithm: str = HIGH_PERF
    att_ub_threshold: int = 20  # per cent of the unified buffer that a tile keeps in trade-off mode
    att_corenum_threshold: int = 40  # per cent of the cores that trade-off mode tries to keep busy
    att_accuracy_level: int = 1  # 0 leaves out the refinement at neighbouring core counts

    def __post_init__(self) -> None:
        if not isinstance(self.tiling_algorithm, str) or self.tiling_algorithm not in ALGORITHMS:
            raise TileweldError(
                f"tiling_algorithm must be {AXES_REORDER!r} or {HIGH_PERF!r}, not {self.tiling_algorithm!r}"
            )
        for name, most in ("att_ub_threshold", 100), ("att_corenum_threshold", 100), ("att_accuracy_level", 1):
            value = getattr(self, name)
            if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not 0 <= value <= most:
                raise TileweldError(f"{name} must be a whole number from 0 to {most}, not {value!r}")
            object.__setattr__(self, name, int(value))
