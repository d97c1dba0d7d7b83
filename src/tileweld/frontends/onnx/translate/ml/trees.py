"""TreeEnsemble, TreeEnsembleClassifier and TreeEnsembleRegressor."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .....ir import ops
from .....ir.dtypes import FLOATS, DType
from .....ir.ops import Array
from ....compose.tensor import Tensor, concat
from ....compose.trees import Forest, Votes, score
from ...operation import Operation
from ...values import Value
from .encoders import pick
from .forests import numbers, read_by_ids, read_by_positions
from .scores import TRANSFORMS, best, both_classes, labels_of, second_if, transform_of, transformed
from .tables import constant, integers, rows, sized, strings

_AGGREGATES = {"AVERAGE": ops.SUM, "SUM": ops.SUM, "MIN": ops.MINIMUM, "MAX": ops.MAXIMUM}  # in TreeEnsemble's order


def _rows(op: Operation) -> Tensor:
    is_wide = op.input(0).dtype is DType.F64 or op.array("nodes_values_as_tensor", np.float32(0)).dtype == np.float64
    return rows(op, DType.F64 if is_wide else DType.F32)


def _always_voted(op: Operation, forest: Forest) -> Array:
    """For each target, whether some tree votes for it in every leaf."""
    ids, classes = integers(op, "nodes_treeids")[strings(op, "nodes_modes") == "LEAF"], forest.targets
    _, tree_of, sizes = np.unique(ids, return_inverse=True, return_counts=True)
    leaves, targets = np.divmod(np.unique(forest.votes.leaves * classes + forest.votes.targets), classes)
    pairs, counts = np.unique(tree_of[leaves] * classes + targets, return_counts=True)
    return np.isin(np.arange(classes), pairs[counts == sizes[pairs // classes]] % classes)


def _sums(op: Operation, x: Tensor, forest: Forest) -> tuple[Tensor, Tensor]:
    """Each target's score, and whether any leaf that the row reached has a vote for it."""
    votes, count, always = forest.votes, forest.targets, _always_voted(op, forest)
    if not np.any(doubtful := ~always[votes.targets]):
        return score(x, forest, ops.SUM), constant(op, always[None])
    tallies = Votes(votes.leaves[doubtful], votes.targets[doubtful] + count, np.ones_like(votes.weights[doubtful]))
    joined = Votes(*map(np.concatenate, zip(votes, tallies, strict=True)))
    both = score(x, forest._replace(votes=joined, targets=2 * count), ops.SUM)
    return both.slice(1, 0, count), (both.slice(1, count, count) > 0) | constant(op, always)


def _classifier(op: Operation) -> list[Tensor | Value]:
    x, labels, transform = _rows(op), labels_of(op, "classlabels_int64s"), transform_of(op)
    forest = read_by_ids(op, x.dtype.numpy, "class", len(labels))
    base = sized(op, "base_values", numbers(op, "base_values"), (0, len(labels), int(len(labels) == 2)))
    if len(labels) == 2:
        label, scores = _binary(op, x, forest, labels, base.tolist(), transform)
    elif base.size:
        scores = score(x, forest, ops.SUM) + constant(op, base, x.dtype)
        label, scores = pick(op, labels, best(scores)), transformed(scores, transform)
    else:
        scores, voted = _sums(op, x, forest)
        label, scores = pick(op, labels, best(voted.select(scores, -math.inf))), transformed(scores, transform)
    return [label, scores.cast(DType.F32)]


def _binary(
    op: Operation, x: Tensor, forest: Forest, labels: Array, base: list[float], transform: str
) -> tuple[Tensor | Value, Tensor]:
    """Exporters give all votes to the first class, and mean the score of the second. The rest is ONNX Runtime's way."""
    is_one_sided = len(np.unique(integers(op, "class_ids"))) == 1
    is_margin = not is_one_sided or bool(np.any(numbers(op, "class_weights") < 0))
    votes, threshold = forest.votes, 0 if is_margin else 0.5
    if not is_one_sided and labels.dtype != object:
        labels = np.arange(2)
    if not votes.targets.any() and len(base) < 2 and len(votes.leaves) == len(np.unique(votes.leaves)) == forest.leaves:
        decisive = score(x, forest._replace(targets=1), ops.SUM) + sum(base)
        return pick(op, labels, second_if(decisive > threshold)), both_classes(decisive, transform, is_margin)
    sums, voted = _sums(op, x, forest)
    first, second, has_first, has_second = (each.slice(1, n, 1) for each in (sums, voted) for n in (0, 1))
    if len(base) == 2:
        second = has_second.select(first + base[1], 0)
        first = has_second.select(-second, first + base[0])
    else:
        first += sum(base)
    first = has_first.select(first, 0)
    scores = transformed(concat([first, second], 1), transform)
    if len(base) < 2:
        scores = has_second.select(scores, both_classes(first, transform, is_margin))
    return pick(op, labels, second_if(has_second.select(second, first) > threshold)), scores


def _aggregated(op: Operation, x: Tensor, forest: Forest, aggregate: str, base: Array | None = None) -> Tensor:
    """Among several targets, one with no vote is 0, whatever its base value."""
    if (how := _AGGREGATES[aggregate]) is not ops.SUM:
        scores = score(x, forest, how)
        voted: Tensor | None = scores.differs(how.identity(x.dtype))
    else:
        scores, voted = (score(x, forest, how), None) if base is None or forest.targets == 1 else _sums(op, x, forest)
    scores = scores / len(forest.roots) if aggregate == "AVERAGE" else scores
    scores = scores if base is None else scores + constant(op, base, x.dtype)
    return scores if voted is None else voted.select(scores, 0)


def _regressor(op: Operation) -> Tensor:
    x, targets = _rows(op), op.positive("n_targets")
    aggregate = op.choice("aggregate_function", ("SUM", "AVERAGE", "MIN", "MAX"))
    base = sized(op, "base_values", numbers(op, "base_values"), (0, targets))
    forest = read_by_ids(op, x.dtype.numpy, "target", targets)
    scores = _aggregated(op, x, forest, aggregate, base if base.size else None)
    return transformed(scores, transform_of(op)).cast(DType.F32)


def _numbered(op: Operation, name: str, options: tuple[str, ...], default: int) -> str:
    if not 0 <= (number := op.integer(name, default)) < len(options):
        op.fail(f"its attribute {name!r} is {number}", f"Use a number from 0 to {len(options) - 1}.")
    return options[number]


def _ensemble(op: Operation) -> Tensor:
    dtype, x = op.input(0, FLOATS).dtype, _rows(op)
    aggregate = _numbered(op, "aggregate_function", tuple(_AGGREGATES), 1)
    scores = _aggregated(op, x, read_by_positions(op, x.dtype.numpy), aggregate)
    return transformed(scores, _numbered(op, "post_transform", TRANSFORMS, 0)).cast(dtype)


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor | Value]]] = {
    "TreeEnsemble": _ensemble,
    "TreeEnsembleClassifier": _classifier,
    "TreeEnsembleRegressor": _regressor,
}
