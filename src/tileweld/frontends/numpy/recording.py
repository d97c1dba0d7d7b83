"""The state of one tracing of a function: its graph and its wrapper so far, its inputs, and the user's line."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from ...errors import UnsupportedError
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Input, Origin
from ...ir.sizes import LARGEST, Size, Symbol, Var, leaves, text
from ..compose.tensor import Tensor
from .wrapper import Wrapper

_OURS = ("tileweld", "numpy", "functools", "contextlib")


class Retrace(BaseException):
    """The assumptions have changed, so the trace starts over. It has touched nothing outside."""


class NeedsNumpy(BaseException):
    """The function does what a build cannot repeat, so NumPy has to run it. The argument says what and where."""


@dataclass
class Assumptions:
    """What a trace starts from. Values are known by their paths in the wrapper."""

    seen: dict[int, Any]  # the outside numbers and shapes of earlier traces; one that changes becomes an input
    fixed: Mapping[tuple[int, int], int]  # sizes, by path and axis
    general: bool
    built_in: set[int] = field(default_factory=set)  # outside values whose contents Python needs
    all_built_in: bool = False
    ones_fixed: bool = False  # every size that is 1
    compares_identity: bool = False  # the code uses `is`, which no stand-in can answer


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def user_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and package_of(frame) in _OURS:
        frame = frame.f_back
    return frame


class _Builder(Builder):
    """Tells of each symbol that a general build makes to stand for an expression."""

    def __init__(self, general: bool, on_name: Callable[[Symbol, Size], None]) -> None:
        super().__init__(general)
        self._on_name = on_name

    def named(self, size: Size, low: int = 0, high: int = LARGEST) -> Size:
        if isinstance(symbol := super().named(size, low, high), Symbol):
            self._on_name(symbol, size)
        return symbol


class Recording:
    def __init__(self, arguments: Sequence[Any], assumptions: Assumptions) -> None:
        self.builder: Builder = _Builder(assumptions.general, self._note_size)
        self.wrapper, self.assumptions = Wrapper(arguments), assumptions
        self.feeds: dict[str, str] = {}  # the wrapper's expression for each input, by name
        self.paths: list[int] = []  # of each input
        self.sizes: dict[Var, str] = {}  # the wrapper's expression for each size that it can know
        self.has_outside_inputs = False
        self.drawn: set[str] = set()  # the variables that are new in every call
        self.passed: set[str] = set()  # those that come from numbers among the arguments
        self.seeded: set[str] = set()  # the random generators that start the same in every call
        self.stop: BaseException | None = None  # kept, since the function may catch it
        self.is_over = False
        self._outside: dict[int, str] = {}  # the variables of inputs that could be built in instead, by position
        self._numbers: dict[str, Tensor] = {}
        self._position = 0

    def step(self, op: str) -> None:
        """What is built from here on comes from this op, at the line that the user's code has reached."""
        if self.is_over:
            self.refuse("this array belongs to a trace that has ended", "Return it from the function instead.")
        frame = user_frame()
        self._position += 1
        self.builder.origin = Origin(self._position, op, f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}")

    # Ways to end a trace

    def _end(self, stop: BaseException) -> NoReturn:
        self.stop = self.stop or stop
        raise stop

    def refuse(self, cause: str, fix: str) -> NoReturn:
        frame = user_frame()
        path, number = frame.f_code.co_filename, frame.f_lineno
        line = linecache.getline(path, number).strip()
        self._end(UnsupportedError(f"{path}:{number}: {cause}. {fix}" + f"\n    {line}" * bool(line)))

    def leave_to_numpy(self, cause: str, lasting: bool = True) -> NoReturn:
        """Unless it is `lasting`, the cause lies in values that the wrapper does not check."""
        frame = user_frame()
        place = "" if self.is_over else f" ({frame.f_code.co_filename}:{frame.f_lineno})"
        self._end(NeedsNumpy(cause + place, lasting))

    def build_in(self, *variables: str) -> NoReturn:
        if self.drawn.intersection(variables):
            self.leave_to_numpy("Python needs the value of something that is new in every call")
        self.assumptions.built_in.update(map(self.wrapper.path, variables))
        self._end(Retrace())

    def build_in_sources(self, tensor: Tensor) -> None:
        """Starts over if that gives the tensor a value."""
        seen, pending = {tensor.node}, [tensor.node]
        while pending:
            pending += (new := set(pending.pop().inputs) - seen)
            seen |= new
        positions = {node.position for node in seen if isinstance(node, Input)}
        if positions and positions <= self._outside.keys():
            self.build_in(*(self._outside[position] for position in positions))

    def note_identity_test(self) -> None:
        if not self.assumptions.compares_identity:
            self.assumptions.compares_identity = True
            self._end(Retrace())

    # Inputs and constants

    def is_built_in(self, variable: str) -> bool:
        return variable not in self.drawn and (
            self.assumptions.all_built_in or self.wrapper.path(variable) in self.assumptions.built_in
        )

    def input(self, code: str, label: str | None, free: bool = True, outside: str | None = None) -> Tensor:
        """The wrapper's array as an input. Its sizes are symbols if they are `free`."""
        wrapper, variable = self.wrapper, self.wrapper.let(code)
        sample, path = wrapper.value(variable), wrapper.path(variable)
        dtype, name = self.dtype(sample.dtype), label or f"<{len(self.feeds)}>"
        dims: list[Size] = []
        for axis, size in enumerate(sample.shape):
            if not free or self.assumptions.fixed.get((path, axis), 1 if self.assumptions.ones_fixed else None) == size:
                wrapper.require(f"{variable}.shape[{axis}] == {size}")
                dims.append(size)
            else:
                dims.append(symbol := self.builder.symbol(f"{name}_{axis}"))
                self.sizes[symbol] = f"{variable}.shape[{axis}]"
        if outside:
            self._outside[len(self.feeds)], self.has_outside_inputs = outside, True
        self.feeds[name] = variable
        self.paths.append(path)
        return Tensor(self.builder, self.builder.input(name, dtype, dims))

    def number(self, code: str, variable: str) -> Tensor:
        """An input for one of Python's numbers, which is made from the variable."""
        if code not in self._numbers:
            self._numbers[code] = self.input(code, None, outside=variable if variable in self.drawn else None)
        return self._numbers[code]

    def size_code(self, size: Size) -> str | None:
        """The wrapper's expression for a size, or None if data decides it."""
        return text(size, self.sizes.__getitem__) if leaves(size) <= self.sizes.keys() else None

    def _note_size(self, symbol: Symbol, size: Size) -> None:
        if symbol not in self.sizes and (code := self.size_code(size)) is not None:
            self.sizes[symbol] = self.wrapper.let(code)

    def dtype(self, dtype: Any) -> DType:
        if (ours := DType.of(np.dtype(dtype).newbyteorder("="))) is None:
            self.refuse(f"jit has no arrays of {np.dtype(dtype)}", "Use booleans, integers or real floats.")
        return ours

    def constant(self, value: Any) -> Tensor:
        array = np.array(value, order="C")
        return Tensor(self.builder, self.builder.constant(array.astype(self.dtype(array.dtype).numpy, copy=False)))

    def forbid(self, flags: Tensor, problem: str) -> None:
        """Fails the runs in which any of them is true."""
        self.builder.measure(flags.cast(DType.I32).max(range(flags.rank)).at_least(0).node, problem, high=0)
