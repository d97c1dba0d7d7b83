"""Models whose graphs come from running Python, and not from a file."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .compiler import compile_graph
from .ir.fingerprint import fingerprint
from .ir.graph import Graph
from .ir.program import Program
from .ir.trace import Trace
from .model import Model
from .runtime.build import Build, Deferral
from .runtime.cache import Cache
from .runtime.driver import GraphOrigin
from .runtime.options import Options
from .runtime.variants import Variant, consistent_graph
from .targets.cpu.isa import Isa

if TYPE_CHECKING:
    from .targets.ascend.simulator.host import Simulator


class OneGraph:
    """The origin of one build."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._identity = graph, fingerprint(graph)

    def __str__(self) -> str:
        return "a traced function"

    def recall(self, cache: Cache) -> str:
        return self._identity

    def identify(self, cache: Cache, trace: Trace) -> str:
        return self._identity

    def graph(self, options: Options, variant: Variant, trace: Trace) -> Graph:
        return self._graph

    def compile(
        self, options: Options, variant: Variant, isa: Isa, trace: Trace, foresee: Callable[[str], None]
    ) -> Program:
        return compile_graph(self._graph, isa, fuse=options.fuse, trace=trace)


class TracedModel(Model):
    """Each variant is traced anew, and the cache knows it by its own graph, since Python may take another path."""

    def __init__(self, trace: Callable[[Variant], tuple[Graph, Any]], options: Options) -> None:
        self._trace = trace
        self.notes: dict[int, Any] = {}  # what `trace` gave beside the graph, by the `id` of its build
        super().__init__(None, options)  # type: ignore[arg-type]

    def _obtain(
        self, variant: Variant, trace: Trace, origin: GraphOrigin | None = None
    ) -> Build | Simulator | Deferral:
        notes: dict[Graph, Any] = {}

        def make(variant: Variant) -> Graph:
            graph, note = self._trace(variant)
            notes[graph] = note
            return graph

        graph = consistent_graph(make, variant)
        build = super()._obtain(variant, trace, OneGraph(graph))
        self.notes[id(build)] = notes[graph]
        return build
