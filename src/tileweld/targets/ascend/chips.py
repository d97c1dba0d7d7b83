"""Ascend chips. The figures are those of Huawei's platform files, not measurements."""

from __future__ import annotations

import difflib
import numbers
from dataclasses import dataclass, fields, replace
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING

from ...errors import TileweldError, UnsupportedError

if TYPE_CHECKING:
    from ...ir.target import Target
    from .code import Memory

BLOCK_BYTES = 32  # the unified buffer is addressed in blocks
COSTED_ARCH = 2201  # the only one whose cost table is published

_KIB, _MIB = 1024, 1024 * 1024
_MOST_CORES = 4096
_BIAS_TABLE_BYTES = 1024
_LEAST_BUFFER, _LARGEST_BUFFER = _KIB, 64 * _MIB


@dataclass(frozen=True)
class Chip:
    """An Ascend chip. Sizes are for one core, but for the L2 cache. `Chip.named` finds one, and makes custom ones."""

    name: str
    arch: int
    cube_cores: int  # before arch 2201 these are AI cores, which also hold a vector unit
    vector_cores: int
    ub_bytes: int  # the unified buffer
    l1_bytes: int
    l0a_bytes: int
    l0b_bytes: int
    l0c_bytes: int
    l2_bytes: int
    megahertz: int

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not self.name.isprintable():
            raise TileweldError(f"a chip's name must be one line of text, not {self.name!r}")
        for field in fields(self)[1:]:
            value, least = getattr(self, field.name), 0 if field.name == "vector_cores" else 1
            if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < least:
                raise TileweldError(f"a chip's {field.name} must be a whole number from {least} up, not {value!r}")
            object.__setattr__(self, field.name, int(value))
        if self.cores > _MOST_CORES:
            raise TileweldError(f"a chip may have at most {_MOST_CORES} cores, not {self.cores}")
        if self.ub_bytes % BLOCK_BYTES or not _LEAST_BUFFER <= self.ub_bytes <= _LARGEST_BUFFER:
            raise TileweldError(
                f"a chip's ub_bytes must be a multiple of {BLOCK_BYTES} from {_LEAST_BUFFER} to {_LARGEST_BUFFER}, "
                f"not {self.ub_bytes}"
            )

    @staticmethod
    def named(name: str, *, cores: int | None = None, ub_bytes: int | None = None) -> Chip:
        """The chip of that name, such as "Ascend910B1".

        Args:
            name: One of the keys of `CHIPS`.
            cores: For a custom chip, the number of cores that run vector kernels.
            ub_bytes: For a custom chip, the size of each core's unified buffer.
        """
        if not isinstance(name, str) or name not in CHIPS:
            raise UnsupportedError(f"there is no chip named {name!r}{_closest(name)}; the chips are {', '.join(CHIPS)}")
        chip = CHIPS[name]
        if cores is not None:
            if not isinstance(cores, numbers.Integral) or isinstance(cores, bool) or cores < 1:
                raise TileweldError(f"cores must be a whole number from 1 up, not {cores!r}")
            chip = replace(chip, vector_cores=cores)
        return chip if ub_bytes is None else replace(chip, ub_bytes=ub_bytes)

    @property
    def cores(self) -> int:
        """How many run vector kernels. A chip with no vector cores uses its AI cores."""
        return self.vector_cores or self.cube_cores

    @property
    def helpers(self) -> int:
        """The vector cores that work with each cube core."""
        return 2 if self.cores >= 2 * self.cube_cores else 1

    @property
    def teams(self) -> int:
        """The cube cores that have their helpers."""
        return min(self.cube_cores, self.cores)

    @property
    def caveat(self) -> str | None:
        """What has to be said beside any cycles that are given for this chip."""
        if self.arch == COSTED_ARCH:
            return None
        return f"{self.name} is arch {self.arch}, but is planned and simulated with arch {COSTED_ARCH}'s cost table"

    @property
    def target(self) -> Target:
        """The chip as the shared passes see it."""
        return _TARGETS.get(self) or _TARGETS.setdefault(self, _target(self, "exact"))

    def target_at(self, precision: str) -> Target:
        """Under "bf16", matmuls and convolutions round float32 operands to bfloat16."""
        return self.target if precision == "exact" else _target(self, precision)

    def bytes_of(self, memory: Memory) -> int:
        return _BIAS_TABLE_BYTES if memory.name == "BTBUF" else int(getattr(self, f"{memory.name.lower()}_bytes"))

    def __str__(self) -> str:
        kind = "vector" if self.vector_cores else "AI"
        custom = "" if CHIPS.get(self.name) == self else "custom, "
        return (
            f"{self.name} ({custom}{self.cores} {kind} core{'s' * (self.cores != 1)}, "
            f"{self.ub_bytes / _KIB:g} KiB of unified buffer each)"
        )


_TARGETS: dict[Chip, Target] = {}  # all that have been handed out


def chip_for(target: object) -> Chip:
    """The chip that the keyword `target` stands for: a name, a `Chip`, or a chip's `target`."""
    from ...ir.target import Target

    if isinstance(target, Chip):
        return target
    if isinstance(target, Target):
        for chip, known in list(_TARGETS.items()):
            if known is target:
                return chip
        raise UnsupportedError(
            f"the Target {target.name!r} belongs to no chip; for a custom one, pass "
            "tileweld.ascend.Chip.named(name, cores=..., ub_bytes=...)"
        )
    if not isinstance(target, str):
        raise TileweldError(f"target must be a name such as 'cpu' or 'Ascend910B1', or a Chip, not {target!r}")
    if target not in CHIPS:
        raise UnsupportedError(
            f"the target {target!r} is not supported{_closest(target)}; the targets are cpu, {', '.join(CHIPS)}"
        )
    return CHIPS[target]


def _closest(name: object) -> str:
    """A hint for a name that is no chip's, or nothing."""
    spellings = {known.lower(): known for known in CHIPS}
    close = difflib.get_close_matches(f"ascend{str(name).lower().removeprefix('ascend')}", spellings, 1, 0.85)
    return f" (did you mean {spellings[close[0]]!r}?)" if close else ""


def _target(chip: Chip, precision: str) -> Target:
    from ...ir.dtypes import DType
    from ...ir.target import Target
    from .cube.rows import ROWS, takes_windows
    from .formats.facts import conversions, supports

    # The vector unit takes 8 blocks a step, but any length. Tiles are multiples of `lanes`, so those are one block's.
    return Target(
        chip.name,
        BLOCK_BYTES // 4,
        chip.ub_bytes,
        values_are_tiles=True,
        matrix_ops=tuple(ROWS.values()),
        precision=precision,
        supports=supports(chip.arch),
        conversions=conversions(chip.arch),
        matrix_cores=True,
        takes_windows=partial(takes_windows, chip.l1_bytes),
        whole_graph=False,
        hard_capacity=True,
        line_bytes=BLOCK_BYTES,
        step_size=max(chip.ub_bytes // 384 // 64, 1) * 64,  # a few rows of scores fit with their temporaries
        sum_type=DType.F32,
    )


# Names, arch, cube cores, vector cores, UB, L1 and L0C in KiB, L2 in MiB, MHz. L0A and L0B are 64 KiB on all of them.
_TABLE = (
    (("910B1", "910_9391", "910_9392"), 2201, 24, 48, 192, 512, 128, 192, 1850),
    (("910B2", "910_9381", "910_9382"), 2201, 24, 48, 192, 512, 128, 192, 1800),
    (("910B3", "910_9372"), 2201, 20, 40, 192, 512, 128, 192, 1800),
    (("910B4",), 2201, 20, 40, 192, 512, 128, 96, 1500),
    (("910B4-1", "910_9362"), 2201, 20, 40, 192, 512, 128, 168, 1500),
    (("310P1",), 2002, 10, 8, 256, 1024, 256, 16, 1060),
    (("310P3",), 2002, 8, 7, 256, 1024, 256, 16, 1060),
    (("910A",), 1001, 32, 0, 256, 1024, 256, 32, 1000),
    (("950PR_9579",), 3510, 28, 56, 248, 512, 256, 128, 1650),
    (("950PR_9589",), 3510, 32, 64, 248, 512, 256, 128, 1650),
    (("950PR_9599",), 3510, 36, 72, 248, 512, 256, 128, 1800),
)
CHIPS = MappingProxyType(
    {
        f"Ascend{name}": Chip(
            f"Ascend{name}", arch, cube, vector, ub * _KIB, l1 * _KIB, 64 * _KIB, 64 * _KIB, l0c * _KIB, l2 * _MIB, mhz
        )
        for names, arch, cube, vector, ub, l1, l0c, l2, mhz in _TABLE
        for name in names
    }
)


Chip.__module__ = "tileweld.ascend"  # so that pickles hold no internal path
