"""Records how each large constant was made from others, so that a saved model can make it again from its source.

A function under `@step` leaves a record on the memory of its result. Views need none, since strides describe them.
An array that no step made is known only by its content: the checksums of its pieces, or its bytes if it is small.

A recipe is nested tuples, and JSON keeps it:

    ("array", memory, dtype, offset, shape, strides)
    memory:    ("step", function, order of the result's axes in memory, *arguments)
               ("pieces", *checksums), or ("bytes", base64)
    argument:  an array, a number, a text, None, ("tuple", *items), ("dtype", name),
               ("member", enum, name), or ("object", dataclass, *fields)
"""

from __future__ import annotations

import binascii
import dataclasses
import functools
import importlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import Any, ParamSpec, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from ..errors import genuine
from .program import dtype_named

RECIPES = "recipes.json"  # the file of a stored build that has its weights' recipes, by their digests
PIECE_BYTES = 1 << 20  # at most; it is still in the CPU's cache when its checksum is taken
WORTH_A_RECIPE = 2 << 10  # bytes

Recipe: TypeAlias = tuple[Any, ...]
_Arguments = ParamSpec("_Arguments")
_Bytes = NDArray[np.uint8]

_MOST_INLINE_BYTES = 16 << 10
_MOST_STEPS = 64  # a recipe is a tree, so reuse in a graph could double it at each step
_PACKAGE = __name__.partition(".")[0]

# By the id of an array that owns its memory: a reference that clears the record, the record, and its count of steps.
_records: dict[int, tuple[weakref.ref[Any], Recipe, int]] = {}


class Unusable(Exception):
    """A recipe cannot be written down, or does not give here what it gave where it was recorded."""


def step(function: Callable[_Arguments, NDArray[Any]]) -> Callable[_Arguments, NDArray[Any]]:
    """For a function that gives the same bits on every machine, calls no other step, and takes no keywords."""

    @functools.wraps(function)
    def recording(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> NDArray[Any]:
        result = function(*arguments, **keywords)
        if result.nbytes < WORTH_A_RECIPE or keywords:
            return result
        owner, order = _owner(result), _order(result)
        is_view = any(isinstance(x, np.ndarray) and _owner(x) is owner for x in arguments)
        if not is_view and owner.nbytes == result.nbytes and result.transpose(order).flags.c_contiguous:
            counts = [1]
            try:
                record = ("step", _name(function), order, *(_written(x, counts) for x in arguments))
            except Unusable:
                return result
            if sum(counts) <= _MOST_STEPS:
                _remember(owner, record, sum(counts))
        return result

    return recording


def recipe_of(array: NDArray[Any]) -> Recipe | None:
    """None unless it is made from, or is a part of, something else."""
    owner = _owner(array)
    made = id(owner) in _records and _records[id(owner)][2] > 0
    try:
        return _written(array, []) if array.nbytes >= WORTH_A_RECIPE and (made or owner.nbytes > array.nbytes) else None
    except Unusable:
        return None


def whole(pieces: Sequence[str], size: int) -> Recipe:
    """Of bytes that are stored as they are."""
    return "array", ("pieces", *pieces), "uint8", 0, (size,), (1,)


def in_pieces(recipe: Any, store: Callable[[bytes], Sequence[str]]) -> Any:
    """With its inline bytes given to `store`, which returns their checksums."""
    if not isinstance(recipe, tuple):
        return recipe
    if recipe[:1] == ("bytes",):
        return "pieces", *store(binascii.a2b_base64(recipe[1]))
    return tuple(in_pieces(part, store) for part in recipe)


def pieces_of(recipe: Recipe) -> Iterator[str]:
    if recipe[:1] == ("pieces",):
        yield from recipe[1:]
    for part in recipe:
        if isinstance(part, tuple):
            yield from pieces_of(part)


class Replay:
    """Follows recipes. `read` joins the pieces with those checksums."""

    def __init__(self, read: Callable[[Sequence[str]], _Bytes]) -> None:
        self._read = read
        self._recent: dict[Recipe, _Bytes] = {}  # slices of one large result mostly follow one another

    def make(self, recipe: Recipe) -> _Bytes:
        try:
            with np.errstate(all="ignore"):
                return np.ascontiguousarray(self._value(recipe)).reshape(-1).view(np.uint8)
        except genuine(ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise Unusable(repr(error)) from error

    def _value(self, written: Any) -> Any:
        match written:
            case ("array", memory, dtype, offset, shape, strides):
                data = self._recent.get(memory)
                data = self._value(memory) if data is None else data
                array = np.ndarray(shape, dtype_named(dtype), data, offset, strides)
                if array.nbytes < data.size:
                    self._recent = dict([*list(self._recent.items())[-3:], (memory, data)])
                return array
            case ("step", function, order, *arguments):
                result = _named(function).__wrapped__(*map(self._value, arguments))
                return np.ascontiguousarray(result.transpose(order)).reshape(-1).view(np.uint8)
            case ("pieces", *checksums):
                return self._read(checksums)
            case ("bytes", text):
                return np.frombuffer(binascii.a2b_base64(text), np.uint8)
            case ("tuple", *items):
                return tuple(map(self._value, items))
            case ("dtype", name):
                return dtype_named(name)
            case ("member", kind, name):
                return _named(kind)[name]
            case ("object", kind, *fields):
                return _named(kind)(*map(self._value, fields))
        return written


def _written(value: Any, counts: list[int]) -> Any:
    """Adds the number of steps behind each array to `counts`."""
    if isinstance(value, np.ndarray | np.generic):
        return _written_array(np.asarray(value), counts)
    if isinstance(value, Enum):
        return "member", _name(type(value)), value.name
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, tuple | list):
        return "tuple", *(_written(item, counts) for item in value)
    if isinstance(value, np.dtype):
        return "dtype", value.name
    if dataclasses.is_dataclass(value):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return "object", _name(type(value)), *(_written(field, counts) for field in fields)
    raise Unusable


def _written_array(array: NDArray[Any], counts: list[int]) -> Recipe:
    owner = _owner(array)
    flat = owner.transpose(_order(owner))
    if not flat.flags.c_contiguous or not array.size:
        raise Unusable
    data = flat.reshape(-1).view(np.uint8)
    low, high, first = (address - data.ctypes.data for address in (*byte_bounds(array), array.ctypes.data))
    _, memory, count = _records.get(id(owner), (None, (), 0))
    start = 0
    if high - low < (WORTH_A_RECIPE if count else _MOST_INLINE_BYTES):
        memory, start = ("bytes", binascii.b2a_base64(data[low:high].data, newline=False).decode()), low
    elif count:
        counts.append(count)
    else:
        if not memory:
            starts = range(0, data.size, PIECE_BYTES)
            _remember(owner, memory := tuple(xxh3_128_hexdigest(data[n : n + PIECE_BYTES].data) for n in starts), 0)
        start = low - low % PIECE_BYTES
        memory = "pieces", *memory[low // PIECE_BYTES : -(-high // PIECE_BYTES)]
    return "array", memory, array.dtype.name, first - start, array.shape, array.strides


def _remember(owner: NDArray[Any], record: Recipe, count: int) -> None:
    _records[id(owner)] = weakref.ref(owner, functools.partial(_records.pop, id(owner))), record, count


def _owner(array: NDArray[Any]) -> NDArray[Any]:
    """The last array among its bases. `as_strided` puts an object of its own between two."""
    base = array.base
    while base is not None:
        array, base = base if isinstance(base, np.ndarray) else array, getattr(base, "base", None)
    return array


def _order(array: NDArray[Any]) -> tuple[int, ...]:
    return tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def _name(thing: Any) -> str:
    return f"{thing.__module__.removeprefix(_PACKAGE)}:{thing.__qualname__}"


def _named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return functools.reduce(getattr, attribute.split("."), importlib.import_module(_PACKAGE + module))
