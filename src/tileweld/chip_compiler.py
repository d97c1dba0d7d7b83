"""The way from a graph to a program for an Ascend chip. It needs no C compiler, and nothing is cached."""

from __future__ import annotations

from .compiler import plan_graph
from .ir.graph import Graph
from .ir.trace import Trace
from .runtime.build import Deferral
from .runtime.driver import GraphOrigin, Variant
from .runtime.options import Options
from .targets.ascend.chips import Chip
from .targets.ascend.program import ChipProgram, assemble
from .targets.ascend.simulator.host import Simulator
from .targets.ascend.tiling.settings import Settings


def compile_for_chip(
    graph: Graph,
    chip: Chip,
    *,
    fuse: bool = True,
    precision: str = "exact",
    settings: Settings | None = None,
    trace: Trace | None = None,
) -> ChipProgram:
    trace = trace or Trace()
    plan = plan_graph(graph, chip.target_at(precision), fuse=fuse, trace=trace)
    with trace.stage("device code"):
        return assemble(plan, chip, settings or Settings())


def simulator_for(origin: GraphOrigin, options: Options, variant: Variant, trace: Trace) -> Simulator | Deferral:
    assert options.chip
    trace.announce(origin, options.chip.name)
    graph = origin.graph(options, variant, trace)
    if isinstance(graph, Deferral):
        return graph
    program = compile_for_chip(
        graph, options.chip, fuse=options.fuse, precision=options.precision, settings=options.tiling, trace=trace
    )
    return Simulator(program, trace.seconds)
