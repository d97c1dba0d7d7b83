"""`precision="int4"` keeps constant matrices in blocks of 4 bits, and rounds them better than to the nearest."""

import numpy as np
import pytest
from onnx_sketch import Sketch, normal

import tileweld


def product(w):
    g = Sketch()
    g.output("MatMul", g.input(normal(1, len(w)), ["n", len(w)]), w)
    return tileweld.compile(g.model(), precision="int4")


def to_the_nearest(w):
    """As ONNX Runtime's quantiser and llama.cpp's Q4_0 round."""
    blocks = w.reshape(-1, 32, w.shape[1])
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    return (np.clip(np.rint(blocks / scales), -8, 7) * scales).reshape(w.shape)


@pytest.mark.parametrize("size", [1, 1e-12, 1e12])
def test_weights_take_under_six_bits_and_lose_less_than_by_rounding_to_the_nearest(size):
    w, x = normal(256, 192) * np.float32(size), normal(37, 256)
    model, exact = product(w), x.astype(np.float64) @ w
    assert model._dispatcher.first.weight_bytes < w.size * 6 / 8
    errors = [np.linalg.norm(y - exact) for y in (model.run({"x0": x})[0], x @ to_the_nearest(w).astype(np.float64))]
    assert 0.8 * errors[1] < errors[0] < 0.98 * errors[1]


@pytest.mark.parametrize("special", [-3e38, np.inf, np.nan])
def test_a_matrix_with_a_mask_or_no_number_is_left_alone(special):
    w, x = normal(70, 100), np.abs(normal(3, 70)) / 8
    w[5, 7] = special
    np.testing.assert_allclose(product(w).run({"x0": x})[0], x @ w, rtol=0.02, atol=0.02)
