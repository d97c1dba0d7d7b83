"""Linear quantisation, and products of quantised tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...ir import ops
from ...ir.build import quantised
from ...ir.build.windows import Slide
from ...ir.dtypes import DType
from . import elementwise
from .tensor import Tensor
from .windows import geometry_of


class Quantised(NamedTuple):
    """It stands for (codes - zero) * scale."""

    codes: Tensor
    scale: Tensor
    zero: Tensor | None = None

    def dequantised(self, dtype: DType = DType.F32) -> Tensor:
        """In the form that the pass `quantised_products` looks for."""
        exact = DType.F32 if self.codes.dtype.bytes < 4 or self.codes.dtype.is_float else DType.F64
        steps = self.codes.cast(exact) - self.zero.cast(exact) if self.zero else self.codes
        working = DType.F64 if DType.F64 in (dtype, self.scale.dtype) else DType.F32
        return (steps.cast(working) * self.scale.cast(working)).cast(dtype)


def saturated(steps: Tensor, zero: Tensor | None, dtype: DType, bounds: tuple[float, float] | None = None) -> Tensor:
    """The nearest codes. They are within the bounds, which by default are the type's."""
    rounded = steps.apply(ops.RINT)
    shifted = rounded + zero.cast(steps.dtype) if zero else rounded
    return elementwise.clip(shifted, *(bounds or (dtype.lowest, dtype.highest))).cast(dtype)


def dynamic_quantise(x: Tensor) -> Quantised:
    """Float32 to uint8, with a range that holds 0 and all of x. The scale and the zero point keep its rank."""

    def extreme(reduction: ops.Reduction) -> Tensor:
        # Rows first, which the kernel that produces x can do a tile at a time.
        rows = x.reduce(reduction, [x.rank - 1]) if x.rank > 1 else x
        return rows.reduce(reduction, range(x.rank))

    low, high = extreme(ops.MINIMUM).at_most(0), extreme(ops.MAXIMUM).at_least(0)
    scale = high.equals(low).select(1, (high - low) / 255)
    zero = saturated(-low / scale, None, DType.U8)
    # The quotient is small, so it can be clipped as an integer, which is cheaper.
    codes = (x / scale).apply(ops.RINT).cast(DType.I32) + zero.cast(DType.I32)
    return Quantised(codes.at_least(0).at_most(255).cast(DType.U8), scale, zero)


def _integers(codes: Tensor, zero: Tensor | None) -> quantised.Integers:
    return quantised.Integers(codes.node, zero.node if zero else None)


def integer_product(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    """(a - a_zero) @ (b - b_zero) of bytes, in int32."""
    return a.wrap(quantised.matmul(a.builder, _integers(a, a_zero), _integers(b, b_zero)))


def scaled_product(a: Quantised, b: Quantised) -> tuple[Tensor, Tensor]:
    """a @ b, as sums and their scale. Scales and zero points are the same along the contracted axis."""
    scale = a.scale.cast(DType.F32) * b.scale.cast(DType.F32)
    node = quantised.like_product(scale.builder, scale.node, a.codes.node, b.codes.node)
    return integer_product(a.codes, a.zero, b.codes, b.zero), scale.wrap(node)


def product(a: Quantised, b: Quantised) -> Tensor:
    """a @ b in float32."""
    total, scale = scaled_product(a, b)
    return total.cast(DType.F32) * scale.broadcast(total.shape)


def integer_conv(
    x: Tensor, x_zero: Tensor | None, filters: Tensor, zero: Tensor | None, slides: Sequence[Slide], groups: int
) -> Tensor:
    return x.wrap(
        quantised.conv(x.builder, _integers(x, x_zero), _integers(filters, zero), *geometry_of(slides), groups)
    )
