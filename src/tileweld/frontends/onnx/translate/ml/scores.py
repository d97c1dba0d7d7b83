"""What classifiers and regressors share: the transforms of their scores, and the choice of a label."""

from __future__ import annotations

import math

from .....ir import ops
from .....ir.dtypes import DType
from .....ir.ops import Array
from ....compose import statistics
from ....compose.elementwise import exp, log, sigmoid, sign, sqrt
from ....compose.tensor import Tensor, concat
from ...operation import Operation
from .tables import integers, one_of, strings

# As ONNX Runtime numbers them for TreeEnsemble. The specification has 1 and 2 the other way round.
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
_NEARLY_ZERO = 1e-7  # SOFTMAX_ZERO leaves out the scores up to this
_WINITZKI = 0.147


def transform_of(op: Operation) -> str:
    return op.choice("post_transform", TRANSFORMS)


def labels_of(op: Operation, name: str = "classlabels_ints") -> Array:
    return one_of(op, **{name: integers(op, name)}, classlabels_strings=strings(op, "classlabels_strings"))


def transformed(scores: Tensor, transform: str) -> Tensor:
    """Of [rows, columns]. PROBIT is the only one that applies to a single column."""
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return sigmoid(scores)
    if transform == "SOFTMAX":
        return statistics.softmax(scores, [1])
    powers = (abs(scores) <= _NEARLY_ZERO).select(0, exp(scores - scores.max([1])))
    return powers / powers.sum([1])


def both_classes(score: Tensor, transform: str, is_margin: bool) -> Tensor:
    """Two columns from that of the second class, which is a margin or else a probability. No softmax applies."""
    negated = transform == "LOGISTIC" or (is_margin and transform != "PROBIT")
    scores = concat([-score if negated else 1 - score, score], 1)
    return scores if transform.startswith("SOFTMAX") else transformed(scores, transform)


def best(scores: Tensor) -> Tensor:
    """The first column with a row's largest score. A NaN wins only in the first column."""
    if scores.dtype.is_float:
        scores = (scores.differs(scores) & (scores.positions(1, DType.I32) > 0)).select(-math.inf, scores)
    return statistics.arg_extreme(scores, 1, ops.MAXIMUM).squeeze([1])


def second_if(condition: Tensor) -> Tensor:
    """The number of one of two classes, for each of [rows, 1]."""
    return condition.cast(DType.I64).squeeze([1])


def _probit(p: Tensor) -> Tensor:
    """By Winitzki's approximation of the inverse of erf, as in ONNX Runtime. It cancels in float32."""
    x = 2 * p.cast(DType.F64) - 1
    logarithm = log((1 - x) * (1 + x))
    middle = 2 / (math.pi * _WINITZKI) + 0.5 * logarithm
    square = (sqrt(middle * middle - logarithm / _WINITZKI) - middle).at_least(0)
    return (sign(x) * sqrt(2 * square)).cast(p.dtype)
