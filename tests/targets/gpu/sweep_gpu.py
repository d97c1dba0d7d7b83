"""Longer checks, for `make conformance`: every case of every kernel compiles well, and more random graphs are right."""

import numpy as np
import pytest
import random_graphs
from cubins import check_cubin
from gpu_models import MODELS, at_the_edges
from onnx_sketch import Sketch, normal

import tileweld


def check_cubins(source, chip, **options):
    program = tileweld.compile(source, target=f"cuda:{chip}", **options)._dispatcher.first.program
    for code in dict.fromkeys(code for named in program for code in program.codes(named)):
        check_cubin(code, program.gpu)


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", MODELS)
def test_model_compiles(name, chip):
    for precision in ("exact", "bf16") if name in ("encoder", "convolutional", "decoder") else ("exact",):
        check_cubins(MODELS[name]()[0], chip, precision=precision)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i1", "i8", "u2"])
def test_every_primitive_compiles(dtype):
    s = at_the_edges(dtype)
    x, at = s.input(np.ones((9, 30), dtype), ["rows", 30]), s.input(np.zeros((4, 30), np.int64))
    for axis in 0, 1:
        s.output("CumSum", x, np.array(axis), reverse=axis)
    for reduction in "none", "add", "max":
        s.output("ScatterElements", x, at, s.input(np.ones((4, 30), dtype)), reduction=reduction)
    for op in ("Tan", "Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Softplus") if dtype[0] == "f" else ():
        s.output(op, x)
    check_cubins(s.model(), "sm_80")


@pytest.mark.parametrize("chip", ["sm_86", "sm_90"])
@pytest.mark.parametrize(("dtype", "width"), [("f4", 128), ("f2", 80), ("f2", 128), ("f2", 256)])
def test_wide_attention_compiles(dtype, width, chip):
    s = Sketch(23)
    s.output("Attention", *(s.input(normal(1, 2, 3, width).astype(dtype), [1, 2, "n", width]) for _ in "qkv"))
    check_cubins(s.model(), chip)


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
@pytest.mark.parametrize("seed", range(1, 11))
def test_random_graph_compiles(seed, chip):
    graph = random_graphs.RandomGraph(seed)
    check_cubins(graph.model(graph.outputs), chip, fuse=seed % 10 > 0)


@pytest.mark.parametrize("seed", range(21, 101))
def test_random_graph(seed, target):
    graph = random_graphs.RandomGraph(seed)
    if graph.nodes:
        graph.check(graph.outputs, *graph.some_sizes(2)[:4], tolerance=2e-4, target=target, fuse=seed % 10 > 0)
