"""The rewrites that make convolutional models fast, and what only looks like their patterns."""

import numpy as np
import pytest
from sketch import F32, Sketch
from test_convolutions import conv
from torch.nn import functional
from torch_oracle import by_torch, normal, weights

from tileweld.passes import winograd
from tileweld.passes.winograd import DIRECT, Cut

LENGTHS = [{"batch": n, "length": length} for n, length in [(1, 1), (2, 7), (0, 5), (3, 60), (1, 601)]]


def force(monkeypatch, *cuts):
    """The choice depends on the CPU."""
    monkeypatch.setattr(winograd, "best_cuts", lambda node, _: cuts if max(node.window) > 1 else None)


def leaky(sketch, x):
    return sketch.op("LeakyRelu", [x], by_torch(lambda x: functional.leaky_relu(x, 0.25)), alpha=0.25)


@pytest.mark.parametrize(("taps", "dilation", "cut"), [(7, 12, Cut(5, 4)), (11, 1, Cut(4, 3)), (2, 5, Cut(3, 2))])
def test_residual_convolutions_along_one_axis(taps, dilation, cut, monkeypatch):
    force(monkeypatch, cut)
    sketch, rng, span = Sketch(), np.random.default_rng(taps), (taps - 1) * dilation
    x = conv(sketch, rng, sketch.input(("batch", 3, "length"), F32, normal), 19, [1])
    for pads in [span // 2, span - span // 2], [span, 0]:
        y = conv(sketch, rng, leaky(sketch, x), 19, [taps], dilations=[dilation], pads=pads)
        x = sketch.op("Add", [y, x], np.add)
    model = sketch.check([x], *LENGTHS)
    assert sum(not kernel.name.endswith("outliers") for kernel in model.kernels) <= 5


def test_wide_convolution_keeps_its_columns_tiled(monkeypatch):
    force(monkeypatch, Cut(4, 5))
    sketch, rng = Sketch(), np.random.default_rng(0)
    y = conv(sketch, rng, sketch.input(("batch", 300, 40), F32, normal), 330, [5], pads=[2, 2])
    sketch.check([leaky(sketch, y)], *LENGTHS[1:4])


@pytest.mark.parametrize("axis", [0, 1])
def test_one_axis_of_an_image(axis, monkeypatch):
    force(monkeypatch, *np.roll([Cut(4, 5), DIRECT], axis))
    sketch, rng = Sketch(), np.random.default_rng(axis)
    x = sketch.input(("batch", 8, "length", "width"), F32, normal)
    window, strides = np.roll([5, 2], axis).tolist(), np.roll([1, 3], axis).tolist()
    y = conv(sketch, rng, x, 17, window, strides=strides, dilations=[2, 2], pads=[4, 5, 4, 3])
    sketch.check([y], *({**sizes, "width": 13} for sizes in LENGTHS[:4]))


def test_spare_outputs_of_tiles_reach_no_statistic_mask_or_slice(monkeypatch):
    force(monkeypatch, Cut(6, 3))
    sketch, rng = Sketch(), np.random.default_rng(0)
    x, mask = (sketch.input(("batch", channels, "length"), F32, normal) for channels in (16, 1))
    y = sketch.op("Mul", [conv(sketch, rng, x, 16, [3], pads=[1, 1]), mask], np.multiply)
    y = sketch.op("Add", [y, weights(sketch, rng, (16, 1))], np.add)
    mean = sketch.op("GlobalAveragePool", [y], lambda y: y.mean(2, keepdims=True))
    centred = sketch.op("Sub", [y, mean], np.subtract)
    half = sketch.op("Slice", [y, *(sketch.constant([n]) for n in (0, 8, 1))], lambda y, *_: y[:, :8])
    sketch.check([centred, sketch.op("Tanh", [half], np.tanh)], *LENGTHS)


def test_the_model_chooses_winograd_only_where_there_are_channels_and_rows_to_repay_it(monkeypatch):
    chosen, choose = [], winograd.best_cuts
    monkeypatch.setattr(winograd, "best_cuts", lambda *arguments: chosen.append(choose(*arguments)))
    sketch, rng = Sketch(), np.random.default_rng(0)
    cases = [(128, "length", 1), (2, "length", 1), (128, 1, 1), (128, "length", 2)]
    inputs = [(sketch.input(("batch", channels, length), F32, normal), stride) for channels, length, stride in cases]
    outputs = [conv(sketch, rng, x, x.shape[1], [7], strides=[stride], pads=[3, 3]) for x, stride in inputs]
    sketch.check(outputs, LENGTHS[1])
    assert [cuts is not None for cuts in chosen] == [True, False, False, False]


def test_integer_convolution_of_one_channel_stays_exact():
    sketch, rng = Sketch(), np.random.default_rng(0)
    x = sketch.input((1, 1, 40, 200), np.uint8, lambda rng, shape: rng.integers(0, 256, shape))
    filters = sketch.constant(rng.integers(-128, 128, (96, 1, 15, 15)), np.int8)
    exact = by_torch(lambda x, filters: functional.conv2d(x.double(), filters.double()))
    sketch.check([sketch.op("ConvInteger", [x, filters], exact, dtype=np.int32)])


@pytest.mark.parametrize(
    ("side", "stride", "channels", "projected"), [(3, 1, 24, True), (5, 2, 19, False), (7, 1, 16, True)]
)
def test_neighbouring_depthwise_windows(side, stride, channels, projected):
    """With a projection, rows are merged, and a block of them must not cross the edge of an image."""
    sketch, rng = Sketch(), np.random.default_rng(side)
    x = sketch.input(("batch", channels, "height", "width"), F32, normal)
    y = conv(sketch, rng, x, channels, [side] * 2, strides=[stride] * 2, pads=[side // 2] * 4, groups=channels)
    y = conv(sketch, rng, leaky(sketch, y), 8, [1, 1]) if projected else y
    sketch.check([y], *({"batch": 2, "height": h, "width": w} for h in (1, 9) for w in (*range(1, 16), 45)))


def embedding(classes, matrix, dtype=np.int32, on=None):
    sketch = Sketch()
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, *range(max(limits.min, -4), 26)], dtype)
    codes = sketch.input(("batch", "length", 1), dtype, lambda rng, shape: rng.choice(values, shape))
    hot = sketch.op("Equal", [codes, sketch.constant(classes, dtype)], np.equal, dtype=bool)
    if on is None:
        rows = sketch.op("Cast", [hot], lambda x: x, dtype=F32, to=1)
    else:
        rows = sketch.op("Where", [hot, sketch.constant(on, F32), sketch.constant(0, F32)], np.where, dtype=F32)
    model = sketch.check([sketch.op("MatMul", [rows, sketch.constant(matrix, F32)], np.matmul)], *LENGTHS)
    return not any("tw_contract" in kernel.source for kernel in model.kernels)


MATRIX = np.random.default_rng(0).normal(size=(20, 13))


@pytest.mark.parametrize(("first", "dtype", "on"), [(0, np.int32, None), (-2, np.int64, 1), (3, np.uint8, None)])
def test_one_hot_rows_are_looked_up(first, dtype, on):
    assert embedding(first + np.arange(20), MATRIX, dtype, on)


def test_what_only_looks_one_hot_is_multiplied():
    infinite = MATRIX.copy()
    infinite[3, 5] = np.inf
    assert not embedding(np.arange(20), infinite)
    assert not embedding(np.arange(20) // 2, MATRIX)
    assert not embedding(np.arange(20), MATRIX, on=2)
