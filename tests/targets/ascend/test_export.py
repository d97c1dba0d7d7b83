"""The `export` command: what it writes, and what it leaves alone."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from tileweld.cli.main import main
from tileweld.system.folder import MANIFEST
from tileweld.targets.ascend.export import writing as ascend
from tileweld.targets.ascend.tbe.scope import FusionError

EXPORT = "export model.onnx --target Ascend910B1 -o out"
WEIGHTS = np.arange(40 * 24, dtype=np.float32).reshape(40, 24)


def save(text, path="model.onnx", **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return model


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("(float[n, 8] a, float[m, 8] b) => (float[n, 8] y) { y = Add(a, b) }")


@pytest.fixture
def command(capsys):
    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run


def plan():
    return json.loads(Path("out/plan.json").read_text())


def contents(root="."):
    return {str(path): path.is_dir() or path.read_bytes() for path in Path(root).rglob("*")}


def test_the_plan_lists_launches_layouts_and_constants(command):
    save("(float[rows, 40] x) => (float[rows, 24] y) { p = MatMul(x, w) y = Relu(p) }", w=WEIGHTS)
    assert "1 fused kernel (1 distinct) and" in command(f"{EXPORT} --dim rows=100").out
    found = plan()
    (rows,) = found["inputs"][0]["shape"][:1]
    assert found["sizes"] == {rows: {"label": "rows", "example": 100}}
    (product,) = (step for step in found["steps"] if "matmul" in step["name"])
    (phase,) = product["example"]["phases"]
    assert phase["helpers"] == 0 and 0 < phase["bytes"]["L0A"] <= found["chip"]["l0a_bytes"]
    weights = found["tensors"][product["inputs"][1]]
    assert weights["layout"].startswith("FRACTAL_NZ")
    stored = np.fromfile("out/constants.bin", weights["dtype"], weights["elements"], offset=weights["offset"])
    plain = stored.reshape(4, 48, 8).transpose(1, 0, 2).reshape(48, 32)
    np.testing.assert_array_equal(plain[:40, :24], WEIGHTS)

    (files,) = found["kernels"].values()
    assert "hivm.hir.mmadL1" in Path("out", files["hivm"][0]).read_text()
    assert json.loads(Path("out", files["model_info"]).read_text())["model_info"]
    for step in found["steps"]:
        assert json.loads(Path("out", step["tbe"]).read_text())["op_list"]


def test_only_hivm_and_the_examples_depend_on_dim(command):
    command(f"{EXPORT} --dim n=3 m=3")
    before = contents("out")
    command(f"{EXPORT} --dim n=900000 m=900000")
    changed = {Path(path).suffix or Path(path).name for path, data in contents("out").items() if data != before[path]}
    assert changed == {".mlir", ".json", MANIFEST}
    command(f"{EXPORT} --dim n=3 m=3")
    assert contents("out") == before


def test_names_from_the_model_reach_only_json(command):
    name = '../../evil*/ "\n#error\\'
    model = save("(float[n] x) => (float[n] y) { y = Abs(x) }")
    (node,), (x,), (y,) = model.graph.node, model.graph.input, model.graph.output
    node.name = node.input[0] = x.name = x.type.tensor_type.shape.dim[0].dim_param = name
    node.output[0] = y.name = name * 2
    onnx.save(model, "model.onnx")
    command(EXPORT)
    assert plan()["inputs"][0]["name"] == name
    for path, data in contents("out").items():
        assert "evil" not in path
        assert data is True or path.endswith(".json") or b"evil" not in data


def test_a_rejected_document_skips_that_file_alone(command, monkeypatch):
    def reject(*_):
        raise FusionError("the scope is empty.")

    monkeypatch.setattr(ascend, "step_document", reject)
    assert "warning: k0_add has no TBE fusion JSON" in command(EXPORT).err
    assert "the scope is empty" in plan()["steps"][0]["tbe_rejection"]
    assert Path("out", plan()["kernels"]["k0_add"]["device"]).exists()


def test_values_that_sizes_depend_on(command):
    save("(float[n] x, int64[2] to) => (float[a, b] y) { t = Reshape(x, to) y = Neg(t) }")
    assert "give each with --input" in command(EXPORT, 1).err
    np.save("to.npy", np.array([4, 3]))
    command(f"{EXPORT} --input to=to.npy --dim n=12")
    assert plan()["assumed_values"] == {"to": [4, 3]}
    assert plan()["outputs"][0]["shape"] == [4, 3]


def test_options_for_chips(command):
    command(f"{EXPORT} --cores 3 --ub-bytes 65536 --tiling-algorithm AxesReorder --dim n=99999 m=99999")
    (phase,) = plan()["steps"][0]["example"]["phases"]
    assert (plan()["tiling_algorithm"], phase["cores"]) == ("AxesReorder", 3)
    assert 32768 < phase["ub_bytes"] <= 65536
    assert "cost table" in command(EXPORT.replace("910B1", "310P3")).out
    np.save("a.npy", np.ones((2, 8), np.float32))
    assert "[2.0, " in command("run model.onnx --target Ascend910B4 --cores 2 --input a=a.npy b=a.npy").out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("export model.onnx -o out", "--target Ascend910B1"),
        ("export model.onnx --target Ascend910B -o out", "did you mean"),
        ("export missing.onnx --target Ascend910B1 -o deep/er/out", "missing.onnx"),
        ("export model.onnx --target Ascend910B1 -o model.onnx", "not a folder"),
        ("export model.onnx --target Ascend910B1 -o model.onnx/out", "Not a directory"),
        (f"{EXPORT} --dim n=3 m=4", "sizes 3 and 4"),
        (f"{EXPORT} --dim k=3", "no dimension named 'k'"),
        (f"{EXPORT} --tiling-algorithm Golden", "'AxesReorder' or 'HighPerf'"),
        (f"{EXPORT} --cores 0", "cores must be"),
        ("explain model.onnx --cores 4", "name one"),
    ],
)
def test_an_error_leaves_nothing_behind(command, line, words):
    before = contents()
    assert words in command(line, 1).err
    assert contents() == before


def test_an_earlier_export_is_replaced_and_other_files_stay(command):
    command(EXPORT.replace("-o out", "-o ."))
    save("(float[n] x) => (float[n] y) { y = Abs(x) }")
    command(EXPORT.replace("-o out", "-o ."))
    assert os.listdir("kernels") == ["k0_abs"]
    assert Path("model.onnx").exists()


@pytest.mark.parametrize("path", ["plan.json", "kernels/k0_add/notes.txt", "include/tileweld_rows.h", MANIFEST])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_file_that_would_be_lost_stops_the_export(command, path, earlier):
    if earlier:
        command(EXPORT)
    Path("out", path).parent.mkdir(parents=True, exist_ok=True)
    Path("out", path).write_text("mine")
    before = contents()
    assert f"out/{path}" in command(EXPORT, 1).err
    assert contents() == before


def test_a_link_is_not_followed(command):
    command(EXPORT)
    os.rename("out/kernels", "moved")
    os.symlink("../moved", "out/kernels")
    before = contents()
    assert "out/kernels is no part" in command(EXPORT, 1).err
    assert contents() == before


@pytest.mark.parametrize("failing", [1, 4, 9, 14])
def test_a_failure_while_files_move_keeps_the_earlier_export(command, monkeypatch, failing):
    command(EXPORT)
    before, rename, calls = contents(), Path.rename, []

    def sometimes(path, target):
        calls.append(path)
        if len(calls) == failing:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", sometimes)
    command(f"{EXPORT} --dim n=500 m=500", 130)
    assert contents() == before


def test_a_kernel_can_be_launched_by_hand(command):
    save("(float[n] x) => (float[n] y) { y = Abs(x) }")
    command(EXPORT)
    Path("main.cpp").write_text(Path(__file__).with_name("launch_by_hand.cpp").read_text())
    line = "g++ -std=c++17 -Iout/include -Iout/emulation -Iout/kernels/k0_abs main.cpp out/kernels/k0_abs/host/*.cpp"
    line += " && ./a.out"
    subprocess.run(line, shell=True, check=True)
