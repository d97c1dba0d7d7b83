"""A GPU's backend. It plans and prints with neither Triton nor PyTorch, which only a run and an export import."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ...errors import TileweldError
from ...ir.graph import Graph
from ...ir.ops import Array
from ...ir.plan import Plan
from ...ir.program import Deferral, Fault, Kernel, TensorInfo
from ...ir.signature import inputs_of, outputs_of
from ...ir.trace import Trace
from ...options import Options
from ...schedule.pipeline import plan_graph
from ..backend import Request
from ..host import PlannedAtLoad
from ..report import Export, NamedPlan, Observer, Query, Report
from .facts import GPUS, Gpu
from .program import GpuProgram

if TYPE_CHECKING:
    from .device import Device
    from .running import Runner, Watcher

_NAMES = ", ".join(f"'{gpu}'" for gpu in GPUS.values())
_NO_GPU = (
    "PyTorch finds no NVIDIA GPU here. Install its driver and a build of PyTorch for CUDA; or name the GPU, as in "
    "target='cuda:sm_90', to compile with none, and set TRITON_INTERPRET=1 to run with none"
)


def _is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on")


@cache
def _cuda(number: int) -> tuple[Device, Gpu]:
    import torch

    from .device import Cuda

    found = torch.cuda.get_device_properties(number)
    if (capability := 10 * found.major + found.minor) < min(GPUS):
        raise TileweldError(f"the {found.name} is sm_{capability}, and tileweld needs sm_{min(GPUS)} or later")
    like = GPUS.get(capability, GPUS[max(GPUS)])
    gpu = Gpu(capability, found.multi_processor_count, found.shared_memory_per_block_optin, like.half_rate)
    return Cuda(torch.device("cuda", number), gpu), gpu


def _at_hand(number: int | None) -> tuple[Device, Gpu]:
    if _is_interpreted():
        from .interpreter import Interpreter

        return Interpreter(), GPUS[max(GPUS)]
    import torch

    if not torch.cuda.is_available():
        raise TileweldError(_NO_GPU)
    if number is not None and number >= (count := torch.cuda.device_count()):
        raise TileweldError(f"there is no GPU numbered {number}; PyTorch finds {count}")
    return _cuda(torch.cuda.current_device() if number is None else number)


class GpuBackend(PlannedAtLoad):
    def __init__(self, options: Options) -> None:
        self.name, self.options = str(options.target), replace(options, strict=True)  # it has no fallback
        named = re.fullmatch(r"cuda(?::([0-9]{1,4})|:sm_([0-9]{1,4}))?", self.name)
        if not named or (named[2] and int(named[2]) not in GPUS):
            raise TileweldError(f"there is no target {self.name!r}; use 'cuda', 'cuda:0', or one of {_NAMES}")
        if missing := [name for name in ("triton", "torch") if not find_spec(name)]:
            raise TileweldError(f"the target {self.name} needs {' and '.join(missing)}: pip install 'tileweld[gpu]'")
        if options.tiling_algorithm is not None:
            raise TileweldError("tiling_algorithm chooses among an Ascend chip's solvers, and a GPU has only one")
        if options.precision not in ("exact", "bf16"):
            raise TileweldError(f"precision {options.precision!r} is not for a GPU; use 'exact' or 'bf16'")
        self.isas_to_save(options.isa, ())
        self.is_simulated = _is_interpreted()
        self._device: Device | None = None  # a GPU that is named needs none until it runs
        if named[2]:
            self.gpu = GPUS[int(named[2])]
        else:
            self._device, self.gpu = _at_hand(int(named[1]) if named[1] else None)

    def device(self) -> Device:
        if self._device is None:
            device, gpu = _at_hand(None)
            if gpu.capability != self.gpu.capability and not _is_interpreted():
                raise TileweldError(f"the model is compiled for {self.gpu}, and this GPU is {gpu}; use target='cuda'")
            self._device = device
        return self._device

    def program(self, graph: Graph, fuse: bool, trace: Trace) -> GpuProgram:
        graph = replace(graph, tilings=())  # they were chosen for another machine's buffer
        return GpuProgram(plan_graph(graph, self.gpu.target(self.options.precision), fuse=fuse, trace=trace), self.gpu)

    def build(self, request: Request) -> GpuExecutable | Deferral:
        request.trace.announce(request.source, self.name)
        graph = request.source.graph(self.options, request.variant, request.trace)
        if isinstance(graph, Deferral):
            return graph
        executable = GpuExecutable(self, self.program(graph, self.options.fuse, request.trace), request)
        if self._device:
            with request.trace.stage("Triton"):
                executable.runner  # noqa: B018
        return executable

    def export(self, job: Export) -> list[str]:
        from .export import export

        return export(job, self.build)

    def saved_keywords(self) -> dict[str, Any]:
        return {"chip": self.name, "tiling_algorithm": None}


class GpuExecutable:
    foreign: tuple[str, ...] = ()
    checks_feeds = False

    def __init__(self, backend: GpuBackend, program: GpuProgram, request: Request) -> None:
        self.backend, self.program, self.seconds, self._cache = backend, program, request.trace.seconds, request.cache
        graph = program.plan.graph
        self.inputs, self.outputs, self.ports = inputs_of(graph), outputs_of(graph), graph.ports
        self.guesses = program.plan.guesses
        self.watcher: Watcher | None = None  # for the tools

    @cached_property
    def runner(self) -> Runner:
        device = self.backend.device()
        from .running import Runner

        return Runner(self.program, device, self._cache)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return self.program.kernels

    def take(self, feed: object, info: TensorInfo) -> Any:
        return self.runner.take(feed, info)

    def call(self, feeds: Mapping[str, Any]) -> Any:
        return self.runner.call([feeds[info.name] for info in self.inputs], self.watcher)

    def fault(self, code: Fault, left: int) -> Fault:
        return code

    def describe(self, query: Query) -> Report:
        from .describe import describe

        return describe(self, query)

    def replan(self, graph: Graph, options: Options) -> NamedPlan | None:
        again = self.backend.program(graph, options.fuse, Trace())
        named = NamedPlan(again.plan, [step.name for step in again], str(self.program.gpu))
        return named if again.kernels == self.kernels else None

    def observe(self, plan: Plan, run: Callable[[], list[Array]], observer: Observer) -> list[Array]:
        from .describe import observe

        return observe(self, run, observer)
