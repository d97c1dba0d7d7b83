"""Reading and writing a part of a tensor, as NumPy and PyTorch index it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.graph import flat_index
from ...ir.sizes import Size, maximum, minimum
from . import movement, scatter
from .tensor import Tensor, concat


class Range(NamedTuple):
    start: Size
    length: Size
    step: int = 1
    dropped: bool = False  # it is an integer, which leaves no axis


Entry = Range | Tensor | None  # one for each axis of the array, but None, which adds one


def read(x: Tensor, entries: Sequence[Entry], adjacent: bool = True) -> Tensor:
    """The axes of the index tensors stand where those do if they are `adjacent`, and otherwise first."""
    arrays = [entry for entry in entries if isinstance(entry, Tensor)]
    kept = [entry for entry in entries if entry is None or (isinstance(entry, Range) and not entry.dropped)]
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


def _written(old: Tensor, ranges: Sequence[Range], new: Tensor, axis: int = 0) -> Tensor:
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


def write(old: Tensor, entries: Sequence[Entry], new: Tensor) -> Tensor:
    ranges = [entry for entry in entries if isinstance(entry, Range)]
    kept = [entry for entry in entries if not (isinstance(entry, Range) and entry.dropped)]
    new = new.squeeze([axis for axis, entry in enumerate(kept) if entry is None])
    return _written(old, ranges, new.unsqueeze([axis for axis, entry in enumerate(ranges) if entry.dropped]))


def scattered(
    old: Tensor, entries: Sequence[Entry], adjacent: bool, new: Tensor, reduction: ops.Reduction | None = None
) -> Tensor:
    """`write` for entries among which are tensors."""
    leading = [entry.cast(DType.I64) for entry in takewhile(lambda x: isinstance(x, Tensor), entries)]  # type: ignore[union-attr]
    if leading and list(entries[len(leading) :]) == [Range(0, extent) for extent in old.shape[len(leading) :]]:
        common = old.builder.broadcast_shapes(*(index.shape for index in leading))
        places = concat([index.broadcast(common).unsqueeze([len(common)]) for index in leading], len(common))
        return scatter.scatter_slices(old, places, fitted(new, [*common, *old.shape[len(leading) :]]), reduction)
    places = read(old.wrap(old.builder.iota(old.shape, lambda *i: flat_index(i, old.shape))), entries, adjacent)
    return scatter.scatter_flat(old, places, fitted(new, places.shape), reduction)


def fitted(value: Tensor, shape: Sequence[Size]) -> Tensor:
    """What is assigned broadcasts, and may have further leading axes of size 1."""
    return value.squeeze(range(value.rank - len(shape))).broadcast(shape)
