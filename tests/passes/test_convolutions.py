"""Random convolutions, with what usually follows them, at symbolic sizes."""

import math

import numpy as np
import pytest
import torch
from sketch import F16, F32, F64, Sketch
from torch.nn import functional
from torch_oracle import by_torch, image, normal, padded, pick, picks, spans, weights

from tileweld.passes import winograd

ACTIVATIONS = {"Relu": torch.relu, "Sigmoid": torch.sigmoid, "HardSwish": functional.hardswish, "Tanh": torch.tanh}


def conv(sketch, rng, x, outputs, window, *, strides=None, dilations=None, pads=None, groups=1, constant=True):
    """`pads` is a list, or a mode of `auto_pad`."""
    rank = len(window)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    shape = (outputs, x.shape[1] // groups, *window)
    operands = [x, weights(sketch, rng, shape, math.prod(shape[1:]) ** -0.5, constant, x.dtype)]
    operands += [weights(sketch, rng, [outputs], 1, constant, x.dtype)] if rng.random() < 0.7 else []

    def compute(x, filters, bias=None):
        if isinstance(pads, str):
            space = np.array(x.shape[2:])
            total = np.maximum(spans(window, dilations) - (space - 1) % strides - 1, 0) * (pads != "VALID")
            before = (total + (pads == "SAME_LOWER")) // 2
            x = padded(x, before, total - before)
        else:
            x = padded(x, pads[:rank], pads[rank:])
        return getattr(functional, f"conv{rank}d")(x, filters, bias, strides, 0, dilations, groups)

    attributes = {"auto_pad" if isinstance(pads, str) else "pads": pads, "strides": strides, "dilations": dilations}
    return sketch.op("Conv", operands, by_torch(compute), (None, outputs, *[None] * rank), group=groups, **attributes)


def epilogue(sketch, rng, y, residual=None):
    if rng.random() < 0.6:
        scale, bias, mean = (weights(sketch, rng, y.shape[1:2], dtype=y.dtype) for _ in range(3))
        variance = sketch.constant(rng.uniform(0.5, 2, y.shape[1]), y.dtype)
        norm = by_torch(lambda y, scale, bias, *stats: functional.batch_norm(y, *stats, scale, bias, eps=2**-10))
        y = sketch.op("BatchNormalization", [y, scale, bias, mean, variance], norm, epsilon=2**-10)
    if residual:
        y = sketch.op("Add", [y, residual], np.add)
    if name := pick(rng, None, *ACTIVATIONS):
        y = sketch.op(name, [y], by_torch(ACTIVATIONS[name]))
    return y


def random_channels(rng, kind):
    """Inputs, outputs and groups."""
    if kind == "depthwise":
        groups = pick(rng, 2, 7, 16, 19, 48)
        return groups, groups * pick(rng, 1, 1, 2, 3), groups
    groups = pick(rng, 2, 3, 4) if kind == "grouped" else 1
    return groups * pick(rng, 1, 2, 3, 8, 17, 32), groups * pick(rng, 1, 2, 5, 16, 35), groups


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["plain", "grouped", "depthwise"])
def test_convolution(kind, seed):
    sketch, rng, rank = Sketch(), np.random.default_rng([seed, len(kind)]), (2, 1, 3, 2)[seed % 4]
    inputs, outputs, groups = random_channels(rng, kind)
    window = picks(rng, rank, 1, 2, 3, 3, *[5] * (rank < 3))
    strides, dilations = picks(rng, rank, 1, 1, 2, 3), picks(rng, rank, 1, 1, 2)
    pads = pick(rng, "VALID", "SAME_UPPER", "SAME_LOWER", *[picks(rng, 2 * rank, 0, 1, 1, 3)] * 3)
    least = [1] * rank if "SAME" in str(pads) else spans(window, dilations)
    x, sizes = image(sketch, rng, inputs, least, pick(rng, F32, F32, F32, F32, F16, F64))
    options = {"strides": strides, "dilations": dilations, "pads": pads, "groups": groups}
    y = conv(sketch, rng, x, outputs, window, constant=seed % 3 != 2, **options)
    sketch.check([epilogue(sketch, rng, y)], *sizes)


@pytest.mark.parametrize("seed", range(8))
def test_transposed_convolution(seed):
    sketch, rng, rank = Sketch(), np.random.default_rng(seed), (2, 1, 3, 2)[seed % 4]
    inputs, outputs, groups = random_channels(rng, pick(rng, "plain", "plain", "grouped", "depthwise"))
    window = picks(rng, rank, 1, 2, 3, 4)
    strides, dilations = picks(rng, rank, 1, 2, 2, 3), picks(rng, rank, 1, 1, 2, 3)
    pads, extra = picks(rng, 2 * rank, 0, 1, 2), [int(rng.integers(stride)) for stride in strides]
    x, sizes = image(sketch, rng, inputs, [1 + pads[axis] + pads[rank + axis] for axis in range(rank)])
    filters = weights(sketch, rng, (inputs, outputs // groups, *window), inputs**-0.5, constant=seed % 3 != 2)

    def compute(x, filters, bias):
        y = getattr(functional, f"conv_transpose{rank}d")(x, filters, bias, strides, 0, extra, groups, dilations)
        return padded(y, -np.array(pads[:rank]), -np.array(pads[rank:]))

    attributes = {"strides": strides, "dilations": dilations, "pads": pads, "output_padding": extra, "group": groups}
    operands, shape = [x, filters, weights(sketch, rng, [outputs])], (None, outputs, *[None] * rank)
    y = sketch.op("ConvTranspose", operands, by_torch(compute), shape, **attributes)
    sketch.check([epilogue(sketch, rng, y)], *sizes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tile", [2, 4])
def test_winograd(tile, seed, monkeypatch):
    """The tile is forced, since the choice depends on the CPU."""
    chosen = []
    monkeypatch.setattr(winograd, "best_cuts", lambda *_: chosen.append(tile) or (winograd.Cut(tile, 3),) * 2)
    sketch, rng = Sketch(), np.random.default_rng([seed, tile])
    inputs, same = pick(rng, 32, 35, 64), seed % 3 != 2
    x, sizes = image(sketch, rng, inputs, [1, 1] if same else [3, 3])
    pads = [1] * 4 if same else picks(rng, 4, 0, 1, 2)
    y = conv(sketch, rng, x, inputs if same else pick(rng, 32, 50), [3, 3], pads=pads)
    sketch.check([epilogue(sketch, rng, y, x if same else None)], *sizes)
    assert chosen


@pytest.mark.parametrize("seed", range(4))
def test_residual_block(seed):
    """Basic, bottleneck and inverted blocks. A tensor in the middle is an output too, so it cannot be folded away."""
    sketch, rng = Sketch(), np.random.default_rng(seed)
    width, inner = pick(rng, 24, 32, 64), pick(rng, 32, 48, 96)
    x, sizes = image(sketch, rng, width, [1, 1])
    window, pads = ([3, 3], [1] * 4) if seed % 4 == 0 else ([1, 1], None)
    first = conv(sketch, rng, x, inner, window, pads=pads)
    options = {"pads": [1] * 4, "groups": (1, 1, inner, 4)[seed % 4], "constant": rng.random() < 0.75}
    y = epilogue(sketch, rng, conv(sketch, rng, epilogue(sketch, rng, first), inner, [3, 3], **options))
    y = epilogue(sketch, rng, conv(sketch, rng, y, width, [1, 1]), x)
    sketch.check([y, first] if seed % 2 else [y], *sizes)


def test_branches_are_joined_gated_and_enlarged():
    sketch, rng = Sketch(), np.random.default_rng(0)
    x = sketch.input(("batch", 3, "height", "width"), F32, normal)
    stem = epilogue(sketch, rng, conv(sketch, rng, x, 16, [7, 7], strides=[2, 2], pads=[3] * 4))
    pooling = by_torch(lambda x: functional.max_pool2d(x, 3, 1, 1))
    branches = [
        sketch.op("MaxPool", [stem], pooling, kernel_shape=[3, 3], pads=[1] * 4),
        conv(sketch, rng, stem, 8, [1, 1]),
    ]
    joined = sketch.op("Concat", branches, lambda *parts: np.concatenate(parts, 1), (None, 24, None, None), axis=1)
    mean = sketch.op("GlobalAveragePool", [joined], lambda x: x.mean((2, 3), keepdims=True))
    gated = sketch.op("Mul", [joined, conv(sketch, rng, mean, 24, [1, 1])], np.multiply)
    operands = [gated, sketch.constant([], F32), sketch.constant([1, 1, 2, 2], F32)]
    enlarge = by_torch(lambda x, *_: functional.interpolate(x, scale_factor=2, mode="bilinear"))
    y = conv(sketch, rng, sketch.op("Resize", operands, enlarge, mode="linear"), 5, [3, 3], pads=[1] * 4)
    sketch.check([y], *({"batch": n, "height": h, "width": w} for n, h, w in [(1, 1, 1), (2, 13, 30), (1, 32, 17)]))
