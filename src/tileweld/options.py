"""The keywords of `compile`, checked."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .errors import TileweldError
from .system.machine import MAX_THREADS

Shapes = Mapping[str, int | Sequence[int | str | tuple[int, int] | None]]


class Unsaid(str):
    """A keyword's default. It gives way to what a saved model says, where the same word from the user does not."""


CPU, EXACT = Unsaid("cpu"), Unsaid("exact")


@dataclass(frozen=True)
class Options:
    target: object  # `backend_for` knows what it may be
    threads: int | None
    precision: str
    strict: bool
    shapes: Mapping[str, Any]
    fuse: bool
    isa: str | None
    tiling_algorithm: object = None
    state: Mapping[str, str] = field(default_factory=dict)  # for an input, the output that replaces it
    lends_state: bool = False  # the caller's own arrays are updated, as far as that can be done in place
    logits: str | None = None  # only `Decoder` sets it, to the name of that output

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
        state: object = None,
        logits: object = None,
    ) -> Options:
        if not isinstance(precision, str) or precision not in ("exact", "bf16", "int8", "int4"):
            raise TileweldError(f"precision must be 'exact', 'bf16', 'int8' or 'int4', not {precision!r}")
        count = _whole(threads)
        if threads is not None and not (count and 1 <= count <= MAX_THREADS):
            raise TileweldError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
        if isa is not None and not isinstance(isa, str):
            raise TileweldError(f"isa must be a name such as 'avx2', or None for this CPU's, not {isa!r}")
        strict, fuse = _flag("strict", strict), _flag("fuse", fuse)
        if logits is not None and not isinstance(logits, str):
            raise TileweldError(f"logits must be the name of an output, not {logits!r}")
        shapes, state = _shapes(shapes), _state(state)
        return Options(target, count, precision, strict, shapes, fuse, isa, tiling_algorithm, state, logits=logits)

    def key(self) -> str:
        """All that a build depends on. Threads are chosen at launch, and the caller resolves the instruction set."""
        return repr(replace(self, threads=None, isa=None))


def _whole(value: object) -> int | None:
    return int(value) if isinstance(value, numbers.Integral) and not isinstance(value, bool) else None


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TileweldError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _state(state: object) -> dict[str, str]:
    if state is None:
        return {}
    if not isinstance(state, Mapping) or not all(isinstance(name, str) for pair in state.items() for name in pair):
        raise TileweldError(f"state must be a dict from inputs to outputs, such as {{'h_in': 'h_out'}}, not {state!r}")
    return dict(sorted(state.items()))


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
