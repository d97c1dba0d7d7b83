"""The chip that the Autofuser schedules for. As in Huawei's API, it is one setting for the whole process."""

from __future__ import annotations

import numbers

from ..frontends.text import BadText
from ..targets.ascend.chips import BLOCK_BYTES, CHIPS, COSTED_ARCH, Chip

_setting: tuple[str, int | None, int | None] = (str(COSTED_ARCH), None, None)


def set_platform(platform: str, vector_core_num: int | None = None, ub_size: int | None = None) -> None:
    """Chooses the chip for later calls of `schedule`, which is where the values are checked.

    Args:
        platform: An arch number, such as "2201", or a chip's name.
        vector_core_num: In place of the chip's own.
        ub_size: The bytes of each core's unified buffer, in place of the chip's own.
    """
    global _setting
    if not isinstance(platform, str) or not all(
        isinstance(x, numbers.Integral | None) for x in (vector_core_num, ub_size)
    ):
        raise BadText("set_platform takes a string and two whole numbers, as in set_platform('2201', 48, 196608).")
    _setting = platform, vector_core_num, ub_size


def current_chip() -> Chip:
    platform, cores, ub_size = _setting
    name = next((name for name, chip in CHIPS.items() if str(chip.arch) == platform), platform)
    return Chip.named(name, cores=cores, ub_bytes=ub_size and ub_size // BLOCK_BYTES * BLOCK_BYTES)
