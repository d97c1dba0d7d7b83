"""Reading models: every way to store one, and a clear error for everything that is not one."""

from __future__ import annotations

import contextlib
import random
import runpy
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node
from onnx_sketch import Sketch, normal

from tileweld import TileweldError, UnsupportedError
from tileweld.errors import ValuesNeeded
from tileweld.frontends.onnx import load, to_graph
from tileweld.ir.build.folding import Folder

WEIGHTS = normal(2, 3)


def model_of(*nodes: onnx.NodeProto, opset: int = 21) -> onnx.ModelProto:
    """With the input x and the initializer w, both float32 [2, 3], and the output y."""
    inputs, outputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [2, 3])], [onnx.ValueInfoProto(name="y")]
    constants = [numpy_helper.from_array(WEIGHTS, "w")]
    graph = helper.make_graph(nodes or [node("Add", ["x", "w"], ["y"])], "test", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid("local", 1)])


def result(source: Any, x: float = 0) -> np.ndarray:
    return Folder().value(to_graph(load(source), values={"x": np.full((2, 3), x, np.float32)}).outputs[0][1])


def external(folder: Path, location: str = "weights.bin", offset: int = 0) -> Path:
    model = model_of()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset, WEIGHTS.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_a_path_bytes_and_a_proto_give_the_same_model(tmp_path: Path) -> None:
    model, path = model_of(), tmp_path / "modèle (1).onnx"
    path.write_bytes(data := model.SerializeToString())
    for source in model, data, path, str(path):
        np.testing.assert_array_equal(result(source), WEIGHTS)
    assert model.SerializeToString() == data


@pytest.mark.parametrize(
    "dtype", [bool, np.int8, np.uint16, np.uint32, np.int64, np.uint64, np.float16, ml_dtypes.bfloat16, np.float64]
)
def test_elements_may_be_listed_instead_of_raw(dtype: type) -> None:
    want = np.array([0, 1, -2]).astype(dtype)
    tensor = helper.make_tensor("t", helper.np_dtype_to_tensor_dtype(want.dtype), [3], want)
    got = result(model_of(node("Constant", [], ["y"], value=tensor)))
    assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_a_sparse_constant(indices: list[Any]) -> None:
    values, places = numpy_helper.from_array(np.array([5, 6])), numpy_helper.from_array(np.array(indices))
    model = model_of(node("Constant", [], ["y"], sparse_value=helper.make_sparse_tensor(values, places, [2, 2])))
    assert result(model).tolist() == [[0, 5], [6, 0]]


def test_an_input_with_an_initializer_is_a_constant() -> None:
    model = model_of()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [2, 3]))
    source = load(model)
    assert [info.name for info in source.inputs] == [p.name for p in to_graph(source).parameters] == ["x"]


def test_external_data_is_found_beside_a_symlink(tmp_path: Path) -> None:
    blobs, snapshot = external(tmp_path / "blobs", offset=4).parent, tmp_path / "snapshot"
    (blobs / "c07e").write_bytes(b"skip" + WEIGHTS.tobytes())
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to("../blobs/model.onnx")
    (snapshot / "weights.bin").symlink_to("../blobs/c07e")
    np.testing.assert_array_equal(result(snapshot / "model.onnx"), WEIGHTS)
    assert load(snapshot / "model.onnx").external_files == (snapshot / "weights.bin",)


def test_bad_external_data(tmp_path: Path) -> None:
    path = external(tmp_path / "model")
    with pytest.raises(TileweldError, match=r"no file .*weights\.bin"):
        load(path)
    (path.parent / "weights.bin").write_bytes(WEIGHTS.tobytes()[:10])
    with pytest.raises(TileweldError, match=r"weights\.bin.* has 10"):
        load(path)
    with pytest.raises(TileweldError, match="Pass the model's path"):
        load(path.read_bytes())
    (tmp_path / "elsewhere.bin").write_bytes(WEIGHTS.tobytes())
    for location in "../elsewhere.bin", str(tmp_path / "elsewhere.bin"):
        with pytest.raises(TileweldError, match=r"elsewhere\.bin.*outside the model's folder"):
            load(external(tmp_path / "model", location))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, r"model\.onnx cannot be read"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 90405214\n", "LFS"),
        (b"\n<!DOCTYPE html><html>404</html>", "HTML"),
        (b"PK\x03\x04archive/data.pkl", "zip"),
        (b"hello", "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model(tmp_path: Path, content: bytes | None, words: str) -> None:
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(TileweldError, match=words):
        load(tmp_path / "model.onnx")


def test_a_model_that_is_cut_anywhere_is_truncated() -> None:
    model = model_of()
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(TileweldError, match="truncated"):
            load(data[:length])


def test_a_short_initializer_is_named() -> None:
    model = model_of()
    model.graph.initializer[0].raw_data = b"1234"
    with pytest.raises(TileweldError, match="'w' has 4 bytes"):
        load(model.SerializeToString())


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("Neg", ["a"], ["y"]), node("Neg", ["b"], ["a"]), node("Neg", ["a"], ["b"])], "cycle: Neg 'a'"),
        ([node("Add", ["x", "phantom"], ["y"])], "Add 'y' reads 'phantom'"),
        ([node("Neg", ["x"], ["z"])], "returns 'y'"),
        ([node("Neg", ["x"], ["y"]), node("Abs", ["x"], ["y"])], "'y' is defined twice"),
        ([node("Add", ["x"], ["y"], name="sum")], "Add 'sum': its input at position 1 is missing"),
        ([node("Neg", ["x", "w"], ["y"])], "no input at position 1"),
        ([node("Softmax", ["x"], ["y"], axis=2)], "no axis 2 in a tensor of rank 2"),
        ([node("Softmax", ["x"], ["y"], axis=1.0)], "'axis' must be an integer"),
        ([node("Concat", ["x", "w"], ["y"])], "'axis' is missing"),
        ([node("Gelu", ["x"], ["y"], approximate="fast")], r"'fast'. Use one of \['none', 'tanh'\]"),
        ([node("Transpose", ["x"], ["y"], perm=[0, 0])], "not an order"),
        ([node("MatMul", ["x", "w"], ["y"])], "contracted sizes are 3 and 2"),
        ([node("Gather", ["x", "w"], ["y"])], "position 1 has type f32"),
        ([node("Einsum", ["x"], ["y"], equation="ijk->i")], "'ijk' does not fit"),
    ],
)
def test_a_malformed_graph_names_the_cause(nodes: list[onnx.NodeProto], words: str) -> None:
    with pytest.raises(TileweldError, match=words) as caught:
        to_graph(load(model_of(*nodes)))
    assert not isinstance(caught.value, UnsupportedError)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (
            model_of(
                node("Frob", ["x"], ["a"]), node("Frob", ["a"], ["b"]), node("Quux", ["b"], ["y"], domain="local")
            ),
            r"Frob \(2 nodes\), local\.Quux",
        ),
        (model_of(node("Relu", ["x"], ["y"], leak=0.5)), "attribute 'leak'"),
        (model_of(node("ReduceSum", ["x"], ["y"], axes=[0])), "attribute 'axes' in opset 21"),
        (model_of(node("Cast", ["x"], ["y"], to=TensorProto.STRING)), "type string"),
        (model_of(node("Add", ["x", "w"], ["y"]), opset=6), "Add of opset 6"),
        (model_of(node("Add", ["x", "w"], ["y"]), opset=1000), "Add of opset 1000"),
    ],
)
def test_what_is_not_implemented_is_refused(model: onnx.ModelProto, words: str) -> None:
    with pytest.raises(UnsupportedError, match=words):
        to_graph(load(model))


def test_nodes_may_come_in_any_order_and_unused_ones_do_not_matter() -> None:
    model = model_of(node("Neg", ["t"], ["y"]), node("Frob", ["x"], ["unused"]), node("Add", ["x", "w"], ["t"]))
    np.testing.assert_array_equal(result(model), -WEIGHTS)


def test_nested_functions_pass_attributes_on_and_keep_their_own_opset() -> None:
    def passing(call: onnx.NodeProto, name: str, source: str) -> onnx.NodeProto:
        call.attribute.append(onnx.AttributeProto(name=name, ref_attr_name=source, type=onnx.AttributeProto.FLOAT))
        return call

    model = model_of(node("Outer", ["w"], ["t"], domain="local", top=0.25), node("Inner", ["t"], ["y"], domain="local"))
    opsets = [helper.make_opsetid("", 9), helper.make_opsetid("local", 1)]
    inner = [passing(node("Clip", ["x"], ["t"]), "max", "limit"), node("Neg", ["t"], ["y"])]
    outer = [passing(node("Inner", ["x"], ["y"], domain="local"), "limit", "top")]
    default = [helper.make_attribute("limit", 0.125)]
    model.functions.append(helper.make_function("local", "Inner", ["x"], ["y"], inner, opsets, None, default))
    model.functions.append(helper.make_function("local", "Outer", ["x"], ["y"], outer, opsets, ["top"]))
    np.testing.assert_array_equal(result(model), -np.minimum(-np.minimum(WEIGHTS, 0.25), 0.125))


def test_a_function_that_calls_itself() -> None:
    call = node("Again", ["x"], ["y"], domain="local")
    model = model_of(call)
    model.functions.append(helper.make_function("local", "Again", ["x"], ["y"], [call], model.opset_import))
    with pytest.raises(TileweldError, match="call itself"):
        to_graph(load(model))


def test_a_long_chain_needs_no_recursion() -> None:
    names = ["x", *(f"t{number}" for number in range(4999)), "y"]
    nodes = [node("Add", [names[number], "w"], [names[number + 1]]) for number in reversed(range(5000))]
    assert len(to_graph(load(model_of(*nodes))).nodes) == 5002


def test_a_damaged_model_gives_a_graph_or_a_tileweld_error() -> None:
    sketch = Sketch()
    x = sketch.input(normal(2, 4, 6), ["n", 4, 6])
    x = sketch.step("Reshape", x, sketch.step("Concat", sketch.size(x, 0), [-1, 3], axis=0))
    x = sketch.step("Pad", sketch.step("Slice", x, [1], [-1], [1], [2]), [1, 2], None, [1], mode="reflect")
    sketch.output("Split", sketch.step("Softmax", sketch.step("MatMul", x, normal(3, 2)), axis=1), count=2, axis=2)
    data, chance = sketch.model().SerializeToString(), random.Random(0)
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        with contextlib.suppress(TileweldError, ValuesNeeded):
            to_graph(load(bytes(damaged)))


def test_the_page_of_operators_is_current() -> None:
    tool = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "write_operators.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), "Run `python tools/write_operators.py`."
