"""`precision="int8"` quantises products with constant weights, row by row, wherever that is sound and faster."""

import numpy as np
import pytest
import torch
from c_exports import Export
from sketch import BF16, F16, F32, F64, Sketch

import tileweld
from tileweld.inspection import replan
from tileweld.ir import byte_weights
from tileweld.ir.dtypes import DType
from tileweld.targets.cpu import isa as isas

FAST = [isa.name for isa in isas.runnable() if isa.name in ("avx512", "avx2", "neon-dot")]
pytestmark = pytest.mark.skipif(not FAST, reason="bytes are no faster than floats on this CPU")
K, N = 259, 200
NOISE = 0.02  # of two normal operands in 8 bits, at most
UNSEEN, ROUNDED = 1e-5, 0.0035  # what float32 leaves, and bfloat16


@pytest.fixture(params=FAST + ["avx2 without avx_vnni"] * (not isas.lacking(["avx_vnni"])))
def isa(request, monkeypatch):
    """Without VNNI the instruction saturates, so the weights get other codes."""
    name, _, hidden = request.param.partition(" without ")
    features = isas._cpu_features() - {hidden}
    monkeypatch.setattr(isas, "_cpu_features", lambda: features)
    return name


def normal(rng, shape):
    return rng.standard_normal(shape)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def error(got, expected, axis=None):
    return np.linalg.norm(got.astype(np.float64) - expected, axis=axis) / np.linalg.norm(expected, axis=axis)


def product(w, dtype=F32):
    g = Sketch()
    return g.model([g.op("MatMul", [g.input(("n", len(w)), dtype), g.constant(w, dtype)], None)])


def times(w, dtype=F32, **options):
    model = tileweld.compile(product(w, dtype), precision="int8", **options)
    return lambda x: model.run({"t0": x})[0]


def nests_of(model, feeds):
    return replan(model._dispatcher, model._dispatcher.run_with(feeds)[1])[1].plan.lowered.nests


def test_each_row_and_column_has_its_own_scale_and_no_row_depends_on_another(isa):
    w = floats(K, N) * np.logspace(-6, 6, N, dtype=np.float32)
    x = floats(50, K) * np.logspace(-20, 20, 50, dtype=np.float32)[:, None]
    run = times(w, isa=isa)
    got, expected = run(x), x.astype(np.float64) @ w
    sizes = np.abs(x).max(1, keepdims=True) * np.abs(w).max(0).astype(np.float64)
    for axis in 0, 1:
        errors = error(got / sizes, expected / sizes, axis)
        assert errors.min() > ROUNDED and errors.max() < 2 * NOISE
    for rows in slice(0), slice(7, 8), slice(3, 20), slice(None, None, -1):
        np.testing.assert_array_equal(run(x[rows].copy()), got[rows])


def test_odd_rows_stay_sound_and_leave_the_others_alone(isa):
    w, x = floats(K, N) / 100, floats(16, K)
    run = times(w, isa=isa)
    before = run(x)
    x[0, 0], x[1, -1], x[2, 100], x[3], x[4] = np.nan, np.inf, -np.inf, np.inf, 0
    x[5], x[6], x[7], x[8] = np.abs(x[5]), -np.abs(x[6]), 7, x[8] * 1e-34
    x[9, 5], x[10, :2], x[11] = -3.4e38, (3.4e38, -3.4e38), 1e-44
    got = run(x)
    assert np.isnan(got[:4]).all() and not got[4].any() and np.abs(got[11]).max() < 1e-42
    assert error(got[5:11], x[5:11].astype(np.float64) @ w, 1).max() < NOISE
    np.testing.assert_array_equal(got[12:], before[12:])


def test_channels_of_very_different_sizes_keep_their_parts():
    sizes = np.where(np.arange(K) % 50 == 0, 300, 1).astype(np.float32)
    w, x = floats(K, N) / sizes[:, None], floats(20, K) * sizes
    w[7], x[:, 7] = 0, -3e38
    assert ROUNDED < error(times(w)(x), x.astype(np.float64) @ w) < 0.1


@pytest.mark.parametrize("saturates", [False, True])
def test_codes_fill_the_range_that_the_instruction_allows_and_their_errors_cancel(saturates):
    w, ones = floats(1024, 300), np.ones(1024, np.float32)
    scales = byte_weights.column_scales(w, ones, saturates)
    codes = byte_weights.column_codes(w, ones, scales).astype(int)
    peaks = np.abs(np.concatenate([codes, codes[::2] + codes[1::2]]) if saturates else codes).max(0)
    assert peaks.min() >= 126 and peaks.max() <= 127 + saturates
    errors = codes - w / scales
    assert np.abs(errors).max() < 0.6 and errors.sum(0).std() < 0.5 * np.sqrt(1024 / 12)


@pytest.mark.parametrize(
    ("place", "value"),
    [((3, 5), np.nan), ((3, 5), -np.inf), ((3, 5), -1e9), ((3, slice(None)), -1e4), ((3, slice(None)), -3.4e38)],
)
def test_weights_that_bytes_cannot_stand_for_stay_floats(place, value):
    w, x = floats(K, N) / 20, floats(9, K)
    w[place], x[:, 3] = value, np.arange(9) % 2
    with np.errstate(all="ignore"):
        got, expected = times(w)(x), x.astype(np.float64) @ w
    np.testing.assert_allclose(got, expected, rtol=2**-8, atol=0.01)  # they may round to bfloat16


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_the_lowest_float_is_never_rounded_to_an_infinity(precision):
    w, x = floats(40, 24), floats(9, 40)
    w[3], x[:, 3] = np.finfo(np.float32).min, 0
    (got,) = tileweld.compile(product(w), precision=precision).run({"t0": x})
    assert error(got, x.astype(np.float64) @ w) < UNSEEN


def test_a_column_of_equal_weights_has_no_bias(isa):
    """As one that takes a mean. Each product's rounding is left, and those cancel out."""
    x = np.abs(floats(50, K))
    assert error(times(np.full((K, N), 1 / K, np.float32), isa=isa)(x), x.mean(1, keepdims=True).repeat(N, 1)) < 1e-3


@pytest.mark.parametrize("depth", [66_311, 66_400])
def test_no_sum_overflows(depth, isa):
    got = times(np.ones((depth, 64), np.float32), isa=isa)(np.ones((2, depth), np.float32) * np.float32([[1], [-1]]))
    np.testing.assert_allclose(got, np.broadcast_to([[depth], [-depth]], (2, 64)), rtol=4e-3)


@pytest.mark.parametrize(
    ("k", "n", "dtype", "isa"), [(16, 16, F32, None), (512, 2, F32, None), (K, N, F64, None), (K, N, F32, "portable")]
)
def test_what_would_gain_nothing_stays_in_floats(k, n, dtype, isa):
    w, x = floats(k, n).astype(dtype), floats(9, k).astype(dtype)
    assert error(times(w, dtype, isa=isa)(x), x.astype(np.float64) @ w) < (UNSEEN if dtype == F64 else ROUNDED)


def test_a_fourier_transform_stays_exact():
    g = Sketch()
    x = g.input(("n", 400, 1), sample=normal)
    model, feeds = tileweld.compile(g.model([g.op("DFT", [x], None)]), precision="int8"), g.feeds({"n": 3})
    expected = np.fft.fft(feeds[x.name].astype(np.float64), axis=1)
    assert error(model.run(feeds)[0], np.concatenate([expected.real, expected.imag], 2)) < UNSEEN


@pytest.mark.parametrize("half", [F16, BF16])
def test_half_types_are_quantised_too(half):
    w, x = floats(K, N).astype(half), floats(9, K).astype(half)
    got = times(w, half)(x)
    assert got.dtype == half and ROUNDED < error(got, x.astype(np.float64) @ w.astype(np.float64)) < NOISE


@pytest.mark.parametrize("fuse", [True, False])
def test_an_operand_is_quantised_once_for_all_its_products_and_views(fuse):
    g, weights = Sketch(), floats(3, K, N)
    x = g.input(("b", "n", K), sample=normal)
    hidden = g.op("Tanh", [x], np.tanh)
    flat = g.op("Reshape", [hidden, g.constant([-1, K])], lambda h, _: h.reshape(-1, K))
    swapped = g.op("Transpose", [hidden], lambda h: h.swapaxes(0, 1), perm=[1, 0, 2])
    pairs = zip((hidden, flat, swapped), weights, strict=True)
    outputs = [hidden, *(g.op("MatMul", [rows, g.constant(w, F32)], np.matmul) for rows, w in pairs)]
    model, feeds = tileweld.compile(g.model(outputs), precision="int8", fuse=fuse), g.feeds({"b": 3, "n": 11})
    unrounded, *errors = map(error, model.run(feeds), g.expected(outputs, feeds))
    assert unrounded < UNSEEN and min(errors) > ROUNDED and max(errors) < NOISE
    operands = [nest.operands[0].buffer for nest in nests_of(model, feeds) if nest.row]
    assert operands == operands[:1] * 3 and operands[0].dtype is DType.U8


@pytest.mark.parametrize(("window", "stride", "relu"), [(1, 1, True), (1, 2, False), (3, 2, False), (3, 2, True)])
def test_a_convolution_quantises_each_window(window, stride, relu):
    g, w, image = Sketch(), floats(256, 128, window, window), floats(2, 128, 9, 9)
    image[1] *= 1e6
    image[0, 5, 4, 4] = np.nan
    x = g.input(("n", 128, 9, 9))
    operands = [g.op("Relu", [x], None) if relu else x, g.constant(w, F32)]
    y = g.op("Conv", operands, None, strides=[stride] * 2, pads=[window // 2] * 4)
    (got,) = tileweld.compile(g.model([y]), precision="int8").run({x.name: image})
    padded = np.pad(np.maximum(image, 0) if relu else image, [(0, 0)] * 2 + [(window // 2,) * 2] * 2)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (window, window), (2, 3))[:, :, ::stride, ::stride]
    expected = np.einsum("nchwij,ocij->nohw", windows.astype(np.float64), w, optimize=True)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
    errors = error(got, expected, 1)
    assert np.nanmin(errors) > ROUNDED and np.nanmax(errors) < NOISE


def test_a_c_export_is_quantised(tmp_path):
    w, x = floats(K, N), floats(9, K)
    (got,) = Export.of(product(w), tmp_path, "--precision", "int8").make().run({"t0": x})
    assert ROUNDED < error(got, x.astype(np.float64) @ w) < NOISE


def test_jit_quantises_the_constants_that_a_function_makes():
    def function(x):
        return x @ np.cos(np.arange(K * N, dtype=np.float32)).reshape(K, N)

    x = floats(9, K)
    assert ROUNDED < error(tileweld.jit(function, precision="int8")(x), function(x.astype(np.float64))) < NOISE


@pytest.mark.parametrize("freeze", [False, True])
def test_torch_compile_quantises_frozen_parameters(freeze):
    torch._dynamo.reset()
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(K, N), torch.randn(2, 5, K)
    options = {"precision": "int8", "freeze": freeze, "strict": True}
    with torch.no_grad():
        found = error(torch.compile(layer, backend="tileweld", options=options)(x).numpy(), layer(x).numpy())
    assert (found > ROUNDED) == freeze and found < NOISE


def test_an_ascend_target_refuses_it():
    with pytest.raises(tileweld.TileweldError, match="'int8' is not for the target Ascend910B1; use 'exact' or"):
        tileweld.compile(product(floats(K, N)), target="Ascend910B1", precision="int8")
