"""Every op, cast and reduction in every type, lowered and run on the simulator, against NumPy."""

import itertools

import numpy as np
import pytest

from tileweld.errors import UnsupportedError
from tileweld.ir import ops
from tileweld.ir.build.builder import Builder
from tileweld.ir.dtypes import ALL, HALVES, DType
from tileweld.targets.ascend import code
from tileweld.targets.ascend.backend import compile_for_chip
from tileweld.targets.ascend.chips import Chip
from tileweld.targets.ascend.simulator.host import Simulator

F32 = DType.F32
OPS = [op for op in vars(ops).values() if isinstance(op, ops.Op) and op not in (ops.CAST, ops.SELECT, ops.SHORT_MUL)]
TYPES = sorted(ALL - {DType.F64}, key=str)
TINY, HUGE = np.finfo(np.float32).smallest_subnormal, np.finfo(np.float32).max
EDGES = np.array([0, TINY, 1e-38, 1e-20, 0.5, 1, 1.5, 2, 2.5, 3, 10, 89, 2**23 + 1, 2**31, 1e30, HUGE, np.inf, np.nan])
# In units of the last place. The simulator's exp and log are NumPy's; the others are correctly rounded.
ULPS = {ops.EXP: 3, ops.EXP_NONPOSITIVE: 3, ops.LOG: 4, ops.LOG1P: 6, ops.EXPM1: 8, ops.TANH: 7, ops.ERF: 7}
ULPS |= {ops.SIN: 3, ops.COS: 3, ops.ATAN: 3, ops.POW: 8}


def compiled(function, *arrays):
    """`function` takes a builder and the inputs, and returns the outputs."""
    builder = Builder()
    inputs = [builder.input(f"x{n}", DType.of(array.dtype), array.shape) for n, array in enumerate(arrays)]
    graph = builder.finish([(f"y{n}", node) for n, node in enumerate(function(builder, *inputs))])
    return compile_for_chip(graph, Chip.named("Ascend910B1", cores=1))


def run(function, *arrays):
    feeds = {f"x{n}": np.array(array, order="C") for n, array in enumerate(arrays)}
    return Simulator(compiled(function, *arrays), {}).simulate(feeds).report.outputs


def edges(dtype):
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return np.concatenate([EDGES, -EDGES]).astype(dtype.numpy)
    if dtype is DType.BOOL:
        return np.array([False, True])
    low, high = dtype.lowest, dtype.highest
    return np.array([n for n in (low, low + 1, -3, -1, 0, 1, 2, 7, 33, high - 1, high) if n >= low], dtype.numpy)


def exact(op, *arrays):
    with np.errstate(all="ignore"):
        return op.reference(*(x.astype(np.float64) if DType.of(x.dtype).is_float else x for x in arrays))


def assert_close(got, want, ulps, note, floor=0.0):
    with np.errstate(all="ignore"):
        rounded = np.broadcast_to(want, got.shape).astype(got.dtype)
        if not DType.of(got.dtype).is_float:
            return np.testing.assert_array_equal(got, rounded, str(note))
        step = np.maximum(np.abs(np.nextafter(rounded, np.zeros_like(rounded)) - rounded).astype(np.float64), TINY)
        got, rounded = got.astype(np.float64), rounded.astype(np.float64)
        right = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
        right |= np.isfinite(rounded) & (np.abs(got - rounded) <= ulps * step + floor)
    assert right.all(), (note, np.argwhere(~right)[:4], got[~right][:4], rounded[~right][:4])
    if note not in (ops.MAX, ops.MIN):  # which may give either zero
        zero = (rounded == 0) & (got == 0)
        assert (np.signbit(got) == np.signbit(rounded))[zero].all(), note


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_op_on_every_pair_of_edge_values(dtype):
    a, b = edges(dtype)[:, None], edges(dtype)
    chosen = [op for op in OPS if dtype in op.dtypes and op is not ops.EXP_NONPOSITIVE]
    chosen = [op for op in chosen if dtype not in HALVES or op not in (ops.SIN, ops.COS, ops.REM)]

    def function(builder, a, b):
        results = [builder.apply(op, *(a, b)[-op.arity :]) for op in chosen]
        return [*results, builder.apply(ops.SELECT, builder.apply(ops.NE, a, b), a, b)]

    *results, selected = run(function, a, b)
    for op, got in zip(chosen, results, strict=True):
        ulps = ULPS.get(op, 0) if dtype is F32 else op in ULPS
        ulps += np.fmin(np.abs(b), 256) / 2 if op is ops.POW and dtype is F32 else 0
        floor = 2e-8 * (np.abs(b) > 6400) if op in (ops.SIN, ops.COS) else 0
        assert_close(got, exact(op, *(a, b)[-op.arity :]), ulps, op, floor)
    assert_close(selected, np.where(exact(ops.NE, a, b), a, b), 0, ops.SELECT)


@pytest.mark.parametrize("dtype", [F32, DType.I8, DType.I32, DType.I64, DType.BOOL], ids=str)
def test_operands_that_are_constants_or_single_elements(dtype):
    x = edges(dtype)
    one = x[len(x) // 4, ...]
    chosen = [op for op in OPS if dtype in op.dtypes and op.arity == 2]

    def pairs(x, one, constant):
        return (x, one), (one, x), (x, constant), (constant, x), (one, constant)

    def function(builder, *inputs):
        return [builder.apply(op, *pair) for op in chosen for pair in pairs(*inputs, builder.constant(one))]

    for (op, pair), got in zip(itertools.product(chosen, pairs(x, one, one)), run(function, x, one), strict=True):
        assert_close(got, exact(op, *pair), ULPS.get(op, 0), op)


@pytest.mark.parametrize("op", [op for op in ULPS if op.arity == 1 and op is not ops.EXP_NONPOSITIVE], ids=str)
def test_functions_over_the_whole_range(op):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2**32, 8000, np.uint32).view(np.float32)
    others = rng.normal(0, 2, 8000), rng.uniform(-7000, 7000, 4000), np.arange(4000) * np.pi / 2
    x = np.concatenate([bits, *others], dtype=np.float32)
    (got,) = run(lambda builder, x: [builder.apply(op, x)], x)
    assert_close(got, exact(op, x), ULPS[op], op, 2e-8 * (np.abs(x) > 6400) if op in (ops.SIN, ops.COS) else 0)


def test_powers_and_remainders():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 2**32, (2, 1000), np.uint32).view(np.float32)
    x, y = np.exp(rng.normal(0, 5, 4000)).astype(np.float32), rng.uniform(-5, 5, 4000).astype(np.float32)

    def function(builder, a, b, x, y):
        return [builder.apply(ops.REM, a, b), builder.apply(ops.REM, x, y), builder.apply(ops.POW, x, y)]

    far, near, power = run(function, a, b, x, y)
    assert_close(far, exact(ops.REM, a, b), 0, ops.REM)
    assert_close(near, exact(ops.REM, x, y), 0, ops.REM)
    assert_close(power, exact(ops.POW, x, y), ULPS[ops.POW], ops.POW)


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_every_cast(source):
    x = edges(source)
    results = run(lambda builder, x: [builder.cast(x, dtype) for dtype in TYPES], x)
    for dtype, got in zip(TYPES, results, strict=True):
        defined = np.ones(len(x), bool)
        if source.is_float and dtype.is_integer:
            defined = np.array([dtype.lowest - 1 < n < dtype.highest + 1 for n in x.astype(np.float64).tolist()])
        with np.errstate(all="ignore"):
            assert_close(got[defined], x[defined].astype(dtype.numpy), 0, dtype)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_reduction_along_every_axis(dtype):
    rng = np.random.default_rng(0)
    x = rng.choice([-2, -1, 0.5, 1, 1] if dtype.is_float else edges(dtype), (3, 2, 5)).astype(dtype.numpy)
    x[0, 0, 0] = np.nan if dtype.is_float else x[0, 0, 0]
    kinds = (ops.ANY, ops.EVERY) if dtype is DType.BOOL else (ops.SUM, ops.PRODUCT, ops.MAXIMUM, ops.MINIMUM)
    cases = list(itertools.product(kinds, [(0,), (2,), (0, 2), (0, 1, 2)]))
    results = run(lambda builder, x: [builder.reduce(kind, x, axes) for kind, axes in cases], x)
    wide = x.astype(np.float64) if dtype.is_float else x
    for (kind, axes), got in zip(cases, results, strict=True):
        assert_close(got, kind.reference.reduce(wide, axes, wide.dtype, keepdims=True), 0, ops.MAX)


@pytest.mark.parametrize("dtype", [DType.I32, DType.I64], ids=str)
@pytest.mark.parametrize("start", [0, 2**31 - 40, -(2**40)])
def test_iotas(dtype, start):
    def value(i, j):
        return start + i * 1000 + (j * 3 + 1) // 7 + j % 5 * i

    def function(builder, x):
        even = builder.iota(x.shape, lambda i, j: start + i * 7 - j, dtype)
        return [builder.apply(ops.ADD, x, builder.iota(x.shape, value, dtype)), builder.apply(ops.ADD, x, even)]

    i, j = np.indices((9, 70))
    uneven, even = run(function, np.zeros((9, 70), dtype.numpy))
    np.testing.assert_array_equal(uneven, value(i, j).astype(dtype.numpy))
    np.testing.assert_array_equal(even, (start + i * 7 - j).astype(dtype.numpy))


@pytest.mark.parametrize("dtype", [F32, DType.F16, DType.BF16, DType.I8, DType.U8, DType.I16, DType.I32], ids=str)
def test_common_ops_leave_the_scalar_pipe_alone(dtype):
    def function(builder, a, b):
        larger = builder.apply(ops.SELECT, builder.apply(ops.LT, a, b), b, builder.apply(ops.MUL, a, a))
        return [builder.transpose(larger, (1, 0)), builder.reduce(ops.MAXIMUM, larger, [1])]

    program = compiled(function, np.zeros((300, 100), dtype.numpy), np.zeros(100, dtype.numpy))
    instructions = [x for function in program.functions.values() for x in code.walk(function.body)]
    assert any(isinstance(x, code.Select) for x in instructions)
    assert not any(isinstance(x, code.Write) for x in instructions)


def test_float64_is_refused_by_name():
    with pytest.raises(UnsupportedError, match=r"sqrt.*float64"):
        compiled(lambda builder, x: [builder.apply(ops.SQRT, x)], np.zeros(3))
