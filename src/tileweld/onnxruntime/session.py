"""`InferenceSession`: a compiled model behind ONNX Runtime's methods."""

from __future__ import annotations

import copy
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..dispatch import Dispatcher
from ..errors import TileweldError, UnsupportedError, genuine, suppress
from ..ir.trace import Trace
from ..options import CPU, Options
from ..store.saved import SavedSource, is_saved, source_of
from ..store.sources import FileSource, ModelSource
from ..system.machine import usable_cores
from ..targets.backend import backend_for
from ..targets.feeds import names_text, unknown_name
from .arguments import ModelMetadata, NodeArg, adapted, input_arg, is_scalar, output_arg, overrides
from .binding import IOBinding
from .errors import BadModel, BadType, BadValue, Fail, FailedRun, InvalidArgument, NoSuchFile, translated
from .options import DATA_FOLDER, PRECISION, RunOptions, SessionOptions, entry_of, precision_of
from .profile import Profile
from .staging import changes_weights, staged, write_optimised
from .values import OrtValue, unwrapped

PROVIDER, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_ON_CPU = f"tileweld runs the model on the CPU, and not on {_CUDA}: {{}}"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
Feeds = Mapping[str, Any]


class InferenceSession:
    """ONNX Runtime's class of that name, which compiles its model with tileweld. It can be pickled."""

    _target: str
    _profile: Profile | None = None  # while it records
    _unstaged: Path | bytes | None = None  # the model as it was given, if options have changed it

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: object,
    ) -> None:
        try:
            source = source_of(path_or_bytes)
        except genuine(TileweldError) as error:
            if is_saved(path_or_bytes):
                raise translated(error, BadModel if os.path.exists(path_or_bytes) else NoSuchFile) from error.__cause__
            raise BadType(f"a session takes a path or a model's bytes, not a {type(path_or_bytes).__name__}") from None
        # Libraries read this attribute of ONNX Runtime's sessions.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        self.set_providers(providers, provider_options)
        profile = Profile(self._sess_options.profile_file_prefix) if self._sess_options.enable_profiling else None
        if profile:
            self._profile, self._end_profile = profile, weakref.finalize(self, profile.end)
        self._stage(source, writes=bool(self._sess_options.optimized_model_filepath))
        if profile:
            profile.add("Session", "session_initialization", None, time.perf_counter())

    def _stage(self, source: FileSource, writes: bool = False) -> None:
        """Opens the model as the options make it."""
        options = self._sess_options
        if not isinstance(source, ModelSource):
            if writes or changes_weights(options):
                raise BadModel("these options need an ONNX model, and a saved one is compiled already")
            return self._open(source)
        try:
            with staged(source.content, options) as path:
                if writes:
                    write_optimised(path or source.content, options)
                self._open(ModelSource(path) if path else source)
                if path:
                    self._unstaged = source.content
                    self._source.hold()
        except genuine(TileweldError) as error:
            absent = self._model_path is not None and not os.path.exists(self._model_path)
            raise translated(error, NoSuchFile if absent else BadModel) from error.__cause__

    def _open(self, source: FileSource) -> None:
        self._source = source
        try:
            self._declared = self._interface()
            self._shapes, self._named_sizes = overrides(self._declared["inputs"], self._sess_options)
            threads = min(max(self._sess_options.intra_op_num_threads, 0), usable_cores())
            given = Options.checked(
                target=self._target,
                threads=threads or None,
                shapes=self._shapes,
                precision=precision_of(self._sess_options),
            )
            self._options = self._source.settled(given)
            unranked = (x["name"] for x in self._declared["inputs"] if x["shape"] is None)
            self._unranked = [name for name in unranked if name not in self._options.shapes]
            self._model = None if self._unranked else Dispatcher(self._source, self._options)
            self._scalars = [x["name"] for x in self._declared["inputs"] if is_scalar(x)]
            if self._unranked or self._scalars:
                self._source.hold()
        except genuine(TileweldError) as error:
            if isinstance(error, UnsupportedError) and self._target != CPU:
                warnings.warn(_ON_CPU.format(error), stacklevel=4)
                self._target = CPU
                return self._open(source)
            absent = self._model_path is not None and not os.path.exists(self._model_path)
            raise translated(error, NoSuchFile if absent else BadModel) from error.__cause__
        self._by_shapes: dict[object, Dispatcher] = {}  # where inputs declare no shape, or are scalars
        self._direct = (
            None if self._profile else self._model
        )  # None once feeds have needed adapting, since the next ones will too
        self._in_place: dict[object, tuple[Dispatcher, set[str]] | None] = {}  # with the outputs that it so writes
        self._output_names = [x["name"] for x in self._declared["outputs"]]
        self._positions = {name: position for position, name in enumerate(self._output_names)}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them if there are no names."""
        if run_options is not None and run_options.terminate:
            raise Fail("the run did not start, since its options have `terminate` set")
        picked = self._pick(output_names) if output_names and output_names != self._output_names else None
        try:
            outputs = model.run(input_feed) if (model := self._direct) else None
        except genuine(TileweldError) as error:
            outputs = self._run_adapted(input_feed, error)
        if outputs is None:
            outputs = self._run_adapted(input_feed, None)
        return outputs if picked is None else [outputs[position] for position in picked]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: unwrapped(value) for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, self.run(output_names, feeds, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which then calls back with the outputs, the user's data, and any error's text."""

        def work(feeds: Feeds) -> None:
            try:
                outputs, problem = self.run(output_names, feeds, run_options), ""
            except TileweldError as error:
                outputs, problem = [], str(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=work, args=(dict(input_feed),), name="tileweld-run").start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def _run_in_place(self, pairs: dict[str, str], feeds: Feeds, options: RunOptions | None) -> dict[str, Any] | None:
        """The outputs that it has not written over their inputs. None if `run` has to serve, or to word an error."""
        if not self._model or self._profile or (options is not None and options.terminate):
            return None
        if (key := tuple(sorted(pairs.items()))) not in self._in_place:
            model = None
            # No other op has a place for its new rows in a past of the present's size.
            if any(op.startswith("GroupQueryAttention") for kernel in self._model.kernels for op in kernel.ops):
                with suppress(TileweldError):
                    lending = replace(self._options, state=dict(key), lends_state=True)
                    model = Dispatcher(self._source, lending, reason="a past and its present share their memory")
            self._in_place[key] = (model, {pairs[x.name] for x in model.inputs if x.updated}) if model else None
        with suppress(TileweldError):
            if found := self._in_place[key]:
                outputs = zip(self._output_names, found[0].run(feeds), strict=True)
                return {name: output for name, output in outputs if name not in found[1]}
        return None

    def get_inputs(self) -> list[NodeArg]:
        return [input_arg(declared, self._shapes) for declared in self._declared["inputs"]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [input_arg(declared, {}) for declared in self._declared["overridable"]]

    def get_outputs(self) -> list[NodeArg]:
        compiled = {info.name: info for info in self._model.outputs} if self._model else {}
        return [output_arg(x, compiled.get(x["name"]), self._named_sizes) for x in self._declared["outputs"]]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**copy.deepcopy(self._declared["metadata"]))

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [PROVIDER] if self._target == CPU else [_CUDA, PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        """It runs on a GPU if CUDA comes before the CPU. A missing provider gives a warning, as in ONNX Runtime."""
        targets: list[str] = []
        for number, provider in enumerate([providers] if isinstance(providers, str) else providers or ()):
            name = provider[0] if isinstance(provider, tuple | list) and provider else provider
            if not isinstance(name, str):
                raise BadValue(f"a provider is a name or a pair (name, options), not {provider!r}")
            if name == PROVIDER:
                targets.append(CPU)
            elif name != _CUDA:
                warnings.warn(f"tileweld has no provider {name!r}, and runs the model without it", stacklevel=3)
            elif not targets:
                settings = [*(() if provider is name else provider[1:]), *(provider_options or ())[number:], {}][0]
                if not isinstance(settings, Mapping):
                    raise BadValue(f"a provider's options are a dict, not {settings!r}")
                target = f"cuda:{settings.get('device_id', 0)}"
                try:
                    targets.append(backend_for(Options.checked(target=target)).name)
                except genuine(TileweldError) as error:
                    warnings.warn(_ON_CPU.format(error), stacklevel=3)
        old, self._target = getattr(self, "_target", None), [*targets, CPU][0]
        if old not in (None, self._target):
            self._open(self._source)

    def disable_fallback(self) -> None:
        """There is no second provider to fall back on."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Writes the profile, and gives the name of its file, if it was recording one."""
        profile, self._profile, self._direct = self._profile, None, self._model
        return (profile and self._end_profile()) or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def __getstate__(self) -> dict[str, Any]:
        """What it takes to open the session again, with no internal class in it."""
        options = self._sess_options
        if not isinstance(options, SessionOptions):  # the real ONNX Runtime's cannot be pickled
            options = SessionOptions(intra_op_num_threads=options.intra_op_num_threads)
            options.add_session_config_entry(PRECISION, str(self._options.precision))
            if folder := entry_of(self._sess_options, DATA_FOLDER):
                options.add_session_config_entry(DATA_FOLDER, folder)
        content, identity = self._unstaged or self._source.portable(), self._source.recall()
        state = {"model": content, "identity": identity, "path": self._model_path, "options": options}
        return state if self._target == CPU else state | {"target": self._target}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self._model_path, self._sess_options, content = state["path"], state["options"], state["model"]
        self._target = state.get("target", CPU)
        self._stage(SavedSource(content) if isinstance(content, np.ndarray) else ModelSource(content))
        if isinstance(content, os.PathLike) and state["identity"] != self._source.recall():
            raise BadModel(f"{content} has changed since the session was pickled; open it again")

    def _interface(self) -> Mapping[str, Any]:
        if self._source.recall() is None:
            self._source.identify(Trace())
        if self._source.interface is None:
            raise BadModel("a session takes an ONNX model; pass other graphs to tileweld.compile")
        return self._source.interface

    def _pick(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise BadType(f"run takes a list of output names, such as [{names!r}]")
        try:
            return [self._positions[name] for name in names]
        except genuine(KeyError) as error:
            raise InvalidArgument(unknown_name(error.args[0], self._output_names, "output")) from None

    def _run_adapted(self, given: object, failure: TileweldError | None) -> list[Any]:
        """`failure` is what running on the feeds as they are has raised."""
        if not isinstance(given, Mapping):
            raise BadType(f"run takes a dict of arrays by input name, not a {type(given).__name__}") from None
        inputs = self._declared["inputs"]
        feeds = adapted(given, inputs + self._declared["overridable"])
        if missing := [x["name"] for x in inputs if x["name"] not in feeds]:
            raise BadValue(f"no value was given for {names_text(missing)}, which the model needs") from None
        try:
            model = self._model_for(feeds)
            if failure and feeds is given and model is self._model:
                raise failure
            profile = self._profile
            outputs = profile.run(model, feeds, self.get_providers()[0]) if profile else model.run(feeds)
        except genuine(TileweldError) as error:
            raise translated(error, FailedRun) from error.__cause__
        self._direct = None
        return outputs

    def _model_for(self, feeds: Feeds) -> Dispatcher:
        """As in ONNX Runtime, an input that is declared a scalar may have any shape, and keeps it."""
        names = self._unranked + self._scalars
        try:
            fed = {name: np.shape(feeds[name]) for name in names}
        except genuine(ValueError) as error:
            raise InvalidArgument(f"an input cannot be read as an array: {error}") from None
        if self._model and not any(fed.values()):
            return self._model
        # Ops that want a scalar take one element only if they know that it is one.
        shapes = {name: tuple(1 if n == 1 and name in self._scalars else None for n in fed[name]) for name in names}
        if (key := tuple(shapes.values())) not in self._by_shapes:
            options = replace(self._options, shapes={**self._options.shapes, **shapes})
            self._by_shapes[key] = Dispatcher(self._source, options, reason=f"the ranks of {names_text(names)} are new")
        return self._by_shapes[key]
