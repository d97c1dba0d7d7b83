"""Runs a model as users do, from the same cache, and copies what its kernels leave in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ...dispatch import Dispatcher
from ...inspection import executable_for, replan
from ...ir.ops import Array
from ...ir.values import Buffer
from ...targets.report import KnownSizes


class Capture:
    """One run. The steps are those of the main graph, where a branch or a loop is one, whatever runs inside it."""

    def __init__(self, model: Dispatcher, feeds: Mapping[str, Any]) -> None:
        executable = executable_for(model, feeds)
        self.imported, (self.plan, self.names, self.machine) = replan(model, executable)
        self.memory: dict[Buffer, Array] = {}  # flat, and as the last writer left it
        self.sizes = KnownSizes()
        self.writers: dict[Buffer, list[int]] = {}
        for number, step in enumerate(self.plan.steps):
            for buffer in step.writes:
                self.writers.setdefault(buffer, []).append(number)
        outputs = executable.observe(self.plan, lambda: model.run(feeds), self._copy)
        self.outputs = dict(zip((info.name for info in model.outputs), outputs, strict=True))
        for parameter in self.imported.parameters:
            if isinstance(array := feeds.get(parameter.name), np.ndarray):
                self.sizes.learn(parameter.dims, array.shape)

    def _copy(
        self, step: int, sizes: Mapping[str, int], buffers: Iterable[Buffer], copy: Callable[[Buffer, int], Array]
    ) -> None:
        if step < len(self.plan.steps):
            self.sizes.update(sizes)
            for buffer in buffers:
                is_new = buffer in self.writers and self.writers[buffer][-1] <= step and buffer not in self.memory
                if is_new and self.sizes.knows(buffer.size) and (count := self.sizes.of(buffer.size)):
                    self.memory[buffer] = copy(buffer, count)
