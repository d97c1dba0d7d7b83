"""Gives the graph's size vars their values, from the shapes of the inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...ir.build.builder import Builder
from ...ir.sizes import Size, Symbol, stride, substitute, symbols, text
from . import expressions
from .expressions import BadExpression
from .model import FIX


class SizeVars:
    """Until `bind`, each var that is not pinned stands for itself, so that the inputs' shapes can be worked out."""

    def __init__(self, builder: Builder, pinned: Mapping[str, int]) -> None:
        self._builder, self._pinned = builder, pinned
        self._unknowns: dict[str, Symbol] = {}
        self._values: dict[Symbol, Size] = {}
        self._bound = False

    def unknown(self, name: str) -> Size:
        if name in self._pinned:
            return self._pinned[name]
        return self._unknowns.setdefault(name, Symbol(f"var{len(self._unknowns)}"))

    def label(self, size: Size) -> int | str:
        """A size of before `bind`, in the graph's names."""
        names = {symbol.name: name for name, symbol in self._unknowns.items()}
        return size if isinstance(size, int) else text(size, lambda var: names[var.name])

    def bind(self, dims: Sequence[tuple[Size, Size, str]]) -> None:
        """Each entry is what the graph says that a size is, the size itself, and its place for an error to name."""
        pending = sorted(dims, key=lambda dim: not isinstance(dim[0], Symbol))
        while any(self._solve(said, actual) for said, actual, _ in pending):
            pass
        self._bound = True
        for value in self._values.values():
            self._builder.require_at_most(0, value, "A size var would be {right}. Check the shapes of the inputs.")
        for said, actual, place in dims:
            if all(symbol in self._values for symbol in symbols(said)):
                problem = f"{place} has the size {{left}}, but the graph says {self.label(said)}, which is {{right}}."
                value = substitute(said, self._values)
                self._builder.require_equal(actual, value, f"{problem} Check the shapes of the inputs.")

    def learn(self, said: Sequence[Size], actual: Sequence[Size], place: str) -> None:
        """Takes the vars that are still free from one more shape."""
        if len(said) == len(actual):
            free = [any(symbol not in self._values for symbol in symbols(size)) for size in said]
            self.bind([(said[a], actual[a], f"Axis {a} of {place}") for a in range(len(said)) if free[a]])

    def is_free(self, name: str) -> bool:
        """Whether no input tells its value."""
        return name not in self._pinned and self.unknown(name) not in self._values

    def _solve(self, said: Size, actual: Size) -> bool:
        missing = [symbol for symbol in symbols(said) if symbol not in self._values]
        if len(missing) != 1 or not (slope := stride(said, missing[0])):
            return False
        rest = substitute(said, {**self._values, missing[0]: 0})
        self._values[missing[0]] = (actual - rest) // substitute(slope, self._values)
        return True

    def _value(self, name: str) -> Size:
        if self._bound and self.is_free(name):
            raise BadExpression(
                f"no input's shape tells the size var {name!r}. Give its value, as in shapes={{{name!r}: 8}}."
            )
        return self._builder.resolve(substitute(self.unknown(name), self._values))

    def evaluate(self, expression: str, more: Mapping[str, Size]) -> Size:
        top, bottom = expressions.ratio(expression, lambda name: more[name] if name in more else self._value(name))
        if isinstance(top, int) and bottom != 1 and isinstance(bottom, int):
            raise BadExpression(f"{expression!r} is {top}/{bottom}, which is no whole number. {FIX}")
        if self._bound and bottom != 1:
            own = {*more.values()}.intersection((*symbols(top), *symbols(bottom)))
            problem = f"{expression!r} is no whole number at these sizes. Check the shapes of the inputs."
            if not own:  # an even split over tiles is for the solver to keep
                self._builder.require_at_most(1, bottom, problem)
                self._builder.require_at_most(top % bottom, 0, problem)
        return top // bottom
