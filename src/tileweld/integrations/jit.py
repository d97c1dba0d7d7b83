"""`tileweld.jit`: compiles a function that is written with NumPy."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, NoReturn, overload

import numpy as np

from ..dispatch import Dispatcher
from ..errors import CompilerBug, TileweldError, genuine
from ..frontends.numpy.captures import Inlined
from ..frontends.numpy.recording import Assumptions
from ..frontends.numpy.tracing import Traced, Untraced, trace
from ..frontends.numpy.wrapper import MISS, Miss
from ..ir.fingerprint import fingerprint
from ..ir.graph import Graph
from ..ir.variants import Variant
from ..options import Options
from ..targets.backend import backend_for
from ..targets.foreign import CALLS
from ..targets.traced import OneGraph

_MOST_TRACES = 64  # that are kept for one set of argument types
_MOST_MISSES = 32  # in a row, after which a trace is tried only now and then


@overload
def jit(function: Callable[..., Any], /, *, static: str | Collection[str] = (), **options: Any) -> Jitted: ...
@overload
def jit(*, static: str | Collection[str] = (), **options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, *, static: str | Collection[str] = (), **options: Any) -> Any:
    """Compiles a NumPy function when it is first called, once for each set of dtypes and ranks.

    Args:
        static: The names of parameters whose values are built in, so that Python can branch and loop on them. Each new
            value compiles again. Strings, None and types are always static.
        options: `target`, `threads`, `precision`, `fuse` and `isa`, as for `compile`.
    """
    if unknown := options.keys() - {"target", "threads", "precision", "fuse", "isa"}:
        raise TileweldError(f"jit takes no keyword {min(unknown)!r}")
    backend_for(checked := Options.checked(**options))  # refuses a wrong target here, and not at the first call
    make = functools.partial(Jitted, static={static} if isinstance(static, str) else set(static), options=checked)
    return make if function is None else make(function)


@dataclass
class _Traces:
    """Those for one set of argument types and keywords, newest first. Threads replace the tuples whole."""

    compiled: tuple[Callable[..., Any], ...] = ()
    untraced: tuple[Callable[..., Any], ...] = ()  # each says whether NumPy has to run a call
    misses: int = 0
    seen: dict[int, Any] = field(default_factory=dict)


class _OtherVariant(Miss):
    """The sizes of a call need another build. It takes a trace of its own, since Python may go another way."""

    def __init__(self, fixed: Mapping[tuple[int, int], int], general: bool) -> None:
        self.fixed, self.general = fixed, general


class _Failed(Miss):
    """A run has failed, and has changed nothing. NumPy may not fail, and otherwise has the right error."""


class _OneBuild(Dispatcher):
    def variant(self, variant: Variant, reason: str) -> NoReturn:
        raise _OtherVariant(variant.fixed, variant.general)


class Jitted(Inlined):
    """What `jit` returns. It is called as the function is."""

    __slots__ = ("__dict__", "__weakref__", "_models", "_options", "_static", "_traces", "_warned")

    def __init__(self, function: Callable[..., Any], static: set[str], options: Options) -> None:
        if not callable(function):
            raise TileweldError(f"jit takes a function, not a {type(function).__name__}; write static= before a name")
        functools.update_wrapper(self, function, updated=())
        self._function, self._static, self._options = function, static, options
        parameters = inspect.signature(function).parameters
        if unknown := static - parameters.keys():
            raise TileweldError(f"static names {min(unknown)!r}, and the parameters are {[*parameters]}")
        self._traces: dict[object, _Traces] = {}
        self._models: dict[str, Dispatcher] = {}  # by the fingerprints of their graphs
        self._warned: set[object] = set()

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        values = (*arguments, *keywords.values()) if keywords else arguments
        key = (*map(type, values), *keywords)
        traces = self._traces.get(key) or self._traces.setdefault(key, _Traces())
        variant = None
        for call in traces.compiled:
            try:
                result = call(*values)
            except _OtherVariant as other:
                variant = variant or other
                continue
            except _Failed as failure:
                result = failure
                break
            if result is not MISS:
                traces.misses = 0
                return result
        else:
            if not all(needs_numpy(*values) is MISS for needs_numpy in traces.untraced):
                return self._function(*arguments, **keywords)
            if type(result := self._compile_and_call(traces, variant, arguments, keywords)) is not _Failed:
                return result
        reason, result = str(result), self._function(*arguments, **keywords)
        self._warn(f"leaves a call of {{}} to NumPy, since {reason}", _Failed, 3)
        return result

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        """Its kernels and their tiles for these arguments, as `tileweld explain` gives a model's."""
        from ..inspection import explain

        traces = self._traces.get((*map(type, (*arguments, *keywords.values())), *keywords)) or _Traces()
        assumptions = Assumptions(traces.seen, {}, False)
        while isinstance(traced := trace(self._function, arguments, keywords, self._static, assumptions), Traced):
            feeds = {name: np.array(traced.wrapper.value(variable)) for name, variable in traced.feeds.items()}
            try:
                return _calling(traced.calls, explain, self._model(traced.graph), feeds)  # type: ignore[no-any-return]
            except _OtherVariant as other:
                assumptions = _assuming(traces, _by_path(other, traced.paths, assumptions))
        return f"NumPy runs it, since {traced.reason}\n"

    # The function may keep state in its own attributes, which it reaches through this object.

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_function"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name.startswith("__") or name in (*Jitted.__slots__, *Inlined.__slots__)
        object.__setattr__(self, name, value) if is_own else setattr(self._function, name, value)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[no-any-return]

    def _compile_and_call(
        self, traces: _Traces, variant: _OtherVariant | None, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        traces.misses += 1
        traced: Traced | Untraced = Untraced("what it reads changes in every call", None)
        while traces.misses <= _MOST_MISSES or traces.misses.bit_count() == 1:
            assumptions = _assuming(traces, variant)
            if isinstance(traced := trace(self._function, arguments, keywords, self._static, assumptions), Untraced):
                break
            call = self._wrapped(traced, assumptions)
            kept = traces.compiled[: _MOST_TRACES - 1]
            traces.compiled = (*kept, call) if assumptions.general else (call, *kept)  # a general build is slower
            try:
                result = call(*arguments, *keywords.values())
            except _OtherVariant as other:
                if (other.fixed, other.general) == (assumptions.fixed, assumptions.general):
                    raise CompilerBug("a build of a jitted function asks to be replaced by itself") from None
                variant = other
                continue
            except _Failed as failure:
                return failure
            if traced.warnings:
                self._warn(f"runs {', '.join(traced.warnings)} in NumPy, between compiled parts of {{}}", None, 4)
            if result is not MISS:
                return result
            traced = Untraced("what it reads changed while it was compiled", None)
            break
        assert isinstance(traced, Untraced)
        result = self._function(*arguments, **keywords)  # first, since an error of its own is no reason to warn
        if traced.wrapper:
            traces.untraced = (
                traced.wrapper.finish(["return None"], (MISS, None)),
                *traces.untraced[: _MOST_TRACES - 1],
            )
        self._warn(f"leaves {{}} to NumPy, since {traced.reason}", None, 4)
        return result

    def _warn(self, text: str, key: object, level: int) -> None:
        if (key or text) not in self._warned:
            self._warned.add(key or text)
            name = getattr(self, "__name__", "a function")
            warnings.warn(f"jit {text.replace('{}', name, 1)}", stacklevel=level)

    def _model(self, graph: Graph) -> Dispatcher:
        if (model := self._models.get(key := fingerprint(graph))) is None:
            model = self._models[key] = _OneBuild(OneGraph(graph), self._options)
            for stale in list(self._models)[:-_MOST_TRACES]:
                self._models.pop(stale, None)
        return model

    def _wrapped(self, traced: Traced, assumptions: Assumptions) -> Callable[..., Any]:
        model, wrapper, paths = self._model(traced.graph), traced.wrapper, traced.paths
        calls, may_fail = traced.calls, traced.may_fail

        def run_slowly(feeds: dict[str, Any]) -> Any:
            try:
                return _calling(calls, _run, model, feeds, may_fail)
            except _OtherVariant as other:
                raise _by_path(other, paths, assumptions) from None

        feeds = ", ".join(f"{wrapper.constant(name)}: {variable}" for name, variable in traced.feeds.items())
        run = [
            f"feeds = {{{feeds}}}",
            "outputs = native(feeds)",
            "if type(outputs) is not list: outputs = run_slowly(feeds)",
        ]
        native = run_slowly if calls or (may_fail and traced.graph.updated) else model.call
        return wrapper.finish([*run, *traced.ending], native=native, run_slowly=run_slowly)


def _assuming(traces: _Traces, variant: _OtherVariant | None) -> Assumptions:
    return Assumptions(traces.seen, variant.fixed, variant.general) if variant else Assumptions(traces.seen, {}, False)


def _by_path(other: _OtherVariant, paths: Sequence[int], assumptions: Assumptions) -> _OtherVariant:
    """A model knows its inputs by position, and nothing of what its own trace had fixed."""
    fixed = {(paths[position], axis): size for (position, axis), size in other.fixed.items()}
    return _OtherVariant({**assumptions.fixed, **fixed}, assumptions.general or other.general)


def _calling(calls: Sequence[Callable[..., Any]], function: Callable[..., Any], *arguments: Any) -> Any:
    token = CALLS.set(calls)
    try:
        return function(*arguments)
    finally:
        CALLS.reset(token)


def _run(model: Dispatcher, feeds: dict[str, Any], may_fail: bool) -> Any:
    """For arrays that the kernels cannot read as they are, for errors, and for runs that NumPy may have to repeat."""
    copies = {
        info.name: x.astype(info.dtype, order="C")
        for info in model.inputs
        if info.updated and (not ((x := feeds[info.name]).flags.carray and x.dtype.isnative) or may_fail)
    }
    try:
        outputs = model.run_with(feeds | copies)[0] if may_fail else model.run(feeds | copies)
    except genuine(TileweldError) as error:
        if may_fail:
            raise _Failed(error) from None
        raise
    for name, copy in copies.items():
        feeds[name][...] = copy
    return outputs
