"""`Stream`, which runs a model again and again and keeps its state between the runs."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .dispatch import Dispatcher
from .errors import TileweldError
from .ir.program import TensorInfo
from .ir.state import buffers_in, unbuffered
from .targets.feeds import names_text, prepare_one, unknown_name


class Stream:
    """What `Model.stream` returns. Streams of one model share nothing but its weights, and may run side by side."""

    def __init__(self, dispatcher: Dispatcher, feeds: Mapping[str, ArrayLike] | None = None) -> None:
        self._dispatcher, self._pairs, self._lock = dispatcher, dispatcher.options.state, threading.Lock()
        if not self._pairs:
            raise TileweldError("the model has no state; declare it as in compile(path, state={'h_in': 'h_out'})")
        if not isinstance(feeds := {} if feeds is None else feeds, Mapping):
            raise TileweldError(f"stream takes a dict of arrays by input name, not a {type(feeds).__name__}")
        self._infos = {info.name: info for info in dispatcher.inputs if info.name in self._pairs}
        for name in feeds.keys() - self._infos.keys():
            raise TileweldError(unknown_name(name, list(self._infos), "state input"))
        names = [info.name for info in dispatcher.outputs]
        self._sources = {name: names.index(output) for name, output in self._pairs.items()}
        self._returned = [position for position in range(len(names)) if position not in self._sources.values()]
        self._state = {name: np.array(prepare_one(value, self._infos[name])) for name, value in feeds.items()}
        self._buffers: dict[str, NDArray[Any]] = {}  # those among the state
        self._device: Any = getattr(dispatcher.backend, "device", None)  # gives one that has memory of its own

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The inputs that `run` takes: all but the state."""
        return tuple(info for info in self._dispatcher.inputs if info.name not in self._pairs)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The outputs that `run` returns, in order: all but the state."""
        return tuple(self._dispatcher.outputs[position] for position in self._returned)

    @property
    def state(self) -> dict[str, NDArray[Any]]:
        """A copy of the state, by input name. `model.stream(stream.state)` goes on from here."""
        with self._lock:
            return {name: np.array(self._on_host(value)) for name, value in unbuffered(self._state).items()}

    def run(self, feeds: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        """Computes `outputs` from `inputs`, and moves the state on. A run that fails leaves the state as it was."""
        if not isinstance(feeds, Mapping):
            raise TileweldError(f"run takes a dict of arrays by input name, not a {type(feeds).__name__}")
        if not self._pairs.keys().isdisjoint(feeds):
            fed = names_text([name for name in feeds if name in self._pairs])
            raise TileweldError(f"the stream keeps {fed} itself; to start from other values, give them to `stream`")
        with self._lock:
            state = self._state if len(self._state) >= len(self._pairs) else self._zeros(feeds) | self._state
            outputs, buffers = self._dispatcher.run_directly(given := {**feeds, **state}), self._buffers
            if type(outputs) is not list:
                if self._device:  # results stay there if any feed is there
                    given |= {name: self._device().upload(x) for name, x in state.items() if isinstance(x, np.ndarray)}
                outputs, _, arrays = self._dispatcher.run_on_buffers(given)
                if self._device and all(isinstance(arrays[name], np.ndarray) for name in feeds):
                    outputs = [self._on_host(x) if n in self._returned else x for n, x in enumerate(outputs)]
                buffers = {name: arrays[name] for name in buffers_in(arrays)}
            state = buffers | {name: outputs[position] for name, position in self._sources.items()}
            self._state, self._buffers = state, buffers
        return [outputs[position] for position in self._returned]

    def _on_host(self, value: Any) -> Any:
        return value if isinstance(value, np.ndarray) else self._device().download(value)

    def _zeros(self, feeds: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """An axis that grows starts empty. Any other free one has its namesake's size, or else the batch's."""
        dispatcher, given = self._dispatcher, {**feeds, **self._state}
        fed = [(x, prepare_one(given[x.name], x).shape) for x in dispatcher.inputs if x.name in given and x.shape]
        sizes = {label: size for info, shape in fed for label, size in zip(info.shape, shape, strict=True)}
        batch = next((shape[0] for info, shape in fed if info.name in feeds and isinstance(info.shape[0], str)), 1)
        declared = [port.info for port in ports.outputs] if (ports := dispatcher.first.ports) else dispatcher.outputs

        def size(name: str, axis: int, label: int | str) -> int:
            if isinstance(label, int) or label in sizes:
                return label if isinstance(label, int) else sizes[label]
            after, said = (each[self._sources[name]].shape[axis:][:1] for each in (dispatcher.outputs, declared))
            is_named, is_used = label != f"{name}_{axis}", label in re.findall(r"[^\s()*+,/-]+", str(*after))
            grows = (label,) not in (after, said) and (is_named or is_used)
            return 0 if grows else sizes.get(after[0], batch) if after else batch

        return {
            name: np.zeros([size(name, axis, label) for axis, label in enumerate(info.shape)], info.dtype)
            for name, info in self._infos.items()
        }
