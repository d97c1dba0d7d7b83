"""Runs one launch of a phase: each core in turn, tile by tile, instruction by instruction."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from ....ir.evaluation import convert
from ....ir.ops import Array
from ....ir.values import Buffer
from ...expressions import Values, evaluator, value, values_of
from .. import code
from ..chips import Chip
from ..code import Constant, Function, Instruction, Tensor, View
from ..cube.code import FEW_FRACTALS, INSTRUCTIONS, Mmad
from ..cube.rows import SIDE
from ..tiling.costs import CUBE_PIPES, Meter, overlapped
from ..tiling.costs import PIPES as VECTOR_PIPES
from ..tiling.solution import PhaseTiling
from . import cube
from .cube import Cube
from .global_memory import GlobalRegion, Stored
from .local_memory import LocalMemory, Region
from .operations import MEANINGS, check_operands, check_shapes, form_of, may_work_in_place
from .ordering import PIPES, Pipes, overlap
from .refusals import Check, IndexFault, SimulationError

Action: TypeAlias = Callable[[], None]

_WRITTEN = frozenset({"result", "workspace"})  # the fields that an instruction writes


class _Waiting(NamedTuple):
    """A loop whose body waits for other cores."""

    loop: code.Loop
    body: list[_Stretch]


_Stretch: TypeAlias = Action | code.Await | _Waiting


class Spent(NamedTuple):
    """The cycles of one core, or of a cube core with its helpers."""

    pipes: Mapping[str, float]
    cycles: int


def run_phase(chip: Chip, function: Function, tiling: PhaseTiling, memory: Sequence[Stored]) -> list[Spent]:
    phase, mixed = function.phase, function.mixed
    if (wanted := tiling.first_core + tiling.cores) > (cores := chip.teams if mixed else chip.cores):
        raise SimulationError(Check.OVERFLOW, f"it needs {wanted} cores, and the chip has {cores}")
    values = values_of(zip(phase.sizes, tiling.sizes, strict=True))
    values |= values_of(zip((loop.factor for loop in phase.loops), tiling.factors, strict=True))
    named = {b.name: stored for b, stored in zip(phase.buffers, memory, strict=True)}
    exchange = {b: np.empty(value(b.size, values), b.dtype.numpy) for b in (mixed.exchange if mixed else ())}
    named |= {buffer.name: Stored(buffer.name, array, written=False) for buffer, array in exchange.items()}
    for local, use in mixed.use.items() if mixed else ():
        if (need := value(use, values)) > chip.bytes_of(local):
            raise SimulationError(
                Check.OVERFLOW, f"it takes {need} bytes of {local.value}, which has {chip.bytes_of(local)}"
            )
    programs = [mixed.cube, *[function] * mixed.helpers] if mixed else [function]
    members = [_Core(chip, x, n, dict(values), named, tiling.cores) for n, x in enumerate(programs)]
    tiles, spent = math.prod(value(loop.count, values) for loop in phase.loops), []
    for number in range(tiling.cores):
        if not (own := range(tiles)[number * tiling.tiles_per_core :][: tiling.tiles_per_core]):
            continue
        for buffer in exchange:
            named[buffer.name].forget()
        for stored in named.values():
            stored.history.clear()
        pipes = Pipes(len(members))
        try:
            _together([member.run(tiling.first_core + number, own, pipes) for member in members])
            pipes.finish()
        except SimulationError as error:
            raise error.within(f"core {tiling.first_core + number}" + ", after its tiles" * (not error.place)) from None
        tables = [member.pipe_cycles() for member in members]
        cycles = {pipe: max(table.get(pipe, 0) for table in tables) for each in tables for pipe in each}
        spent.append(
            Spent(cycles, round(cast(float, overlapped(cycles, 1 if not mixed or mixed.takes_turns else len(own)))))
        )
    return spent


def _together(runs: list[Iterator[str | None]]) -> None:
    """Each runs until it has to wait for another, and then says where. It gives None after any other progress."""
    stuck: list[str] = []
    while runs:
        run = runs.pop(0)
        if (place := next(run, "")) != "":
            runs.append(run)
        stuck = [*stuck, place] if place else []
        if runs and len(stuck) >= len(runs):
            raise SimulationError(
                Check.SYNCHRONISATION, "no other core sets that flag, so the wait never ends", stuck[0]
            )


class _Core:
    """A member of each team in turn. Each instruction becomes a closure once, which then runs at every tile."""

    def __init__(
        self, chip: Chip, function: Function, member: int, values: Values, memory: Mapping[str, Stored], teams: int
    ) -> None:
        self.function, self.member, self.values, self.memory = function, member, values, memory
        used = {code.Memory.UB} if not function.addresses else {tensor.memory for tensor in function.addresses}
        self.local = {local: LocalMemory(chip, function, values, local) for local in used}
        self.is_cube = code.Memory.UB not in used
        self.meter = partial(
            Meter,
            teams * (function.mixed.helpers if function.mixed else 1),
            CUBE_PIPES if self.is_cube else VECTOR_PIPES,
        )
        values[code.HELPER.key] = max(member - 1, 0)
        self.number, self.pipes, self.cube = 0, Pipes(), Cube()
        self.registers: dict[str, Any] = {}
        self.calls: Counter[Meter] = Counter()  # how often it has paid each cost
        self.parts = [self._stretches(body) for body in (function.prologue, function.body, function.epilogue)]

    def run(self, number: int, tiles: range, pipes: Pipes) -> Iterator[str | None]:
        self.number, self.pipes, self.registers, self.calls = number, pipes, {}, Counter()
        for local in self.local.values():
            local.reset()
        values, (prologue, body, epilogue) = self.values, self.parts
        loops = [(x, value(x.extent, values), value(x.size, values)) for x in self.function.phase.loops]
        values[code.TURN.key] = 0
        yield from self._through(prologue, "before its tiles")
        for turn, tile in enumerate(tiles, 1):
            place = f"tile {tile}"
            for loop, extent, size in reversed(loops):
                tile, along = divmod(tile, -(-extent // size))
                values[loop.number.key] = along
                values[loop.grains.key] = min(size, extent - along * size) // loop.grain
            yield from self._through(body, place)
            values[code.TURN.key] = turn
        yield from self._through(epilogue, "after its tiles")

    def pipe_cycles(self) -> dict[str, float]:
        meter = self.meter()
        for cost, times in self.calls.items():
            meter.repeat(cost, times)
        return cast(dict[str, float], meter.pipes)

    def _stretches(self, body: code.Body) -> list[_Stretch]:
        """An `Await` stands at the top of a body, or of loops there."""
        found: list[_Stretch] = []
        for waits, some in groupby(body, lambda x: any(isinstance(y, code.Await) for y in code.walk([x]))):
            if not waits:
                found.append(self._block(tuple(some)))
                continue
            for x in some:
                assert isinstance(x, code.Await | code.Loop)
                found.append(x if isinstance(x, code.Await) else _Waiting(x, self._stretches(x.body)))
        return found

    def _through(self, stretches: list[_Stretch], where: str) -> Iterator[str | None]:
        place = f"vector core {self.member - 1}, {where}" if self.member else where
        for stretch in stretches:
            if isinstance(stretch, _Waiting):
                for index in range(value(stretch.loop.count, self.values)):
                    self.values[stretch.loop.index.key] = index
                    yield from self._through(stretch.body, f"{where}, {stretch.loop.index} {index}")
                continue
            if isinstance(stretch, code.Await):
                yield None
                while not self.pipes.received(self.member, stretch.flag):
                    yield f"{place}, {stretch}"
                continue
            try:
                stretch()
            except SimulationError as error:
                raise error.within(place) from None

    def _pipe(self, pipe: code.Pipe) -> int:
        return self.member * len(PIPES) + PIPES.index(pipe)

    def _cost(self, x: Instruction) -> Meter:
        meter = self.meter()
        meter.add(x, lambda size: value(size, self.values))
        return meter

    def _block(self, body: code.Body) -> Action:
        actions = []
        for instruction in body:
            try:
                check_operands(instruction, self.is_cube)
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
                source, target, event = self._pipe(x.source), self._pipe(x.target), evaluator(x.event)
                return lambda: method(self.pipes, source, target, *event(values))
            case code.Barrier():
                pipe = self._pipe(x.of)
                return lambda: self.pipes.barrier(pipe)
            case code.Let():
                key, named = x.symbol.key, evaluator(x.value)
                return lambda: values.__setitem__(key, named(values)[0])
            case code.Signal():
                pipe = self._pipe(x.after)
                return lambda: self.pipes.signal(pipe, x.flag)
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
            if operand.name not in self.registers:
                raise SimulationError(Check.UNWRITTEN, f"nothing has defined the register {operand}")
            return self.registers[operand.name]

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
            self.registers[name] = np.asarray(result).astype(dtype, copy=False)
            self.calls[cost] += 1

        return run

    def _on_views(self, x: Instruction) -> Action:
        assert x.pipe
        pipe, values = self._pipe(x.pipe), self.values
        views = {name: view for name, view in vars(x).items() if isinstance(view, View)}
        local = [size for v in views.values() if isinstance(v.base, Tensor) for size in (v.base.slot, v.offset)]
        numbers = cube.numbers(x)
        key_of = evaluator(*numbers, *local, *(size for v in views.values() for size in (*v.shape, *v.strides)))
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
            self.calls[cost] += 1
            if not regions:
                return
            if far and locate:
                regions[far[0]] = locate()
            pipes = self.pipes
            if isinstance(x, Mmad) and value(x.step, values):
                regions = {name: region for name, region in regions.items() if name != "bias"}
            if isinstance(x, code.Iota):
                pipes.check(self._pipe(code.Pipe.S), regions["result"], True)
            for name, region in regions.items():
                pipes.check(pipe, region, name in _WRITTEN)
            for name, region in regions.items():
                pipes.record(pipe, region, name in _WRITTEN, x)
            if isinstance(x, INSTRUCTIONS):
                result = self.cube.run(x, regions, values)
                if isinstance(x, Mmad) and key[0] // SIDE * (key[2] // SIDE) >= FEW_FRACTALS:
                    pipes.barrier(pipe)
            elif meaning:
                result = meaning(x, *[scalar() if scalar else regions[name].read() for name, scalar in operands])
            elif isinstance(x, code.Read):
                self.registers[x.result.name] = regions["source"].read()[0]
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
            return GlobalRegion(stored, dtype, self.number, offset, rest[:rank], rest[rank:])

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
        if isinstance(x, INSTRUCTIONS):
            cube.check_shapes(x, shapes, strides, self.values)
        else:
            check_shapes(x, shapes)
        regions: dict[str, Region | None] = {}
        for name, view in views.items():
            if isinstance(view.base, Buffer):
                regions[name] = None
            elif 0 not in shapes[name]:
                slot, offset = evaluator(view.base.slot, view.offset)(self.values)
                form = form_of(x, name)
                regions[name] = Region(
                    self.local[view.base.memory], view.base, form, slot, offset, shapes[name], strides[name]
                )
        for name, written in regions.items():
            for other, region in regions.items():
                if name not in _WRITTEN or other == name or not written or not region or self.is_cube:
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
