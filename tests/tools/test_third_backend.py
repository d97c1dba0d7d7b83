"""A machine that implements only the protocols gets every command."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node as node
from tiny_models import build, save

from tileweld import dispatch
from tileweld.cli import bench, export
from tileweld.cli.main import main
from tileweld.ir.program import Kernel
from tileweld.ir.signature import inputs_of, outputs_of
from tileweld.ir.target import Target
from tileweld.ir.trace import Trace
from tileweld.schedule.pipeline import plan_graph
from tileweld.targets.report import KernelReport, NamedPlan, Report, Schedule, Slice, Spent, Tile, Tiling

KERNEL = Kernel("bead0", ("Neg 'flip'",), "slide the beads")


class Abacus:
    """Both a backend and its only executable, which negates."""

    name, is_simulated, target = "abacus", False, Target("abacus", 8, 1 << 16)
    kernels, ports, foreign, guesses, checks_feeds = (KERNEL,), None, (), False, False
    sign = -1

    def __init__(self, options):
        self.options = options

    def build(self, request):
        graph = request.source.graph(self.options, request.variant, request.trace)
        self.inputs, self.outputs = inputs_of(graph), outputs_of(graph)
        return self

    def export(self, job):
        Path(job.folder).write_text(KERNEL.source)
        return ["exported 1 bead"]

    def call(self, feeds):
        return [self.sign * feeds["x"]]

    def describe(self, query):
        kernel = KernelReport(KERNEL, "4 clicks", schedules=[Schedule("rods", True)], spent=Spent(2e-6, 1e-6, 0, 8, 1))
        kernel.tilings, kernel.listings = (
            [Tiling("Phase 0", (Tile(2, 4, ""),), (), "2 rods")],
            [("Rods", KERNEL.source)],
        )
        slices = [Slice("rod 0", KERNEL.name, 0, 1)]
        return Report([kernel], "13 rods", ["1 bead"], "4 clicks", {}, {"rods": 13}, roof=(1e9, 1e9), slices=slices)

    def replan(self, graph, options):
        return NamedPlan(plan_graph(graph, self.target, fuse=options.fuse, trace=Trace()), [KERNEL.name], self.name)

    def observe(self, plan, run, observer):
        outputs = run()
        observer(0, {}, plan.steps[0].writes, lambda buffer, count: np.ravel(outputs[0]))
        return outputs


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(build([node("Neg", ["x"], ["y"], "flip")], {"x": [4]}, {"y": [4]}), tmp_path / "model.onnx")
    for module in dispatch, bench, export:
        monkeypatch.setattr(module, "backend_for", Abacus)

    def run(line, status=0):
        assert main(["--traceback", *line.split(), "model.onnx", "--target", "abacus"]) == status
        return capsys.readouterr().out

    return run


def test_explain_and_the_page(command):
    kernel = "bead0: 4 clicks\n  ops: Neg 'flip'\n  schedule rods\n    phase 0: tile 2 of 4; 2 rods\n"
    assert kernel in command("explain")
    command("explain --html page.html")
    assert all(words in Path("page.html").read_text() for words in ("slide the beads", "Schedule rods", "13 rods"))


def test_bench_and_export(command):
    result = json.loads(command("bench --seconds 0 --profile --json --trace trace.json"))
    assert (result["rods"], result["profile"]["kernels"][0]["seconds"]) == (13, 2e-6) and result["runs"] >= 3
    assert "rod 0" in Path("trace.json").read_text()
    assert command("export -o beads") == "exported 1 bead\n"


def test_check(command, monkeypatch):
    assert "agrees" in command("check")
    monkeypatch.setattr(Abacus, "sign", 1)
    assert "diverges: bead0" in command("check --no-repro", 3)
