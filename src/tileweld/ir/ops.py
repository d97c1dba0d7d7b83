"""The pointwise primitives and the reductions. Each is defined once, here."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .dtypes import ALL, BITS, FLOATS, INTEGERS, NUMBERS, DType

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Op:
    """A function of single elements. Its operands share one type, except for the condition of `select`."""

    name: str
    arity: int
    dtypes: frozenset[DType]  # of the operands
    reference: Callable[..., Any]  # its meaning, on NumPy arrays; folds constants
    cost: float  # in simple vector instructions
    predicate: bool = False  # the result is bool

    def __repr__(self) -> str:
        return self.name


def _divide(a: Array, b: Array) -> Any:
    """Integers round towards zero, and give 0 when divided by 0."""
    return a / b if a.dtype.kind not in "iu" else (a - np.fmod(a, b)) // b


def _shift(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    """A count that is negative, or the type's width or more, shifts every bit out."""
    return lambda a, b: function(a, np.where(b < 0, 8 * a.dtype.itemsize, b).astype(a.dtype))


def _power(a: Array, b: Array) -> Any:
    """A negative power of an integer is rounded towards zero."""
    if a.dtype.kind != "i":
        return np.power(a, b)
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.where(np.abs(a) == 1, np.power(a, b & 1), 0))


NEG = Op("neg", 1, NUMBERS, np.negative, 1)
ABS = Op("abs", 1, NUMBERS, np.abs, 1)
NOT = Op("not", 1, BITS, np.invert, 1)
SQRT = Op("sqrt", 1, FLOATS, np.sqrt, 10)
EXP = Op("exp", 1, FLOATS, np.exp, 15)
EXP_NONPOSITIVE = Op("exp_nonpositive", 1, frozenset({DType.F32}), np.exp, 12)  # only for x <= 0 and NaN
EXPM1 = Op("expm1", 1, FLOATS, np.expm1, 20)
LOG = Op("log", 1, FLOATS, np.log, 24)
LOG1P = Op("log1p", 1, FLOATS, np.log1p, 30)
TANH = Op("tanh", 1, FLOATS, np.tanh, 20)
ERF = Op("erf", 1, FLOATS, np.vectorize(math.erf, otypes=[np.float64]), 20)
SIN = Op("sin", 1, FLOATS, np.sin, 24)
COS = Op("cos", 1, FLOATS, np.cos, 24)
ATAN = Op("atan", 1, FLOATS, np.arctan, 28)
FLOOR = Op("floor", 1, FLOATS, np.floor, 1)
CEIL = Op("ceil", 1, FLOATS, np.ceil, 1)
RINT = Op("rint", 1, FLOATS, np.rint, 1)  # ties go to even
TRUNC = Op("trunc", 1, FLOATS, np.trunc, 1)

ADD = Op("add", 2, NUMBERS, np.add, 1)
SUB = Op("sub", 2, NUMBERS, np.subtract, 1)
MUL = Op("mul", 2, NUMBERS, np.multiply, 1)
# A product that a sum which reads it may take unrounded. Only passes make it, and only for a target with an FMA.
FUSIBLE_MUL = Op("fusible_mul", 2, FLOATS, np.multiply, 1)
# Of a number in [0, 2^15) and one that fits 16 bits, which a dot product multiplies and adds in one instruction.
SHORT_MUL = Op("short_mul", 2, frozenset({DType.I32}), np.multiply, 1)
DIV = Op("div", 2, NUMBERS, _divide, 6)
REM = Op("rem", 2, NUMBERS, np.fmod, 30)  # has the sign of the dividend; 0 for an integer divisor of 0
POW = Op("pow", 2, NUMBERS, _power, 70)
MAX = Op("max", 2, NUMBERS, np.maximum, 2)  # NaN wins
MIN = Op("min", 2, NUMBERS, np.minimum, 2)  # NaN wins
AND = Op("and", 2, BITS, np.bitwise_and, 1)
OR = Op("or", 2, BITS, np.bitwise_or, 1)
XOR = Op("xor", 2, BITS, np.bitwise_xor, 1)
SHL = Op("shl", 2, INTEGERS, _shift(np.left_shift), 1)
SHR = Op("shr", 2, INTEGERS, _shift(np.right_shift), 1)

EQ = Op("eq", 2, ALL, np.equal, 1, predicate=True)
NE = Op("ne", 2, ALL, np.not_equal, 1, predicate=True)
LT = Op("lt", 2, NUMBERS, np.less, 1, predicate=True)
LE = Op("le", 2, NUMBERS, np.less_equal, 1, predicate=True)

SELECT = Op("select", 3, ALL, np.where, 1)
# To the type of the result. A float that no integer of that type holds gives an unspecified value.
CAST = Op("cast", 1, ALL, np.asarray, 1)


@dataclass(frozen=True, eq=False)
class Reduction:
    """An associative, commutative op applied along axes."""

    name: str
    combine: Op
    identity: Callable[[DType], float]  # the result for no elements
    reference: np.ufunc

    def __repr__(self) -> str:
        return self.name


SUM = Reduction("sum", ADD, lambda _: 0, np.add)
PRODUCT = Reduction("product", MUL, lambda _: 1, np.multiply)
MAXIMUM = Reduction("maximum", MAX, lambda dtype: dtype.lowest, np.maximum)
MINIMUM = Reduction("minimum", MIN, lambda dtype: dtype.highest, np.minimum)
ANY = Reduction("any", OR, lambda _: False, np.logical_or)
EVERY = Reduction("all", AND, lambda _: True, np.logical_and)
# By these numbers, routines are told how to combine; None replaces.
COMBINATIONS: dict[Reduction | None, int] = {None: 0, SUM: 1, PRODUCT: 2, MAXIMUM: 3, MINIMUM: 4}
