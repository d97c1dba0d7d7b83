"""Holds the builds of one model, and picks the one that each run needs."""

from __future__ import annotations

import copy
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from numpy.typing import NDArray

from .errors import Contradiction, NoCompiler, TileweldError, UnsupportedError, genuine, suppress
from .ir import state
from .ir.program import Deferral, Form, Guess, Kernel, TensorInfo
from .ir.trace import BUILD, Trace
from .ir.variants import Variant, why_it_takes_over
from .options import Options
from .store.cache import Cache
from .store.sources import FileSource
from .targets.backend import Backend, Executable, Outcome, Request, SharedWeights, Source, backend_for
from .targets.feeds import check_names, check_state, names_text, prepare, prepare_one
from .targets.foreign import running
from .targets.ports import labelling

# Runs an executable on converted feeds. It gives a tuple only for a failed check, as `Executable.call` does.
Invoke = Callable[[Any, Mapping[str, NDArray[Any]]], Any]

_OPS_NAMED = 12
_MAX_VARIANTS = 16  # in memory; the others come back from the cache


class Dispatcher:
    """What a `Model` is made of, and what the tools and the integrations work on."""

    def __init__(
        self,
        source: Source,
        options: Options,
        on_stage: Callable[[str], None] | None = None,
        reason: str = "",
        backend: Backend | None = None,
    ) -> None:
        """One that is made inside a run has a reason."""
        self.source, self._on_stage = source, on_stage
        self.options = source.settled(options) if isinstance(source, FileSource) else options
        self.backend = backend or backend_for(self.options)
        self.specialises = False  # whether it builds a faster variant where a general build would serve
        self.weights: SharedWeights = weakref.WeakValueDictionary()
        self._warned: set[str] = set()
        self._has_built_in_run = False
        self.first = self.obtain(Variant(), self._trace_in_run(reason) if reason else Trace(on_stage))
        if not self.options.lends_state:
            check_state(self.options.state, self.inputs, self.outputs)
        if isinstance(source, FileSource):
            source.hold(_may_need_variants(self.first))
        # Least recently used first. Each step on it is atomic, so threads need no lock, which a fork could leave held.
        self.variants: dict[object, Executable | Deferral] = {}
        self.made: dict[object, Variant] = {}  # every variant that a run has needed, for `save`
        self._latest = self.first
        self.call = _direct_call(self.first)
        self._plain_names = set() if self.call is _decline else {info.name for info in self.first.inputs}
        self._second_call: Callable[[object], Outcome] = _decline  # of the latest variant that is only about sizes

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        ports = self.first.ports
        return tuple(port.info for port in ports.inputs) if ports and not ports.are_plain else _declared(self.first)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        ports = self.first.ports
        if ports and not ports.are_plain:
            return tuple(port.info for port in ports.outputs)
        return state.as_declared(self.first.outputs, (self.options.state[name] for name in _kept(self.first)))

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        build = self._latest if isinstance(self.first, Deferral) else self.first
        return () if isinstance(build, Deferral) else build.kernels

    def run(self, feeds: object) -> list[NDArray[Any]]:
        outcome = self.call(feeds)
        return outcome if type(outcome) is list else self.run_after(outcome, feeds)

    def run_after(self, outcome: Outcome, feeds: object) -> list[NDArray[Any]]:
        """For feeds that `call` has not served."""
        if outcome is None and self._plain_names and type(feeds) is dict and feeds.keys() == self._plain_names:
            feeds = {info.name: prepare_one(feeds[info.name], info) for info in self.first.inputs}
            if type(outcome := self.call(feeds)) is list:
                return outcome
        outcome = self._second_call(feeds)
        return outcome if type(outcome) is list else cast("list[NDArray[Any]]", self.run_with(feeds)[0])

    def run_directly(self, feeds: object) -> Outcome:
        """A list only if the feeds are just as a recent build takes them."""
        return outcome if type(outcome := self.call(feeds)) is list else self._second_call(feeds)

    def run_with(self, feeds: object, invoke: Invoke = lambda build, x: build.call(x)) -> tuple[Any, Executable]:
        """The result and the build that gave it. It takes fed defaults, and values that are no plain tensors."""
        outcome, build, arrays = self.run_on_buffers(feeds, invoke)
        if self.options.state and isinstance(outcome, list):
            for buffer, (name, axis) in state.buffers_in(arrays).items():
                at = [info.name for info in build.outputs].index(self.options.state[name])
                outcome[at] = state.rows_of(arrays[buffer], axis, outcome[at])
        return outcome, build

    def run_on_buffers(
        self, feeds: object, invoke: Invoke = lambda build, x: build.call(x)
    ) -> tuple[Any, Executable, state.Arrays]:
        """The same, with the inputs as the build got them. State stays in its buffers, and may come in them."""
        defaults = self.first.ports.defaults if self.first.ports and isinstance(feeds, Mapping) else ()
        variant = Variant(given=tuple(name for name in defaults if name in cast("Mapping[str, object]", feeds)))
        first = self.variant(variant, f"{names_text(variant.given)} has a default") if variant.given else self.first
        with running() as objects:
            if first.ports and any(port.form is not Form.TENSOR for port in first.ports.inputs):
                feeds = objects.feeds(check_names(feeds, [p.info.name for p in first.ports.inputs]), first.ports.inputs)
            outcome, build, arrays = self._run_variants(feeds, first, variant, invoke)
            if isinstance(outcome, list) and build.ports and not build.ports.are_plain:
                return objects.decode(outcome, build.ports.outputs), build, arrays
            return outcome, build, arrays

    def _run_variants(
        self, feeds: object, build: Executable | Deferral, variant: Variant, invoke: Invoke
    ) -> tuple[Any, Executable, state.Arrays]:
        """Converts inputs, finds the variant that they need, and words errors."""
        tried = {variant.key()}
        while True:
            buffers = state.buffers_in(feeds) if isinstance(feeds, dict) and self.options.state else ()
            if isinstance(build, Deferral):
                error = reason = f"sizes depend on the values of {names_text(build.needs)}"
                own = {x: a for x, a in cast("state.Arrays", feeds).items() if x not in buffers} if buffers else feeds
                successor: Variant | None = self._for_values(variant, prepare(own, build.inputs, build.needs), reason)
            else:
                if self.options.state and isinstance(feeds, Mapping) and not state.suits(feeds, build.inputs):
                    feeds = state.buffered(prepare(state.unbuffered(feeds), _declared(build)), build.inputs)
                feeds = arrays = prepare(feeds, build.inputs, take=getattr(build, "take", None))
                outcome = invoke(build, arrays)
                if outcome is None:
                    raise TileweldError("an input changed its shape or dtype during the call")
                if not isinstance(outcome, tuple):
                    # The native call checks sizes, but not values.
                    if build is not self.first and not variant.values and _has_fixed(build, variant):
                        self._second_call = _direct_call(build)
                    return outcome, build, arrays
                code, left, right = outcome
                fault = build.fault(code, left)
                if fault.guess == Guess.ROOM:
                    feeds = state.with_room(arrays, build.inputs[fault.places[1][0][0]].name, left)
                    continue
                error = fault.text(left, right)
                reason = why_it_takes_over(fault, error)
                successor = variant.after(fault, left, right, [arrays[info.name].shape for info in build.inputs])
                if successor and self._is_better_served(successor, general := variant.for_any_size(fault)):
                    successor = general
            if successor is None or successor.key() in tried:
                raise TileweldError(error)
            tried.add((variant := successor).key())
            build = self.variant(variant, reason)

    def _is_better_served(self, variant: Variant, general: Variant | None) -> bool:
        """Whether a saved model lacks the variant, and has a general build that needs no compile."""
        if general is None or self.specialises or not isinstance(self.source, FileSource):
            return False
        return self.source.holds(self.options, general) and not self.source.holds(self.options, variant)

    def _for_values(self, variant: Variant, values: Mapping[str, NDArray[Any]], reason: str) -> Variant:
        """A shape's first value makes better kernels, and seldom changes. The general build serves any other."""
        pinned, general = replace(variant, values={**variant.values, **values}), variant.generalised()
        if variant.general or pinned.key() in self.made:
            return pinned
        has_changed = any(values.keys() <= made.values.keys() for made in list(self.made.values()))
        is_held = isinstance(self.source, FileSource) and self.source.holds(self.options, pinned)
        if (has_changed and not is_held and not self.specialises) or self._is_better_served(pinned, general):
            with suppress(UnsupportedError, Contradiction):
                return pinned if isinstance(self.variant(general, reason), Deferral) else general
        return pinned

    def variant(self, variant: Variant, reason: str) -> Executable | Deferral:
        key = variant.key()
        build = self.variants.get(key)
        if build is None:
            try:
                build = self.obtain(variant, self._trace_in_run(reason))
            except NoCompiler as error:
                raise TileweldError(f"these inputs need one more build of the model ({reason}), but {error}") from None
            self.made[key] = copy.deepcopy(variant)  # its values are the caller's arrays
        if build is not self._latest:
            self.variants.pop(key, None)
        self.variants[key] = self._latest = build
        for stale in list(self.variants)[:-_MAX_VARIANTS]:
            self.variants.pop(stale, None)
        return build

    def _trace_in_run(self, reason: str) -> Trace:
        def warn() -> None:
            if not self._has_built_in_run and not self.specialises:
                self._has_built_in_run = True
                message = f"tileweld is compiling inside a run, which takes a while: {reason}"
                message += ". The logger 'tileweld' tells of every build"
                warnings.warn(message, RuntimeWarning, stacklevel=1)

        return Trace(self._on_stage, reason, warn)

    def obtain(self, variant: Variant, trace: Trace, source: Source | None = None) -> Executable | Deferral:
        request = Request(source := source or self.source, variant, Cache(), trace, self.weights)
        try:
            with trace.span(BUILD):
                if isinstance(source, FileSource):
                    build = source.obtain(self.backend, self.options, request)
                else:
                    build = self.backend.build(request)
        except genuine(MemoryError) as error:
            raise TileweldError(f"not enough memory to compile the model: {error}") from error
        if not isinstance(build, Deferral) and (new := [op for op in build.foreign if op not in self._warned]):
            self._warned.update(new)
            warn_of_fallback(new)
        return build


def warn_of_fallback(ops: Sequence[str]) -> None:
    if ops:
        shown = ", ".join(ops[:_OPS_NAMED]) + (f" and {len(ops) - _OPS_NAMED} more" if ops[_OPS_NAMED:] else "")
        message = f"tileweld has no kernel for {shown}, and runs that on onnx.reference, which is slow"
        warnings.warn(f"{message}; strict=True says why", stacklevel=5)


def _kept(build: Executable | Deferral) -> list[str]:
    """The inputs whose values lie in buffers."""
    return [name for name, _ in state.buffers_in(info.name for info in build.inputs).values()]


def _declared(build: Executable | Deferral) -> tuple[TensorInfo, ...]:
    return state.as_declared(build.inputs, _kept(build))


def _direct_call(build: Executable | Deferral) -> Callable[[object], Outcome]:
    """Its `call`, if that takes the user's own arrays and needs nothing of Python before it ends."""
    if isinstance(build, Deferral) or not build.checks_feeds or build.foreign:
        return _decline
    return (labelling(build.call, build.ports) or _decline) if build.ports else build.call


def _decline(feeds: object) -> None:
    """Stands for the call of a build that cannot be called directly."""


def _may_need_variants(build: Executable | Deferral) -> bool:
    return isinstance(build, Deferral) or build.guesses or bool(build.ports and build.ports.defaults)


def _has_fixed(build: Executable, variant: Variant) -> bool:
    return all(build.inputs[index].shape[axis] == size for (index, axis), size in variant.fixed.items())
