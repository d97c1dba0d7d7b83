"""What the property tests of whole layers share. Their oracle is PyTorch, in float64."""

import numpy as np
import torch
from sketch import F32

torch.set_num_threads(1)


def by_torch(function):
    return lambda *arrays: function(*(torch.tensor(array) for array in arrays)).numpy()


def normal(rng, shape):
    return rng.normal(size=shape)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def picks(rng, count, *options):
    return [pick(rng, *options) for _ in range(count)]


def weights(sketch, rng, shape, scale=1.0, constant=True, dtype=F32):
    value = rng.normal(0, scale, shape)
    return sketch.constant(value, dtype) if constant else sketch.input(shape, dtype, lambda *_: value)


def padded(x, before, after, fill=0.0):
    """On the last axes. Negative amounts crop."""
    amounts = [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair]
    return torch.nn.functional.pad(x, amounts, value=fill)


def image(sketch, rng, channels, least, dtype=F32):
    """An input whose other axes are mostly symbols, and sizes to run it at, the smallest among them."""
    names, spare = ["depth", "height", "width"][-len(least) :], {1: 70, 2: 20, 3: 7}[len(least)]
    sizes = [{"batch": 1, **dict(zip(names, least, strict=True))}]
    for batch in 1, 2, 3, 0:
        sizes.append({"batch": batch, **{n: sizes[0][n] + int(rng.integers(spare)) for n in names}})
    shape = ("batch", channels, *(name if rng.random() < 0.75 else sizes[1][name] for name in names))
    return sketch.input(shape, dtype, normal), sizes


def spans(window, dilations):
    return ((np.array(window) - 1) * dilations + 1).tolist()
