"""What `bench` reports with --against, --json and --trace. How long anything takes is for the benchmarks."""

from __future__ import annotations

import importlib.util
import json
import math
import subprocess
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

import fresh
import numpy as np
import pytest
from onnx.helper import make_node as node
from test_profile import growing_loop
from tiny_models import WEIGHTS, build, control, feeds, reshape_by_input, save

import tileweld
from tileweld.cli.main import main
from tileweld.targets.cpu.runtime import timing
from tileweld.tools.measure import timeline
from tileweld.tools.measure.race import difference, race
from tileweld.tools.measure.remote import Failure, Remote

CHIP = "Ascend910B1"
MANUAL = Path(__file__).parents[2] / "docs" / "bench.md"
# Stands in for ONNX Runtime, and answers for the control model.
PEER = """
import os, sys, threading, time, types, numpy as np
__version__ = "9.9"
SessionOptions = types.SimpleNamespace
print("chatter", flush=True)
calls = 0
class InferenceSession:
    def __init__(self, path, options, providers):
        {load}
    def run(self, names, feeds):
        global calls
        calls += 1
        answer = (feeds["pixels"] - feeds["offset"]) @ np.array({weights}, np.float32)
        {run}
        return [answer]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(control(), tmp_path / "model.onnx")
    return tmp_path


@pytest.fixture
def bench(capfd):
    """Gives the JSON, which has to be all of standard output, and the text."""

    def run(line):
        status = main(f"bench {line} --seconds 0 --json".split())
        output, text = capfd.readouterr()
        assert status == 0, text
        return json.loads(output, parse_constant=pytest.fail), text

    return run


@pytest.fixture
def install(folder, monkeypatch):
    """Puts a module before the installed one of its name, for the peers' processes."""
    (folder / "site").mkdir()
    monkeypatch.syspath_prepend(folder / "site")
    return lambda name, code: (folder / "site" / f"{name}.py").write_text(textwrap.dedent(code))


def peer(load="pass", run="pass"):
    return PEER.format(load=load, run=run, weights=WEIGHTS.tolist())


def keys_of(value):
    if isinstance(value, list):
        return set().union(*map(keys_of, value))
    if not isinstance(value, dict):
        return set()
    return set(value).union(*(keys_of(v) for key, v in value.items() if key not in ("inputs", "pipe_cycles")))


def check_documented(report):
    assert not {key for key in keys_of(report) if f"`{key}`" not in MANUAL.read_text()}


def test_json_holds_the_times_the_peers_and_the_profile(bench):
    report, text = bench("model.onnx --dim rows=5 --threads 1 --profile --against onnxruntime,onnxruntime")
    times = {"version", "start_seconds", "median_seconds", "fastest_seconds", "p90_seconds", "runs"}
    assert report.keys() == times | {"target", "precision", "inputs", "isa", "threads", "cached", "against", "profile"}
    assert (report["version"], report["target"], report["threads"]) == (tileweld.__version__, "cpu", 1)
    assert report["inputs"] == {"pixels": [5, 8], "offset": [5, 8]}
    (other,) = report["against"].values()
    assert other.keys() == times | {"speedup", "difference"}
    for engine in report, other:
        assert 0 < engine["fastest_seconds"] <= engine["median_seconds"] <= engine["p90_seconds"]
        assert engine["start_seconds"] > 0 and engine["runs"] == 15
    assert other["speedup"] == other["median_seconds"] / report["median_seconds"]
    assert other["difference"] < 1e-6
    assert f"onnxruntime {other['version']}: tileweld is {other['speedup']:.2f}x as fast" in text
    assert sum(kernel["flops"] for kernel in report["profile"]["kernels"]) == 2 * 5 * 8 * 8
    check_documented(report)


@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
def test_a_peer_gets_the_same_values_and_its_outputs_are_matched_in_order(bench, folder, name):
    if not importlib.util.find_spec(name):
        pytest.skip(f"{name} is not installed")
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("Neg", ["x"], ["z"])]
    save(build(nodes, {"x": ["n", 8]}, {"z": ["n", 8], "a": ["n", 8]}, w=WEIGHTS), folder / "two.onnx")
    values = feeds()["pixels"] * 257  # exact in float32, and not in bfloat16
    np.save("x", np.asfortranarray(values).astype(">f4"))
    report, text = bench(f"two.onnx --input x.npy --against {name}")
    assert report["against"][name]["difference"] == 0
    assert "the outputs are equal" in text


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("raise ModuleNotFoundError(name='openvino')", "not installed (pip install openvino)"),
        ("import no_such_dependency", "cannot be imported: No module named 'no_such_dependency'"),
        ("def Core(): raise RuntimeError('no\\nsuch \\x1b op')", "refuses the model: no such \x1b op"),
        ("import os; print('dying', flush=True); os.kill(os.getpid(), 9)", "its process crashed (Killed): dying"),
    ],
)
def test_a_peer_that_fails_gets_a_line_and_the_other_keeps_its_result(bench, install, code, words):
    install("openvino", code)
    install("onnxruntime", peer(run="answer *= 1.25"))
    report, text = bench("model.onnx --against openvino --against onnxruntime")
    assert report["against"]["openvino"] == {"error": words}
    assert f"openvino: {words}".replace("\x1b", "\\x1b") in text.splitlines()
    assert report["against"]["onnxruntime"]["difference"] == pytest.approx(0.25, 1e-4)
    assert "chatter" not in text
    check_documented(report)


@pytest.mark.parametrize(
    ("run", "words"),
    [("1 / 0", "cannot run the model: division by zero"), ("calls > 5 and os._exit(3)", "ended with status 3")],
)
def test_a_peer_may_fail_in_any_run(bench, install, run, words):
    install("onnxruntime", peer(run=run))
    report, _ = bench("model.onnx --against onnxruntime")
    assert words in report["against"]["onnxruntime"]["error"]
    assert report["runs"] >= 3


def test_a_nan_from_a_peer_leaves_the_json_valid(bench, install):
    install("onnxruntime", peer(run="answer[0, 0] = np.nan"))
    report, text = bench("model.onnx --against onnxruntime")
    assert report["against"]["onnxruntime"]["difference"] is None
    assert "NaNs" in text


def test_a_peer_gets_the_threads_and_no_telemetry(bench, install, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    install(
        "onnxruntime", peer(load="raise Exception(options.intra_op_num_threads, os.getenv('ORT_DISABLE_TELEMETRY'))")
    )
    install("openvino_telemetry", "raise SystemExit('it reports')")
    install(
        "openvino",
        """
        try:
            import openvino_telemetry
        except ImportError:
            pass
        class Core:
            def compile_model(self, path, device, config):
                raise Exception(device, config["INFERENCE_NUM_THREADS"], config["INFERENCE_PRECISION_HINT"])
        """,
    )
    report, _ = bench("model.onnx --threads 1 --against onnxruntime,openvino")
    errors = [other["error"].removeprefix("refuses the model: ") for other in report["against"].values()]
    assert errors == ["(1, '1')", "('CPU', 1, 'f32')"]


def test_engines_take_turns(install, folder):
    install("onnxruntime", peer(run="open('turns', 'a').write('p')"))

    def run(given):
        with open("turns", "a") as file:
            file.write("t")
        return [given["pixels"]]

    race(run, "model.onnx", feeds(), 1, ["onnxruntime"], 0)
    assert (folder / "turns").read_text() == "pt" + "tttppp" * 5


def test_a_peer_that_hangs_is_ended():
    with Remote("threading:Event") as remote:
        with pytest.raises(Failure, match="no answer"):
            remote.ask("wait", patience=0)
        assert remote._process.poll() is not None


@pytest.mark.parametrize(
    ("got", "want", "expected"),
    [
        ([np.array([3.0, 5.0])], [np.array([3.0, 4.0])], 0.2),
        (np.array([3e300, 5e300]), np.array([3e300, 4e300]), 0.2),
        (np.array([3e-300, 5e-300]), np.array([3e-300, 4e-300]), 0.2),
        (np.array([3 + 5j]), np.array([3 + 4j]), 0.2),
        (np.array([2**60 + 1]), np.array([2**60]), 2.0**-60),
        (np.array([0], np.uint8), np.array([200], np.uint8), 1),
        (np.array([np.nan, np.inf, 1]), np.array([np.nan, np.inf, 1]), 0),
        (np.ones(2), np.zeros(2), 1),
        (np.zeros((0, 3)), np.zeros((0, 3)), 0),
        ([[{"a": 2.0}], None, np.array(["x"])], [[{"a": 1.0}], None, np.array(["x"], object)], 1),
        (np.array([np.inf]), np.array([-np.inf]), math.inf),
        (np.array([1.0]), np.array([np.nan]), math.inf),
        (np.ones(1), np.ones(2), math.inf),
        (np.ones(1, np.float32), np.ones(1), math.inf),
        (np.array(["x"]), np.array(["y"]), math.inf),
        ([np.ones(1)], [np.ones(1)] * 2, math.inf),
    ],
)
def test_difference(got, want, expected):
    assert difference(got, want) == pytest.approx(expected, rel=1e-9, abs=0)


def tracks_of(path):
    """Each track's slices, which have been seen to nest."""
    events = json.loads(Path(path).read_text(), parse_constant=pytest.fail)["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    tracks, open_ends = defaultdict(list), defaultdict(list)
    for event in (event for event in events if event["ph"] != "M"):
        assert event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0
        name = names[event["tid"]]
        assert not tracks[name] or tracks[name][-1]["ts"] <= event["ts"]
        ends = open_ends[name] = [end for end in open_ends[name] if end > event["ts"]]
        ends.append(event["ts"] + event["dur"])
        assert ends == sorted(ends, reverse=True)
        assert len(ends) <= (2 if name == "compile" else 1) or not event["dur"]
        tracks[name].append(event)
    return tracks


def within(inner, outer):
    return outer["ts"] <= inner["ts"] and inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]


def test_a_trace_has_the_stages_or_says_that_there_were_none(bench, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWELD_CACHE_DIR", str(tmp_path))  # other weights alone would reuse every kernel
    save(control(weights=WEIGHTS + 1), folder / "new.onnx")
    report, text = bench("new.onnx --trace cold.json")
    tracks = tracks_of("cold.json")
    whole, *stages = tracks["compile"]
    assert whole["name"] == "compile" and all(within(stage, whole) for stage in stages)
    assert {"read", "simplify", "fuse", "schedule", "compile C", "link"} <= {stage["name"] for stage in stages}
    jobs = {job["name"] for name, track in tracks.items() if name.startswith("C compiler") for job in track}
    assert "link model.so" in jobs and any(job.startswith("compile kernels0") for job in jobs)
    assert not report["cached"] and "trace: cold.json\n" in text

    report, text = bench("new.onnx --trace warm.json")
    (load,) = tracks_of("warm.json")["compile"]
    assert load["name"].startswith("load") and any(key.startswith("fuse") for key in load["args"])
    assert report["cached"] and "nothing was compiled" in text


def test_a_trace_has_each_threads_share_of_each_kernel(bench):
    report, _ = bench("model.onnx --dim rows=100000 --threads 2 --trace trace.json")
    tracks = tracks_of("trace.json")
    work = [piece for name, track in tracks.items() if name.startswith("thread") for piece in track]
    assert len(tracks["runs"]) == len(tracks["kernels"]) == 5
    tiles = {sum(piece["args"].get("tiles", 0) for piece in work if within(piece, k)) for k in tracks["kernels"]}
    assert len(tiles) == 1 and (report["threads"] == 1 or min(tiles) > 1)
    for piece in work:
        assert piece["args"]["ops"] == "Sub 'centred', MatMul 'result'"
        assert any(within(piece, kernel) and piece["name"] == kernel["name"] for kernel in tracks["kernels"])


def test_overlapping_compiles_get_lanes_of_their_own():
    spans = [timeline.Span(name, start, end, 0) for name, start, end in [("a", 0, 4), ("b", 1, 2), ("c", 3, 5)]]
    assert [each.track[-1] for each in timeline.compile_slices(spans, {})] == ["0", "1", "1"]


def test_a_trace_follows_a_loop_and_warns_when_it_is_full(bench, folder, monkeypatch):
    save(growing_loop(), folder / "loop.onnx")
    np.save("turns", np.array(6))
    line = "loop.onnx --input turns=turns.npy --threads 1 --trace trace.json"
    bench(line)
    assert sum("matmul" in kernel["name"] for kernel in tracks_of("trace.json")["kernels"]) == 5 * 6
    monkeypatch.setattr(timing, "_MOST_SPANS", 4)
    assert "warning: the trace has room for" in bench(line)[1]
    assert len(tracks_of("trace.json")["kernels"]) == 4


def test_a_build_that_waits_for_values_counts_as_the_start(bench, folder):
    save(reshape_by_input(), folder / "reshape.onnx")
    np.save("to", np.array([2, 8]))
    report, _ = bench("reshape.onnx --input to=to.npy --trace trace.json")
    builds = [each for each in tracks_of("trace.json")["compile"] if each["name"] == "compile" or "," in each["name"]]
    assert len(builds) == 2
    assert sum(each["dur"] for each in builds) == pytest.approx(report["start_seconds"] * 1e6, abs=1)


def test_a_chip_gets_its_cycles_and_no_times(bench, folder):
    report, text = bench(f"model.onnx --target {CHIP} --cores 2 --profile --trace trace.json")
    kernels = report["profile"]["kernels"]
    assert report["target"].startswith(CHIP) and "median_seconds" not in report
    assert report["cycles"] == sum(kernel["cycles"] for kernel in kernels) > 0
    assert all(kernel["cores"] <= 2 for kernel in kernels) and any("Sub 'centred'" in k["ops"] for k in kernels)
    assert any("MatMul" in op for k in kernels for op in k["ops"]) and all(note in text for note in report["notes"])
    assert f"run: {report['cycles']:,} cycles" in text
    assert "device code" in {stage["name"] for stage in tracks_of("trace.json")["compile"]}
    check_documented(report)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--trace no/folder/trace.json", "cannot write no/folder/trace.json"),
        ("--trace ./model.onnx", "would overwrite the model"),
        ("--trace kept.json --dim row=3", "no dimension named 'row'"),
        (f"--target {CHIP} --against openvino", "only simulated"),
    ],
)
def test_a_mistake_prints_no_json_and_changes_no_file(capfd, folder, line, words):
    save(b"precious", folder / "kept.json")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(f"bench model.onnx --json {line}".split()) == 1
    output, errors = capfd.readouterr()
    assert not output and words in errors
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_an_unknown_peer_is_bad_usage(capfd):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", "model.onnx", "--against", "onnxruntime,tvm"])
    assert "not 'tvm'" in capfd.readouterr().err


def test_the_trace_and_the_json_cannot_share_a_file():
    command = [sys.executable, "-m", "tileweld", "bench", "model.onnx", "--json", "--trace", "both.json"]
    with open("both.json", "w") as file:
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True, env=fresh.environment())
    assert done.returncode == 1 and "would overwrite the output of --json" in done.stderr
