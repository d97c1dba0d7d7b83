"""Where a product may stay unrounded, or a division become a product, and where that would show."""

from __future__ import annotations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import parser

import tileweld

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sample(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype(dtype)


def assert_as_numpy(function, *arrays):
    got, expected = tileweld.jit(function)(*arrays), function(*arrays)
    for one, other in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, expected)), strict=True):
        assert_array_equal(one, other, strict=True)


def onnx_model(text):
    return tileweld.compile(parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}'))


def source_of(model):
    return "\n".join(kernel.source for kernel in model.kernels)


# a, b and c are equal, and p is their rounded product.
CANCELLING = {
    "squares": lambda a, b, c, p: a * a - b * b,
    "root": lambda a, b, c, p: np.sqrt(a * b - c * c),
    "stored": lambda a, b, c, p: (a * b - p, p - b * c, -a * c + p),
    "under_exp": lambda a, b, c, p: np.exp((a * b - p) * 1e20),
    "sign": lambda a, b, c, p: np.sign(a * b - p),
    "sums_of_squares": lambda a, b, c, p: (a * a + b * b * 3) - (p + p * 3),
    "circle": lambda a, b, c, p: a * a + b * b * 3 <= p + p * 3,
    "other_reader": lambda a, b, c, p: (a * b, a * b - c * c),
    "maximum": lambda a, b, c, p: a * 1e9 - (b * 1e9).max(-1, keepdims=True),
    "short_sum": lambda a, b, c, p: (np.stack([a, -b], -1) * c[..., None]).sum(-1),
    "distance": lambda a, b, c, p: (a * a).sum(-1) - (b * c).sum(-1),
    "variance": lambda a, b, c, p: np.sqrt((a[..., None] ** 2).mean(-1) - a[..., None].mean(-1) ** 2),
    "overflow": lambda a, b, c, p: (a * 2e19) * (b * 2e19) - c * 1e38,
}


@pytest.mark.parametrize("name", CANCELLING)
def test_equal_products_cancel(name):
    for dtype in (np.float32, np.float64) if name in ("root", "stored") else (np.float32,):
        a = sample(9, 67, dtype=dtype)
        assert_as_numpy(CANCELLING[name], a, a.copy(), a.copy(), a * a)


def random_function(rng):
    steps = [(rng.integers(9), *rng.integers(0, 3 + n, 2)) for n in range(14)]
    kinds = [np.multiply] * 3 + [np.add] * 2 + [np.subtract, np.divide, np.maximum, lambda x, _: np.sqrt(x)]

    def function(*arrays):
        values = list(arrays)
        for kind, left, right in steps:
            values.append(kinds[kind](values[left], values[right]))
        return tuple(values[-4:])

    return function


@pytest.mark.parametrize("seed", range(6))
def test_elementwise_arithmetic_has_the_bits_of_numpy(seed):
    arrays = sample(5, 37, seed=1), sample(5, 37, seed=2) - 1, sample(5, 1, seed=3)
    assert_as_numpy(random_function(np.random.default_rng(seed)), *arrays)


def unit(x):
    return x / np.sqrt((x * x).sum(-1, keepdims=True))


ON_AN_AXIS = {
    "output": lambda x, w: unit(x),
    "acos": lambda x, w: np.arccos(unit(x)[:, 0]),
    "cosines": lambda x, w: unit(x) @ w,
    "root": lambda x, w: np.sqrt(1 - unit(x @ w) ** 2),
    "clamped_root": lambda x, w: np.sqrt(np.maximum(1 - unit(x @ w) ** 2, 1e-20)),
    "pole": lambda x, w: 1 / (1 - unit(x @ w)),
    "log": lambda x, w: np.log1p(-unit(x @ w)[:, 0]),
    "index": lambda x, w: unit(x @ w).astype(np.int32),
    "share": lambda x, w: x / (np.abs(x).sum(-1, keepdims=True) + 1e-12),
}


@pytest.mark.parametrize("name", ON_AN_AXIS)
def test_a_number_over_itself_is_one(name):
    w = np.eye(16, dtype=np.float32)
    assert_as_numpy(ON_AN_AXIS[name], sample(300, 1) * w[0], w)


def test_a_parent_may_do_anything_with_the_results_of_a_branch():
    model = onnx_model("""g (float[n, 16] x, float[16, 16] w, bool c) => (y) {
        q = If (c) <
            then_branch = a () => (float[n, 16] r) {
                h = MatMul(x, w)  s = Mul(h, h)  axes = Constant <value_ints = [1]> ()
                t = ReduceSum(s, axes)  d = Sqrt(t)  r = Div(h, d)
            },
            else_branch = b () => (float[n, 16] r) { r = Neg(x) }>
        y = Floor(q)
    }""")
    w = np.eye(16, dtype=np.float32)
    (y,) = model.run({"x": sample(300, 1) * w[0], "w": w, "c": np.array(True)})
    assert_array_equal(y, np.broadcast_to(w[0], y.shape))


def gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = Mul(x, x)  y = ReduceSum(s, axes)", lambda x: (x * x).sum(1, keepdims=True)),
        ("y = ReduceL2(x, axes)", lambda x: np.linalg.norm(x, axis=1, keepdims=True)),
        ('y = Gelu <approximate = "tanh"> (x)', gelu),
    ],
    ids=["squares", "norm", "gelu"],
)
def test_harmless_products_are_fused(body, expected):
    model = onnx_model(f"g (float[n, m] x) => (y) <int64[1] axes = {{1}}> {{ {body} }}")
    assert "tw_fma_f32" in source_of(model)
    for columns in (1, 7, 67, 9000):
        x = sample(3, columns)
        assert_allclose(model.run({"x": x})[0], expected(x.astype(np.float64)), rtol=2e-6)


def test_the_taps_of_a_depthwise_convolution_are_fused():
    model = onnx_model("g (float[1, 16, n] x, float[16, 1, 3] w) => (y) { y = Conv <group = 16> (x, w) }")
    assert "tw_fma_f32" in source_of(model)
    x, w = sample(1, 16, 21), sample(16, 1, 3)
    expected = [np.correlate(row, taps[0]) for row, taps in zip(x[0].astype(np.float64), w, strict=True)]
    assert_allclose(model.run({"x": x, "w": w})[0][0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "left", "right"),
    [(np.float64, (9, 70), (70, 21)), (np.float32, (50, 4, 3), (50, 3, 4)), (np.float32, (9, 70), (70, 1))],
    ids=["float64", "tiny", "vector"],
)
def test_the_products_of_a_matmul_that_becomes_a_reduction_are_fused(dtype, left, right):
    kind = "double" if dtype is np.float64 else "float"
    model = onnx_model(f"g ({kind}{list(left)} a, {kind}{list(right)} b) => (y) {{ y = MatMul(a, b) }}")
    assert "tw_fma_f" in source_of(model) and "tw_contract" not in source_of(model)
    a, b = sample(*left, dtype=dtype), sample(*right, dtype=dtype, seed=1)
    assert_allclose(model.run({"a": a, "b": b})[0], a.astype(np.float64) @ b, rtol=8 * np.finfo(dtype).eps)


def test_an_outer_product_is_rounded_before_a_sum_reads_it():
    assert_as_numpy(lambda a, b: a @ b - b.T @ a.T, sample(40, 1), sample(1, 40, seed=1))


def test_a_softmax_takes_one_reciprocal_for_a_row_and_is_one_for_one_element():
    model = onnx_model("g (float[n, m] x) => (y) { y = Softmax(x) }")
    assert all("tw_splat_f32(1" in line for line in source_of(model).splitlines() if " / v" in line)
    assert_array_equal(model.run({"x": sample(99, 1)})[0], 1)
