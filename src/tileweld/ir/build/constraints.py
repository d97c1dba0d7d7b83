"""Records the equalities and bounds of sizes while a graph is built, and the guards that make them true."""

from __future__ import annotations

from ...errors import Contradiction, TileweldError
from ..equalities import Equalities
from ..graph import Guard
from ..program import Guess
from ..sizes import Atom, Measured, Size, Symbol, atoms, proves, substitute, symbols, terms_of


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
