"""A graph's conversions under GE's names, for `explain` and the exported plan."""

from __future__ import annotations

from ....errors import CompilerBug
from ....ir.conversions import Form, TransData, is_cast, is_transpose
from ....ir.graph import Graph, Node, Pointwise, Shape, View, axes_of, flat_index
from ....ir.sizes import product
from . import operators
from .blocked import BlockedFormat
from .facts import description
from .numbers import DataType
from .operators import PERMUTATIONS, Description, Operator, ShapeConstant
from .support import converts


def _trans_data(node: TransData) -> Operator:
    forms = node.operands[0], node.result
    partner = next(form.layout for form in forms if isinstance(form.layout, BlockedFormat))
    source, result = (description(form, node.dtype, partner) for form in forms)
    if not converts(source.format.primary, result.format.primary):
        raise CompilerBug(f"{node.origin} was given a conversion that GE does not have")
    return operators.trans_data(source, result)


def conversions(graph: Graph) -> list[tuple[Node, Operator]]:
    """Every conversion in a planned graph. Each is part of a generated kernel."""
    forms: dict[Node, Form] = {}
    for node in graph.nodes:
        if isinstance(node, TransData):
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
        if isinstance(node, TransData):
            found.append((node, _trans_data(node)))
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
