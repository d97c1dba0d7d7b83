"""The buffers of state that stays in place, as a build's inputs show them and as a runner keeps them.

For an input [..., rows, ...] that gains rows, the build has a further one, [..., room, ..., block], which it writes to.
Row r lies at r // block and r % block. The input itself and its output have one more axis, of size 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import TileweldError, genuine
from .program import TensorInfo

Arrays = dict[str, NDArray[Any]]

_MARK = "\0rows on axis "
_GRAIN = 64  # rows of room, and bytes between buffers


def buffer_name(name: str, axis: int) -> str:
    return f"{name}{_MARK}{axis}"


def buffers_in(names: Iterable[str]) -> dict[str, tuple[str, int]]:
    """For each buffer, its input and the axis that grows."""
    found = {name: name.rpartition(_MARK) for name in names if isinstance(name, str) and _MARK in name}
    return {name: (own, int(axis)) for name, (own, _, axis) in found.items()}


def as_declared(infos: Sequence[TensorInfo], kept: Iterable[str]) -> tuple[TensorInfo, ...]:
    """A build's inputs or outputs as the model has them. Those that are `kept` lie in buffers."""
    kept = set(kept)
    return tuple(replace(x, shape=x.shape[:-1]) if x.name in kept else x for x in infos if _MARK not in x.name)


def rows_of(buffer: NDArray[Any], axis: int, sizes: NDArray[Any]) -> NDArray[Any]:
    """A copy of the tensor that has those sizes and their type."""
    shape, block = sizes.shape[:-1], buffer.shape[-1]
    used = np.moveaxis(buffer[_first(axis, -(-shape[axis] // block))], -1, axis + 1)
    rows = used.reshape(*shape[:axis], used.shape[axis] * block, *shape[axis + 1 :])
    return np.array(rows[_first(axis, shape[axis])], sizes.dtype, order="C")


def unbuffered(arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    found = buffers_in(arrays)
    plain = {name: array for name, array in arrays.items() if name not in found}
    return plain | {name: rows_of(arrays[buffer], axis, arrays[name]) for buffer, (name, axis) in found.items()}


def suits(arrays: Mapping[str, NDArray[Any]], inputs: Sequence[TensorInfo]) -> bool:
    """Whether they have the buffers of those inputs, and no others."""
    own = {name: (arrays[name].dtype, arrays[name].shape[-1]) for name in buffers_in(arrays)}
    return own == {x.name: (x.dtype, x.shape[-1]) for x in inputs if _MARK in x.name}


def buffered(plain: Mapping[str, NDArray[Any]], inputs: Sequence[TensorInfo]) -> Arrays:
    """In new buffers, which have no room to spare."""
    arrays, infos = dict(plain), {x.name: x for x in inputs}
    for buffer, (name, axis) in buffers_in(infos).items():
        rows, block = plain[name], int(infos[buffer].shape[-1])
        padded = np.pad(rows, [(0, -size % block if n == axis else 0) for n, size in enumerate(rows.shape)])
        blocks = padded.reshape(*rows.shape[:axis], padded.shape[axis] // block, block, *rows.shape[axis + 1 :])
        arrays[buffer] = np.ascontiguousarray(np.moveaxis(blocks, axis + 1, -1), infos[buffer].dtype)
        arrays[name] = np.empty((*rows.shape, 0), rows.dtype)
    return arrays


def with_room(arrays: Mapping[str, NDArray[Any]], full: str, rows: int) -> Arrays:
    """That buffer gets room for twice so many rows. So do those as long as it is, which are about to be full too."""
    found, room = buffers_in(arrays), 2 * -(-rows // _GRAIN) * _GRAIN
    lengths = {buffer: arrays[name].shape[axis] for buffer, (name, axis) in found.items()}
    shapes = {}
    for buffer, (_, axis) in found.items():
        old = arrays[buffer].shape
        if lengths[buffer] == lengths[full] and old[axis] * old[-1] < room:
            shapes[buffer] = (*old[:axis], room // old[-1], *old[axis + 1 :])
    sizes = [-(-math.prod(shape) * arrays[name].itemsize // _GRAIN) * _GRAIN for name, shape in shapes.items()]
    try:
        memory = np.zeros(sum(sizes) + _GRAIN, np.uint8)  # in one piece, so that it gets huge pages
    except genuine(MemoryError, ValueError):
        raise TileweldError(f"not enough memory: the model's state has to grow to {sum(sizes):,} bytes") from None
    grown, start = dict(arrays), -memory.ctypes.data % _GRAIN
    for (buffer, shape), size in zip(shapes.items(), sizes, strict=True):
        grown[buffer] = new = np.ndarray(shape, arrays[buffer].dtype, memory, start)
        used = _first(found[buffer][1], -(-lengths[buffer] // shape[-1]))
        new[used], start = arrays[buffer][used], start + size
    return grown


def _first(axis: int, count: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(count))
