"""Ops outside Core ATen at their edges, the ops on lists, and checkpoints, beside eager PyTorch in strict mode."""

import math

import pytest
import scipy.special
import torch
from torch import special
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function):
    return torch.compile(function, backend="tileweld", fullgraph=True, options={"strict": True})


def test_special_functions_agree_in_float64():
    names = "digamma erfcx i0e i1 modified_bessel_k0 scaled_modified_bessel_k1"
    functions = [getattr(special, name) for name in names.split()]

    def function(x, p, n):
        polynomials = special.chebyshev_polynomial_v(x, n), special.laguerre_polynomial_l(x, n)
        return [each(x) for each in functions], special.ndtri(p), special.polygamma(2, x), polynomials

    x = torch.cat([torch.tensor([0, 1, -1, 2, 5, 8, 1e-9, 300, math.nan]), 9 * torch.randn(200)]).double()
    p = torch.cat([torch.tensor([0, 1, 0.5, 2, 1e-300], dtype=x.dtype), torch.rand(99) ** 9, 1 - torch.rand(99) ** 9])
    arguments = x, p, torch.randint(-1, 14, x.shape)
    want = function(*arguments)
    for polynomial in want[3]:  # at NaN, eager skips its recurrence and returns a variable that it never set
        polynomial[x.isnan() & (arguments[2] > 0)] = math.nan
    assert_close(compiled(function)(*arguments), want, rtol=1e-11, atol=1e-13, equal_nan=True)


def test_bessel_functions_agree_with_scipy():
    """Eager's have only seven digits."""
    x = torch.cat([torch.tensor([0, -1, 5, 1e-9, 300]), 20 * torch.rand(200)]).double()
    got = compiled(lambda x: (special.bessel_j0(x), special.bessel_j1(x), special.bessel_y1(x)))(x)
    want = [function(x) for function in (scipy.special.j0, scipy.special.j1, scipy.special.y1)]
    assert_close(got, want, rtol=1e-11, atol=1e-13, equal_nan=True)


def test_parts_of_floats_and_ranks_are_exact():
    def function(x, n, ties):
        parts = torch.frexp(x), torch.nextafter(x[:, None], x), torch.ldexp(x, n)
        ranks = ties.median(1), ties.nanmedian(1), ties.cummax(1), ties[1:].mode(1)[0], torch.histc(ties[1:], 3)
        return [tuple(each) for each in (*parts[:1], *ranks[:3])], parts[1:], ranks[3:]

    x = torch.tensor([0, -0.0, 1, -2, 0.99999994, 1e-45, -1e-39, 3.4028234e38, math.inf, -math.inf, math.nan, 0.3])
    ties = torch.randint(4, (3, 10)).float()
    ties[0, 3] = math.nan
    arguments = x, torch.tensor([5, 5, -149, 127, 128, 200, 9, -200, -999, 1, 1, 129]), ties
    assert_close(compiled(function)(*arguments), function(*arguments), rtol=0, atol=0, equal_nan=True)


def test_clipping_and_a_step_on_lists_of_tensors():
    def train(wrap):
        torch.manual_seed(0)
        parameters = [torch.nn.Parameter(torch.randn(n)) for n in (4, 6)]
        optimiser = torch.optim.AdamW(parameters, lr=0.1, amsgrad=True, foreach=True)
        clip, step = wrap(lambda: torch.nn.utils.clip_grad_norm_(parameters, 0.5)), wrap(optimiser.step)
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        norm = clip()
        step()
        return norm, parameters, [parameter.grad for parameter in parameters]

    assert_close(train(lambda f: torch.compile(f, backend="tileweld", options={"strict": True})), train(lambda f: f))


def test_a_checkpoint_sees_the_same_draws_in_its_backward_pass():
    def block(x):
        return functional.dropout(x.exp(), 0.5) * x.new_empty(16, 1).bernoulli_(0.5) * torch.rand_like(x)

    function, x = compiled(lambda x: checkpoint(block, x, use_reentrant=False)), torch.randn(16, 8, requires_grad=True)
    first, second = function(x), function(x)
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)
    assert 0 < first.count_nonzero() < 64 and not first.equal(second)
