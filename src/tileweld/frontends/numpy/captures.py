"""Gives a traced function a copy of all that it can reach, made as it reads, with a check in the wrapper for each read.

Functions get globals of their own, classes and objects get twins, and arrays and changing numbers get stand-ins. So a
trace changes nothing outside: what it does to the copies is listed afterwards, for the wrapper to do in every call.
Anything that can be neither copied nor checked ends the trace when it is used, and NumPy runs the function.
"""

from __future__ import annotations

import argparse
import builtins
import typing
from abc import ABCMeta
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache, partial
from operator import setitem
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...errors import genuine
from ...ir.dtypes import DType
from ..compose.tensor import Tensor
from . import purity
from .array import Array, List
from .foreign import intercepted
from .loops import Loops
from .numbers import PYTHON_NUMBERS, HostNumber, host_number
from .proxies import DataMember, Globals, HostCall, LazyAttributes, Member, Untraceable, cell_entries
from .purity import VALUES, can_copy, compares_identity, is_constant, is_immutable, is_library_function
from .recording import Recording, Unfit
from .replacements import CONVERSIONS, replacements
from .rewriting import LOOPS, with_visible_loops
from .state import entries_of
from .wrapper import are_equal

_MOST_ITEMS = 64  # numbers in a container that may become inputs one by one
_NOT_COPIED = ("__dict__", "__weakref__", "__slots__", "__init_subclass__", "__abstractmethods__", "_abc_impl")
_CHANGING, _ABSENT = object(), object()
_Cached = type(lru_cache(len))


class Inlined:
    """A callable that a trace looks through, to its function."""

    __slots__ = ("_function",)
    _function: Callable[..., Any]


class Store(NamedTuple):
    """A write to outside state: `function(variable, key, value)`."""

    function: Callable[[Any, Any, Any], None]
    variable: str
    key: Any
    value: Any


class _Entries(NamedTuple):
    """The copy of an outside object, and its names or keys as they were read."""

    variable: str
    copy: Any
    read: dict[Any, Any]
    store: Callable[[Any, Any, Any], None] | None


class Captures:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._wrapper = recording, recording.wrapper
        self._replaced = replacements(recording, self._type_of)
        self._replaced |= {id(builtins.__import__): self._import, id(np.prod): self._product}
        self._loops = Loops(recording)
        self._replaced |= self._loops.replacements
        self._copies: dict[int, tuple[str, Any]] = {}  # by the identity of the original, with its variable
        self._by_variable: dict[str, Any] = {}
        self.originals = recording.originals
        self.inputs: list[tuple[Array, Tensor]] = []  # the stand-ins for outside arrays, and their first elements
        self.built_in: list[str] = []  # the other outside arrays
        self._passed = set(self._wrapper.parameters)  # the arguments, and their items at any depth
        self._entries: list[_Entries] = []
        self._lists: list[List] = []
        self._dicts: dict[str, None] = {}  # the variables of those that hold attributes and globals
        self._instances: dict[int, Callable[[str | None], None]] = {}  # what reads a twin's attribute, or all of them

    def argument(self, code: str, name: str, is_static: bool) -> Any:
        """Numbers are run-time values from the start, and sizes are free."""
        recording, variable = self._recording, self._wrapper.let(code)
        value = self._wrapper.value(variable)
        if code not in self._wrapper.parameters:  # whose types choose among the wrappers
            self._wrapper.require_type(variable)
        if type(value) in PYTHON_NUMBERS and not is_static:
            recording.passed.add(variable)
            return host_number(recording, variable)
        if isinstance(value, np.ndarray | np.generic) and not is_static and not isinstance(value, str):
            if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
                recording.refuse(f"the argument {name!r} is a {type(value).__name__}", "Pass np.asarray of it.")
            return self._array(variable, name)
        return self.of(variable, is_static)

    def of(self, code: str, is_static: bool = False) -> Any:
        """What the traced function gets for the value of one of the wrapper's expressions."""
        variable = self._wrapper.let(code)
        if code.partition("[")[0] in self._passed:
            self._passed.add(variable)
        if variable not in self._by_variable:
            self._by_variable[variable] = self._copy(variable, self._wrapper.value(variable), is_static)
        return self._by_variable[variable]

    def _copy(self, variable: str, value: Any, is_static: bool) -> Any:
        recording, wrapper, kind = self._recording, self._wrapper, type(value)
        if id(value) in self._replaced:
            wrapper.require_same(variable)
            return self._replaced[id(value)]
        is_scalar = issubclass(kind, np.generic) and DType.of(value.dtype) is not None
        if (kind in (int, float) or is_scalar) and not is_static and self._changes(variable, value):
            wrapper.require_type(variable)
            recording.has_outside_inputs = True
            return self._array(variable, None) if is_scalar else host_number(recording, variable)
        if issubclass(kind, VALUES) and purity.is_library_class(kind):
            if variable in recording.drawn and kind is not bool:
                recording.build_in(variable)
            return wrapper.require_equal(variable)
        if kind is frozenset and is_immutable(value):
            return wrapper.require_equal(variable)
        if is_constant(value):
            return intercepted(recording, wrapper.require_same(variable))
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            wrapper.require_type(variable)
            if not is_static and DType.of(value.dtype) and not recording.is_built_in(variable):
                return self._array(variable, None)
            return self._built_in_array(variable, value)
        if id(value) in self._copies and kind is not tuple:
            first, copy = self._copies[id(value)]
            wrapper.require(f"{variable} is {first}")
            return copy
        if issubclass(kind, type | ModuleType):
            wrapper.require_same(variable)
        else:
            wrapper.require_type(variable)
        return self._keep(variable, self._composite(variable, value, is_static))

    def _keep(self, variable: str, copy: Any) -> Any:
        self._copies[id(self._wrapper.value(variable))] = variable, copy
        self._by_variable[variable] = copy
        if type(copy) is not tuple or copy:
            self.originals[id(copy)] = variable
        return copy

    def _composite(self, variable: str, value: Any, is_static: bool) -> Any:
        kind, wrapper, of = type(value), self._wrapper, self.of
        if kind is list and not is_static and not self._recording.is_built_in(variable):
            self._recording.has_outside_inputs = True
            self._lists.append(stand_in := List(self._recording, variable))
            self._recording.holders.append((stand_in.appended, {}))
            return stand_in
        if kind is list:
            copy = self._keep(variable, [])
            copy += self._items(variable, is_static)
            self._watch(variable, copy, _put)
            return copy
        if kind is tuple:
            return tuple(self._items(variable, is_static))
        if kind is slice:
            return slice(*(of(f"{variable}.{part}", is_static) for part in ("start", "stop", "step")))
        if kind in (dict, OrderedDict, Counter, defaultdict) and all(map(is_immutable, value)):
            copy = self._keep(variable, kind(of(f"{variable}.default_factory")) if kind is defaultdict else kind())
            return self._fill(variable, copy, is_static)
        if kind in (SimpleNamespace, argparse.Namespace):
            self._fill(wrapper.let(f"{variable}.__dict__"), vars(copy := self._keep(variable, kind())), is_static)
            return copy
        if kind is set and all(map(is_immutable, value)):
            wrapper.require(wrapper.apply(are_equal, f"tuple({variable})", wrapper.constant(tuple(value))))
            copy = value.copy()
            self._watch(variable, copy, None)
            return copy
        if kind is FunctionType and not is_library_function(value):
            return self._function(variable, value)
        if issubclass(kind, Inlined):
            return of(f"{variable}._function")
        if kind is partial:
            return partial(of(f"{variable}.func"), *of(f"{variable}.args"), **of(f"{variable}.keywords"))
        if kind is _Cached:
            return self._cached(variable)
        if issubclass(kind, ModuleType):
            return self._module(variable, value)
        if kind in purity.GENERATORS:
            return LazyAttributes(kind, partial(self._draw_from, variable))
        if purity.is_distribution(value):
            return LazyAttributes(kind, partial(self._of_distribution, wrapper.require_same(variable)))
        if purity.is_clock(value) or any(value is each for each in purity.SEEDED):
            wrapper.require_same(variable)
            return HostCall(value, partial(self._draw, variable, None, purity.is_clock(value)))
        if value is np.random.seed:
            wrapper.require_same(variable)
            return of(f"{wrapper.constant(np.random.random)}.__self__").seed
        if kind is MethodType and type(value.__func__) is FunctionType and not is_library_function(value.__func__):
            return MethodType(of(f"{variable}.__func__"), of(f"{variable}.__self__"))
        if kind in (MethodType, type(len)) and not isinstance(value.__self__, ModuleType | None):
            wrapper.require_equal(f"{variable}.__name__")
            return getattr(of(f"{variable}.__self__"), value.__name__)
        if issubclass(kind, type) and can_copy(value):
            return self._class(variable, value)
        if can_copy(kind) and (not isinstance(value, dict) or all(map(is_immutable, dict.keys(value)))):
            return self._instance(variable, value, is_static)
        what = getattr(value, "__name__", None) if issubclass(kind, type | FunctionType | type(len)) else None
        return Untraceable(partial(self._recording.leave_to_numpy, f"it uses {what or 'a ' + kind.__name__}"))

    # Numbers and arrays

    def _changes(self, variable: str, value: Any, part: str = "") -> bool:
        """Whether it has had another value in an earlier trace."""
        if variable in self._recording.drawn:
            return True
        seen, path = self._recording.assumptions.seen, self._wrapper.path(f"{variable}.{part}")
        if not are_equal(seen.setdefault(path, value), value):
            seen[path] = _CHANGING
        return seen[path] is _CHANGING and not self._recording.is_built_in(variable)

    def _array(self, variable: str, name: str | None) -> Array:
        recording, wrapper = self._recording, self._wrapper
        value = wrapper.value(variable)
        is_scalar = isinstance(value, np.generic)
        if not is_scalar:
            dtype = wrapper.constant(value.dtype)
            wrapper.require(f"{variable}.ndim == {value.ndim} and {variable}.dtype == {dtype}")
            for other, _ in self.inputs if recording.assumptions.compares_identity else ():
                if wrapper.test(f"{variable} is {other.variable}"):
                    return other
        is_transposed = not name and value.flags.fnc and not recording.assumptions.compares_identity
        if is_transposed and wrapper.test(f"{variable}.flags.fnc"):  # kernels would need a copy in every call
            view = self.of(f"{variable}.T").T
            self.originals[id(view)] = variable
            return view  # type: ignore[no-any-return]
        code = variable if type(value) is np.ndarray else f"asarray({variable})"
        free = bool(name) or variable in self._passed or self._changes(variable, value.shape, "shape")
        array = Array(recording, recording.input(code, name, free, None if name else variable), variable)
        if not is_scalar:
            self.inputs.append((array.boxed(), array.elements))
        return array

    def _built_in_array(self, variable: str, value: Any) -> Any:
        wrapper = self._wrapper
        if self._recording.assumptions.compares_identity:
            for other in (*self.built_in, *(array.variable for array, _ in self.inputs)):
                if wrapper.test(f"{variable} is {other}"):
                    self._recording.leave_to_numpy("it may ask whether two arrays are the same")
        copy = np.array(value)
        copy.flags.writeable = False
        wrapper.require(wrapper.apply(are_equal, f"asarray({variable})", wrapper.constant(copy)))
        self.built_in.append(variable)
        self.originals[id(copy)] = variable
        return copy

    # Containers

    def _watch(self, variable: str, copy: Any, store: Any, read: Any = None) -> None:
        self._entries.append(entries := _Entries(variable, copy, entries_of(copy) if read is None else read, store))
        self._recording.holders.append((copy, entries.read))

    def _items(self, variable: str, is_static: bool) -> list[Any]:
        wrapper = self._wrapper
        items = tuple(wrapper.value(variable))
        if len(items) > _MOST_ITEMS and all(map(is_immutable, items)):
            wrapper.require(wrapper.apply(are_equal, f"tuple({variable})", wrapper.constant(items)))
            return list(items)
        wrapper.require(f"len({variable}) == {len(items)}")
        return [self.of(f"{variable}[{number}]", is_static) for number in range(len(items))]

    def _fill(self, variable: str, copy: dict[Any, Any], is_static: bool = False) -> dict[Any, Any]:
        wrapper = self._wrapper
        keys = tuple(wrapper.value(variable))
        items = tuple(wrapper.value(variable).items())
        is_table = len(items) > _MOST_ITEMS and is_immutable(items)
        if is_table:
            wrapper.require(wrapper.apply(are_equal, f"tuple({variable}.items())", wrapper.constant(items)))
        elif all(type(key) is str for key in keys):
            wrapper.require(f"tuple({variable}) == {wrapper.constant(keys)}" if keys else f"not {variable}")
        else:
            wrapper.require(wrapper.apply(are_equal, f"tuple({variable})", wrapper.constant(keys)))
        for key, value in items:
            copy[key] = value if is_table else self.of(f"{variable}[{wrapper.constant(key)}]", is_static)
        self._watch(variable, copy, setitem)
        return copy

    # Functions and modules

    def _function(self, variable: str, original: FunctionType) -> FunctionType:
        wrapper = self._wrapper
        if compares_identity(wrapper.require_same(f"{variable}.__code__")):
            self._recording.note_identity_test()
        names = self._namespace(wrapper.require_same(f"{variable}.__globals__"))
        closure = [wrapper.let(f"{variable}.__closure__[{n}]") for n in range(len(original.__closure__ or ()))]
        new = {}
        for cell in closure:
            if known := self._copies.get(id(wrapper.value(cell))):
                wrapper.require(f"{cell} is {known[0]}")
            else:
                new[cell] = self._keep(cell, CellType())
        cells = tuple(self._copies[id(cell)][1] for cell in original.__closure__ or ())
        copy: FunctionType = self._keep(
            variable, FunctionType(with_visible_loops(original.__code__), names, None, None, cells)
        )
        for cell, twin in new.items():
            if wrapper.test(wrapper.apply(cell_entries, cell)):
                twin.cell_contents = self.of(f"{cell}.cell_contents")
            self._watch(cell, twin, setattr)
        copy.__defaults__ = self.of(f"{variable}.__defaults__")
        if original.__code__.co_kwonlyargcount:
            copy.__kwdefaults__ = self.of(f"{variable}.__kwdefaults__")
        self._fill(wrapper.let(f"{variable}.__dict__"), vars(copy))
        return copy

    def _namespace(self, original: dict[str, Any]) -> dict[str, Any]:
        """A module's globals."""
        wrapper = self._wrapper
        if (key := -id(original)) in self._copies:  # apart from the same dict as a value
            return self._copies[key][1]  # type: ignore[no-any-return]
        variable = wrapper.constant(original)
        self._dicts[variable] = None
        read = {"__name__": original.get("__name__"), "__package__": original.get("__package__")}
        read["__builtins__"] = vars(builtins) | {"__import__": self._import}
        read[LOOPS] = self._loops

        def load(name: str, is_called: bool) -> Any:
            if name in original:
                read[name] = names[name] = self.of(f"{variable}[{wrapper.constant(name)}]")
                return read[name]
            wrapper.require(f"{wrapper.constant(name)} not in {variable}")
            if is_called and name in CONVERSIONS:
                return CONVERSIONS[name]
            return self.of(wrapper.constant(vars(builtins)[name]))

        names = Globals(read, load)
        self._copies[key] = variable, names
        self._watch(variable, names, setitem, read)
        return names

    def _module(self, variable: str, module: ModuleType) -> Any:
        wrapper = self._wrapper

        def own(name: str) -> Any:
            names = self._namespace(vars(module))
            if name not in names and not wrapper.test(f"{wrapper.constant(name)} in {variable}.__dict__"):
                if "__getattr__" in vars(module):
                    self._recording.leave_to_numpy(f"it uses {module.__name__}.{name}")
                raise AttributeError(name)
            return names[name]

        def of_library(name: str) -> Any:
            value = getattr(module, name)
            code = f"{wrapper.constant(vars(module))}[{wrapper.constant(name)}]"
            if name not in vars(module):
                code = f"getattr({variable}, {wrapper.constant(name)})"
            is_own = not purity.is_library(getattr(value, "__module__", type(value).__module__))
            if is_own or isinstance(value, ModuleType) or not purity.is_pure(module.__name__, name):
                return self.of(code)
            return self._replaced.get(id(value), intercepted(self._recording, wrapper.require_same(code)))

        if purity.is_library(module.__name__):
            return LazyAttributes(ModuleType, of_library)
        return LazyAttributes(ModuleType, own, lambda name, value: setitem(self._namespace(vars(module)), name, value))

    def _import(self, *arguments: Any) -> Any:
        module = builtins.__import__(*arguments)
        is_statement = len(arguments) == 5 and type(arguments[3]) is not list  # C code imports with an empty list
        return self.of(self._wrapper.constant(module)) if is_statement else module

    # Calls that the wrapper makes

    def _code(self, value: Any) -> str:
        wrapper = self._wrapper
        if isinstance(value, HostNumber):
            return value.code
        if isinstance(value, List) and not value.appended:
            return value.variable
        if isinstance(value, Array):
            if not value.variable or not (value.is_scalar or any(value.elements is first for _, first in self.inputs)):
                if (known := value.known()) is None:
                    self._recording.leave_to_numpy("a random draw depends on an array that the function has computed")
                return wrapper.constant(known[()] if value.is_scalar else known)
            return value.variable
        if type(value) in (tuple, list):
            items = "".join(f"{self._code(item)}, " for item in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if type(value) is not np.ndarray and not is_immutable(value):
            self._recording.leave_to_numpy(f"it passes a {type(value).__name__} to a call that jit does not trace")
        return wrapper.constant(value.copy() if type(value) is np.ndarray else value)

    def _call(self, function: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str:
        named = ", ".join(f"{self._wrapper.constant(key)}: {self._code(value)}" for key, value in keywords.items())
        code = f"{function}({', '.join([*map(self._code, arguments), *[f'**{{{named}}}'] * bool(named)])})"
        try:
            return self._wrapper.let(code, again=True)
        except genuine(ArithmeticError, ValueError) as error:
            self._recording.leave_to_numpy(f"it catches a {type(error).__name__}", lasting=False)

    def _product(self, a: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """That of a shape is a NumPy scalar, which NumPy's protocols would make from one call's sizes."""
        if type(a) is tuple and {HostNumber} <= set(map(type, a)) <= {HostNumber, int} and not (arguments or keywords):
            return self.of(self._wrapper.apply(np.prod, self._code(a)))
        return np.prod(a, *arguments, **keywords)

    def _cached(self, variable: str) -> Any:
        """A function under `lru_cache` gives the same again, so a trace may call it."""
        return HostCall(_Cached, lambda *arguments, **keywords: self.of(self._call(variable, arguments, keywords)))

    def _of_distribution(self, distribution: Any, name: str) -> Any:
        def function(*arguments: Any, **keywords: Any) -> Any:
            return getattr(distribution, name)(*arguments, **keywords)

        function.__module__, function.__name__ = f"scipy.stats.{distribution.name}", name
        if name not in purity.OF_DISTRIBUTIONS:
            self._recording.leave_to_numpy(f"it uses {function.__module__}.{name}")
        return intercepted(self._recording, function)

    def _draw_from(self, generator: str, name: str) -> Any:
        if name.startswith("_") or name in ("shuffle", "spawn", "bit_generator", "choices", "sample"):
            self._recording.leave_to_numpy(f"it uses a random generator's {name}")
        code = f"getattr({generator}, {self._wrapper.constant(name)})"
        self._wrapper.value(code)
        return partial(self._draw, code, generator, generator not in self._recording.seeded)

    def _draw(self, function: str, generator: str | None, is_new: bool, /, *arguments: Any, **keywords: Any) -> Any:
        recording = self._recording
        if "out" in keywords or any(isinstance(each, np.ndarray) for each in arguments[2:]):
            recording.leave_to_numpy("a random draw may write to an array")
        if recording.builder.parent:
            recording.end(Unfit("it draws random numbers or reads a clock. Draw them all beforehand"))
        if generator and generator not in recording.seeded:
            self._wrapper.save(purity.state_of, generator)
        variable = recording.once(lambda: self._call(function, arguments, keywords))
        value = self._wrapper.value(variable)
        if type(value) in purity.GENERATORS:
            seeds = [*arguments, *keywords.values()]
            if seeds and all(type(seed) is int for seed in seeds):
                recording.seeded.add(variable)  # it draws the same in every call
        elif is_new:
            if not isinstance(value, (*PYTHON_NUMBERS, np.ndarray, np.generic, type(None))):
                recording.leave_to_numpy(f"it draws a {type(value).__name__}")
            recording.drawn.add(variable)
        return self.of(variable)

    # Classes and their instances

    def _class(self, variable: str, original: type) -> type:
        wrapper = self._wrapper
        members = wrapper.constant(vars(original))
        wrapper.require(f"len({members}) == {len(vars(original))}")
        names: dict[str, Any] = {"__qualname__": original.__qualname__, "__getattribute__": self._get_attribute()}
        for name, value in vars(original).items():
            if name in _NOT_COPIED or isinstance(value, MemberDescriptorType):
                continue
            if (name.startswith("__") and not hasattr(value, "__get__")) or type(value).__name__ == "_tuplegetter":
                names[name] = value
            else:
                is_data = hasattr(type(value), "__set__")
                load = cache(partial(self._member, f"{members}[{wrapper.constant(name)}]", name))
                names[name] = (DataMember if is_data else Member)(load)
        kept = (base for base in original.__bases__ if base is not typing.Generic)
        bases = tuple(base if purity.is_library_class(base) else self.of(wrapper.constant(base)) for base in kept)
        if id(original) in self._copies:
            return self._copies[id(original)][1]  # type: ignore[no-any-return]
        if isinstance(original, ABCMeta):  # which knows the classes that are registered with it
            names["__subclasshook__"] = staticmethod(lambda other: issubclass(self._original(other), original))
        twin: type = type(original)(original.__name__, bases, names)
        self._watch(variable, twin, setattr)
        return twin

    def _original(self, kind: type) -> Any:
        return self._wrapper.value(self.originals[id(kind)]) if id(kind) in self.originals else kind

    def _member(self, code: str, name: str) -> Any:
        variable = self._wrapper.let(code)
        kind = type(self._wrapper.value(variable))
        if kind not in (staticmethod, classmethod, property, cached_property):
            return self.of(variable)
        self._wrapper.require_same(variable)
        if kind is property:
            return property(*(self.of(f"{variable}.{part}") for part in ("fget", "fset", "fdel")))
        member = kind(self.of(f"{variable}.func" if kind is cached_property else f"{variable}.__func__"))
        if kind is cached_property:
            member.attrname = name
        return member

    def _get_attribute(self) -> Callable[[Any, str], Any]:
        def get(twin: Any, name: str) -> Any:
            if name != "__class__" and (load := self._instances.get(id(twin))):
                load(None if name in ("__dict__", "__reduce_ex__", "__getstate__") else name)
            return object.__getattribute__(twin, name)

        return get

    def _instance(self, variable: str, original: Any, is_static: bool) -> Any:
        wrapper, kind = self._wrapper, self.of(self._wrapper.constant(type(original)))
        if issubclass(kind, tuple):
            twin = tuple.__new__(kind, self._items(variable, is_static))
        elif issubclass(kind, dict):
            twin = self._keep(variable, dict.__new__(kind))
            items = self._fill(wrapper.let(wrapper.apply(_plain, variable)), {}, is_static)
            dict.update(twin, items)
            self._watch(variable, twin, dict.__setitem__)
            if wrapper.test(f"getattr({variable}, '__dict__', None) is {variable}"):
                object.__setattr__(twin, "__dict__", twin)
                return twin
        else:
            twin = object.__new__(kind)
        own, has_dict = object.__getattribute__(twin, "__dict__"), type(original).__dictoffset__ != 0
        slots = {n: x for c in type(original).__mro__ for n, x in vars(c).items() if type(x) is MemberDescriptorType}
        read: dict[str, Any] = {}
        if has_dict:
            self._dicts[wrapper.let(f"{variable}.__dict__")] = None

        def load(name: str | None) -> None:
            if name is None:
                for each in (*slots, *(wrapper.require_equal(f"tuple({variable}.__dict__)") if has_dict else ())):
                    load(each)
            elif name not in own and name not in read:
                key = wrapper.constant(name)
                if name in slots:
                    code = wrapper.apply(_slot, wrapper.constant(slots[name]), variable)
                    if wrapper.test(f"{wrapper.let(code)} is not {wrapper.constant(_ABSENT)}"):
                        own[name] = read[name] = self.of(code, is_static)
                elif has_dict and name in wrapper.value(names := wrapper.let(f"{variable}.__dict__")):
                    own[name] = read[name] = self.of(f"{names}[{key}]", is_static)
                elif has_dict:
                    wrapper.require(f"{key} not in {names}")

        self._instances[id(twin)] = load
        self._watch(variable, own, object.__setattr__, read)
        return twin

    def _type_of(self, value: Any) -> type:
        return value.__class__ if isinstance(value, Array | List | LazyAttributes | Untraceable) else type(value)

    # After the trace

    def stores(self) -> list[Store]:
        """What the function has done to its copies."""
        stores = list(self._stores())
        if any(store.function in (_append, _put) for store in stores):
            for each in self._lists:
                if each.array and each.array.rank > 1:  # one of its rows may be the list that changes
                    each.unpack()
        return stores

    def _stores(self) -> Iterator[Store]:
        for variable, copy, read, store in list(self._entries):
            entries, original = entries_of(copy), self._wrapper.value(variable)
            changed = {key: value for key, value in entries.items() if read.get(key, _ABSENT) is not value}
            is_moved = isinstance(original, dict) and type(copy) is not Globals and [*entries][: len(read)] != [*read]
            if read.keys() - entries.keys() or is_moved or (changed and not store):
                self._recording.leave_to_numpy(f"it changes which items a {type(original).__name__} has")
            yield from (Store(store, variable, key, value) for key, value in changed.items() if store)
        for each in self._lists:
            yield from (Store(_append, each.variable, None, item) for item in each.appended)

    def require_distinct(self) -> None:
        """Objects that had copies of their own must not be one object in a later call."""
        wrapper, by_type = self._wrapper, defaultdict(list, {dict: list(self._dicts)})
        for key, (variable, _) in self._copies.items():
            if key > 0 and not isinstance(value := wrapper.value(variable), tuple | type | ModuleType | MethodType):
                by_type[type(value)].append(variable)
        for variables in by_type.values():
            if len(variables) > 1:
                condition = f"len({{{', '.join(f'id({each})' for each in variables)}}}) == {len(variables)}"
                if not wrapper.test(condition):
                    self._recording.leave_to_numpy("it reaches the same attributes in two ways")


def _append(items: list[Any], _: None, item: Any) -> None:
    items.append(item)


def _put(items: list[Any], place: int, item: Any) -> None:
    items[place : place + 1] = [item]


def _plain(items: dict[Any, Any]) -> dict[Any, Any]:
    return dict(dict.items(items))


def _slot(slot: Any, owner: Any) -> Any:
    try:
        return slot.__get__(owner)
    except AttributeError:
        return _ABSENT
