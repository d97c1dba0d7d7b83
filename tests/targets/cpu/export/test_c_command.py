"""What `tileweld export --target c` refuses, and how it treats the folder."""

import subprocess

import numpy as np
import pytest
from c_exports import Export, command
from onnx import parser
from programs import require

import tileweld
from tileweld.cli.main import main
from tileweld.targets.cpu.export.names import checked_name, default_name

NEGATE = "g (float[n] x) => (y) { y = Neg(x) }"
SUM_OVER = "g (float[a, b] x, int64[1] axes) => (y) { y = ReduceSum <keepdims = 0> (x, axes) }"


def model_of(text):
    return parser.parse_model('<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>' + text)


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("g (string[n] x) => (y) { y = Identity(x) }", (), "input 'x' is a tensor of strings"),
        ("g (float[n] x) => (y) { y = SequenceConstruct(x, x) }", (), "output 'y' is not a tensor"),
        ("g (float[n] x) => (y) { y = Cast <to = 17> (x) }", (), "output 'y' is a tensor of float8_e4m3fn"),
        ("g (float[n] x) => (y) { s = Cast <to = 8> (x) y = Cast <to = 1> (s) }", (), "no kernel for Cast"),
        (SUM_OVER, (), "the values of 'axes'"),
        (NEGATE, ("--name", "a-b"), "small letters"),
        (NEGATE, ("--name", "../up"), "small letters"),
        (NEGATE, ("--name", "pthread"), "could clash"),
        (NEGATE, ("--isa", "sse"), "no instruction set named 'sse'"),
        (NEGATE, ("--threads", 2), "leave --threads out"),
        (NEGATE, ("--fix", "m=2"), "'m'"),
        (NEGATE, ("--target", "cpu"), "--target c"),
        (NEGATE, ("--target", "Ascend910B1", "--name", "a"), "are for --target c"),
    ],
)
def test_a_refusal_says_why_and_leaves_nothing(tmp_path, capsys, text, flags, words):
    assert command(model_of(text), tmp_path, *flags) == 1
    assert words in capsys.readouterr().err
    assert not (tmp_path / "export").exists()


def test_an_input_that_decides_sizes_is_compiled_in_and_checked(tmp_path):
    np.save(tmp_path / "axes.npy", np.array([-1]))
    export = Export.of(model_of(SUM_OVER), tmp_path, "--input", f"axes={tmp_path / 'axes.npy'}").make(flags="-O0")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(export.run({"x": x})[0], x.sum(-1), strict=True)
    assert "exported for the value [-1]" in export.error({"x": x, "axes": np.array([0])})


def test_a_saved_model_is_exported_with_the_sizes_that_it_fixed(tmp_path):
    model = model_of("g (float[a, b, c] x) => (y) { y = Neg(x) }")
    tileweld.compile(model, shapes={"a": 2}).save(tmp_path / "saved.twm", isa="portable")
    assert main(["export", str(tmp_path / "saved.twm"), "--target", "c", "--fix", "c=5", "-o", str(tmp_path)]) == 0
    assert "input 0, x: float32[2, b, 5]" in (tmp_path / "saved.h").read_text()


def test_an_export_repeats_exactly_and_loses_no_file_of_the_user_s(tmp_path, capsys):
    def content():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    folder = Export.of(model_of(NEGATE), tmp_path).folder
    (folder / "build").mkdir()
    (folder / "build/notes.txt").write_text("mine")
    before = content()
    assert command(model_of(NEGATE), tmp_path) == 0
    assert content() == before
    (folder / "example/main.c").write_text("edited")
    assert command(model_of(NEGATE), tmp_path) == 1
    assert "main.c has changed" in capsys.readouterr().err
    assert content() == before | {folder / "example/main.c": b"edited"}


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_no_flag_changes_the_numbers(cc, tmp_path):
    text = "g (float[n] a, float[n] b) => (y, z) { p = Mul(a, a)  q = Mul(b, b)  y = Sub(p, q)  z = Add(a, b) }"
    export = Export.of(model_of(text), tmp_path)
    a = np.float32([*np.random.default_rng(0).normal(size=1 << 18), np.nan, 1e-42])
    a[::1000] = 1e-40
    export.make("LDFLAGS=-ffast-math", cc=cc, flags="-w -Ofast -ffp-contract=fast")
    y, z = export.run({"a": a, "b": a}, "--threads", 2)
    np.testing.assert_array_equal(y, a * a - a * a)
    np.testing.assert_array_equal(z, a + a)


@pytest.mark.parametrize(
    ("cc", "flags"), [("gcc", "-Ofast"), ("clang", "-ffp-contract=fast"), ("clang", "-funsafe-math-optimizations")]
)
def test_a_build_whose_last_flags_would_change_the_numbers_is_refused(cc, flags, tmp_path):
    export = Export.of(model_of(NEGATE), tmp_path)
    words = [require("make"), f"CC={require(cc)}", "NEEDED=-O1", f"CFLAGS={flags}"]
    built = subprocess.run(words, cwd=export.folder, capture_output=True, text=True)
    message = built.stderr if built.returncode else export.error({"x": np.ones(3, np.float32)})
    assert "would change the model's results" in message


@pytest.mark.parametrize(
    ("path", "name"),
    [("a/MiniLM-L6.v2.onnx", "minilm_l6_v2"), ("3d.onnx", "model_3d"), ("模型.onnx", "model"), ("m.onnx", "model_m")],
)
def test_the_default_name_is_a_valid_one(path, name):
    assert checked_name(default_name(path)) == name
