"""The nodes of a graph under construction. Each has slots, so that a misspelt field is an error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..frontends.ascir.operators import OPERATORS
from ..frontends.text import BadText
from .sizes import Axis, SizeExpr


class Container:
    """A graph, as its nodes see it."""

    def __init__(self) -> None:
        self._nodes: list[Operator] = []


@dataclass(eq=False, slots=True)
class Output:
    """One result of a node, and its view. What is left unset is inferred when the graph is written."""

    node: Operator = field(repr=False)
    index: int
    dtype: int | None = None
    axis: Sequence[Axis] | None = None
    size: Sequence[SizeExpr | int] | None = None
    strides: Sequence[SizeExpr | int] | None = None


class Outputs:
    """The `y` of an op with several. It has as many as were asked for."""

    def __init__(self, node: Operator) -> None:
        self._node = node

    def __len__(self) -> int:
        return len(self._node._outputs)

    def __iter__(self) -> Any:
        return iter(self._node._outputs)

    def __getitem__(self, index: int) -> Output:
        outputs = self._node._outputs
        outputs += [Output(self._node, position) for position in range(len(outputs), index + 1)]
        return outputs[index]


@dataclass(slots=True)
class Sched:
    axis: Sequence[Axis] = ()
    exec_order: int | None = None


class IrAttr:
    """The attributes of one type of op."""

    def __init__(self, op: str) -> None:
        self.__dict__["_op"] = op

    def __setattr__(self, name: str, value: object) -> None:
        known = OPERATORS[self._op].attributes if self._op in OPERATORS else {}
        if name not in known:
            raise BadText(f"{self._op} has no attribute {name!r}. It has {', '.join(known) or 'none'}.")
        self.__dict__[name] = value

    _op: str


@dataclass(frozen=True, slots=True)
class Attr:
    sched: Sched
    ir_attr: IrAttr


class Operator:
    """A node. Without a graph, it joins that of the nodes that it is connected with."""

    __slots__ = ("_graph", "_inputs", "_outputs", "attr", "name")
    type: ClassVar[str]
    _slots: ClassVar[tuple[str, ...]] = ("x",)
    _variadic_input: ClassVar[bool] = False
    _variadic_output: ClassVar[bool] = False

    def __init__(self, name: str, graph: Container | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise BadText(f"The name of a {self.type} node must be a string that is not empty, not {name!r}.")
        if not isinstance(graph, Container | None):
            raise BadText(f"{self.type} {name!r}: its graph must be a HintGraph or a FusedGraph, not {graph!r}.")
        self.name, self.attr = name, Attr(Sched(), IrAttr(self.type))
        self._graph: Container | None = None
        self._inputs: dict[str, tuple[Output, ...]] = {}
        self._outputs = [Output(self, 0)]
        self._join(graph)

    @property
    def y(self) -> Any:
        return Outputs(self) if self._variadic_output else self._outputs[0]

    def __setattr__(self, name: str, value: object) -> None:
        if name in Operator.__slots__ or hasattr(type(self), name):
            super().__setattr__(name, value)
        elif name in self._slots:
            self._connect(name, value)
        else:
            raise BadText(f"{self}: it has no input {name!r}. It has {', '.join(self._slots) or 'none'}.")

    def __getattr__(self, name: str) -> Any:
        if name not in self._slots:
            raise AttributeError(f"{self.type} has no attribute {name!r}")
        found = self._inputs.get(name, ())
        return list(found) if self._variadic_input else next(iter(found), None)

    def __repr__(self) -> str:
        return f"{self.type} {self.name!r}"

    @property
    def _operands(self) -> list[Output]:
        return [x for slot in self._slots for x in self._inputs.get(slot, ())]

    def _connect(self, slot: str, value: object) -> None:
        many = isinstance(value, list | tuple) and (self._variadic_input or self.type in ("Output", "Workspace"))
        given: Sequence[object] = value if many and isinstance(value, list | tuple) else [value]
        sources = [x._outputs[0] if isinstance(x, Operator) else x for x in given]
        outputs = tuple(x for x in sources if isinstance(x, Output))
        if len(outputs) < len(sources):
            raise BadText(f"{self}: its input {slot} takes another node's output, as in `other.y`, not {value!r}.")
        graphs = {node._graph for node in (self, *(x.node for x in outputs))} - {None}
        if len(graphs) > 1:
            raise BadText(f"{self}: its input {slot} belongs to another graph. Connect nodes of one graph.")
        self._inputs[slot] = outputs
        self._join(next(iter(graphs), None))

    def _join(self, graph: Container | None) -> None:
        pending = [self] if graph is not None else []
        while graph is not None and pending:
            node = pending.pop()
            if node._graph is None:
                node._graph = graph
                graph._nodes.append(node)
            pending += [x.node for x in node._operands if x.node._graph is None]


def operator_class(op: str) -> type[Operator]:
    facts = {"type": op, "_slots": OPERATORS[op].inputs, "_variadic_input": op == "Concat"}
    return type(op, (Operator,), facts | {"_variadic_output": op == "Split", "__slots__": ()})
