"""The pieces of C and C++ that every target's printers need: indentation, integer expressions and comments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ..ir.sizes import Atom, Extreme, Size, Var, polynomial, proves


class Writer:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self._names = 0

    def __call__(self, *lines: str) -> None:
        self._lines += ("    " * self._depth + line if line else "" for line in lines)

    @contextmanager
    def block(self, head: str = "", tail: str = "") -> Iterator[None]:
        self(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self("}" + tail)

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"


def integer(size: Size, names: Mapping[Var, str] | None = None) -> str:
    """As an int64_t expression, which may be a sum."""
    return polynomial(size, lambda atom: _atom(atom, names or {}))


def operand(size: Size, names: Mapping[Var, str] | None = None) -> str:
    """As an expression that can stand beside any operator."""
    text = integer(size, names)
    return text if isinstance(size, Atom) or (isinstance(size, int) and size >= 0) else f"({text})"


def real(size: Size) -> str:
    """As a double, which cannot overflow."""
    return polynomial(size, lambda atom: f"(double){_atom(atom, {})}")


def _atom(atom: Atom, names: Mapping[Var, str]) -> str:
    if isinstance(atom, Var):
        return names.get(atom, atom.name)
    a, b = atom.parts
    if isinstance(atom, Extreme):
        return f"tw_{'least' if atom.pick == 'min' else 'most'}({integer(a, names)}, {integer(b, names)})"
    if proves(a) and proves(b - 1):
        return f"({operand(a, names)} / {operand(b, names)})"
    return f"tw_floor_div({integer(a, names)}, {integer(b, names)})"


def comment(text: str) -> str:
    """Any text, users' names too, as one line that cannot end early."""
    return f"/* {re.sub(r'[^A-Za-z0-9 _.,:;=<>()+#@-]', '_', text.replace(chr(39), ''))} */"
