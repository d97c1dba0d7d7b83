"""Dynamo's symbolic numbers as our sizes, and the Python that finds their values in a call."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from ...errors import UnsupportedError
from ...ir.build.builder import Builder
from ...ir.sizes import LARGEST, Size, Symbol, ceil_div, maximum, minimum

_COMBINATIONS: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": maximum,
    "Min": minimum,
    "CeilDiv": ceil_div,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def expression_of(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


class Sizes:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._names: dict[Any, sympy.Symbol] = {}  # the Python variable that holds each expression
        self._sizes: dict[Any, Size] = {}
        self.assignments: list[str] = []  # of those variables
        self.passed: dict[Symbol, str] = {}  # what the native call is given

    def learn(self, number: Any, code: str, whole: bool) -> None:
        """The code gives the number. An expression is kept `whole` only if nothing else gives its symbols."""
        expression = expression_of(number)
        if (whole or expression.is_Symbol) and not self.knows(number):
            self._names[expression] = sympy.Symbol(
                f"v{len(self._names)}", **expression.assumptions0 if expression.is_Symbol else {"integer": True}
            )
            self.assignments.append(f"{self._names[expression]} = {code}")

    def knows(self, number: Any) -> bool:
        expression = expression_of(number)
        return not expression.free_symbols or set(self._named(expression).free_symbols) <= set(self._names.values())

    def _named(self, expression: Any) -> Any:
        named = expression.xreplace(self._names)
        return named if named.free_symbols <= set(self._names.values()) else expression.subs(self._names)

    def code(self, number: Any) -> str:
        if not self.knows(number):
            raise UnsupportedError(f"{self._builder.origin}: a size of it depends on data.")
        return str(PythonPrinter().doprint(self._named(expression_of(number))))

    def of(self, number: Any) -> Size:
        if not isinstance(number, torch.SymInt):
            return int(number)
        return self._builder.resolve(self._translated(number.node.expr, number.node.shape_env))

    def from_code(self, code: str, low: int = -LARGEST) -> Size:
        symbol = self._builder.symbol(f"s{len(self.passed)}", low)
        self.passed[symbol] = code
        return symbol

    def _translated(self, expression: Any, environment: Any) -> Size:
        if expression.is_Integer:
            return int(expression)
        if expression not in self._sizes:
            combine, parts = _COMBINATIONS.get(type(expression).__name__), expression.args
            if expression.is_Pow and parts[1].is_Integer and parts[1] > 0:
                combine, parts = operator.mul, parts[:1] * int(parts[1])
            if combine and all(part.is_integer and self.knows(part) for part in parts):
                self._sizes[expression] = reduce(combine, (self._translated(part, environment) for part in parts))
            else:
                low = environment.bound_sympy(expression).lower
                self._sizes[expression] = self.from_code(
                    self.code(expression), min(int(low), 2) if low >= 0 else -LARGEST
                )
        return self._sizes[expression]
