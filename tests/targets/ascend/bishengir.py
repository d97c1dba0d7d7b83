"""Huawei's compiler, from ascendnpu-ir, and the HIVM of a model's phases."""

import functools
import os
import re
import subprocess
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from tileweld.errors import UnsupportedError
from tileweld.frontends import onnx
from tileweld.targets.ascend.backend import compile_for_chip
from tileweld.targets.ascend.chips import CHIPS

CHIP = CHIPS["Ascend910B1"]
LOWER = f"--hacc-append-device-spec=target={CHIP.name}", "--optimize-hivm-pipeline=enable-auto-multi-buffer=true"


def package():
    if spec := find_spec("ascendnpuir"):
        return Path(spec.origin).parent
    (pytest.fail if os.environ.get("CI") else pytest.skip)("ascendnpu-ir is not installed")


def bishengir_opt(text, options=LOWER):
    command = [package() / "bin" / "bishengir-opt", *options]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=300)


@functools.cache
def has_routine(name):
    """The string table of a bitcode file has the names one after the other. These all end in a type or a rank."""
    libraries = ((package() / "lib" / f"meta_op.{core}.c220.bc").read_bytes() for core in ("aiv", "aic"))
    return any(f"_mlir_ciface_{name}".encode() in library for library in libraries)


def complaints(text):
    """Whatever stands between the text and calls into the device library."""
    result = bishengir_opt(text)
    # It exits with 0 after failing to align a buffer.
    found = [line[:300] for line in result.stderr.splitlines() if "error" in line.lower()]
    if result.returncode:
        return found or [f"exit status {result.returncode}"]
    lowered = {
        "pointer_cast",
        "set_flag",
        "wait_flag",
        "pipe_barrier",
        "set_mask_norm",
        "get_block_idx",
        "get_block_num",
        "get_sub_block_idx",
        "sync_block_set",
        "sync_block_wait",
    }
    found += [f"{op} is left" for op in set(re.findall(r"hivm\.hir\.(\w+)", result.stdout)) - lowered]
    routines = re.findall(r"func\.func private @(\w+)", result.stdout)
    found += [f"the library lacks {name}" for name in routines if not has_routine(name)]
    return (
        found
        if any(name.startswith(("store_ubuf_to_gm", "fixpipe")) for name in routines)
        else [*found, "nothing is stored"]
    )


def compiled(model):
    """`model` is a path or a ModelProto."""
    source = onnx.load(model if isinstance(model, Path) else model.SerializeToString())
    return compile_for_chip(onnx.to_graph(source), CHIP)


def sizes_of(program, shapes):
    """The value of each symbol, from the shape of each input."""
    parameters = program.plan.graph.parameters
    return {size: n for x in parameters for size, n in zip(x.dims, shapes[x.name], strict=True)}


def solutions(program, sizes):
    """For every phase of every schedule, once: its device code, and its tiling, or None if it cannot fit."""
    found = {}
    for kernel in program.plan.kernels:
        for schedule in kernel.schedules:
            try:
                phases = program.tiler.solve(replace(kernel, schedules=(schedule,)), sizes).phases
            except UnsupportedError:
                phases = [None] * len(schedule.launches)
            for launch, tiling in zip(schedule.launches, phases, strict=True):
                found[launch.tiled, tiling and (tiling.sizes, tiling.factors)] = program.functions[launch.tiled], tiling
    return list(found.values())
