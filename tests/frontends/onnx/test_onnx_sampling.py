"""Grids, regions and deformed windows, and the optimisers."""

import numpy as np
import pytest
from onnx_sketch import Sketch, assert_same, by_onnxruntime, by_reference, normal

import tileweld


def test_grid_sample():
    torch = pytest.importorskip("torch")
    s, x, grid = Sketch(20), normal(2, 3, 4, 5), 1.5 * normal(2, 3, 7, 2)
    names = s.input(x, ["n", "c", "h", "w"]), s.input(grid, ["n", "rows", "columns", 2])
    cases = [("linear", "zeros", 0), ("linear", "reflection", 1), ("nearest", "reflection", 0), ("cubic", "border", 1)]
    for mode, padding, corners in cases:
        s.output("GridSample", *names, mode=mode, padding_mode=padding, align_corners=corners)
    model = tileweld.compile(s.model(), strict=True)
    for got, (mode, padding, corners) in zip(model.run(s.feeds), cases, strict=True):
        mode = mode if mode == "nearest" else f"bi{mode}"
        want = torch.nn.functional.grid_sample(torch.tensor(x), torch.tensor(grid), mode, padding, bool(corners))
        assert_same(got, want.numpy(), f"{mode} {padding}")
    grid[0, 0, :3] = [[np.nan, 0], [np.inf, 0], [0, -1e30]]
    assert not model.run(s.feeds)[0][0, :, 0, :3].any()


def test_regions():
    s = Sketch(16)
    boxes = np.float32([[0, 0, 17, 13], [3.2, 1.5, 9.1, 30], [-6, 4, 2, 4.5], [5, 5, 5, 5], [30, 30, 40, 40]])
    x, regions = s.input(normal(2, 3, 30, 33), ["n", "c", "h", "w"]), s.input(boxes, ["r", 4])
    images = s.input(np.array([0, 1, 1, 0, 1]), ["r"])
    common = {"output_height": 9, "output_width": 10, "spatial_scale": 2.0}
    s.output("RoiAlign", x, regions, images, **common)
    s.output("RoiAlign", x, regions, images, mode="max", **common)
    s.output("RoiAlign", x, regions, images, sampling_ratio=2, coordinate_transformation_mode="output_half_pixel")
    numbered = s.step("Concat", s.step("Unsqueeze", s.step("Cast", images, to=1), [1]), regions, axis=1)
    s.output("MaxRoiPool", x, numbered, pooled_shape=[9, 10], spatial_scale=2.0)
    s.check(by_onnxruntime, {x: normal(1, 3, 20, 5), regions: boxes[1:2], images: np.array([0])})
    assert [y.shape[0] for y in tileweld.compile(s.model()).run({**s.feeds, regions: boxes[:0], images: []})] == [0] * 4


def test_deformable_convolution():
    s = Sketch(19)
    x, offsets, mask = (
        s.input(normal(2, c, *hw), ["n", c, *hw]) for c, hw in ((4, (5, 6)), (24, (3, 3)), (12, (3, 3)))
    )
    geometry = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1], "group": 2, "offset_group": 2}
    s.output("DeformConv", x, normal(6, 2, 2, 3), offsets, normal(6), mask, **geometry)
    s.check(by_onnxruntime)


def test_optimisers():
    s, domain = Sketch(), "ai.onnx.preview.training."
    steps = s.input(np.array(3))
    x, gradient, speed, squares = (s.input(abs(normal(5, seed=n))) for n in range(4))
    common = {"norm_coefficient": 0.1, "alpha": 0.8, "beta": 0.7}
    s.output(domain + "Adam", 0.1, steps, x, gradient, speed, squares, epsilon=0.01, count=3, **common)
    s.output(domain + "Momentum", 0.1, steps, x, gradient, speed, mode="nesterov", count=2, **common)
    s.output(domain + "Adagrad", 0.1, steps, x, speed, gradient, x, squares, squares, decay_factor=0.2, count=4)

    def in_float32(model, feeds):  # onnx.reference lets the count widen its results
        return [y.astype(np.float32) for y in by_reference(model, feeds)]

    s.check(in_float32, {**s.feeds, steps: np.array(0)})
