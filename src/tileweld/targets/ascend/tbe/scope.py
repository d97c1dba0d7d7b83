"""A scope: the ops of one kernel, in Huawei's terms, and the reasons for which a scope gets no document."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ....errors import TileweldError
from ....ir.dtypes import DType
from ....ir.graph import Shape
from ....ir.ops import Array
from ....ir.order import needs_first
from .registry import REGISTRY

DATA = "Data"


class FusionError(TileweldError):
    """A scope that TBE does not take."""

    def __str__(self) -> str:
        return f"Fusion Error: {self.args[0]}"


@dataclass(frozen=True, eq=False)
class Description:
    """Of a tensor."""

    dtype: DType
    shape: Shape  # logical
    format: str | None = None  # None for the default
    storage: Shape | None = None  # None where it is the logical shape
    value: Array | None = None  # only of a constant that a kernel needs at compile time


@dataclass(frozen=True, eq=False)
class Op:
    """A node of the graph around a scope, and its one result. One of type `DATA` is an input or a constant."""

    name: str
    type: str
    inputs: tuple[Op, ...]
    description: Description
    attributes: Mapping[str, object] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return self.description.shape


def data(name: str, description: Description) -> Op:
    return Op(name, DATA, (), description)


@dataclass(frozen=True)
class Scope:
    members: tuple[Op, ...]  # producers first
    exports: tuple[Op, ...] = ()  # a member once for each of its users outside

    @cached_property
    def reused(self) -> set[Op]:
        """Those with several users. The document never marks the last member so."""
        users = Counter([*(x for member in self.members for x in member.inputs), *self.exports])
        return {member for member in self.members[:-1] if users[member] > 1}

    @property
    def has_convolution(self) -> bool:
        return any(member.type == "Conv2D" for member in self.members)


def check(scope: Scope) -> None:
    """Raises a `FusionError` for a scope that gets no document."""
    if not (inside := set(scope.members)):
        raise FusionError("the scope is empty. Give it an op.")
    outside = [x for member in scope.members for x in member.inputs if x not in inside]
    if between := sorted(x.name for x in needs_first(outside, lambda x: x.inputs) if x in inside):
        raise FusionError(f"fusing would make a cycle: an input depends on {between[0]!r}. Split the scope.")
    for member in scope.members:
        if member.type not in REGISTRY:
            raise FusionError(f"{member.name!r} is a {member.type}, which is no operator. Leave it out of the scope.")
        if member.type == "Add" and inside.issuperset(member.inputs) and scope.has_convolution:
            raise FusionError(f"beside a convolution, {member.name!r} needs an input from outside. Split the scope.")
