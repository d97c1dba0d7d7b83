"""Checks how the nodes of one graph are wired, and puts them in an order that can be run."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Mapping, Sequence

from ...errors import TileweldError
from ...ir.ops import Array
from .source import Body, Call, Coded, Unreadable

_FIX = "Correct the model, or export it again."


def make_body(
    inputs: Sequence[str],
    outputs: Sequence[str],
    constants: Mapping[str, Array | Coded | Unreadable],
    calls: Sequence[Call],
) -> Body:
    given = {*inputs, *constants}
    for name in itertools.chain(given, outputs, *(call.inputs + call.outputs for call in calls)):
        if not isinstance(name, str):  # protobuf hands over such a text as bytes
            raise TileweldError(f"The name {name!r} is not valid UTF-8, so the model is corrupt. Export it again.")
    producers: dict[str, int] = {}
    for position, call in enumerate(calls):
        for name in filter(None, call.outputs):
            if name in producers or name in given:
                raise TileweldError(f"{call}: its output {name!r} is defined twice. {_FIX}")
            producers[name] = position
    reads = [_reads(call) for call in calls]
    needed, live = set(outputs), []
    for position in reversed(_order(calls, reads, producers)):
        if not needed.isdisjoint(calls[position].outputs):
            needed.update(reads[position])
            live.append(calls[position])
    captures = sorted(needed - given - producers.keys())
    return Body(tuple(inputs), tuple(outputs), constants, tuple(reversed(live)), tuple(captures))


def require_closed(body: Body) -> None:
    """For a body that has no graph around it."""
    for name in body.captures:
        reader = next((f"{call} reads" for call in body.calls if name in _reads(call)), "The graph returns")
        raise TileweldError(f"{reader} {name!r}, which is no input, no initializer and no node's output. {_FIX}")


def _reads(call: Call) -> list[str]:
    captured = (name for value in call.attributes.values() if isinstance(value, Body) for name in value.captures)
    return [*filter(None, call.inputs), *captured]


def _order(calls: Sequence[Call], reads: list[list[str]], producers: dict[str, int]) -> list[int]:
    """The model's own order, as far as that is valid."""
    readers: list[list[int]] = [[] for _ in calls]
    waiting = [0] * len(calls)
    for position, names in enumerate(reads):
        for name in names:
            if name in producers:
                readers[producers[name]].append(position)
                waiting[position] += 1
    order, ready = [], [position for position, count in enumerate(waiting) if not count]
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers[order[-1]]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(calls):
        seen, position = set(), next(position for position, count in enumerate(waiting) if count)
        while position not in seen:  # a waiting node may be only downstream of the cycle
            seen.add(position)
            position = next(
                producers[name] for name in reads[position] if name in producers and waiting[producers[name]]
            )
        raise TileweldError(f"The graph has a cycle: {calls[position]} depends on its own output. {_FIX}")
    return order
