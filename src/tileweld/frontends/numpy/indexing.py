"""Reading and assigning through NumPy's indices: integers, slices, new axes, integer arrays and masks."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.dtypes import DType
from ...ir.graph import flat_index
from ...ir.sizes import LARGEST, Size, maximum, minimum, product
from ..compose import masks, movement, scatter
from ..compose.tensor import Tensor, concat
from .array import PROTOCOLS, Array, as_array, as_size
from .ufuncs import converted


class _Range(NamedTuple):
    start: Size
    length: Size
    step: int = 1
    dropped: bool = False  # it is an integer, which leaves no axis


_Entry = _Range | Tensor | None  # one for each axis of the array, but None, which adds one


def _range(bounds: slice, extent: Size) -> _Range:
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
    return _Range(start, (maximum(span, 0) + abs(step) - 1) // abs(step), step)


def _parse(x: Array, key: Any) -> tuple[list[_Entry], bool]:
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
    advanced = any(isinstance(item, Array) and item.ndim for item in items)
    places = [n for n, item in enumerate(items) if item is not None and item is not ... and not isinstance(item, slice)]
    entries: list[_Entry] = []
    for item in items if any(item is ... for item in items) else [*items, ...]:
        axis = sum(entry is not None for entry in entries)
        if item is None:
            entries.append(None)
        elif item is ...:
            entries += (_Range(0, extent) for extent in shape[axis : axis + len(shape) - used])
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
            entries.append(_Range(index + movement.is_negative(index) * shape[axis], 1, dropped=True))
    return entries, not places or places[-1] - places[0] == len(places) - 1


def _read(x: Tensor, entries: Sequence[_Entry], adjacent: bool) -> Tensor:
    arrays = [entry for entry in entries if isinstance(entry, Tensor)]
    kept = [entry for entry in entries if entry is None or (isinstance(entry, _Range) and not entry.dropped)]
    common = x.builder.broadcast_shapes(*(entry.shape for entry in arrays)) if arrays else ()
    at = next(n for n, entry in enumerate(entries) if isinstance(entry, Tensor)) if arrays and adjacent else 0
    lengths = [entry.length if entry else 1 for entry in kept]
    shape = [*lengths[:at], *common, *lengths[at:]]

    def index(*i: Size) -> list[Any]:
        own, result = iter(i[:at] + i[at + len(common) :]), []
        for entry in entries:
            if isinstance(entry, Tensor):
                result.append(entry.broadcast(common).view(shape, lambda *j: j[at : at + len(common)]))
            elif entry is None:
                next(own)
            else:
                result.append(entry.start if entry.dropped else entry.start + next(own) * entry.step)  # type: ignore[arg-type]
        return result

    return x.gather(shape, index) if arrays else x.view(shape, index)


def _written(old: Tensor, ranges: Sequence[_Range], new: Tensor, axis: int = 0) -> Tensor:
    """`new` has every axis. Pieces side by side let each be a loop of its own."""
    if axis == old.rank:
        return new
    (start, length, step, _), extent = ranges[axis], old.shape[axis]
    middle = _written(old.slice(axis, start, length, step), ranges, new, axis + 1)
    if step == 1:
        head, tail = old.slice(axis, 0, start), old.slice(axis, start + length, extent - start - length)
        return concat([x for x in (head, middle, tail) if x is middle or x.shape[axis] != 0], axis)
    steps = (old.positions(axis) - old.wrap(old.builder.scalar(start))) * (1 if step > 0 else -1)
    hit = (
        (steps >= 0)
        & (steps < old.wrap(old.builder.scalar(length * abs(step))))
        & (steps / abs(step) * abs(step)).equals(steps)
    )
    spare = movement.pad(middle, [0] * old.rank, [int(a == axis) for a in range(old.rank)])

    def index(*i: Size) -> list[Size]:
        return [*i[:axis], minimum(maximum((i[axis] - start) // step, 0), length), *i[axis + 1 :]]

    return hit.select(spare.view(old.shape, index), old)


def _write(old: Tensor, entries: Sequence[_Entry], new: Tensor) -> Tensor:
    ranges = [entry for entry in entries if isinstance(entry, _Range)]
    kept = [entry for entry in entries if not (isinstance(entry, _Range) and entry.dropped)]
    new = new.squeeze([axis for axis, entry in enumerate(kept) if entry is None])
    return _written(old, ranges, new.unsqueeze([axis for axis, entry in enumerate(ranges) if entry.dropped]))


def _get(x: Array, key: Any) -> Array:
    x.recording.step("index")
    entries, adjacent = _parse(x, key)
    if any(isinstance(entry, Tensor) for entry in entries):
        return x.like(_read(x.tensor, entries, adjacent))
    view = x.viewed(lambda base: _read(base, entries, True), lambda base, new: _write(base, entries, new))
    return view if view.ndim or key is ... else view.copy()


def _fitted(value: Tensor, shape: Sequence[Size]) -> Tensor:
    return value.squeeze(range(value.rank - len(shape))).broadcast(shape)


def _set(x: Array, key: Any, value: Any) -> None:
    x.recording.step("assign")
    old, new = x.tensor, converted(as_array(x.recording, value), x.dtype)
    if isinstance(key, Array | np.ndarray) and key.dtype == bool and key.ndim and not new.rank:
        mask = as_array(x.recording, key).tensor
        mask.require_shape(old.shape[: mask.rank])
        return x.assign(mask.unsqueeze(range(mask.rank, old.rank)).select(new, old))
    entries, adjacent = _parse(x, key)
    if not any(isinstance(entry, Tensor) for entry in entries):
        return x.assign(_write(old, entries, _fitted(new, _read(old, entries, True).shape)))
    places = _read(old.wrap(old.builder.iota(old.shape, lambda *i: flat_index(i, old.shape))), entries, adjacent)
    flat = old.reshape([product(old.shape)])
    return x.assign(
        scatter.scatter_slices(flat, places.unsqueeze([places.rank]), _fitted(new, places.shape)).reshape(old.shape)
    )


PROTOCOLS.update({"get": _get, "set": _set})
