"""The host's side of a run: guards, sizes, memory, the solver at each launch, and control flow."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ....errors import TileweldError, genuine
from ....ir.graph import Graph
from ....ir.nests import Invocation
from ....ir.ops import Array
from ....ir.plan import Plan
from ....ir.program import Fault, Kernel, TensorInfo
from ....ir.signature import inputs_of, outputs_of
from ....ir.tiling import ScheduledKernel
from ....ir.values import Buffer, Role
from ....options import Options
from ... import report as reports
from ...expressions import Values, evaluator, value, values_of
from ...host import Failed, Failure, Host
from ..program import ChipProgram, NamedStep
from ..tiling.solution import KernelTiling
from ..tiling.tiler import arguments
from .global_memory import Stored
from .launch import launch
from .refusals import IndexFault, SimulationError
from .report import LaunchReport, Report


@dataclass(frozen=True)
class Ran:
    """A kernel, as it ran."""

    step: NamedStep
    tiling: KernelTiling
    report: LaunchReport


@dataclass(frozen=True)
class Run:
    report: Report
    steps: tuple[Ran, ...]


class Simulator:
    """A program that can be called. Each call has memory of its own, so any number may run at once."""

    foreign: tuple[str, ...] = ()
    checks_feeds = False

    def __init__(self, program: ChipProgram, seconds: dict[str, float]) -> None:
        self.program, self.seconds = program, seconds  # of each stage of the compile
        self.inputs: tuple[TensorInfo, ...] = inputs_of(program.plan.graph)
        self.outputs: tuple[TensorInfo, ...] = outputs_of(program.plan.graph)
        self.ports = program.plan.graph.ports
        self.guesses = program.plan.guesses
        self.constant = cache(lambda plan, buffer: np.ascontiguousarray(plan.lowered.constants[buffer]()))
        # For `check`: it is shown each step of any call as it ends, with its memory and the sizes.
        self.watcher: Callable[[NamedStep, Mapping[Buffer, Stored], Values], None] | None = None
        self.on_run: Callable[[Run], None] = lambda run: None  # and for `describe`, each call that ends well

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return self.program.kernels

    def fault(self, code: Fault, left: int) -> Fault:
        return code

    def describe(self, query: reports.Query) -> reports.Report:
        from ..describe import describe

        return describe(self, query)

    def replan(self, graph: Graph, options: Options) -> reports.NamedPlan | None:
        from ..describe import replan

        return replan(self.program, graph, options)

    def observe(self, plan: Plan, run: Callable[[], list[Array]], observer: reports.Observer) -> list[Array]:
        from ..describe import observe

        return observe(self, run, observer)

    def call(self, feeds: Mapping[str, Array]) -> list[Array] | Failure:
        return ran.report.outputs if isinstance(ran := self.simulate(feeds), Run) else ran

    def simulate(self, feeds: Mapping[str, Array]) -> Run | Failure:
        """The feeds are contiguous, and have the inputs' types, ranks and fixed sizes."""
        plan, host = self.program.plan, _Host(self)
        arrays = [feeds[info.name] for info in self.inputs]
        try:
            sizes = host.sizes_of(arrays)
            with np.errstate(all="ignore"):
                outputs = host.run(plan, arrays, sizes)
        except Failed as failed:
            return failed.failure
        except genuine(MemoryError) as error:
            raise TileweldError(f"not enough memory to simulate the model at these input sizes: {error}") from None
        kernels = tuple(ran.report for ran in host.ran)
        self.on_run(run := Run(Report(self.program.chip, outputs, kernels), tuple(host.ran)))
        return run


class _Host(Host[Array]):
    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator.program.plan.graph)
        self.simulator, self.program = simulator, simulator.program
        self.ran: list[Ran] = []

    def run(self, plan: Plan, arrays: Sequence[Array], sizes: Values) -> list[Array]:
        lowered, steps = plan.lowered, iter(self.program.steps[plan])
        names = {
            buffer: f"output {name!r}" for buffer, (name, _) in zip(lowered.outputs, plan.graph.results, strict=True)
        }
        names |= {buffer: f"input {plan.graph.parameters[at].name!r}" for buffer, at in lowered.inputs.items()}
        memory = {b: Stored(names[b], arrays[at], written=True, fixed=True) for b, at in lowered.inputs.items()}
        for buffer in plan.in_place:  # on a copy, so that a run that fails changes nothing
            position = lowered.updates[buffer]
            memory[buffer] = Stored(buffer.name, arrays[position].copy(), written=True)
            memory |= {b: memory[buffer] for b, at in lowered.inputs.items() if at == position}

        def stored(buffer: Buffer) -> Stored:
            if buffer in lowered.constants and buffer not in memory:
                memory[buffer] = Stored(buffer.name, self.simulator.constant(plan, buffer), written=True, fixed=True)
            elif buffer not in memory:
                memory[buffer] = _allocate(names.get(buffer, buffer.name), buffer, sizes)
            return memory[buffer]

        last_use = {buffer: step for step in plan.steps for buffer in step.reads + step.writes}
        for segment in plan.segments:
            self.check(segment.guards, sizes)
            for named in itertools.islice(steps, len(segment.steps)):
                if isinstance(step := named.step, ScheduledKernel):
                    self.launch(named, step, stored, sizes)
                else:
                    operands = [_read(stored(buffer), named.name) for buffer in step.operands]
                    for buffer, array in zip(step.results, self.invoke(named, step, operands, sizes), strict=True):
                        memory[buffer] = Stored(
                            names.get(buffer, buffer.name), np.array(array, order="C"), written=True
                        )
                if self.simulator.watcher:
                    self.simulator.watcher(named, memory, sizes)
                for buffer in step.reads + step.writes:
                    if buffer.role is Role.TEMPORARY and last_use[buffer] is step:
                        memory.pop(buffer, None)

        def finished(buffer: Buffer) -> Array:
            writers = [named.name for named in self.program.steps[plan] if buffer in named.step.writes]
            return _read(stored(buffer), f"the results of kernel {' and '.join(writers)}")

        shapes = (evaluator(*node.shape)(sizes) for _, node in plan.graph.results)
        results = [finished(buffer).reshape(shape) for buffer, shape in zip(lowered.outputs, shapes, strict=True)]
        for array, position in [(finished(buffer), position) for buffer, position in lowered.updates.items()]:
            arrays[position][...] = array.reshape(arrays[position].shape)
        return results

    def launch(
        self, named: NamedStep, kernel: ScheduledKernel, stored: Callable[[Buffer], Stored], sizes: Values
    ) -> None:
        program = self.program
        for buffer in kernel.writes:  # a size that no memory holds is refused before the solver works on it
            stored(buffer)
        tiling = program.tiler.solve(kernel, {size: sizes[size.key] for size in arguments(kernel)})
        known = sizes | values_of(tiling.sizes.items())
        workspace = {
            buffer: _allocate(f"the workspace {buffer}", buffer, known) for buffer in tiling.schedule.workspace
        }
        try:
            report = launch(
                named.name, tiling, program.functions, program.chip, lambda b: workspace.get(b) or stored(b)
            )
        except IndexFault as fault:
            raise Failed(Failure(Fault(named.plan.lowered.faults[fault.fault]), fault.index, fault.extent)) from None
        self.ran.append(Ran(named, tiling, report))

    def invoke(self, named: NamedStep, step: Invocation, operands: list[Array], sizes: Values) -> list[Array]:
        node = step.node
        operands = [array.reshape(evaluator(*x.shape)(sizes)) for array, x in zip(operands, node.inputs, strict=True)]
        return self.control(node, named.plan, operands, sizes)

    def from_numpy(self, array: Array) -> Array:
        return array

    def stack(self, pieces: list[Array]) -> Array:
        return np.stack(pieces)


def _allocate(name: str, buffer: Buffer, sizes: Values) -> Stored:
    count = max(value(buffer.size, sizes), 0)
    try:
        return Stored(name, np.empty(count, buffer.dtype.numpy), written=not count)
    except genuine(MemoryError, ValueError):
        raise TileweldError(
            f"not enough memory: at these input sizes the model has to allocate {count * buffer.dtype.bytes:,} bytes"
        ) from None


def _read(stored: Stored, place: str) -> Array:
    try:
        return stored.whole()
    except SimulationError as error:
        raise error.within(place) from None
