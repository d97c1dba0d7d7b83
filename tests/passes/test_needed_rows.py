"""Products of which one row is read compute only that row, and the results stay those of ONNX Runtime."""

import numpy as np
from onnx_sketch import Sketch, by_onnxruntime, normal

from tileweld.frontends import onnx
from tileweld.ir.graph import MatMul
from tileweld.passes.needed_rows import needed_rows
from tileweld.passes.unify import unify


def test_only_what_no_other_reader_needs_is_narrowed():
    s = Sketch()
    x = s.input(normal(2, 5, 8), ["b", "s", 8])

    def product(x, width):
        return s.step("MatMul", x, normal(8, width))

    # Attention reads every row of its keys, and all after it is read at one.
    keys = product(x, 8)
    mixed = s.step("MatMul", s.step("Softmax", s.step("MatMul", x, s.step("Transpose", keys, perm=[0, 2, 1]))), x)
    hidden = s.step("LayerNormalization", s.step("Add", keys, product(mixed, 8)), normal(8))
    s.output("Gather", s.step("Tanh", product(hidden, 3)), -1, axis=1)
    twice = product(x, 4)
    s.output("Sub", s.step("Gather", twice, 0, axis=1), s.step("Gather", twice, -1, axis=1))
    across = s.step("Softmax", product(x, 5), axis=1)
    s.output("Gather", across, 0, axis=1)

    graph = needed_rows(unify(onnx.to_graph(onnx.load(s.model())), None), None)
    products = [(graph.label(x.shape[-2]), graph.label(x.shape[-1])) for x in graph.nodes if isinstance(x, MatMul)]
    assert sorted(map(str, products)) == sorted(
        map(str, [("s", 8), ("s", "s"), ("s", 8), (1, 8), (1, 3), ("s", 4), ("s", 5)])
    )
    s.check(by_onnxruntime, {x: normal(1, 1, 8)}, {x: normal(3, 18, 8)})


def test_an_empty_slice_reads_no_row():
    s = Sketch()
    x = s.input(normal(2, 5, 8), ["b", "s", 8])
    s.output("Slice", s.step("MatMul", x, normal(8, 4)), [4], [5], [1])
    s.check(by_onnxruntime, {x: normal(2, 3, 8)}, {x: np.zeros((2, 0, 8), np.float32)})
