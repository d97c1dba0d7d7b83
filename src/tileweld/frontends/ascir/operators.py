"""AscIR's ops: their inputs and attributes, and what the pointwise ones and the reductions compute."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from ...ir import ops
from ...ir.dtypes import DType
from ..compose import elementwise, statistics
from ..compose.tensor import Tensor

_BUFFER, _COMPUTE = 0, 1
_NO_UNIT, _MTE2, _MTE3, _VECTOR, _CUBE = 0, 2, 3, 5, 6


class Kind(IntEnum):
    """The numbers are those of `api.compute_type`."""

    LOAD = 0
    STORE = 1
    ELEMENTWISE = 3
    BROADCAST = 4
    REDUCE = 5
    TRANSPOSE = 6
    CONCAT = 7
    GATHER = 8
    CUBE = 9
    SPLIT = 10
    BUFFER = 11  # "invalid": it names memory, and computes nothing


@dataclass(frozen=True)
class Operator:
    kind: Kind
    inputs: tuple[str, ...]
    attributes: Mapping[str, str] = field(default_factory=dict)  # the field of AttrDef that holds each
    compute: Callable[..., Tensor] | None = None  # takes the operands, a reduction's axes, then the attributes
    predicate: bool = False  # its result is 0 or 1, in whatever type its output declares

    @property
    def api(self) -> tuple[int, int, int]:
        """`api.type`, `api.compute_type` and `api.unit`."""
        units = {Kind.BUFFER: _NO_UNIT, Kind.LOAD: _MTE2, Kind.GATHER: _MTE2, Kind.STORE: _MTE3, Kind.CUBE: _CUBE}
        return _BUFFER if self.kind is Kind.BUFFER else _COMPUTE, int(self.kind), units.get(self.kind, _VECTOR)


def _truth(x: Tensor) -> Tensor:
    return x if x.dtype is DType.BOOL else x.differs(0)


def _primitive(op: ops.Op) -> Callable[..., Tensor]:
    return lambda x, *others: x.apply(op, *others)


def _wide(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a composition, whose steps need more range than a half type has."""

    def compute(x: Tensor, *others: object, **attributes: float) -> Tensor:
        wide = [other.widened() if isinstance(other, Tensor) else other for other in others]
        return function(x.widened(), *wide, **attributes).cast(x.dtype)

    return compute


def _rounding(op: ops.Op) -> Callable[[Tensor], Tensor]:
    return lambda x: x if x.dtype.is_integer else x.apply(op)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_float:
        return (a / b).apply(ops.FLOOR)
    rest = a.apply(ops.REM, b)
    return a / b - (rest.differs(0) & ((rest < 0) ^ (b < 0))).cast(a.dtype)


def _select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return _truth(condition).select(a, b)


def _reduction(reduction: ops.Reduction) -> Callable[..., Tensor]:
    return lambda x, axes: x.reduce(reduction, axes)


_ONE, _TWO, _THREE = ("x",), ("x1", "x2"), ("x1", "x2", "x3")
_UNARY: dict[str, Callable[..., Tensor]] = {
    **{op.name.title(): _primitive(op) for op in (ops.ABS, ops.NEG, ops.EXP, ops.SQRT, ops.ERF, ops.TANH)},
    "Ln": elementwise.log,
    "Rsqrt": _wide(lambda x: 1 / elementwise.sqrt(x)),
    "Reciprocal": lambda x: 1 / x,
    "Sigmoid": _wide(elementwise.sigmoid),
    "Gelu": _wide(elementwise.tanh_gelu),
    "Relu": lambda x: x.at_least(0),
    "Sign": elementwise.sign,
    "Round": _rounding(ops.RINT),
    "Floor": _rounding(ops.FLOOR),
    "Ceil": _rounding(ops.CEIL),
    "Sin": _primitive(ops.SIN),
    "Cos": _primitive(ops.COS),
    "Exp2": lambda x: x.constant(2).apply(ops.POW, x),
    "Log2": _wide(lambda x: elementwise.log(x) / math.log(2)),
    "BitwiseNot": _primitive(ops.NOT),
    **dict.fromkeys(("Ub2ub", "Nop"), lambda x: x),
}
_BINARY: dict[str, Callable[..., Tensor]] = {
    **{op.name.title(): _primitive(op) for op in (ops.ADD, ops.SUB, ops.MUL, ops.DIV)},
    "TrueDiv": _primitive(ops.DIV),
    "FloorDiv": _wide(_floor_divide),
    "Pow": elementwise.power,
    "Maximum": _primitive(ops.MAX),
    "Minimum": _primitive(ops.MIN),
    "Mod": _primitive(ops.REM),
    "LShift": _primitive(ops.SHL),
    "RShift": _primitive(ops.SHR),
    **{f"Bitwise{op.name.title()}": _primitive(op) for op in (ops.AND, ops.OR, ops.XOR)},
}
_TERNARY: dict[str, Callable[..., Tensor]] = {
    "Select": _select,
    "Where": _select,
    "ClipByValue": elementwise.clip,
    "Fma": _wide(lambda a, b, c: a * b + c),
}
_UNARY_TESTS: dict[str, Callable[..., Tensor]] = {
    "Isnan": lambda x: x.differs(x),
    "IsFinite": lambda x: abs(x) < math.inf if x.dtype.is_float else x.equals(x),
    "LogicalNot": lambda x: ~_truth(x),
}
_BINARY_TESTS: dict[str, Callable[..., Tensor]] = {
    **{op.name.title(): _primitive(op) for op in (ops.EQ, ops.NE, ops.LT, ops.LE)},
    "Gt": lambda a, b: a > b,
    "Ge": lambda a, b: a >= b,
    "LogicalAnd": lambda a, b: _truth(a) & _truth(b),
    "LogicalOr": lambda a, b: _truth(a) | _truth(b),
}
_REDUCTIONS = {"Sum": ops.SUM, "Prod": ops.PRODUCT, "Max": ops.MAXIMUM, "Min": ops.MINIMUM}
_MATMUL_INPUTS = {"": (), "Bias": ("bias",), "Offset": ("offset_w",), "OffsetBias": ("bias", "offset_w")}
_MATMUL_ATTRIBUTES = ("offset_x", "has_relu", "enable_hf32")

OPERATORS: Mapping[str, Operator] = {
    "Data": Operator(Kind.BUFFER, (), {"index": "i"}),
    "Scalar": Operator(Kind.BUFFER, (), {"value": "s", "index": "i"}),
    "IndexExpr": Operator(Kind.BUFFER, (), {"expr": "expression"}),
    "Output": Operator(Kind.BUFFER, _ONE, {"index": "i"}),
    "Workspace": Operator(Kind.BUFFER, _ONE),
    **dict.fromkeys(("Load", "Nddma"), Operator(Kind.LOAD, _ONE, {"offset": "expression"})),
    "Store": Operator(Kind.STORE, _ONE, {"offset": "expression"}),
    **dict.fromkeys(("Cast", "Pad", "RemovePad"), Operator(Kind.ELEMENTWISE, _ONE)),
    "Broadcast": Operator(Kind.BROADCAST, _ONE, compute=lambda x: x),  # the view says it all
    "Transpose": Operator(Kind.TRANSPOSE, _ONE, compute=lambda x: x),
    **{name: Operator(Kind.ELEMENTWISE, _ONE, compute=f) for name, f in _UNARY.items()},
    **{name: Operator(Kind.ELEMENTWISE, _TWO, compute=f) for name, f in _BINARY.items()},
    **{name: Operator(Kind.ELEMENTWISE, _THREE, compute=f) for name, f in _TERNARY.items()},
    **{name: Operator(Kind.ELEMENTWISE, _ONE, compute=f, predicate=True) for name, f in _UNARY_TESTS.items()},
    **{name: Operator(Kind.ELEMENTWISE, _TWO, compute=f, predicate=True) for name, f in _BINARY_TESTS.items()},
    "LeakyRelu": Operator(
        Kind.ELEMENTWISE,
        _ONE,
        {"negative_slope": "f"},
        _wide(lambda x, negative_slope=0.0: elementwise.leaky_relu(x, negative_slope)),
    ),
    "Axpy": Operator(Kind.ELEMENTWISE, _TWO, {"alpha": "f"}, _wide(lambda a, b, alpha=1.0: a + b * alpha)),
    **{name: Operator(Kind.REDUCE, _ONE, compute=_reduction(r)) for name, r in _REDUCTIONS.items()},
    "Mean": Operator(Kind.REDUCE, _ONE, compute=_wide(statistics.mean)),
    "Any": Operator(Kind.REDUCE, _ONE, {}, lambda x, axes: _truth(x).reduce(ops.ANY, axes), predicate=True),
    "All": Operator(Kind.REDUCE, _ONE, {}, lambda x, axes: _truth(x).reduce(ops.EVERY, axes), predicate=True),
    "Gather": Operator(Kind.GATHER, _TWO, {"axis": "i"}),
    "Concat": Operator(Kind.CONCAT, _ONE),
    "Split": Operator(Kind.SPLIT, _ONE, {"index": "i", "gid": "i"}),
    **{
        f"{name}{suffix}": Operator(
            Kind.CUBE, (*_TWO, *more), dict.fromkeys((f"{flag}_x1", f"{flag}_x2", *_MATMUL_ATTRIBUTES), "i")
        )
        for name, flag in (("MatMul", "transpose"), ("BatchMatMul", "adj"))
        for suffix, more in _MATMUL_INPUTS.items()
    },
}
