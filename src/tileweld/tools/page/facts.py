"""The page's data. It reaches the scripts as JSON, field for field; what refers to a list holds a position."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir.trace import Span
from ...targets.report import Spent, Tiling


@dataclass(frozen=True)
class Tensor:
    """A buffer. A size that is not known, since it depends on data that never came, stays a text."""

    buffer: str
    name: str  # the model's, if this is one of the model's own tensors
    near: str  # or else that of the tensor that it leads to, or those of the weights that it is made from
    maker: str  # the source op that it comes from
    role: str
    dtype: str
    shape: tuple[int | str, ...]  # as it is stored
    layout: str
    bytes: int | None


class SourceOp(NamedTuple):
    op: str
    name: str
    tensors: tuple[str, ...]  # the model's names for its results, stored or not


@dataclass
class StepFacts:
    """A kernel, or what the host does between kernels. Its report fills in the fields that have defaults."""

    name: str
    kind: str
    graph: int
    ops: list[SourceOp]
    reads: list[int]
    writes: list[int]
    borders: list[tuple[int, str]]  # an earlier step, and why the two are apart
    children: list[int]  # graphs
    schedule: str = ""
    tilings: list[Tiling] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # on its tiles
    listings: list[tuple[str, int]] = field(default_factory=list)  # a title and a code
    spent: Spent | None = None
    untimed: str = ""  # why it has no `spent`, where others have


class Box(NamedTuple):
    """A step in the drawing, or else an input or an output."""

    x: int
    y: int
    step: int | None
    tensor: int | None


class Wire(NamedTuple):
    source: int
    sink: int
    lane: int | None  # the x at which it passes the rows between its boxes


class Block(NamedTuple):
    tensor: int | None  # None is a kernel's workspace and scratch
    offset: int
    bytes: int
    first: int  # these two are steps
    last: int


@dataclass(frozen=True)
class ArenaFacts:
    bytes: int
    blocks: list[Block]


@dataclass
class GraphFacts:
    """The model's own, a branch, or a loop's body. Its steps lie together, in the order in which they run."""

    name: str
    first: int
    count: int
    boxes: list[Box]
    wires: list[Wire]
    arenas: list[ArenaFacts] = field(default_factory=list)


@dataclass
class Page:
    title: str
    version: str
    inputs: list[str]
    target: str = ""
    simulated: bool = False  # then times are a model's cycles
    notices: list[str] = field(default_factory=list)
    untimed: str = ""  # why no step has a time
    roof: tuple[float, float] | None = None  # the most work and the most traffic in a unit of time
    steps: list[StepFacts] = field(default_factory=list)
    removed: list[SourceOp] = field(default_factory=list)  # the ops that no step computes
    tensors: list[Tensor] = field(default_factory=list)
    graphs: list[GraphFacts] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)  # each once
    weight_bytes: int = 0
    stages: list[tuple[str, float]] = field(default_factory=list)
    cached: bool = False  # then the stages are those of the compile that filled the cache
    spans: list[Span] = field(default_factory=list)  # thread 0 is the one that asked for the build
