"""Hands each of NumPy's functions to its translation, if it has one for these arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numpy.lib.array_utils import normalize_axis_tuple

from .array import FUNCTIONS, PROTOCOLS, Array, List, as_array
from .recording import Recording, public_name

_F = TypeVar("_F", bound=Callable[..., Any])

_TAKE_SEQUENCES = ("zeros", "ones", "empty", "full", "select", "result_type")
_GIVE_ARRAYS = ("array", "copy", "asarray", "asanyarray", "where", "select", "broadcast_to", "tensordot", "tile")


def translates(*names: str) -> Callable[[_F], _F]:
    """A translation takes the recording, then those of the function's parameters that it can honour.

    It gives NotImplemented for values of those that it leaves to NumPy.
    """

    def register(translation: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(names, translation))
        return translation

    return register


def axes_of(axis: Any, rank: int) -> list[int]:
    return list(range(rank) if axis is None else normalize_axis_tuple(axis, rank))


def call(recording: Recording, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    name = public_name(function.__module__, function.__name__).removeprefix("np.")
    recording.step(function.__name__)
    translation, given, keywords = FUNCTIONS.get(name), keywords, dict(keywords)
    if arguments and isinstance(arguments[0], List) and name not in _TAKE_SEQUENCES:
        arguments = [arguments[0].as_array(), *arguments[1:]]
    out = keywords.pop("out", None)
    result = NotImplemented
    if translation and _takes(translation, recording, *arguments, **keywords):
        result = translation(recording, *arguments, **keywords)
    if result is NotImplemented:
        return PROTOCOLS["untraceable"](recording, function, arguments, given)
    if name in _GIVE_ARRAYS and isinstance(result, Array) and result.is_scalar:
        result = result.like(result.tensor).boxed()
    return stored(recording, result, out[0] if type(out) is tuple else out)


def _takes(function: Any, /, *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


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


PROTOCOLS["function"] = call
