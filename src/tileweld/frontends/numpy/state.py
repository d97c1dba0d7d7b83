"""Finds what a piece of a traced function changes, among all the variables, items and arrays that it can reach.

It takes the changes back, so that the piece can be traced again: for another path, or with other stand-ins.
"""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .array import Array, List, Memory
from .proxies import Globals, cell_entries
from .purity import can_copy, is_immutable, is_library_class, is_library_function
from .recording import Recording, Unfit

ABSENT = object()  # stands in the place of a name that is not bound
_DICTS = (dict, OrderedDict, Counter, defaultdict)


@dataclass(frozen=True)
class Place:
    """A variable, an attribute or an item; or, with no key, the elements of an array."""

    holder: Any = field(compare=False)
    key: Any
    identity: int

    @property
    def is_elements(self) -> bool:
        return isinstance(self.holder, Array)

    def get(self) -> Any:
        if self.is_elements:
            return self.holder.memory.spoilt or self.holder.like(self.holder.elements).boxed()
        return entries_of(self.holder).get(self.key, ABSENT)

    def put(self, value: Any) -> None:
        holder, key = self.holder, self.key
        if self.is_elements:
            memory = holder.memory
            if isinstance(value, Array):
                holder.remember(memory._replace(elements=value.tensor.broadcast(memory.elements.shape), spoilt=None))
            else:
                holder.remember(memory._replace(spoilt=value))
        elif isinstance(holder, list):
            holder[key : len(holder) if value is ABSENT else key + 1] = [] if value is ABSENT else [value]
        elif isinstance(holder, dict):
            kind = type(holder) if type(holder) in _DICTS else dict
            kind.pop(holder, key, None) if value is ABSENT else kind.__setitem__(holder, key, value)
        elif value is not ABSENT:
            setattr(holder, key, value)
        elif key in entries_of(holder):
            delattr(holder, key)


class Changes(NamedTuple):
    values: dict[Place, Any]
    arrays: list[tuple[Array, Memory]]
    places: list[Place]  # those of the values, and of the arrays whose elements have changed

    def apply(self) -> None:
        for place, value in self.values.items():
            place.put(value)
        for array, memory in self.arrays:
            array.remember(memory)


class Checkpoint:
    def __init__(self, recording: Recording, roots: Iterable[Any]) -> None:
        self._recording, self._time = recording, recording.tick()
        self._entries: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self._reached: dict[int, Any] = {}
        self.references: Counter[int] = Counter()
        pending = [*roots, *(holder for holder, _ in recording.holders)]
        while pending:
            self.references[id(value := pending.pop())] += 1
            if id(value) not in self._reached:
                self._reached[id(value)] = value
                pending += self._inside(value)

    def is_old(self, value: Any) -> bool:
        """Whether it was there before, if only outside the function."""
        if issubclass(type(value), Array):
            return value.born < self._time or bool(value.variable)
        return id(value) in self._reached or id(value) in self._recording.originals

    def _inside(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind is List:
            return [value.appended]
        if (kind.__module__.startswith("tileweld.") and kind is not Globals) or kind is slice or is_immutable(value):
            return ()
        if kind is FunctionType:
            parts = (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__, vars(value))
            return () if is_library_function(value) else parts
        if kind in (MethodType, BuiltinMethodType):
            return value.__self__, getattr(value, "__func__", None)
        if kind is partial:
            return value.func, value.args, value.keywords
        if kind in (staticmethod, classmethod, property):
            return [getattr(value, name, None) for name in ("__func__", "fget", "fset")]
        if issubclass(kind, type) and is_library_class(value):
            return ()
        is_own = _is_own(kind)
        found: list[Any] = (
            [kind, object.__getattribute__(value, "__dict__")] if is_own or kind is SimpleNamespace else []
        )
        if issubclass(kind, tuple | frozenset):
            return [*found, *(tuple.__iter__(value) if issubclass(kind, tuple) else value)]
        if kind in (CellType, list, set, np.ndarray, Globals, *_DICTS) or issubclass(kind, dict if is_own else type):
            self._entries[id(value)] = value, (entries := entries_of(value))
            has_machinery = kind is Globals or issubclass(kind, type)
            found += (
                x for key, x in entries.items() if not (has_machinery and key[:2] == "__" and not _is_function(x))
            )
        elif not found and id(value) not in self._recording.originals:
            raise Unfit(f"it uses a {kind.__name__}, whose state jit cannot see")
        return found

    @contextmanager
    def trial(self) -> Iterator[Callable[[], Changes]]:
        """Gives a function for the changes so far. They are taken back at the end."""
        recording, log = self._recording, dict[int, tuple[Array, Memory]]()
        builder, outer, recording.log = recording.builder, recording.log, log

        def changes() -> Changes:
            values = {place: new for place, _, new in self._differences()}
            old = [(array, memory) for array, memory in log.values() if self.is_old(array)]
            written = [Place(x, None, id(x)) for x, was in old if x.root is x and _is_written(x.memory, was)]
            return Changes(values, [(array, array.memory) for array, _ in old], [*values, *written])

        try:
            yield changes
        finally:
            for place, old, _ in list(self._differences(strict=False)):
                place.put(old)
            for array, memory in list(log.values()):
                if self.is_old(array):
                    array.memory = memory
            recording.builder, recording.log = builder, outer

    def _differences(self, strict: bool = True) -> Iterator[tuple[Place, Any, Any]]:
        """Each place, with its old value and its new one. What is read from outside meanwhile is no change."""
        before = dict(self._entries)
        for holder, read in self._recording.holders:
            before[id(holder)] = holder, (known := before.get(id(holder), (None, {}))[1]) | read | known
        for holder, old in before.values():
            new, kind = entries_of(holder), type(holder)
            is_reordered = not _are_in_order(old, new) if kind is not Globals else bool(old.keys() - new.keys())
            if (kind in (set, np.ndarray) and old.keys() != new.keys()) or (kind is not CellType and is_reordered):
                if strict:
                    raise Unfit(f"it changes a {kind.__name__} in a way that jit does not follow")
                continue
            for key in old | new:
                if old.get(key, ABSENT) is not new.get(key, ABSENT):
                    yield Place(holder, key, id(holder)), old.get(key, ABSENT), new.get(key, ABSENT)


def _is_written(new: Memory, old: Memory) -> bool:
    return new.elements is not old.elements or bool(new.spoilt) != bool(old.spoilt)


def _are_in_order(old: dict[Any, Any], new: dict[Any, Any]) -> bool:
    return [key for key in new if key in old] == [*old]


def _is_function(value: Any) -> bool:
    return type(value) is FunctionType


def _is_own(kind: type) -> bool:
    """Whether it is the user's class or the twin of one, with all its instances' state in their dicts."""
    if kind.__module__.startswith("tileweld."):
        return False
    is_twin = getattr(vars(kind).get("__getattribute__"), "__module__", "").startswith("tileweld.")
    return is_twin or (can_copy(kind) and bool(kind.__dictoffset__) and not hasattr(kind, "__slots__"))


def entries_of(holder: Any) -> dict[Any, Any]:
    kind = type(holder)
    if kind is CellType:
        return cell_entries(holder)
    if kind is np.ndarray:
        return {holder.tobytes() if holder.flags.writeable or holder.base is not None else b"": None}
    if kind in (list, set):
        return dict(enumerate(holder)) if kind is list else dict.fromkeys(holder)
    if issubclass(kind, type):
        return {name: value for name, value in vars(holder).items() if name != "__slotnames__"}
    return dict(holder.items() if kind is OrderedDict else dict.items(holder))


# Values as a structure of containers, and its leaves


def flatten(value: Any, leaves: list[Any], opens: Callable[[Any], bool]) -> Any:
    """The structure, which can be compared. A container that can change is a leaf, unless the caller `opens` it."""
    kind = type(value)
    if issubclass(kind, tuple) and (kind is tuple or (hasattr(kind, "_fields") and not getattr(value, "__dict__", 0))):
        entries = dict(enumerate(value))
    elif kind in (list, dict) and opens(value):
        entries = entries_of(value)
    elif (kind is SimpleNamespace or _is_own(kind)) and not issubclass(kind, tuple | dict) and opens(value):
        entries = vars(value)
    else:
        leaves.append(value)
        return None
    return kind, tuple((key, flatten(item, leaves, opens)) for key, item in entries.items())


def unflatten(structure: Any, leaves: Iterator[Any], made: Callable[[Any], None] = lambda container: None) -> Any:
    if structure is None:
        return next(leaves)
    kind, entries = structure[0], {key: unflatten(inner, leaves, made) for key, inner in structure[1]}
    if issubclass(kind, tuple):
        return tuple.__new__(kind, entries.values())
    container: Any = entries if kind is dict else [*entries.values()] if kind is list else None
    if container is None:
        vars(container := kind() if kind is SimpleNamespace else object.__new__(kind)).update(entries)
    made(container)
    return container
