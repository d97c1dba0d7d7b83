"""Refuses a model past the limits. What its functions and subgraphs stand for is counted before any is translated."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ...errors import LimitError
from ...ir.graph import Call, Graph
from ...ir.limits import MOST_AXES, MOST_CELLS, MOST_NESTING, MOST_NODES
from .source import Body, Function, FunctionName


def require_addressable(shape: Sequence[object], subject: object, most_axes: int = MOST_AXES) -> None:
    if len(shape) > most_axes or math.prod(abs(size) or 1 for size in shape if isinstance(size, int)) > MOST_CELLS:
        raise LimitError(
            f"{subject}: it needs a tensor of the shape [{', '.join(map(str, shape))}], past tileweld's limits of "
            f"{MOST_AXES} axes and 2^{MOST_CELLS.bit_length() - 1} elements. Check its attributes and operands."
        )


def require_all_addressable(graph: Graph) -> None:
    """Also the tensors inside a translation, which may have any rank."""
    for node in graph.nodes:
        require_addressable(node.shape, node.origin or "The model", node.rank)
        for child in node.children if isinstance(node, Call) else ():
            require_all_addressable(child)


def require_few_nodes(count: int) -> None:
    if count > MOST_NODES:
        raise LimitError(
            f"The model has over {MOST_NODES:,} nodes once its functions are inlined, which is tileweld's limit. "
            "Write what repeats as a Loop, or split the model."
        )


def require_shallow(depth: int, subject: object) -> None:
    if depth > MOST_NESTING:
        raise LimitError(
            f"{subject}: functions and subgraphs nest over {MOST_NESTING} deep, which is tileweld's limit. "
            "Does a function call itself?"
        )


def require_within_limits(main: Body, functions: Mapping[FunctionName, Function]) -> None:
    counts: dict[tuple[int, int], int] = {}

    def nodes(body: Body, depth: int) -> int:
        if (id(body), depth) not in counts:
            count = len(body.calls)
            for call in body.calls:
                function = functions.get((call.domain, call.op, call.overload))
                for inner in (function and function.body, *call.attributes.values()):
                    if isinstance(inner, Body):
                        require_shallow(depth + 1, call)
                        count += nodes(inner, depth + 1)
            require_few_nodes(count)
            counts[id(body), depth] = count
        return counts[id(body), depth]

    nodes(main, 0)
