"""TfIdfVectorizer, on integers. It compares every n-gram of its pool with every position of its input."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from ....ir.dtypes import DType
from ....ir.ops import Array
from ....ir.sizes import maximum
from ...compose.tensor import Tensor, concat
from ..operation import Operation
from .indexing import INDICES

_MOST_COMPARISONS = 256  # of whole tensors: one for each item of each length of n-gram at each distance


def _count(x: Tensor, grams: Array, distance: int) -> Tensor:
    """How often each of [grams, n] occurs in each of [rows, length], with its items so far apart."""
    starts = maximum(x.shape[1] - (grams.shape[1] - 1) * distance, 0)
    found = (
        x.slice(1, n * distance, starts).unsqueeze([1]).equals(x.wrap(x.builder.constant(items[:, None])))
        for n, items in enumerate(grams.T)
    )
    return reduce(operator.and_, found).cast(DType.I32).sum([2]).squeeze([2])


def _tf_idf(op: Operation) -> Tensor:
    if op.has("pool_strings"):
        op.unsupported("strings")
    given, b = op.input(0, INDICES, [1, 2]), op.builder
    x = given.cast(DType.I64).unsqueeze([0] if given.rank == 1 else [])
    pool, borders = np.array(op.required_integers("pool_int64s"), np.int64), op.required_integers("ngram_counts")
    shortest, longest = op.positive("min_gram_length"), op.positive("max_gram_length")
    skips = op.integer("max_skip_count")
    sections, places = np.split(pool, borders)[1:], op.required_integers("ngram_indexes")
    sizes = [section.size / n for n, section in enumerate(sections, 1)]
    if skips < 0 or any(size % 1 for size in sizes) or sum(sizes) != len(places) or min(places, default=-1) < 0:
        op.fail("its pool, its counts and its indexes do not fit one another")
    if len(set(places)) < len(places) or max(places) > 64 * len(places):
        op.unsupported("indexes that repeat or are mostly unused")
    if min(longest, len(sections)) ** 2 * (skips + 1) > 2 * _MOST_COMPARISONS:
        op.unsupported("so many lengths and skips")
    none, counts = op.wrap(b.constant(0, DType.I32)), []
    for n, section in enumerate(sections, 1):
        distances = range(1, 2 if n == 1 else skips + 2) if shortest <= n <= longest else ()
        zeros = none.broadcast([x.shape[0], section.size // n])
        counts.append(sum((_count(x, section.reshape(-1, n), distance) for distance in distances), zeros))
    sources = np.full(max(places) + 1, len(places))
    sources[places] = range(len(places))
    y = concat([*counts, none.broadcast([x.shape[0], 1])], 1).take(op.wrap(b.constant(sources)), 1).cast(DType.F32)
    mode, weights = op.choice("mode", ("TF", "IDF", "TFIDF"), required=True), op.has("weights") and op.reals("weights")
    y = y.at_most(1) if mode == "IDF" else y
    if weights and mode != "TF":
        if places != list(range(len(weights))):
            op.unsupported("weights with indexes that are out of order")  # engines differ from the specification
        y *= op.wrap(b.constant(np.array(weights), DType.F32))
    return y.squeeze([0] if given.rank == 1 else [])


OPS: dict[str, Callable[[Operation], Tensor]] = {"TfIdfVectorizer": _tf_idf}
LIMITS = {
    "TfIdfVectorizer": "Strings; indexes that repeat, are mostly unused, or are out of order beside weights; "
    "hundreds of combinations of length and skip"
}
