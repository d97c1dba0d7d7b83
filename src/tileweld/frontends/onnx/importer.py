"""Walks a model's nodes in order and translates each. Functions and decided branches are inlined on the way."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import TileweldError, UnsupportedError
from ...ir.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Graph, Node, Origin
from ...ir.ops import Array
from ...ir.sizes import Expr
from ..compose.tensor import Tensor
from ..signature import MOST_AXES, Shapes, declare_inputs
from .operation import FIX, Operation
from .shape_tensors import ShapeTensors
from .source import Body, Call, Function, Reference, Source, Unreadable
from .support import require_supported
from .translate import TRANSLATORS

_MOST_NESTING = 64
_MOST_NODES = 1_000_000  # after inlining: a few nested functions can stand for any number


def to_graph(
    source: Source,
    *,
    shapes: Shapes | None = None,
    fixed: Mapping[tuple[int, int], int] | None = None,
    values: Mapping[str, Array] | None = None,
) -> Graph:
    """`shapes` is the user's keyword. `fixed` pins sizes, by input position and axis. `values` pins whole inputs.

    A value may also replace the initializer of an input, which is not in the signature.
    Raises ValuesNeeded if a shape depends on small inputs that are not in `values`.
    """
    require_supported(source)
    builder, values = Builder(), values or {}
    shapes = {} if shapes is None else shapes
    inputs = declare_inputs(builder, source.inputs, shapes, fixed or {}, values, source.unranked)
    body = replace(source.body, constants={**source.body.constants, **_overrides(source.body, values)})
    results = _Importer(source, builder).run(body, _Scope(dict(inputs), source.opset or 0, {}, 0))
    outputs = []
    for info, node in zip(source.outputs, results, strict=True):
        assert node is not None
        if info.dtype not in (np.dtype(object), node.dtype.numpy):
            raise TileweldError(f"The output {info.name!r} is declared {info.dtype}, but is {node.dtype.numpy}. {FIX}")
        outputs.append((info.name, node))
    return builder.finish(outputs)


def _overrides(body: Body, values: Mapping[str, Array]) -> dict[str, Array]:
    return {
        name: np.array(values[name], default.dtype)
        for name in body.inputs
        if name in values and isinstance(default := body.constants.get(name), np.ndarray)
    }


@dataclass(frozen=True)
class _Scope:
    tensors: MutableMapping[str, Node | Unreadable | None]  # None is an input that a function's caller left out
    opset: int
    attributes: Mapping[str, object]  # of the call, in a function
    depth: int


class _Importer:
    def __init__(self, source: Source, builder: Builder) -> None:
        self._functions, self._builder = source.functions, builder
        self._input_names = [info.name for info in source.inputs]
        self._shape_tensors = ShapeTensors(builder)
        self._position = 0

    def run(self, body: Body, scope: _Scope) -> list[Node | None]:
        if scope.depth > _MOST_NESTING:
            self._builder.fail(f"functions and subgraphs nest over {_MOST_NESTING} deep. Does a function call itself?")
        for name, value in body.constants.items():
            scope.tensors[name] = value if isinstance(value, Unreadable) else self._builder.constant(value)
        for call in body.calls:
            origin = self._builder.origin = Origin(self._position, call.op, call.name)
            self._position += 1
            if self._position > _MOST_NODES:
                raise UnsupportedError(f"The model has over {_MOST_NODES} nodes once its functions are inlined.")
            results = self._call(call, scope)
            self._builder.origin = origin
            if any(call.outputs[len(results) :]):
                raise UnsupportedError(f"{origin}: tileweld does not support more than {len(results)} of its outputs.")
            scope.tensors.update(zip(call.outputs, results, strict=False))
        return [self._tensor(name, scope) for name in body.outputs]

    def _tensor(self, name: str, scope: _Scope) -> Node | None:
        found = scope.tensors.get(name) if name else None
        if isinstance(found, Unreadable):
            raise UnsupportedError(f"{name!r} is {found.what}, which tileweld does not support yet.")
        return found

    def _call(self, call: Call, scope: _Scope) -> Sequence[Node | None]:
        operands = [self._tensor(name, scope) for name in call.inputs]
        attributes = {
            name: scope.attributes[value.name] if isinstance(value, Reference) else value
            for name, value in call.attributes.items()
            if not isinstance(value, Reference) or value.name in scope.attributes
        }
        if function := self._functions.get((call.domain, call.op, call.overload)):
            return self._inline(function, operands, attributes, scope)
        builder = self._builder
        op = Operation(builder, self._shape_tensors, self._input_names, scope.opset, operands, attributes, call.outputs)
        if call.op == "If":
            return self._branch(op, scope)
        results = TRANSLATORS[call.op](op)
        op.finish()
        nodes = [results.node] if isinstance(results, Tensor) else [result.node for result in results]
        if any(node.rank > MOST_AXES for node in nodes):
            op.unsupported(f"tensors of over {MOST_AXES} axes")
        return [self._shape_tensors.simplified(node) for node in nodes]

    def _inline(
        self, function: Function, operands: list[Node | None], attributes: Mapping[str, object], scope: _Scope
    ) -> list[Node | None]:
        names = function.body.inputs
        if len(operands) > len(names):
            self._builder.fail(f"it has {len(operands)} inputs, but the function takes {len(names)}. {FIX}")
        if any(isinstance(value, Body) and value.captures for value in attributes.values()):
            raise UnsupportedError(f"{self._builder.origin}: tileweld does not support passing a graph to a function.")
        tensors: dict[str, Node | Unreadable | None] = dict(zip(names, operands, strict=False))
        inner = _Scope(tensors, function.opset or scope.opset, {**function.defaults, **attributes}, scope.depth + 1)
        results = self.run(function.body, inner)
        if None in results:
            self._builder.fail(f"a function returns an input that its caller left out. {FIX}")
        return results

    def _branch(self, op: Operation, scope: _Scope) -> list[Node | None]:
        condition, branches = op.input(0, [DType.BOOL]), (op.body("else_branch"), op.body("then_branch"))
        op.finish()
        known = self._shape_tensors.elements(condition.squeeze(range(condition.rank)).node)
        if known is None or isinstance(known[0], Expr):
            op.unsupported("a condition that is known only at run time")
        branch = branches[bool(known[0])]
        if branch.inputs or len(branch.outputs) != len(op.outputs):
            op.fail(f"a branch must have no inputs and {len(op.outputs)} outputs")
        return self.run(branch, replace(scope, tensors=ChainMap({}, scope.tensors), depth=scope.depth + 1))
