"""Maps, broadcasts and reductions of whole tiles, as HIVM's vector instructions."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...ir import ops
from ...ir.dtypes import HALVES, DType
from ...ir.sizes import Axis
from .mlir_text import unsupported
from .unified_buffer import Dims, Operand, Scalar, Tile, UnifiedBuffer

# HIVM also has vtanh, verf and vsin. Its compiler accepts them, but has no routine to lower them to.
_ON_INTEGERS = {ops.ADD: "vadd", ops.SUB: "vsub", ops.MUL: "vmul", ops.MAX: "vmax", ops.MIN: "vmin"}
_ON_FLOATS = _ON_INTEGERS | {
    ops.DIV: "vdiv",
    ops.ABS: "vabs",
    ops.SQRT: "vsqrt",
    ops.EXP: "vexp",
    ops.EXP_NONPOSITIVE: "vexp",
    ops.LOG: "vln",
}
_ARITHMETIC = {DType.F32: _ON_FLOATS, DType.I32: _ON_INTEGERS}
_COMMUTATIVE = (ops.ADD, ops.MUL, ops.MAX, ops.MIN)
_COMPARISONS = {ops.EQ: "eq", ops.NE: "ne", ops.LT: "lt", ops.LE: "le"}
_REDUCTIONS = {ops.SUM: "sum", ops.MAXIMUM: "max", ops.MINIMUM: "min"}
_ROUNDING = {
    **{pair: "rint" for half in HALVES for pair in ((half, DType.F32), (DType.F32, half))},
    (DType.I32, DType.F32): "rint",
    (DType.F32, DType.I32): "trunc",
}


def apply(ub: UnifiedBuffer, op: ops.Op, operands: Sequence[Operand], dims: Dims) -> Tile:
    """Any op but `cast`."""
    dtype = operands[-1].dtype
    if op is ops.NEG and dtype in _ARITHMETIC:  # 0 - x would lose the sign of a zero
        return apply(ub, ops.MUL, [*operands, Scalar(ub.out.constant(-1, dtype), dtype)], dims)
    if op is ops.SELECT and dtype is DType.F32:
        return ub.instruct("vsel", [broadcast(ub, x, dims) for x in operands], ub.allocate(dtype, dims))
    if op in _COMPARISONS and dtype is DType.F32:
        sides = [broadcast(ub, x, dims) for x in operands]
        return ub.instruct("vcmp", sides, ub.allocate(DType.BOOL, dims), f"compare_mode = <{_COMPARISONS[op]}>")
    instruction = _ARITHMETIC.get(dtype, {}).get(op) or unsupported(f"{op} on {dtype}")
    if op in _COMMUTATIVE and not (isinstance(operands[0], Tile) and operands[0].dims == dims):
        operands = operands[::-1]  # only the second is spared its broadcast
    inputs: list[Operand] = [broadcast(ub, operands[0], dims), *operands[1:]]
    attributes = ""
    if isinstance(last := inputs[-1], Tile):
        missing = [position for position, axis in enumerate(dims) if last.dims[position] != axis]
        if len(missing) == 1 and last.axes:
            ub.reserve(dtype, dims)  # for the shapes at which the compiler has to expand it after all
            attributes = f"broadcast = {missing}"
        else:
            inputs[-1] = broadcast(ub, last, dims)
    return ub.instruct(instruction, inputs, ub.allocate(dtype, dims), attributes)


def cast(ub: UnifiedBuffer, tile: Tile, dtype: DType) -> Tile:
    if tile.dtype is dtype:
        return tile
    rounding = _ROUNDING.get((tile.dtype, dtype)) or unsupported(f"a cast from {tile.dtype} to {dtype}")
    return ub.instruct("vcast", [tile], ub.allocate(dtype, tile.dims), f"round_mode = <{rounding}>")


def broadcast(ub: UnifiedBuffer, operand: Operand, dims: Dims) -> Tile:
    if isinstance(operand, Tile) and operand.dims == dims:
        return operand
    if operand.dtype is DType.BOOL:
        unsupported("a broadcast of bool elements")
    if isinstance(operand, Scalar):
        return ub.instruct("vbrc", [operand], ub.allocate(operand.dtype, dims))
    for position in reversed(range(len(dims))):
        if operand.dims[position] != dims[position]:
            wider = ub.allocate(operand.dtype, _replaced(operand.dims, position, dims[position]))
            if position == len(dims) - 1:  # the library routine's own workspace, which is up to twice its result
                ub.reserve(wider.dtype, wider.dims, copies=2)
            operand = ub.instruct("vbrc", [operand], wider, f"broadcast_dims = [{position}]")
    return operand


def identity(ub: UnifiedBuffer, reduction: ops.Reduction, dtype: DType, dims: Dims) -> Tile:
    if reduction not in _REDUCTIONS or dtype is not DType.F32:
        unsupported(f"the reduction {reduction} on {dtype}")
    return broadcast(ub, Scalar(ub.out.constant(reduction.identity(dtype), dtype), dtype), dims)


def reduce(ub: UnifiedBuffer, reduction: ops.Reduction, tile: Tile, axes: Collection[Axis]) -> Tile:
    """Outer axes go first: along those, whole rows combine at once."""
    for position, axis in enumerate(tile.dims):
        if axis in axes:
            # As Huawei's converter for CPUs reads it, vreduce starts from whatever its result holds.
            result = identity(ub, reduction, tile.dtype, _replaced(tile.dims, position, None))
            ub.reserve(tile.dtype, tile.dims)  # the library routine's own workspace
            tile = ub.instruct(f"vreduce <{_REDUCTIONS[reduction]}>", [tile], result, f"reduce_dims = [{position}]")
    return tile


def accumulate(ub: UnifiedBuffer, reduction: ops.Reduction, total: Tile, part: Tile) -> None:
    ub.instruct(_ARITHMETIC[total.dtype][reduction.combine], [total, part], total)


def _replaced(dims: Dims, position: int, axis: Axis | None) -> Dims:
    return (*dims[:position], axis, *dims[position + 1 :])
