"""What ONNX Runtime's quantisers and optimisers write, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_sketch import Sketch, assert_same, by_onnxruntime, by_reference, normal
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

import tileweld

MS = "com.microsoft."
LEVELS = onnxruntime.GraphOptimizationLevel


def typed(s):
    model = s.model()
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def ops_of(model):
    return {node.op_type for node in model.graph.node}


def codes(dtype, *shape):
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max + 1, shape).astype(dtype)


def assert_close(model, feeds, share):
    """A code that flips at a tie moves all that comes after it a little."""
    for got, want in zip(tileweld.compile(model, strict=True).run(feeds), by_onnxruntime(model, feeds), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert np.linalg.norm(got - want) <= share * np.linalg.norm(want)


def quantised_network(folder, kind):
    s = Sketch(17)
    x = s.input(normal(2, 4, 8, 8), ["n", 4, 8, 8])
    y = s.step("Relu", s.step("Conv", x, normal(16, 4, 3, 3) / 6, normal(16), pads=[1] * 4))
    y = s.step("MaxPool", s.step("Pad", y, [0, 0, 1, 1] * 2), kernel_shape=[2, 2], strides=[2, 2])
    y = s.step("AveragePool", s.step("Conv", y, normal(16, 16, 1, 1) / 4), kernel_shape=[2, 2])
    y = s.step("Resize", y, None, [1.0, 1, 2, 2], mode="linear")
    left, right = s.several(2, "Split", y, axis=1)
    y = s.step("Where", normal(8, 8) > 0, s.step("LeakyRelu", left), s.step("Mul", left, s.step("Sigmoid", right)))
    y = s.step("Flatten", s.step("GlobalAveragePool", s.step("Concat", y, s.step("Add", left, right), axis=1)))
    s.output("Softmax", s.step("Gemm", y, normal(16, 5) / 4, normal(5)))
    onnx.save(typed(s), folder / "float.onnx")
    batches = iter([s.feeds])
    reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
    quantization.quantize_static(
        *(folder / "float.onnx", folder / "quantised.onnx", reader, quantization.QuantFormat.QOperator),
        activation_type=kind,
        weight_type=kind,
        extra_options={"ForceQuantizeNoInputCheck": True},
    )
    return onnx.load(folder / "quantised.onnx"), s.feeds


def optimised(model, level, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath, options.log_severity_level = level, str(path), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(path)


def test_a_statically_quantised_network_before_and_after_the_optimiser(tmp_path):
    model, feeds = quantised_network(tmp_path, quantization.QuantType.QUInt8)
    assert {"QLinearSoftmax", "QLinearAveragePool", "QLinearWhere", "Resize"} <= ops_of(model)
    assert_close(model, feeds, 0.03)
    model = optimised(model, LEVELS.ORT_ENABLE_ALL, tmp_path / "optimised.onnx")
    assert "NhwcMaxPool" in ops_of(model)
    assert_close(model, feeds, 0.03)


def test_a_file_in_the_layout_of_one_cpu_says_so():
    s = Sketch()
    s.output(MS + "nchwc.ReorderInput", s.input(normal(1, 16, 2, 2)))
    with pytest.raises(tileweld.UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        s.run()


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_encoder(tmp_path, per_channel):
    s, rng = Sketch(17), np.random.default_rng(0)
    words, segments = (s.input(rng.integers(0, n, (2, 5), np.int32), ["n", "t"]) for n in (11, 2))
    mask = s.input(np.array([[1] * 5, [1, 1, 1, 0, 0]], np.int32), ["n", "t"])
    tables = normal(11, 16), normal(7, 16), normal(2, 16), normal(16), normal(16, seed=1)
    x, lengths = s.several(2, MS + "EmbedLayerNormalization", words, segments, *tables, mask)
    s.output("Identity", x)
    s.output(MS + "Attention", x, normal(16, 48) / 4, normal(48), lengths, num_heads=2)
    past = s.input(normal(2, 2, 2, 3, 8), [2, "n", 2, "past", 8])
    s.output(MS + "Attention", x, normal(16, 48) / 4, normal(48), None, past, num_heads=2, unidirectional=1, count=2)
    onnx.save(typed(s), tmp_path / "float.onnx")
    quantization.quantize_dynamic(
        *(tmp_path / "float.onnx", tmp_path / "quantised.onnx"),
        per_channel=per_channel,
        reduce_range=True,  # or ONNX Runtime's sums saturate on some CPUs
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    model = onnx.load(tmp_path / "quantised.onnx")
    assert {"QAttention", "QEmbedLayerNormalization"} <= ops_of(model)
    assert_close(model, s.feeds, 1e-3)


@pytest.mark.parametrize("kind", [0, 1])
def test_the_levels_of_bitsandbytes(kind):
    s = Sketch(17)
    s.output("MatMul", s.input(np.eye(37, dtype=np.float32)[None], ["n", "t", 37]), normal(37, 21))
    quantiser = MatMulBnb4Quantizer(typed(s), kind, 16)
    quantiser.process()
    assert ops_of(quantiser.model.model) == {"MatMulBnb4"}
    assert_close(quantiser.model.model, s.feeds, 1e-7)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_ops_on_codes_differ_at_most_at_ties(dtype):
    s, one = Sketch(), (np.float32(0.043), dtype(7))
    x, low = s.input(codes(dtype, 2, 5, 7, 6), ["n", 5, 7, 6]), dtype(np.iinfo(dtype).min)
    for opset, axis in (12, {"axis": 2}), (12, {}), (13, {"axis": 1}), (13, {}):
        s.output(MS + "QLinearSoftmax", x, *one, np.float32(1 / 200.9), low, opset=opset, **axis)
    for last, count, ceil in np.ndindex(2, 2, 2):
        window = {"kernel_shape": [3, 2], "strides": [3, 2], "pads": [1, 0, 0, 1], "ceil_mode": ceil}
        s.output(
            MS + "QLinearAveragePool", x, *one, 0.031, dtype(9), channels_last=last, count_include_pad=count, **window
        )
    s.output(MS + "QLinearWhere", normal(7, 1) > 0, x, *one, codes(dtype, 6), 0.021, dtype(3), 0.037, dtype(5))
    model = s.model()
    for name, got, want in zip(s.outputs, s.run(), by_onnxruntime(model, s.feeds), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert np.abs(got.astype(int) - want).max() <= 1 and np.mean(got != want) < 0.02, name


def test_resized_integers_are_rounded_and_saturate():
    s = Sketch()
    for dtype in np.uint8, np.int8, np.int32:
        x = s.input(codes(dtype, 1, 2, 3, 5))
        s.output("Resize", x, None, [1.0, 1, 2, 2], mode="linear")
        if dtype is not np.int32:
            s.output("Resize", x, None, [1.0, 1, 2, 2], mode="cubic")
    for got, want in zip(s.run(), by_reference(s.model(), s.feeds), strict=True):
        assert_same(got, want, str(got.dtype))
