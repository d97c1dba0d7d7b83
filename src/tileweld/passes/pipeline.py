"""The passes from a graph to its fused groups, in order. Each is a module, whose docstring says what it leaves true.

A pass over a graph ends in `graph.rewritten(new)`, which carries along the named tensors that `check` compares. A graph
with no ops needs no special path: its plan copies what it returns, and may have no steps at all.
"""

from __future__ import annotations

from collections.abc import Callable

from ..ir.graph import Graph, Node
from ..ir.nests import Lowered
from ..ir.target import Target
from ..ir.trace import Trace
from . import fuse as fusion
from .assign_layouts import assign_layouts
from .choose_rows import choose_rows
from .drop_conversions import drop_conversions
from .expand_blocks import expand_blocks
from .expand_routines import expand_routines
from .expand_windows import expand_windows
from .fold_scales import fold_scales
from .fusible_products import fusible_products
from .keep_state import keep_state
from .look_up_rows import look_up_rows
from .lower import lower
from .needed_rows import needed_rows
from .quantise import quantise
from .quantised_products import quantised_products
from .reciprocals import reciprocals
from .requantise import requantise
from .shape_arithmetic import shape_arithmetic
from .shrink_weights import shrink_weights
from .signed_products import signed_products
from .simplify import simplify
from .sink_crops import sink_crops
from .split_axes import split_axes
from .unify import unify
from .verify import verify

GRAPH_PASSES: tuple[Callable[..., Graph], ...] = (
    unify,
    needed_rows,
    quantised_products,
    simplify,
    keep_state,  # before any pass changes the softmax that it looks for
    requantise,
    fold_scales,
    look_up_rows,
    assign_layouts,  # before the windows are expanded, which fixes the order of their loops
    drop_conversions,
    expand_blocks,
    expand_routines,
    expand_windows,
    signed_products,
    reciprocals,
    simplify,  # folds the conversions of constants, and composes the others with their neighbours
    sink_crops,  # after that, since it looks for broadcasts
    fusible_products,  # after every pass that merges nodes, since it counts a product's readers
    quantise,  # after that, which would take its codes for a reason to keep every last bit
    shrink_weights,
    choose_rows,
)
_CHANGE_ROUNDING = reciprocals, fusible_products  # so they are told whether a parent reads the graph's results


def run_passes(
    graph: Graph, target: Target, trace: Trace, *, fuse: bool, is_child: bool
) -> tuple[Graph, Lowered, tuple[fusion.Group, ...]]:
    """The graph as the passes leave it, its loop nests, and their groups. Child graphs are left as they are."""
    origins = {node.origin for node in graph.nodes if node.inputs}
    is_single_op = len(origins) == 1 and None not in origins
    verified: tuple[Node, ...] = ()
    for each in GRAPH_PASSES:
        with trace.stage(each.__name__):
            graph = each(graph, target, is_child) if each in _CHANGE_ROUNDING else each(graph, target)
            verify(graph, each.__name__, verified)
            verified = graph.nodes
    with trace.stage("lower"):
        lowered = lower(graph, target, fuse, shape_arithmetic(graph))
        verify(lowered, blame="lower")
    with trace.stage("split_axes"):
        lowered = split_axes(lowered, target)
        verify(lowered, blame="split_axes")
    with trace.stage("fuse"):
        # A single op is one kernel already, unless it has a matmul. A graph that comes scheduled has to be one.
        is_one = bool(graph.tilings) or (fuse and is_single_op)
        if is_one and not any(nest.invocation or (nest.is_contraction and not graph.tilings) for nest in lowered.nests):
            return graph, lowered, fusion.as_one_group(lowered)
        return graph, lowered, fusion.fuse(lowered, target, enabled=fuse)
