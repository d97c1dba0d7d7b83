"""Generates the Python function around a build: it checks what a trace assumed, and computes the build's inputs.

Each line is evaluated as it is added, so the trace sees the values of the call at hand. Lines hold only our own
text: the user's objects, names and strings are constants in the function's scope.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import genuine

MISS = object()  # what a wrapper returns for a call that its trace does not cover
_NAME = re.compile(r"\b[akv]\d+\b")


class Wrapper:
    def __init__(self, arguments: Sequence[Any]) -> None:
        self.parameters = [f"a{number}" for number in range(len(arguments))]
        self._constants: dict[str, Any] = {
            "MISS": MISS,
            "genuine": genuine,
            "asarray": np.asarray,
            "CHANGED": (AttributeError, LookupError, TypeError, ValueError, ArithmeticError),
        }
        self._scope = self._constants | dict(zip(self.parameters, arguments, strict=True))
        self._lines: list[str] = []
        self._names: dict[object, str] = {}  # of constants by identity, and of variables by their code
        self._paths: dict[str, int] = {}
        self._required: set[str] = set()
        self.undo: list[Callable[[], None]] = []  # puts back the random generators that the lines have drawn from

    def constant(self, value: Any) -> str:
        key = (type(value), value) if type(value) in (str, int) else id(value)
        if key not in self._names:
            name = self._names[key] = f"k{len(self._names)}"
            self._constants[name] = self._scope[name] = value
            self._paths[name] = hash(key)
        return self._names[key]

    def value(self, code: str) -> Any:
        return self._scope[code] if code in self._scope else eval(code, self._scope)

    def path(self, code: str) -> int:
        """Stands for the way to a value, and is the same in every trace that goes this way."""
        return hash(_NAME.sub(lambda name: str(self._paths.get(name[0], name[0])), code))

    def let(self, code: str, again: bool = False) -> str:
        """A variable for the expression, which is evaluated only once unless `again`."""
        if code in self._scope:
            return code
        key = (code, len(self._lines)) if again else code
        if key not in self._names:
            value = self.value(code)
            name = self._names[key] = f"v{len(self._names)}"
            self._scope[name], self._paths[name] = value, self.path(code)
            self._lines.append(f"{name} = {code}")
        return self._names[key]

    def apply(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def require(self, condition: str) -> None:
        if condition not in self._required:
            self._required.add(condition)
            self._lines.append(f"if not ({condition}): return MISS")

    def test(self, condition: str) -> bool:
        """Its truth in this call. A call in which it has the other is traced anew."""
        truth = bool(self.value(condition))
        self.require(condition if truth else f"not ({condition})")
        return truth

    def require_same(self, code: str) -> Any:
        if code != (name := self.constant(value := self.value(code))):
            self.require(f"{code} is {name}")
        return value

    def require_type(self, code: str) -> None:
        if code not in self._constants:
            self.require(f"type({code}) is {self.constant(type(self.value(code)))}")

    def require_equal(self, code: str) -> Any:
        name = self.constant(value := self.value(code))
        self.require(f"{code} is {name} or {self.apply(are_equal, code, name)}")
        return value

    def save(self, state_of: Callable[[Any], Callable[[], None]], code: str) -> None:
        """From here on, a miss puts the object's state back."""
        if (line := f"undo.append({self.apply(state_of, code)})") not in self._lines:
            self._lines.append(line)
            self.undo.append(state_of(self.value(code)))

    def finish(self, ending: Sequence[str], undone: tuple[object, ...] = (MISS,), **names: Any) -> Callable[..., Any]:
        """The function. It takes back its draws if it returns one of `undone`."""
        source = [
            f"def call({', '.join(['undo'] * bool(self.undo) + self.parameters)}):",
            "    try:",
            *(f"        {line}" for line in self._lines or ["pass"]),
            "    except genuine(*CHANGED):",
            "        return MISS",
            *(f"    {line}" for line in ending),
        ]
        scope = self._constants | names
        exec(compile("\n".join(source), "<tileweld.jit>", "exec"), scope)
        call: Callable[..., Any] = scope["call"]
        return _undoing(call, undone) if self.undo else call


class Miss(Exception):
    """Ends a wrapper's call that its build turns out not to cover."""


def _undoing(call: Callable[..., Any], undone: tuple[object, ...]) -> Callable[..., Any]:
    def undoing(*arguments: Any) -> Any:
        undo: list[Callable[[], None]] = []
        try:
            result = call(undo, *arguments)
        except Miss:
            take_back(undo)
            raise
        if any(result is each for each in undone):
            take_back(undo)
        return result

    return undoing


def take_back(undo: Sequence[Callable[[], None]]) -> None:
    for restore in reversed(undo):
        restore()


def are_equal(a: Any, b: Any) -> bool:
    """Python takes 1, 1.0 and True for equal, and 0.0 and -0.0, though they give other results."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(are_equal, a, b)))
    if isinstance(a, np.ndarray | np.generic):
        return bool(a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes())
    return repr(a) == repr(b) if isinstance(a, float | complex) else bool(a == b)
