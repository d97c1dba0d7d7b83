"""The determinants of a stack of square matrices."""

from __future__ import annotations

from ...ir.dtypes import DType
from ...ir.sizes import product
from .routines import routine, workers
from .tensor import Tensor


def determinant(x: Tensor) -> Tensor:
    """Of the matrices on the last two axes."""
    problem = "its matrices are {left} by {right}, but must be square. Check the shapes of the inputs."
    side, wide = x.builder.require_equal(x.shape[-2], x.shape[-1], problem), x.widened()
    count = product(x.shape[:-2])
    results = [(wide.dtype, x.shape[:-2]), (DType.F64, (workers(count), side, side))]
    return routine(x.builder, "determinant", wide.dtype, [wide], results, (count, side))[0].cast(x.dtype)
