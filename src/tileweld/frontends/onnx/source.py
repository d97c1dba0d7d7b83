"""A loaded model, as plain data. It holds nothing of the protobuf, which its owner may go on to change."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...ir.ops import Array
from ...ir.program import Port, Ports, TensorInfo, carriers

FunctionName: TypeAlias = tuple[str, str, str]  # domain, name, overload


class Reference(NamedTuple):
    """An attribute in a function's body that takes the value of one of the call's."""

    name: str


class Unreadable(NamedTuple):
    """A value of a kind that tileweld has no form for. It is an error only if the model uses it."""

    what: str
    wire: bytes = b""  # a Constant node that gives it, for the fallback


class Coded(NamedTuple):
    """A tensor of a type of at most 8 bits."""

    codes: Array  # a uint8 for each element
    dtype: np.dtype[Any]


class Call(NamedTuple):
    """An ONNX node. An absent input or output has the empty name."""

    op: str
    domain: str  # empty for the standard one
    overload: str
    name: str  # its own, or that of its first output
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, object]  # numbers, texts, lists of those, arrays, bodies, references
    wire: bytes = b""  # the node as it was written, for the fallback

    @property
    def full_name(self) -> str:
        return f"{self.domain}.{self.op}" if self.domain else self.op

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}"


@dataclass(frozen=True)
class Body:
    """A graph, a subgraph or the body of a function."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Array | Coded | Unreadable]
    calls: tuple[Call, ...]  # those that the outputs need, producers first
    captures: tuple[str, ...]  # the names that it reads from the graphs around it


@dataclass(frozen=True)
class Function:
    body: Body
    defaults: Mapping[str, object]  # of its attributes
    opsets: Mapping[str, int]
    wire: bytes


@dataclass(frozen=True)
class OnnxModel:
    ports: Ports  # as declared, which for an output may mislead; an undeclared type is `object`
    defaults: tuple[Port, ...]  # the inputs that have an initializer
    external_files: tuple[Path, ...]
    body: Body
    functions: Mapping[FunctionName, Function]
    opsets: Mapping[str, int]  # by domain
    unranked: frozenset[str]  # the inputs that declare no shape
    declared: Mapping[str, bytes]  # the TypeProto of each value that the main graph declares
    interface: Mapping[str, Any]  # see interface.py
    embed: Callable[[Any], None]  # gives the tensors in a message made from a `wire` their data

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return carriers(self.ports.inputs)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(port.info for port in self.ports.outputs)

    def ports_with(self, given: Collection[str]) -> Ports:
        """With these of the defaults as further inputs."""
        inputs = (*self.ports.inputs, *(port for port in self.defaults if port.info.name in given))
        return Ports(inputs, self.ports.outputs, self.ports.defaults)
