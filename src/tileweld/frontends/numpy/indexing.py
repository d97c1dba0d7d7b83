"""Reading and assigning through NumPy's indices: integers, slices, new axes, integer arrays and masks."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import LARGEST, Size, maximum, minimum
from ..compose import masks, movement
from ..compose.indexing import Entry, Range, fitted, read, scattered, write
from ..compose.tensor import Tensor
from .array import FUNCTIONS, PROTOCOLS, Array, as_array, as_size
from .functions import translates
from .numbers import HostNumber, Number
from .recording import Recording
from .ufuncs import converted

_COMBINED: dict[Any, ops.Reduction] = {
    np.add: ops.SUM,
    np.subtract: ops.SUM,
    np.multiply: ops.PRODUCT,
    np.maximum: ops.MAXIMUM,
    np.minimum: ops.MINIMUM,
}


def _range(bounds: slice, extent: Size) -> Range:
    step = 1 if bounds.step is None else operator.index(bounds.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(bound: Any, default: Size) -> Size:
        if bound is None:
            return default
        index = maximum(minimum(as_size(bound), LARGEST), -LARGEST - 1)
        return minimum(maximum(index + movement.is_negative(index) * extent, low), high)

    start, stop = clamped(bounds.start, low if step > 0 else high), clamped(bounds.stop, high if step > 0 else low)
    span = stop - start if step > 0 else start - stop
    # The common forms get one spelling, so that x[2:], x[1:-1] and x[:-2] have the same size.
    if (
        step > 0
        and all(type(b) in (int, type(None)) for b in (bounds.start, bounds.stop))
        and (bounds.start or 0) >= 0 > (bounds.stop if bounds.stop is not None else -1)
    ):
        span = extent - min((bounds.start or 0) - (bounds.stop or 0), LARGEST)
    return Range(start, (maximum(span, 0) + abs(step) - 1) // abs(step), step)


def _changes_each_turn(index: Array) -> bool:
    """As a size, such an index would have the kernels of a loop's body planned again in every turn."""
    is_size = isinstance(index, HostNumber) or (isinstance(index, Number) and index.symbolic is not None)
    return bool(index.recording.builder.parent) and not is_size and index.tensor.uniform_value() is None


def _parse(x: Array, key: Any) -> tuple[list[Entry], bool]:
    """The entries, and whether the arrays among them stood side by side."""
    recording, shape = x.recording, x.tensor.shape
    items = [
        as_array(recording, item) if isinstance(item, list | tuple | np.ndarray | bool | np.bool_) else item
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    if any(isinstance(item, Array) and item.dtype == bool and not item.ndim for item in items):
        recording.refuse("jit cannot index with a single boolean", "Write np.where(condition, a, b).")
    used = sum(
        item.ndim if isinstance(item, Array) and item.dtype == bool else item is not None and item is not ...
        for item in items
    )
    if used > len(shape) or sum(item is ... for item in items) > 1:
        recording.builder.fail(f"there are too many indices for an array of rank {len(shape)}. Remove some.")
    advanced = any(isinstance(item, Array) and (item.ndim or _changes_each_turn(item)) for item in items)
    places = [n for n, item in enumerate(items) if item is not None and item is not ... and not isinstance(item, slice)]
    entries: list[Entry] = []
    for item in items if any(item is ... for item in items) else [*items, ...]:
        axis = sum(entry is not None for entry in entries)
        if item is None:
            entries.append(None)
        elif item is ...:
            entries += (Range(0, extent) for extent in shape[axis : axis + len(shape) - used])
        elif isinstance(item, slice):
            entries.append(_range(item, shape[axis]))
        elif isinstance(item, Array) and item.dtype == bool:
            item.tensor.require_shape(shape[axis : axis + item.ndim])
            found = masks.nonzero(item.tensor)
            entries += (found.slice(0, row, 1).squeeze([0]) for row in range(item.ndim))
        elif advanced:
            indices = as_array(recording, item).tensor
            entries.append(indices.cast(DType.I64) if 0 in indices.shape else indices)
        else:
            index, problem = as_size(item), f"an index is out of range for axis {axis}. Check the shapes."
            recording.builder.require_at_most(maximum(index + 1, -index), shape[axis], problem)
            entries.append(Range(index + movement.is_negative(index) * shape[axis], 1, dropped=True))
    return entries, not places or places[-1] - places[0] == len(places) - 1


def _get(x: Array, key: Any) -> Array:
    x.recording.step("index")
    entries, adjacent = _parse(x, key)
    if any(isinstance(entry, Tensor) and entry.rank for entry in entries):
        return x.like(read(x.tensor, entries, adjacent))

    def here() -> list[Entry]:
        return [x.recording.here(entry) if isinstance(entry, Tensor) else entry for entry in entries]

    view = x.viewed(lambda base: read(base, here()), lambda base, new: _written(base, here(), True, new))
    items = key if isinstance(key, tuple) else (key,)
    if not view.ndim and not any(item is ... for item in items):
        return x.like(view.tensor)
    # An array of rank 0 selects as an integer does, but makes a copy as any other array does.
    return x.like(view.tensor).boxed() if any(isinstance(item, np.ndarray) for item in items) else view.boxed()


def _set(x: Array, key: Any, value: Any) -> None:
    x.recording.step("assign")
    old, new = x.tensor, converted(as_array(x.recording, value), x.dtype)
    if isinstance(key, Array | np.ndarray) and key.dtype == bool and key.ndim and not new.rank:
        mask = as_array(x.recording, key).tensor
        mask.require_shape(old.shape[: mask.rank])
        return x.assign(mask.unsqueeze(range(mask.rank, old.rank)).select(new, old))
    entries, adjacent = _parse(x, key)
    return x.assign(_written(old, entries, adjacent, new))


def _written(old: Tensor, entries: list[Entry], adjacent: bool, new: Tensor) -> Tensor:
    if any(isinstance(entry, Tensor) for entry in entries):
        return scattered(old, entries, adjacent, new)
    return write(old, entries, fitted(new, read(old, entries).shape))


def _at(ufunc: np.ufunc, r: Recording, a: Any, key: Any, b: Any) -> None:
    """`np.add.at` and its like."""
    x, values = _writable(r, a), as_array(r, b).copy()
    kinds = x.dtype.kind + values.dtype.kind
    if ufunc.resolve_dtypes((x.dtype, values.dtype, None))[2] != x.dtype and kinds not in ("ff", "fi", "ii", "uu"):
        r.leave_to_numpy(f"np.{ufunc.__name__}.at computes in another type than its array's")
    if ufunc in (np.maximum, np.minimum) and np.result_type(x.dtype, values.dtype) != x.dtype and kinds[0] != "f":
        r.leave_to_numpy(f"np.{ufunc.__name__}.at compares in another type than its array's")
    new = values.tensor_as(x.tensor.dtype)
    new = (-new.widened()).cast(new.dtype) if ufunc is np.subtract else new
    entries, adjacent = _parse(x, key)
    x.assign(scattered(x.tensor, entries, adjacent, new, _COMBINED[ufunc]))


@translates("copyto")
def _copy_to(r: Recording, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source, dst = as_array(r, src), _writable(r, dst)
    if not np.can_cast(np.result_type(source, dst.dtype) if source.weak else source.dtype, dst.dtype, casting):
        raise TypeError(f"{source.dtype} cannot be cast to {dst.dtype}")
    new = fitted(converted(source, dst.dtype), dst.tensor.shape)
    dst.assign(new if where is True else as_array(r, where).tensor.select(new, dst.tensor))


@translates("put")
def _put(r: Recording, a: Any, ind: Any, v: Any) -> None:
    _writable(r, a).flat[as_array(r, ind).flatten()] = v


@translates("putmask")
def _put_mask(r: Recording, a: Any, mask: Any, values: Any) -> None:
    new = _writable(r, a).copy()
    new.flat = values
    _copy_to(r, a, new, where=as_array(r, mask).astype(bool).reshape(a.shape))


@translates("fill_diagonal")
def _fill_diagonal(r: Recording, a: Any, val: Any) -> None:
    if _writable(r, a).ndim != 2:
        r.leave_to_numpy("it fills the diagonal of something other than a matrix")
    count = Array.of_size(r, minimum(*a.tensor.shape))
    if not as_array(r, val).ndim:
        a[FUNCTIONS["eye"](r, *a.shape, dtype=bool)] = val
    else:
        a.flat[FUNCTIONS["arange"](r, count) * (a.shape[1] + 1)] = val


def _writable(r: Recording, target: Any) -> Array:
    if not isinstance(target, Array):
        r.leave_to_numpy("it writes a traced value to an array that is not traced")
    return target


PROTOCOLS.update({"get": _get, "set": _set})
FUNCTIONS.update({f"{ufunc.__name__}.at": partial(_at, ufunc) for ufunc in _COMBINED})
