"""Small ONNX models whose answers are exact, for tests of everything around the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

Shapes = dict[str, list[Any]]


def numbers(*shape: int, seed: int = 0) -> np.ndarray:
    """Small whole numbers as float32, so that every order of summation gives the same bits."""
    return np.random.default_rng([seed, *shape]).integers(-8, 9, shape).astype(np.float32)


WEIGHTS = numbers(8, 8, seed=99)
PAIR: Shapes = {"pixels": ["rows", 8], "offset": ["rows", 8]}
RESULT: Shapes = {"result": ["rows", 8]}


def build(
    nodes: list[onnx.NodeProto],
    inputs: Shapes = PAIR,
    outputs: Shapes = RESULT,
    ints: Sequence[str] = (),
    **weights: np.ndarray,
) -> onnx.ModelProto:
    """Inputs and outputs are float32, or int64 if they are named in `ints`."""

    def values(shapes: Shapes) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(name, TensorProto.INT64 if name in ints else TensorProto.FLOAT, shape)
            for name, shape in shapes.items()
        ]

    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "tiny", values(inputs), values(outputs), constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def control(inputs: Shapes = PAIR, weights: np.ndarray = WEIGHTS) -> onnx.ModelProto:
    nodes = [node("Sub", ["pixels", "offset"], ["centred"]), node("MatMul", ["centred", "kernel"], ["result"])]
    return build(nodes, inputs, kernel=weights)


def external(location: str = "weights.bin") -> onnx.ModelProto:
    """The control model, with its weights in another file."""
    model = control()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 0, WEIGHTS.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    return model


def lookup() -> onnx.ModelProto:
    nodes = [node("Gather", ["table", "tokens"], ["result"])]
    return build(nodes, {"tokens": ["rows"]}, ints=["tokens"], table=WEIGHTS)


def reshape_by_input() -> onnx.ModelProto:
    nodes = [node("Reshape", ["x", "to"], ["t"]), node("Neg", ["t"], ["y"])]
    return build(nodes, {"x": ["n"], "to": [2]}, {"y": ["a", "b"]}, ["to"])


def feeds(rows: int = 5, seed: int = 0) -> dict[str, np.ndarray]:
    return {"pixels": numbers(rows, 8, seed=2 * seed), "offset": numbers(rows, 8, seed=2 * seed + 1)}


def answer(feeds: dict[str, np.ndarray], weights: np.ndarray = WEIGHTS) -> np.ndarray:
    return (feeds["pixels"] - feeds["offset"]) @ weights


def check(model: Any, given: dict[str, np.ndarray], *want: np.ndarray) -> None:
    """Runs a model and compares; by default with the control model's answer."""
    for got, expected in zip(model.run(given), want or [answer(given)], strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def save(content: onnx.ModelProto | bytes, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return path
