"""SVMClassifier and SVMRegressor."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .....ir import ops
from .....ir.dtypes import DType
from .....ir.ops import Array
from ....compose.elementwise import clip, exp, power, sigmoid
from ....compose.routines import routine, workers
from ....compose.tensor import Tensor
from ...operation import Operation
from ...values import Value
from .encoders import pick
from .linear import affine
from .scores import best, both_classes, labels_of, transform_of, transformed
from .tables import constant, floats, integers, matrix, rows, sized

_LEAST_CHANCE = 1e-7  # that one class of a pair beats the other


def _kernel(op: Operation, count: int) -> Tensor:
    """Of each row with each of the support vectors."""
    kind, vectors = op.choice("kernel_type", ("LINEAR", "POLY", "RBF", "SIGMOID")), matrix(op, "support_vectors", count)
    gamma, offset, degree = sized(op, "kernel_params", floats(op, "kernel_params"), (0, 3)).tolist() or (0, 0, 0)
    x, columns = rows(op, features=vectors.shape[1]), constant(op, vectors.T)
    if kind == "RBF":  # as a matmul, the distance between close points would cancel
        difference = x.unsqueeze([2]) - columns
        return exp((difference * difference).sum([1]).squeeze([1]) * -gamma)
    if kind == "LINEAR":
        return x @ columns
    inner = x @ columns * gamma + offset
    return inner.apply(ops.TANH) if kind == "SIGMOID" else power(inner, inner.constant(degree))


def _without_vectors(op: Operation, count: int) -> Tensor:
    op.ignore("kernel_type", "kernel_params", "support_vectors")
    return affine(op, count, _rho(op))


def _rho(op: Operation) -> Array:
    if not (rho := floats(op, "rho")).size:
        op.fail("its attribute 'rho' is missing")
    return rho[:1]


def _regressor(op: Operation) -> Tensor:
    transform_of(op)  # ONNX Runtime applies none
    if (count := op.integer("n_supports", 0)) > 0:
        coefficients = sized(op, "coefficients", floats(op, "coefficients"), [count])
        y = _kernel(op, count) @ constant(op, coefficients[:, None]) + constant(op, _rho(op))
    else:
        y = _without_vectors(op, 1)
    return (y > 0).select(y.constant(1), -1) if op.flag("one_class") else y


def _for_pairs(op: Operation, name: str, count: int) -> Tensor:
    table = floats(op, name)
    return constant(op, sized(op, name, table[:count], [count]))


def _decisions(op: Operation, counts: Array) -> Tensor:
    """For each pair of classes a < b, a score that is positive if a wins."""
    classes, total = len(counts), int(counts.sum())
    coefficients = sized(op, "coefficients", floats(op, "coefficients"), [(classes - 1) * total]).reshape(-1, total)
    kernel, (first, second) = _kernel(op, total), np.triu_indices(classes, 1)
    rho = _for_pairs(op, "rho", len(first))
    if classes == 2:
        return kernel @ constant(op, coefficients.T) + rho
    # Each vector has a coefficient against each other class. A class with few vectors repeats one, with zeros.
    places = np.arange(counts.max())
    is_own = places < counts[:, None]
    vectors = np.minimum((np.cumsum(counts) - counts)[:, None] + places * is_own, total - 1)
    weights = constant(op, coefficients.T[vectors] * is_own[..., None])
    sums = (kernel.take(constant(op, vectors), 1).transpose([1, 0, 2]) @ weights).transpose([1, 0, 2])
    sums = sums.reshape([kernel.shape[0], classes * (classes - 1)])
    sides = first * (classes - 1) + second - 1, second * (classes - 1) + first
    return sums.take(constant(op, sides[0]), 1) + sums.take(constant(op, sides[1]), 1) + rho


def _wins(op: Operation, decisions: Tensor, classes: int) -> Tensor:
    """How many of the others each class beats."""
    first, second = np.triu_indices(classes, 1)
    order = np.argsort(np.concatenate([first, second]), kind="stable").reshape(classes, -1)
    first_wins = decisions.take(constant(op, order % len(first)), 1) > 0
    return first_wins.equals(constant(op, order < len(first))).cast(DType.I32).sum([2]).squeeze([2])


def _probabilities(op: Operation, decisions: Tensor, classes: int) -> Tensor:
    """Platt's scaling of each pair, and then their coupling."""
    count, pairs = decisions.shape[0], classes * (classes - 1) // 2
    chances = sigmoid(-(decisions * _for_pairs(op, "prob_a", pairs) + _for_pairs(op, "prob_b", pairs)))
    results = [(DType.F32, (count, classes)), (DType.F64, (workers(count), classes + 2, classes))]
    operands = [clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE)]
    return routine(op.builder, "coupling", DType.F32, operands, results, (count, classes))[0]


def _classifier(op: Operation) -> list[Tensor | Value]:
    labels, transform, counts = labels_of(op), transform_of(op), integers(op, "vectors_per_class")
    classes, calibrated = len(labels), floats(op, "prob_a").size + floats(op, "prob_b").size > 0
    if not counts.any():
        scores = _without_vectors(op, classes)
        chosen = best(scores)
        if classes == 2 and not calibrated:  # the second wins if either score is high
            top = scores.max([1]).squeeze([1])
            chosen = (top >= 0.5 if np.all(floats(op, "coefficients") >= 0) else top > 0).select(1, chosen)
        return [pick(op, labels, chosen), transformed(scores, transform)]
    if classes < 2 or len(counts) != classes or counts.min() < 0:
        op.fail(f"its {classes} classes cannot have {counts.tolist()} support vectors")
    decisions = _decisions(op, counts)
    label = pick(op, labels, best(_wins(op, decisions, classes)))  # which need not be the most probable
    if calibrated:
        return [label, transformed(_probabilities(op, decisions, classes), transform)]
    if classes == 2:
        return [label, both_classes(decisions, transform, is_margin=transform == "NONE")]
    return [label, transformed(decisions, transform)]


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor | Value]]] = {
    "SVMClassifier": _classifier,
    "SVMRegressor": _regressor,
}
