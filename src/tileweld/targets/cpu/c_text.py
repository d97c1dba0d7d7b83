"""Types, literals and arrays in the CPU's C."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ...ir.dtypes import HALVES, DType
from ...ir.sizes import Atom, Named, Size
from ...schedule.demand import Condition
from ..c_text import Writer, integer, real

SHORT_INTEGERS = frozenset({DType.I8, DType.I16, DType.U8, DType.U16})


def holds(condition: Condition, names: Mapping[Named, str] | None = None) -> str:
    """As an expression that is 0 or 1, and can stand beside any operator."""

    def test(size: Size) -> str:
        return f"{integer(size, names) if isinstance(size, Atom) else real(size, names)} > 0"

    sets = sorted(" && ".join(sorted(map(test, sizes))) or "1" for sizes in condition)
    return f"({') || ('.join(sets) or 0})" if len(sets) < 2 else f"(({') || ('.join(sets)}))"


def array(kind: str, items: Iterable[str]) -> str:
    """A compound literal. C allows no empty one."""
    return f"({kind}[]){{{', '.join(items) or '0'}}}"


def declare_size(out: Writer, name: object, value: str) -> None:
    out.declare(name, f"const int64_t {name} = {value};")


def computed(dtype: DType) -> DType:
    """The type of the lanes that hold it."""
    return DType.F32 if dtype in HALVES else DType.I32 if dtype in SHORT_INTEGERS else dtype


def number(kind: DType, value: float) -> str:
    if not kind.is_float:
        suffix = "" if kind.is_signed or kind is DType.BOOL else "u"
        return "INT64_MIN" if value == -(2**63) else f"{int(value)}{suffix}"
    if math.isfinite(value):
        return f"{np.float32(value)!s}f" if kind is DType.F32 else repr(float(value))
    return '__builtin_nanf("")' if math.isnan(value) else f"{'-' * (value < 0)}__builtin_inff()"


def splat(dtype: DType, value: float) -> str:
    return f"tw_splat_{computed(dtype)}({number(computed(dtype), value)})"


def converted(text: str, source: DType, dtype: DType) -> str:
    """Between the types that hold the two, without rounding to a short type."""
    source, dtype = computed(source), computed(dtype)
    return text if source is dtype else f"tw_cast_{source}_{dtype}({text})"
