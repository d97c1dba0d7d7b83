"""Writes a chip's program: each distinct kernel's files, each launch's TBE document, the constants and the plan."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ....ir.ops import Array
from ....ir.program import Deferral
from ....ir.tiling import ScheduledKernel
from ....system.folder import exporting, write
from ....system.text import counted, megabytes_text
from ...backend import Request
from ...report import Export
from ..ascendc.kernels import EMULATION, SUPPORT_HEADERS, print_kernel
from ..hivm import has_ops, print_function
from ..program import ChipProgram, NamedStep
from ..simulator.host import Simulator
from ..tbe import step_document
from ..tbe.scope import FusionError
from ..tiling import host
from ..tiling.model_info import model_info
from ..tiling.solution import KernelTiling
from ..tiling.tiler import arguments
from .example import Example
from .plan import PlanWriter, Written
from .project import ENTRIES, launcher, store_case, write_project

_ENTRIES = ("plan.json", "constants.bin", "kernels", "tbe", "include", "emulation", *ENTRIES)
_CONSTANT_ALIGNMENT = 512


def export(job: Export, build: Callable[[Request], Simulator | Deferral]) -> list[str]:
    with exporting(job.folder, _ENTRIES) as folder:
        made, inputs, values = job.built(build)
        example, chip = Example(made.program.plan.graph, job.shapes(inputs)), made.program.chip
        with job.progress("writing"):
            summary = export_program(made.program, example, values, folder)
        with job.progress("simulating a case to check"):
            has_case = store_case(made, job.samples(inputs), folder)
    notes = [f"note: {chip.caveat}, and its Ascend C keeps to a 910B's limits"] if chip.caveat else []
    if not has_case:
        notes.append("note: no made-up inputs suit the model and are quick to simulate; put your own case in check/")
    return [f"exported {summary} for {chip}", f"plan: {Path(job.folder, 'plan.json')}", *notes]


def export_program(program: ChipProgram, example: Example, assumed: Mapping[str, Array], folder: Path) -> str:
    """`assumed` has the values of inputs that the program was compiled for. Says what it wrote.

    No path holds a name from the model.
    """
    kernels, written = _Kernels(program, folder), {}
    for number, named in enumerate(program):
        if isinstance(named.step, ScheduledKernel):
            tiling = program.tiler.solve(named.step, {size: example(size) for size in arguments(named.step)})
            written[named] = Written(_document(named, number, program, folder), kernels.add(named, tiling), tiling)
    with (folder / "constants.bin").open("wb") as file:
        plan = PlanWriter(program, example, written, lambda array: _append(file, array)).document(assumed)
        constant_bytes = file.tell()
    plan |= {"constants": "constants.bin", "kernels": kernels.files}
    write(folder / "plan.json", json.dumps(plan, indent=1) + "\n")
    for header in (*SUPPORT_HEADERS, *host.SOLVER_HEADERS):
        write(folder / "include" / header.name, header.read_text())
    for header in sorted(EMULATION.rglob("*.h")):
        write(folder / "emulation" / header.relative_to(EMULATION), header.read_text())
    write_project(folder, program.chip, kernels.files)
    launches = counted(len(written), "fused kernel")
    return f"{launches} ({len(kernels.files)} distinct) and {megabytes_text(constant_bytes)} of constants"


class _Kernels:
    """Kernels whose files would differ only in their name are written once, under the first's."""

    def __init__(self, program: ChipProgram, folder: Path) -> None:
        self._program, self._folder = program, folder
        self._names: dict[object, str] = {}
        self.files: dict[str, dict[str, Any]] = {}

    def add(self, named: NamedStep, tiling: KernelTiling) -> str:
        kernel, program = named.step, self._program
        assert isinstance(kernel, ScheduledKernel)
        key = (
            print_kernel("kernel", kernel, program.functions.__getitem__),
            host.tiling_source(program.tiler, kernel),
            tuple((phase.launch.tiled, phase.sizes, phase.factors) for phase in tiling.phases),
        )
        name = self._names.setdefault(key, named.name)
        if name == named.name:
            self.files[name] = {
                "device": self._write(
                    name, f"device/{name}_op_kernel.cpp", print_kernel(name, kernel, program.functions.__getitem__)
                ),
                "host": self._write(name, f"host/{name}_tiling_func.cpp", key[1]),
                "launch": self._write(name, f"{name}_launch.cpp", launcher(name, kernel)),
                "tiling_data": self._write(name, host.HEADER_NAME, host.tiling_header(program.tiler, kernel)),
                "model_info": self._write(name, "model_info.json", model_info(program.tiler, kernel)),
                "hivm": [self._hivm(name, number, tiling) for number in range(len(tiling.phases))],
            }
        return name

    def _hivm(self, name: str, number: int, tiling: KernelTiling) -> str | None:
        phase = tiling.phases[number]
        function = self._program.functions[phase.launch.tiled]
        if not has_ops(function, phase):
            return None
        text = print_function(f"{name}_phase{number}", function, phase)
        return self._write(name, f"{name}_phase{number}.mlir", text)

    def _write(self, name: str, file: str, text: str) -> str:
        write(self._folder / (path := f"kernels/{name}/{file}"), text)
        return path


def _document(named: NamedStep, number: int, program: ChipProgram, folder: Path) -> dict[str, str]:
    try:
        text = step_document(named.step, named.plan, program.chip, number)
    except FusionError as rejection:
        warnings.warn(f"{named.name} has no TBE fusion JSON: {rejection}", stacklevel=2)
        return {"tbe_rejection": str(rejection)}
    assert text is not None
    write(folder / (path := f"tbe/{named.name}.json"), text)
    return {"tbe": path}


def _append(file: BinaryIO, array: Array) -> int:
    """Gives the array's offset."""
    file.write(bytes(-file.tell() % _CONSTANT_ALIGNMENT))
    offset = file.tell()
    file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return offset
