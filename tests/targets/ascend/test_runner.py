"""An export builds as it stands, and its runner follows the plan through the mock of ACL."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from exported import export

TEXT = """<ir_version: 10, opset_import: ["": 18]>
g (int64[n] ids, float[m, 24] table, int64 turns, bool flag) => (float[n, 24] y, float[t, n, 24] all, float[k, 24] z) {
    rows = Gather(table, ids)
    go = Constant<value = bool {1}>()
    y, all = Loop(turns, go, rows) <body = step (int64 i, bool c, float[n, 24] x)
        => (bool d, float[n, 24] a, float[n, 24] b) {
        d = Identity(c)
        product = MatMul(x, w)
        a = Relu(product)
        b = Identity(x)
    }>
    z = If(flag) <then_branch = p () => (float[n, 24] u) { u = Identity(y) },
                  else_branch = q () => (float[m, 24] v) { v = Identity(table) }>
}"""


def make_check(folder):
    flags = "CMAKE_FLAGS=-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS='-Wall -Wextra -Werror'"
    return subprocess.run(["make", "check", flags], cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    model = onnx.parser.parse_model(TEXT)
    weights = np.random.default_rng(0).standard_normal((24, 24), np.float32) / 4
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    folder = export(model, tmp_path_factory.mktemp("runner") / "an export").folder
    result = make_check(folder)
    assert result.returncode == 0 and "not a device.\npassed" in result.stdout, result.stdout + result.stderr
    return folder, onnxruntime.InferenceSession(model.SerializeToString())


def feeds(ids=(4, 0, -1), turns=2, flag=True):
    table = np.random.default_rng(1).standard_normal((5, 24), np.float32)
    return {"ids": np.array(ids, np.int64), "table": table, "turns": np.array(turns), "flag": np.array(flag)}


def run(folder, place, given, *flags):
    for number, array in enumerate(given.values()):
        np.save(place / f"input{number}.npy", array)
    return subprocess.run([folder / "build/run", *flags, folder, place], capture_output=True, text=True)


@pytest.mark.parametrize("given", [feeds(), feeds([1] * 700, 3, False), feeds([], 1), feeds(turns=0)])
def test_it_runs_any_sizes(built, given, tmp_path):
    folder, oracle = built
    assert run(folder, tmp_path, given).stderr == ""
    for number, want in enumerate(oracle.run(None, given)):
        got = np.load(tmp_path / f"output{number}.npy")
        if given["turns"] == 0 and number == 1:  # ONNX Runtime does not know an empty stack's other sizes
            want = np.zeros((0, 3, 24), np.float32)
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ids": np.array([77])}, "77"),
        ({"ids": np.zeros(2, np.int32)}, "has to hold little-endian int64"),
        ({"table": np.zeros((5, 23), np.float32)}, "input 'table' has the shape (5,23,), and needs (5,24,)"),
        ({"flag": np.zeros((1, 1), bool)}, "input 'flag' has to be bool of rank 0"),
    ],
)
def test_bad_inputs_are_refused(built, changes, words, tmp_path):
    result = run(built[0], tmp_path, feeds() | changes)
    assert result.returncode == 1 and words in result.stderr


@pytest.mark.parametrize("wrong", [9.0, np.nan, np.inf])
def test_a_wrong_output_fails_the_check(built, wrong, tmp_path):
    run(built[0], tmp_path, feeds())
    assert run(built[0], tmp_path, feeds(), "--check").returncode == 0
    y = np.load(tmp_path / "output0.npy")
    y[1, 2] = wrong
    np.save(tmp_path / "output0.npy", y)
    assert "FAILED" in run(built[0], tmp_path, feeds(), "--check").stdout


def test_a_plan_defines_the_sizes_that_it_names(tmp_path):
    pools = "".join(f"x{n + 1} = MaxPool<kernel_shape = [3], strides = [2], ceil_mode = 1>(x{n})\n" for n in range(6))
    text = f'<ir_version: 10, opset_import: ["": 18]> g (float[1, 2, n] x0) => (float[1, 2, k] x6) {{ {pools} }}'
    model = onnx.parser.parse_model(text)
    plan = json.loads((export(model, tmp_path / "out", "--dim", "n=1000").folder / "plan.json").read_text())
    sizes = {name: 1000 for name in plan["sizes"]}
    for name, expression in plan["named_sizes"].items():
        sizes[name] = eval(expression, sizes)
    (want,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x0": np.zeros((1, 2, 1000), "f")})
    assert eval(plan["outputs"][0]["shape"][2], sizes) == want.shape[2]
