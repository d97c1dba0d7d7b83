"""ATen's functions of single elements, and its ops that make tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.graph import flat_index
from ...ir.sizes import Expr, maximum
from ..compose import binary, elementwise, random
from ..compose.tensor import Tensor
from .checks import require
from .context import TRANSLATORS, Context, translates


def _in_result_type(function: Callable[..., Tensor], c: Context, *operands: Any) -> Tensor:
    return function(*(x if x is None else c.operand(x) for x in operands))


def _in_common_type(function: Callable[..., Tensor], c: Context, *operands: Any) -> Tensor:
    common = c.promoted(len(operands))
    return function(*(c.operand(c.tensor(x, common), common) for x in operands))


def _on_truths(function: Callable[..., Tensor], c: Context, *operands: Any) -> Tensor:
    return function(*(c.tensor(x, DType.BOOL) for x in operands))


def _on_bits(function: Callable[..., Tensor], c: Context, *operands: Any) -> Tensor:
    return function(*(c.tensor(x, c.dtype) for x in operands))


def _times(x: Tensor, factor: Tensor) -> Tensor:
    return x if factor.uniform_value() == 1 else x * factor


def _clamp(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else x.at_least(low)
    return x if high is None else x.at_most(high)


_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    **{
        name: partial(lambda op, x: x.apply(op), getattr(ops, name.upper()))
        for name in ("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "atan", "erf")
    },
    **{name: partial(elementwise.rounded, getattr(ops, name.upper())) for name in ("floor", "ceil", "trunc")},
    **{
        name: getattr(elementwise, name)
        for name in ("tan", "sinh", "cosh", "asin", "acos", "asinh", "acosh", "atanh", "sigmoid", "leaky_relu", "mish")
    },
    **dict.fromkeys(("clamp", "hardtanh"), _clamp),
    "abs": operator.abs,
    "add": lambda a, b, alpha: a + _times(b, alpha),
    "atan2": binary.atan2,
    "copysign": binary.copy_sign,
    "elu": lambda x, alpha, scale, inner: _times((x > 0).select(x, _times(x, inner).apply(ops.EXPM1) * alpha), scale),
    "exp2": lambda x: x.constant(2).apply(ops.POW, x),
    "fmax": partial(binary.ignoring_nan, ops.MAX),
    "fmin": partial(binary.ignoring_nan, ops.MIN),
    "hypot": binary.hypot,
    "log10": partial(elementwise.logarithm, 10),
    "log2": partial(elementwise.logarithm, 2),
    "logaddexp": binary.log_add_exp,
    "maximum": Tensor.at_least,
    "minimum": Tensor.at_most,
    "mul": operator.mul,
    "neg": operator.neg,
    "prims.fma": lambda a, b, c: a * b + c,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: x.at_least(0),
    "rsqrt": lambda x: 1 / elementwise.sqrt(x),
    "sign": lambda x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype),
    "silu": elementwise.swish,
    "sub": lambda a, b, alpha: a - _times(b, alpha),
}
_PREDICATES: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "eq": Tensor.equals,
    "ne": Tensor.differs,
    "isnan": lambda x: x.differs(x),
    "isinf": elementwise.is_infinite,
    "signbit": lambda x: binary.sign_bit(x) if x.dtype.is_float else x < 0,
}
_LOGIC: dict[str, Callable[..., Tensor]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
}
_SHIFTS = {"bitwise_left_shift": ops.SHL, "__lshift__": ops.SHL, "bitwise_right_shift": ops.SHR, "__rshift__": ops.SHR}

TRANSLATORS.update({name: partial(_in_result_type, function) for name, function in _ARITHMETIC.items()})
TRANSLATORS.update({name: partial(_in_common_type, function) for name, function in _PREDICATES.items()})
TRANSLATORS.update({f"logical_{name}": partial(_on_truths, function) for name, function in _LOGIC.items()})
TRANSLATORS.update({f"bitwise_{name}": partial(_on_bits, function) for name, function in _LOGIC.items()})
TRANSLATORS.update(
    {name: partial(_on_bits, partial(lambda op, a, b: a.apply(op, b), op)) for name, op in _SHIFTS.items()}
)


@translates("pow")
def _power(c: Context, x: Any, power: Any) -> Tensor:
    """PyTorch's is a plain square root at 0.5."""
    base, exponent = c.operand(x), c.operand(power)
    if not c.dtype.is_float and isinstance(power, int | Expr):
        c.builder.require_at_most(0, power, "it raises integers to the negative power {right}. Cast them first.")
    if c.dtype.is_float and not exponent.rank and (known := exponent.uniform_value()) in (0.5, -0.5):
        return elementwise.sqrt(base) if known == 0.5 else 1 / elementwise.sqrt(base)
    return elementwise.power(base, exponent)


def _divisor(c: Context, value: Any) -> Tensor:
    divisor, problem = c.operand(value), "ZeroDivisionError: it divides an integer by 0. Check the divisor."
    if not c.dtype.is_float and 0 not in c.shape:
        if isinstance(value, Expr):
            c.builder.require_at_most(1, maximum(value, -value), problem)
        else:
            require(divisor.differs(0), problem)
    return divisor


TRANSLATORS["fmod"] = lambda c, a, b: c.operand(a).apply(ops.REM, _divisor(c, b))
TRANSLATORS["remainder"] = lambda c, a, b: elementwise.floor_mod(c.operand(a), _divisor(c, b))


@translates("div", "true_divide")
def _divide(c: Context, a: Any, b: Any, rounding: str | None = None) -> Tensor:
    a, b = c.operand(a), _divisor(c, b)
    if rounding == "floor":
        return binary.floor_divide(a, b)
    return elementwise.rounded(ops.TRUNC, a / b) if rounding else a / b


@translates("round")
def _round(c: Context, x: Tensor, decimals: int = 0) -> Tensor:
    x, scale = x.widened(), 10.0 ** abs(decimals)
    if not decimals:
        return elementwise.rounded(ops.RINT, x)
    return (x * scale).apply(ops.RINT) / scale if decimals > 0 else (x / scale).apply(ops.RINT) * scale


@translates("gelu")
def _gelu(c: Context, x: Tensor, approximate: str) -> Tensor:
    return (elementwise.tanh_gelu if approximate == "tanh" else elementwise.gelu)(x.widened())


@translates("where")
def _where(c: Context, condition: Tensor, a: Any, b: Any) -> Tensor:
    return condition.cast(DType.BOOL).select(c.tensor(a, c.dtype), c.tensor(b, c.dtype))


@translates("_assert_async")
def _assert(c: Context, condition: Tensor, message: str = "an assertion failed") -> list[None]:
    require(condition, f"{message.rstrip('.')}. Check the inputs.")
    return [None]


# Making tensors. The importer gives every result its type, and broadcasts it to its shape.

TRANSLATORS.update(
    dict.fromkeys(
        ("clone", "alias", "detach", "lift_fresh", "lift_fresh_copy", "_to_copy", "prims.convert_element_type"),
        lambda c, x, *_: x,
    )
)
TRANSLATORS.update(
    dict.fromkeys(("full", "full_like", "fill", "copy"), lambda c, _, value, *options: c.tensor(value, c.dtype))
)
TRANSLATORS.update(
    dict.fromkeys(("empty", "empty_strided", "empty_permuted", "zeros"), lambda c, *_: c.tensor(0, c.dtype))
)
TRANSLATORS["scalar_tensor"] = lambda c, value, *_: c.tensor(value, c.dtype)
TRANSLATORS["prims.iota"] = lambda c, length, start, step, *_: Tensor(
    c.builder, c.builder.iota(c.shape, lambda i: start + i * step, c.dtype)
)


@translates("arange")
def _arange(c: Context, *arguments: Any) -> Tensor:
    start, step = 0 if c.overload == "default" else arguments[0], arguments[2] if c.overload == "start_step" else 1
    if not any(isinstance(x, float | Tensor) for x in (start, step)):
        return Tensor(c.builder, c.builder.iota(c.shape, lambda i: start + i * step, c.dtype))
    wide = DType.F64 if c.dtype.is_float else DType.I64
    return Tensor(c.builder, c.builder.iota(c.shape, lambda i: i, wide)) * c.tensor(step, wide) + c.tensor(start, wide)


# Random numbers


def _bits(c: Context) -> random.Words:
    shape, key = c.shape, c.importer.random_key()
    return random.threefry(key, key.wrap(c.builder.iota(shape, lambda *i: flat_index(i, shape))))


def _require_default_generator(c: Context) -> None:
    if c.node.kwargs.get("generator") is not None:
        c.unsupported("a generator of its own")


@translates("rand", "rand_like")
def _uniform(c: Context, *_: Any) -> Tensor:
    _require_default_generator(c)
    fraction = random.fraction(_bits(c), c.dtype)
    steps = {DType.F16: 2**11, DType.BF16: 2**8}.get(c.dtype)  # rounding up would reach 1
    return (fraction * steps).apply(ops.FLOOR) / steps if steps else fraction


@translates("randn", "randn_like")
def _normal(c: Context, *_: Any) -> Tensor:
    _require_default_generator(c)
    tail, turn = (random.fraction(_bits(c), c.dtype) for _ in range(2))
    return elementwise.sqrt((-tail).apply(ops.LOG1P) * -2) * (turn * (2 * math.pi)).apply(ops.COS)


@translates("bernoulli")
def _bernoulli(c: Context, x: Tensor, p: Any = None, *_: Any) -> Tensor:
    _require_default_generator(c)
    chance = c.tensor(x if p is None else p, DType.F64 if x.dtype is DType.F64 else DType.F32)
    require((chance >= 0) & (chance <= 1), "a probability is not between 0 and 1. Check the inputs.")
    return random.fraction(_bits(c), DType.F32) < chance.cast(DType.F32)


@translates("native_dropout")
def _dropout(c: Context, x: Tensor, p: Any, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x, c.tensor(True, DType.BOOL)
    share, wide = c.tensor(p, DType.F64), x.widened()
    kept = random.fraction(_bits(c), DType.F32) >= share.cast(DType.F32)
    return wide * kept.cast(wide.dtype) * (share < 1).select(1 / (1 - share), 0).cast(wide.dtype), kept
