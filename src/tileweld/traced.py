"""Models whose graphs come from running Python, and not from a file."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .compiler import compile_graph
from .ir.fingerprint import fingerprint
from .ir.graph import Graph
from .ir.program import Program
from .ir.trace import Trace
from .runtime.cache import Cache
from .runtime.options import Options
from .runtime.variants import Variant
from .targets.cpu.isa import Isa

if TYPE_CHECKING:
    pass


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
