"""Arrays in any form arrive unchanged, and wrong ones are named."""

from __future__ import annotations

import pickle
from collections import OrderedDict
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import handmade
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tileweld import Model, TileweldError
from tileweld.ir.dtypes import DType
from tileweld.ir.program import TensorInfo
from tileweld.targets.feeds import prepare_one

X = np.arange(24, dtype=np.float32).reshape(6, 4)


@pytest.fixture(scope="module")
def copy() -> Model:
    return handmade.identity(np.float32, "rows", 4).model()


class Subclass(np.ndarray):
    pass


FORMS: dict[str, Callable[[np.ndarray], Any]] = {
    "fortran order": np.asfortranarray,
    "negative strides": lambda x: x[::-1, ::-1],
    "zero strides": lambda x: np.broadcast_to(x[0], x.shape),
    "read only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "big endian": lambda x: x.astype(">f4"),
    "nested lists": np.ndarray.tolist,
    "list of rows": list,
    "subclass": lambda x: x.view(Subclass),
    "buffer": memoryview,
    "unpickled": lambda x: pickle.loads(pickle.dumps(x)),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_array(copy: Model, form: str) -> None:
    x = FORMS[form](X)
    (y,) = copy.run({"x": x})
    assert type(y) is np.ndarray
    assert_array_equal(y, np.array(x, np.float32), strict=True)


@pytest.mark.parametrize("mapping", [OrderedDict, MappingProxyType])
def test_any_mapping(copy: Model, mapping: Any) -> None:
    assert_array_equal(copy.run(mapping({"x": X}))[0], X)


@pytest.mark.parametrize("dtype", DType)
def test_every_dtype_takes_the_native_path(dtype: DType) -> None:
    model, x = handmade.identity(dtype.numpy, "n").model(), np.arange(5).astype(dtype.numpy)
    assert_array_equal(model._call({"x": x})[0], x, strict=True)
    assert_array_equal(model.run({"x": x[::-1]})[0], x[::-1], strict=True)
    assert_array_equal(model.run({"x": x.tolist()})[0], x, strict=True)


@pytest.mark.parametrize("x", [np.array(2.5, np.float32), np.float32(2.5), 2.5])
def test_scalars(x: Any) -> None:
    (y,) = handmade.identity(np.float32).model().run({"x": x})
    assert (type(y), y.shape, y) == (np.ndarray, (), 2.5)


@pytest.mark.parametrize(
    ("feeds", "words"),
    [
        ({}, "no value was given for the input 'x'"),
        ({"xx": X}, r"no input named 'xx' \(did you mean 'x'\?\)"),
        ({"x": X, "extra": X}, "no input named 'extra'; its inputs are 'x'"),
        ({0: X}, "no input named 0"),
        ([X], "takes a dict .* not a list"),
        (X, "takes a dict"),
        ({"x": X.astype(np.float64)}, "'x' has dtype float64, but the model takes float32"),
        ({"x": X.astype(np.int32)}, "'x' has dtype int32"),
        ({"x": X.astype(ml_dtypes.bfloat16)}, "'x' has dtype bfloat16"),
        ({"x": X.astype(np.dtypes.StringDType())}, "'x' has dtype StringDType"),
        ({"x": X[0]}, r"'x' has rank 1 instead of 2: its shape is \[4\], and the model takes \[rows, 4\]"),
        ({"x": X[:, :3].copy()}, "'x' has size 3 instead of 4 on axis 1"),
        ({"x": None}, "'x' must be an array of float32, not a NoneType"),
        ({"x": [[1, 2, 3, 4], [1]]}, "'x' cannot be read as an array"),
        ({"x": [["a"] * 4]}, "'x' holds something other than numbers"),
        ({"x": np.broadcast_to(X[0], (2**55, 4))}, "not enough memory"),
    ],
)
def test_bad_feeds_are_named(copy: Model, feeds: Any, words: str) -> None:
    with pytest.raises(TileweldError, match=words):
        copy.run(feeds)
    assert_array_equal(copy.run({"x": X})[0], X)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (np.int64, 0.5),
        (np.int64, float("nan")),
        (np.int64, 2**63),
        (np.int64, 2**70),
        (np.uint8, 256),
        (np.uint8, -1),
        (np.bool_, 2),
        (np.float32, 1e300),
        (np.float32, 2**24 + 1),
        (np.float16, 1e5),
    ],
)
def test_lists_are_never_converted_with_loss(dtype: Any, value: float) -> None:
    with pytest.raises(TileweldError, match="'x' holds"):
        handmade.identity(dtype, "n").model().run({"x": [1, value]})


def test_large_integers_in_lists_keep_every_digit() -> None:
    assert handmade.identity(np.uint64, "n").model().run({"x": [1, 2**63 + 1]})[0].tolist() == [1, 2**63 + 1]


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
def test_long_nested_lists_of_integers(dtype: type) -> None:
    info, bounds = TensorInfo("x", np.dtype(dtype), ("a", "b", "c")), np.iinfo(dtype)
    want = np.random.default_rng(0).integers(bounds.min, bounds.max, (2, 3, 20), dtype, endpoint=True)
    np.testing.assert_array_equal(prepare_one(want.tolist(), info), want, strict=True)
    row = [1] * 19
    for last in [*row, bounds.max + 1], [*row, bounds.min - 1], [*row, 0.5], [*row, "1"], [*row, [1]], row, 1:
        with pytest.raises(TileweldError):
            prepare_one([[[*row, 1], last]], info)
