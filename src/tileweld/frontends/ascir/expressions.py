"""AscIR's expressions. Their division is exact, so a value is a ratio of two sizes until something rounds it."""

from __future__ import annotations

import ast
import math
import operator
import warnings
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, reduce
from typing import NamedTuple

from ...errors import genuine
from ...ir import sizes
from ...ir.sizes import Atom, Extreme, Size, Var, exact_quotient, maximum, minimum, proves, terms_of
from ..text import BadText

_LONGEST, _MOST_TERMS, _HIGHEST_POWER, _LARGEST_NUMBER = 4000, 256, 16, 2**63 - 1
_UNARY = ("Ceiling", "Floor", "Abs", "Log", "Exp", "Sqrt")
_RELATIONS = ("ExpectEq", "ExpectNe", "ExpectLe", "ExpectLt")
_ARITIES = dict.fromkeys(_UNARY, 1) | dict.fromkeys(("Mod", "Pow", "Rational", *_RELATIONS), 2)
_VARIADIC = ("Max", "Min", "LogicAnd", "LogicOr")
_SIGNS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "Rational", ast.Pow: "Pow"}


class BadExpression(BadText):
    """Its message does not yet say where the expression stands."""


class Ratio(NamedTuple):
    top: Size
    bottom: Size = 1  # positive wherever the expression has a value

    def __str__(self) -> str:
        if isinstance(self.top, int) and isinstance(self.bottom, int) and self.bottom != 1:
            return f"Rational({self.top} , {self.bottom})"
        return write(self.top) if self.bottom == 1 else f"({write(self.top)} / {write(self.bottom)})"


@lru_cache(maxsize=1 << 12)
def parse(text: str) -> ast.expr:
    """The syntax is a part of Python's. Nothing here is ever run as Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip(), mode="eval").body if len(text) <= _LONGEST else None
    except genuine(SyntaxError, ValueError, RecursionError, MemoryError):
        tree = None
    if tree is None or not all(map(_is_allowed, ast.walk(tree))):
        calls = ", ".join([*_UNARY, "Mod", "Pow", "Max", "Min"])
        raise BadExpression(f"{text[:80]!r} is not an expression. Use numbers, names, + - * / and {calls}.")
    return tree


def _is_allowed(part: ast.AST) -> bool:
    match part:
        case ast.Call(ast.Name(name), arguments, []):
            return len(arguments) == _ARITIES.get(name) or (name in _VARIADIC and len(arguments) >= 1)
        case ast.Constant(value):
            return isinstance(value, int | float) and abs(value) <= _LARGEST_NUMBER
    return isinstance(part, (ast.BinOp, ast.UnaryOp, ast.USub, ast.UAdd, ast.Name, ast.Load, *_SIGNS))


def names(text: str) -> list[str]:
    """The size vars in an expression."""
    parts = list(ast.walk(parse(text)))
    functions = {part.func for part in parts if isinstance(part, ast.Call)}
    return list(dict.fromkeys(part.id for part in parts if isinstance(part, ast.Name) and part not in functions))


def ratio(text: str, value_of: Callable[[str], Size]) -> Ratio:
    """A condition is 1 where it holds, and 0 elsewhere."""

    def visit(part: ast.expr) -> Ratio:
        match part:
            case ast.Constant(int() | float() as number):
                return Ratio(*Fraction(str(number + 0)).as_integer_ratio())
            case ast.Name(name):
                return Ratio(value_of(name))
            case ast.UnaryOp(sign, operand):
                return call("*", Ratio(-1 if isinstance(sign, ast.USub) else 1), visit(operand))
            case ast.BinOp(left, sign, right):
                return call(_SIGNS[type(sign)], visit(left), visit(right))
            case ast.Call(ast.Name(name), arguments):
                values = list(map(visit, arguments))
                return reduce(lambda a, b: call(name, a, b), values) if name in _VARIADIC else call(name, *values)
        raise AssertionError(part)

    tree = parse(text)
    try:
        return visit(tree)
    except RecursionError:
        raise BadExpression(f"{text[:80]!r} nests too deeply. Simplify it.") from None
    except BadExpression as error:
        raise BadExpression(f"in {text[:80]!r}, {error}") from None


def call(name: str, a: Ratio, b: Ratio | None = None) -> Ratio:
    """One operator or function."""
    if b is None:
        return _unary(name, a)
    if name == "Pow":
        return _power(a, b)
    left, right, bottom = a.top * b.bottom, b.top * a.bottom, a.bottom * b.bottom
    if name in ("Rational", "Mod") and right == 0:
        raise BadExpression("there is a division by 0. Correct the divisor.")
    if name == "Rational":
        return _reduced(left, right)
    if name in _RELATIONS:
        gap = right - left
        flag = maximum(gap, -gap) if name in ("ExpectEq", "ExpectNe") else maximum(gap + (name == "ExpectLe"), 0)
        return Ratio(1 - minimum(flag, 1) if name == "ExpectEq" else minimum(flag, 1))
    combine: dict[str, Callable[[Size, Size], Size]] = {"+": operator.add, "-": operator.sub, "Mod": operator.mod}
    combine |= {"Max": maximum, "LogicOr": maximum, "Min": minimum, "LogicAnd": minimum}
    return _reduced(a.top * b.top if name == "*" else combine[name](left, right), bottom)


def _reduced(top: Size, bottom: Size) -> Ratio:
    for terms in terms_of(top), terms_of(bottom):
        too_deep = any(len(monomial) > _HIGHEST_POWER or abs(c) > _LARGEST_NUMBER for monomial, c in terms.items())
        if too_deep or len(terms) > _MOST_TERMS:
            raise BadExpression("the value is too large to work with. Simplify it.")
    if (exact := exact_quotient(top, bottom)) is not None:
        return Ratio(exact)
    if not proves(bottom) and not proves(-bottom):
        return Ratio(top * bottom, bottom * bottom)
    common = math.gcd(*terms_of(top).values(), *terms_of(bottom).values()) * (1 if proves(bottom) else -1)
    return Ratio(top // common, bottom // common)


def _unary(name: str, x: Ratio) -> Ratio:
    if name in ("Floor", "Ceiling"):
        return Ratio(x.top // x.bottom if name == "Floor" else sizes.ceil_div(*x))
    if name == "Abs":
        return Ratio(maximum(x.top, -x.top), x.bottom)
    if not (isinstance(x.top, int) and isinstance(x.bottom, int)):
        raise BadExpression(f"{name} of a size var is no whole-number arithmetic. Fix that size with `shapes`.")
    try:
        value = {"Log": math.log, "Exp": math.exp, "Sqrt": math.sqrt}[name](x.top / x.bottom)
    except genuine(ValueError, OverflowError):
        raise BadExpression(f"{name} has no value at {x}. Correct its argument.") from None
    return _reduced(*Fraction(value).limit_denominator(1 << 24).as_integer_ratio())


def _power(base: Ratio, exponent: Ratio) -> Ratio:
    if exponent.bottom == 2:
        return _power(_unary("Sqrt", base), Ratio(exponent.top))
    if exponent.bottom != 1 or not isinstance(exponent.top, int) or abs(exponent.top) > 63:
        raise BadExpression("an exponent must be a small whole number. Fix its size vars with `shapes`.")
    result = Ratio(1)
    for _ in range(abs(exponent.top)):
        result = call("*" if exponent.top > 0 else "Rational", result, base)
    return result


def write(size: Size) -> str:
    """In the names of its symbols."""

    def factor(atom: Atom) -> str:
        if isinstance(atom, Var):
            return atom.name
        a, b = map(write, atom.parts)
        return f"{atom.pick.title()}({a}, {b})" if isinstance(atom, Extreme) else f"Floor(({a} / {b}))"

    text = sizes.polynomial(size, factor)
    return text if isinstance(size, int | Atom) else f"({text})"
