"""What the tools ask of a backend, and its answers: all that explain, the page, bench, check and export show."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..ir.ops import Array
from ..ir.plan import Plan
from ..ir.program import Deferral, Kernel, TensorInfo
from ..ir.sizes import Size, Symbol, evaluate, symbols
from ..ir.trace import Trace
from ..ir.values import Buffer
from ..ir.variants import Variant
from .backend import BuildCache, Executable, Request, Source
from .feeds import prepare, require_values

_Build = TypeVar("_Build", bound=Executable)
Samples = Iterable[tuple[Mapping[str, tuple[int, ...]], Iterable[Mapping[str, Array]]]]  # shapes, and feeds of those

# Is told of each step as it ends: its number, the sizes that it saw by their keys, the buffers that it can show, and
# how to copy so many elements of one. Steps are numbered through all of a plan's graphs, the main one first.
Observer = Callable[[int, Mapping[str, int], Iterable[Buffer], Callable[[Buffer, int], Array]], None]


class KnownSizes(dict[str, int]):
    """The values of symbols, by their keys."""

    def learn(self, sizes: Iterable[Size], values: Iterable[int]) -> None:
        self.update({size.key: value for size, value in zip(sizes, values, strict=False) if isinstance(size, Symbol)})

    def knows(self, *sizes: Size) -> bool:
        return all(symbol.key in self for size in sizes for symbol in symbols(size))

    def of(self, size: Size) -> int:
        return max(evaluate(size, lambda symbol: self[symbol.key]), 0)


class NamedPlan(NamedTuple):
    plan: Plan
    names: list[str]  # of its steps
    machine: str  # that runs them


@dataclass(frozen=True)
class Query:
    """What to describe. The parts that take time are made only when they are asked for."""

    cache: BuildCache
    run: Callable[[], object] | None  # calls the executable; with none, tiles are solved for the shapes
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # of the inputs
    plan: Plan | None = None  # from `replan`; it asks for listings and arenas
    sizes: KnownSizes = field(default_factory=KnownSizes)  # of that plan
    seconds: float | None = None  # to time kernels for; it asks for the roof too
    trace: bool = False  # asks for slices


class Tile(NamedTuple):
    size: int
    extent: int
    note: str


@dataclass(frozen=True)
class Tiling:
    """Of one phase."""

    title: str
    tiles: tuple[Tile, ...]
    facts: tuple[str, ...]  # for the page
    summary: str = ""  # for the text


class Schedule(NamedTuple):
    name: str
    is_chosen: bool
    verdict: str = ""  # what it would cost, or why it cannot serve
    cycles: float | None = None  # by the tiling model


@dataclass(frozen=True)
class Spent:
    """Over all of a kernel's launches in a run: seconds, matrix flops and bytes, or all in a simulator's cycles."""

    total: float
    floor: float | None
    work: float
    traffic: float
    launches: int
    pipes: dict[str, float] = field(default_factory=dict)


@dataclass
class KernelReport:
    kernel: Kernel
    cost: str  # as the text's first line gives it
    borders: Sequence[str] = ()  # why it is not fused with each neighbour
    schedules: list[Schedule] = field(default_factory=list)
    tilings: list[Tiling] = field(default_factory=list)  # of the chosen schedule
    details: dict[str, str] = field(default_factory=dict)  # further lines of the text, by label
    listings: list[tuple[str, str]] = field(default_factory=list)  # a language and the code
    spent: Spent | None = None
    untimed: str = ""  # why it has no `spent`, where others have


class Arena(NamedTuple):
    plan: Plan
    slots: Sequence[Sequence[Buffer]]  # the buffers of each take turns
    room: Callable[[int], int]  # that a slot of so many bytes takes
    workspaces: Mapping[int, int]  # which follow the slots, in bytes by step


class Slice(NamedTuple):
    """Of a trace. Its times are those of `time.perf_counter`."""

    track: str
    name: str
    start: float
    end: float
    details: Mapping[str, object] = {}


class Simulation(NamedTuple):
    """What `bench` gives in the place of times."""

    cycles: int
    table: str
    launches: Sequence[Mapping[str, object]]  # as JSON


@dataclass
class Report:
    kernels: list[KernelReport]
    machine: str
    heading: list[str]  # the text's first lines
    cost: str  # and its total
    stages: Mapping[str, float]  # the compile's seconds
    figures: dict[str, object]  # the machine's own keys in bench's JSON
    cached: bool = False  # then the stages are those of the compile that filled the cache
    threads: int = 1  # of the host
    notices: list[str] = field(default_factory=list)
    untimed: str = ""  # why no kernel has a time
    roof: tuple[float, float] | None = None  # the most work and the most traffic in a unit of time
    limits: str = ""  # in words
    weight_bytes: int | None = None  # if they are not just the plan's constants
    arenas: list[Arena] = field(default_factory=list)
    slices: list[Slice] = field(default_factory=list)
    simulation: Simulation | None = None


@dataclass(frozen=True)
class Export:
    """What `tileweld export` was given."""

    source: Source
    cache: BuildCache
    path: str  # the model's
    folder: str
    name: str | None  # of a library
    read_inputs: Callable[[Sequence[TensorInfo]], Mapping[str, Array]]  # those of them that the user gave
    shapes: Callable[[Sequence[TensorInfo]], Mapping[str, tuple[int, ...]]]  # an example's, for all of them
    samples: Callable[[Sequence[TensorInfo]], Samples]  # the smallest first
    progress: Callable[[str], AbstractContextManager[Callable[[str], None]]]

    def built(
        self, build: Callable[[Request], _Build | Deferral]
    ) -> tuple[_Build, tuple[TensorInfo, ...], dict[str, Array]]:
        """Also the model's inputs, and the values of those that its sizes depend on."""

        def with_values(values: Mapping[str, Array]) -> _Build | Deferral:
            with self.progress(f"compiling {Path(self.path).name}") as on_stage:
                return build(Request(self.source, Variant(values=dict(values)), self.cache, Trace(on_stage)))

        values: dict[str, Array] = {}
        inputs = (made := with_values(values)).inputs
        given = self.read_inputs(inputs)
        given = prepare(given, [info for info in inputs if info.name in given])
        while isinstance(made, Deferral):
            require_values(made.needs, given)
            made = with_values(values := values | {name: given[name] for name in made.needs})
        return made, inputs, values
