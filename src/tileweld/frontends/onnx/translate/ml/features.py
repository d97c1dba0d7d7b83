"""Ops that scale, fill in, pick and join features."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .....ir.dtypes import NUMBERS, DType
from .....ir.ops import Array
from .....ir.sizes import maximum, minimum
from ....compose import movement, statistics
from ....compose.tensor import Tensor, concat
from ...operation import Operation
from ..indexing import INDICES
from .tables import constant, floats, integers, one_of, require_features, sized


def _per_feature(op: Operation, x: Tensor, table: Array) -> Tensor:
    """One value may serve them all."""
    if table.size == 1:
        return constant(op, table, x.dtype).squeeze([0])
    require_features(op, x, table.size)
    return constant(op, table, x.dtype)


def _scaler(op: Operation) -> Tensor:
    x, offset, scale = op.input(0, NUMBERS), floats(op, "offset"), floats(op, "scale")
    x = x if x.dtype is DType.F64 else x.cast(DType.F32)
    x = x - _per_feature(op, x, offset) if offset.size else x
    return (x * _per_feature(op, x, scale) if scale.size else x).cast(DType.F32)


def _imputer(op: Operation) -> Tensor:
    x, real, whole = op.input(0, NUMBERS), op.real("replaced_value_float", 0.0), op.integer("replaced_value_int64", 0)
    values = one_of(
        op,
        imputed_value_floats=floats(op, "imputed_value_floats"),
        imputed_value_int64s=integers(op, "imputed_value_int64s"),
    )
    if (values.dtype.kind == "f") != x.dtype.is_float:
        op.fail(f"it imputes values of type {values.dtype} in an input of type {x.dtype}", "Cast the input.")
    if x.dtype.is_float:
        missing = x.differs(x) if math.isnan(real) else x.equals(real)
    else:
        missing = x.cast(DType.I64).equals(whole)
    return missing.select(_per_feature(op, x, values), x)


def _normalizer(op: Operation) -> Tensor:
    x, kind = op.input(0, NUMBERS, ranks=(1, 2)).cast(DType.F32), op.choice("norm", ("MAX", "L1", "L2"))
    if kind == "MAX":  # of the values, not of their magnitudes
        norm = x.differs(x).select(-math.inf, x).max([x.rank - 1])
    else:
        norm = statistics.norm(x, [x.rank - 1], int(kind[1]))
    return x / norm.equals(0).select(1, norm)


def _binarizer(op: Operation) -> Tensor:
    x = op.input(0, NUMBERS)
    return ((x.widened() if x.dtype.is_float else x.cast(DType.F64)) > op.real("threshold", 0.0)).cast(x.dtype)


def _extractor(op: Operation) -> Tensor:
    x, indices = op.input(0, ranks=range(1, 64)), op.input(1, INDICES).reshape([None])
    return x.take(indices, x.rank - 1).unsqueeze([0] if x.rank == 1 else [])


def _vectorizer(op: Operation) -> Tensor:
    widths = sized(op, "inputdimensions", integers(op, "inputdimensions"), [len(op.values(0))])
    if not widths.size or np.any(widths < 0):
        op.fail(f"its inputs cannot have the widths {widths.tolist()}")
    parts = []
    for position, width in enumerate(widths.tolist()):
        x = op.input(position, NUMBERS, ranks=range(1, 64)).cast(DType.F32)
        x = movement.flatten(x, int(x.rank > 1))
        own = x.shape[1]
        parts.append(movement.pad(x.slice(1, 0, minimum(own, width)), [0, 0], [0, maximum(width - own, 0)]))
    return concat(parts, 1)


OPS: dict[str, Callable[[Operation], Tensor]] = {
    "ArrayFeatureExtractor": _extractor,
    "Binarizer": _binarizer,
    "FeatureVectorizer": _vectorizer,
    "Imputer": _imputer,
    "Normalizer": _normalizer,
    "Scaler": _scaler,
}
