"""Scans and sorts on a chip's simulator, against NumPy."""

import numpy as np
import onnx
import pytest

import tileweld


def compiled(text):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {text}')
    return tileweld.compile(model, target="Ascend910B1")


@pytest.mark.parametrize(("dtype", "name", "flag", "inner"), [("f4", "float", 0, 1), ("i8", "int64", 1, 2)])
def test_running_sums(dtype, name, flag, inner):
    model = compiled(f"""({name}[2, n, {inner}] x) => ({name}[2, n, {inner}] y) <int64 axis = {{1}}> {{
        y = CumSum<exclusive = {flag}, reverse = {flag}>(x, axis) }}""")
    for n in (0, 1, 7, 66) if flag else (5, 4200):
        x = np.random.default_rng(n).integers(-99, 99, (2, n, inner)).astype(dtype)
        want = x[:, ::-1].cumsum(1)[:, ::-1] - x if flag else x.cumsum(1)
        np.testing.assert_array_equal(model.run({"x": x})[0], want, strict=True)


@pytest.mark.parametrize(("largest", "length"), [(1, "n"), (0, 150)])
def test_top_k_is_stable_and_takes_nan_as_the_largest(largest, length):
    model = compiled(f"""(float[3, {length}] x) => (float[3, 5] y, int64[3, 5] i) <int64[1] k = {{5}}> {{
        y, i = TopK<largest = {largest}>(x, k) }}""")
    for n in (5, 67, 900) if largest else (length,):
        x = np.random.default_rng(n).integers(-30, 30, (3, n)).astype("f")
        x[1, 1::30], x[2] = np.nan, -np.inf if largest else np.nan
        keys = np.nan_to_num(x, nan=99, neginf=-99)
        order = np.argsort(-keys if largest else keys, axis=1, kind="stable")[:, :5]
        for got, want in zip(model.run({"x": x}), (np.take_along_axis(x, order, 1), order), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
