"""The attributes of convolutions, pools and resizes that PyTorch has no counterpart for."""

from __future__ import annotations

import itertools

import numpy as np
import pytest
from onnx_sketch import Sketch, by_onnxruntime, by_reference, normal

import tileweld

SYMBOLIC = ["n", 2, "h", "w"]
COUNT_PARTIAL = {"ceil_mode": 1, "count_include_pad": 1}


def images(*sizes: tuple[int, int]) -> list[dict[str, np.ndarray]]:
    return [{"x0": normal(2, 2, *size)} for size in sizes]


def test_transposed_convolutions_find_their_own_padding() -> None:
    s = Sketch()
    x, filters = s.input(normal(1, 2, 4, 5), SYMBOLIC), normal(2, 3, 3, 4)
    for mode in "SAME_UPPER", "SAME_LOWER", "VALID":
        s.output("ConvTranspose", x, filters, strides=[2, 3], auto_pad=mode)
    s.output("ConvTranspose", x, filters, strides=[2, 3], output_shape=[8, 13])
    s.check(by_onnxruntime, *images((5, 5), (4, 6)))
    with pytest.raises(tileweld.TileweldError, match="output_shape is too large"):
        tileweld.compile(s.model()).run(images((2, 5))[0])


def test_a_max_pool_gives_the_position_of_its_first_maximum() -> None:
    s = Sketch()
    x = s.input(normal(2, 2, 7, 5).round(), SYMBOLIC)
    s.output("MaxPool", x, count=2, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1)
    s.output("MaxPool", x, count=2, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1)
    s.check(by_onnxruntime, *images((3, 2), (8, 19)))


def test_pools_pad_themselves_and_dilate() -> None:
    s = Sketch()
    x = s.input(normal(1, 2, 7, 6), SYMBOLIC)
    s.output("MaxPool", x, kernel_shape=[3, 2], strides=[2, 1], auto_pad="SAME_LOWER")
    s.output("AveragePool", x, kernel_shape=[3, 4], strides=[2, 3], auto_pad="SAME_UPPER")
    s.output("AveragePool", x, kernel_shape=[2, 3], strides=[2, 2], dilations=[2, 2], pads=[1, 2, 0, 1], ceil_mode=1)
    for p in 1, 2, 3:
        s.output("LpPool", x, p=p, kernel_shape=[2, 3], strides=[1, 2], pads=[1, 0, 0, 1])
    s.check(by_onnxruntime, *images((4, 5), (10, 21)))


def test_every_way_to_find_the_nearest_element() -> None:
    s = Sketch()
    x = s.input(np.arange(12), ["n"])
    coordinates = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    for mode, rounding in itertools.product(coordinates, ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")):
        for scale in 0.25, 2.0:
            s.output("Resize", x, None, [scale], coordinate_transformation_mode=mode, nearest_mode=rounding)
    s.check(by_reference, *({"x0": np.arange(n)} for n in (4, 8, 36)))


def test_interpolation_crops_keeps_aspect_ratios_and_excludes_the_outside() -> None:
    s = Sketch()
    x = s.input(normal(1, 2, 5, 9), SYMBOLIC)
    for policy in "not_larger", "not_smaller":
        s.output("Resize", x, None, None, [7, 6], axes=[3, 2], mode="linear", keep_aspect_ratio_policy=policy)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    s.output("Resize", x, [0.25, -0.375, 0.875, 1.25], None, [1, 7], axes=[2, 3], mode="linear", **crop)
    s.output("Resize", x, None, [1.75], axes=[-1], mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5)
    s.output("Resize", x, None, [0.375], axes=[2], mode="linear", antialias=1)
    s.output("Resize", x, None, [1.375], axes=[2], mode="linear", coordinate_transformation_mode="half_pixel_symmetric")
    s.check(by_reference, *images((3, 3), (14, 4)))


def test_a_scale_is_the_decimal_that_it_was_written_as() -> None:
    s = Sketch()
    s.output("Resize", s.input(normal(2, 10), [2, "n"]), None, [1.0, 0.7], mode="linear")
    assert s.run()[0].shape == (2, 7)
    s.check(by_onnxruntime)


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_old_opsets_resize_from_the_corner(op: str, opset: int) -> None:
    s = Sketch(opset)
    x = s.input(normal(1, 2, 3, 4), SYMBOLIC)
    for mode in "nearest", "linear":
        s.output(op, x, [1.0, 1.0, 2.0, 2.5], mode=mode)
    s.check(by_onnxruntime, *images((1, 7)))


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2], "auto_pad": "VALID", "ceil_mode": 1}),
        ("AveragePool", [], {"kernel_shape": [2, 2], "strides": [3, 3], "dilations": [2, 2], **COUNT_PARTIAL}),
        ("ConvTranspose", [normal(2, 1, 1, 1)], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("Resize", [[0.0, 0.5], [2.0]], {"axes": [2], "coordinate_transformation_mode": "tf_crop_and_resize"}),
    ],
)
def test_what_engines_read_in_different_ways_is_refused(op: str, operands: list, attributes: dict) -> None:
    s = Sketch()
    s.output(op, s.input(normal(1, 2, 5, 5)), *operands, **attributes)
    with pytest.raises(tileweld.UnsupportedError):
        s.run()


@pytest.mark.parametrize(
    ("operand", "attributes", "message"),
    [
        (normal(4, 3, 3, 3), {}, "channels"),
        (normal(4, 2, 9, 3), {}, "does not fit"),
        (normal(4, 2, 3, 3), {"strides": [0, 1]}, "strides"),
        (normal(4, 2, 3, 3), {"pads": [1, 1]}, "pads"),
        (normal(3, 1, 3, 3), {"group": 2}, "groups"),
    ],
)
def test_an_invalid_convolution_says_why(operand: np.ndarray, attributes: dict, message: str) -> None:
    s = Sketch()
    s.output("Conv", s.input(normal(1, 2, 5, 5), SYMBOLIC), operand, **attributes)
    with pytest.raises(tileweld.TileweldError, match=message):
        s.run()
