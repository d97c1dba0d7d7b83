"""Traces every path through a piece of code that branches on arrays' values, and joins what the paths leave behind.

Python cannot go both ways, so the piece is replayed for each path. Each decision leads into a child graph.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...errors import Contradiction, TileweldError, UnsupportedError, passes_through
from ...ir.build import control
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Call, Constant, Input, Node
from ..compose.tensor import Tensor
from .array import Array, as_array
from .numbers import PYTHON_NUMBERS, HostNumber, Number
from .purity import is_immutable
from .recording import Fork, NeedsNumpy, Recording, Replay, Unfit
from .state import ABSENT, Changes, Checkpoint, Place, flatten, unflatten
from .wrapper import are_equal

UNSET = object()  # a value that nothing reads, and that so joins with any other
_MOST_PATHS = 32


@dataclass(frozen=True)
class Clash:
    """What a place holds if its values on the paths have no common type."""

    may_be_none: bool


class Mixed(Array):
    """A NumPy scalar, in a place that on some paths holds a Python number."""

    __slots__ = ()


class Kind(NamedTuple):
    """Of a value that a graph can hold."""

    form: str  # "number", "scalar", "mixed" or "array"
    dtype: DType
    rank: int

    def stand_in(self, recording: Recording, tensor: Tensor) -> Array:
        made: Array = {"number": Number, "mixed": Mixed}.get(self.form, Array)(recording, tensor)
        return made.boxed() if self.form == "array" else made

    def tensor(self, recording: Recording, value: Any) -> Tensor:
        if value is UNSET:
            return recording.constant(np.zeros([0] * self.rank, self.dtype.numpy))
        return as_array(recording, value).tensor_as(self.dtype)


def kind_of(value: Any) -> Kind | None:
    kind = type(value)
    if kind in PYTHON_NUMBERS or issubclass(kind, Number):
        form, dtype = "number", np.dtype(value.__class__)
    elif issubclass(kind, Array | np.generic) or kind is np.ndarray:
        form, dtype = "mixed" if kind is Mixed else "array" if value.__class__ is np.ndarray else "scalar", value.dtype
    else:
        return None
    return Kind(form, ours, value.ndim if form == "array" else 0) if (ours := DType.of(dtype)) else None


def common_kind(kinds: Collection[Kind | None]) -> Kind | None:
    """A Python number gives way to a scalar, if no arithmetic on that can wrap sooner."""
    known = {kind for kind in kinds if kind}
    if None in kinds or len(known) == 1:
        return None if None in kinds else known.pop()
    strong = {kind.dtype for kind in known if kind.form != "number"}
    if len(strong) != 1 or any(kind.form == "array" for kind in known):
        return None
    (dtype,) = strong
    fits = all(dtype.is_float or kind.dtype is dtype is DType.I64 for kind in known)
    return Kind("mixed", dtype, 0) if fits else None


def are_same(a: Any, b: Any) -> bool:
    if type(a) is type(b) is HostNumber:
        return bool(a.code == b.code)
    return a is b or (is_immutable(a) and is_immutable(b) and are_equal(a, b))


def may_be_none(value: Any) -> bool:
    return value is None or (type(value) is Clash and value.may_be_none)


def memory_of(value: Any) -> list[Array]:
    """The arrays whose memory it may show."""
    return value.aliases() if issubclass(type(value), Array) and not value.is_scalar else []


def lend(stand_in: Array, values: Iterable[Any]) -> None:
    """A stand-in for what may be an array of NumPy's own cannot share its memory, so neither may change."""
    for value in values:
        if type(value) is np.ndarray:
            value.flags.writeable, stand_in.is_lent = False, True
        stand_in.is_lent |= any(array.is_lent for array in memory_of(value))


@dataclass(eq=False)
class _Path:
    builder: Builder
    changes: Changes | None = None
    failure: BaseException | None = None
    flag: Tensor | None = None  # on which it forks
    sides: Sequence[_Path] = ()

    def ends(self) -> list[_Path]:
        return [end for side in self.sides for end in side.ends()] if self.sides else [self]


class _Column(NamedTuple):
    """One leaf of a place's value, on every path."""

    kind: Kind
    values: list[Any]
    tensors: list[Tensor]
    memories: list[list[Array]]


class Join:
    """Runs a piece of code, and leaves the state as it is after whichever path a call takes.

    A path that raises, or that only NumPy can run, fails the calls that take it, and NumPy runs those again.
    """

    def __init__(self, recording: Recording, roots: Iterable[Any], on_clash: Callable[[str], NoReturn]) -> None:
        self._recording, self._on_clash, self._checkpoint = recording, on_clash, Checkpoint(recording, roots)
        self._columns: dict[object, _Column] = {}
        self._count = 0

    def run(
        self, piece: Callable[[], None], unread: Collection[Place] = (), result: Place | None = None
    ) -> list[Place]:
        """Gives the places that have changed. Paths on which the `result` has an unusual type count as failed."""
        recording = self._recording
        tree = self._explore(piece, [], {})
        if result:
            self._keep_richest([end for end in tree.ends() if end.changes], result)
        if not (ends := [end for end in tree.ends() if end.changes]):
            recording.end(next(end.failure for end in tree.ends() if end.failure))
        if tree.changes:
            tree.changes.apply()
            return tree.changes.places
        places = list(dict.fromkeys(place for end in ends if end.changes for place in end.changes.places))
        joined = self._join(ends, places, unread)
        made = self._stand_ins(tree, ends)
        for place, value in joined.items():
            if isinstance(value, list):
                value = unflatten(value[0], (made.get(id(leaf), leaf) for leaf in value[1:]))
            place.put(value)
        return places

    def _explore(self, piece: Callable[[], None], decisions: list[tuple[bool, Builder]], made: dict[Any, Any]) -> _Path:
        recording = self._recording
        path, outer = _Path(decisions[-1][1] if decisions else recording.builder), recording.replay
        with self._checkpoint.trial() as changes:
            recording.replay, stop = Replay(list(decisions), made), None
            try:
                piece()
            except BaseException as error:
                stop = error
            finally:
                recording.replay = outer
            stop, recording.stop = recording.stop or stop, None
            is_ours = isinstance(stop, UnsupportedError | Contradiction) or (stop and passes_through(stop))
            if stop and not isinstance(stop, Fork) and (not decisions or (is_ours and type(stop) is not NeedsNumpy)):
                recording.end(stop)
            path.changes = changes()
        if isinstance(stop, Fork):
            if (count := self._count + 1) >= _MOST_PATHS:
                raise Unfit(f"it has over {_MOST_PATHS} paths. Write np.where for some of its branches")
            self._count, path.changes, path.flag = count, None, stop.args[0]
            path.sides = [
                self._explore(piece, [*decisions, (way, path.builder.child())], made) for way in (True, False)
            ]
        elif stop:
            path.changes, path.failure = None, stop
        return path

    def _on(self, end: _Path, read: Callable[[], Any]) -> Any:
        with self._checkpoint.trial():
            assert end.changes
            self._recording.builder = end.builder
            end.changes.apply()
            return read()

    def _keep_richest(self, ends: Sequence[_Path], result: Place) -> None:
        def describe() -> tuple[Any, list[Kind | None]]:
            leaves: list[Any] = []
            structure = flatten(result.get(), leaves, lambda value: not self._checkpoint.is_old(value))
            return structure, list(map(kind_of, leaves))

        def depth(end: _Path) -> int:
            return len(self._recording.builders(end.builder))

        forms = {end: self._on(end, describe) for end in ends}
        for end in ends:
            structure, kinds = forms[max(ends, key=lambda x: (sum(map(bool, forms[x][1])), depth(x)))]
            pairs = zip(kinds, forms[end][1], strict=True)
            if forms[end][0] != structure or any(a != b and not common_kind((a, b)) for a, b in pairs):
                end.changes, end.failure = None, NeedsNumpy("the type of its result depends on its data", True)

    def _join(self, ends: Sequence[_Path], places: Sequence[Place], unread: Collection[Place]) -> dict[Place, Any]:
        """For each place a value, or a list of a structure and its leaves, some of which are columns."""
        recording, is_old = self._recording, self._checkpoint.is_old

        def read() -> list[tuple[Any, list[Any]]]:
            opened: set[int] = set()

            def opens(value: Any) -> bool:
                is_first = id(value) not in opened  # a second use is a leaf, and clashes
                opened.add(id(value))
                return is_first and (not is_old(value) or id(value) in recording.carried_containers)

            found = [(place, place.get(), list[Any]()) for place in places]
            return [(None, [x]) if at in unread else (flatten(x, leaves, opens), leaves) for at, x, leaves in found]

        joined: dict[Place, Any] = {}
        for place, *forms in zip(places, *(self._on(end, read) for end in ends), strict=True):
            wholes = [leaves[0] for structure, leaves in forms if structure is None]
            given = [form for form in forms if form[0] is not None or form[1][0] is not UNSET]
            if place.is_elements and (spoilt := [x for x in wholes if not isinstance(x, Array)]):
                joined[place] = spoilt[0]
                continue
            joined[place] = Clash(any(map(may_be_none, wholes)))
            if place not in unread and all(structure == given[0][0] for structure, _ in given):
                blank = [UNSET] * len(given[0][1])
                rows = [form[1] if any(form is x for x in given) else blank for form in forms]
                leaves = [self._leaf(list(values)) for values in zip(*rows, strict=True)]
                if not any(type(leaf) is Clash for leaf in leaves):
                    joined[place] = [given[0][0], *leaves]

        def fill() -> None:
            for kind, values, tensors, memories in self._columns.values():
                value = values[len(tensors)]
                own = value.elements if type(value) is Array and kind_of(value) == kind else None
                tensors.append(own or kind.tensor(recording, value))
                memories.append(memory_of(value))

        for end in ends:
            self._on(end, fill)
        return joined

    def _leaf(self, values: list[Any]) -> Any:
        first, *others = given = [value for value in values if value is not UNSET]
        lasts = first is ABSENT or type(first) is HostNumber or is_immutable(first) or self._checkpoint.is_old(first)
        if lasts and all(are_same(first, other) for other in others):
            return first
        if (kind := common_kind(list(map(kind_of, given)))) is None:
            return Clash(False)
        return self._columns.setdefault(tuple(map(id, values)), _Column(kind, values, [], []))

    def _stand_ins(self, tree: _Path, ends: list[_Path]) -> dict[int, Array]:
        """By the identity of each column."""
        recording, columns = self._recording, list(self._columns.values())
        around, equal = recording.builders(), dict[tuple[Node, Node], bool]()

        def is_common(column: _Column) -> bool:
            first = column.tensors[0]
            return all(x.builder in around and _are_equal(x.node, first.node, equal) for x in column.tensors)

        chosen = [column for column in columns if not is_common(column)]
        may_fail = len(ends) < len(tree.ends())

        def emit(path: _Path) -> Sequence[Node] | TileweldError:
            if path.failure:
                is_worded = isinstance(path.failure, NeedsNumpy)
                return TileweldError(path.failure.args[0] if is_worded else f"tracing it raised {path.failure!r}")
            if not path.flag:
                tensors = (recording.here(column.tensors[ends.index(path)], path.builder) for column in chosen)
                return [*(x.node for x in tensors), *[path.builder.constant(False)] * may_fail]
            sides = list(map(emit, path.sides))
            if all(isinstance(side, TileweldError) for side in sides):
                return sides[0]
            return control.join(path.builder, path.flag.node, [side.builder for side in path.sides], sides)

        nodes = emit(tree) if chosen or may_fail else []
        assert not isinstance(nodes, TileweldError)
        results = [Tensor(recording.builder, node) for node in nodes]
        if may_fail:
            recording.keep(results[-1])
        tensors = dict(zip(map(id, chosen), results, strict=False))
        made = {id(x): x.kind.stand_in(recording, tensors.get(id(x), x.tensors[0])) for x in columns}
        on_clash = partial(self._on_clash, "it changes an array that on some paths has another name too")
        for column in columns:
            lend(made[id(column)], column.values)
            for array in (array for memory in column.memories for array in memory if self._checkpoint.is_old(array)):
                made[id(column)].may_share(array, on_clash)
        for a, b in combinations(columns, 2):
            if any(not set(map(id, x)).isdisjoint(map(id, y)) for x, y in zip(a.memories, b.memories, strict=True)):
                made[id(a)].may_share(made[id(b)], on_clash)
        return made


def _are_equal(first: Node, second: Node, known: dict[tuple[Node, Node], bool]) -> bool:
    """Whether two replays have computed the same."""
    pending, seen = [(first, second)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen or known.get(pair):
            continue
        seen.add(pair)
        if type(a) is not type(b) or (a.dtype, a.shape, len(a.inputs)) != (b.dtype, b.shape, len(b.inputs)):
            return False
        if isinstance(a, Constant) and isinstance(b, Constant):
            if not are_equal(a.value, b.value):
                return False
        elif (
            isinstance(a, Input) or (isinstance(a, Call) and a.children) or repr(a.attributes()) != repr(b.attributes())
        ):
            return False
        pending += zip(a.inputs, b.inputs, strict=True)
    known |= dict.fromkeys(seen, True)
    return True
