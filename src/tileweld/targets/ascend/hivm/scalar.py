"""The scalar pipe's arithmetic, in MLIR's `arith`. Each op means what `ir.ops` says, where MLIR leaves it open too."""

from __future__ import annotations

from ....errors import CompilerBug
from ....ir import ops
from ....ir.dtypes import DType
from .text import Writer, element_type

_SIGNLESS = {ops.ADD: "addi", ops.SUB: "subi", ops.MUL: "muli", ops.AND: "andi", ops.OR: "ori", ops.XOR: "xori"}


def convert(out: Writer, x: str, source: DType, goal: DType) -> str:
    old, new = element_type(source), element_type(goal)
    if old == new:
        return x
    if goal is DType.BOOL:
        return out.pure(f"arith.{'cmpf une' if source.is_float else 'cmpi ne'}, {x}, {out.constant(0, source)} : {old}")
    if source.is_float and goal.is_float:
        op = "extf" if goal.bytes > source.bytes else "truncf"
    elif source.is_float or goal.is_float:
        op = f"fpto{_sign(goal)}i" if source.is_float else f"{_sign(source)}itofp"
    else:
        op = f"ext{_sign(source)}i" if goal.bytes >= source.bytes else "trunci"
    return out.pure(f"arith.{op} {x} : {old} to {new}", "r")


def _sign(dtype: DType) -> str:
    return "s" if dtype.is_signed else "u"


class Integers:
    """Arithmetic in one type, which may be bool. Floats are only multiplied and selected."""

    def __init__(self, out: Writer, dtype: DType) -> None:
        self.out, self.dtype, self.type, self.sign = out, dtype, element_type(dtype), _sign(dtype)

    def apply(self, op: ops.Op, *operands: str) -> str:
        a, b = operands[0], operands[-1]
        match op.name:
            case "select":
                return self._select(*operands)
            case "mul" if self.dtype.is_float:
                return self._binary("mulf", a, b)
            case "neg":
                return self._binary("subi", self._number(0), a)
            case "abs":
                return self.apply(ops.MAX, a, self.apply(ops.NEG, a)) if self.dtype.is_signed else a
            case "not":
                return self._binary("xori", a, self._number(1 if self.dtype is DType.BOOL else -1))
            case "max" | "min":
                return self._binary(f"{op.name}{self.sign}i", a, b)
            case "eq" | "ne":
                return self._compare(op.name, a, b)
            case "lt" | "le":
                return self._compare(self.sign + op.name, a, b)
            case "div" | "rem":
                return self._divide(op, a, b)
            case "shl" | "shr":
                return self._shift(op, a, b)
            case "pow":
                return self._power(a, b)
        if op not in _SIGNLESS:
            raise CompilerBug(f"the scalar pipe has no {op}")
        return self._binary(_SIGNLESS[op], a, b)

    def _number(self, value: int) -> str:
        return self.out.constant(value, self.dtype)

    def _binary(self, name: str, a: str, b: str) -> str:
        return self.out.pure(f"arith.{name} {a}, {b} : {self.type}", "r")

    def _compare(self, how: str, a: str, b: str) -> str:
        return self._binary(f"cmpi {how},", a, b)

    def _select(self, condition: str, a: str, b: str) -> str:
        return self._binary(f"select {condition},", a, b)

    def _divide(self, op: ops.Op, a: str, b: str) -> str:
        """A divisor of 0 gives 0, and the lowest number over -1 wraps."""
        zero, one = self._number(0), self._number(1)
        by_zero = self._compare("eq", b, zero)
        if self.dtype.is_signed:
            by_minus_one = self._compare("eq", b, self._number(-1))
            a, b = self._select(by_minus_one, self.apply(ops.NEG, a), a), self._select(by_minus_one, one, b)
        return self._select(by_zero, zero, self._binary(f"{op.name}{self.sign}i", a, self._select(by_zero, one, b)))

    def _shift(self, op: ops.Op, a: str, b: str) -> str:
        most = self._number(8 * self.dtype.bytes - 1)
        count = self._binary("minui", b, most)
        if op is ops.SHR and self.dtype.is_signed:
            return self._binary("shrsi", a, count)
        shifted = self._binary("shli" if op is ops.SHL else "shrui", a, count)
        return self._select(self._compare("ule", b, most), shifted, self._number(0))

    def _power(self, a: str, b: str) -> str:
        """By squaring. A negative power is 0, but of 1 and -1."""
        zero, one, result, square = self._number(0), self._number(1), self._number(1), a
        for bit in range(8 * self.dtype.bytes):
            is_set = self._compare("ne", self._binary("andi", self._binary("shrui", b, self._number(bit)), one), zero)
            result = self._select(is_set, self._binary("muli", result, square), result)
            square = self._binary("muli", square, square)
        if not self.dtype.is_signed:
            return result
        of_negative = self._select(self._compare("eq", self.apply(ops.ABS, a), one), result, zero)
        return self._select(self._compare("slt", b, zero), of_negative, result)
