"""`tileweld check` finds faults that are planted in the compiler, and its small files reproduce them."""

import os
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from planting import AGREES, DIVERGES, after, check, command_in, normal, own_builds, planted, save, scaled

import tileweld
from tileweld.frontends.onnx.translate import TRANSLATORS
from tileweld.ir import ops, values
from tileweld.ir.graph import MatMul, axes_of
from tileweld.passes import winograd


def layers(path="model.onnx"):
    """Three kernels: a softmax down the columns keeps the products apart."""
    text = """(float[rows, 32] x) => (float[rows, 16] y) {
        first = MatMul(x, a)
        bent = Tanh(first)
        shares = Softmax<axis = 0>(bent)
        y = MatMul(shares, b)
    }"""
    return save(text, path, a=normal(32, 48, scale=0.2), b=normal(48, 16))


def kernel_of(name, path="model.onnx", **options):
    (kernel,) = (k for k in tileweld.compile(path, **options).kernels if any(repr(name) in op for op in k.ops))
    return kernel.name


def test_a_fault_in_the_middle_of_minilm(capsys):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    erf = "/encoder/layer.3/intermediate/intermediate_act_fn/Erf"
    with planted(erf, ops.ERF, scaled(1.002)):
        text = check(capsys, DIVERGES, f"{shlex.quote(path)} --dim batch_size=2 -o small")
        assert after("diverges:", text) == kernel_of(erf, path)
        assert f"Erf {erf!r}" in after("source ops:", text) and "layer.2" not in after("source ops:", text)
        assert "later kernels" not in text  # they all inherit the error, and have none of their own
        assert "beyond the tolerance" in after("output 'last_hidden_state':", text)
        assert "it reproduces the fault" in text
        again = check(capsys, DIVERGES, command_in(text))
        assert after("worst at", again) == after("worst at", text)
    check(capsys, AGREES, command_in(text))
    onnx.checker.check_model("small/model.onnx", full_check=True)
    assert sum(node.op_type == "MatMul" for node in onnx.load("small/model.onnx").graph.node) == 1
    assert os.path.getsize("small/model.onnx") < os.path.getsize(path) / 30


@pytest.mark.parametrize("reference", ["onnxruntime", "onnx"])
def test_one_wrong_element_is_placed_and_measured(capsys, reference):
    def at_one_place(value, node):
        row, column = axes_of(node.shape)
        there = values.holds([row - 3, 3 - row, column - 41, 41 - column])
        return values.compute(ops.SELECT, there, values.literal(value.dtype, 7), value)

    save("(float[n, 50] x) => (float[n, 50] y) { y = Tanh(x) }")
    np.save("x.npy", x := normal(5, 50))
    with planted("y", ops.TANH, at_one_place):
        text = check(capsys, DIVERGES, f"model.onnx --input x.npy --reference {reference} --no-repro")
    assert "1 of 250 elements wrong" in text
    expected, got = after("worst at [3, 41]: expected", text).split(", got ")
    assert (float(expected), float(got)) == (pytest.approx(np.tanh(x[3, 41]), rel=1e-5), 7)
    assert sorted(os.listdir()) == ["model.onnx", "x.npy"]


def test_tolerances_have_the_last_word(capsys):
    layers()
    check(capsys, DIVERGES, "model.onnx --rtol 0 --atol 0 --no-repro")
    with planted("bent", ops.TANH, scaled(1.01)):
        check(capsys, DIVERGES, "model.onnx --no-repro")
        check(capsys, AGREES, "model.onnx --rtol 0.05")
        check(capsys, AGREES, "model.onnx --atol 0.5")


def test_no_file_is_overwritten_and_the_command_survives_a_shell(capsys, folder):
    model, name = save("(float[n] x) => (float[n] bent) { bent = Tanh(x) }"), "it's $(x) = -y"
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    onnx.save(model, "a model.onnx")
    Path("a model-repro").mkdir()
    Path("a model-repro/model.onnx").write_text("mine")
    Path("a model-repro-2").write_text("mine too")
    with planted("bent", ops.TANH, scaled(1.01)):
        text = check(capsys, DIVERGES, "'a model.onnx' --threads 1 --rtol 1e-3")
        assert shlex.split(command_in(text)) == [
            "a model-repro-3/model.onnx",
            f"--input={name}=a model-repro-3/input0.npy",
            *("--threads=1", "--rtol=0.001", "--no-repro"),
        ]
        check(capsys, DIVERGES, command_in(text))
        assert "no small model was written" in check(capsys, DIVERGES, "'a model.onnx' -o 'a model-repro-2/inside'")
    assert (Path("a model-repro/model.onnx").read_text(), Path("a model-repro-2").read_text()) == ("mine", "mine too")
    assert sorted(os.listdir()) == ["a model-repro", "a model-repro-2", "a model-repro-3", "a model.onnx", "model.onnx"]


def test_names_cannot_steer_the_terminal(capsys):
    model = save("(float[n] x) => (float[n] y) { y = Tanh(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "x\n\x1b[2J"
    model.graph.node[0].name = "\x1b[2J"
    onnx.save(model, "model.onnx")
    with planted("\x1b[2J", ops.TANH, scaled(2)):
        text = check(capsys, DIVERGES, "model.onnx --all")
        assert "\x1b" not in text
        check(capsys, DIVERGES, command_in(text))


def test_a_fault_that_needs_its_neighbours_gets_them(capsys):
    layers()

    def products(graph):
        return sum(isinstance(node, MatMul) for node in graph.nodes)

    with planted("bent", ops.TANH, scaled(1.01), when=lambda graph: products(graph) == 2):
        text = check(capsys, DIVERGES)
        assert "with the kernels around it" in text and "it reproduces" in text
        check(capsys, DIVERGES, command_in(text))


def test_a_file_that_does_not_reproduce_says_so(capsys):
    graphs = []
    save("(float[n] x) => (float[n] y) { y = Tanh(x) }")
    with planted("y", ops.TANH, scaled(2), when=lambda graph: graphs.append(graph) or len(graphs) <= 2):
        assert "does NOT reproduce" in check(capsys, DIVERGES)  # only the build and its second plan have the fault


def test_a_fault_in_a_translation_of_a_view(capsys):
    """The stored tensor is sound. Had its transpose been read off the same memory, nothing would test the op."""
    text = """(float[4, 16, 16] x) => (float[4, 16, 16] y) {
        shares = Softmax<axis = 0>(x)
        turned = Transpose<perm = [0, 2, 1]>(shares)
        y = MatMul(turned, w)
    }"""
    save(text, w=normal(16, 16))
    with own_builds() as patch:
        patch.setitem(TRANSLATORS, "Transpose", lambda op: op.required_integers("perm") and op.input(0))
        assert "Transpose 'turned'" in after("source ops:", check(capsys, DIVERGES, "model.onnx --no-repro"))


def test_a_fault_inside_winograd_names_the_run_of_kernels(capsys):
    text = """(float[1, 128, 14, 14] x) => (float[1, 128, 14, 14] y) {
        inner = Conv<pads = [1, 1, 1, 1]>(x, w)
        y = Relu(inner)
    }"""
    save(text, w=normal(128, 128, 3, 3, scale=0.03))
    transformed = winograd._transformed_filters
    with own_builds() as patch:
        patch.setattr(winograd, "_transformed_filters", lambda *arguments: transformed(*arguments) * 1.01)
        text = check(capsys, DIVERGES)
        names = [kernel.name for kernel in tileweld.compile("model.onnx").kernels]
    assert len(names) > 1 and after("diverges:", text) == ", ".join(names)
    assert "the fault is in one of these" in text and "it reproduces" in text


def test_a_fault_in_a_loop_is_blamed_on_the_loop(capsys):
    text = """(float[n] x) => (float[n] y) <int64 count = {3}> {
        start = Exp(x)
        looped = Loop(count, "", start) <body = body (int64 i, bool on, float[n] v) => (bool go, float[n] bent) {
            go = Identity(on)
            bent = Tanh(v)
        }>
        y = Neg(looped)
    }"""
    save(text)
    assert "counts as one kernel" in check(capsys, AGREES)
    with planted("bent", ops.TANH, scaled(1.01)):
        text = check(capsys, DIVERGES)
    assert after("diverges:", text).endswith("_loop") and after("source ops:", text) == "Loop 'looped'"
    assert "it reproduces" in text


def test_rounding_does_not_excuse_a_fault_in_a_quantisation(capsys):
    text = """(float[64, 64] x) => (int8[64, 64] y) <float step = {0.01}, int8 zero = {0}> {
        bent = Tanh(x)
        y = QuantizeLinear(bent, step, zero)
    }"""
    save(text)
    with planted("bent", ops.TANH, scaled(1.001)):  # a twentieth of the codes are off by one
        assert "they have to be equal" in check(capsys, DIVERGES, "model.onnx --no-repro")


def test_a_nan_of_tilewelds_own(capsys):
    save("(float[n] x) => (float[n] y) { bent = Tanh(x) y = Exp(bent) }")
    with planted("bent", ops.TANH, lambda value, node: values.compute(ops.SQRT, value)):
        text = check(capsys, DIVERGES, "model.onnx --no-repro")
        assert kernel_of("bent") in after("first NaN:", text)
    assert after("made by", text) == "Tanh 'bent'" and "the reference has none" in text


def test_a_fault_on_a_chip(capsys):
    layers()
    assert "the simulator of Ascend910B1" in check(capsys, AGREES, "model.onnx --target Ascend910B1")
    with planted("bent", ops.TANH, scaled(1.01)):
        text = check(capsys, DIVERGES, "model.onnx --target Ascend910B1")
        assert kernel_of("bent", target="Ascend910B1") in after("diverges:", text)
        assert "--target=Ascend910B1" in command_in(text) and "it reproduces" in text


def test_a_saved_file_is_checked_with_its_own_code(capsys):
    save("(float[n] x) => (float[n] bent) { bent = Tanh(x) }")
    tileweld.compile("model.onnx").save("sound.twm", isa="portable")
    check(capsys, AGREES, "sound.twm")
    with planted("bent", ops.TANH, scaled(1.01)):
        tileweld.compile("model.onnx").save("faulty.twm", isa="portable")
        text = check(capsys, DIVERGES, "faulty.twm")
    assert "portable" in after("build:", text) and "Tanh 'bent'" in after("source ops:", text)
    assert "save it again" in check(capsys, 1, "faulty.twm")
