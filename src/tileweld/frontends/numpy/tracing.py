"""Runs a function on stand-ins, and makes a graph and a wrapper of what it returns and of what it writes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from traceback import walk_tb
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ...errors import Contradiction, TileweldError, UnsupportedError, passes_through
from ...ir.graph import Graph, Node
from . import analysis, arithmetic, indexing
from .array import Array
from .captures import Captures
from .numbers import HostNumber
from .paths import Clash, Join
from .purity import is_immutable, is_library_class
from .recording import Assumptions, NeedsNumpy, Recording, Retrace, Unfit, package_of
from .state import Place
from .wrapper import Wrapper, take_back

_TRANSLATIONS = analysis, arithmetic, indexing  # importing them fills the tables
_OVERLAP_WORK: Any = 1000  # steps that NumPy may take to tell two interleaved arrays apart


class Traced(NamedTuple):
    graph: Graph
    wrapper: Wrapper
    feeds: Mapping[str, str]  # the wrapper's variable for each input
    paths: Sequence[int]  # of each input
    ending: Sequence[str]  # the lines that store and return results, which they find in `outputs`
    calls: Sequence[Callable[..., Any]]  # what the graph asks of NumPy in mid-run
    may_fail: bool  # where NumPy would not, or with another error, so that NumPy has to run that call again
    warnings: Sequence[str]


class Untraced(NamedTuple):
    """NumPy has to run the function, in this call and in those that pass the wrapper's checks."""

    reason: str
    wrapper: Wrapper | None


def trace(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    static: Collection[str],
    assumptions: Assumptions,
) -> Traced | Untraced:
    while True:
        recording = Recording([*arguments, *keywords.values()], assumptions)
        try:
            return _attempt(recording, function, len(arguments), keywords, static)
        except Retrace:
            pass
        except NeedsNumpy as stop:
            return Untraced(stop.args[0], recording.wrapper if stop.args[1] else None)
        except Unfit as stop:
            return Untraced(f"it branches on an array's value, and {stop}", recording.wrapper)
        except Exception as error:
            if passes_through(error) and not _is_raised_by_user(error):
                raise
            is_ours = isinstance(error, TileweldError) and not _is_raised_by_user(error)
            if isinstance(error, Contradiction) and not assumptions.ones_fixed:
                assumptions.ones_fixed = True  # a size that broadcasts may have been taken to equal two others
            elif isinstance(error, Contradiction) and not assumptions.general:
                assumptions.general = True
            elif recording.has_outside_inputs and not assumptions.all_built_in:
                assumptions.all_built_in = True  # real values serve where a stand-in may not
            elif isinstance(error, UnsupportedError) and recording.has_loop and not assumptions.first_refusal:
                assumptions.first_refusal = error  # Python may need a value that an unrolled loop would give it
            elif is_ours:
                raise assumptions.first_refusal or error from None
            else:
                # If the fault is the function's, NumPy's run raises it too, with real values and real side effects.
                return Untraced(_failure(error), recording.wrapper)
        finally:
            recording.is_over = True
            take_back(recording.wrapper.undo)


def _is_raised_by_user(error: BaseException) -> bool:
    *_, (frame, _) = walk_tb(error.__traceback__)
    return type(frame.f_globals) is not dict and isinstance(error, Exception)


def _failure(error: Exception) -> str:
    *_, (frame, line) = walk_tb(error.__traceback__)
    text = f"{error!r} at {frame.f_code.co_filename}:{line}"
    if package_of(frame) == "tileweld":
        return f"tracing it failed inside tileweld, which may be a bug to report: {text}"
    return f"it does not work on jit's stand-ins: {text}"


def _attempt(
    recording: Recording, function: Callable[..., Any], count: int, keywords: Collection[str], static: Collection[str]
) -> Traced:
    captures, wrapper = Captures(recording), recording.wrapper
    try:
        copy = captures.of(wrapper.constant(function))
        bound = _bind(captures, wrapper, function, count, keywords, static)
        call = partial(copy, *bound.args, **bound.kwargs)
        result = _on_every_path(recording, call) if recording.assumptions.branches else call()
    finally:
        if recording.stop:  # the function may have caught it
            raise recording.stop
    recording.is_over = True
    exporter = _Exporter(recording, captures)
    stores = captures.stores()
    lines = [
        wrapper.apply(store.function, store.variable, wrapper.constant(store.key), exporter.code(store.value, True))
        for store in stores
    ]
    returned = exporter.code(result, False)
    if stores or recording.assumptions.compares_identity:
        captures.require_distinct()
    _update_inputs(recording, captures)
    graph = recording.builder.finish([(f"result{number}", node) for number, node in enumerate(exporter.outputs)])
    ending, warnings = [*exporter.lines, *lines, f"return {returned}"], list(recording.called.values())
    return Traced(
        graph, wrapper, recording.feeds, recording.paths, ending, recording.calls, recording.may_fail, warnings
    )


def _on_every_path(recording: Recording, call: Callable[[], Any]) -> Any:
    box: dict[str, Any] = {}
    join = Join(recording, [box, call], recording.leave_to_numpy)
    places = join.run(lambda: box.update(result=call()), result=Place(box, "result", id(box)))
    if any(type(place.get()) is Clash for place in places):
        recording.leave_to_numpy("the type of what it returns or stores depends on its data")
    return box["result"]


def _bind(
    captures: Captures, wrapper: Wrapper, function: Any, count: int, keywords: Collection[str], static: Collection[str]
) -> inspect.BoundArguments:
    """The stand-ins, made in the order of the parameters, so that every way to write a call gives the same graph."""
    codes = wrapper.parameters
    signature = inspect.signature(function)
    bound = signature.bind(*codes[:count], **dict(zip(keywords, codes[count:], strict=True)))
    if type(function) is FunctionType and not vars(function):
        code, own = function.__code__, wrapper.constant(function)
        names, defaults = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
        for number, name in enumerate(names[len(names) - len(defaults) :]):
            bound.arguments.setdefault(name, f"{own}.__defaults__[{number}]")
    for name, parameter in signature.parameters.items():
        given, make = bound.arguments.get(name), partial(captures.argument, is_static=name in static)
        if given and parameter.kind is parameter.VAR_POSITIONAL:
            bound.arguments[name] = tuple(make(code, f"{name}[{at}]") for at, code in enumerate(given))
        elif given and parameter.kind is parameter.VAR_KEYWORD:
            bound.arguments[name] = {at: make(code, f"{name}[{at}]") for at, code in given.items()}
        elif given:
            bound.arguments[name] = make(given, name)
    return bound


def _update_inputs(recording: Recording, captures: Captures) -> None:
    wrapper = recording.wrapper
    everything = [*captures.built_in, *(array.variable for array, _ in captures.inputs if array.variable)]
    for array, first in captures.inputs:
        if array.variable and array.tensor is not first:
            others = [each for each in everything if each != array.variable]
            if any(wrapper.value(each) is wrapper.value(array.variable) for each in others):
                recording.note_identity_test()  # which gives both one stand-in
            if not wrapper.test(wrapper.apply(_can_write, array.variable, *others)):
                recording.leave_to_numpy("it writes to an array that is read-only or overlaps another")
            recording.builder.update(first.node, array.tensor.node)


def _can_write(target: Any, *others: Any) -> bool:
    flags = target.flags
    if not flags.writeable or not (flags.forc or _is_spread(target)):
        return False
    for other in others:
        if other is target:
            return False
        try:
            if (not flags.owndata or not other.flags.owndata) and np.shares_memory(target, other, _OVERLAP_WORK):
                return False
        except np.exceptions.TooHardError:
            return False
    return True


def _is_spread(array: Any) -> bool:
    """Whether no two of its elements share memory."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return False
        reach += stride * max(size - 1, 0)
    return True


class _Exporter:
    """Writes the wrapper's expressions for what leaves the function."""

    def __init__(self, recording: Recording, captures: Captures) -> None:
        self._recording, self._captures = recording, captures
        self.outputs: list[Node] = []
        self.lines: list[str] = []
        self._made: dict[int, str] = {}
        self._stored: dict[int, Any] = {}  # the arrays that outside state now holds, by the identity of their memory

    def code(self, value: Any, is_stored: bool) -> str:
        wrapper = self._recording.wrapper
        if isinstance(value, HostNumber):
            return value.code
        if id(value) in self._made:
            return self._made[id(value)] or self._recording.leave_to_numpy("it makes an object that holds itself")
        if isinstance(value, Array) and value.variable and (is_stored or value.is_scalar):
            return value.variable
        if id(value) in self._captures.originals and (is_stored or type(value) is not np.ndarray):
            return self._captures.originals[id(value)]
        if is_immutable(value):
            return wrapper.constant(value)
        name, self._made[id(value)] = f"r{len(self._made)}", ""
        self.lines.append(f"{name} = {self._new(value, is_stored)}")
        self._made[id(value)] = name
        return name

    def _new(self, value: Any, is_stored: bool) -> str:
        wrapper, kind = self._recording.wrapper, type(value)

        def codes(items: Any) -> Iterator[str]:
            return (f"{self.code(item, is_stored)}, " for item in items)

        if isinstance(value, Array) or kind is np.ndarray:
            return self._array(value, is_stored)
        if kind in (list, tuple):
            return ("[{}]" if kind is list else "({})").format("".join(codes(value)))
        if (
            issubclass(kind, tuple) and hasattr(kind, "_make") and is_library_class(kind)
        ):  # such as what np.linalg.eigh gives
            return f"{wrapper.constant(kind)}({''.join(codes(value))})"
        if kind is dict:
            return f"dict(zip([{''.join(codes(value))}], [{''.join(codes(value.values()))}]))"
        if id(kind) in self._captures.originals and not isinstance(value, dict):
            items = self._new(tuple(value), is_stored) if isinstance(value, tuple) else "None"
            attributes = self._new(dict(vars(value)), is_stored)
            return wrapper.apply(_instance, self._captures.originals[id(kind)], items, attributes)
        self._recording.leave_to_numpy(f"it {'stores' if is_stored else 'returns'} a {kind.__name__}")

    def _array(self, value: Any, is_stored: bool) -> str:
        recording, is_traced = self._recording, isinstance(value, Array)
        root = value.root if is_traced else value if value.base is None else value.base
        is_outside = bool(root.variable) if is_traced else id(root) in self._captures.originals
        if (is_stored and is_outside) or self._stored.get(id(root), value) is not value:
            recording.leave_to_numpy("it stores a view of an array that others can change")
        if is_stored:
            self._stored[id(root)] = value
        for other, on_clash in root.memory.sharers if is_traced else ():
            if (is_stored and other.variable) or id(other) in self._stored:
                on_clash()
        self.outputs.append((value.tensor if is_traced else recording.constant(value)).node)
        output = f"outputs[{len(self.outputs) - 1}]"
        return output if not is_traced or not value.is_scalar else f"{output}.item()" if value.weak else f"{output}[()]"


def _instance(kind: Any, items: tuple[Any, ...] | None, attributes: dict[str, Any]) -> Any:
    made = object.__new__(kind) if items is None else tuple.__new__(kind, items)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made
