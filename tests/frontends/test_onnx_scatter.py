"""ScatterND."""

from __future__ import annotations

import numpy as np
import pytest
from onnx_sketch import Sketch, by_reference, normal

import tileweld


def test_a_scatter_wraps_and_checks_its_indices_and_refuses_to_crawl() -> None:
    s = Sketch()
    x = s.input(normal(3, 4, 5), ["a", "b", 5])
    indices, updates = s.input(np.array([[0, -1], [-1, 2]]), ["n", 2]), s.input(normal(2, 5), ["n", 5])
    s.output("ScatterND", x, indices, updates)
    s.check(by_reference, {x: normal(1, 2, 5), indices: np.zeros((0, 2), np.int64), updates: normal(0, 5)})
    model = tileweld.compile(s.model())
    with pytest.raises(tileweld.TileweldError, match=r"(?i)index"):
        model.run({**s.feeds, indices: np.array([[0, 4], [1, 1]])})
    with pytest.raises(tileweld.UnsupportedError):
        model.run({x: normal(200, 200, 5), indices: np.zeros((9000, 2), np.int64), updates: normal(9000, 5)})


def test_a_scatter_of_single_elements_at_constant_indices() -> None:
    s = Sketch()
    s.output("ScatterND", s.input(normal(9), ["n"]), [[[1], [-2]], [[4], [0]]], s.input(normal(2, 2)))
    s.check(by_reference)
