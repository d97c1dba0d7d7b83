"""The builder as functions: `Abs(graph, x, axis=[z0, z1])` adds a node, names it, and returns its output.

`size` and `stride` default to a dense view, and other keywords are the op's attributes. Split takes a list of
each of `axis`, `size` and `stride`, one entry for each part, and returns a list.
"""

from __future__ import annotations

import itertools
import typing  # not `Any` itself, which is the name of an op
from collections.abc import Callable, Sequence
from functools import partial

from ..frontends.ascir.operators import OPERATORS
from ..frontends.text import BadText
from . import ops
from .graphs import HintGraph
from .sizes import Axis


def _build(
    op: str,
    graph: HintGraph,
    *inputs: typing.Any,
    axis: Sequence[typing.Any] | None = None,
    size: Sequence[typing.Any] | None = None,
    stride: Sequence[typing.Any] | None = None,
    dtype: int | None = None,
    **attributes: object,
) -> typing.Any:
    if not isinstance(graph, HintGraph):
        raise BadText(f"The first argument of {op} must be a HintGraph, not {graph!r}.")
    slots = OPERATORS[op].inputs
    if op == "Concat" and not (inputs and isinstance(inputs[0], list | tuple)):
        inputs = (inputs,)
    if len(inputs) != len(slots):
        raise BadText(f"{op} takes {len(slots)} inputs after the graph, and was given {len(inputs)}.")
    taken = {node.name for node in graph._nodes}
    node = getattr(ops, op)(next(name for n in itertools.count() if (name := f"{op.lower()}_{n}") not in taken))
    for name, value in attributes.items():
        setattr(node.attr.ir_attr, name, value)
    for slot, source in zip(slots, inputs, strict=True):
        setattr(node, slot, source)
    if node._graph not in (None, graph):
        raise BadText(f"{node}: its inputs belong to another graph. Connect nodes of one graph.")
    node._join(graph)
    views = _parts(axis, size, stride) if op == "Split" else [(axis, size, stride)]
    for position, view in enumerate(views):
        output = node.y[position] if op == "Split" else node.y
        output.dtype, (output.axis, output.size, output.strides) = dtype, view
    node.attr.sched.axis = views[0][0] or ()
    return list(node.y) if op == "Split" else node.y


def _parts(
    axis: Sequence[typing.Any] | None, size: Sequence[typing.Any] | None, stride: Sequence[typing.Any] | None
) -> list[typing.Any]:
    """One list of axes may serve all the parts."""
    shared = bool(axis) and all(isinstance(each, Axis) for each in axis or ())
    count = len(size or (() if shared else axis) or ())
    columns = [[axis] * count if shared else axis, size, stride]
    if not count or any(column is not None and len(column) != count for column in columns):
        raise BadText("Split takes `size`, or `axis`, as a list with one entry for each part.")
    return list(zip(*(column or [None] * count for column in columns), strict=True))


def __getattr__(name: str) -> Callable[..., typing.Any]:
    if name not in OPERATORS:
        raise AttributeError(f"AscIR has no op {name!r}")
    return partial(_build, name)


def __dir__() -> list[str]:
    return list(OPERATORS)
