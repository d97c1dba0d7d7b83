"""Models whose graphs come from running Python, and not from a file."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..ir.fingerprint import fingerprint
from ..ir.graph import Graph
from ..ir.trace import Trace
from ..ir.variants import Variant
from ..options import Options

if TYPE_CHECKING:
    pass


class OneGraph:
    """The source of one build."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._identity = graph, fingerprint(graph)

    def __str__(self) -> str:
        return "a traced function"

    def recall(self) -> str:
        return self._identity

    def identify(self, trace: Trace) -> str:
        return self._identity

    def graph(self, options: Options, variant: Variant, trace: Trace) -> Graph:
        return self._graph
