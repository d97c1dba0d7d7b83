"""Sizes and indices as integer expressions, with proofs about their ranges.

An expression is a polynomial over atoms, kept in one canonical form, so equal forms compare equal. There is no
remainder atom: `a % b` is `a - b * (a // b)`, so the digits of a reshaped index add up to the flat index by
themselves. Division rounds down; what a division by zero gives is unspecified.

Sizes nest as deep as a graph is long, and each level may mention the last twice. So a long size is `Named`, and what
is built on it is short again.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from .order import needs_first

LARGEST = 2**48  # of any one dimension; checked on entry, so that proofs may rely on it
# The `index_length` past which views are not composed. Each reshape can triple it; a pass through scratch costs less.
LONGEST_INDEX = 64
_MOST_ATOMS, _MOST_TERMS, _MOST_DEPTH = 48, 16, 8  # in a size that has no name. Each level may double a proof.
TYPICAL_SIZE = 1000  # stands for a symbol wherever a choice has to be made before the sizes are known
_INT64 = 2**63 - 1
_MOST_REMEMBERED = 16  # replacements in a substitution whose result is cached

Size: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "dict[Monomial, int]"
Interval: TypeAlias = tuple[float, float]  # whole numbers or infinities


class Expr:
    """A polynomial that is not a constant. Constants are plain ints."""

    terms: Terms
    key: str  # the canonical form
    leaves: frozenset[Var]  # not those in an axis's extent

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return text(self)

    def __add__(self, other: Size) -> Size:
        return total((self, other))

    __radd__ = __add__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return total((self, -other))

    def __rsub__(self, other: Size) -> Size:
        return total((-self, other))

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

    @cached_property
    def interval(self) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, coefficient in self.terms.items():
            ends: list[float] = [coefficient]
            for atom in monomial:
                ends = [a * b if a and b else 0 for a in (min(ends), max(ends)) for b in atom.interval]
            low, high = low + min(ends), high + max(ends)
        return low, high


class Atom(Expr):
    """A factor that polynomial arithmetic cannot look into."""

    def __init__(self, key: str, *parts: Size) -> None:
        self.key, self.parts = key, parts
        self.terms = {(self,): 1}
        self.depth: int = 1 + max((atom.depth for part in parts for atom in atoms(part)), default=0)
        self.leaves = frozenset().union(*map(leaves, parts))


class Var(Atom):
    def __init__(self, name: str, key: str, *parts: Size) -> None:
        super().__init__(key, *parts)
        self.name, self.leaves = name, frozenset({self})


class Symbol(Var):
    """A size that is known at launch. Its name is ours, never the user's, so it is safe in generated code."""

    def __init__(self, name: str, low: int = 0, high: int = LARGEST) -> None:
        super().__init__(name, name if (low, high) == (0, LARGEST) else f"{name}[{low},{high}]")
        self.low, self.high = low, high
        self.interval, self.depth = (low, high), 0


class Measured(Symbol):
    """A size that depends on data, so is known only in mid-run, after those with a lower number."""

    def __init__(self, number: int, low: int = 0, high: int = LARGEST) -> None:
        super().__init__(f"d{number}", low, high)
        self.number = number


class Axis(Var):
    """An index in [0, extent)."""

    def __init__(self, name: str, extent: Size) -> None:
        super().__init__(name, f"{name}<{_key(extent)}>", extent)
        self.extent = extent
        self.interval = (0, max(interval(extent)[1] - 1, 0))


class FloorDiv(Atom):
    def __init__(self, a: Size, b: Size) -> None:
        super().__init__(f"div({_key(a)},{_key(b)})", a, b)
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

    def __init__(self, value: Expr) -> None:
        self.name = f"size_{hashlib.blake2b(value.key.encode(), digest_size=8).hexdigest()}"
        Atom.__init__(self, self.name, value, 1)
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

    def __init__(self, pick: str, a: Size, b: Size) -> None:
        a, b = sorted((a, b), key=_key)
        super().__init__(f"{pick}({_key(a)},{_key(b)})", a, b)
        self.pick = pick
        low, high = map(min if pick == "min" else max, interval(a), interval(b))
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
    live = sorted((("*".join(atom.key for atom in m), m, c) for m, c in terms.items() if c), key=lambda t: t[0])
    if not live:
        return 0
    if len(live) == 1:
        _, monomial, coefficient = live[0]
        if not monomial:
            return coefficient
        if len(monomial) == 1 and coefficient == 1:
            return monomial[0]
    result = Expr()
    result.terms = {monomial: coefficient for _, monomial, coefficient in live}
    result.key = "+".join(f"{coefficient}*{name}" for name, _, coefficient in live)
    result.leaves = frozenset().union(*(atom.leaves for _, monomial, _ in live for atom in monomial))
    return result


@lru_cache(maxsize=1 << 14)
def _times(x: Expr, y: Size) -> Size:
    result: Terms = {}
    for left, a in x.terms.items():
        for right, b in terms_of(y).items():
            monomial = tuple(sorted(left + right, key=_key)) if left and right else left or right
            result[monomial] = result.get(monomial, 0) + a * b
    return from_terms(result)


def total(sizes: Iterable[Size]) -> Size:
    return _total(*sizes)


@lru_cache(maxsize=1 << 14)
def _total(*sizes: Size) -> Size:
    result: Terms = {}
    for size in sizes:
        for monomial, coefficient in terms_of(size).items():
            result[monomial] = result.get(monomial, 0) + coefficient
    return from_terms(result)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def atoms(size: Size) -> list[Atom]:
    """The outermost atoms, in canonical order."""
    return list(dict.fromkeys(atom for monomial in terms_of(size) for atom in monomial))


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


def _linear(size: Size, atom: Atom) -> tuple[Size, Size] | None:
    """(a, b) such that size == a * atom + b, where neither has the atom as a factor."""
    slope: Terms = {}
    rest: Terms = {}
    for monomial, coefficient in terms_of(size).items():
        others = tuple(factor for factor in monomial if factor.key != atom.key)
        if len(others) < len(monomial) - 1:
            return None
        (slope if len(others) < len(monomial) else rest)[others] = coefficient
    return from_terms(slope), from_terms(rest)


@lru_cache(maxsize=1 << 14)
def stride(size: Size, var: Var) -> Size | None:
    """How much the expression grows with each step of the variable, or None if that depends on the variable."""
    if var not in leaves(size):
        return 0
    parts = _linear(size, var)
    return None if parts is None or var in leaves(parts[0]) | leaves(parts[1]) else parts[0]


@lru_cache(maxsize=1 << 12)
def axis(name: str, extent: Size) -> Size:
    """An index below the extent. There is no axis of extent 1: its index is 0."""
    return 0 if extent == 1 else Axis(name, extent)


def substitute(size: Size, mapping: Mapping[Any, Size]) -> Size:
    """Replaces atoms, all at once, in the extents of axes too, and simplifies."""
    if not isinstance(size, Expr):
        return size
    return _substitute(size, tuple(mapping.items())) if len(mapping) <= _MOST_REMEMBERED else _replace(size, mapping)


@lru_cache(maxsize=1 << 14)
def _substitute(size: Expr, mapping: tuple[tuple[Atom, Size], ...]) -> Size:
    """Models repeat their layers, and so their substitutions."""
    return _replace(size, dict(mapping))


def _replace(size: Expr, mapping: Mapping[Any, Size]) -> Size:
    known: dict[Expr, Size] = {**mapping}

    def visit(part: Size) -> Size:
        if not isinstance(part, Expr):
            return part
        if part not in known:
            known[part] = rename(part) if isinstance(part, Named) else rebuild(part)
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

    def rebuild(part: Expr) -> Size:
        inside: list[Size] = list(part.parts if isinstance(part, Atom) else atoms(part))
        new = [visit(item) for item in inside]
        if new == inside:
            return part
        if isinstance(part, Axis):
            return axis(part.name, *new)
        if isinstance(part, FloorDiv):
            return _floordiv(*new)
        if isinstance(part, Extreme):
            return _extreme(part.pick, *new)
        return total(product((c, *map(visit, monomial))) for monomial, c in part.terms.items())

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


def _leading(size: Size) -> tuple[Monomial, int]:
    return max(terms_of(size).items(), key=lambda term: (len(term[0]), [atom.key for atom in reversed(term[0])]))


@lru_cache(maxsize=1 << 14)
def exact_quotient(a: Size, b: Size) -> Size | None:
    """The polynomial q with a == q * b, if there is one."""
    if b == 0:
        return None
    quotient: Size = 0
    while a != 0:
        if (step := _divide_term(_leading(a), _leading(b))) is None:
            return None
        quotient, a = quotient + step, a - step * b
    return quotient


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


def round_up(a: Size, multiple: int) -> Size:
    return ceil_div(a, multiple) * multiple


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
_Prover: TypeAlias = Callable[[Size], bool]


def below(index: Size, extent: Size) -> bool:
    """Whether 0 <= index < extent can be proved."""
    return proves(index) and proves(extent - 1 - index)


@lru_cache(maxsize=1 << 16)
def proves(size: Size) -> bool:
    """Whether size >= 0 can be proved. False means "not known"."""
    return _proof(size)[0]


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
    if (parts := _linear(size, atom)) is None:
        return False
    slope, rest = parts
    if isinstance(atom, Extreme):
        return (any if _may_choose(size, atom, proves) else all)(proves(slope * part + rest) for part in atom.parts)
    if isinstance(atom, Axis):
        return (proves(-slope) or proves(rest)) and (proves(slope) or proves(slope * (atom.extent - 1) + rest))
    return _proves_with_quotient(atom, slope, rest, proves)


def _may_choose(size: Size, atom: Atom, proves: _Prover) -> bool:
    """Whether either operand of a min or max bounds the whole expression from below."""
    if not isinstance(atom, Extreme) or (parts := _linear(size, atom)) is None:
        return False
    return proves(parts[0] if atom.pick == "max" else -parts[0])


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
