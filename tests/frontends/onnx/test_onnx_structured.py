"""Views, indexing, reductions, normalisations, products and quantisation, against other engines."""

from __future__ import annotations

import numpy as np
import pytest
from onnx import TensorProto
from onnx_sketch import Sketch, assert_same, by_onnxruntime, by_reference, normal

import tileweld

REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2", "LogSumExp"]


def test_views() -> None:
    sketch = Sketch()
    x = sketch.input(normal(2, 8, 4, 6), ["n", 8, "h", 6])
    sketch.output("Reshape", x, [0, -1, 3])
    sketch.output("Flatten", x, axis=-1)
    sketch.output("Squeeze", sketch.step("Unsqueeze", x, [-1, 1]), [1])
    sketch.output("Transpose", x)
    sketch.output("Split", x, count=3, axis=1, num_outputs=3)
    sketch.output("Split", x, [1, 0, 5], count=3, axis=-1)
    sketch.output("Concat", x, x, axis=-2)
    sketch.output("Expand", x, [2, 1, 1, 1, 6])
    sketch.output("Tile", x, [2, 1, 2, 1])
    sketch.output("CenterCropPad", x, [3, 9], axes=[2, 3])
    sketch.output("DepthToSpace", x, blocksize=2)
    sketch.output("DepthToSpace", x, blocksize=2, mode="CRD")
    sketch.output("SpaceToDepth", x, blocksize=2)
    sketch.check(by_onnxruntime, {x: normal(1, 8, 2, 6)})


def test_padding_may_be_wider_than_a_symbolic_axis() -> None:
    sketch = Sketch()
    x, fill = sketch.input(normal(2, 9), [2, "n"]), sketch.input(np.float32(7))
    modes = "constant", "edge", "reflect", "wrap"
    for mode in modes:
        sketch.output("Pad", x, [1, 3, 0, 5], mode=mode)
    sketch.output("Pad", x, [2, 1], fill, [-1])
    model = tileweld.compile(sketch.model())
    for value in (normal(2, n) for n in (1, 2, 3, 9)):
        wants = [np.pad(value, [(1, 0), (3, 5)], mode) for mode in modes]
        wants.append(np.pad(value, [(0, 0), (2, 1)], constant_values=7))
        for name, got, want in zip(sketch.outputs, model.run({**sketch.feeds, x: value}), wants, strict=True):
            assert_same(got, want, name, 0, 0)


def test_indexing() -> None:
    sketch = Sketch()
    x, indices = sketch.input(normal(3, 4, 5), ["n", 4, "m"]), sketch.input(np.array([[0, -1], [2, 1], [-3, 2]]))
    sketch.output("Gather", x, indices, axis=1)
    sketch.output("Gather", x, -1, axis=2)
    sketch.output("Gather", x, np.array([2, 0, 1], np.int32))
    sketch.output("GatherElements", x, sketch.step("Unsqueeze", indices, [2]), axis=2)
    sketch.output("GatherND", x, indices)
    sketch.output("GatherND", x, indices, batch_dims=1)
    sketch.output("OneHot", indices, 2, [0.5, 3.0], axis=1)
    sketch.output("Trilu", x, sketch.input(np.int64(-1)), upper=0)
    sketch.output("Trilu", x)
    sketch.output("EyeLike", indices, k=-1, dtype=TensorProto.FLOAT)
    sketch.output("ReverseSequence", x, sketch.input(np.array([4, 1, 2])), batch_axis=0, time_axis=1)
    sketch.check(by_onnxruntime)


def test_an_update_lands_in_its_cache_or_fails_the_run() -> None:
    sketch = Sketch(24)
    cache, update, starts = sketch.input(normal(2, 5, 3)), sketch.input(normal(2, 2, 3)), sketch.input(np.array([3, 0]))
    sketch.output("TensorScatter", cache, update, starts)
    sketch.output("TensorScatter", cache, update, [4, 7], mode="circular")
    sketch.check(by_reference)
    with pytest.raises(tileweld.TileweldError, match="TensorScatter"):
        tileweld.compile(sketch.model()).run({**sketch.feeds, starts: np.array([4, 0])})


def test_reductions_include_empty_ones() -> None:
    sketch = Sketch()
    x = sketch.input(normal(3, 19), ["rows", "columns"])
    for name in REDUCTIONS:
        if name != "Mean":  # that of nothing is undefined
            sketch.output(f"Reduce{name}", x, [-1], keepdims=0)
    sketch.output("ReduceLogSum", sketch.step("Abs", x))
    sketch.output("ReduceSumSquare", x, noop_with_empty_axes=1)
    sketch.output("ReduceMax", sketch.step("Less", x, -1.5), [1])
    sketch.check(by_reference, {x: normal(1, 1)}, {x: normal(2, 0)})


def test_arg_extremes_break_ties_and_choose_nan() -> None:
    x = np.random.default_rng(0).integers(-2, 3, (5, 37)).astype(np.float32)
    x[1, [7, 20]], x[2], x[3] = np.nan, -np.inf, np.inf
    sketch = Sketch()
    given = sketch.input(x, ["rows", "columns"])
    sketch.output("ArgMax", given, axis=1, keepdims=0)
    sketch.output("ArgMin", given, axis=-1, keepdims=0, select_last_index=1)
    sketch.output("ArgMax", given)
    want = [x.argmax(1), 36 - x[:, ::-1].argmin(1), x.argmax(0, keepdims=True)]
    assert [got.tolist() for got in sketch.run()] == [positions.tolist() for positions in want]


def test_exponentials_of_rows_keep_the_meaning_of_infinity() -> None:
    x = np.array([[1e4, 1e4 - 1, 0], [-np.inf, -1e4, -1e4], [-np.inf] * 3, [np.inf, 0, 0], [np.nan, 0, 0]], np.float32)
    sketch = Sketch()
    given = sketch.input(x)
    sketch.output("ReduceLogSumExp", given, [1])
    sketch.output("LogSoftmax", given)
    sketch.output("Softmax", given)
    total, logs, shares = sketch.run()
    with np.errstate(all="ignore"):
        want = np.logaddexp.reduce(x.astype(np.float64), 1, keepdims=True)
        assert_same(total, want.astype(np.float32), "ReduceLogSumExp")
        assert_same(logs[:3], (x - want)[:3].astype(np.float32), "LogSoftmax")
        assert_same(shares[:3], np.exp(x - want)[:3].astype(np.float32), "Softmax")


def test_half_types_accumulate_in_float32() -> None:
    x = (300 + 10 * normal(2, 70_000)).astype(np.float16)  # the sums, the squares and the count all overflow float16
    sketch = Sketch(23)
    given, wide = sketch.input(x, [2, "n"]), x.astype(np.float64)
    sketch.output("ReduceMean", given, [1])
    sketch.output("LayerNormalization", given, np.ones(1, np.float16))
    sketch.output("RMSNormalization", given, np.ones(1, np.float16))
    mean = wide.mean(1, keepdims=True)
    wants = mean, (wide - mean) / wide.std(1, keepdims=True), wide / np.sqrt((wide**2).mean(1, keepdims=True))
    for name, got, want in zip(sketch.outputs, sketch.run(), wants, strict=True):
        assert_same(got, want.astype(np.float16), name, 2e-3, 1e-4)


def test_normalisations_and_global_pools() -> None:
    sketch = Sketch()
    x = sketch.input(normal(2, 6, 3, 5) + 2, ["n", 6, "h", 5])
    scale, bias = normal(6), normal(6, seed=1)
    sketch.output("LayerNormalization", x, normal(5), normal(5, seed=1), count=3, epsilon=0.1)
    sketch.output("InstanceNormalization", x, scale, bias)
    sketch.output("GroupNormalization", x, scale, bias, num_groups=2)
    sketch.output("BatchNormalization", x, scale, bias, normal(6, seed=2), abs(scale), epsilon=0.01)
    sketch.output("LpNormalization", x, axis=1, p=1)
    sketch.output("MeanVarianceNormalization", x)
    sketch.output("LRN", x, size=3, alpha=0.5)
    sketch.output("GlobalAveragePool", x)
    sketch.output("GlobalMaxPool", x)
    sketch.output("GlobalLpPool", x, p=3)
    sketch.output("Hardmax", x, axis=1)
    sketch.check(by_onnxruntime, atol=1e-4)


def test_a_unit_vector_is_found_at_any_scale() -> None:
    sketch = Sketch()
    sketch.output("LpNormalization", sketch.input(np.array([[3e-30, 4e-30], [2.4e38, 3.2e38], [0, 0]], np.float32)))
    np.testing.assert_allclose(sketch.run()[0], [[0.6, 0.8], [0.6, 0.8], [0, 0]], rtol=1e-6)


def test_losses() -> None:
    sketch = Sketch()
    scores, labels = sketch.input(normal(3, 4, 2), ["n", 4, 2]), sketch.input(np.array([[0, 3], [1, 2], [1, 1]]))
    some_ignored, weights = sketch.input(np.array([[0, -100], [-100, 2], [1, 1]])), abs(normal(4))
    sketch.output("SoftmaxCrossEntropyLoss", scores, labels, count=2)
    sketch.output("SoftmaxCrossEntropyLoss", scores, some_ignored, weights, ignore_index=-100)
    sketch.output("NegativeLogLikelihoodLoss", scores, some_ignored, ignore_index=-100, reduction="none")
    sketch.output("NegativeLogLikelihoodLoss", scores, labels, weights, reduction="sum")
    sketch.check(by_reference)


def test_products() -> None:
    sketch = Sketch()
    a, b = sketch.input(normal(3, 4), ["m", 4]), sketch.input(normal(2, 4, 4), ["batch", 4, 4])
    sketch.output("MatMul", a, b)
    sketch.output("MatMul", normal(4), b)
    sketch.output("Gemm", a, normal(5, 4), normal(5), transB=1, alpha=0.5, beta=2.0)
    sketch.output("Gemm", a, a, np.float32(np.nan), transA=1, beta=0.0)
    sketch.output("Einsum", b, equation="...ii ->...i")
    sketch.output("Einsum", a, b, equation="mk,bnk")
    sketch.output("Einsum", a, b, a, equation="ik,...kl,il->i...")
    sketch.check(by_reference)


def test_attention_with_grouped_heads_a_cache_and_masks() -> None:
    sketch = Sketch(25)
    query = sketch.input(normal(2, 3, 16), ["batch", "new", 16])
    key, value = (sketch.input(normal(2, 3, 8, seed=seed), ["batch", "new", 8]) for seed in (1, 2))
    past = sketch.input(normal(2, 2, 2, 4), ["batch", 2, "past", 4])
    mask = np.array([[1, 0, 1, 1, 1], [0] * 5, [1] * 5], bool)
    allowed, heads = sketch.input(mask, ["new", "all"]), {"q_num_heads": 4, "kv_num_heads": 2}
    causal = {"is_causal": 1, "softcap": 2.0, "qk_matmul_output_mode": 2}
    sketch.output("Attention", query, key, value, allowed, past, past, count=4, **causal, **heads)
    sketch.output("Attention", query, key, value, None, None, None, [3, 1], left_window_size=1, scale=0.3, **heads)
    sketch.check(by_reference, {**sketch.feeds, past: normal(2, 2, 0, 4), allowed: mask[:, :3]})


def test_rotary_embeddings() -> None:
    sketch = Sketch(23)
    x, positions = sketch.input(normal(2, 2, 3, 8), [2, 2, "n", 8]), sketch.input(np.array([[0, 1, 2], [6, 4, 5]]))
    sketch.output("RotaryEmbedding", x, normal(7, 4), normal(7, 4, seed=1), positions)
    sketch.output("RotaryEmbedding", x, normal(2, 3, 2), normal(2, 3, 2, seed=1), interleaved=1, rotary_embedding_dim=4)
    sketch.check(by_reference)


def test_quantisation_rounds_ties_to_even_and_saturates() -> None:
    scale = np.float32(0.3)
    sketch = Sketch()
    x = sketch.input((np.arange(-300, 300, dtype=np.float32).reshape(-1, 6) + 0.5) * scale, ["n", 6])
    scales, zeros = abs(normal(6)) + 0.1, np.arange(6, dtype=np.int16)
    sketch.output("QuantizeLinear", x, scale, np.int8(3))
    sketch.output("DequantizeLinear", sketch.step("QuantizeLinear", x, scales, zeros), scales, zeros)
    sketch.output("QuantizeLinear", x, abs(normal(100, 2)) + 1, block_size=4, output_dtype=TensorProto.INT8)
    sketch.output("DynamicQuantizeLinear", x, count=3)
    weights = np.arange(-120, 120, 10, dtype=np.int8).reshape(6, 4)
    sketch.output("MatMulInteger", sketch.step("QuantizeLinear", x, scale), weights, np.uint8(9), np.int8(-2))
    sketch.check(by_reference)


@pytest.mark.parametrize("opset", [7, 11, 13, 18])
def test_each_opset_has_its_own_meaning(opset: int) -> None:
    sketch = Sketch(opset)
    x = sketch.input(normal(2, 3, 4), ["n", 3, 4])

    def moved(since: int, op: str, **arguments: object) -> None:
        """An op whose attributes became inputs in that opset."""
        if opset < since:
            sketch.output(op, x, **arguments)
        else:
            sketch.output(op, x, *arguments.values())

    for op in "Softmax", "LogSoftmax", "Hardmax":
        sketch.output(op, x)
    moved(10, "Slice", starts=[1, -3], ends=[9, -1], axes=[1, 2])
    moved(11, "Clip", min=-0.5, max=0.5)
    moved(11, "Pad", pads=[0, 1, -1, 0, 0, 2], value=1.5)
    moved(13, "Unsqueeze", axes=[0, 4])
    moved(13, "ReduceSum", axes=[1])
    moved(18, "ReduceMean", axes=[0, 2])
    sketch.check(by_onnxruntime)
