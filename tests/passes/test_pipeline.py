"""The pipeline: child graphs, single ops, and graphs with no ops."""

from dataclasses import replace

import numpy as np
import pytest
from built import model_of

from tileweld.ir import ops
from tileweld.ir.build.builder import Builder
from tileweld.ir.build.control import branch
from tileweld.ir.dtypes import DType
from tileweld.ir.graph import Origin
from tileweld.ir.trace import Trace
from tileweld.schedule.pipeline import plan_graph
from tileweld.targets.cpu.facts import cpu_target
from tileweld.targets.cpu.isa import ISAS

CPU = cpu_target(ISAS["avx2"])
everywhere = pytest.mark.parametrize("target", ["cpu", "Ascend910B1"])


def planned(graph, fuse=True):
    return plan_graph(graph, CPU, fuse=fuse, trace=Trace())


def with_a_shared_child():
    """Two branches, each of which has one graph on both of its sides."""
    b = Builder()
    x, flags = b.input("x", DType.F32, (4,)), [b.input(name, DType.BOOL, ()) for name in "pq"]
    (first,) = branch(b, flags[0], *[lambda c: [c.apply(ops.EXP, c.capture(x))]] * 2)
    call = replace(first.inputs[0], otherwise=first.inputs[0].then)
    (first,) = b.results_of(call)
    (second,) = b.results_of(replace(call, inputs=(flags[1], first, x)))
    return b.finish([("first", first), ("second", second)])


def test_a_shared_child_graph_is_planned_once():
    stages = []
    plan = plan_graph(with_a_shared_child(), CPU, fuse=True, trace=Trace(stages.append))
    assert stages.count("unify") == stages.count("schedule") == 2
    assert len(list(plan.family())) == 2


@everywhere
def test_a_shared_child_keeps_the_results_of_its_callers_apart(target):
    x = np.linspace(-1, 1, 4, dtype=np.float32)
    model = model_of(with_a_shared_child(), target=target)
    for q, want in (True, np.exp(np.exp(x))), (False, np.exp(x)):
        np.testing.assert_allclose(model.run({"x": x, "p": True, "q": q}), [np.exp(x), want], rtol=1e-6)


@everywhere
def test_graphs_with_no_ops_run(target):
    b = Builder()
    x = b.input("x", DType.F32, (b.symbol("n"),))
    value = np.arange(5, dtype=np.float32)
    nothing = model_of(b.finish([]), target=target)
    assert (nothing.run({"x": value}), nothing.kernels) == ([], ())
    passing = model_of(b.finish([("x", x), ("constant", b.constant(value + 1))]), target=target)
    same, constant = passing.run({"x": value})
    np.testing.assert_array_equal([same, constant], [value, value + 1])
    assert not np.shares_memory(same, value)


def centred(origins):
    """x - max(x) along columns, then a running step along rows: two clusters, for want of a common axis."""
    b = Builder()
    x = b.input("x", DType.F32, (b.symbol("rows"), b.symbol("columns")))
    for axis, origin in enumerate(origins):
        b.origin = origin
        x = b.apply(ops.SUB, x, b.reduce(ops.MAXIMUM, x, [axis]))
    return b.finish([("y", x)])


def test_a_single_op_skips_fusion_and_is_one_kernel(monkeypatch):
    monkeypatch.setattr("tileweld.passes.fuse.fuse", None)
    assert len(planned(centred([Origin(0, "Centre", "")] * 2)).steps) == 1


@everywhere
def test_a_single_op_gives_the_right_numbers(target):
    x = np.random.default_rng(0).standard_normal((70, 9)).astype(np.float32)
    (y,) = model_of(centred([Origin(0, "Centre", "")] * 2), target=target).run({"x": x})
    x = x - x.max(0)
    np.testing.assert_array_equal(y, x - x.max(1, keepdims=True))


def scaled_by_its_size():
    b = Builder()
    x = b.input("x", DType.F32, (b.symbol("n"),))
    b.origin = Origin(0, "Shape", "")
    size = b.scalar(x.shape[0], DType.F32)
    b.origin = Origin(1, "Sqrt", "")
    root = b.apply(ops.SQRT, size)
    b.origin = Origin(2, "Mul", "")
    scaled = b.apply(ops.MUL, x, root)
    b.origin = Origin(3, "Abs", "")
    return b.finish([("y", b.apply(ops.ABS, scaled))])


def test_without_fusion_each_op_is_a_kernel_that_does_its_own_shape_arithmetic():
    def ops_of(fuse):
        return [[origin.op for origin in step.origins] for step in planned(scaled_by_its_size(), fuse).steps]

    assert ops_of(False) == [["Shape", "Sqrt", "Mul"], ["Abs"]]
    assert ops_of(True) == [["Shape", "Sqrt", "Mul", "Abs"]]


@everywhere
def test_bundled_shape_arithmetic_follows_the_size(target):
    model = model_of(scaled_by_its_size(), target=target, fuse=False)
    for n in 4, 25:
        np.testing.assert_array_equal(model.run({"x": -np.ones(n, np.float32)})[0], np.full(n, n**0.5))
