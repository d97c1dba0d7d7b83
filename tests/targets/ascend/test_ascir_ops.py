"""Every AscIR op, and what views mean, against NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest
from ascir_sketch import CHIP, Sketch, feed, normal, number_of, run
from numpy.testing import assert_allclose, assert_array_equal

import tileweld
from tileweld.ascend import FusedGraph, SizeExpr, ascir_api, dtypes, ops
from tileweld.frontends.ascir.operators import OPERATORS, Kind

both = pytest.mark.parametrize("target", ["cpu", CHIP])

ONE = {
    **{"Abs": np.abs, "Neg": np.negative, "Exp": np.exp, "Ln": np.log, "Sqrt": np.sqrt, "Tanh": np.tanh},
    **{"Rsqrt": lambda x: 1 / np.sqrt(x), "Reciprocal": np.reciprocal, "Erf": np.vectorize(math.erf), "Sign": np.sign},
    **{"Round": np.rint, "Floor": np.floor, "Ceil": np.ceil, "Sin": np.sin, "Cos": np.cos, "Exp2": np.exp2},
    **{"Log2": np.log2, "Isnan": np.isnan, "IsFinite": np.isfinite, "LogicalNot": np.logical_not},
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Gelu": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "Relu": lambda x: np.maximum(x, 0),
    **dict.fromkeys(["Ub2ub", "Nop", "Pad", "RemovePad", "Broadcast", "Transpose"], lambda x: x),
}
COMPARISONS = {"Eq": np.equal, "Ne": np.not_equal, "Lt": np.less, "Le": np.less_equal, "Gt": np.greater}
COMPARISONS |= {"Ge": np.greater_equal, "LogicalAnd": np.logical_and, "LogicalOr": np.logical_or}
ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Maximum": np.maximum, "Minimum": np.minimum}
ARITHMETIC |= {"FloorDiv": np.floor_divide, "Mod": np.fmod}
TWO = {**COMPARISONS, **ARITHMETIC, "Div": np.divide, "TrueDiv": np.divide, "Pow": np.power}
THREE = {"Select": np.where, "Where": np.where, "Fma": lambda a, b, c: a * b + c}
THREE |= {"ClipByValue": lambda x, low, high: np.minimum(np.maximum(x, low), high)}
BITS = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}
BITS |= {"LShift": np.left_shift, "RShift": np.right_shift, "Div": lambda a, b: np.trunc(a / b)}
REDUCTIONS = {"Sum": np.sum, "Mean": np.mean, "Prod": np.prod, "Max": np.max, "Min": np.min}
REDUCTIONS |= {"Any": np.any, "All": np.all}


def agree(names, results, expected, **tolerances):
    for name, result, wanted in zip(names, results, expected, strict=True):
        assert result.shape == wanted.shape, name
        assert_allclose(result.astype(np.float64), wanted, **{"rtol": 2e-5, "atol": 2e-6, **tolerances}, err_msg=name)


def test_these_tests_name_every_pointwise_op_and_reduction():
    named = {*ONE, *TWO, *THREE, *BITS, *REDUCTIONS, "BitwiseNot", "Cast", "LeakyRelu", "Axpy"}
    assert {name for name, op in OPERATORS.items() if op.kind in (Kind.ELEMENTWISE, Kind.REDUCE)} <= named


@pytest.mark.parametrize(("table", "target"), [(ONE, CHIP), (TWO, CHIP), (THREE, "cpu")], ids=["one", "two", "three"])
def test_pointwise_ops_on_floats(table, target):
    g = Sketch("s0", "s1")
    count = len(OPERATORS[next(iter(table))].inputs)
    loads = [g.load() for _ in range(count)]
    graph = g.out(*(getattr(g, op)(*loads) for op in table))
    arrays = [np.round(normal(3, 37, seed=n) * 8) / 4 for n in range(count)]  # with zeros, ties and equal pairs
    if table is ONE:
        arrays[0][0, 0] = np.nan
    with np.errstate(all="ignore"):
        expected = [f(*(x.astype(np.float64) for x in arrays)) for f in table.values()]
    agree(table, run(graph, *arrays, target=target), expected)


def test_pointwise_ops_on_integers():
    table, g = {**ARITHMETIC, **BITS, "BitwiseNot": lambda a, b: ~a}, Sketch("s0")
    a, b = g.load(np.int32), g.load(np.int32)
    graph = g.out(*(getattr(g, op)(*[a, b][: len(OPERATORS[op].inputs)]) for op in table))
    x, y = np.arange(-20, 20, dtype=np.int32), np.arange(40, dtype=np.int32) % 7 + 1
    agree(table, run(graph, x, y, target=CHIP), [f(x, y) for f in table.values()], rtol=0, atol=0)


@both
def test_attributes_scalars_casts_and_indices(target):
    g = Sketch("s0", "s1")
    x, y, h = g.load(), g.load(), g.load(np.float16)
    graph = g.out(
        g.LeakyRelu(x, negative_slope=0.25),
        g.Axpy(x, y, alpha=-1.5),
        g.Mul(h, ascir_api.Scalar(g.graph, value="0.5")),
        g.Select(g.Gt(x, y), ascir_api.Scalar(g.graph, value="-inf"), y),
        g.Cast(x, dtype=dtypes.int32),
        g.Cast(h, dtype=dtypes.bf16),
        g.IndexExpr(expr=SizeExpr("z0 * 100 + z1 + s1"), dtype=dtypes.int32),
    )
    a, b, c = normal(4, 9) * 3, normal(4, 9, seed=1), normal(4, 9, seed=2).astype(np.float16)
    results = run(graph, a, b, c, target=target)
    rows, columns = np.indices(a.shape)
    expected = [np.where(a < 0, a / 4, a), a - 1.5 * b, c / 2, np.where(a > b, -np.inf, b), np.trunc(a)]
    agree("abcdefg", results, [*expected, c.astype(ml_dtypes.bfloat16).astype(float), rows * 100 + columns + 9])
    assert [x.dtype.name for x in results[2:]] == ["float16", "float32", "int32", "bfloat16", "int32"]


@pytest.mark.parametrize(("axes", "target"), [((2,), CHIP), ((0,), CHIP), ((0, 2), "cpu")])
def test_a_reduction_takes_the_axes_whose_repeat_is_one(axes, target):
    g = Sketch("s0", 5, "s2")
    x, size = g.load(), [1 if axis in axes else n for axis, n in enumerate(g.sizes)]
    flags = g.Gt(x, ascir_api.Scalar(g.graph, value=0))
    graph = g.out(*(getattr(g, op)(flags if op in ("Any", "All") else x, size=size) for op in REDUCTIONS))
    a = normal(2, 5, 3)
    expected = [f(a > 0 if op in ("Any", "All") else a, axis=axes, keepdims=True) for op, f in REDUCTIONS.items()]
    agree(REDUCTIONS, run(graph, a, target=target), expected)


@both
def test_softmax_with_a_bias_is_one_kernel_for_every_size(target):
    g = Sketch("rows", "columns")
    rows, columns = g.sizes
    x = g.Add(g.load(), g.Broadcast(g.load(size=[1, columns])))
    e = g.Exp(g.Sub(x, g.Broadcast(g.Max(x, size=[rows, 1]))))
    model = tileweld.compile(g.out(g.Div(e, g.Broadcast(g.Sum(e, size=[rows, 1])))), target=target)
    assert [info.shape for info in model.inputs] == [("rows", "columns"), (1, "columns")]
    assert len(model.kernels) == 1
    for shape in (1, 1), (7, 33), (0, 4):
        a, bias = normal(*shape), normal(1, shape[1], seed=1)
        assert_allclose(feed(model, a, bias)[0], np.exp(a + bias) / np.exp(a + bias).sum(1, keepdims=True), rtol=1e-5)
    with pytest.raises(tileweld.TileweldError, match="input 'data_1' has the size 5, but the graph says columns"):
        feed(model, normal(2, 4), normal(1, 5))


def places(repeats, strides, offset):
    return offset + sum(i * step for i, step in zip(np.indices(repeats), strides, strict=True))


VIEWS = [
    ((3, 4), (4, 1), 0),
    ((3, 4), (1, 3), 0),
    ((3, 4), (10, 1), 13),
    ((3, 4), (12, 2), 1),
    ((3, 4), (-10, -1), 50),
    ((3, 4), (13, 3), 2),
    ((3, 1), (10, 0), 7),
]


@both
def test_a_load_reads_offset_plus_strides(target):
    g = Sketch(3, 4)
    whole = [g.graph.create_axis("a", 6), g.graph.create_axis("b", 10)]
    data, views = g.data(axis=whole, size=[6, 10]), [*VIEWS, ((3, 4), (0, 1), 5), ((3, 4), (1, 1), 0)]
    loads = [(g.Nddma if n % 2 else g.Load)(data, size=r, stride=s, offset=o) for n, (r, s, o) in enumerate(views)]
    x = normal(6, 10)
    for result, view in zip(run(g.out(*loads), x, target=target), views, strict=True):
        assert_array_equal(result, x.ravel()[places(*view)], err_msg=str(view))


@both
def test_a_store_writes_offset_plus_strides_and_leaves_zeros(target):
    g = Sketch(3, 4)
    data, x = g.data(axis=g.axes, size=[3, 4]), normal(3, 4)
    for repeats, strides, offset in VIEWS:
        store = g.Store(g.Load(data, size=repeats, stride=[4, 1]), size=repeats, stride=strides, offset=offset)
        ascir_api.Output(g.graph, store)
    results = run(g.graph, x, target=target)
    for result, view in zip(results, VIEWS, strict=True):
        expected = np.zeros(result.size, np.float32)
        expected[places(*view)] = x[:, : view[0][1]]
        assert_array_equal(result.ravel(), expected, err_msg=str(view))
    assert [result.shape for result in results[:4]] == [(3, 4), (4, 3), (4, 10), (3, 12)]


@both
def test_symbolic_slices_transposes_and_stores_side_by_side(target):
    g = Sketch("s0", "s1")
    (_, s1), (z0, z1) = g.sizes, g.axes
    data = g.data()
    left, right = (g.Load(data, stride=[2 * s1, 1], offset=offset) for offset in (0, s1))
    g.out(g.Transpose(left, axis=[z1, z0]), axis=[z1, z0])
    for value, offset in (right, 0), (g.Neg(left), s1):
        ascir_api.Output(g.graph, g.Store(value, stride=[2 * s1, 1], offset=offset), index=1)
    model = tileweld.compile(g.graph, target=target)
    for rows, half in (5, 3), (1, 20):
        x = normal(rows, 2 * half)
        turned, swapped = feed(model, x)
        assert_array_equal(turned, x[:, :half].T)
        assert_array_equal(swapped, np.hstack([x[:, half:], -x[:, :half]]))
    with pytest.raises(tileweld.TileweldError, match="has the size 7, but the graph says"):
        feed(model, normal(2, 7))


def test_views_that_leave_their_tensor_or_overlap_are_refused():
    g = Sketch("s0")
    graph = g.out(g.Load(g.data(axis=g.axes, size=g.sizes), offset=1))
    with pytest.raises(tileweld.TileweldError, match="Load 'load_0': it reads up to element 6 of a tensor that has 5"):
        run(graph, normal(5))
    for strides, words in ([2, 1], "overlap"), ([0, 1], "3 elements to one place"):
        g = Sketch(3, 4)
        with pytest.raises(TypeError, match=words):
            tileweld.compile(g.out(g.load(), stride=strides))


@both
def test_concat_split_pad_gather_and_workspace(target):
    g = Sketch("s0", 6)
    (s0, _), (z0, _) = g.sizes, g.axes
    x, wide = g.load(), [z0, g.graph.create_axis("wide", 8)]
    a, b = g.Split(x, size=[[s0, 2], [s0, 4]])
    (second,), (first,) = (g.Split(x, size=[[s0, n]], index=i, gid=7) for i, n in ((1, 5), (0, 1)))
    g.out(b, first, second, g.RemovePad(x, size=[s0, 3]))
    g.out(g.Concat([x, a], axis=wide), g.Pad(x, axis=wide, size=[s0, 8]), axis=wide)
    picks = [g.graph.create_axis("k", g.graph.create_size("k"))]
    table, indices = g.data(axis=g.axes, size=g.sizes), g.load(np.int32, axis=picks)
    gather = ops.Gather("gather")
    gather.x1, gather.x2, gather.attr.ir_attr.axis, gather.y.axis = table, indices, 1, [z0, *picks]
    g.out(gather.y, axis=[z0, *picks])
    kept = ascir_api.Workspace(g.graph, g.Store(g.Abs(x), stride=[1, s0]))
    g.out(g.Load(kept, stride=[1, s0]))
    v, t, i = normal(3, 6), normal(3, 6, seed=1), np.int32([5, 0, 0, 2])
    expected = [v[:, 2:], v[:, :1], v[:, 1:], v[:, :3], np.hstack([v, v[:, :2]]), np.pad(v, [(0, 0), (0, 2)])]
    agree("abcdefgh", run(g.graph, v, t, i, target=target), [*expected, t[:, i], abs(v)], rtol=0, atol=0)


@pytest.mark.parametrize(("target", "dtype"), [("cpu", np.int8), (CHIP, np.float32)])
def test_matmuls(target, dtype):
    g = Sketch(2, "m", 12, 10)
    batch, m, k, n = g.axes
    wide, arrays, expected = np.int32 if dtype is np.int8 else dtype, [], []

    def operand(axes, shape, dtype=dtype):
        arrays.append((normal(*shape, seed=len(arrays)) * 20).round().astype(dtype))
        return g.load(dtype, axis=axes), arrays[-1].astype(np.float64)

    (bias, b), (zero, z) = operand([n], [10], wide), operand([n], [10])
    for name, lead, flag in ("MatMul", [], "transpose"), ("BatchMatMul", [batch], "adj"):
        (x1, u), (x2, v) = operand([*lead, m, k], [2, 9, 12][-2 - len(lead) :]), operand([n, k], [10, 12])
        for suffix, more in ("", []), ("Bias", [bias]), ("Offset", [zero]), ("OffsetBias", [bias, zero]):
            shift, relu = 3 * ("Offset" in suffix), suffix == "Bias"
            attributes = {f"{flag}_x2": True, "offset_x": shift, "has_relu": relu, "dtype": number_of(wide)}
            g.out(getattr(g, name + suffix)(x1, x2, *more, axis=[*lead, m, n], **attributes), axis=[*lead, m, n])
            result = (u - shift) @ (v.T - z * ("Offset" in suffix)) + b * ("Bias" in suffix)
            expected.append(np.maximum(result, 0) if relu else result)
    agree(range(8), run(g.graph, *arrays, target=target), expected)


def test_a_matmul_whose_operands_list_the_whole_nest():
    g = Sketch(3, 5, 4)  # m, n and k
    a, b = g.load(size=[3, 1, 4], stride=[4, 0, 1]), g.load(size=[1, 5, 4], stride=[0, 1, 5])
    x, y = normal(3, 1, 4), normal(1, 4, 5)
    assert_allclose(run(g.out(g.MatMul(a, b, size=[3, 5, 1])), x, y)[0][..., 0], x[:, 0] @ y[0], atol=1e-5)


@both
def test_a_compute_graph_fuses_across_its_ops_in_any_order(target):
    scale, total = Sketch("s0", "s1"), Sketch("its_own", "s1")
    x = scale.load()
    scale.out(scale.Mul(x, scale.load()), scale.Neg(x))
    total.out(total.Sum(total.load(), size=[total.sizes[0], 1]))
    fused = FusedGraph("both")
    second, first = ops.AscGraph("second", total.graph, fused), ops.AscBackend("first", scale.graph, fused)
    b, a = ops.Data("b", fused), ops.Data("a", fused)
    a.attr.ir_attr.index, b.attr.ir_attr.index = 0, 1
    first.x, second.x = [a.y, b.y], [first.y[0]]
    ops.Output("sums").x, ops.Output("negated").x = second.y[0], first.y[1]
    model = tileweld.compile(fused, target=target)
    assert [info.name for info in (*model.inputs, *model.outputs)] == ["a", "b", "sums", "negated"]
    assert len(model.kernels) == 1
    u, v = normal(5, 19), normal(5, 19, seed=1)
    agree("ab", model.run({"a": u, "b": v}), [(u * v).sum(1, keepdims=True), -u])


def test_a_size_that_no_input_tells_comes_from_shapes():
    g = Sketch("copies", "s1")
    graph = g.out(g.Broadcast(g.load(size=[1, g.sizes[1]])))
    with pytest.raises(TypeError, match=r"shapes=\{'copies': 8\}"):
        tileweld.compile(graph)
    assert_array_equal(run(graph, normal(1, 4), shapes={"copies": 3})[0], normal(1, 4).repeat(3, 0))
