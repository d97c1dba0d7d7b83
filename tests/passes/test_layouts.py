"""Layout selection, and what becomes of weights. The numbers are checked against PyTorch elsewhere."""

import dataclasses

import numpy as np
import pytest

from tileweld import UnsupportedError
from tileweld.ir import ops
from tileweld.ir.build import windows
from tileweld.ir.build.builder import Builder
from tileweld.ir.dtypes import DType
from tileweld.ir.graph import Conv, Conversion, Pointwise
from tileweld.ir.layouts import Layout
from tileweld.ir.tile import Contract
from tileweld.ir.trace import Trace
from tileweld.ir.values import Role
from tileweld.passes.assign_layouts import assign_layouts
from tileweld.passes.fold_scales import fold_scales
from tileweld.passes.simplify import simplify
from tileweld.schedule.pipeline import plan_graph
from tileweld.targets.cpu.facts import cpu_target
from tileweld.targets.cpu.isa import ISAS
from tileweld.targets.cpu.program import assemble

TARGET = cpu_target(ISAS["avx2"])
RNG = np.random.default_rng(0)


def image(b, channels, side, dtype=DType.F32):
    return b.input("x", dtype, [b.symbol("batch"), channels, side, side])


def conv(b, x, outputs, size=1, stride=1, groups=1):
    filters = b.constant(RNG.normal(size=(outputs, x.shape[1] // groups, size, size)), x.dtype)
    return windows.conv(b, x, filters, [windows.Slide(size, stride, 1, size // 2, size // 2)] * 2, groups)


def planned(b, y):
    plan = plan_graph(b.finish([("y", y)]), TARGET, fuse=True, trace=Trace())
    return plan.graph, plan.lowered, plan.kernels


def data_conversions(graph):
    return [node for node in graph.nodes if isinstance(node, Conversion) and not isinstance(node.shape[0], int)]


def test_a_network_converts_once_on_the_way_in_and_once_on_the_way_out():
    b = Builder()
    x = image(b, 8, 10)
    branches = [b.apply(ops.MAX, conv(b, x, 8, 3), b.apply(ops.TANH, conv(b, x, 8))), conv(b, x, 4)]
    y = windows.pool(b, ops.MAXIMUM, conv(b, b.concat(branches, 1), 8), [windows.Slide(2, 2)] * 2)
    found = data_conversions(assign_layouts(b.finish([("y", y)]), TARGET))
    assert [(node.source, node.layout) for node in found] == [
        (Layout.PLAIN, Layout.CHANNELS_LAST),
        (Layout.CHANNELS_LAST, Layout.PLAIN),
    ]


def test_a_conversion_that_the_target_lacks_is_refused():
    b = Builder()
    graph = b.finish([("y", conv(b, image(b, 8, 10), 8))])
    with pytest.raises(UnsupportedError, match="cannot convert from plain to channels last"):
        assign_layouts(graph, dataclasses.replace(TARGET, conversions=frozenset()))


def test_a_half_convolution_keeps_its_rounding():
    b = Builder()
    graph = b.finish([("y", conv(b, conv(b, image(b, 8, 10, DType.F16), 8), 8))])
    nodes = simplify(assign_layouts(graph, TARGET), TARGET).nodes
    assert [node.dtype for node in nodes if isinstance(node, Conv)] == [DType.F32] * 2
    assert sum(isinstance(node, Pointwise) and node.dtype is DType.F16 for node in nodes) == 2


@pytest.mark.parametrize(("scale", "folds"), [(0.5, True), (3e38, False), (0.0, False)])
def test_a_scale_folds_into_the_filters_only_where_no_weight_overflows_or_vanishes(scale, folds):
    b = Builder()
    y = b.apply(ops.MUL, conv(b, image(b, 8, 10), 8, 3), b.constant(np.full((8, 1, 1), scale), DType.F32))
    graph = fold_scales(simplify(b.finish([("y", y)]), TARGET), TARGET)
    assert isinstance(graph.outputs[0][1], Conv) == folds


def test_depthwise_project_and_expand_share_their_tiles():
    b = Builder()
    x = conv(b, image(b, 16, 28), 96)
    kernels = planned(b, conv(b, conv(b, b.apply(ops.MAX, conv(b, x, 96, 3, groups=96), 0), 16), 96))[2]
    body = kernels[-1].schedules[0].launches[-1].tiled.phase.body
    assert len(kernels) == 2
    assert sum(isinstance(statement, Contract) for statement in body) == 2


def test_a_chain_of_strided_layers_gives_short_code():
    b = Builder()
    x = conv(b, image(b, 3, 224), 16, 7, 2)
    for _ in range(4):
        x = b.apply(ops.ADD, conv(b, x, 16, 3, 2), conv(b, x, 16, 1, 2))
    program = assemble(
        plan_graph(b.finish([("y", x)]), cpu_target(ISAS["avx2"]), fuse=True, trace=Trace()), ISAS["avx2"]
    )
    assert max(map(len, program.units)) < 40_000


@pytest.mark.parametrize("storage", [DType.F32, DType.F16, DType.BF16])
def test_weights_are_held_in_16_bits_only_where_that_loses_nothing(storage):
    b = Builder()
    weights = RNG.normal(size=(300, 200)).astype(storage.numpy).astype(np.float32)
    (kernel,) = planned(b, b.matmul(b.input("x", DType.F32, [b.symbol("n"), 300]), b.constant(weights)))[2]
    assert [buffer.dtype for buffer in kernel.reads if buffer.role is Role.PANELS] == [storage]
