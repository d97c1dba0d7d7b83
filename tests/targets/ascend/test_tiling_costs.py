"""The cost table against the published formulas, and a phase's formulas against sums over its tiles."""

import itertools
import math
from functools import cache

import pytest
from handmade_phases import FUNCTIONS, SIZES, phase, tiler
from tiling_cases import FUSION, onnx_model, program, sizes

import tileweld
from tileweld.ascend import simulate
from tileweld.ir import ops
from tileweld.ir.dtypes import DType
from tileweld.ir.sizes import evaluate
from tileweld.ir.values import Buffer, Role
from tileweld.targets.ascend import code
from tileweld.targets.ascend.tiling.costs import MTE2, MTE3, VEC, Meter, overlapped
from tileweld.targets.ascend.tiling.problem import Problem

B = 8  # cores


def near(rows, length, dtype=DType.F32):
    return code.View(code.Tensor("t", dtype, (rows, 8192)), 0, (rows, length), (8192, 1))


def far(rows, length, gap):
    return code.View(Buffer("x", DType.F32, 10**9, Role.INPUT), 0, (rows, length), (length + gap, 1))


def metered(*instructions):
    meter = Meter(B)
    for instruction in instructions:
        meter.add(instruction, int)
    return meter


@pytest.mark.parametrize(
    ("rows", "length", "gap", "cycles", "start"),
    [
        (2, 3125, 300, 25000 / (9.9074 + 15.896 / B) + 27.01 + 0.07 * 2 * 44, 32.72 * B + 1575.03),
        (2, 3124, 512, 24992 / (7.9052 + 7.31 / B) + 27.01, 15.89 * B + 882.09),
        (10, 7, 9, 5120 / (7.9052 + 7.31 / B) + 27.01, 15.89 * B + 882.09),
        (0, 7, 9, 0, 0),
    ],
)
def test_loads(rows, length, gap, cycles, start):
    meter = metered(code.Load(near(rows, length), far(rows, length, gap)))
    assert meter.pipes == pytest.approx({MTE2: cycles + start, MTE3: 0, VEC: 0})
    assert overlapped(meter.pipes) == pytest.approx(cycles + start + 300)


@pytest.mark.parametrize(
    ("length", "cycles"),
    [
        (64, 768 / (9.96 + 3.79 / B) + 12.09 + 0.02 * 3 * 5),
        (513, (3 * 2052 - 512) / (9.96 + 3.79 / B) + 256),
        (511, 3 * 2044 / 2 + 1.3),
        (7, ((-0.101 * B - 2.2) * 28 + 8.89 * B + 96.24) * 3 + 12.09),
    ],
)
def test_stores(length, cycles):
    assert metered(code.Store(far(3, length, 261), near(3, length))).pipes[MTE3] == pytest.approx(cycles + 497.36)


def test_vector_calls():
    x, half, wide = near(1, 1000), near(1, 1000, DType.F16), near(1, 1000, DType.I32)
    for instruction, k, b in (
        (code.Binary(ops.ADD, x, x, x), 0.0206, 23.2225),
        (code.Binary(ops.ADD, half, half, half), 0.0103, 22.2173),
        (code.Binary(ops.SUB, wide, wide, wide), 0.0213, 22.1254),
        (code.Binary(ops.MUL, x, x, code.Constant(DType.F32, 2)), 0.0142, 23.0966),
        (code.Cast(x, half), 0.0147, 20.1204),
        (code.Cast(half, x), 0.0087, 20.4393),
        (code.Compare(ops.LT, near(1, 1000, DType.BOOL), x, x), 0.031, 21.0319),
        (code.Reduce(ops.SUM, near(1, 1), x, 1, x), 0.1094, 32.0029),
        (code.Unary(ops.EXP, near(125, 3), near(125, 3)), 0.0307, 28.0376),  # a row takes a whole block
    ):
        assert metered(instruction).pipes[VEC] == pytest.approx(k * 1000 + b + 37.37), instruction


def test_every_vector_op_has_a_cost():
    x, one = near(1, 8), code.Constant(DType.F32, 1)
    for instruction in (
        *(code.Unary(op, x, x) for op in code.UNARY),
        *(code.Binary(op, x, x, x) for op in code.BINARY),
        *(code.Binary(op, x, x, one) for op in code.WITH_SCALAR),
        *(code.Reduce(reduction, x, x, 1, x) for reduction in code.REDUCTIONS),
    ):
        assert metered(instruction).work[VEC] > 10


@pytest.mark.parametrize("factors", [(1, 1, 1), (2, 3, 2), (5, 2, 3), (3, 7, 1)])
def test_the_model_sums_each_costed_cores_tiles_with_their_tails(factors):
    tiled, sizes = phase({}, {}, {"align": 8}), (5, 7, 21)
    loops, problem = tiled.phase.loops, Problem(tiler().model(tiled), sizes, 10**6)
    steps = [n * loop.align for n, loop in zip(factors, loops, strict=True)]
    valid = [[min(step, size - at) for at in range(0, size, step)] for size, step in zip(sizes, steps, strict=True)]
    tiles = list(itertools.product(*valid))
    known = dict(zip(SIZES, sizes, strict=True)) | {loop.factor: n for loop, n in zip(loops, factors, strict=True)}

    @cache
    def cost(tile, cores):
        now, meter = known | {loop.grains: n for loop, n in zip(loops, tile, strict=True)}, Meter(cores)
        for instruction in FUNCTIONS[tiled].body:
            meter.add(instruction, lambda size: evaluate(size, now.__getitem__))
        return meter

    for tiles_per_core in range(1, len(tiles) + 1, len(tiles) // 18 + 1):
        cores = [Meter(math.ceil(len(tiles) / tiles_per_core)) for _ in tiles[::tiles_per_core]]
        for number, tile in enumerate(tiles):
            cores[number // tiles_per_core].repeat(cost(tile, len(cores)), 1)
        costed = [cores[0], cores[(len(valid[-1]) - 1) // tiles_per_core], *cores[-2:]]
        pipes = [max(core.pipes[pipe] for core in costed) for pipe in (MTE2, MTE3, VEC)]
        assert problem.cycles(factors, tiles_per_core) == pytest.approx([max(pipes) + 300, *pipes])


def test_a_dear_tail_on_the_last_core_counts():
    """In tiles of 8 columns, the last of 300 has 4, which loads at 512 bytes a row."""
    tiled = phase({"single": True}, {"align": 8})
    problem = Problem(tiler().model(tiled), (1, 300), 10**6)
    even = Problem(tiler().model(tiled), (1, 304), 10**6)
    assert problem.cycles((1, 1), 1)[1] - even.cycles((1, 1), 1)[1] == pytest.approx((512 - 32) / (7.9052 + 7.31 / 38))


@pytest.mark.parametrize("name", FUSION)
def test_the_model_predicts_what_the_simulator_counts(name):
    model = tileweld.compile(onnx_model(name), target="Ascend910B1")
    report = simulate(model, FUSION[name].feeds(FUSION[name].sizes[0], 0))
    predicted = [program(name).tiler.solve(kernel, sizes(name)[0]).cycles for kernel in program(name).plan.kernels]
    assert [kernel.cycles for kernel in report.kernels] == pytest.approx(predicted, abs=2)
