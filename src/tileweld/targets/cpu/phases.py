"""Prints a phase: the function that runs its tiles, and the two that describe its tiling model to the solver."""

from __future__ import annotations

import functools
import re
from contextlib import ExitStack, nullcontext

from ...errors import UnsupportedError
from ...ir.dtypes import DType
from ...ir.program import PhaseCode
from ...ir.sizes import Size, minimum, stride, substitute
from ...ir.tile import PARITY, STEP, Contract, Phase, Sweep, TileLoop
from ...ir.tiling import TiledPhase
from ...ir.values import Role
from ...system.digests import digest
from ..c_text import Writer, comment, integer, operand, real
from . import c_text
from .body import all_hold
from .c_text import declare_size
from .contract.table import CpuOp
from .steps import each_step
from .sweeps import print_sweep

_MOST_LOOPS = 12  # TW_MOST_LOOPS
_INCLUDES = '#include "contract.h"\n#include "index.h"\n\n'
_WORTH_A_FUNCTION = 1200  # characters of a sweep, which take about ten times as long to compile as its call
_NAME = re.compile(r"(\w+)")


def print_phase(tiled: TiledPhase, width: int) -> PhaseCode:
    """The functions are printed once, and named later."""
    phase = tiled.phase
    if len(phase.loops) > _MOST_LOOPS:
        raise UnsupportedError(
            f"a kernel has {len(phase.loops)} axes that cannot be merged; the most is {_MOST_LOOPS}."
        )
    sweeps = _Sweeps()
    tiles, describe, costs = _print_task(phase, width, sweeps), _print_describe(tiled), _print_costs(tiled)
    counts, functions = f"{len(phase.loops)}, {len(tiled.cases)}", sweeps.functions.items()

    def unit(before: str, name: str) -> str:
        return (
            f"{_INCLUDES}{before}static void {name}_tiles{tiles}\n"
            f"TW_COLD static void {name}_describe{describe}\n"
            f"TW_COLD static void {name}_costs{costs}\n"
            f"const tw_phase {name} = {{{counts}, {name}_describe, {name}_costs, {name}_tiles}};\n"
        )

    # Units may be concatenated, and several may have one sweep.
    defined = (
        f"#ifndef {f.upper()}\n#define {f.upper()}\nstatic {head} {body}#endif\n\n" for f, (head, body) in functions
    )
    declared = (f"{head};\n" for _, (head, _) in functions)
    return PhaseCode(
        functools.partial(unit, "".join(defined)),
        functools.partial(unit, "".join(declared)),
        {symbol: f"{_INCLUDES}{head} {body}" for symbol, (head, body) in functions},
    )


class _Sweeps:
    """Makes a function of each long sweep of a phase. Phases that differ often have sweeps in common, as convolutions
    have their transforms, and those are then compiled once."""

    def __init__(self) -> None:
        self.types: dict[str, str] = {"job": "const tw_job *", "stream": "int "}  # of the variables around the sweeps
        self.functions: dict[str, tuple[str, str]] = {}  # the head and the body of each, by its symbol

    def statement(self, block: str) -> list[str]:
        """The lines that run a sweep, given its own."""
        if len(block) < _WORTH_A_FUNCTION:
            return block.splitlines()
        pieces = _NAME.split(block)
        used = {name: f"${n}" for n, name in enumerate(dict.fromkeys(filter(self.types.__contains__, pieces)))}
        nameless = "".join([used.get(piece, piece) for piece in pieces])
        symbol = f"tw_sweep_{digest(nameless, *map(self.types.__getitem__, used))}"
        head = f"void {symbol}({', '.join(self.types[name] + name for name in used) or 'void'})"
        self.functions.setdefault(symbol, (head, block if block.startswith("{") else f"{{\n{block}}}\n"))
        return [f"{symbol}({', '.join(used)});"]


def _print_describe(tiled: TiledPhase) -> str:
    phase, out = tiled.phase, Writer()
    with out.block("(const int64_t *sizes, tw_range *ranges, tw_case *cases)"):
        out.may_ignore("sizes", "ranges")
        _declare_sizes(out, phase, "sizes")
        for loop in phase.loops:
            out(f"ranges[{loop.position}] = (tw_range){{{integer(loop.extent)}, {loop.align}, {int(loop.divides)}}};")
        for number, case in enumerate(tiled.cases):
            order = ", ".join(str(axis.loop.position) for axis in case.order if axis.loop) or "0"
            out(f"cases[{number}] = (tw_case){{{integer(case.score)}, {{{order}}}}};")
    return str(out)


def _print_costs(tiled: TiledPhase) -> str:
    phase, out = tiled.phase, Writer()
    with out.block("(const int64_t *sizes, const int64_t *factors, tw_costs *costs)"):
        out.may_ignore("sizes", "factors")
        _declare_sizes(out, phase, "sizes")
        for loop in phase.loops:
            declare_size(out, loop.factor, f"factors[{loop.position}]")
            declare_size(out, loop.grains, _grains(loop, 0))
        costs = tiled.costs
        totals = {"fast_memory": costs.fast_memory, "footprint": costs.footprint, "written": costs.written}
        for field, size in {**costs.pipes, **totals, "flops": costs.flops, "scratch": phase.scratch_bytes}.items():
            out(f"costs->{field} = {real(size)};")
    return str(out)


def _declare_sizes(out: Writer, phase: Phase, source: str) -> None:
    for position, size in enumerate(phase.sizes):
        declare_size(out, size, f"{source}[{position}]")


def _grains(loop: TileLoop, start: Size) -> str:
    size = loop.size // loop.grain
    return integer(size if loop.divides else minimum(size, (loop.extent - start) // loop.grain))


def _print_task(phase: Phase, width: int, sweeps: _Sweeps) -> str:
    out = Writer()
    sizes = (*phase.sizes, *(size for loop in phase.loops for size in (loop.factor, loop.number, loop.grains)))
    sizes += (STEP, PARITY, phase.steps.span) if phase.steps else ()
    sweeps.types |= dict.fromkeys(map(str, sizes), "int64_t ")
    sweeps.types |= {str(buffer): f"tw_{buffer.dtype} *" for buffer, _ in phase.scratch}
    read = {load.buffer for statement in phase.body for load in statement.loads}
    may_stream = {buffer for buffer in phase.buffers if buffer not in read}
    with out.block("(const void *argument, int64_t first, int64_t last, int64_t worker)"):
        out.may_ignore("worker")
        out("const tw_job *const job = argument;")
        _declare_sizes(out, phase, "job->sizes")
        for position, buffer in enumerate(phase.buffers):
            kind = f"{'' if buffer.role is Role.OUTPUT else 'const '}tw_{buffer.dtype}"
            sweeps.types[str(buffer)] = f"{kind} *"
            out.declare(buffer, f"{kind} *const {buffer} = job->buffers[{position}];")
        for loop in phase.loops:
            declare_size(out, loop.factor, f"job->tiling->factors[{loop.position}]")
        out("const int stream = job->tiling->stream;")
        out.declare("scratch", "char *const scratch = job->scratch + worker * job->tiling->scratch;")
        for buffer, offset in phase.scratch:
            out.declare(buffer, f"tw_{buffer.dtype} *const {buffer} = (void *)(scratch + {operand(offset)});")
        with out.block("for (int64_t tile = first; tile < last; tile++)"):
            rest = "tile"
            for loop in reversed(phase.loops):
                count = f"job->tiling->counts[{loop.position}]"
                declare_size(out, loop.number, f"{rest} % {count}" if loop.position else rest)
                declare_size(out, f"rest{loop.position}", f"{rest} / {count}")
                declare_size(out, loop.grains, _grains(loop, loop.start))
                rest = f"rest{loop.position}"
            with each_step(out, phase, width) as check:
                closing = next((x for x in phase.body if isinstance(x, Sweep) and x.when), None)
                for statement in phase.body:
                    if statement is closing:
                        check()
                    names = ", ".join(dict.fromkeys(b.name for b in statement.written))
                    out(comment(f"to {names}" if names else "prefetch"))
                    if isinstance(statement, Contract):
                        _print_contraction(out, statement)
                        continue
                    print_sweep(block := Writer(), statement, width, may_stream)
                    with out.block(f"if ({all_hold(statement.when)})") if statement.when else nullcontext():
                        out(*sweeps.statement(str(block)))
        rows = (each.op for each in phase.body if isinstance(each, Contract))
        for function in dict.fromkeys(op.afterwards for op in rows if isinstance(op, CpuOp) and op.afterwards):
            out(f"{function}();")
        out("if (stream) tw_fence();")
    return str(out)


def _print_contraction(out: Writer, contract: Contract) -> None:
    corner = dict.fromkeys(set(contract.axes) - set(contract.batch), 0)

    def matrix(name: str, offset: Size, *axes: object) -> list[str]:
        steps = [stride(offset, axis) if axis else 0 for axis in axes]
        assert None not in steps
        return [f"{name} + {operand(substitute(offset, corner))}", *(integer(step or 0) for step in steps)]

    assert isinstance(contract.op, CpuOp)
    packed = contract.b.buffer.role is Role.PANELS
    arguments = [
        *(integer(axis.extent if axis else 1) for axis in (contract.rows, contract.columns, contract.depth)),
        *matrix(contract.a.buffer.name, contract.a.offset, contract.rows),
        *matrix(contract.b.buffer.name, contract.b.offset, *(() if packed else (contract.depth, contract.columns))),
        *matrix(contract.result.name, contract.offset, contract.rows),
    ]
    routine = contract.op.routines[not packed]
    if epilogue := contract.epilogue:
        routine += "_finished"
        arguments += matrix(epilogue.bias.buffer.name, epilogue.bias.offset) if epilogue.bias else ["0"]
        arguments += (c_text.number(DType.F32, x) for x in (epilogue.low, epilogue.high))
    with ExitStack() as stack:
        for axis in contract.batch:
            stack.enter_context(out.block(f"for (int64_t {axis} = 0; {axis} < {integer(axis.extent)}; {axis}++)"))
        out(f"{routine}({', '.join(arguments)});")
