"""NumPy's reductions, scans, products and other functions that compute."""

from __future__ import annotations

import builtins
import math
from functools import partial
from typing import Any

import numpy as np

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import minimum, product
from ..compose import elementwise, scans, sorting, statistics
from ..compose.einsum import einsum
from ..compose.tensor import Tensor
from .array import FUNCTIONS, Array, as_array
from .functions import axes_of, translates
from .numbers import Number
from .recording import Recording
from .shapes import promoted

_REDUCTIONS = {"sum": ops.SUM, "prod": ops.PRODUCT, "max": ops.MAXIMUM, "min": ops.MINIMUM}


def numeric(x: Tensor) -> Tensor:
    return x.cast(DType.I32) if x.dtype is DType.BOOL else x.widened()


def _result_type(r: Recording, name: str, a: Array, dtype: Any) -> DType:
    """NumPy knows."""
    return r.dtype(dtype or getattr(np, name)(np.ones(2, a.dtype)).dtype)


def _finished(a: Array, result: Tensor, dtype: DType, axes: list[int], keepdims: bool) -> Array:
    return a.like((result if keepdims else result.squeeze(axes)).cast(dtype))


def _total(
    name: str,
    r: Recording,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
    initial: Any = None,
) -> Array:
    reduction, axes, kind = _REDUCTIONS[name], axes_of(axis, a.ndim), _result_type(r, name, a, dtype)
    x = numeric(a.tensor.cast(kind))
    if where is not True:
        x = as_array(r, where).tensor.broadcast(x.shape).select(x, reduction.identity(x.dtype))
    if initial is None and name in ("max", "min"):
        if where is not True:
            r.builder.fail("`where` needs `initial` here. Give one.")
        r.builder.require_at_most(1, product(x.shape[n] for n in axes), "it reduces no elements. Give `initial`.")
    result = x.reduce(reduction, axes)
    if initial is not None:
        result = result.apply(reduction.combine, as_array(r, initial).tensor.cast(kind).cast(x.dtype))
    return _finished(a, result, kind, axes, keepdims)


def _extreme(
    name: str,
    r: Recording,
    a: Array,
    axis: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
    initial: Any = None,
) -> Array:
    return _total(name, r, a, axis, keepdims=keepdims, where=where, initial=initial)


def _truth(reduction: ops.Reduction, r: Recording, a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    axes = axes_of(axis, a.ndim)
    return _finished(a, a.tensor.cast(DType.BOOL).reduce(reduction, axes), DType.BOOL, axes, keepdims)


@translates("mean")
def _mean(r: Recording, a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    axes, kind = axes_of(axis, a.ndim), _result_type(r, "mean", a, dtype)
    return _finished(a, statistics.mean(numeric(a.tensor.cast(kind)), axes), kind, axes, keepdims)


def _spread(root: bool, r: Recording, a: Array, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Array:
    axes, kind = axes_of(axis, a.ndim), _result_type(r, "var", a, None)
    x = a.tensor.cast(kind).widened()
    centred = x - statistics.mean(x, axes)
    count = x.wrap(r.builder.scalar(product(x.shape[n] for n in axes), x.dtype)) - as_array(r, ddof).tensor.cast(
        x.dtype
    )
    variance = (centred * centred).sum(axes) / count.at_least(0)
    return _finished(a, elementwise.sqrt(variance) if root else variance, kind, axes, keepdims)


def _position(
    extreme: ops.Reduction, r: Recording, a: Array, axis: int | None = None, *, keepdims: bool = False
) -> Array:
    x = numeric(a.tensor)
    x = x.reshape([product(x.shape)]) if axis is None else x
    (along,) = axes_of(axis or 0, x.rank)
    r.builder.require_at_most(1, minimum(x.shape[along], 1), "it chooses among no elements. Check the shapes.")
    found = statistics.arg_extreme(x, along, extreme)
    return _finished(
        a, found.reshape([1] * a.ndim) if axis is None else found, DType.I64, axes_of(axis, a.ndim), keepdims
    )


@translates("accumulate")
def _running(r: Recording, name: str, a: Array, axis: int | None = 0, dtype: Any = None) -> Array:
    kind = _result_type(r, name, a, dtype)
    x = numeric(a.tensor.cast(kind))
    x = x.reshape([product(x.shape)]) if axis is None else x
    return a.like(scans.scan(_REDUCTIONS[name], x, axes_of(axis or 0, x.rank)[0]).cast(kind))


def _sorted(part: int, r: Recording, a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    x = numeric(a.tensor)
    x = x.reshape([product(x.shape)]) if axis is None else x
    result = sorting.sort(x, axes_of(axis or 0, x.rank)[0])[part]
    return a.like(result if part else result.cast(a.tensor.dtype))


@translates("linalg.norm")
def _norm(r: Recording, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(float)
    if ord is None or ord == ("fro" if len(axes_of(axis, x.ndim)) == 2 else 2):
        return np.sqrt(np.sum(x * x, axis, keepdims=keepdims))
    if len(axes_of(axis, x.ndim)) != 1:
        return NotImplemented
    if abs(ord) == math.inf:
        return (
            np.max(abs(x), axis, keepdims=keepdims, initial=0) if ord > 0 else np.min(abs(x), axis, keepdims=keepdims)
        )
    total = np.sum(abs(x) ** ord if ord else (x != 0).astype(x.dtype), axis, keepdims=keepdims)
    return total ** (1 / ord) if ord else total


@translates("average")
def _average(r: Recording, a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    x, w = promoted(r, [a, weights, *[np.float64(0)] * (as_array(r, a).dtype.kind != "f")], weak=False)[:2]
    w = w.along(axes_of(axis, x.rank)[0], x.shape) if w.rank != x.rank else w
    total, share = (np.sum(Array(r, each), axis, keepdims=keepdims) for each in (x * w, w.broadcast(x.shape)))
    return total / share


@translates("where")
def _where(r: Recording, condition: Any, *sides: Any) -> Any:
    if not sides:
        return np.nonzero(condition)
    return Array(r, as_array(r, condition).tensor.cast(DType.BOOL).select(*promoted(r, sides)))


@translates("select")
def _select(r: Recording, condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    *choices, result = promoted(r, [*choicelist, default])
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = as_array(r, condition).tensor.select(choice, result)
    return Array(r, result)


@translates("clip")
def _clip(r: Recording, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Array:
    bounds = [(ops.MAX, min if a_min is None else a_min), (ops.MIN, max if a_max is None else a_max)]
    given, a = [(op, as_array(r, bound)) for op, bound in bounds if bound is not None], as_array(r, a).copy()
    if a.dtype.kind in "iu":  # a Python integer beyond the type's range clips nothing
        for number, (op, bound) in enumerate(given):
            edge = a.tensor.dtype.lowest if op is ops.MAX else builtins.min(a.tensor.dtype.highest, 2**63 - 1)
            if bound.weak and bound.dtype.kind == "i":
                given[number] = op, Number(r, bound.tensor.apply(op, edge))
    x, *limits = promoted(r, [a, *(bound for _, bound in given)])
    result = numeric(x)
    for (op, _), limit in zip(given, limits, strict=True):
        result = result.apply(op, numeric(limit))
    return Array(r, result.cast(x.dtype))


@translates("round", "around")
def _round(r: Recording, a: Any, decimals: int = 0) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.copy()
    if decimals == 0:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    return (np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale).astype(a.dtype)


@translates("nan_to_num")
def _nan_to_num(r: Recording, x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind != "f":
        return x.copy()
    most = float(np.finfo(x.dtype).max)
    choices = [nan, most if posinf is None else posinf, -most if neginf is None else neginf]
    return _select(r, [np.isnan(x), x == math.inf, x == -math.inf], choices, x).astype(x.dtype)


@translates("diff")
def _diff(r: Recording, a: Any, n: int = 1, axis: int = -1) -> Any:
    before = [slice(None)] * axes_of(axis, a.ndim)[0]
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(None, -1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@translates("einsum")
def _einsum(r: Recording, subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        return NotImplemented
    tensors = promoted(r, operands, weak=False)
    result = einsum(subscripts, list(map(numeric, tensors))).cast(tensors[0].dtype)
    is_view = len(operands) == 1 and result.rank
    return as_array(r, operands[0]).viewed(lambda _: result, None, lambda: False) if is_view else Array(r, result)


@translates("tensordot")
def _tensordot(r: Recording, a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = promoted(r, [a, b], weak=False)
    left, right = (range(x.rank - axes, x.rank), range(axes)) if isinstance(axes, int) else axes
    left, right = axes_of(left, x.rank), axes_of(right, y.rank)
    for first, second in zip(left, right, strict=True):
        r.builder.require_equal(
            x.shape[first], y.shape[second], "it sums over the sizes {left} and {right}. Check the shapes."
        )
    rows, columns = [n for n in range(x.rank) if n not in left], [n for n in range(y.rank) if n not in right]
    outer, inner, depth = [x.shape[n] for n in rows], [y.shape[n] for n in columns], product(x.shape[n] for n in left)
    matrix = numeric(x).transpose(rows + left).reshape([product(outer), depth])
    result = matrix @ numeric(y).transpose(right + columns).reshape([depth, product(inner)])
    return Array(r, result.reshape(outer + inner).cast(x.dtype))


@translates("dot")
def _dot(r: Recording, a: Any, b: Any) -> Any:
    x, y = as_array(r, a).copy(), as_array(r, b).copy()
    return _tensordot(r, x, y, (-1, max(y.ndim - 2, 0))) if x.ndim and y.ndim else np.multiply(x, y)


@translates("cross")
def _cross(r: Recording, a: Any, b: Any) -> Any:
    x, y = as_array(r, a), as_array(r, b)
    for each in x, y:
        r.builder.require_equal(
            each.tensor.shape[-1], 3, "its vectors have {left} elements, and need 3. Check the shapes."
        )
    return np.stack([x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)


FUNCTIONS.update(
    {
        **{name: partial(_total, name) for name in ("sum", "prod")},
        **{prefix + name: partial(_extreme, name) for prefix in ("", "a") for name in ("max", "min")},
        "any": partial(_truth, ops.ANY),
        "all": partial(_truth, ops.EVERY),
        "var": partial(_spread, False),
        "std": partial(_spread, True),
        "argmax": partial(_position, ops.MAXIMUM),
        "argmin": partial(_position, ops.MINIMUM),
        "sort": partial(_sorted, 0),
        "argsort": partial(_sorted, 1),
        "cumsum": lambda r, a, axis=None, dtype=None: _running(r, "sum", a, axis, dtype),
        "cumprod": lambda r, a, axis=None, dtype=None: _running(r, "prod", a, axis, dtype),
        "ptp": lambda r, a, axis=None, *, keepdims=False: (
            a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)
        ),
        "count_nonzero": lambda r, a, axis=None, *, keepdims=False: (a != 0).sum(axis, keepdims=keepdims),
        "trace": lambda r, a, offset=0, axis1=0, axis2=1: np.diagonal(a, offset, axis1, axis2).sum(-1),
        "outer": lambda r, a, b: as_array(r, a).flatten()[:, None] * as_array(r, b).flatten(),
        "inner": lambda r, a, b: _tensordot(r, a, b, (-1, -1)),
        "vdot": lambda r, a, b: _dot(r, as_array(r, a).flatten(), as_array(r, b).flatten()),
    }
)
