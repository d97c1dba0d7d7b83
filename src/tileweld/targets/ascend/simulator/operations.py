"""Evaluates each instruction on views with NumPy, and checks its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from ....ir import ops
from ....ir.dtypes import DType
from ....ir.ops import Array
from ....ir.values import Buffer
from .. import code
from ..code import Instruction, View
from ..cube.code import INSTRUCTIONS
from . import cube
from .local_memory import Form
from .refusals import Check, SimulationError

_LEAST_WORKSPACE = 8 * 1024 // 4  # elements, for a reduction


def _cast(x: code.Cast, source: Array) -> Array:
    dtype = x.result.dtype
    if x.source.dtype.is_float and (dtype.is_integer or dtype is x.source.dtype):
        source = x.rounding.reference(source)
    if not dtype.is_integer:
        return source.astype(dtype.numpy)
    if x.source.dtype.is_integer:
        return np.clip(source.astype(np.int64), dtype.lowest, dtype.highest).astype(dtype.numpy)
    wide = np.nan_to_num(source.astype(np.float64))
    too_high = wide >= dtype.highest  # which a double may not hold
    inside = np.where(too_high, 0, np.maximum(wide, dtype.lowest)).astype(dtype.numpy)
    return np.where(too_high, dtype.numpy.type(dtype.highest), inside)


def _reduce(x: code.Reduce, source: Array) -> Any:
    return x.reduction.reference.reduce(source, x.axis, keepdims=True)


def _apply(x: code.Unary | code.Binary | code.Compare, *operands: Any) -> Any:
    return x.op.reference(*operands)


def _same(_: Instruction, source: Any) -> Any:
    return source


# From the instruction and its operands' values, in the order of its fields, to what broadcasts to its result.
MEANINGS: Mapping[type[Instruction], Callable[..., Any]] = {
    **dict.fromkeys((code.Load, code.Store, code.Fill, code.Broadcast, code.Write), _same),
    **dict.fromkeys((code.Unary, code.Binary, code.Compare), _apply),
    code.Cast: _cast,
    code.Reduce: _reduce,
    code.Move: lambda x, source: source.view(x.result.dtype.numpy),
    code.Select: lambda _, mask, a, b: np.where(mask, a, b),
}


def form_of(x: Instruction, field: str) -> Form:
    if isinstance(x, code.Read | code.Write):
        return Form.ELEMENT
    if isinstance(x, code.Load):
        return Form.PADDED if x.padded else Form.LOADED
    if isinstance(x, code.Reduce | code.Broadcast) and x.axis == len(x.result.shape) - 1:
        return Form.COLUMN if field == ("result" if isinstance(x, code.Reduce) else "source") else Form.ROWS
    return Form.ROWS


def may_work_in_place(x: Instruction) -> bool:
    """Whether its result may be exactly an operand. No other overlap is safe."""
    return isinstance(x, code.Unary | code.Binary | code.Cast | code.Select | code.Move)


def check_operands(x: Instruction, on_cube: bool) -> None:
    """That the core has the instruction for these types and memories."""
    if x.pipe and isinstance(x, INSTRUCTIONS) != on_cube:
        raise SimulationError(Check.ILLEGAL, f"a {'cube' if on_cube else 'vector'} core has no such instruction")
    if isinstance(x, INSTRUCTIONS):
        return cube.check_operands(x)
    for name, operand in vars(x).items():
        if isinstance(operand, View) and not isinstance(x, code.Read):
            wanted = (type(x), name) in ((code.Load, "source"), (code.Store, "result"))
            if isinstance(operand.base, Buffer) != wanted:
                raise SimulationError(
                    Check.ILLEGAL, f"its {name} has to be in {'global memory' if wanted else 'the unified buffer'}"
                )
    if not _takes_types(x):
        types = ", ".join(f"{name} {v.dtype}" for name, v in vars(x).items() if isinstance(v, View | code.Scalar))
        raise SimulationError(Check.ILLEGAL, f"the chip has no such instruction for {types}")


def _takes_types(x: Instruction) -> bool:
    match x:
        case code.Load() | code.Store():
            return x.result.dtype is x.source.dtype is not DType.BOOL
        case code.Unary():
            return x.result.dtype is x.source.dtype in code.UNARY.get(x.op, ())
        case code.Binary():
            form = isinstance(x.b, View) or x.op in code.WITH_SCALAR
            return form and x.result.dtype is x.a.dtype is x.b.dtype in code.BINARY.get(x.op, ())
        case code.Cast():
            return (x.source.dtype, x.result.dtype) in code.CASTS
        case code.Compare():
            return x.result.dtype is DType.BOOL and x.a.dtype is x.b.dtype in code.COMPARISONS.get(x.op, ())
        case code.Select():
            return x.mask.dtype is DType.BOOL and x.result.dtype is x.a.dtype is x.b.dtype in code.WORDS
        case code.Fill():
            zero = isinstance(x.value, code.Constant) and x.value.value == 0 and x.result.dtype is not DType.BOOL
            return zero or x.result.dtype is x.value.dtype in code.WORDS
        case code.Iota():
            return x.result.dtype is DType.I32
        case code.Move():
            return {x.result.dtype, x.source.dtype} <= code.WORDS and x.result.dtype.bytes == x.source.dtype.bytes
        case code.Broadcast():
            return x.result.dtype is x.source.dtype in code.WORDS
        case code.Reduce():
            return x.reduction in code.REDUCTIONS and x.result.dtype is x.source.dtype is DType.F32
        case code.Gather():
            return x.indices.dtype is DType.I32 and x.result.dtype is x.table.dtype in code.WORDS
        case code.Read():
            return x.result.dtype is x.source.dtype is not DType.BOOL
        case code.Write():
            return x.result.dtype is not DType.BOOL
        case code.Compute() if x.op is ops.CAST:
            source, result = x.operands[0].dtype, x.result.dtype
            return result is DType.BOOL or not any(
                a.is_float and b in code.UNSIGNED for a, b in permutations((source, result))
            )
        case code.Compute():
            return len(x.operands) == x.op.arity
        case code.Barrier():
            return x.of is not code.Pipe.S
    return True


def check_shapes(x: Instruction, shapes: Mapping[str, Sequence[int]]) -> None:
    """That its views agree. NumPy would broadcast where the chip does not."""
    result = shapes.get("result", (1,))

    def without(shape: Sequence[int], axis: int) -> Sequence[int]:
        return (*shape[:axis], 1, *shape[axis + 1 :])

    def fits(name: str, shape: Sequence[int]) -> bool:
        if name == "workspace":
            return not isinstance(x, code.Reduce) or math.prod(shape) >= max(
                math.prod(shapes["source"]), _LEAST_WORKSPACE
            )
        if name == "table":
            return len(shape) == 1
        if isinstance(x, code.Reduce) and name == "source":
            return shape[x.axis] > 0 and without(shape, x.axis) == result
        if isinstance(x, code.Broadcast) and name == "source":
            return shape == without(result, x.axis)
        if isinstance(x, code.Binary) and name == "b" and shape != result:
            return any(shape == without(result, axis) for axis in range(len(result) - 1))
        return shape == ((1,) if isinstance(x, code.Read | code.Write) else result)

    for name, shape in shapes.items():
        if not fits(name, shape):
            raise SimulationError(Check.ILLEGAL, f"its {name} has the shape {list(shape)}, and its result {[*result]}")
