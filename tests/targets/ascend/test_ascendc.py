"""Exported Ascend C and its host tiling function, built with g++ against the emulation header and run by the plan."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import subgraphs
from exported import Exported, Refused, export
from huggingface_hub import hf_hub_download
from sketch import Sketch

from tileweld.ir import ops
from tileweld.ir.build.builder import Builder
from tileweld.ir.build.control import Iteration, branch, loop
from tileweld.ir.dtypes import DType
from tileweld.targets.ascend.backend import compile_for_chip
from tileweld.targets.ascend.chips import CHIPS
from tileweld.targets.ascend.export.example import Example
from tileweld.targets.ascend.export.writing import export_program


def oracle(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(source, options)


def assert_agrees(got, want, max_error):
    """By the relative L2 error of each output."""
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in want]
    for a, b in zip(got, want, strict=True):
        assert np.linalg.norm(a.astype(np.float64) - b) <= max_error * np.linalg.norm(b.astype(np.float64))


def assert_tiled_as_planned(exported):
    """The last run was at the example's sizes, where the host function and the Python solver have to agree."""
    for launch in exported.launches:
        example = launch.step["example"]
        found = launch.tiling_key, launch.block_dim, launch.workspace_bytes
        assert found == (example["tiling_key"], example["block_dim"], example["workspace_bytes"])


def test_the_fusion_suite(subgraph, tmp_path, request):
    model, workload = subgraph
    small = workload.sizes[0]["n"]
    labels = {size.dim_param for x in model.graph.input for size in x.type.tensor_type.shape.dim if size.dim_param}
    exported = export(model, tmp_path / "out", "--dim", *(f"{label}={small}" for label in labels))
    session = oracle(model.SerializeToString())

    def run(n, **chip):
        feeds = workload.feeds({"n": n}, 0)
        assert_agrees(exported.run(feeds, **chip), session.run(None, feeds), workload.max_error)
        (launch,) = exported.launches
        return launch

    run(small)
    assert_tiled_as_planned(exported)
    launch = run(3 * small + 1)
    assert launch.block_dim > 1
    if request.node.callspec.id in ("standardise_columns", "distill_loss"):  # few long reductions: split over cores
        assert launch.schedule["workspace"]
    assert run(3 * small + 1, cores=2).block_dim <= 2  # many tiles on each core


def test_minilm(workloads, tmp_path):
    workload = workloads["minilm"]
    path = hf_hub_download(*workload.published)
    exported, session = export(path, tmp_path / "out", "--dim", "batch_size=2", "sequence_length=11"), oracle(path)
    for size in {"batch": 1, "seq": 17}, {"batch": 2, "seq": 11}:
        feeds = workload.feeds(size, 0)
        assert_agrees(exported.run(feeds), session.run(None, feeds), workload.max_error)
    assert_tiled_as_planned(exported)
    assert len(exported.plan["kernels"]) <= len(exported.launches) / 4  # the six layers share theirs
    feeds["input_ids"][1, 3] = 40000
    with pytest.raises(Refused, match=r"Gather.*40000.*30522"):
        exported.run(feeds)


@pytest.mark.parametrize("name", ["stencil", "any_and_all", "half_norm"])
def test_padding_masks_and_half_types(name, tmp_path):
    sketch = Sketch()
    outputs = getattr(subgraphs, name)(sketch)
    exported = export(sketch.model(outputs), tmp_path / "out")
    for n, m in (3, 70), (301, 9), (0, 4):
        sketch.compare(exported, outputs, {"n": n, "m": m})


def test_independent_phases_run_on_cores_of_their_own(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[n, 64] a, float[m, 64] b) => (float[k, 64] y) {
            e = Exp(a)
            f = Abs(b)
            y = Concat<axis = 0>(e, f)
        }""")
    exported = export(model, tmp_path / "out", "--dim", "n=33", "m=70")
    first, second = exported.plan["steps"][0]["example"]["phases"]
    assert (second["wave"], second["first_core"]) == (first["wave"], first["cores"])
    a, b = (np.random.default_rng(n).standard_normal((n, 64), np.float32) for n in (33, 70))
    for cores in 1, 48:
        np.testing.assert_allclose(exported.run({"a": a, "b": b}, cores=cores)[0], np.r_[np.exp(a), abs(b)], rtol=1e-6)
    assert_tiled_as_planned(exported)


def exported_graph(graph, folder, **shapes):
    folder.mkdir()
    program = compile_for_chip(graph, CHIPS["Ascend910B1"])
    export_program(program, Example(program.plan.graph, shapes), {}, folder)
    return Exported(folder)


def test_a_plan_holds_branches(tmp_path):
    b = Builder()
    x, flag = b.input("x", DType.F32, (b.symbol("n"), 5)), b.input("flag", DType.BOOL, ())
    (y,) = branch(b, flag, lambda c: [c.concat([c.capture(x)] * 2, 0)], lambda c: [c.apply(ops.ABS, c.capture(x))])
    exported = exported_graph(b.finish([("y", b.apply(ops.ADD, y, 1.0))]), tmp_path / "out", x=(3, 5), flag=())
    x = np.arange(-7, 8, dtype=np.float32).reshape(3, 5)
    for taken, want in (True, np.r_[x, x]), (False, abs(x)):
        np.testing.assert_array_equal(exported.run({"x": x, "flag": taken})[0], want + 1)


def test_a_plan_holds_loops_and_updates(tmp_path):
    b = Builder()
    x = b.input("x", DType.F32, (b.symbol("n"),))
    (y,) = loop(b, x.shape[0], None, [x], lambda c, _, carried: Iteration(None, [c.apply(ops.MUL, carried[0], 2.0)]))
    b.update(x, y)
    exported = exported_graph(b.finish([]), tmp_path / "out", x=(3,))
    x = np.arange(5, dtype=np.float32)
    assert exported.run({"x": x}) == []
    np.testing.assert_array_equal(x, np.arange(5) * 2**5)


def test_unsigned_casts_and_iotas_keep_to_the_scalar_pipes_rules(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (uint64[n, n] x, float[n, n] f) => (float[n, n] y, uint64[n, n] z) {
            wide = Cast<to = 1>(x)
            y = Trilu<upper = 0>(wide)
            z = Cast<to = 13>(f)
        }""")
    exported = export(model, tmp_path / "out")
    x = np.array([[2**64 - 1, 5], [2**63 + 2**39 + 1, 2**63 - 1]], np.uint64)
    f = np.array([[2.0**63, 1.8e19], [3.9, 9e18]], np.float32)
    for got, want in zip(exported.run({"x": x, "f": f}), (np.tril(x.astype("f")), f.astype(np.uint64)), strict=True):
        np.testing.assert_array_equal(got, want)
    header = exported.folder / next(iter(exported.plan["kernels"].values()))["tiling_data"]
    device = subprocess.run(["g++", "-E", "-xc++", "-D__CCE_AICORE__=220", header], capture_output=True, check=True)
    assert b"tiling_key" in device.stdout and b"get_tiling_key" not in device.stdout
