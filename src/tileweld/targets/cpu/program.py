"""Assembles scheduled kernels into a program of C units and weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from ...ir.graph import Foreign, Routine
from ...ir.nests import Invocation, typical
from ...ir.plan import Plan, Step
from ...ir.program import Kernel, KernelNotes, PhaseCode, Place, Program, Weight
from ...ir.signature import inputs_of, kind_of, outputs_of
from ...ir.tile import Contract
from ...ir.tiling import Position, ScheduledKernel, TiledPhase
from ...ir.values import Buffer, Role
from ...system.array_files import aligned
from .contract.table import CpuOp, faster_with
from .host import host_symbols, print_host
from .isa import Isa
from .kernels import Signature, print_kernel
from .phases import print_phase
from .routines import routine_unit
from .segments import Launcher
from .support import support_units

_MOST_NAMED_OPS = 6  # in the comment on a launch


def assemble(root: Plan, isa: Isa, library: Library | None = None) -> Program:
    """Programs that are linked into one library share their kernels, and each has only the units that are new."""
    code = library or Library(isa)
    suffix, old, code.programs = code.suffix(code.programs), len(code.units), code.programs + 1
    kernels: list[Kernel] = []
    notes: list[KernelNotes] = []
    launchers: dict[int, Launcher] = {}
    numbers: dict[tuple[Plan, Buffer], int] = {}
    weights: list[Weight] = []
    sizes: dict[Role, int] = Counter()  # in bytes
    foreign: dict[int, str] = {}
    for plan in reversed(list(root.family())):
        names = [step_name(step, next(code.numbers)) for step in plan.steps]
        for name, step in zip(names, plan.steps, strict=True):
            signature = None if isinstance(step, Invocation) else Signature.of(step)
            for buffer in signature.buffers if signature else step.reads:
                if buffer in plan.lowered.constants and (plan, buffer) not in numbers:
                    assert isinstance(buffer.size, int)
                    numbers[plan, buffer] = len(weights)
                    weights.append(plan.lowered.constants[buffer])
                    sizes[buffer.role] += aligned(buffer.size * buffer.dtype.bytes)
            if isinstance(step, Invocation) and not isinstance(step.node, Routine | Foreign):
                continue
            if isinstance(step, Invocation) and isinstance(step.node, Foreign):
                foreign[len(kernels)] = step.node.recipe
            function, source = code.add(name, step)
            ops = tuple(map(str, step.origins))
            described = ", ".join(ops[:_MOST_NAMED_OPS]) + (", ..." if len(ops) > _MOST_NAMED_OPS else "")
            launchers[id(step)] = Launcher(len(kernels), function, signature, f"{name}: {described}")
            kernels.append(Kernel(name, ops, source))
            notes.append(KernelNotes((), ()) if isinstance(step, Invocation) else _notes(step, names))
    rows = dict.fromkeys(op for tiled in code.phases for op in _rows_of(tiled))
    host, faults = print_host(root, launchers, numbers, suffix)
    support = support_units(rows) | code.routines
    return Program(
        inputs=inputs_of(root.graph),
        outputs=outputs_of(root.graph),
        kernels=tuple(kernels),
        notes=tuple(notes),
        faults=faults,
        units=(*list(code.units.values())[old:], host),
        weights=tuple(weights),
        weight_bytes=sum(sizes.values()),
        support=tuple(support),
        panel_bytes=sizes[Role.PANELS],
        ports=root.graph.ports,
        foreign=foreign,
        needs=tuple(dict.fromkeys(feature for op in rows for feature in op.needs)),
        gains=faster_with(isa, (each for tiled in code.phases for each in _products_of(tiled))),
        places=(*code.places[old:], Place(f"graph{suffix}", host_symbols(suffix)), *support.values()),
        phases={name: code.phase(tiled) for tiled, name in code.phases.items()},
    )


class Library:
    """Prints each kernel, unless it has printed an equal one. `foresee` gets code that can be compiled already."""

    def __init__(self, isa: Isa, foresee: Callable[[str | PhaseCode], None] = lambda code: None) -> None:
        self.isa, self.programs, self.numbers, self._foresee = isa, 0, count(), foresee
        self.phases: dict[TiledPhase, str] = {}
        self.units: dict[str, str] = {}
        self.places: list[Place] = []  # of the units
        self.routines: dict[str, Place] = {}
        self._functions: dict[str, str] = {}  # by their text under one fixed name
        self._printed: dict[TiledPhase, PhaseCode] = {}

    @staticmethod
    def suffix(program: int) -> str:
        """Of the names of a program's host code."""
        return f"_{program}" if program else ""

    def prepare(self, step: Step) -> None:
        """Prints what needs no name, while later steps are still being scheduled."""
        if not isinstance(step, Invocation):
            for tiled in _phases_of(step):
                for unit in (unit for op in _rows_of(tiled) for unit in op.sources):
                    self._foresee(unit)
                self._foresee(self.phase(tiled))
        elif isinstance(step.node, Routine):
            self._foresee(routine_unit(step.node)[1])

    def phase(self, tiled: TiledPhase) -> PhaseCode:
        if tiled not in self._printed:
            self._printed[tiled] = print_phase(tiled, self.isa.lanes)
        return self._printed[tiled]

    def add(self, name: str, step: Step) -> tuple[str, str]:
        """The name of its function, and all of its source. A foreign op has neither."""
        self.prepare(step)
        if isinstance(step, Invocation):
            if not isinstance(step.node, Routine):
                return "", ""
            function, unit = routine_unit(step.node)
            self.routines[unit] = Place(f"support/{function}", (function,))
            return function, unit
        phases = _phases_of(step)
        for number, tiled in enumerate(phases):
            if tiled not in self.phases:
                self.phases[tiled] = f"{name}_phase{number}"
                self.units[self.phases[tiled]] = self.phase(tiled).alone(self.phases[tiled])
                self.places.append(Place(f"kernels/{name}", (self.phases[tiled],)))
        function = self._functions.setdefault(print_kernel("kernel", step, self.phases.__getitem__), name)
        if function == name:
            self.units[name] = print_kernel(name, step, self.phases.__getitem__)
            self.places.append(Place(f"kernels/{name}", (f"{name}_plan", f"{name}_run")))
        return function, "\n".join([*(self.units[self.phases[tiled]] for tiled in phases), self.units[function]])


def _phases_of(kernel: ScheduledKernel) -> list[TiledPhase]:
    return list(dict.fromkeys(launch.tiled for schedule in kernel.schedules for launch in schedule.launches))


def _rows_of(tiled: TiledPhase) -> list[CpuOp]:
    return [op for op, _ in _products_of(tiled)]


def _products_of(tiled: TiledPhase) -> Iterator[tuple[CpuOp, tuple[int, ...]]]:
    """Each one's row, and its typical m, n and k over all tiles."""
    for each in tiled.phase.body:
        if isinstance(each, Contract) and isinstance(each.op, CpuOp):
            axes = each.rows, each.columns, each.depth
            yield each.op, tuple(typical(tiled.phase.whole(axis)) if axis else 1 for axis in axes)


def step_name(step: Step, number: int) -> str:
    if not isinstance(step, Invocation):
        return f"k{number}_{kind_of(step)}"
    return f"k{number}_{step.node.name if isinstance(step.node, Routine) else type(step.node).__name__.lower()}"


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
