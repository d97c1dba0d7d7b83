"""Random pools and resizes, at symbolic sizes."""

import numpy as np
import pytest
import torch
from sketch import F32, Sketch
from torch.nn import functional
from torch_oracle import by_torch, image, pick, picks, spans


def random_pool(sketch, rng, x, name):
    rank = x.rank - 2
    window, strides, ceil = picks(rng, rank, 1, 2, 3), picks(rng, rank, 1, 2, 3), pick(rng, False, True)
    pads = [int(rng.integers(size // 2 + 1)) for size in window]
    attributes = {"kernel_shape": window, "strides": strides, "pads": pads * 2, "ceil_mode": int(ceil)}
    if name == "MaxPool":
        attributes["dilations"] = picks(rng, rank, 1, 2)
        function, rest = getattr(functional, f"max_pool{rank}d"), (attributes["dilations"], ceil)
    else:
        attributes["count_include_pad"] = pick(rng, 0, 1)
        function, rest = getattr(functional, f"avg_pool{rank}d"), (ceil, bool(attributes["count_include_pad"]))
    return sketch.op(name, [x], by_torch(lambda x: function(x, window, strides, pads, *rest)), **attributes)


@pytest.mark.parametrize("seed", range(6))
def test_pools(seed):
    sketch, rng, rank = Sketch(), np.random.default_rng(seed), (2, 1, 3)[seed % 3]
    x, sizes = image(sketch, rng, pick(rng, 1, 3, 16, 21), spans([3] * rank, 2))
    sketch.check([random_pool(sketch, rng, x, name) for name in ("MaxPool", "AveragePool", "AveragePool")], *sizes)


def random_resize(sketch, rng, x, mode):
    rank = x.rank - 2
    attributes, options = {"mode": mode}, {"mode": "bicubic"}
    if mode == "nearest":
        options["mode"] = pick(rng, "nearest", "nearest-exact")
        exact = options["mode"] == "nearest-exact"
        attributes["coordinate_transformation_mode"] = "half_pixel" if exact else "asymmetric"
        attributes["nearest_mode"] = "round_prefer_ceil" if exact else "floor"
    else:
        options["align_corners"] = rng.random() < 0.3
        attributes["coordinate_transformation_mode"] = "align_corners" if options["align_corners"] else "half_pixel"
        if mode == "linear":
            options["mode"] = ("linear", "bilinear", "trilinear")[rank - 1]
    antialias = rank == 2 and mode != "nearest" and not options["align_corners"] and rng.random() < 0.4
    if antialias:
        options["antialias"] = True
        attributes |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}

    # PyTorch finds the nearest element in float32, which is exact only for such scales and sizes.
    absent, binary = sketch.constant([], F32), mode == "nearest"
    if rng.random() < 0.5:
        options["scale_factor"] = picks(rng, rank, 0.5, 2.0, 4.0, *([] if binary else [0.75, 1.5, 3.0]))
        operands = [x, absent, sketch.constant([1, 1, *options["scale_factor"]], F32)]
    else:
        options["size"] = picks(rng, rank, 2, 4, 16, *([] if binary else [3, 7, 11]))
        leading = sketch.op("Shape", [x], lambda x: x.shape[:2], [2], np.int64, end=2)
        target = sketch.op("Concat", [leading, sketch.constant(options["size"])], np.append, axis=0)
        operands = [x, absent, absent, target]
    return sketch.op("Resize", operands, by_torch(lambda x, *_: functional.interpolate(x, **options)), **attributes)


@pytest.mark.parametrize("seed", range(6))
def test_resizes(seed):
    sketch, rng, rank = Sketch(), np.random.default_rng(seed), (2, 1, 2, 3, 2, 2)[seed % 6]
    x, sizes = image(sketch, rng, pick(rng, 1, 3, 16), [2] * rank)
    modes = ["nearest", "linear", "cubic" if rank == 2 else "linear"]
    sketch.check([random_resize(sketch, rng, x, mode) for mode in modes], *sizes)


def test_a_nan_wins_a_max_pool():
    sketch = Sketch()
    x = sketch.input((1, 9, "length"), F32, lambda rng, shape: rng.choice([np.nan, -np.inf, -3, -2, -1], shape))
    y = sketch.op("MaxPool", [x], by_torch(lambda x: torch.max_pool1d(x, 2, 1, 1)), kernel_shape=[2], pads=[1, 1])
    sketch.check([y], {"length": 1}, {"length": 37})
