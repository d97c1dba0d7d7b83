"""The state of one tracing of a function: its graph and its wrapper so far, its inputs, and the user's line."""

from __future__ import annotations

import linecache
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from ...errors import UnsupportedError
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Input, Node, Origin, producers_first
from ...ir.sizes import LARGEST, Size, Symbol, Var, leaves, text
from ..compose.tensor import Tensor
from .wrapper import Wrapper

_OURS = ("tileweld", "numpy", "scipy", "functools", "contextlib")
_T = TypeVar("_T")
Site: TypeAlias = tuple[str, int, int]  # of a loop: its file, its line, and its place in the line


class Retrace(BaseException):
    """The assumptions have changed, so the trace starts over. It has touched nothing outside."""


class NeedsNumpy(BaseException):
    """The function does what a build cannot repeat, so NumPy has to run it. The argument says what and where."""


class Unfit(BaseException):
    """A loop or a branch does what a child graph cannot. The argument says what."""


class Fork(BaseException):
    """The code branches on a flag, which is the argument, so each way has to be replayed."""


@dataclass
class Replay:
    """One run of a piece of code that may branch on arrays' values."""

    decisions: list[tuple[bool, Builder]]  # those that are left, each with the child graph that it leads into
    made: dict[Any, Any]  # what the runs of the piece share
    counts: Counter[Builder] = field(default_factory=Counter)


@dataclass
class LoopForm:
    """What earlier traces have found out about one loop."""

    is_wanted: bool = False  # as a native loop, whatever its count
    level: int = 0
    reason: str = ""  # why it has left level 0
    needed: set[str] = field(default_factory=set)  # the variables that are read before a turn assigns them, or later
    failure: BaseException | None = None  # why it is not native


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
    loops: defaultdict[Site, LoopForm] = field(default_factory=lambda: defaultdict(LoopForm))
    branches: bool = False  # on arrays' values, outside the loops
    first_refusal: UnsupportedError | None = None  # that came after a native loop, so that none is native now
    probes: dict[Any, Any] = field(default_factory=dict)  # what NumPy's functions have given for made-up arguments


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def user_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and package_of(frame) in _OURS:
        frame = frame.f_back
    return frame


def library_call() -> str | None:
    """The function of NumPy or SciPy that the user's code has called, if it is written in Python."""
    frame, name = sys._getframe(), None
    while frame.f_back and (package := package_of(frame)) in _OURS:
        if package in ("numpy", "scipy"):
            name = public_name(frame.f_globals["__name__"], frame.f_code.co_qualname.partition(".__")[0])
        frame = frame.f_back
    return name


def public_name(module: str, name: str) -> str:
    parts = takewhile(lambda part: not part.startswith("_"), module.split("."))
    return ".".join(["np" if part == "numpy" else part for part in parts] + [name])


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
        self.builder: Builder = _Builder(assumptions.general, self._note_size)  # of the graph at hand
        self._root = self.builder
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
        self._position = self._time = 0
        self.holders: list[tuple[Any, dict[Any, Any]]] = []  # the copies of outside containers, and what they have read
        self.originals: dict[int, str] = {}  # the wrapper's variable, by the identity of a copy
        self.carried_containers: dict[int, Any] = {}  # those that loops have made, by their identity
        self.log: dict[int, Any] | None = None  # the arrays that have changed since a checkpoint, as they were
        self.replay: Replay | None = None
        self.unrolling: Site | None = None  # the innermost loop that Python runs, and that could be native
        self.has_loop = self.is_in_failed_loop = False
        self.may_fail = False  # where NumPy would not, or with another error, so that NumPy has to run that call again
        self.checks = 0  # how many results have been kept for the failures on their way
        self.calls: list[Callable[..., Any]] = []  # what the graph asks of NumPy in mid-run
        self.called: dict[str, str] = {}  # by the name of each, that name and its first place
        self.intercepted: dict[Any, Any] = {}  # what stands for each of a library's functions
        self.guesses: dict[Var, int] = {}  # of the sizes of those calls' results
        self.measured: dict[Node, tuple[Builder, Size]] = {}

    def tick(self) -> int:
        self._time += 1
        return self._time

    def step(self, op: str) -> None:
        """What is built from here on comes from this op, at the line that the user's code has reached."""
        if self.is_over:
            self.refuse("this array belongs to a trace that has ended", "Return it from the function instead.")
        frame = user_frame()
        self._position += 1
        self.builder.origin = Origin(self._position, op, f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}")

    # Child graphs

    def builders(self, builder: Builder | None = None) -> list[Builder]:
        """It, and those around it."""
        builder = builder or self.builder
        return [builder, *(self.builders(builder.parent) if builder.parent else ())]

    def here(self, x: Tensor, builder: Builder | None = None) -> Tensor:
        """A tensor of a graph around this one, as one of this one."""
        if x.builder is (builder := builder or self.builder):
            return x
        if builder.parent is None:
            self.leave_to_numpy("an array leaves a loop in a way that jit does not follow")
        return Tensor(builder, builder.capture(self.here(x, builder.parent).node))

    def decide(self, flag: Tensor) -> bool | None:
        """The way that this trace takes at a branch on an array's value. None if it can take none."""
        if self.unrolling:
            self.want_native(self.unrolling)
        if self.is_in_failed_loop:
            return None
        if self.replay is None and self.has_loop:
            self.assumptions.branches = True
            self.end(Retrace())
        if self.replay is None:
            return None
        if not self.replay.decisions:
            self.end(Fork(flag))
        way, self.builder = self.replay.decisions.pop(0)
        return way

    def want_native(self, site: Site) -> NoReturn:
        self.assumptions.loops[site].is_wanted = True
        self.end(Retrace())

    def once(self, make: Callable[[], _T]) -> _T:
        """What an earlier replay has made at this point, if there was one. No pass would merge the two."""
        if (replay := self.replay) is None:
            return make()
        replay.counts[self.builder] += 1
        if (key := (self.builder, replay.counts[self.builder])) not in replay.made:
            replay.made[key] = make()
        return replay.made[key]  # type: ignore[no-any-return]

    def keep(self, false: Tensor) -> None:
        """Has every run compute a result of a branch or a loop, which may fail."""
        self.checks += 1
        self.forbid(false, "it has failed.")

    def note_carried(self, container: Any) -> None:
        self.carried_containers[id(container)] = container

    # Ways to end a trace

    def end(self, stop: BaseException) -> NoReturn:
        self.stop = self.stop or stop
        raise stop

    def refuse(self, cause: str, fix: str) -> NoReturn:
        frame = user_frame()
        path, number = frame.f_code.co_filename, frame.f_lineno
        line = linecache.getline(path, number).strip()
        self.end(UnsupportedError(f"{path}:{number}: {cause}. {fix}" + f"\n    {line}" * bool(line)))

    def leave_to_numpy(self, cause: str, lasting: bool = True) -> NoReturn:
        """Unless it is `lasting`, the cause lies in values that the wrapper does not check."""
        frame = user_frame()
        place = "" if self.is_over else f" ({frame.f_code.co_filename}:{frame.f_lineno})"
        self.end(NeedsNumpy(cause + place, lasting))

    def build_in(self, *variables: str) -> NoReturn:
        if self.drawn.intersection(variables):
            self.leave_to_numpy("Python needs the value of something that is new in every call")
        self.assumptions.built_in.update(map(self.wrapper.path, variables))
        self.end(Retrace())

    def outside_sources(self, tensor: Tensor) -> list[str]:
        """The variables that would give the tensor a value if they were built in."""
        nodes: set[Any] = {tensor.node}
        for builder in self.builders(tensor.builder):
            inputs = [node for node in producers_first(nodes) if isinstance(node, Input)]
            if builder.parent and None in (nodes := set(map(builder.outer, inputs))):
                return []
        positions = sorted(node.position for node in inputs)
        return [self._outside[position] for position in positions] if {*positions} <= self._outside.keys() else []

    def note_identity_test(self) -> None:
        if not self.assumptions.compares_identity:
            self.assumptions.compares_identity = True
            self.end(Retrace())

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
                dims.append(symbol := self._root.symbol(f"{name}_{axis}"))
                self.sizes[symbol] = f"{variable}.shape[{axis}]"
        if outside:
            self._outside[len(self.feeds)], self.has_outside_inputs = outside, True
        self.feeds[name] = variable
        self.paths.append(path)
        return Tensor(self._root, self._root.input(name, dtype, dims))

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
        if not (self.replay and self.replay.decisions):  # an earlier replay has
            flags.builder.measure(flags.cast(DType.I32).max(range(flags.rank)).at_least(0).node, problem, high=0)
