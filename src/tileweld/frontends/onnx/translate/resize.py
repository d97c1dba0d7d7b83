"""Resize, and Upsample, which came before it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from ....ir.dtypes import FLOATS, DType
from ....ir.sizes import Expr, Size, maximum, minimum, product, proves
from ...compose import resize
from ...compose.quantised import saturated
from ...compose.resize import Grid
from ...compose.tensor import Tensor
from ..operation import Operation
from .generators import require_sizes

_CROP = "tf_crop_and_resize"
_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    _CROP,
)
_WHOLE_AXIS = (Fraction(0), Fraction(1))


class _Change(NamedTuple):
    """An axis goes from `old` to `new` elements. Its scale is up / down, which is new / old only up to rounding."""

    axis: int
    old: Size
    new: Size
    up: Size
    down: Size


def _fraction(op: Operation, value: Size | float) -> Fraction:
    """The short fraction that a float32 stands for. Taken bit for bit, a scale of 0.7 would make 10 elements 6."""
    if isinstance(value, Expr):
        op.unsupported("scales that depend on a symbolic size")
    if not math.isfinite(value):
        op.fail(f"it has {value} among its scales or in its region")
    for digits in range(7):
        fraction = Fraction(value).limit_denominator(10**digits)
        if abs(fraction.numerator) < 2**24 and np.float32(float(fraction)) == np.float32(value):
            return fraction
    op.unsupported(f"a scale or a region of {value}")  # its coordinates could overflow


def _vector(op: Operation, position: int) -> list[Size | float]:
    """Exporters write an empty tensor for an operand that they leave out."""
    x = op.optional(position, FLOATS)
    return op.known(x) if x else []


def _require_count(op: Operation, what: str, values: Sequence[object], count: int) -> None:
    if len(values) != count:
        op.fail(f"its {what} have {len(values)} entries, but must have {count}")


def _by_scales(op: Operation, x: Tensor, axes: Sequence[int], scales: Sequence[Size | float]) -> list[_Change]:
    _require_count(op, "scales", scales, len(axes))
    fractions = [_fraction(op, scale) for scale in scales]
    if any(fraction <= 0 for fraction in fractions):
        op.fail(f"its scales are {list(scales)}, but must be positive")
    return [
        _Change(axis, x.shape[axis], x.shape[axis] * f.numerator // f.denominator, f.numerator, f.denominator)
        for axis, f in zip(axes, fractions, strict=True)
    ]


def _by_sizes(op: Operation, x: Tensor, axes: Sequence[int], sizes: Sequence[Size], policy: str) -> list[_Change]:
    _require_count(op, "sizes", sizes, len(axes))
    olds = [x.shape[axis] for axis in axes]
    if policy == "stretch":
        return [_Change(axis, old, new, new, old) for axis, old, new in zip(axes, olds, sizes, strict=True)]
    down = product(olds)
    op.builder.require_at_most(1, down, "an empty tensor has no aspect ratio. Check the shapes of the inputs.")
    ups = (new * product([*olds[:k], *olds[k + 1 :]]) for k, new in enumerate(sizes))
    up = reduce(minimum if policy == "not_larger" else maximum, ups)
    if isinstance(up, int) and isinstance(down, int):
        up, down = Fraction(up, down).as_integer_ratio()
    news = [(2 * old * up + down) // maximum(2 * down, 1) for old in olds]
    return [_Change(axis, old, new, up, down) for axis, old, new in zip(axes, olds, news, strict=True)]


def _grid(change: _Change, mode: str, region: tuple[Fraction, Fraction]) -> Grid:
    axis, old, new, up, down = change
    several = minimum(maximum(new - 1, 0), 1)
    if mode in ("align_corners", _CROP):
        common, gaps = math.lcm(*(bound.denominator for bound in region)), maximum(new - 1, 1)
        start, end = (int(bound * common) * (old - 1) for bound in region)
        if mode == "align_corners":
            return Grid(axis, new, 0, end, gaps)
        return Grid(axis, new, 2 * start * gaps + (1 - several) * (end - start), 2 * (end - start), 2 * common * gaps)
    if mode == "asymmetric":
        return Grid(axis, new, 0, down, maximum(up, 1))
    first = {
        "half_pixel": down - up,
        "half_pixel_symmetric": down - up + old * up - new * down,
        "pytorch_half_pixel": several * (down - up),
        "tf_half_pixel_for_nn": down,
    }
    return Grid(axis, new, first[mode], 2 * down, 2 * maximum(up, 1))


def _interpolable(op: Operation, x: Tensor) -> Tensor:
    if x.dtype.is_float:
        return x.widened()
    if x.dtype is DType.BOOL or x.dtype.bytes == 8:
        op.ambiguous(f"interpolating {x.dtype}")  # in floats that cannot hold it
    return x.cast(DType.F64 if x.dtype.bytes == 4 else DType.F32)


def _as_type(y: Tensor, dtype: DType) -> Tensor:
    """Integers are rounded, as in ONNX's reference. ONNX Runtime truncates, which would darken a flat image."""
    return saturated(y, None, dtype) if y.dtype.is_float and not dtype.is_float else y.cast(dtype)


def _resize(op: Operation) -> Tensor:
    if op.opset < 11:
        return _upsample(op)
    x = op.input(0)
    axes = op.axes(op.integers("axes", []) or range(x.rank), x.rank)
    mode = op.choice("mode", ("nearest", "linear", "cubic"))
    coordinates = op.choice("coordinate_transformation_mode", _COORDINATES)
    rounding = op.choice("nearest_mode", list(resize.ROUNDINGS))
    policy = op.choice("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"))
    a, outside = op.real("cubic_coeff_a", -0.75), op.real("extrapolation_value", 0)
    antialias, exclude_outside = op.flag("antialias"), op.flag("exclude_outside")
    scales, sizes = _vector(op, 2), require_sizes(op, op.sizes(3)) if op.has_input(3) else []
    if bool(scales) == bool(sizes):
        op.fail("it needs either scales or sizes, and not both")
    changes = _by_scales(op, x, axes, scales) if scales else _by_sizes(op, x, axes, sizes, policy)
    regions = _regions(op, len(axes), bool(scales)) if coordinates == _CROP else [_WHOLE_AXIS] * len(axes)
    op.optional(1)  # the region means nothing in the other modes

    y, inside = x if mode == "nearest" else _interpolable(op, x), []
    kernel = resize.cubic(a) if mode == "cubic" else resize.LINEAR
    for change, region in zip(changes, regions, strict=True):
        if (change.new, change.up, region) == (change.old, change.down, _WHOLE_AXIS):
            continue  # engines copy such an axis, even in the one mode whose formula would shift it
        grid = _grid(change, coordinates, region)
        if not all(0 <= bound <= 1 for bound in region):
            inside.append(resize.within(x, grid))
        if mode == "nearest":
            y = resize.nearest(y, grid, rounding)
        elif antialias and not proves(change.up - change.down):
            y = resize.antialiased(y, grid, kernel, (change.up, change.down), exclude_outside)
        else:
            y = resize.interpolate(y, grid, kernel, exclude_outside)
    if inside:
        y = reduce(operator.and_, inside).select(y, y.wrap(op.builder.constant(outside, DType.F32)).cast(y.dtype))
    return _as_type(y, x.dtype)


def _regions(op: Operation, count: int, scaled: bool) -> list[tuple[Fraction, Fraction]]:
    bounds = [_fraction(op, bound) for bound in _vector(op, 1)]
    _require_count(op, "region's bounds", bounds, 2 * count)
    regions = list(zip(bounds[:count], bounds[count:], strict=True))
    if scaled and any(end - start != 1 for start, end in regions):
        op.ambiguous("a region together with scales")  # the specification and the engines give different sizes
    return regions


def _upsample(op: Operation) -> Tensor:
    x, mode = op.input(0), op.choice("mode", ("nearest", "linear", "bilinear"))
    changes = _by_scales(op, x, range(x.rank), op.reals("scales") if op.opset < 9 else _vector(op, 1))
    y = x if mode == "nearest" else _interpolable(op, x)
    for change in (change for change in changes if change.up != change.down):
        grid = _grid(change, "asymmetric", _WHOLE_AXIS)
        if mode != "nearest":
            y = resize.interpolate(y, grid, resize.LINEAR)
        elif change.up == 1 or proves(change.up - change.down):
            y = resize.nearest(y, grid, "floor")
        else:
            op.ambiguous("shrinking by a fraction in nearest mode before opset 11")  # its rounding was left open
    return _as_type(y, x.dtype)


OPS: dict[str, Callable[[Operation], Tensor]] = {"Resize": _resize, "Upsample": _upsample}
LIMITS = {
    "Resize, Upsample": "Interpolating 64-bit integers; scales computed from symbolic sizes (`sizes` may be); "
    "`tf_crop_and_resize` of a part of an axis with `scales`; "
    "before opset 11, shrinking in nearest mode other than by a whole factor",
}
