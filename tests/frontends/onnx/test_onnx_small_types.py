"""Casts to and from the types of at most 8 bits, against ml_dtypes, and bit casts."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_sketch import Sketch, by_reference

import tileweld
from tileweld.frontends.onnx.tensors import CODED

FLOATS = {code: dtype for code, dtype in CODED.items() if "float" in dtype.name and "e8m0" not in dtype.name}


def every_value(dtype):
    info = ml_dtypes.iinfo(dtype) if "int" in dtype.name else ml_dtypes.finfo(dtype)
    return np.arange(2**info.bits, dtype=np.uint8).view(dtype)


def assert_identical(got, want):
    """But for the sign and the payload of a NaN."""
    assert got.dtype == want.dtype
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[got == 0]))


def test_floats_round_to_even_and_saturate_or_not():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)  # they hold every tie
    ties = halves[np.isfinite(halves)].astype(np.float32)
    s = Sketch(25)
    values = np.concatenate([np.nextafter(ties, 1e9), np.nextafter(ties, -1e9), ties, [1e38, np.inf, -np.inf, 1e-44]])
    x = s.input(np.append(values, np.nan).astype(np.float32))
    for code in FLOATS:
        s.output("Cast", x, to=code)
        s.output("Cast", x, to=code, saturate=0)
    for got, want in zip(s.run(), by_reference(s.model(), s.feeds), strict=True):
        has_nan = want.dtype.name.startswith("float8")
        assert_identical(got[: None if has_nan else -1], want[: None if has_nan else -1])


def test_doubles_round_once_and_old_opsets_keep_their_meaning():
    s = Sketch(21)
    x = s.input(np.array([1.0625 + 1e-12, 1.0625, np.inf, 1e300]))
    s.output("Cast", x, to=TensorProto.FLOAT8E4M3FN)
    s.output("CastLike", x, np.zeros(1, ml_dtypes.float8_e4m3fnuz))
    np.testing.assert_array_equal(np.float32(s.run()), [[1.125, 1, 448, 448], [1.125, 1, np.nan, 240]])


def test_powers_of_two_round_in_each_mode():
    s = Sketch(25)
    x = s.input(np.float32([0, 2.0**-130, 2.0**-127, 1, 1.25, 1.5, 2.0**127, 3e38, np.inf, np.nan]))
    for mode, saturate in ("up", 1), ("down", 1), ("nearest", 0):
        s.output("Cast", x, to=TensorProto.FLOAT8E8M0, round_mode=mode, saturate=saturate)
    assert [y.view(np.uint8).tolist() for y in s.run()] == [  # the first and the last are the specification's table
        [0, 0, 0, 127, 128, 128, 254, 254, 254, 255],
        [0, 0, 0, 127, 127, 127, 254, 254, 254, 255],
        [255, 255, 0, 127, 127, 128, 254, 255, 255, 255],
    ]


def test_every_code_decodes_and_integers_wrap():
    s, wanted = Sketch(25), []
    whole = s.input(np.arange(-20, 20))
    for code, dtype in CODED.items():
        s.output("Cast", s.input(every_value(dtype)), to=TensorProto.FLOAT)
        wanted.append(every_value(dtype).astype(np.float32))
        if "int" in dtype.name:
            s.output("Cast", whole, to=code)
            wanted.append(s.feeds[whole].astype(dtype))
    for got, want in zip(s.run(), wanted, strict=True):
        assert_identical(got, want)


def test_small_types_move_and_are_tested():
    s, values = Sketch(25), every_value(CODED[TensorProto.FLOAT8E5M2])
    x = s.step("Transpose", s.step("Reshape", s.input(values), [8, 32]))
    s.output("Flatten", s.step("Unsqueeze", s.step("Pad", x, [1, 0, 0, 2], values[60]), [0]), axis=2)
    s.output("IsNaN", x)
    s.output("IsInf", x, detect_negative=0)
    s.output("ConstantOfShape", s.step("Shape", x), value=numpy_helper.from_array(values[70:71]))
    s.output("Constant", value=helper.make_tensor("", TensorProto.INT4, [3], [-8, 0, 7]))
    s.check(by_reference, rtol=0, atol=0)


def test_bit_casts_keep_every_pattern():
    s, rng = Sketch(26), np.random.default_rng(0)
    pairs = [
        (np.uint16, np.float16),
        (np.int16, ml_dtypes.bfloat16),
        (np.int32, np.float32),
        (np.float64, np.uint64),
        (np.int8, ml_dtypes.float8_e4m3fn),
        (np.uint32, np.int32),
    ]
    for source, target in pairs:
        x = s.input(rng.integers(0, 256, 8 * 4099, np.uint8).view(source), ["n"])
        s.output("BitCast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))
    for got, given, (_, target) in zip(s.run(), s.feeds.values(), pairs, strict=True):
        assert (got.dtype, got.tobytes()) == (target, given.tobytes())
    s.output("BitCast", x, to=TensorProto.DOUBLE)
    with pytest.raises(tileweld.TileweldError, match="32 bits as a type of 64"):
        s.run()


def test_packed_blocks_with_a_scale_for_each_group():
    s, rng = Sketch(29), np.random.default_rng(0)
    for name, size in {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210}.items():
        blocks = rng.integers(0, 256, 4 * size, np.uint8)
        x = s.input(blocks) if name == "q4_k" else blocks  # a constant takes the same formula, and needs no kernel
        s.output("DequantizePacked", x, format=f"gguf:{name}", shape=[2, 512])
    s.check(by_reference, rtol=1e-6, atol=0)
