"""A compiled model."""

from __future__ import annotations

import copy
import os
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import ArrayLike, NDArray

from .errors import CompilerBug, Contradiction, TileweldError, UnsupportedError, genuine, suppress
from .ir.program import Fault, Form, Kernel, TensorInfo
from .ir.trace import BUILD, Trace
from .origin import FileOrigin
from .runtime import machine
from .runtime.build import FIRST_FAULT, NO_MEMORY, Build, Deferral, SharedWeights
from .runtime.driver import GraphOrigin, obtain
from .runtime.feeds import check_names, names_text, prepare, prepare_one, shape_text
from .runtime.foreign import running
from .runtime.options import Options
from .runtime.shim import Outcome
from .runtime.toolchain import NoCompiler
from .runtime.variants import Variant, why_it_takes_over
from .saved.origin import SavedOrigin
from .targets.cpu.isa import at_precision, choose

if TYPE_CHECKING:
    from .targets.ascend.simulator.host import Run, Simulator

_OPS_NAMED = 12
_MAX_VARIANTS = 16  # in memory; the others come back from the cache


class Model:
    """What `compile` and `load` return. It runs at any size, from any number of threads, and can be pickled."""

    def __init__(
        self, origin: GraphOrigin, options: Options, on_stage: Callable[[str], None] | None = None, reason: str = ""
    ) -> None:
        """A model that is made inside a run has a reason."""
        options = origin.settled(options) if isinstance(origin, FileOrigin) else options
        self._origin, self._options, self._on_stage = origin, options, on_stage
        if options.chip is None:
            self._isa = at_precision(choose(options.isa), options.precision)
            self._machine = machine.describe(options.threads)
        self._warned: set[str] = set()
        self._has_built_in_run = False
        self._specialises = False  # whether it builds a faster variant where a general build would serve
        self._weights: SharedWeights = weakref.WeakValueDictionary()
        self._first = self._obtain(Variant(), self._trace_in_run(reason) if reason else Trace(on_stage))
        if isinstance(origin, FileOrigin) and _may_need_variants(self._first):
            origin.hold()
        # Least recently used first. Each step on it is atomic, so threads need no lock, which a fork could leave held.
        self._variants: dict[object, Build | Simulator | Deferral] = {}
        self._made: dict[object, Variant] = {}  # every variant that a run has needed, for `save`
        self._latest = self._first
        self._call: Callable[[object], Outcome] = _direct_call(self._first)
        self._plain_names = set() if self._call is _decline else {info.name for info in self._first.inputs}
        self._second_call: Callable[[object], Outcome] = _decline  # of the latest variant that is only about sizes

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The name, dtype and shape of each input. A size is a number, or the name of a symbol."""
        ports = self._first.ports
        return tuple(port.info for port in ports.inputs) if ports and not ports.are_plain else self._first.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The name, dtype and shape of each output, in the order that `run` returns them."""
        ports = self._first.ports
        return tuple(port.info for port in ports.outputs) if ports and not ports.are_plain else self._first.outputs

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The name, source ops and generated code of each fused group.

        A model whose sizes depend on the values of an input has none until it has run.
        """
        build = self._latest if isinstance(self._first, Deferral) else self._first
        return () if isinstance(build, Deferral) else build.kernels

    def run(self, feeds: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        """Computes the outputs from a dict of inputs by name. The arrays are new, and the caller's to keep."""
        outcome = self._call(feeds)
        if type(outcome) is list:
            return outcome
        if outcome is None and self._plain_names and type(feeds) is dict and feeds.keys() == self._plain_names:
            feeds = {info.name: prepare_one(feeds[info.name], info) for info in self._first.inputs}
            if type(outcome := self._call(feeds)) is list:
                return outcome
        outcome = self._second_call(feeds)
        if type(outcome) is list:
            return outcome
        return self._simulate(feeds)[0].report.outputs if self._options.chip else self._run_with_build(feeds)[0]

    def save(self, path: str | os.PathLike[str], *, isa: str | Sequence[str] | None = None) -> None:
        """Writes a .twm file, which `tileweld.load` opens with no compiler. It serves every size.

        Args:
            path: The file to write. It is replaced in one step.
            isa: The instruction sets to hold code for, which need not run here. By default all of this architecture's,
                such as "avx512" and "avx2"; for a loaded model, those that its file has.
        """
        from .saved.writing import save  # a start needs nothing that it imports

        if not isinstance(self._origin, FileOrigin):
            raise UnsupportedError("a model that was traced from Python cannot be saved; export it to ONNX first")
        save(path, self._origin, self._options, list(self._made.values()), isa)

    def __reduce__(self) -> tuple[type[Model], tuple[GraphOrigin, Options]]:
        # A loaded model takes its file along. Other native code stays behind: the other side builds or finds its own.
        return Model, (self._origin, self._options)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {info.dtype}{shape_text(info.shape)}" for info in infos)
            for infos in (self.inputs, self.outputs)
        )
        chip = f" for {self._options.chip.name}" if self._options.chip else ""
        return f"<tileweld.Model ({inputs}) -> ({outputs}){chip}>"

    def _run_with_build(self, feeds: object) -> tuple[list[NDArray[Any]], Build]:
        if chip := self._options.chip:
            raise UnsupportedError(
                f"a model for {chip.name} runs on a simulator, whose times mean nothing; `explain` gives its cycles"
            )
        return cast("tuple[list[NDArray[Any]], Build]", self._run_slowly(feeds))

    def _simulate(self, feeds: object) -> tuple[Run, Simulator]:
        return cast("tuple[Run, Simulator]", self._run_slowly(feeds))

    def _run_slowly(self, feeds: object) -> tuple[list[Any] | Run, Build | Simulator]:
        """The slow path: for defaults that are fed, values that are no plain tensors, and foreign ops."""
        defaults = self._first.ports.defaults if self._first.ports and isinstance(feeds, Mapping) else ()
        variant = Variant(given=tuple(name for name in defaults if name in cast("Mapping[str, object]", feeds)))
        first = self._variant(variant, f"{names_text(variant.given)} has a default") if variant.given else self._first
        with running() as objects:
            if first.ports and any(port.form is not Form.TENSOR for port in first.ports.inputs):
                feeds = objects.feeds(check_names(feeds, [p.info.name for p in first.ports.inputs]), first.ports.inputs)
            outcome, build = self._run_variants(feeds, first, variant)
            if isinstance(outcome, list) and build.ports and not build.ports.are_plain:
                return objects.decode(outcome, build.ports.outputs), build
            return outcome, build

    def _run_variants(
        self, feeds: object, build: Build | Simulator | Deferral, variant: Variant
    ) -> tuple[list[Any] | Run, Build | Simulator]:
        """Converts inputs, finds the variant that they need, and words errors."""
        tried = {variant.key()}
        while True:
            if isinstance(build, Deferral):
                error = reason = f"sizes depend on the values of {names_text(build.needs)}"
                successor: Variant | None = self._for_values(variant, prepare(feeds, build.inputs, build.needs), reason)
            else:
                feeds = arrays = prepare(feeds, build.inputs)
                outcome = build.call(arrays)
                if outcome is None:
                    raise TileweldError("an input changed its shape or dtype during the call")
                if not isinstance(outcome, tuple):
                    # The native call checks sizes, but not values.
                    if build is not self._first and not variant.values and _has_fixed(build, variant):
                        self._second_call = _direct_call(build)
                    return outcome, build
                fault, left, right = outcome
                if isinstance(fault, int):
                    fault = _fault(cast(Build, build).faults, fault, left)
                error = fault.text(left, right)
                reason = why_it_takes_over(fault, error)
                successor = variant.after(fault, left, right, [arrays[info.name].shape for info in build.inputs])
                if successor and self._is_better_served(successor, general := variant.for_any_size(fault)):
                    successor = general
            if successor is None or successor.key() in tried:
                raise TileweldError(error)
            tried.add((variant := successor).key())
            build = self._variant(variant, reason)

    def _is_better_served(self, variant: Variant, general: Variant | None) -> bool:
        """Whether a saved model lacks the variant, and has a general build that needs no compile."""
        if general is None or self._specialises or not isinstance(self._origin, FileOrigin):
            return False
        return self._origin.holds(self._options, general) and not self._origin.holds(self._options, variant)

    def _for_values(self, variant: Variant, values: Mapping[str, NDArray[Any]], reason: str) -> Variant:
        """A shape's first value makes better kernels, and seldom changes. The general build serves any other."""
        pinned, general = replace(variant, values={**variant.values, **values}), variant.generalised()
        if variant.careful or pinned.key() in self._made:
            return pinned
        has_changed = any(values.keys() <= made.values.keys() for made in list(self._made.values()))
        is_held = isinstance(self._origin, FileOrigin) and self._origin.holds(self._options, pinned)
        if (has_changed and not is_held and not self._specialises) or self._is_better_served(pinned, general):
            with suppress(UnsupportedError, Contradiction):
                return pinned if isinstance(self._variant(general, reason), Deferral) else general
        return pinned

    def _variant(self, variant: Variant, reason: str) -> Build | Simulator | Deferral:
        key = variant.key()
        build = self._variants.get(key)
        if build is None:
            try:
                build = self._obtain(variant, self._trace_in_run(reason))
            except NoCompiler as error:
                raise TileweldError(f"these inputs need one more build of the model ({reason}), but {error}") from None
            self._made[key] = copy.deepcopy(variant)  # its values are the caller's arrays
        if build is not self._latest:
            self._variants.pop(key, None)
        self._variants[key] = self._latest = build
        for stale in list(self._variants)[:-_MAX_VARIANTS]:
            self._variants.pop(stale, None)
        return build

    def _trace_in_run(self, reason: str) -> Trace:
        def warn() -> None:
            if not self._has_built_in_run and not self._specialises:
                self._has_built_in_run = True
                message = f"tileweld is compiling inside a run, which takes a while: {reason}"
                message += ". The logger 'tileweld' tells of every build"
                warnings.warn(message, RuntimeWarning, stacklevel=1)

        return Trace(self._on_stage, reason, warn)

    def _obtain(
        self, variant: Variant, trace: Trace, origin: GraphOrigin | None = None
    ) -> Build | Simulator | Deferral:
        origin = origin or self._origin
        try:
            if self._options.chip:
                from .chip_compiler import simulator_for  # a start on the CPU needs none of it

                return simulator_for(origin, self._options, variant, trace)
            with trace.span(BUILD):
                request = self._options, variant, self._isa, self._machine, trace, self._weights
                build = origin.obtain(*request) if isinstance(origin, SavedOrigin) else obtain(origin, *request)
        except genuine(MemoryError) as error:
            raise TileweldError(f"not enough memory to compile the model: {error}") from error
        if isinstance(build, Build) and (new := [op for op in build.foreign if op not in self._warned]):
            self._warned.update(new)
            warn_of_fallback(new)
        return build


def warn_of_fallback(ops: Sequence[str]) -> None:
    if ops:
        shown = ", ".join(ops[:_OPS_NAMED]) + (f" and {len(ops) - _OPS_NAMED} more" if ops[_OPS_NAMED:] else "")
        message = f"tileweld has no kernel for {shown}, and runs that on onnx.reference, which is slow"
        warnings.warn(f"{message}; strict=True says why", stacklevel=5)


def _direct_call(build: Build | Simulator | Deferral) -> Callable[[object], Outcome]:
    """The native call, if it takes and gives the user's own arrays and needs nothing else of Python."""
    direct = isinstance(build, Build) and not build.foreign and (not build.ports or build.ports.are_plain)
    return cast(Build, build).call if direct else _decline


def _decline(feeds: object) -> None:
    """Stands for the native call of a build that there is not."""


def _may_need_variants(build: Build | Simulator | Deferral) -> bool:
    if not isinstance(build, Build):
        return True
    return any(fault.guess for fault in build.faults) or bool(build.ports and build.ports.defaults)


def _has_fixed(build: Build | Simulator, variant: Variant) -> bool:
    return all(build.inputs[index].shape[axis] == size for (index, axis), size in variant.fixed.items())


def _fault(faults: tuple[Fault, ...], status: int, left: int) -> Fault:
    """What the status of a native call stands for."""
    if status == NO_MEMORY:
        amount = f"{left:,} bytes" if 0 < left < 2**63 - 1 else "more bytes than can be counted"
        return Fault(f"not enough memory: at these input sizes the model has to allocate {amount}")
    if not 0 <= status - FIRST_FAULT < len(faults):
        raise CompilerBug(f"a run ended with the unknown status {status}")
    return faults[status - FIRST_FAULT]
