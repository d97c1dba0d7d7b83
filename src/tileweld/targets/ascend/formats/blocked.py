"""Blocked formats as the compiler's layouts."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ....ir.blocked import NAMES, arrange
from ....ir.dtypes import DType
from ....ir.layouts import Arrangement, Blocked
from ....ir.sizes import Size
from .numbers import MOST_GROUPS, DataType, Format, Primary

BLOCKED = frozenset(Primary[name] for name in NAMES)
FILTERS = frozenset({Primary.FRACTAL_Z, Primary.FRACTAL_Z_3D})
VOLUMES = frozenset({Primary.NDC1HWC0, Primary.FRACTAL_Z_3D})


@dataclass(frozen=True)
class BlockedFormat(Blocked):
    """A format as the compiler's layout. Without a C0 it stands for its family."""

    format: Format
    arch: int

    def __str__(self) -> str:
        return str(self.format)

    @property
    def family(self) -> BlockedFormat:
        return replace(self, format=Format(self.format.primary))

    def fit(self, rank: int, dtype: DType, groups: int) -> BlockedFormat | None:
        primary = self.format.primary
        fits = primary is Primary.FRACTAL_NZ or rank in ((5,) if primary in VOLUMES else (3, 4))
        if not fits or groups > MOST_GROUPS:
            return None
        sub = groups if primary in FILTERS and groups > 1 else 0
        return replace(self, format=Format(primary, sub, DataType.of(dtype).c0(self.arch)))

    def arrange(self, shape: tuple[Size, ...]) -> Arrangement:
        assert self.format.c0 is not None
        return arrange(self.format.primary.name, shape, self.format.c0, self.format.sub or 1)
