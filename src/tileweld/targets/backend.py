"""What every kind of machine offers the rest of tileweld, and the one function that maps a `target=` to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ..ir.program import Deferral, Fault, Kernel, Ports, TensorInfo
from ..ir.trace import Trace
from ..ir.variants import Variant
from ..options import Options
from ..system.entries import Entry, Stored

if TYPE_CHECKING:
    from ..ir.graph import Graph
    from ..ir.plan import Plan
    from .report import Export, NamedPlan, Observer, Query, Report

# The outputs; or a failed check's code and its two numbers; or None for feeds that have to be converted first.
Outcome = list[NDArray[Any]] | tuple[Any, int, int] | None
SharedWeights = MutableMapping[bytes, NDArray[np.uint8]]  # those that a model's builds have loaded, by digest
EntryKind = Literal["model", "weights", "source", "support", "batch", "kernel", "runtime", "note"]


class Source(Protocol):
    """Where a model's graphs come from."""

    def recall(self) -> str | None:
        """A digest of the model, if it can be had without parsing it."""

    def identify(self, trace: Trace) -> str:
        """That digest, whatever it takes."""

    def graph(self, options: Options, variant: Variant, trace: Trace) -> Graph | Deferral: ...


class BuildCache(Protocol):
    """Where a backend may keep what it builds. `store/cache.py` describes the methods."""

    root: Path

    def find(self, kind: EntryKind, key: str, builder: str | None = "") -> Entry | None: ...

    def scratch(self) -> AbstractContextManager[Path]: ...

    def publish(self, scratch: Path, kind: EntryKind, key: str, builder: str = "", facts: Any = None) -> Entry: ...

    def link(self, kind: EntryKind, key: str, builder: str, entry: Entry) -> None: ...

    def turn(self, key: str) -> AbstractContextManager[None]: ...


@dataclass(frozen=True)
class Request:
    """One build that is wanted. A backend asks for the graph only if the cache lacks the build."""

    source: Source
    variant: Variant
    cache: BuildCache
    trace: Trace
    weights: SharedWeights = field(default_factory=dict)


class Platform(NamedTuple):
    """What a saved build needs of a machine."""

    isa: str
    architecture: str
    features: tuple[str, ...]


class Executable(Protocol):
    """One build, ready to run. One whose device holds arrays also has `take`, in the place of `feeds.prepare_one`."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    ports: Ports | None
    foreign: tuple[str, ...]  # the ops that run on the fallback
    guesses: bool  # whether some valid sizes need another variant
    checks_feeds: bool  # whether `call` takes anything at all, and gives None for what it cannot read

    @property
    def kernels(self) -> tuple[Kernel, ...]: ...

    def call(self, feeds: Any, /) -> Outcome: ...

    def fault(self, code: Any, left: int) -> Fault:
        """What the outcome of a failed call stands for."""

    # Only the tools call these three, so each imports what it needs.

    def describe(self, query: Query) -> Report:
        """All that `explain`, the page and `bench` show."""

    def replan(self, graph: Graph, options: Options) -> NamedPlan | None:
        """Its plan, made again from its graph; or None if that gives other kernels than it has."""

    def observe(self, plan: Plan, run: Callable[[], list[NDArray[Any]]], observer: Observer) -> list[NDArray[Any]]:
        """The outputs of `run`, which calls it. The plan is that of `replan`."""


@runtime_checkable
class Recorded(Protocol):
    """An executable that can time the kernels of any one call, for a session's profile."""

    def recorded_call(self, feeds: Any, /) -> tuple[Outcome, Sequence[tuple[Kernel, float, float]]]:
        """With each launch's start and end, as `time.perf_counter` has them."""


class Backend(Protocol):
    """A kind of machine, with the keywords of one compile."""

    name: str  # as `target=` takes it
    options: Options  # those that its graphs are imported with
    is_simulated: bool  # so the time that a run takes means nothing

    def build(self, request: Request) -> Executable | Deferral: ...

    def export(self, job: Export) -> list[str]:
        """Compiles the model to a folder of source files. Gives the lines that tell the user of it."""

    def saved_keywords(self) -> dict[str, Any]:
        """`chip` and `tiling_algorithm`, as a .twm file has them."""

    def isas_to_save(self, asked: object, held: Sequence[Platform]) -> list[str]:
        """The instruction sets that a .twm file gets code for. `held` are the builds of the file that was loaded."""

    def builds_to_save(
        self, request: Request, isa: str, stack: ExitStack
    ) -> Iterator[tuple[Platform, Any, Mapping[str, BinaryIO]]]:
        """Each one's facts and files, which stay open with the stack. The plainest comes first."""

    def load(self, request: Request, held: Mapping[Platform, Stored]) -> Executable | Deferral | str:
        """The best of a .twm file's builds of this variant, or the reason why none suits."""


def backend_for(options: Options) -> Backend:
    """Imports only that one."""
    if isinstance(options.target, str) and options.target == "cpu":
        from .cpu.backend import CpuBackend

        return CpuBackend(options)
    if isinstance(options.target, str) and options.target.startswith("cuda"):
        from .gpu.backend import GpuBackend

        return GpuBackend(options)
    from .ascend.backend import AscendBackend

    return AscendBackend(options)
