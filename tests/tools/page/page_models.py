"""Models for the tests of the page, and a way to write one."""

import functools
import json
import re

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node
from tiny_models import build, numbers, save

from tileweld.cli.main import main
from tileweld.targets.cpu.runtime import limits
from tileweld.tools.page import gather

_measured_once = functools.cache(functools.partial(limits.measure, seconds=0))

ODD_NAMES = (
    "</script><script>document.title='ran'</script>",
    "<img src=x onerror=\"document.title='ran'\">",
    "<!-- <script>",
    "a\"b'c`d\\e&amp;${facts}$style",
    "line\u2028paragraph\u2029\n\x00\u202eend",
    "层/é😀",
)


def write_page(folder, model, *flags, name="model.onnx"):
    page = folder / "page.html"
    path = save(model, folder / name) if model else folder / name
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gather, "_SECONDS", 0)
        patch.setattr(limits, "measure", _measured_once)
        assert main(["--traceback", "explain", str(path), "--html", str(page), *flags]) == 0
    return page


def facts_of(page):
    return json.loads(re.search(r'<script id="facts" type="application/json">(.*?)</script>', page.read_text())[1])


def image_block():
    """Two convolutions with a wire around the second, and a classifier."""
    nodes = [
        node("Conv", ["image", "f1"], ["stem"], "stem/conv", pads=[2] * 4, strides=[2, 2]),
        node("Relu", ["stem"], ["skip"], "stem/relu"),
        node("Conv", ["skip", "f2"], ["inner"], "block/conv", pads=[1] * 4, strides=[1, 1]),
        node("Add", ["inner", "skip"], ["joined"], "block/add"),
        node("Flatten", ["joined"], ["flat"], "head/flatten"),
        node("MatMul", ["flat", "classes"], ["logits"], "head/matmul"),
        node("CumSum", ["logits", "one"], ["sums"], "head/sums"),
        node("Softmax", ["sums"], ["probabilities"], "head/softmax"),
    ]
    weights = {"f1": numbers(16, 3, 5, 5), "f2": numbers(16, 16, 3, 3), "classes": numbers(1024, 32)}
    return build(nodes, {"image": ["batch", 3, 16, 16]}, {"probabilities": ["batch", 32]}, one=np.array(1), **weights)


def dense_layer():
    nodes = [
        node("Tanh", ["x"], ["bent"], "tanh"),
        node("MatMul", ["bent", "w"], ["product"], "matmul"),
        node("Softmax", ["product"], ["y"], "softmax"),
    ]
    return build(nodes, {"x": ["rows", 32]}, {"y": ["rows", 48]}, w=numbers(32, 48))


def oddly_named():
    ops = ("Neg", "Softmax", "Abs", "Exp", "Relu")
    nodes = [node(op, [a], [b], f"op {b}") for op, a, b in zip(ops, ODD_NAMES, ODD_NAMES[1:], strict=False)]
    return build(nodes, {ODD_NAMES[0]: [ODD_NAMES[1], 8]}, {ODD_NAMES[-1]: [ODD_NAMES[1], 8]})


def with_control():
    """A loop of three turns, a branch that takes its second arm, and a size that depends on data."""

    def graph(name, nodes, inputs, outputs):
        values = (
            [helper.make_tensor_value_info(n, *types.get(n, (TensorProto.FLOAT, [5, 8]))) for n in names]
            for names in (inputs, outputs)
        )
        return helper.make_graph(nodes, name, *values)

    types = {"turn": (TensorProto.INT64, []), "on": (TensorProto.BOOL, [])}
    body = graph("body", [node("Tanh", ["old"], ["new"], "step")], ["turn", "on", "old"], ["on", "new"])
    then = graph("then", [node("Exp", ["looped"], ["grown"], "never")], [], ["grown"])
    otherwise = graph("else", [node("Abs", ["looped"], ["size"], "always")], [], ["size"])
    nodes = [
        node("Loop", ["three", "", "x"], ["looped"], "loop", body=body),
        node("ReduceMax", ["looped"], ["top"], keepdims=0),
        node("Greater", ["top", "two"], ["is_large"]),
        node("If", ["is_large"], ["chosen"], "branch", then_branch=then, else_branch=otherwise),
        node("NonZero", ["chosen"], ["places"], "places"),
        node("Cast", ["places"], ["floats"], to=TensorProto.FLOAT),
        node("Sqrt", ["floats"], ["roots"]),
        node("CumSum", ["roots", "one"], ["sums"]),
        node("ReduceSum", ["sums"], ["y"], keepdims=0),
    ]
    return build(nodes, {"x": [5, 8]}, {"y": []}, three=np.array(3), two=np.float32(2), one=np.array(1))


def with_fallback():
    """Shrink has no kernel for 64-bit integers."""
    nodes = [node("Cast", ["x"], ["t"], to=7), node("Shrink", ["t"], ["u"], "shrink")]
    return build([*nodes, node("Cast", ["u"], ["y"], to=1)], {"x": [4, 8]}, {"y": [4, 8]})


def mixed():
    """A loop, a routine, a fallback op, a removed op, a split one, and a kernel that writes and reads a concat."""
    kinds = {"turn": (TensorProto.INT64, []), "on": (TensorProto.BOOL, [])}
    turn, on, old, new = (
        helper.make_tensor_value_info(n, *kinds.get(n, (TensorProto.FLOAT, [6, 32])))
        for n in ("turn", "on", "old", "new")
    )
    body = helper.make_graph([node("Tanh", ["old"], ["new"], "step")], "body", [turn, on, old], [on, new])
    nodes = [
        node("Loop", ["three", "", "x"], ["looped"], "loop", body=body),
        node("Cast", ["looped"], ["whole"], "shrink_in", to=7),
        node("Shrink", ["whole"], ["shrunk"], "shrink"),
        node("Cast", ["shrunk"], ["floats"], "shrink_out", to=1),
        node("CumSum", ["floats", "one"], ["sums"], "sum"),
        node("Identity", ["sums"], ["same"], "idle"),
        node("MatMul", ["same", "key_weights"], ["key"], "project"),
        node("Concat", ["past", "key"], ["keys"], "append", axis=0),
        node("Exp", ["keys"], ["grown"], "grow"),
        node("Transpose", ["grown"], ["turned"], "turn_over"),
        node("MatMul", ["grown", "turned"], ["scores"], "score"),
        node("Softmax", ["scores"], ["y"], "weigh", axis=0),
    ]
    constants = {"three": np.array(3), "one": np.array(1), "key_weights": numbers(32, 32)}
    return build(nodes, {"x": [6, 32], "past": ["seen", 32]}, {"y": None, "keys": None}, **constants)


def never_running():
    """Its indices are out of range, whatever integers are made up."""
    nodes = [node("Add", ["tokens", "far"], ["shifted"]), node("Gather", ["table", "shifted"], ["y"], "look_up")]
    return build(nodes, {"tokens": ["rows"]}, {"y": ["rows", 8]}, ["tokens"], far=np.array(999), table=numbers(8, 8))


def deep(layers):
    """Six nodes a layer, with a fork and a join in each, and one input that all of them read."""
    nodes = []
    for n in range(layers):
        x, a, b, c, d, e = f"x{n}", *(f"layer{n}/{word}_out" for word in ("left", "right", "gate", "mask", "norm"))
        nodes += [
            node("Neg", [x], [a], f"layer{n}/left"),
            node("Abs", [x], [b], f"layer{n}/right"),
            node("Mul", [a, b], [c], f"layer{n}/gate"),
            node("Add", [c, "mask"], [d], f"layer{n}/mask"),
            node("Tanh", [d], [e], f"layer{n}/norm"),
            node("Sub", [e, x], [f"x{n + 1}"], f"layer{n}/skip"),
        ]
    return build(nodes, {"x0": [4, 16], "mask": [4, 16]}, {f"x{layers}": [4, 16]})
