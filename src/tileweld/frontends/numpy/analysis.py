"""The functions of data analysis, from NumPy and SciPy: differences, searches, histograms and statistics."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import Size, maximum, minimum, product
from ..compose import movement, scatter, sorting
from ..compose.tensor import Tensor, concat
from .arithmetic import numeric
from .array import FUNCTIONS, Array, as_array, as_size
from .functions import axes_of, translates
from .numbers import Number
from .recording import Recording
from .shapes import promoted


def _array(r: Recording, a: Any) -> Any:
    """With a Python number as a NumPy scalar."""
    return as_array(r, a).copy()


def _operand(r: Recording, value: Any) -> Any:
    """With Python's arithmetic for Python's numbers."""
    return value if type(value) in (bool, int, float) else as_array(r, value)


@translates("isclose")
def _is_close(r: Recording, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y, rtol, atol = (_operand(r, each) for each in (a, b, rtol, atol))
    y = y * 1.0
    close = np.less_equal(abs(x - y), atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return close | np.isnan(x) & np.isnan(y) if equal_nan else close


FUNCTIONS["allclose"] = lambda r, a, b, rtol=1e-5, atol=1e-8, equal_nan=False: (
    _is_close(r, a, b, rtol, atol, equal_nan).all().item()
)


@translates("gradient")
def _gradient(r: Recording, f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_array(r, f)
    axes, steps = axes_of(axis, f.ndim), [_operand(r, x) for x in varargs or [1.0]]
    steps *= len(axes) if len(steps) == 1 and not np.ndim(steps[0]) else 1
    is_even = not any(map(np.ndim, steps))
    if len(steps) != len(axes) or f.dtype == bool or edge_order not in ((1, 2) if is_even else (1,)):
        return NotImplemented
    f, slopes = f if f.dtype.kind == "f" else f.astype(float), []
    for along, h in zip(axes, steps, strict=True):
        problem = "it needs {left} elements along an axis that has {right}. Check the shapes."
        r.builder.require_at_most(edge_order + 1, f.tensor.shape[along], problem)
        y: Any = np.moveaxis(f, along, -1)
        before, here, after, first, last = y[..., :-2], y[..., 1:-1], y[..., 2:], h, h
        if np.ndim(h):
            h.tensor.require_shape([f.tensor.shape[along]])
            gaps = np.diff(h if h.dtype.kind == "f" else h.astype(float))
            p, q, first, last = gaps[:-1], gaps[1:], gaps[0], gaps[-1]
            weighed = -q / (p * (p + q)) * before + (q - p) / (p * q) * here + p / (q * (p + q)) * after
            inside = np.where((gaps == first).all(), (after - before) / (2.0 * first), weighed)
        else:
            inside = (after - before) / (2.0 * h)
        if edge_order == 1:
            edges = (y[..., 1] - y[..., 0]) / first, (y[..., -1] - y[..., -2]) / last
        else:
            edges = (
                -1.5 / h * y[..., 0] + 2.0 / h * y[..., 1] + -0.5 / h * y[..., 2],
                0.5 / h * y[..., -3] + -2.0 / h * y[..., -2] + 1.5 / h * y[..., -1],
            )
        parts = [np.moveaxis(x.astype(f.dtype), -1, along) for x in (edges[0][..., None], inside, edges[1][..., None])]
        slopes.append(f.like(_sized(concat([x.tensor for x in parts], along), f.tensor.shape)))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _sized(x: Tensor, shape: Any) -> Tensor:
    """Under sizes that a guard makes equal to its own."""
    return x.view(shape, lambda *i: i)


@translates("searchsorted")
def _search(r: Recording, a: Any, v: Any, side: str = "left") -> Any:
    rows, values = map(numeric, promoted(r, [a, v], weak=False))
    if rows.rank != 1 or side not in ("left", "right"):
        return NotImplemented
    found = sorting.search_sorted(rows, values.reshape([product(values.shape)]), side == "left", nan_last=True)
    return Array(r, found.reshape(values.shape))


@translates("interp")
def _interpolate(r: Recording, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (_array(r, each).astype(float) for each in (x, xp, fp))
    if xp.ndim != 1:
        return NotImplemented
    fp.tensor.require_shape(xp.tensor.shape)
    low = np.maximum(_search(r, xp, x, "right") - 1, 0)
    high = np.minimum(low + 1, xp.size - 1)
    x0, x1, y0, y1 = xp[low], xp[high], fp[low], fp[high]
    slope = (y1 - y0) / (x1 - x0)
    y, other = slope * (x - x0) + y0, slope * (x - x1) + y1
    y = np.where(y == y, y, np.where((other != other) & (y0 == y1), y0, other))  # beside an infinity
    y = np.where((x == x0) | (low == high), y0, y)
    y = np.where(x > xp[-1], fp[-1] if right is None else right, y)
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    return Array(r, np.where((x != x) & (xp.size > 1), x, y).tensor)


@translates("bincount")
def _count_bins(r: Recording, x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    x = _array(r, x)
    if x.ndim != 1 or not np.can_cast(x.dtype, np.int64):
        return NotImplemented
    bins, least = x.tensor.cast(DType.I64), as_size(minlength)
    r.builder.require_at_most(0, least, "its least length is {right}. Check the arguments.")
    r.forbid(bins < 0, "it counts a negative number. Check the array.")
    length = maximum(Array(r, bins.max([0]).at_least(-1).reshape([]) + 1).as_size(), least)
    shares = bins.constant(1).broadcast(bins.shape) if weights is None else _array(r, weights).tensor.cast(DType.F64)
    r.may_fail |= weights is not None
    if weights is not None:
        r.builder.require_at_most(1, bins.shape[0], "NumPy gives integers for no weights. Check the shapes.")
    return Array(
        r, scatter.scatter_slices(shares.constant(0).broadcast([length]), bins.unsqueeze([1]), shares, ops.SUM)
    )


@translates("convolve")
def _convolve(r: Recording, a: Any, v: Any, mode: str = "full") -> Any:
    signal, taps = promoted(r, [a, v], weak=False)
    if (signal.rank, taps.rank) != (1, 1) or mode not in ("full", "same", "valid"):
        return NotImplemented
    is_shorter = Array.of_size(r, signal.shape[0]) < Array.of_size(r, taps.shape[0])
    if type(is_shorter) is Number:  # data decides
        return NotImplemented
    x, w = map(numeric, (taps, signal) if is_shorter else (signal, taps))
    (n,), (m,) = x.shape, w.shape
    r.builder.require_at_most(1, m, "an array is empty. Check the shapes.")
    r.builder.require_at_most(m, n, "the sizes have changed places.")
    w = w.view([m, 1], lambda j, _: [m - 1 - j])

    def sums(source: Tensor, start: Size, length: Size, inside: Tensor | None = None) -> Tensor:
        def windows(each: Tensor) -> Tensor:
            return each.view([m, length], lambda j, i: [start + i + j])

        terms = windows(source) * w
        return (windows(inside).select(terms, 0) if inside else terms).sum([0]).squeeze([0])

    parts = [sums(x, 0, maximum(n - m + 1, 0))]
    if mode != "valid":  # only the borders pay for the padding, by which no infinity may be multiplied
        reach = maximum(m - 1, 0)
        before, after = (reach, reach) if mode == "full" else (m // 2, reach // 2)
        padded, inside = (movement.pad(t, [reach], [reach]) for t in (x, r.constant(True).broadcast([n])))
        parts = [sums(padded, reach - before, before, inside), *parts, sums(padded, n, after, inside)]
    result = concat(parts, 0).cast(signal.dtype)
    return Array(r, _sized(result, [n]) if mode == "same" else result)


def _median(skips_nan: bool, r: Recording, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = _array(r, a)
    axes, shape = axes_of(axis, a.ndim), a.tensor.shape
    kept, count = [n for n in range(a.ndim) if n not in axes], product(shape[n] for n in axes)
    r.builder.require_at_most(1, minimum(count, 1), "it has no elements. Check the shapes.")
    r.may_fail = True
    rows: Any = np.sort(a.like(a.tensor.transpose(kept + axes).reshape([*(shape[n] for n in kept), count])))
    low: Any
    high: Any
    rows, length = rows if a.dtype.kind == "f" else rows.astype(float), Array.of_size(r, count)
    if skips_nan:
        length = (rows == rows).sum(-1, keepdims=True)
        low, high = (np.take_along_axis(rows, np.maximum(at, 0) // 2, -1)[..., 0] for at in (length - 1, length))
        length = length[..., 0]
    else:
        low, high = (np.where(np.isnan(rows[..., -1]), math.nan, rows[..., at // 2]) for at in (length - 1, length))
    middle = ((low.tensor.widened() + high.tensor.widened()) / 2).cast(low.tensor.dtype)
    result = as_array(r, length % 2 == 1).tensor.select(low.tensor, middle)
    return Array(r, result.unsqueeze(axes) if keepdims else result)


# Reductions that skip NaN


def _filled(a: Any, fill: float) -> Any:
    return np.where(a == a, a, fill) if a.dtype.kind == "f" else a


def _skipping(name: str, fill: float, r: Recording, a: Any, axis: Any = None, dtype: Any = None, **more: Any) -> Any:
    return getattr(np, name)(_filled(_array(r, a), fill), axis, dtype, **more)


def _extreme(name: str, r: Recording, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = _array(r, a)
    found = getattr(np, name)(_filled(a, math.inf if name.endswith("min") else -math.inf), axis, keepdims=keepdims)
    if a.dtype.kind != "f":
        return found
    is_empty = np.isnan(a).all(axis, keepdims=keepdims)
    if not name.startswith("arg"):
        return Array(r, is_empty.tensor.select(math.nan, found.tensor))
    r.forbid(is_empty.tensor, "a slice has nothing but NaN. Check the array.")
    return found


@translates("nanmean")
def _mean(r: Recording, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if (a := _array(r, a)).dtype.kind != "f":
        return a.mean(axis, keepdims=keepdims)
    return (_filled(a, 0).sum(axis, keepdims=keepdims) / (a == a).sum(axis, keepdims=keepdims)).astype(a.dtype)


def _spread(root: bool, r: Recording, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    if (a := _array(r, a)).dtype.kind != "f":
        return (a.std if root else a.var)(axis, ddof=ddof, keepdims=keepdims)
    centred = np.where(a == a, a - _mean(r, a, axis, keepdims=True), 0)
    freedom = (a == a).sum(axis, keepdims=keepdims) - ddof
    variance = (centred * centred).sum(axis, keepdims=keepdims) / freedom
    result = Array(r, (freedom > 0).tensor.select(variance.tensor, math.nan)).astype(a.dtype)
    return np.sqrt(result) if root else result


FUNCTIONS.update(
    {
        "median": partial(_median, False),
        "nanmedian": partial(_median, True),
        **{f"nan{name}": partial(_skipping, name, 0) for name in ("sum", "cumsum")},
        **{f"nan{name}": partial(_skipping, name, 1) for name in ("prod", "cumprod")},
        **{f"nan{name}": partial(_extreme, name) for name in ("min", "max", "argmin", "argmax")},
        "nanvar": partial(_spread, False),
        "nanstd": partial(_spread, True),
    }
)


# SciPy


@translates("scipy.special.logsumexp")
def _log_sum_exp(r: Recording, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The largest terms stay out of the sum, so that small ones still count."""
    x: Any = np.atleast_1d(_array(r, a))
    x = x if x.dtype.kind == "f" else x.astype(float)
    peak = x.max(axis, keepdims=True, initial=-math.inf)
    count = (x == peak).astype(x.dtype).sum(axis, keepdims=True)
    rest = np.where(x == peak, 0, np.exp(x - peak)).sum(axis, keepdims=True)
    result = np.where(np.isfinite(peak), np.log1p(rest / count) + np.log(count) + peak, peak).tensor
    return Array(r, result if keepdims else result.squeeze(axes_of(axis, x.ndim)))


@translates("scipy.special.softmax")
def _softmax(r: Recording, x: Any, axis: Any = None) -> Any:
    x = _array(r, x)
    grown = np.exp(x - x.max(axis, keepdims=True))
    return grown / grown.sum(axis, keepdims=True)


@translates("scipy.special.log_softmax")
def _log_softmax(r: Recording, x: Any, axis: Any = None) -> Any:
    x = _array(r, x)
    peak = x.max(axis, keepdims=True)
    shifted = x - np.where(np.isfinite(peak), peak, 0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
