"""Prints one phase's device code as a function. Its sizes and tiles come from the tiling struct, so it serves all."""

from __future__ import annotations

from collections.abc import Container
from functools import lru_cache, partial

from ....ir.sizes import Size, Symbol, minimum, product, proves
from .. import code
from ..code import BLOCK, EVENTS, HELPER, TURN, Function, Memory, Mixed, Pipe
from ..cube.code import INSTRUCTIONS
from .calls import Calls
from .cube_calls import print_cube
from .scalars import element_type, formula, scalar_type
from .scopes import Scopes, listed

_LEFT_FREE = 8192  # of a function's `ub_bytes`, for Compare, Select and Gather
_READ_PAST = 256  # the most that Compare reads beyond a row; the host holds it back
_TAKEN = ("tiling", "fault", "pipe", "ub", "core", "first", "last", "tile", "half", "exchange")
_POSITIONS = {Memory.L1: "A1", Memory.L0A: "A2", Memory.L0B: "B2", Memory.L0C: "CO1", Memory.BTBUF: "C2"}


@lru_cache(maxsize=256)  # a model repeats its layers
def print_phase(name: str, function: Function, faults: tuple[int, ...]) -> str:
    """`faults` has the number to report for each of the phase's own. With any, the last parameter is their record.

    A phase with products has the functions NAME_cube and, unless it needs no helpers, NAME. Those take their exchange.
    """
    if not (mixed := function.mixed):
        return _Printer(function, faults, None).function(name)
    helpers = [_Printer(function, faults, mixed).function(name)] if mixed.helpers else []
    return "\n".join([_Printer(mixed.cube, faults, mixed).function(f"{name}_cube"), *helpers])


class _Printer:
    def __init__(self, function: Function, faults: tuple[int, ...], mixed: Mixed | None) -> None:
        self._function, self._faults, self._mixed = function, faults, mixed
        self._operands = {operand for x in function.instructions for operand in _registers_read(x)}
        self._out = Scopes(*_TAKEN)
        self._calls = Calls(self._out)

    def function(self, name: str) -> str:
        out, function, phase = self._out, self._function, self._function.phase
        used = {view.base for x in function.instructions for view in (*x.reads, *x.writes)}
        addresses = {buffer: out.unique(f"{buffer.name}_address") for buffer in phase.buffers if buffer in used}
        parameters = [f"GM_ADDR {addresses.get(buffer, '')}".rstrip() for buffer in phase.buffers]
        exchange = self._mixed.exchange if self._mixed else ()
        parameters += ["GM_ADDR exchange"] * bool(exchange)
        if self._faults:
            parameters.append("GM_ADDR" + " fault" * any(isinstance(x, code.Fail) for x in function.instructions))
        *lines, last = listed(f"__aicore__ inline void {name}", ["const AutofusePhaseTiling& tiling", *parameters])
        out(*lines)
        with out.block(last):
            helpers = function.mixed.helpers if function.mixed else 1
            out(f"const int64_t core = GetBlockIdx(){' / 2' * (helpers == 2)} - int64_t(tiling.first_core);")
            out.offer(HELPER, "int64_t", HELPER.name, lambda: f"GetBlockIdx() % {helpers}")
            out("if (core < 0 || core >= int64_t(tiling.cores)) return;")
            for position, size in enumerate(phase.sizes):
                out.offer(size, "int64_t", size.name, partial("tiling.sizes[{}]".format, position))
            for position, loop in enumerate(phase.loops):
                out.offer(loop.factor, "int64_t", loop.factor.name, partial("tiling.factors[{}]".format, position))
            if self._mixed:
                *starts, end = (partial(out.size, offset, "bytes") for offset in self._mixed.exchange_offsets)
                places = zip(exchange, starts, strict=True)
                addresses |= {b: f"exchange + core * ({end()}) + {start()}" for b, start in places if b in used}
            for buffer, address in addresses.items():
                out.call(buffer, out.unique(buffer.name))
                out(f"const auto {out.name(buffer)} = tw::Global<{element_type(buffer.dtype)}>({address});")
            self._allocate(used)
            out("")
            self._body(function.prologue)
            self._tiles()
            self._body(function.epilogue)
        return str(out)

    def _allocate(self, used: Container[object]) -> None:
        out, function = self._out, self._function
        wants_room = any(isinstance(x, code.Compare | code.Select | code.Gather) for x in function.instructions)
        spare = f" - {_LEFT_FREE} + {_READ_PAST}" if wants_room else ""
        out("", "TPipe pipe;")
        memories = dict.fromkeys(tensor.memory for tensor in function.addresses)
        for memory in (memory for memory in memories if memory is not Memory.UB):
            name, size = memory.name.lower(), next(t.bytes for t in function.addresses if t.memory is memory)
            out(f"TBuf<TPosition::{_POSITIONS[memory]}> {name};", f"pipe.InitBuffer({name}, {size});")
        if Memory.UB in memories:
            out("TBuf<TPosition::VECCALC> ub;", f"pipe.InitBuffer(ub, tw_most(tiling.ub_bytes{spare}, {BLOCK}));")
        for tensor, address in function.addresses.items():
            if tensor in used:
                start = out.size(address // tensor.dtype.bytes, "start")
                out.call(tensor, out.unique(tensor.name))
                at = f"[{start}]" if address != 0 else ""
                held = f"{tensor.memory.name.lower()}.Get<{element_type(tensor.dtype)}>()"
                out(f"const auto {out.name(tensor)} = {held}{at};")
        counts: dict[tuple[Pipe, Pipe], int] = {}
        for flag in function.instructions:
            if isinstance(flag, code.SetFlag | code.WaitFlag):
                counts[flag.source, flag.target] = max(counts.get((flag.source, flag.target), 0), _bound(flag.event))
        for pipes, count in counts.items():
            out.call(pipes, out.unique(_event(*pipes).lower()))
            out(f"const tw::Events<HardEvent::{_event(*pipes)}, {count}> {out.name(pipes)}(pipe);")

    def _tiles(self) -> None:
        out, loops, tile = self._out, self._function.phase.loops, Symbol("tile")
        out("const int64_t first = core * tiling.tiles_per_core;")
        out("const int64_t last = tw_least(first + tiling.tiles_per_core, tiling.tiles);")
        counts = [out.short(loop.count, "tiles") for loop in loops]
        with out.block("for (int64_t tile = first; tile < last; tile++)"):
            out.call(tile, "tile")
            out.offer(TURN, "int64_t", TURN.name, lambda: "tile - first")
            for position, loop in enumerate(loops):
                number = partial(self._digit, product(counts[position + 1 :]), counts[position] if position else None)
                valid = minimum(loop.size, loop.extent - loop.start) // loop.grain
                out.offer(loop.number, "int64_t", loop.number.name, number)
                out.offer(loop.grains, "int64_t", loop.grains.name, partial(out.expression, valid))
            self._body(self._function.body)

    def _digit(self, weight: Size, count: Size | None) -> str:
        """Of the tile's number."""
        steps = [("/", weight)] * (weight != 1) + ([("%", count)] if count is not None else [])
        texts = ((sign, self._out.expression(size)) for sign, size in steps)
        return "tile" + "".join(f" {sign} {f'({text})' if ' ' in text else text}" for sign, text in texts)

    def _body(self, body: code.Body) -> None:
        for instruction in body:
            self._instruction(instruction)

    def _instruction(self, instruction: code.Instruction) -> None:
        out, calls = self._out, self._calls
        match instruction:
            case code.Loop(index, count, body):
                with out.loop(index, count, index.name):
                    self._body(body)
            case code.If(conditions, body, otherwise):
                test = " && ".join(f"{out.expression(condition)} >= 0" for condition in conditions) or "true"
                self._branches(test, body, otherwise)
            case code.SetFlag(source, target, event) | code.WaitFlag(source, target, event):
                flag = f"{out.name((source, target))}[{out.size(event, 'slot')}]"
                out(f"{type(instruction).__name__}<HardEvent::{_event(source, target)}>({flag});")
            case code.Barrier(pipe):
                out(f"PipeBarrier<PIPE_{pipe.value}>();")
            case code.Let(symbol, value):
                out.offer(symbol, "int64_t", symbol.name, partial(out.expression, value))
            case code.Signal(pipe, number):
                out(f"CrossCoreSetFlag<2, PIPE_{pipe.value}>({number});")
            case code.Await(number):
                out(f"CrossCoreWaitFlag({number});")
            case code.Read(result, source):
                self._define(result, f"{out.name(source.base)}.GetValue({calls.offset(source)})")
            case code.Write(result, value):
                out(f"{out.name(result.base)}.SetValue({calls.offset(result)}, {calls.scalar(value, result.dtype)});")
            case code.Compute(op, result, operands):
                self._define(result, formula(op, result.dtype, [calls.scalar(x) for x in operands]))
            case code.Evaluate(result, value):
                self._define(result, out.expression(value))
            case code.Bind(symbol, value):
                out.call(symbol, out.name(value))
            case code.Fail(fault, index, extent):
                out(f"tw::Report(fault, {self._faults[fault]}, {out.expression(index)}, {out.expression(extent)});")
            case _ if isinstance(instruction, INSTRUCTIONS):
                print_cube(out, calls, instruction)
            case _:
                calls.print(instruction)

    def _branches(self, test: str, body: code.Body, otherwise: code.Body) -> None:
        with self._out.block(f"if ({test})"):
            self._body(body)
            if otherwise:
                self._out.otherwise()
                self._body(otherwise)

    def _define(self, register: code.Register, value: str) -> None:
        self._out.call(register, self._out.unique(register.name))
        hint = "" if register in self._operands else "[[maybe_unused]] "
        self._out(f"{hint}const {scalar_type(register.dtype)} {self._out.name(register)} = {value};")


def _registers_read(instruction: code.Instruction) -> list[code.Register]:
    """Without the one that a Bind names, whose symbol may never be printed."""
    if isinstance(instruction, code.Compute):
        return [x for x in instruction.operands if isinstance(x, code.Register)]
    operands = (x for name, x in vars(instruction).items() if name != "result")
    return [] if isinstance(instruction, code.Bind) else [x for x in operands if isinstance(x, code.Register)]


def _event(source: Pipe, target: Pipe) -> str:
    return f"{source.value}_{target.value}"


def _bound(event: Size) -> int:
    """How many ids the flag may stand for."""
    return next((count for count in range(1, EVENTS) if proves(count - 1 - event)), EVENTS)
