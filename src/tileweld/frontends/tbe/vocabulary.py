"""The format's names for types and ops, which the reader and the writer share."""

from __future__ import annotations

from ...ir import ops
from ...ir.dtypes import DType

UNKNOWN = -1  # a size
OMITTED = "NULL"  # the shape of an optional input that is left out
GE_BOOL = 12  # as a Cast's dst_type
POOLING_MODES = {ops.MAXIMUM: 0, ops.SUM: 1}  # a sum is an average whose divisor is 1

ON_NUMBERS = {
    "Neg": ops.NEG,
    "Abs": ops.ABS,
    "Sqrt": ops.SQRT,
    "Exp": ops.EXP,
    "Expm1": ops.EXPM1,
    "Log": ops.LOG,
    "Log1p": ops.LOG1P,
    "Tanh": ops.TANH,
    "Erf": ops.ERF,
    "Sin": ops.SIN,
    "Cos": ops.COS,
    "Atan": ops.ATAN,
    "Floor": ops.FLOOR,
    "Ceil": ops.CEIL,
    "Rint": ops.RINT,
    "Trunc": ops.TRUNC,
    "Invert": ops.NOT,
    "Add": ops.ADD,
    "Sub": ops.SUB,
    "Mul": ops.MUL,
    "RealDiv": ops.DIV,
    "TruncateMod": ops.REM,
    "Pow": ops.POW,
    "Maximum": ops.MAX,
    "Minimum": ops.MIN,
    "BitwiseAnd": ops.AND,
    "BitwiseOr": ops.OR,
    "BitwiseXor": ops.XOR,
    "LeftShift": ops.SHL,
    "RightShift": ops.SHR,
    "Equal": ops.EQ,
    "NotEqual": ops.NE,
    "Less": ops.LT,
    "LessEqual": ops.LE,
}
ON_TRUTHS = {"LogicalNot": ops.NOT, "LogicalAnd": ops.AND, "LogicalOr": ops.OR, "LogicalXor": ops.XOR}
REDUCTIONS = {
    "ReduceSum": ops.SUM,
    "ReduceProd": ops.PRODUCT,
    "ReduceMax": ops.MAXIMUM,
    "ReduceMin": ops.MINIMUM,
    "ReduceAny": ops.ANY,
    "ReduceAll": ops.EVERY,
}


def type_name(dtype: DType) -> str:
    """The format has no bool: it is written as int8."""
    return "int8" if dtype is DType.BOOL else dtype.numpy.name
