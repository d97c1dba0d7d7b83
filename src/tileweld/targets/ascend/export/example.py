"""Holds the sizes at which an export solves what cannot stay symbolic."""

from __future__ import annotations

from collections.abc import Mapping

from ....errors import TileweldError
from ....ir.graph import Graph
from ....ir.nests import typical
from ....ir.signature import range_guards
from ....ir.sizes import Size, Symbol, Var, evaluate, symbols


class Example:
    def __init__(self, graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """`shapes` has one for each input, by name. Sizes that the model would refuse are an error."""
        pairs = (pair for p in graph.parameters for pair in zip(p.dims, shapes[p.name], strict=True))
        self._known: dict[Var, int] = {size: value for size, value in pairs if isinstance(size, Symbol)}
        for guard in (*range_guards(graph), *graph.guards):
            if {*symbols(guard.left), *symbols(guard.right)} <= self._known.keys():
                left, right = self(guard.left), self(guard.right)
                if left != right if guard.relation == "==" else left > right:
                    message = guard.message.replace("{left}", str(left)).replace("{right}", str(right))
                    raise TileweldError(f"{message}\nThese are the example's sizes; choose others with --dim.")

    def __call__(self, size: Size) -> int:
        """A size that depends on data takes a guess."""
        return evaluate(size, lambda var: self._known[var] if var in self._known else typical(var))
