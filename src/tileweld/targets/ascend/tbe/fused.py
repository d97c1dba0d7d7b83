"""The scope of a fused kernel: the graph's nodes between what it reads and what it writes, as Huawei's ops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ....errors import CompilerBug
from ....frontends.tbe.vocabulary import ON_NUMBERS, ON_TRUTHS, REDUCTIONS
from ....ir import ops
from ....ir.conversions import TransData
from ....ir.dtypes import DType
from ....ir.graph import (
    Concat,
    Constant,
    Copy,
    Gather,
    Input,
    Iota,
    MatMul,
    Node,
    Pointwise,
    Reduce,
    Result,
    Update,
    View,
    axes_of,
)
from ....ir.order import needs_first
from ....ir.values import Buffer
from ..formats.numbers import DataType
from .emitter import Emitter
from .scope import Description, Op, Scope
from .views import gather_nd, view

_ON_NUMBERS = {op: name for name, op in ON_NUMBERS.items()} | {ops.EXP_NONPOSITIVE: "Exp"}
_ON_TRUTHS = {op: name for name, op in ON_TRUTHS.items()}
_REDUCTIONS = {reduction: name for name, reduction in REDUCTIONS.items()}
_NUMBERED = frozenset({DType.F32, DType.F16, DType.I8, DType.I32, DType.U8, DType.U64, DType.BOOL})


def fused_scope(
    reads: Sequence[Buffer], writes: Sequence[Buffer], nodes: Mapping[Buffer, Node], names: Mapping[Buffer, str]
) -> Scope:
    """Its inputs and outputs have the shapes and types of the nodes that the buffers hold."""
    # The graph may lead to a stored tensor that the kernel does not read, since its result does not depend on it.
    given: dict[Node, str] = {x: names[held] for held, x in nodes.items() if isinstance(x, Input | Result | Constant)}
    given |= {nodes[buffer]: names[buffer] for buffer in reads if buffer in nodes}  # packed weights hold no node
    needed = needs_first([nodes[buffer] for buffer in writes], lambda x: () if x in given or 0 in x.shape else x.inputs)
    out = Emitter()
    ports = {x: out.input(given[x], Description(x.dtype, x.shape or (1,))) for x in needed if x in given}
    for node in needed:
        if node not in given:
            ports[node] = _translate(out, node, [ports[x] for x in node.inputs if x in ports])
    whole = [out.broadcast(ports[nodes[buffer]], nodes[buffer].shape) for buffer in writes]
    return _finish(out, dict(zip((names[buffer] for buffer in writes), whole, strict=True)))


def _finish(out: Emitter, results: Mapping[str, Op]) -> Scope:
    """Leaves out the ops that no result needs, and gives each result its name.

    The document shows only whether a tensor has several users. So where it has that many inside, a copy goes outside.
    """

    def live(roots: Iterable[Op]) -> list[Op]:
        needed = set(needs_first(roots, lambda member: member.inputs))
        return [member for member in out.members if member in needed]

    members = live(results.values())
    users = Counter(x for member in members for x in member.inputs)
    names: dict[Op, str] = {}
    for name, op in results.items():
        is_own = op in members and users[op] < 2 and list(results.values()).count(op) == 1
        names[op if is_own else out.pointwise("Identity", op)] = name
    renamed: dict[Op, Op] = {}
    for member in live(names):
        inputs = tuple(renamed.get(x, x) for x in member.inputs)
        renamed[member] = replace(member, name=names.get(member, member.name), inputs=inputs)
    return Scope(tuple(renamed.values()), tuple(map(renamed.__getitem__, names)))


def _translate(out: Emitter, node: Node, inputs: Sequence[Op]) -> Op:
    """The inputs, and the result, need only broadcast to their nodes' shapes."""

    def whole() -> list[Op]:
        return [out.broadcast(port, x.shape) for port, x in zip(inputs, node.inputs, strict=True)]

    if 0 in node.shape:
        return out.broadcast(out.constant(np.zeros((), node.dtype.numpy)), node.shape)
    match node:
        case Constant():
            return out.constant(node.value)
        case Copy() | Update():
            return inputs[0]
        case Iota():
            return _cast(out, out.evaluate(node.value, axes_of(node.shape)), node.dtype)
        case Pointwise():
            return _pointwise(out, node, inputs)
        case TransData():
            return view(out, node.as_view(), inputs[0])
        case View():
            return view(out, node, inputs[0])
        case Gather():
            return _gather(out, node, out.broadcast(inputs[0], node.inputs[0].shape), inputs[1:])
        case Concat():
            return out.move("Concat", whole(), node.shape, axis=node.axis)
        case Reduce():
            return out.move(_REDUCTIONS[node.reduction], whole(), node.shape, axis=list(node.axes), keep_dims=True)
        case MatMul():
            operands = [_cast(out, port, node.dtype) for port in whole()]
            return out.move("MatMul" if node.rank == 2 else "BatchMatMul", operands, node.shape)
    raise CompilerBug(f"a fused kernel computes {node!r}, which has no TBE op")


def _cast(out: Emitter, x: Op, dtype: DType) -> Op:
    if x.description.dtype is dtype:
        return x
    return out.pointwise("Cast", x, dtype=dtype, dst_type=DataType.of(dtype).value if dtype in _NUMBERED else -1)


def _pointwise(out: Emitter, node: Pointwise, inputs: Sequence[Op]) -> Op:
    op, last = node.op, inputs[-1]
    if op is ops.CAST:
        return _cast(out, last, node.dtype)
    if op is ops.SELECT:
        return out.pointwise("Select" if len({port.shape for port in inputs}) == 1 else "SelectV2", *inputs)
    if op is ops.MUL and inputs[0] == last:
        return out.pointwise("Square", last)
    if op is ops.MAX and last.shape == (1,) and last.description.value == 0:
        return out.pointwise("ReLU", inputs[0])
    if op is ops.DIV and node.dtype.is_integer:
        return out.pointwise("TruncateDiv", *inputs)
    kind = _ON_TRUTHS[op] if last.description.dtype is DType.BOOL and op in _ON_TRUTHS else _ON_NUMBERS[op]
    return out.pointwise(kind, *inputs, dtype=node.dtype)


def _gather(out: Emitter, node: Gather, x: Op, selectors: Sequence[Op]) -> Op:
    shape, index, axis = node.shape or (1,), axes_of(node.shape), node.index.index(None)
    before, after = node.index[:axis], node.index[axis + 1 :]
    end = node.rank - len(after)
    if axis <= end and (before, after) == (index[:axis], index[end:]) and x.shape[:axis] == shape[:axis]:
        (selector,) = selectors
        sizes = (1,) * (node.rank - len(selector.shape)) + selector.shape
        if set(sizes[:axis] + sizes[end:]) <= {1} and x.shape[axis + 1 :] == node.shape[end:]:
            middle = node.shape[axis:end] or (1,)
            indices = out.broadcast(out.reshape(selector, sizes[axis:end]), middle)
            taken = out.move(
                "Gather", [x, indices, out.sizes([axis])], (*x.shape[:axis], *middle, *x.shape[axis + 1 :])
            )
            return out.reshape(taken, shape)
        if end == axis + 1:
            return out.move("GatherElements", [x, out.broadcast(selector, shape)], shape, dim=axis)
    rest = iter(selectors)
    return gather_nd(out, x, shape, [next(rest) if i is None else out.evaluate(i, index) for i in node.index])
