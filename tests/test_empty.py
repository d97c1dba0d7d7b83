"""An empty tensor with a huge other axis costs neither time nor memory, whatever reads it."""

import os
import signal

import numpy as np
import onnx.parser
import pytest

import tileweld

HUGE = 1 << 40
CONSTANTS = """
    zero = Constant<value_ints=[0]>()
    one = Constant<value_ints=[1]>()
    flat = Constant<value_ints=[-1]>()
    ends = Constant<value_ints=[0, 2]>()
    second = Constant<value_int=1>()
    three = Constant<value_floats=[1., 2., 3.]>()
"""
SOFTMAX = "s = Softmax(x)\n"
# Each graph of x[a, b], and its result at any sizes that make x empty.
GRAPHS = {
    "softmax": ("y = Softmax(x)", lambda x: x),
    "softmax down columns": ("y = LogSoftmax<axis=0>(x)", lambda x: x),
    "norm": ("g = ReduceMax<keepdims=0>(x, zero)\n y = LayerNormalization(x, g)", lambda x: x),
    "sum of softmax": (SOFTMAX + "y = ReduceSum<keepdims=0>(s)", lambda x: np.float32(0)),
    "max of centred": ("m = ReduceMean(x, one)\n c = Sub(x, m)\n y = ReduceMax<keepdims=0>(c)", lambda x: -np.inf),
    "sum of transposed": (
        "t = Transpose(x)\n e = Softmax(t)\n u = Transpose(e)\n v = Mul(u, x)\n y = ReduceSum<keepdims=0>(v)",
        lambda x: np.float32(0),
    ),
    "sum around an axis": (
        "u = Unsqueeze(x, one)\n w = Unsqueeze(three, one)\n v = Add(u, w)\n r = ReduceProd<keepdims=0>(v, ends)\n"
        "y = Add(r, three)",
        lambda x: np.float32([2, 3, 4]),
    ),
    "attention": ("t = Transpose(x)\n p = MatMul(x, t)\n s = Softmax(p)\n y = MatMul(s, x)", lambda x: x),
    "sort": ("k = Shape<start=1>(x)\n v, i = TopK(x, k)\n y = Softmax(v)", lambda x: x),
    "no top": ("y, i = TopK(x, zero)", lambda x: x[:, :0]),
    "scan": ("m = ReduceMax(x, one)\n c = CumSum(m, second)\n y = Mul(c, x)", lambda x: x),
    "gather": ("i = ReduceSum(x, one)\n j = Cast<to=7>(i)\n g = Gather(three, j)\n y = Add(g, x)", lambda x: x),
    "concat": (SOFTMAX + "y = Concat<axis=0>(s, x)", lambda x: np.concatenate([x, x])),
    "part of a concat": (
        "s = Softmax<axis=0>(x)\n t = Softmax(s)\n f = Reshape(t, flat)\n y = Concat<axis=0>(f, three)",
        lambda x: np.float32([1, 2, 3]),
    ),
    "nonzero": (SOFTMAX + "y = NonZero(s)", lambda x: np.zeros((2, 0))),
}


def model_of(body, shape="a, b"):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[{shape}] x) => (y) {{ {CONSTANTS} {body} }}'
    )


def check_in_time(model, x, expected):
    """In a child, since a kernel that spins cannot be stopped."""
    if not (child := os.fork()):
        status = 1
        try:
            signal.setitimer(signal.ITIMER_PROF, 5)
            (y,) = model.run({"x": x})
            status = 0 if y.shape == np.shape(expected) and (not y.size or np.array_equal(y, expected)) else 2
        except Exception as error:
            print(error, flush=True)
        finally:
            os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0, x.shape


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("name", "fuse"), [*((name, True) for name in GRAPHS), ("sum of softmax", False), ("max of centred", False)]
)
def test_nothing_walks_the_huge_axis(name, fuse):
    body, expected = GRAPHS[name]
    model = tileweld.compile(model_of(body), threads=1, fuse=fuse)
    for shape in (HUGE, 0), (0, HUGE), (5, 0), (0, 5):
        x = np.zeros(shape, np.float32)
        check_in_time(model, x, expected(x))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", ["softmax", "sum of softmax"])
@pytest.mark.parametrize("shape", [f"{HUGE}, b", f"{HUGE}, 0", "a, 0"])
def test_either_size_may_be_fixed(name, shape):
    body, expected = GRAPHS[name]
    x = np.zeros((HUGE, 0), np.float32)
    check_in_time(tileweld.compile(model_of(body, shape), threads=1), x, expected(x))


def test_a_model_goes_back_and_forth_between_empty_and_full():
    model = tileweld.compile(model_of(GRAPHS["sum of softmax"][0]), threads=1)
    for rows, columns in (3, 0), (3, 4), (0, 4), (9000, 2), (9000, 0), (2, 2):
        (y,) = model.run({"x": np.ones((rows, columns), np.float32)})
        assert y == pytest.approx(rows if columns else 0)
