"""Makes the programs of an export: the fastest, and those that take over for the sizes that it does not serve."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from ....errors import TileweldError, UnsupportedError
from ....ir.graph import Foreign, Graph
from ....ir.plan import Plan
from ....ir.program import Deferral, Form, Port, Program, TensorInfo
from ....ir.signature import inputs_of
from ....ir.trace import Trace
from ....ir.variants import Variant, for_every_size, why_left_out
from ....options import Options
from ....schedule.pipeline import plan_graph
from ...backend import Source
from ...feeds import names_text, prepare
from ..facts import cpu_target
from ..isa import AMX, Isa, at_precision, choose, named
from ..program import Library, assemble

Values = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Compiled:
    programs: Mapping[object, tuple[Variant, Program]]  # by the variant's key; a run starts with the first
    refusals: Mapping[object, TileweldError | None]  # of the variants that have no program, from `for_every_size`
    isa: Isa  # with only those optional features that its products use

    @property
    def program(self) -> Program:
        return next(iter(self.programs.values()))[1]

    @property
    def values(self) -> Values:
        """Of the inputs that decide sizes."""
        return next(iter(self.programs.values()))[0].values

    @property
    def features(self) -> tuple[str, ...]:
        """What it needs of a CPU. AMX has a fallback."""
        return tuple(feature for feature in self.isa.features if feature not in AMX)


def compile_programs(
    source: Source, options: Options, read_inputs: Callable[[Sequence[TensorInfo]], Values], trace: Trace
) -> Compiled:
    """With no instruction set named, the code is what the Python API would run on this CPU."""
    isa = named(options.isa, options.precision) if options.isa else at_precision(choose(None), options.precision)
    library = Library(isa)

    def graph_of(variant: Variant) -> Graph | Deferral:
        trace.reason = f"an export to C needs {variant}"
        trace.announce(source, isa.name)
        return source.graph(replace(options, state={}), variant, trace)  # its caller feeds any state back

    start = Variant()
    while isinstance(first := graph_of(start), Deferral):
        _require_tensors("input", first.ports.inputs if first.ports else ())
        given = read_inputs(first.inputs)
        if all(name in given for name in first.needs):
            needed = [info for info in first.inputs if info.name in first.needs]
            start = replace(start, values={**start.values, **prepare({x: given[x] for x in first.needs}, needed)})
        elif start.general:
            raise _needs_values([name for name in first.needs if name not in given])
        else:
            start = start.generalised()  # which may measure them

    def make(variant: Variant) -> Program:
        if isinstance(graph := first if variant is start else graph_of(variant), Deferral):
            raise _needs_values(graph.needs)
        _require_tensors("input", graph.ports.inputs if graph.ports else ())
        _require_tensors("output", graph.ports.outputs if graph.ports else ())
        plan = plan_graph(replace(graph, tilings=()), cpu_target(isa), fuse=options.fuse, trace=trace)
        _require_native(plan)
        with trace.stage("print C"):
            return assemble(plan, isa, library)

    programs: dict[object, tuple[Variant, Program]] = {}
    refusals: dict[object, TileweldError | None] = {}
    for variant, made in for_every_size(start, make, lambda program: program.faults):
        if isinstance(made, Program):
            programs[variant.key()] = variant, made
        else:
            refusals[variant.key()] = made
            if reason := why_left_out(variant, made):
                warnings.warn(f"the export does not serve some sizes of its inputs: {reason}", stacklevel=1)
    used = {feature for _, program in programs.values() for feature in program.needs}
    return Compiled(programs, refusals, replace(isa, extras=tuple(filter(used.__contains__, isa.extras))))


def _needs_values(names: Sequence[str]) -> UnsupportedError:
    return UnsupportedError(
        f"the model's sizes depend on the values of {names_text(names)}, so an export serves one value of each; "
        "give it with --input NAME=FILE.npy"
    )


def _require_tensors(side: str, ports: Sequence[Port]) -> None:
    for port in ports:
        if port.form is not Form.TENSOR:
            dtype = "strings" if port.info.dtype.kind in "OU" else port.info.dtype
            kind = f"a tensor of {dtype}" if port.form in (Form.CODED, Form.LABELS, Form.ARRAY) else "not a tensor"
            raise UnsupportedError(
                f"{side} {port.info.name!r} is {kind}, and an export to C takes and gives only tensors of bools, "
                "of integers from 8 bits and of floats from 16; convert it inside the model"
            )


def _require_native(plan: Plan) -> None:
    nodes = (node for each in reversed(list(plan.family())) for node in each.graph.nodes)
    if ops := [json.loads(node.recipe)["op"] for node in nodes if isinstance(node, Foreign)]:
        raise UnsupportedError(
            f"tileweld has no kernel for {ops[0]}{f' and {len(ops) - 1} more' * (len(ops) > 1)}, and its fallback "
            "needs Python, so the model cannot be exported as C; --strict says why"
        )
    for info in inputs_of(plan.graph):
        if info.updated:
            raise UnsupportedError(f"the model writes to input {info.name!r}, and an export to C only reads its inputs")
