"""What a profile counts. How long anything takes is for the benchmarks."""

from __future__ import annotations

import dataclasses

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from sketch import F32, Sketch

import tileweld
from tileweld.cli.figures import profile_table
from tileweld.inspection import describe
from tileweld.ir.program import Kernel
from tileweld.model import dispatcher_of
from tileweld.store.cache import Cache
from tileweld.targets.cpu.runtime import limits
from tileweld.targets.cpu.runtime.limits import Limits, measure
from tileweld.targets.cpu.runtime.timing import recording
from tileweld.targets.report import KernelReport, Spent


@pytest.fixture(autouse=True)
def known_limits(monkeypatch):
    monkeypatch.setattr(limits, "measure", lambda *_: Limits(flops=100, read=20, write=10, copy=16))


def test_a_profile_counts_every_kernel_and_the_flops_of_the_matmuls() -> None:
    g = Sketch()
    y = g.input(("n", 48))
    for seed in range(3):
        y = g.op("MatMul", [y, g.constant(np.random.default_rng(seed).random((48, 48)), F32)], None)
    model, feeds = tileweld.compile(g.model([g.op("Neg", [y], None)]), fuse=False), g.feeds({"n": 37})
    build = dispatcher_of(model).first
    assert all(0 < rate < np.inf for rate in dataclasses.astuple(measure(build.isa, build.machine, Cache(), 0)))

    report = describe(dispatcher_of(model), feeds, 0)
    spent = [each.spent for each in report.kernels]
    _, *rows, _ = profile_table(report.kernels, report.roof)
    assert len(rows) < sum(int(row.split()[1]) for row in rows) == len(model.kernels)
    assert sum(each.work for each in spent) == 3 * 2 * 37 * 48 * 48
    assert all(each.traffic > 0 for each in spent)
    # A floor is the longer of arithmetic and traffic, and each of the two sets some.
    assert [each.floor for each in spent] == [each.work / 100 or each.traffic / 20 for each in spent]
    assert {bool(each.work) for each in spent} == {False, True}

    with recording(build) as records:
        model.run(feeds)
    counted = records.tallies.tolist()
    model.run(feeds)
    assert records.tallies.any() and records.tallies.tolist() == counted


def growing_loop():
    """If `go`, each of `turns` iterations multiplies its rows by a matrix, and then doubles their number."""

    def graph(nodes, inputs, outputs):
        infos = [[helper.make_tensor_value_info(*port) for port in side] for side in (inputs, outputs)]
        return helper.make_graph(nodes, "graph", *infos)

    def rows(name):
        return name, TensorProto.FLOAT, [None, 16]

    node, on, turns = helper.make_node, ("on", TensorProto.BOOL, []), ("turns", TensorProto.INT64, [])
    steps = [node("MatMul", ["old", "w"], ["new"]), node("Concat", ["new", "old"], ["both"], axis=0)]
    body = graph(steps, [("turn", TensorProto.INT64, []), on, rows("old")], [on, rows("both")])
    then = graph([node("Loop", ["turns", "", "x"], ["grown"], body=body)], [], [rows("grown")])
    otherwise = graph([node("Neg", ["x"], ["negated"])], [], [rows("negated")])
    branch = node("If", ["go"], ["y"], then_branch=then, else_branch=otherwise)
    root = graph([branch], [rows("x"), turns, ("go", TensorProto.BOOL, [])], [rows("y")])
    root.initializer.append(numpy_helper.from_array(np.random.default_rng(0).random((16, 16), np.float32), "w"))
    return helper.make_model(root, opset_imports=[helper.make_opsetid("", 21)])


@pytest.mark.parametrize("go", [False, True])
def test_costs_follow_branches_and_add_up_over_iterations_of_different_sizes(go) -> None:
    model = tileweld.compile(growing_loop())
    feeds = {"x": np.ones((5, 16), np.float32), "turns": np.array(3), "go": np.array(go)}
    costs = [(each.kernel, each.spent) for each in describe(dispatcher_of(model), feeds, 0).kernels]
    (product,) = (cost for kernel, cost in costs if "matmul" in kernel.name)
    (negation,) = (cost for kernel, cost in costs if any(op.startswith("Neg") for op in kernel.ops))
    assert (product.launches, product.work) == ((3, 2 * (5 + 10 + 20) * 16 * 16) if go else (0, 0))
    assert (negation.launches, negation.traffic >= 2 * feeds["x"].nbytes) == ((0, False) if go else (1, True))
    assert (negation if go else product) == Spent(0, None, 0, 0, 0)


def test_the_table_sets_rates_beside_the_limits() -> None:
    ops, half = ("MatMul 'a'", "Add 'b'", "Add 'c'"), Spent(1.5e-3, None, 75e6, 15e6, 1)
    rows = [
        ("k1", (), "copy", Spent(1e-3, None, 0, 2e6, 1)),
        ("k0", ops, "product", half),
        ("k2", ops, "product", half),
    ]
    kernels = [KernelReport(Kernel(*kernel), "", spent=spent) for *kernel, spent in rows]
    assert [" ".join(line.split()) for line in profile_table(kernels, (100e9, 20e9))][1:] == [
        "k0 2 3 ms 75.0% 50.0 50% 10.0 50% MatMul, Add x2",
        "k1 1 1 ms 25.0% - - 2.0 10%",
        "in all 3 4 ms 100.0% 37.5 38% 8.0 40%",
    ]
