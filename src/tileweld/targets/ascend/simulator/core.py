"""Runs one launch of a phase: each core in turn, tile by tile, instruction by instruction."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from ....ir.evaluation import convert
from ....ir.ops import Array
from ....ir.values import Buffer
from ...expressions import Values, evaluator, value, values_of
from .. import code
from ..chips import Chip
from ..code import Constant, Function, Instruction, Tensor, View
from ..tiling.costs import Meter
from ..tiling.solution import PhaseTiling
from .global_memory import GlobalRegion, Stored
from .operations import MEANINGS, check_operands, check_shapes, form_of, may_work_in_place
from .ordering import PIPES, Pipes, overlap
from .refusals import Check, IndexFault, SimulationError
from .unified_buffer import Region, UnifiedBuffer

Action: TypeAlias = Callable[[], None]

_WRITTEN = frozenset({"result", "workspace"})  # the fields that an instruction writes


class Spent(NamedTuple):
    """The cycles of one core."""

    pipes: Mapping[str, float]
    cycles: int


@dataclass
class _Core:
    """All that starts afresh on each core, but for the unified buffer."""

    number: int
    pipes: Pipes = field(default_factory=Pipes)
    registers: dict[str, Any] = field(default_factory=dict)
    calls: Counter[Meter] = field(default_factory=Counter)  # how often it has paid each cost


class PhaseRun:
    """Each instruction becomes a closure once, which then runs at every tile."""

    def __init__(self, chip: Chip, function: Function, tiling: PhaseTiling, memory: Sequence[Stored]) -> None:
        phase = function.phase
        self.chip, self.function, self.tiling = chip, function, tiling
        self.memory: Mapping[str, Stored] = {b.name: stored for b, stored in zip(phase.buffers, memory, strict=True)}
        self.values: Values = values_of(zip(phase.sizes, tiling.sizes, strict=True))
        self.values |= values_of(zip((loop.factor for loop in phase.loops), tiling.factors, strict=True))
        self.buffer = UnifiedBuffer(chip, function, self.values)
        self.core = _Core(0)

    def run(self) -> list[Spent]:
        function, tiling, values = self.function, self.tiling, self.values
        if tiling.first_core + tiling.cores > self.chip.cores:
            wanted = tiling.first_core + tiling.cores
            raise SimulationError(Check.OVERFLOW, f"it needs {wanted} cores, and the chip has {self.chip.cores}")
        prologue, body, epilogue = map(self._block, (function.prologue, function.body, function.epilogue))
        loops = [(x, value(x.extent, values), value(x.size, values)) for x in function.phase.loops]
        tiles = math.prod(-(-extent // size) for _, extent, size in loops)
        spent = []
        for number in range(tiling.cores):
            own = range(tiles)[number * tiling.tiles_per_core :][: tiling.tiles_per_core]
            if not own:
                continue
            self.core = _Core(tiling.first_core + number)
            self.buffer.reset()
            for stored in self.memory.values():
                stored.history.clear()
            values[code.TURN.key], place = 0, "before its tiles"
            try:
                prologue()
                for turn, tile in enumerate(own, 1):
                    place = f"tile {tile}"
                    for loop, extent, size in reversed(loops):
                        tile, along = divmod(tile, -(-extent // size))
                        values[loop.number.key] = along
                        values[loop.grains.key] = min(size, extent - along * size) // loop.grain
                    body()
                    values[code.TURN.key] = turn
                place = "after its tiles"
                epilogue()
                self.core.pipes.finish()
            except SimulationError as error:
                raise error.within(f"core {self.core.number}, {place}") from None
            meter = Meter(tiling.cores)
            for cost, times in self.core.calls.items():
                meter.repeat(cost, times)
            spent.append(Spent(cast(dict[str, float], meter.pipes), round(cast(float, meter.cycles))))
        return spent

    def _cost(self, x: Instruction) -> Meter:
        meter = Meter(self.tiling.cores)
        meter.add(x, lambda size: value(size, self.values))
        return meter

    def _block(self, body: code.Body) -> Action:
        actions = []
        for instruction in body:
            try:
                check_operands(instruction)
            except SimulationError as error:
                raise error.within(str(instruction)) from None
            actions.append((instruction, self._action(instruction)))

        def run() -> None:
            for instruction, action in actions:
                try:
                    action()
                except SimulationError as error:
                    raise (error if error.place else error.within(str(instruction))) from None

        return run

    def _action(self, x: Instruction) -> Action:
        values = self.values
        match x:
            case code.Loop():
                return self._loop(x)
            case code.If():
                conditions, then, otherwise = evaluator(*x.conditions), self._block(x.body), self._block(x.otherwise)
                return lambda: then() if min(conditions(values), default=0) >= 0 else otherwise()
            case code.SetFlag() | code.WaitFlag():
                method = Pipes.set_flag if isinstance(x, code.SetFlag) else Pipes.wait_flag
                source, target, event = PIPES.index(x.source), PIPES.index(x.target), evaluator(x.event)
                return lambda: method(self.core.pipes, source, target, *event(values))
            case code.Barrier():
                pipe = PIPES.index(x.of)
                return lambda: self.core.pipes.barrier(pipe)
            case code.Compute() | code.Evaluate() | code.Bind() | code.Fail():
                return self._on_registers(x)
        return self._on_views(x)

    def _loop(self, x: code.Loop) -> Action:
        values, key, count, body = self.values, x.index.key, evaluator(x.count), self._block(x.body)

        def run() -> None:
            for index in range(*count(values)):
                values[key] = index
                body()

        return run

    def _scalar(self, operand: code.Scalar) -> Callable[[], Any]:
        if isinstance(operand, Constant):
            constant = convert(np.asarray(operand.value), operand.dtype)
            return lambda: constant

        def read() -> Any:
            if operand.name not in self.core.registers:
                raise SimulationError(Check.UNWRITTEN, f"nothing has defined the register {operand}")
            return self.core.registers[operand.name]

        return read

    def _on_registers(self, x: code.Compute | code.Evaluate | code.Bind | code.Fail) -> Action:
        values, cost = self.values, self._cost(x)
        if isinstance(x, code.Fail):
            numbers = evaluator(x.index, x.extent)

            def fail() -> None:
                raise IndexFault(x.fault, *numbers(values))

            return fail
        if isinstance(x, code.Bind):
            key, register = x.symbol.key, self._scalar(x.value)
            return lambda: values.update({key: int(register())})
        name, dtype = x.result.name, x.result.dtype.numpy
        operands = list(map(self._scalar, x.operands)) if isinstance(x, code.Compute) else []

        def run() -> None:
            if isinstance(x, code.Compute):
                result = x.op.reference(*[operand() for operand in operands])
            else:
                result = value(x.value, values)
            self.core.registers[name] = np.asarray(result).astype(dtype, copy=False)
            self.core.calls[cost] += 1

        return run

    def _on_views(self, x: Instruction) -> Action:
        assert x.pipe
        pipe, values = PIPES.index(x.pipe), self.values
        views = {name: view for name, view in vars(x).items() if isinstance(view, View)}
        local = [size for v in views.values() if isinstance(v.base, Tensor) for size in (v.base.slot, v.offset)]
        key_of = evaluator(*local, *(size for v in views.values() for size in (*v.shape, *v.strides)))
        far = next(((name, v) for name, v in views.items() if isinstance(v.base, Buffer)), None)
        locate = self._global(far[1]) if far else None
        operands = [
            (name, None if isinstance(operand, View) else self._scalar(operand))
            for name, operand in vars(x).items()
            if isinstance(operand, View | code.Scalar) and name not in ("result", "workspace")
        ]
        meaning, fixed_cost = MEANINGS.get(type(x)), self._cost(x) if x.pipe is code.Pipe.S else None
        bound: dict[tuple[int, ...], Any] = {}

        def run() -> None:
            key = key_of(values)
            if key not in bound:
                bound[key] = self._bind(x, views), fixed_cost or self._cost(x)
            regions, cost = bound[key]
            self.core.calls[cost] += 1
            if not regions:
                return
            if far and locate:
                regions[far[0]] = locate()
            pipes = self.core.pipes
            if isinstance(x, code.Iota):
                pipes.check(PIPES.index(code.Pipe.S), regions["result"], True)
            for name, region in regions.items():
                pipes.check(pipe, region, name in _WRITTEN)
            for name, region in regions.items():
                pipes.record(pipe, region, name in _WRITTEN, x)
            if meaning:
                result = meaning(x, *[scalar() if scalar else regions[name].read() for name, scalar in operands])
            elif isinstance(x, code.Read):
                self.core.registers[x.result.name] = regions["source"].read()[0]
                return
            elif isinstance(x, code.Gather):
                result = _gather(regions.get("table"), regions["indices"].read())
            else:
                result = np.arange(regions["result"].shape[-1])
            if "workspace" in regions:
                regions["workspace"].spoil()
            regions["result"].write(result)

        return run

    def _global(self, view: View) -> Callable[[], GlobalRegion]:
        assert isinstance(view.base, Buffer)
        stored, dtype, rank = self.memory[view.base.name], view.dtype.numpy, len(view.shape)
        numbers = evaluator(view.offset, *view.shape, *view.strides)

        def locate() -> GlobalRegion:
            offset, *rest = numbers(self.values)
            return GlobalRegion(stored, dtype, self.core.number, offset, rest[:rank], rest[rank:])

        return locate

    def _bind(self, x: Instruction, views: Mapping[str, View]) -> dict[str, Region | None]:
        """The instruction's regions at the present values, with None for a global one. None at all if it is empty."""
        shapes = {name: evaluator(*view.shape)(self.values) for name, view in views.items()}
        strides = {name: evaluator(*view.strides)(self.values) for name, view in views.items()}
        for name in views:
            if min(shapes[name] + strides[name]) < 0:
                raise SimulationError(
                    Check.BOUNDS, f"its {name} has the shape {[*shapes[name]]} and the strides {[*strides[name]]}"
                )
        if 0 in shapes.get("result", ()):
            return {}
        check_shapes(x, shapes)
        regions: dict[str, Region | None] = {}
        for name, view in views.items():
            if isinstance(view.base, Buffer):
                regions[name] = None
            elif 0 not in shapes[name]:
                slot, offset = evaluator(view.base.slot, view.offset)(self.values)
                form = form_of(x, name)
                regions[name] = Region(self.buffer, view.base, form, slot, offset, shapes[name], strides[name])
        for name, written in regions.items():
            for other, region in regions.items():
                if name not in _WRITTEN or other == name or not written or not region:
                    continue
                if overlap(written, region) and not (may_work_in_place(x) and written.coincides_with(region)):
                    raise SimulationError(Check.ILLEGAL, f"its {name} overlaps its operand {other}")
        return regions


def _gather(table: Region | None, indices: Array) -> Any:
    size = table.data.itemsize if table else 1
    if (indices % size).any():
        raise SimulationError(Check.MISALIGNMENT, f"an index is no multiple of its elements' {size} bytes")
    places, length = indices // size, table.shape[0] if table else 0
    if not table or places.min() < 0 or places.max() >= length:
        raise SimulationError(
            Check.BOUNDS, f"it reaches elements {places.min()} to {places.max()} of a table that has {length}"
        )
    table.require(table.marks[places])
    return table.data[places]
