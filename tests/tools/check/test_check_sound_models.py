"""`tileweld check` raises no false alarm, and says what it skipped, where NaN starts and what a precision costs."""

import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
import random_graphs
from onnx.reference.ops.op_string_concat import StringConcat
from planting import AGREES, DIVERGES, ERROR, after, check, normal, planted, save, scaled

import tileweld
from tileweld.dispatch import Dispatcher
from tileweld.ir import ops
from tileweld.options import Options
from tileweld.store.sources import ModelSource
from tileweld.targets.cpu.isa import runnable
from tileweld.tools.check.comparison import Comparison
from tileweld.tools.check.differences import Tolerance, compare
from tileweld.tools.check.pieces import OnnxFile
from tileweld.tools.check.references import references


def compare_with_references(feeds, **options):
    model = Dispatcher(ModelSource("model.onnx"), Options.checked(**options))
    return Comparison(model, OnnxFile("model.onnx"), feeds, references("auto"), Tolerance())


@pytest.mark.parametrize("seed", range(4))
def test_what_is_seen_of_random_graphs_is_what_numpy_computes(seed):
    graph = random_graphs.RandomGraph(seed)
    onnx.save(graph.model(graph.outputs), "model.onnx")
    tensors = {tensor.name: tensor for tensor in graph.tensors}
    for sizes in graph.some_sizes(1)[:3]:
        feeds = graph.feeds(sizes)
        comparison = compare_with_references(feeds)
        assert comparison.first_fault is None and not comparison.skipped
        for intermediate in comparison.intermediates:
            (expected,) = graph.expected([tensors[intermediate.name]], feeds)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(intermediate.value.astype(float), expected, rtol=0.03, atol=0.03 * scale)


@pytest.mark.parametrize("target", ["cpu", "Ascend910B1"])
def test_tensors_are_found_in_other_layouts_and_behind_folded_scales(target):
    text = """(float[n, 5, 9, 7] x) => (float[n, 6, 1, 1] y) {
        first = Conv<pads = [1, 1, 1, 1]>(x, a)
        normed = BatchNormalization(first, gain, shift, shift, gain)
        bent = Relu(normed)
        second = Conv<strides = [2, 2]>(bent, b)
        y = GlobalAveragePool(second)
    }"""
    save(text, a=normal(20, 5, 3, 3), b=normal(6, 20, 3, 3), gain=np.abs(normal(20)) + 1, shift=normal(20))
    comparison = compare_with_references({"x": normal(2, 5, 9, 7)}, target=target)
    assert ("bent" if target == "cpu" else "second") in [finding.intermediate.name for finding in comparison.findings]
    assert max(finding.total.relative for finding in comparison.findings) < 1e-5
    checked = {step for finding in comparison.findings for step in finding.intermediate.steps}
    assert checked == set(range(len(comparison.model.kernels)))


def test_a_tensor_that_is_stored_with_its_channels_last(capsys):
    text = """(float[1, 12, 56, 56] x) => (float[1, 20, 56, 56] y) {
        wide = Conv(x, a)
        bent = Relu(wide)
        deep = Conv<group = 96, pads = [1, 1, 1, 1]>(bent, b)
        narrow = Conv(deep, c)
        y = Softmax<axis = 2>(narrow)
    }"""
    save(text, a=normal(96, 12, 1, 1), b=normal(96, 1, 3, 3, scale=0.1), c=normal(20, 96, 1, 1, scale=0.1))
    assert "-> 'bent'" in check(capsys, AGREES, "model.onnx --all")


def test_codes_that_flip_are_no_fault(capsys):
    """Each input is chosen so that its code lies on a boundary."""
    text = """(float[n] x) => (uint8[n] y) <float step = {0.004}, uint8 zero = {0}> {
        bent = Tanh(x)
        y = QuantizeLinear(bent, step, zero)
    }"""
    save(text)
    np.save("x.npy", np.arctanh((np.arange(240) + 0.5) * np.float32(0.004)).astype(np.float32))
    assert "rounding explains" in check(capsys, AGREES, "model.onnx --input x.npy")


def test_signed_codes_are_found_where_they_are_stored_unsigned(capsys):
    text = """(float[n, 32] x) => (float[n, 32] y) <float step = {0.002}, int8 zero = {-100}> {
        shares = Softmax<axis = 0>(x)
        codes = QuantizeLinear(shares, step, zero)
        left = DequantizeLinear(codes, step, zero)
        right = DequantizeLinear(w, step)
        y = MatMul(left, right)
    }"""
    save(text, opset=13, w=normal(32, 32, scale=20).astype(np.int8))
    assert "-> 'codes'" in check(capsys, AGREES, "model.onnx --all")
    check(capsys, AGREES, "model.onnx --reference onnx")


def test_a_nan_in_a_convolution_needs_no_excuse(capsys):
    text = "(float[1, 64, 16, 16] x) => (float[1, 64, 16, 16] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    save(text, w=normal(64, 64, 3, 3))
    x = normal(1, 64, 16, 16)
    x[0, 0, 5, 5] = np.nan
    np.save("x.npy", x)
    assert "rounding explains" not in check(capsys, AGREES, "model.onnx --input x.npy")


def test_full_range_int8_weights_which_saturate_in_some_references(capsys):
    text = """(float[n, 64] x) => (float[n, 32] y) <float step = {0.01}> {
        y = com.microsoft.DynamicQuantizeMatMul(x, w, step)
    }"""
    save(text, w=np.random.default_rng(0).choice(np.int8([-127, 127]), (64, 32)))
    check(capsys, AGREES)


def test_an_amplified_error_is_no_kernels_fault(capsys):
    text = """(float[n, 64] x) => (float[n, 64] y) <float large = {1e5}> {
        shares = Softmax<axis = 0>(x)
        mixed = MatMul(shares, w)
        spread = Softmax<axis = 0>(mixed)
        far = Mul(spread, large)
        y = Sin(far)
    }"""
    save(text, w=normal(64, 64))
    assert "the model amplifies rounding" in check(capsys, AGREES)
    check(capsys, DIVERGES, "model.onnx --rtol 2e-4 --no-repro")


def test_nan_is_traced_to_its_op_input_or_constant(capsys):
    text = """(float[n, 4] x) => (float[n, 4] y) {
        harmless = Sqrt(x)
        bad = IsNaN(harmless)
        mended = Where(bad, x, harmless)
        logged = Log(mended)
        y = Add(logged, w)
    }"""
    save(text, w=np.float32([0, 0, 0, 0]))
    x = np.ones((3, 4), np.float32)

    def found():
        np.save("x.npy", x)
        return check(capsys, AGREES, "model.onnx --input x.npy")

    assert "NaN:" not in found()
    x[1, 2] = -1
    report = found()
    assert after("made by", report) == "Log 'logged'" and "the first at [1, 2]" in report
    assert "the reference has it too" in report and after("outputs with NaN:", report) == "'y'"
    x[1, 2] = np.nan
    assert after("it comes from the", found()) == "input 'x'"
    x[1, 2] = 1
    save(text, w=np.float32([0, np.nan, 0, 0]))
    assert after("it comes from the", found()) == "constant 'w'"


def test_the_cost_of_bf16_is_what_numpy_finds(capsys):
    """The second product's error hardly reaches the output."""
    text = """(float[n, 64] x) => (float[n, 64] y) {
        loud = MatMul(x, a)
        shares = Softmax<axis = 0>(x)
        quiet = MatMul(shares, b)
        faint = Softmax<axis = 0>(quiet)
        y = Add(loud, faint)
    }"""
    a, b, x = normal(64, 64), normal(64, 64)[::-1].copy(), normal(16, 64)
    save(text, a=a, b=b)
    np.save("x.npy", x)
    report = check(capsys, AGREES, "model.onnx --input x.npy --precision bf16 --isa portable")
    cost = report[report.index("cost of bf16") :]
    error = np.linalg.norm(x @ (a.astype(ml_dtypes.bfloat16).astype(float) - a)) / np.linalg.norm(x @ a)
    assert float(re.search(r"error relative (\S+),", cost)[1]) == pytest.approx(error, rel=0.1)
    rows = re.findall(r"^ +(\S+) +(\S+)  k\d.* -> '(\w+)'$", cost, re.MULTILINE)
    assert len(rows) == 2 and float(rows[0][1]) == pytest.approx(error, rel=0.1)
    assert float(rows[1][1]) < float(rows[1][0]) / 10
    assert " in place of " in after("time:", cost) and "amplifies" not in report


def test_the_cost_of_int8_is_traced_to_its_layer(capsys):
    """The first product's rows have an outlier, which takes up their range."""
    if runnable()[0].name in ("neon", "portable"):
        pytest.skip("bytes are no faster here")
    text = """(float[n, 256] x, float[n, 256] z) => (float[n, 256] y, float[n, 256] v) {
        y = MatMul(x, a)
        v = MatMul(z, a)
    }"""
    a, x, z = normal(256, 256), normal(16, 256), normal(16, 256)
    x[:, 3] = 100
    save(text, a=a)
    np.save("x.npy", x), np.save("z.npy", z)
    line = "model.onnx --input x=x.npy --input z=z.npy --precision int8 --no-repro"
    report = check(capsys, AGREES, line)
    got = tileweld.compile("model.onnx", precision="int8").run({"x": x, "z": z})
    errors = [np.linalg.norm(y - rows @ a) / np.linalg.norm(rows @ a) for y, rows in zip(got, (x, z), strict=True)]
    rows = re.findall(r"^ +\S+ +(\S+)  k\d.* -> '(\w+)'$", report[report.index("cost of int8") :], re.MULTILINE)
    assert [name for _, name in rows] == ["y", "v"]
    assert [float(effect) for effect, _ in rows] == pytest.approx(errors, rel=0.1)
    with planted("v", ops.DIV, scaled(0.5)):
        assert "'v'" in after("tensor:", check(capsys, DIVERGES, line))


def test_random_values_are_skipped_and_the_rest_is_checked(capsys):
    save("(float[n, 32] x) => (float[n, 32] y) { y = RandomNormalLike(x) }")
    assert "nothing could be checked" in check(capsys, ERROR)
    text = """(float[n, 32] x) => (float[n, 32] y) {
        noise = RandomNormalLike(x)
        shares = Softmax<axis = 0>(noise)
        y = MatMul(shares, w)
    }"""
    save(text, w=normal(32, 32))
    report = check(capsys, AGREES)
    assert "their values are random" in report and after("checked:", report) == "1 kernel"


def test_routines_sizes_from_data_branches_and_sequences(capsys):
    text = """(float[n, 6] x) => (seq(float[]) pieces, float[m] y) <int64[1] k = {3}, float zero = {0}> {
        best, places = TopK(x, k)
        positive = Greater(best, zero)
        found = NonZero(positive)
        numbers = Cast<to = 1>(found)
        sum = ReduceSum<keepdims = 0>(numbers)
        any = Greater(sum, zero)
        chosen = If(any) <
            then_branch = a () => (float[2, m] up) { up = Sin(numbers) },
            else_branch = b () => (float[2, m] down) { down = Cos(numbers) }
        >
        y = Softmax(chosen)
        pieces = SplitToSequence(best)
    }"""
    save(text)
    report = check(capsys, AGREES, "model.onnx --all")
    assert all(f"-> {name!r}" in report for name in ("best", "numbers", "chosen", "y", "pieces"))


def test_strings_and_fallback_ops(capsys, monkeypatch):
    save("(string[n] x) => (string[n] y) { y = StringConcat(x, x) }")
    assert "give it with --input" in check(capsys, ERROR)
    np.save("x.npy", np.array(["a", "bc"]))
    assert after("output 'y':", check(capsys, AGREES, "model.onnx --input x.npy")) == "identical"
    monkeypatch.setattr(StringConcat, "_run", lambda self, a, b: (a,))
    assert "StringConcat 'y'" in after("source ops:", check(capsys, DIVERGES, "model.onnx --input x.npy"))


def test_a_variant_is_checked_in_place_of_the_first_build(capsys):
    save("(float[a, 4] x, float[b, 4] z) => (float[b, 4] y) { y = Add(x, z) }")
    assert after("output 'y':", check(capsys, AGREES, "model.onnx --dim a=1 b=5")) == "identical"


def test_external_data_and_an_old_opset(capsys):
    model = save(
        "(float[2, 3, 400] x) => (float[2, 3, 400] y) { z = Mul(x, w) y = Softmax(z) }", opset=9, w=normal(400)
    )
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights")
    check(capsys, AGREES, "model.onnx --reference onnx")
    check(capsys, AGREES, "model.onnx --reference onnxruntime")


def test_what_cannot_be_checked_is_an_error(capsys):
    assert "cannot be read" in check(capsys, ERROR, "missing.onnx")
    save("(seq(float[n]) x) => (int64 y) { y = SequenceLength(x) }")
    assert "run this model from Python" in check(capsys, ERROR)
    save("(float[n] x) => (float[n] y) { y = com.microsoft.QuickGelu(x) }")
    report = check(capsys, ERROR, "model.onnx --reference onnx")
    assert "onnx.reference" in after("not checked:", report) and "incomplete" in report


@pytest.mark.parametrize("setup", ["sys.modules['onnxruntime'] = None", "tileweld.replace_onnxruntime()"])
def test_without_the_real_onnxruntime(setup):
    save("(float[n] x) => (float[n] y) { y = Tanh(x) }")
    script = f"""import sys, tileweld.cli.main as cli, tileweld; {setup}
print(cli.main(["check", "model.onnx"]), cli.main(["check", "model.onnx", "--reference", "onnxruntime"]))"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert after("reference:", result.stdout) == "onnx.reference" and result.stdout.endswith("0 1\n")
    assert "pip install onnxruntime" in result.stderr


@pytest.mark.parametrize(
    ("got", "expected", "wrong"),
    [
        (np.float32([np.nan, np.inf, 1]), np.float32([np.nan, np.inf, 1]), 0),
        (np.float32([0, -np.inf, np.nan]), np.float32([np.nan, np.inf, 1]), 3),
        (np.float32([-3e38, 1.01]), np.float32([-3e38, 1]), 1),  # a mask hides nothing beside it
        (np.float32([100, 1e-3]), np.float32([100, 0]), 0),  # what is left of a sum that cancels
        (np.int64([2**62 + 1]), np.int64([2**62]), 1),
        (np.float32(2), np.float32(1), 1),
        (np.zeros((2, 0)), np.zeros((0, 2)), 1),
        ([np.ones(2), np.ones(1)], [np.ones(1), np.ones(2)], 3),
    ],
)
def test_which_elements_are_wrong(got, expected, wrong):
    assert compare(got, expected, Tolerance()).wrong == wrong
