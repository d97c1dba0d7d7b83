"""The graph builder, under the name that it has in `autofuse.pyautofuse`."""

from . import dtypes, ops, utils
from .graphs import FusedGraph, HintComputeGraph, HintGraph
from .sizes import Axis, Max, Min, Mod, SizeExpr

__all__ = [
    "Axis",
    "FusedGraph",
    "HintComputeGraph",
    "HintGraph",
    "Max",
    "Min",
    "Mod",
    "SizeExpr",
    "dtypes",
    "ops",
    "utils",
]
