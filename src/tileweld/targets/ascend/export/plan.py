"""Writes an export's plan: all that a chip's host needs to run it. docs/ascend-export.md describes the keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from .... import __version__
from ....ir.graph import Call, Guard, If, Loop, Shape
from ....ir.nests import Invocation
from ....ir.ops import Array
from ....ir.plan import Plan
from ....ir.signature import range_guards
from ....ir.sizes import Named, Size, Symbol, parameters, text
from ....ir.tiling import ScheduledKernel
from ....ir.values import Buffer, Role
from ..ascendc.kernels import Entry
from ..formats.conversions import conversions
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
    """What the export holds for a kernel."""

    document: Mapping[str, str]  # where its TBE fusion JSON is, or why there is none
    kernel: str
    tiling: KernelTiling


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
        self._named: dict[str, str] = {}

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
        body = self._graph(self._program.plan, range_guards(graph))
        return head | {"named_sizes": self._named} | body

    def _size(self, size: Size) -> int | str:
        for atom in parameters(size):
            if isinstance(atom, Named) and atom.name not in self._named:
                self._named[atom.name] = str(self._size(atom.value))
        return size if isinstance(size, int) else text(size)

    def _shape(self, shape: Shape) -> list[int | str]:
        return [*map(self._size, shape)]

    def _extent(self, buffer: Buffer) -> Json:
        return {"dtype": buffer.dtype.numpy.name, "elements": self._size(buffer.size)}

    def _guards(self, guards: Iterable[Guard]) -> list[Json]:
        return [
            {"left": self._size(x.left), "relation": x.relation, "right": self._size(x.right), "message": x.message}
            for x in guards
        ]

    def _graph(self, plan: Plan, guards: Iterable[Guard] = ()) -> Json:
        graph, lowered = plan.graph, plan.lowered
        holders = {position: buffer.name for buffer, position in lowered.inputs.items()}
        # A segment's guards follow the step that binds their symbols.
        after = {a.steps[-1]: b.guards for a, b in zip(plan.segments, plan.segments[1:], strict=False) if b.guards}
        steps = [
            self._step(named) | ({"guards": self._guards(after[named.step])} if named.step in after else {})
            for named in self._program.steps[plan]
        ]
        return {
            "inputs": [
                {
                    "name": p.name,
                    "dtype": p.dtype.numpy.name,
                    "shape": self._shape(p.dims),
                    "tensor": holders.get(position),
                }
                for position, p in enumerate(graph.parameters)
            ],
            "outputs": [
                {"name": name, "dtype": node.dtype.numpy.name, "shape": self._shape(node.shape), "tensor": buffer.name}
                for (name, node), buffer in zip(graph.results, lowered.outputs, strict=True)
            ],
            "updates": [
                {"tensor": buffer.name, "input": position, "in_place": buffer in plan.in_place}
                for buffer, position in lowered.updates.items()
            ],
            "guards": self._guards([*guards, *plan.segments[0].guards]),
            "tensors": self._tensors(plan),
            "steps": steps,
            "conversions": [
                op.as_json(self._size) | {"origin": str(node.origin or "")} for node, op in conversions(graph)
            ],
        }

    def _tensors(self, plan: Plan) -> Json:
        lowered = plan.lowered
        shapes = {buffer: plan.graph.parameters[position].dims for buffer, position in lowered.inputs.items()}
        shapes |= {buffer: plan.graph.parameters[position].dims for buffer, position in lowered.updates.items()}
        shapes |= {buffer: node.shape for buffer, (_, node) in zip(lowered.outputs, plan.graph.results, strict=True)}
        layouts: dict[Buffer, Json] = {b: {"layout": "ND", "shape": self._shape(shape)} for b, shape in shapes.items()}
        used: dict[Buffer, None] = dict.fromkeys(shapes)
        for step in plan.steps:
            used |= dict.fromkeys((*step.reads, *step.writes))
            if isinstance(step, ScheduledKernel):
                used |= dict.fromkeys(Entry.of(step).inputs)
        layouts |= {buffer: {"layout": "FRACTAL_NZ"} for buffer in used if buffer.role is Role.PANELS}
        return {
            buffer.name: {
                "role": buffer.role.value,
                **self._extent(buffer),
                **layouts.get(buffer, {"layout": "private"}),
            }
            | ({"offset": self._store(lowered.constants[buffer]())} if buffer in lowered.constants else {})
            for buffer in used
        }

    def _step(self, named: NamedStep) -> Json:
        step, written = named.step, self._written.get(named)
        if isinstance(step, ScheduledKernel):
            assert written
            kind, details = "kernel", self._kernel(step, named.plan, written)
        else:
            kind = type(step.node).__name__.lower()
            details = {"inputs": _names(step.operands), "outputs": _names(step.results)} | self._control(
                step, named.plan
            )
        return {"name": named.name, "kind": kind, "ops": named.ops, **details, **(written.document if written else {})}

    def _kernel(self, kernel: ScheduledKernel, plan: Plan, written: Written) -> Json:
        entry, tiling = Entry.of(kernel), written.tiling
        return {
            "kernel": written.kernel,
            "sizes": self._shape(arguments(kernel)),
            "inputs": _names(entry.inputs),
            "outputs": _names(entry.outputs),
            "faults": [plan.lowered.faults[fault] for fault in entry.faults],
            "schedules": [
                {
                    "tiling_key": host.tiling_key(kernel, number),
                    "name": schedule.name,
                    "phases": len(schedule.launches),
                    "workspace": [self._extent(buffer) for buffer in schedule.workspace],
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
        found: Json = {
            "binds": self._shape(node.binds),
            "input_shapes": [self._shape(x.shape) for x in node.inputs],
            "shapes": [self._shape(shape) for _, shape in node.results],
        }
        if isinstance(node, If):
            found |= {"then": self._graph(plan.children[node.then])}
            found |= {"otherwise": self._graph(plan.children[node.otherwise])}
        elif isinstance(node, Loop):
            found |= {"count": None if node.count is None else self._size(node.count), "carried": node.carried}
            found |= {"varying": self._shape(node.varying), "body": self._graph(plan.children[node.body])}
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
    } | ({"helpers": phase.helpers, "bytes": {m.name: n for m, n in phase.use.items()}} if phase.use else {})


def _names(buffers: Iterable[Buffer]) -> list[str]:
    return [buffer.name for buffer in buffers]
