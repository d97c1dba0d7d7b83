"""What a graph under construction has learnt about its sizes, and the guards that make it true."""

from __future__ import annotations

from functools import reduce

from ..errors import Contradiction, TileweldError
from .graph import Guard
from .program import Guess
from .sizes import Atom, Expr, Measured, Size, Symbol, atoms, proves, substitute, symbols, terms_of

_MOST_ROUNDS = 8  # rules that contradict each other never settle; their guards fail every run


class Equalities:
    """Replacements of atoms, applied in the order in which they were learnt."""

    def __init__(self, rules: tuple[tuple[Atom, Size], ...] = ()) -> None:
        self.rules = list(rules)
        self._seen: dict[Size, tuple[Size, int]] = {}  # a size's form after so many rules

    def resolve(self, size: Size) -> Size:
        if not isinstance(size, Expr):
            return size
        result, applied = self._seen.get(size, (size, 0))
        for count, rule in enumerate(self.rules[applied:], applied + 1):
            # A replacement can bring back the atom of an earlier rule. Settling after each rule gives a size the same
            # final form whether or not it was also resolved on the way.
            before, result = result, _replaced(result, rule)
            for _ in range(_MOST_ROUNDS):
                if result == before:
                    break
                before, result = result, reduce(_replaced, self.rules[:count], result)
        self._seen[size] = (result, len(self.rules))
        return result


def _replaced(size: Size, rule: tuple[Atom, Size]) -> Size:
    return substitute(size, dict([rule])) if isinstance(size, Expr) and rule[0].key in size.key else size


def _lateness(*sizes: Size) -> int:
    """How far a run has to get before it knows the sizes."""
    return max((s.number for size in sizes for s in symbols(size) if isinstance(s, Measured)), default=-1)


def _solve(zero: Size) -> tuple[Atom, Size] | None:
    """An atom of `zero == 0` and what it equals. Later symbols give way to earlier ones."""
    found: list[tuple[Atom, Size]] = []
    for atom in atoms(zero):
        if (sign := terms_of(zero).get((atom,))) in (1, -1):
            value = atom - zero * sign
            circular = atom in symbols(value) if isinstance(atom, Symbol) else substitute(value, {atom: 0}) != value
            if not circular and proves(value) and _lateness(atom) == _lateness(zero):
                found.append((atom, value))
    return max(found, key=lambda rule: (isinstance(rule[0], Symbol), len(rule[0].key), rule[0].key), default=None)


class Constraints(Equalities):
    def __init__(self) -> None:
        super().__init__()
        self.guards: list[Guard] = []
        self._guarded: set[tuple[Size, str, Size]] = set()
        self._has_guessed = False  # a rule

    def inner(self) -> Constraints:
        """For a child graph, whose own guards hold only while it runs."""
        child = Constraints()
        child.rules, child._has_guessed = list(self.rules), self._has_guessed
        return child

    def require(
        self, left: Size, relation: str, right: Size, message: str, guess: Guess | None = None, decision: int = 0
    ) -> None:
        left, right = self.resolve(left), self.resolve(right)
        slack = right - left
        if slack == 0 or (relation == "<=" and proves(slack)) or (left, relation, right) in self._guarded:
            return
        if isinstance(left, int) and isinstance(right, int):
            kind = Contradiction if self._has_guessed else TileweldError
            raise kind(message.replace("{left}", str(left)).replace("{right}", str(right)))
        self._guarded.add((left, relation, right))
        self.guards.append(Guard(left, relation, right, message, guess, decision))
        is_lesson = relation == "==" and guess in (None, Guess.BROADCAST)  # and not just a flag
        if is_lesson and _lateness(slack) == _lateness(left, right) and (rule := _solve(slack)):
            self.rules.append(rule)
            self._has_guessed |= guess is not None
