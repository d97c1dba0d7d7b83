"""A product adds its bias and clamps its sums in registers. The oracle is NumPy, in float64."""

import numpy as np
import pytest
from onnx_sketch import Sketch, normal

import tileweld


def finishing(model):
    return sum("_finished(" in kernel.source for kernel in model.kernels)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("isa", [None, "portable16"])
@pytest.mark.parametrize(("depth", "weights"), [(0, np.float32), (7, np.float16), (1100, np.float32)])
def test_every_number_of_rows(isa, depth, weights):
    s, w, bias = Sketch(), normal(depth, 144, dtype=weights).astype(np.float32), normal(144)
    bias[[5, 70]] = np.nan, -np.inf
    x = s.input(normal(1, depth), ["n", depth])
    s.output("Clip", s.step("Add", s.step("MatMul", x, w), bias), -1.5, 2.0)
    model = tileweld.compile(s.model(), isa=isa)
    for rows in *range(32), 333:
        a = normal(rows, depth)
        a[3:4, :1] = np.inf
        np.testing.assert_allclose(model.run({x: a})[0], np.clip(a.astype(float) @ w + bias, -1.5, 2), atol=2e-4)
    assert finishing(model) or not depth or not isa  # AMX leaves it to a sweep


@pytest.mark.parametrize(
    ("width", "steps", "count"),
    [
        (32, [], 1),
        (32, [("Max", 0.5)], 1),
        (32, [("Add", normal(32)), ("Min", 0.5)], 1),
        (32, [("Min", -1.0), ("Max", 1.0)], 0),
        (32, [("Max", np.nan)], 0),
        (32, [("Add", normal(40, 1))], 0),
        (32, [("Add", normal(40, 32))], 0),
        (30, [("Add", normal(30))], 0),
    ],
)
def test_only_what_it_can_do_is_handed_over(width, steps, count):
    s, a, w = Sketch(), normal(40, 9), normal(9, width)
    y, want = s.step("MatMul", s.input(a), w), a.astype(float) @ w
    for op, other in steps:
        y, want = s.step(op, y, other), {"Add": np.add, "Max": np.maximum, "Min": np.minimum}[op](want, other)
    s.outputs.append(y)
    model = tileweld.compile(s.model(), isa="portable16")
    np.testing.assert_allclose(model.run(s.feeds)[0], want, atol=1e-5)
    assert finishing(model) == count
