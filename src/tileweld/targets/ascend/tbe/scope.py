"""A scope: the ops of one kernel, in Huawei's terms, and the reasons for which a scope gets no document."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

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
class Operator:
    """A node of the graph around a scope. One of type `DATA` is no operator, but an input or a constant."""

    name: str
    type: str
    inputs: tuple[Port, ...]
    outputs: tuple[Description, ...]
    attributes: Mapping[str, object] = field(default_factory=dict)
    dyn_input_sizes: tuple[int, ...] | None = None
    after: tuple[Operator, ...] = ()  # inputs that only order side effects


class Port(NamedTuple):
    """An output of a node."""

    producer: Operator
    number: int = 0

    @property
    def description(self) -> Description:
        return self.producer.outputs[self.number]

    @property
    def shape(self) -> Shape:
        return self.description.shape


def data(name: str, description: Description) -> Port:
    return Port(Operator(name, DATA, (), (description,)))


@dataclass(frozen=True)
class Scope:
    members: tuple[Operator, ...]  # producers first
    inputs: tuple[Port, ...]  # what the members read from outside, once for each use
    output_used_num: Mapping[Operator, tuple[int, ...]]  # the users of each output, of every member but the last

    @staticmethod
    def of(*members: Operator, exports: tuple[Port, ...] = ()) -> Scope:
        """`exports` has an output once for each of its users outside."""
        reads = [port for member in members for port in member.inputs]
        users, inside = Counter([*reads, *exports]), set(members)
        used = {m: tuple(users[Port(m, number)] for number in range(len(m.outputs))) for m in members[:-1]}
        return Scope(members, tuple(port for port in reads if port.producer not in inside), used)

    @property
    def has_convolution(self) -> bool:
        return any(member.type in ("Conv2D", "Conv2DBackpropInput") for member in self.members)


def check(scope: Scope) -> None:
    """Raises a `FusionError` for a scope that gets no document."""
    inside = set(scope.members)
    if not inside:
        raise FusionError("the scope is empty. Give it an op.")
    _check_for_cycles(inside)
    for member in scope.members:
        if member.type not in REGISTRY:
            raise FusionError(f"{member.name!r} is a {member.type}, which is no operator. Leave it out of the scope.")
        _check_counts(member, scope.output_used_num.get(member))
        fed = any(port.producer not in inside for port in member.inputs)
        if scope.has_convolution and member.type in ("Add", "AddN", "ReluGradV2") and not fed:
            raise FusionError(f"beside a convolution, {member.name!r} needs an input from outside. Split the scope.")
    slots = sum(port.producer not in inside for member in scope.members for port in member.inputs)
    if slots != len(scope.inputs):
        raise FusionError(f"the scope lists {len(scope.inputs)} inputs, but reads {slots}. List one for each use.")


def _check_counts(member: Operator, used: tuple[int, ...] | None) -> None:
    sizes, count = member.dyn_input_sizes, len(member.inputs)
    if sizes is None and REGISTRY[member.type].variadic:
        raise FusionError(f"{member.name!r} has a variadic input, and no dyn_input_sizes. Set it to [{count}].")
    if sizes is not None and sizes != (count,):
        raise FusionError(
            f"{member.name!r} has {count} inputs, but dyn_input_sizes {list(sizes)}. Set it to [{count}]."
        )
    if used is not None and len(used) != len(member.outputs):
        outputs = len(member.outputs)
        raise FusionError(f"{member.name!r} has {outputs} outputs, but output_used_num {list(used)}. Count each one.")


def _check_for_cycles(inside: set[Operator]) -> None:
    def needs(node: Operator) -> list[Operator]:
        return [*(port.producer for port in node.inputs), *node.after]

    outside = [node for member in inside for node in needs(member) if node not in inside]
    if between := sorted(node.name for node in needs_first(outside, needs) if node in inside):
        raise FusionError(
            f"fusing would make a cycle: an input of the scope depends on {between[0]!r}. Split the scope."
        )
