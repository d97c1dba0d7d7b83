"""Expansion, depthwise convolution and projection, as in MobileNetV2, against PyTorch in float64."""

import numpy as np
import onnx_sketch
import pytest
import torch
from sketch import F32, Sketch
from subgraphs import apply, normal

from tileweld.targets.cpu.runtime.solutions import observing


def conv(s, x, inputs, outputs, size=1, stride=1, groups=1):
    rng = np.random.default_rng(outputs)
    operands = [
        s.constant(rng.normal(0, 0.3, shape), F32) for shape in ((outputs, inputs // groups, size, size), outputs)
    ]

    def reference(*values):
        return torch.nn.functional.conv2d(*map(torch.from_numpy, values), stride, size // 2, groups=groups).numpy()

    return s.op("Conv", [x, *operands], reference, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)


@pytest.mark.parametrize(
    ("height", "width", "channels", "size", "stride", "isa"),
    [(56, 56, 96, 3, 1, None), (64, 50, 100, 3, 2, None), (96, 30, 100, 5, 1, "portable16")],
)
def test_the_depthwise_convolution_shares_a_kernel_with_the_projection(height, width, channels, size, stride, isa):
    s = Sketch()
    x = conv(s, s.input(("n", 12, height, width), F32, normal), 12, channels)
    x = apply(s, "Mul", x, apply(s, "Tanh", x))
    x = apply(s, "Max", conv(s, x, channels, channels, size, stride, groups=channels), 0)
    outputs = [conv(s, x, channels, 20)]
    model = s.check(outputs, dict(n=0), dict(n=1), isa=isa)
    assert len(model.kernels) == 2
    for schedule in 0, -1:

        def ranked(options, schedule=schedule):
            for option in options:
                option.eligible = option is options[schedule]

        with observing(model._dispatcher.first, lambda ranges, tiling: None, ranked):
            s.compare(model, outputs, dict(n=2))


@pytest.mark.parametrize(
    ("size", "attributes"),
    [
        (3, {"pads": [1, 1, 1, 1]}),
        (3, {"pads": [0, 3, 2, 0], "strides": [1, 2]}),
        (3, {"pads": [2, 2, 2, 2], "dilations": [2, 2]}),
        (5, {"pads": [2, 4, 2, 1]}),
    ],
)
def test_neighbouring_windows_share_loads_but_not_padding(size, attributes):
    s, sides = onnx_sketch.Sketch(), [(6, width) for width in range(2, 15)]
    x = s.input(onnx_sketch.normal(2, 20, 7, 7), ["n", 20, "h", "w"])
    s.output("Conv", x, onnx_sketch.normal(20, 1, size, size), group=20, **attributes)
    s.output("Conv", s.outputs.pop(), onnx_sketch.normal(8, 20, 1, 1))
    feeds = [{x: onnx_sketch.normal(2, 20, *side)} for side in sides]
    for each in feeds:
        each[x][0, 3, 2, -1] = np.nan  # next in memory to the start of the row below
    s.check(onnx_sketch.by_onnxruntime, *feeds, atol=1e-4)
