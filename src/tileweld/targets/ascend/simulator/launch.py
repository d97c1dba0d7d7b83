"""Runs one launch of a kernel: its phases, wave by wave."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping

from ....ir.tiling import TiledPhase
from ....ir.values import Buffer
from ..chips import Chip
from ..code import Function
from ..tiling.solution import KernelTiling
from .core import run_phase
from .global_memory import Stored
from .refusals import IndexFault, SimulationError
from .report import LaunchReport, busiest, summed


def launch(
    name: str,
    tiling: KernelTiling,
    functions: Mapping[TiledPhase, Function],
    chip: Chip,
    memory: Callable[[Buffer], Stored],
) -> LaunchReport:
    """An `IndexFault` that it raises has the program's number for the fault."""
    pipes, cycles = [], 0
    live = [(number, phase) for number, phase in enumerate(tiling.phases) if phase.cores]
    for _, wave in itertools.groupby(live, lambda pair: pair[1].wave):
        phases = dict(wave)
        written: dict[Stored, None] = {}
        for phase in phases.values():
            function = functions[phase.launch.tiled]
            instructions = function.instructions + (function.mixed.cube.instructions if function.mixed else [])
            stores = {view.base.name for x in instructions for view in x.writes}
            pairs = zip(function.phase.buffers, phase.launch.buffers, strict=True)
            written |= dict.fromkeys(memory(buffer) for parameter, buffer in pairs if parameter.name in stores)
        for stored in written:
            stored.start_wave()
        cores = []
        for number, phase in phases.items():
            buffers = list(map(memory, phase.launch.buffers))
            try:
                cores += run_phase(chip, functions[phase.launch.tiled], phase, buffers)
            except SimulationError as error:
                raise error.within(f"kernel {name}, phase {number}") from None
            except IndexFault as fault:
                raise IndexFault(phase.launch.faults[fault.fault], fault.index, fault.extent) from None
        for stored in written:
            stored.end_wave()
        pipes.append(busiest(core.pipes for core in cores))
        cycles += max((core.cycles for core in cores), default=0)
    ub_bytes = max((phase.ub_bytes for phase in tiling.phases), default=0)
    peak = sum(phase.peak_cycles for phase in tiling.phases) / chip.cube_cores
    return LaunchReport(name, tiling.cores, ub_bytes, summed(pipes), cycles, peak / cycles if peak and cycles else None)
