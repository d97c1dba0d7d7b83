"""The errors that tileweld raises, and how it catches errors without taking the caller's for its own.

A signal handler can raise anything at any line, and an alarm's TimeoutError is an OSError. So code that rewords or
drops errors of a built-in type says `except genuine(OSError)`, or uses the `suppress` of this module. Both let a
CompilerBug through too, so `except genuine(TileweldError)` catches only what the user can mend.
"""

from __future__ import annotations

import signal
import sys
from traceback import walk_tb
from types import FrameType
from typing import TypeVar

E = TypeVar("E", bound=BaseException)

_FOLDER = __file__.removesuffix("errors.py")


class TileweldError(Exception):
    """Something is wrong with a model, an input or a file. The message names the cause and the fix."""


class UnsupportedError(TileweldError):
    """The model is valid, but tileweld cannot compile it yet."""


class LimitError(UnsupportedError):
    """The model is past one of the limits in ir/limits.py. No op goes to the fallback for that."""


class Ambiguous(UnsupportedError):
    """Engines read an op in different ways. It does not go to the fallback, whose reading is just one more."""


class Contradiction(TileweldError):
    """The model cannot have the sizes that one build takes for granted. Another build may still serve."""


class ToolchainError(TileweldError):
    """This machine cannot build or load code. Neither the model nor an argument is at fault."""


class NoCompiler(ToolchainError):
    """Something has to be built, and there is nothing to build it with."""


class CompilerBug(TileweldError):
    """tileweld broke one of its own rules. The model is not at fault."""

    def __init__(self, what: str) -> None:
        super().__init__(what)

    def __str__(self) -> str:
        return f"internal error: {self.args[0]}. This is a bug in tileweld; please report it with the model."


class ValuesNeeded(Exception):
    """Sizes in the graph depend on the values of these inputs, so a build has to know them."""

    def __init__(self, names: tuple[str, ...]) -> None:
        super().__init__(names)
        self.names = names


def genuine(*kinds: type[E]) -> tuple[type[E], ...]:
    """For an `except` clause: these kinds, unless the error in flight is the caller's own or a CompilerBug."""
    error = sys.exception()
    return kinds if isinstance(error, kinds) and not passes_through(error) else ()


class suppress:
    """As contextlib's, but the caller's own exceptions and a CompilerBug go on."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, self._kinds) and not passes_through(error)


def passes_through(error: BaseException) -> bool:
    """Whether the error says nothing about the operation that it cut short."""
    if isinstance(error, CompilerBug) or not isinstance(error, Exception):
        return True
    if isinstance(error, TimeoutError) and error.errno is None:  # tileweld sets no deadline, and the system's has one
        return True
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    return any(_is_handler(frame) for frame in frames if not frame.f_code.co_filename.startswith(_FOLDER))


def _is_handler(frame: FrameType) -> bool:
    """Whether the frame is a signal handler's or a trace function's. Python hands those the interrupted frame."""
    for value in list(frame.f_locals.values()):
        arguments = value[:4] if type(value) is tuple else [value]  # it may take *args
        if frame.f_back and any(argument is frame.f_back for argument in arguments):
            return True
    # It may have deleted its arguments.
    return any(getattr(signal.getsignal(number), "__code__", None) is frame.f_code for number in range(1, signal.NSIG))
