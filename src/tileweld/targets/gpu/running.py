"""One call of a model: puts its feeds on the device, walks its plan, and brings the results back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch

from ...errors import TileweldError, genuine
from ...ir.graph import Routine
from ...ir.nests import Invocation
from ...ir.ops import Array
from ...ir.plan import Plan
from ...ir.program import TensorInfo
from ...ir.values import Buffer, Role
from ..backend import BuildCache
from ..expressions import Values, evaluator, value
from ..feeds import check_shape, prepare_one
from ..host import Failed, Failure, Host
from .device import TORCH_TYPES, Device
from .on_host import HostRoutine
from .program import GpuProgram, NamedStep
from .stretches import Stretch

# Is shown each step as it ends, with the sizes and the tensors that have memory of their own.
Watcher = Callable[[NamedStep, Values, Mapping[Buffer, torch.Tensor]], None]

_DLPACK_CUDA = 2


class Runner:
    """A program on a device. Calls share only its constants, so any number may run at once."""

    def __init__(self, program: GpuProgram, device: Device, builds: BuildCache) -> None:
        self.program, self.device = program, device
        device.prepare([code for named in program for code in program.codes(named)])
        self.constants = {plan: self._constants(plan) for plan in program.steps}
        self.parts = cache(lambda plan, apart: [list(x) for x in _parts(self, plan, apart)])
        routines = (x.step.node for x in program if isinstance(x.step, Invocation) and not x.is_on_device)
        self.routines = {node: HostRoutine(node, builds) for node in routines if isinstance(node, Routine)}

    def _constants(self, plan: Plan) -> dict[Buffer, torch.Tensor]:
        read = {buffer for step in plan.steps for buffer in step.reads}
        return {x: self.device.upload(make()) for x, make in plan.lowered.constants.items() if x in read}

    def take(self, feed: Any, info: TensorInfo) -> Any:
        """A tensor that is on the device stays there. Anything else becomes a NumPy array."""
        place = self.device.place
        if isinstance(feed, torch.Tensor) and (feed.is_cuda or feed.device == place):
            tensor = feed.detach()
        elif hasattr(feed, "__dlpack_device__") and feed.__dlpack_device__()[0] == _DLPACK_CUDA:
            with self.device.current():  # its producer then makes the current stream wait for it
                tensor = torch.from_dlpack(feed)
        else:
            return prepare_one(feed, info)
        if tensor.device != place:
            raise TileweldError(f"input {info.name!r} is on {tensor.device}, and the model on {place}; move it there")
        if tensor.dtype != TORCH_TYPES[info.dtype]:
            raise TileweldError(f"input {info.name!r} has dtype {tensor.dtype}, but the model takes {info.dtype}")
        check_shape(tensor.shape, info)
        return tensor

    def call(self, feeds: Sequence[Any], watcher: Watcher | None = None) -> list[Any] | Failure:
        """The results stay on the device if any feed is there. A call that fails has updated no feed."""
        device, walk = self.device, _Walk(self, watcher)
        try:
            with device.current():
                sizes = walk.sizes_of(feeds)
                tensors = list(feeds)
                for position in self.program.plan.lowered.inputs.values():
                    tensors[position] = self._dense(feeds[position])
                results = walk.run(self.program.plan, tensors, sizes)
                for position, new in walk.updates:
                    if isinstance(old := feeds[position], np.ndarray):
                        old[...] = device.download(new).reshape(old.shape)
                    else:
                        old.data.copy_(new.view(old.shape))  # its caller tells autograd
                stays = not all(isinstance(x, np.ndarray) for x in feeds)
                return results if stays else list(map(device.download, results))
        except Failed as failed:
            return failed.failure
        except genuine(torch.OutOfMemoryError) as error:
            raise TileweldError(f"not enough memory on {device} at these input sizes: {error}") from None

    def _dense(self, x: Any) -> torch.Tensor:
        """Kernels count on an alignment of 16 bytes."""
        if isinstance(x, np.ndarray):
            return self.device.upload(x)
        if x.device != self.device.place or not x.is_contiguous() or x.is_neg():
            x = x.to(self.device.place).resolve_neg().contiguous()
        return x.clone() if x.data_ptr() % 16 else x


def _parts(runner: Runner, plan: Plan, apart: bool) -> Iterator[Iterator[Stretch | NamedStep]]:
    """For each segment, its stretches and the steps that the host runs. With `apart`, each step is a stretch."""
    program, steps = runner.program, iter(runner.program.steps[plan])
    segments = [list(islice(steps, len(segment.steps))) for segment in plan.segments]
    runs = [
        [list(run) for _, run in groupby(x, lambda named: (named.is_on_device and not apart) or named)]
        for x in segments
    ]
    users: dict[Buffer, set[int]] = defaultdict(set)
    for run in (run for segment in runs for run in segment):
        for buffer in (buffer for named in run for buffer in named.step.reads + named.step.writes):
            users[buffer].add(id(run))
    outside = {x for x, found in users.items() if apart or len(found) > 1 or x.role is not Role.TEMPORARY}
    for segment in runs:
        yield (
            Stretch(program, runner.device, run, runner.constants[plan], outside) if run[0].is_on_device else run[0]
            for run in segment
        )


class _Walk(Host[torch.Tensor]):
    def __init__(self, runner: Runner, watcher: Watcher | None) -> None:
        super().__init__(runner.program.plan.graph)
        self.runner, self.device, self.watcher = runner, runner.device, watcher
        self.updates: list[tuple[int, torch.Tensor]] = []

    def from_numpy(self, array: Array) -> torch.Tensor:
        return self.device.upload(array)

    def stack(self, pieces: list[torch.Tensor]) -> torch.Tensor:
        return torch.stack(pieces)

    def run(self, plan: Plan, arrays: Sequence[torch.Tensor], sizes: Values) -> list[torch.Tensor]:
        lowered, constants = plan.lowered, self.runner.constants[plan]
        memory = {buffer: arrays[position] for buffer, position in lowered.inputs.items()}

        def stored(buffer: Buffer) -> torch.Tensor:
            if buffer not in memory and buffer not in constants:
                memory[buffer] = self.device.empty([max(value(buffer.size, sizes), 0)], buffer.dtype.numpy)
            return memory[buffer] if buffer in memory else constants[buffer]

        for segment, parts in zip(plan.segments, self.runner.parts(plan, bool(self.watcher)), strict=True):
            self.check(segment.guards, sizes)
            for part in parts:
                if isinstance(part, Stretch):
                    part.run(list(map(stored, part.operands)), sizes)
                else:
                    step = part.step
                    assert isinstance(step, Invocation)
                    results = self.invoke(step, plan, list(map(stored, step.operands)), sizes)
                    memory.update(zip(step.results, results, strict=True))
                if self.watcher:
                    self.watcher(part.steps[0] if isinstance(part, Stretch) else part, sizes, memory)
        self.updates += ((position, stored(buffer)) for buffer, position in lowered.updates.items())
        shapes = (evaluator(*node.shape)(sizes) for _, node in plan.graph.results)
        return [stored(buffer).view(shape) for buffer, shape in zip(lowered.outputs, shapes, strict=True)]

    def invoke(self, step: Invocation, plan: Plan, operands: list[torch.Tensor], sizes: Values) -> list[torch.Tensor]:
        if isinstance(node := step.node, Routine):
            results = self.runner.routines[node](list(map(self.device.download, operands)), sizes)
            return list(map(self.device.upload, results))
        shaped = [tensor.view(evaluator(*x.shape)(sizes)) for tensor, x in zip(operands, node.inputs, strict=True)]
        return self.control(node, plan, shaped, sizes)
