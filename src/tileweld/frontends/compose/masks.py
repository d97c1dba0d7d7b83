"""Selections by a mask, whose size depends on its values."""

from __future__ import annotations

import numpy as np

from ...ir.dtypes import DType
from ...ir.graph import Node, View
from .routines import counted, routine
from .tensor import Tensor


def nonzero(x: Tensor) -> Tensor:
    """The indices of the elements that are not 0, as [rank, count], in row-major order."""
    return x.wrap(x.builder.once((nonzero, x.node), lambda: _nonzero(x.cast(DType.BOOL), x.node).node))


def compress(x: Tensor, mask: Tensor, axis: int) -> Tensor:
    """The slices where a vector is true. Beyond its end, none is taken."""
    return x.take(nonzero(mask).squeeze([0]), axis)


def _nonzero(mask: Tensor, source: Node) -> Tensor:
    b, shape = mask.builder, mask.shape
    if (values := b.constant_value(mask.node)) is not None:
        return mask.wrap(b.constant(np.argwhere(values).T, DType.I64))
    while isinstance(source, View) and not source.where:
        source = source.inputs[0]
    if len(shape) == 1 and mask.wrap(source).uniform_value():  # how exporters wrote a range before ONNX had one
        return mask.wrap(b.iota([1, *shape], lambda _, i: i))
    count = counted(mask.cast(DType.I64).sum(range(mask.rank)))
    if not shape:
        return mask.wrap(b.iota([0, count], lambda *_: 0))
    results = [(DType.I64, (mask.rank, count))]
    return routine(b, "nonzero", DType.BOOL, [mask], results, (count, mask.rank, *shape))[0]
