"""Prints a fused kernel's device source: its phases, a function for each schedule, and the entry that picks one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ....ir.tiling import Launch, Schedule, ScheduledKernel, TiledPhase
from ....ir.values import Buffer
from ...c_text import Writer, comment
from ..code import Function
from ..tiling.host import HEADER_NAME, tiling_key
from ..tiling.settings import Settings
from .phases import print_phase
from .scalars import scalar_type
from .scopes import listed

SUPPORT_HEADERS = tuple(
    Path(__file__).with_name(f"tileweld_{name}.h") for name in ("rows", "scalars", "reductions", "cube")
)
EMULATION = Path(__file__).parent.with_name("include")  # the folder of a kernel_operator.h that runs on a CPU

_EXCHANGE = "workspace + t.exchange_offset"


@dataclass(frozen=True)
class Entry:
    """What a kernel's entry takes, in order: inputs, outputs, a record if it has faults, workspace and tiling."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    faults: tuple[int, ...]  # positions in `Lowered.faults`; the kernel numbers them from 1

    @staticmethod
    def of(kernel: ScheduledKernel) -> Entry:
        launches = [(launch, s.workspace) for s in kernel.schedules for launch in s.launches]
        buffers = dict.fromkeys(b for launch, workspace in launches for b in launch.buffers if b not in workspace)
        return Entry(
            tuple(buffer for buffer in buffers if buffer not in kernel.writes),
            tuple(buffer for buffer in buffers if buffer in kernel.writes),
            tuple(dict.fromkeys(fault for launch, _ in launches for fault in launch.faults)),
        )


def print_kernel(
    name: str,
    kernel: ScheduledKernel,
    function_of: Callable[[TiledPhase], Function],
    entry: Entry | None = None,
    struct: str = Settings.tiling_data_type_name,
) -> str:
    """The text depends on the name and the kernel's structure alone."""
    entry, out = entry or Entry.of(kernel), Writer()
    names = {buffer: f"input{n}" for n, buffer in enumerate(entry.inputs)}
    names |= {buffer: f"output{n}" for n, buffer in enumerate(entry.outputs)}
    record = ["fault"] * bool(entry.faults)
    parameters = [*names.values(), *record, "workspace"]
    schedules = {tiling_key(kernel, n): s for n, s in enumerate(kernel.schedules) if s.launches}
    mixed = [function_of(x.tiled).mixed for schedule in schedules.values() for x in schedule.launches]
    phases: dict[tuple[TiledPhase, tuple[int, ...]], str] = {}

    def phase(launch: Launch) -> tuple[TiledPhase, tuple[int, ...]]:
        return launch.tiled, tuple(1 + entry.faults.index(fault) for fault in launch.faults)

    def run(key: int, schedule: Schedule) -> None:
        places = names | {b: f"workspace + t.workspace_offset[{n}]" for n, b in enumerate(schedule.workspace)}
        calls = []
        for x in schedule.launches:
            exchanges = bool((own := function_of(x.tiled).mixed) and own.exchange)
            calls.append([*(places[b] for b in x.buffers), *[_EXCHANGE] * exchanges, *record * bool(x.faults)])
        used = {word.partition(" ")[0] for call in calls for word in call}
        declared = (f"GM_ADDR {word}" if word in used else "GM_ADDR" for word in parameters)
        *lines, last = listed(f"__aicore__ inline void schedule{key}", [f"const {struct}& t", *declared])
        out(comment(f"Schedule: {schedule.name}"), *lines)
        with out.block(last):
            for n, (launch, call) in enumerate(zip(schedule.launches, calls, strict=True)):
                if n:
                    with out.block(f"if (t.phases[{n}].wave != t.phases[{n - 1}].wave)"):
                        out("PipeBarrier<PIPE_ALL>();", f"SyncAll{'<false>' * any(mixed)}();")
                stem, arguments = phases[phase(launch)], ", ".join([f"t.phases[{n}]", *call])
                if own := function_of(launch.tiled).mixed:
                    out(f"if ASCEND_IS_AIC {stem}_cube({arguments});")
                if not own or own.helpers:
                    out(f"{'if ASCEND_IS_AIV ' * any(mixed)}{stem}({arguments});")
        out("")

    out(comment("Ascend C from tileweld. Launch it with the block count and tiling key that AutofuseTiling gives."))
    out(f'#include "{HEADER_NAME}"', '#include "kernel_operator.h"', *['#include "tileweld_cube.h"'] * any(mixed))
    out('#include "tileweld_reductions.h"', "")
    out(
        "namespace {",
        "",
        "using namespace AscendC;",
        "using tw::Rows, tw::tw_floor_div, tw::tw_least, tw::tw_most;",
        "",
    )
    for tiled, faults in dict.fromkeys(phase(x) for schedule in schedules.values() for x in schedule.launches):
        phases[tiled, faults] = f"phase{len(phases)}"
        out(*print_phase(phases[tiled, faults], function_of(tiled), faults).splitlines(), "")
    for key, schedule in schedules.items():
        run(key, schedule)
    out("}  // namespace", "")
    *lines, last = listed(
        f'extern "C" __global__ __aicore__ void {name}', [f"GM_ADDR {x}" for x in (*parameters, "tiling")]
    )
    out(*(comment(f"{word}: {scalar_type(buffer.dtype)}") for buffer, word in names.items()), *lines)
    with out.block(last):
        synchronises = any(len(schedule.launches) > 1 for schedule in schedules.values())
        kind = "MIX_AIV_1_0" if synchronises else "AIV_ONLY"
        if any(mixed):
            alone = not synchronises and all(x and not x.helpers for x in mixed)
            kind = "AIC_ONLY" if alone else f"MIX_AIC_1_{next(x for x in mixed if x).team_size}"
        out(f"KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_{kind});")
        out(f"REGISTER_TILING_DEFAULT({struct});", "GET_TILING_DATA(t, tiling);")
        out(*["if (GetBlockIdx() >= int64_t(t.block_dim)) return;"] * (not any(mixed)))
        for key in schedules:
            with out.block(f"if (TILING_KEY_IS({key}))"):
                out(f"schedule{key}({', '.join(['t', *parameters])});")
    return str(out)
