"""Turns a graph into a plan: runs the passes, schedules each group, and does the same for each child graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ..ir.graph import Call, Graph
from ..ir.order import needs_first
from ..ir.plan import Plan, Step
from ..ir.target import Target
from ..ir.tiling import ScheduledKernel
from ..ir.trace import Trace
from ..passes.pipeline import run_passes
from ..system.collector import collecting_seldom
from .schedules import Scheduler
from .updates import in_place

_STEPS_A_REPORT = 16  # each may redraw a terminal's line


@collecting_seldom()
def plan_graph(
    root: Graph, target: Target, *, fuse: bool, trace: Trace, on_step: Callable[[Step], None] = lambda step: None
) -> Plan:
    """Everything that all kinds of machine share. A child graph is planned once, however many nodes call it.

    `on_step` sees each step as soon as it is scheduled.
    """
    plans: dict[Graph, Plan] = {}
    for original in needs_first([root], _children):
        graph, lowered, groups = run_passes(original, target, trace, fuse=fuse, is_child=original is not root)
        with trace.stage("schedule"):
            tiled = [group for group in groups if not group.nests[0].invocation]
            kernels: Iterator[ScheduledKernel] = map(_scheduler(target).kernel, tiled)
            if graph.tilings:
                from .given import schedule_as_given  # few models need it

                kernels = iter(schedule_as_given(tiled, lowered, graph.tilings, target))
            steps: list[Step] = []
            for group in groups:
                steps.append(group.nests[0].invocation or next(kernels))
                on_step(steps[-1])
                if len(steps) % _STEPS_A_REPORT == 0:
                    trace.progress("schedule", len(steps), len(groups))
            updated = in_place(lowered, steps, target, graph.appended)
        children = {child: plans[child] for child in _children(graph)}
        plans[original] = Plan(graph, lowered, tuple(steps), children, updated)
    return plans[root]


def _scheduler(target: Target) -> Scheduler:
    if not target.register_elements:
        return Scheduler(target)
    from .registers import RegisterScheduler  # the CPU needs none of it

    return RegisterScheduler(target)


def _children(graph: Graph) -> list[Graph]:
    return [child for node in graph.nodes if isinstance(node, Call) for child in node.children]
