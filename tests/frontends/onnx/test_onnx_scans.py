"""Running sums and products."""

from __future__ import annotations

import itertools

import numpy as np
from onnx_sketch import Sketch, assert_same, by_onnxruntime, by_reference, normal


def test_running_sums_in_each_direction_keep_a_nan_to_the_later_elements() -> None:
    s = Sketch()
    values = normal(3, 19)
    values[1, 7] = np.nan
    x, counts = s.input(values, ["rows", "columns"]), s.input(np.arange(5) + 2**55, ["n"])
    for exclusive, reverse in itertools.product((0, 1), (0, 1)):
        s.output("CumSum", x, -1 if exclusive == reverse else 0, exclusive=exclusive, reverse=reverse)
    s.output("CumSum", counts, 0)
    s.check(by_onnxruntime, {x: normal(1, 1), counts: np.arange(0)})


def test_a_running_product() -> None:
    s = Sketch(26)
    s.output("CumProd", s.input(normal(9, 2), ["n", 2]), 0)
    s.check(by_reference)


def test_long_sums_stay_accurate_and_log_sums_follow_infinities() -> None:
    s = Sketch(29)
    long = np.full((2, 300_000), 0.1, np.float32)
    columns = normal(70, 131).astype(np.float16)
    logits = np.array([[-np.inf, -np.inf, -900, 1, 900, 899, np.inf, np.inf, 0], [0, 1, -2, 3, np.nan, 9, 1, 1, 1]])
    s.output("CumSum", s.input(long, ["a", "b"]), 1)
    s.output("CumSum", s.input(columns, ["c", "d"]), 0, reverse=1)
    s.output("CumSum", s.input(np.full(9, 2**31 - 1, np.int32), ["e"]), 0)
    s.output("CumSum", s.input(logits[:, 2:6].astype(np.float32), ["f", 4]), 1, exclusive=1)
    s.output("LogCumSumExp", s.input(logits.astype(np.float32), ["g", "h"]), axis=-1)
    sums, halves, wrapped, short, logs = s.run()
    assert_same(sums, np.cumsum(long, 1, np.float64).astype(np.float32), "long", 1e-7)
    assert_same(halves, np.cumsum(columns[::-1], 0, np.float64)[::-1].astype(np.float16), "columns", 1e-3)
    assert_same(wrapped, np.cumsum(np.full(9, 2**31 - 1), dtype=np.int32), "wrapped")
    assert_same(short, np.array([[0, -900, -899, 1], [0, -2, 1, np.nan]], np.float32), "short")
    with np.errstate(invalid="ignore"):
        assert_same(logs, np.logaddexp.accumulate(logits, 1).astype(np.float32), "logs", 1e-6)
