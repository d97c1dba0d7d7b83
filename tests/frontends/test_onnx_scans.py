"""Running sums and products."""

from __future__ import annotations

import itertools

import numpy as np
from onnx_sketch import Sketch, by_onnxruntime, by_reference, normal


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
