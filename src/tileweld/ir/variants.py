"""The variants of a model's build, and which one takes over when a run finds that a build has guessed wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray

from ..errors import Contradiction, TileweldError, UnsupportedError
from .program import Fault, Guess

if TYPE_CHECKING:
    from .graph import Graph

T = TypeVar("T")
Place = tuple[int, int]  # an input's position, and an axis

MOST_GENERAL_BUILDS = 16  # in a saved model or an export. Each size that decides a rank can double their number.


@dataclass(frozen=True)
class Variant:
    """What one build takes for granted about its inputs, beyond what the model says."""

    ones: frozenset[Place] = frozenset()  # sizes that are 1
    general: bool = False  # it guesses nothing about sizes, and pays with slower indexing
    decisions: tuple[int, ...] = ()  # the builder's that go the rare way
    given: tuple[str, ...] = ()  # inputs that are fed although they have a default
    values: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # of inputs that are shapes or axes

    @property
    def fixed(self) -> dict[Place, int]:
        return dict.fromkeys(self.ones, 1)

    def key(self) -> tuple[object, ...]:
        values = ((name, array.shape, array.tobytes()) for name, array in self.values.items())
        return tuple(sorted(self.ones)), self.general, self.decisions, self.given, tuple(sorted(values))

    def __str__(self) -> str:
        if self.ones or self.decisions or self.given or self.values:
            return "a variant of the general build" if self.general else "a variant"
        return "the general build" if self.general else "the first build"

    def generalised(self) -> Variant:
        return replace(self, ones=frozenset(), general=True, decisions=())

    def for_any_size(self, fault: Fault) -> Variant | None:
        """The one that takes over after this fault, whatever the sizes are."""
        if fault.guess == Guess.DECISION:  # the later decisions of the other way are others
            earlier = tuple(number for number in self.decisions if number < fault.decision)
            return replace(self, decisions=earlier if fault.decision in self.decisions else (*earlier, fault.decision))
        return self.generalised() if fault.guess in (Guess.BROADCAST, Guess.PLAIN) and not self.general else None

    def after(self, fault: Fault, left: int, right: int, shapes: Sequence[Sequence[int]]) -> Variant | None:
        """The fastest one that takes over after this fault. None if the inputs are at fault."""
        if fault.guess == Guess.BROADCAST:
            if 1 not in (left, right):
                return None
            if (places := fault.places[left != 1]) and all(shapes[i][axis] == 1 for i, axis in places):
                return replace(self, ones=self.ones.union(places), decisions=())
        return self.for_any_size(fault)


def why_it_takes_over(fault: Fault, message: str) -> str:
    """The reason for a variant, from the error that the fault would be without one."""
    cause = message.rpartition(". ")[0] or message.removesuffix(".")  # without the fix
    return cause.replace("do not broadcast", "were taken to be equal") if fault.guess == Guess.BROADCAST else cause


def why_left_out(variant: Variant, made: object) -> str | None:
    """For what `for_every_size` gives: why valid sizes may go unserved."""
    if made is None:
        return f"its sizes decide the ranks of tensors in over {MOST_GENERAL_BUILDS} ways"
    return str(made) if isinstance(made, UnsupportedError) and not variant.decisions else None


def for_every_size(
    start: Variant, make: Callable[[Variant], T], faults_of: Callable[[T], Iterable[Fault]]
) -> Iterator[tuple[Variant, T | TileweldError | None]]:
    """Makes `start`, and the variants that with it serve every valid size.

    One that the model rules out comes with its error, and one past the limit with None.
    """
    pending, seen = [start], {start.key()}
    for number, variant in enumerate(pending):
        if number > MOST_GENERAL_BUILDS:
            yield variant, None
            continue
        try:
            made = make(variant)
        except (Contradiction, UnsupportedError) as error:
            if variant is start:
                raise
            yield variant, error
            continue
        yield variant, made
        for successor in filter(None, map(variant.for_any_size, faults_of(made))):
            if successor.key() not in seen:
                seen.add(successor.key())
                pending.append(successor)


def consistent_graph(make: Callable[[Variant], Graph], variant: Variant) -> Graph:
    """The variant's graph. If its guesses contradict each other, the general graph shows which sizes have to be 1."""
    try:
        return make(variant)
    except Contradiction:
        pass
    from .equalities import Equalities

    general = make(replace(variant, general=True))
    resolve = Equalities(general.equalities).resolve
    dims: Sequence[Sequence[Any]] = [parameter.dims for parameter in general.parameters]
    ones = {(number, axis) for number, shape in enumerate(dims) for axis, n in enumerate(shape) if resolve(n) == 1}
    try:
        return make(replace(variant, ones=variant.ones | ones))
    except Contradiction:
        return general
