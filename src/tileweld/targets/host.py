"""What a host that walks a plan in Python does for any device: guards, measured sizes, branches and loops."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Generic, NamedTuple, NoReturn, Protocol, TypeVar

import numpy as np

from ..errors import TileweldError
from ..ir.graph import Graph, Guard, If, Loop, Measure, Node, Shape
from ..ir.ops import Array
from ..ir.plan import Plan
from ..ir.program import Fault
from ..ir.signature import fault_of, range_guards
from ..ir.sizes import Size, Symbol
from ..system.entries import Stored
from .backend import Platform, Request
from .expressions import Values, evaluator, value, values_of


class _Shaped(Protocol):
    @property
    def shape(self) -> Sequence[int]: ...

    def item(self) -> Any: ...


_Tensor = TypeVar("_Tensor", bound=_Shaped)


class Failure(NamedTuple):
    """A check that the inputs fail, with the numbers for its message."""

    fault: Fault
    left: int
    right: int


class Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class PlannedAtLoad:
    """The part of a backend whose .twm files hold no code."""

    name: str

    def isas_to_save(self, asked: object, held: Sequence[Platform]) -> list[str]:
        """None: it is planned again at each load."""
        if asked is not None:
            raise TileweldError(f"isa chooses a CPU's instructions, and the target is {self.name}; leave it out")
        return []

    def builds_to_save(self, request: Request, isa: str, stack: ExitStack) -> Iterator[NoReturn]:
        return iter(())

    def load(self, request: Request, held: Mapping[Platform, Stored]) -> str:
        return "its code is for a CPU"


class Host(ABC, Generic[_Tensor]):
    """Serves one call of the main graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @abstractmethod
    def run(self, plan: Plan, arrays: Sequence[_Tensor], sizes: Values) -> list[_Tensor]:
        """`sizes` gains the symbols that the plan binds."""

    @abstractmethod
    def from_numpy(self, array: Array) -> _Tensor: ...

    @abstractmethod
    def stack(self, pieces: list[_Tensor]) -> _Tensor: ...

    def sizes_of(self, arrays: Sequence[_Tensor]) -> Values:
        """Of the main graph's inputs."""
        sizes: Values = {}
        for parameter, array in zip(self.graph.parameters, arrays, strict=True):
            if parameter.dims:  # else it is a scalar, or its caller vouches for its shape
                _bind(parameter.dims, array.shape, parameter.dims, sizes)
        self.check(range_guards(self.graph), sizes)
        return sizes

    def check(self, guards: Iterable[Guard], sizes: Values) -> None:
        for guard in guards:
            left, right = evaluator(guard.left, guard.right)(sizes)
            if left != right if guard.relation == "==" else left > right:
                raise Failed(Failure(fault_of(guard, self.graph), left, right))

    def control(self, node: Node, plan: Plan, operands: list[_Tensor], sizes: Values) -> list[_Tensor]:
        """The results of an `If`, a `Loop` or a `Measure` in the plan."""
        if isinstance(node, Measure):
            sizes[node.binds[0].key] = int(operands[0].item())
            return []
        if isinstance(node, If):
            split = 1 + len(node.then.parameters)
            graph, own = (node.then, operands[1:split]) if operands[0].item() else (node.otherwise, operands[split:])
            results = self.run(plan.children[graph], own, dict(sizes))
        else:
            assert isinstance(node, Loop)
            results = self._loop(node, plan.children[node.body], operands, sizes)
        for (_, shape), array in zip(node.results, results, strict=True):
            _bind(shape, array.shape, node.binds, sizes)
        return results

    def _loop(self, node: Loop, body: Plan, operands: list[_Tensor], sizes: Values) -> list[_Tensor]:
        condition, carried, others = operands[0], operands[1 : 1 + node.carried], operands[1 + node.carried :]
        stacks: list[list[_Tensor]] = [[] for _ in node.results[node.carried :]]
        for iteration in itertools.count() if node.count is None else range(value(node.count, sizes)):
            if not condition.item():
                break
            own, number = dict(sizes), self.from_numpy(np.array(iteration, np.int64))
            for parameter, array in zip(body.graph.parameters[1:], carried, strict=False):
                _bind(parameter.dims, array.shape, node.varying, own)
            condition, *results = self.run(body, [number, *carried, *others], own)
            carried = results[: node.carried]
            for stack, piece in zip(stacks, results[node.carried :], strict=True):
                if stack and piece.shape != stack[0].shape:
                    raise TileweldError(
                        f"{node.origin or 'a Loop'}: its iterations give slices of the shapes {[*stack[0].shape]} "
                        f"and {[*piece.shape]}, which cannot be stacked. Check the model's inputs."
                    )
                stack.append(piece)
        # What the carried tensors bind keeps its size, even if the body never ran.
        empty = sizes | values_of((symbol, 0) for symbol in node.binds)
        for (_, shape), array in zip(node.results, carried, strict=False):
            _bind(shape, array.shape, node.binds, empty)
        return carried + [
            self.stack(stack) if stack else self.from_numpy(np.zeros((0, *evaluator(*shape[1:])(empty)), dtype.numpy))
            for stack, (dtype, shape) in zip(stacks, node.results[node.carried :], strict=True)
        ]


def _bind(shape: Shape, actual: Sequence[int], free: Sequence[Size], sizes: Values) -> None:
    sizes |= values_of((x, n) for x, n in zip(shape, actual, strict=True) if isinstance(x, Symbol) and x in free)
