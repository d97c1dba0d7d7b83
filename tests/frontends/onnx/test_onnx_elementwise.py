"""Elementwise ops, over the whole range of their types."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx_sketch import Sketch, assert_same, by_onnxruntime, by_reference, normal

erfc = np.vectorize(math.erfc)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))


# Each op, its attributes, and its meaning in a type wider than any of the model's.
FUNCTIONS = [
    ("Asin", {}, np.arcsin),
    ("Acos", {}, np.arccos),
    ("Sinh", {}, np.sinh),
    ("Cosh", {}, np.cosh),
    ("Asinh", {}, np.arcsinh),
    ("Acosh", {}, np.arccosh),
    ("Atanh", {}, np.arctanh),
    ("Sign", {}, np.sign),
    ("Sigmoid", {}, sigmoid),
    ("Softplus", {}, lambda x: np.logaddexp(0, x)),
    ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(0, x))),
    ("Swish", {"alpha": 2.0}, lambda x: x * sigmoid(2 * x)),
    ("Elu", {"alpha": 0.5}, lambda x: np.where(x < 0, 0.5 * np.expm1(x), x)),
    ("Celu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x / 2), x)),
]


@pytest.mark.parametrize(
    ("dtype", "rtol"), [(np.float32, 2e-6), (np.float64, 1e-14), (np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)]
)
def test_compositions_keep_their_relative_accuracy_everywhere(dtype: type, rtol: float) -> None:
    limits = ml_dtypes.finfo(dtype)
    largest, least = float(limits.max), float(limits.smallest_normal)
    near_one = [1 - float(limits.eps), 1, 1 + float(limits.eps)]
    near_overflow = [math.log(largest) + 0.5, math.log(largest) + 1, largest]
    sizes = [0, *np.geomspace(least * 8, largest / 2, 150), *np.linspace(0.1, 30, 100), *near_one, *near_overflow]
    x = np.array([*sizes, *(-size for size in sizes), np.inf, -np.inf, np.nan]).astype(dtype)
    sketch = Sketch(28)
    given = sketch.input(x, ["n"])
    for op, attributes, _ in FUNCTIONS:
        sketch.output(op, given, **attributes)
    wide = x.astype(np.float64).astype(np.longdouble)
    for (op, _, function), got in zip(FUNCTIONS, sketch.run(), strict=True):
        with np.errstate(all="ignore"):
            want = function(wide).astype(np.float64).astype(dtype)
        assert_same(got, want, op, rtol, atol=least * 1024 if dtype is not np.float16 else 2**-24)


def test_gelu_saturates() -> None:
    x = np.array([-3e38, -1e20, -100, -5, -1, -1e-3, 0, 0.5, 5, 100, 1e20, 3e38, np.inf, np.nan], np.float32)
    sketch = Sketch()
    given, wide = sketch.input(x), x.astype(np.float64)
    sketch.output("Gelu", given)
    sketch.output("Gelu", given, approximate="tanh")
    with np.errstate(all="ignore"):
        exact = wide / 2 * erfc(-wide / math.sqrt(2))
        approximate = wide / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3)))
    for got, want in zip(sketch.run(), (exact, approximate), strict=True):
        assert_same(got, want.astype(np.float32), "Gelu", 1e-6, 1e-6)


def test_functions_of_floats() -> None:
    sketch = Sketch(22)
    x, y = sketch.input(normal(3, 11) * 3, ["n", 11]), sketch.input(normal(11, seed=1))
    for op in "Abs", "Neg", "Sqrt", "Exp", "Log", "Sin", "Cos", "Tan", "Atan", "Tanh", "Erf":
        sketch.output(op, x)
    for op in "Floor", "Ceil", "Round", "Reciprocal", "Relu", "Selu", "HardSwish":
        sketch.output(op, x)
    for op in "Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean", "PRelu":
        sketch.output(op, x, y)
    for op in "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual":
        sketch.output(op, x, y)
    sketch.output("Mean", x, y, 2.0)
    sketch.output("Mod", x, y, fmod=1)
    sketch.output("LeakyRelu", x, alpha=1.5)
    sketch.output("HardSigmoid", x, alpha=0.3, beta=0.4)
    sketch.output("ThresholdedRelu", x, alpha=0.5)
    sketch.output("Shrink", x, bias=0.25, lambd=1.0)
    sketch.output("Clip", x, None, 1.0)
    sketch.output("Clip", x, 2.0, 1.0)
    sketch.output("Where", sketch.step("IsNaN", sketch.step("Sqrt", x)), x, y)
    sketch.output("IsInf", sketch.step("Div", x, 0.0), detect_positive=0)
    sketch.output("Dropout", x, 0.5, False, count=2)
    sketch.output("CastLike", x, np.int16(0))
    sketch.output("Cast", x, to=TensorProto.BOOL)
    sketch.check(by_reference)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64])
def test_functions_of_integers(dtype: type) -> None:
    limits = np.iinfo(dtype)
    values = np.array([v for v in (limits.min + 1, -7, -4, -1, 0, 1, 2, 7, limits.max) if v >= limits.min], dtype)
    sketch = Sketch(28)
    x, y = sketch.input(values[:, None]), sketch.input(values[values != 0])
    for op in ["Add", "Sub", "Mul", "Mod", "Max", "Min", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal", "Less"]:
        sketch.output(op, x, y)
    for op in ["Abs", "Sign", "BitwiseNot"]:
        sketch.output(op, x)
    sketch.output("Mod", x, y, fmod=1)
    sketch.output("BitShift", x, y, direction="LEFT")
    sketch.output("BitShift", x, y, direction="RIGHT")
    sketch.output("Div", x, y)
    sketch.check(by_reference)


def test_a_float_remainder_has_the_sign_of_the_divisor_even_at_zero() -> None:
    values = np.array([-np.inf, -4, -1.5, -0.0, 0, 1.5, 4, np.inf, np.nan], np.float32)
    sketch = Sketch(28)
    sketch.output("Mod", sketch.input(values[:, None]), sketch.input(values))
    with np.errstate(all="ignore"):
        want = np.mod(values[:, None], values)
    (got,) = sketch.run()
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_powers_with_constant_exponents_and_mixed_types() -> None:
    x = np.array([-np.inf, -2, -1, -0.0, 0, 0.5, 3, np.inf, np.nan], np.float32)
    exponents, whole = [-1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 2.5, 5], np.array([-3, 2, 3], np.int64)
    sketch = Sketch()
    given, integers = sketch.input(x), sketch.input(whole)
    for exponent in exponents:
        sketch.output("Pow", given, exponent)
    sketch.output("Pow", -1.0, sketch.input(np.array([2**24 + 1, 2**24 + 2])))
    sketch.output("Pow", integers, np.int32(39))
    sketch.output("Pow", integers, sketch.input(np.float32(2)))
    *powers, signs, large, squares = sketch.run()
    for exponent, got in zip(exponents, powers, strict=True):
        with np.errstate(all="ignore"):  # an array of exponents, because NumPy has shortcuts for a scalar
            assert_same(got, np.power(x, np.full_like(x, exponent)), f"x ** {exponent}", 1e-6, 0)
    assert (signs.tolist(), large.tolist(), squares.tolist()) == ([-1, 1], [-(3**39), 2**39, 3**39], [9, 4, 9])


def test_logic() -> None:
    sketch = Sketch()
    a, b = sketch.input(np.array([[False], [True]])), sketch.input(np.array([False, True]))
    for op in "And", "Or", "Xor", "Equal":
        sketch.output(op, a, b)
    sketch.output("Not", a)
    sketch.output("Cast", a, to=TensorProto.FLOAT16)
    sketch.check(by_onnxruntime)
