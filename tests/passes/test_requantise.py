"""Statically quantised layers against the same arithmetic in float64."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sketch import F32, Sketch

import tileweld
from tileweld.inspection import replan
from tileweld.ir import ops
from tileweld.ir.values import Map
from tileweld.targets.cpu.isa import runnable

ISAS = [isa.name for isa in runnable() if isa.name != "portable16"]


class Network(Sketch):
    """With scales that are powers of 2, float32 is exact, and many results lie on ties."""

    def __init__(self, dtype, exact):
        super().__init__()
        self.dtype, self.exact, self.rng, self.codes = np.dtype(dtype), exact, np.random.default_rng(0), []

    def scale(self, power, shape=()):
        return (2.0**power * (np.ones(shape) if self.exact else self.rng.uniform(0.7, 1.4, shape))).astype(F32)

    def dequantised(self, codes, scale, zero, axis=0):
        spread = (-1, *[1] * (codes.rank - 1 - axis)) if scale.ndim else ()
        inputs = [codes, self.constant(scale, F32), self.constant(np.full(scale.shape, zero), codes.dtype)]
        return self.op(
            "DequantizeLinear", inputs, lambda x, s, _: (x.astype(int) - zero) * s.reshape(spread), None, F32, axis=axis
        )

    def rounded(self, x, scale, zero):
        """`zero` counts from the lowest code."""
        limits = np.iinfo(self.dtype)
        zero += limits.min
        inputs = [x, self.constant(scale, F32), self.constant(zero, self.dtype)]

        def compute(x, s, _):
            return np.clip(np.rint(x / s) + zero, limits.min, limits.max)

        self.codes.append(self.op("QuantizeLinear", inputs, compute, None, self.dtype))
        return self.dequantised(self.codes[-1], scale, zero), scale

    def image(self, channels, zero):
        limits = np.iinfo(self.dtype)
        x = self.input(
            ("n", channels, "h", "w"), self.dtype, lambda rng, n: rng.integers(limits.min, limits.max + 1, n)
        )
        return self.dequantised(x, scale := self.scale(-3), limits.min + zero), scale

    def conv(self, source, outputs, taps, stride=1, groups=1, weight=3, bias=500):
        x, scale = source
        each, own = x.shape[1] // groups, self.scale(-1, outputs)
        codes = self.constant(self.rng.integers(-weight, weight, (outputs, each, taps, taps)), np.int8)
        shifts = self.constant(self.rng.integers(-bias, bias, outputs), np.int32)

        def compute(x, w, b):
            windows = window(x, taps, stride, 0)
            windows = windows.reshape(len(x), groups, each, *windows.shape[2:])
            sums = np.einsum("ngchwij,gocij->ngohw", windows, w.reshape(groups, -1, each, taps, taps))
            return sums.reshape(len(x), outputs, *sums.shape[3:]) + b[:, None, None]

        inputs = [x, self.dequantised(codes, own, 0), self.dequantised(shifts, own * scale, 0)]
        geometry = {"pads": [taps // 2] * 4, "strides": [stride] * 2, "group": groups}
        return self.op("Conv", inputs, compute, ("n", outputs, "?", "?"), **geometry)

    def relu(self, x):
        return self.op("Relu", [x], lambda x: np.maximum(x, 0))

    def pool(self, x):
        def compute(x):
            return window(x, 3, 2, -np.inf).max((-2, -1))

        return self.op("MaxPool", [x], compute, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def window(x, taps, stride, fill):
    padded = np.pad(x, [(0, 0), (0, 0), *[(taps // 2, taps // 2)] * 2], constant_values=fill)
    return sliding_window_view(padded, (taps, taps), (2, 3))[:, :, ::stride, ::stride]


def blocks(g):
    stem, scale = g.rounded(g.relu(g.conv(g.image(3, 128), 24, 3)), g.scale(-1), 0)
    pooled = g.rounded(g.pool(stem), scale, 0)
    wide = g.rounded(g.relu(g.conv(pooled, 40, 1)), g.scale(1), 7)
    deep = g.rounded(g.conv(wide, 40, 3, groups=40), g.scale(2), 100)
    narrow, _ = g.rounded(g.conv(deep, 24, 3), g.scale(5), 131)
    total, scale = g.rounded(g.op("Add", [narrow, pooled[0]], np.add), g.scale(4), 121)
    return g.rounded(g.conv(g.rounded(g.relu(total), scale, 121), 48, 5, 2, groups=24), g.scale(6), 128)


@pytest.mark.parametrize(("isa", "dtype"), [*((isa, np.uint8) for isa in ISAS), (ISAS[0], np.int8)])
def test_a_network_stays_in_bytes_and_keeps_its_ties(isa, dtype):
    g = Network(dtype, exact=True)
    blocks(g)
    sizes = {"n": 2, "h": 19, "w": 26}
    model = g.check(g.codes[-1:], sizes, {"n": 1, "h": 1, "w": 3}, isa=isa)
    assert len(np.unique(g.expected(g.codes[-1:], g.feeds(sizes))[0])) > 30
    plan = replan(model._dispatcher, model._dispatcher.run_with(g.feeds(sizes))[1])[1].plan
    assert {buffer.dtype.bytes for step in plan.steps for buffer in step.writes} == {1}
    assert not any(isinstance(x, Map) and x.op is ops.DIV for nest in plan.lowered.nests for x in nest.values)


@pytest.mark.parametrize(("zero", "bias", "power"), [(0, 500, 4), (255, 500, 7), (128, 2**24, -6), (3, 500, -20)])
def test_any_scales_miss_by_one_code_at_most_and_seldom(zero, bias, power):
    g = Network(np.uint8, exact=False)
    x = g.image(20, zero)
    for taps, groups in (1, 1), (3, 20):
        y, _ = g.rounded(g.conv(x, 20, taps, groups=groups, weight=128, bias=bias), g.scale(power), 77)
    g.rounded(g.op("Sub", [y, y], np.subtract), g.scale(power - 14), 9)
    feeds = g.feeds({"n": 2, "h": 17, "w": 23})
    for got, want in zip(tileweld.compile(g.model(g.codes)).run(feeds), g.expected(g.codes, feeds), strict=True):
        assert abs(got.astype(int) - want).max() <= 1 and (got != want).mean() < 2e-3
