"""A build: a program's library and weights in the cache, and how they become something to call."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ....errors import CompilerBug, TileweldError, genuine
from ....ir.program import (
    WEIGHTS,
    Deferral,
    Fault,
    Kernel,
    KernelNotes,
    Ports,
    Program,
    TensorInfo,
    as_tuples,
    dump_info,
    dump_port,
    faults_in,
    load_info,
    load_port,
)
from ....ir.recipes import RECIPES, recipe_of
from ....system.array_files import SPANS, Span, aligned, load_spans, write_arrays
from ....system.entries import Stored
from ....system.machine import Machine
from ...backend import Outcome, SharedWeights
from ...foreign import ForeignOps
from ..isa import Isa
from .shim import Shim, loading

if TYPE_CHECKING:
    from ....ir.graph import Graph
    from ....ir.plan import Plan
    from ....options import Options
    from ...report import NamedPlan, Observer, Query, Report

LIBRARY = "model.so"

NO_MEMORY, FIRST_FAULT = 1, 2  # statuses of abi.h


@dataclass
class Build:
    """A loaded program."""

    call: Callable[[object], Outcome]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    kernels: tuple[Kernel, ...]
    notes: tuple[KernelNotes, ...]
    faults: tuple[Fault, ...]
    guesses: bool
    seconds: dict[str, float]  # of each stage of the compile that made it, whenever that was
    cached: bool  # whether this start skipped that compile
    library: Path
    weight_bytes: int
    panel_bytes: int
    isa: Isa
    machine: Machine
    ports: Ports | None = None
    foreign: tuple[str, ...] = ()  # the ops that run on the fallback
    checks_feeds = True

    def fault(self, code: int, left: int) -> Fault:
        if code == NO_MEMORY:
            amount = f"{left:,} bytes" if 0 < left < 2**63 - 1 else "more bytes than can be counted"
            return Fault(f"not enough memory: at these input sizes the model has to allocate {amount}")
        if not 0 <= code - FIRST_FAULT < len(self.faults):
            raise CompilerBug(f"a run ended with the unknown status {code}")
        return self.faults[code - FIRST_FAULT]

    def describe(self, query: Query) -> Report:
        from ..describe import describe

        return describe(self, query)

    def recorded_call(self, feeds: object) -> tuple[Outcome, list[tuple[Kernel, float, float]]]:
        from .timing import recorded_call

        return recorded_call(self, feeds)

    def replan(self, graph: Graph, options: Options) -> NamedPlan | None:
        from ..describe import replan

        return replan(self, graph, options.fuse)

    def observe(self, plan: Plan, run: Callable[[], list[NDArray[Any]]], observer: Observer) -> list[NDArray[Any]]:
        from ..describe import observe

        return observe(self, plan, run, observer)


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
        "faults": [(fault.message, fault.guess, fault.decision, fault.places) for fault in result.faults],
        "panel_bytes": result.panel_bytes,
        "gains": result.gains,
        "foreign": list(result.foreign.items()),
        "seconds": seconds,
    }


def write_weights(program: Program, path: Path) -> None:
    """With the recipe of each that has one."""
    recipes = []

    def arrays() -> Iterator[NDArray[Any]]:
        for weight in program.weights:
            recipes.append(recipe_of(array := weight()))
            yield array

    made = zip(write_arrays(path, arrays()), recipes, strict=True)
    path.with_name(RECIPES).write_text(json.dumps({span.digest: recipe for span, recipe in made if recipe}))


class _Addresses(np.ndarray[Any, np.dtype[np.uintp]]):
    """The table of a build's weights, which keeps them alive."""

    weights: list[NDArray[np.uint8]]


def _load_weights(entry: Stored, spans: list[Span], shim: Shim, threads: int, shared: SharedWeights) -> _Addresses:
    by_digest = {bytes.fromhex(span.digest): span for span in spans}
    found = {digest: weight for digest in by_digest if (weight := shared.get(digest)) is not None}
    if missing := {digest: span for digest, span in by_digest.items() if digest not in found}:
        wanted = list(missing.values())
        try:
            arrays = entry.arrays(WEIGHTS, wanted, lambda size: shim.allocate(size, np.dtype(np.uint8)), threads)
        except genuine(MemoryError):
            size = sum(span.size for span in wanted)
            raise TileweldError(f"not enough memory for the model's {size:,} bytes of weights") from None
        found.update(zip(missing, arrays, strict=True))
        shared.update(found)
    weights = [found[bytes.fromhex(span.digest)] for span in spans]
    table = np.array([weight.ctypes.data for weight in weights], np.uintp).view(_Addresses)
    table.weights = weights
    return table


def load(
    entry: Stored, shim: Shim, isa: Isa, machine: Machine, *, cached: bool, shared: SharedWeights | None = None
) -> Build | Deferral:
    facts = entry.facts
    inputs, outputs = (tuple(map(load_info, facts[side])) for side in ("inputs", "outputs"))
    if "needs" in facts:
        return Deferral(tuple(facts["needs"]), inputs, outputs, _load_ports(facts["ports"]))

    spans = load_spans(entry.read(WEIGHTS + SPANS))
    weights = _load_weights(entry, spans, shim, machine.threads, {} if shared is None else shared)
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
        notes=tuple(KernelNotes(*as_tuples(note)) for note in facts["notes"]),
        faults=(faults := faults_in(facts)),
        guesses=any(fault.guess for fault in faults),
        seconds=facts["seconds"],
        cached=cached,
        library=library,
        weight_bytes=sum(aligned(span.size) for span in spans),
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
