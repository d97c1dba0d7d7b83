"""Sorts, selections by value, and determinants."""

from __future__ import annotations

import numpy as np
import pytest
from onnx_sketch import Sketch, assert_same, by_onnxruntime, by_reference, normal

import tileweld


def _best(x, k, axis, largest):
    """By ranks, in which NaN is the largest and the zeros are equal."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


def test_top_k_takes_k_from_data_and_breaks_ties_by_position() -> None:
    s = Sketch()
    floats, longs, k = s.input(normal(1, 1), ["a", "b"]), s.input(np.zeros((1, 1), int), ["b", "a"]), s.input([1])
    for x, axis in (floats, 1), (longs, 0):
        for largest in 1, 0:
            s.output("TopK", x, k, axis=axis, largest=largest, count=2)
    model = tileweld.compile(s.model(), strict=True, threads=3)
    chance = np.random.default_rng(0)
    for rows, length, count in (3, 1, 1), (2, 40, 0), (0, 9, 2), (5, 77, 77), (5, 9001, 3), (3, 90, 33), (2, 3000, 700):
        x = np.round(chance.normal(size=(rows, length)), 2).astype(np.float32)
        x[1:2].sort()
        for special in np.nan, -np.nan, np.inf, -np.inf, -0.0:
            x[:1, chance.integers(length, size=2)] = special
        whole = chance.integers(-50, 50, (length, rows)) * (2**56 + 1)
        want = [y for each, axis in ((x, 1), (whole, 0)) for up in (1, 0) for y in _best(each, count, axis, up)]
        for got, wanted in zip(model.run({floats: x, longs: whole, k: [count]}), want, strict=True):
            assert_same(got, wanted, f"{count} of {x.shape}", 0, 0)
    for count in 2, -1:
        with pytest.raises(tileweld.TileweldError, match=rf"TopK.* {count}"):
            model.run(s.feeds | {k: [count]})


def test_unique_elements_and_slices_in_either_order() -> None:
    s = Sketch()
    x = s.input(np.round(normal(2, 300, 2)), ["a", "b", "c"])
    for ordered in 1, 0:
        s.output("Unique", x, sorted=ordered, count=4)
        s.output("Unique", x, sorted=ordered, axis=-2, count=4)
    s.check(by_onnxruntime, {x: normal(1, 1, 1)})
    model = tileweld.compile(s.model())
    assert [y.size for y in model.run({x: normal(2, 0, 2)})] == [0] * 16
    values, _, _, counts, *_ = model.run({x: np.array([[[np.nan, 0, -np.nan, -0.0]]], np.float32)})
    assert_same(values, np.array([0, np.nan], np.float32), "values")
    assert counts.tolist() == [2, 2]


def test_masks_select_any_number_of_elements() -> None:
    s = Sketch()
    values = np.round(normal(3, 2, 37) * 0.4)
    values[1, 1, 3] = np.nan
    x, mask = s.input(values, ["a", "b", "c"]), s.input(normal(30) > 0, ["n"])
    s.output("NonZero", x)
    s.output("NonZero", [[0, 3], [1, 0]])
    s.output("NonZero", s.step("Expand", True, s.size(x, 2)))
    s.output("Compress", x, mask, axis=-1)
    s.output("Compress", x, mask)
    nothing = {x: np.zeros((2, 1, 50), np.float32), mask: np.zeros(9, bool)}
    s.check(by_reference, nothing, {x: normal(2, 0, 1), mask: np.zeros(0, bool)}, nothing | {x: normal(2, 3, 9)})
    with pytest.raises(tileweld.TileweldError, match=r"Compress.*index 2 is out of range"):
        tileweld.compile(s.model()).run({x: normal(2, 2, 2), mask: np.ones(3, bool)})


def test_suppression_of_boxes_and_determinants() -> None:
    s = Sketch()
    boxes, scores = s.input(abs(normal(2, 400, 4)), ["n", "m", 4]), s.input(normal(2, 3, 400), ["n", "c", "m"])
    most, share = s.input([2**63 - 1]), s.input(np.float32([0.3]))
    s.output("NonMaxSuppression", boxes, scores, most, share)
    s.output("NonMaxSuppression", boxes, scores, [5], share, [1.5], center_point_box=1)
    s.output("NonMaxSuppression", boxes, scores)
    matrices = s.input(normal(5, 13, 13), ["k", "s", "s"])
    s.feeds[matrices][1, :, 2] = s.feeds[matrices][2, 0, 0] = 0
    s.output("Det", matrices)
    few = {boxes: normal(1, 0, 4), scores: normal(1, 2, 0), matrices: normal(2, 1, 1)}
    s.check(by_onnxruntime, s.feeds | few, s.feeds | {most: np.array([7]), share: np.float32([0])})
    with pytest.raises(tileweld.TileweldError, match="not between 0 and 1"):
        tileweld.compile(s.model()).run(s.feeds | {share: np.float32([1.5])})


def test_old_opsets_and_short_types() -> None:
    s = Sketch(9)
    x = s.input(normal(70, 3, dtype=np.float16), ["n", 3])
    s.output("TopK", x, k=2, axis=0, count=2)
    s.output("Scatter", x, [[1, 0, 69]], normal(1, 3, dtype=np.float16))
    s.check(by_onnxruntime)
    s = Sketch(11)
    codes = (normal(2, 500) * 40).astype(np.int8)
    s.output("TopK", s.input(codes), [9], largest=0, count=2)
    s.output("NonZero", s.input(np.float32(3)))
    *best, found = s.run()
    np.testing.assert_array_equal(best, _best(codes, 9, 1, False))
    assert found.shape == (0, 1)  # as the specification says, unlike NumPy


def test_counting_ngrams():
    s = Sketch()
    x = s.input(np.random.default_rng(0).integers(0, 3, (2, 9)), ["rows", "length"])
    pool = {"pool_int64s": [2, 0, 0, 1, 2, 2, 1, 0, 2], "ngram_counts": [0, 2, 6], "max_gram_length": 3}
    s.output(
        "TfIdfVectorizer", x, mode="TF", min_gram_length=2, max_skip_count=1, ngram_indexes=[5, 0, 1, 4, 2], **pool
    )
    weighted = {"ngram_indexes": list(range(5)), "weights": [0.5, 2.0, 3.0, 4.0, 5.0]}
    s.output("TfIdfVectorizer", x, mode="IDF", min_gram_length=1, max_skip_count=0, **weighted, **pool)
    s.check(by_onnxruntime, {x: np.array([[0, 1]])})
