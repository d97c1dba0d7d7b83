"""NumPy's broadcasting rule on symbolic sizes: proves what it can, and guesses the rest or leaves it to the run."""

from __future__ import annotations

from collections.abc import Callable

from ..program import Guess
from ..sizes import Expr, Size, interval, maximum, minimum, proves
from .constraints import Constraints


def is_one(size: Size) -> Size:
    """1 or 0."""
    return 1 - minimum(maximum(size - 1, 1 - size), 1)


def _may_be_one(size: Size) -> bool:
    return not proves(size - 2) and not proves(-size)


def _at_most_one(size: Size) -> bool:
    return isinstance(size, Expr) and proves(1 - size)


class Broadcasting:
    """A general build guesses nothing. Any other takes two sizes to be equal, unless one of them is at most 1.

    A problem is the message for sizes that do not broadcast, with {left} and {right}.
    """

    def __init__(self, constraints: Constraints, general: bool, name: Callable[[Size, int, int], Size]) -> None:
        """`name` gives a symbol that stands for an expression, which lies between two bounds."""
        self._constraints, self._general, self._name = constraints, general, name
        self._members: dict[Size, frozenset[Size]] = {}  # the sizes that each named one is the broadcast of
        self._names: dict[frozenset[Size], Size] = {}
        self._widths: dict[Size, int] = {}  # the number that a size has been stretched to

    def inherit(self, parent: Broadcasting) -> None:
        self._members, self._names, self._widths = dict(parent._members), dict(parent._names), dict(parent._widths)

    def common(self, a: Size, b: Size, problem: str) -> Size:
        """The size that both broadcast to."""
        a, b = self._constraints.resolve(a), self._constraints.resolve(b)
        if b in (1, a):
            return a
        if a == 1:
            return b
        for size, target in (a, b), (b, a):
            if self._repeats(size, target) or (self._general and not _may_be_one(target)):
                self.step(size, target, problem)
                return target
        if not self._general:
            self._guess_equal(a, b, problem)
            return a
        of_a, of_b = (self._members.get(size, frozenset({size})) for size in (a, b))
        members = of_a | of_b
        if members in (of_a, of_b):
            return a if members == of_a else b
        if members not in self._names:
            (low_a, high_a), (low_b, high_b) = interval(a), interval(b)
            low, high = max(min(low_a, low_b), 0), min(max(high_a, high_b), 2**62)
            target = self._names[members] = self._name(a + is_one(a) * (b - a), int(low), int(high))
            self._members[target] = members
            self.step(b, target, problem)
        return self._names[members]

    def step(self, size: Size, target: Size, problem: str) -> Size:
        """How far an index into `size` moves with each step along `target`: 1, or 0 where its one element repeats."""
        size, target = self._constraints.resolve(size), self._constraints.resolve(target)
        if size in (1, target):
            return int(size != 1)
        if self._repeats(size, target):
            if not proves(size - minimum(target, 1)):
                self._constraints.require(size * target, "==", target, problem, Guess.BROADCAST)
            return 0
        if not _may_be_one(size) or target == 1:
            self._constraints.require(size, "==", target, problem)
            return 1
        if not self._general:
            self._guess_equal(size, target, problem)
            return 1
        step = 1 - is_one(size)
        self._constraints.require(size * step, "==", target * step, problem)
        if isinstance(target, int) and self._widths.setdefault(size, target) != target:
            self._constraints.require(size, "==", 1, problem)  # nothing else broadcasts to two widths
            return 0
        return step

    def _repeats(self, size: Size, target: Size) -> bool:
        """Whether it is a size like `min(n, 1)`, which is 1 unless it is empty, beside one that may be larger."""
        if not _at_most_one(size) or proves(1 - target):
            return False
        return not self._general or proves(size - minimum(target, 1))

    def _guess_equal(self, a: Size, b: Size, problem: str) -> None:
        guess = Guess.BROADCAST if _may_be_one(a) or _may_be_one(b) else None
        self._constraints.require(a, "==", b, problem, guess)
