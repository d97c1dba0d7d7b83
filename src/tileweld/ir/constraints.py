"""What a graph under construction has learnt about its sizes, and the guards that make it true."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict

from ..errors import Contradiction, TileweldError
from .graph import Guard
from .program import Guess
from .sizes import Atom, Expr, Measured, Size, Symbol, atoms, mentions, proves, substitute, symbols, terms_of

_MOST_ROUNDS = 8  # rules that contradict each other never settle; their guards fail every run
_FEW_RULES = 8  # are quicker to try than to look up


class Equalities:
    """Replacements of atoms, applied in the order in which they were learnt."""

    def __init__(self, rules: tuple[tuple[Atom, Size], ...] = ()) -> None:
        self.rules = list(rules)
        self._seen: dict[Size, tuple[Size, int]] = {}  # a size's form after so many rules
        self._rules_with: dict[Symbol, list[int]] = defaultdict(list)  # each rule, under one symbol of its atom
        self._filed = 0

    def resolve(self, size: Size) -> Size:
        if not isinstance(size, Expr):
            return size
        result, applied = self._seen.get(size, (size, 0))
        while (number := self._next_rule(result, applied)) < len(self.rules):
            # A replacement can bring back the atom of an earlier rule. Settling after each rule gives a size the same
            # final form whether or not it was also resolved on the way.
            before, result = result, _replaced(result, self.rules[number])
            applied = number + 1
            for _ in range(_MOST_ROUNDS):
                if result == before:
                    break
                before, result = result, self._after(result, applied)
        self._seen[size] = (result, len(self.rules))
        return result

    def _after(self, size: Size, count: int) -> Size:
        """One round of the first so many rules."""
        number = -1
        while (number := self._next_rule(size, number + 1)) < count:
            size = _replaced(size, self.rules[number])
        return size

    def _next_rule(self, size: Size, start: int) -> int:
        """The first from this number on that may apply. A graph may have a rule for each of its many inputs."""
        if len(self.rules) - start <= _FEW_RULES:
            return start
        for number, (atom, _) in enumerate(self.rules[self._filed :], self._filed):
            self._rules_with[symbols(atom)[0]].append(number)
        self._filed = len(self.rules)
        lists = (self._rules_with[symbol] for symbol in self._rules_with.keys() & symbols(size))
        return min((each[bisect_left(each, start)] for each in lists if each[-1] >= start), default=len(self.rules))


def _replaced(size: Size, rule: tuple[Atom, Size]) -> Size:
    return substitute(size, dict([rule])) if mentions(size, rule[0]) else size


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
