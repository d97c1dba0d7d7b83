"""Writes an export's plan: all that a chip's host needs to run it. docs/ascend-export.md describes the keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from .... import __version__
from ....ir.conversions import Formatted
from ....ir.graph import Call, Guard, If, Loop, Shape
from ....ir.nests import Invocation
from ....ir.ops import Array
from ....ir.plan import Plan
from ....ir.signature import range_guards
from ....ir.sizes import Size, Symbol, text
from ....ir.tiling import ScheduledKernel
from ....ir.values import Buffer
from ..ascendc.kernels import Entry
from ..cube.describe import conversions, describe
from ..program import ChipProgram, NamedStep
from ..tiling import host
from ..tiling.solution import KernelTiling, PhaseTiling
from ..tiling.tiler import arguments
from .example import Example

Json = dict[str, Any]

_FORMAT = 1
_NOTE = "Nothing here has run on an Ascend device. Cycles are a model's."


@dataclass(frozen=True)
class Written:
    """What the export holds for a fused kernel or a library op."""

    document: Mapping[str, str]  # where its TBE fusion JSON is, or why there is none
    kernel: str | None = None  # these two are a fused kernel's
    tiling: KernelTiling | None = None


class PlanWriter:
    def __init__(
        self,
        program: ChipProgram,
        example: Example,
        written: Mapping[NamedStep, Written],
        store: Callable[[Array], int],
    ) -> None:
        """`store` saves a constant, and gives its offset."""
        self._program, self._example, self._written, self._store = program, example, written, store

    def document(self, assumed: Mapping[str, Array]) -> Json:
        chip, graph = self._program.chip, self._program.plan.graph
        free = dict.fromkeys(size for p in graph.parameters for size in p.dims if isinstance(size, Symbol))
        head = {
            "format": _FORMAT,
            "generator": f"tileweld {__version__}",
            "note": f"{_NOTE} {chip.caveat}." if chip.caveat else _NOTE,
            "chip": asdict(chip) | {"cores": chip.cores},
            "tiling_algorithm": self._program.tiler.settings.tiling_algorithm,
            "sizes": {size.name: {"label": graph.label(size), "example": self._example(size)} for size in free},
            "assumed_values": {name: array.tolist() for name, array in assumed.items()},
        }
        return head | self._graph(self._program.plan, range_guards(graph))

    def _graph(self, plan: Plan, guards: Iterable[Guard] = ()) -> Json:
        graph, lowered = plan.graph, plan.lowered
        holders = {position: buffer.name for buffer, position in lowered.inputs.items()}
        # A segment's guards follow the step that binds their symbols.
        after = {a.steps[-1]: b.guards for a, b in zip(plan.segments, plan.segments[1:], strict=False) if b.guards}
        steps = [
            self._step(named) | ({"guards": _guards(after[named.step])} if named.step in after else {})
            for named in self._program.steps[plan]
        ]
        return {
            "inputs": [
                {"name": p.name, "dtype": p.dtype.numpy.name, "shape": _shape(p.dims), "tensor": holders.get(position)}
                for position, p in enumerate(graph.parameters)
            ],
            "outputs": [
                {"name": name, "dtype": node.dtype.numpy.name, "shape": _shape(node.shape), "tensor": buffer.name}
                for (name, node), buffer in zip(graph.results, lowered.outputs, strict=True)
            ],
            "updates": [
                {"tensor": buffer.name, "input": position, "in_place": buffer in plan.in_place}
                for buffer, position in lowered.updates.items()
            ],
            "guards": _guards([*guards, *plan.segments[0].guards]),
            "tensors": self._tensors(plan),
            "steps": steps,
            "conversions": [
                op.as_json(_size) | {"origin": str(node.origin or ""), "launched": isinstance(node, Formatted)}
                for node, op in conversions(graph, self._program.chip)
            ],
        }

    def _tensors(self, plan: Plan) -> Json:
        lowered = plan.lowered
        shapes = {buffer: plan.graph.parameters[position].dims for buffer, position in lowered.inputs.items()}
        shapes |= {buffer: plan.graph.parameters[position].dims for buffer, position in lowered.updates.items()}
        shapes |= {buffer: node.shape for buffer, (_, node) in zip(lowered.outputs, plan.graph.results, strict=True)}
        layouts: dict[Buffer, Json] = {b: {"layout": "ND", "shape": _shape(shape)} for b, shape in shapes.items()}
        used: dict[Buffer, None] = dict.fromkeys(shapes)
        for step in plan.steps:
            used |= dict.fromkeys((*step.reads, *step.writes))
            if isinstance(step, ScheduledKernel):
                used |= dict.fromkeys(Entry.of(step).inputs)
            elif isinstance(step.node, Formatted):
                op = describe(step.node, self._program.chip)
                for buffer, tensor in zip((*step.operands, *step.results), (*op.inputs, *op.outputs), strict=True):
                    layouts.setdefault(buffer, {"layout": str(tensor.format), "shape": _shape(tensor.shape)})
        return {
            buffer.name: {"role": buffer.role.value, **_extent(buffer), **layouts.get(buffer, {"layout": "private"})}
            | ({"offset": self._store(lowered.constants[buffer]())} if buffer in lowered.constants else {})
            for buffer in used
        }

    def _step(self, named: NamedStep) -> Json:
        step, written = named.step, self._written.get(named)
        if isinstance(step, ScheduledKernel):
            assert written
            kind, details = "kernel", self._kernel(step, named.plan, written)
        else:
            details = {"inputs": _names(step.operands), "outputs": _names(step.results)}
            if isinstance(step.node, Formatted):
                kind = "library"
                details["op"] = describe(step.node, self._program.chip, self._example).as_json(_size)
            else:
                kind = type(step.node).__name__.lower()
                details |= self._control(step, named.plan)
        return {"name": named.name, "kind": kind, "ops": named.ops, **details, **(written.document if written else {})}

    def _kernel(self, kernel: ScheduledKernel, plan: Plan, written: Written) -> Json:
        entry, tiling = Entry.of(kernel), written.tiling
        assert tiling
        return {
            "kernel": written.kernel,
            "sizes": _shape(arguments(kernel)),
            "inputs": _names(entry.inputs),
            "outputs": _names(entry.outputs),
            "faults": [plan.lowered.faults[fault] for fault in entry.faults],
            "schedules": [
                {
                    "tiling_key": host.tiling_key(kernel, number),
                    "name": schedule.name,
                    "phases": len(schedule.launches),
                    "workspace": [_extent(buffer) for buffer in schedule.workspace],
                }
                for number, schedule in enumerate(kernel.schedules)
            ],
            "example": {
                "tiling_key": host.tiling_key(kernel, tiling.index),
                "block_dim": max(tiling.cores, 1),
                "workspace_bytes": host.workspace_bytes(tiling),
                "cycles": tiling.cycles,
                "phases": [_phase(phase, tiling) for phase in tiling.phases],
            },
        }

    def _control(self, step: Invocation, plan: Plan) -> Json:
        node = step.node
        assert isinstance(node, Call)
        found: Json = {"binds": _shape(node.binds), "shapes": [_shape(shape) for _, shape in node.results]}
        if isinstance(node, If):
            found |= {"then": self._graph(plan.children[node.then])}
            found |= {"otherwise": self._graph(plan.children[node.otherwise])}
        elif isinstance(node, Loop):
            found |= {"count": None if node.count is None else _size(node.count), "carried": node.carried}
            found |= {"varying": _shape(node.varying), "body": self._graph(plan.children[node.body])}
        return found


def _phase(phase: PhaseTiling, tiling: KernelTiling) -> Json:
    loops, workspace = phase.launch.tiled.phase.loops, tiling.schedule.workspace
    return {
        "tensors": [f"workspace{workspace.index(b)}" if b in workspace else b.name for b in phase.launch.buffers],
        "sizes": phase.sizes,
        "case": f"{phase.case.key}{phase.case.tag}",
        "tile": [factor * loop.align for factor, loop in zip(phase.factors, loops, strict=True)],
        "tiles": phase.counts,
        **{name: getattr(phase, name) for name in ("tiles_per_core", "cores", "first_core", "wave", "ub_bytes")},
        "cycles": phase.cycles,
    }


def _size(size: Size) -> int | str:
    return size if isinstance(size, int) else text(size)


def _shape(shape: Shape) -> list[int | str]:
    return [*map(_size, shape)]


def _names(buffers: Iterable[Buffer]) -> list[str]:
    return [buffer.name for buffer in buffers]


def _extent(buffer: Buffer) -> Json:
    return {"dtype": buffer.dtype.numpy.name, "elements": _size(buffer.size)}


def _guards(guards: Iterable[Guard]) -> list[Json]:
    return [
        {"left": _size(guard.left), "relation": guard.relation, "right": _size(guard.right), "message": guard.message}
        for guard in guards
    ]
