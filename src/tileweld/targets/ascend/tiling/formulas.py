"""Costs as real-valued expressions. One formula is evaluated by NumPy, printed as C++ and printed in AscIR's syntax.

Every function here takes plain numbers too, and then returns one, so the code that states a cost also computes it.
There are only the operations that AscIR has. A condition is a factor that is 0 or 1.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from ....ir.sizes import Atom, Extreme, FloorDiv, Size, Var, terms_of

Number: TypeAlias = "float | Formula"


@dataclass(frozen=True, eq=False)
class Formula:
    """Interned, so equal formulas are one object."""

    op: str  # "var", "sum", or a key of `_NUMPY`
    operands: tuple[Number, ...] = ()
    weights: tuple[float, ...] = ()  # of a sum's operands
    name: str = ""

    @cached_property
    def length(self) -> int:
        """Operations and numbers in its text."""
        return 1 + sum(map(_length, self.operands))

    def __add__(self, other: Number) -> Number:
        return total((self, other))

    __radd__ = __add__

    def __sub__(self, other: Number) -> Number:
        return total((self, other * -1))

    def __rsub__(self, other: Number) -> Number:
        return total((other, self * -1))

    def __mul__(self, other: Number) -> Number:
        if isinstance(other, Formula):
            (a, x), (b, y) = _factored(self), _factored(other)
            return _sum({_node("*", (x, y)): a * b})
        return _sum({term: weight * other for term, weight in _terms(self).items()})

    __rmul__ = __mul__

    def __truediv__(self, other: Number) -> Number:
        if not isinstance(other, Formula) and math.frexp(other)[0] == 0.5:  # a power of two, so this is exact
            return self * (1 / other)
        return _node("/", (self, other))

    def __rtruediv__(self, other: Number) -> Number:
        return 0 if other == 0 else _node("/", (other, self))


_interned: WeakValueDictionary[tuple[object, ...], Formula] = WeakValueDictionary()


def _node(op: str, operands: tuple[Number, ...] = (), weights: tuple[float, ...] = (), name: str = "") -> Formula:
    return _interned.setdefault((op, operands, weights, name), Formula(op, operands, weights, name))


def variable(name: str) -> Formula:
    return _node("var", name=name)


def _terms(x: Number) -> dict[Number, float]:
    if not isinstance(x, Formula):
        return {1: x}
    return dict(zip(x.operands, x.weights, strict=True)) if x.op == "sum" else {x: 1}


def _factored(x: Formula) -> tuple[float, Number]:
    return (x.weights[0], x.operands[0]) if len(x.weights) == 1 else (1, x)


def _sum(terms: Mapping[Number, float]) -> Number:
    live: dict[Number, float] = {term: weight for term, weight in terms.items() if weight and term != 1}
    if not live:
        return terms.get(1, 0)
    if terms.get(1):
        live[1] = terms[1]
    return next(iter(live)) if [*live.values()] == [1] else _node("sum", (*live,), (*live.values(),))


def total(numbers: Iterable[Number]) -> Number:
    """Collects like terms, so a thousand instructions over one tile cost one multiplication to evaluate."""
    terms: dict[Number, float] = {}
    for number in numbers:
        for term, weight in _terms(number).items():
            terms[term] = terms.get(term, 0) + weight
    return _sum(terms)


def product(numbers: Iterable[Number]) -> Number:
    result: Number = 1
    for number in numbers:
        result = result * number
    return result


def _apply(op: str, fold: Callable[..., float], *operands: Number) -> Number:
    return _node(op, operands) if any(isinstance(x, Formula) for x in operands) else fold(*operands)


def least(a: Number, b: Number) -> Number:
    return a if a is b else _apply("Min", min, a, b)


def most(a: Number, b: Number) -> Number:
    return a if a is b else _apply("Max", max, a, b)


def floor_div(a: Number, b: Number) -> Number:
    """Of whole numbers, which doubles hold exactly."""
    return a if b == 1 else _apply("Floor", math.floor, a / b)


def ceil_div(a: Number, b: Number) -> Number:
    return a if b == 1 else _apply("Ceiling", math.ceil, a / b)


def modulo(a: Number, b: Number) -> Number:
    """Of whole numbers; b is positive."""
    if not isinstance(b, Formula):
        a = _sum({term: weight for term, weight in _terms(a).items() if weight % b or not _is_whole(term)})
    return _apply("Mod", operator.mod, a, b)


def _is_whole(x: Number) -> bool:
    if not isinstance(x, Formula):
        return x % 1 == 0
    parts = (*x.operands, *x.weights)
    return x.op in ("Floor", "Ceiling", "Mod") or (x.op != "/" and all(map(_is_whole, parts)))


def below(a: Number, b: Number) -> Number:
    """1 if a < b, else 0, for whole numbers."""
    return least(most(b - a, 0), 1)


def choose(condition: Number, then: Number, otherwise: Number) -> Number:
    if not isinstance(condition, Formula):
        return then if condition else otherwise
    # AscIR cannot name a part of an expression, so this takes the form that repeats least.
    unless = 1 - condition
    forms = otherwise + condition * (then - otherwise), then + unless * (otherwise - then)
    return min(*forms, condition * then + unless * otherwise, key=_length)


def _length(x: Number) -> int:
    return x.length if isinstance(x, Formula) else 1


class Scope:
    """Turns sizes into formulas, given what each variable stands for."""

    def __init__(self, known: Mapping[Var, Number]) -> None:
        self.known = dict(known)
        self._seen: dict[Size, Number] = {}

    def with_(self, more: Mapping[Var, Number]) -> Scope:
        return Scope({**self.known, **more})

    def __call__(self, size: Size) -> Number:
        if isinstance(size, int):
            return size
        if size not in self._seen:
            self._seen[size] = total(c * product(map(self._atom, atoms)) for atoms, c in terms_of(size).items())
        return self._seen[size]

    def _atom(self, atom: Atom) -> Number:
        if isinstance(atom, Var):
            return self.known[atom]
        a, b = map(self, atom.parts)
        if isinstance(atom, FloorDiv):
            divisor = atom.parts[1]
            return floor_div(a, b if isinstance(divisor, int) or divisor.interval[0] > 0 else most(b, 1))
        assert isinstance(atom, Extreme)
        return least(a, b) if atom.pick == "min" else most(a, b)


def walk(roots: Iterable[Number]) -> list[Formula]:
    """Each formula once, after its operands."""
    seen: dict[Formula, None] = {}

    def visit(x: Number) -> None:
        if isinstance(x, Formula) and x not in seen:
            for operand in x.operands:
                visit(operand)
            seen[x] = None

    for root in roots:
        visit(root)
    return [*seen]


def names(x: Number) -> set[str]:
    return {node.name for node in walk([x]) if node.op == "var"}


_NUMPY: dict[str, Callable[..., Any]] = {
    "*": operator.mul,
    "/": operator.truediv,
    "Min": np.minimum,
    "Max": np.maximum,
    "Floor": np.floor,
    "Ceiling": np.ceil,
    "Mod": lambda a, b: a - b * np.floor(a / b),
}


def evaluator(roots: Sequence[Number]) -> Callable[[Mapping[str, Any]], list[Any]]:
    """A function from the variables' values, which may be arrays of doubles, to those of the roots.

    It rounds exactly as the printed C++ does, so that the two solvers break ties alike.
    """
    nodes = walk(roots)
    last_use = {x: node for node in nodes for x in node.operands if isinstance(x, Formula) and x not in roots}
    steps = [(node, {x for x in node.operands if isinstance(x, Formula) and last_use.get(x) is node}) for node in nodes]

    def evaluate(variables: Mapping[str, Any]) -> list[Any]:
        values: dict[Number, Any] = {}
        for node, dead in steps:
            operands = [values.get(x, x) for x in node.operands]
            if node.op == "sum":
                terms = (x if weight == 1 else weight * x for x, weight in zip(operands, node.weights, strict=True))
                values[node] = reduce(operator.add, terms)
            else:
                values[node] = variables[node.name] if node.op == "var" else _NUMPY[node.op](*operands)
            for x in dead:  # keeps the arrays that are alive within the cache
                del values[x]
        return [values.get(root, root) for root in roots]

    return evaluate


def spell(node: Formula, operand: Callable[[Number], str]) -> str:
    """One operation, in the notation that AscIR and our C++ share."""
    parts = [*map(operand, node.operands)]
    if node.op == "sum":
        text = ""
        for x, part, weight in zip(node.operands, parts, node.weights, strict=True):
            factor = operand(abs(weight) if text else weight)
            term = factor if x == 1 else part if weight == 1 or (text and weight == -1) else f"({factor} * {part})"
            text = f"{text} {'-' if weight < 0 else '+'} {term}" if text else term
        return f"({text})" if len(parts) > 1 else text
    if node.op in ("*", "/"):
        return f"({parts[0]} {node.op} {parts[1]})"
    return node.name or f"{node.op}({', '.join(parts)})"


def ascir_text(x: Number) -> str:
    return ascir_texts([x], longest=math.inf)[0][0]


def ascir_texts(roots: Sequence[Number], longest: float) -> tuple[list[str], dict[str, str]]:
    """What they use more than once has a name if its text is longer. Also gives each name's text, in order."""
    texts: dict[Number, str] = {}
    nodes, shared = walk(roots), dict[str, str]()
    uses = Counter(x for node in nodes for x in node.operands)

    def operand(y: Number) -> str:
        return texts[y] if isinstance(y, Formula) else np.format_float_positional(y, precision=10, trim="-")

    for node in nodes:
        texts[node] = spell(node, operand)
        if uses[node] > 1 and len(texts[node]) > longest:
            shared[name := f"shared{len(shared)}"] = texts[node]
            texts[node] = name
    return [*map(operand, roots)], shared
