"""Where PyTorch's own tracing departs from its eager kernels, the backend follows the kernels."""

import math
from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function, dynamic=False):
    return torch.compile(function, backend="tileweld", fullgraph=True, dynamic=dynamic, options={"strict": True})


def with_infinities(*shape):
    """In a corner, inside, and in the last corner, each in a channel of its own."""
    x = torch.randn(1, 4, *shape)
    x[0, 0].view(-1)[0], x[0, 2].view(-1)[-1] = math.inf, math.inf
    x[(0, 1, *(size // 2 for size in shape))] = -math.inf
    return x


def result_and_gradient(function, x, seed):
    y = function(x := x.clone().requires_grad_())
    return y, torch.autograd.grad(y, x, seed)[0]


@pytest.mark.parametrize(
    ("shape", "keywords", "dynamic"),
    [
        ((7,), {"mode": "linear", "scale_factor": 2.5}, False),
        ((5, 6), {"mode": "bilinear", "size": (10, 12)}, True),
        ((5, 6), {"mode": "bilinear", "scale_factor": (1.1, 2)}, False),
    ],
    ids=str,
)
def test_resizing_keeps_infinities(shape, keywords, dynamic):
    def function(x):
        return functional.interpolate(x, **keywords)

    x = with_infinities(*shape)
    seed = with_infinities(*function(x).shape[2:])
    ours = result_and_gradient(compiled(function, dynamic), x, seed)
    assert_close(ours, result_and_gradient(function, x, seed), equal_nan=True)


def test_resizing_in_inference_mode_leaves_pytorch_as_it_was():
    kernels, x = dict(torch.ops.aten.upsample_bilinear2d.vec.py_kernels), with_infinities(5, 6)
    layer = torch.nn.Upsample(scale_factor=2, mode="bilinear")
    with torch.inference_mode():
        assert_close(compiled(layer)(x), layer(x), equal_nan=True)
    assert torch.ops.aten.upsample_bilinear2d.vec.py_kernels == kernels


@pytest.mark.parametrize(
    "keywords",
    [
        ("bilinear", "zeros", False),
        ("bilinear", "reflection", False),
        ("nearest", "reflection", True),
    ],
    ids=str,
)
def test_a_grid_reads_only_its_taps(keywords):
    def function(x, grid):
        return functional.grid_sample(x, grid, *keywords)

    x, grid = with_infinities(6, 7), torch.rand(1, 9, 8, 2) * 5 - 2.5
    assert_close(compiled(function)(x, grid), function(x, grid), equal_nan=True, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("reduction", "mode"),
    [("none", nullcontext), ("mean", torch.inference_mode)],
)
def test_labels_end_at_the_first_minus_one(reduction, mode):
    def function(x):
        return functional.multilabel_margin_loss(x, target, reduction=reduction)

    target = torch.tensor([[3, 0, -1, 1], [2, -1, -1, -1], [-1, 2, 1, 0], [0, 1, 2, 3], [1, 1, -1, 3]])
    x, ours = torch.randn(target.shape), compiled(function)
    with mode():
        if torch.is_grad_enabled():
            seed = torch.randn(function(x).shape)
            assert_close(result_and_gradient(ours, x, seed), result_and_gradient(function, x, seed))
        else:
            assert_close(ours(x), function(x))
            target.view(-1)[3] = -2
            for each in function, ours:
                with pytest.raises(RuntimeError, match="out of range"):
                    each(x)


def test_a_sparse_gradient():
    def function(x):
        return x * 3

    def gradient(function):
        table = torch.arange(12.0).view(4, 3).clone().requires_grad_()
        functional.embedding(torch.tensor([1, 3, 1]), function(table), sparse=True).square().sum().backward()
        return table.grad.to_dense()

    for _ in "traced", "cached":
        torch._dynamo.reset()
        assert_close(gradient(compiled(function)), gradient(function))
