"""Options that change what a session loads or writes, and ONNX Runtime's tools on the stand-in."""

import json
import pickle

import fresh
import numpy as np
import onnx
import onnxruntime as real
import pytest
from numpy.testing import assert_array_equal
from onnx_sketch import Sketch, normal

import tileweld
import tileweld.onnxruntime as ours
from tileweld.onnxruntime import installed, staging

both = pytest.mark.parametrize("ort", [real, ours], ids=["onnxruntime", "tileweld"])
X, W, OTHER = normal(512), normal(512, seed=1), normal(512, seed=2)
FOLDER = "session.model_external_initializers_file_folder_path"


def adding(folder=None):
    s = Sketch()
    s.output("Add", s.input(X, ["n"], "x"), W)
    if folder is None:
        return s.model().SerializeToString()
    folder.mkdir()
    onnx.save(s.model(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx"


def adds(session, weights):
    assert_array_equal(session.run(None, {"x": X})[0], X + weights, strict=True)


@both
@pytest.mark.filterwarnings("ignore:tileweld is compiling inside a run")
def test_weights_from_the_options(ort, tmp_path):
    path, value = adding(tmp_path / "own"), ort.OrtValue.ortvalue_from_numpy(OTHER)
    (tmp_path / "m.data").write_bytes(OTHER.tobytes())
    for source, method, *arguments in [
        (path.read_bytes(), "add_session_config_entry", FOLDER, str(tmp_path)),
        (path, "add_session_config_entry", FOLDER, str(tmp_path)),
        (adding(), "add_initializer", "c0", value),
        (path, "add_external_initializers", ["c0"], [value]),
        (path.read_bytes(), "add_external_initializers_from_files_in_memory", ["m.data"], [OTHER.view("u1")], [2048]),
    ]:
        getattr(options := ort.SessionOptions(), method)(*arguments)
        adds(session := ort.InferenceSession(source, options), OTHER)
    if ort is ours:
        adds(pickle.loads(pickle.dumps(session)), OTHER)
        assert_array_equal(session.run(None, {"x": X[:1]})[0], X[0] + OTHER)  # a later build still finds its weights


def test_weights_that_do_not_fit_are_refused(tmp_path):
    path, short = adding(tmp_path / "own"), ours.OrtValue.ortvalue_from_numpy(X[:3])
    for words, method, *arguments in [
        ("no such file", "add_session_config_entry", FOLDER, str(tmp_path)),
        ("type or shape", "add_initializer", "c0", short),
        ("'w', which the model does not", "add_external_initializers", ["w"], [short]),
        ("pass its path", "add_initializer", "w", short),
    ]:
        getattr(options := ours.SessionOptions(), method)(*arguments)
        with pytest.raises(ours.errors.Fail, match=words):
            ours.InferenceSession(path.read_bytes(), options)


@pytest.mark.parametrize("is_installed", [True, False])
def test_the_optimised_model_stands_alone(tmp_path, monkeypatch, is_installed):
    monkeypatch.setattr(staging, "native", installed.native if is_installed else lambda: None)
    path, options = adding(tmp_path / "own"), ours.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "out.onnx")
    for _ in range(2):
        ours.InferenceSession(path, options)
    path.with_name("m.data").unlink()
    adds(real.InferenceSession(tmp_path / "out.onnx"), W)


@both
def test_a_profile_has_each_run_and_its_kernels(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "p")
    session = ort.InferenceSession(adding(), options)
    for _ in range(3):
        adds(session, W)
    assert session.get_profiling_start_time_ns() > 0
    with open(session.end_profiling()) as file:
        events = json.load(file)
    adds(session, W)
    runs, nodes = [x for x in events if x["name"] == "model_run"], [x for x in events if x["cat"] == "Node"]
    assert [(x["args"]["op_name"], x["name"].endswith("_kernel_time")) for x in nodes] == [("Add", True)] * len(runs)
    assert len(runs) == 3 and "session_initialization" in {x["name"] for x in events}
    options.profile_file_prefix = str(tmp_path / "dropped")
    ort.InferenceSession(adding(), options)
    assert json.loads(next(tmp_path.glob("dropped_*.json")).read_text())


def test_set_seed_makes_sessions_repeat(monkeypatch):
    monkeypatch.setattr(staging, "_seed", [])
    s = Sketch()
    s.output("RandomNormal", shape=[8])
    s.output("RandomNormal", shape=[8])

    def drawn(seed):
        ours.set_seed(seed)
        return np.array(ours.InferenceSession(s.model().SerializeToString()).run(None, {}))

    assert_array_equal(first := drawn(1), drawn(1))
    assert len(np.unique([first, drawn(2)])) == 32


def test_names_for_devices_and_allocators_have_onnxruntimes_values():
    for name in ours.__all__:
        members = getattr(getattr(real, name), "__members__", {})
        assert {key: int(getattr(getattr(ours, name), key)) for key in members} == {
            k: int(x) for k, x in members.items()
        }

    def facts(ort):
        info = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
        device, arenas = ort.OrtDevice.make("cuda", 1), [ort.OrtArenaCfg(8, 1, 2, 3), ort.OrtArenaCfg({"max_mem": 5})]
        sizes = [(arena.max_mem, arena.initial_chunk_size_bytes) for arena in arenas]
        return info.name, int(info.allocator_type), device.device_type(), device.device_id(), sizes

    assert facts(ours) == facts(real)
    with pytest.raises(tileweld.UnsupportedError, match="LoraAdapter"):
        ours.LoraAdapter()


QUANTISE = """
    import onnx, numpy as np
    from onnxruntime import quantization as q
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    def name(kind):
        return f"{folder}/{kind}.onnx"

    q.quant_pre_process(onnx.load(f"{folder}/../m.onnx"), name("embedded"), skip_symbolic_shape=True)
    q.quant_pre_process(f"{folder}/../m.onnx", name("prepared"))
    q.quantize_dynamic(name("prepared"), name("dynamic"))
    batches = iter([{"x": np.random.default_rng(0).standard_normal((2, 4, 3, 32), np.float32)}])
    reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
    q.quantize_static(name("prepared"), name("static"), reader)
    model = onnx.load(name("prepared"))
    tools = MatMulNBitsQuantizer(name("prepared"), block_size=16), MatMulBnb4Quantizer(model, 1, 16)
    for kind, tool in zip(["nbits", "bnb"], tools):
        tool.process()
        onnx.save(tool.model.model, name(kind))
"""


def test_the_quantisers_write_the_same_files_on_the_stand_in(tmp_path):
    s = Sketch(21)
    y = s.step("Conv", s.input(normal(2, 4, 3, 32), ["n", 4, 3, 32], "x"), normal(4, 4, 1, 1))
    s.output("MatMul", s.step("BatchNormalization", y, *np.abs(normal(4, 4))), normal(32, 16))
    model = s.model()
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(s.outputs[0], 1, ["n", 4, 3, 16]))
    onnx.save(model, tmp_path / "m.onnx")
    for side, start in ("real", ""), ("ours", "tileweld.replace_onnxruntime()"):
        (tmp_path / side).mkdir()
        fresh.run(f"\n    folder = {str(tmp_path / side)!r}\n    {start}{QUANTISE}")
    for kind in "embedded", "prepared", "dynamic", "static", "nbits", "bnb":
        got, want = (onnx.load(tmp_path / side / f"{kind}.onnx").graph for side in ("ours", "real"))
        assert [node.op_type for node in got.node] == [node.op_type for node in want.node]
        for pair in zip(*(sorted(graph.initializer, key=lambda x: x.name) for graph in (got, want)), strict=True):
            np.testing.assert_allclose(*map(onnx.numpy_helper.to_array, pair), rtol=1e-5)
