"""Weights wherever a model may keep them: they are found, they are checked, and they are held once."""

from __future__ import annotations

import fresh
import ml_dtypes
import numpy as np
import onnx
import pytest
import tiny_models as tiny
from onnx import TensorProto, helper, numpy_helper

import tileweld
from tileweld.frontends.onnx import load
from tileweld.frontends.onnx.translate import TRANSLATORS

W, X = tiny.numbers(32, 32), tiny.numbers(3, 32)


def branch(nodes, output, weights=()):
    return helper.make_graph(nodes, "branch", [], [helper.make_tensor_value_info(output, 1, None)], weights)


def choice(then, otherwise):
    nodes = [
        tiny.node("Cast", ["flag"], ["on"], to=TensorProto.BOOL),
        tiny.node("If", ["on"], ["y"], then_branch=then, else_branch=otherwise),
    ]
    return tiny.build(nodes, {"x": ["n", "k"], "flag": []}, {"y": None})


def scattered():
    """Has weights in a subgraph's initializer and in a Constant."""
    then = branch([tiny.node("MatMul", ["x", "w"], ["a"])], "a", [numpy_helper.from_array(W, "w")])
    nodes = [
        tiny.node("Constant", [], ["v"], value=numpy_helper.from_array(-W, "v")),
        tiny.node("MatMul", ["x", "v"], ["b"]),
    ]
    return choice(then, branch(nodes, "b"))


def save_external(model, path):
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0, convert_attribute=True)
    return path


@pytest.mark.filterwarnings("ignore:tileweld has no kernel")
@pytest.mark.parametrize("falls_back", [False, True])
@pytest.mark.parametrize("external", [False, True])
def test_weights_in_subgraphs_and_attributes(tmp_path, monkeypatch, external, falls_back):
    if falls_back:
        monkeypatch.delitem(TRANSLATORS, "If")
    path = (save_external if external else tiny.save)(scattered(), tmp_path / "m.onnx")
    model = tileweld.compile(path, strict=not falls_back)
    assert bool(model._dispatcher.first.foreign) == falls_back
    tiny.check(model, {"x": X, "flag": 1.0}, X @ W)
    tiny.check(model, {"x": X, "flag": 0.0}, X @ -W)


@pytest.mark.parametrize("location", ["../data", "/data"])
@pytest.mark.parametrize("kind", [TensorProto.FLOAT, TensorProto.INT4, TensorProto.COMPLEX64, TensorProto.STRING])
@pytest.mark.parametrize("in_attribute", [False, True])
def test_no_tensor_may_lie_outside_the_models_folder(tmp_path, location, kind, in_attribute):
    tensor = TensorProto(name="w", data_type=kind, dims=[2], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location)
    inner = branch([tiny.node("Constant", [], ["w"], value=tensor)], "w") if in_attribute else branch([], "w", [tensor])
    with pytest.raises(tileweld.TileweldError, match="outside the model's folder"):
        tileweld.compile(tiny.save(choice(inner, inner), tmp_path / "m.onnx"))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn])
def test_small_types_in_external_data(tmp_path, dtype):
    values = (np.arange(15).reshape(3, 5) % 8).astype(dtype)
    model = tiny.build([tiny.node("Identity", ["w"], ["y"])], {}, {"y": None}, w=values)
    coded = load(save_external(model, tmp_path / "m.onnx")).body.constants["w"]
    np.testing.assert_array_equal(coded.codes.view(dtype), values, strict=True)


def test_external_data_beyond_four_gigabytes(tmp_path):
    model, offset = tiny.external(), 2**32 + 3
    model.graph.initializer[0].external_data[1].value = str(offset)
    with open(tmp_path / "weights.bin", "wb") as file:  # all before the offset is a hole
        file.seek(offset)
        file.write(tiny.WEIGHTS.tobytes())
    np.testing.assert_array_equal(load(tiny.save(model, tmp_path / "m.onnx")).body.constants["kernel"], tiny.WEIGHTS)


@pytest.mark.parametrize("place", ["initializers", "constants in a subgraph", "external data"])
def test_a_start_holds_the_weights_once(tmp_path, place):
    layers, megabytes = 16, 64
    weights = [numpy_helper.from_array(np.full((1024, 1024), 0.1 + n, np.float32), f"w{n}") for n in range(layers)]
    nodes = [tiny.node("MatMul", [f"t{n}" if n else "x", f"w{n}"], [f"t{n + 1}"]) for n in range(layers)]
    if place == "constants in a subgraph":
        inner = branch([*(tiny.node("Constant", [], [w.name], value=w) for w in weights), *nodes], f"t{layers}")
        model = choice(inner, branch([tiny.node("Neg", ["x"], ["b"])], "b"))
    else:
        model = tiny.build(nodes, {"x": ["n", 1024]}, {f"t{layers}": None})
        model.graph.initializer.extend(weights)
    path = (save_external if place == "external data" else tiny.save)(model, tmp_path / "m.onnx")
    code = f"""
        import fresh, tileweld.schedule.pipeline, tileweld.frontends.onnx
        before = fresh.resident_mb()
        model = tileweld.compile({str(path)!r})
        print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024 - before)
    """
    cold, warm = (float(fresh.run(code)) / megabytes for _ in range(2))
    assert 0.9 < cold < 1.5 and 0.9 < warm < 1.2, (cold, warm)
