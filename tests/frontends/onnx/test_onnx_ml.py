"""Made-up models of `ai.onnx.ml`, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_sketch import Sketch, by_onnxruntime, normal

import tileweld

NAN, INF = float("nan"), float("inf")
TYPES = np.float32, np.float64, np.int64, np.int32
TRANSFORMS = "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"
pytestmark = pytest.mark.filterwarnings("ignore:tileweld has no kernel")


def some(*shape, seed=0):
    return normal(*shape, seed=seed).ravel().tolist()


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


def test_features():
    s, table = Sketch(ml=3), np.array([[1.5, -2, 3], [0, 0, 0], [-1, -2, -4], [7, 0, 40001]])
    for dtype in TYPES:
        x = s.input(table.astype(dtype), [f"n{dtype.__name__}", 3])
        s.output("ai.onnx.ml.Scaler", x, offset=[0.5, 0.25, 40000.5], scale=[0.1, 0.3, -2.0])
        s.output("ai.onnx.ml.Scaler", x, offset=[0.5], scale=[0.1])
        s.output("ai.onnx.ml.FeatureVectorizer", x, x, x, inputdimensions=[2, 3, 5])
        s.output("ai.onnx.ml.ArrayFeatureExtractor", x, [[2, 0, 0]])
        for norm in "MAX", "L1", "L2":
            s.output("ai.onnx.ml.Normalizer", x, norm=norm)
    holes, row = s.input(np.float32([[NAN, 1, 2], [0, NAN, -3]])), s.input(np.float32([3, 0, -4]))
    s.output("ai.onnx.ml.Imputer", holes, imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=NAN)
    s.output("ai.onnx.ml.Imputer", holes, imputed_value_floats=[7.0])
    s.output("ai.onnx.ml.Imputer", "x2", imputed_value_int64s=[7, 8, 2**60 + 1], replaced_value_int64=40001)
    s.output("ai.onnx.ml.Normalizer", holes, norm="MAX")
    s.output("ai.onnx.ml.Normalizer", row, norm="L2")
    s.output("ai.onnx.ml.Binarizer", "x0", threshold=1.5)
    s.output("ai.onnx.ml.ArrayFeatureExtractor", row, s.input(np.array([2, 2, 1, 0])))
    s.output("ai.onnx.ml.FeatureVectorizer", row, s.input(normal(1, 2, 2)), inputdimensions=[4, 3])
    s.check(by_onnxruntime, rtol=1e-6, atol=0)


@pytest.mark.parametrize("opset", [2, 4])
def test_encoders_of_numbers(opset):
    s, keys = Sketch(ml=opset), np.random.default_rng(0).integers(-300, 300, 200).tolist()
    reals = s.input(np.float32([[1, NAN, -0.0, 3], [INF, -INF, 1.7, -0.5]]))
    whole = s.input(np.array([*range(-310, 310), 2**62, 2**62 + 1]), ["n"])
    s.output("ai.onnx.ml.LabelEncoder", reals, keys_floats=[1.0, NAN, 0.0, 1.0, INF], values_int64s=[5, 6, 7, 8, 9])
    s.output("ai.onnx.ml.LabelEncoder", reals, keys_floats=[NAN], values_floats=[2.0], default_float=NAN)
    s.output("ai.onnx.ml.LabelEncoder", whole, keys_int64s=[*keys, 2**62], values_floats=some(201))
    s.output("ai.onnx.ml.LabelEncoder", s.input(np.array(3)), keys_int64s=[3], values_int64s=[2**60], default_int64=4)
    if opset == 4:
        tables = {"keys_tensor": tensor([0.1, NAN], "f8"), "values_tensor": tensor([0.2, 0.3], "f8")}
        doubles = s.input(np.array([0.1, np.float32(0.1), NAN]))
        s.output("ai.onnx.ml.LabelEncoder", doubles, **tables, default_tensor=tensor([9], "f8"))
    for x in reals, whole:
        s.output("ai.onnx.ml.OneHotEncoder", x, cats_int64s=[1, 0, 1, 3, -7])
    s.check(by_onnxruntime, rtol=0, atol=0)


def test_an_unknown_category_fails_where_zeros_are_not_allowed():
    s = Sketch(ml=1)
    s.output("ai.onnx.ml.OneHotEncoder", s.input(np.array([4, 2]), ["n"]), cats_int64s=[2, 4], zeros=0)
    s.check(by_onnxruntime)
    with pytest.raises(tileweld.TileweldError, match=r"OneHotEncoder.*2 of its input's values are in no category"):
        tileweld.compile(s.model()).run({"x0": np.array([3, 2, 5])})


@pytest.mark.parametrize("opset", [1, 2, 4])
def test_encoders_of_strings(opset):
    s = Sketch(ml=opset)
    words, whole = s.input(np.array([["a", "é"], ["", "zz"]], object), ["n", 2]), s.input(np.array([0, 2, -1, 7]))
    keys = ["a", "é", "", "a"]
    s.output("ai.onnx.ml.OneHotEncoder", words, cats_strings=keys)
    for x in words, whole:
        s.output("ai.onnx.ml.CategoryMapper", x, cats_strings=keys, cats_int64s=[7, 2, 7, 0], default_int64=-5)
        if opset == 1:
            s.output("ai.onnx.ml.LabelEncoder", x, classes_strings=keys, default_string="?")
    if opset > 1:
        for values in {"values_int64s": [1, 2, 3, 4]}, {"values_floats": some(4)}, {"values_strings": [*"wxyz"]}:
            s.output("ai.onnx.ml.LabelEncoder", words, keys_strings=keys, **values)
        s.output("ai.onnx.ml.LabelEncoder", whole, keys_int64s=[2, 7, 2, 1], values_strings=keys)
        s.output("ai.onnx.ml.LabelEncoder", s.input(np.float32([NAN, 1])), keys_floats=[NAN], values_strings=["none"])
    if opset == 4:
        tables = {"keys_tensor": tensor(keys, object), "values_tensor": tensor([1, 2, 3, 4], "i2")}
        s.output("ai.onnx.ml.LabelEncoder", words, **tables, default_tensor=tensor([42], "i2"))
    s.check(by_onnxruntime, rtol=0, atol=0, strict=False)
    with pytest.raises(tileweld.UnsupportedError, match="OneHotEncoder with strings"):
        tileweld.compile(s.model(), strict=True)


def test_linear_models():
    s, table = Sketch(ml=1), np.vstack([normal(9, 3) * 3, [[0, 0, 0], [NAN, 1, 1]]]).astype(np.float32)
    x = s.input(table, ["n", 3])
    for transform, (columns, classes) in itertools.product(TRANSFORMS, [(1, 2), (2, 2), (4, 4)]):
        model = {
            "coefficients": some(columns, 3),
            "intercepts": [0.0, *[0.5] * (columns - 1)],
            "post_transform": transform,
        }
        s.output("ai.onnx.ml.LinearClassifier", x, count=2, classlabels_ints=[5, 7, 3, 1][:classes], **model)
        if columns != 2:
            s.output("ai.onnx.ml.LinearRegressor", x, targets=columns, **model)
    for other in *(table[:9].astype(dtype) for dtype in TYPES[1:]), table[0]:
        s.output("ai.onnx.ml.LinearClassifier", s.input(other), count=2, classlabels_ints=[5, 7, 3, 1], **model)
    chances = s.input(np.float32([[0.001], [0.2], [0.5], [0.7], [0.999], [2]]))
    s.output("ai.onnx.ml.LinearRegressor", chances, coefficients=[1.0], post_transform="PROBIT")
    s.check(by_onnxruntime)


def machine(counts, kernel, seed=0):
    total, pairs = sum(counts), len(counts) * (len(counts) - 1) // 2
    return {
        "classlabels_ints": [9, 4, 6, 1, 0][: len(counts)],
        "vectors_per_class": counts,
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": some(total, 3, seed=seed),
        "coefficients": some(total, len(counts) - 1, seed=seed + 1),
        "rho": some(pairs, seed=seed + 2),
    }


def test_support_vector_machines():
    s = Sketch(ml=1)
    x, kernels = (
        s.input(np.vstack([normal(40, 3), np.float32([[NAN, 0, 0]])]), ["n", 3]),
        ("RBF", "POLY", "SIGMOID", "LINEAR"),
    )
    for kernel, counts, transform in zip(
        kernels, ([2, 3], [3, 1, 2], [4, 1], [1, 5, 2, 1, 3]), TRANSFORMS, strict=True
    ):
        model = machine(counts, kernel)
        s.output("ai.onnx.ml.SVMClassifier", x, count=2, post_transform=transform, **model)
        platt = {"prob_a": [-2.0] * len(model["rho"]), "prob_b": some(len(model["rho"]))}
        s.output("ai.onnx.ml.SVMClassifier", s.input(normal(40, 3)), count=2, **platt, **model)
        shared = {name: model[name] for name in ("kernel_type", "kernel_params", "support_vectors")}
        shared |= {"n_supports": sum(counts), "coefficients": some(sum(counts)), "rho": [0.2]}
        s.output("ai.onnx.ml.SVMRegressor", x, one_class=int(kernel == "POLY"), post_transform=transform, **shared)
    s.output("ai.onnx.ml.SVMClassifier", x, count=2, post_transform="LOGISTIC", **machine([2, 2], "RBF"))
    s.output("ai.onnx.ml.SVMClassifier", s.input(np.array([[1, 0, -1]])), count=2, **machine([2, 2], "RBF"))
    plain = {"kernel_params": [0.0] * 3, "rho": [0.1]}
    s.output("ai.onnx.ml.SVMRegressor", x, coefficients=some(3), **plain)
    for weights in normal(2, 3), abs(normal(2, 3)), normal(3, 3):
        model = {"coefficients": weights.ravel().tolist(), "classlabels_ints": [9, 4, 6][: len(weights)]}
        s.output("ai.onnx.ml.SVMClassifier", "x1", count=2, **plain, **model)
    s.check(by_onnxruntime)


SPLITS = [-INF, -1.0, 0.0, float(np.float32(0.1)), 1.0, 2.0, INF, NAN]
MODES = "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"


def points(rows, dtype=np.float32):
    """Many lie on a split, or just beside one."""
    finite = np.array(SPLITS[1:-2], dtype)
    values = np.concatenate([SPLITS, [0.1, -0.0], np.nextafter(finite, INF)[:-2], np.nextafter(finite, -INF)[:-1]])
    return np.random.default_rng(rows).choice(values.astype(dtype), (rows, 4))


def forest(seed, prefix, votes, trees=11, depth=6):
    """`votes(rng, tree)` gives a leaf's pairs of a target and a weight."""
    rng, nodes, leaves = np.random.default_rng(seed), [], []

    def grow(tree, ids, depth):
        node, is_leaf = [tree * 2, own := next(ids)], not depth or rng.random() < 0.15
        nodes.append(node)
        if is_leaf:
            leaves.extend((tree * 2, own, *vote) for vote in votes(rng, tree))
        test = [
            "LEAF" if is_leaf else MODES[rng.integers(6)],
            int(rng.integers(4)),
            SPLITS[rng.integers(8)],
            int(rng.integers(2)),
        ]
        node += test + ([0, 0] if is_leaf else [grow(tree, ids, depth - 1) for _ in "no"])
        return own

    for tree in range(trees):
        grow(tree, itertools.count(), depth)
    names = [
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "missing_value_tracks_true",
        "truenodeids",
        "falsenodeids",
    ]
    names = [
        *(f"nodes_{name}" for name in names),
        *(f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")),
    ]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)], strict=True))


def check_at_many_sizes(s, **tolerances):
    """Rows go eight at a time in blocks, and the others one at a time."""
    more = (
        {name: points(rows, x.dtype) if x.dtype.kind == "f" else x for name, x in s.feeds.items()}
        for rows in (0, 1, 8, 1003)
    )
    s.check(by_onnxruntime, *more, **tolerances)


def test_tree_regressors():
    s = Sketch(ml=3)
    x, doubles = s.input(points(21), ["n", 4]), s.input(points(21, np.float64), ["m", 4])
    shapes = {
        1: lambda rng, tree: [(0, rng.normal())],
        3: lambda rng, tree: [(n, rng.normal() * rng.integers(2)) for n in range(3)],
        9: lambda rng, tree: [(int(n), rng.normal()) for n in rng.integers(8, size=rng.integers(1, 3))],
    }
    for seed, (aggregate, targets) in enumerate(itertools.product(("SUM", "AVERAGE", "MIN", "MAX"), shapes)):
        model = forest(seed, "target", shapes[targets]) | {"n_targets": targets, "aggregate_function": aggregate}
        model |= {"base_values": some(targets)} if seed % 2 else {}
        s.output("ai.onnx.ml.TreeEnsembleRegressor", x, post_transform=TRANSFORMS[seed % 4], **model)
        if seed % 4 == 0:
            s.output("ai.onnx.ml.TreeEnsembleRegressor", doubles, **model)
            values = [0.1 if value == SPLITS[3] else value for value in model.pop("nodes_values")]
            s.output("ai.onnx.ml.TreeEnsembleRegressor", doubles, nodes_values_as_tensor=tensor(values, "f8"), **model)
    check_at_many_sizes(s, rtol=1e-5, atol=1e-6)


def test_tree_classifiers():
    s = Sketch(ml=3)
    x, whole = s.input(points(21), ["n", 4]), s.input(np.random.default_rng(0).integers(-2, 3, (20, 4)))
    kinds = [
        lambda rng, tree: [(n, 0.1 * rng.integers(2)) for n in range(4)],  # with many ties
        lambda rng, tree: [(tree % 4, rng.normal())],
        lambda rng, tree: [(int(rng.integers(4)), -rng.random())],  # a class with no vote cannot win
    ]
    for seed, (votes, base) in enumerate(itertools.product(kinds, ({}, {"base_values": some(4)}))):
        model = forest(seed, "class", votes, trees=5) | base | {"classlabels_int64s": [7, 3, 9, -1]}
        s.output("ai.onnx.ml.TreeEnsembleClassifier", x, count=2, post_transform=TRANSFORMS[seed % 3], **model)
    s.output("ai.onnx.ml.TreeEnsembleClassifier", whole, count=2, **model)
    check_at_many_sizes(s, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("targets", [[0], [1], [0, 1], None])
def test_binary_tree_classifiers(targets):
    s = Sketch(ml=3)
    x = s.input(points(50))
    cases = itertools.product((0, -1), ([], [0.05], [0.05, -0.11]) if targets else ([], [0.05, -0.11]))
    for seed, (lowest, base) in enumerate(cases):

        def votes(rng, tree, lowest=lowest):
            return [(n, 0.1 * rng.integers(lowest, 2)) for n in targets or [int(rng.random() < 0.1)]]

        model = forest(seed, "class", votes, trees=10) | ({"base_values": base} if base else {})
        for transform in TRANSFORMS[:3] if targets == [0] else [TRANSFORMS[seed % 3]]:
            s.output(
                "ai.onnx.ml.TreeEnsembleClassifier",
                x,
                count=2,
                classlabels_int64s=[5, 7],
                post_transform=transform,
                **model,
            )
    s.check(by_onnxruntime, rtol=1e-5, atol=1e-6)


def ensemble(seed, dtype, targets):
    """Of opset 5, whose branches may also test for membership of a set."""
    rng, branches, leaves = np.random.default_rng(seed), [], []

    def grow(depth):
        if not depth or (depth < 4 and rng.random() < 0.2):
            leaves.append(int(rng.integers(targets)))
            return len(leaves) - 1, 1
        own = len(branches)
        branches.append(branch := [int(rng.integers(4)), int(rng.integers(2))])
        branch += (*grow(depth - 1), *grow(depth - 1))
        return own, 0

    roots = [grow(4)[0] for _ in range(9)]
    names = ["featureids", "missing_value_tracks_true", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"]
    modes = rng.integers(7, size=len(branches))
    sets = [[*rng.choice([-1, 0, 7, 1, 2, 40], rng.integers(1, 6), replace=False), NAN] for _ in range(sum(modes == 6))]
    return dict(zip((f"nodes_{name}" for name in names), zip(*branches, strict=True), strict=True)) | {
        "tree_roots": roots,
        "n_targets": targets,
        "nodes_modes": tensor(modes, "u1"),
        "nodes_splits": tensor(rng.choice(SPLITS, len(modes)), dtype),
        "membership_values": tensor(np.concatenate(sets), dtype),
        "leaf_targetids": leaves,
        "leaf_weights": tensor(rng.normal(size=len(leaves)), dtype),
    }


def test_tree_ensembles():
    s = Sketch(ml=5)
    for dtype in np.float32, np.float64:
        x = s.input(np.random.default_rng(0).choice([*SPLITS[:3], *SPLITS[4:], 40, 7], (300, 4)).astype(dtype))
        for seed in range(4):
            model = ensemble(seed, dtype, 1 + seed % 2 * 4)
            s.output("ai.onnx.ml.TreeEnsemble", x, aggregate_function=seed, post_transform=seed, **model)
    s.check(by_onnxruntime, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "has a cycle"),
        ({"nodes_truenodeids": [8, 0, 0]}, "tree 0 has no node 8"),
        ({"nodes_nodeids": [0, 1, 1]}, "the same id"),
        ({"nodes_featureids": [2, 0, 0]}, "read 3 features, but its input has 2"),
        ({"nodes_featureids": [-1, 0, 0]}, "'nodes_featureids' has the entry -1"),
        ({"nodes_values": [0.0]}, "'nodes_values' has 1 entries, but needs 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "has the mode 'BRANCH'"),
        ({"target_ids": [0, 1]}, "'target_ids' has the entry 1"),
    ],
)
def test_a_damaged_tree_is_refused(change, words):
    s, zeros = Sketch(ml=3), [0, 0, 0]
    model = {"nodes_treeids": zeros, "nodes_nodeids": [0, 1, 2], "nodes_featureids": zeros, "nodes_values": [0.0] * 3}
    model |= {
        "nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
    }
    model |= {"target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0], "target_weights": [1.0, 2.0]}
    s.output("ai.onnx.ml.TreeEnsembleRegressor", s.input(normal(1, 2)), n_targets=1, **model | change)
    with pytest.raises(tileweld.TileweldError, match=f"TreeEnsembleRegressor.*{words}"):
        s.run()
