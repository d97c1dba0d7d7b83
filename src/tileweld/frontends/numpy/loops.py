"""Traces a loop's body once, for a native loop, where its count or its end is known only when the function runs.

The loop carries whatever its body turns out to change. Where that has no steady type, the trace starts over with
another form of the loop; the last is Python's own, unrolled.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import combinations, count
from types import CellType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...errors import TileweldError, UnsupportedError, passes_through
from ...ir.build import control
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Node
from ...ir.sizes import maximum
from ..compose.tensor import Tensor
from .array import Array, as_array, as_size
from .numbers import HostNumber, Number, on_numbers
from .paths import UNSET, Clash, Join, Kind, are_same, common_kind, kind_of, lend, may_be_none, memory_of
from .proxies import Untraceable, cell_entries
from .recording import NeedsNumpy, Recording, Retrace, Site, Unfit, user_frame
from .rewriting import FINISHED, RETURNED
from .state import Checkpoint, Place, flatten, unflatten

_MOST_UNROLLED = 32  # turns of a loop whose count is a constant
# The forms of a native loop, by level. So many turns run ahead of it, which gives its variables their types. At the
# last level it takes two turns at a time, so that arrays which swap their names have them back.
_AHEAD = (0, 1, 2, 1)
_IN_PAIRS = 3


def fori_loop(start: int, stop: int, body: Callable[[int, Any], Any], state: Any) -> Any:
    """`for i in range(start, stop): state = body(i, state)`, which `jit` sees even where it has no source."""
    for number in range(start, stop):
        state = body(number, state)
    return state


def while_loop(test: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """`while test(state): state = body(state)`, which `jit` sees even where it has no source."""
    while test(state):
        state = body(state)
    return state


class _Deferred(NamedTuple):
    function: Any
    arguments: tuple[Any, ...]


class _Items(NamedTuple):
    """What a `for` goes through."""

    length: Any
    at: Callable[[Any], Any]


class Loops:
    """What rewritten code calls. Each loop gives how it ended and what it returned, if its caller `tells` by those."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.replacements = {id(fori_loop): self._fori_loop, id(while_loop): self._while_loop}

    @staticmethod
    def defer(function: Any, *arguments: Any) -> Any:
        if any(function is known for known in (range, enumerate, zip, reversed)):
            return _Deferred(function, arguments)
        return function(*map(_called, arguments))

    def each(self, site: Site, source: Any, body: Any, tells: bool, roots: Sequence[Any] = ()) -> tuple[Any, Any]:
        form = self._recording.assumptions.loops[site]
        items = self._items(source) if self._may_be_native(site) else None
        if items and (form.is_wanted or type(items.length) is not int or items.length > _MOST_UNROLLED):
            return _Loop(self._recording, site, body, tells, [body, *roots]).over(items)
        with self._unrolled(site, bool(items)):
            for item in _called(source):
                if end := body(item):
                    return end  # type: ignore[no-any-return]
        return FINISHED, None

    def repeat(self, site: Site, test: Any, body: Any, tells: bool, roots: Sequence[Any] = ()) -> tuple[Any, Any]:
        may_be_native = self._may_be_native(site)
        if may_be_native and self._recording.assumptions.loops[site].is_wanted:
            return _Loop(self._recording, site, body, tells, [test, body, *roots]).until(test)
        with self._unrolled(site, may_be_native):
            for turn in count():
                flag = test()
                if may_be_native and (type(flag) is HostNumber or turn > _MOST_UNROLLED):
                    self._recording.want_native(site)
                if not flag:
                    break
                if end := body(None):
                    return end  # type: ignore[no-any-return]
        return FINISHED, None

    def _fori_loop(self, start: Any, stop: Any, body: Any, state: Any) -> Any:
        box = {"state": state}
        turn = lambda number: box.update(state=body(number, box["state"]))  # noqa: E731
        self.each(_caller(), _Deferred(range, (start, stop)), turn, False, [box, body])
        return box["state"]

    def _while_loop(self, test: Any, body: Any, state: Any) -> Any:
        box = {"state": state}
        turn = lambda _: box.update(state=body(box["state"]))  # noqa: E731
        self.repeat(_caller(), lambda: test(box["state"]), turn, False, [box, test, body])
        return box["state"]

    def _may_be_native(self, site: Site) -> bool:
        assumptions = self._recording.assumptions
        return not (assumptions.loops[site].failure or assumptions.first_refusal)

    @contextmanager
    def _unrolled(self, site: Site, may_be_native: bool) -> Iterator[None]:
        recording = self._recording
        outer, failure = recording.unrolling, recording.assumptions.loops[site].failure
        recording.unrolling = site if may_be_native else outer
        was_in_failed_loop = recording.is_in_failed_loop
        recording.is_in_failed_loop |= bool(failure or recording.assumptions.first_refusal)
        recording.has_loop |= bool(failure)
        try:
            yield
        except (UnsupportedError, Unfit):
            if failure is None:
                raise
            recording.stop = None  # why it is not native says more
            recording.end(copy.copy(failure).with_traceback(failure.__traceback__))
        finally:
            recording.unrolling, recording.is_in_failed_loop = outer, was_in_failed_loop

    def _items(self, source: Any) -> _Items | None:
        if issubclass(type(source), Array):
            return _Items(source.shape[0], source.__getitem__) if source.ndim else None
        if type(source) is not _Deferred:
            return self._range(source.start, source.stop, source.step) if type(source) is range else None
        function, arguments = source
        if function is range:
            return self._range(*arguments) if 1 <= len(arguments) <= 3 else None
        parts = [part for part in map(self._items, arguments) if part]
        if not parts or len(parts) != len(arguments):
            return None
        if function is zip:
            length = reduce(_least, (part.length for part in parts))
            return _Items(length, lambda number: tuple(part.at(number) for part in parts))
        (length, at), inner = parts[0], arguments[0]
        if len(parts) > 1 or (function is reversed and type(inner) is _Deferred and inner.function is not range):
            return None
        return _Items(length, lambda n: (n, at(n)) if function is enumerate else at(_moved(n, length - 1, -1)))

    def _range(self, *bounds: Any) -> _Items | None:
        if not all(
            type(x) is int or (isinstance(x, Array | np.integer) and not x.ndim and x.dtype.kind in "iu")
            for x in bounds
        ):
            return None
        start, stop, step = map(_integer, {1: (0, *bounds, 1), 2: (*bounds, 1)}.get(len(bounds), bounds))
        if not step:
            return None
        length = stop - start if step > 0 else start - stop
        if type(step) is not int or abs(step) != 1:
            length = (length + abs(step) - 1) // abs(step)
        return _Items(length, lambda number: _moved(number, start, step))


def _caller() -> Site:
    frame = user_frame()
    return frame.f_code.co_filename, frame.f_lineno, frame.f_lasti


def _called(source: Any) -> Any:
    return source.function(*map(_called, source.arguments)) if type(source) is _Deferred else source


def _integer(value: Any) -> Any:
    if not isinstance(value, Array):
        return int(value)
    if value.weak:
        return value
    known = value.tensor.uniform_value()
    return Number(value.recording, value.tensor.cast(DType.I64)) if known is None else known


def _least(a: Any, b: Any) -> Any:
    if all(type(x) in (int, HostNumber) for x in (a, b)):
        return min(a, b) if type(a) is type(b) is int else on_numbers(min, a, b)
    return _integer(np.minimum(a, b))


def _moved(number: Any, start: Any, step: Any) -> Any:
    """`start + number * step`, which lies between a range's bounds, and so needs no check for overflow."""
    if type(number) is not Number:
        return start + number * step
    first, stride = (as_array(number.recording, x).tensor_as(DType.I64) for x in (start, step))
    moved = number.tensor if stride.uniform_value() == 1 else number.tensor * stride
    return Number(number.recording, moved if first.uniform_value() == 0 else moved + first)


class _Grew(Exception):
    """The body changes more than the loop has carried so far."""


@dataclass
class _Leaf:
    """A part of a place's value. One with no kind is the same in every turn."""

    place: Place
    first: Any
    kind: Kind | None = None
    names: tuple[int, ...] = ()  # leaves with equal names are one object before the loop and after every turn


@dataclass
class _Carried:
    structure: Any
    leaves: list[_Leaf] = field(default_factory=list)
    is_read: bool = True


class _Loop:
    def __init__(self, recording: Recording, site: Site, body: Any, tells: bool, roots: Sequence[Any]) -> None:
        self._recording, self._site, self._body, self._tells = recording, site, body, tells
        self._form = recording.assumptions.loops[site]
        self._flow: dict[str, Any] = {"goes on": True, "end": FINISHED, "value": UNSET}
        self._roots = [*roots, self._flow]
        cells = zip(body.__code__.co_freevars, body.__closure__ or (), strict=True)
        self._names = {id(cell): name for name, cell in cells}
        # Variables that had no value before the loop are carried only once something has asked for one.
        self._temporaries = {
            id(cell) for cell in body.__closure__ or () if {*map(type, cell_entries(cell).values())} <= {Untraceable}
        }
        self._carried: dict[Place, _Carried] = {}
        self._lost: dict[Place, Any] = {}  # what stands in the places that have no one value
        # A leaf, and what may have the same memory: another leaf, an array, or None for one of NumPy's own.
        self._shared: dict[tuple[int, int], tuple[_Leaf, Any]] = {}
        self._kept: list[Any] = []  # so that no identity is used again

    def over(self, items: _Items) -> tuple[Any, Any]:
        with self._attempt():
            entry = Checkpoint(self._recording, self._roots)
        done, width = _AHEAD[self._form.level], 1 + (self._form.level == _IN_PAIRS)
        done += bool(width == 2 and (items.length - done) % 2)
        for number in range(done):
            if not items.length > number:
                return FINISHED, None
            if end := self._body(items.at(number)):
                return end  # type: ignore[no-any-return]

        def turn(number: Number) -> None:
            for offset in range(width):
                if end := self._body(items.at(_moved(number, done + offset, width))):
                    return self._leave(*end)

        left = items.length - done if done else items.length
        with self._attempt():
            return self._run(entry, turn, left // 2 if width == 2 else left, None)

    def until(self, test: Callable[[], Any]) -> tuple[Any, Any]:
        with self._attempt():
            entry = Checkpoint(self._recording, self._roots)
        for _ in range(_AHEAD[self._form.level]):
            if not test():
                return FINISHED, None
            if end := self._body(None):
                return end  # type: ignore[no-any-return]

        def check() -> None:
            flag = test()
            is_traced = isinstance(flag, Array)
            self._flow["goes on"] = Number(self._recording, flag.truth()) if is_traced else bool(flag)

        def turn(_: Number) -> None:
            self._leave(*end) if (end := self._body(None)) else check()

        with self._attempt():
            places = Join(self._recording, self._roots, self._reform).run(check)
            if any(type(place.get()) is Clash for place in places):
                raise Unfit("its test assigns values of several types")
            return self._run(entry, turn, None, self._goes_on())

    def _leave(self, how: int, value: Any) -> None:
        self._flow["goes on"] = False
        if self._tells:
            self._flow.update(end=how, value=value if how == RETURNED else UNSET)

    def _goes_on(self) -> Node:
        flag, self._flow["goes on"] = self._flow["goes on"], True
        return as_array(self._recording, flag).tensor.node

    # Ways to fail

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        recording = self._recording
        outer, recording.unrolling, recording.has_loop, recording.may_fail = recording.unrolling, None, True, True
        try:
            yield
        except (Exception, NeedsNumpy, Unfit) as raised:
            error = recording.stop or raised
            is_mistake = isinstance(error, TileweldError) and not isinstance(error, UnsupportedError)
            if not isinstance(error, NeedsNumpy | Unfit) and (is_mistake or passes_through(error)):
                raise
            self._give_up(error)
        finally:
            recording.unrolling = outer

    def _give_up(self, error: BaseException) -> NoReturn:
        if isinstance(error, Unfit):
            error = NeedsNumpy(f"the loop at {self._site[0]}:{self._site[1]} cannot run natively: {error}", True)
        self._form.failure, self._recording.stop = error, None
        self._recording.end(Retrace())

    def _reform(self, reason: str) -> NoReturn:
        self._form.reason = self._form.reason or reason
        if self._form.level + 1 == len(_AHEAD):
            self._give_up(Unfit(self._form.reason))
        self._form.level += 1
        self._recording.end(Retrace())

    def _need(self, name: str) -> NoReturn:
        self._form.needed.add(name)
        self._recording.end(Retrace())

    # The native loop

    def _run(self, entry: Checkpoint, turn: Any, turns: Any, condition: Node | None) -> tuple[Any, Any]:
        recording = self._recording
        before, checks, builder = Checkpoint(recording, self._roots), recording.checks, recording.builder
        limit = None if turns is None else maximum(as_size(turns), 0)

        def opens(value: Any) -> bool:
            """A container that an earlier turn has made is known only where the loop has put it."""
            return not entry.is_old(value) and before.references[id(value)] == 1

        def body(child: Builder, number: Node, parameters: Sequence[Node]) -> control.Iteration:
            with before.trial() as changes:
                recording.builder = child
                self._install(parameters, is_last=False)
                index = Number(recording, Tensor(child, number))
                Join(recording, [*self._roots], self._reform).run(partial(turn, index), self._lost)
                goes_on, places = self._goes_on(), changes().places
                ends = {place: place.get() for place in (*self._carried, *places)}
                if not (new := [x for x in ends if x not in self._carried and x not in self._lost]):
                    nodes = self._next(ends, before)
                    alive = [parameters[-1]] if recording.checks == checks else [child.constant(False)]
                    return control.Iteration(goes_on, [*nodes, *alive])
            for place in new:
                self._add(place, ends[place], opens, before)
            raise _Grew

        while True:
            firsts = [kind.tensor(recording, leaves[0].first).node for kind, leaves in self._groups()]
            try:
                results = control.loop(builder, limit, condition, [*firsts, builder.constant(False)], body)
                break
            except _Grew:
                pass
        *results, alive = recording.once(lambda: results)
        if recording.checks != checks:
            recording.keep(Tensor(builder, alive))
        self._install(results, is_last=True)
        return self._flow["end"], self._flow["value"]

    def _groups(self) -> list[tuple[Kind, list[_Leaf]]]:
        """Those that the loop carries as one tensor."""
        groups: dict[object, tuple[Kind, list[_Leaf]]] = {}
        for leaf in (leaf for carried in self._carried.values() for leaf in carried.leaves):
            if leaf.kind:
                groups.setdefault((leaf.kind, leaf.names), (leaf.kind, []))[1].append(leaf)
        return list(groups.values())

    def _install(self, nodes: Sequence[Node], is_last: bool) -> None:
        """Puts stand-ins for a turn's parameters, or for the loop's results, in their places."""
        recording, made = self._recording, dict[int, Array]()
        for (kind, leaves), node in zip(self._groups(), nodes, strict=False):
            stand_in = kind.stand_in(recording, Tensor(recording.builder, node))
            lend(stand_in, (leaf.first for leaf in leaves))
            made |= dict.fromkeys(map(id, leaves), stand_in)
        on_clash = partial(self._reform, "it changes an array that may have another name too. Copy it first")
        for leaf, other in self._shared.values():
            if id(leaf) in made and other is None:
                made[id(leaf)].is_lent = True
            elif id(leaf) in made and (type(other) is not _Leaf or id(other) in made):
                made[id(leaf)].may_share(made[id(other)] if type(other) is _Leaf else other, on_clash)
        for place, carried in self._carried.items():
            if is_last or carried.is_read:
                values = (made.get(id(leaf), leaf.first) for leaf in carried.leaves)
                place.put(unflatten(carried.structure, values, recording.note_carried))
        for place, value in self._lost.items():
            place.put(value)

    def _add(self, place: Place, end: Any, opens: Callable[[Any], bool], before: Checkpoint) -> None:
        first, carried = place.get(), _Carried(None)
        if place.is_elements and not isinstance(first, Array):
            self._lost[place] = first
        elif id(place.holder) not in self._temporaries or not self._lose(place, first, end):
            values: list[Any] = []
            if first is UNSET:
                carried.structure, carried.is_read = flatten(end, values, lambda x: not before.is_old(x)), False
                values = [UNSET if kind_of(x) else x for x in values]
            else:
                carried.structure = flatten(first, values, opens)
            carried.leaves = [_Leaf(place, x, names=(id(x),)) for x in values]
            self._carried[place] = carried

    def _lose(self, place: Place, first: Any, end: Any) -> bool:
        """Leaves a variable without a value, if nothing has asked for it, and any use would show."""
        name, assumptions = self._names.get(place.identity), self._recording.assumptions
        if (
            not name
            or name in self._form.needed
            or assumptions.compares_identity
            or any(map(may_be_none, (first, end)))
        ):
            return False
        self._carried.pop(place, None)
        self._lost[place] = Untraceable(partial(self._need, name))
        return True

    def _next(self, ends: dict[Place, Any], before: Checkpoint) -> list[Node]:
        """The carried tensors after a turn."""
        recording, values, opened = self._recording, dict[int, Any](), set[int]()
        has_grown, count = False, (len(self._groups()), len(self._shared))

        def opens(value: Any) -> bool:
            is_first = id(value) not in opened
            opened.add(id(value))
            return is_first and not before.is_old(value)

        for place, end in ends.items():
            if (carried := self._carried.get(place)) is None:
                if may_be_none(end) and (name := self._names.get(place.identity)):
                    self._need(name)
                continue
            found: list[Any] = []
            kinds = [leaf.kind for leaf in carried.leaves]
            if flatten(end, found, opens) == carried.structure and all(map(self._settle, carried.leaves, found)):
                values |= zip(map(id, carried.leaves), found, strict=True)
                has_grown |= kinds != [leaf.kind for leaf in carried.leaves]
            elif place.is_elements:
                self._lost[place], has_grown = end, bool(self._carried.pop(place))
            elif not (has_grown := self._lose(place, carried.leaves[0].first if carried.leaves else (), end)):
                self._reform(self._why_unsteady(place))
        groups = self._groups()
        leaves = [leaf for _, group in groups for leaf in group]
        for leaf in leaves:
            leaf.names += (id(values[id(leaf)]),)
        self._kept += values.values()
        arrays = [leaf for leaf in leaves if leaf.kind and leaf.kind.form == "array" and not leaf.place.is_elements]
        if arrays and recording.assumptions.compares_identity:
            raise Unfit("the function may ask whether two arrays are the same")
        self._note_sharing(arrays, lambda leaf: leaf.first, before)
        self._note_sharing(arrays, lambda leaf: values[id(leaf)], before)
        if has_grown or count != (len(self._groups()), len(self._shared)):
            raise _Grew
        return [kind.tensor(recording, values[id(group[0])]).node for kind, group in groups]

    @staticmethod
    def _settle(leaf: _Leaf, end: Any) -> bool:
        """Whether a leaf can go from its first value to this one. It takes the kind that that needs."""
        if leaf.kind is None and are_same(leaf.first, end):
            return True
        new = kind_of(end)
        old = leaf.kind or (new if leaf.first is UNSET else kind_of(leaf.first))
        is_mixed = any(kind and kind.form == "mixed" for kind in (old, new))
        leaf.kind = common_kind((old, new)) if is_mixed or old == new else None
        return leaf.kind is not None

    def _note_sharing(self, leaves: Sequence[_Leaf], value_of: Callable[[_Leaf], Any], before: Checkpoint) -> None:
        for leaf in leaves:
            if type(value := value_of(leaf)) is np.ndarray or any(array.is_lent for array in memory_of(value)):
                self._shared.setdefault((id(leaf), 0), (leaf, None))
            for array in filter(before.is_old, memory_of(value)):
                self._shared[id(leaf), id(array)] = leaf, array
        for a, b in combinations(leaves, 2):
            if not set(map(id, memory_of(value_of(a)))).isdisjoint(map(id, memory_of(value_of(b)))):
                self._shared[id(a), id(b)] = a, b

    def _why_unsteady(self, place: Place) -> str:
        if type(place.holder) is list and place.key >= len(place.holder) - 1:
            return "it makes a list longer. Assign to the rows of an array instead"
        name = self._names.get(place.identity) if type(place.holder) is CellType else place.key
        return f"{'a variable' if name is None else repr(name)} does not keep its type. Give it that type beforehand"
