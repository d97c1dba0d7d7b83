"""What fuses, what does not and why, and that the numbers are right either way."""

import itertools

import numpy as np
import pytest
import subgraphs
from sketch import F32, Sketch
from subgraphs import apply, concat, normal, part, reduce, standardised

import tileweld
from tileweld.inspection import explain
from tileweld.model import dispatcher_of
from tileweld.targets.cpu.isa import runnable
from tileweld.targets.cpu.runtime.solutions import observing

SIZES = [
    dict(n=n, m=m) for n, m in [(0, 5), (1, 1), (3, 7), (8, 8), (17, 15), (2, 33), (130, 259), (1, 20011), (9001, 3)]
]


def names(functions):
    return [function.__name__ for function in functions]


@pytest.mark.parametrize("build", subgraphs.ALL, ids=names(subgraphs.ALL))
@pytest.mark.parametrize("isa", [runnable()[0].name, "portable16"])
def test_a_subgraph_is_one_kernel(isa, build):
    s = Sketch()
    sizes = SIZES[1:] if build is subgraphs.group_norm else SIZES  # -1 means nothing beside a 0
    assert len(s.check(build(s), *sizes, isa=isa, tolerance=1e-4).kernels) == 1


@pytest.mark.parametrize("build", subgraphs.ALL, ids=names(subgraphs.ALL))
def test_every_schedule_and_tiling_gives_the_same_answer(build):
    s = Sketch()
    outputs = build(s)
    model = tileweld.compile(s.model(outputs), threads=3)
    for schedule, factors, stream in itertools.product((0, -1), (1, 3, 10), (0, 1)):

        def tiled(ranges, tiling, factors=factors, stream=stream):
            tiling.factors[: len(ranges)] = [factors] * len(ranges)
            tiling.threads, tiling.stream = 3, stream

        def ranked(options, schedule=schedule):
            for option in options:
                option.eligible = option is options[schedule]

        with observing(model._dispatcher.first, tiled, ranked):
            s.compare(model, outputs, dict(n=37, m=301), tolerance=1e-4)


def test_without_fusion_each_op_has_its_own_kernel():
    s = Sketch()
    x = apply(s, "Tanh", apply(s, "Add", apply(s, "Exp", s.input(("n",), F32, normal)), 1))
    assert len(s.check([x], dict(n=11), fuse=False).kernels) == 3


def test_an_expensive_result_that_is_read_shifted_is_stored_and_the_reason_is_given():
    s = Sketch()
    x = apply(s, "Tanh", apply(s, "Exp", apply(s, "Tanh", s.input(("n",), F32, normal))))
    model = s.check([apply(s, "Sub", part(s, x, 0, 1), part(s, x, 0, 0, -1))], dict(n=100))
    assert len(model.kernels) == 2
    assert "share no axis" in explain(dispatcher_of(model), s.feeds(dict(n=100)))


def test_a_cheap_result_that_is_read_shifted_is_recomputed():
    s = Sketch()
    x = apply(s, "Tanh", s.input(("n",), F32, normal))
    assert len(s.check([apply(s, "Mul", part(s, x, 0, 1), part(s, x, 0, 0, -1))], dict(n=100)).kernels) == 1


def test_a_kernel_does_not_claim_the_ops_that_it_shares_an_operand_with():
    s = Sketch()
    x, bias = s.input(("n", 512), F32, normal), s.input((512,), F32, normal)
    for _ in range(2):
        x = apply(s, "Add", apply(s, "Mul", matmul(s, x, 512, 512), s.constant(0.3, F32)), bias)
    first, second = (set(kernel.ops) for kernel in s.check([x], dict(n=3)).kernels)
    assert len(first) == len(second) == 3 and not first & second


def matmul(s, x, inputs, outputs):
    return s.op(
        "MatMul", [x, s.constant(np.random.default_rng(outputs).normal(0, 0.1, (inputs, outputs)), F32)], np.matmul
    )


def test_fusion_makes_no_cycle_around_a_matmul():
    s = Sketch()
    x = standardised(s, s.input(("n", 300), F32, normal), 1)
    y = standardised(s, apply(s, "Add", matmul(s, x, 300, 300), x), 1)
    model = s.check([y], dict(n=0), dict(n=1), dict(n=50))
    assert [kernel.name for kernel in model.kernels] == ["k0_reduce", "k1_matmul", "k2_reduce"]
    assert "weights" in explain(dispatcher_of(model), s.feeds(dict(n=50)))


def test_sibling_matmuls_and_their_epilogue_are_one_kernel():
    s = Sketch()
    x = s.input(("n", "m", 200), F32, normal)
    gate, up = matmul(s, x, 200, 500), s.op("MatMul", [x, s.constant(np.ones((200, 500)), F32)], np.matmul)
    assert len(s.check([apply(s, "Mul", apply(s, "Tanh", gate), up)], dict(n=2, m=7), dict(n=1, m=1)).kernels) == 1


def test_rows_that_number_a_difference_of_two_sizes():
    s = Sketch()
    x, past = s.input(("b", "total", 32), F32, normal), s.input(("past",))
    operands = [s.op("Shape", [past], np.shape, dtype=np.int64), s.constant([2**62]), s.constant([1])]
    rest = s.op("Slice", [x, *operands], lambda v, start, *_: v[:, start[0] :])
    s.check([apply(s, "Tanh", matmul(s, rest, 32, 48))], dict(b=2, total=8, past=5), dict(b=1, total=3, past=3))


def test_equal_layers_share_their_code():
    def distinct(layers):
        s = Sketch()
        x = s.input(("n", 300), F32, normal)
        for _ in range(layers):
            x = standardised(s, apply(s, "Add", matmul(s, x, 300, 300), x), 1)
        return len({kernel.source for kernel in s.check([x], dict(n=3), tolerance=1e-3).kernels})

    assert distinct(30) == distinct(3) == 2


def test_kernels_that_differ_in_the_names_of_their_sizes_share_their_code():
    s = Sketch()
    outputs = [standardised(s, s.input(shape, F32, normal), 1) for shape in (("a", "b"), ("c", "d"))]
    first, second = s.check(outputs, dict(a=3, b=20, c=7, d=9)).kernels
    assert first.source == second.source


def test_twenty_chained_normalisations():
    s = Sketch()
    x = s.input(("n", 64), F32, normal)
    for _ in range(20):
        x = apply(s, "Tanh", standardised(s, x, 1))
    assert len(s.check([x], dict(n=9), tolerance=1e-3).kernels) <= 2


def test_a_concat_of_long_parts_is_one_kernel():
    s = Sketch()
    parts = [apply(s, "Exp", s.input((size, 24), F32, normal)) for size in "nm"]
    assert len(s.check([concat(s, 0, *parts)], *SIZES).kernels) == 1


@pytest.mark.parametrize("build", [subgraphs.column_norm, subgraphs.whole_norm, subgraphs.rows_and_columns])
def test_split_reductions_give_the_same_bits_on_every_run(build):
    s = Sketch()
    proto, feeds = s.model(build(s)), s.feeds(dict(n=3000, m=200))
    runs = [model.run(feeds) for model in (tileweld.compile(proto, threads=4) for _ in range(2)) for _ in range(10)]
    assert len({b"".join(output.tobytes() for output in outputs) for outputs in runs}) == 1


@pytest.mark.parametrize(("shape", "axis"), [((10**8,), 0), ((2, 10**7), 1), ((10**6, 20), 0)])
@pytest.mark.parametrize("values", ["uniform", "constant"])
def test_a_long_sum_is_as_accurate_as_numpy(values, shape, axis):
    s = Sketch()
    x = s.input(("n", "m")[: len(shape)])
    model = tileweld.compile(s.model([reduce(s, "Sum", x, axis, keep=False)]))
    data = (
        np.random.default_rng(0).random(shape, np.float32) if values == "uniform" else np.full(shape, 0.1, np.float32)
    )
    exact = data.sum(axis, np.float64)
    # NumPy may be lucky, but no float32 can be expected closer than the nearest one.
    allowed = np.maximum(4 * np.abs(data.sum(axis) - exact).max(), np.spacing(exact.astype(np.float32)))
    assert np.all(np.abs(model.run({x.name: data})[0] - exact) <= allowed)


def test_a_division_stays_exact_where_a_floor_could_see_the_difference():
    s = Sketch()
    x, roots = s.input(("n", "m")), s.input(("n", 1))
    quotient = apply(s, "Div", x, apply(s, "Sqrt", roots))
    model = tileweld.compile(s.model([s.op("Floor", [quotient], np.floor)]))
    divisors = np.arange(1, 200, dtype=np.float32)[:, None]
    (got,) = model.run({x.name: divisors * np.arange(20, dtype=np.float32), roots.name: divisors**2})
    np.testing.assert_array_equal(got, np.broadcast_to(np.arange(20), got.shape))


def test_softmax_of_a_huge_product_is_finite():
    s = Sketch()
    outputs = subgraphs.softmax(s)
    (got,) = tileweld.compile(s.model(outputs)).run({"t0": np.float32([[1.2345678e20, 3e19, -7e19]])})
    np.testing.assert_array_equal(got, [[1, 0, 0]])


def test_a_choice_that_an_index_settles_is_not_moved_twice():
    """Row 0 of a stack is its first part. The load left of the choice has new axes with the old ones' names."""
    s = Sketch()
    x = s.input((2, 5))
    parts = [
        s.op("Unsqueeze", [y, s.constant([0])], lambda y, _: y[None], (1, 2, 5))
        for y in (x, s.op("Neg", [x], np.negative))
    ]
    stack = s.op("Concat", parts, lambda *parts: np.concatenate(parts), (2, 2, 5), axis=0)
    row = s.op("Gather", [stack, s.constant(0)], lambda y, _: y[0], (2, 5))
    s.check([s.op("Abs", [row], np.abs)])
