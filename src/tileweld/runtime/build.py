"""A build: a program's library and weights in the cache, and how they become something to call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import TileweldError
from ..ir.program import Fault, Kernel, KernelNotes, Program, TensorInfo
from ..targets.cpu.isa import Isa
from .cache import Entry
from .machine import Machine
from .shim import Outcome, Shim, loading

LIBRARY = "model.so"
WEIGHTS = "weights.bin"

NO_MEMORY, FIRST_FAULT = 1, 2  # statuses of abi.h


@dataclass(frozen=True)
class Build:
    """A loaded program."""

    call: Callable[[object], Outcome]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    kernels: tuple[Kernel, ...]
    notes: tuple[KernelNotes, ...]
    faults: tuple[Fault, ...]
    seconds: dict[str, float]  # of each stage of the compile that made it, whenever that was
    cached: bool  # whether this start skipped that compile
    library: Path
    weight_bytes: int
    panel_bytes: int
    isa: Isa
    machine: Machine


@dataclass(frozen=True)
class Deferral:
    """Stands for a build that cannot be made until the values of some inputs are known."""

    needs: tuple[str, ...]
    inputs: tuple[TensorInfo, ...]  # as the model declares them
    outputs: tuple[TensorInfo, ...]


def facts_of(result: Program | Deferral, seconds: dict[str, float]) -> dict[str, Any]:
    """What the manifest keeps, as JSON."""
    ports = {"inputs": _dump_tensors(result.inputs), "outputs": _dump_tensors(result.outputs)}
    if isinstance(result, Deferral):
        return ports | {"needs": result.needs}
    sources = {text: i for i, text in enumerate(dict.fromkeys(kernel.source for kernel in result.kernels))}
    return ports | {
        "sources": list(sources),
        "kernels": [(kernel.name, kernel.ops, sources[kernel.source]) for kernel in result.kernels],
        "notes": [(note.borders, note.schedules) for note in result.notes],
        "faults": [(fault.message, fault.broadcast) for fault in result.faults],
        "panel_bytes": result.panel_bytes,
        "seconds": seconds,
    }


def write_weights(program: Program, path: Path) -> None:
    with open(path, "wb") as file:
        for weight in program.weights:
            file.seek(weight.offset)
            file.write(weight.make().reshape(-1).view(np.uint8).data)
        file.truncate(program.weight_bytes)


def load(entry: Entry, shim: Shim, isa: Isa, machine: Machine, *, cached: bool) -> Build | Deferral:
    facts = entry.facts
    inputs, outputs = _load_tensors(facts["inputs"]), _load_tensors(facts["outputs"])
    if "needs" in facts:
        return Deferral(tuple(facts["needs"]), inputs, outputs)

    # Copied and not mapped: few file systems give huge pages, and at batch 1 the TLB limits how fast weights stream.
    try:
        weights = shim.allocate(entry.size(WEIGHTS), np.dtype(np.uint8))
    except MemoryError:
        raise TileweldError(f"not enough memory for the model's {entry.size(WEIGHTS):,} bytes of weights") from None
    entry.read_into(WEIGHTS, weights.data, machine.threads)

    library = entry.checked_path(LIBRARY)
    ports = tuple((info.name, info.dtype, len(info.shape), info.updated) for info in (*inputs, *outputs))
    fixed = tuple(size if isinstance(size, int) else -1 for info in inputs for size in info.shape)
    with loading(library):
        call = shim.bind(bytes(library), weights, machine, len(inputs), ports, fixed, None)
    return Build(
        call=call,
        inputs=inputs,
        outputs=outputs,
        kernels=tuple(Kernel(name, tuple(ops), facts["sources"][i]) for name, ops, i in facts["kernels"]),
        notes=tuple(KernelNotes(*_as_tuples(note)) for note in facts["notes"]),
        faults=tuple(Fault(*_as_tuples(fault)) for fault in facts["faults"]),
        seconds=facts["seconds"],
        cached=cached,
        library=library,
        weight_bytes=weights.nbytes,
        panel_bytes=facts["panel_bytes"],
        isa=isa,
        machine=machine,
    )


def _dump_tensors(infos: Sequence[TensorInfo]) -> list[Any]:
    return [(info.name, info.dtype.name, info.shape, info.updated) for info in infos]


def _load_tensors(rows: list[Any]) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(name, _dtype_named(dtype), tuple(shape), updated) for name, dtype, shape, updated in rows)


def _dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        import ml_dtypes  # few models need it, so a warm start does not pay for it

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(name)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
