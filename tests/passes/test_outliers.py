"""An output depends only on what its op reads: a NaN, an infinity or a no-data marker reaches no other.

The oracles add up each op's own products in float64. An error is judged against the products of that very output.
"""

import itertools

import numpy as np
import onnxruntime
import pytest
import torch
from sketch import F32, Sketch
from test_fast_convolutions import force
from torch.nn import functional

import tileweld
from tileweld.passes.winograd import DIRECT, Cut

LARGEST = float(np.finfo(np.float32).max)
MARKERS = [np.nan, np.inf, -np.inf, 1e20, -3.4e38, 1e9, -9999]


def taps_of(filters):
    return itertools.product(*map(range, filters.shape[2:]))


def places(tap, counts, strides, dilations):
    geometry = zip(tap, counts, strides, dilations, strict=True)
    return ..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in geometry)


def convolved(x, filters, strides, dilations, pads):
    rank = len(strides)
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    counts = (np.array(x.shape[2:]) - (np.array(filters.shape[2:]) - 1) * dilations - 1) // strides + 1
    return sum(
        np.einsum("nc...,kc->nk...", x[places(tap, counts, strides, dilations)], filters[(..., *tap)])
        for tap in taps_of(filters)
    )


def transposed(x, filters, strides, dilations, pads, output_padding, group):
    rank, (batch, _, *space) = len(strides), x.shape
    full = (np.array(space) - 1) * strides + (np.array(filters.shape[2:]) - 1) * dilations + 1 + output_padding
    y = np.zeros((batch, group, filters.shape[1], *full))
    for tap in taps_of(filters):
        matrices = filters[(..., *tap)].reshape(group, -1, filters.shape[1])
        products = np.einsum("ngc...,gck->ngk...", x.reshape(batch, group, -1, *space), matrices)
        y[places(tap, space, strides, dilations)] += products
    return y.reshape(batch, -1, *full)[(..., *map(slice, pads[:rank], full - pads[rank:]))]


def planted(rng, x, marker):
    """In a few pixels and in a box, in one channel or in all."""
    x = x.copy()
    for extent in 1, 1, 1, 5:
        box = (slice(start := rng.integers(size), start + extent) for size in x.shape[2:])
        x[(rng.integers(len(x)), rng.integers(x.shape[1]) if rng.random() < 0.5 else slice(None), *box)] = marker
    return x


def assert_own_products(got, linear, *operands, epilogue=lambda y: y, tolerance=2e-5):
    """Sums that can overflow may come out either way, by their order."""
    operands = [x.astype(np.float64) for x in operands]
    with np.errstate(all="ignore"):
        want = epilogue(linear(*operands))
        magnitude = linear(*(np.where(np.isfinite(x), np.abs(x), 0) for x in operands))
        wrong = ~np.where(np.isfinite(want), np.abs(got - want) <= tolerance * magnitude, np.equal(got, want))
    wrong &= (magnitude < LARGEST) & ~(np.isnan(got) & np.isnan(want))
    assert not wrong.any(), f"{wrong.sum()} are wrong, as {got[wrong][0]} for {want[wrong][0]}"


def convolution(filters, op="Conv", constant=True, activation=None, **attributes):
    """A function of the input, for any size."""
    sketch, rank = Sketch(), filters.ndim - 2
    x = sketch.input(("batch", filters.shape[op == "Conv"], *["depth", "height", "width"][-rank:]))
    y = sketch.op(
        op, [x, sketch.constant(filters, F32) if constant else sketch.input(filters.shape)], None, **attributes
    )
    model = tileweld.compile(sketch.model([sketch.op(activation, [y], None) if activation else y]))
    return lambda x, filters=filters: model.run({i.name: v for i, v in zip(model.inputs, (x, filters), strict=False)})[
        0
    ]


WINOGRAD = {
    "F(4, 3)": ([Cut(4, 3)] * 2, [3, 3], [1, 1], [1, 1], [1, 1, 1, 1], [21, 18]),
    "F(2, 3), and windows of padding": ([Cut(2, 3)] * 2, [3, 3], [1, 1], [1, 1], [4, 0, 1, 3], [9, 14]),
    "dilated pieces with a spare tap": ([Cut(5, 4)], [7], [1], [3], [9, 9], [150]),
    "one axis of three": ([DIRECT, Cut(4, 3), DIRECT], [2, 5, 2], [2, 1, 3], [1, 2, 2], [1, 4, 0, 0, 3, 1], [5, 23, 9]),
}


@pytest.mark.parametrize("case", WINOGRAD)
def test_winograd_spreads_nothing(case, monkeypatch):
    cuts, window, strides, dilations, pads, space = WINOGRAD[case]
    force(monkeypatch, *cuts)
    rng, geometry = np.random.default_rng(len(case)), {"strides": strides, "dilations": dilations, "pads": pads}
    filters = (rng.uniform(0.02, 0.06, shape := (21, 19, *window)) * rng.choice([-1, 1], shape)).astype(F32)
    filters[:, 0] *= 1e-6  # a channel in other units
    filters[:, 1] = 0
    filters[3, ..., -1] = 0  # a masked filter
    run = convolution(filters, activation="Abs", **geometry)

    def check(x):
        x = x.astype(F32)
        assert_own_products(run(x), lambda *both: convolved(*both, **geometry), x, filters, epilogue=np.abs)

    plain = rng.normal(size=(2, 19, *space))
    units = np.r_[1e6, np.ones(18)].reshape(-1, *[1] * len(space))
    for marker in MARKERS:
        check(planted(rng, plain * units, marker))
        check(planted(rng, planted(rng, plain, marker), rng.choice(MARKERS)))
        check(planted(rng, plain * 0, marker))
    for scale in 2.0**-110, 2.0**-60, 2.0**70:
        check(planted(rng, plain, 1e9) * scale)
    check(np.sign(plain) * 3e37)  # overflows the transforms, and no sum
    check(np.where(rng.random(plain.shape) < 0.02, np.nan, plain))
    check(np.where(units > 1, 1, np.where(np.arange(19).reshape(units.shape) == 1, 3e38, plain)))


def test_outliers_between_convolutions_with_cropped_tiles(monkeypatch):
    """The second reads its input in the whole tiles of the first."""
    force(monkeypatch, Cut(4, 3), Cut(4, 3))
    sketch, rng = Sketch(), np.random.default_rng(0)
    first, second = rng.uniform(0, 0.02, (2, 16, 16, 3, 3)).astype(F32)
    y = sketch.input(("batch", 16, "height", "width"))
    for filters in first, second:
        y = sketch.op("Relu", [sketch.op("Conv", [y, sketch.constant(filters, F32)], None, pads=[1] * 4)], None)
    one, several = (tileweld.compile(sketch.model([y]), threads=count) for count in (1, 3))

    def both(x):
        for filters in first, second:
            x = convolved(x, filters, [1, 1], [1, 1], [1] * 4)
        return x

    for marker, side in (np.nan, 61), (np.inf, 30), (1e20, 43):
        x = planted(rng, rng.uniform(1, 2, (2, 16, 41, side)), marker).astype(F32)
        (got,) = one.run({"t0": x})
        assert_own_products(got, both, x)
        np.testing.assert_array_equal(several.run({"t0": x})[0], got)


def test_ordinary_tiles_keep_the_rounding_of_winograd(monkeypatch):
    """Whole numbers are exact in a direct sum, and in Winograd's they are not."""
    force(monkeypatch, Cut(4, 3), Cut(4, 3))
    rng = np.random.default_rng(0)
    run = convolution(rng.integers(-9, 10, (16, 16, 3, 3)).astype(F32), pads=[1] * 4)
    x = np.maximum(rng.integers(-30, 20, (1, 16, 22, 22)), 0) * (rng.random((22, 22)) < 0.9)
    x[0, 3, 9, 9] = 100_000
    y = np.pad(run(x.astype(F32))[0], [(0, 0), (0, 2), (0, 2)])
    direct = (y == np.rint(y)).reshape(16, 6, 4, 6, 4).all((0, 2, 4))
    assert np.argwhere(direct).tolist() == [[2, 2]]


@pytest.mark.parametrize("weight", [np.inf, 3e38])
def test_winograd_takes_no_filters_that_it_would_spoil(weight, monkeypatch):
    force(monkeypatch, Cut(4, 3), Cut(4, 3))
    rng = np.random.default_rng(0)
    filters, x = rng.normal(size=(16, 16, 3, 3)).astype(F32), rng.uniform(-0.2, 0.2, (1, 16, 9, 9)).astype(F32)
    filters[2, 3, 1] = weight
    assert_own_products(convolution(filters)(x), lambda *both: convolved(*both, [1, 1], [1, 1], [0] * 4), x, filters)


TRANSPOSED = {
    "spare taps": ([3, 3], [2, 2], [1, 1], [1, 0, 1, 2], [1, 0], 1),
    "a window narrower than its stride": ([2], [3], [1], [0, 0], [2], 2),
    "depthwise and dilated": ([5, 2], [3, 2], [2, 2], [2, 0, 0, 1], [0, 1], 6),
    "padding alone": ([4, 3], [2, 1], [1, 1], [1, 1, 1, 1], [0, 0], 1),
    "no overlap": ([2], [2], [1], [0, 0], [1], 3),
}


@pytest.mark.parametrize(("case", "constant"), [*((case, True) for case in TRANSPOSED), ("padding alone", False)])
def test_transposed_convolution_multiplies_no_zero_of_its_own(case, constant):
    window, *rest = TRANSPOSED[case]
    geometry = dict(zip(("strides", "dilations", "pads", "output_padding", "group"), rest, strict=True))
    rng = np.random.default_rng(len(case))
    plain = rng.normal(0, 0.2, (6, 18 // geometry["group"], *window)).astype(F32)
    spoiled = plain.copy()
    spoiled[0, 0].flat[0], spoiled[3, 1].flat[-1] = np.inf, np.nan
    run = convolution(spoiled, "ConvTranspose", constant, **geometry)
    for filters in [spoiled] if constant else [spoiled, plain]:
        for marker in MARKERS[:4]:
            x = planted(rng, rng.normal(size=(2, 6, *rng.integers(7, 20, len(window)))), marker).astype(F32)
            assert_own_products(run(x, filters), lambda *both: transposed(*both, **geometry), x, filters)


def assert_as_onnx_runtime(sketch, outputs, *shapes):
    """With one outlier at each place in turn, along the batch."""
    source = sketch.model(outputs, 20)
    source.ir_version = 9
    model, session = tileweld.compile(source), onnxruntime.InferenceSession(source.SerializeToString())
    for (height, width), marker in itertools.product(shapes, (np.nan, np.inf)):
        x = np.random.default_rng(0).normal(size=(height * width, 1, height, width)).astype(F32)
        np.fill_diagonal(x.reshape(len(x), -1), marker)
        for got, want in zip(model.run({"t0": x}), session.run(None, {"t0": x}), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)


def test_resizing_reads_only_the_support_of_its_kernel():
    sketch = Sketch()
    x = sketch.input(("batch", 1, "height", "width"))
    nothing = sketch.constant([], F32)
    operands = [x, nothing, nothing, sketch.constant([3, 5])]
    options = [{"antialias": 1}, {"antialias": 1, "mode": "cubic", "exclude_outside": 1}]
    options += [{"coordinate_transformation_mode": "align_corners"}]
    outputs = [sketch.op("Resize", operands, None, **{"mode": "linear", "axes": [2, 3], **each}) for each in options]
    assert_as_onnx_runtime(sketch, outputs, (9, 12), (3, 5))


def test_sampling_beyond_the_border_reads_only_the_border():
    sketch = Sketch()
    grid = sketch.constant(np.tile([[-3, 0.1], [0.3, 2], [-2, -2], [0.2, 0.4]], (20, 1, 1, 1)), F32)
    y = sketch.op("GridSample", [sketch.input((20, 1, 4, 5)), grid], None, padding_mode="border", align_corners=1)
    source = sketch.model([y], 20)
    x = np.eye(20, dtype=F32).reshape(20, 1, 4, 5)
    run = tileweld.compile(source).run
    (name,) = (tensor.name for tensor, _ in sketch.inputs)
    weights = functional.grid_sample(torch.tensor(x), torch.tensor(grid.compute()).float(), "bilinear", "border", True)
    for marker in np.nan, np.inf:
        np.testing.assert_array_equal(run({name: np.where(x, F32.type(marker), x)})[0], np.where(weights, marker, 0))


@pytest.mark.parametrize("bins", [9, "bins"])
def test_inverse_real_dft_ignores_the_imaginary_parts_that_no_real_signal_has(bins):
    def spectra(rng, shape):
        x = rng.normal(size=shape)
        x[:, [0, -1], 1] = np.reshape(MARKERS, (-1, 1))
        return x

    sketch = Sketch()
    x = sketch.input((len(MARKERS), bins, 2), F32, spectra)
    y = sketch.op(
        "DFT", [x], lambda x: np.fft.irfft(x.astype(np.float64).view(np.complex128), axis=1), inverse=1, onesided=1
    )
    sketch.check([y], {"bins": 9})
