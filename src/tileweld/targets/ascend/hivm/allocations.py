"""Sizes the declared buffers so that Huawei's allocator finds the reuse that ours counts on."""

from __future__ import annotations

from collections import defaultdict

from ....ir.sizes import Size
from .. import code
from .bounds import Bounds

_MOST_GROWTH = 8  # a tensor that is still smaller wastes little where it is not reused


def declared_elements(function: code.Function, bounds: Bounds) -> dict[code.Tensor, int]:
    """That allocator takes buffers in the order of their use, and a small one leaves a hole that no larger one fits.

    So a narrow tensor that is only widened grows to the size of the largest that follows it at its address. Any other
    would pass its size on: to a workspace, or to a result that is computed in its place.
    """
    narrow = {view.base for x in function.instructions if _widens(x) for view in x.reads}
    narrow -= {view.base for x in function.instructions if not _widens(x) for view in x.reads}
    in_order = dict.fromkeys(view.base for x in function.instructions for view in (*x.reads, *x.writes))
    largest: dict[Size, int] = defaultdict(int)  # in blocks
    found: dict[code.Tensor, int] = {}
    for tensor in (base for base in reversed(in_order) if isinstance(base, code.Tensor)):
        per_block, address = code.per_block(tensor.dtype), function.addresses[tensor]
        own = bounds.elements(tensor) // per_block
        grows = tensor.buffers == 1 and tensor in narrow and own < largest[address] <= own * _MOST_GROWTH
        found[tensor] = (largest[address] if grows else own) * per_block
        if tensor.buffers == 1:
            largest[address] = max(largest[address], own)
    return found


def _widens(x: code.Instruction) -> bool:
    return isinstance(x, code.Cast) and x.result.dtype.bytes > x.source.dtype.bytes
