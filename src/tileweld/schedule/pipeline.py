"""The way from a graph to a plan: five stages, in two lists over the same passes.

Each pass is one module, whose docstring says what it leaves true.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..ir.graph import Call, Graph, Node
from ..ir.nests import Lowered
from ..ir.plan import Plan, Step
from ..ir.target import Target
from ..ir.trace import Trace
from ..ir.values import Buffer
from ..passes import fuse as fusion
from ..passes.assign_layouts import assign_layouts
from ..passes.cut_bands import cut_bands
from ..passes.drop_conversions import drop_conversions
from ..passes.expand_windows import expand_windows
from ..passes.fold_scales import fold_scales
from ..passes.fusible_products import fusible_products
from ..passes.look_up_rows import look_up_rows
from ..passes.lower import lower
from ..passes.quantised_products import quantised_products
from ..passes.reciprocals import reciprocals
from ..passes.shape_arithmetic import shape_arithmetic
from ..passes.simplify import simplify
from ..passes.sink_crops import sink_crops
from ..passes.split_axes import split_axes
from ..passes.unify import unify
from ..passes.verify import verify
from ..system.collector import collecting_seldom
from .schedules import schedule
from .updates import in_place


@dataclass(eq=False)
class Unit:
    """One graph on its way. Passes fill in the fields in their order."""

    target: Target
    fuse: bool
    graph: Graph
    is_child: bool = False
    is_single_op: bool = False
    bundled: set[Node] = field(default_factory=set)
    lowered: Lowered = field(init=False)
    groups: tuple[fusion.Group, ...] = ()
    steps: tuple[Step, ...] = ()
    in_place: frozenset[Buffer] = frozenset()

    @property
    def children(self) -> list[Graph]:
        return [child for node in self.graph.nodes if isinstance(node, Call) for child in node.children]


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[Unit], None]


@dataclass(frozen=True)
class PipelineStage:
    name: str
    passes: tuple[Pass, ...]


def _on_graph(function: Callable[[Graph, Target], Graph]) -> Pass:
    def run(unit: Unit) -> None:
        unit.graph = function(unit.graph, unit.target)
        verify(unit.graph, blame=function.__name__)

    return Pass(function.__name__, run)


def _on_rounding(function: Callable[[Graph, Target, bool], Graph]) -> Pass:
    """For a pass that has to know whether a parent reads the graph's results."""

    def run(unit: Unit) -> None:
        unit.graph = function(unit.graph, unit.target, unit.is_child)
        verify(unit.graph, blame=function.__name__)

    return Pass(function.__name__, run)


def _count_ops(unit: Unit) -> None:
    origins = {node.origin for node in unit.graph.nodes if node.inputs}
    unit.is_single_op = len(origins) == 1 and None not in origins


def _bundle(unit: Unit) -> None:
    unit.bundled = shape_arithmetic(unit.graph)


def _lower(unit: Unit) -> None:
    unit.lowered = lower(unit.graph, unit.target, unit.fuse, unit.bundled)
    verify(unit.lowered, blame="lower")


def _split_axes(unit: Unit) -> None:
    unit.lowered = split_axes(unit.lowered, unit.target)
    verify(unit.lowered, blame="split_axes")


def _fuse(unit: Unit) -> None:
    """A single op is one kernel already, and so is a graph that comes scheduled. Matmuls are still kept apart."""
    nests = unit.lowered.nests
    is_one = bool(unit.graph.tilings) or (unit.fuse and unit.is_single_op)
    if is_one and not any(nest.invocation or nest.is_contraction for nest in nests):
        unit.groups = fusion.as_one_group(unit.lowered)
    else:
        unit.groups = fusion.fuse(unit.lowered, unit.target, enabled=unit.fuse)


def _schedule(unit: Unit) -> None:
    groups = [group for group in unit.groups if not group.nests[0].invocation]
    if unit.graph.tilings:
        from .given import schedule_as_given  # few models need it

        kernels = iter(schedule_as_given(groups, unit.lowered, unit.graph.tilings, unit.target))
    else:
        kernels = iter(schedule(groups, unit.target))
    unit.steps = tuple(group.nests[0].invocation or next(kernels) for group in unit.groups)


def _place_updates(unit: Unit) -> None:
    unit.in_place = in_place(unit.lowered, unit.steps, unit.target)


_UNIFY = PipelineStage("unify", (Pass("count_ops", _count_ops), *map(_on_graph, (unify, quantised_products, simplify))))
_PREPARE = (_on_graph(fold_scales), _on_graph(look_up_rows))
_SELECT = (
    _on_graph(assign_layouts),  # before the windows are expanded, which fixes the order of their loops
    _on_graph(drop_conversions),
    _on_graph(cut_bands),
    _on_graph(expand_windows),
    _on_rounding(reciprocals),
    _on_graph(simplify),  # folds the conversions of constants, and composes the others with their neighbours
    _on_graph(sink_crops),  # after that, since it looks for broadcasts
    _on_rounding(fusible_products),  # last, since it counts a product's readers
)
_FUSE = (Pass("bundle", _bundle), Pass("lower", _lower), Pass("split_axes", _split_axes), Pass("fuse", _fuse))
_FINISH = (Pass("schedule", _schedule), Pass("place_updates", _place_updates))

WHOLE_GRAPH = (_UNIFY, PipelineStage("whole graph", _PREPARE + _SELECT + _FUSE + _FINISH))
KERNEL_BY_KERNEL = (
    _UNIFY,
    PipelineStage("before selection", _PREPARE),
    PipelineStage("after selection", _SELECT + _FUSE),
    PipelineStage("after inlining", _FINISH),
)


@collecting_seldom()
def plan_graph(
    graph: Graph, target: Target, *, fuse: bool, trace: Trace, stages: Sequence[PipelineStage] | None = None
) -> Plan:
    """Everything that all kinds of machine share. A stage works on each child graph once, after its first parent."""
    units: dict[Graph, Unit] = {}

    def visit(original: Graph, stage: PipelineStage, seen: set[Graph]) -> None:
        seen.add(original)
        unit = units.setdefault(original, Unit(target, fuse, original, is_child=original is not graph))
        for each in stage.passes:
            with trace.stage(each.name):
                each.run(unit)
        for child in unit.children:
            if child not in seen:
                visit(child, stage, seen)

    plans: dict[Graph, Plan] = {}

    def plan(original: Graph) -> Plan:
        if original not in plans:
            unit = units[original]
            children = {child: plan(child) for child in unit.children}
            plans[original] = Plan(unit.graph, unit.lowered, unit.steps, children, unit.in_place)
        return plans[original]

    for stage in stages or (WHOLE_GRAPH if target.whole_graph else KERNEL_BY_KERNEL):
        visit(graph, stage, set())
    return plan(graph)
