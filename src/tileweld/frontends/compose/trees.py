"""Ensembles of decision trees, laid out for the routine in trees.h."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...ir import ops
from ...ir.build.builder import Builder
from ...ir.ops import Array
from .routines import routine
from .tensor import Tensor


class Branches(NamedTuple):
    """Each tests whether a feature lies in a closed interval, which a NaN never does.

    A child or a root is the number of a branch, or `~n` for leaf n. Several branches may have the same child.
    """

    features: Array
    lows: Array
    highs: Array
    inside: Array
    outside: Array


class Votes(NamedTuple):
    """A leaf has any number of them, but at most one if there is only one target."""

    leaves: Array
    targets: Array
    weights: Array


class Forest(NamedTuple):
    roots: Array
    branches: Branches
    leaves: int
    votes: Votes
    targets: int


def score(x: Tensor, forest: Forest, how: ops.Reduction) -> Tensor:
    """[rows, features] to [rows, targets]. A target that gets no vote has the reduction's identity."""
    b, (rows, features), branches = x.builder, x.shape, forest.branches
    problem = "its trees read {left} features, but its input has {right}. Check the shapes of the inputs."
    b.require_at_most(int(branches.features.max(initial=0)) + 1, features, problem)
    depths = _by_child(forest.roots, _heights(b, branches), np.zeros(forest.leaves, np.int32))
    real, identity = x.dtype.numpy, how.identity(x.dtype)
    votes, firsts = _vote_table(forest, real, identity)
    # The roots, and then the two children of each branch side by side.
    order = np.concatenate([forest.roots, np.stack([branches.outside, branches.inside], 1).reshape(-1)])
    tests = np.zeros(len(branches.lows), [("low", real), ("high", real), ("feature", np.uint32), ("next", np.uint32)])
    tests["low"], tests["high"], tests["feature"] = branches.lows, branches.highs, branches.features
    tests["next"] = len(forest.roots) + 2 * np.arange(len(tests))
    leaves = np.zeros(forest.leaves, tests.dtype)
    leaves["low"] = np.nan
    leaves["high"] = votes["weight"][firsts] if forest.targets == 1 else firsts.astype(f"i{real.itemsize}").view(real)
    nodes = _by_child(order, tests, leaves)
    nodes["next"][order < 0] = np.flatnonzero(order < 0)
    tables = (
        x.wrap(b.constant(table.view(np.int32)))
        for table in (nodes, depths, votes[: None if forest.targets > 1 else 1])
    )
    sizes = (rows, features, len(depths), forest.targets, ops.COMBINATIONS[how], int(depths.sum()))
    return routine(b, "trees", x.dtype, [x, *tables], [(x.dtype, (rows, forest.targets))], sizes)[0]


def _by_child(children: Array, of_branches: Array, of_leaves: Array) -> Array:
    table: Array = np.concatenate([of_branches, of_leaves[::-1]])  # so that ~n counts from the end
    return table[children]


def _heights(b: Builder, branches: Branches) -> Array:
    """The most steps from each branch to a leaf."""
    heights = np.zeros(len(branches.lows), np.int32)
    children = np.stack([branches.inside, branches.outside])
    pending, height = np.arange(len(heights)), 0
    while pending.size:
        below = children[:, pending]
        ready = ((below < 0) | (heights[below.clip(0)] > 0)).all(0)
        if not ready.any():
            b.fail("one of its trees has a cycle. Correct the model, or export it again.")
        height += 1
        heights[pending[ready]], pending = height, pending[~ready]
    return heights


def _vote_table(forest: Forest, real: np.dtype[np.generic], identity: float) -> tuple[Array, Array]:
    """The votes that change a score, leaf after leaf, and the position of each leaf's first."""
    votes = forest.votes
    kept = np.flatnonzero(votes.weights != identity)
    kept = kept[np.argsort(votes.leaves[kept], kind="stable")]
    counts = np.bincount(votes.leaves[kept], minlength=forest.leaves)
    ends = np.cumsum(counts)
    # One more, which changes nothing, serves the leaves that have none.
    table = np.zeros(len(kept) + 1, [("weight", real), ("target", np.int32), ("is_last", np.int32)])
    table["weight"], table["target"][:-1] = np.append(votes.weights[kept], identity), votes.targets[kept]
    table["is_last"][ends - 1] = table["is_last"][-1] = 1
    return table, np.where(counts, ends - counts, len(kept))
