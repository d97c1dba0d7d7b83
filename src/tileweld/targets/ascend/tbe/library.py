"""The scope of an op that Huawei's library runs: a TransData, a matmul, a convolution or a pool."""

from __future__ import annotations

from collections.abc import Sequence

from ....frontends.tbe.vocabulary import POOLING_MODES, UNKNOWN
from ....ir import ops
from ....ir.conversions import BlockedOp, Form, Formatted
from ....ir.dtypes import DType
from ....ir.graph import Conv, MatMul, Pool, Windowed
from ....ir.sizes import Size
from ..formats.blocked import BlockedFormat
from ..formats.numbers import Primary
from .scope import Description, Op, Scope, data


def library_scope(node: Formatted, operands: Sequence[str], result: str) -> Scope:
    forms = (*node.operands, node.result)
    formats = [form.layout.format for form in forms if isinstance(form.layout, BlockedFormat)]
    # Huawei's formats have no rank 3, so a sequence is an image of one row.
    one_row = len(node.result.shape) == 3 and any(found.primary is not Primary.FRACTAL_NZ for found in formats)
    *inputs, output = (_described(x.dtype, form, one_row) for x, form in zip((*node.inputs, node), forms, strict=True))
    attributes: dict[str, object]
    if not isinstance(node, BlockedOp):
        plain = {4: "NCHW", 5: "NCDHW"}.get(len(output.shape), "ND")
        kind, groups = "TransData", max(1, *(found.sub for found in formats))
        attributes = {"src_format": inputs[0].format or plain, "dst_format": output.format or plain, "groups": groups}
    elif isinstance(node.op, MatMul):
        kind = "MatMul" if len(output.shape) == 2 else "BatchMatMul"
        attributes = dict(zip(("transpose_x1", "transpose_x2"), node.transposed, strict=False))
    else:
        kind, attributes = _windowed(node.op, node.operands[0], node.result, one_row)
    ports = tuple(data(name, x) for name, x in zip(operands, inputs, strict=True))
    return Scope((Op(result, kind, ports, output, attributes),))


def _described(dtype: DType, form: Form, one_row: bool) -> Description:
    shape = (*form.shape[:2], 1, *form.shape[2:]) if one_row else form.shape
    if isinstance(form.layout, BlockedFormat):
        return Description(dtype, shape, form.layout.format.primary.name, form.arrangement.storage)
    return Description(dtype, shape, "NCDHW" if len(shape) == 5 else None)


def _windowed(op: Conv | Pool, source: Form, result: Form, one_row: bool) -> tuple[str, dict[str, object]]:
    row = [1] * one_row
    pads = [0, 0] * one_row
    for axis, (size, count) in enumerate(zip(source.shape[2:], result.shape[2:], strict=True)):
        pads += _pads(op, axis, size, count)
    strides, dilations = [*row, *op.strides], [*row, *op.dilations]
    if isinstance(op, Pool):
        geometry = {"window": [*row, *op.window], "stride": strides, "pad": pads, "dilation": dilations}
        divisor = {"divisor_override": 1} if op.reduction is ops.SUM else {}
        return "Pooling", {**geometry, **divisor, "mode": POOLING_MODES[op.reduction]}
    kind, letters = ("Conv3D", "NCDHW") if len(strides) == 3 else ("Conv2D", "NCHW")
    slide = {"stride": [1, 1, *strides], "pad_list": pads, "dilation": [1, 1, *dilations]}
    return kind, {**slide, "groups": op.groups, "format": letters}


def _pads(op: Windowed, axis: int, size: Size, count: Size) -> list[int]:
    """Before and after an axis: the most even pair that gives so many windows, or -1 where that varies with a size."""
    before, step = op.before[axis], op.strides[axis]
    span = (op.window[axis] - 1) * op.dilations[axis] + 1
    least = (count - 1) * step + span - before - size
    if isinstance(before, int):
        near = [least + extra for extra in range(step)] if isinstance(least, int) else range(span + step)
        if fits := [after for after in near if (before + size + after - span) // step + 1 == count]:
            return [before, min(fits, key=lambda after: abs(after - before))]
    return [UNKNOWN, UNKNOWN]
