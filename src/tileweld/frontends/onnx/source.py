"""A loaded model, as plain data. It holds nothing of the protobuf, which its owner may go on to change."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ...ir.ops import Array
from ...ir.program import TensorInfo

FunctionName: TypeAlias = tuple[str, str, str]  # domain, name, overload


class Reference(NamedTuple):
    """An attribute in a function's body that takes the value of one of the call's."""

    name: str


class Unreadable(NamedTuple):
    """A value of a kind that tileweld has no form for. It is an error only if the model uses it."""

    what: str


class Call(NamedTuple):
    """An ONNX node. An absent input or output has the empty name."""

    op: str
    domain: str  # empty for the standard one
    overload: str
    name: str  # its own, or that of its first output
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, object]  # numbers, texts, lists of those, arrays, bodies, references

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}"


@dataclass(frozen=True)
class Body:
    """A graph, a subgraph or the body of a function."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Array | Unreadable]
    calls: tuple[Call, ...]  # those that the outputs need, producers first
    captures: tuple[str, ...]  # the names that it reads from the graphs around it


@dataclass(frozen=True)
class Function:
    body: Body
    defaults: Mapping[str, object]  # of its attributes
    opset: int | None


@dataclass(frozen=True)
class Source:
    inputs: tuple[TensorInfo, ...]  # as declared, without those that have an initializer
    outputs: tuple[TensorInfo, ...]  # as declared, which may mislead; an undeclared type is `object`
    external_files: tuple[Path, ...]
    body: Body
    functions: Mapping[FunctionName, Function]
    opset: int | None  # of the standard domain
    unranked: frozenset[str]  # the inputs that declare no shape
    obstacles: tuple[str, ...]  # the inputs and outputs that are not tensors of a supported type
