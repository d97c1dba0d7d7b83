"""Scatters, MaxUnpool and Col2Im."""

from __future__ import annotations

import numpy as np
import pytest
from onnx_sketch import Sketch, assert_same, by_onnxruntime, by_reference, normal

import tileweld


def test_slices_are_combined_in_order_and_their_indices_wrap_and_are_checked() -> None:
    s = Sketch()
    x = s.input(normal(3, 4, 21), ["a", "b", "c"])
    indices, updates = s.input(np.array([[0, -1], [-1, 2], [0, 3]]), ["n", "k"]), s.input(normal(3, 21), ["n", "c"])
    s.feeds[updates][2, 5] = np.nan
    for reduction in "none", "add", "mul", "max", "min":
        s.output("ScatterND", x, indices, updates, reduction=reduction)
    s.output("ScatterND", s.input(normal(9)), [[[1], [-2]], [[4], [0]]], s.input(normal(2, 2)))
    empty = {x: normal(1, 0, 5), indices: np.zeros((0, 2), np.int64), updates: normal(0, 5)}
    many = {x: normal(200, 200, 2), indices: (normal(900, 2) * 4).astype(np.int64), updates: normal(900, 2)}
    s.check(by_reference, s.feeds | empty, s.feeds | many)
    model = tileweld.compile(s.model())
    for bad in 4, -5, 2**62, -(2**63):
        with pytest.raises(tileweld.TileweldError, match=rf"ScatterND.*index {bad} is out of range.* size 4"):
            model.run({**s.feeds, indices: np.array([[0, bad], [1, 1], [0, 0]])})


def test_elements_of_any_type_go_to_a_corner_of_the_data() -> None:
    s = Sketch()
    indices = s.input(np.random.default_rng(0).integers(-4, 4, (2, 7, 3), np.int32), ["a", "b", "c"])
    for dtype, reduction in (np.float16, "none"), (np.int8, "mul"), (np.bool_, "add"), (np.float32, "add"):
        x, updates = ((normal(*shape) * 3).astype(np.int64).astype(dtype) for shape in ((3, 4, 5), (2, 7, 3)))
        s.output(
            "ScatterElements", s.input(x, ["d", "e", "f"]), indices, s.input(updates), axis=-2, reduction=reduction
        )
    s.check(by_onnxruntime)


def test_a_mean_rounds_integers_down_and_does_not_overflow() -> None:
    s = Sketch(29)
    cases = [
        (np.int8, [-1, 127, 5], [-2, 127, 127], [-2, 127, 5]),
        (np.int64, [-(2**63), 2**63 - 1, 5], [1 - 2**63, 2**63 - 1, 2**63 - 2], [-(2**63), 2**63 - 2, 5]),
        (np.float64, [1, 1.5e308, 5e-324], [np.inf, 1.5e308, 1.5e308], [np.inf, 1.5e308, 5e-324]),
    ]
    for dtype, x, updates, _ in cases:
        s.output("ScatterElements", s.input(np.array(x, dtype)), [0, 1, 1], np.array(updates, dtype), reduction="mean")
    for got, (dtype, _, _, want) in zip(s.run(), cases, strict=True):
        assert_same(got, np.array(want, dtype), dtype.__name__, 1e-15, 0)


def test_unpooling_and_folding_at_any_size() -> None:
    s = Sketch()
    x = s.input(normal(2, 3, 5, 7), ["n", "c", "h", "w"])
    pooled, places = s.several(2, "MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    s.output("MaxUnpool", pooled, places, s.step("Shape", x), kernel_shape=[2, 2], strides=[2, 2])
    columns = s.input(normal(2, 12, 20), ["n", "rows", "windows"])
    s.output("Col2Im", columns, [7, 8], [3, 2], strides=[2, 2], dilations=[1, 3], pads=[1, 0, 1, 4])
    s.output("Col2Im", columns, [22], [3])
    s.check(by_onnxruntime, {x: normal(1, 1, 4, 2), columns: normal(50, 60, 20)})
    with pytest.raises(tileweld.TileweldError, match=r"Col2Im.*size 19"):
        tileweld.compile(s.model()).run(s.feeds | {columns: normal(2, 12, 19)})
