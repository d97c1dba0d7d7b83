"""The keywords of `compile`, checked."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import TileweldError
from .machine import MAX_THREADS

if TYPE_CHECKING:
    from ..targets.ascend.chips import Chip
    from ..targets.ascend.tiling.settings import Settings

Shapes = Mapping[str, int | Sequence[int | str | tuple[int, int] | None]]


class Unsaid(str):
    """A keyword's default. It gives way to what a saved model says, where the same word from the user does not."""


CPU, EXACT = Unsaid("cpu"), Unsaid("exact")


@dataclass(frozen=True)
class Options:
    chip: Chip | None  # None is this machine's CPU
    threads: int | None
    precision: str
    strict: bool
    shapes: Mapping[str, Any]
    fuse: bool
    isa: str | None
    tiling: Settings | None = None  # a chip's
    on_cpu: bool = field(default=False, repr=False, compare=False)  # by the user's own word

    @staticmethod
    def checked(
        *,
        target: object = CPU,
        threads: object = None,
        precision: object = EXACT,
        strict: object = False,
        shapes: object = None,
        fuse: object = True,
        isa: object = None,
        tiling_algorithm: object = None,
    ) -> Options:
        chip = _chip(target)
        if not isinstance(precision, str) or precision not in ("exact", "bf16"):
            raise TileweldError(f"precision must be 'exact' or 'bf16', not {precision!r}")
        count = _whole(threads)
        if threads is not None and not (count and 1 <= count <= MAX_THREADS):
            raise TileweldError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
        if isa is not None and not isinstance(isa, str):
            raise TileweldError(f"isa must be a name such as 'avx2', or None for this CPU's, not {isa!r}")
        if chip and isa is not None:
            raise TileweldError(f"isa chooses a CPU's instructions, and the target is {chip.name}; leave it out")
        strict, fuse, tiling = _flag("strict", strict), _flag("fuse", fuse), _tiling(chip, tiling_algorithm)
        on_cpu = chip is None and not isinstance(target, Unsaid)
        return Options(chip, count, precision, strict, _shapes(shapes), fuse, isa, tiling, on_cpu)

    def key(self) -> str:
        """All that a build depends on. Threads are chosen at launch, and the caller resolves the instruction set."""
        return repr(replace(self, threads=None, isa=None))


def _chip(target: object) -> Chip | None:
    if isinstance(target, str) and target == "cpu":
        return None
    from ..targets.ascend.chips import chip_for  # a start on the CPU needs none of it

    return chip_for(target)


def _tiling(chip: Chip | None, algorithm: Any) -> Settings | None:
    if chip is None:
        if algorithm is not None:
            raise TileweldError("tiling_algorithm chooses among an Ascend chip's solvers, and the CPU has only one")
        return None
    from ..targets.ascend.tiling.settings import Settings

    return Settings() if algorithm is None else Settings(algorithm)


def _whole(value: object) -> int | None:
    return int(value) if isinstance(value, numbers.Integral) and not isinstance(value, bool) else None


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TileweldError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _shapes(shapes: object) -> dict[str, Any]:
    """A copy in plain numbers and tuples. What the names mean is for the frontend to judge."""
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping) or not all(isinstance(name, str) for name in shapes):
        raise TileweldError(f"shapes must be a dict by name, such as {{'batch': 1, 'seq': (1, 512)}}, not {shapes!r}")

    def plain(name: str, value: object, depth: int = 0) -> Any:
        if isinstance(value, tuple | list) and depth < 2:
            return tuple(plain(name, part, depth + 1) for part in value)
        if depth == 1 and (value is None or isinstance(value, str)):
            return value
        number = _whole(value)
        if number is None or not 0 <= number < 2**63:
            raise TileweldError(
                f"shapes[{name!r}] must be a size, a pair (least, greatest) or an input's shape, "
                f"in whole numbers that are not negative, not {shapes[name]!r}"
            )
        return number

    return {name: plain(name, shapes[name]) for name in sorted(shapes)}
