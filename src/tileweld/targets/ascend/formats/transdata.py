"""Conversions of arrays and of shapes among Ascend's formats."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ....errors import TileweldError, UnsupportedError, genuine
from ....ir.blocked import FRACTAL_ROWS, arrange
from ....ir.dtypes import DType
from ....ir.layouts import Arrangement, Digit
from ....ir.ops import Array
from ....ir.sizes import Expr, Size, Symbol, ceil_div
from .blocked import BLOCKED, FILTERS
from .numbers import DataType, Format, Primary

LETTERED = frozenset(Primary[name] for name in ("NCHW", "NHWC", "HWCN", "CHWN", "NCDHW", "NDHWC", "DHWCN"))
_PLAIN = LETTERED | {Primary.ND}
_UNKNOWN, _UNKNOWN_RANK = -1, (-2,)


def transdata(
    array: ArrayLike,
    src_format: Format | str | int,
    dst_format: Format | str | int,
    shape: Sequence[int] | None = None,
    groups: int = 1,
    c0: int | None = None,
) -> Array:
    """A new array with the tensor in another format. Padding is written as zeros, and never read.

    Args:
        array: The tensor, as `src_format` stores it.
        src_format: A name such as "NCHW", "NC1HWC0" or "FRACTAL_Z:2", or a format's number.
        dst_format: The same, for the result.
        shape: The tensor's shape in the plain format, in that format's axis order. A blocked source needs it.
            If both formats are plain it is the source's, and if neither is, its order is NCHW or NCDHW.
        groups: Of the convolution whose filters these are, for FRACTAL_Z and FRACTAL_Z_3D.
        c0: The block size. By default it is the format number's, the blocked source's, or the 910B's for the type.
    """
    data, source, result = _as_array(array), _convertible(src_format), _convertible(dst_format)
    count = _groups(groups, source, result)
    if source.primary in _PLAIN:
        plain, sizes = source.primary, data.shape
        if shape is not None and _sizes(shape, least=0) != sizes:
            raise TileweldError(f"shape is {list(shape)}, but the {source} array has the shape {list(sizes)}")
    elif shape is None:
        raise TileweldError(f"{source} does not record how much of it is padding. Give the plain `shape`.")
    else:
        plain, sizes = result.primary if result.primary in _PLAIN else Primary.ND, _sizes(shape, least=0)
    dtype = DType.of(data.dtype.newbyteorder("=") if data.dtype.byteorder in "<>" else data.dtype)
    usual = DataType.of(dtype).c0() if dtype else 16
    if source.primary in BLOCKED:
        usual = _block(c0, source, data.shape[-1] if data.ndim and data.shape[-1] else usual)
        order, stored = _arrangement(plain, source.primary, sizes, usual, count)
        if data.shape != stored.storage:
            raise TileweldError(
                f"{source} stores the {plain.name} shape {list(sizes)} as {list(stored.storage)}, but the array has "
                f"the shape {list(data.shape)}. Check `shape`, `groups` and `c0`."
            )
        data = stored.unpack(data).transpose(np.argsort(order)).reshape(sizes)
    order, wanted = _arrangement(plain, result.primary, sizes, _block(c0, result, usual), count)
    return wanted.pack(data.reshape((1,) * (len(order) - data.ndim) + sizes).transpose(order))


def storage_shape(
    shape: Sequence[Size],
    src_format: Format | str | int,
    dst_format: Format | str | int,
    groups: int = 1,
    c0: int = 16,
) -> tuple[Size, ...]:
    """The shape that a plain tensor takes in another format, as GE's shape inference gives it.

    A size of -1 is unknown, and so is each size that depends on it. `[-2]` is an unknown rank. Unlike `transdata`,
    this reads `[n]` as `[n, 1]` for FRACTAL_NZ, and counts C1HWNCoC0's N in blocks of 16, because GE does.
    """
    source, result = _convertible(src_format), _convertible(dst_format)
    if source.primary not in _PLAIN:
        raise TileweldError(f"a storage shape follows from a plain format's shape, and {source} is not plain")
    count, block = _groups(groups, source, result), _block(None, result, _block(c0, Format(result.primary), 16))
    given = _sizes(shape, least=_UNKNOWN_RANK[0], symbolic=True)
    if given == _UNKNOWN_RANK or not given:
        return given
    if _UNKNOWN_RANK[0] in given:
        raise TileweldError(f"-2 stands for an unknown rank, so it has to stand alone, not in {list(given)}")
    is_matrix = (source.primary, result.primary, len(given)) == (Primary.ND, Primary.FRACTAL_Z, 2)
    if result.primary is Primary.FRACTAL_NZ:
        given = (*given, 1) if len(given) == 1 else given
    elif len(given) < (len(source.primary.name) if source.primary in LETTERED else 4) and not is_matrix:
        return given
    unknowns = {at: Symbol(f"unknown{at}") for at, size in enumerate(given) if size == _UNKNOWN}
    sizes = tuple(unknowns.get(at, size) for at, size in enumerate(given))
    storage = list(_arrangement(source.primary, result.primary, sizes, block, 1 if unknowns else count)[1].storage)
    if result.primary is Primary.C1HWNCoC0:
        storage[3] = ceil_div(storage[3], FRACTAL_ROWS)
    return tuple(
        _UNKNOWN if isinstance(size, Expr) and size.leaves & set(unknowns.values()) else size for size in storage
    )


def _arrangement(
    plain: Primary, other: Primary, shape: tuple[Size, ...], c0: int, groups: int
) -> tuple[tuple[int, ...], Arrangement]:
    """The order to put a plain tensor's axes in, and how the other format then stores it."""
    rank, order = len(shape), tuple(range(len(shape)))
    if other is Primary.FRACTAL_NZ:
        if rank == 0:
            raise TileweldError("FRACTAL_NZ stores matrices, and this is a scalar. Reshape it to [1, 1].")
        return ((0, 1), arrange(other.name, (1, *shape), c0)) if rank == 1 else (order, arrange(other.name, shape, c0))
    if other in _PLAIN and Primary.ND in (plain, other):
        return order, Arrangement(shape, tuple((Digit(axis),) for axis in order))
    if (plain, other, rank) == (Primary.ND, Primary.FRACTAL_Z, 2):
        if groups > 1:
            raise TileweldError("a matrix has no groups. Give filters of rank 4, or leave `groups` out.")
        return order, arrange(other.name, shape, c0)
    letters = plain.name if plain in LETTERED else "NCDHW" if rank == 5 else "NCHW"
    if rank != len(letters):
        raise TileweldError(f"{letters} has {len(letters)} axes, but the shape {list(shape)} has {rank}")
    if "D" in letters and "D" not in other.name and shape[letters.index("D")] != 1:
        raise TileweldError(f"{other.name} has no depth. For 3-D tensors use NDC1HWC0, FRACTAL_Z_3D or NDHWC.")
    order = tuple(letters.index(letter) for letter in "NCDHW" if letter in letters)
    logical = tuple(shape[axis] for axis in order)
    if other in LETTERED:
        digits = {letters[axis]: (Digit(at),) for at, axis in enumerate(order)}
        return order, Arrangement(logical, tuple(digits.get(letter, ()) for letter in other.name))
    if other not in FILTERS or groups == 1:
        return order, arrange(other.name, logical, c0)
    if not all(isinstance(size, int) for size in logical[:2]):
        raise UnsupportedError("grouped filters need fixed numbers of input and output channels")
    if logical[0] % groups:
        raise TileweldError(f"{logical[0]} output channels do not divide into {groups} groups")
    return order, arrange(other.name, logical, c0, groups)


def _as_array(array: ArrayLike) -> Array:
    try:
        data = np.asarray(array)
    except genuine(TypeError, ValueError) as error:
        raise TileweldError(f"transdata takes an array of numbers: {error}") from error
    if data.dtype.kind in "OSUMm":
        raise TileweldError(f"transdata takes an array of numbers, not of {data.dtype}")
    return data


def _convertible(value: Format | str | int) -> Format:
    if (found := Format.of(value)).primary not in _PLAIN | BLOCKED:
        known = ", ".join(sorted(primary.name for primary in _PLAIN | BLOCKED))
        raise UnsupportedError(f"the format {found} cannot be converted; these can: {known}")
    return found


def _is_whole(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _sizes(shape: Any, least: int, symbolic: bool = False) -> tuple[Any, ...]:
    listed = isinstance(shape, Sequence) or (isinstance(shape, np.ndarray) and shape.ndim == 1)
    if not listed or not all(_is_whole(size, least) or (symbolic and isinstance(size, Expr)) for size in shape):
        raise TileweldError(f"shape must be a list of whole numbers from {least} up, not {shape!r}")
    return tuple(size if isinstance(size, Expr) else int(size) for size in shape)


def _groups(groups: int, *formats: Format) -> int:
    if not _is_whole(groups, 1):
        raise TileweldError(f"groups must be a whole number from 1 up, not {groups!r}")
    filters = [found for found in formats if found.primary in FILTERS]
    if groups > 1 and not filters:
        raise TileweldError("only FRACTAL_Z and FRACTAL_Z_3D have groups. Leave `groups` out.")
    counts = {found.sub for found in filters if found.sub} | ({int(groups)} - {1})
    if len(counts) > 1:
        raise TileweldError(f"the formats and `groups` give different group counts: {sorted(counts)}")
    return max(counts, default=1)


def _block(c0: int | None, found: Format, usual: int) -> int:
    if c0 is None:
        return found.c0 or usual
    if not _is_whole(c0, 1):
        raise TileweldError(f"c0 must be a whole number from 1 up, not {c0!r}")
    if found.c0 not in (None, c0):
        raise TileweldError(f"c0 is {c0}, but the number of the format {found} says {found.c0}")
    return int(c0)
