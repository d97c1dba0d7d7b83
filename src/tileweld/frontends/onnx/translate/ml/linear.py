"""LinearClassifier and LinearRegressor."""

from __future__ import annotations

from collections.abc import Callable

from .....ir.ops import Array
from ....compose.tensor import Tensor
from ...operation import Operation
from ...values import Value
from .encoders import pick
from .scores import best, both_classes, labels_of, second_if, transform_of, transformed
from .tables import constant, floats, matrix, rows, sized


def affine(op: Operation, count: int, intercepts: Array) -> Tensor:
    """The input times so many rows of coefficients."""
    coefficients = matrix(op, "coefficients", count)
    products = rows(op, features=coefficients.shape[1]) @ constant(op, coefficients.T)
    return products + constant(op, intercepts) if intercepts.size else products


def _classifier(op: Operation) -> list[Tensor | Value]:
    op.ignore("multi_class")  # it tells how the model was trained
    labels, transform = labels_of(op), transform_of(op)
    intercepts = sized(op, "intercepts", floats(op, "intercepts"), (0, len(labels), 1 if len(labels) == 2 else 0))
    scores = affine(op, len(intercepts) or len(labels), intercepts)
    if len(intercepts) == 1 and len(labels) == 2:
        return [pick(op, labels, second_if(scores > 0)), both_classes(scores, transform, is_margin=False)]
    return [pick(op, labels, best(scores)), transformed(scores, transform)]


def _regressor(op: Operation) -> Tensor:
    targets = op.positive("targets", 1)
    intercepts = sized(op, "intercepts", floats(op, "intercepts"), (0, targets))
    return transformed(affine(op, targets, intercepts), transform_of(op))


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor | Value]]] = {
    "LinearClassifier": _classifier,
    "LinearRegressor": _regressor,
}
