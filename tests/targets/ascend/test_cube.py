"""Convolutions, pools and matmuls on the simulator against ONNX Runtime, and their tiles against the chips' figures."""

import dataclasses
from itertools import product

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from sketch import F16, F32, Sketch

import tileweld
from tileweld.targets.ascend.chips import CHIPS
from tileweld.targets.ascend.cube.tiles import Product, solve

CHIP, NARROW = CHIPS["Ascend910B1"], CHIPS["Ascend950PR_9579"]  # float32's C0 is 16 on one and 8 on the other
# Small enough that small products take several tiles at every level.
CRAMPED = dataclasses.replace(CHIP, cube_cores=2, l0a_bytes=4096, l0b_bytes=4096, l1_bytes=16384, l2_bytes=8192)
CHIPS_TRIED = pytest.mark.parametrize("chip", [CRAMPED, NARROW], ids=["cramped", "narrow"])


class Net(Sketch):
    """ONNX Runtime is the oracle, so ops need no NumPy twin."""

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def x(self, *shape, dtype=F32):
        return self.input(shape, dtype, lambda rng, sizes: rng.normal(size=sizes))

    def w(self, *shape, dtype=F32):
        return self.constant(self.rng.normal(size=shape), dtype)

    def __call__(self, name, *inputs, **attributes):
        inputs = [self.constant(x) if isinstance(x, list) else x for x in inputs]
        return self.op(name, inputs, None, **attributes)

    def agrees(self, outputs, *all_sizes, chip=CHIP, tolerance=2e-5, edit=lambda feeds: None, **options):
        """Returns the kinds of the model's steps."""
        proto = self.model(outputs)
        proto.ir_version = 10
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.intra_op_num_threads = 1
        oracle = onnxruntime.InferenceSession(proto.SerializeToString(), settings)
        model = tileweld.compile(proto, target=chip, strict=True, **options)
        for sizes in all_sizes or [{}]:
            edit(feeds := self.feeds(sizes))
            for got, want in zip(model.run(feeds), oracle.run(None, feeds), strict=True):
                scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=1)
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, strict=True)
        return [kernel.name.partition("_")[2] for kernel in model.kernels]


@CHIPS_TRIED
@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((2, 3, 9, 11), (5, 3, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 37, 7, 6), (35, 37, 3, 2), {"strides": [2, 3], "pads": [0, 2, 3, 1], "dilations": [2, 1]}),
        ((1, 32, 5, 5), (48, 32, 1, 1), {"strides": [2, 2]}),
        ((2, 6, 6, 5), (10, 3, 3, 3), {"group": 2}),
        ((1, 35, 6, 5), (35, 1, 3, 3), {"group": 35, "pads": [1, 1, 1, 1]}),
        ((1, 20, 4, 5), (40, 1, 2, 3), {"group": 20}),
        ((1, 40, 4, 4), (120, 8, 2, 2), {"group": 5}),
        ((2, 19, 21), (7, 19, 4), {"strides": [2], "pads": [3, 1], "dilations": [3]}),
        ((2, 17, 4, 5, 6), (18, 17, 2, 3, 2), {"strides": [2, 1, 2], "pads": [1, 0, 1, 2, 1, 0]}),
        ((1, 36, 5, 3, 3), (18, 2, 2, 2, 2), {"group": 18, "dilations": [2, 1, 1]}),
    ],
)
def test_convolutions(chip, image, filters, attributes):
    net = Net()
    kinds = net.agrees([net("Conv", net.x(*image), net.w(*filters), **attributes)], chip=chip)
    assert kinds == ["transdata", "conv3d" if len(image) == 5 else "conv2d", "transdata"]


def test_a_convolution_of_symbolic_sizes_with_filters_as_an_input():
    net = Net()
    y = net(
        "Conv", net.x("n", 6, "h", "w"), net.x(10, 3, 3, 3), net.w(10), group=2, auto_pad="SAME_UPPER", strides=[2, 1]
    )
    net.agrees([y], {"n": 2, "h": 7, "w": 18}, {"n": 1, "h": 4, "w": 1}, {"n": 0, "h": 4, "w": 4})


def test_a_transposed_convolution():
    net = Net()
    y = net("ConvTranspose", net.x(1, 6, 4, 5), net.w(6, 5, 3, 3), strides=[2, 2], pads=[1, 0, 1, 2], group=2)
    assert "conv2d" in net.agrees([y])


def test_bytes_are_pooled_in_blocks_of_32():
    net = Net()
    net.agrees([net("MaxPool", net.input((1, 35, 5, 5), np.int8), kernel_shape=[2, 2], pads=[1, 1, 1, 1])])


def test_an_infinity_stays_in_its_group():
    net = Net()
    x = net.x(1, 4, 5, 5)
    y = net("Conv", x, net.w(8, 1, 3, 3), group=4)
    net.agrees([y], edit=lambda feeds: feeds[x.name].__setitem__((0, 1, 2, 2), np.inf))


@pytest.mark.parametrize(
    ("name", "image", "attributes"),
    [
        ("MaxPool", ("n", 19, 9, "w"), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ("MaxPool", (1, 3, 10, 9), {"kernel_shape": [2, 3], "strides": [3, 2], "dilations": [2, 1], "ceil_mode": 1}),
        ("MaxPool", (2, 5, 4, 5, 6), {"kernel_shape": [2, 2, 3], "pads": [1, 0, 2, 0, 1, 1]}),
        ("AveragePool", ("n", 5, 8, "w"), {"kernel_shape": [3, 2], "pads": [1, 1, 2, 0]}),
        ("AveragePool", (2, 17, 12), {"kernel_shape": [4], "strides": [3], "pads": [2, 2], "count_include_pad": 1}),
    ],
)
def test_pools(name, image, attributes):
    net = Net()
    kinds = net.agrees([net(name, net.x(*image), **attributes)], {"n": 2, "w": 7}, {"n": 1, "w": 2})
    assert any("pool" in kind for kind in kinds)


@CHIPS_TRIED
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 1), (1, 1)),
        ((70, 100), (100, 53)),
        ((2, 3, 17, 5), (5, 40)),
        ((3, 1, 9, 33), (2, 33, 18)),
        ((20,), (2, 20, 19)),
        (("b", "m", "k"), ("b", "k", "n")),
    ],
)
def test_matmuls(chip, left, right):
    net = Net()
    y = net("MatMul", net.x(*left), net.x(*right))
    all_sizes = [dict(zip("bmkn", sizes, strict=True)) for sizes in ((2, 17, 35, 3), (1, 16, 16, 32), (2, 3, 0, 4))]
    assert any("matmul" in kind for kind in net.agrees([y], *all_sizes[: 1 + 2 * ("b" in left)], chip=chip))


@CHIPS_TRIED
@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 0), (1, 1)])
def test_the_library_transposes_operands_itself(chip, first, second):
    net = Net()
    a, b = net.x(*(21, 35)[:: -1 if first else 1]), net.x(*(35, 50)[:: -1 if second else 1])
    kinds = net.agrees([net("Gemm", a, b, transA=first, transB=second)], chip=chip)
    assert kinds == ["transdata", "transdata", "matmulv2", "transdata"]


def test_float16_products_are_summed_in_float32():
    net = Net()
    y = net("MatMul", net.input((3, 4096), F16, lambda _, sizes: np.ones(sizes)), net.constant(np.ones((4096, 5)), F16))
    (got,) = tileweld.compile(net.model([y]), target=CHIP).run(net.feeds({}))
    np.testing.assert_array_equal(got, np.full((3, 5), 4096, F16), strict=True)


@pytest.mark.parametrize("chip", [CHIP, NARROW], ids=["wide", "narrow"])
def test_bf16_rounds_the_operands_and_nothing_else(chip):
    net = Net()
    x, weights = net.x(9, 40), np.random.default_rng(1).normal(size=(40, 21)).astype(F32)
    proto, feeds = net.model([net("MatMul", x, net.constant(weights, F32))]), net.feeds({})
    (got,) = tileweld.compile(proto, target=chip, precision="bf16").run(feeds)
    a, b = (array.astype(ml_dtypes.bfloat16).astype(float) for array in (feeds[x.name], weights))
    assert got.dtype == F32
    np.testing.assert_allclose(got, a @ b, atol=1e-5)


def poisoned(net, y):
    """Finite wherever y is not 0, and NaN in padding that holds zeros."""
    return net("Mul", y, net("Div", y, y))


@CHIPS_TRIED
def test_padding_never_reaches_a_convolution_or_a_reduction(chip):
    net = Net()
    y = poisoned(net, net("Conv", net.x("n", 3, 5, 4), net.w(19, 3, 1, 1)))
    lower = net("Neg", net("Exp", net("Conv", y, net.constant(np.full((5, 19, 1, 1), 0.02), F32))))
    outputs = [net("Conv", y, net.w(5, 19, 3, 3)), net("Softmax", y, axis=1), net("ReduceMax", lower, [1, 2])]
    net.agrees(outputs, {"n": 2}, chip=chip)


@CHIPS_TRIED
def test_padding_never_reaches_a_matmul_or_a_reduction(chip):
    net = Net()
    y = poisoned(net, net("MatMul", net.x("m", 7), net.x(7, "n")))
    products = [net("Gemm", y, y, transA=1), net("Gemm", y, y, transB=1)]
    net.agrees(
        [*products, net("Softmax", y), net("ReduceMean", y, [0])], {"m": 5, "n": 21}, {"m": 32, "n": 3}, chip=chip
    )


def test_a_network_stays_blocked_through_concats_slices_pads_and_gates():
    net = Net()
    x = net.x("n", 3, 6, 6)
    y = net("Concat", net("Conv", x, net.w(16, 3, 1, 1), net.w(16)), net("Conv", x, net.w(21, 3, 1, 1)), axis=1)
    y = net("Pad", net("Slice", net("Relu", y), [16], [36], [1]), [0, 0, 1, 0, 0, 0, 0, 2])
    gate = net("Sigmoid", net("Conv", net("GlobalAveragePool", y), net.w(20, 20, 1, 1), net.w(20)))
    kinds = net.agrees([net("Conv", net("Mul", y, gate), net.w(5, 20, 3, 3))], {"n": 2})
    assert kinds.count("transdata") == 2


def test_what_cannot_stay_blocked_is_converted():
    net = Net()
    y = poisoned(net, net("Conv", net.x(1, 3, 4, 4), net.w(5, 3, 1, 1)))
    y = net("Slice", net("Concat", y, net("Add", y, net.x(1, 1, 4, 4)), axis=1), [3], [9], [1])
    net.agrees([net("Add", net("MatMul", y, net.w(4, 4)), net("Conv", y, net.w(6, 6, 1, 1)))])


def test_attention_with_odd_sizes():
    net = Net()
    x = net.x("b", "s", 24)
    q, k, v = (net("Reshape", net("MatMul", x, net.w(24, 24)), [0, 0, 2, 12]) for _ in range(3))
    scores = net("MatMul", net("Transpose", q, perm=[0, 2, 1, 3]), net("Transpose", k, perm=[0, 2, 3, 1]))
    weights = net("Softmax", net("Add", net("Mul", scores, net.constant(0.02, F32)), net.x("b", 1, 1, "s")))
    y = net("Transpose", net("MatMul", weights, net("Transpose", v, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])
    y = net("Add", net("MatMul", net("Reshape", y, [0, 0, 24]), net.w(24, 24)), x)
    net.agrees([net("LayerNormalization", y, net.w(24), net.w(24))], {"b": 2, "s": 5}, {"b": 1, "s": 19})


@pytest.mark.parametrize("chip", [CHIP, NARROW, CHIPS["Ascend310P3"], CRAMPED], ids=lambda chip: str(chip.l2_bytes))
def test_tiles_fit_every_buffer_cover_the_product_and_use_the_cores(chip):
    rng = np.random.default_rng(0)
    for _ in range(40):
        batch, size = int(rng.choice([1, 1, 12])), int(rng.choice([2, 4]))
        m, k, n = (int(2 ** rng.uniform(0, 10 if chip is CRAMPED else 12.5)) for _ in range(3))
        t = solve(Product(batch, m, k, n, size, 4), chip)
        assert not any(side % 16 for side in (t.m, t.k, t.n)) and t.l1_k % t.k == 0
        assert 2 * t.m * t.k * size <= chip.l0a_bytes and 2 * t.k * t.n * size <= chip.l0b_bytes
        assert t.m * t.n * 4 <= chip.l0c_bytes and 2 * (t.m + t.n) * t.l1_k * size <= chip.l1_bytes
        in_l2 = (t.l2_m + t.l2_n) * k * size + t.l2_m * t.l2_n * 4
        assert in_l2 <= chip.l2_bytes or (t.l2_m, t.l2_n) == (t.m, t.n)
        assert sorted(t.corners()) == list(product(range(0, m, t.m), range(0, n, t.n)))
        assert 0.8 * min(chip.cube_cores, batch * -(-m // 16) * -(-n // 16)) <= t.cores <= chip.cube_cores


def test_a_large_product_fills_l0c():
    tiles = solve(Product(1, 8192, 8192, 8192, 2, 2), CHIP)
    assert (tiles.m * tiles.n * 4, tiles.k, tiles.cores) == (CHIP.l0c_bytes, 64, 24)


def test_a_chip_with_no_room_for_one_fractal_is_refused():
    with pytest.raises(tileweld.TileweldError, match="2048 bytes of L0B"):
        solve(Product(1, 16, 16, 16, 4, 4), dataclasses.replace(CHIP, l0b_bytes=1024))
