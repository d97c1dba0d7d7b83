"""Library ops and conversions under GE's names, for `explain` and the exported plan."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....errors import CompilerBug
from ....ir import ops
from ....ir.conversions import BlockedOp, Form, Formatted, is_cast, is_transpose
from ....ir.graph import Conv, Graph, MatMul, Node, Pointwise, Pool, Shape, View, axes_of, flat_index
from ....ir.sizes import Size, maximum, product
from ..chips import Chip
from ..formats import operators
from ..formats.blocked import BlockedFormat
from ..formats.facts import description
from ..formats.numbers import DataType
from ..formats.operators import PERMUTATIONS, Description, Operator, ShapeConstant
from ..formats.support import converts
from .tiles import tiles_of


def describe(node: Formatted, chip: Chip, value: Callable[[Size], int] | None = None) -> Operator:
    """With the sizes of a launch, a matmul or a convolution has its tiles too."""
    partner = next(form.layout for form in (node.result, *node.operands) if isinstance(form.layout, BlockedFormat))
    inputs = tuple(description(form, x.dtype, partner) for form, x in zip(node.operands, node.inputs, strict=True))
    result = description(node.result, node.dtype, partner)
    if not isinstance(node, BlockedOp):
        if not converts(inputs[0].format.primary, result.format.primary):
            raise CompilerBug(f"{node.origin} was given a conversion that no library runs")
        return operators.trans_data(inputs[0], result)
    tiles = tiles_of(node, value, chip).as_json() if value and not isinstance(node.op, Pool) else None
    if isinstance(node.op, MatMul):
        kind, flag = ("MatMulV2", "transpose") if len(node.result.shape) == 2 else ("BatchMatMulV2", "adj")
        attributes = {f"{flag}_x{number}": swapped for number, swapped in enumerate(node.transposed, 1)}
    else:
        kind, attributes = _windowed(node.op, node.operands[0].shape, str(result.origin_format))
    return Operator(kind, inputs, (result,), attributes, tiles=tiles)


def _windowed(op: Conv | Pool, source: Shape, data_format: str) -> tuple[str, dict[str, Any]]:
    """Lists have an entry for each of the format's axes. `pads` has a pair for each spatial one: what windows reach."""
    missing, is_3d = max(2 - len(op.window), 0), len(op.window) == 3
    lead = [1] * (2 + missing)
    pads: list[Size] = [0, 0] * missing
    for axis, before in enumerate(op.before):
        reach = (op.shape[2 + axis] - 1) * op.strides[axis] + (op.window[axis] - 1) * op.dilations[axis] + 1
        pads += [before, maximum(reach - before - source[2 + axis], 0)]
    attributes: dict[str, Any] = {
        "strides": [*lead, *op.strides],
        "pads": pads,
        "dilations": [*lead, *op.dilations],
        "data_format": data_format,
    }
    if isinstance(op, Conv):
        return "Conv3D" if is_3d else "Conv2D", attributes | {"groups": op.groups}
    attributes["ksize"] = [*lead, *op.window]
    if op.reduction is ops.MAXIMUM:
        return "MaxPool3D" if is_3d else "MaxPoolV3", attributes
    if op.reduction is ops.SUM:
        return "AvgPool3D" if is_3d else "AvgPoolV2", attributes | {"divisor_override": 1}
    return "Pool", attributes | {"reduction": op.reduction.name}


def conversions(graph: Graph, chip: Chip) -> list[tuple[Node, Operator]]:
    """Every conversion in a planned graph. Only a TransData is a launch; the others are part of generated kernels."""
    forms: dict[Node, Form] = {}
    for node in graph.nodes:
        if isinstance(node, Formatted):
            forms |= {node: node.result, **dict(zip(node.inputs, node.operands, strict=True))}
        elif isinstance(node, Pointwise) and (known := next((forms[x] for x in node.inputs if x in forms), None)):
            forms[node] = known

    def described(node: Node, form: Form | None) -> Description:
        if form and isinstance(form.layout, BlockedFormat):
            return description(form, node.dtype, form.layout)
        return Description.plain(DataType.of(node.dtype), node.shape)

    constants: dict[Shape, ShapeConstant] = {}
    found: list[tuple[Node, Operator]] = []
    for node in graph.nodes:
        if isinstance(node, Formatted) and not isinstance(node, BlockedOp):
            found.append((node, describe(node, chip)))
        elif is_cast(node):
            found.append((node, operators.cast(*(described(x, forms.get(node)) for x in (*node.inputs, node)))))
        elif isinstance(node, View) and not node.where:
            source, result = (described(x, None) for x in (*node.inputs, node))
            if _keeps_order(node):
                found.append((node, operators.reshape(source, result, constants)))
            elif order := _order(node):
                found.append((node, _transpose(source, result, order)))
    return found


def _keeps_order(view: View) -> bool:
    source = view.inputs[0].shape
    same_place = flat_index(view.index, source) == flat_index(axes_of(view.shape), view.shape)
    return same_place and product(source) == product(view.shape)


def _order(view: View) -> tuple[int, ...] | None:
    """If the view is a transpose. Axes of size 1 keep their order."""
    ones = iter(axis for axis, index in enumerate(view.index) if index == 0)
    order = tuple(next(ones, 0) if i == 0 or i not in view.index else view.index.index(i) for i in axes_of(view.shape))
    return order if sorted(order) == list(range(view.rank)) and is_transpose(view, order) else None


def _transpose(source: Description, result: Description, order: tuple[int, ...]) -> Operator:
    for formats, perm in PERMUTATIONS.items():
        if perm == order:
            sides = zip((source, result), formats, strict=True)
            source, result = (Description.plain(x.dtype, x.shape, primary) for x, primary in sides)
            break
    return Operator("TransposeD", (source,), (result,), {"perm": list(order)})
