"""Builds a transformer block in code, compiles it once, and checks and times it at several sizes."""

from __future__ import annotations

import math
import os
import statistics
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

# Left at its default, NumPy's BLAS keeps its threads spinning after a call, on the cores that are being timed.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import tileweld

WIDTH, HEADS, HIDDEN = 256, 4, 1024
HEAD = WIDTH // HEADS
SIZES = [(1, 1), (1, 16), (1, 128), (8, 77)]
TOLERANCE = 1e-4

Weights = dict[str, np.ndarray]


def make_weights(random: np.random.Generator) -> Weights:
    layers = dict.fromkeys(["query", "key", "value", "merge"], (WIDTH, WIDTH))
    weights = {}
    for name, (rows, columns) in (layers | {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}).items():
        weights[f"{name}.weight"] = random.normal(0, rows**-0.5, (rows, columns))
        weights[f"{name}.bias"] = random.normal(0, 0.1, columns)
    for name in "norm1", "norm2":
        weights[f"{name}.weight"] = random.normal(1, 0.1, WIDTH)
        weights[f"{name}.bias"] = random.normal(0, 0.1, WIDTH)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def make_model(weights: Weights) -> onnx.ModelProto:
    """The block as exporters write it: LayerNorm and GELU are spelled out, and batch and length are symbols."""
    nodes, constants = [], dict(weights)

    def op(kind: str, *operands: str | float | list[int], **attributes: object) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                constants[str(operand)] = np.array(operand, np.int64 if isinstance(operand, list) else np.float32)
            names.append(str(operand))
        result = f"{kind.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(kind, names, [result], name=result, **attributes))
        return result

    def linear(x: str, name: str) -> str:
        return op("Add", op("MatMul", x, f"{name}.weight"), f"{name}.bias")

    def norm(x: str, name: str) -> str:
        centred = op("Sub", x, op("ReduceMean", x, [-1]))
        deviation = op("Sqrt", op("Add", op("ReduceMean", op("Mul", centred, centred), [-1]), 1e-5))
        return op("Add", op("Mul", op("Div", centred, deviation), f"{name}.weight"), f"{name}.bias")

    def heads(name: str, order: list[int]) -> str:
        return op("Transpose", op("Reshape", linear("x", name), [0, 0, HEADS, HEAD]), perm=order)

    scores = op("Mul", op("MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1])), HEAD**-0.5)
    mixed = op("MatMul", op("Softmax", scores, axis=-1), heads("value", [0, 2, 1, 3]))
    merged = op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    attended = norm(op("Add", "x", linear(merged, "merge")), "norm1")
    up = linear(attended, "up")
    gelu = op("Mul", op("Mul", up, 0.5), op("Add", op("Erf", op("Div", up, math.sqrt(2))), 1.0))
    result = norm(op("Add", attended, linear(gelu, "down")), "norm2")

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "seq", WIDTH]) for name in ("x", result))
    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "transformer block", [x], [y], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def reference(weights: Weights, x: np.ndarray) -> np.ndarray:
    """The same block in NumPy, in float64."""

    def linear(x: np.ndarray, name: str) -> np.ndarray:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x: np.ndarray, name: str) -> np.ndarray:
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = x.astype(np.float64)
    query, key, value = (
        linear(x, name).reshape(*x.shape[:2], HEADS, HEAD).swapaxes(1, 2) for name in ("query", "key", "value")
    )
    scores = query @ key.swapaxes(2, 3) * HEAD**-0.5
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = shares / shares.sum(-1, keepdims=True) @ value
    attended = norm(x + linear(mixed.swapaxes(1, 2).reshape(x.shape), "merge"), "norm1")
    up = linear(attended, "up")
    gelu = up / 2 * (1 + np.vectorize(math.erf)(up / math.sqrt(2)))
    return norm(attended + linear(gelu, "down"), "norm2")


def median_seconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < 0.25 or len(times) < 5:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> int:
    random = np.random.default_rng(0)
    weights = make_weights(random)
    proto = make_model(weights)
    print(f"Compiling a transformer block of {len(proto.graph.node)} ops, for any batch and length.", flush=True)
    start = time.perf_counter()
    model = tileweld.compile(proto)
    print(f"{len(model.kernels)} kernels in {time.perf_counter() - start:.2f} s:\n")
    column = max(len(kernel.name) for kernel in model.kernels) + 2
    for kernel in model.kernels:
        kinds = Counter(op.partition(" ")[0] for op in kernel.ops)
        ops = ", ".join(kind + f"*{count}" * (count > 1) for kind, count in kinds.items())
        print(textwrap.fill(ops, 100, initial_indent=f"  {kernel.name:{column}}", subsequent_indent=" " * (column + 2)))

    print(f"\n  {'batch':>5} {'seq':>5} {'time':>12} {'GFLOP/s':>9} {'largest error':>15}")
    errors = []
    for batch, seq in SIZES:
        feeds = {"x": random.standard_normal((batch, seq, WIDTH), np.float32)}
        errors.append(np.abs(model.run(feeds)[0] - reference(weights, feeds["x"])).max())
        seconds = median_seconds(partial(model.run, feeds))
        work = 2 * batch * seq * WIDTH * (4 * WIDTH + 2 * HIDDEN + 2 * seq)
        print(f"  {batch:5} {seq:5} {seconds * 1e3:9.3f} ms {work / seconds / 1e9:9.1f} {errors[-1]:15.1e}")
    agrees = all(error <= TOLERANCE for error in errors)
    print(f"\nThe results {'agree with' if agrees else 'DIFFER FROM'} NumPy's in float64.")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
