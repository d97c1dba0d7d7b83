"""Processes share a build's weights through the cache, and nothing that happens to the cache changes an answer."""

from __future__ import annotations

import fcntl
import gc
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import fresh
import handmade
import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node
from tiny_models import build, numbers

import tileweld
from tileweld.ir.graph import Constant
from tileweld.system import array_files
from tileweld.targets.cpu.isa import runnable

WEIGHTS = np.random.default_rng(0).bytes(9 << 20)
MATRIX, X = numbers(1024, 2048) + np.float32(2**-12), np.eye(1024, dtype=np.float32)[:3]


def mapped_kb(pid, field):
    """For each weights file that the process maps."""
    found = re.findall(rf"(/.*/weights\.bin)\n(?:.*\n)*?{field}: +(\d+) kB", Path(f"/proc/{pid}/smaps").read_text())
    return {Path(path): int(size) for path, size in found}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    source = build([node("MatMul", ["x", "w"], ["y"])], {"x": ["rows", 1024]}, {"y": ["rows", 2048]}, w=MATRIX)
    (folder / "model.onnx").write_bytes(source.SerializeToString())
    tileweld.compile(folder / "model.onnx").save(folder / "model.twm", isa=runnable()[0].name)
    return folder


@pytest.mark.parametrize("name", ["model.onnx", "model.twm"])
def test_two_processes_share_the_weights(files, name):
    script = f"""
import sys, numpy as np, tileweld
model = tileweld.compile({str(files / name)!r})
print(model.run({{"x": np.eye(1024, dtype=np.float32)[:3]}})[0][2, 7].item(), flush=True)
sys.stdin.read()
"""
    command, pipes = [sys.executable, "-c", script], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen(command, env=fresh.environment(), **pipes) as first,
        subprocess.Popen(command, env=fresh.environment(), **pipes) as second,
    ):
        assert [float(each.stdout.readline()) for each in (first, second)] == [MATRIX[2, 7]] * 2
        resident, shares = ([mapped_kb(each.pid, field) for each in (first, second)] for field in ("Rss", "Pss"))
    (path,) = resident[0]
    assert [each[path] for each in resident] == [path.stat().st_size // 1024] * 2
    assert all(each[path] <= resident[0][path] / 2 for each in shares)


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(bytes(len(WEIGHTS)))


FATES = {
    "overwritten": overwrite,
    "truncated": lambda path: os.truncate(path, 0),
    "overwritten by another process": lambda path: subprocess.run(["sh", "-c", 'echo > "$0"', path], check=True),
    "evicted": lambda path: shutil.rmtree(path.parent),
}


@pytest.mark.parametrize("fate", FATES)
def test_a_model_outlives_its_mapped_file(fate):
    model = handmade.weights_reader(WEIGHTS).model()
    path = model._dispatcher.first.library.with_name("weights.bin")
    assert path in mapped_kb("self", "Rss")
    FATES[fate](path)
    assert model.run({})[0].tobytes() == WEIGHTS
    assert handmade.weights_reader(WEIGHTS).model().run({})[0].tobytes() == WEIGHTS


def test_so_do_a_running_thread_and_a_forked_child():
    fresh.run("""
        import os, threading
        weights = bytes(range(253)) * 40_000
        model = handmade.weights_reader(weights).model()
        (ready, tell_ready), (done, tell_done) = os.pipe(), os.pipe()
        if not (child := os.fork()):
            os.close(tell_done), os.write(tell_ready, b"."), os.read(done, 1)
            os._exit(model.run({})[0].tobytes() != weights)
        os.read(ready, 1)
        path = model._dispatcher.first.library.with_name("weights.bin")
        cutter = threading.Thread(target=os.truncate, args=(path, 0))
        cutter.start()
        while cutter.is_alive():
            assert model.run({})[0].tobytes() == weights
        os.close(tell_done)
        assert os.waitpid(child, 0)[1] == 0 and model.run({})[0].tobytes() == weights
    """)


def test_a_file_that_gives_no_lease_is_copied():
    origin = handmade.weights_reader(WEIGHTS[::-1])
    path = origin.model()._dispatcher.first.library.with_name("weights.bin")
    with open(path, "r+b") as file:
        with open(path, "rb") as reader, pytest.raises(BlockingIOError):
            fcntl.fcntl(reader, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        model = origin.model()
        file.truncate(0)
    assert model._dispatcher.first.cached and model.run({})[0].tobytes() == origin.weights


def test_a_saved_model_makes_damaged_weights_again(files, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "/no/such/compiler")
    monkeypatch.setenv("TILEWELD_CACHE_DIR", str(tmp_path))
    for damage in overwrite, lambda path: os.truncate(path, 5 << 20), Path.unlink, lambda path: None:
        np.testing.assert_array_equal(tileweld.load(files / "model.twm").run({"x": X})[0], MATRIX[:3])
        damage(*tmp_path.glob("weights-*/weights.bin"))


@pytest.mark.parametrize("seed", range(4))
def test_arrays_of_any_size_lie_where_their_list_says(seed, tmp_path):
    rng = np.random.default_rng(seed)
    sizes = rng.permutation([0, 1, 64, 1000, (2 << 20) - 64, 2 << 20, (4 << 20) + 7])
    arrays = [np.frombuffer(rng.bytes(size), np.uint8) for size in sizes]
    array_files.write_arrays(tmp_path / "a", arrays)
    content, spans = (tmp_path / "a").read_bytes(), array_files.load_spans((tmp_path / "a.spans.json").read_bytes())
    assert content == b"".join(array.tobytes() + bytes(-array.size % 64) for array in arrays)
    assert [content[span.offset :][: span.size] for span in spans] == [array.tobytes() for array in arrays]


@pytest.mark.parametrize("precision", ["exact", "bf16", "int8"])
def test_a_compile_frees_the_weights_that_it_read_with_no_garbage_collection(precision):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[n, 64, 8, 8] x, bool c) => (float[n, 64, 8, 8] y) {
            a = Conv<pads=[1, 1, 1, 1]>(x, filters)  t = Transpose<perm=[0, 2, 3, 1]>(a)  m = MatMul(t, matrix)
            d = DequantizeLinear(codes, scale)  p = MatMul(m, d)
            y = If(c) <then_branch = t () => (u) { u = Neg(p) }, else_branch = e () => (v) { v = MatMul(p, matrix) }>
        }""")
    rng = np.random.default_rng(0)
    weights = {"filters": rng.random((64, 64, 3, 3), np.float32), "matrix": rng.random((64, 64), np.float32)}
    weights |= {"codes": rng.integers(-9, 9, (64, 64), np.int8), "scale": np.float32(0.5)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    model.graph.output[0].type.tensor_type.ClearField("shape")

    def constants():
        return {id(x) for x in gc.get_objects() if type(x) is Constant and x.value.size >= 64 * 64}

    gc.collect()
    gc.disable()
    try:
        before = constants()
        tileweld.compile(model, precision=precision)
        assert constants() <= before
    finally:
        gc.enable()
