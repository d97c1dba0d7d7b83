"""Builds branches and loops. A child graph is built by a function, which is given a builder of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import TileweldError, UnsupportedError, genuine
from ..dtypes import DType
from ..graph import Graph, Guard, If, Loop, Node, Shape
from ..sizes import Size, Symbol
from .builder import Builder
from .invariants import Body, without_invariants

Branch = Callable[[Builder], Sequence[Node]]


class RanksDiffer(UnsupportedError):
    """A tensor's rank would depend on data."""


@dataclass(frozen=True)
class Iteration:
    """What a loop's body gives."""

    goes_on: Node | None  # a bool scalar; None if only the count ends the loop
    carried: Sequence[Node]
    slices: Sequence[Node] = ()


def branch(b: Builder, condition: Node, then: Branch, otherwise: Branch) -> list[Node]:
    """A constant condition inlines its branch, which is then given `b` itself.

    A branch that is invalid at these sizes fails only the runs that take it.
    """
    condition = _flag(b, condition)
    if (known := b.constant_value(condition)) is not None:
        return list((then if known else otherwise)(b))
    origin, children = b.origin, (b.child(), b.child())
    built: list[Sequence[Node] | TileweldError] = []
    for child, build in zip(children, (then, otherwise), strict=True):
        try:
            built.append(build(child))
        except UnsupportedError:
            raise
        except genuine(TileweldError) as error:
            built.append(error)
    b.origin = origin
    return join(b, condition, children, built)


def join(
    b: Builder, condition: Node, children: Sequence[Builder], built: Sequence[Sequence[Node] | TileweldError]
) -> list[Node]:
    """`branch`, for two children that have been built: to their results, or to the error of the runs that take one."""
    valid = [
        (child, nodes) for child, nodes in zip(children, built, strict=True) if not isinstance(nodes, TileweldError)
    ]
    if not valid:
        assert isinstance(built[0], TileweldError)
        raise built[0]
    if len({len(nodes) for _, nodes in valid}) > 1:
        b.fail("its branches give different numbers of results. Correct the model.")
    binds: list[Symbol] = []
    results = []
    for position, nodes in enumerate(zip(*(nodes for _, nodes in valid), strict=True)):
        _require_alike(b, nodes, f"its branches' result {position}")
        shapes = [child.shape(x) for (child, _), x in zip(valid, nodes, strict=True)]
        results.append((nodes[0].dtype, _outer_shape(b, shapes, binds)))
    graphs = [_finish(child, nodes, valid[0][1]) for child, nodes in zip(children, built, strict=True)]
    inputs = (condition, *children[0].captured, *children[1].captured)
    return b.results_of(If(DType.BOOL, (), inputs, b.origin, tuple(results), tuple(binds), graphs[0], graphs[1]))


def loop(
    b: Builder,
    count: Size | None,
    condition: Node | None,
    carried: Sequence[Node],
    body: Callable[[Builder, Node, Sequence[Node]], Iteration],
) -> list[Node]:
    """Gives the last carried tensors, then the stacked slices. `count` is not negative.

    `body` takes the iteration's number and the carried tensors. It is built again whenever it turns out to change one
    more of their sizes.
    """
    origin = b.origin
    changing: set[tuple[int, int]] = set()
    while True:
        b.origin, child = origin, b.child()
        number = child.input("iteration", DType.I64, ())
        shapes = [
            tuple(child.measured() if (n, axis) in changing else size for axis, size in enumerate(b.shape(x)))
            for n, x in enumerate(carried)
        ]
        made = body(child, number, [child.input("carried", x.dtype, s) for x, s in zip(carried, shapes, strict=True)])
        b.origin = child.origin = origin
        if len(made.carried) != len(carried):
            b.fail(f"its body takes {len(carried)} carried values and gives {len(made.carried)}. Correct the model.")
        before = len(changing)
        for n, (old, shape, new) in enumerate(zip(carried, shapes, made.carried, strict=True)):
            _require_alike(b, (old, new), f"its carried value {n}, before and after the body,")
            changing |= {(n, axis) for axis, size in enumerate(child.shape(new)) if size != child.resolve(shape[axis])}
        if len(changing) == before:
            break
    first, goes_on = (
        each.constant(True, DType.BOOL) if flag is None else _flag(each, flag)
        for each, flag in ((b, condition), (child, made.goes_on))
    )
    graph = child.finish([("", x) for x in (goes_on, *made.carried, *made.slices)])
    graph, kept, captured = without_invariants(b, Body(graph, dict(enumerate(carried)), child.captured), count)
    binds: list[Symbol] = []
    results = [(x.dtype, _outer_shape(b, [shapes[n]], binds)) for n, x in kept.items()]
    length = count
    if made.slices and (count is None or not (b.constant_value(first) and child.constant_value(goes_on))):
        binds.append(length := b.measured())
    results += [(x.dtype, (length or 0, *_outer_shape(b, [child.shape(x)], binds))) for x in made.slices]
    varying = tuple(size for n, axis in sorted(changing) if isinstance(size := shapes[n][axis], Symbol))
    inputs = (first, *kept.values(), *captured)
    call = Loop(DType.BOOL, (), inputs, origin, (*results,), (*binds,), graph, count, len(kept), varying)
    last = iter(b.results_of(call))
    return [*(next(last) if n in kept else x for n, x in enumerate(carried)), *last]


def _flag(b: Builder, condition: Node) -> Node:
    if condition.dtype is not DType.BOOL:
        b.fail(f"its condition has type {condition.dtype}. Cast it to bool.")
    return b.reshape(condition, ())


def _require_alike(b: Builder, nodes: Sequence[Node], subject: str) -> None:
    if len({x.dtype for x in nodes}) > 1:
        b.fail(f"{subject} has the types {nodes[0].dtype} and {nodes[1].dtype}. Cast them to one type.")
    if len({x.rank for x in nodes}) > 1:
        raise RanksDiffer(
            f"{b.origin}: {subject} has the ranks {nodes[0].rank} and {nodes[1].rank}. Reshape them alike."
        )


def _outer_shape(b: Builder, shapes: Sequence[Shape], binds: list[Symbol]) -> Shape:
    """A shape for the parent that stands for any of these. It gets a new symbol wherever the parent cannot tell."""
    shape: list[Size] = []
    for sizes in zip(*shapes, strict=True):
        if len(set(map(b.resolve, sizes))) == 1 and b.knows(sizes[0]):
            shape.append(b.resolve(sizes[0]))
        else:
            binds.append(b.measured())
            shape.append(binds[-1])
    return tuple(shape)


def _finish(child: Builder, built: Sequence[Node] | TileweldError, like: Sequence[Node]) -> Graph:
    if not isinstance(built, TileweldError):
        return child.finish([("", x) for x in built])
    nothing = tuple(("", child.constant(np.zeros((0,) * x.rank, x.dtype.numpy))) for x in like)
    return replace(child.finish([]), outputs=nothing, guards=(Guard(0, "==", 1, str(built)),), equalities=())
