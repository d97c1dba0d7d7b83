"""Models whose graphs come from running Python, and not from a file."""

from __future__ import annotations

from collections.abc import Callable

from ..ir.fingerprint import fingerprint
from ..ir.graph import Graph
from ..ir.trace import Trace
from ..ir.variants import Variant
from ..options import Options


class OneGraph:
    """The source of one build. A graph whose identity is known is made only if the cache lacks that build."""

    def __init__(self, graph: Graph | Callable[[], Graph], identity: str = "") -> None:
        self._graph = graph
        self._identity = identity or fingerprint(self._made())

    def _made(self) -> Graph:
        return self._graph if isinstance(self._graph, Graph) else self._graph()

    def __str__(self) -> str:
        return "a traced function"

    def recall(self) -> str:
        return self._identity

    def identify(self, trace: Trace) -> str:
        return self._identity

    def graph(self, options: Options, variant: Variant, trace: Trace) -> Graph:
        return self._made()
