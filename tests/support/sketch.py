"""Builds an ONNX graph and, beside it, the same computation in NumPy, which is the oracle. Floats are float64 there."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

import tileweld

F16, BF16, F32, F64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
FLOATS = (F16, BF16, F32, F64)
TOLERANCE = {F16: 4e-3, BF16: 3e-2, F32: 3e-5, F64: 1e-11}


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: np.dtype
    shape: tuple  # of numbers, and of texts that stand for sizes
    inputs: tuple = ()
    compute: Any = None

    @property
    def rank(self):
        return len(self.shape)


def wide(array):
    return array.astype(np.float64) if array.dtype in FLOATS else array


class Sketch:
    def __init__(self):
        self.tensors, self.inputs, self.nodes, self.initializers = [], [], [], []

    def _add(self, dtype, shape, inputs=(), compute=None):
        self.tensors.append(Tensor(f"t{len(self.tensors)}", np.dtype(dtype), tuple(shape), tuple(inputs), compute))
        return self.tensors[-1]

    def input(self, shape, dtype=F32, sample=None):
        """`sample(rng, shape)` makes its values; by default, small whole numbers."""
        tensor = self._add(dtype, shape)
        low, high = {"b": (0, 2), "u": (0, 9)}.get(tensor.dtype.kind, (-4, 5))
        self.inputs.append((tensor, sample or (lambda rng, sizes: rng.integers(low, high, sizes))))
        return tensor

    def constant(self, value, dtype=np.int64):
        array = np.asarray(value).astype(dtype)
        tensor = self._add(dtype, array.shape, (), lambda: wide(array))
        self.initializers.append(numpy_helper.from_array(array, tensor.name))
        return tensor

    def op(self, name, inputs, compute, shape=None, dtype=None, **attributes):
        """`compute` takes the values of the inputs. The shape and the type default to the first input's."""
        tensor = self._add(dtype or inputs[0].dtype, inputs[0].shape if shape is None else shape, inputs, compute)
        self.nodes.append(helper.make_node(name, [x.name for x in inputs], [tensor.name], **attributes))
        return tensor

    def model(self, outputs, opset=21):
        def info(tensor, shape):
            return helper.make_tensor_value_info(tensor.name, helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)

        inputs = [info(tensor, tensor.shape) for tensor, _ in self.inputs]
        graph = helper.make_graph(self.nodes, "sketch", inputs, [info(x, None) for x in outputs], self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])

    def feeds(self, sizes, seed=0):
        rng = np.random.default_rng(seed)
        return {
            tensor.name: np.asarray(sample(rng, [sizes.get(d, d) for d in tensor.shape])).astype(tensor.dtype)
            for tensor, sample in self.inputs
        }

    def expected(self, outputs, feeds):
        needed, values = set(outputs), {}
        for tensor in reversed(self.tensors):
            needed.update(tensor.inputs if tensor in needed else ())
        with np.errstate(all="ignore"):
            for tensor in (t for t in self.tensors if t in needed):
                value = tensor.compute(*(values[x] for x in tensor.inputs)) if tensor.compute else feeds[tensor.name]
                values[tensor] = np.asarray(value).astype(np.float64 if tensor.dtype in FLOATS else tensor.dtype)
        return [values[x] for x in outputs]

    def check(self, outputs, *all_sizes, tolerance=None, **options):
        """Compiles once, compares at each of the sizes, and returns the model."""
        model = tileweld.compile(self.model(outputs), **options)
        for sizes in all_sizes or [{}]:
            self.compare(model, outputs, sizes, tolerance)
        return model

    def compare(self, model, outputs, sizes, tolerance=None):
        feeds = self.feeds(sizes)
        for tensor, got, want in zip(outputs, model.run(feeds), self.expected(outputs, feeds), strict=True):
            where = f"{tensor.name} at {sizes}"
            assert (got.dtype, got.shape) == (tensor.dtype, want.shape), where
            if tensor.dtype in FLOATS:
                allowed = max(tolerance or 0, TOLERANCE[tensor.dtype])
                scale = np.abs(want[np.isfinite(want)]).max(initial=1)
                np.testing.assert_allclose(wide(got), want, rtol=allowed, atol=allowed * scale, err_msg=where)
            else:
                np.testing.assert_array_equal(got, want, err_msg=where)
