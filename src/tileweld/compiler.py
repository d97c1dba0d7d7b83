"""The way from a graph to a program. Each pass is one module, whose docstring says what it leaves true."""

from __future__ import annotations

from collections.abc import Callable

from .ir.graph import Graph
from .ir.program import Program
from .ir.stages import Lowered
from .ir.target import Target
from .ir.tiling import ScheduledKernel
from .ir.trace import Trace
from .passes import fuse as fusion
from .passes.assign_layouts import assign_layouts
from .passes.cut_bands import cut_bands
from .passes.expand_windows import expand_windows
from .passes.fold_scales import fold_scales
from .passes.lower import lower
from .passes.reciprocals import reciprocals
from .passes.simplify import simplify
from .passes.split_axes import split_axes
from .passes.unify import unify
from .passes.verify import verify
from .schedule.schedules import schedule
from .targets.cpu.facts import cpu_target
from .targets.cpu.isa import Isa
from .targets.cpu.program import assemble

GRAPH_PASSES: tuple[Callable[[Graph, Target], Graph], ...] = (
    unify,
    simplify,
    fold_scales,
    assign_layouts,  # before the windows are expanded, which fixes the order of their loops
    cut_bands,
    expand_windows,
    reciprocals,
    simplify,  # folds the conversions of constants, and composes the others with their neighbours
)
STAGE_PASSES: tuple[Callable[[Lowered, Target], Lowered], ...] = (split_axes,)


def plan_kernels(
    graph: Graph, target: Target, *, fuse: bool, trace: Trace
) -> tuple[Graph, Lowered, tuple[ScheduledKernel, ...]]:
    """Everything that all kinds of machine share."""
    for graph_pass in GRAPH_PASSES:
        with trace.stage(graph_pass.__name__):
            graph = graph_pass(graph, target)
            verify(graph, blame=graph_pass.__name__)
    with trace.stage("lower"):
        lowered = lower(graph, target, fuse)
        verify(lowered, blame="lower")
    for stage_pass in STAGE_PASSES:
        with trace.stage(stage_pass.__name__):
            lowered = stage_pass(lowered, target)
            verify(lowered, blame=stage_pass.__name__)
    with trace.stage("fuse"):
        groups = fusion.fuse(lowered, target, enabled=fuse)
    with trace.stage("schedule"):
        return graph, lowered, schedule(groups, target)


def compile_graph(graph: Graph, isa: Isa, *, fuse: bool, trace: Trace) -> Program:
    graph, lowered, kernels = plan_kernels(graph, cpu_target(isa), fuse=fuse, trace=trace)
    with trace.stage("print C"):
        return assemble(graph, lowered, kernels, isa)
