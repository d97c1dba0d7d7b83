"""Formats, storage shapes and `transdata`, against Huawei's published vectors and the formulas, cell by cell."""

import json
import math
from itertools import permutations
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tileweld import TileweldError
from tileweld.ascend import Format, storage_shape, transdata
from tileweld.frontends.ascir.model import GE_DTYPES
from tileweld.ir.blocked import arrange
from tileweld.ir.dtypes import DType
from tileweld.ir.graph import axes_of
from tileweld.ir.sizes import Symbol, evaluate
from tileweld.targets.ascend.formats.numbers import DataType, Primary

SAMPLES = Path(__file__).resolve().parents[4] / "shared/ascend/samples"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="Huawei's samples are not beside the checkout")
IMAGES, VOLUMES = ("NCHW", "NHWC", "HWCN", "CHWN"), ("NCDHW", "NDHWC", "DHWCN")


@needs_samples
def test_every_published_data_vector_matches():
    paths = sorted((SAMPLES / "layout-data").glob("*.json"))
    assert len(paths) == 98
    for path in paths:
        case = json.loads(path.read_text())
        dtype = {"uint16 bits": np.uint16, "uint8 bits": np.uint8, "decimal": np.float32}[case["encoding"]]
        given = np.array(case["input"], dtype).reshape(case["src_shape"])
        shape = case["src_shape" if case["src_format"] in (*IMAGES, "ND") else "dst_shape"]
        got = transdata(given, case["src_format"], case["dst_format"], shape, case["groups"], case["c0"])
        assert list(got.shape) == case["dst_shape"], path.name
        assert got.tobytes() == np.array(case["expected"], dtype).tobytes(), path.name


@needs_samples
def test_every_published_shape_matches():
    cases = json.loads((SAMPLES / "layout-shapes.json").read_text())
    assert len(cases) == 226
    for case in cases:
        c0 = DataType[case["dtype"]].c0()
        got = storage_shape(case["src_shape"], case["src_format"], case["dst_format"], case["groups"], c0)
        assert list(got) == case["expected_shape"], case


def counted(shape, dtype=np.int32):
    return np.arange(1, math.prod(shape) + 1).reshape(shape).astype(dtype)


def cd(a, b):
    return -(-a // b)


def by_formula(name, sizes, c0, groups):
    """The storage shape, and each element's cell, from sizes and an index in NCDHW order."""
    outputs, channels, depth, height, width = sizes
    each = outputs // groups
    pack = min(math.lcm(c0 // math.gcd(channels, c0), 16 // math.gcd(each, 16)), groups)
    c1 = cd(pack * channels, c0)

    def fractal(n, c, d, h, w):
        group = n // each
        ci, co = group % pack * channels + c, group % pack * each + n % each
        return (((group // pack * depth + d) * c1 + ci // c0) * height + h) * width + w, co // 16, co % 16, ci % c0

    return {
        "NC1HWC0": ((outputs, c1, height, width, c0), lambda n, c, d, h, w: (n, c // c0, h, w, c % c0)),
        "NDC1HWC0": ((outputs, depth, c1, height, width, c0), lambda n, c, d, h, w: (n, d, c // c0, h, w, c % c0)),
        "C1HWNCoC0": ((c1, height, width, outputs, c0, c0), lambda n, c, d, h, w: (c // c0, h, w, n, c % c0, c % c0)),
    }.get(name, ((cd(groups, pack) * depth * c1 * height * width, cd(pack * each, 16), 16, c0), fractal))


@pytest.mark.parametrize("name", ["NC1HWC0", "NDC1HWC0", "FRACTAL_Z", "FRACTAL_Z_3D", "C1HWNCoC0"])
def test_each_element_goes_where_the_formula_says_and_comes_back(name):
    rng = np.random.default_rng(len(name))
    for _ in range(25):
        plain = str(rng.choice(IMAGES + VOLUMES if "D" in name else IMAGES))
        groups, c0 = int(rng.choice([1, 2, 5, 20])) if "Z" in name else 1, int(rng.choice([8, 16, 32]))
        outputs, channels = groups * int(rng.choice([1, 3, 8, 17][: 4 - (groups > 5)])), int(rng.choice([1, 4, 16, 19]))
        sizes = (outputs, channels, int(rng.integers(1, 3)) if "D" in plain else 1, *rng.integers(1, 3, 2).tolist())
        logical = counted(sizes)
        shape, cell = by_formula(name, sizes, c0, groups)
        want = np.zeros(shape, np.int32)
        for index in np.ndindex(*sizes):
            want[cell(*index)] = logical[index]
        given = np.einsum(f"NCDHW->{plain}", logical)
        got = transdata(given, plain, name, groups=groups, c0=c0)
        np.testing.assert_array_equal(got, want, strict=True)
        littered = np.where(got == 0, -7, got)
        np.testing.assert_array_equal(transdata(littered, name, plain, given.shape, groups), given, strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (16, 32), (17, 5), (2, 3, 18, 33)])
@pytest.mark.parametrize("dtype", [np.int8, np.float16, ml_dtypes.bfloat16, np.float32, np.bool_, ">f4"])
def test_matrices_become_fractals(shape, dtype):
    x, c0 = counted(shape, dtype), 32 if dtype is np.int8 else 16
    *batch, rows, columns = shape
    padded = np.zeros((*batch, cd(rows, 16) * 16, cd(columns, c0) * c0), dtype)
    padded[..., :rows, :columns] = x
    want = np.moveaxis(padded.reshape(*batch, cd(rows, 16), 16, cd(columns, c0), c0), -2, -4)
    got = transdata(x, "ND", "FRACTAL_NZ")
    assert (got.dtype, got.shape, got.tobytes()) == (x.dtype, want.shape, want.tobytes())
    assert transdata(got, "FRACTAL_NZ", "ND", shape).tobytes() == x.tobytes()
    if not batch:
        assert transdata(x.T, "ND", "FRACTAL_Z").tobytes() == want.tobytes()
        assert transdata(got, "FRACTAL_Z", "ND", shape[::-1]).tobytes() == x.T.tobytes()


def test_plain_formats_are_transposes_and_results_are_new_arrays():
    for source, result in (*permutations(IMAGES, 2), *permutations(VOLUMES, 2)):
        x = counted((2, 3, 4, 5, 6)[: len(source)])
        np.testing.assert_array_equal(transdata(x, source, result), np.einsum(f"{source}->{result}", x), strict=True)
    for source, result in ("ND", "NHWC"), ("NCDHW", "ND"), ("NCDHW", "NCDHW"):
        got = transdata(x, source, result)
        assert np.array_equal(got, x) and not np.shares_memory(got, x)
    assert transdata(np.float32(3), "ND", "ND") == 3


def test_one_blocked_format_converts_to_another():
    x = counted((5, 19, 2, 3))
    got = transdata(transdata(x, "NCHW", "NC1HWC0"), "NC1HWC0", "FRACTAL_Z", x.shape)
    np.testing.assert_array_equal(got, transdata(x, "NCHW", "FRACTAL_Z"))


def test_a_format_can_carry_the_groups_and_the_block():
    x = counted((6, 3, 2, 2))
    want = transdata(x, "NCHW", "FRACTAL_Z", groups=2, c0=8)
    np.testing.assert_array_equal(transdata(x, 0, 4 | 2 << 8 | 4 << 24), want, strict=True)
    np.testing.assert_array_equal(transdata(want, "FRACTAL_Z:2", "NCHW", x.shape), x)


def test_the_edges_where_data_and_shapes_differ_or_nothing_moves():
    assert transdata(counted((34,)), "ND", "FRACTAL_NZ").shape == (3, 1, 16, 16)
    assert transdata(transdata(counted((34,)), "ND", "FRACTAL_NZ"), "FRACTAL_NZ", "ND", [34]).tolist() == [
        *range(1, 35)
    ]
    assert storage_shape([34], "ND", "FRACTAL_NZ") == (1, 3, 16, 16)
    assert transdata(counted((1, 1, 3, 18)), "HWCN", "C1HWNCoC0").shape == (1, 1, 1, 18, 16, 16)
    assert storage_shape([1, 1, 3, 18], "HWCN", "C1HWNCoC0") == (1, 1, 1, 2, 16, 16)
    for shape in (), (-2,), (5, 6, 7):
        assert storage_shape(shape, "NCHW", "NC1HWC0") == shape
    assert storage_shape([-1, 33, 5, 5], "NCHW", "FRACTAL_Z", groups=4) == (75, -1, 16, 16)
    for shape, groups in ((0, 3, 2, 2), 1), ((4, 0, 2, 2), 2), ((0, 3, 2, 2), 2):
        empty = transdata(np.zeros(shape), "NCHW", "FRACTAL_Z", groups=groups)
        assert empty.size == 0 and transdata(empty, "FRACTAL_Z", "NCHW", shape, groups).shape == shape


@pytest.mark.parametrize("name", ["NC1HWC0", "NDC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"])
def test_symbolic_shapes_and_indices_agree_with_the_data(name):
    symbols = tuple(Symbol(f"s{axis}") for axis in range(4))
    stored = storage_shape(symbols, "NCHW", name)
    place = arrange(name, symbols, 16).place(axes_of(symbols))
    for sizes in (1, 1, 1, 1), (17, 33, 2, 3), (2, 16, 18, 17):
        x = counted(sizes)
        last = dict(zip((*symbols, *axes_of(symbols)), (*sizes, *(n - 1 for n in sizes)), strict=True))
        got = transdata(x, "NCHW", name)
        assert got.shape == tuple(evaluate(size, last.get) for size in stored)
        assert got[tuple(evaluate(index, last.get) for index in place)] == x.size


def test_format_numbers_hold_the_sub_format_and_c0():
    found = Format(Primary.FRACTAL_Z, 2, 16)
    assert (found.number, str(found), Format.of(83886596)) == (83886596, "FRACTAL_Z:2", found)
    assert (Format.of("FRACTAL_Z:1").number, str(Format.of(4 | 1 << 8))) == (260, "FRACTAL_Z:1")
    assert [Format.of(3 | code << 24).c0 for code in (0, 4, 5, 6, 7)] == [None, 8, 16, 32, 64]
    assert str(Format.of(200)) == "RESERVED"
    assert all(Format.of(Format.of(primary.name).number).primary is primary for primary in Primary)


def test_c0_depends_on_the_type_and_the_chip():
    dtypes = DType.F32, DType.I32, DType.F16, DType.BF16, DType.U8, DType.BOOL
    assert [int(DataType.of(dtype)) for dtype in dtypes] == [0, 3, 1, 27, 4, 12]
    assert [DataType.of(dtype).c0(2201) for dtype in dtypes] == [16, 16, 16, 16, 32, 16]
    assert [DataType.of(dtype).c0(3510) for dtype in dtypes] == [8, 8, 16, 16, 32, 16]
    assert {int(DataType.of(dtype)): dtype for dtype in DType} == GE_DTYPES


@pytest.mark.parametrize(
    ("shape", "source", "result", "options", "message"),
    [
        ((1, 2, 3, 4), "NCWH", "NHWC", {}, "is not a format"),
        ((1, 2, 3, 4), "NCHW", None, {}, "is not a format"),
        ((1, 2, 3, 4), "NCHW", "FRACTAL_ZZ", {}, "cannot be converted"),
        ((1, 2, 3), "NCHW", "NC1HWC0", {}, "has 4 axes"),
        ((1, 2, 3, 4, 5), "NCDHW", "NC1HWC0", {}, "has no depth"),
        ((), "ND", "FRACTAL_NZ", {}, "is a scalar"),
        ((1, 2, 3, 4), "NCHW", "NHWC", {"shape": (1, 3, 4, 2)}, "the NCHW array has the shape"),
        ((1, 1, 3, 4, 16), "NC1HWC0", "NCHW", {}, "Give the plain `shape`"),
        ((1, 1, 3, 4, 16), "NC1HWC0", "NCHW", {"shape": (1, 17, 3, 4)}, r"as \[1, 2, 3, 4, 16\]"),
        ((1, 1, 3, 4, 16), "NC1HWC0", "NCHW", {"shape": (1, -1, 3, 4)}, "whole numbers from 0"),
        ((1, 1, 3, 4, 16), "NC1HWC0", "NCHW", {"shape": 4}, "whole numbers from 0"),
        ((5, 2, 3, 4), "NCHW", "FRACTAL_Z", {"groups": 2}, "do not divide into 2 groups"),
        ((1, 2, 3, 4), "NCHW", "FRACTAL_Z", {"groups": 2}, "do not divide into 2 groups"),
        ((4, 2, 3, 4), "NCHW", "FRACTAL_Z", {"groups": 0}, "groups must be"),
        ((4, 2, 3, 4), "NCHW", "FRACTAL_Z:2", {"groups": 4}, "different group counts"),
        ((4, 2, 3, 4), "NCHW", "NC1HWC0", {"groups": 2}, "have groups"),
        ((4, 2), "ND", "FRACTAL_Z", {"groups": 2}, "no groups"),
        ((4, 2, 3, 4), "NCHW", "NC1HWC0", {"c0": 0}, "c0 must be"),
        ((4, 2, 3, 4), "NCHW", 3 | 5 << 24, {"c0": 8}, "says 16"),
    ],
)
def test_bad_input_is_explained(shape, source, result, options, message):
    with pytest.raises(TileweldError, match=message):
        transdata(np.zeros(shape), source, result, **options)


@pytest.mark.parametrize("array", [[[1], [2, 3]], "text", None])
def test_only_arrays_of_numbers_convert(array):
    with pytest.raises(TileweldError, match="array of numbers"):
        transdata(array, "ND", "ND")
