"""NumPy's ufuncs. NumPy itself says in which types each is computed."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...ir import ops
from ...ir.dtypes import DType
from ..compose import binary, elementwise, special
from ..compose.tensor import Tensor
from .array import FUNCTIONS, PROTOCOLS, Array, as_array
from .functions import stored
from .recording import Recording


def _primitive(op: ops.Op) -> Callable[..., Tensor]:
    return lambda x, *others: x.apply(op, *others)


def _truth(x: Tensor) -> Tensor:
    return x.cast(DType.BOOL)


def _cube_root(x: Tensor) -> Tensor:
    root = abs(x).apply(ops.POW, 1 / 3)
    polished = root - (root - abs(x) / (root * root)) / 3  # since 1 / 3 is rounded
    return binary.copy_sign(polished.equals(polished).select(polished, root), x)


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "equal": Tensor.equals,
    "not_equal": Tensor.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_UFUNCS: dict[str, Callable[..., Tensor]] = {
    **_COMPARISONS,
    **{name: _primitive(getattr(ops, name.upper())) for name in ("sqrt", "exp", "expm1", "log", "log1p", "tanh")},
    **{name: _primitive(getattr(ops, name.upper())) for name in ("sin", "cos", "erf", "add")},
    **{name: partial(elementwise.rounded, getattr(ops, name.upper())) for name in ("floor", "ceil", "trunc", "rint")},
    **{name: getattr(elementwise, name) for name in ("tan", "sinh", "cosh")},
    **{f"arc{name}": getattr(elementwise, f"a{name}") for name in ("sin", "cos", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("absolute", "fabs"), operator.abs),
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("power", "float_power"), elementwise.power),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "arctan": _primitive(ops.ATAN),
    "arctan2": binary.atan2,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "cbrt": _cube_root,
    "clip": elementwise.clip,
    "copysign": binary.copy_sign,
    "divide": operator.truediv,
    "erfc": special.erfc,
    "exp2": lambda x: x.constant(2).apply(ops.POW, x),
    "expit": elementwise.sigmoid,
    "floor_divide": binary.floor_divide,
    "fmax": partial(binary.ignoring_nan, ops.MAX),
    "fmin": partial(binary.ignoring_nan, ops.MIN),
    "fmod": _primitive(ops.REM),
    "gammaln": lambda x: x.equals(-math.inf).select(x, special.log_gamma(x)),
    "heaviside": lambda x, at_zero: x.equals(0).select(at_zero, elementwise.sign(x).at_least(0)),
    "hypot": binary.hypot,
    "invert": operator.invert,
    "isfinite": lambda x: x.equals(x) & ~elementwise.is_infinite(x),
    "isinf": elementwise.is_infinite,
    "isnan": lambda x: x.differs(x),
    "left_shift": _primitive(ops.SHL),
    "log10": partial(elementwise.logarithm, 10),
    "log2": partial(elementwise.logarithm, 2),
    "logaddexp": binary.log_add_exp,
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_not": lambda x: ~_truth(x),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a) ^ _truth(b),
    "matmul": operator.matmul,
    "maximum": Tensor.at_least,
    "minimum": Tensor.at_most,
    "multiply": operator.mul,
    "ndtr": special.normal_cdf,
    "negative": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "remainder": elementwise.floor_mod,
    "right_shift": _primitive(ops.SHR),
    "sign": elementwise.sign,
    "signbit": binary.sign_bit,
    "square": lambda x: x * x,
    "subtract": operator.sub,
    "vecdot": lambda a, b: (product := a * b).sum([product.rank - 1]).squeeze([product.rank - 1]),
}
_SCIPY = ("erf", "erfc", "expit", "gammaln", "ndtr", "cbrt", "exp2", "expm1", "log1p")
_ON_BITS = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
_REDUCERS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}


def kind_of(x: Array) -> Any:
    """As NumPy's rules of promotion take it."""
    return {"i": int, "f": float}.get(x.dtype.kind, x.dtype) if x.weak else x.dtype


def converted(x: Array, dtype: Any) -> Tensor:
    """A Python integer has to fit."""
    return x.tensor_as(x.recording.dtype(dtype))


def _compare_integers(name: str, a: Tensor, b: Tensor) -> Tensor:
    """Of any two types. No type holds both an int64 and a uint64."""
    compare = _COMPARISONS[name]
    if DType.U64 not in (a.dtype, b.dtype):
        return compare(a.cast(DType.I64), b.cast(DType.I64))  # type: ignore[no-any-return]
    first, second = ((x < 0).cast(DType.I32) for x in (a, b))
    return first.equals(second).select(compare(a.cast(DType.U64), b.cast(DType.U64)), compare(second, first))


def _call(recording: Recording, ufunc: np.ufunc, arrays: Sequence[Array], dtype: Any, out: Array | None) -> Tensor:
    name = ufunc.__name__
    if name in _COMPARISONS and all(x.dtype.kind in "iu" for x in arrays) and arrays[0].dtype != arrays[1].dtype:
        return _compare_integers(name, *(x.tensor for x in arrays))
    signature: dict[str, Any] = {} if dtype is None else {"signature": (*[None] * ufunc.nin, np.dtype(dtype))}
    kinds = [x.dtype if all(x.weak for x in arrays) else kind_of(x) for x in arrays]
    try:
        *types, result = ufunc.resolve_dtypes((*kinds, out.dtype if out is not None else None), **signature)
    except TypeError as error:
        recording.builder.fail(f"{error}. Change the types with .astype().")
    operands = [converted(x, own).widened() for x, own in zip(arrays, types, strict=True)]
    if name not in _ON_BITS and not name.startswith("logical"):
        operands = [x.cast(DType.I32) if x.dtype is DType.BOOL else x for x in operands]
    if name == "power" and operands[1].dtype.is_signed and (arrays[1].tensor.uniform_value() or -1) < 0:
        recording.forbid(operands[1] < 0, "an integer cannot have a negative power. Cast it to a float.")
    return _UFUNCS[name](*operands).cast(recording.dtype(result))


def _apply(recording: Recording, ufunc: np.ufunc, method: str, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    name = ufunc.__name__
    recording.step(name)
    if method == "reduce" and name in _REDUCERS:
        return getattr(np, _REDUCERS[name])(inputs[0], **{"axis": 0} | keywords)
    if method == "accumulate" and name in ("add", "multiply", "maximum", "minimum"):
        (out,) = keywords.pop("out", (None,))
        return stored(recording, FUNCTIONS["accumulate"](recording, _REDUCERS[name], inputs[0], **keywords), out)
    if method == "at" and f"{name}.at" in FUNCTIONS:
        return FUNCTIONS[f"{name}.at"](recording, *inputs)
    if ufunc is np.divmod and method == "__call__" and not keywords:
        return np.floor_divide(*inputs), np.remainder(*inputs)
    is_ours = name in _UFUNCS and (ufunc is getattr(np, name, None) or name in _SCIPY)
    if not is_ours or method not in ("__call__", "outer") or keywords.keys() - {"out", "where", "dtype"}:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return PROTOCOLS["untraceable"](recording, function, inputs, keywords)
    (out,), mask, dtype = keywords.get("out", (None,)), keywords.get("where", True), keywords.get("dtype")
    if out is not None and not isinstance(out, Array):
        recording.leave_to_numpy("it writes a traced value to an array that is not traced")
    if mask is not True and out is None:
        recording.refuse("`where` without `out` leaves elements undefined", "Write np.where(condition, a, b).")
    arrays = [as_array(recording, x) for x in inputs]
    if method == "outer":
        first, second = (x.tensor for x in arrays)
        arrays = [Array(recording, first.unsqueeze(range(first.rank, first.rank + second.rank))), arrays[1].copy()]
    result = _call(recording, ufunc, arrays, dtype, out)
    if out is None:
        return Array(recording, result)
    result = result.cast(out.tensor.dtype)
    out.assign(result if mask is True else _truth(as_array(recording, mask).tensor).select(result, out.tensor))
    return out


PROTOCOLS["ufunc"] = _apply
