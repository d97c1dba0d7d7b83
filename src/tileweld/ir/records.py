"""Cheaper forms of `dataclass` and `cached_property`, for what a compile makes by the hundred thousand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

__all__ = ["lazy", "record", "value_record"]

_T = TypeVar("_T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record(cls: type[_T]) -> type[_T]:
    """A dataclass that compares by identity. Only mypy keeps it immutable: a frozen one is three times as slow."""
    return dataclass(eq=False, repr=False)(cls)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_record(cls: type[_T]) -> type[_T]:
    """A record that compares and hashes by its fields."""
    return dataclass(unsafe_hash=True)(cls)


if TYPE_CHECKING:
    from functools import cached_property as lazy
else:

    class lazy:
        """`cached_property` without the lock that it has before Python 3.12, which costs more than most of ours."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self.compute = compute

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.compute.__name__] = self.compute(instance)
            return value
