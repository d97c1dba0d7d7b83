"""Exact products of 8-bit integers with zero points.

The graph has one kind of them: uint8 by int8, summed in int32. Other signs shift by 128, and zero points become
corrections to the sums: sum((a - y) * (b - z)) = sum(a * b) - z * sum(a) - y * sum(b - z).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from .. import ops
from ..arrays import converted, pointwise
from ..dtypes import DType
from ..graph import Node
from ..sizes import Size
from . import windows
from .builder import Builder

BYTES = (DType.I8, DType.U8)
LONGEST_SUM = int(DType.I32.highest) // 255**2  # that cannot overflow

# By codes and zero point, so that weights which several products share are still stored once.
_signed_constants: WeakKeyDictionary[Node, dict[object, Integers]] = WeakKeyDictionary()


class Integers(NamedTuple):
    """They stand for codes - zero. The zero point has the codes' type, and is the same along contracted axes."""

    codes: Node
    zero: Node | None = None


def matmul(b: Builder, left: Integers, right: Integers) -> Node:
    """NumPy's `matmul`, in int32."""
    x, y = _as(b, left, DType.U8), _signed(b, right)
    total, depth = b.matmul(x.codes, y.codes), max(y.codes.rank - 2, 0)
    if y.zero:
        rows = b.reduce(ops.SUM, b.cast(x.codes, DType.I32), [x.codes.rank - 1])
        correction = b.apply(ops.MUL, rows, b.cast(y.zero, DType.I32))
        total = _less(b, total, like_product(b, correction, x.codes, y.codes))
    if x.zero:
        correction = b.apply(ops.MUL, b.cast(x.zero, DType.I32), _sums(b, y, [depth]))
        total = _less(b, total, like_product(b, correction, x.codes, y.codes))
    return total


def like_product(b: Builder, term: Node, left: Node, right: Node) -> Node:
    """Drops from a term for each row or column the axes that a product with a vector lacks."""
    lacking = {axis for axis, operand in ((term.rank - 2, left), (term.rank - 1, right)) if operand.rank == 1}
    return b.reshape(term, [size for axis, size in enumerate(term.shape) if axis not in lacking])


def conv(
    b: Builder,
    image: Integers,
    filters: Integers,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
    groups: int,
) -> Node:
    """Like `windows.conv`, in int32. The image has one zero point, which is also what its padding holds."""
    window = [size for size in b.shape(filters.codes)[2:] if isinstance(size, int)]
    x, w = _as(b, image, DType.U8), _signed(b, filters)
    codes = x.codes
    if x.zero and any(amount != 0 for amount in (*before, *after)):
        codes = _padded(b, codes, x.zero, [0, 0, *before], [0, 0, *after])
        before = after = [0] * len(window)
    slides = list(map(windows.Slide, window, strides, dilations, before, after))
    total = windows.conv(b, codes, w.codes, slides, groups)
    outputs = total.shape[1]
    per_output = (outputs, *[1] * len(window))
    if w.zero:
        batch, _, *space = codes.shape
        wide = b.cast(codes, DType.I32)
        if groups > 1:
            sums = b.reduce(ops.SUM, b.reshape(wide, (batch, groups, w.codes.shape[1], *space)), [2], keep=False)
        else:
            sums = b.reduce(ops.SUM, wide, [1])
        sums = windows.pool(b, ops.SUM, sums, slides)
        sums = b.view(sums, total.shape, lambda *i: (i[0], i[1] // (outputs // groups), *i[2:]))
        zero = b.reshape(b.broadcast(w.zero, (outputs, 1, *per_output[1:])), per_output)
        total = _less(b, total, b.apply(ops.MUL, sums, b.cast(zero, DType.I32)))
    if x.zero:
        weights = b.reshape(_sums(b, w, range(1, w.codes.rank)), per_output)
        total = _less(b, total, b.apply(ops.MUL, b.cast(x.zero, DType.I32), weights))
    return total


def _less(b: Builder, total: Node, correction: Node) -> Node:
    return b.apply(ops.SUB, total, b.broadcast(correction, total.shape))


def _padded(b: Builder, x: Node, fill: Node, before: Sequence[Size], after: Sequence[Size]) -> Node:
    if (value := b.constant_value(fill)) is not None:
        return b.pad(x, before, after, value.item())
    inside = b.pad(b.broadcast(b.constant(True), x.shape), before, after, False)
    return b.apply(ops.SELECT, inside, b.pad(x, before, after), fill)


def _steps(b: Builder, x: Integers) -> Node:
    codes = b.cast(x.codes, DType.I32)
    return b.apply(ops.SUB, codes, b.cast(x.zero, DType.I32)) if x.zero else codes


def _sums(b: Builder, x: Integers, axes: Sequence[int]) -> Node:
    if not x.zero and (codes := b.constant_value(x.codes)) is not None:
        return b.constant(codes.sum(tuple(axes), np.int32, keepdims=True))  # folding would keep a wide copy
    return b.reduce(ops.SUM, _steps(b, x), axes)


def _as(b: Builder, x: Integers, dtype: DType) -> Integers:
    """The same numbers in codes of that type. A zero point that is known to be 0 is left out."""
    codes, zero = x
    if codes.dtype is not dtype:
        unsigned = (b.cast(part, DType.U8) for part in (codes, zero or b.constant(0, codes.dtype)))
        codes, zero = (b.cast(b.apply(ops.XOR, part, 128), dtype) for part in unsigned)
    known = b.constant_value(zero) if zero else None
    return Integers(codes, None if known is not None and not known.any() else zero)


def _signed(b: Builder, x: Integers) -> Integers:
    """Constants take their zero point in where that fits, which saves the sums of the other operand."""
    codes, zero = b.constant_value(x.codes), b.constant_value(x.zero) if x.zero else np.zeros((), np.int8)
    if codes is None or zero is None or (x.codes.dtype is DType.I8 and not zero.any()):
        return _as(b, x, DType.I8)
    found, key = _signed_constants.setdefault(x.codes, {}), (zero.shape, zero.tobytes())
    if key not in found:
        steps = pointwise(ops.SUB, DType.I16, converted(codes, DType.I16), converted(zero, DType.I16))
        if steps.min(initial=0) >= -128 and steps.max(initial=0) <= 127:
            found[key] = Integers(b.constant(steps, DType.I8))
        else:
            shift = np.array(128 * (x.codes.dtype is DType.U8), np.uint8)
            shifted = (pointwise(ops.XOR, DType.U8, part.view(np.uint8), shift) for part in (codes, zero))
            found[key] = Integers(*(b.constant(part.view(np.int8)) for part in shifted))
    return _as(b, found[key], DType.I8)
