"""Builds ONNX models of many small ops, since a compile costs far more than an op, and checks them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tileweld

Feeds = Mapping[str, np.ndarray]
Oracle = Callable[[onnx.ModelProto, Feeds], Sequence[np.ndarray]]


def by_reference(model: onnx.ModelProto, feeds: Feeds) -> Sequence[np.ndarray]:
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, dict(feeds))


def by_onnxruntime(model: onnx.ModelProto, feeds: Feeds) -> Sequence[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, dict(feeds))


def normal(*shape: int, dtype: Any = np.float32, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


class Sketch:
    """An operand is a name, None for an absent one, or the value of a constant (int64 or float32 if not an array)."""

    def __init__(self, opset: int = 21, ml: int = 1) -> None:
        self.opset, self.ml = opset, ml
        self.feeds: dict[str, np.ndarray] = {}
        self.nodes: list[onnx.NodeProto] = []
        self.outputs: list[str] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, value: np.ndarray, dims: Sequence[int | str] | None = None, name: str = "") -> str:
        name = name or f"x{len(self.feeds)}"
        self.feeds[name] = value = np.asarray(value)
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        self._inputs.append(helper.make_tensor_value_info(name, kind, value.shape if dims is None else dims))
        return name

    def several(self, count: int, op: str, *operands: Any, **attributes: Any) -> list[str]:
        domain, _, op = op.rpartition(".")
        names = [f"{op}_{len(self.nodes)}" + (f"_{number}" if number else "") for number in range(count)]
        self.nodes.append(helper.make_node(op, [self._name(x) for x in operands], names, domain=domain, **attributes))
        return names

    def step(self, op: str, *operands: Any, **attributes: Any) -> str:
        return self.several(1, op, *operands, **attributes)[0]

    def output(self, op: str, *operands: Any, count: int = 1, **attributes: Any) -> None:
        self.outputs += self.several(count, op, *operands, **attributes)

    def size(self, x: str, axis: int) -> str:
        """As a vector of one element."""
        return self.step("Gather", self.step("Shape", x), [axis])

    def model(self) -> onnx.ModelProto:
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "sketch", self._inputs, outputs, self._constants)
        opsets = {**{node.domain: self.ml if node.domain == "ai.onnx.ml" else 1 for node in self.nodes}, "": self.opset}
        return helper.make_model(graph, opset_imports=[helper.make_opsetid(*x) for x in opsets.items()], ir_version=10)

    def run(self) -> list[np.ndarray]:
        return tileweld.compile(self.model()).run(self.feeds)

    def check(self, oracle: Oracle, *more: Feeds, rtol: float = 1e-4, atol: float = 1e-5, strict: bool = True) -> None:
        """On the sketch's own feeds and on any others, with one compiled model."""
        model = self.model()
        compiled = tileweld.compile(model, strict=strict)
        for feeds in self.feeds, *more:
            for name, got, want in zip(self.outputs, compiled.run(feeds), oracle(model, feeds), strict=True):
                assert_same(got, np.asarray(want), f"{name} at {[x.shape for x in feeds.values()]}", rtol, atol)

    def _name(self, operand: Any) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        value = np.asarray(operand)
        if not isinstance(operand, np.ndarray | np.generic) and value.dtype == np.float64:
            value = value.astype(np.float32)
        self._constants.append(numpy_helper.from_array(value, f"c{len(self._constants)}"))
        return self._constants[-1].name


def assert_same(got: np.ndarray, want: np.ndarray, label: str, rtol: float = 1e-4, atol: float = 1e-5) -> None:
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    if "float" in want.dtype.name:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol, err_msg=label)
    else:
        np.testing.assert_array_equal(got, want, err_msg=label)
