"""Prints a kernel's host side: one function that chooses its schedule and tiles, and one that launches its phases."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ...ir.sizes import LARGEST, Parameter, Size, Symbol, parameters, substitute
from ...ir.tiling import Launch, Schedule, ScheduledKernel, TiledPhase
from ...ir.values import Buffer
from ..c_text import Writer, comment, integer, real
from .c_text import array, declare_size

PLAN_PARAMETERS = "(const int64_t *sizes, const tw_machine *machine, tw_choice *choice, tw_tiling *tilings)"
RUN_PARAMETERS = (
    "(tw_call *call, const int64_t *sizes, void *const *buffers, const tw_choice *choice, const tw_tiling *tilings, "
    "char *workspace)"
)


@dataclass(frozen=True)
class Signature:
    """What a kernel is called with, in order."""

    sizes: tuple[Parameter, ...]
    buffers: tuple[Buffer, ...]
    faults: tuple[int, ...]
    tilings: int

    @staticmethod
    def of(kernel: ScheduledKernel) -> Signature:
        launches = [launch for schedule in kernel.schedules for launch in schedule.launches]
        made = {size for launch in launches for size, _ in launch.exports}
        others = [size for s in kernel.schedules for size in (s.score, *(buffer.size for buffer in s.workspace))]
        used = [
            *(size for launch in launches for size in launch.sizes),
            *(s for size in others for s in parameters(size)),
        ]
        buffers = (b for s in kernel.schedules for launch in s.launches for b in launch.buffers if b not in s.workspace)
        return Signature(
            tuple(size for size in dict.fromkeys(used) if size not in made),
            tuple(dict.fromkeys(buffers)),
            tuple(dict.fromkeys(fault for launch in launches for fault in launch.faults)),
            len(launches),
        )


def print_kernel(name: str, kernel: ScheduledKernel, phase_name: Callable[[TiledPhase], str]) -> str:
    """The text depends on the name and the kernel's structure alone."""
    signature, out = Signature.of(kernel), Writer()
    renamed = {
        size: Symbol(f"s{position}", min(size.low, 0), max(size.high, LARGEST))
        for position, size in enumerate(signature.sizes)
    }
    starts = [sum(len(s.launches) for s in kernel.schedules[:end]) for end in range(len(kernel.schedules))]

    def declare_sizes() -> None:
        out.may_ignore("sizes")
        for position in range(len(renamed)):
            declare_size(out, f"s{position}", f"sizes[{position}]")

    def sizes(launch: Launch) -> str:
        return array("const int64_t", (integer(renamed.get(size, size)) for size in launch.sizes))

    def export(launch: Launch, tiling: int) -> None:
        for size, loops in launch.exports:
            declare_size(out, size, " * ".join(f"tilings[{tiling}].counts[{x.position}]" for x in loops))

    def lines(buffer: Buffer) -> str:
        return f"tw_lines({real(own(buffer.size) * buffer.dtype.bytes)})"

    def own(size: Size) -> Size:
        return substitute(size, renamed)

    def plan(number: int, schedule: Schedule) -> None:
        for tiling, launch in enumerate(schedule.launches, starts[number]):
            results = f"&tilings[{tiling}], &options[{number}]"
            out(f"tw_solve(&{phase_name(launch.tiled)}, {sizes(launch)}, machine, {results});")
            export(launch, tiling)
        out(*(f"options[{number}].workspace += {lines(buffer)};" for buffer in schedule.workspace))

    def run(number: int, schedule: Schedule) -> None:
        pointers = {buffer: f"buffers[{position}]" for position, buffer in enumerate(signature.buffers)}
        for tiling, launch in enumerate(schedule.launches, starts[number]):
            export(launch, tiling)
            for buffer in (b for b in launch.buffers if b not in pointers):
                pointers[buffer] = out.fresh("passed")
                out(f"void *const {pointers[buffer]} = workspace;", f"workspace += {lines(buffer)};")
            buffers = array("void *const", (pointers[buffer] for buffer in launch.buffers))
            call = (
                f"tw_launch(call, &{phase_name(launch.tiled)}, &tilings[{tiling}], {sizes(launch)}, {buffers}, scratch)"
            )
            numbers = [str(1 + signature.faults.index(fault)) for fault in launch.faults]
            out(f"if ((fault = {call})) return {array('int', numbers)}[fault - 1];" if numbers else f"{call};")

    phases = dict.fromkeys(phase_name(launch.tiled) for schedule in kernel.schedules for launch in schedule.launches)
    out('#include "tiling.h"', "", f"extern const tw_phase {', '.join(phases)};", "")
    with out.block(f"void {name}_plan{PLAN_PARAMETERS}"):
        declare_sizes()
        out(
            f"tw_option options[] = {{{', '.join(f'{{.score = {integer(own(s.score))}}}' for s in kernel.schedules)}}};"
        )
        out(f"tw_rank(options, {len(kernel.schedules)});")
        for number, schedule in enumerate(kernel.schedules):
            with out.block(f"if (options[{number}].eligible) {comment(schedule.name)}"):
                plan(number, schedule)
        out(f"tw_choose(options, {len(kernel.schedules)}, choice);")
    out("")
    with out.block(f"int64_t {name}_run{RUN_PARAMETERS}"):
        declare_sizes()
        out("char *const scratch = workspace + choice->workspace;", *(["int64_t fault;"] if signature.faults else []))
        for number, schedule in enumerate(kernel.schedules):
            with out.block(f"if (choice->schedule == {number}) {comment(schedule.name)}"):
                run(number, schedule)
        shown = f"sizes, {len(signature.sizes)}, buffers, {len(signature.buffers)}"
        out(f"if (tw_observer.wrote) tw_observer.wrote({shown});", "return 0;")
    return str(out)
