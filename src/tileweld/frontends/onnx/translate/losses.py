"""Classification losses."""

from __future__ import annotations

from collections.abc import Callable

from ....ir.dtypes import FLOATS, DType
from ...compose import elementwise, statistics
from ...compose.tensor import Tensor
from ..operation import Operation
from .indexing import INDICES


def _loss(op: Operation, scores: Tensor, of_score: Callable[[Tensor], Tensor]) -> Tensor:
    """`of_score` turns the score of the right class into the loss of that sample."""
    labels = op.input(1, INDICES).cast(DType.I64)
    labels.require_shape([scores.shape[0], *scores.shape[2:]])
    ignored = labels.equals(op.integer("ignore_index")) if op.has("ignore_index") else None
    if ignored:
        labels = ignored.select(0, labels)
    losses = of_score(scores.gather(labels.shape, lambda *i: (i[0], labels, *i[1:])).widened())
    weights = None
    if by_class := op.optional(2, [scores.dtype]):
        by_class.require_shape([scores.shape[1]])
        weights = by_class.take(labels, 0).widened()
        losses *= weights
    if ignored:
        losses, weights = ignored.select(0, losses), ignored.select(0, weights or losses.constant(1))
    reduction, axes = op.choice("reduction", ("mean", "sum", "none")), range(labels.rank)
    if reduction == "sum":
        losses = losses.sum(axes).squeeze(axes)
    elif reduction == "mean":
        losses = (losses.sum(axes) / weights.sum(axes) if weights else statistics.mean(losses, axes)).squeeze(axes)
    return losses.cast(scores.dtype)


def _negative_log_likelihood(op: Operation) -> Tensor:
    return _loss(op, op.input(0, FLOATS, range(2, 64)), lambda score: -score)


def _softmax_cross_entropy(op: Operation) -> list[Tensor]:
    scores = op.input(0, FLOATS, range(2, 64))
    # Picking from the scores, not from their log-softmax, spares storing that where it is not an output.
    peak = scores.widened().max([1])
    shifted = scores.widened() - peak
    spread = elementwise.log(elementwise.exp(shifted).sum([1]))
    loss = _loss(op, scores, lambda score: spread.squeeze([1]) - (score - peak.squeeze([1])))
    return [loss, (shifted - spread).cast(scores.dtype)]


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor]]] = {
    "NegativeLogLikelihoodLoss": _negative_log_likelihood,
    "SoftmaxCrossEntropyLoss": _softmax_cross_entropy,
}
