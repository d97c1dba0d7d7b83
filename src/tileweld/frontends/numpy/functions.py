"""Hands each of NumPy's functions to its translation, and says what to do about one that has none."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .array import FUNCTIONS, PROTOCOLS, Array, List, as_array
from .recording import Recording

_F = TypeVar("_F", bound=Callable[..., Any])

_INSTEAD = {
    "linalg": "Compute it outside the function, and pass the result in.",
    "fft": "Compute it outside the function, and pass the result in.",
    "add.at": "Write np.bincount outside the function, or a product with a one-hot matrix.",
    "apply_along_axis": "Write the function on whole arrays, with `axis=`.",
    "convolve": "Write it as a sum of shifted slices.",
    "median": "Use np.sort and an index.",
    "piecewise": "Write np.where or np.select.",
}
_TAKE_SEQUENCES = ("zeros", "ones", "empty", "full", "select", "result_type")
_GIVE_ARRAYS = ("array", "copy", "asarray", "asanyarray", "where", "select", "broadcast_to", "tensordot", "tile")
_OTHERWISE = "Write it with the functions that docs/numpy.md lists, or call it outside the function."


def translates(*names: str) -> Callable[[_F], _F]:
    """A translation takes the recording, then those of the function's parameters that it can honour."""

    def register(translation: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(names, translation))
        return translation

    return register


def axes_of(axis: Any, rank: int) -> list[int]:
    return list(range(rank) if axis is None else normalize_axis_tuple(axis, rank))


def call(recording: Recording, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    recording.step(function.__name__)
    translation, keywords = FUNCTIONS.get(name), dict(keywords)
    if arguments and isinstance(arguments[0], List) and name not in _TAKE_SEQUENCES:
        arguments = [arguments[0].as_array(), *arguments[1:]]
    out = keywords.pop("out", None)
    try:
        inspect.signature(translation or (lambda: None)).bind(recording, *arguments, **keywords)
    except TypeError:
        called = f"{name} with these arguments" if translation else name
        return _untraceable(recording, called, function, arguments, keywords, out is None)
    assert translation
    result = translation(recording, *arguments, **keywords)
    if name in _GIVE_ARRAYS and isinstance(result, Array) and result.is_scalar:
        result = result.like(result.tensor).boxed()
    return stored(recording, result, out[0] if type(out) is tuple else out)


def stored(recording: Recording, result: Any, out: Any) -> Any:
    """The result, or `out` after it has been written there."""
    if out is None:
        return result
    # Each function has its own rules for the rest, and some compute in the type of `out`.
    if not isinstance(out, Array) or out.dtype != result.dtype or out.ndim != result.ndim:
        recording.leave_to_numpy("its `out` is not traced, or differs from the result in type or rank")
    new = as_array(recording, result).tensor
    new.require_shape(out.tensor.shape)
    out.assign(new)
    return out


def _untraceable(
    recording: Recording, name: str, function: Any, arguments: Sequence[Any], keywords: dict[str, Any], is_pure: bool
) -> Any:
    """On constants, NumPy computes it now. They are read-only, so that no change to one can be lost."""
    advice = next((text for key, text in _INSTEAD.items() if key == name or name.startswith(f"{key}.")), _OTHERWISE)

    def concrete(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(concrete, value))
        if not isinstance(value, Array):
            return value
        if (known := value.known()) is None or not is_pure or name.endswith(".at"):
            recording.refuse(f"jit cannot trace np.{name}", advice)
        if value.is_scalar:
            return np.asarray(known).item() if value.weak else known[()]
        lent.append((value, np.broadcast_to(known, known.shape)))
        return lent[-1][1]

    lent: list[tuple[Array, Any]] = []
    result = function(*map(concrete, arguments), **{key: concrete(value) for key, value in keywords.items()})
    parts = [part for part in (result if type(result) in (list, tuple) else [result]) if type(part) is np.ndarray]
    for array, elements in lent:
        array.root.is_lent |= any(np.may_share_memory(part, elements) for part in parts)
    return result


PROTOCOLS.update({"function": call, "untraceable": _untraceable})
