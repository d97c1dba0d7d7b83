"""Prints a kernel's host side: one function that chooses its schedule and tiles, and one that launches its phases."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...ir.sizes import LARGEST, Parameter, Size, Symbol, parameters, substitute
from ...ir.tiling import Launch, Schedule, ScheduledKernel, TiledPhase
from ...ir.values import Buffer
from ...schedule.demand import launches_wanted, positive, substituted
from ..c_text import Writer, comment, integer, real
from .c_text import array, declare_size, holds

PLAN_PARAMETERS = "(const int64_t *sizes, const tw_machine *machine, tw_choice *choice, tw_tiling *tilings)"
RUN_PARAMETERS = (
    "(tw_call *call, const int64_t *sizes, void *const *buffers, const tw_choice *choice, const tw_tiling *tilings, "
    "char *workspace, int polls)"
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


def passed_on(call: str, faults: Sequence[str]) -> str:
    """Ends the function if the call was stopped, or raised one of its faults, which count from 1 and become these."""
    status = f"status < 0 ? status : {array('int', faults)}[status - 1]" if faults else "status"
    return f"if ((status = {call})) return {status};"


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

    def lines(buffer: Buffer, number: int) -> str:
        """What no launch of that schedule touches takes no room."""
        launches = enumerate(kernel.schedules[number].launches, starts[number])
        used = " || ".join(f"tilings[{tiling}].tiles" for tiling, launch in launches if buffer in launch.buffers)
        return f"{used} ? tw_lines({real(own(buffer.size) * buffer.dtype.bytes)}) : 0"

    def own(size: Size) -> Size:
        return substitute(size, renamed)

    def plan(number: int, schedule: Schedule) -> None:
        conditions = launches_wanted(schedule.launches, kernel.writes)
        for tiling, (launch, condition) in enumerate(zip(schedule.launches, conditions, strict=True), starts[number]):
            wanted = holds(substituted(condition, renamed))
            results = f"&tilings[{tiling}], &options[{number}]"
            out(f"tw_solve(&{phase_name(launch.tiled)}, {sizes(launch)}, machine, {wanted}, {results});")
            export(launch, tiling)
        out(*(f"options[{number}].workspace += {lines(buffer, number)};" for buffer in schedule.workspace))

    def run(number: int, schedule: Schedule) -> None:
        pointers = {buffer: f"buffers[{position}]" for position, buffer in enumerate(signature.buffers)}
        for tiling, launch in enumerate(schedule.launches, starts[number]):
            export(launch, tiling)
            for buffer in (b for b in launch.buffers if b not in pointers):
                pointers[buffer] = out.fresh("passed")
                out(f"void *const {pointers[buffer]} = workspace;", f"workspace += {lines(buffer, number)};")
            buffers = array("void *const", (pointers[buffer] for buffer in launch.buffers))
            arguments = f"&{phase_name(launch.tiled)}, &tilings[{tiling}], {sizes(launch)}, {buffers}, scratch, polls"
            out(passed_on(f"tw_launch(call, {arguments})", [str(1 + signature.faults.index(x)) for x in launch.faults]))

    phases = dict.fromkeys(phase_name(launch.tiled) for schedule in kernel.schedules for launch in schedule.launches)
    out('#include "tiling.h"', "", f"extern const tw_phase {', '.join(phases)};", "")
    with out.block(f"TW_COLD void {name}_plan{PLAN_PARAMETERS}"):
        declare_sizes()
        out(
            f"tw_option options[] = {{{', '.join(f'{{.score = {integer(own(s.score))}}}' for s in kernel.schedules)}}};"
        )
        if (count := kernel.schedules[-1].if_zero) is None:
            out(f"tw_rank(options, {len(kernel.schedules)});")
        else:
            last = len(kernel.schedules) - 1
            out(f"if ({holds(positive(own(count)))}) tw_rank(options, {last});", f"else options[{last}].eligible = 1;")
        for number, schedule in enumerate(kernel.schedules):
            with out.block(f"if (options[{number}].eligible) {comment(schedule.name)}"):
                plan(number, schedule)
        out(f"tw_choose(options, {len(kernel.schedules)}, choice);")
    out("")
    with out.block(f"int64_t {name}_run{RUN_PARAMETERS}"):
        declare_sizes()
        out("char *const scratch = workspace + choice->workspace;", "int64_t status;")
        for number, schedule in enumerate(kernel.schedules):
            with out.block(f"if (choice->schedule == {number}) {comment(schedule.name)}"):
                run(number, schedule)
        shown = f"sizes, {len(signature.sizes)}, buffers, {len(signature.buffers)}"
        out(f"if (tw_observer.wrote) tw_observer.wrote({shown});", "return 0;")
    return str(out)
