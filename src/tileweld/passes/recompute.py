"""Weighs computing a value again against storing it. Costs are simple instructions for each vector."""

from __future__ import annotations

import math
from collections.abc import Container

from ..ir import ops, values
from ..ir.values import Buffer, Literal, Map, Role, Value

THROUGH_SCRATCH = 3  # a store and a load within a tile
_THROUGH_MEMORY = 40  # the same between kernels
_BEFORE_BROADCAST = 6  # a loop can hoist cheaper values by itself


def cost(value: Value) -> float:
    return sum(part.cost for part in values.walk([value]) if part.axes)


def in_each_nest(value: Value) -> bool:
    """Whether it is cheap, no more traffic than its stored form, and sure to give the same bits each time.

    A fusible product is not: it may be fused in one place only, and then x - max(x) is not 0 at the maximum.
    """

    def inexact_product(part: Value) -> bool:
        if not isinstance(part, Map) or part.op is not ops.FUSIBLE_MUL:
            return False
        return not any(isinstance(x, Literal) and abs(math.frexp(x.value)[0]) == 0.5 for x in part.inputs)

    full_loads = sum(load.axes == value.axes for load in values.loads(value))
    return cost(value) <= THROUGH_SCRATCH and full_loads <= 1 and not any(map(inexact_product, values.walk([value])))


def at_each_shift(value: Value, times: float, kept: Container[Buffer]) -> bool:
    """For a value that one nest reads at overlapping indices. Stored, it would have to go through memory.

    Unless it is made from a stored tensor of its own size: it can then be stored in that one's place, for nothing,
    unless that one is `kept` for another reader.
    """
    loads = values.loads(value)
    if any(
        load.buffer.role is Role.TEMPORARY and load.axes == value.axes and load.buffer not in kept for load in loads
    ):
        return False
    return (cost(value) + len(loads)) * (times - 1) <= _THROUGH_MEMORY


def under_broadcast(value: Value) -> bool:
    return cost(value) < _BEFORE_BROADCAST
