"""Attention over a long sequence takes a running softmax. The oracle is PyTorch, in float64."""

import numpy as np
import pytest
import torch
from onnx_sketch import Sketch, normal

import tileweld

LOWEST = np.finfo(np.float32).min


def attends(model):
    return sum(kernel.name.endswith("attend") for kernel in model.kernels)


def oracle(q, k, v, mask=None, **keywords):
    operands = (torch.from_numpy(x).double() for x in (q, k, v))
    mask = None if mask is None else torch.from_numpy(mask if mask.dtype == bool else mask.astype(np.float64))
    return torch.nn.functional.scaled_dot_product_attention(*operands, mask, enable_gqa=True, **keywords).numpy()


def operands(queries, keys, depth=24, width=64):
    return [normal(2, 4, queries, depth, seed=1), normal(2, 2, keys, depth, seed=2), normal(2, 2, keys, width, seed=3)]


def the_op(arrays, precision="exact", **attributes):
    s = Sketch(opset=23)
    s.output("Attention", *(s.input(x, ["b", *x.shape[1:]]) for x in arrays), **attributes)
    model = tileweld.compile(s.model(), precision=precision)
    return model, model.run(s.feeds)[0]


def written_out(q, k, v, mask=None, shows_weights=False):
    """Two layers, of which the second has the first's result for its values, and its keys for queries."""
    s = Sketch()
    q, k, y = map(s.input, (q, k, v))
    mask = mask if mask is None else s.input(mask)
    for scale in 0.25, 0.125:
        scores = s.step("Mul", s.step("MatMul", q, s.step("Transpose", k, perm=[0, 1, 3, 2])), np.float32(scale))
        weights = s.step("Softmax", scores if mask is None else s.step("Add", scores, mask))
        s.output("MatMul", weights, y)
        y, q, k = s.outputs.pop(), k, q
    s.outputs += [y, *[weights] * shows_weights]
    model = tileweld.compile(s.model())
    return model, model.run(s.feeds)[0]


@pytest.mark.parametrize(
    ("queries", "keys", "causal", "count"), [(259, 1030, 0, 1), (301, 301, 1, 1), (301, 301, 0, 0)]
)
def test_the_op_with_grouped_heads_and_ragged_tiles(queries, keys, causal, count):
    arrays = operands(queries, keys)
    model, got = the_op(arrays, is_causal=causal)
    np.testing.assert_allclose(got, oracle(*arrays, is_causal=bool(causal)), atol=5e-6)
    assert attends(model) == count


def test_a_long_causal_mask_is_never_stored():
    arrays = [x[:1, :1] for x in operands(2100, 2100)]
    model, got = the_op(arrays, is_causal=1)
    np.testing.assert_allclose(got, oracle(*arrays, is_causal=True), atol=5e-6)
    assert attends(model) == 1 and not any(kernel.name.endswith("visible") for kernel in model.kernels)


@pytest.mark.parametrize(
    ("positions", "count"), [(np.arange(2100) - 30, 1), (np.arange(2100) * 2, 0), (np.arange(2100) // 8 * 8, 0)]
)
def test_a_window_over_constant_positions(positions, count):
    (q, k, v), s = (x[:1, :1] for x in operands(2100, 2100)), Sketch()
    rows = np.maximum(positions, 0)[:, None]
    visible = s.step("And", s.step("LessOrEqual", positions, rows), s.step("Less", rows - 500, positions))
    scores = s.step("MatMul", s.input(q), s.input(k.swapaxes(2, 3).copy()))
    s.output("MatMul", s.step("Softmax", s.step("Where", visible, scores, -np.inf)), s.input(v))
    expected = oracle(q, k, v, (positions <= rows) & (rows - 500 < positions), scale=1)
    model = tileweld.compile(s.model())
    np.testing.assert_allclose(model.run(s.feeds)[0], expected, atol=3e-5)
    assert attends(model) == count


def test_a_saved_model(tmp_path):
    arrays = operands(301, 301)
    model = the_op(arrays, is_causal=1)[0]
    model.save(tmp_path / "attention.twm")
    (got,) = tileweld.load(tmp_path / "attention.twm").run({f"x{n}": x for n, x in enumerate(arrays)})
    np.testing.assert_allclose(got, oracle(*arrays, is_causal=True), atol=5e-6)


def test_a_lower_precision():
    arrays = operands(1030, 1030, depth=32)
    np.testing.assert_allclose(the_op(arrays, "bf16", is_causal=1)[1], oracle(*arrays, is_causal=True), atol=0.03)


def test_rows_that_see_nothing_give_zeros_and_a_nan_spoils_only_its_readers():
    (q, k, v), visible = operands(259, 1030), normal(2, 1, 1, 1030) > 0
    visible[1], visible[0, ..., 1010:], visible[0, ..., [5, 1000]] = False, False, True
    q[0, 1, 3, 0], k[0, 1, 1000, 2], v[0, 1, 5, 9] = np.nan, 40, np.nan
    model, got = the_op([q, k, v, visible])
    np.testing.assert_allclose(got, oracle(q, k, v, visible), atol=2e-5)
    assert attends(model) == 1 and not got[1].any() and np.isnan(got).sum() == 64 + 2 * 259


@pytest.mark.parametrize(
    ("mask_shape", "shows_weights", "count"),
    [(None, False, 2), (None, True, 1), ((2, 1, 1, 1025), False, 2), ((1, 2, 1, 1025), False, 0)],
)
def test_written_out_with_padding_a_bias_for_each_head_or_weights_that_are_read(mask_shape, shows_weights, count):
    q, k, v = (x[:, :2] for x in operands(1025, 1025))
    if (mask := mask_shape and normal(*mask_shape)) is not None:
        mask[0, ..., 900:] = LOWEST
    model, got = written_out(q, k, v, mask, shows_weights)
    np.testing.assert_allclose(got, oracle(k, q, oracle(q, k, v, mask, scale=0.25), mask, scale=0.125), atol=2e-6)
    assert attends(model) == count
