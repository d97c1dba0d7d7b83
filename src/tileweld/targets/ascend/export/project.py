"""Writes what makes an export a project: its build files and runner, each kernel's launcher, and a case to check."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ....errors import TileweldError, genuine
from ....ir.tiling import ScheduledKernel
from ....system.folder import write
from ...c_text import Writer, comment
from ...report import Samples
from ..ascendc.kernels import Entry
from ..ascendc.scopes import listed
from ..chips import Chip
from ..simulator.host import Run, Simulator
from ..simulator.refusals import SimulationError
from ..tiling.tiler import arguments
from .example import Example

ENTRIES = ("Makefile", "CMakeLists.txt", "model.cmake", "runner", "check")
_FILES = Path(__file__).with_name("files")
_MOST_CYCLES, _MOST_STEPS = 3_000_000, 4096  # of the stored case, which the simulator runs


def write_project(folder: Path, chip: Chip, kernels: Iterable[str]) -> None:
    for file in (path for path in _FILES.rglob("*") if path.is_file()):
        write(folder / file.relative_to(_FILES), file.read_text())
    limits = chip.cores, chip.ub_bytes, chip.l1_bytes, chip.l0a_bytes, chip.l0b_bytes, chip.l0c_bytes
    values = {"NPU_ARCH": f"dav-{chip.arch}", "CHIP_LIMITS": ",".join(map(str, limits)), "KERNELS": " ".join(kernels)}
    write(folder / "model.cmake", "".join(f"set({name} {value})\n" for name, value in values.items()))


def launcher(name: str, kernel: ScheduledKernel) -> str:
    """`Tile` and `Launch`, whose types are the same for all kernels."""
    out, entry, count = Writer(), Entry.of(kernel), len(arguments(kernel))
    out(comment("What the runner calls."), '#include "tileweld_launch.h"', "")
    out(f'#include "device/{name}_op_kernel.cpp"', "")
    rest = ["AutofuseTilingData* tiling", "uint64_t* workspace", "uint32_t* blocks", "uint32_t cores", "uint32_t ub"]
    out("\n".join(listed('extern "C" int64_t AutofuseTiling', [*["uint32_t"] * count, *rest])) + ";", "")
    with out.block("\n".join(listed('extern "C" int64_t Tile', [f"const int64_t*{' s' * bool(count)}", *rest]))):
        given = [*(f"s[{n}]" for n in range(count)), *(word.split()[-1] for word in rest)]
        out(f"return AutofuseTiling({', '.join(given)});")
    out("")
    with out.block('extern "C" void Launch(uint32_t blocks, aclrtStream stream, uint8_t** a)'):
        addresses = (f"a[{n}]" for n in range(len(entry.inputs) + len(entry.outputs) + bool(entry.faults) + 2))
        out(f"TILEWELD_LAUNCH({name}, blocks, stream, {', '.join(addresses)});")
    return str(out)


def store_case(simulator: Simulator, samples: Samples, folder: Path) -> bool:
    """The first inputs that the model accepts and that are quick to simulate, and their outputs."""
    for shapes, candidates in samples:
        try:
            for feeds in candidates if _cycles(simulator, shapes) <= _MOST_CYCLES else ():
                steps, before = itertools.count(), [feeds[info.name].copy() for info in simulator.inputs]

                def watch(*_: object, steps: itertools.count[int] = steps) -> None:
                    if next(steps) > _MOST_STEPS:
                        raise TileweldError("a loop may not end on these inputs")

                simulator.watcher = watch
                if isinstance(ran := simulator.simulate(feeds), Run):
                    (folder / "check").mkdir()
                    for stem, arrays in ("input", before), ("output", ran.report.outputs):
                        for number, array in enumerate(arrays):
                            np.save(folder / f"check/{stem}{number}.npy", array)
                    return True
        except genuine(TileweldError) as error:
            if isinstance(error, SimulationError):
                raise
    return False


def _cycles(simulator: Simulator, shapes: Mapping[str, tuple[int, ...]]) -> int:
    program = simulator.program
    example = Example(program.plan.graph, shapes)
    kernels = (named.step for named in program if isinstance(named.step, ScheduledKernel))
    return sum(program.tiler.solve(x, {size: example(size) for size in arguments(x)}).cycles for x in kernels)
