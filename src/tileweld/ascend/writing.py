"""Turns the builder's nodes into messages, and fills in what the user left unset."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from ..frontends.ascir.model import by_name, in_order
from ..frontends.ascir.operators import OPERATORS, Kind
from ..frontends.ascir.schema import Message
from ..frontends.text import BadText
from . import dtypes
from .nodes import Operator, Output
from .sizes import Axis, SizeExpr

_NONE, _VARIADIC_INPUT, _VARIADIC_OUTPUT = -1, 2, 1
_FOLLOWERS = (Kind.ELEMENTWISE, Kind.STORE, Kind.TRANSPOSE)  # whose sizes are their operands'


def producers_first(nodes: Sequence[Operator]) -> list[Operator]:
    named = by_name(nodes)
    return [named[name] for name in in_order({node.name: [x.node.name for x in node._operands] for node in nodes})]


def inferred_dtypes(nodes: Sequence[Operator]) -> dict[Output, int]:
    found: dict[Output, int] = {}
    for node in producers_first(nodes):
        operands = node._operands[node.type in ("Select", "Where") :]
        typed = [found[x] for x in sorted(operands, key=lambda x: x.node.type == "Scalar")]
        operator = OPERATORS[node.type]
        default = typed[0] if typed else dtypes.int64 if node.type == "IndexExpr" else dtypes.float32
        if operator.predicate and operator.kind is not Kind.REDUCE:
            default = dtypes.uint8
        for output in node._outputs:
            if output.dtype is None and node.type == "Cast":
                raise BadText(f"{node}: its target is the dtype of its output. Set y.dtype.")
            if not isinstance(output.dtype, int | None) or not 0 <= (output.dtype or 0) < 256:
                raise BadText(f"{node}: its dtype must be one of ascir.dtypes, not {output.dtype!r}.")
            found[output] = default if output.dtype is None else output.dtype
    return found


def add_nodes(graph: Message, nodes: Sequence[Operator], ids: Mapping[Axis, int]) -> None:
    """`ids` has the graph's own axes."""
    types = inferred_dtypes(nodes)
    sizes: dict[Output, dict[int, SizeExpr]] = {}
    # In the order of their making, which numbers the inputs and outputs that have no index.
    messages = {node: graph.asc_node.add() for node in nodes}
    for order, node in enumerate(producers_first(nodes), len(graph.asc_node) - len(nodes)):
        message = messages[node]
        _describe(message, node, order)
        message.attr.sched.axis.extend(_ids(node, node.attr.sched.axis, ids))
        for output in node._outputs:
            view = message.outputs.add().attr
            view.dtype = types[output]
            sizes[output] = _add_view(view, output, ids, [sizes[x] for x in node._operands])
            view.mem.tensor_id = view.que.id = view.que.depth = view.que.buf_num = view.buf.id = _NONE
            view.opt.reuse_id = view.opt.ref_tensor = view.opt.merge_scope = _NONE


def _describe(message: Message, node: Operator, order: int) -> None:
    attr, slots, operator = message.attr, message.ir_def, OPERATORS[node.type]
    attr.name, attr.type, slots.type = node.name, node.type, node.type
    given = node.attr.sched.exec_order
    attr.sched.exec_order, attr.sched.loop_axis = order if given is None else _whole(node, "exec_order", given), _NONE
    attr.api.type, attr.api.compute_type, attr.api.unit = operator.api
    for slot in node._slots:
        sources = node._inputs.get(slot, ())
        slots.input_names.append(slot)
        slots.input_ir_type.append(_VARIADIC_INPUT * (node._variadic_input or len(sources) > 1))
        slots.input_nums.append(max(len(sources), 1))
        for source in sources:
            message.input_src.add(src_node_name=source.node.name, src_out_index=source.index)
        if not sources:
            message.input_src.add()
    slots.output_names.append("y")
    slots.output_ir_type.append(_VARIADIC_OUTPUT * node._variadic_output)
    slots.output_nums.append(len(node._outputs))
    for name, kind in operator.attributes.items():
        if (value := getattr(node.attr.ir_attr, name, None)) is not None:
            setattr(attr.ir_attr_def.attr[name], kind, _attribute(node, name, kind, value))


def _whole(node: Operator, name: str, value: object) -> int:
    if not isinstance(value, numbers.Integral) or abs(int(value)) >= 2**63:
        raise BadText(f"{node}: its {name} must be a whole number, not {value!r}.")
    return int(value)


def _attribute(node: Operator, name: str, kind: str, value: Any) -> int | float | bytes:
    if kind == "f" and not isinstance(value, numbers.Real):
        raise BadText(f"{node}: its {name} must be a number, not {value!r}.")
    if kind in ("i", "f"):
        return _whole(node, name, value) if kind == "i" else float(value)
    return str(SizeExpr(value) if kind == "expression" else value).encode()


def _ids(node: Operator, axes: object, ids: Mapping[Axis, int]) -> list[int]:
    if not isinstance(axes, list | tuple) or not all(isinstance(axis, Axis) and axis in ids for axis in axes):
        raise BadText(f"{node}: its axes must be a list of those that its own graph created, not {axes!r}.")
    return [ids[axis] for axis in axes]


def _sizes(node: Operator, name: str, given: object, count: int) -> list[SizeExpr]:
    if not isinstance(given, list | tuple) or len(given) != count:
        raise BadText(f"{node}: its {name} must be a list with one entry for each of its {count} axes, not {given!r}.")
    return [SizeExpr(size) for size in given]


def _add_view(
    view: Message, output: Output, ids: Mapping[Axis, int], operands: Sequence[Mapping[int, SizeExpr]]
) -> dict[int, SizeExpr]:
    """Returns its repeats by axis. By default it has the node's loops, and is dense."""
    node, kind = output.node, OPERATORS[output.node.type].kind
    viewless = kind is Kind.BUFFER and node.type != "IndexExpr" and output.size is None
    axes = output.axis if output.axis is not None else () if viewless else node.attr.sched.axis
    numbers = _ids(node, axes, ids)
    if output.size is not None:
        repeats = _sizes(node, "size", output.size, len(numbers))
    elif kind is Kind.REDUCE:
        raise BadText(f"{node}: set y.size, with 1 on the axes that it reduces.")
    else:
        seen = [[x[number] for x in operands if number in x and kind in _FOLLOWERS] for number in numbers]
        repeats = [max(own, key=lambda n: n != 1, default=axis.size) for own, axis in zip(seen, axes, strict=True)]
    strides: list[SizeExpr] = []
    step = SizeExpr(1)
    for count in reversed(repeats):
        strides.insert(0, SizeExpr(0) if count == 1 else step)
        step *= count
    if output.strides is not None:
        strides = _sizes(node, "strides", output.strides, len(numbers))
    view.axis_ids.extend(numbers)
    view.repeats.extend(map(str, repeats))
    view.strides.extend(map(str, strides))
    if not numbers and kind in _FOLLOWERS:
        return {axis: size for x in operands for axis, size in x.items()}
    return dict(zip(numbers, repeats, strict=True))
