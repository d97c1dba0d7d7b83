"""An Ascend chip's backend: lowers a plan to device code and simulates it, with no C compiler and no cache."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

from ...errors import TileweldError
from ...ir.graph import Graph
from ...ir.program import Deferral
from ...ir.trace import Trace
from ...options import Options
from ...schedule.pipeline import plan_graph
from ..backend import Request
from ..host import PlannedAtLoad
from ..report import Export
from .chips import Chip, chip_for
from .program import ChipProgram, assemble
from .simulator.host import Simulator
from .tiling.settings import Settings

# Spelled out, since the format of .twm files must not follow a change to the class.
_SAVED = (
    *("name", "arch", "cube_cores", "vector_cores", "megahertz"),
    *("ub_bytes", "l1_bytes", "l0a_bytes", "l0b_bytes", "l0c_bytes", "l2_bytes"),
)


def compile_for_chip(
    graph: Graph,
    chip: Chip,
    *,
    fuse: bool = True,
    precision: str = "exact",
    settings: Settings | None = None,
    trace: Trace | None = None,
) -> ChipProgram:
    trace = trace or Trace()
    plan = plan_graph(graph, chip.target_at(precision), fuse=fuse, trace=trace)
    with trace.stage("device code"):
        return assemble(plan, chip, settings or Settings())


class AscendBackend(PlannedAtLoad):
    is_simulated = True

    def __init__(self, options: Options) -> None:
        target, algorithm = options.target, cast("str | None", options.tiling_algorithm)
        self.chip = Chip(**{name: target[name] for name in _SAVED}) if isinstance(target, dict) else chip_for(target)
        self.settings = Settings() if algorithm is None else Settings(algorithm)
        self.name, self.options = self.chip.name, replace(options, strict=True)  # it has no fallback
        self.isas_to_save(options.isa, ())
        if options.precision in ("int8", "int4"):
            raise TileweldError(
                f"precision {options.precision!r} is not for the target {self.name}; use 'exact' or 'bf16'"
            )

    def build(self, request: Request) -> Simulator | Deferral:
        options, trace = self.options, request.trace
        trace.announce(request.source, self.name)
        graph = request.source.graph(options, request.variant, trace)
        if isinstance(graph, Deferral):
            return graph
        program = compile_for_chip(
            graph, self.chip, fuse=options.fuse, precision=options.precision, settings=self.settings, trace=trace
        )
        return Simulator(program, trace.seconds)

    def export(self, job: Export) -> list[str]:
        from .export.writing import export

        return export(job, self.build)

    def saved_keywords(self) -> dict[str, Any]:
        chip = {name: getattr(self.chip, name) for name in _SAVED}
        return {"chip": chip, "tiling_algorithm": self.settings.tiling_algorithm}
