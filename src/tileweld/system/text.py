"""Formats counts, sizes and lists of ops for people to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def bytes_text(count: float) -> str:
    unit, scale = next((pair for pair in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)) if count >= pair[1]), ("B", 1))
    return f"{count / scale:.3g} {unit}"


def megabytes_text(count: int) -> str:
    return f"{count / 2**20:,.1f} MB"


def kinds_text(ops: Iterable[str]) -> str:
    """A kernel's source ops without their names, as in "MatMul, Add x2"."""
    kinds = Counter(op.partition(" ")[0] for op in ops)
    return ", ".join(kind if count == 1 else f"{kind} x{count}" for kind, count in kinds.items())
