"""Symbolic sizes: shape chains vanish at import, and what they compute is right at every size."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_sketch import Sketch, by_onnxruntime, by_reference, normal

import tileweld
from tileweld.errors import ValuesNeeded
from tileweld.frontends.onnx import load, to_graph
from tileweld.ir.graph import Graph, Input, View
from tileweld.ir.sizes import evaluate

INT64_MAX = 2**63 - 1


def graph_of(sketch: Sketch, **keywords: Any) -> Graph:
    return to_graph(load(sketch.model()), **keywords)


def shapes_of(graph: Graph) -> list[list[int | str]]:
    return [[graph.label(size) for size in node.shape] for _, node in graph.results]


def test_an_exporters_chain_leaves_only_views_and_no_guards() -> None:
    sketch = Sketch(13)
    x = sketch.input(normal(2, 3, 8), ["batch", "length", 8])
    shape = sketch.step("Shape", x)
    batch = sketch.step("Unsqueeze", sketch.step("Gather", shape, 0), [0])
    width = sketch.step("Cast", sketch.step("Div", sketch.size(x, -1), 2), to=TensorProto.INT64)
    heads = sketch.step("Reshape", x, sketch.step("Concat", batch, [-1, 2], width, axis=0))
    wanted = sketch.step("Concat", batch, sketch.step("Slice", shape, [1], [2]), [-1, -1], axis=0)
    ones = sketch.step("ConstantOfShape", sketch.step("Shape", wanted), value=numpy_helper.from_array(np.array([1])))
    target = sketch.step("Where", sketch.step("Equal", wanted, sketch.step("Mul", ones, -1)), ones, wanted)
    sketch.output("Slice", sketch.step("Expand", heads, target), [0, -1], [INT64_MAX, -INT64_MAX], [0, 1], [1, -1])
    graph = graph_of(sketch)
    assert {type(node) for node in graph.nodes} == {Input, View}
    assert (graph.guards, shapes_of(graph)) == ((), [["batch", "length", 2, 4]])


def test_the_length_of_every_slice_is_right_at_every_size() -> None:
    bounds = [-INT64_MAX - 1, -3, -1, 0, 2, INT64_MAX]
    slices = list(itertools.product(bounds, bounds, [1, 2, -1, -3, INT64_MAX]))
    sketch = Sketch()
    x = sketch.input(normal(4), ["n"])
    for start, stop, step in slices:
        sketch.output("Slice", x, [start], [stop], [0], [step])
    graph = graph_of(sketch)
    assert not graph.guards
    for n, ((start, stop, step), (_, node)) in itertools.product(range(6), zip(slices, graph.outputs, strict=True)):
        # Going backwards, ONNX clamps the start to the first element, where Python clamps it to the place before.
        want = len(range(n)[max(start, -n) : stop : step])
        assert evaluate(node.shape[0], lambda _, n=n: n) == want, (n, start, stop, step)


def test_sizes_as_bounds_and_as_data() -> None:
    sketch = Sketch()
    x, y = sketch.input(normal(7), ["n"]), sketch.input(normal(3), ["m"])
    n, m = sketch.size(x, 0), sketch.size(y, 0)
    difference = sketch.step("Sub", m, n)
    sketch.output("Slice", x, sketch.step("Neg", m), [INT64_MAX])
    sketch.output("Slice", x, [0], sketch.step("Div", difference, 2))
    sketch.output("Concat", sketch.step("Div", difference, 3), sketch.step("Mod", difference, 3), [5], n, axis=0)
    sketch.output("Range", sketch.step("Squeeze", m), sketch.step("Size", x), 2)
    sketch.output("Range", sketch.step("Cast", sketch.step("Size", x), to=TensorProto.FLOAT), 0.0, -1.0)
    third = sketch.step("Ceil", sketch.step("Div", sketch.step("Cast", n, to=TensorProto.FLOAT), 3.0))
    sketch.output("ConstantOfShape", sketch.step("Cast", third, to=TensorProto.INT64))
    sketch.output("Pad", x, sketch.step("Concat", [0], sketch.step("Mod", sketch.step("Neg", n), 4), axis=0))
    sketch.output("Div", x, sketch.step("Sqrt", sketch.step("Cast", n, to=TensorProto.FLOAT)))
    sketch.output("Tile", y, sketch.step("Where", sketch.step("Less", m, n), [2], n))
    sizes = itertools.product([0, 1, 5], [0, 1, 9])
    sketch.check(by_onnxruntime, *({x: normal(n), y: normal(m)} for n, m in sizes))


def test_a_symbolic_entry_of_a_reshape_copies_a_size_when_it_is_zero() -> None:
    sketch = Sketch()
    x, y = sketch.input(normal(3, 4), ["rows", 4]), sketch.input(normal(2), ["m"])
    sketch.output("Reshape", x, sketch.step("Concat", sketch.size(y, 0), [-1], axis=0))
    sketch.check(by_onnxruntime, {x: normal(3, 4), y: normal(0)})


def test_squeeze_without_axes_follows_the_sizes_of_the_run() -> None:
    sketch = Sketch()
    x = sketch.input(normal(3, 1, 2), ["n", 1, 2])
    sketch.output("Squeeze", x)
    sketch.check(by_reference, {x: normal(1, 1, 2)}, {x: normal(0, 1, 2)})


def test_a_shape_operand_that_is_an_input_is_asked_for() -> None:
    sketch = Sketch()
    x, target = sketch.input(normal(2, 6), ["n", 6]), sketch.input(np.array([3, -1]), name="target")
    sketch.output("Reshape", x, target)
    with pytest.raises(ValuesNeeded) as needed:
        graph_of(sketch)
    assert needed.value.names == ("target",)
    graph = graph_of(sketch, values={"target": np.array([-1, 2])})
    assert ([p.name for p in graph.parameters], shapes_of(graph)) == ([x, "target"], [["n * 3", 2]])
    sketch.check(by_reference, {x: normal(2, 6), target: np.array([1, 12])})


def test_a_size_that_depends_on_data_is_measured() -> None:
    sketch = Sketch()
    sketch.output("ConstantOfShape", sketch.step("ReduceMax", x := sketch.input(np.arange(5), ["n"])))
    assert shapes_of(graph_of(sketch)) == [["size0"]]
    sketch.check(by_reference, {x: np.array([9, 2])})


def test_inputs_are_pinned_after_all_where_an_op_needs_a_fixed_size() -> None:
    sketch = Sketch()
    x, end = sketch.input(normal(2, 1, 5)), sketch.input(np.array([3]))
    part = sketch.step("Slice", x, [0], end, [2])
    sketch.output("Conv", x, part)
    sketch.output("Squeeze", part)
    sketch.check(by_reference, {x: normal(2, 1, 5), end: np.array([1])})


@pytest.mark.parametrize(("width", "want"), [(4, [["n", 4]]), (5, [[5, "n"]])])
def test_a_branch_that_the_sizes_decide_is_inlined(width: int, want: list[list[int | str]]) -> None:
    sketch = Sketch()
    x = sketch.input(normal(2, width), ["n", width])

    def branch(op: str) -> Any:
        return helper.make_graph([helper.make_node(op, [x], ["y"])], op, [], [helper.make_empty_tensor_value_info("y")])

    is_four = sketch.step("Equal", sketch.size(x, 1), 4)
    sketch.output("If", is_four, then_branch=branch("Neg"), else_branch=branch("Transpose"))
    assert shapes_of(graph_of(sketch)) == want


def two_inputs() -> Sketch:
    sketch = Sketch()
    sketch.output("Neg", sketch.input(normal(2, 3), ["n", "n"], name="a"))
    sketch.output("Neg", sketch.input(normal(2, 3), [-1, 3], name="b"))
    return sketch


def test_equal_names_do_not_make_equal_sizes() -> None:
    graph = graph_of(two_inputs())
    assert len(set(graph.parameters[0].dims)) == 2
    assert shapes_of(graph) == [["n", "n"], ["b_0", 3]]


def test_shapes_fix_and_bound_sizes() -> None:
    assert shapes_of(graph_of(two_inputs(), shapes={"n": 4, "b": (5, 3)})) == [[4, 4], [5, 3]]
    assert shapes_of(graph_of(two_inputs(), shapes={"a": (None, 7)}, fixed={(1, 0): 1})) == [["n", 7], [1, 3]]
    symbol = graph_of(two_inputs(), shapes={"b_0": (2, 9)}).parameters[1].dims[0]
    assert (symbol.low, symbol.high) == (2, 9)


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"m": 1}, r"'m'.*\['n', 'b_0'\]"),
        ({"b": (5, 4)}, "contradicts axis 1 of the input 'b'"),
        ({"a": (5, 5), "n": (1, 4)}, "contradicts axis 0 of the input 'a'"),
        ({"b": (5,)}, "no shape for the input 'b'"),
        ({"n": -1}, "no size"),
        ({"n": (4, 2)}, "no size"),
        ({"n": "big"}, "no size"),
        ([1, 2], "must be a dict"),
    ],
)
def test_bad_shapes_are_explained(shapes: Any, words: str) -> None:
    with pytest.raises(tileweld.TileweldError, match=words):
        graph_of(two_inputs(), shapes=shapes)


def test_an_input_without_a_shape_needs_one_from_the_user() -> None:
    model = two_inputs().model()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.raises(tileweld.UnsupportedError, match=r"'a' declares no shape.*shapes="):
        to_graph(load(model))
    assert shapes_of(to_graph(load(model), shapes={"a": (None, 1, 2)}))[0] == ["a_0", 1, 2]
