"""`Model.save`, `tileweld.load` and `tileweld compile`: what survives the trip, and which code is chosen."""

from __future__ import annotations

import json
import os
import pickle
import platform
import shutil
import sys
from pathlib import Path

import fresh
import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx.helper import make_node as node
from programs import require
from tiny_models import (
    PAIR,
    WEIGHTS,
    answer,
    build,
    check,
    control,
    external,
    feeds,
    lookup,
    numbers,
    reshape_by_input,
    save,
)

import tileweld
from tileweld import TileweldError
from tileweld.ascend import Chip
from tileweld.cli.main import main
from tileweld.inspection import explain
from tileweld.store.saved import SavedSource
from tileweld.targets.cpu import isa as isas

HERE = isas.runnable()[0].name
BROADCASTING = PAIR | {"offset": ["others", 8]}
on_x86 = pytest.mark.skipif("avx2" not in [isa.name for isa in isas.runnable()], reason="it runs AVX2 code")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The control model, for this architecture's usual instruction sets."""
    path = tmp_path_factory.mktemp("saved") / "control.twm"
    tileweld.compile(control()).save(path)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Zoë's model (1).twm"


@pytest.fixture
def lose_compiler(monkeypatch, tmp_path):
    """From the call on there is no compiler, and the cache is empty."""

    def lose():
        monkeypatch.setenv("CC", "/no/such/compiler")
        monkeypatch.setenv("TILEWELD_CACHE_DIR", str(tmp_path / "empty cache"))

    return lose


def pretend_cpu(monkeypatch, features):
    monkeypatch.setattr(isas, "_cpu_features", lambda: frozenset(features))
    monkeypatch.setattr(isas, "runnable", isas.runnable.__wrapped__)


def builds_in(path):
    origin = SavedSource(path)
    return origin.builds_for(origin.options)


def test_a_new_process_needs_no_compiler_no_cache_and_no_onnx(saved, tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(tileweld.load(saved, threads=3)))
    code = f"""
        import pickle, sys
        sys.modules["ziglang"] = None
        models = tileweld.load({str(saved)!r}), pickle.load(open({str(tmp_path / "pickle")!r}, "rb"))
        assert not {{"onnx", "tileweld.schedule.pipeline"}} & set(sys.modules)
        assert models[1]._dispatcher.first.machine.threads == 3
        import tiny_models
        for model in models:
            for rows in 0, 1, 1000:
                tiny_models.check(model, tiny_models.feeds(rows))
    """
    fresh.run(code, PATH="", CC=None, TILEWELD_CACHE_DIR=tmp_path / "cache", PYTHONWARNINGS="error::RuntimeWarning")
    assert not (tmp_path / "cache").exists()


def test_minilm(tmp_path):
    from workloads import MODELS

    workload = MODELS["minilm"]
    source, given = workload.onnx_path("minilm"), workload.feeds(workload.sizes[0], 0)
    assert main(["compile", str(source), "--isa", HERE, "-o", str(tmp_path / "minilm.twm")]) == 0
    assert (tmp_path / "minilm.twm").stat().st_size < 1.03 * os.path.getsize(source)
    np.savez(tmp_path / "feeds.npz", **given)
    code = f"""
        import os, sys
        sys.modules["ziglang"] = None
        os.chdir({str(tmp_path)!r})
        np.save("got.npy", tileweld.load("minilm.twm").run(dict(np.load("feeds.npz")))[0])
    """
    fresh.run(code, PATH="", CC=None, TILEWELD_CACHE_DIR=tmp_path / "cache")
    (want,) = onnxruntime.InferenceSession(source).run(None, given)
    np.testing.assert_allclose(np.load(tmp_path / "got.npy"), want, atol=1e-4)


def test_a_loaded_model_describes_itself_as_the_compiled_one(saved, lose_compiler):
    compiled = tileweld.compile(control())
    lose_compiler()
    for model in tileweld.load(saved), tileweld.load(saved.read_bytes()), tileweld.compile(saved):
        assert (model.inputs, model.outputs, model.kernels) == (compiled.inputs, compiled.outputs, compiled.kernels)
        check(model, feeds())
    session = pickle.loads(pickle.dumps(tileweld.InferenceSession(saved)))
    assert [(x.name, x.shape) for x in session.get_inputs()] == list(PAIR.items())
    np.testing.assert_array_equal(session.run(None, feeds())[0], answer(feeds()))


def test_only_load_and_the_suffix_let_a_file_run_its_code(saved, tmp_path):
    disguised = shutil.copy(saved, tmp_path / "model.onnx")
    for source in disguised, saved.read_bytes():
        for opener in tileweld.compile, tileweld.InferenceSession:
            with pytest.raises(TileweldError, match=r"native code.*tileweld\.load"):
                opener(source)
    check(tileweld.load(disguised), feeds())


def test_each_model_runs_its_own_code_though_descriptors_are_reused(saved, path):
    tileweld.compile(build([node("Add", list(PAIR), ["result"])])).save(path, isa=HERE)
    given = feeds()
    for _ in range(3):
        for file, want in (saved, answer(given)), (path, given["pixels"] + given["offset"]):
            model = tileweld.load(file)
            check(model, given, want)
            assert "schedule" in explain(model._dispatcher, given)  # it leaves the library loaded for good
            del model


def test_models_give_their_descriptors_back(saved):
    tileweld.load(saved)
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        tileweld.load(saved)
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_system_with_no_memfd(saved, monkeypatch, lose_compiler):
    lose_compiler()
    monkeypatch.delattr(os, "memfd_create", raising=False)
    check(tileweld.load(saved), feeds())


@on_x86
def test_the_best_code_that_suits_is_chosen(saved, path, monkeypatch, lose_compiler):
    held = {each.platform.isa: each for each in builds_in(saved)}
    assert set(held) == {"avx512", "avx2"}
    assert "avx512f" in held["avx512"].platform.features and "avx512f" not in held["avx2"].platform.features
    tileweld.load(saved).save(path, isa=["portable", "avx2"])
    lose_compiler()
    assert tileweld.load(saved)._dispatcher.first.isa.name == HERE
    assert [tileweld.load(path, isa=isa)._dispatcher.first.isa.name for isa in (None, "portable")] == [
        "avx2",
        "portable",
    ]
    with pytest.raises(TileweldError, match=r"has code for avx512, avx2, and not for portable.*CC is set"):
        tileweld.load(saved, isa="portable")

    pretend_cpu(monkeypatch, {"avx2", "f16c", "bmi2"})
    model = tileweld.load(path)
    assert model._dispatcher.first.isa.name == "portable"
    check(model, feeds())
    with pytest.raises(TileweldError, match=r"avx2 code needs fma, which this CPU lacks.*CC is set"):
        tileweld.load(saved)
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(TileweldError, match="is for x86_64, and this CPU is riscv64"):
        tileweld.load(path)


@on_x86
def test_code_that_does_not_suit_is_rebuilt(saved, monkeypatch):
    pretend_cpu(monkeypatch, ())
    model = tileweld.load(saved)
    assert model._dispatcher.first.isa.name == "portable"
    check(model, feeds())


@on_x86
def test_a_quantised_model_has_code_with_and_without_vnni(path, monkeypatch, lose_compiler):
    weights = np.random.default_rng(0).integers(-128, 128, (32, 16), np.int8)
    graph = "g (uint8[n, 32] x) => (int32[n, 16] y) { y = MatMulInteger(x, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    tileweld.compile(model).save(path, isa="avx2")
    plain, rich = builds_in(path)
    assert set(rich.platform.features) - set(plain.platform.features) == {"avx_vnni"}
    lose_compiler()
    x = np.random.default_rng(1).integers(0, 256, (7, 32), np.uint8)
    check(tileweld.load(path), {"x": x}, x.astype(np.int32) @ weights)
    for each in plain, rich:
        monkeypatch.setattr(isas, "_cpu_features", lambda each=each: frozenset(each.platform.features))
        assert tileweld.load(path)._dispatcher.first.isa.extras == ("avx_vnni",) * (each is rich)


@on_x86
def test_bf16_has_code_with_and_without_dot_instructions(path):
    source = save(control(), path.with_suffix(".onnx"))
    assert main(["compile", str(source), "--precision", "bf16", "--isa", "avx512,avx2", "-o", str(path)]) == 0
    held = [(each.platform.isa, "avx512_bf16" in each.platform.features) for each in builds_in(path)]
    assert held == [("avx512", False), ("avx512", True), ("avx2", False)] * 2  # the first build, and the general one
    check(tileweld.load(path), feeds())


@on_x86
def test_what_the_compiler_takes_for_granted_is_recorded(path, monkeypatch):
    monkeypatch.setenv("CC", f"{require('gcc')} -mavx512f")
    source = save(build([node("Add", list(PAIR), ["result"])]), path.with_suffix(".onnx"))
    assert main(["compile", str(source), "--isa", "portable", "-o", str(path)]) == 0
    assert {"avx512f", "avx2", "sse4_2"} <= set(builds_in(path)[0].platform.features)


@on_x86
def test_code_for_another_architecture_takes_its_compiler(path, monkeypatch, capsys):
    source = save(build([node("Add", list(PAIR), ["result"])]), path.with_suffix(".onnx"))
    command = ["compile", str(source), "--isa", "neon", "-o", str(path)]
    assert main(command) == 1 and "set CC to a compiler for aarch64" in capsys.readouterr().err
    monkeypatch.setenv("CC", require("aarch64-linux-gnu-gcc"))
    assert main(command) == 0
    each = builds_in(path)[0]
    assert each.platform.architecture == "aarch64"
    for name in "model.so", "runtime.so":
        assert SavedSource(path).container.read(each.parts[name])[18] == 183  # ELF's number for AArch64
    libraries = Path(os.environ["TILEWELD_CACHE_DIR"]).glob("runtime-*/runtime.so")
    assert not any(library.read_bytes()[18] == 183 for library in libraries)


def test_keywords_are_kept_unless_they_are_given_again(path, lose_compiler):
    weights = np.full((8, 8), 1 + 2**-10, np.float32)
    given = {"pixels": np.ones((3, 8), np.float32), "offset": np.zeros((3, 8), np.float32)}
    tileweld.compile(control(weights=weights), precision="bf16", shapes={"rows": (1, 4)}).save(path, isa=HERE)
    check(tileweld.compile(path, precision="exact"), given, answer(given, weights))
    lose_compiler()
    for model in tileweld.load(path), tileweld.compile(path), tileweld.compile(path, precision="bf16"):
        check(model, given, np.full((3, 8), 8, np.float32))
        with pytest.raises(TileweldError, match=r"\b5\b"):
            model.run(feeds(5))
    with pytest.raises(TileweldError, match="saved with other keywords"):
        tileweld.compile(path, fuse=False)


def test_variants_that_have_run_are_saved_beside_the_general_build(path, tmp_path, lose_compiler):
    model = tileweld.compile(control(BROADCASTING))
    seen, unseen = ({"pixels": numbers(a, 8), "offset": numbers(b, 8, seed=1)} for a, b in [(5, 1), (1, 5)])
    model.run(seen)
    model.save(path, isa=HERE)
    lose_compiler()
    tileweld.load(path).save(tmp_path / "again.twm")
    for file in path, tmp_path / "again.twm":
        loaded = tileweld.load(file)
        for given in seen, unseen:
            check(loaded, given)
        assert list(map(str, loaded._dispatcher.made.values())) == ["a variant", "the general build"]


def test_a_shape_that_is_an_input_is_saved_for_every_value(path, lose_compiler):
    x = numbers(24)
    tileweld.compile(reshape_by_input()).save(path, isa=HERE)
    lose_compiler()
    loaded = tileweld.load(path)
    for shape in (3, 8), (8, 3), (-1, 12):
        check(loaded, {"x": x, "to": list(shape)}, -x.reshape(shape))


def test_axes_that_are_an_input_are_saved_for_each_value_that_has_run(path, lose_compiler):
    graph = "g (float[a,b] x, int64[1] axes) => (y) { y = ReduceMax(x, axes) }"
    model = tileweld.compile(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}'))
    with pytest.warns(UserWarning, match="'axes', so the file holds no code yet"):
        model.save(path, isa=HERE)
    model.run({"x": (x := numbers(3, 8)), "axes": [1]})
    model.save(path, isa=HERE)
    lose_compiler()
    check(tileweld.load(path), {"x": x, "axes": [1]}, x.max(1, keepdims=True))
    with pytest.raises(TileweldError, match=r"one more build.*values of 'axes'"):
        tileweld.load(path).run({"x": x, "axes": [0]})


def test_ops_on_the_fallback(path, lose_compiler):
    graph = 'g (string[n] s) => (string[n] t) <string[1] mark = {"!"}> { t = StringConcat(s, mark) }'
    with pytest.warns(UserWarning, match="StringConcat"):
        model = tileweld.compile(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}'))
    model.save(path, isa=HERE)
    lose_compiler()
    with pytest.warns(UserWarning, match="StringConcat"):
        assert tileweld.load(path).run({"s": ["é", "b"]})[0].tolist() == ["é!", "b!"]


def test_external_data_travels_in_the_file(path, tmp_path):
    source = save(external("model/poids é.bin"), tmp_path / "source/m.onnx")
    save((WEIGHTS + 3).tobytes(), tmp_path / "source/model/poids é.bin")
    tileweld.compile(source).save(path, isa=HERE)
    shutil.rmtree(tmp_path / "source")
    for model in tileweld.load(path), tileweld.compile(path, fuse=False):
        check(model, feeds(), answer(feeds(), WEIGHTS + 3))


def test_a_model_for_a_chip_and_a_graph_in_text(path, tmp_path, lose_compiler):
    chip, given = Chip.named("Ascend910B1", cores=3, ub_bytes=8192), feeds()
    source = save(build([node("Add", list(PAIR), ["result"])]), tmp_path / "add.onnx")
    assert main(["export", str(source), "--target", chip.name, "--dim", "rows=5", "-o", str(tmp_path / "out")]) == 0
    (text,) = (file for file in (tmp_path / "out").rglob("*.json") if "op_list" in json.loads(file.read_bytes()))
    lose_compiler()
    for each in source, text:
        compiled = tileweld.compile(each, target=chip, tiling_algorithm="AxesReorder")
        compiled.save(path)
        model = tileweld.load(path)
        assert (model._dispatcher.backend.chip, model._dispatcher.backend.settings) == (
            chip,
            compiled._dispatcher.backend.settings,
        )
        renamed = dict(zip((info.name for info in model.inputs), given.values(), strict=True))
        check(model, renamed, given["pixels"] + given["offset"])


def test_saving_again_needs_no_compiler_and_changes_nothing(saved, path, lose_compiler):
    lose_compiler()
    model = tileweld.load(shutil.copy(saved, path))
    model.save(path)
    assert path.read_bytes() == saved.read_bytes()
    with pytest.raises(TileweldError, match="needs a build for portable16, but CC is set"):
        model.save(path, isa="portable16")
    assert path.read_bytes() == saved.read_bytes()
    assert not list(path.parent.glob(".*"))


def test_saving_spares_the_source_and_needs_it_unchanged(path, tmp_path):
    source = save(lookup(), tmp_path / "model.onnx")  # which needs no variant, so no copy of its file is held
    model = tileweld.compile(source)
    with pytest.raises(TileweldError, match="the model's own file"):
        model.save(source)
    save(control(weights=-WEIGHTS), source)
    with pytest.raises(TileweldError, match="has changed"):
        model.save(path)
    source.unlink()
    with pytest.raises(TileweldError, match="has changed"):
        model.save(path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("where", "isa", "words"),
    [
        ("no/such/folder.twm", None, "cannot write"),
        (".", None, "cannot write"),
        ("a\0b", None, "cannot write"),
        (3, None, "takes a path"),
        ("m.twm", "sse", "no instruction set named 'sse'"),
        ("m.twm", [], "isa must be"),
        ("m.twm", [2], "isa must be"),
    ],
)
def test_bad_arguments_of_save(saved, tmp_path, monkeypatch, where, isa, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TileweldError, match=words):
        tileweld.load(saved).save(where, isa=isa)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("source", [None, 3, "", ".", "no/such.twm", "a\0b", b"", sys.executable])
def test_bad_sources_of_load(source):
    with pytest.raises(TileweldError):
        tileweld.load(source)


def test_the_commands_take_a_saved_model(tmp_path, monkeypatch, capsys, lose_compiler):
    monkeypatch.chdir(tmp_path)
    save(control(BROADCASTING), Path("model.onnx"))
    given = {"pixels": numbers(5, 8), "offset": numbers(1, 8, seed=1)}
    for name, array in given.items():
        np.save(name, array)
    inputs = "--input pixels=pixels.npy offset=offset.npy"

    def succeed(line):
        assert main(line.split()) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    assert f"{HERE}: 3 builds" in succeed(f"compile model.onnx --isa {HERE} {inputs} -o model.twm")
    assert f"{HERE}: 3 builds" in succeed("compile model.twm -o model.twm")
    assert "agrees" in succeed(f"check model.twm {inputs}")
    assert "model.h" in succeed("export model.twm --target c -o out")
    lose_compiler()
    succeed(f"run model.twm {inputs} -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["result"], answer(given))
    assert "MatMul" in succeed(f"explain model.twm {inputs}")
    report = json.loads(succeed(f"bench model.twm {inputs} --seconds 0 --against onnxruntime --json"))
    assert report["against"]["onnxruntime"]["median_seconds"] > 0
