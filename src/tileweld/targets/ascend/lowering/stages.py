"""Divides a phase with contractions between a cube core and its vector cores, in stages that take turns.

What passes from one stage or step to another goes through global memory, which has room for two tiles.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ....ir import ops, values
from ....ir.dtypes import HALVES, DType
from ....ir.sizes import Size, proves, stride
from ....ir.tile import Contract, Phase, Statement, Store, Sweep
from ....ir.values import Buffer, Literal, Load, Map, Role, Value
from ....schedule.epilogues import finished, with_epilogues
from .. import code
from ..code import TURN, Body, Pipe

_FREE = 0  # the flag that says that the second of two stages has read a tile; the others count on from it


class Stage(NamedTuple):
    products: list[Contract]  # it has these or the sweeps
    sweeps: list[Sweep]
    before: Body  # flags between the cores
    after: Body


class Stages(NamedTuple):
    stages: list[Stage]
    exchange: tuple[Buffer, ...]

    def around(self, cube: bool) -> tuple[Body, Body]:
        """What one side does before its first tile and after its last. At first both tiles' room is free."""
        if len(self.stages) != 2:
            return (), ()
        reads = bool(self.stages[1].products) == cube
        return ((code.Signal(Pipe.MTE2, _FREE),) * 2, ()) if reads else ((), (code.Await(_FREE),) * 2)


def in_stages(phase: Phase) -> Stages:
    body = with_epilogues(phase.body, {loop.axis for loop in phase.loops}, _on_the_cube)
    levels = _levels(body)
    used: dict[Buffer, set[int]] = defaultdict(set)
    for statement, level in zip(body, levels, strict=True):
        for buffer in (*statement.written, *(load.buffer for load in statement.loads)):
            used[buffer] |= {level, 0} if isinstance(statement, Contract) else {level}
    crossing = (buffer for buffer, where in used.items() if buffer.role is Role.SCRATCH and len(where) > 1)
    carried = phase.steps.carried if phase.steps else ()
    exchange = {buffer: replace(buffer, size=2 * buffer.size, role=Role.OUTPUT) for buffer in (*crossing, *carried)}

    def place(buffer: Buffer, offset: Size) -> tuple[Buffer, Size]:
        return (exchange[buffer], offset + TURN % 2 * buffer.size) if buffer in exchange else (buffer, offset)

    def moved(load: Load) -> Load:
        return values.relocated(load, *place(load.buffer, load.offset))

    stages, order = [], sorted(set(levels))
    for number, level in enumerate(order):
        products, sweeps = [], []
        for x in (x for x, own in zip(body, levels, strict=True) if own == level):
            if isinstance(x, Contract):
                result, offset = place(x.result, x.offset)
                products.append(replace(x, a=moved(x.a), b=moved(x.b), result=result, offset=offset))
            else:
                x = x.rewritten(lambda value: moved(value) if isinstance(value, Load) else value)
                stores = (Store(*place(s.buffer, s.offset), s.value, s.reduction) for s in x.stores)
                sweeps.append(replace(x, stores=tuple(stores)))
        # With more stages than two, a tile's way back shows that the room of the last but one is free.
        before: list[code.Instruction] = [code.Await(_flag(number - 1))] if number else []
        after: list[code.Instruction] = [code.Signal(Pipe.FIX if products else Pipe.MTE3, _flag(number))]
        if number == len(order) - 1:
            after = [code.Signal(Pipe.MTE2, _FREE)] * (len(order) == 2)
        elif len(order) == 2:
            before = [code.Await(_FREE)]
        stages.append(Stage(products, sweeps, tuple(before), tuple(after)))
    return Stages(stages, tuple(exchange.values()))


def _flag(stage: int) -> int:
    return _FREE + 1 + stage % 2


def _levels(body: Sequence[Statement]) -> list[int]:
    """Each statement is as late as its readers allow. Products have the odd levels."""
    levels = [0] * len(body)
    for number, statement in reversed([*enumerate(body)]):
        later = zip(body[number + 1 :], levels[number + 1 :], strict=True)
        readers = (level for x, level in later if any(load.buffer in statement.written for load in x.loads))
        level = min(readers, default=0)
        levels[number] = level - (level + isinstance(statement, Contract)) % 2
    return levels


def _on_the_cube(product: Contract, store: Store) -> Contract | None:
    """With the store for its epilogue, if that is no more than a bias, a ReLU and a cast."""
    dtype, total, columns = store.buffer.dtype, product.op.sum, product.columns
    if not (dtype is total or (dtype in HALVES and total is DType.F32)):
        return None
    value, low = store.value, -math.inf
    while isinstance(value, Map):
        if _is_relu(value):
            low = 0
        elif value.op is not ops.CAST or not {value.dtype, value.inputs[0].dtype} <= {dtype, total}:
            break
        value = value.inputs[0]
    steps = [stride(store.offset, axis) for axis in product.axes[:-2] if axis not in product.b.axes]
    folded = finished(product, store, value, low, math.inf)
    if not folded or (folded.bias and folded.bias.axes != {columns}):
        return None
    return folded if all(step and proves(step) for step in steps) else None


def _is_relu(value: Value) -> bool:
    is_max = isinstance(value, Map) and value.op is ops.MAX and value.dtype.is_float
    return is_max and isinstance(floor := value.inputs[1], Literal) and floor.value == 0
