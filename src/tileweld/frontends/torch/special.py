"""ATen's special functions, and its functions of a float's parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ml_dtypes

from ...ir import ops
from ...ir.build import control
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Node
from ..compose import bessel, binary, elementwise, special
from ..compose.tensor import Tensor
from .context import TRANSLATORS, Context, translates

_IN_FLOAT64: dict[str, Callable[[Tensor], Tensor]] = {
    "erfinv": lambda y: special.inverse_erf(y, 1 - abs(y)),
    "special_ndtri": lambda p: special.inverse_erf(2 * p - 1, 2 * p.at_most(1 - p)) * math.sqrt(2),
    "special_spherical_bessel_j0": lambda x: x.equals(0).select(
        1, elementwise.is_infinite(x).select(0, x.apply(ops.SIN) / x)
    ),
    "i0": partial(bessel.modified_i, 0, False),
    "special_i1": partial(bessel.modified_i, 1, False),
}
for _order in 0, 1:
    _IN_FLOAT64 |= {
        f"special_i{_order}e": partial(bessel.modified_i, _order, True),
        f"special_modified_bessel_i{_order}": partial(bessel.modified_i, _order, False),
        f"special_modified_bessel_k{_order}": partial(bessel.modified_k, _order, False),
        f"special_scaled_modified_bessel_k{_order}": partial(bessel.modified_k, _order, True),
        f"special_bessel_j{_order}": partial(bessel.first_kind, _order),
        f"special_bessel_y{_order}": partial(bessel.second_kind, _order),
    }
_IN_OWN_TYPE: dict[str, Callable[..., Tensor]] = {
    "angle": lambda x: (x < 0).select(math.pi, x.differs(x).select(x, 0)),
    "digamma": special.digamma,
    "erfc": special.erfc,
    "lgamma": special.log_gamma,
    "special_erfcx": special.erfcx,
    "special_zeta": special.zeta,
}
TRANSLATORS.update({name: partial(lambda f, c, x: f(c.tensor(x, DType.F64)), f) for name, f in _IN_FLOAT64.items()})
TRANSLATORS.update({name: partial(lambda f, c, *x: f(*map(c.operand, x)), f) for name, f in _IN_OWN_TYPE.items()})


@translates("polygamma")
def _polygamma(c: Context, n: int, x: Tensor) -> Tensor:
    x = c.tensor(x, DType.F64)
    if not 0 <= n <= 170:
        c.unsupported(f"the derivative of order {n}")
    return special.zeta(x.constant(n + 1), x) * ((-1.0) ** (n + 1) * math.factorial(n)) if n else special.digamma(x)


# Orthogonal polynomials

_Step = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # of x, a degree, and the values at it and before it


def _recurrence(c: Context, x: Tensor, degree: Tensor, first: Tensor, step: _Step) -> Tensor:
    """`first` has the degree 1. Eager stops at a NaN, and so does this once every element has one."""

    def body(b: Builder, turn: Node, carried: Sequence[Node]) -> control.Iteration:
        before, last, k = (Tensor(b, node) for node in (*carried, turn))
        at, wanted = (Tensor(b, b.capture(each.node)) for each in (x, degree))
        new = (k + 1 < wanted).select(step(at, (k + 1).cast(x.dtype), last, before), last)
        return control.Iteration(any_of((k + 2 < wanted) & new.equals(new)), [last.node, new.node])

    def any_of(flags: Tensor) -> Node:
        return flags.reduce(ops.ANY, range(flags.rank)).node

    starts = [each.broadcast(c.shape).node for each in (x.constant(1), first)]
    last = x.wrap(control.loop(c.builder, None, any_of(degree > 1), starts, body)[1])
    return (degree > 0).select(last, degree.equals(0).cast(x.dtype))


def _degree(c: Context, n: Any) -> Tensor:
    degree = c.operand(n)
    return (abs(degree) < 2.0**63).select(degree, -1).cast(DType.I64)


def _polynomial(first: Callable[[Tensor], Tensor], step: _Step, c: Context, x: Any, n: Any) -> Tensor:
    return _recurrence(c, x := c.operand(x), _degree(c, n), first(x), step)


def _hermite(factor: int, c: Context, x: Any, n: Any) -> Tensor:
    x, degree = c.operand(x), _degree(c, n)
    beyond = degree > (512 if x.dtype is DType.F64 else 128)  # eager gives up there
    result = _recurrence(c, x, beyond.select(0, degree), x * factor, lambda x, k, q, p: (x * q - k * p) * factor)
    return beyond.select(math.nan, result)


def _chebyshev(kind: str, is_shifted: bool, c: Context, given: Any, n: Any) -> Tensor:
    x, degree = c.operand(given) * 2 - 1 if is_shifted else c.operand(given), _degree(c, n)
    angle, in_closed_form = elementwise.acos(x.cast(DType.F64)), (abs(x) < 1) & (degree > 8)
    lead, wave = {"t": (0, ops.COS), "u": (1, ops.SIN), "v": (0.5, ops.COS), "w": (0.5, ops.SIN)}[kind]
    closed = ((degree.cast(DType.F64) + lead) * angle).apply(wave) / (angle * lead).apply(wave)
    first = x if kind == "t" else x + x + {"u": 0, "v": -1, "w": 1}[kind]
    result = _recurrence(c, x, in_closed_form.select(0, degree), first, lambda x, k, q, p: (x + x) * q - p)
    return in_closed_form.select(closed.cast(x.dtype), result)


TRANSLATORS.update(
    {
        **{f"special_chebyshev_polynomial_{kind}": partial(_chebyshev, kind, False) for kind in "tuvw"},
        **{f"special_shifted_chebyshev_polynomial_{kind}": partial(_chebyshev, kind, True) for kind in "tuvw"},
        "special_hermite_polynomial_h": partial(_hermite, 2),
        "special_hermite_polynomial_he": partial(_hermite, 1),
        "special_laguerre_polynomial_l": partial(
            _polynomial, lambda x: 1 - x, lambda x, k, q, p: ((k + k + (1 - x)) * q - k * p) / (k + 1)
        ),
        "special_legendre_polynomial_p": partial(
            _polynomial, lambda x: x, lambda x, k, q, p: ((k + k + 1) * x * q - k * p) / (k + 1)
        ),
    }
)


# A float's parts


def _shifted(x: Tensor, exponent: Tensor) -> Tensor:
    """x times a whole power of 2, which need not be a float64 itself."""
    exponent = elementwise.clip(exponent, -2200, 2200)
    third = (exponent / 3).apply(ops.TRUNC)
    factor = x.constant(2).apply(ops.POW, third)
    return x * factor * factor * x.constant(2).apply(ops.POW, exponent - 2 * third)


@translates("ldexp")
def _load_exponent(c: Context, x: Tensor, exponent: Tensor) -> Tensor:
    if exponent.dtype.is_float:
        return c.operand(x) * c.operand(2).apply(ops.POW, c.operand(exponent))
    return _shifted(x.cast(DType.F64), exponent.cast(DType.F64))


@translates("frexp")
def _parts(c: Context, x: Tensor) -> tuple[Tensor, Tensor]:
    x = x.cast(DType.F64)
    is_plain = (abs(x) > 0) & (abs(x) < math.inf)
    near = is_plain.select((elementwise.log(abs(x)) * (1 / math.log(2))).apply(ops.RINT), 0)
    is_low = is_plain & (abs(scaled := _shifted(x, -near)) >= 1)
    return is_low.select(scaled / 2, scaled), near + is_low.cast(DType.F64)


@translates("nextafter")
def _next_after(c: Context, x: Tensor, toward: Tensor) -> Tensor:
    limits = ml_dtypes.finfo(c.dtype.numpy)  # type: ignore[no-untyped-call]
    x, toward = (each.cast(c.dtype).cast(DType.F64) for each in (x, toward))
    mantissa, exponent = _parts(c, x)
    shrinks = x.differs(0) & (toward < x).equals(x > 0)
    exponent -= (shrinks & abs(mantissa).equals(0.5)).cast(DType.F64)
    least, most = float(limits.smallest_subnormal), float(limits.max)
    gap = x.equals(0).select(least, _shifted(x.constant(1), exponent - (limits.nmant + 1)).at_least(least))
    size = shrinks.select((abs(x) - gap).at_most(most), abs(x) + gap)
    moved = binary.copy_sign(size, x.equals(0).select(toward, x))
    return x.equals(toward).select(toward, (x.equals(x) & toward.equals(toward)).select(moved, math.nan))
