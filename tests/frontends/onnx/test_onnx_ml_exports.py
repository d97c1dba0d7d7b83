"""Pipelines as skl2onnx exports them, against ONNX Runtime."""

import warnings

import numpy as np
import pytest
from onnx_sketch import assert_same, by_onnxruntime, normal
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import ensemble, feature_extraction, impute, linear_model, preprocessing, svm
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
def test_only_strings_and_maps_are_left_to_the_fallback(name):
    steps, x, y = PIPELINES[name]
    kind = StringTensorType if x is WORDS else FloatTensorType
    model = to_onnx(make_pipeline(*steps).fit(x, y), name=name, initial_types=[("X", kind([None, 4]))])
    strings = {"LabelEncoder"} if y is GRADES else {"Gather", "OneHotEncoder"} if x is WORDS else set()
    assert compare(model, x) == {"ZipMap", *strings}


def test_a_dict_of_features():
    pipeline = make_pipeline(feature_extraction.DictVectorizer(sparse=False), linear_model.Ridge())
    pipeline.fit([dict(zip("abcd", row, strict=True)) for row in X.tolist()], Z)
    model = to_onnx(pipeline, initial_types=[("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))])
    assert compare(model, {"c": 2.0, "a": -1.0, "other": 1.0}) == {"DictVectorizer"}
