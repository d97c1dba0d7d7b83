"""The checks of data that eager PyTorch makes and our primitives do not."""

from __future__ import annotations

import math

import torch
from torch.fx import Node as FxNode

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import Size
from ..compose.tensor import Tensor
from .context import Context, name_of

OUT_OF_RANGE = "is out of range"  # the words of every fault about an index
ALL_BUT_SIGN = 2**63 - 1  # clearing the sign of an index that may not be negative puts it past any end
CONVERTS_NUMBERS = ("full", "full_like", "fill", "clamp", "hardtanh", "constant_pad_nd")  # see `overflows`

# Beside pointwise ops and reductions, those that need every element of every operand for their whole result.
_READ_EVERYTHING = {
    *("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "permute", "expand", "alias", "clone", "_to_copy"),
    *("cat", "mm", "bmm", "native_layer_norm", "_softmax", "_log_softmax", "cumsum", "prims.convert_element_type"),
}


def index_as_given(index: int) -> int:
    """Of one that a fault reports."""
    return index - 2**63 if index > ALL_BUT_SIGN // 2 else index


def wholly_computed(graph: torch.fx.Graph) -> set[FxNode]:
    """Nodes of which a run surely computes every element. Of others it may compute only those that are read."""
    whole: set[FxNode] = set()
    for node in reversed(graph.nodes):
        name, tags = name_of(node.target), getattr(node.target, "tags", ())
        reads_all = name in _READ_EVERYTHING or torch.Tag.pointwise in tags or torch.Tag.reduction in tags
        if node.op == "output" or (reads_all and node in whole):
            whole.update(node.all_input_nodes)
    return whole


def require(condition: Tensor, problem: str) -> None:
    """Fails the run unless it holds everywhere."""
    holds = condition.cast(DType.BOOL).reduce(ops.EVERY, range(condition.rank))
    condition.builder.measure(holds.cast(DType.I64).node, problem, 1, 1)


def require_in_trace(condition: torch.Tensor, problem: str) -> None:
    """The same for a decomposition."""
    torch.ops.aten._assert_async.msg(condition.all(), problem)


def overflows(value: object, dtype: torch.dtype) -> bool:
    """Whether eager PyTorch refuses to convert this number, in the ops that fill or clamp with one."""
    if not isinstance(value, int | float) or dtype is torch.bool or dtype.is_complex:
        return False
    if dtype.is_floating_point:
        return torch.finfo(dtype).max < abs(value) < math.inf
    limits = torch.iinfo(dtype)
    return not (limits.min or -limits.max) <= value <= limits.max  # an unsigned type takes negated numbers


def checked_indices(c: Context, indices: Tensor, extent: Size, wraps: bool = False) -> Tensor:
    """For a gather, which counts a negative index from the end, and checks only the indices that it comes to use."""
    indices = indices.cast(DType.I64)
    unsigned = indices.apply(ops.AND, ALL_BUT_SIGN)
    if c.node not in c.importer.whole and 0 not in c.shape:
        end = c.tensor(extent, DType.I64)
        inside = (indices >= -end) & (indices < end) if wraps else unsigned < end
        worst = inside.select(0, unsigned.at_least(1)).max(range(indices.rank)).at_least(0)
        c.builder.measure(worst.node, f"the index {{value}} {OUT_OF_RANGE}. Check the input that it comes from.", 0, 0)
    return indices if wraps else unsigned
