"""A model's kernels as text: what each computes, why it ends where it does, and how it is tiled at given sizes."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from ..dispatch import Dispatcher
from ..ir.program import Kernel, KernelNotes
from ..targets.cpu.runtime.solutions import UNSOLVED, Solution, SolvedPhase, watch
from ..tools.running import run_natively, simulated

_WIDTH = 118


def explain(model: Dispatcher, feeds: Mapping[str, ArrayLike]) -> str:
    """Runs the model, which checks the inputs and picks the build that they need."""
    if model.backend.is_simulated:
        from .explain_chip import explain_chip  # the CPU needs nothing that it imports

        run, simulator = simulated(model, feeds)
        lines = [*explain_chip(simulator.program, run), "", "Compile stages:", *_stages(simulator.seconds)]
        return "\n".join(lines) + "\n"
    _, build = run_natively(model, feeds)
    solutions = watch(build, lambda: model.run(feeds))
    hertz = _clock()
    distinct = len({kernel.source for kernel in build.kernels})
    lines = [
        f"{len(build.kernels)} kernels ({distinct} distinct) for {build.isa.name}, on {build.machine.threads} threads"
    ]
    for kernel, notes, solution in zip(build.kernels, build.notes, solutions, strict=True):
        lines += ["", *_kernel(kernel, notes, solution, hertz)]
    chosen = [phase for solution in solutions for phase in solution.phases[solution.schedule]]
    lines += ["", f"In all: {_totals(chosen, hertz)}"]
    lines += ["", f"Compile stages{' (of the compile that filled the cache)' if build.cached else ''}:"]
    return "\n".join([*lines, *_stages(build.seconds)]) + "\n"


def _stages(times: Mapping[str, float]) -> list[str]:
    return [f"  {stage:<24}{1e3 * seconds:9.1f} ms" for stage, seconds in times.items()]


def _kernel(kernel: Kernel, notes: KernelNotes, solution: Solution, hertz: float) -> Iterator[str]:
    yield f"{kernel.name}: {_totals(list(solution.phases[solution.schedule]), hertz)}"
    ops = ", ".join(op.replace(" ", "\N{NO-BREAK SPACE}") for op in kernel.ops) or "a copy"
    for line in textwrap.wrap(ops, _WIDTH, initial_indent="  ops: ", subsequent_indent=" " * 7):
        yield line.replace("\N{NO-BREAK SPACE}", " ")
    yield from (f"  apart from {border}" for border in notes.borders)
    if solution is UNSOLVED:
        return
    for number, ((name, descriptions), phases) in enumerate(zip(notes.schedules, solution.phases, strict=True)):
        if number != solution.schedule:
            verdict = _totals(list(phases), hertz) if phases else "its score rules it out at this size"
            yield f"  schedule {name}, not chosen: {verdict}"
            continue
        yield f"  schedule {name}"
        for position, (phase, (*axes, cases)) in enumerate(zip(phases, descriptions, strict=True)):
            tiling = phase.tiling
            tiles = [
                f"{tile} of {extent}{f' ({note})' if note else ''}"
                for tile, extent, note in zip(phase.tile, phase.extents, axes, strict=True)
            ]
            facts = [f"{tiling.tiles} tiles on {tiling.threads} threads"]
            facts += [f"{bytes_text(tiling.scratch)} of scratch"] * bool(tiling.scratch) + [
                "streaming stores"
            ] * tiling.stream
            case = cases.split()[tiling.chosen_case]
            yield f"    phase {position}, case {case}: tile {' x '.join(tiles) or 'whole'}; {', '.join(facts)}"


def _totals(phases: list[SolvedPhase], hertz: float) -> str:
    seconds = sum(phase.tiling.cycles for phase in phases) / hertz
    time = f"{1e3 * seconds:.3g} ms" if seconds >= 1e-3 else f"{1e6 * seconds:.3g} us"
    return f"{bytes_text(sum(phase.tiling.bytes for phase in phases))} moved, {time} predicted"


def bytes_text(count: float) -> str:
    unit, scale = next(
        pair for pair in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1)) if count >= pair[1] or pair[1] == 1
    )
    return f"{count / scale:.3g} {unit}"


def _clock() -> float:
    """The model counts cycles. Where the system does not say how fast they are, 3 GHz will do for a prediction."""
    path = Path("/proc/cpuinfo")
    found = re.search(r"cpu MHz\s*:\s*([1-9][\d.]*)", path.read_text()) if path.exists() else None
    return float(found[1]) * 1e6 if found else 3e9
