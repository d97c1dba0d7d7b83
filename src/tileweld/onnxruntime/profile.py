"""A session's profile: its runs and their kernels, as the list of trace events that ONNX Runtime writes."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Mapping
from datetime import datetime
from itertools import count
from typing import Any

from ..dispatch import Dispatcher
from ..errors import genuine
from ..targets.backend import Executable, Outcome, Recorded
from .errors import Fail

_MOST_EVENTS = 1_000_000  # as in ONNX Runtime


class Profile:
    def __init__(self, prefix: str) -> None:
        """Its file is made at once, so that a bad prefix shows before any run."""
        self.start_ns, self._start, self._owner = time.time_ns(), time.perf_counter(), os.getpid()
        self._events: list[dict[str, Any]] = []
        stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")[:-3]
        for number in count():
            self._name = f"{prefix}_{stamp}{f'_{number}' if number else ''}.json"
            try:
                self._file = open(self._name, "x", encoding="utf-8")  # noqa: SIM115
                break
            except FileExistsError:
                continue
            except genuine(OSError) as error:
                raise Fail(f"cannot write the profile {self._name}: {error.strerror}") from error

    def add(self, category: str, name: str, start: float | None, end: float, **details: object) -> None:
        """With no start, it began with the profile."""
        start = self._start if start is None else start
        if len(self._events) < _MOST_EVENTS:
            first, last = (round((each - self._start) * 1e6) for each in (start, end))
            place = {"pid": self._owner, "tid": threading.get_native_id(), "dur": last - first, "ts": first}
            self._events.append({"cat": category, **place, "ph": "X", "name": name, "args": details})

    def run(self, model: Dispatcher, feeds: Mapping[str, Any], provider: str) -> list[Any]:
        def invoke(build: Executable, arrays: object) -> Outcome:
            if not isinstance(build, Recorded):
                return build.call(arrays)
            outcome, launches = build.recorded_call(arrays)
            for kernel, began, ended in launches:
                kinds = "+".join(dict.fromkeys(op.partition(" ")[0] for op in kernel.ops)) or "Copy"
                details = {"op_name": kinds, "provider": provider, "ops": ", ".join(kernel.ops)}
                self.add("Node", f"{kernel.name}_kernel_time", began, ended, **details)
            return outcome

        start = time.perf_counter()
        outputs: list[Any] = model.run_with(feeds, invoke)[0]
        self.add("Session", "model_run", start, time.perf_counter())
        return outputs

    def end(self) -> str:
        """Writes the file, and gives its name."""
        if os.getpid() == self._owner:  # a forked child shares the file
            with self._file as file:
                file.write("[\n" + ",\n".join(map(json.dumps, list(self._events))) + "\n]\n")
        return self._name
