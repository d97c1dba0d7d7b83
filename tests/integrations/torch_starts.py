"""Compiles small programs beside eager PyTorch, and prints as JSON how many graphs of each AOTAutograd had to trace.

test_torch_cache.py runs it in fresh processes on one cache. In the second, each program also has near misses.
"""

import json
import sys
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from unittest import mock

import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.nn import functional
from torch.testing import assert_close

from tileweld.integrations.torch_backend import backend

SECOND = sys.argv[1] == "second"
FACTOR = 3 if SECOND else 2  # stands for an edit of the user's code
traces = {}


def check(name, function, *calls, mode=nullcontext, dynamic=False, **options):
    """Each call is a function that makes the arguments."""

    def outcome(function, make):
        torch.manual_seed(0)
        arguments = make()
        leaves = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
        with mode():
            y = function(*arguments)
        twice = [torch.autograd.grad(y.sum(), leaves, retain_graph=True) for _ in range(2) if y.requires_grad]
        storages = [x.untyped_storage().data_ptr() for x in (y, arguments[0])]
        return y, y.signbit(), y.requires_grad, storages[0] == storages[1], twice, arguments

    torch._dynamo.reset()
    before = counters["aot_autograd"]["total"]
    ours = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic, options=options)
    for make in calls:
        assert_close(outcome(ours, make), outcome(function, make), msg=lambda text: f"{name}: {text}")
    traces[name] = counters["aot_autograd"]["total"] - before


def given(*shapes, **keywords):
    return lambda: [torch.randn(shape, **keywords) for shape in shapes]


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    yield
    torch.set_default_dtype(torch.float32)


def scaled(factor):
    return lambda x: x.abs() * factor + torch.tensor([-0.0]).expand(4) * torch.ones(4)


def writes(x, y):
    x.add_(1)
    x.mul_(y)
    return x[1:]


def overlapping():
    x = torch.randn(4)
    return [x, x.view(4)]


def layer(seed):
    torch.manual_seed(seed)
    return nn.Linear(4, 3).requires_grad_(False)


def product(x):
    return x[:, None] @ x[None]


@torch.library.custom_op("starts::scale", mutates_args=())
def custom(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


custom.register_fake(torch.empty_like)
custom.register_autograd(lambda _, gradient: gradient * FACTOR)


@wraps(torch.relu)
def patched_relu(x):
    return x * FACTOR


check("plain", scaled(0.0), given(4))
check("training", lambda x, y: (x * y).sin(), given(4, 4, requires_grad=True), dynamic=True)
check("writes", writes, given(4, 4))
check("frozen", layer(0), given((2, 4)), freeze=True)
check("product", product, given(4))
check("float", lambda x, p: functional.leaky_relu(x, p), lambda: [torch.randn(4), 0.25], dynamic=True)
check("passed float", lambda x, p: x * p, lambda: [torch.randn(4), FACTOR / 8], dynamic=True)
# Only AOTAutograd asks whether the length stays, so only its guard keeps the sizes apart.
resize = partial(functional.interpolate, size=6, mode="linear")
check("guarded", lambda x: resize(x), given((1, 1, 6)), dynamic=True)
check("in parts", lambda x: torch.linalg.det(x + 9 * torch.eye(4)).log(), given((4, 4)))
check("custom op", lambda x: custom(x), given(4, requires_grad=True))
with mock.patch.object(torch, "relu", patched_relu):
    check("patched", lambda x: functional.relu(x), given(4))

if SECOND:
    check("other sizes", lambda x, y: (x * y).sin(), given(7, 7, requires_grad=True), dynamic=True)
    check("other weights", layer(1), given((2, 4)), freeze=True)
    check("other options", lambda x, y: (x * y).sin(), given(4, 4, requires_grad=True), dynamic=True, fuse=False)
    check("guard comes back", lambda x: resize(x), given((1, 1, 6)), given((1, 1, 9)), dynamic=True)
    check("both guards", lambda x: resize(x), given((1, 1, 8)), given((1, 1, 6)), dynamic=True)
    check("constant", scaled(-0.0), given(4))
    check("dtype", scaled(0.0), given(4, dtype=torch.float64))
    check("strides", product, lambda: [torch.randn(8)[::2]])
    check("default dtype", scaled(0.0), given(4), mode=partial(default_dtype, torch.float64))
    check("no grad", lambda x, y: (x * y).sin(), given(4, 4, requires_grad=True), dynamic=True, mode=torch.no_grad)
    check("autocast", product, given(4), mode=partial(torch.autocast, "cpu"))
    check("overlap", writes, overlapping)
    check("other float", lambda x, p: functional.leaky_relu(x, p), lambda: [torch.randn(4), 0.5], dynamic=True)
    with mock.patch.object(torch, "__version__", "99"):
        check("version", product, given(4))

print(json.dumps(traces))
