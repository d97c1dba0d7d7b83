"""Convolutions, pools and matmuls on the simulator against ONNX Runtime."""

import dataclasses
from functools import partial

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from bishengir import compiled, complaints, sizes_of, solutions
from exported import export
from sketch import F16, F32, Sketch
from tiling_cases import ascend_solver

import tileweld
from tileweld.ascend import SimulationError
from tileweld.targets.ascend import code, program
from tileweld.targets.ascend.chips import CHIPS, Chip
from tileweld.targets.ascend.cube import code as cube
from tileweld.targets.ascend.hivm import has_ops, print_function
from tileweld.targets.ascend.lowering import lower_phase

CHIP, BLOCKED = CHIPS["Ascend910B1"], CHIPS["Ascend310P3"]  # the second keeps its activations in blocked formats
# Small enough that small products take several tiles at every level.
CRAMPED = dataclasses.replace(CHIP, cube_cores=2, l0a_bytes=4096, l0b_bytes=4096, l0c_bytes=4096, l1_bytes=49152)
CHIPS_TRIED = pytest.mark.parametrize("chip", [CRAMPED, BLOCKED], ids=["cramped", "blocked"])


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
    assert "matmul" in kinds or filters[0] == attributes["group"] or filters[1] == 1


def test_a_convolution_of_symbolic_sizes_with_filters_as_an_input():
    net = Net()
    y = net(
        "Conv", net.x("n", 6, "h", "w"), net.x(10, 3, 3, 3), net.w(10), group=2, auto_pad="SAME_UPPER", strides=[2, 1]
    )
    net.agrees([y], {"n": 2, "h": 7, "w": 18}, {"n": 1, "h": 4, "w": 1}, {"n": 0, "h": 4, "w": 4})


def test_a_transposed_convolution():
    net = Net()
    y = net("ConvTranspose", net.x(1, 6, 4, 5), net.w(6, 5, 3, 3), strides=[2, 2], pads=[1, 0, 1, 2], group=2)
    assert "matmul" in net.agrees([y])


@CHIPS_TRIED
def test_bytes_are_pooled(chip):
    net = Net()
    net.agrees([net("MaxPool", net.input((1, 35, 5, 5), np.int8), kernel_shape=[2, 2], pads=[1, 1, 1, 1])], chip=chip)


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
    y = net(name, net.x(*image), **attributes)
    for chip in CHIP, BLOCKED:
        net.agrees([y], {"n": 2, "w": 7}, {"n": 1, "w": 2}, chip=chip)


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
    assert "matmul" in net.agrees([y], *all_sizes[: 1 + 2 * ("b" in left)], chip=chip) or left == (1, 1)


@CHIPS_TRIED
@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 0), (1, 1)])
def test_the_cube_transposes_operands_itself(chip, first, second):
    net = Net()
    a, b = net.x(*(21, 35)[:: -1 if first else 1]), net.x(*(35, 50)[:: -1 if second else 1])
    kinds = net.agrees([net("Gemm", a, b, transA=first, transB=second)], chip=chip)
    assert kinds == ["matmul"] or chip is BLOCKED


def test_float16_products_are_summed_in_float32():
    net = Net()
    y = net("MatMul", net.input((3, 4096), F16, lambda _, sizes: np.ones(sizes)), net.constant(np.ones((4096, 5)), F16))
    (got,) = tileweld.compile(net.model([y]), target=CHIP).run(net.feeds({}))
    np.testing.assert_array_equal(got, np.full((3, 5), 4096, F16), strict=True)


@pytest.mark.parametrize("chip", [CHIP, BLOCKED], ids=["plain", "blocked"])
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


@CHIPS_TRIED
def test_a_network_with_concats_slices_pads_and_gates(chip):
    net = Net()
    x = net.x("n", 3, 6, 6)
    y = net("Concat", net("Conv", x, net.w(16, 3, 1, 1), net.w(16)), net("Conv", x, net.w(21, 3, 1, 1)), axis=1)
    y = net("Pad", net("Slice", net("Relu", y), [16], [36], [1]), [0, 0, 1, 0, 0, 0, 0, 2])
    gate = net("Sigmoid", net("Conv", net("GlobalAveragePool", y), net.w(20, 20, 1, 1), net.w(20)))
    net.agrees([net("Conv", net("Mul", y, gate), net.w(5, 20, 3, 3))], {"n": 2}, chip=chip)


def test_what_cannot_stay_blocked_is_converted():
    net = Net()
    y = poisoned(net, net("Conv", net.x(1, 3, 4, 4), net.w(5, 3, 1, 1)))
    y = net("Slice", net("Concat", y, net("Add", y, net.x(1, 1, 4, 4)), axis=1), [3], [9], [1])
    net.agrees([net("Add", net("MatMul", y, net.w(4, 4)), net("Conv", y, net.w(6, 6, 1, 1)))], chip=BLOCKED)


def test_attention_with_odd_sizes():
    net = Net()
    x = net.x("b", "s", 24)
    q, k, v = (net("Reshape", net("MatMul", x, net.w(24, 24)), [0, 0, 2, 12]) for _ in range(3))
    scores = net("MatMul", net("Transpose", q, perm=[0, 2, 1, 3]), net("Transpose", k, perm=[0, 2, 3, 1]))
    weights = net("Softmax", net("Add", net("Mul", scores, net.constant(0.02, F32)), net.x("b", 1, 1, "s")))
    y = net("Transpose", net("MatMul", weights, net("Transpose", v, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])
    y = net("Add", net("MatMul", net("Reshape", y, [0, 0, 24]), net.w(24, 24)), x)
    net.agrees([net("LayerNormalization", y, net.w(24), net.w(24))], {"b": 2, "s": 5}, {"b": 1, "s": 19})


@pytest.mark.parametrize("signs", [(np.int8, np.int8), (np.uint8, np.int8), (np.uint8, np.uint8)])
@pytest.mark.parametrize("constant", [False, True])
def test_integer_products_are_exact(signs, constant):
    net = Net()

    def codes(rng, sizes, dtype):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, sizes)

    a = net.input((2, "m", 150), signs[0], partial(codes, dtype=signs[0]))
    b = net.input((150, 70), signs[1], partial(codes, dtype=signs[1]))
    b = net.constant(codes(net.rng, (150, 70), signs[1]), signs[1]) if constant else b
    y = net.op("MatMulInteger", [a, b], lambda a, b: a.astype(np.int32) @ b.astype(np.int32), dtype=np.int32)
    model = tileweld.compile(net.model([y]), target=CRAMPED)
    net.compare(model, [y], {"m": 37})
    assert any("l0a_i8" in kernel.source for kernel in model.kernels)


def test_bias_relu_and_a_cast_need_no_vector_core():
    net = Net()
    y = net("Relu", net("Gemm", net.x("m", 90, dtype=F16), net.w(90, 300, dtype=F16), net.w(300, dtype=F16)))
    net.agrees([y], {"m": 1}, {"m": 200}, tolerance=2e-3)
    (kernel,) = tileweld.compile(net.model([y]), target=CHIP).kernels
    assert "l0a_f16" in kernel.source and "feedbias" in kernel.source and "vector cores" not in kernel.source


def test_windows_that_lie_wholly_in_padding_give_the_bias():
    net = Net()
    y = net("Conv", net.x(1, 5, "h", 3), net.w(20, 5, 2, 1), net.w(20), pads=[40, 20, 3, 2], strides=[1, 2])
    net.agrees([y], {"h": 4}, chip=CRAMPED)


def test_products_with_nothing_between_them():
    net = Net()
    y = net("MatMul", net("MatMul", net.x("b", "m", 20), net.x("b", 20, 40)), net.x("b", 40, 24))
    assert net.agrees([y], {"b": 3, "m": 90}, chip=CRAMPED) == ["matmuls2"]


@pytest.mark.parametrize("chip", [CHIP, Chip.named("Ascend910B1", cores=3)], ids=["two helpers", "one helper"])
def test_attention_is_one_kernel_and_has_another_schedule_for_rows_that_do_not_fit(chip):
    net = Net()
    scores = net("MatMul", net.x("h", "m", 16), net("Transpose", net.x("h", "s", 16), perm=[0, 2, 1]))
    y = net("MatMul", net("Softmax", scores), net.x("h", "s", 16))
    sizes = {"h": 5, "m": 33, "s": 300}, {"h": 1, "m": 1, "s": 1}, {"h": 1, "m": 2, "s": 50000}
    assert net.agrees([y], *sizes, chip=chip) == ["matmuls2"]


def test_a_chip_with_no_room_for_one_fractal_is_refused():
    net = Net()
    y = net("MatMul", net.x(20, 20), net.x(20, 20))
    with pytest.raises(tileweld.TileweldError, match="2048 bytes of L0B"):
        net.agrees([y], chip=dataclasses.replace(CHIP, l0b_bytes=1024))


def rewritten(item, change):
    """`change` gives the instructions that replace one."""
    if isinstance(item, tuple) and all(isinstance(x, code.Instruction) for x in item):
        return tuple(y for x in item for y in change(rewritten(x, change)))
    if isinstance(item, code.Instruction | code.Function | code.Mixed):
        fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        return dataclasses.replace(item, **{name: rewritten(x, change) for name, x in fields.items()})
    return item


def changing(kind, fields):
    return lambda x: [dataclasses.replace(x, **fields(x)) if isinstance(x, kind) else x]


def without_flags(*pipes):
    return lambda x: [] if isinstance(x, code.SetFlag | code.WaitFlag) and (x.source, x.target) == pipes else [x]


def past_its_end(x):
    return {"result": dataclasses.replace(x.result, offset=x.result.offset + x.result.base.shape[0])}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (changing(cube.Fetch, past_its_end), "out of bounds"),
        (changing(cube.Feed, past_its_end), "out of bounds"),
        (changing(cube.Mmad, lambda x: {"k": x.k - 1}), "its k is"),
        (changing(cube.Mmad, lambda x: {"step": 1}), "unwritten"),
        (without_flags(code.Pipe.MTE2, code.Pipe.MTE1), "missing synchronisation"),
        (without_flags(code.Pipe.M, code.Pipe.MTE1), "missing synchronisation"),
        (without_flags(code.Pipe.M, code.Pipe.FIX), "missing synchronisation"),
        (lambda x: [] if isinstance(x, code.Signal) else [x], "missing synchronisation"),
        (lambda x: [] if isinstance(x, code.Signal | code.Await) else [x], "missing synchronisation"),
    ],
)
def test_a_planted_fault_is_caught(change, words, monkeypatch):
    monkeypatch.setattr(program, "lower_phase", lambda *given: rewritten(lower_phase(*given), change))
    net = Net()
    with pytest.raises(SimulationError, match=words):
        net.agrees([net("Tanh", net("MatMul", net.x(40, 200), net.w(200, 24)))], chip=CRAMPED)


@pytest.mark.parametrize(
    ("build", "least_share"),
    [
        (lambda net: net("MatMul", net.x(4096, 4096, dtype=F16), net.x(4096, 4096, dtype=F16)), 0.85),
        (
            lambda net: net(
                "Conv", net("Conv", net.x(4, 64, 28, 28), net.w(64, 64, 3, 3), pads=[1] * 4), net.w(8, 64, 3, 3)
            ),
            0.6,
        ),
        (lambda net: net("Softmax", net("MatMul", net.x(777, 384), net.w(384, 200))), 0),
    ],
)
def test_tiles_are_near_the_best_and_keep_the_cube_busy(build, least_share):
    net = Net()
    whole = compiled(net.model([build(net)]))
    ((_, searched, least, _),) = ascend_solver.compare(whole, [{}])
    assert least <= searched <= 1.05 * least
    phases = [phase for kernel in whole.plan.kernels for phase in whole.tiler.solve(kernel, {}).phases]
    largest = max(phases, key=lambda phase: phase.peak_cycles)
    assert largest.peak_cycles / CHIP.cube_cores >= least_share * largest.cycles


def attention(net):
    scores = net("MatMul", net.x("m", 16), net("Transpose", net.x("s", 16)))
    return net.model([net("MatMul", net("Softmax", scores), net.x("s", 24))])


@pytest.mark.parametrize(("keys", "runs"), [(300, False), (50000, True)])
def test_attention_takes_steps_when_its_rows_do_not_fit(keys, runs):
    whole = compiled(attention(net := Net()))
    sizes = sizes_of(whole, {name: x.shape for name, x in net.feeds({"m": 4096, "s": keys}).items()})
    assert (whole.tiler.solve(*whole.plan.kernels, sizes).schedule.name == "running") is runs


@pytest.mark.usefixtures("only_running")
def test_ascend_c_and_hivm_of_a_running_softmax(tmp_path):
    proto, sizes = attention(net := Net()), {"m": 37, "s": 1100}
    proto.ir_version, feeds = 10, net.feeds(sizes)
    (got,) = export(proto, tmp_path / "out").run(feeds)
    np.testing.assert_allclose(
        got, *onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds), atol=1e-4
    )
    whole = compiled(proto)
    known = sizes_of(whole, {name: x.shape for name, x in feeds.items()})
    (pair,) = solutions(whole, known)
    assert pair[0].phase.steps and has_ops(*pair) and not complaints(print_function("kernel", *pair))


def test_ascend_c_and_hivm_of_every_kind_of_product(tmp_path):
    net, sizes = Net(), {"m": 37, "k": 50}
    image = net("Conv", net.x(1, 19, "m", 9), net.w(21, 19, 3, 2), net.w(21), strides=[2, 1], pads=[1, 0, 2, 1])
    halves = net(
        "Relu", net("Gemm", net.x(70, "m", dtype=F16), net.w(70, 40, dtype=F16), net.w(40, dtype=F16), transA=1)
    )
    turned = net("Gemm", net.x("k", "m"), net.x(21, "k"), transA=1, transB=1)
    codes = [net.input(shape, np.int8) for shape in (("m", 70), (70, 45))]
    proto = net.model([image, halves, turned, net.op("MatMulInteger", codes, None, dtype=np.int32)])
    proto.ir_version = 10
    exported, oracle = export(proto, tmp_path / "out"), onnxruntime.InferenceSession(proto.SerializeToString())
    for feeds in net.feeds(sizes), net.feeds({"m": 1, "k": 0}):
        for got, want in zip(exported.run(feeds), oracle.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-4 + 0.03 * (want.dtype == F16), rtol=0, strict=True)
    whole = compiled(proto)
    found = solutions(whole, sizes_of(whole, {name: x.shape for name, x in net.feeds(sizes).items()}))
    printed = [print_function("kernel", *pair) for pair in found if pair[0].mixed and has_ops(*pair)]
    assert len(printed) >= 3 and not any(map(complaints, printed))
