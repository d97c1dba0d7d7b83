"""Describes a graph's inputs, outputs and kernels in the form that `Model` shows for every target."""

from __future__ import annotations

import re

from .graph import Graph, Guard
from .program import Fault, TensorInfo
from .sizes import LARGEST, Size, Symbol, is_measured, symbols
from .tile import Contract, Sweep
from .tiling import ScheduledKernel
from .values import Fold


def inputs_of(graph: Graph) -> tuple[TensorInfo, ...]:
    updated = graph.updated
    return tuple(
        TensorInfo(p.name, p.dtype.numpy, tuple(map(graph.label, p.dims)), position in updated)
        for position, p in enumerate(graph.parameters)
    )


def outputs_of(graph: Graph) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(name, x.dtype.numpy, tuple(map(graph.label, x.shape))) for name, x in graph.results)


def range_guards(graph: Graph) -> list[Guard]:
    """That each input's sizes are within their symbols' bounds, on which the other guards rely."""
    guards = []
    for parameter in graph.parameters:
        for axis, size in enumerate(parameter.dims):
            if isinstance(size, Symbol):
                start = f"input {parameter.name!r} has the size"
                is_free = (size.low, size.high) == (0, LARGEST)
                fix = "Pass an input in range." if is_free else "Pass an input in range, or change `shapes`."
                guards.append(Guard(size, "<=", size.high, f"{start} {{left}} on axis {axis}, above {{right}}. {fix}"))
                if size.low:
                    guards.append(
                        Guard(size.low, "<=", size, f"{start} {{right}} on axis {axis}, below {{left}}. {fix}")
                    )
    return guards


def fault_of(guard: Guard, graph: Graph) -> Fault:
    """The guard is the graph's, or that of a graph under it."""
    if not guard.guess:
        return Fault(guard.message)
    places = {size: (number, axis) for number, p in enumerate(graph.parameters) for axis, size in enumerate(p.dims)}

    def sources(size: Size) -> tuple[tuple[int, int], ...]:
        return () if is_measured(size) else tuple(places[symbol] for symbol in symbols(size))

    return Fault(guard.message, guard.guess, guard.decision, (sources(guard.left), sources(guard.right)))


def kind_of(kernel: ScheduledKernel) -> str:
    """A word for its name, safe in code and in file names."""
    body = [statement for launch in kernel.schedules[0].launches for statement in launch.tiled.phase.body]
    folds = {x for statement in body if isinstance(statement, Sweep) for x in statement.values if isinstance(x, Fold)}
    if products := sum(isinstance(statement, Contract) for statement in body) + sum(bool(x.row) for x in folds):
        return "matmul" if products == 1 else f"matmuls{products}"
    if folds or any(not isinstance(statement, Contract) and statement.reduced for statement in body):
        return "reduce"
    return re.sub(r"[^a-z0-9]", "", kernel.origins[-1].op.lower())[:24] if kernel.origins else "copy"
