"""Casts, and what lets the ops that only move or test elements take the small types."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto

from ....ir.dtypes import DType
from ....ir.program import Form
from ...compose import coded
from ...compose.tensor import Tensor
from ..operation import Operation
from ..tensors import CODED
from ..values import Composite, Value

T = TypeVar("T")


def numbers_of(op: Operation, position: int) -> Tensor:
    """An operand of any type. That of a small type is decoded."""
    small = op.uncode([position])
    return op.input(position) if small is None else coded.decode(op.input(position), small)


def as_coded(codes: Tensor, dtype: np.dtype[Any]) -> Composite:
    return Composite(Form.CODED, (codes.node,), dtype)


def moving(translator: Callable[[Operation], T], positions: Sequence[int], op: Operation) -> T | Value:
    """For an op whose result has only elements of these operands."""
    small = op.uncode(positions)
    result = translator(op)
    return as_coded(result, small) if small is not None and isinstance(result, Tensor) else result


def measuring(translator: Callable[[Operation], T], op: Operation) -> T:
    """For an op that reads only its operand's shape."""
    op.uncode([0])
    return translator(op)


def _cast(op: Operation, like: bool = False) -> Tensor | Value:
    if (
        not like
        and op.integer("to") == TensorProto.STRING
        and isinstance(labels := op.value(0), Composite)
        and labels.form is Form.LABELS
    ):
        op.ignore("saturate", "round_mode")
        return labels
    x, small = numbers_of(op, 0), op.uncode([1]) if like else CODED.get(op.integer("to"))
    saturate, rounding = op.flag("saturate", True), op.choice("round_mode", ("up", "down", "nearest"))
    if small is None:
        return x.cast(op.input(1).dtype if like else op.dtype("to"))
    if op.opset < 24 and small.name.endswith("fnuz") and x.dtype.is_float:  # infinities did not saturate
        x = abs(x).equals(math.inf).select(math.nan, x)
    return as_coded(coded.encode(x, small, saturate, rounding), small)


def _bit_cast(op: Operation) -> Tensor | Value:
    source, target = op.uncode([0]), CODED.get(op.integer("to"))
    x, dtype = op.input(0), op.dtype("to") if target is None else DType.U8
    old = 8 * x.dtype.bytes if source is None else coded.bits_of(source)
    new = 8 * dtype.bytes if target is None else coded.bits_of(target)
    if old != new:
        op.fail(f"it cannot read elements of {old} bits as a type of {new}", "Choose a type of the same width.")
    result = coded.bit_cast(x, dtype)
    return result if target is None else as_coded(result, target)


OPS: dict[str, Callable[[Operation], Tensor | Value]] = {
    "Cast": _cast,
    "CastLike": partial(_cast, like=True),
    "BitCast": _bit_cast,
}
