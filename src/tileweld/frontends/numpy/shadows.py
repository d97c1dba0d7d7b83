"""Gives a function, and those that it calls, stand-ins for the names that NumPy's protocols do not reach.

`np.zeros(x.shape)`, `len(x)` and `math.sqrt(t)` take no array that could answer for them. The stand-ins live in a copy
of the function's globals, so nothing changes for any other code.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from .array import Array
from .functions import call
from .recording import Recording

_MAKERS = ("zeros", "ones", "empty", "full", "arange", "linspace", "eye", "identity", "array", "asarray", "asanyarray")
_LIKES = ("zeros_like", "ones_like", "empty_like", "full_like")
_MATH = ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh", "fabs")


class _Module:
    def __init__(self, module: ModuleType, shadows: Shadows) -> None:
        self._module, self._shadows = module, shadows

    def __getattr__(self, name: str) -> Any:
        return self._shadows.of(getattr(self._module, name))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if isinstance(constant, CodeType) else ()


class Shadows:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._made: dict[int, Any] = {id(np): _Module(np, self), id(math): _Module(math, self)}
        self._made |= {id(getattr(np, name)): self._maker(getattr(np, name)) for name in _MAKERS + _LIKES}
        self._made |= {id(getattr(math, name)): self._math(name) for name in _MATH}

    def of(self, value: Any) -> Any:
        if id(value) in self._made:
            return self._made[id(value)]
        is_own = isinstance(value, FunctionType) and not _is_library(value.__module__ or "")
        return self.function(value) if is_own else value

    def function(self, original: Any) -> Any:
        if not isinstance(original, FunctionType):
            return original
        names = dict(original.__globals__)
        cells = tuple(CellType() for _ in original.__closure__ or ())
        copy = self._made[id(original)] = FunctionType(original.__code__, names, None, original.__defaults__, cells)
        copy.__kwdefaults__, copy.__dict__ = original.__kwdefaults__, original.__dict__
        names.setdefault("len", _length)
        names |= {name: self.of(names[name]) for name in set(_names(original.__code__)) & names.keys()}
        for cell, old in zip(cells, original.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty one
                cell.cell_contents = self.of(old.cell_contents)
        return copy

    def _maker(self, function: Any) -> Any:
        return lambda *arguments, **keywords: call(self._recording, function, arguments, keywords)

    def _math(self, name: str) -> Any:
        def on_number(x: Any, *more: Any) -> Any:
            if more or not isinstance(x, Array) or x.ndim:
                return getattr(math, name)(x, *more)
            return Array(self._recording, getattr(np, name)(x.astype(float)).tensor, weak=True)

        return on_number


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Array) and value.ndim else len(value)


def _is_library(module: str) -> bool:
    """Such code keeps state in its globals, which a copy would not share."""
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names or top in ("numpy", "scipy", "tileweld")
