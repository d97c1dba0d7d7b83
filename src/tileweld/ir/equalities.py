"""Equalities between sizes, as replacements that write each size in its simplest form."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict

from .sizes import Atom, Expr, Size, Symbol, mentions, substitute, symbols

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
        if applied == len(self.rules):
            return result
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
