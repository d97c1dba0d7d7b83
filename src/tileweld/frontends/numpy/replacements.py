"""Replaces the functions that take no array which could answer for them, such as `np.zeros`, `len` and `type`."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .array import Array, List
from .functions import call
from .numbers import HostNumber, Number, on_numbers, whole
from .recording import Recording

_MAKERS = ("zeros", "ones", "empty", "full", "arange", "linspace", "eye", "identity", "array", "asarray", "asanyarray")
_LIKES = ("zeros_like", "ones_like", "empty_like", "full_like")
_MATH_IN_GRAPH = ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh", "fabs")


def replacements(recording: Recording, type_of: Callable[[Any], type]) -> dict[int, Any]:
    """By the identity of the originals."""

    def maker(function: Any) -> Any:
        return lambda *arguments, **keywords: call(recording, function, arguments, keywords)

    def length(value: Any) -> Any:
        if isinstance(value, List) and not value.appended:
            return HostNumber(recording, f"len({value.variable})")
        return value.shape[0] if isinstance(value, Array) and value.ndim else len(value)

    def is_instance(value: Any, kinds: Any) -> bool:
        kinds = type if kinds is Type else kinds
        return issubclass(type_of(value), kinds) if isinstance(value, Array | List) else isinstance(value, kinds)

    def has_attribute(value: Any, name: str) -> bool:
        return name in dir(type_of(value)) if isinstance(value, Array | List) else hasattr(value, name)

    def get_attribute(value: Any, name: str, *default: Any) -> Any:
        if isinstance(value, Array | List) and not has_attribute(value, name):
            return getattr(object(), name, *default)
        return getattr(value, name, *default)

    class Asking(type):
        def __call__(cls, *arguments: Any) -> Any:
            return type_of(*arguments) if len(arguments) == 1 else type(*arguments)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, type)

    class Type(metaclass=Asking):
        pass

    made: dict[Any, Any] = {len: length, isinstance: is_instance, hasattr: has_attribute, getattr: get_attribute}
    made |= {type: Type, np.isscalar: _is_scalar, callable: lambda value: "__call__" in dir(type_of(value))}
    made |= {getattr(np, name): maker(getattr(np, name)) for name in _MAKERS + _LIKES}
    made |= {each: partial(_on_numbers, each) for each in (min, max, pow, *filter(callable, vars(math).values()))}
    return {id(function): replacement for function, replacement in made.items()}


def _is_scalar(value: Any) -> bool:
    return value.is_scalar if isinstance(value, Array) else np.isscalar(value)


def _on_numbers(function: Any, *arguments: Any, **keywords: Any) -> Any:
    if function in (min, max) and len(arguments) == 1 and type(arguments[0]) is tuple and len(arguments[0]) > 1:
        arguments = arguments[0]
    traced = [x for x in arguments if isinstance(x, Array)]
    if traced and not keywords and all(isinstance(x, HostNumber) or type(x) in (bool, int, float) for x in arguments):
        return on_numbers(function, *arguments)
    if traced and len(arguments) == 1 and not traced[0].ndim and function.__name__ in _MATH_IN_GRAPH:
        x: Any = traced[0].astype(float)
        result = getattr(np, function.__name__)(x)
        invalid = (np.isnan(result) & (x == x)) | (np.isinf(result) & np.isfinite(x))
        if function.__name__ not in ("tanh", "fabs"):
            problem = f"math.{function.__name__} has no result for this number. Use np.{function.__name__}."
            x.recording.forbid(invalid.tensor, problem)
        return Number(x.recording, result.tensor)
    return function(*arguments, **keywords)


def _conversion(kind: type) -> Callable[..., Any]:
    def convert(*arguments: Any, **keywords: Any) -> Any:
        x = arguments[0] if len(arguments) == 1 else None
        if isinstance(x, Number) and x.__class__ is kind:
            return x
        if isinstance(x, HostNumber):
            return on_numbers(kind, x)
        if kind is float and isinstance(x, Array) and not x.ndim:
            tensor = x.astype(float).tensor
            return float(x) if tensor.uniform_value() is not None else Number(x.recording, tensor)
        if kind is int and isinstance(x, Array) and not x.ndim and not x.can_be_known():
            return whole(np.trunc, x)
        return kind(*arguments, **keywords)

    return convert


# These are types too, so they are replaced only where they are called.
CONVERSIONS = {name: _conversion(getattr(builtins, name)) for name in ("float", "int")}
