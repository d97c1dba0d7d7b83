"""The pieces of C and C++ that every target's printers need: indentation, integer expressions and comments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from ..ir.sizes import Atom, Extreme, Named, Size, Var, polynomial, proves

# The last group is a name that is no member and stands in no comment.
_TOKEN = re.compile(r"/\*.*?\*/|(?:\.|->)\w+|(\w+)")


class Writer:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depths: list[int] = []
        self._if_unused: dict[int, tuple[str, str]] = {}  # by line: its name, and what then takes its place
        self._depth = 0
        self._names = 0

    def __call__(self, *lines: str) -> None:
        for line in lines:
            self._lines.append(line and "    " * self._depth + line)
            self._depths.append(self._depth)

    def declare(self, name: object, line: str, otherwise: str = "") -> None:
        """A line that gives way to the other one, or to none, unless the rest of its scope uses the name."""
        self._if_unused[len(self._lines)] = str(name), otherwise
        self(line)

    def may_ignore(self, *parameters: str) -> None:
        """Marks those that the rest of the function does not use. Its type is fixed, so they cannot be left out."""
        for name in parameters:
            self.declare(name, "", f"(void){name};")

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
        return "\n".join(reversed(list(self._kept_backwards())) if self._if_unused else self._lines) + "\n"

    def _kept_backwards(self) -> Iterator[str]:
        used: list[set[str]] = []  # in the rest of each open scope
        for number in reversed(range(len(self._lines))):
            line, depth = self._lines[number], self._depths[number]
            while len(used) <= depth:
                used.append(set())
            while len(used) > depth + 1:
                inner = used.pop()
                used[-1] |= inner
            name, otherwise = self._if_unused.get(number, (None, ""))
            if name is not None and name not in used[-1]:
                line = otherwise and "    " * depth + otherwise
            if line or name is None:
                used[-1] |= _names_in(line.lstrip())
                yield line


@lru_cache(maxsize=1 << 13)
def _names_in(line: str) -> frozenset[str]:
    return frozenset(_TOKEN.findall(line))


def integer(size: Size, names: Mapping[Any, str] | None = None) -> str:
    """As an int64_t expression, which may be a sum."""
    return polynomial(size, lambda atom: _atom(atom, names)) if names else _integer(size)


@lru_cache(maxsize=1 << 13)
def _integer(size: Size) -> str:
    return polynomial(size, lambda atom: _atom(atom, {}))


def operand(size: Size, names: Mapping[Any, str] | None = None) -> str:
    """As an expression that can stand beside any operator."""
    text = integer(size, names)
    return text if isinstance(size, Atom) or (isinstance(size, int) and size >= 0) else f"({text})"


def real(size: Size, names: Mapping[Any, str] | None = None) -> str:
    """As a double, which cannot overflow."""
    return polynomial(size, lambda atom: f"(double){_atom(atom, names or {})}")


def _atom(atom: Atom, names: Mapping[Any, str]) -> str:
    if isinstance(atom, Named):
        return names.get(atom) or operand(atom.value, names)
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
