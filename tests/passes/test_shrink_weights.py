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
def test_weights_take_under_six_bits_and_lose_no_more_than_by_rounding_to_the_nearest(size):
    """A channel that is large has small weights, as training leaves them."""
    channels = np.where(np.arange(256) % 50, 1, 20).astype(np.float32)
    w, x, g = normal(256, 192) * np.float32(size), normal(37, 256), Sketch()
    for matrix in w, w / channels[:, None]:
        inner = g.step("MatMul", g.input(x, ["n", 256]), matrix)
        g.output("MatMul", g.step("Reshape", inner, [-1, 16]), np.eye(16, dtype=np.float32))
    g.output("MatMul", "x0", w)
    model = tileweld.compile(g.model(), precision="int4")
    assert model._dispatcher.first.weight_bytes < 3 * w.size * 6 / 8
    cases = (x, w, 0.98), (x * channels, w / channels[:, None], 0.5), (x, w, 1.01)
    for got, (a, b, most) in zip(model.run({"x0": x, "x1": x * channels}), cases, strict=True):
        exact = a.astype(np.float64) @ b
        own, plain = (
            np.linalg.norm(y.reshape(37, -1) - exact) for y in (got, a.astype(np.float64) @ to_the_nearest(b))
        )
        assert 0.1 * plain < own < most * plain


@pytest.mark.parametrize("special", [-3e38, np.inf, np.nan])
def test_a_matrix_with_a_mask_or_no_number_is_left_alone(special):
    w, x = normal(70, 100), np.abs(normal(3, 70)) / 8
    w[5, 7] = special
    np.testing.assert_allclose(product(w).run({"x0": x})[0], x @ w, rtol=0.02, atol=0.02)
