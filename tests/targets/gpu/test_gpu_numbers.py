"""What the kernels compute, against ONNX Runtime, NumPy and PyTorch."""

import ml_dtypes
import numpy as np
import pytest
import random_graphs
import torch
from gpu_models import MODELS, at_the_edges
from onnx_sketch import Sketch, assert_same, by_onnxruntime, by_reference, normal

import tileweld
from tileweld.inspection import explain

F32 = np.float32


def check(s, target, oracle=by_onnxruntime, *more, tolerance=2e-5, **options):
    model = tileweld.compile(s.model(), target=target, **options)
    for feeds in s.feeds, *more:
        for name, got, want in zip(s.outputs, model.run(feeds), oracle(s.model(), feeds), strict=True):
            assert_same(got, np.asarray(want), name, tolerance, tolerance)
    return model


def relative_error(got, want):
    return np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want)


@pytest.mark.parametrize("name", MODELS)
def test_model(name, target):
    source, all_feeds = MODELS[name]()
    model = tileweld.compile(source, target=target)
    for feeds in all_feeds:
        for got, want in zip(model.run(feeds), by_onnxruntime(source, feeds), strict=True):
            assert got.shape == want.shape and relative_error(got, want) < 2e-5
    most = {"encoder": 7, "convolutional": 5, "decoder": 7}.get(name, 1)
    assert len(model.kernels) <= most


@pytest.mark.parametrize("name", ["encoder", "convolutional"])
def test_model_at_bf16(name, target):
    source, (feeds, *_) = MODELS[name]()
    (got,) = tileweld.compile(source, target=target, precision="bf16").run(feeds)
    assert 1e-4 < relative_error(got, by_onnxruntime(source, feeds)[0]) < 2e-2


@pytest.mark.parametrize("seed", range(1, 21))
def test_random_graph(seed, target):
    graph = random_graphs.RandomGraph(seed)
    graph.check(graph.outputs, *graph.some_sizes(1)[:3], tolerance=2e-4, target=target, fuse=seed % 10 > 0)


def test_a_row_is_loaded_once_for_all_of_its_reductions(target):
    s = Sketch()
    s.output("LayerNormalization", s.input(normal(5, 300), ["rows", 300]), np.ones(300, F32))
    (kernel,) = check(s, target).kernels
    assert all(case.count("tl.load((in0") == 1 for case in kernel.source.split("def ")[1:])


def test_a_long_reduction_is_split_and_repeats_its_bits(target):
    s = Sketch()
    x = s.input(normal(1, 70_001), ["rows", "columns"], "x")
    s.output("ReduceSum", x, [1])
    s.output("ReduceMax", x, [1])
    model = check(s, target, by_reference, {"x": normal(3, 0)}, {"x": normal(5, 9)}, tolerance=1e-4)
    assert "schedule split" in explain(model._dispatcher, s.feeds)
    assert model.run(s.feeds)[0] == model.run(s.feeds)[0]


@pytest.mark.parametrize("dtype", [F32, np.float16, ml_dtypes.bfloat16])
def test_attention_is_one_loop_over_its_scores(dtype, target):
    """Its peak rises from block to block, one row is hidden whole, and one has a NaN."""

    def feeds(length, total):
        q, k, v = (normal(1, 2, n, 32, seed=seed) for seed, n in enumerate([length, total, total]))
        k *= np.linspace(0.1, 3, total, dtype=F32)[:, None]
        q[0, 1, 2, 0] = np.nan
        shown = (normal(length, total) > -0.5) & (np.arange(length) != 1)[:, None]
        return {"q": q.astype(dtype), "k": k.astype(dtype), "v": v.astype(dtype), "shown": shown}

    s, first = Sketch(), feeds(20, 150)
    q, k, v = (s.input(first[name], [1, 2, "length" if name == "q" else "total", 32], name) for name in "qkv")
    shown = s.input(first["shown"], ["length", "total"], "shown")
    scores = s.step("MatMul", q, s.step("Transpose", k, perm=[0, 1, 3, 2]))
    p = s.step("Softmax", s.step("Where", shown, scores, np.array(-np.inf, dtype)), axis=-1)
    s.output("MatMul", s.step("Where", s.step("IsNaN", p), np.array(0, dtype), p), v)

    def by_torch(_, given):
        q, k, v = (torch.from_numpy(given[name].astype(np.float64)) for name in "qkv")
        p = (q @ k.mT).masked_fill(~torch.from_numpy(given["shown"]), -np.inf).softmax(-1)
        return [(p.nan_to_num() @ v).numpy().astype(dtype)]

    tolerance = {F32: 2e-5, np.float16: 4e-3}.get(dtype, 3e-2)
    (kernel,) = check(s, target, by_torch, feeds(3, 1), feeds(3, 0), tolerance=tolerance).kernels
    for case in kernel.source.split("def ")[1:]:
        assert (case.count("for "), case.count("dot("), case.count("tl.store(")) == (1, 2, 1)


def test_attention_skips_the_blocks_that_a_causal_mask_hides(target):
    s = Sketch(23)
    s.output("Attention", *(s.input(normal(1, 1, 150, 16, seed=n), [1, 1, "n", 16]) for n in range(3)), is_causal=1)
    (kernel,) = check(s, target, by_reference).kernels
    assert "in range(0, end" in kernel.source


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i1", "i8", "u2"])
def test_pointwise_ops_at_the_edges(dtype, target):
    s = at_the_edges(dtype)
    # ONNX leaves most of these cases open, and the CPU's answers to them are tested on their own.
    check(s, target, lambda model, feeds: tileweld.compile(model).run(feeds), tolerance=2e-3 if dtype == "f2" else 1e-6)


def test_consecutive_negative_numbers_are_divided_one_by_one(target):
    s = Sketch()
    counted = s.step("Range", np.array(-128), s.input(np.array(128), [], "end"), np.array(1))
    s.output("Div", counted, np.array(64))
    s.output("Mod", counted, np.array(64), fmod=1)
    check(s, target)


def test_scans(target):
    s = Sketch()
    x, counts = s.input(normal(3, 600), ["rows", "n"]), s.input(np.arange(2 * 70 * 3).reshape(2, 70, 3))
    s.output("CumSum", x, np.array(1))
    s.output("CumSum", x, np.array(1), exclusive=1, reverse=1)
    s.output("CumSum", counts, np.array(1), exclusive=1)
    assert sum("scan(" in kernel.source for kernel in check(s, target).kernels) == 3


def test_scatters_with_repeated_indices(target):
    s, indices = Sketch(), np.random.default_rng(0).integers(-9, 9, (40, 30))
    x, at, updates = s.input(normal(9, 30)), s.input(indices, name="at"), s.input(normal(40, 30))
    for reduction in "none", "add", "max":  # the last is the CPU's
        s.output("ScatterElements", x, at, updates, reduction=reduction)
    s.output("ScatterND", x, s.input(indices[:, :1]), updates)
    model = check(s, target, by_reference)
    assert sum("atomic" in kernel.source for kernel in model.kernels) == 3
    with pytest.raises(tileweld.TileweldError, match="index 12 is out of range"):
        model.run(s.feeds | {"at": np.where(indices == 0, 12, indices)})


@pytest.mark.parametrize("index", [7, -8, 2**40])
def test_a_gather_out_of_range_is_an_error(index, target):
    s = Sketch()
    s.output("Gather", s.input(normal(7, 5), ["n", 5], "table"), s.input(np.array([6, -7]), ["m"], "at"))
    model = check(s, target)
    with pytest.raises(tileweld.TileweldError, match=f"index {index} is out of range for an axis of size 7"):
        model.run(s.feeds | {"at": np.array([1, index, 2])})
    with pytest.raises(tileweld.TileweldError, match="an axis of size 0"):
        model.run({"table": normal(0, 5), "at": np.array([0])})


def test_routines_and_sizes_that_depend_on_data(target):
    s = Sketch()
    x = s.step("Neg", s.input(normal(4, 40), ["rows", 40], "x"))
    s.output("TopK", x, [9], count=2)
    s.output("Neg", s.step("NonZero", s.step("Greater", x, 0.5)))
    check(s, target, by_onnxruntime, {"x": normal(1, 40)})


def test_offsets_past_32_bits(target, place):
    """Only the pages that it reads are ever touched."""
    s, stride = Sketch(), 2**30 + 3
    s.output("Slice", s.input(np.zeros(1, np.uint8), ["n"], "x"), [0], [2**62], [0], [stride])
    model, x = tileweld.compile(s.model(), target=target), torch.empty(2 * stride + 1, dtype=torch.uint8, device=place)
    x[::stride] = torch.tensor([5, 6, 7])
    assert model.run({"x": x})[0].tolist() == [5, 6, 7]
