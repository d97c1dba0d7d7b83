"""Pipelines as skl2onnx and onnxmltools export them, against ONNX Runtime."""

import importlib
import warnings

import numpy as np
import onnxmltools
import pytest
from onnx_sketch import Sketch, assert_same, by_onnxruntime, normal
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import ensemble, feature_extraction, impute, linear_model, neighbors, preprocessing, svm
from sklearn.pipeline import make_pipeline

import tileweld

X = normal(150, 4)
Z = X[:, 0] + X[:, 1] * X[:, 2]
HOLES = np.where(normal(150, 4, seed=1) > 1.3, np.nan, X)
GRADES, WORDS = (
    np.array(["low", "mid", "high"])[np.digitize(Z, [-0.5, 0.5])],
    np.array([*"abc"], object)[(X > 0) + 1 * (X > 1)],
)
PIPELINES = {
    "forest": ([ensemble.RandomForestClassifier(10, random_state=0)], HOLES, (Z > 0) * 5),
    "boosting": ([ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0)], X, GRADES),
    "svc": (
        [impute.SimpleImputer(), preprocessing.StandardScaler(), svm.SVC(probability=True, random_state=0)],
        HOLES,
        GRADES,
    ),
    "words": ([preprocessing.OneHotEncoder(), linear_model.LogisticRegression()], WORDS, (Z > 0) * 1),
}


def compare(model, x):
    """Gives the ops that ran on the fallback."""
    with warnings.catch_warnings(action="ignore"):
        compiled = tileweld.compile(model)
    for got, want in zip(compiled.run({"X": x}), by_onnxruntime(model, {"X": x}), strict=True):
        if isinstance(want, list):
            assert list(map(list, got)) == list(map(list, want))
            got, want = (np.array([list(row.values()) for row in maps]) for maps in (got, want))
        assert_same(got, want, model.graph.name)
    return {name.split()[0] for name in compiled._dispatcher.first.foreign}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", PIPELINES)
def test_only_strings_that_are_read_are_left_to_the_fallback(name):
    steps, x, y = PIPELINES[name]
    kind = StringTensorType if x is WORDS else FloatTensorType
    model = to_onnx(make_pipeline(*steps).fit(x, y), name=name, initial_types=[("X", kind([None, 4]))])
    assert compare(model, x) == ({"Gather", "OneHotEncoder"} if x is WORDS else set())


def test_labels_and_maps_outlast_saving_and_reach_the_fallback(tmp_path):
    s = Sketch(ml=2)
    label = s.step(
        "ai.onnx.ml.LabelEncoder", s.input(np.array([3, 1, 7]), ["n"]), keys_int64s=[1, 3], values_strings=["é", "b"]
    )
    s.outputs.append(label)
    s.output("ai.onnx.ml.ZipMap", s.input(normal(5, 4), ["m", 4]), classlabels_strings=["b", "a", "é", "a"])
    s.output("ai.onnx.ml.ZipMap", s.input(normal(3)), classlabels_int64s=[5, -1, 2])
    tileweld.compile(s.model(), strict=True).save(tmp_path / "m.twm", isa="portable")
    s.output("StringConcat", label, label)
    want = [list(x) for x in by_onnxruntime(s.model(), s.feeds)]
    assert [list(x) for x in tileweld.load(tmp_path / "m.twm").run(s.feeds)] == want[:3]
    with pytest.warns(UserWarning, match="for StringConcat"):
        assert repr([list(x) for x in s.run()]) == repr(want)


@pytest.mark.parametrize("keywords", [{}, {"ngram_range": (1, 2), "stop_words": ["is"]}, {"analyzer": "char"}])
def test_a_pipeline_on_text(keywords):
    words = feature_extraction.text.TfidfVectorizer(**keywords)
    lines = np.array(
        ["The first text, café.", "this is the SECOND one", "and a third-one 12", "", "is this the first?"], object
    )
    pipeline = make_pipeline(words, linear_model.LogisticRegression()).fit(lines, [*"ababc"])
    with warnings.catch_warnings(action="ignore"):
        model = to_onnx(
            pipeline, initial_types=[("X", StringTensorType([None]))], options={id(words): {"locale": "C.UTF-8"}}
        )
    assert "Tokenizer" in compare(model, lines)


def test_neighbours_by_cdist():
    assert not compare(
        to_onnx(neighbors.KNeighborsRegressor().fit(X, Z), X[:1], options={"optim": "cdist"}), X[:9] + 0.1
    )


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("y", [(Z > 0) * 1, np.digitize(Z, [-0.5, 0.5]), Z], ids=["binary", "classes", "regression"])
def test_boosted_trees_give_their_own_librarys_predictions(library, y):
    quiet = {"verbose": -1} if library == "lightgbm" else {}
    name = {"xgboost": "XGB", "lightgbm": "LGBM"}[library] + ("Regressor" if y is Z else "Classifier")
    trained = getattr(importlib.import_module(library), name)(n_estimators=5, n_jobs=1, **quiet).fit(HOLES, y)
    kind = onnxmltools.convert.common.data_types.FloatTensorType([None, 4])
    model = getattr(onnxmltools, f"convert_{library}")(trained, initial_types=[("X", kind)])
    assert not compare(model, HOLES)
    got = tileweld.compile(model, strict=True).run({"X": HOLES})[0]
    np.testing.assert_allclose(got.ravel(), trained.predict(HOLES), atol=1e-5)


def test_a_dict_of_features():
    pipeline = make_pipeline(feature_extraction.DictVectorizer(sparse=False), linear_model.Ridge())
    pipeline.fit([dict(zip("abcd", row, strict=True)) for row in X.tolist()], Z)
    model = to_onnx(pipeline, initial_types=[("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))])
    assert compare(model, {"c": 2.0, "a": -1.0, "other": 1.0}) == {"DictVectorizer"}
