"""Prints a phase: the function that runs its tiles, and the two that describe its tiling model to the solver."""

from __future__ import annotations

from contextlib import ExitStack

from ...errors import UnsupportedError
from ...ir.sizes import Size, minimum, stride, substitute
from ...ir.tile import Contract, Phase, TileLoop
from ...ir.tiling import TiledPhase
from ...ir.values import Role
from ..c_text import Writer, comment, integer, operand, real
from .c_text import declare_size
from .contract import packed_routine, strided_routine
from .sweeps import print_sweep

_MOST_LOOPS = 12  # TW_MOST_LOOPS


def print_phase(name: str, tiled: TiledPhase, width: int) -> str:
    phase, out = tiled.phase, Writer()
    if len(phase.loops) > _MOST_LOOPS:
        raise UnsupportedError(
            f"a kernel has {len(phase.loops)} axes that cannot be merged; the most is {_MOST_LOOPS}."
        )
    out('#include "contract.h"', '#include "index.h"', "")
    _print_task(out, name, phase, width)
    out("")
    with out.block(f"static void {name}_describe(const int64_t *sizes, tw_range *ranges, tw_case *cases)"):
        out.may_ignore("sizes", "ranges")
        _declare_sizes(out, phase, "sizes")
        for loop in phase.loops:
            out(f"ranges[{loop.position}] = (tw_range){{{integer(loop.extent)}, {loop.align}, {int(loop.divides)}}};")
        for number, case in enumerate(tiled.cases):
            order = ", ".join(str(axis.loop.position) for axis in case.order if axis.loop) or "0"
            out(f"cases[{number}] = (tw_case){{{integer(case.score)}, {{{order}}}}};")
    out("")
    with out.block(f"static void {name}_costs(const int64_t *sizes, const int64_t *factors, tw_costs *costs)"):
        out.may_ignore("sizes", "factors")
        _declare_sizes(out, phase, "sizes")
        for loop in phase.loops:
            declare_size(out, loop.factor, f"factors[{loop.position}]")
            declare_size(out, loop.grains, _grains(loop, 0))
        costs = tiled.costs
        totals = {"fast_memory": costs.fast_memory, "footprint": costs.footprint, "written": costs.written}
        for field, size in {**costs.pipes, **totals, "flops": costs.flops, "scratch": phase.scratch_bytes}.items():
            out(f"costs->{field} = {real(size)};")
    functions = f"{name}_describe, {name}_costs, {name}_tiles"
    out("", f"const tw_phase {name} = {{{len(phase.loops)}, {len(tiled.cases)}, {functions}}};")
    return str(out)


def _declare_sizes(out: Writer, phase: Phase, source: str) -> None:
    for position, size in enumerate(phase.sizes):
        declare_size(out, size, f"{source}[{position}]")


def _grains(loop: TileLoop, start: Size) -> str:
    size = loop.size // loop.grain
    return integer(size if loop.divides else minimum(size, (loop.extent - start) // loop.grain))


def _print_task(out: Writer, name: str, phase: Phase, width: int) -> None:
    read = {load.buffer for statement in phase.body for load in statement.loads}
    may_stream = {buffer for buffer in phase.buffers if buffer not in read}
    with out.block(f"static void {name}_tiles(const void *argument, int64_t first, int64_t last, int64_t worker)"):
        out.may_ignore("worker")
        out("const tw_job *const job = argument;")
        _declare_sizes(out, phase, "job->sizes")
        for position, buffer in enumerate(phase.buffers):
            kind = f"{'' if buffer.role is Role.OUTPUT else 'const '}tw_{buffer.dtype}"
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
            for statement in phase.body:
                out(
                    comment(
                        f"to {names}"
                        if (names := ", ".join(dict.fromkeys(b.name for b in statement.written)))
                        else "prefetch"
                    )
                )
                if isinstance(statement, Contract):
                    _print_contraction(out, statement)
                else:
                    print_sweep(out, statement, width, may_stream)
        out("if (stream) tw_fence();")


def _print_contraction(out: Writer, contract: Contract) -> None:
    corner = dict.fromkeys(set(contract.axes) - set(contract.batch), 0)

    def matrix(name: str, offset: Size, *axes: object) -> list[str]:
        steps = [stride(offset, axis) if axis else 0 for axis in axes]
        assert None not in steps
        return [f"{name} + {operand(substitute(offset, corner))}", *(integer(step or 0) for step in steps)]

    packed = contract.b.buffer.role is Role.PANELS
    arguments = [
        *(integer(axis.extent if axis else 1) for axis in (contract.rows, contract.columns, contract.depth)),
        *matrix(contract.a.buffer.name, contract.a.offset, contract.rows),
        *matrix(contract.b.buffer.name, contract.b.offset, *(() if packed else (contract.depth, contract.columns))),
        *matrix(contract.result.name, contract.offset, contract.rows),
    ]
    with ExitStack() as stack:
        for axis in contract.batch:
            stack.enter_context(out.block(f"for (int64_t {axis} = 0; {axis} < {integer(axis.extent)}; {axis}++)"))
        out(f"{(packed_routine if packed else strided_routine)(contract.b.dtype)}({', '.join(arguments)});")
