"""Which conversions a plan has, how GE would describe them, and which of them the passes remove."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from tileweld import UnsupportedError
from tileweld.ir import ops
from tileweld.ir.build import windows
from tileweld.ir.build.builder import Builder
from tileweld.ir.conversions import BlockedOp, Form, TransData, is_cast, trans_data
from tileweld.ir.dtypes import DType
from tileweld.ir.graph import Constant, Input, MatMul, Pointwise
from tileweld.ir.layouts import Layout
from tileweld.ir.tile import Contract
from tileweld.ir.trace import Trace
from tileweld.ir.values import Role
from tileweld.passes.assign_layouts import assign_layouts
from tileweld.passes.drop_conversions import drop_conversions, holds_exactly
from tileweld.passes.simplify import simplify
from tileweld.passes.unify import unify
from tileweld.schedule.pipeline import plan_graph
from tileweld.targets.ascend.chips import CHIPS
from tileweld.targets.ascend.formats import operators
from tileweld.targets.ascend.formats.blocked import BlockedFormat
from tileweld.targets.ascend.formats.conversions import conversions
from tileweld.targets.ascend.formats.numbers import DataType, Format, Primary
from tileweld.targets.ascend.formats.operators import Description
from tileweld.targets.ascend.formats.support import converts

CHIP = CHIPS["Ascend310P3"]  # it keeps activations in blocked formats
F16, BF16, F32 = DType.F16, DType.BF16, DType.F32


class Model(Builder):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def x(self, *shape, dtype=F32):
        return self.input(
            f"x{self.rng.integers(1 << 30)}", dtype, [self.symbol("n") if n is None else n for n in shape]
        )

    def w(self, *shape, dtype=F32):
        return self.constant(self.rng.random(shape, np.float32) + 1, dtype)

    def conv(self, x, outputs, size=1, stride=1, groups=1, filters=None):
        count = x.rank - 2
        filters = filters or self.w(outputs, x.shape[1] // groups, *[size] * count, dtype=x.dtype)
        slides = [windows.Slide(taps, stride, 1, size // 2, size // 2) for taps in filters.shape[2:]]
        return windows.conv(self, x, filters, slides, groups)

    def plan(self, *outputs, chip=CHIP, precision="exact"):
        graph = self.finish([(f"y{number}", y) for number, y in enumerate(outputs)])
        return plan_graph(graph, chip.target_at(precision), fuse=True, trace=Trace())

    def laid_out(self, *outputs):
        """The graph while it still has its blocked ops."""
        graph = self.finish([(f"y{number}", y) for number, y in enumerate(outputs)])
        for each in unify, simplify, assign_layouts, drop_conversions, simplify:
            graph = each(graph, CHIP.target)
        return graph


def lines(graph):
    described = dict(conversions(graph))
    return [
        str(described[node])
        if isinstance(node, TransData)
        else f"{type(node.op).__name__} {', '.join(str(x.layout) for x in node.operands)} -> {node.result.layout}"
        for node in graph.nodes
        if isinstance(node, TransData | BlockedOp)
    ]


def kinds(graph):
    return [op.type for _, op in conversions(graph)]


def resnet50(b):
    def layer(x, outputs, size, stride=1):
        scaled = b.apply(ops.MUL, b.conv(x, outputs, size, stride), b.w(outputs, 1, 1))
        return b.apply(ops.ADD, scaled, b.w(outputs, 1, 1))

    def relu(x):
        return b.apply(ops.MAX, x, 0)

    x = relu(layer(b.x(None, 3, 224, 224), 64, 7, 2))
    x = windows.pool(b, ops.MAXIMUM, x, [windows.Slide(3, 2, 1, 1, 1)] * 2)
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = layer(relu(layer(relu(layer(x, width, 1)), width, 3, stride)), 4 * width, 1)
            x = relu(b.apply(ops.ADD, y, x if block else layer(x, 4 * width, 1, stride)))
    return x


def test_resnet50_converts_activations_only_at_its_borders_and_weights_when_it_is_compiled():
    b = Model()
    features = resnet50(b)
    graph = b.laid_out(features, b.apply(ops.DIV, b.reduce(ops.SUM, features, [2, 3]), 49))
    assert [line for line in lines(graph) if line != CONV] == [IN, "Pool NC1HWC0 -> NC1HWC0", OUT]
    filters = [node.inputs[1] for node in graph.nodes if isinstance(node, BlockedOp) and len(node.inputs) == 2]
    assert [type(node) for node in filters] == [Constant] * 53
    assert "TransposeD" not in kinds(graph)


def test_on_a_910b_only_resnet50s_weights_are_in_blocks_and_the_cube_unfolds_its_windows():
    b = Model()
    plan = b.plan(resnet50(b), chip=CHIPS["Ascend910B1"])
    assert "TransData" not in kinds(plan.graph) and len(plan.steps) == len(plan.kernels) <= 53
    phases = [launch.tiled.phase for kernel in plan.kernels for launch in kernel.schedules[0].launches]
    products = [x for phase in phases for x in phase.body if isinstance(x, Contract)]
    assert [x.b.buffer.role for x in products] == [Role.PANELS] * 53
    assert [x.a.buffer.role for x in products if x.op.windows.taps != (1, 1)] == [Role.INPUT] * 17


def test_each_op_gets_its_formats():
    b = Model()
    grouped = b.conv(b.x(1, 6, 8, 8), 10, 3, 2, groups=2, filters=b.x(10, 3, 3, 3))
    others = b.conv(b.x(1, 3, 20), 4), b.conv(b.x(1, 3, 2, 4, 4), 4), b.matmul(b.x(2, 9, 5), b.w(5, 3))
    graph = b.laid_out(grouped, *others)
    found = {str(op): op for _, op in conversions(graph)}
    assert found["TransData NCHW -> FRACTAL_Z:2"].attributes == {
        "src_format": "NCHW",
        "dst_format": "FRACTAL_Z",
        "dst_subformat": 2,
        "groups": 2,
    }
    line = found["TransData NCHW -> NC1HWC0"].outputs[0]
    assert (line.origin_shape, line.shape) == ((1, 3, 1, 20), (1, 1, 1, 20, 16))
    assert set(lines(graph)) > {
        "Conv NC1HWC0, FRACTAL_Z:2 -> NC1HWC0",
        "Conv NDC1HWC0, FRACTAL_Z_3D -> NDC1HWC0",
        "MatMul FRACTAL_NZ, FRACTAL_NZ -> FRACTAL_NZ",
    }


@pytest.mark.parametrize(("precision", "dtype", "casts"), [("exact", F32, 0), ("bf16", BF16, 2)])
def test_float32_is_narrowed_only_on_request_and_weights_at_compile_time(precision, dtype, casts):
    b = Model()
    plan = b.plan(b.conv(b.conv(b.x(1, 3, 4, 4), 16), 16), chip=CHIPS["Ascend910B1"], precision=precision)
    assert [node.row.a for node in plan.graph.nodes if isinstance(node, MatMul)] == [dtype] * 2
    assert [(x.role, x.dtype) for x in plan.lowered.constants if x.role is Role.PANELS] == [(Role.PANELS, dtype)] * 2
    assert kinds(plan.graph).count("Cast") == casts


def test_what_the_cube_cannot_take_goes_to_the_vector_unit_or_is_refused():
    b = Model()
    integers, small = b.x(20, 20, dtype=DType.I32), b.x(None, 3, 3)
    plan = b.plan(b.matmul(integers, integers), b.matmul(small, small))
    assert not any(nest.is_contraction for nest in plan.lowered.nests)
    with pytest.raises(UnsupportedError, match="does not support it on f64"):
        b.plan(b.conv(b.x(1, 3, 4, 4, dtype=DType.F64), 4))


def test_padding_is_rewritten_only_where_it_would_be_summed():
    def selects(channels):
        b = Model()
        graph = b.laid_out(b.apply(ops.EXP, b.conv(b.apply(ops.EXP, b.conv(b.x(1, 3, 4, 4), channels)), 5)))
        return sum(isinstance(node, Pointwise) and node.op is ops.SELECT for node in graph.nodes)

    assert (selects(32), selects(33)) == (0, 1)


# The conversion ops and the support check ---------------------------------------------------------------------------


def tensor(name, dtype=DataType.DT_FLOAT, shape=(), origin=()):
    return Description(dtype, shape, Format.of(name), origin, Format(Primary.ND))


def test_trans_data_takes_its_groups_from_the_destination_first():
    assert operators.trans_data(tensor("NCHW"), tensor("NC1HWC0")).attributes.keys() == {"src_format", "dst_format"}
    assert operators.trans_data(tensor("FRACTAL_Z:1"), tensor("HWCN")).attributes["groups"] == 1
    assert "groups" not in operators.trans_data(tensor("NCHW"), tensor("NC1HWC0:2")).attributes
    both = operators.trans_data(tensor("FRACTAL_Z:2"), tensor("FRACTAL_Z_3D:4")).attributes
    assert (both["src_subformat"], both["dst_subformat"], both["groups"]) == (2, 4, 4)


def test_transpose_knows_twelve_pairs():
    assert len(operators.PERMUTATIONS) == 12
    assert operators.PERMUTATIONS[Primary.NCHW, Primary.NHWC] == (0, 2, 3, 1)
    assert operators.PERMUTATIONS[Primary.NCHW, Primary.HWCN] == (2, 3, 1, 0)


def test_reshapes_share_a_constant_only_if_it_holds_the_same():
    table = {}
    results = [tensor("FRACTAL_NZ", shape=(1, 1, 16, 16), origin=origin) for origin in ((2, 3), (3, 2), (2, 3), ())]
    a, b, c, scalar = (operators.reshape(tensor("ND"), result, table) for result in results)
    assert a.constant is c.constant and (a.constant.value, b.constant.value) == ((2, 3), (3, 2))
    assert a.inputs[1] == Description.plain(DataType.DT_INT32, (2,)) and not a.attributes
    assert (scalar.inputs[1].shape, scalar.constant.value) == ((0,), ())


def test_a_plan_lists_the_conversions_inside_its_kernels():
    b = Model()
    x, y = b.x(2, 3, 4, 5), b.x(4, 1, 30)
    views = b.transpose(x, (0, 2, 3, 1)), b.transpose(y, (2, 1, 0)), b.reshape(x, (6, 20)), b.reshape(y, (6, 20))
    found = [op for _, op in conversions(b.laid_out(*views, b.cast(x, F16)))]
    assert [(str(op), op.attributes) for op in found] == [
        ("TransposeD NCHW -> NHWC", {"perm": [0, 2, 3, 1]}),
        ("TransposeD ND -> ND", {"perm": [2, 1, 0]}),
        *[("Reshape ND, ND -> ND", {})] * 2,
        ("Cast ND -> ND", {"SrcT": 0, "DstT": 1, "dst_type": 1, "truncate": False}),
    ]
    assert found[2].constant is found[3].constant


def test_the_support_check_pairs_each_blocked_format_with_plain_ones():
    assert converts(Primary.NCHW, Primary.NC1HWC0) and converts(Primary.FRACTAL_Z, Primary.HWCN)
    assert not converts(Primary.NC1HWC0, Primary.FRACTAL_NZ) and not converts(Primary.HWCN, Primary.NC1HWC0)


# Eliminations, under the names of GE's passes -----------------------------------------------------------------------

IN, CONV, OUT = "TransData NCHW -> NC1HWC0", "Conv NC1HWC0, FRACTAL_Z -> NC1HWC0", "TransData NC1HWC0 -> NCHW"
BLOCKS = BlockedFormat(Format(Primary.NC1HWC0, 0, 16), CHIP.arch)


def test_no_use_reshapes_and_unchanged_transposes_go():
    b = Model()
    x = b.x(1, 3, 1, 5)
    same = b.view(x, x.shape, lambda *i: i), b.transpose(x, range(4)), b.transpose(x, (2, 1, 0, 3))
    assert b.laid_out(*same, b.reshape(b.reshape(x, (15,)), x.shape)).nodes[1:] == ()


def test_permutes_and_transposes_fold_into_trans_data():
    b = Model()
    x, filters = b.transpose(b.x(2, 5, 6, 3), (0, 3, 1, 2)), b.transpose(b.x(3, 3, 3, 4), (3, 2, 0, 1))
    graph = b.laid_out(b.transpose(b.conv(x, 4, 3, filters=filters), (0, 2, 3, 1)))
    assert "TransposeD" not in kinds(graph)
    assert lines(graph) == [
        "TransData NHWC -> NC1HWC0",
        "TransData HWCN -> FRACTAL_Z",
        CONV,
        "TransData NC1HWC0 -> NHWC",
    ]


def test_branches_share_one_trans_data_even_across_casts():
    b = Model()
    x = b.x(1, 3, 4, 4)
    graph = b.laid_out(b.conv(x, 4), b.conv(x, 5), b.conv(b.cast(x, F16), 4), b.conv(b.cast(b.cast(x, F16), BF16), 4))
    (shared,) = (node for node in graph.nodes if isinstance(node, TransData) and node.result.layout == BLOCKS)
    assert isinstance(shared.inputs[0], Input) and kinds(graph).count("Cast") == 2


def converted(shape, *layouts, target=CHIP.target):
    """What is left of a chain of conversions that starts from the first layout."""
    b, form = Model(), Form(shape, layouts[0])
    x = b.x(*form.arrangement.storage)
    for layout in layouts[1:]:
        x, form = trans_data(x, form, layout), Form(shape, layout)
    nodes = drop_conversions(b.finish([("y", x)]), target).nodes
    return [(node.operands[0].layout, node.result.layout) for node in nodes if isinstance(node, TransData)]


def test_a_conversion_and_its_inverse_cancel_unless_they_zero_padding():
    assert converted((2, 3, 4, 5), Layout.PLAIN, BLOCKS, Layout.PLAIN) == []
    assert converted((2, 32, 4, 5), BLOCKS, Layout.PLAIN, BLOCKS) == []
    assert len(converted((2, 3, 4, 5), BLOCKS, Layout.PLAIN, BLOCKS)) == 2


def test_a_chain_is_one_conversion_if_the_target_has_it():
    matrix = BlockedFormat(Format(Primary.FRACTAL_NZ, 0, 16), CHIP.arch)
    direct = replace(CHIP.target, conversions=CHIP.target.conversions | {(BLOCKS.family, matrix.family)})
    assert converted((2, 3, 4, 5), BLOCKS, Layout.PLAIN, matrix, target=direct) == [(BLOCKS, matrix)]
    assert len(converted((2, 3, 4, 5), BLOCKS, Layout.PLAIN, matrix)) == 2


@pytest.mark.parametrize(
    ("dtypes", "left"),
    [
        ((F16, F32, F16), []),
        ((DType.I8, F16, F32, DType.I32), [DType.I32]),
        ((F32, F16, F32), [F16, F32]),
        ((F16, BF16, F16), [BF16, F16]),
        ((DType.I32, F32, DType.I32), [F32, DType.I32]),
        ((DType.I8, DType.U16, F32), [DType.U16, F32]),
    ],
)
def test_only_casts_that_lose_nothing_go(dtypes, left):
    b = Model()
    x = b.x(4, 6, dtype=dtypes[0])
    for dtype in dtypes[1:]:
        x = b.reshape(b.cast(x, dtype), x.shape[::-1])
    assert [node.dtype for node in b.laid_out(x).nodes if is_cast(node)] == left


def test_casts_cancel_across_trans_data():
    b, form = Model(), Form((1, 3, 4, 4), Layout.PLAIN)
    y = b.cast(trans_data(b.cast(b.x(*form.shape, dtype=BF16), F32), form, BLOCKS), BF16)
    assert kinds(drop_conversions(b.finish([("y", y)]), CHIP.target)) == ["TransData"]


def test_a_cast_counts_as_exact_only_if_every_value_survives():
    def edges(dtype):
        if dtype.bytes <= 2 and dtype is not DType.BOOL:
            return np.arange(1 << 8 * dtype.bytes).astype(f"u{dtype.bytes}").view(dtype.numpy)
        if dtype.is_float:
            return np.array([np.finfo(dtype.numpy).max, 1 + np.finfo(dtype.numpy).eps], dtype.numpy)
        return np.array([dtype.lowest, dtype.highest], dtype.numpy)

    with np.errstate(all="ignore"):
        for narrow, wide in product(DType, DType):
            values = edges(narrow)
            before, after = (
                x.astype(F32.numpy if x.dtype == BF16.numpy else x.dtype) for x in (values, values.astype(wide.numpy))
            )
            same = np.array_equal(before.astype(np.longdouble), after.astype(np.longdouble), equal_nan=True)
            assert holds_exactly(wide, narrow) == same, (narrow, wide)


def test_reshapes_and_transposes_that_keep_memory_order_cost_no_launch():
    b = Model()
    graph = b.laid_out(b.conv(b.transpose(b.reshape(b.x(3, 20), (3, 1, 4, 5)), (1, 0, 2, 3)), 4))
    assert lines(graph) == [IN, CONV, OUT]
    assert kinds(b.laid_out(b.transpose(b.x(3, 1, 4), (1, 0, 2)))) == ["Reshape"]
    assert lines(b.laid_out(b.conv(b.x(None, 32, 1, 1), 48))) == [CONV]


def test_both_ends_of_every_edge_agree_on_the_shape():
    b = Model()
    pooled = b.reduce(ops.SUM, b.conv(b.reshape(b.x(None, 60), (None, 3, 4, 5)), 32), [2, 3])
    graph = b.laid_out(b.matmul(b.reshape(b.conv(pooled, 16), (None, 16)), b.w(16, 7)))
    for node in graph.nodes:
        if isinstance(node, TransData | BlockedOp):
            assert [x.shape for x in node.inputs] == [form.arrangement.storage for form in node.operands]
    assert lines(graph).count(CONV) == 2
