"""A build: a program's library and weights in the cache, and how they become something to call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import TileweldError, genuine
from ..ir.program import (
    Fault,
    Kernel,
    KernelNotes,
    Ports,
    Program,
    TensorInfo,
    dump_info,
    dump_port,
    load_info,
    load_port,
)
from ..targets.cpu.isa import Isa
from .cache import Stored
from .foreign import ForeignOps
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
    ports: Ports | None = None
    foreign: tuple[str, ...] = ()  # the ops that run on the fallback


@dataclass(frozen=True)
class Deferral:
    """Stands for a build that cannot be made until the values of some inputs are known."""

    needs: tuple[str, ...]
    inputs: tuple[TensorInfo, ...]  # as the model declares them
    outputs: tuple[TensorInfo, ...]
    ports: Ports | None = None


def facts_of(result: Program | Deferral, seconds: dict[str, float]) -> dict[str, Any]:
    """What the manifest keeps, as JSON."""
    ports = {
        "inputs": list(map(dump_info, result.inputs)),
        "outputs": list(map(dump_info, result.outputs)),
        "ports": _dump_ports(result.ports),
    }
    if isinstance(result, Deferral):
        return ports | {"needs": result.needs}
    sources = {text: i for i, text in enumerate(dict.fromkeys(kernel.source for kernel in result.kernels))}
    return ports | {
        "sources": list(sources),
        "kernels": [(kernel.name, kernel.ops, sources[kernel.source]) for kernel in result.kernels],
        "notes": [(note.borders, note.schedules) for note in result.notes],
        "faults": [(fault.message, fault.broadcast, fault.hasty) for fault in result.faults],
        "panel_bytes": result.panel_bytes,
        "weights": [(weight.offset, weight.bytes) for weight in result.weights],
        "operand_types": result.operand_types,
        "foreign": list(result.foreign.items()),
        "seconds": seconds,
    }


def write_weights(program: Program, path: Path) -> None:
    with open(path, "wb") as file:
        for weight in program.weights:
            file.seek(weight.offset)
            file.write(weight.make().reshape(-1).view(np.uint8).data)
        file.truncate(program.weight_bytes)


def load(entry: Stored, shim: Shim, isa: Isa, machine: Machine, *, cached: bool) -> Build | Deferral:
    facts = entry.facts
    inputs, outputs = (tuple(map(load_info, facts[side])) for side in ("inputs", "outputs"))
    if "needs" in facts:
        return Deferral(tuple(facts["needs"]), inputs, outputs, _load_ports(facts["ports"]))

    # Copied and not mapped: few file systems give huge pages, and at batch 1 the TLB limits how fast weights stream.
    try:
        weights = shim.allocate(entry.size(WEIGHTS), np.dtype(np.uint8))
    except genuine(MemoryError):
        raise TileweldError(f"not enough memory for the model's {entry.size(WEIGHTS):,} bytes of weights") from None
    entry.read_into(WEIGHTS, weights.data, machine.threads)

    library = entry.checked_path(LIBRARY)
    ports = tuple((info.name, info.dtype, len(info.shape), info.updated) for info in (*inputs, *outputs))
    fixed = tuple(size if isinstance(size, int) else -1 for info in inputs for size in info.shape)
    foreign = ForeignOps(dict(facts["foreign"]))
    with loading(library):
        call = shim.bind(bytes(library), weights, machine, len(inputs), ports, fixed, foreign)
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
        ports=_load_ports(facts["ports"]),
        foreign=tuple(foreign.names),
    )


def _dump_ports(ports: Ports | None) -> list[Any] | None:
    return [[*map(dump_port, ports.inputs)], [*map(dump_port, ports.outputs)], ports.defaults] if ports else None


def _load_ports(row: list[Any] | None) -> Ports | None:
    return Ports(tuple(map(load_port, row[0])), tuple(map(load_port, row[1])), tuple(row[2])) if row else None


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
