"""Assembles scheduled kernels into a program of C units and weights."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...ir.graph import Graph
from ...ir.program import Kernel, KernelNotes, Program, TensorInfo, Weight
from ...ir.stages import Lowered
from ...ir.tile import Contract
from ...ir.tiling import Position, ScheduledKernel, TiledPhase
from ...ir.values import Buffer, Role
from ...schedule.memory import plan_slots
from .host import Call, print_host
from .isa import Isa
from .kernels import Signature, print_kernel
from .phases import print_phase
from .support import support_units

_MOST_NAMED_OPS = 6  # in the comment on a launch


def assemble(graph: Graph, lowered: Lowered, scheduled: Sequence[ScheduledKernel], isa: Isa) -> Program:
    phase_names: dict[TiledPhase, str] = {}
    units: dict[str, str] = {}
    functions: dict[str, str] = {}  # by their text under one fixed name
    names = [f"k{number}_{_kind(kernel)}" for number, kernel in enumerate(scheduled)]
    kernels, calls = [], []
    for name, kernel in zip(names, scheduled, strict=True):
        phases = dict.fromkeys(launch.tiled for schedule in kernel.schedules for launch in schedule.launches)
        for number, tiled in enumerate(phases):
            if tiled not in phase_names:
                phase_names[tiled] = f"{name}_phase{number}"
                units[phase_names[tiled]] = print_phase(phase_names[tiled], tiled, isa.lanes)
        function = functions.setdefault(print_kernel("kernel", kernel, phase_names.__getitem__), name)
        if function == name:
            units[name] = print_kernel(name, kernel, phase_names.__getitem__)
        ops = tuple(map(str, kernel.origins))
        kernels.append(
            Kernel(name, ops, "\n".join([*(units[phase_names[tiled]] for tiled in phases), units[function]]))
        )
        described = ", ".join(ops[:_MOST_NAMED_OPS]) + (", ..." if len(ops) > _MOST_NAMED_OPS else "")
        calls.append(Call(function, Signature.of(kernel), f"{name}: {described}"))
    offsets: dict[Buffer, int] = {}
    weights, end = [], 0
    for buffer in (b for call in calls for b in call.signature.buffers if b in lowered.constants):
        if buffer not in offsets:
            assert isinstance(buffer.size, int)
            offsets[buffer] = end
            weights.append(Weight(end, buffer.size * buffer.dtype.bytes, lowered.constants[buffer]))
            end += -(-weights[-1].bytes // 64) * 64
    products = [step for tiled in phase_names for step in tiled.phase.steps if isinstance(step, Contract)]
    host, faults = print_host(graph, lowered, calls, plan_slots(scheduled), offsets)
    return Program(
        inputs=tuple(TensorInfo(p.name, p.dtype.numpy, tuple(map(graph.label, p.dims))) for p in graph.parameters),
        outputs=tuple(TensorInfo(name, x.dtype.numpy, tuple(map(graph.label, x.shape))) for name, x in graph.outputs),
        kernels=tuple(kernels),
        notes=tuple(_notes(kernel, names) for kernel in scheduled),
        faults=faults,
        units=(*units.values(), host),
        weights=tuple(weights),
        weight_bytes=end,
        support=support_units(isa, (product.b.dtype for product in products)),
        panel_bytes=sum(w.bytes for buffer, w in zip(offsets, weights, strict=True) if buffer.role is Role.PANELS),
    )


def _kind(kernel: ScheduledKernel) -> str:
    steps = [step for launch in kernel.schedules[0].launches for step in launch.tiled.phase.steps]
    if products := sum(isinstance(step, Contract) for step in steps):
        return "matmul" if products == 1 else f"matmuls{products}"
    if any(not isinstance(step, Contract) and step.reduced for step in steps):
        return "reduce"
    return re.sub(r"[^a-z0-9]", "", kernel.origins[-1].op.lower())[:24] if kernel.origins else "copy"


def _notes(kernel: ScheduledKernel, names: Sequence[str]) -> KernelNotes:
    def axes(tiled: TiledPhase) -> tuple[str, ...]:
        merged = {axis.name for axis in tiled.axes if axis.position is Position.MERGED}
        notes = (
            ", ".join(word for word, so in (("merged", axis.parents[0] in merged), ("reduced", axis.reduced)) if so)
            for axis in tiled.axes
            if axis.position is Position.INNER
        )
        return (*notes, " ".join(f"{case.key}{case.tag}" for case in tiled.cases))

    return KernelNotes(
        tuple(f"{names[number]}: {reason}" for number, reason in kernel.borders),
        tuple((s.name, tuple(axes(launch.tiled) for launch in s.launches)) for s in kernel.schedules),
    )
