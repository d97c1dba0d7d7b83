"""Reads the attributes of a tree ensemble, in either of ONNX's two forms, as a `Forest`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .....ir.ops import Array
from ....compose.trees import Branches, Forest, Votes
from ...operation import Operation
from .tables import floats, integers, sized

# In the order of TreeEnsemble's numbers.
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER = range(7)
_LEAF = -1
_MODES = {"LEAF": _LEAF} | {f"BRANCH_{name}": n for n, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))}


def numbers(op: Operation, name: str) -> Array:
    """An attribute that is a list of floats, or has a twin that is a tensor."""
    listed = floats(op, name)
    tensor = op.array(f"{name}_as_tensor", listed).reshape(-1)
    return tensor if tensor.size else listed


def read_by_ids(op: Operation, real: np.dtype[Any], prefix: str, targets: int) -> Forest:
    """Before opset 5, branches and leaves share one list, and are named by a tree's id and their own."""
    op.ignore("nodes_hitrates", "nodes_hitrates_as_tensor")
    try:
        modes = np.array([_MODES[mode] for mode in op.texts("nodes_modes", [])], np.int64)
    except KeyError as error:
        op.fail(f"one of its nodes has the mode {error}", f"Use one of {list(_MODES)}.")
    column, is_branch = _columns(op, len(modes)), modes != _LEAF
    trees, ids = column("nodes_treeids"), column("nodes_nodeids")
    if not modes.size:
        op.fail("it has no trees")
    children = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
    keys = trees + 1j * ids  # complex numbers sort as pairs
    known, firsts = np.unique(keys, return_index=True)
    if len(known) < len(keys):
        op.fail("two nodes of one of its trees have the same id")

    def find(tree: Array, node: Array) -> Array:
        places = np.searchsorted(known, tree + 1j * node).clip(max=len(known) - 1)
        for missing in np.flatnonzero(known[places] != tree + 1j * node)[:1]:
            op.fail(f"its tree {tree[missing]} has no node {node[missing]}")
        found: Array = children[firsts[places]]
        return found

    yes, no = (find(trees[is_branch], column(f"nodes_{side}nodeids")[is_branch]) for side in ("true", "false"))
    values = sized(op, "nodes_values", numbers(op, "nodes_values"), [len(modes)]).astype(real)
    tests = (table[is_branch] for table in (modes, values, column("nodes_featureids"), _nan_says_yes(op, len(modes))))
    weights = numbers(op, f"{prefix}_weights").astype(real)
    column = _columns(op, len(weights))
    owners = find(column(f"{prefix}_treeids"), column(f"{prefix}_nodeids"))
    kept = np.flatnonzero(owners < 0)  # old exporters gave branches weights too
    if targets == 1:  # ONNX Runtime reads only a leaf's first
        kept = kept[np.unique(owners[kept], return_index=True)[1]]
    votes = Votes(~owners[kept], _below(op, f"{prefix}_ids", column(f"{prefix}_ids"), targets)[kept], weights[kept])
    roots = children[np.sort(np.unique(trees, return_index=True)[1])]
    return Forest(roots, _branches(op, yes, no, [], *tests), int(np.sum(~is_branch)), votes, targets)


def read_by_positions(op: Operation, real: np.dtype[Any]) -> Forest:
    """TreeEnsemble has one list of branches and one of leaves."""
    op.ignore("nodes_hitrates")
    modes = _below(op, "nodes_modes", op.array("nodes_modes").reshape(-1).astype(np.int64), _MEMBER + 1)
    weights, targets = op.array("leaf_weights").reshape(-1).astype(real), op.positive("n_targets")
    column, leaves = _columns(op, len(modes)), len(weights)

    def children(side: str) -> Array:
        ids, is_leaf = column(name := f"nodes_{side}nodeids"), column(f"nodes_{side}leafs") != 0
        return np.where(is_leaf, ~_below(op, name, ids, np.where(is_leaf, leaves, len(modes))), ids)

    listed = op.array("membership_values", []).reshape(-1).astype(real)
    sets = [np.unique(part[part == part]) for part in np.split(listed, np.flatnonzero(listed != listed))]
    if len(sets) < np.sum(modes == _MEMBER):
        op.fail("its attribute 'membership_values' has too few sets")
    values = sized(op, "nodes_splits", op.array("nodes_splits").reshape(-1), [len(modes)]).astype(real)
    tests = modes, values, column("nodes_featureids"), _nan_says_yes(op, len(modes))
    branches = _branches(op, children("true"), children("false"), sets, *tests)
    owners = _below(op, "leaf_targetids", _columns(op, leaves)("leaf_targetids"), targets)
    if not (roots := _below(op, "tree_roots", integers(op, "tree_roots"), len(modes))).size:
        op.fail("it has no trees")
    return Forest(roots, branches, leaves, Votes(np.arange(leaves), owners, weights), targets)


def _columns(op: Operation, length: int) -> Callable[[str], Array]:
    return lambda name: sized(op, name, integers(op, name), [length])


def _below(op: Operation, name: str, table: Array, limit: int | Array) -> Array:
    for wrong in table[(table < 0) | (table >= limit)][:1]:
        op.fail(f"its attribute {name!r} has the entry {wrong}, which is out of range")
    return table


def _nan_says_yes(op: Operation, length: int) -> Array:
    flags = integers(op, "nodes_missing_value_tracks_true")[:length] == 1
    return np.pad(flags, (0, length - len(flags)))


def _branches(
    op: Operation,
    yes: Array,
    no: Array,
    sets: list[Array],
    modes: Array,
    values: Array,
    features: Array,
    nan_says_yes: Array,
) -> Branches:
    """Every test as an interval. Where a NaN says yes, that is the interval of the numbers that say no."""
    is_order, is_set = modes < _EQ, modes == _MEMBER
    flipped = np.where(is_order, nan_says_yes, modes == _NEQ)
    upwards = np.isin(modes, (_GTE, _GT)) ^ flipped
    is_open = np.isin(modes, (_LT, _GT)) ^ flipped
    end = np.where(upwards, np.inf, -np.inf).astype(values.dtype)
    with np.errstate(all="ignore"):
        bounds = np.where(is_open, np.where(values == end, np.nan, np.nextafter(values, end)), values)
    lows = np.where(is_order, np.where(upwards, bounds, end), values)
    highs = np.where(is_order, np.where(upwards, end, bounds), values)
    says_no = is_order & flipped & np.isnan(values)  # for every number
    lows[says_no], highs[says_no] = -np.inf, np.inf
    features = _below(op, "nodes_featureids", features, 2**31)
    table = Branches(features, lows, highs, np.where(flipped, no, yes), np.where(flipped, yes, no))

    # A set is searched by halves, and a NaN that joins a set or one value is tested first. Both take further branches.
    added: list[tuple[Any, ...]] = []

    def add(*branch: Any) -> int:
        added.append(branch)
        return len(modes) + len(added) - 1

    def search(n: int, members: Array) -> int:
        if len(members) < 2:
            return add(features[n], members[0], members[0], yes[n], no[n]) if members.size else int(no[n])
        lower, upper = np.array_split(members, 2)
        return add(features[n], lower[0], lower[-1], search(n, lower), search(n, upper))

    members_of = dict(zip(np.flatnonzero(is_set).tolist(), sets, strict=False))
    for n in np.flatnonzero(is_set | ((modes == _EQ) & nan_says_yes)).tolist():
        table.lows[n], table.highs[n] = -np.inf, np.inf
        table.inside[n] = search(n, members_of.get(n, values[n : n + 1]))
        table.outside[n] = yes[n] if nan_says_yes[n] else no[n]
    return Branches(*(np.append(old, np.array([row[k] for row in added], old.dtype)) for k, old in enumerate(table)))
