"""The user's settings for the tiling solvers, checked."""

from __future__ import annotations

import numbers
import re
from dataclasses import dataclass

from ....errors import TileweldError

AXES_REORDER, HIGH_PERF = "AxesReorder", "HighPerf"
ALGORITHMS = (AXES_REORDER, HIGH_PERF)


@dataclass(frozen=True)
class Settings:
    """The fields have the names of AutoFuse's options. Those with `att_` bear on AxesReorder alone."""

    tiling_algorithm: str = HIGH_PERF
    # Either of these two puts every phase in trade-off mode; the other then defaults to 20 or 40.
    att_ub_threshold: int | None = None  # per cent of the unified buffer that a tile keeps
    att_corenum_threshold: int | None = None  # per cent of the cores to keep busy
    att_accuracy_level: int = 1  # 0 leaves out the refinement at neighbouring core counts
    tiling_data_type_name: str = "AutofuseTilingData"

    def __post_init__(self) -> None:
        if not isinstance(self.tiling_algorithm, str) or self.tiling_algorithm not in ALGORITHMS:
            raise TileweldError(
                f"tiling_algorithm must be {AXES_REORDER!r} or {HIGH_PERF!r}, not {self.tiling_algorithm!r}"
            )
        if not isinstance(name := self.tiling_data_type_name, str) or not re.fullmatch(r"[A-Z]\w*", name, re.ASCII):
            raise TileweldError(f"tiling_data_type_name must be a C++ name that starts with a capital, not {name!r}")
        for name, most in ("att_ub_threshold", 100), ("att_corenum_threshold", 100), ("att_accuracy_level", 1):
            if (value := getattr(self, name)) is None and name.endswith("threshold"):
                continue
            if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not 0 <= int(value) <= most:
                raise TileweldError(f"{name} must be a whole number from 0 to {most}, not {value!r}")
            object.__setattr__(self, name, int(value))
