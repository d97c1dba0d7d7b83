"""Sizes and axes, as the graph builder's user writes them."""

from __future__ import annotations

import keyword
import numbers
from dataclasses import dataclass
from functools import partialmethod

from ..frontends.ascir import expressions
from ..frontends.ascir.expressions import Ratio
from ..frontends.text import BadText
from ..ir.sizes import Symbol


class SizeExpr:
    """A size: a number, or an expression over a graph's size vars. `/` is exact, and `//` rounds down."""

    def __init__(self, value: int | str | SizeExpr = 0) -> None:
        self._ratio: Ratio
        if isinstance(value, SizeExpr):
            self._ratio = value._ratio
        elif isinstance(value, numbers.Integral | str):
            self._ratio = expressions.ratio(value if isinstance(value, str) else str(int(value)), Symbol)
        else:
            raise BadText(f"A size is a whole number, a SizeExpr or an expression's text, not {value!r}.")

    @property
    def expression(self) -> str:
        return str(self._ratio)

    def _call(self, name: str, other: int | SizeExpr, swap: bool = False) -> SizeExpr:
        operands = self._ratio, SizeExpr(other)._ratio
        result = SizeExpr()
        result._ratio = expressions.call(name, *(operands[::-1] if swap else operands))
        return result

    __add__ = __radd__ = partialmethod(_call, "+")
    __mul__ = __rmul__ = partialmethod(_call, "*")
    __sub__, __rsub__ = partialmethod(_call, "-"), partialmethod(_call, "-", swap=True)
    __truediv__, __rtruediv__ = partialmethod(_call, "Rational"), partialmethod(_call, "Rational", swap=True)
    __mod__, __rmod__ = partialmethod(_call, "Mod"), partialmethod(_call, "Mod", swap=True)
    __pow__, __rpow__ = partialmethod(_call, "Pow"), partialmethod(_call, "Pow", swap=True)

    def __floordiv__(self, other: int | SizeExpr) -> SizeExpr:
        return SizeExpr(f"Floor({self / other})")

    def __rfloordiv__(self, other: int) -> SizeExpr:
        return SizeExpr(other) // self

    def __neg__(self) -> SizeExpr:
        return self * -1

    def _holds(self, relation: str, other: int | SizeExpr, swap: bool = False) -> bool:
        truth = self._call(relation, other, swap)._ratio.top
        if not isinstance(truth, int):
            raise BadText(f"The order of {self} and {other} depends on the sizes. Use Max or Min.")
        return bool(truth)

    __lt__, __gt__ = partialmethod(_holds, "ExpectLt"), partialmethod(_holds, "ExpectLt", swap=True)
    __le__, __ge__ = partialmethod(_holds, "ExpectLe"), partialmethod(_holds, "ExpectLe", swap=True)

    def __eq__(self, other: object) -> bool:
        """Whether the two are the same at every size."""
        return isinstance(other, SizeExpr | int) and (self - other)._ratio.top == 0

    def __hash__(self) -> int:
        return hash(self._ratio.top if self._ratio.bottom == 1 else self._ratio)

    def __repr__(self) -> str:
        return self.expression


def Max(a: int | SizeExpr, b: int | SizeExpr) -> SizeExpr:
    return SizeExpr(a)._call("Max", b)


def Min(a: int | SizeExpr, b: int | SizeExpr) -> SizeExpr:
    return SizeExpr(a)._call("Min", b)


def Mod(a: int | SizeExpr, b: int | SizeExpr) -> SizeExpr:
    return SizeExpr(a) % b


def size_var(name: object) -> SizeExpr:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
        raise BadText(f"{name!r} is no name for a size. Use letters, digits and underscores, as in 's0'.")
    return SizeExpr(name)


@dataclass(frozen=True, eq=False)
class Axis:
    """One loop of a graph. `HintGraph.create_axis` makes it."""

    id: int
    name: str
    size: SizeExpr
    type: str = "ORIGINAL"
