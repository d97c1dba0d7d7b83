"""Walks a model's nodes in order and translates each. Functions are inlined on the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto, TypeProto

from ...errors import Ambiguous, LimitError, TileweldError, UnsupportedError
from ...ir.build.builder import Builder
from ...ir.graph import Graph, Node, Origin
from ...ir.limits import MOST_REBUILDS
from ...ir.ops import Array
from ...ir.program import Form, Ports, carriers
from ..compose.tensor import Tensor
from ..signature import Shapes, declare_inputs
from .decoders import decoder_body
from .expansions import expansion, has_expansion
from .extent import require_addressable, require_all_addressable, require_few_nodes, require_shallow
from .fallback import fall_back, node_of, type_of
from .operation import FIX, Operation
from .ports import input_value
from .shape_tensors import ShapeTensors
from .source import Body, Call, Coded, Function, OnnxModel, Reference, Unreadable
from .support import require_supported
from .translate import TRANSLATORS
from .values import Composite, Value, parts_of, port_of


def to_graph(
    source: OnnxModel,
    *,
    shapes: Shapes | None = None,
    fixed: Mapping[tuple[int, int], int] | None = None,
    values: Mapping[str, Array] | None = None,
    given: Collection[str] = (),
    general: bool = False,
    decisions: Collection[int] = (),
    strict: bool = True,
    named: bool = False,
    logits: str | None = None,
) -> Graph:
    """`shapes` is the user's keyword. `fixed` pins sizes, by input position and axis. `values` pins whole inputs.

    `given` names the inputs that are fed although they have an initializer. `general` and `decisions` are the
    builder's. Unless it is `strict`, an op with no translation becomes a foreign one. `named` fills in the graph's
    field of that name. `logits` names that output of a model that runs under `Decoder`.
    Raises ValuesNeeded if a shape depends on small inputs that are not in `values`.
    """
    require_supported(source, strict)
    builder, ports = Builder(general, decisions), source.ports_with(given)
    infos = carriers(ports.inputs)
    nodes = iter(
        declare_inputs(builder, infos, {} if shapes is None else shapes, fixed or {}, values, source.unranked).values()
    )
    inputs: dict[str, Value | Unreadable | None] = {
        port.info.name: input_value(port, [next(nodes) for _ in range(port.parts)], source.declared.get(port.info.name))
        for port in ports.inputs
    }
    importer = _Importer(source, ShapeTensors(builder, [info.name for info in infos]), strict)
    scope = _Scope(builder, inputs, None, source.opsets, {}, 0)
    results = importer.run(decoder_body(source, logits) if logits else source.body, scope)
    outputs, output_ports = [], []
    for declared, value in zip(ports.outputs, results, strict=True):
        assert value is not None
        port, name = port_of(declared.info.name, value), declared.info.name
        if np.dtype(object) not in (declared.info.dtype, port.info.dtype) and declared.info.dtype != port.info.dtype:
            raise TileweldError(
                f"The output {name!r} is declared {declared.info.dtype}, but is {port.info.dtype}. {FIX}"
            )
        outputs += [(name, part) for part in parts_of(value)]
        output_ports.append(replace(port, info=replace(port.info, shape=declared.info.shape)))
    graph = builder.finish(outputs)
    require_all_addressable(graph)
    tensors = tuple((name, x) for name, x in scope.values.items() if name and isinstance(x, Node)) if named else ()
    ops = tuple(importer.ops) if named else ()
    return replace(graph, ports=Ports(ports.inputs, tuple(output_ports), ports.defaults), named=tensors, source_ops=ops)


@dataclass(frozen=True)
class _Scope:
    builder: Builder
    values: dict[str, Value | Unreadable | None]  # None is an input that a function's caller left out
    outer: _Scope | None  # of a subgraph
    opsets: Mapping[str, int]
    attributes: Mapping[str, object]  # of the call, in a function
    depth: int
    builds: int = 1  # of this body so far, times those of the bodies around it


class _Importer:
    def __init__(self, source: OnnxModel, shape_tensors: ShapeTensors, strict: bool) -> None:
        self._source, self._strict = source, strict
        self._shape_tensors = {shape_tensors.builder: shape_tensors}
        self._position = 0
        self.ops: list[tuple[Origin, tuple[str, ...]]] = []  # of the main graph

    def run(self, body: Body, scope: _Scope) -> list[Value | None]:
        b = scope.builder
        require_shallow(scope.depth, b.origin)
        for name, value in body.constants.items():
            if name not in scope.values:
                scope.values[name] = value if isinstance(value, Unreadable) else constant(b, value)
        for call in body.calls:
            origin = b.origin = Origin(self._position, call.op, call.name)
            self._position += 1
            if not scope.depth:
                self.ops.append((origin, tuple(filter(None, call.outputs))))
            require_few_nodes(self._position)
            results = self._call(call, scope)
            b.origin = origin
            scope.values.update(zip(call.outputs, results, strict=False))
        return [self._value(name, scope) for name in body.outputs]

    def _value(self, name: str, scope: _Scope) -> Value | None:
        owner = scope
        while name not in owner.values and owner.outer:
            owner = owner.outer
        found = owner.values.get(name) if name else None
        if isinstance(found, Unreadable):
            reason = f"{name!r} is {found.what}, which tileweld does not support yet."
            if self._strict or not found.wire:
                raise UnsupportedError(reason)
            node = NodeProto.FromString(found.wire)
            owner.builder.origin = owner.builder.origin or Origin(self._position, "Constant", name)
            (found,) = fall_back(owner.builder, self._source, node, {}, {"": 21}, reason)
            owner.values[name] = found
        return found and _captured(found, owner.builder, scope.builder)

    def _call(self, call: Call, scope: _Scope) -> Sequence[Value | None]:
        b, operands = scope.builder, [self._value(name, scope) for name in call.inputs]
        origin = b.origin
        attributes = {
            name: scope.attributes[value.name] if isinstance(value, Reference) else value
            for name, value in call.attributes.items()
            if not isinstance(value, Reference) or value.name in scope.attributes
        }
        if function := self._source.functions.get((call.domain, call.op, call.overload)):
            return self._inline(function, operands, attributes, scope)
        try:
            results = self._translate(call, operands, attributes, scope)
            if any(call.outputs[len(results) :]):
                raise UnsupportedError(f"{origin}: tileweld does not support more than {len(results)} of its outputs.")
            return results
        except UnsupportedError as error:
            if self._strict or not call.wire or isinstance(error, LimitError | Ambiguous):
                raise
            b.origin = origin
            captured = (name for value in attributes.values() if isinstance(value, Body) for name in value.captures)
            read = {name: value for name in (*call.inputs, *captured) if (value := self._value(name, scope))}
            node = node_of(call, attributes)
            node.input[:] = [name if name in read else "" for name in node.input]
            return fall_back(b, self._source, node, read, scope.opsets, str(error))

    def _translate(
        self, call: Call, operands: list[Value | None], attributes: Mapping[str, object], scope: _Scope
    ) -> Sequence[Value | None]:
        b, opset = scope.builder, scope.opsets.get(call.domain, 1)
        if (translator := TRANSLATORS.get(call.full_name)) is None:
            types = [type_of(b, x, {}) if x else TypeProto() for x in operands]
            if has_expansion(call.domain, call.op, opset) and (
                function := expansion(node_of(call, attributes), types, opset)
            ):
                return self._inline(function, operands, attributes, scope, b.origin)
            raise UnsupportedError(f"{b.origin}: tileweld has no kernel for it.")

        builds: Counter[int] = Counter()

        def run(body: Body, builder: Builder, inputs: Sequence[Value]) -> list[Value]:
            if len(inputs) != len(body.inputs):
                builder.fail(f"its graph has {len(body.inputs)} inputs, but needs {len(inputs)}. {FIX}")
            names: dict[str, Value | Unreadable | None] = dict(zip(body.inputs, inputs, strict=True))
            origin = builder.origin
            builds[id(body)] += 1
            if (count := scope.builds * builds[id(body)]) > MOST_REBUILDS:
                raise LimitError(
                    f"{call}: its body has to be built over {MOST_REBUILDS} times, which is tileweld's limit. "
                    "Nest fewer loops that change the sizes of the tensors that they carry."
                )
            inner = replace(scope, builder=builder, values=names, outer=scope, depth=scope.depth + 1, builds=count)
            results = self.run(body, inner)
            builder.origin = origin
            return [x or builder.fail(f"its graph returns an input that a caller left out. {FIX}") for x in results]

        tensors = self._tensors_of(b)
        op = Operation(tensors, opset, operands, attributes, call.outputs, run)
        try:
            made = translator(op)
        except UnsupportedError:
            op.ask_for_values()
            raise
        op.finish()
        results = [x.node if isinstance(x, Tensor) else x for x in (made if isinstance(made, Sequence) else [made])]
        for node in (part for x in results if x for part in parts_of(x)):
            require_addressable(node.shape, call)
        return [x if x is None or isinstance(x, Composite) else tensors.simplified(x) for x in results]

    def _tensors_of(self, b: Builder) -> ShapeTensors:
        if b not in self._shape_tensors:
            assert b.parent
            self._shape_tensors[b] = self._tensors_of(b.parent).child(b)
        return self._shape_tensors[b]

    def _inline(
        self,
        function: Function,
        operands: list[Value | None],
        attributes: Mapping[str, object],
        scope: _Scope,
        origin: Origin | None = None,
    ) -> list[Value | None]:
        """With an origin, the function is the standard's own, whose nodes users have never seen."""
        b, body = scope.builder, function.body
        if len(operands) > len(body.inputs):
            b.fail(f"it has {len(operands)} inputs, but the function takes {len(body.inputs)}. {FIX}")
        if any(isinstance(value, Body) and value.captures for value in attributes.values()):
            raise UnsupportedError(f"{b.origin}: tileweld does not support passing a graph to a function.")
        if origin:
            body = replace(body, calls=tuple(call._replace(name=f"{origin.name}/{call.name}") for call in body.calls))
        values: dict[str, Value | Unreadable | None] = dict(zip(body.inputs, operands, strict=False))
        opsets, defaults = {**scope.opsets, **function.opsets}, {**function.defaults, **attributes}
        results = self.run(body, _Scope(b, values, None, opsets, defaults, scope.depth + 1, scope.builds))
        if None in results and not origin:
            b.fail(f"a function returns an input that its caller left out. {FIX}")
        return results


def constant(b: Builder, value: Array | Coded) -> Value:
    if isinstance(value, Coded):
        return Composite(Form.CODED, (b.constant(value.codes),), value.dtype)
    return b.constant(value)


def _captured(value: Value, owner: Builder, user: Builder) -> Value:
    if user is owner:
        return value
    assert user.parent
    outer = _captured(value, owner, user.parent)
    return (
        outer.with_parts(tuple(map(user.capture, outer.parts))) if isinstance(outer, Composite) else user.capture(outer)
    )
