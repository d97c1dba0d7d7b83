"""Runs a model as users do, and copies what its kernels leave in memory."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...dispatch import Dispatcher
from ...errors import CompilerBug, TileweldError
from ...ir.graph import Foreign, Graph, Routine
from ...ir.nests import Invocation
from ...ir.ops import Array
from ...ir.plan import Plan, Step
from ...ir.program import Deferral
from ...ir.sizes import Size, evaluate, symbols
from ...ir.trace import Trace
from ...ir.values import Buffer
from ...ir.variants import Variant
from ...options import Options
from ...schedule.pipeline import plan_graph
from ...store.saved import SavedSource
from ...store.sources import FileSource, ModelSource
from ...targets.ascend.backend import compile_for_chip
from ...targets.ascend.simulator.host import Simulator
from ...targets.backend import Executable
from ...targets.cpu.facts import cpu_target
from ...targets.cpu.kernels import Signature
from ...targets.cpu.program import assemble
from ...targets.cpu.runtime.build import Build
from ...targets.cpu.runtime.solutions import Finished, Wrote, hooked
from .pieces import OnnxFile

if TYPE_CHECKING:
    from ...targets.ascend.program import NamedStep
    from ...targets.ascend.simulator.global_memory import Stored


@dataclass
class Watched:
    """One run. The steps are those of the main graph, where a branch or a loop is one, whatever runs inside it."""

    imported: Graph  # before any pass
    plan: Plan
    names: list[str]  # of the steps
    machine: str
    outputs: dict[str, Any] = field(default_factory=dict)
    memory: dict[Buffer, Array] = field(default_factory=dict)  # flat, and as the last writer left it
    sizes: dict[str, int] = field(default_factory=dict)  # by each symbol's key

    def __post_init__(self) -> None:
        self.writers: dict[Buffer, list[int]] = {}
        for number, step in enumerate(self.plan.steps):
            for buffer in step.writes:
                self.writers.setdefault(buffer, []).append(number)

    def knows(self, *sizes: Size) -> bool:
        return all(symbol.key in self.sizes for size in sizes for symbol in symbols(size))

    def size(self, size: Size) -> int:
        return evaluate(size, lambda symbol: self.sizes[symbol.key])

    def is_new(self, buffer: Buffer, step: int) -> bool:
        """Whether it is whole once the step has run, and has not been copied yet."""
        return buffer in self.writers and self.writers[buffer][-1] <= step and buffer not in self.memory


class WatchedModel(Dispatcher):
    """It runs the builds that any other model would, from the same cache."""

    def __init__(
        self,
        file: OnnxFile,
        options: Options,
        on_stage: Callable[[str], None] | None = None,
        source: FileSource | None = None,
    ) -> None:
        """`source` is a .twm file that was saved from this one, and whose own code is to run."""
        self.file = file
        self._made_for: dict[int, Variant] = {}
        super().__init__(source or ModelSource(file.path), options, on_stage)

    def obtain(self, variant: Variant, *others: Any) -> Executable | Deferral:
        build = super().obtain(variant, *others)
        self._made_for[id(build)] = variant
        return build

    def watch(self, feeds: Mapping[str, Any]) -> Watched:
        """A build keeps no plan, so the passes run again, this time carrying the names of the model's tensors."""
        build = self.run_with(feeds)[1]
        assert isinstance(self.source, FileSource)
        graph = self.source.graph(self.backend.options, self._made_for[id(build)], Trace(), named=True)
        assert isinstance(graph, Graph)
        if isinstance(build, Simulator):
            watched, outputs = self._on_chip(build, graph, feeds)
        else:
            watched, outputs = self._on_cpu(cast(Build, build), graph, feeds)
        watched.outputs = dict(zip((info.name for info in self.outputs), outputs, strict=True))
        for parameter in graph.parameters:
            if isinstance(array := feeds.get(parameter.name), np.ndarray):
                pairs = zip(parameter.dims, array.shape, strict=False)
                watched.sizes |= {size.key: value for size, value in pairs if not isinstance(size, int)}
        return watched

    def _require_same(self, same: bool) -> None:
        if not same and isinstance(self.source, SavedSource):
            raise TileweldError(
                "the file's kernels are not those that this release makes, so check cannot look inside them; "
                "save it again with `tileweld compile`"
            )
        if not same:
            raise CompilerBug("a second compile of the model gives other kernels than its build has")

    def _on_chip(self, simulator: Simulator, graph: Graph, feeds: Mapping[str, Any]) -> tuple[Watched, list[Any]]:
        options, real = self.options, simulator.program
        program = compile_for_chip(
            graph, real.chip, fuse=options.fuse, precision=options.precision, settings=real.tiler.settings
        )
        self._require_same(program.kernels == real.kernels)
        names = [step.name for step in program.steps[program.plan]]
        watched = Watched(graph, program.plan, names, f"the simulator of {real.chip.name}")
        numbers = {step: number for number, step in enumerate(real.steps[real.plan])}

        def watcher(step: NamedStep, memory: Mapping[Buffer, Stored], sizes: Mapping[str, int]) -> None:
            if step in numbers:
                watched.sizes |= sizes
                for buffer in step.step.writes:
                    if watched.is_new(buffer, numbers[step]) and buffer in memory:
                        watched.memory[buffer] = memory[buffer].array.copy()

        simulator.watcher = watcher
        try:
            return watched, self.run(feeds)
        finally:
            simulator.watcher = None

    def _on_cpu(self, build: Build, graph: Graph, feeds: Mapping[str, Any]) -> tuple[Watched, list[Any]]:
        plan = plan_graph(graph, cpu_target(build.isa), fuse=self.options.fuse, trace=Trace())
        self._require_same(assemble(plan, build.isa).kernels == build.kernels)
        steps = [number for number, step in enumerate(plan.steps) if _is_kernel(step)]  # the main graph's come first
        own = {step: kernel.name for step, kernel in zip(steps, build.kernels, strict=False)}
        names = [own.get(number) or _control_name(number, step) for number, step in enumerate(plan.steps)]
        watched = Watched(graph, plan, names, build.isa.name)
        sizes: list[int] = []
        addresses: list[int] = []
        errors: list[BaseException] = []

        def wrote(values: Any, size_count: int, pointers: Any, buffer_count: int) -> None:
            sizes[:], addresses[:] = values[:size_count], pointers[:buffer_count]

        def finished(kernel: int) -> None:
            try:
                if 0 <= kernel < len(steps) and not isinstance(step := plan.steps[steps[kernel]], Invocation):
                    _copy(watched, steps[kernel], Signature.of(step), sizes, addresses)
            except BaseException as error:  # ctypes would drop it, even if it is Ctrl-C
                errors.append(error)

        with hooked(build) as hooks:
            hooks.wrote, hooks.finished = Wrote(wrote), Finished(finished)
            try:
                outputs = self.run(feeds)
            finally:
                hooks.wrote, hooks.finished = Wrote(), Finished()
        if errors:
            raise errors[0]
        return watched, outputs


def _copy(watched: Watched, step: int, signature: Signature, sizes: list[int], addresses: list[int]) -> None:
    """Only fused kernels show their arguments, so the results of other steps are seen when one of those reads them."""
    watched.sizes |= {symbol.key: size for symbol, size in zip(signature.sizes, sizes, strict=True)}
    for buffer, address in zip(signature.buffers, addresses, strict=True):
        if watched.is_new(buffer, step) and watched.knows(buffer.size) and (count := watched.size(buffer.size)) > 0:
            array = watched.memory[buffer] = np.empty(count, buffer.dtype.numpy)
            ctypes.memmove(array.ctypes.data, address, array.nbytes)


def _is_kernel(step: Step) -> bool:
    return not isinstance(step, Invocation) or isinstance(step.node, Routine | Foreign)


def _control_name(number: int, step: Step) -> str:
    assert isinstance(step, Invocation)
    return f"k{number}_{type(step.node).__name__.lower()}"
