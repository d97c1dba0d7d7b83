"""`InferenceSession` and its companions, each beside the real ONNX Runtime."""

from __future__ import annotations

import pickle
import queue
import signal
import time

import fresh
import numpy as np
import onnx
import onnxruntime as real
import pytest
import tiny_models as tiny
from numpy.testing import assert_array_equal
from onnx import parser
from onnxruntime.capi import onnxruntime_pybind11_state as real_errors

import tileweld
import tileweld.onnxruntime as ours
from tileweld.onnxruntime import errors

both = pytest.mark.parametrize("ort", [real, ours], ids=["onnxruntime", "tileweld"])


def parse(text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}')


def declared():
    model = parse("""
        shop (float[rows, 2] x, int32[?, ?] ids, float gain, float[2] bias) => (float[rows, 2] y, int32[n, ?] z)
        <float[2] bias = {1, 2}, int32[3] table = {5, 6, 7}> {
            scaled = Mul(x, gain)
            y = Add(scaled, bias)
            z = Gather(table, ids)
        }""")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_value = -1
    model.graph.input[1].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    model.producer_name, model.doc_string, model.graph.doc_string, model.domain = "me", "a model", "a graph", "org.shop"
    onnx.helper.set_model_props(model, {"character": "a\nb\n字"})
    return model.SerializeToString()


MODEL = declared()
FEEDS = {"x": tiny.numbers(3, 2), "ids": np.array([[0, 2]], np.int32), "gain": np.array(2, np.float32)}
Y, Z = FEEDS["x"] * 2 + np.float32([1, 2]), np.int32([[5, 7]])


def same(got, want):
    assert type(got) is list
    for x, y in zip(got, want, strict=True):
        assert_array_equal(x, y, strict=True)


def described(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = {name: getattr(session.get_modelmeta(), name) for name in dir(real.ModelMetadata) if name[0] != "_"}
    args = [[(arg.name, arg.type, arg.shape) for arg in group] for group in lists]
    return args, meta, session.get_providers(), session.get_provider_options()


def test_a_session_describes_its_model_as_onnxruntime_does():
    assert described(tileweld.InferenceSession(MODEL)) == described(real.InferenceSession(MODEL))


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_onnxruntimes_defaults(name):
    theirs, mine = getattr(real, name)(), getattr(ours, name)()
    fields = [field for field in dir(theirs) if field[0] != "_" and not callable(getattr(theirs, field))]
    assert len(fields) > 4
    for field in fields:
        want = getattr(theirs, field)
        assert getattr(mine, field) == getattr(want, "value", want), field


@both
def test_every_way_to_open_a_session(ort, tmp_path):
    path, options = tiny.save(MODEL, tmp_path / "m.onnx"), ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    pair = ("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})
    for session in (
        ort.InferenceSession(path, options),
        ort.InferenceSession(str(path), sess_options=options, providers=[pair]),
        ort.InferenceSession(MODEL, None, ["CPUExecutionProvider"], [{}]),
    ):
        same(session.run(None, FEEDS), [Y, Z])
    with pytest.warns(UserWarning, match="CUDA"):
        session = ort.InferenceSession(MODEL, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_the_thread_count_reaches_the_model_from_either_kind_of_options():
    for options in (ours.SessionOptions(), real.SessionOptions()):
        options.intra_op_num_threads = 1
        session = pickle.loads(pickle.dumps(tileweld.InferenceSession(MODEL, options)))
        assert session._model.backend.machine.threads == 1
        same(session.run(None, FEEDS), [Y, Z])


def test_a_config_entry_sets_the_precision():
    for options in (ours.SessionOptions(), real.SessionOptions()):
        options.add_session_config_entry("tileweld.precision", "int8")
        assert pickle.loads(pickle.dumps(tileweld.InferenceSession(MODEL, options)))._model.options.precision == "int8"
    options.add_session_config_entry("tileweld.precision", "int7")
    with pytest.raises(errors.InvalidArgument, match="precision must be"):
        tileweld.InferenceSession(MODEL, options)


@both
def test_every_way_to_run(ort):
    session, options = ort.InferenceSession(MODEL), ort.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    assert options.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"
    same(session.run([], FEEDS, options), [Y, Z])
    same(session.run(["z", "y", "z"], FEEDS), [Z, Y, Z])
    same(session.run(output_names=("y",), input_feed=FEEDS | {"bias": np.float32([0, 0])}), [FEEDS["x"] * 2])
    same(session.run(None, FEEDS | {"ids": [[0, 2]], "x": np.asfortranarray(FEEDS["x"])}), [Y, Z])
    same(session.run(None, FEEDS | {"x": ort.OrtValue.ortvalue_from_numpy(FEEDS["x"])}), [Y, Z])
    for gain in (np.float32([2]), [2.0], FEEDS["gain"]):
        same(session.run(None, FEEDS | {"gain": gain}), [Y, Z])


@pytest.mark.parametrize(
    ("names", "feeds"),
    [
        (None, FEEDS | {"x": FEEDS["x"].astype(np.float64)}),
        (None, FEEDS | {"x": tiny.numbers(2)}),
        (None, FEEDS | {"x": tiny.numbers(2, 3)}),
        (None, FEEDS | {"w": FEEDS["x"]}),
        (None, FEEDS | {"ids": [[3]]}),
        (None, FEEDS | {"x": "text"}),
        (None, {"x": FEEDS["x"]}),
        (["w"], FEEDS),
        ("y", FEEDS),
    ],
)
def test_a_bad_call_raises_what_onnxruntime_raises(names, feeds):
    session = tileweld.InferenceSession(MODEL)
    raises_alike(lambda ort: (session if ort is ours else real.InferenceSession(MODEL)).run(names, feeds))
    same(session.run(None, FEEDS), [Y, Z])


@pytest.mark.parametrize(
    "source",
    [
        "absent.onnx",
        b"no model",
        b"",
        3,
        parse("g (float[2] x) => (float[2] y) { y = Nonsense(x) }").SerializeToString(),
        parse("g (float[2] x) => (float[2] y) { y = Neg(w) }").SerializeToString(),
        parse("g (float[2] x, float[3] w) => (float[2] y) { y = Add(x, w) }").SerializeToString(),
    ],
    ids=range(7),
)
def test_a_bad_model_raises_what_onnxruntime_raises(source):
    raises_alike(lambda ort: ort.InferenceSession(source))


def test_misused_options_raise_what_onnxruntime_raises():
    def terminated(ort):
        options = ort.RunOptions()
        options.terminate = True
        ort.InferenceSession(MODEL).run(None, FEEDS, options)

    raises_alike(terminated)
    raises_alike(lambda ort: ort.SessionOptions().get_session_config_entry("absent"))


def raises_alike(action):
    with pytest.raises(Exception) as theirs:
        action(real)
    native = theirs.type.__module__ == real_errors.__name__
    with pytest.raises(getattr(errors, theirs.type.__name__) if native else theirs.type) as mine:
        action(ours)
    assert isinstance(mine.value, tileweld.TileweldError)
    assert str(pickle.loads(pickle.dumps(mine.value))) == str(mine.value)


def test_free_dimension_overrides_fix_sizes():
    def fixed(ort):
        options = ort.SessionOptions()
        options.add_free_dimension_override_by_name("rows", 3)
        options.add_free_dimension_override_by_name("absent", 1)
        options.add_free_dimension_override_by_denotation("data_feature", 2)
        return ort.InferenceSession(MODEL, options)

    assert described(fixed(ours)) == described(fixed(real))
    same(fixed(ours).run(None, FEEDS), [Y, Z])
    raises_alike(lambda ort: fixed(ort).run(None, FEEDS | {"x": tiny.numbers(4, 2)}))


@both
def test_an_input_without_a_shape_takes_any_rank(ort):
    model = tiny.build([tiny.node("Neg", ["x"], ["y"])], {"x": None}, {"y": None})
    session = ort.InferenceSession(model.SerializeToString())
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == [("x", "tensor(float)", [])]
    for x in (tiny.numbers(3), tiny.numbers(2, 4), tiny.numbers(5)):
        same(session.run(None, {"x": x}), [-x])


@both
@pytest.mark.filterwarnings("ignore:tileweld has no kernel")
def test_sequences_pass_and_an_optional_may_be_left_out(ort):
    model = parse("""g (seq(float[n]) s, optional(float[2]) o) => (seq(float[n]) t, bool has) {
        t = Identity(s)
        has = OptionalHasElement(o) }""")
    session, given = ort.InferenceSession(model.SerializeToString()), [tiny.numbers(2), tiny.numbers(3)]
    assert [x.type for x in session.get_inputs()] == ["seq(tensor(float))", "optional(tensor(float))"]
    sequence, has = session.run(None, {"s": given})
    same(sequence, given)
    assert not has and session.run(["has"], {"s": given, "o": given[0]})[0]


@both
def test_ort_values(ort):
    x = FEEDS["x"].copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 2], "tensor(float)", 1)
    assert (value.device_name(), value.is_tensor(), value.data_ptr()) == ("cpu", True, x.ctypes.data)
    value.update_inplace(x + 1)
    assert_array_equal(x, FEEDS["x"] + 1)
    feeds = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEEDS.items()}
    same([value.numpy() for value in ort.InferenceSession(MODEL).run_with_ort_values(["z", "y"], feeds)], [Z, Y])


@both
def test_a_binding_reads_and_writes_the_callers_memory(ort):
    session, x, y = ort.InferenceSession(MODEL), FEEDS["x"].copy(), np.zeros_like(Y)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("ids", FEEDS["ids"])
    binding.bind_ortvalue_input("gain", ort.OrtValue.ortvalue_from_numpy(FEEDS["gain"]))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    same([y, *binding.copy_outputs_to_cpu()], [Y, Z, Y])
    x += 1
    session.run_with_iobinding(binding)
    same([y, *(value.numpy() for value in binding.get_outputs())], [Y + 2, Z, Y + 2])
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    with pytest.raises(RuntimeError):
        binding.bind_cpu_input("absent", x)


def test_run_async_calls_back_with_outputs_or_an_error():
    session, answers = tileweld.InferenceSession(MODEL), queue.Queue()
    session.run_async(["y"], FEEDS, lambda *answer: answers.put(answer), "mine")
    outputs, data, problem = answers.get(timeout=60)
    same(outputs, [Y])
    assert (data, problem) == ("mine", "")
    session.run_async(["w"], FEEDS, lambda *answer: answers.put(answer), None)
    assert "'w'" in answers.get(timeout=60)[2]


def test_a_warm_session_knows_its_interface_without_onnx(tmp_path):
    path = tiny.save(MODEL, tmp_path / "m.onnx")
    tileweld.InferenceSession(path)
    fresh.run(f"""
        import sys
        session = tileweld.InferenceSession({str(path)!r})
        assert session.get_inputs()[0].shape == ["rows", 2] and session.get_modelmeta().producer_name == "me"
        assert "onnx" not in sys.modules and "tileweld.schedule.pipeline" not in sys.modules
    """)


@pytest.mark.parametrize("before", ["", "import onnxruntime as real", "sys.modules['onnxruntime'] = None"])
def test_replacing_onnxruntime_whether_it_is_installed_imported_or_absent(before, tmp_path):
    library = tmp_path / "site-packages" / "client.py"
    tiny.save(b"import onnxruntime as rt\nfrom onnxruntime import InferenceSession", library)
    fresh.run(f"""
        import importlib.metadata, importlib.util, sys
        sys.path.append({str(library.parent)!r})
        {before}
        if "real" in globals():
            import client
        tileweld.replace_onnxruntime()
        import client, onnxruntime
        tileweld.replace_onnxruntime()
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert client.InferenceSession is client.rt.InferenceSession is tileweld.InferenceSession
        assert client.rt is onnxruntime is sys.modules["onnxruntime"]
        assert onnxruntime.capi._pybind_state.InvalidArgument is InvalidArgument
        assert issubclass(InvalidArgument, tileweld.TileweldError)
        assert importlib.util.find_spec("onnxruntime").name == "onnxruntime"
        assert importlib.util.find_spec("onnxruntime.absent") is None
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        assert onnxruntime.get_available_providers() == ["CPUExecutionProvider"] and "onnx" not in sys.modules
        if "real" in globals():
            assert real.InferenceSession({MODEL!r}).get_inputs()[0].name == "x"
            assert real.InferenceSession is not tileweld.InferenceSession
        else:
            assert "pybind11" not in open("/proc/self/maps").read()
        import onnxruntime.backend
        assert onnxruntime.backend.prepare == tileweld.backend.prepare
    """)


def test_ctrl_c_stops_an_endless_loop_and_the_session_runs_again():
    endless = parse("""g (float x, bool on) => (float y) {
        y = Loop("", on, x) <body = b (int64 i, bool c, float v) => (bool d, float w) { d = Identity(c) w = Neg(v) }>
    }""")
    process = fresh.start(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        session = tileweld.InferenceSession({endless.SerializeToString()!r})
        try:
            print(flush=True)
            session.run(None, {{"x": 3.0, "on": True}})
        except KeyboardInterrupt:
            assert session.run(None, {{"x": 3.0, "on": False}}) == [3]
    """)
    process.stdout.readline()
    time.sleep(0.2)
    assert process.poll() is None
    process.send_signal(signal.SIGINT)
    fresh.finish(process)


def test_the_onnx_backend():
    backend, model = tileweld.backend, onnx.load_from_string(MODEL)
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    same(list(backend.run_model(model, list(FEEDS.values()))), [Y, Z])
    assert_array_equal(backend.prepare(model, rtol=0, strict=True).run(FEEDS)["z"], Z)
    same(list(backend.run_node(tiny.node("Sub", ["a", "b"], ["c"]), [Y, FEEDS["x"]])), [Y - FEEDS["x"]])
    with pytest.raises(tileweld.TileweldError, match="3 are needed"):
        backend.run_model(model, Y)
