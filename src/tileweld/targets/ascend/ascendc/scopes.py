"""The blocks of a C++ function, and their names. A constant is declared only if used, as far out as it can be."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ....ir.sizes import Size, Symbol, Var, leaves
from ...c_text import integer

_WIDTH = 120
_LONGEST_INLINE = 20  # characters in an expression that is not worth a name


def listed(head: str, items: list[str]) -> list[str]:
    """The lines of `head(items)`, which leave room for a brace or a semicolon."""
    lines = [f"{head}({items[0]}"]
    for item in items[1:]:
        fits = len(lines[-1]) + len(item) + len(", ) {") <= _WIDTH
        lines[-1:] = [f"{lines[-1]}, {item}"] if fits else [f"{lines[-1]},", f"{'':8}{item}"]
    return [*lines[:-1], f"{lines[-1]})"]


@dataclass
class _Scope:
    before: list[str] = field(default_factory=list)  # an earlier branch, which is complete
    lines: list[str] = field(default_factory=list)
    names: dict[Hashable, str] = field(default_factory=dict)
    offers: dict[Hashable, tuple[str, str, Callable[[], str]]] = field(default_factory=dict)  # type, stem and value


class Scopes:
    def __init__(self, *reserved: str) -> None:
        self._stack = [_Scope()]
        self._taken = set(reserved)

    def __call__(self, *lines: str) -> None:
        self._stack[-1].lines += lines

    def __str__(self) -> str:
        return "\n".join(self._stack[0].lines) + "\n"

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        """The block is written when it ends, so that what it wants declared outside comes before it."""
        self._stack.append(_Scope())
        yield
        lines = self._leave()
        self(f"{head} {{", *lines, "}")

    def otherwise(self) -> None:
        """Ends the first branch of the block, which is an `if`, and starts the second."""
        self._stack.append(_Scope(before=[*self._leave(), "} else {"]))

    @contextmanager
    def loop(self, index: Symbol, count: Size, stem: str) -> Iterator[None]:
        name, end = self.unique(stem), self.size(count, "count")
        with self.block(f"for (int64_t {name} = 0; {name} < {end}; {name}++)"):
            self.call(index, name)
            yield

    def unique(self, stem: str) -> str:
        name, number = stem, 1
        while name in self._taken:
            number += 1
            name = f"{stem}{'_' * stem[-1].isdigit()}{number}"
        self._taken.add(name)
        return name

    def call(self, key: Hashable, name: str) -> None:
        """From here to the end of the block, the key goes by that name."""
        self._forget(key)
        self._stack[-1].names[key] = name

    def offer(self, key: Hashable, kind: str, stem: str, value: Callable[[], str]) -> None:
        """A constant that this block will declare if its name is asked for."""
        self._forget(key)
        self._stack[-1].offers[key] = kind, stem, value

    def name(self, key: Hashable) -> str:
        scope = self._stack[self._depth(key)]
        if key not in scope.names:
            kind, stem, value = scope.offers[key]
            text = value()
            scope.names[key] = self.unique(stem)
            scope.lines.append(f"const {kind} {scope.names[key]} = {text};")
        return scope.names[key]

    def expression(self, size: Size) -> str:
        return integer(size, {var: self.name(var) for var in sorted(leaves(size), key=lambda var: var.key)})

    def short(self, size: Size, stem: str) -> Size:
        """The size, or a symbol that stands for it if it is long. Only for printing: the symbol has no range."""
        if isinstance(size, int | Var) or len(integer(size)) <= _LONGEST_INLINE:
            return size
        scope, alias = self._stack[max(map(self._depth, leaves(size)))], Symbol(f"({size.key})")
        scope.offers.setdefault(alias, ("int64_t", stem, lambda: self.expression(size)))
        return alias

    def size(self, size: Size, stem: str) -> str:
        return self.expression(self.short(size, stem))

    def _leave(self) -> list[str]:
        scope = self._stack.pop()
        return [*scope.before, *(f"    {line}".rstrip() for line in scope.lines)]

    def _depth(self, key: Hashable) -> int:
        return max(depth for depth, scope in enumerate(self._stack) if key in scope.names or key in scope.offers)

    def _forget(self, key: Hashable) -> None:
        """A symbol that is bound again takes with it the constants that were made from it."""
        scope = self._stack[-1]
        if isinstance(key, Var) and (key in scope.names or key in scope.offers):
            for stale in [k for k in (*scope.names, *scope.offers) if isinstance(k, Var) and key.key in k.key]:
                if stale == key or stale.key.startswith("("):
                    scope.names.pop(stale, None)
                    scope.offers.pop(stale, None)
