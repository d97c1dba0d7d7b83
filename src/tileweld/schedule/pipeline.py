"""Turns a graph into a plan: runs the passes, schedules each group, and does the same for each child graph."""

from __future__ import annotations

from ..ir.graph import Call, Graph
from ..ir.plan import Plan
from ..ir.target import Target
from ..ir.trace import Trace
from ..passes.pipeline import run_passes
from ..system.collector import collecting_seldom
from .schedules import schedule
from .updates import in_place


@collecting_seldom()
def plan_graph(root: Graph, target: Target, *, fuse: bool, trace: Trace) -> Plan:
    """Everything that all kinds of machine share. A child graph is planned once, however many nodes call it."""
    plans: dict[Graph, Plan] = {}

    def plan(original: Graph) -> Plan:
        if original in plans:
            return plans[original]
        graph, lowered, groups = run_passes(original, target, trace, fuse=fuse, is_child=original is not root)
        with trace.stage("schedule"):
            tiled = [group for group in groups if not group.nests[0].invocation]
            if graph.tilings:
                from .given import schedule_as_given  # few models need it

                kernels = iter(schedule_as_given(tiled, lowered, graph.tilings, target))
            else:
                kernels = iter(schedule(tiled, target))
            steps = tuple(group.nests[0].invocation or next(kernels) for group in groups)
            updated = in_place(lowered, steps, target)
        children = {child: plan(child) for node in graph.nodes if isinstance(node, Call) for child in node.children}
        plans[original] = Plan(graph, lowered, steps, children, updated)
        return plans[original]

    return plan(root)
