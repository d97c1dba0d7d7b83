"""Sizes and indices as integer expressions, with proofs about their ranges.

An expression is a polynomial over atoms, kept in one canonical form, and equal forms are one object. There is no
remainder atom: `a % b` is `a - b * (a // b)`, so the digits of a reshaped index add up to the flat index by
themselves. Division rounds down; what a division by zero gives is unspecified.

Sizes nest as deep as a graph is long, and each level may mention the last twice. So a long size is `Named`, and what
is built on it is short again.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, Self, TypeAlias

from .interning import interned
from .order import needs_first
from .records import lazy

LARGEST = 2**48  # of any one dimension; checked on entry, so that proofs may rely on it
# The `index_length` past which views are not composed. Each reshape can triple it; a pass through scratch costs less.
LONGEST_INDEX = 64
_MOST_ATOMS, _MOST_TERMS, _MOST_DEPTH = 48, 16, 8  # in a size that has no name. Each level may double a proof.
TYPICAL_SIZE = 1000  # stands for a symbol wherever a choice has to be made before the sizes are known
_INT64 = 2**63 - 1
_KEY = attrgetter("key")
_MOST_REMEMBERED = 16  # replacements in a substitution whose result is cached

Size: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "dict[Monomial, int]"
Interval: TypeAlias = tuple[float, float]  # whole numbers or infinities


class Expr:
    """A polynomial that is not a constant. Constants are plain ints."""

    terms: Terms

    @lazy
    def key(self) -> str:
        """The canonical form."""
        return "+".join([f"{coefficient}*{_spelled(monomial)}" for monomial, coefficient in self.terms.items()])

    @lazy
    def leaves(self) -> frozenset[Var]:
        """Not those in an axis's extent."""
        return frozenset().union(*[atom.leaves for monomial in self.terms for atom in monomial])

    def __reduce__(self) -> tuple[Any, ...]:
        return from_terms, (self.terms,)

    def __repr__(self) -> str:
        return text(self)

    def __add__(self, other: Size) -> Size:
        return _total(self, other)

    __radd__ = __add__

    def __neg__(self) -> Size:
        return _times(self, -1)

    def __sub__(self, other: Size) -> Size:
        return _difference(self, other)

    def __rsub__(self, other: Size) -> Size:
        return _difference(other, self)

    def __mul__(self, other: Size) -> Size:
        return _times(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)

    @lazy
    def interval(self) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, coefficient in self.terms.items():
            least, most = _range_of(monomial)
            low += coefficient * (least if coefficient > 0 else most)
            high += coefficient * (most if coefficient > 0 else least)
        return low, high


class Atom(Expr):
    """A factor that polynomial arithmetic cannot look into. Each kind interns what its `_define` fills in."""

    parts: tuple[Size, ...]
    depth: int
    _arguments: tuple[Any, ...]

    @classmethod
    def _make(cls, *arguments: Any) -> Self:
        self = object.__new__(cls)
        self._arguments = arguments
        self._define(*arguments)
        return self

    def _define(self, *arguments: Any) -> None:
        raise NotImplementedError

    def _consists_of(self, key: str, *parts: Size) -> None:
        self.key, self.parts = key, parts
        self.terms = {(self,): 1}
        self.depth = 1 + max((atom.depth for part in parts for atom in atoms(part)), default=0)
        self.leaves = frozenset([self]) if isinstance(self, Var) else frozenset().union(*map(leaves, parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments


class Var(Atom):
    name: str


class Symbol(Var):
    """A size that is known at launch. Its name is ours, never the user's, so it is safe in generated code."""

    def __new__(cls, name: str, low: int = 0, high: int = LARGEST) -> Self:
        return interned(cls._make, name, int(low), int(high))

    def _define(self, *arguments: Any) -> None:
        name, low, high = arguments
        self._consists_of(name if (low, high) == (0, LARGEST) else f"{name}[{low},{high}]")
        self.name, self.low, self.high = name, int(low), int(high)
        self.interval, self.depth = (low, high), 0


class Measured(Symbol):
    """A size that depends on data, so is known only in mid-run, after those with a lower number."""

    def __new__(cls, number: int, low: int = 0, high: int = LARGEST) -> Self:
        return interned(cls._make, number, int(low), int(high))

    def _define(self, *arguments: Any) -> None:
        self.number: int = arguments[0]
        super()._define(f"d{self.number}", *arguments[1:])


class Axis(Var):
    """An index in [0, extent)."""

    extent: Size

    def __new__(cls, name: str, extent: Size) -> Self:
        return interned(cls._make, name, extent)

    def _define(self, *arguments: Any) -> None:
        self.name, self.extent = arguments
        self._consists_of(f"{self.name}<{_key(self.extent)}>", self.extent)
        self.interval = (0, max(interval(self.extent)[1] - 1, 0))


class FloorDiv(Atom):
    def __new__(cls, a: Size, b: Size) -> Self:
        return interned(cls._make, a, b)

    def _define(self, *arguments: Any) -> None:
        a, b = arguments
        self._consists_of(f"div({_key(a)},{_key(b)})", a, b)
        (low, high), (least, most) = interval(a), interval(b)
        if least >= 0 and math.inf not in (-low, high, most):
            ends = [end // divisor for end in (low, high) for divisor in (max(least, 1), max(most, 1))]
            self.interval = (min(ends), max(ends))
        else:
            self.interval = (-math.inf, math.inf)


class Named(FloorDiv):
    """A size that is worked out once, and then goes by a name. Proofs know only its range.

    It is its value divided by 1, so whatever evaluates or prints a quotient needs no case for it.
    """

    def __new__(cls, value: Expr) -> Self:
        return interned(cls._make, value)

    def _define(self, *arguments: Any) -> None:
        value: Expr = arguments[0]
        self.name = f"size_{hashlib.blake2b(value.key.encode(), digest_size=8).hexdigest()}"
        self._consists_of(self.name, value, 1)
        # Vast ranges are all alike, so that kernels that differ in nothing else are equal.
        low, high = (int(end) if abs(end) <= LARGEST else _INT64 if end > 0 else -_INT64 for end in value.interval)
        low, high = 0 if low < 0 and proves(value) else min(low, LARGEST), max(high, -LARGEST)
        self.interval = self.low, self.high = low, high
        self.value, self.depth = value, 0
        # Known from the start, so that nothing has to recurse through a chain of names.
        self.symbols, self.guess = _symbols(value), max(-_INT64, min(guess(value), _INT64))
        self.substituted: dict[tuple[tuple[Atom, Size], ...], Size] = {}


class Extreme(Atom):
    """The least or the greatest of two expressions."""

    pick: str

    def __new__(cls, pick: str, a: Size, b: Size) -> Self:
        return interned(cls._make, pick, *sorted((a, b), key=_key))

    def _define(self, *arguments: Any) -> None:
        self.pick, a, b = arguments
        self._consists_of(f"{self.pick}({_key(a)},{_key(b)})", a, b)
        low, high = map(min if self.pick == "min" else max, interval(a), interval(b))
        self.interval = (low, high)


Parameter: TypeAlias = Symbol | Named


# Taking expressions apart and putting them together ---------------------------------------------------------------


def _key(size: Size) -> str:
    return size.key if isinstance(size, Expr) else str(size)


def terms_of(size: Size) -> Terms:
    if isinstance(size, Expr):
        return size.terms
    return {(): int(size)} if size else {}


def from_terms(terms: Terms) -> Size:
    live = [term for term in terms.items() if term[1]] if 0 in terms.values() else terms.items()
    if not live:
        return 0
    if len(live) == 1:
        ((monomial, coefficient),) = live
        if not monomial:
            return coefficient
        if len(monomial) == 1 and coefficient == 1:
            return monomial[0]
    return interned(_polynomial, frozenset(live))


def _polynomial(terms: frozenset[tuple[Monomial, int]]) -> Expr:
    result, coefficients = Expr(), dict(terms)
    result.terms = {monomial: coefficients[monomial] for monomial in sorted(coefficients, key=_spelled)}
    return result


@lru_cache(maxsize=1 << 14)
def _spelled(monomial: Monomial) -> str:
    return "*".join(map(_KEY, monomial))


@lru_cache(maxsize=1 << 14)
def _range_of(monomial: Monomial) -> Interval:
    ends: list[float] = [1]
    for atom in monomial:
        ends = [a * b if a and b else 0 for a in (min(ends), max(ends)) for b in atom.interval]
    return min(ends), max(ends)


def _add_product(result: Terms, x: Terms, y: Terms) -> Terms:
    for left, a in x.items():
        for right, b in y.items():
            monomial = tuple(sorted(left + right, key=_KEY)) if left and right else left or right
            result[monomial] = result.get(monomial, 0) + a * b
    return result


@lru_cache(maxsize=1 << 14)
def _times(x: Expr, y: Size) -> Size:
    return from_terms(_add_product({}, x.terms, terms_of(y)))


def total(sizes: Iterable[Size]) -> Size:
    return _total(*sizes)


@lru_cache(maxsize=1 << 14)
def _total(*sizes: Size) -> Size:
    result: Terms = dict(terms_of(sizes[0])) if sizes else {}
    for size in sizes[1:]:
        for monomial, coefficient in terms_of(size).items():
            result[monomial] = result.get(monomial, 0) + coefficient
    return from_terms(result)


@lru_cache(maxsize=1 << 14)
def _difference(a: Size, b: Size) -> Size:
    return from_terms(_add_product(dict(terms_of(a)), {(): -1}, terms_of(b)))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


@lru_cache(maxsize=1 << 14)
def atoms(size: Size) -> tuple[Atom, ...]:
    """The outermost atoms, in canonical order."""
    return tuple(dict.fromkeys(chain.from_iterable(terms_of(size))))


def leaves(size: Size) -> frozenset[Var]:
    return size.leaves if isinstance(size, Expr) else frozenset()


@lru_cache(maxsize=1 << 14)
def symbols(size: Size) -> tuple[Symbol, ...]:
    """Every symbol, those in the extents of axes too, in canonical order."""
    return tuple(_symbols(size))


def _symbols(size: Size) -> dict[Symbol, None]:
    found: dict[Symbol, None] = {}
    for atom in parameters(size):
        found |= atom.symbols if isinstance(atom, Named) else {atom: None}
    return found


@lru_cache(maxsize=1 << 14)
def parameters(size: Size) -> tuple[Parameter, ...]:
    """As `symbols`, but with each named size in the place of those inside it."""
    found: dict[Parameter, None] = {}
    for atom in atoms(size):
        inside = [atom] if isinstance(atom, Symbol | Named) else [p for part in atom.parts for p in parameters(part)]
        found |= dict.fromkeys(inside)
    return tuple(found)


def named_in(sizes: Iterable[Size], wanted: Callable[[Named], bool] = lambda _: True) -> list[Named]:
    """The named sizes under these, each after those inside it. One that is not wanted hides those."""

    def outermost(size: Size) -> list[Named]:
        return [atom for atom in parameters(size) if isinstance(atom, Named) and wanted(atom)]

    return needs_first((atom for size in sizes for atom in outermost(size)), lambda atom: outermost(atom.value))


def bounded(size: Size) -> Size:
    """The size, under a name if it is long. Quotients, minima and maxima see to it themselves; sums cannot."""
    if not isinstance(size, Expr):
        return size
    is_deep = isinstance(size, Atom) and size.depth > _MOST_DEPTH
    is_long = is_deep or len(size.terms) > _MOST_TERMS or _atom_count(size) > _MOST_ATOMS
    return Named(size) if is_long and not any(isinstance(var, Axis) for var in size.leaves) else size


@lru_cache(maxsize=1 << 14)
def _atom_count(size: Size) -> int:
    inside = (() if isinstance(atom, Var | Named) else atom.parts for monomial in terms_of(size) for atom in monomial)
    return sum(1 + sum(map(_atom_count, parts)) for parts in inside)


def guess(size: Size) -> int:
    """Its value if each symbol has a typical size, and each index is 0."""
    known: dict[Atom, Size] = {
        atom: atom.guess if isinstance(atom, Named) else max(atom.low, min(atom.high, TYPICAL_SIZE))
        for atom in parameters(size)
    }
    result = substitute(size, known | {var: 0 for var in leaves(size) if isinstance(var, Axis)})
    assert isinstance(result, int)
    return result


def mentions(size: Size, atom: Atom) -> bool:
    """Whether the atom may occur in it. False is certain."""
    if not isinstance(size, Expr):
        return False
    return atom.key in size.key or any(isinstance(x, Named) and atom.leaves <= x.leaves for x in parameters(size))


@lru_cache(maxsize=1 << 14)
def index_length(index: Size) -> int:
    """The atoms in its text, and a quarter more for each level of nesting, which slows proofs.

    One that no axis changes is worked out before any loop, and counts as one.
    """

    def length(atom: Atom) -> int:
        inside = not isinstance(atom, Var | Named) and any(isinstance(var, Axis) for var in atom.leaves)
        return 1 + sum(map(index_length, atom.parts)) * 5 // 4 if inside else 1

    return sum(length(atom) for monomial in terms_of(index) for atom in monomial)


def is_measured(*sizes: Size) -> bool:
    return any(isinstance(symbol, Measured) for size in sizes for symbol in symbols(size))


def constant_term(size: Size) -> int:
    return terms_of(size).get((), 0)


def interval(size: Size) -> Interval:
    return size.interval if isinstance(size, Expr) else (size, size)


def _slope(size: Size, atom: Atom) -> Size | None:
    """The a for which size == a * atom + b, where neither has the atom as a factor."""
    slope: Terms = {}
    for monomial, coefficient in terms_of(size).items():
        if atom in monomial:
            if monomial.count(atom) > 1:
                return None
            slope[tuple([factor for factor in monomial if factor is not atom])] = coefficient
    return from_terms(slope)


@lru_cache(maxsize=1 << 14)
def stride(size: Size, var: Var) -> Size | None:
    """How much the expression grows with each step of the variable, or None if that depends on the variable."""
    if var not in leaves(size):
        return 0
    if any(atom is not var and var in atom.leaves for atom in atoms(size)):
        return None
    return _slope(size, var)


@lru_cache(maxsize=1 << 12)
def axis(name: str, extent: Size) -> Size:
    """An index below the extent. There is no axis of extent 1: its index is 0."""
    return 0 if extent == 1 else Axis(name, extent)


def substitute(size: Size, mapping: Mapping[Any, Size]) -> Size:
    """Replaces atoms, all at once, in the extents of axes too, and simplifies."""
    if not isinstance(size, Expr):
        return size
    return _substitute(size, tuple(mapping.items())) if len(mapping) <= _MOST_REMEMBERED else _replace(size, mapping)


def substitute_all(sizes: tuple[Size, ...], mapping: Mapping[Any, Size]) -> tuple[Size, ...]:
    if len(mapping) > _MOST_REMEMBERED:
        return tuple(substitute(size, mapping) for size in sizes)
    return tuple(map(_substitute, sizes, repeat(tuple(mapping.items()))))


@lru_cache(maxsize=1 << 14)
def _substitute(size: Size, mapping: tuple[tuple[Atom, Size], ...]) -> Size:
    """Models repeat their layers, and so their substitutions. Sizes that differ still share their atoms."""
    if not isinstance(size, Expr):
        return size
    for old, new in mapping:
        if old is size:
            return new
    if isinstance(size, Named):
        return _replace(size, dict(mapping))
    return _rebuilt(size, [_substitute(part, mapping) for part in _inside(size)])


def _inside(size: Expr) -> tuple[Size, ...]:
    return size.parts if isinstance(size, Atom) else atoms(size)


def _rebuilt(size: Expr, new: list[Size]) -> Size:
    """With these in the place of what is `_inside` it."""
    if tuple(new) == (old := _inside(size)):
        return size
    if isinstance(size, Axis):
        return axis(size.name, *new)
    if isinstance(size, FloorDiv):
        return _floordiv(*new)
    if isinstance(size, Extreme):
        return _extreme(size.pick, *new)
    factors = dict(zip(old, map(terms_of, new), strict=True))
    result: Terms = {}
    for monomial, coefficient in size.terms.items():
        term: Terms = {(): coefficient}
        for atom in monomial[:-1]:
            term = _add_product({}, term, factors[atom])
        _add_product(result, term, factors[monomial[-1]] if monomial else {(): 1})
    return from_terms(result)


def _replace(size: Expr, mapping: Mapping[Any, Size]) -> Size:
    known: dict[Expr, Size] = {**mapping}

    def visit(part: Size) -> Size:
        if not isinstance(part, Expr):
            return part
        if part not in known:
            known[part] = rename(part) if isinstance(part, Named) else _rebuilt(part, [*map(visit, _inside(part))])
        return known[part]

    def rename(outer: Named) -> Size:
        """From the inside out, as the chain may be long. Each size in a chain asks about all before it."""
        request = tuple(mapping.items()) if len(mapping) <= _MOST_REMEMBERED else None

        def is_pending(atom: Named) -> bool:
            if atom not in known and not any(old.leaves <= atom.leaves for old in mapping):
                known[atom] = atom
            if atom not in known and request in atom.substituted:
                known[atom] = atom.substituted[request]
            return atom not in known

        for atom in named_in([outer], is_pending):
            value = visit(atom.value)
            known[atom] = atom if value == atom.value else bounded(value)
            if request and isinstance(value, Expr):
                atom.substituted[request] = known[atom]
        return known[outer]

    return visit(size)


def evaluate(size: Size, value_of: Callable[[Var], int]) -> int:
    result = substitute(size, {var: value_of(var) for var in leaves(size)})
    assert isinstance(result, int)
    return result


def text(size: Size, name: Callable[[Var], str] = lambda var: var.name) -> str:
    """The expression as Python would read it. A named size that is built on another is left as its name."""

    def factor(atom: Atom, alone: bool) -> str:
        if isinstance(atom, Var):
            return name(atom)
        if isinstance(atom, Named):
            if any(isinstance(inner, Named) for inner in parameters(atom.value)):
                return atom.name
            return text(atom.value, name) if alone else f"({text(atom.value, name)})"
        a, b = (text(part, name) for part in atom.parts)
        if isinstance(atom, Extreme):
            return f"{atom.pick}({a}, {b})"
        a, b = (t if isinstance(p, int | Var) else f"({t})" for t, p in zip((a, b), atom.parts, strict=True))
        return f"{a} // {b}" if alone else f"({a} // {b})"

    return polynomial(size, lambda atom: factor(atom, atom is size))


def polynomial(size: Size, factor: Callable[[Atom], str]) -> str:
    """The sum of products, in the notation that Python and C share."""
    result = ""
    for monomial, coefficient in sorted(terms_of(size).items(), key=lambda term: (term[1] < 0, not term[0])):
        factors = [*map(factor, monomial), *([str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else [])]
        sign = (" - " if result else "-") if coefficient < 0 else (" + " if result else "")
        result += sign + " * ".join(factors)
    return result or "0"


# Division, min and max ---------------------------------------------------------------------------------------------


def _divide_term(term: tuple[Monomial, int], by: tuple[Monomial, int]) -> Size | None:
    factors = list(term[0])
    for atom in by[0]:
        if atom not in factors:
            return None
        factors.remove(atom)
    return None if term[1] % by[1] else from_terms({tuple(factors): term[1] // by[1]})


@lru_cache(maxsize=1 << 14)
def _leading(size: Size) -> tuple[Monomial, int]:
    return max(terms_of(size).items(), key=lambda term: (len(term[0]), [atom.key for atom in reversed(term[0])]))


@lru_cache(maxsize=1 << 14)
def exact_quotient(a: Size, b: Size) -> Size | None:
    """The polynomial q with a == q * b, if there is one."""
    if b == 0:
        return None
    if isinstance(b, int):
        terms = terms_of(a)
        return None if math.gcd(*terms.values()) % b else from_terms({m: c // b for m, c in terms.items()})
    quotient: Size = 0
    while a != 0:
        if (step := _divide_term(_leading(a), _leading(b))) is None:
            return None
        quotient, a = quotient + step, a - step * b
    return quotient


@lru_cache(maxsize=1 << 14)
def split_multiples(a: Size, b: Size) -> tuple[Size, Size]:
    """(q, r) with a == q * b + r, where q takes the multiples of b that stand whole in a. b is not 0."""
    if (exact := exact_quotient(a, b)) is not None:
        return exact, 0
    quotient: Size = 0
    for term in terms_of(a).items():
        if terms_of(a).get(term[0]) == term[1] and (step := _divide_term(term, _leading(b))) is not None:
            rest = a - step * b
            if len(terms_of(rest)) <= len(terms_of(a)) - len(terms_of(b)):
                quotient, a = quotient + step, rest
    return quotient, a


def _common_factors(a: Size, b: Size) -> list[Size]:
    """Proper factors of b that some term of a has too."""
    found: list[Size] = []
    if len(terms_of(b)) == 1:
        ((divisor, count),) = terms_of(b).items()
        for monomial, coefficient in terms_of(a).items():
            shared = tuple(dict.fromkeys(atom for atom in divisor if atom in monomial))
            found.append(from_terms({shared: math.gcd(coefficient, count)}))
    else:
        found.append(math.gcd(*terms_of(b).values()))
    return [factor for factor in dict.fromkeys(found) if factor not in (1, b)]


@lru_cache(maxsize=1 << 14)
def _floordiv(a: Size, b: Size) -> Size:
    if a == 0 or b == 0:
        return 0
    if isinstance(b, int):
        if isinstance(a, int):
            return a // b
        if b < 0:
            return _floordiv(-a, -b)
    quotient, a = split_multiples(a, b)
    if isinstance(b, int):
        carry = constant_term(a) // b
        quotient, a = quotient + carry, a - carry * b
        low, high = interval(a)
        if math.inf not in (-low, high) and low // b == high // b:
            return quotient + int(low // b)
    if a == 0 or below(a, b):
        return quotient
    for factor in _common_factors(a, b):
        upper, lower = split_multiples(a, factor)
        if proves(b) and (lower == 0 or below(lower, factor)):
            return quotient + _floordiv(upper, split_multiples(b, factor)[0])
    offset = constant_term(a)
    inner = a - offset
    if isinstance(inner, FloorDiv) and not isinstance(inner, Named) and proves(inner.parts[1]) and proves(b):
        return quotient + _floordiv(inner.parts[0] + offset * inner.parts[1], inner.parts[1] * b)
    return quotient + bounded(FloorDiv(a, b))


def ceil_div(a: Size, b: Size) -> Size:
    """b is positive."""
    return (a + b - 1) // b


@lru_cache(maxsize=1 << 12)
def round_up(a: Size, multiple: int) -> Size:
    return ceil_div(a, multiple) * multiple


@lru_cache(maxsize=1 << 14)
def _extreme(pick: str, a: Size, b: Size) -> Size:
    for small, large in (a, b), (b, a):
        if proves(large - small):
            return small if pick == "min" else large
    return bounded(Extreme(pick, a, b))


def minimum(a: Size, b: Size) -> Size:
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    return _extreme("max", a, b)


# Proofs ------------------------------------------------------------------------------------------------------------

_MOST_BRANCHING_ATOMS = 6  # each may double the work of a proof
_MOST_STEPS = 256  # after which a proof starts no further lemma
_Corner: TypeAlias = tuple[int, bool]  # the size of every symbol, and whether each index is its last or its first
_CORNERS = ((TYPICAL_SIZE, False), (TYPICAL_SIZE, True), (0, False), (1, True))
_Prover: TypeAlias = Callable[[Size], bool]


@lru_cache(maxsize=1 << 14)
def below(index: Size, extent: Size) -> bool:
    """Whether 0 <= index < extent can be proved."""
    return proves(index) and proves(extent - 1 - index)


@lru_cache(maxsize=1 << 16)
def proves(size: Size) -> bool:
    """Whether size >= 0 can be proved. False means "not known"."""
    low, high = interval(size)
    if low >= 0 or high < 0:
        return low >= 0
    # Most questions have the answer no, which a counterexample gives sooner than a search for a proof.
    return not any((_sample(size, corner) or 0) < 0 for corner in _CORNERS) and _proof(size)[0]


def _sample(size: Size, corner: _Corner) -> int | None:
    """Its value at that corner of its domain; None if it has none there."""
    result = 0
    for monomial, value in terms_of(size).items():
        for atom in monomial:
            if (factor := _sample_of_atom(atom, corner)) is None:
                return None
            value *= factor
        result += value
    return result


@lru_cache(maxsize=1 << 14)
def _sample_of_atom(atom: Atom, corner: _Corner) -> int | None:
    size, is_last = corner
    if isinstance(atom, Parameter):  # a proof takes a named size for a symbol
        return max(atom.low, min(atom.high, size))
    a, b = (_sample(part, corner) for part in (atom.parts[0], atom.parts[-1]))
    if a is None or b is None:
        return None
    if isinstance(atom, Extreme):
        return min(a, b) if atom.pick == "min" else max(a, b)
    if b <= 0:
        return None
    return (a - 1) * is_last if isinstance(atom, Axis) else a // b


@lru_cache(maxsize=1 << 16)
def _proof(size: Size) -> tuple[bool, int]:
    """Also the steps that it takes. A remembered lemma counts in full, so no result depends on the cache."""
    steps = 1

    def lemma(other: Size) -> bool:
        nonlocal steps
        if steps > _MOST_STEPS:
            return False
        holds, taken = _proof(other)
        steps += taken
        return holds

    return _follows(size, lemma), steps


def _follows(size: Size, proves: _Prover) -> bool:
    low, high = interval(size)
    if low >= 0 or high < 0:
        return low >= 0
    compound = [atom for atom in atoms(size) if not isinstance(atom, Parameter)]
    if not compound:
        shifted = substitute(size, {s: Symbol(s.key, 0, s.high - s.low) + s.low for s in parameters(size) if s.low})
        return interval(shifted)[0] >= 0
    if sum(not isinstance(atom, Axis) for atom in compound) > _MOST_BRANCHING_ATOMS:
        return False
    # The deepest atom goes first, so that what it is made of can cancel against the rest. Among equals, one that
    # needs both of its cases goes before one that may choose a case, so that the choice can differ between them.
    atom = max(compound, key=lambda a: (a.depth, not _may_choose(size, a, proves)))
    if (slope := _slope(size, atom)) is None:
        return False
    rest = from_terms({monomial: c for monomial, c in terms_of(size).items() if atom not in monomial})
    if isinstance(atom, Extreme):
        return (any if _may_choose(size, atom, proves) else all)(proves(slope * part + rest) for part in atom.parts)
    if isinstance(atom, Axis):
        return (proves(-slope) or proves(rest)) and (proves(slope) or proves(slope * (atom.extent - 1) + rest))
    return _proves_with_quotient(atom, slope, rest, proves)


def _may_choose(size: Size, atom: Atom, proves: _Prover) -> bool:
    """Whether either operand of a min or max bounds the whole expression from below."""
    if not isinstance(atom, Extreme) or (slope := _slope(size, atom)) is None:
        return False
    return proves(slope if atom.pick == "max" else -slope)


def _proves_with_quotient(quotient: Atom, slope: Size, rest: Size, proves: _Prover) -> bool:
    """Whether slope * (a // b) + rest >= 0, from a - b < b * (a // b) <= a."""
    a, b = quotient.parts
    rising = proves(slope)
    if not proves(b) or not (rising or proves(-slope)):
        return False
    worst = a - b + 1 if rising else a
    if isinstance(b, int):
        if proves(slope * worst + b * rest + b - 1):
            return True
    elif (ratio := exact_quotient(slope, b)) is not None and proves(ratio * worst + rest):
        return True
    if rising:
        return proves(a) and proves(rest)
    if isinstance(a, Axis) and (count := exact_quotient(a.extent, b)) is not None:
        return proves(slope * (count - 1) + rest)
    return proves(a) and proves(slope * a + rest)
