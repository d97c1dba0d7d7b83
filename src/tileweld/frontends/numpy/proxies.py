"""Objects that look up outside state for a traced function only when it uses them."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from types import CellType
from typing import Any, NoReturn


def cell_entries(cell: CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:
        return {}


class Globals(dict[str, Any]):
    def __init__(self, start: dict[str, Any], load: Callable[[str, bool], Any]) -> None:
        super().__init__(start)
        self._load = load

    def __missing__(self, name: str) -> Any:
        frame = sys._getframe(1)
        op, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        return self._load(name, op == dis.opmap["LOAD_GLOBAL"] and bool(argument & 1))  # the bit prepares a call


class Member:
    """A class's attribute, which is read when it is first used."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        member = self._load()
        return member.__get__(instance, owner) if hasattr(type(member), "__get__") else member


class DataMember(Member):
    def __set__(self, instance: Any, value: Any) -> None:
        self._load().__set__(instance, value)


class LazyAttributes:
    """A module or a random generator, whose attributes are looked up when they are used."""

    def __init__(self, kind: type, get: Callable[[str], Any], store: Callable[[str, Any], None] | None = None) -> None:
        object.__setattr__(self, "parts", (kind, get, store))

    def __getattribute__(self, name: str) -> Any:
        kind, get, _ = object.__getattribute__(self, "parts")
        return kind if name == "__class__" else get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not (store := object.__getattribute__(self, "parts")[2]):
            raise AttributeError(f"{name} cannot be set in a trace")
        store(name, value)


class HostCall:
    """A function or a class whose calls the wrapper makes."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self._original, self._call = original, call

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._call(*arguments, **keywords)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._original)


class Untraceable:
    """It can be passed on and stored. Any other use ends the trace."""

    def __init__(self, end: Callable[[], NoReturn]) -> None:
        object.__setattr__(self, "end", end)

    def _use(self, *_: Any, **__: Any) -> NoReturn:
        object.__getattribute__(self, "end")()
        raise AssertionError


for _name in (
    "getattribute setattr delattr call bool len iter next contains getitem setitem delitem enter exit repr format hash "  # noqa: SIM905
    "eq ne lt le gt ge index int float get instancecheck subclasscheck array_ufunc array_function neg pos abs invert "
    "round floor ceil trunc reversed".split()
):
    setattr(Untraceable, f"__{_name}__", Untraceable._use)
for _name in "add sub mul truediv floordiv mod divmod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Untraceable, f"__{_name}__", Untraceable._use)
    setattr(Untraceable, f"__r{_name}__", Untraceable._use)
