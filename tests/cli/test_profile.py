"""What a profile counts. How long anything takes is for the benchmarks."""

from __future__ import annotations

import dataclasses

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from sketch import F32, Sketch

import tileweld
from tileweld.cli.profile import Row, rows_of, table
from tileweld.targets.cpu.runtime.limits import Limits, measure
from tileweld.tools.measure.kernels import Cost, measure_kernels
from tileweld.tools.measure.observer import recording


def test_a_profile_counts_every_kernel_and_the_flops_of_the_matmuls() -> None:
    g = Sketch()
    y = g.input(("n", 48))
    for seed in range(3):
        y = g.op("MatMul", [y, g.constant(np.random.default_rng(seed).random((48, 48)), F32)], None)
    model, feeds = tileweld.compile(g.model([g.op("Neg", [y], None)]), fuse=False), g.feeds({"n": 37})
    build = model._run_with_build(feeds)[1]
    limits = measure(build.isa, build.machine, 0)
    assert all(0 < rate < np.inf for rate in dataclasses.astuple(limits))

    rows = rows_of(build.kernels, measure_kernels(model, build, feeds, 0))
    assert len(rows) < sum(row.count for row in rows) == len(model.kernels)
    assert sum(row.flops for row in rows) == 3 * 2 * 37 * 48 * 48
    assert all(row.bytes > 0 for row in rows)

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
    build = model._run_with_build(feeds)[1]
    costs = list(zip(build.kernels, measure_kernels(model, build, feeds, 0), strict=True))
    (product,) = (cost for kernel, cost in costs if "matmul" in kernel.name)
    (negation,) = (cost for kernel, cost in costs if any(op.startswith("Neg") for op in kernel.ops))
    assert (product.launches, product.flops) == ((3, 2 * (5 + 10 + 20) * 16 * 16) if go else (0, 0))
    assert (negation.launches, negation.bytes >= 2 * feeds["x"].nbytes) == ((0, False) if go else (1, True))
    assert (negation if go else product) == Cost(0, 0, 0, 0)


def test_a_floor_is_the_longer_of_arithmetic_and_traffic() -> None:
    limits = Limits(flops=100, read=20, write=10, copy=16)
    assert [Cost(9, 1, 300, size).floor(limits) for size in (40, 80)] == [3, 4]


def test_the_table_sets_rates_beside_the_limits() -> None:
    limits = Limits(flops=100e9, read=20e9, write=10e9, copy=16e9)
    rows = [Row("k0", 2, 3e-3, 150e6, 30e6, ("MatMul 'a'", "Add 'b'", "Add 'c'")), Row("k1", 1, 1e-3, 0, 2e6, ())]
    assert [" ".join(line.split()) for line in table(rows, limits)][1:] == [
        "k0 2 3 ms 75.0% 50.0 50% 10.0 50% MatMul, Add x2",
        "k1 1 1 ms 25.0% - - 2.0 10%",
        "in all 3 4 ms 100.0% 37.5 38% 8.0 40%",
    ]
