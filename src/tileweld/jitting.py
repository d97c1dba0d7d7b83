"""`tileweld.jit`: compiles a function that is written with NumPy."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from types import MethodType
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from .errors import TileweldError
from .runtime.build import Build
from .runtime.driver import Variant
from .runtime.options import Options

if TYPE_CHECKING:
    from .frontends.numpy.tracing import Rebuild
    from .ir.graph import Graph

_NUMBERS = (float, int, bool)


@overload
def jit(function: Callable[..., Any], /, *, static: str | Collection[str] = (), **options: Any) -> Jitted: ...
@overload
def jit(*, static: str | Collection[str] = (), **options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, *, static: str | Collection[str] = (), **options: Any) -> Any:
    """Compiles a NumPy function when it is first called, once for each set of dtypes and ranks.

    Args:
        static: The names of parameters whose values are built in, so that Python can branch and loop on them. Each new
            value compiles again. Strings, None, types and tuples are always static.
        options: `target`, `threads`, `precision`, `fuse` and `isa`, as for `compile`.
    """
    if unknown := options.keys() - {"target", "threads", "precision", "fuse", "isa"}:
        raise TileweldError(f"jit takes no keyword {min(unknown)!r}")
    make = functools.partial(
        Jitted, static={static} if isinstance(static, str) else set(static), options=Options.checked(**options)
    )
    return make if function is None else make(function)


class Jitted:
    """What `jit` returns. It is called as the function is."""

    def __init__(self, function: Callable[..., Any], static: set[str], options: Options) -> None:
        if not callable(function):
            raise TileweldError(f"jit takes a function, not a {type(function).__name__}; write static= before a name")
        functools.update_wrapper(self, function)
        self._function, self._static, self._options = function, static, options
        self._signature = inspect.signature(function)
        if unknown := static - self._signature.parameters.keys():
            raise TileweldError(
                f"static names {min(unknown)!r}, and the parameters are {[*self._signature.parameters]}"
            )
        self._compiled: dict[object, _Compiled] = {}
        # For calls with nothing but arrays and numbers by position: by their types, their feeder and what to run.
        self._shortcuts: dict[object, tuple[Callable[..., object], tuple[_Compiled, ...]]] = {}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        key = None if keywords else tuple(map(type, arguments))
        if shortcut := self._shortcuts.get(key):
            feeder, candidates = shortcut
            feeds = feeder(*arguments)
            for compiled in candidates:
                for native, rebuild in compiled.ready:  # each declines other dtypes and ranks than its own
                    if type(outcome := native(feeds)) is list:
                        return rebuild(iter(outcome))
        if (array := sys.modules.get("tileweld.frontends.numpy.array")) and (
            traced := next((x for x in (*arguments, *keywords.values()) if isinstance(x, array.Array)), None)
        ) is not None:
            from .frontends.numpy.shadows import Shadows

            return Shadows(traced.recording).function(self._function)(*arguments, **keywords)
        call = _Call(self._signature, self._static, arguments, keywords)
        compiled = self._compiled_for(call)
        result = compiled.run(call)
        names = tuple(call.samples)[: len(arguments)]
        if key is not None and len(names) == len(arguments) and call.leads_with(names):
            feeder, candidates = shortcut or (_feeder(call.samples, key), ())
            self._shortcuts[key] = feeder, (compiled, *(each for each in candidates if each is not compiled))
        return result

    def explain(self, *arguments: Any, **keywords: Any) -> str:
        """Its kernels and their tiles for these arguments, as `tileweld explain` gives a model's."""
        from .explain import explain

        call = _Call(self._signature, self._static, arguments, keywords)
        compiled = self._compiled_for(call)
        with compiled.serving(call):
            return explain(compiled.model, {name: np.array(x) for name, x in call.samples.items()})

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined,no-any-return]

    def _compiled_for(self, call: _Call) -> _Compiled:
        if call.key not in self._compiled:
            self._compiled[call.key] = _Compiled(self._function, call, self._options)
        return self._compiled[call.key]


def _feeder(samples: Mapping[str, Any], types: tuple[type, ...]) -> Callable[..., object]:
    """Makes feeds of arguments of these types, and of the other samples, which are defaults.

    It is generated, since a dict display is several times quicker than any loop.
    """
    values = [f"a{n}" if kind is np.ndarray else f"asarray(a{n})" for n, kind in enumerate(types)]
    values += (f"default{n}" for n in range(len(types), len(samples)))
    scope: dict[str, Any] = {"asarray": np.asarray}
    for n, (name, value) in enumerate(samples.items()):
        scope |= {f"name{n}": name, f"default{n}": np.asarray(value) if n >= len(types) else None}
    parameters, items = (f"a{n}" for n in range(len(types))), (f"name{n}: {x}" for n, x in enumerate(values))
    feeder: Callable[..., object] = eval(f"lambda {', '.join(parameters)}: {{{', '.join(items)}}}", scope)
    return feeder


class _Call:
    """The arguments of one call: those that are traced, and a key for all that the graph depends on."""

    def __init__(
        self, signature: inspect.Signature, static: set[str], arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        self._bound = bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        self.samples: dict[str, Any] = {}
        key: list[tuple[str, object]] = []
        for name, value, is_static in self._each(static):
            if not is_static and isinstance(value, list):
                value = np.asarray(value)
            if not is_static and (type(value) in _NUMBERS or isinstance(value, np.ndarray | np.generic)):
                if type(value) not in (np.ndarray, np.memmap) and isinstance(value, np.ndarray):
                    raise TileweldError(f"the argument {name!r} is a {type(value).__name__}; pass np.asarray of it")
                if type(value) is int and not -(2**63) <= value < 2**63:
                    raise TileweldError(f"the argument {name!r} does not fit int64; pass a float or a NumPy scalar")
                if isinstance(value, np.ndarray) and not value.dtype.isnative:
                    value = value.astype(value.dtype.newbyteorder())
                self.samples[name] = value
                key.append((name, type(value) if type(value) in _NUMBERS else (value.dtype, value.ndim)))
            else:
                key.append((name, _static_key(name, value)))
        self.key = tuple(key)

    def _each(self, static: set[str]) -> list[tuple[str, Any, bool]]:
        found = []
        for name, value in self._bound.arguments.items():
            kind = self._bound.signature.parameters[name].kind
            if kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                found += [(f"{name}[{at}]", item, name in static) for at, item in items]
            else:
                found.append((name, value, name in static))
        return found

    def leads_with(self, names: tuple[str, ...]) -> bool:
        return tuple(name for name, _ in self.key[: len(names)]) == names

    def invoke(self, function: Callable[..., Any], arrays: Mapping[str, Any]) -> Any:
        bound = inspect.BoundArguments(self._bound.signature, dict(self._bound.arguments))
        for name, value in self._bound.arguments.items():
            kind = bound.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(arrays.get(f"{name}[{at}]", item) for at, item in enumerate(value))
            elif kind is inspect.Parameter.VAR_KEYWORD:
                bound.arguments[name] = {at: arrays.get(f"{name}[{at}]", item) for at, item in value.items()}
            else:
                bound.arguments[name] = arrays.get(name, value)
        return function(*bound.args, **bound.kwargs)


def _static_key(name: str, value: Any) -> object:
    """Python takes 1, 1.0 and True for equal, and 0.0 and -0.0, though they give other results."""
    if isinstance(value, tuple):
        return type(value), tuple(_static_key(name, item) for item in value)
    try:
        hash(value)
    except TypeError:
        raise TileweldError(
            f"the argument {name!r} is or holds a {type(value).__name__}, which jit can neither trace nor build in; "
            "pass each array as an argument of its own, and tuples for settings"
        ) from None
    return type(value), repr(value) if isinstance(value, float | np.floating) else value


class _Compiled:
    """The builds for one key. They may differ in what the function returns, if it branches on sizes."""

    def __init__(self, function: Callable[..., Any], call: _Call, options: Options) -> None:
        from .traced import TracedModel

        self._function, self._current = function, threading.local()
        with self.serving(call):
            self.model = TracedModel(self._trace, options)
        self._updated = [info.name for info in self.model.inputs if info.updated]
        self.ready: tuple[tuple[Callable[[object], object], Rebuild], ...] = ()  # the first build, and the latest

    @contextmanager
    def serving(self, call: _Call) -> Iterator[None]:
        self._current.call = call
        try:
            yield
        finally:
            del self._current.call

    def _trace(self, variant: Variant) -> tuple[Graph, Rebuild]:
        from .frontends.numpy import trace

        call = self._current.call
        return trace(self._function, call.invoke, call.samples, variant.fixed, variant.careful)

    def run(self, call: _Call) -> Any:
        feeds = {name: np.asarray(x) for name, x in call.samples.items()}
        for name, other in itertools.product(self._updated, feeds):
            if name != other and np.may_share_memory(feeds[name], feeds[other]):
                raise TileweldError(f"the function writes to {name!r}, which overlaps {other!r}; pass a copy of one")
        apart = {name: feeds[name] for name in self._updated if not feeds[name].flags.c_contiguous}
        feeds |= {name: x.copy() for name, x in apart.items() if x.flags.writeable}
        with self.serving(call):
            outcome, build = self.model._run_slowly(feeds)
        for name, x in apart.items():
            x[...] = feeds[name]
        notes, builds = self.model.notes, {id(each): each for each in (self.model._first, build)}
        if not self._updated and isinstance(outcome, list):
            self.ready = tuple((each.call, notes[key]) for key, each in builds.items() if isinstance(each, Build))
        return notes[id(build)](iter(outcome if isinstance(outcome, list) else outcome.report.outputs))
