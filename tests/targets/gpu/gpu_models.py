"""The fusion suite, and a small encoder, convolutional net and decoder step, each with feeds at a few sizes."""

from pathlib import Path

import numpy as np
import onnx
from onnx_sketch import Sketch, normal
from workloads import FUSION

F32 = np.float32


def fusion(name, *lengths):
    text = (Path(__file__).parents[1] / "ascend/fusion_suite" / f"{name}.onnxtxt").read_text(encoding="utf-8")
    return onnx.parser.parse_model(text), [FUSION[name].feeds({"n": n}, n) for n in lengths]


def linear(s, x, inputs, outputs):
    weights = normal(inputs, outputs, seed=len(s.nodes)) / F32(inputs**0.5)
    return s.step("Add", s.step("MatMul", x, weights), normal(outputs, seed=len(s.nodes)))


def heads(s, x, count, width):
    return s.step("Transpose", s.step("Reshape", x, [0, 0, count, width]), perm=[0, 2, 1, 3])


def attend(s, q, k, v, hide, width):
    """As exporters write it."""
    scores = s.step("Mul", s.step("MatMul", q, s.step("Transpose", k, perm=[0, 1, 3, 2])), width**-0.5)
    p = s.step("Softmax", hide(scores), axis=-1)
    mixed = s.step("MatMul", s.step("Where", s.step("IsNaN", p), 0.0, p), v)
    return s.step("Reshape", s.step("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def encoder():
    def feeds(batch, length):
        tokens = np.random.default_rng(length).integers(-50, 50, (batch, length))
        return {"tokens": tokens, "shown": np.arange(length) <= length - 3 * np.arange(batch)[:, None]}

    s, first = Sketch(), feeds(2, 36)
    tokens, shown = (s.input(x, ["batch", "length"], name) for name, x in first.items())
    bias = s.step("Unsqueeze", s.step("Where", shown, 0.0, float(np.finfo(F32).min)), [1, 2])
    x = s.step("Gather", normal(50, 128), tokens)
    q, k, v = (heads(s, linear(s, x, 128, 128), 2, 64) for _ in range(3))
    mixed = attend(s, q, k, v, lambda scores: s.step("Add", scores, bias), 64)
    x = s.step("LayerNormalization", s.step("Add", x, linear(s, mixed, 128, 128)), normal(128), normal(128, seed=1))
    s.output("Add", x, linear(s, s.step("Gelu", linear(s, x, 128, 320)), 320, 128))
    return s.model(), [first, feeds(1, 3)]


def convolutional():
    s = Sketch()

    def conv(x, inputs, outputs, side, **attributes):
        filters = normal(outputs, inputs // attributes.get("group", 1), side, side) / F32(side * inputs**0.5)
        return s.step("Relu", s.step("Conv", x, filters, normal(outputs), pads=[side // 2] * 4, **attributes))

    x = conv(s.input(normal(2, 3, 20, 24), ["batch", 3, 20, 24], "x"), 3, 32, 5, strides=[2, 2])
    x = s.step("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = s.step("Add", x, conv(conv(x, 32, 48, 3), 48, 32, 1))
    x = conv(conv(x, 32, 32, 3, group=32), 32, 24, 1)
    s.outputs.append(linear(s, s.step("Flatten", s.step("GlobalAveragePool", x)), 24, 10))
    return s.model(), [s.feeds]


def decoder():
    def feeds(length, past):
        return {"x": normal(1, length, 128), "keys": normal(1, 2, past, 64), "values": normal(1, 2, past, 64, seed=1)}

    s, first = Sketch(23), feeds(1, 80)
    x = s.input(first["x"], [1, "length", 128], "x")
    keys, values = (s.input(first[name], [1, 2, "past", 64], name) for name in ("keys", "values"))
    h = s.step("RMSNormalization", x, normal(128))
    q, k, v = (heads(s, linear(s, h, 128, 128), 2, 64) for _ in range(3))
    k, v = s.step("Concat", keys, k, axis=2), s.step("Concat", values, v, axis=2)
    ones = s.step("Expand", True, s.step("Concat", s.size(q, 2), s.size(k, 2), axis=0))
    causal = s.step("Trilu", ones, s.step("Squeeze", s.size(keys, 2)), upper=0)
    mixed = attend(s, q, k, v, lambda scores: s.step("Where", causal, scores, -np.inf), 64)
    gate, up = (linear(s, mixed, 128, 288) for _ in range(2))
    s.output("Add", x, linear(s, s.step("Mul", s.step("Mul", gate, s.step("Sigmoid", gate)), up), 288, 128))
    s.outputs += [k, v]
    return s.model(), [first, feeds(36, 5)]


def at_the_edges(dtype):
    """Pointwise ops on every pair of some awkward numbers."""
    if is_float := dtype[0] == "f":
        edges = np.array([0, -0.0, 1, -1, 0.5, 2.5, -3.5, 1e-4, 9, np.inf, -np.inf, np.nan], dtype)
    else:
        edges = np.array([0, 1, 2, 3, 7, 70, -1, -2, np.iinfo(dtype).min, np.iinfo(dtype).max]).astype(dtype)
    s = Sketch()
    a, b = s.input(np.repeat(edges, len(edges))), s.input(np.tile(edges, len(edges)))
    for op in "Add", "Sub", "Mul", "Max", "Min", "Equal", "Less", "LessOrEqual":
        s.output(op, a, b)
    floats = "Neg", "Sqrt", "Exp", "Log", "Tanh", "Erf", "Sin", "Cos", "Atan", "Floor", "Ceil", "Round", "IsNaN"
    for op in "Abs", *(floats if is_float else ["BitwiseNot"]):
        s.output(op, a)
    for op in ("Div", "Pow") if is_float else ("Div", "BitwiseAnd", "BitwiseXor", *["Pow"] * (dtype == "i8")):
        s.output(op, a, b)
    s.output("Mod", a, b, fmod=1)
    for direction in ("LEFT", "RIGHT") if dtype[0] == "u" else ():
        s.output("BitShift", a, b, direction=direction)
    return s


_LENGTHS = {"capped_softmax": (5, 20), "adam": (3000,), "standardise_columns": (3, 300), "box_iou": (70,)}
_LENGTHS |= {"preprocess": (1,), "distill_loss": (1,)}
MODELS = {name: lambda name=name: fusion(name, *_LENGTHS.get(name, (2,))) for name in FUSION}
MODELS |= {"encoder": encoder, "convolutional": convolutional, "decoder": decoder}
