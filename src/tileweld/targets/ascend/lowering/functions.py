"""The functions of float32 that the vector unit lacks, from those that it has. The polynomials are the CPU's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ....ir import ops
from ....ir.dtypes import DType
from ....ir.sizes import Size
from ..code import Constant
from . import maps, reductions, scalar
from .emitter import Emitter, Operand, Tile, axes_of
from .tiles import F32, I32, I64, assign, readable

_EXPM1 = (1, 0.5, 0.16666667, 0.041666463, 0.008333286, 0.0013933753, 0.00019907711)  # of expm1(x) / x, to 0.347
_SIN = (1, -0.16666646, 0.008331646, -0.00019450535)
_COS = (1, -0.5, 0.041666586, -0.0013885695, 2.4299252e-05)
_ATAN = (1, -0.33333153, 0.19993773, -0.14211053, 0.10665997, -0.07552202, 0.043211754, -0.016367879, 0.0029206832)
_TANH = (
    (1, 0.13415866, 0.0035370854, 2.1299495e-05, 1.43331755e-08),
    (1, 0.46749192, 0.026034517, 0.00033537834, 8.1719503e-07),
)
_ERF = (
    (1.1283791, 0.1862502, 0.052310813, 0.003615103, 0.00028651007, 2.151036e-06),
    (1, 0.49839288, 0.11249221, 0.014667323, 0.0011351084, 3.9213566e-05),
)
# Each part but the last has 12 bits, so that its product with a count of quadrants below _SINE_REACH is exact.
_HALF_PI = (3217 / 2**11, -37 / 2**23, -1502 / 2**35, 361 / 2**47, -1.71512450e-15)
_SINE_REACH = 6400
_TWO_OVER_PI = (0xA2F9836E4E44152, 0x9FC2757D1F534DD, 0xC0DB6295993C439)  # its first bits, 60 in a word
_MOST_DOUBLINGS = 280  # from the least float to the greatest


@dataclass(frozen=True, eq=False)
class _Term:
    """An operand with operators, which emit instructions."""

    out: Emitter
    x: Operand
    dtype: DType = F32

    def do(self, op: ops.Op, *others: _Term | float) -> _Term:
        result = maps.apply(self.out, op, self.dtype, self.x, *(self.like(other).x for other in others))
        return _Term(self.out, result, DType.BOOL if op.predicate else self.dtype)

    def like(self, other: _Term | float) -> _Term:
        if isinstance(other, _Term):
            return other
        return _Term(self.out, Constant(self.dtype, np.array(other, self.dtype.numpy).item()), self.dtype)

    def to(self, dtype: DType) -> _Term:
        return _Term(self.out, maps.cast(self.out, self.x, self.dtype, dtype), dtype)

    def where(self, a: _Term | float, b: _Term | float) -> _Term:
        real = _Term(self.out, self.x)
        return _Term(self.out, maps.apply(self.out, ops.SELECT, F32, self.x, real.like(a).x, real.like(b).x))

    def __add__(self, other: _Term | float) -> _Term:
        return self.do(ops.ADD, other)

    def __sub__(self, other: _Term | float) -> _Term:
        return self.do(ops.SUB, other)

    def __mul__(self, other: _Term | float) -> _Term:
        return self.do(ops.MUL, other)

    def __truediv__(self, other: _Term | float) -> _Term:
        return self.do(ops.DIV, other)

    def __lt__(self, other: _Term | float) -> _Term:
        return self.do(ops.LT, other)

    def __le__(self, other: _Term | float) -> _Term:
        return self.do(ops.LE, other)

    def __and__(self, other: _Term | float) -> _Term:
        return self.do(ops.AND, other)

    def __abs__(self) -> _Term:
        return self.do(ops.ABS)

    def equals(self, other: _Term | float) -> _Term:
        return self.do(ops.EQ, other)

    def polynomial(self, coefficients: Sequence[float]) -> _Term:
        result = self * coefficients[-1] + coefficients[-2]
        for coefficient in reversed(coefficients[:-2]):
            result = result * self + coefficient
        return result

    def variable(self, like: _Term) -> _Term:
        """A copy, with the other's axes too, that loops and conditionals may `set`."""
        copy = _Term(self.out, self.out.tile(self.dtype, self.out.ordered(axes_of(self.x, like.x))), self.dtype)
        copy.set(self)
        return copy

    def set(self, value: _Term) -> None:
        assert isinstance(self.x, Tile)
        assign(self.out, self.x, value.x)

    def greatest(self, high: int) -> Size:
        """Of whole numbers from 0 to `high`, for the bounds of loops and conditionals."""
        found = reductions.reduce(self.out, ops.MAXIMUM, self.x, F32, axes_of(self.x))
        return scalar.bind(self.out, readable(self.out, found), {}, 0, high)


def _rational(x: _Term, reach: float, fit: tuple[Sequence[float], Sequence[float]]) -> _Term:
    """Past its reach the quotient grows with x, so that the clamp makes it exactly 1."""
    z = (x * x).do(ops.MIN, reach * reach)
    return (x * z.polynomial(fit[0]) / z.polynomial(fit[1])).do(ops.MIN, 1).do(ops.MAX, -1)


def _expm1(x: _Term) -> _Term:
    return (abs(x) < 0.347).where(x * x.polynomial(_EXPM1), x.do(ops.EXP) - 1)


def _log1p(x: _Term) -> _Term:
    """x / (u - 1) puts back what 1 + x rounded away."""
    u = x + 1
    return u.equals(1).where(x, (u < math.inf).where(u.do(ops.LOG) * (x / (u - 1)), u))


def _atan(x: _Term) -> _Term:
    small = abs(x) <= 1
    t = small.where(x, x.like(1) / x)
    r = t * (t * t).polynomial(_ATAN)
    return small.where(r, (x < 0).where(-math.pi / 2, math.pi / 2) - r)


def _sine(x: _Term, ahead: int) -> _Term:
    """sin(x + ahead * pi / 2), from x = quadrant * pi / 2 + r."""
    quadrant, r = (x * (2 / math.pi)).do(ops.RINT), x
    for part in _HALF_PI:
        r = r - quadrant * part
    size = abs(x)
    far = (x.like(_SINE_REACH) < size) & (size < math.inf)
    with x.out.loop(far.greatest(1)):  # once if any element is far
        for near, exact in zip((quadrant, r), _far_angle(x), strict=True):
            near.set(far.where(exact, near))
    turns = (quadrant + ahead) * 0.25
    turn = turns - turns.do(ops.FLOOR)
    z = r * r
    result = abs(turn - 0.5).equals(0.25).where(z.polynomial(_COS), r * z.polynomial(_SIN))
    result = (turn < 0.5).where(result, result * -1)
    return result if ahead else x.equals(0).where(x, result)


def _far_angle(x: _Term) -> tuple[_Term, _Term]:
    """Products of 12 bits of x and 12 bits of 1 / (2 pi) are exact. Their fractions add up in an I32, which wraps.

    The error in the angle is below 2e-8, however near it is to a zero of the function.
    """
    out, scaled = x.out, x * 2.0**-14
    split = scaled * 4097
    high = split - (split - scaled)
    halves = high, scaled - high
    angle = _Term(out, Constant(I32, 2**29), I32).variable(x)
    with out.loop(5 * len(_TWO_OVER_PI)) as step:
        word: Operand = Constant(I64, 0)
        for number, bits in enumerate(_TWO_OVER_PI):
            chosen = maps.apply(out, ops.EQ, I64, scalar.evaluate(out, step // 5), Constant(I64, number))
            word = maps.apply(out, ops.SELECT, I64, chosen, Constant(I64, bits), word)
        digit = _Term(out, word, I64).do(ops.SHR, _Term(out, scalar.evaluate(out, 48 - step % 5 * 12), I64)) & 0xFFF
        for half in halves:
            turns = half * digit.to(F32)
            angle.set(((turns - turns.do(ops.RINT)) * 2.0**32).to(I32) + angle)
            half.set(half * 2.0**-12)
    quadrant = angle & -(2**30)
    return quadrant.to(F32) * 2.0**-30, (angle - quadrant - 2**29).to(F32) * (math.pi / 2**31)


def _scaled(x: _Term, exponent: _Term) -> _Term:
    """x * 2^exponent, exactly. Rounding an estimate of a power of two to bfloat16 leaves no error."""
    half = (exponent * 0.5).do(ops.FLOOR)
    for part in half, exponent - half:
        x = x * (part * math.log(2)).do(ops.EXP).to(DType.BF16).to(F32)
    return x


def _pow(x: _Term, y: _Term) -> _Term:
    """With |x| = m 2^k, the large part of y log2 |x| is y k, which two products give exactly.

    The rest, y log2 m, leaves an error of about |y| / 2 units in the last place.
    """
    size = abs(x)
    log = size.do(ops.LOG)
    k = (log * math.log2(math.e)).do(ops.RINT)
    high = y.to(DType.BF16).to(F32)
    main, rest = high * k, (y - high) * k + y * (_scaled(size, k * -1).do(ops.LOG) * math.log2(math.e))
    n = (main + rest).do(ops.RINT)
    rough = y * log
    result = (abs(rough) < 110).where(_scaled(((main - n + rest) * math.log(2)).do(ops.EXP), n), rough.do(ops.EXP))
    result = size.equals(1).do(ops.OR, y.equals(0)).where(1, result)
    half = y * 0.5
    odd, negative = (half - half.do(ops.FLOOR)).equals(0.5), (x + x.like(1) / x) < 0
    result = (odd & negative).where(result * -1, result)
    undefined = (x < 0) & (size < math.inf) & y.do(ops.NE, y.do(ops.FLOOR))
    return undefined.do(ops.NOT).where(result, math.nan)


def _remainder(a: _Term, b: _Term) -> _Term:
    """Long division in base 2, whose subtractions are exact. It takes as many steps as the tile's largest quotient."""
    out, size, least = a.out, abs(a), abs(b)
    defined = (size < math.inf) & (a.like(0) < least)
    bits = (size.do(ops.LOG) - least.do(ops.LOG)) * math.log2(math.e) + 2
    steps = (defined & (least <= size)).where(bits.do(ops.FLOOR), 0).greatest(_MOST_DOUBLINGS)
    rest, divisor = size.variable(b), least.variable(a)
    with out.loop(steps):
        doubled = divisor * 2
        divisor.set((doubled <= rest).where(doubled, divisor))
    with out.loop(steps):
        rest.set((divisor <= rest).where(rest - divisor, rest))
        divisor.set((divisor * 0.5).do(ops.MAX, least))
    return defined.where((a < 0).where(rest * -1, a.equals(0).where(a, rest)), math.nan)


_FUNCTIONS: dict[ops.Op, Callable[..., _Term]] = {
    ops.TANH: lambda x: _rational(x, 8.5, _TANH),
    ops.ERF: lambda x: _rational(x, 3.8, _ERF),
    ops.EXPM1: _expm1,
    ops.LOG1P: _log1p,
    ops.ATAN: _atan,
    ops.SIN: lambda x: _sine(x, 0),
    ops.COS: lambda x: _sine(x, 1),
    ops.POW: _pow,
    ops.REM: _remainder,
}


def apply(out: Emitter, op: ops.Op, dtype: DType, *operands: Operand) -> Operand:
    """Any op but a cast. `dtype` is that of its last operand."""
    if not dtype.is_float:
        return maps.apply(out, op, dtype, *operands)
    if op in _FUNCTIONS:
        result = _FUNCTIONS[op](*(_Term(out, x) for x in operands)).x
    else:
        result = maps.apply(out, op, F32, *operands)
    return result if op.predicate or op is ops.SELECT else maps.cast(out, result, F32, dtype)
