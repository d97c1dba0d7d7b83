"""Families of graphs that grow with a count, for checking that compiling them grows no faster than they do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 64
_END = 2**62


class Sketch:
    """An ONNX model in the making, with feeds for it."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.feeds: dict[str, np.ndarray] = {}

    def input(self, *dims: int | tuple[str, int]) -> str:
        """A free dimension is its name and the size that is fed."""
        name = f"x{len(self.inputs)}"
        declared, fed = zip(*(dim if isinstance(dim, tuple) else (dim, dim) for dim in dims), strict=True)
        self.inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, declared))
        self.feeds[name] = np.random.default_rng(len(self.inputs)).random(fed, np.float32)
        return name

    def several(self, count: int, op: str, *operands: Any, **attributes: Any) -> list[str]:
        """An operand that is no name is a constant."""
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        outputs = [f"v{len(self.nodes)}_{number}" for number in range(count)]
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return outputs

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> str:
        return self.several(1, op, *operands, **attributes)[0]

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name


class Family(NamedTuple):
    sketch: Callable[[Sketch, int], Sequence[str]]  # gives the outputs
    count: int  # of the smaller graph in the benchmark

    def model(self, count: int) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
        g = Sketch()
        outputs = [helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, None) for x in self.sketch(g, count)]
        graph = helper.make_graph(g.nodes, self.sketch.__name__, g.inputs, outputs, g.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), g.feeds


FAMILIES: dict[str, Family] = {}


def wide(count: int) -> Callable[[Callable[[Sketch, int], Sequence[str]]], None]:
    return lambda sketch: FAMILIES.update({sketch.__name__: Family(sketch, count)})


def chained(count: int, *dims: int | tuple[str, int]) -> Callable[[Callable[[Sketch, str, int], str]], None]:
    """For a link that is applied again and again to one input."""

    def register(link: Callable[[Sketch, str, int], str]) -> None:
        def sketch(g: Sketch, links: int) -> list[str]:
            x = g.input(*dims)
            for number in range(links):
                x = link(g, x, number)
            return [x]

        sketch.__name__ = link.__name__
        wide(count)(sketch)

    return register


def _shuffle(g: Sketch, x: str, i: int) -> str:
    groups = g("Reshape", x, [0, 4 if i % 2 else 10, -1])
    return g("Reshape", g("Transpose", groups, perm=[0, 2, 1]), [0, -1])


def _roll(g: Sketch, x: str, by: int) -> str:
    return g("Concat", g("Slice", x, [-by], [_END], [1]), g("Slice", x, [0], [-by], [1]), axis=1)


# Chains


@chained(30, ("n", 3), 60)
def shuffles(g: Sketch, x: str, i: int) -> str:
    return _shuffle(g, x, i)


@chained(30, ("n", 3), 60)
def shuffles_and_relus(g: Sketch, x: str, i: int) -> str:
    return g("Relu", _shuffle(g, x, i))


@chained(10, ("n", 3), 60)
def shuffled_diamonds(g: Sketch, x: str, i: int) -> str:
    return g("Max", x, _shuffle(g, x, i))


@chained(10, ("n", 3), 60)
def padded_shuffles(g: Sketch, x: str, i: int) -> str:
    return _shuffle(g, g("Pad", x, [0, 1, 0, -1]), i)


@chained(10, ("n", 3), 60)
def gathers(g: Sketch, x: str, i: int) -> str:
    return _shuffle(g, g("Gather", x, np.random.default_rng(i).permutation(60), axis=1), i)


@chained(10, ("n", 6), ("m", 35))
def transposed_reshapes(g: Sketch, x: str, i: int) -> str:
    return g("Reshape", g("Transpose", x), g("Shape", x))


@chained(10, 2, ("n", 700))
def slices(g: Sketch, x: str, i: int) -> str:
    return g("Slice", x, [1], [-1], [1])


@chained(10, 2, ("n", 70))
def strided_slices(g: Sketch, x: str, i: int) -> str:
    return g("Slice", g("Tile", x, [1, 3]), [1], [_END], [1], [3])


@chained(10, 2, ("n", 70))
def halves(g: Sketch, x: str, i: int) -> str:
    """Cuts at a place that is computed from the size."""
    middle = g("Div", g("Shape", x, start=1), [2 + i % 3])
    return g("Concat", g("Slice", x, middle, [_END], [1]), g("Slice", x, [0], middle, [1]), axis=1)


@chained(10, 2, ("n", 70))
def pads(g: Sketch, x: str, i: int) -> str:
    return g("Pad", x, [0, 1, 0, 2], float(i))


@chained(10, 2, ("n", 70))
def reflections(g: Sketch, x: str, i: int) -> str:
    return g("Pad", x, [0, 1, 0, 2], mode="reflect")


@chained(10, 2, ("n", 70))
def rolls(g: Sketch, x: str, i: int) -> str:
    return _roll(g, x, 1 + i % 3)


@chained(10, 1, 2, ("n", 70))
def resizes(g: Sketch, x: str, i: int) -> str:
    return g("Resize", x, "", [1, 1, 0.75 if i % 2 else 1.375], mode="nearest", nearest_mode="floor")


@chained(10, 1, 8, ("h", 4), ("w", 6))
def depth_to_space(g: Sketch, x: str, i: int) -> str:
    return g("SpaceToDepth", g("DepthToSpace", x, blocksize=2, mode="CRD"), blocksize=2)


@chained(4, 1, 2, ("n", 70))
def pools(g: Sketch, x: str, i: int) -> str:
    return g("MaxPool", x, kernel_shape=[3], strides=[2 - i % 2], auto_pad="SAME_UPPER")


@chained(30, 2, ("n", 700))
def differences(g: Sketch, x: str, i: int) -> str:
    return g("Max", g("Slice", x, [1], [_END], [1]), g("Slice", x, [0], [-1], [1]))


@chained(10, 2, ("n", 70))
def computed_pads(g: Sketch, x: str, i: int) -> str:
    """Each size is a sum over all the sizes before it."""
    amount = g("Div", g("Shape", x, start=1), [50 + i])
    return g("Pad", x, g("Concat", [0, 0, 0], amount, axis=0))


@chained(20, ("n", 3), WIDTH)
def layer_norms(g: Sketch, x: str, i: int) -> str:
    return g("LayerNormalization", x, np.random.default_rng(i).random(WIDTH))


@wide(500)
def pointwise(g: Sketch, count: int) -> list[str]:
    """Mixes in a second input, so that nothing folds."""
    x, y = g.input(("n", 3), WIDTH), g.input(("n", 3), WIDTH)
    steps = [("Add", y), ("Tanh",), ("Mul", y), ("Abs",), ("Sub", y)]
    for op, *others in (steps[i % len(steps)] for i in range(count)):
        x = g(op, x, *others)
    return [x]


@wide(10)
def shuffled_ranges(g: Sketch, count: int) -> list[str]:
    """Index arithmetic alone: no link reads memory."""
    x = g.input(("n", 3), 60)
    positions = g("Reshape", g("Range", 0, g("Size", x), 1), [-1, 60])
    for i in range(count):
        positions = _shuffle(g, g("Add", positions, i), i)
    return [g("Add", x, g("Cast", positions, to=onnx.TensorProto.FLOAT))]


@wide(30)
def appends(g: Sketch, count: int) -> list[str]:
    x = g.input(("n", 3), 4)
    for i in range(count):
        x = g("Concat", x, g.input((f"n{i}", i % 5), 4), axis=0)
    return [x]


@wide(30)
def fixed_appends(g: Sketch, count: int) -> list[str]:
    x = g.input(("n", 3), 4)
    for i in range(count):
        x = g("Concat", x, g.input(("n", 3), 1 + i % 7), axis=1)
    return [x]


# Many operands or results


@wide(30)
def concat(g: Sketch, count: int) -> list[str]:
    return [g("Concat", *(g.input((f"n{i}", i % 5), 4) for i in range(count)), axis=0)]


@wide(30)
def concat_of_columns(g: Sketch, count: int) -> list[str]:
    return [g("Concat", *(g.input(("n", 3), (f"m{i}", i % 5)) for i in range(count)), axis=1)]


@wide(30)
def fixed_concat(g: Sketch, count: int) -> list[str]:
    return [g("Concat", *(g.input(("n", 3), 1 + i % 7) for i in range(count)), axis=1)]


@wide(30)
def fixed_stack(g: Sketch, count: int) -> list[str]:
    return [g("Concat", *(g.input(1 + i % 7, 4) for i in range(count)), axis=0)]


@wide(30)
def concat_between_ops(g: Sketch, count: int) -> list[str]:
    parts = (g("Relu", g.input((f"n{i}", i % 5), 4)) for i in range(count))
    return [g("Softmax", g("Concat", *parts, axis=0))]


@wide(30)
def split(g: Sketch, count: int) -> list[str]:
    return g.several(count, "Split", g.input(("n", 3), 4 * count), axis=1, num_outputs=count)


@wide(30)
def free_split(g: Sketch, count: int) -> list[str]:
    return g.several(count, "Split", g.input(("n", 3 * count), 4), axis=0, num_outputs=count)


@wide(30)
def concat_and_split(g: Sketch, count: int) -> list[str]:
    """Packs tensors for one op, and unpacks them."""
    parts = [g.input((f"n{i}", i % 5), 4) for i in range(count)]
    lengths = g("Concat", *(g("Shape", part, end=1) for part in parts), axis=0)
    return g.several(count, "Split", g("Softmax", g("Concat", *parts, axis=0)), lengths, axis=0)


@wide(30)
def sum_of_many(g: Sketch, count: int) -> list[str]:
    """Each input has sizes of its own, which the op makes equal."""
    return [g("Sum", *(g.input((f"n{i}", 3), (f"m{i}", 5)) for i in range(count)))]


@wide(30)
def ports(g: Sketch, count: int) -> list[str]:
    return [g("Relu", g.input((f"n{i}", i % 5), 4)) for i in range(count)]


@wide(30)
def fan_out(g: Sketch, count: int) -> list[str]:
    x = g.input(("n", 3), WIDTH)
    return [g("Add", x, float(i)) for i in range(count)]


@wide(30)
def reductions(g: Sketch, count: int) -> list[str]:
    x = g.input(("n", 3), WIDTH)
    return [g("Sum", *(g("ReduceMax", g("Add", x, float(i)), [1]) for i in range(count)))]


# The size of an empty tensor


@wide(10**12)
def empty(g: Sketch, count: int) -> list[str]:
    """So long that a run which steps through the axis does not end."""
    return [g("Softmax", g("Relu", g.input(("n", count), ("m", 0))))]
