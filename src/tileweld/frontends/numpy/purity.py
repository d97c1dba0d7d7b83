"""Classifies what a traced function can reach: as constant or pure, as drawing values, or as fit to copy."""

from __future__ import annotations

import dis
import enum
import inspect
import random
import sys
import time
import typing
from abc import ABC, ABCMeta
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

import numpy as np

_PURE = frozenset(
    "abc bisect builtins cmath collections contextlib copy dataclasses decimal enum fractions functools heapq "  # noqa: SIM905
    "itertools math ml_dtypes numbers numpy operator re statistics string types typing "
    "scipy.constants scipy.fft scipy.integrate scipy.interpolate scipy.linalg scipy.ndimage scipy.signal "
    "scipy.special".split()
)
_IMPURE = frozenset(
    "breakpoint eval exec globals input open print __import__ getcontext setcontext "  # noqa: SIM905
    "datetime64 fromfile fromregex genfromtxt geterr get_printoptions load loadtxt memmap open_memmap save savetxt "
    "savez savez_compressed seterr seterrcall set_printoptions may_share_memory shares_memory".split()
)
_CLOCKS = [
    getattr(time, name + unit) for name in ("time", "perf_counter", "monotonic", "process_time") for unit in ("", "_ns")
]
OF_DISTRIBUTIONS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, random.SystemRandom)
SEEDED = (np.random.default_rng, np.random.RandomState, random.Random)
VALUES = (str, bytes, complex, range, Fraction, Decimal, np.dtype, np.number, np.bool_, np.character, bool, int, float)
_METHODS = (MethodDescriptorType, WrapperDescriptorType)
_HEAP_TYPE = 1 << 9
_MADE_BY_PYTHON = _HEAP_TYPE | 1 << 8  # the other bit marks an immutable type


def is_library(module: object) -> bool:
    top = str(module).partition(".")[0]
    return top in sys.stdlib_module_names or top in ("numpy", "scipy", "ml_dtypes", "tileweld")


def is_pure(module: object, name: object) -> bool:
    """Whether a library's function or class depends only on its arguments, and changes nothing else."""
    parts = str(module).lstrip("_").split(".")
    return name not in _IMPURE and "random" not in parts and (parts[0] in _PURE or ".".join(parts[:2]) in _PURE)


def is_pure_call(function: Any) -> bool:
    """Some of SciPy's modules have objects with state, and functions that draw, beside their pure functions."""
    owner = getattr(function, "__self__", function)
    if isinstance(owner, np.ufunc):
        return is_constant(owner)
    if str(function.__module__).startswith(("scipy.stats.", "scipy.spatial.distance")):
        return inspect.signature(function).parameters.keys().isdisjoint(("rng", "random_state", "seed"))
    return is_pure(function.__module__, function.__name__)


def is_distribution(value: Any) -> bool:
    """Whether it is one of those that SciPy has made, such as `scipy.stats.norm`."""
    is_scipys = type(value).__module__.startswith("scipy.stats.")
    return is_scipys and vars(sys.modules["scipy.stats"]).get(getattr(value, "name", "")) is value


def is_clock(value: Any) -> bool:
    return any(value is clock for clock in _CLOCKS)


def state_of(generator: Any) -> Callable[[], None]:
    """What puts a generator back as it is now."""
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return partial(generator.set_state, generator.get_state(legacy=False))
    return (
        (lambda: None) if type(generator) is random.SystemRandom else partial(generator.setstate, generator.getstate())
    )


def is_immutable(value: Any) -> bool:
    """Whether nothing about it can change."""
    if type(value) in (tuple, frozenset):
        return all(map(is_immutable, value))
    return (issubclass(type(value), VALUES) and is_library_class(type(value))) or is_constant(value)


def is_library_function(function: FunctionType) -> bool:
    """One that a library has made inside another may hold the user's."""
    is_nested = "<locals>" in function.__code__.co_qualname
    return is_library(function.__globals__.get("__name__")) and (not is_nested or is_library(function.__module__))


def is_constant(value: Any) -> bool:
    """Whether the traced function may have the object itself."""
    kind = type(value)
    if value is None or value is ... or value is NotImplemented or kind is object:
        return True
    if issubclass(kind, enum.Enum | enum.EnumType):
        own = [each for each in (value if isinstance(value, type) else kind).__mro__ if not is_library_class(each)]
        code = [x for each in own for x in vars(each).values() if isinstance(x, FunctionType | property | classmethod)]
        members: Any = value if isinstance(value, type) else kind
        return all(is_library(getattr(x, "__module__", None)) for x in code) and all(
            is_immutable(member.value) for member in members
        )
    if kind is np.ufunc:
        return not value.__name__.endswith("(vectorized)")
    if issubclass(kind, type):
        is_generator = any(value is each for each in (np.random.Generator, np.random.BitGenerator))
        if issubclass(value, BaseException):  # `except` needs the class itself
            return all(
                name.startswith("__") for base in value.__mro__ if not is_library_class(base) for name in vars(base)
            )
        return is_generator or (is_library_class(value) and is_pure(value.__module__, value.__name__))
    if kind is FunctionType:
        return is_library_function(value) and is_pure_call(value)
    if kind is type(np.sum) or (kind is type(len) and isinstance(value.__self__, ModuleType | None)):
        return is_pure(value.__module__, value.__name__)
    return (kind.__module__ == "typing" and is_library_class(kind)) or kind in (
        type(int | str),
        np.finfo,
        np.iinfo,
        type(sys.float_info),
        *_METHODS,
    )


def is_library_class(kind: type) -> bool:
    """One that `exec` or a factory has made names a library as its module, which does not have it."""
    if not is_library(kind.__module__):
        return False
    home = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    return kind.__flags__ & _MADE_BY_PYTHON != _HEAP_TYPE or home.get(kind.__name__) is kind


def can_copy(kind: type) -> bool:
    """Whether it is the user's class, and keeps all its state in attributes."""
    if is_library_class(kind) or type(kind) not in (type, ABCMeta):
        return False
    return all(
        base in (object, tuple, dict, ABC, typing.Generic) or base.__module__ == "collections.abc"
        if is_library_class(base)
        else bool(base.__flags__ & _MADE_BY_PYTHON == _HEAP_TYPE)
        and not any(type(x) is WrapperDescriptorType and x.__objclass__ is base for x in vars(base).values())
        and not vars(base).keys() & {"__getattribute__", "__del__"}
        for base in kind.__mro__
    )


@lru_cache(maxsize=1024)
def compares_identity(code: CodeType) -> bool:
    """Whether it has an `is` with something other than None."""
    steps = pairwise(dis.get_instructions(code))
    return (
        not {"id", "is_", "is_not"}.isdisjoint(code.co_names)
        or any(b.opname == "IS_OP" and (a.opname, a.argval) != ("LOAD_CONST", None) for a, b in steps)
        or any(compares_identity(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )
