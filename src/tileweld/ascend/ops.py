"""A class for each of AscIR's ops: `ops.Abs(name, graph)`. The graph may be left out for a node that has inputs."""

from __future__ import annotations

from ..frontends.ascir.operators import OPERATORS
from .graphs import SubgraphOperator
from .nodes import Operator, operator_class

_CLASSES: dict[str, type[Operator]] = {op: operator_class(op) for op in OPERATORS}
_CLASSES |= dict.fromkeys(("AscGraph", "AscBackend"), SubgraphOperator)


def __getattr__(name: str) -> type[Operator]:
    if name not in _CLASSES:
        raise AttributeError(f"AscIR has no op {name!r}")
    return _CLASSES[name]


def __dir__() -> list[str]:
    return list(_CLASSES)
