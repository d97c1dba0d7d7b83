"""Child graphs, sizes that depend on data, and updates of inputs, on the CPU and on a simulated chip."""

import signal

import numpy as np
import pytest
from built import model_of

from tileweld import TileweldError
from tileweld.ir import ops
from tileweld.ir.build.builder import Builder
from tileweld.ir.build.control import Iteration, RanksDiffer, branch, loop
from tileweld.ir.dtypes import DType
from tileweld.ir.trace import Trace
from tileweld.schedule.pipeline import plan_graph
from tileweld.targets.cpu.facts import cpu_target
from tileweld.targets.cpu.isa import ISAS

F32, I64, BOOL = DType.F32, DType.I64, DType.BOOL
everywhere = pytest.mark.parametrize("target", ["cpu", "Ascend910B1"])


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def named(b, outputs):
    return b.finish([(f"y{number}", x) for number, x in enumerate(outputs)])


def assert_close(got, want):
    assert [x.shape for x in got] == [np.shape(x) for x in want]
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-5, atol=2e-5)


@everywhere
def test_branches_give_results_of_equal_and_of_different_sizes(target):
    b = Builder()
    x, flag = b.input("x", F32, (b.symbol("n"), 5)), b.input("flag", BOOL, ())
    shifted = b.apply(ops.ADD, x, 1.0)

    def then(c):
        return c.apply(ops.EXP, c.capture(shifted)), c.concat([c.capture(x), c.capture(shifted)], 0)

    def otherwise(c):
        return c.capture(x), c.reduce(ops.SUM, c.capture(x), [0])

    same, other = branch(b, flag, then, otherwise)
    model = model_of(named(b, [b.apply(ops.MUL, same, shifted), b.apply(ops.NEG, other)]), target=target)
    assert model.outputs[0].shape == ("n", 5)
    for n, taken in (3, True), (3, False), (40, True), (0, False), (0, True), (3, True):
        x = floats(n, 5)
        want = [np.exp(x + 1), np.concatenate([x, x + 1])] if taken else [x, x.sum(0, keepdims=True)]
        assert_close(model.run({"x": x, "flag": taken}), [want[0] * (x + 1), -want[1]])


@everywhere
def test_a_branch_fails_only_the_runs_that_take_it(target):
    b = Builder()
    x, flag = b.input("x", F32, (b.symbol("n"),)), b.input("flag", BOOL, ())
    (guarded,) = branch(b, flag, lambda c: [c.reshape(c.capture(x), (4,))], lambda c: [c.capture(x)])
    three = b.constant(np.zeros(3, np.float32))
    (broken,) = branch(
        b, b.apply(ops.LT, b.reduce(ops.SUM, x, [0]), 0.0), lambda c: [c.reshape(three, (2,))], lambda c: [three]
    )
    model = model_of(named(b, [guarded, broken]), target=target)
    ones = np.ones(6, np.float32)
    assert_close(model.run({"x": ones, "flag": False}), [ones, np.zeros(3)])
    assert_close(model.run({"x": ones[:4], "flag": True}), [ones[:4], np.zeros(3)])
    with pytest.raises(TileweldError, match="6 elements do not fill"):
        model.run({"x": ones, "flag": True})
    with pytest.raises(TileweldError, match="3 elements do not fill"):
        model.run({"x": -ones, "flag": False})


def test_a_constant_condition_inlines_its_branch_and_ranks_have_to_agree():
    b = Builder()
    x = b.input("x", F32, (3,))
    (y,) = branch(b, b.constant(False, BOOL), lambda c: [c.capture(x)], lambda c: [c.apply(ops.ABS, c.capture(x))])
    assert y.inputs == (x,)
    with pytest.raises(RanksDiffer):
        branch(b, b.input("flag", BOOL, ()), lambda c: [c.capture(x)], lambda c: [c.reshape(c.capture(x), (1, 3))])


@everywhere
def test_a_loop_carries_swaps_grows_and_stacks(target):
    b = Builder()
    rows, state = b.input("rows", F32, (b.symbol("t"), 7)), b.input("state", F32, (7,))

    def body(c, number, carried):
        first, second, history = carried
        new = c.apply(ops.TANH, c.apply(ops.ADD, first, c.take(c.capture(rows), number, 0)))
        return Iteration(
            None, [second, new, c.concat([history, new], 0)], [new, c.reduce(ops.SUM, history, [0], False)]
        )

    outputs = loop(b, rows.shape[0], None, [b.apply(ops.NEG, state), state, state], body)
    model = model_of(named(b, outputs), target=target)
    assert model.outputs[3].shape == ("t", 7)
    for steps in 4, 0, 1, 33, 4:
        rows, state = floats(steps, 7), floats(7, seed=1)
        first, second, history, news, sums = -state, state, state, [], []
        for row in rows:
            news.append(np.tanh(first + row))
            sums.append(history.sum())
            first, second, history = second, news[-1], np.concatenate([history, news[-1]])
        want = [first, second, history, np.reshape(news, (steps, 7)), np.array(sums)]
        assert_close(model.run({"rows": rows, "state": state}), want)


@everywhere
def test_a_loop_with_a_branch_inside_runs_until_its_condition_fails(target):
    b = Builder()
    start = b.input("start", F32, ())

    def body(c, _, carried):
        half = c.apply(ops.MUL, carried[0], 0.5)
        (new,) = branch(
            c,
            c.apply(ops.EQ, c.apply(ops.FLOOR, half), half),
            lambda d: [d.capture(half)],
            lambda d: [d.apply(ops.ADD, d.apply(ops.MUL, d.capture(carried[0]), 3.0), 1.0)],
        )
        return Iteration(c.apply(ops.NE, new, 1.0), [new], [new])

    model = model_of(named(b, loop(b, None, b.apply(ops.NE, start, 1.0), [start], body)), target=target)
    for n in 6, 1, 27:
        path, value = [], n
        while value != 1:
            path.append(value := 3 * value + 1 if value % 2 else value // 2)
        assert_close(model.run({"start": np.float32(n)}), [1, path])


@everywhere
def test_slices_of_unequal_sizes_are_refused(target):
    b = Builder()
    count, step = b.input("count", I64, ()), b.input("step", I64, ())

    def body(c, number, _):
        length = c.measure(c.apply(ops.ADD, c.apply(ops.MUL, number, c.capture(step)), 2), "{value}")
        return Iteration(None, [], [c.iota((length,), lambda i: i, F32)])

    model = model_of(named(b, loop(b, b.measure(count, "the count is {value}."), None, [], body)), target=target)
    assert_close(model.run({"count": 3, "step": 0}), [[[0, 1]] * 3])
    assert model.run({"count": 0, "step": 1})[0].shape == (0, 0)
    with pytest.raises(TileweldError, match="cannot be stacked"):
        model.run({"count": 3, "step": 1})
    with pytest.raises(TileweldError, match="the count is -2"):
        model.run({"count": -2, "step": 1})


@everywhere
@pytest.mark.parametrize("fuse", [True, False])
def test_a_measured_size_serves_later_kernels_and_their_guards(target, fuse):
    b = Builder()
    x, y = b.input("x", F32, (b.symbol("n"),)), b.input("y", F32, (b.symbol("m"),))
    early = b.apply(ops.EXP, x)
    count = b.measure(b.cast(b.reduce(ops.SUM, b.cast(b.apply(ops.LT, x, 0.0), F32), [0]), I64), "{value}")
    b.require_at_most(count, y.shape[0], "it needs {left} elements of {right}.")
    late = b.apply(ops.ADD, b.slice(y, 0, 0, count), b.iota((count,), lambda i: i, F32))
    model = model_of(named(b, [early, b.concat([early, late], 0), b.scalar(count)]), target=target, fuse=fuse)
    for seed in range(3):
        x, y = floats(50, seed=seed), floats(45)
        count = (x < 0).sum()
        want = [np.exp(x), np.concatenate([np.exp(x), y[:count] + np.arange(count)]), count]
        assert_close(model.run({"x": x, "y": y}), want)
    with pytest.raises(TileweldError, match="needs 50 elements of 45"):
        model.run({"x": -abs(x), "y": y})


def test_an_endless_loop_runs_signal_handlers_and_the_model_survives():
    b = Builder()
    go = b.input("go", BOOL, ())
    model = model_of(named(b, loop(b, None, go, [go], lambda c, _, carried: Iteration(carried[0], carried))))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            model.run({"go": np.array(True)})
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert model.run({"go": np.array(False)}) == [False]


def optimiser_step(b, weight, momentum, gradient):
    new = b.apply(ops.ADD, b.apply(ops.MUL, momentum, 0.9), gradient)
    return [b.apply(ops.SUB, weight, new), new], []


def swap(b, x, y, z):
    return [y, x], [b.apply(ops.ADD, x, z)]


def reverse(b, x, y, z):
    return [b.slice(x, 1, x.shape[1] - 1, x.shape[1], -1), b.apply(ops.ADD, y, x)], [x]


def normalise(b, x, y, z):
    columns = b.reduce(ops.SUM, b.apply(ops.MUL, x, y), [0])
    return [b.apply(ops.SUB, x, b.reduce(ops.MAXIMUM, x, [1])), b.apply(ops.ADD, y, columns)], []


UPDATES = {
    optimiser_step: lambda x, y, z: ([x - (0.9 * y + z), 0.9 * y + z], []),
    swap: lambda x, y, z: ([y, x], [x + z]),
    reverse: lambda x, y, z: ([x[:, ::-1], y + x], [x]),
    normalise: lambda x, y, z: ([x - x.max(1, keepdims=True), y + (x * y).sum(0)], []),
}


def updating(body):
    b = Builder()
    inputs = [b.input(name, F32, (b.symbol("rows"), 37)) for name in "xyz"]
    b.broadcast_shapes(*(x.shape for x in inputs))
    values, outputs = body(b, *inputs)
    for target, value in zip(inputs, values, strict=False):
        b.update(target, value)
    return named(b, outputs)


@everywhere
@pytest.mark.parametrize("body", UPDATES)
def test_inputs_are_updated_from_their_old_values(target, body):
    model = model_of(updating(body), target=target)
    for rows in 1, 300:
        feeds = {name: floats(rows, 37, seed=seed) for seed, name in enumerate("xyz")}
        old = [x.copy() for x in feeds.values()]
        values, outputs = UPDATES[body](*old)
        assert_close(model.run(feeds), outputs)
        assert_close(list(feeds.values()), [*values, old[2]])


def test_an_optimiser_step_is_one_kernel_that_writes_in_place():
    plan = plan_graph(updating(optimiser_step), cpu_target(ISAS["avx2"]), fuse=True, trace=Trace())
    assert len(plan.steps) == 1 and len(plan.in_place) == 2


@everywhere
def test_an_update_is_never_lost_in_a_copy(target):
    model = model_of(updating(optimiser_step), target=target)
    good, frozen = floats(4, 37), floats(4, 37)
    frozen.flags.writeable = False
    for bad in frozen, floats(8, 37)[::2], good.tolist():
        with pytest.raises(TileweldError, match="writes to input 'x'"):
            model.run({"x": bad, "y": good.copy(), "z": frozen})
