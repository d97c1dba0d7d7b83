"""ONNX Runtime's kinds of attention, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx_sketch import Sketch, assert_same, by_onnxruntime, normal

import tileweld

MS = "com.microsoft."
ANGLES = np.outer(np.arange(32), 0.7 ** np.arange(8)).astype(np.float32)
TABLES = np.cos(ANGLES), np.sin(ANGLES)


def test_attention_with_every_kind_of_mask():
    def feeds(batch, length, past):
        rng = np.random.default_rng(batch)
        return {
            "x": normal(batch, length, 6),
            "positions": np.int32([length, 2, 0, 1] if batch == 2 else [1]),
            "keys": rng.integers(0, 2, (batch, past + length), np.int32),
            "pairs": rng.integers(0, 2, (batch, length, length), np.int32),
            "past": normal(2, batch, 2, past, 4),
            "bias": normal(1, 2, length, length),
        }

    s, dims = Sketch(), (["b", "s", 6], ["n"], ["b", "t"], ["b", "s", "s"], [2, "b", 2, "p", 4], [1, 2, "s", "s"])
    for (name, value), shape in zip(feeds(2, 5, 3).items(), dims, strict=True):
        s.input(value, shape, name)
    op, weights = MS + "Attention", (normal(6, 24), normal(24))
    s.output(op, "x", *weights, "positions", num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.3)
    s.output(op, "x", *weights, "keys", "past", num_heads=2, unidirectional=1, mask_filter_value=-3.0, count=2)
    s.output(op, "x", *weights, "pairs", None, "bias", num_heads=2, mask_filter_value=-3e38)
    s.check(by_onnxruntime, feeds(1, 1, 0))


def test_the_masks_that_onnx_runtime_takes_only_on_a_gpu():
    def attend(*masks):
        s = Sketch()
        for mask in masks:
            operands = normal(2, 3, 6), normal(6, 24), normal(24), mask, normal(2, 2, 2, 1, 4)
            s.output(MS + "Attention", *operands, num_heads=2, count=2)
        return s

    largest, lengths = np.random.default_rng(0).integers(0, 2, (2, 1, 6, 6), np.int32), np.int32([4, 2])
    plain = attend(largest[:, 0, 1:4, :4], lengths)
    attend(largest, np.int32([4, 2, 0, 3, 6, 0, 4, 8])).check(lambda *_: by_onnxruntime(plain.model(), {}))


def test_multi_head_attention():
    s, op, bias = Sketch(), MS + "MultiHeadAttention", normal(24)
    q, k, v = (s.input(normal(2, 3, 8, seed=n)) for n in range(3))
    past = [s.input(normal(2, 2, 5, 4, seed=n)) for n in range(2)]
    mask = s.input(np.int32([[1] * 8, [0, 0, 1, 1, 1, 1, 1, 1]]))
    s.output(op, q, k, v, bias, mask, normal(2, 1, 3, 8), *past, num_heads=2, unidirectional=1, count=4)
    s.output(op, q, *past, bias, np.int32([5, 2]), num_heads=2)
    s.output(op, q, k, v, num_heads=2)
    model = s.model()
    model.graph.output[3].type.tensor_type.elem_type = 1  # ONNX Runtime cannot infer the type of the scores
    wanted = by_onnxruntime(model, s.feeds)
    s.check(lambda *_: wanted)
    packed = Sketch()  # which ONNX Runtime takes only on a GPU
    together = np.stack([s.feeds[x].reshape(2, 3, 2, 4) for x in (q, k, v)], 3)
    packed.output(op, together, num_heads=2)
    packed.output(op, s.feeds[q], together[:, :, :, 1:], num_heads=2)
    for got in packed.run():
        assert_same(got, wanted[-1], "packed")


def test_one_build_of_grouped_attention_prefills_and_decodes():
    def feeds(length, room, ends):
        batch, total = len(ends), max(*ends, length)
        return {
            "qkv": normal(batch, length, 128),
            "keys": normal(batch, 2, room, 16),
            "values": normal(batch, 2, room, 16, seed=1),
            "last": np.int32(ends) - 1,
            "total": np.array(total, np.int32),
            "bias": normal(1, 4, length, total),
            "ids": np.arange(batch * length).reshape(batch, length)[:, ::-1] + 2,
        }

    s, cache = Sketch(), ["b", 2, "p", 16]
    dims = ["b", "s", 128], cache, cache, ["b"], [], [1, 4, "s", "t"], ["b", "s"]
    for (name, value), shape in zip(feeds(5, 0, [5, 5]).items(), dims, strict=True):
        s.input(value, shape, name)
    op, state = MS + "GroupQueryAttention", ("keys", "values", "last", "total")
    common = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "count": 3}
    s.output(op, "qkv", None, None, *state, *TABLES, local_window_size=3, **common)
    separate = s.several(3, "Split", "qkv", [64, 32, 32], axis=2)
    s.output(op, *separate, *state, *TABLES, "ids", "bias", normal(4), softcap=2.0, rotary_interleaved=1, **common)
    model = s.model()
    compiled = tileweld.compile(model, strict=True)
    # A prompt, a padded prompt, steps with a cache that grows and with one of a fixed size, and a later chunk.
    for length, room, ends in (5, 0, [5, 5]), (4, 0, [4, 2]), (1, 6, [7, 3]), (1, 20, [9]), (3, 4, [7]):
        given = feeds(length, room, ends)
        for label, got, want in zip(s.outputs, compiled.run(given), by_onnxruntime(model, given), strict=True):
            assert got.shape == want.shape
            for n, end in enumerate(ends):  # what lies beyond is not specified
                assert_same(got[n, ..., :end, :], want[n, ..., :end, :], f"{label} at {length, room, ends}")
    with pytest.raises(tileweld.TileweldError, match="GroupQueryAttention"):
        compiled.run(feeds(1, 2, [9]))


def test_grouped_attention_borrows_a_cache_when_it_has_no_new_keys():
    def feeds(length, new, room, total):
        cache = {"keys": normal(1, 2, room, 16), "values": normal(1, 2, room, 16, seed=1)}
        lengths = {"last": np.int32([total - 1]), "total": np.array(total, np.int32)}
        return {"q": normal(1, length, 64), "kv": normal(1, new, 32), **cache, **lengths}

    s, cache = Sketch(), [1, 2, "p", 16]
    dims = [1, "s", 64], [1, "n", 32], cache, cache, [1], []
    q, kv, *state = (s.input(x, shape, name) for (name, x), shape in zip(feeds(1, 0, 6, 6).items(), dims, strict=True))
    for rotary in 0, 1:
        keywords = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": rotary}
        s.outputs += s.several(3, MS + "GroupQueryAttention", q, kv, kv, *state, *TABLES * rotary, **keywords)[:1]
    with pytest.warns(RuntimeWarning, match="no new keys"):
        s.check(by_onnxruntime, feeds(4, 0, 4, 4), feeds(3, 0, 9, 7), feeds(2, 2, 3, 5))


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_rows_that_are_wholly_masked(hidden):
    """The first key is padding, so a causal first query sees nothing."""
    s = Sketch(opset=24)
    q, k, v = (s.input(normal(1, 3, 16, seed=n)) for n in range(3))
    bias = s.input(np.tile(np.float32([hidden, 0, 0]), (1, 1, 3, 1)))
    grouped = q, k, v, None, None, np.int32([2]), np.int32([3]), None, None, None, bias
    for more in {}, {"local_window_size": 2}, {"smooth_softmax": 1}:
        s.output(MS + "GroupQueryAttention", *grouped, num_heads=1, kv_num_heads=1, count=3, **more)
    s.output(MS + "MultiHeadAttention", q, k, v, None, None, bias, num_heads=1, unidirectional=1)
    s.output("Attention", q, k, v, bias, q_num_heads=1, kv_num_heads=1, is_causal=1, softcap=2.0)
    s.check(by_onnxruntime)


def test_a_bfloat16_row_is_masked_by_the_lowest_bfloat16():
    s, bf16 = Sketch(opset=24), ml_dtypes.bfloat16
    q, k, v = (normal(1, 1, 2, 8, dtype=bf16, seed=n) for n in range(3))
    lowest = ml_dtypes.finfo(bf16).min
    s.output("Attention", *map(s.input, (q, k, v, np.array([[lowest, lowest], [0, lowest]], bf16))))
    np.testing.assert_array_equal(s.run()[0][0, 0].astype(np.float32), np.float32([np.zeros(8), v[0, 0, 0]]))


def test_rotary_embedding():
    s, op = Sketch(), MS + "RotaryEmbedding"
    x, ids = s.input(normal(2, 3, 64), ["b", "s", 64]), s.input(np.array([[4, 0, 9], [1, 2, 3]]), ["b", "s"])
    s.output(op, x, ids, *TABLES)
    s.output(op, x, [5], *TABLES, num_heads=2, rotary_embedding_dim=16, interleaved=1)
    s.output(op, s.input(normal(2, 2, 3, 16)), ids, *TABLES)
    s.check(by_onnxruntime)


def test_what_is_not_implemented_is_refused():
    s = Sketch()
    s.output(MS + "Attention", s.input(normal(1, 2, 6)), normal(6, 24), normal(24), num_heads=2, do_rotary=1)
    with pytest.raises(tileweld.UnsupportedError, match="do_rotary"):
        s.run()
