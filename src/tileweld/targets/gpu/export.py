"""Writes each distinct kernel's Triton source and cubin, and a list of which step may launch which."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ...ir.program import Deferral
from ...system.folder import exporting, write
from ...system.text import counted
from ..backend import Request
from ..report import Export
from . import prelude
from .compiling import HELPERS, compile_all

if TYPE_CHECKING:
    from .backend import GpuExecutable

_HEADER = """\
import triton
import triton.language as tl
{helpers}from triton.language.extra import libdevice


@triton.jit
"""


def export(job: Export, build: Callable[[Request], GpuExecutable | Deferral]) -> list[str]:
    with exporting(job.folder, ("kernels.json", "kernels")) as folder:
        program = job.built(build)[0].program
        codes = {named: program.codes(named) for named in program}
        with job.progress("compiling kernels"):
            kernels = compile_all((code for found in codes.values() for code in found), program.gpu)
        names = {code: f"{code.name}_{number}" for number, code in enumerate(kernels)}
        facts = {}
        for code, kernel in kernels.items():
            used = ", ".join(name for name in HELPERS if name in code.text)
            header = _HEADER.format(helpers=f"from prelude import {used}\n" * bool(used))
            write(path := folder / "kernels" / f"{names[code]}.py", header + code.text)
            path.with_suffix(".cubin").write_bytes(kernel.asm["cubin"])
            facts[names[code]] = {"function": code.name, "arguments": dict(code.signature), "warps": code.warps}
            facts[names[code]] |= {"stages": kernel.metadata.num_stages, "shared_bytes": kernel.metadata.shared}
        if kernels:
            shutil.copyfile(prelude.__file__, folder / "kernels" / "prelude.py")
        steps = [
            {"name": named.name, "ops": list(map(str, named.step.origins)), "kernels": [names[x] for x in found]}
            for named, found in codes.items()
        ]
        write(
            folder / "kernels.json",
            json.dumps({"target": str(program.gpu), "steps": steps, "kernels": facts}, indent=1),
        )
    summary = f"{counted(len(program.kernels), 'kernel')} in {counted(len(kernels), 'case')}"
    return [f"exported {summary} for {program.gpu}", f"list: {Path(job.folder, 'kernels.json')}"]
