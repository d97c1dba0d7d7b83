"""NumPy's functions that make arrays, or move their elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ...ir.dtypes import DType
from ...ir.sizes import Size, ceil_div, maximum, product
from ..compose import masks, movement
from ..compose.tensor import Tensor, concat
from .array import FUNCTIONS, Array, as_array, as_size
from .functions import axes_of, translates
from .recording import Recording
from .ufuncs import converted, kind_of


def _sizes(shape: Any) -> list[Size]:
    return list(map(as_size, shape if isinstance(shape, list | tuple) else [shape]))


def promoted(r: Recording, values: Sequence[Any], weak: bool = True) -> list[Tensor]:
    """In their common type. Unless `weak`, Python's numbers count as int64 and float64."""
    arrays = [as_array(r, x) for x in values]
    dtype = np.result_type(*(kind(0) if weak and (kind := kind_of(x)) is not x.dtype else x.dtype for x in arrays))
    return [converted(x, dtype) for x in arrays]


# Making arrays


@translates("full")
def _full(r: Recording, shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    sizes, fill = _sizes(shape), as_array(r, fill_value)
    for size in sizes:
        r.builder.require_at_most(0, size, "a size is {right}. Check the shapes.")
    return Array(r, converted(fill, dtype or fill.dtype).broadcast(sizes)).boxed(is_ordered=True)


@translates("full_like")
def _full_like(r: Recording, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    a = as_array(r, a)
    return _full(r, a.shape if shape is None else shape, fill_value, dtype or a.dtype).boxed(a.is_ordered)


for _name, _fill in ("zeros", 0), ("empty", 0), ("ones", 1):
    FUNCTIONS[_name] = partial(lambda fill, r, shape, dtype=None: _full(r, shape, fill, dtype or float), _fill)
    FUNCTIONS[f"{_name}_like"] = partial(
        lambda fill, r, a, dtype=None, *, shape=None: _full_like(r, a, fill, dtype, shape=shape), _fill
    )


@translates("array", "copy")
def _array(r: Recording, a: Any, dtype: Any = None) -> Array:
    array = as_array(r, a)
    return Array(r, converted(array, dtype or array.dtype))


@translates("asarray", "asanyarray")
def _as_array(r: Recording, a: Any, dtype: Any = None) -> Any:
    if type(a) is np.ndarray:
        return np.asarray(a, dtype)  # which stays the caller's own
    return (
        a if isinstance(a, Array) and not a.is_scalar and (dtype is None or a.dtype == dtype) else _array(r, a, dtype)
    )


@translates("arange")
def _arange(r: Recording, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if not any(isinstance(x, Array) for x in (start, stop, step)):
        return Array(r, r.constant(np.arange(start, stop, step, dtype=dtype)))
    if any(as_array(r, x).dtype.kind == "f" for x in (start, stop, step)):
        return NotImplemented  # its length depends on rounding
    first, last, step = as_size(start), as_size(stop), operator.index(step)
    count = ceil_div(maximum(last - first if step > 0 else first - last, 0), abs(step))
    return Array(r, Tensor(r.builder, r.builder.iota([count], lambda i: first + i * step, r.dtype(dtype or np.int64))))


@translates("linspace")
def _linspace(r: Recording, start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    first, last = (Array(r, x) for x in promoted(r, [start, stop, 0.0])[:2])
    r.builder.require_at_most(0, as_size(num), "it cannot make {right} samples. Check the arguments.")
    counts = _arange(r, num).reshape(-1, *[1] * max(first.ndim, last.ndim))
    steps = Array.of_size(r, maximum(as_size(num) - bool(endpoint), 1))
    result = counts.astype(first.dtype) * (np.subtract(last, first) / steps) + first
    result = np.where(counts == steps, last, result)
    return (np.floor(result) if np.dtype(dtype).kind in "iu" else result).astype(dtype or result.dtype)


@translates("eye")
def _eye(r: Recording, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_arange(r, N)[:, None] + k == _arange(r, N if M is None else M)).astype(dtype)


@translates("meshgrid")
def _meshgrid(r: Recording, *axes: Any, indexing: str = "xy") -> tuple[Array, ...]:
    order = [*range(len(axes))]
    if indexing == "xy" and len(axes) > 1:
        order[:2] = 1, 0
    vectors = [as_array(r, x).tensor.reshape([None]) for x in axes]
    shape = [vectors[position].shape[0] for position in order]
    return tuple(Array(r, x.along(axis, shape).broadcast(shape)) for x, axis in zip(vectors, order, strict=True))


# Views

FUNCTIONS.update(
    {"shape": lambda r, a: a.shape, "ndim": lambda r, a: a.ndim, "astype": lambda r, x, dtype: x.astype(dtype)}
)
FUNCTIONS["size"] = lambda r, a, axis=None: a.size if axis is None else a.shape[axis]
FUNCTIONS["result_type"] = lambda r, *values: np.result_type(
    *((kind_of(x)(0) if x.weak and x.dtype != bool else x.dtype) if isinstance(x, Array) else x for x in values)
)


@translates("reshape")
def _reshape(r: Recording, a: Array, shape: Any) -> Array:
    r.step("reshape")
    sizes = [None if type(size) is int and size < 0 else size for size in _sizes(shape)]
    if sizes.count(None) > 1:
        r.builder.fail("only one size can be -1. Give the others.")
    return a.viewed(lambda x: x.reshape(sizes), lambda old, new: new.reshape(old.shape), a.is_contiguous)


@translates("transpose", "permute_dims")
def _transpose(r: Recording, a: Array, axes: Any = None) -> Array:
    order = axes_of(axes, a.ndim)[:: -1 if axes is None else 1]
    return a.viewed(lambda x: x.transpose(order), lambda _, new: new.transpose(np.argsort(order).tolist()))


@translates("swapaxes")
def _swap(r: Recording, a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return _transpose(r, a, order)


@translates("moveaxis")
def _move(r: Recording, a: Array, source: Any, destination: Any) -> Array:
    placed = dict(zip(axes_of(destination, a.ndim), axes_of(source, a.ndim), strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in placed.values())
    return _transpose(r, a, [placed[axis] if axis in placed else next(rest) for axis in range(a.ndim)])


@translates("expand_dims")
def _expand(r: Recording, a: Array, axis: Any) -> Array:
    axes = axes_of(axis, a.ndim + np.size(axis))
    return a.viewed(lambda x: x.unsqueeze(axes), lambda _, new: new.squeeze(axes))


@translates("squeeze")
def _squeeze(r: Recording, a: Array, axis: Any = None) -> Array:
    axes = [n for n, size in enumerate(a.shape) if size == 1] if axis is None else axes_of(axis, a.ndim)
    return a.viewed(lambda x: x.squeeze(axes), lambda _, new: new.unsqueeze(axes))


@translates("flip")
def _flip(r: Recording, m: Array, axis: Any = None) -> Any:
    return m[tuple(slice(None, None, -1 if n in axes_of(axis, m.ndim) else 1) for n in range(m.ndim))]


@translates("diagonal")
def _diagonal(r: Recording, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    corner = _move(r, a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    *batch, rows, columns = corner.tensor.shape
    shape = [*batch, -maximum(-rows, -columns)]
    return corner.viewed(lambda x: x.view(shape, lambda *i: (*i, i[-1])), None)  # type: ignore[no-any-return]


FUNCTIONS.update(
    {
        "identity": lambda r, n, dtype=None: _eye(r, n, dtype=dtype or float),
        "iscomplexobj": lambda r, x: False,
        "isrealobj": lambda r, x: True,
        "ravel": lambda r, a: a.reshape(a.size),
        "matrix_transpose": lambda r, x: _swap(r, x, -2, -1),
        "flipud": lambda r, m: m[::-1],
        "fliplr": lambda r, m: m[:, ::-1],
        "atleast_1d": lambda r, a: a if a.ndim else a[None],
        "atleast_2d": lambda r, a: a[(None,) * (2 - a.ndim)],
        "broadcast_to": lambda r, array, shape: array.viewed(lambda x: x.broadcast(_sizes(shape)), None),
        "diag": lambda r, v: (
            _diagonal(r, v) if v.ndim == 2 else np.where(_eye(r, v.size, dtype=bool), v, v.dtype.type())
        ),
        "tril": lambda r, m, k=0: np.where(_below(r, m, k), m, m.dtype.type()),
        "triu": lambda r, m, k=0: np.where(_below(r, m, k - 1), m.dtype.type(), m),
        "nonzero": lambda r, a: tuple(a.like(masks.nonzero(a.tensor))),
    }
)


def _below(r: Recording, m: Array, k: Any) -> Any:
    return _arange(r, m.shape[-1]) <= _arange(r, m.shape[-2])[:, None] + k


# Joining, repeating and padding


@translates("concatenate", "concat")
def _concatenate(r: Recording, arrays: Any, axis: int | None = 0) -> Array:
    parts = [x.reshape([product(x.shape)]) if axis is None else x for x in promoted(r, list(arrays), weak=False)]
    return Array(r, concat(parts, axes_of(axis or 0, parts[0].rank)[0]))


@translates("stack")
def _stack(r: Recording, arrays: Any, axis: int = 0) -> Array:
    parts = promoted(r, list(arrays), weak=False)
    (axis,) = axes_of(axis, parts[0].rank + 1)
    return Array(r, concat([x.unsqueeze([axis]) for x in parts], axis))


def _at_least(r: Recording, arrays: Any, rank: int) -> list[Array]:
    return [Array(r, x.unsqueeze(range(rank - x.rank))) for x in promoted(r, list(arrays), weak=False)]


FUNCTIONS["vstack"] = lambda r, tup: _concatenate(r, _at_least(r, tup, 2))
FUNCTIONS["hstack"] = lambda r, tup: _concatenate(r, parts := _at_least(r, tup, 1), int(parts[0].ndim > 1))
FUNCTIONS["column_stack"] = lambda r, tup: _concatenate(
    r, [x if x.ndim > 1 else x[:, None] for x in _at_least(r, tup, 1)], 1
)
FUNCTIONS["append"] = lambda r, arr, values, axis=None: _concatenate(r, [arr, values], axis)


@translates("split")
def _split(r: Recording, ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    (axis,), cuts = axes_of(axis, ary.ndim), indices_or_sections
    if not isinstance(cuts, list | tuple) and not np.ndim(cuts):
        count, extent = operator.index(cuts), ary.tensor.shape[axis]
        r.builder.require_equal(
            extent % count, 0, f"the axis does not divide into {count} equal parts. Check the shapes."
        )
        cuts = [Array.of_size(r, extent // count * number) for number in range(1, count)]
    return [ary[(*[slice(None)] * axis, slice(*bounds))] for bounds in pairwise([None, *cuts, None])]


@translates("tile")
def _tile(r: Recording, A: Any, reps: Any) -> Array:
    counts = _sizes(reps)
    (x,) = _at_least(r, [A], len(counts))
    return Array(r, movement.tile(x.tensor, [*[1] * (x.ndim - len(counts)), *counts]))


@translates("repeat")
def _repeat(r: Recording, a: Any, repeats: Any, axis: int | None = None) -> Any:
    if as_array(r, repeats).ndim:
        return NotImplemented
    x = as_array(r, a).tensor
    x = x.reshape([product(x.shape)]) if axis is None else x
    (axis,), count = axes_of(axis or 0, x.rank), as_size(repeats)
    spread = movement.tile(x.unsqueeze([axis + 1]), [count if n == axis + 1 else 1 for n in range(x.rank + 1)])
    return Array(r, spread.reshape([size * count if n == axis else size for n, size in enumerate(x.shape)]))


@translates("roll")
def _roll(r: Recording, a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return _roll(r, a.reshape(a.size), shift, 0).reshape(a.shape).copy()
    x, shifts, axes = a.tensor, _sizes(shift), [axes_of(n, a.ndim)[0] for n in np.ravel(axis).tolist()]
    count = max(len(shifts), len(axes))
    for amount, along in zip(shifts * (count // len(shifts)), axes * (count // len(axes)), strict=True):
        x = movement.roll(x, along, amount)
    return a.like(x)


@translates("pad")
def _pad(r: Recording, array: Array, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    x, widths = array.tensor, np.broadcast_to(np.asarray(pad_width), (array.ndim, 2)).tolist()
    fill = converted(as_array(r, constant_values), array.dtype)
    if mode not in ("constant", "edge", "reflect", "wrap") or fill.rank or min(map(min, widths), default=0) < 0:
        return NotImplemented
    if mode == "constant":
        return array.like(movement.pad(x, [pair[0] for pair in widths], [pair[1] for pair in widths], fill))
    for axis, (before, after) in enumerate(widths):
        x = movement.pad_from_inside(x, axis, before, after, mode)
    return array.like(x)


@translates("take")
def _take(r: Recording, a: Any, indices: Any, axis: int | None = None) -> Array:
    x = as_array(r, a).tensor
    x = x.reshape([product(x.shape)]) if axis is None else x
    return Array(r, x.take(as_array(r, indices).tensor, axes_of(axis or 0, x.rank)[0]))


@translates("take_along_axis")
def _take_along(r: Recording, arr: Any, indices: Any, axis: int = -1) -> Any:
    x = as_array(r, arr)
    (axis,) = axes_of(axis, x.ndim)
    return x[tuple(indices if n == axis else x.like(x.tensor.positions(n, DType.I64)) for n in range(x.ndim))]
