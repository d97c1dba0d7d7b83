"""Whatever tensors a compiled graph is given, it answers as eager PyTorch does, or raises as it does."""

import itertools
import math
import signal
import warnings

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import tileweld
from tileweld.errors import CompilerBug
from tileweld.frontends.torch.importer import TRANSLATORS
from tileweld.integrations.torch_arguments import Arguments
from tileweld.integrations.torch_backend import backend

pytestmark = pytest.mark.filterwarnings("ignore:tileweld runs")


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function, dynamic=False, **options):
    return torch.compile(
        function, backend="tileweld", fullgraph=True, dynamic=dynamic, options={"strict": True, **options}
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_and_saved_tensors_of_every_kind(dynamic):
    def gradient(function, seed=lambda x: x, pack=lambda x: x):
        x = torch.arange(6.0).view(2, 3).clone().requires_grad_()
        with saved_tensors_hooks(lambda x: pack(x.detach()), lambda x: x):
            y = function(x)
        return torch.autograd.grad(y, x, seed(torch.arange(6.0).view(2, 3)))[0] + 0

    def freed(x):
        x = x.clone()
        x.untyped_storage().resize_(8)
        return x

    def function(x):
        return x.sin()

    ours = compiled(function, dynamic)
    same_values = [lambda x: (-x)._neg_view(), lambda x: x.t().contiguous().t(), torch.Tensor.double, torch.clone]
    for change in (*same_values, lambda x: torch._efficientzerotensor(x.shape), lambda x: x[:1].expand(2, 3)):
        assert_close(gradient(ours, seed=change), gradient(function, seed=change))
    for change in (*same_values, lambda x: torch.cat([x, x], 1)[:, 3:]):
        assert_close(gradient(ours, pack=change), gradient(function, pack=change))
    assert_close(gradient(ours, pack=lambda x: TwoTensor(x, x)).a, gradient(function))
    for change, words in (torch.flatten, "rank 1"), (lambda x: x[:, :2], "shape"), (freed, "freed or resized"):
        with pytest.raises(tileweld.TileweldError, match=words):
            gradient(ours, pack=change)


def test_arguments_that_dynamo_has_not_guarded():
    def function(x, y):
        return x * 2 + y

    def keeping(module, examples):
        graphs.append(backend(module, examples))
        return graphs[0]

    graphs, y = [], torch.randn(4)
    torch.compile(function, backend=keeping)(torch.randn(3, 4), y)
    others = torch.randn(4, 3).t(), torch.randn(3, 4).double(), torch.randn(2, 4), torch.randn(3, 4)._neg_view()
    for x in (*others, torch._efficientzerotensor(3, 4), torch.randn(4)):
        assert_close(graphs[0](x, y)[0], function(x, y))


@pytest.mark.parametrize("freeze", [False, True])
def test_a_parameter_whose_storage_is_freed(freeze):
    layer, x = nn.Linear(4, 3), torch.randn(2, 4)
    ours = compiled(layer, freeze=freeze)
    with torch.no_grad():
        assert_close(ours(x), layer(x))
        layer.weight.untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match="freed or resized"):
            ours(x)


def test_the_usual_call_is_checked_natively(monkeypatch):
    def function(a, b):
        return a.add_(b) * 2

    ours = compiled(function, dynamic=True)
    ours(torch.ones(3, 4), torch.ones(4))
    monkeypatch.setattr(Arguments, "check_kinds", None)
    monkeypatch.setattr(Arguments, "check_layouts", None)
    whole = torch.ones(6, 7)
    assert_close(ours(whole[:5].clone(), whole[5]), torch.full((5, 7), 4.0))


@pytest.mark.parametrize("kind", ["inference", "training", "in parts"])
@pytest.mark.parametrize("first", [(0, 10, True), (1, 0)])
def test_arguments_overlap_in_some_calls(kind, first):
    def function(a, b):
        a.copy_(b * 2)
        return a + (b.cummax(0).values if kind == "in parts" else b)

    def run(function, one, other, apart=False):
        x = torch.arange(20.0, requires_grad=kind == "training") + 1
        return x, function(x[one : one + 8], (x * 1 if apart else x)[other : other + 8])

    ours = compiled(function, strict=False)
    for places in first, (1, 0), (0, 3), (2, 2), (0, 8), (1, 0, True):
        assert_close(run(ours, *places), run(function, *places), msg=str(places))


def test_interleaved_arguments_do_not_overlap():
    def function(a, b):
        return a.add_(1) * b

    ours, x, y = compiled(function, strict=False), torch.randn(5, 2), torch.randn(5, 2)
    ours(x[:, 0], y[:, 1])
    want = (x[:, 0] + 1) * x[:, 1]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_close(ours(x[:, 0], x[:, 1]), want)


def test_a_tangent_is_not_dropped():
    ours, x = compiled(lambda x: x * 3), torch.ones(4)
    ours(x)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(ours(forward_ad.make_dual(x, x))).tangent, x * 3)


def test_ops_with_effects_do_not_send_the_whole_call_to_eager():
    ours, x = compiled(lambda x: torch.linalg.cholesky(x * 2) + 1, strict=False), torch.eye(3)
    with pytest.warns(UserWarning) as caught:
        assert_close(ours(x), x * 2**0.5 + 1)
    assert not [warning for warning in caught if "a call of a graph" in str(warning.message)]
    with pytest.raises(torch.linalg.LinAlgError):
        ours(-x)


ON_INDICES = {
    "embedding": lambda x, i: functional.embedding(i.int(), x.t()),
    "unread rows of an embedding": lambda x, i: functional.embedding(i, x.t())[0] * 2,
    "unread columns of an index": lambda x, i: x[:, i][:, 0] + 1,
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "index_select": lambda x, i: x.index_select(1, i),
    "index_add": lambda x, i: x.index_add(1, i, x[:, :3]),
    "index_copy": lambda x, i: x.index_copy(1, i, x[:, :3]),
    "index_fill": lambda x, i: x.index_fill(1, i, 2.0),
    "nll_loss": lambda x, i: functional.nll_loss(x, i, ignore_index=-2),
    "max_unpool": lambda x, i: functional.max_unpool2d(x[:, None, :3], i.expand(3, 1, 3), (1, 3), 1),
    "binary_cross_entropy": lambda x, i: functional.binary_cross_entropy(x[:, 0], i / 4),
    "bernoulli": lambda x, i: torch.bernoulli(i / 4) * 0,
    "floor_divide": lambda x, i: 7 // (i + 1),
    "remainders": lambda x, i: i % (i + 2) + i.fmod(i[1] - 5),
    "masked_fill": lambda x, i: x.half().masked_fill(i[:, None] > 1, i[1] * 2e4),
}


@pytest.mark.parametrize("name", ON_INDICES)
def test_data_that_eager_refuses(name):
    function, x, refused = ON_INDICES[name], torch.rand(3, 5), 0
    ours = compiled(function)
    for value in 1, 4, -1, -2, 5, -6:
        i = torch.tensor([0, value, 3])
        try:
            want = function(x, i)
        except (IndexError, RuntimeError) as error:
            refused += 1
            with pytest.raises(type(error)) as caught:
                ours(x, i)
            assert isinstance(caught.value, tileweld.TileweldError)
        else:
            assert_close(ours(x, i), want)
    assert 0 < refused < 6


def test_an_error_gives_the_index_as_it_was_passed():
    with pytest.raises(IndexError, match="index -1 is out of range for an axis of size 5"):
        compiled(lambda x, i: functional.embedding(i, x))(torch.ones(5, 2), torch.tensor([1, -1]))


@pytest.mark.parametrize(
    "function",
    [lambda i: i // 0, lambda i: i**-1, lambda i: i.half().masked_fill(i > 1, -1e9), lambda i: i.byte().clamp(max=300)],
)
def test_numbers_that_eager_refuses(function):
    for each in function, compiled(function, strict=False):
        with pytest.raises(RuntimeError, match=r"ZeroDivisionError|negative integer powers|overflow"):
            each(torch.arange(3))


def test_a_symbolic_divisor_of_zero():
    ours, i = compiled(lambda i, n: i % (n - 3), dynamic=True), torch.arange(9)
    assert_close(ours(i, 7), i % 4)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        ours(i, 3)


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.bfloat16, False)])
def test_a_factor_of_zero_hides_nan_where_it_does_in_eager(dtype, dynamic):
    def function(c, a):
        return [
            op(*operands, alpha=alpha, beta=beta)
            for alpha, beta in ((0, 2), (2, 0))
            for op, *operands in [
                (torch.addmm, c, a[0], a[1]),
                (torch.baddbmm, c, a, a),
                (torch.addbmm, c, a, a),
                (torch.addmv, c[0], a[0], a[1, 0]),
                (torch.addr, c, a[0, 0], a[1, 0]),
            ]
        ]

    ours = compiled(function, dynamic)
    for size, spoilt in itertools.product([3, 8][: 1 + dynamic], range(2)):
        operands = torch.ones(size, size, dtype=dtype), torch.ones(2, size, size, dtype=dtype)
        operands[spoilt].fill_(math.nan)
        assert_close(ours(*operands), function(*operands), equal_nan=True)


def test_a_bug_in_a_translator_is_ours_and_a_signal_s_exception_the_caller_s(monkeypatch):
    def interrupt(*_):
        raise ValueError("the caller's")

    monkeypatch.setitem(TRANSLATORS, "sin", lambda *_: [][0])
    with pytest.raises(CompilerBug):
        compiled(lambda x: x.sin(), strict=False)(torch.ones(2))
    monkeypatch.setitem(TRANSLATORS, "sin", lambda *_: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(ValueError, match="the caller's"):
            compiled(lambda x: x.sin() + 1, strict=False)(torch.ones(2))
    finally:
        signal.signal(signal.SIGUSR1, before)
