"""The documents of a plan's steps, read again and run one after the other, give what NumPy gives for the model."""

import json

import numpy as np
import onnxruntime
import pytest
import random_graphs
import subgraphs
from onnx import numpy_helper
from onnx import parser as onnx_parser
from sketch import Sketch

import tileweld
from tileweld.frontends import onnx, tbe
from tileweld.ir.build.folding import Folder
from tileweld.ir.graph import Input
from tileweld.ir.sizes import evaluate
from tileweld.ir.trace import Trace
from tileweld.schedule.pipeline import plan_graph
from tileweld.targets.ascend.chips import CHIPS
from tileweld.targets.ascend.tbe import step_document, tensor_names

CHIP = CHIPS["Ascend910B1"]


def compiled(text, feeds, target="cpu"):
    """With each -1 as a symbolic size."""
    model = tileweld.compile(text.encode(), target=target)
    return dict(zip((info.name for info in model.outputs), model.run(feeds), strict=True))


def folded(text, feeds):
    """Needs no C compiler: with every input pinned, the graph is a constant, unless it has a product."""
    graph = tbe.to_graph(tbe.load(text), values=feeds)
    found = {name: Folder().value(node) for name, node in graph.outputs}
    return compiled(text, feeds, CHIP) if any(value is None for value in found.values()) else found


class Documents:
    def __init__(self, model, run, **options):
        graph = onnx.to_graph(onnx.load(model.SerializeToString()), **options)
        self.plan, self.run_one = plan_graph(graph, CHIP.target, fuse=True, trace=Trace()), run
        self.texts = [step_document(step, self.plan, CHIP, number) for number, step in enumerate(self.plan.steps)]

    @property
    def types(self):
        return [entry["type"] for text in self.texts for entry in json.loads(text)["op_list"]]

    def run(self, feeds):
        lowered, parameters = self.plan.lowered, self.plan.graph.parameters
        sizes = {d: n for p in parameters for d, n in zip(p.dims, feeds[p.name].shape, strict=True)}
        names, memory = tensor_names(self.plan), {str(size): np.array([n]) for size, n in sizes.items()}
        for buffer, node in lowered.nodes.items():
            if isinstance(node, Input) and buffer in lowered.inputs:
                memory[names[buffer]] = feeds[parameters[node.position].name]
            elif buffer in lowered.constants:
                memory[names[buffer]] = lowered.constants[buffer]().reshape(node.shape)
        for step, text in zip(self.plan.steps, self.texts, strict=True):
            given = {x.name: np.atleast_1d(memory[x.name]).astype(x.dtype) for x in tbe.load(text).inputs}
            results = self.run_one(text, given)
            assert results.keys() == {names[buffer] for buffer in step.writes}
            memory |= results
        results = []
        for buffer, (_, node) in zip(lowered.outputs, self.plan.graph.results, strict=True):
            shape = [evaluate(size, sizes.__getitem__) for size in node.shape]
            results.append(np.reshape(memory.get(names[buffer], []), shape).astype(node.dtype.numpy))
        return results


def agrees_with_onnx_runtime(model, documents, feeds, tolerance):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for got, want in zip(documents.run(feeds), expected, strict=True):
        assert got.shape == want.shape
        assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def test_the_fusion_suite(subgraph):
    model, workload = subgraph
    documents = Documents(model, compiled)
    (document,) = map(json.loads, documents.texts)
    assert document["fusion_op_name"].startswith("te_fusion_")
    assert any(entry.get("unknown_shape") and -1 in entry["output_desc"][0]["shape"] for entry in document["op_list"])
    assert {x.name for x in tbe.load(documents.texts[0]).inputs} == set(workload.inputs)
    for n in 2, 5:
        agrees_with_onnx_runtime(model, documents, workload.feeds({"n": n}, 0), workload.max_error)


WITH_SHAPE_ARITHMETIC = subgraphs.group_norm, subgraphs.stencil, subgraphs.lookup_loss


@pytest.mark.parametrize("build", subgraphs.ALL)
def test_more_subgraphs(build):
    sketch = Sketch()
    outputs = build(sketch)
    documents = Documents(sketch.model(outputs), compiled if build in WITH_SHAPE_ARITHMETIC else folded)
    for sizes in {"n": 5, "m": 19}, {"n": 12, "m": 4}:
        sketch.compare(documents, outputs, sizes)


def test_random_graphs():
    types = set()
    for graph in map(random_graphs.RandomGraph, range(30)):
        if graph.nodes and all(node.op_type != "MatMul" for node in graph.nodes):
            documents = Documents(graph.model(graph.outputs), folded)
            types.update(documents.types)
            for sizes in graph.some_sizes(4):
                if all(size > 1 for size in sizes.values()):  # a size of 1 that broadcasts is another plan's
                    graph.compare(documents, graph.outputs, sizes, tolerance=2e-4)
    assert types >= {"Reshape", "TransposeD", "Slice", "StridedSlice", "PadV3", "BroadcastTo", "ConcatD", "GatherV2"}


def network():
    """A grouped convolution, a pool and a matmul, over symbolic sizes."""
    rng = np.random.default_rng(0)
    model = onnx_parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]> g (float[n, 6, h, 9] x) => (float[n, 5] y) {
            c = Conv<group = 2, pads = [1, 0, 1, 2], strides = [2, 1]>(x, w)
            p = MaxPool<kernel_shape = [2, 2], pads = [0, 0, 1, 1]>(c)
            a = AveragePool<kernel_shape = [1, 3]>(p)
            m = GlobalAveragePool(a)
            f = Flatten(m)
            y = Gemm<transB = 1>(f, v)
        }""")
    for name, shape in ("w", (20, 3, 3, 3)), ("v", (5, 20)):
        model.graph.initializer.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
    return model, {"x": rng.standard_normal((2, 6, 7, 9), np.float32)}


def test_products_and_windows_of_symbolic_sizes():
    model, feeds = network()
    documents = Documents(model, compiled)
    assert {"BatchMatMul", "MatMul"} <= set(documents.types)
    agrees_with_onnx_runtime(model, documents, feeds, 1e-5)
