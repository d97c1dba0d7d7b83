"""The CPU's backend: prints a plan as C, compiles that through the cache, and loads it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, BinaryIO

from ...errors import TileweldError
from ...ir.program import Deferral, PhaseCode, Program
from ...options import Options
from ...system import machine
from ...system.collector import collecting_seldom
from ...system.entries import Stored
from ..backend import Platform, Request
from .isa import Isa, at_precision, choose, named
from .runtime import driver, saved
from .runtime.build import Build

if TYPE_CHECKING:
    from ..report import Export


class CpuBackend:
    """A warm start imports neither the passes nor the printer."""

    name, is_simulated = "cpu", False

    def __init__(self, options: Options) -> None:
        if options.tiling_algorithm is not None:
            raise TileweldError("tiling_algorithm chooses among an Ascend chip's solvers, and the CPU has only one")
        self.options, self.machine = options, machine.describe(options.threads)

    @cached_property
    def isa(self) -> Isa:
        """What runs here. Saving and exporting may name another."""
        return at_precision(choose(self.options.isa), self.options.precision)

    def build(self, request: Request) -> Build | Deferral:
        return driver.obtain(request, self.options, self.isa, self.machine, partial(self.program, request, self.isa))

    @collecting_seldom()
    def program(self, request: Request, isa: Isa, foresee: Callable[[str | PhaseCode], None]) -> Program | Deferral:
        trace = request.trace
        graph = request.source.graph(self.options, request.variant, trace)
        if isinstance(graph, Deferral):
            return graph
        with trace.stage("import"):
            from ...ir.dtypes import DType
            from ...ir.graph import Conv, MatMul
            from ...schedule.pipeline import plan_graph
            from .contract.table import table
            from .facts import cpu_target
            from .program import Library, assemble
        # Any other row is compiled once a kernel has it, but this one is likely enough to start on during the passes.
        is_plain = isa.precision == "exact" and all(node.dtype is not DType.I8 for node in graph.nodes)
        if is_plain and any(isinstance(node, MatMul | Conv) and node.dtype is DType.F32 for node in graph.nodes):
            foresee(*table(isa)[0].sources)
        if graph.tilings:
            graph = replace(graph, tilings=())  # they were chosen for another machine's buffer
        library = Library(isa, foresee)
        plan = plan_graph(graph, cpu_target(isa), fuse=self.options.fuse, trace=trace, on_step=library.prepare)
        with trace.stage("print C"):
            return assemble(plan, isa, library)

    def export(self, job: Export) -> list[str]:
        from .export.writing import export

        return export(job, self.options)

    def saved_keywords(self) -> dict[str, Any]:
        return {"chip": None, "tiling_algorithm": None}

    def isas_to_save(self, asked: object, held: Sequence[Platform]) -> list[str]:
        return saved.isas_to_save(asked, self.options, held)

    def builds_to_save(
        self, request: Request, isa: str, stack: ExitStack
    ) -> Iterator[tuple[Platform, Any, Mapping[str, BinaryIO]]]:
        def build_for(isa: Isa) -> tuple[Platform, Any, Mapping[str, BinaryIO]]:
            compile = partial(self.program, request, isa)
            (entry, runtime), files = driver.open_files(request, self.options, isa, compile, stack)
            features = tuple(dict.fromkeys((*isa.features, *runtime.facts["features"])))
            return Platform(isa.name, runtime.facts["architecture"], features), entry.facts, files

        plainest = named(isa, self.options.precision)
        yield (first := build_for(plainest))
        yield from map(build_for, saved.richer_isas(plainest, first[1].get("gains", ())))

    def load(self, request: Request, held: Mapping[Platform, Stored]) -> Build | Deferral | str:
        choose(self.options.isa)  # refuses one that this CPU lacks
        return saved.load_best(held, self.options, self.machine, request.weights)
