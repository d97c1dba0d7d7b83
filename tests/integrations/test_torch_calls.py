"""How tensors, sizes, parameters and threads pass between PyTorch and its compiled graphs."""

import os
import warnings

import pytest
import torch
from torch import nn

import tileweld


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function, dynamic=None, **options):
    return torch.compile(
        function, backend="tileweld", fullgraph=True, dynamic=dynamic, options={"strict": True, **options}
    )


def assert_same(got, want):
    torch.testing.assert_close(got, want, check_stride=True, rtol=1e-4, atol=1e-5)


def test_strided_inputs_are_read_in_place_and_outputs_have_eager_s_strides():
    def function(x, y, n):
        z = x * 2 + y
        return z, z.t()[1:], x[1], (x / x.shape[0]).sum(0) * n, x.shape[1] * 2, y.expand(3, -1).bfloat16()

    ours = compiled(function, dynamic=True)
    for x in torch.randn(6, 4), torch.randn(7, 9), torch.randn(5, 8).t(), torch.randn(9, 12)[1::2, 3:]:
        y = torch.randn(x.shape[1])
        got = ours(x, y, 3)
        assert_same(got, function(x, y, 3))
        assert (got[1].data_ptr(), got[2].data_ptr()) == (got[0].t()[1:].data_ptr(), x[1].data_ptr())


def test_one_graph_serves_every_size(monkeypatch):
    ours = compiled(lambda x: x.softmax(-1).reshape(-1, x.shape[0])[1:].cumsum(0), dynamic=True)
    ours(torch.randn(3, 5))
    monkeypatch.setattr("tileweld.integrations.torch_backend.native_call", None)
    x = torch.randn(17, 40)
    assert_same(ours(x), x.softmax(-1).reshape(-1, 17)[1:].cumsum(0))


def test_writes_reach_the_arguments():
    def function(a, b):
        a.mul_(b).add_(1)
        b[0] = a[1]
        return a.sum()

    ours, theirs = ([torch.arange(12.0).view(3, 4).clone(), torch.ones(4, 3).t()] for _ in range(2))
    assert_same([compiled(function)(*ours), *ours], [function(*theirs), *theirs])


@pytest.mark.parametrize("freeze", [False, True])
def test_an_update_of_a_parameter_is_seen_unless_it_is_frozen(freeze):
    first, second, x = nn.Linear(40, 30), nn.Linear(40, 30), torch.randn(5, 40)
    ours = compiled(lambda layer, x: layer(x), freeze=freeze)
    with torch.no_grad():
        before = first(x)
        assert_same([ours(first, x), ours(second, x)], [before, second(x)])
        first.weight.mul_(2)
        assert_same(ours(first, x), before if freeze else first(x))


def test_dropout_repeats_under_a_seed_and_its_gradient_has_the_same_mask():
    ours = compiled(lambda x: (nn.functional.dropout(x, 0.25), nn.functional.dropout(x, 0.25)))
    x = torch.ones(20000, requires_grad=True)
    torch.manual_seed(1)
    (first, other), (second, _) = ours(x), ours(x)
    torch.manual_seed(1)
    assert torch.equal(ours(x)[0], first) and not torch.equal(first, second) and not torch.equal(first, other)
    assert abs((first == 0).float().mean() - 0.25) < 0.015
    first.sum().backward()
    assert_same(x.grad, first.detach())


def test_an_unsupported_op_runs_in_eager_between_compiled_parts():
    def function(x):
        values, vectors = torch.linalg.eigh(x.exp() @ x.exp().t())
        x.add_(1)
        return (values.sqrt() + vectors.abs()).t(), torch.fft.rfft(x).abs() * 2, (x > 1).nonzero() + 1

    x = torch.randn(4, 4)
    with pytest.raises(tileweld.UnsupportedError, match="_linalg_eigh"):
        compiled(function)(x.clone())
    torch._dynamo.reset()
    ours, theirs = x.clone(), x.clone()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got = compiled(function, strict=False)(ours)
    torch.testing.assert_close([*got, ours], [*function(theirs), theirs], rtol=1e-3, atol=1e-4)
    (message,) = (str(warning.message) for warning in caught if "tileweld" in str(warning.message))
    assert "_linalg_eigh" in message and "exp" not in message


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(tileweld.TileweldError, match="index 5 is out of range"):
        compiled(lambda x, i: x[i])(torch.ones(3), torch.tensor([0, 5]))


@pytest.mark.parametrize("bad", [5, -1])
def test_pytorch_s_own_assertions_on_data_are_checked(bad):
    ours, classes = compiled(lambda classes: nn.functional.one_hot(classes, 5)), torch.tensor([0, 4])
    assert_same(ours(classes), nn.functional.one_hot(classes, 5))
    with pytest.raises(tileweld.TileweldError, match="Class values must be"):
        ours(torch.tensor([0, bad]))


def test_borders_come_from_the_whole_axis_where_its_other_end_is_cropped():
    def function(x):
        return [nn.functional.pad(x, (3, -3, -1, 2), mode) for mode in ("reflect", "replicate")]

    x = torch.randn(2, 4, 5)
    assert_same(compiled(function, dynamic=True)(x), function(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_rolls_windows_and_uneven_pools_with_their_gradients(dynamic):
    def function(x):
        rolled = x.roll((1, -9), (2, 3)) + x.roll(30, -1) * x.roll(1, -1) + x.roll(-4)
        pooled = [nn.functional.adaptive_avg_pool2d(x, size) for size in ((3, 4), (9, 20))]
        return [rolled, *pooled, nn.functional.unfold(x.detach(), (2, 3), (2, 1), (0, 2), (1, 2))]

    def with_gradient(function, x):
        results = function(x)
        return [*results, *torch.autograd.grad(sum(y.sin().sum() for y in results), x)]

    ours = compiled(function, dynamic=dynamic)
    for shape in [(2, 3, 7, 13), (4, 2, 11, 6)][: 1 + dynamic]:
        x = torch.randn(shape, requires_grad=True)
        assert_same(with_gradient(ours, x), with_gradient(function, x))


def test_integers_divided_by_constants():
    def function(x):
        divisors = 1, 2, 7, -7, 100, torch.iinfo(x.dtype).max
        return [(x // n, x % n, x.fmod(n), x.div(n, rounding_mode="trunc")) for n in divisors]

    for dtype in torch.int8, torch.int32, torch.int64:
        limits = torch.iinfo(dtype)
        x = torch.tensor([limits.min, limits.min + 1, limits.max, limits.max - 1, *range(-15, 16)], dtype=dtype)
        x = torch.cat([x, torch.randint(limits.min, limits.max, (200,), dtype=dtype)])
        assert_same(compiled(function)(x), function(x))


def test_running_results_along_rows():
    def function(x):
        return x.cumsum(-1), x.cumprod(-1)

    x = torch.randn(11, 23)
    assert_same(compiled(function)(x), function(x))


def test_kernels_run_on_pytorch_s_own_threads():
    def threads():
        return len(os.listdir("/proc/self/task"))

    x, before = torch.randn(2000, 2000), torch.get_num_threads()
    ours = compiled(lambda x: x.tanh().sum(1))
    try:
        torch.set_num_threads(1)
        ours(x)
        torch.set_num_threads(5)
        count = threads()
        got = ours(x)
        started = threads()
        assert_same(got, x.tanh().sum(1))
        assert count < started == threads()
    finally:
        torch.set_num_threads(before)


def test_freezing_leaves_an_optimiser_s_gradients_alone():
    weight = nn.Parameter(torch.zeros(3))
    weight.grad = torch.ones(3)
    step = torch.compile(torch.optim.SGD([weight], lr=1).step, backend="tileweld", options={"freeze": True})
    step()
    weight.grad.mul_(2)
    step()
    assert weight.tolist() == [-3] * 3
