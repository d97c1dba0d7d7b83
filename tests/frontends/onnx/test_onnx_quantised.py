"""Quantised ops against NumPy in int64, which cannot saturate, and files from ONNX Runtime's quantiser against it."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_sketch import Sketch, assert_same, by_onnxruntime, by_reference, normal
from onnxruntime import quantization

import tileweld
from tileweld.targets.cpu.isa import runnable

SIGNS = list(itertools.product([np.uint8, np.int8], repeat=2))


def codes(dtype, *shape, seed=0):
    """Half of them are the type's extremes."""
    rng, info = np.random.default_rng([seed, *shape]), np.iinfo(dtype)
    anything, extremes = rng.integers(info.min, info.max + 1, shape), rng.choice([info.min, info.max], shape)
    return np.where(rng.random(shape) < 0.5, anything, extremes).astype(dtype)


def compiled(sketch, **options):
    model = sketch.model()
    return model, tileweld.compile(model, strict=True, **options)


def calls(model, routine):
    return sum(f"{routine}(" in kernel.source.replace("_finished(", "(") for kernel in model.kernels)


def test_integer_products_are_exact_for_all_signs_and_zero_points():
    sketch, wanted = Sketch(), []
    for (left, right), constant in [*itertools.product(SIGNS, [True]), (SIGNS[1], False), (SIGNS[2], False)]:
        a, b = codes(left, 2, 7, 37), codes(right, 37, 21)
        rows, columns = (codes(left, 2, 7, 1), codes(right, 21)) if constant else (codes(left), codes(right))
        weights = (b, columns) if constant else (sketch.input(b), sketch.input(columns))
        sketch.output("MatMulInteger", sketch.input(a), weights[0], sketch.input(rows), weights[1])
        wanted.append((a.astype(np.int64) - rows) @ (b.astype(np.int64) - columns))
    a, b, columns = codes(np.uint8, 37), codes(np.uint8, 3, 37, 5) // 2, codes(np.uint8, 5) // 2
    sketch.output("MatMulInteger", sketch.input(a), b, np.uint8(3), columns)
    sketch.output("MatMulInteger", sketch.input(b.swapaxes(1, 2)), a, columns, np.uint8(3))
    wanted += [(a.astype(np.int64) - 3) @ (b.astype(np.int64) - columns)] * 2
    _, model = compiled(sketch)
    for name, got, want in zip(sketch.outputs, model.run(sketch.feeds), wanted, strict=True):
        assert_same(got, want.astype(np.int32), name)
    assert calls(model, "tw_contract_packed_i8") >= 4 and calls(model, "tw_contract_i8") >= 2


@pytest.mark.parametrize("isa", [isa.name for isa in runnable() if isa.name != "portable"])
def test_no_size_and_no_value_makes_a_dot_product_saturate(isa):
    """The largest pairs that 16 bits hold stand beside the smallest that they do not, each in its own panel."""
    sketch, depth = Sketch(), 1101
    weights = codes(np.int8, depth, 330)
    weights[:, :256] = np.repeat([64, -64, 64, -64], 64)
    weights[1, 128:256] = np.repeat([65, -65], 64)
    x = sketch.input(np.zeros((1, depth), np.uint8), ["m", depth])
    sketch.output("MatMulInteger", x, weights)
    a, b = sketch.input(np.zeros((1, 1), np.uint8), ["r", "k"]), sketch.input(np.zeros((1, 1), np.int8), ["k", "n"])
    sketch.output("MatMulInteger", a, b)
    _, model = compiled(sketch, isa=isa)
    for m, k, n in (0, 4, 3), (1, 0, 9), (1, 1, 1), (2, 3, 70), (3, 64, 16), (4, 1030, 17), (13, 2052, 65), (101, 6, 8):
        feeds = {x: codes(np.uint8, m, depth), a: codes(np.uint8, m, k), b: codes(np.int8, k, n)}
        feeds[x][:1] = 255
        for got, (left, right) in zip(model.run(feeds), [(feeds[x], weights), (feeds[a], feeds[b])], strict=True):
            np.testing.assert_array_equal(got, left.astype(np.float64) @ right.astype(np.float64))


def test_integer_convolutions_pad_with_the_zero_point():
    sketch = Sketch()
    forms = [((20, 6, 3, 3), {"pads": [1, 2, 1, 0]}), ((6, 3, 2, 3), {"group": 2, "auto_pad": "SAME_UPPER"})]
    forms += [((12, 1, 3, 3), {"group": 6, "pads": [1] * 4}), ((9, 6, 1, 2), {"strides": [2, 1], "dilations": [1, 2]})]
    forms += [((32, 1, 3, 3), {})]
    wanted = Sketch()
    for (left, right), (shape, attributes) in zip(itertools.cycle(SIGNS), forms):
        channels = shape[1] * attributes.get("group", 1)
        x, w, x_zero, zeros = codes(left, 2, channels, 9, 8), codes(right, *shape), codes(left), codes(right, shape[0])
        sketch.output(
            "ConvInteger", sketch.input(x, ["n", channels, "h", 8]), w, sketch.input(x_zero), zeros, **attributes
        )
        steps = x.astype(np.float64) - x_zero, w.astype(np.float64) - zeros.reshape(-1, 1, 1, 1)
        wanted.output("Conv", *steps, **attributes)
    for got, want in zip(compiled(sketch)[1].run(sketch.feeds), by_reference(wanted.model(), {}), strict=True):
        assert_same(got, want.astype(np.int32), "")


def test_dynamic_quantisation_has_the_specifications_bits():
    sketch = Sketch()
    sketch.output("DynamicQuantizeLinear", sketch.input(normal(3, 5, 37), ["a", "b", "c"]), count=3)
    ties = (np.arange(-100, 155, 0.5, dtype=np.float32) * np.float32(0.37)).reshape(2, 5, -1)
    others = (ties, abs(normal(1, 1, 9)), -abs(normal(2, 1, 1)), normal(40, 9, 300) * 1e20)
    sketch.check(by_reference, *({"x0": x} for x in others), rtol=0, atol=0)


def test_microsofts_products():
    sketch = Sketch()
    x, a = sketch.input(normal(2, 9, 40), ["n", 9, 40]), sketch.input(codes(np.uint8, 9, 40))
    w, scales = codes(np.int8, 40, 24) // 2, abs(normal(24)) / 100  # small enough for the oracle not to saturate
    sketch.output("com.microsoft.DynamicQuantizeMatMul", x, w, scales, np.zeros(24, np.int8), normal(24))
    sketch.output("com.microsoft.MatMulIntegerToFloat", a, w, 0.01, scales, np.uint8(7), codes(np.int8, 24), normal(24))
    operands = a, 0.01, np.uint8(7), w.T, scales, np.zeros(24, np.int8), np.arange(24, dtype=np.int32)
    sketch.output("com.microsoft.QGemm", *operands, transB=1, alpha=0.5)
    onnx_model, model = compiled(sketch)
    for got, want in zip(model.run(sketch.feeds), by_onnxruntime(onnx_model, sketch.feeds), strict=True):
        assert_same(got, want, "")


def small_network():
    sketch = Sketch()
    x = sketch.input(normal(2, 8, 10, 10), ["n", 8, 10, 10])
    x = sketch.step("Relu", sketch.step("Conv", x, normal(16, 8, 3, 3) / 8, normal(16), pads=[1] * 4))
    y = sketch.step("LeakyRelu", sketch.step("Conv", x, normal(16, 1, 3, 3) / 3, pads=[1] * 4, group=16))
    x = sketch.step("Concat", sketch.step("Add", x, y), sketch.step("Mul", x, sketch.step("Sigmoid", y)), axis=1)
    x = sketch.step("Flatten", sketch.step("GlobalAveragePool", x))
    sketch.output("MatMul", sketch.step("Gemm", x, normal(24, 32) / 6, normal(24), transB=1), normal(24, 20) / 5)
    model = sketch.model()
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(sketch.outputs[0], onnx.TensorProto.FLOAT, ["n", 20]))
    return model, sketch.feeds


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.rest = iter([feeds])

    def get_next(self):
        return next(self.rest, None)


@pytest.mark.parametrize("kind", ["dynamic", "QDQ", "QOperator"])
def test_files_from_onnxruntimes_quantiser_run_on_integers(kind, tmp_path):
    (network, feeds), path, types = small_network(), tmp_path / "quantised.onnx", quantization.QuantType
    if kind == "dynamic":
        quantization.quantize_dynamic(network, path, weight_type=types.QUInt8)
    else:
        # Its operators are the oracle, and saturate on signed weights of the full range.
        qdq = kind == "QDQ"
        options = {"activation_type": types.QInt8 if qdq else types.QUInt8, "reduce_range": not qdq}
        form = quantization.QuantFormat[kind]
        quantization.quantize_static(network, path, OneSample(feeds), form, per_channel=True, **options)
    model = tileweld.compile(path, strict=True)
    (got,), (want,) = model.run(feeds), by_onnxruntime(onnx.load(path), feeds)
    assert abs(got - want).max() <= 1.1 * np.ptp(want) / 255 and np.median(abs(got - want)) < 1e-5
    assert calls(model, "tw_contract_packed_i8") >= 2 and not calls(model, "tw_contract_packed")


def test_scales_that_vary_along_the_sum_stay_where_they_are():
    sketch = Sketch()
    a, w = sketch.input(codes(np.uint8, 10, 12)), codes(np.int8, 12, 12)
    by_column, by_row = (
        sketch.step("DequantizeLinear", a, abs(normal(n)), axis=axis) for n, axis in ((12, 1), (10, 0))
    )
    weights = sketch.step("DequantizeLinear", w, abs(normal(12)), codes(np.int8, 12), axis=1)
    sketch.output("MatMul", by_column, weights)
    sketch.output("Gemm", by_row, weights, transB=1)
    sketch.output("MatMul", by_row, weights)
    sketch.output("Gemm", by_row, by_row, transB=1)
    sketch.check(by_reference, atol=0.05)


@pytest.mark.parametrize("isa", [isa.name for isa in runnable() if isa.name != "portable"])
def test_weights_of_few_bits_stay_packed(isa):
    sketch, depth, width, matrices = Sketch(), 301, 75, []
    x = sketch.input(normal(1, depth), ["m", depth])
    for bits, block, kind in (4, 32, None), (4, 16, np.uint8), (4, 512, np.float32), (8, 64, np.uint8), (2, 32, None):
        blocks, shifts = -(-depth // block), np.arange(0, 8, bits, dtype=np.uint8)

        def unpacked(packed, shifts=shifts, bits=bits):
            return (packed[..., None] >> shifts & 2**bits - 1).reshape(width, -1)

        packed, scales = codes(np.uint8, width, blocks, block * bits // 8), normal(width, blocks)
        given, zeros = None, np.full(scales.shape, 2 ** (bits - 1))
        if kind is np.uint8:
            given = codes(np.uint8, width, -(-blocks * bits // 8))
            zeros = unpacked(given)[:, :blocks]
        elif kind:
            given = zeros = normal(width, blocks, seed=1) + 8
        attributes = {"K": depth, "N": width, "bits": bits, "block_size": block}
        sketch.output("com.microsoft.MatMulNBits", x, packed, scales, given, None, normal(width), **attributes)
        steps = unpacked(packed).astype(np.float64) - np.repeat(zeros, block, 1)
        matrices.append((steps * np.repeat(scales, block, 1))[:, :depth].T)
    _, model = compiled(sketch, isa=isa)
    for rows in 0, 1, 3, 5, 20:
        for got, matrix in zip(model.run({x: normal(rows, depth)}), matrices, strict=True):
            want = normal(rows, depth) @ matrix + normal(width)
            np.testing.assert_allclose(got, want, atol=2e-5 * abs(matrix).max())
    assert calls(model, "tw_contract_packed_u8") and not calls(model, "tw_contract_packed")


def test_rows_of_a_quantised_table():
    sketch, op, rng = Sketch(), "com.microsoft.GatherBlockQuantized", np.random.default_rng(0)
    indices = sketch.input(np.array([[1, 4, -2], [0, 99, 4]]), ["b", "s"])
    for bits, zeros, dtype in (4, False, np.float32), (4, True, np.float16), (2, True, np.float32), (8, True, "f4"):
        given = [codes(np.uint8, 6, -(-3 * bits // 8))] * zeros
        operands = codes(np.uint8, 6, 40 * bits // 8), indices, normal(6, 3, dtype=dtype), *given
        sketch.output(op, *operands, bits=bits, block_size=16)
    for (dtype, low), (axis, blocked) in zip(
        [(ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)] * 2, [(0, 2), (1, 1), (2, 1), (-2, 0)], strict=True
    ):
        shape = [18, 20, 33]
        blocks = [-(-size // 16) if position == blocked else size for position, size in enumerate(shape)]
        table, zeros = (rng.integers(low, low + 16, sizes).astype(dtype) for sizes in (shape, blocks))
        operands = table, indices, normal(*blocks), *[zeros] * (axis > 0)
        sketch.output(op, *operands, block_size=16, gather_axis=axis, quantize_axis=blocked)
    sketch.check(by_onnxruntime, {indices: np.array([[5]])}, rtol=1e-3)


def test_blocked_int4_constants_stay_packed_and_small_types_round_trip():
    sketch = Sketch()
    x = sketch.input(normal(3, 40), ["m", 40])
    for dtype, low, axis in (ml_dtypes.int4, -8, 0), (ml_dtypes.uint4, 0, 1):
        w, zeros = ((codes(np.uint8, rows, 24).astype(int) % 16 + low).astype(dtype) for rows in (40, 3))
        operands = [part.T.copy() if axis else part for part in (w, normal(3, 24), zeros)]
        sketch.output("Gemm", x, sketch.step("DequantizeLinear", *operands, axis=axis, block_size=16), transB=axis)
    for zero in np.array(-3, ml_dtypes.int4), np.array(0, ml_dtypes.float8_e4m3fn):
        sketch.output("DequantizeLinear", sketch.step("QuantizeLinear", x, 0.15, zero), 0.15, zero)
    onnx_model, model = compiled(sketch)
    for got, want in zip(model.run(sketch.feeds), by_reference(onnx_model, sketch.feeds), strict=True):
        assert_same(got, want, "", atol=1e-4)
    assert calls(model, "tw_contract_packed_u8") and not calls(model, "tw_contract_packed")


def test_an_ascend_chip_multiplies_bytes_too():
    sketch, a, b = Sketch(), codes(np.int8, 5, 19), codes(np.uint8, 19, 9)
    sketch.output("MatMulInteger", sketch.input(a), b, np.int8(-3), np.uint8(200))
    (got,) = tileweld.compile(sketch.model(), target="Ascend910B1").run(sketch.feeds)
    np.testing.assert_array_equal(got, (a.astype(int) + 3) @ (b.astype(int) - 200))


def test_packed_formats():
    sketch = Sketch(onnx.defs.get_schema("DequantizePacked").since_version)
    sizes = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}
    for name, size in sizes.items():
        blocks = np.random.default_rng(size).integers(0, 256, (40, size), np.uint8)
        blocks[:, :4] = normal(40, 2, dtype=np.float16).view(np.uint8)
        attributes = {"format": f"gguf:{name}", "shape": [20, 64], "output_dtype": onnx.TensorProto.FLOAT}
        sketch.output("DequantizePacked", sketch.input(blocks.reshape(-1)), **attributes)
        if name == "q4_0":
            weights = sketch.step("DequantizePacked", blocks.reshape(-1), **attributes)
            sketch.output("Gemm", sketch.input(normal(3, 64)), weights, transB=1)
    onnx_model, model = compiled(sketch)
    for got, want in zip(model.run(sketch.feeds), by_reference(onnx_model, sketch.feeds), strict=True):
        assert_same(got, want, "", rtol=1e-6, atol=1e-4)
    assert calls(model, "tw_contract_packed_u8")


def test_dequantised_convolutions_of_any_geometry_run_on_integers():
    sketch = Sketch()
    forms = [((16, 3, 3, 3), {"strides": [2, 2], "pads": [1] * 4}), ((16, 16, 2, 3), {"strides": [3, 2]})]
    forms += [((16, 16, 3, 3), {"strides": [2, 1], "auto_pad": "SAME_UPPER"}), ((16, 16, 1, 1), {"strides": [2, 2]})]
    for shape, attributes in forms:
        x = sketch.input(codes(np.int8, 2, shape[1], 9, 8), ["n", shape[1], "h", "w"])
        w = sketch.step("DequantizeLinear", codes(np.int8, *shape), abs(normal(16)), axis=0)
        sketch.output("Conv", sketch.step("DequantizeLinear", x, 0.01, np.int8(-5)), w, **attributes)
    onnx_model, model = compiled(sketch)
    for feeds in sketch.feeds, {name: codes(np.int8, 1, x.shape[1], 4, 13) for name, x in sketch.feeds.items()}:
        for got, want in zip(model.run(feeds), by_onnxruntime(onnx_model, feeds), strict=True):
            assert_same(got, want, "", atol=5e-3)
    assert calls(model, "tw_contract_packed_i8") and not calls(model, "tw_contract_packed")
