"""Recurrent layers, against ONNX Runtime and PyTorch."""

import numpy as np
import pytest
from onnx_sketch import Sketch, assert_same, by_onnxruntime, normal

import tileweld

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DEPTH = 5


def weights_of(op, hidden, directions, dtype=np.float32):
    width = GATES[op] * hidden
    shapes = (width, DEPTH), (width, hidden), (2 * width,)
    return [(normal(directions, *shape, seed=1) / shape[-1] ** 0.5).astype(dtype) for shape in shapes]


def feeds_of(steps, batch, hidden, directions, dtype=np.float32):
    return {
        "x": normal(steps, batch, DEPTH, dtype=dtype),
        "lengths": (steps - np.arange(batch, dtype=np.int32) * 2) % (steps + 1),
        "h": normal(directions, batch, hidden, dtype=dtype, seed=2),
        "c": normal(directions, batch, hidden, dtype=dtype, seed=3),
    }


def layer(op, hidden, direction, *, lengths=True, fed=False, more=(), dtype=np.float32, opset=21, **attributes):
    """The model, and a function from the steps and the batch to its feeds."""
    s, directions = Sketch(opset), 1 + (direction == "bidirectional")
    dims = {"x": ["t", "b", DEPTH], "lengths": ["b"], "h": [directions, "b", hidden], "c": [directions, "b", hidden]}
    if attributes.get("layout"):
        dims |= {name: [dims[name][1], dims[name][0], dims[name][2]] for name in "xhc"}
    for name, value in feeds_of(1, 1, hidden, directions, dtype).items():
        s.input(value, dims[name], name)
    weights = [s.input(x) if fed else x for x in weights_of(op, hidden, directions, dtype)]
    states = ["h", "c"] if op == "LSTM" else ["h"]
    operands = ["x", *weights, "lengths" if lengths else None, *states, *more]
    s.output(op, *operands, count=1 + len(states), hidden_size=hidden, direction=direction, **attributes)
    return s.model(), lambda steps, batch: s.feeds | feeds_of(steps, batch, hidden, directions, dtype)


def check(model, feeds, sizes=((5, 4), (1, 1)), **options):
    compiled = tileweld.compile(model, strict=True, **options)
    for size in sizes:
        for got, want in zip(compiled.run(feeds(*size)), by_onnxruntime(model, feeds(*size)), strict=True):
            assert_same(got, want, str(size))
    assert not compiled._dispatcher.variants
    return compiled


def has_routine(compiled):
    return any("recurrent" in kernel.name for kernel in compiled.kernels)


@pytest.mark.parametrize(
    ("op", "hidden", "direction", "options"),
    [
        ("LSTM", 19, "bidirectional", {}),
        ("LSTM", 100, "reverse", {"lengths": False, "opset": 7}),
        ("GRU", 3, "forward", {"fed": True}),
        ("GRU", 112, "bidirectional", {}),
    ],
)
@pytest.mark.parametrize("threads", [1, 4])
def test_usual_cells_run_as_routines_at_every_batch(op, hidden, direction, options, threads):
    more = {"linear_before_reset": 1} if op == "GRU" else {}
    sizes = [(1, 1), (40, 1), *((4, batch) for batch in (2, 3, 4, 5, 6, 7, 29))]
    assert has_routine(check(*layer(op, hidden, direction, **options, **more), sizes, threads=threads))


@pytest.mark.parametrize("isa", ["portable", "portable16"])
def test_the_routines_at_other_vector_widths(isa):
    op, more = ("LSTM", {}) if isa == "portable" else ("GRU", {"linear_before_reset": 1})
    check(*layer(op, 21, "reverse", **more), [(3, batch) for batch in range(1, 9)], isa=isa)


@pytest.mark.parametrize(
    ("op", "direction", "options"),
    [
        ("RNN", "forward", {"activations": ["Relu"], "clip": 0.9, "lengths": False}),
        ("GRU", "reverse", {"fed": True, "clip": 1.1}),
        (
            "GRU",
            "bidirectional",
            {
                "linear_before_reset": 1,
                "lengths": False,
                "activations": ["HardSigmoid", "Softsign", "Sigmoid", "ScaledTanh"],
                "activation_alpha": [0.3, 1.2],
                "activation_beta": [0.4, 0.7],
            },
        ),
        ("LSTM", "reverse", {"more": [normal(1, 27)], "clip": 0.8}),
        (
            "LSTM",
            "forward",
            {
                "input_forget": 1,
                "activations": ["Sigmoid", "LeakyRelu", "Elu"],
                "activation_alpha": [0.2, 0.6],
            },
        ),
    ],
)
def test_other_cells_run_as_loops(op, direction, options):
    assert not has_routine(check(*layer(op, 9, direction, **options)))


def test_each_activation_is_the_formula_of_the_standard():
    formulas = {
        "Affine": lambda x: 0.5 * x + 0.25,
        "ThresholdedRelu": lambda x: np.where(x > 0.5, x, 0),
        "Softplus": lambda x: np.log1p(np.exp(x)),
    }
    s, x, one = Sketch(), normal(1, 20, 1), np.ones((1, 1, 1), np.float32)
    name = s.input(x)
    for activation in formulas:
        attributes = {"activations": [activation], "activation_alpha": [0.5], "activation_beta": [0.25]}
        s.output("RNN", name, one, one, **attributes)
    for got, (activation, formula) in zip(s.run(), formulas.items(), strict=True):
        assert_same(got, formula(x)[:, None], activation)


@pytest.mark.parametrize(("op", "dtype", "tolerance"), [("LSTM", np.float64, 1e-12), ("GRU", np.float16, 1e-3)])
def test_other_types_with_the_batch_first_match_pytorch(op, dtype, tolerance):
    torch = pytest.importorskip("torch")
    more, hidden = {"linear_before_reset": 1} if op == "GRU" else {}, 6
    model, feeds = layer(op, hidden, "bidirectional", lengths=False, dtype=dtype, layout=1, **more)
    module = getattr(torch.nn, op)(DEPTH, hidden, bidirectional=True, batch_first=True).double()
    order = [0, 2, 3, 1] if op == "LSTM" else [1, 0, 2]
    w, r, bias = weights_of(op, hidden, 2, dtype)
    named = zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), (w, r, *np.split(bias, 2, axis=1)), strict=True)
    module.load_state_dict(
        {
            f"{name}_l0{suffix}": torch.tensor(np.concatenate([np.split(x[direction], len(order))[n] for n in order]))
            for name, x in named
            for direction, suffix in enumerate(("", "_reverse"))
        }
    )
    given = feeds(7, 3)
    x, h, c = (torch.tensor(given[name]).double() for name in "xhc")
    with torch.no_grad():
        y, last = module(x.transpose(0, 1), (h, c) if op == "LSTM" else h)
    wanted = [y.reshape(3, 7, 2, hidden), *(x.transpose(0, 1) for x in (last if op == "LSTM" else [last]))]
    results = tileweld.compile(model, strict=True).run(given | {name: given[name].swapaxes(0, 1) for name in "xhc"})
    for got, want in zip(results, wanted, strict=True):
        assert_same(got, want.numpy().astype(dtype), op, tolerance, tolerance)


@pytest.mark.parametrize(
    ("hidden", "direction", "options"),
    [(19, "bidirectional", {}), (9, "reverse", {"more": [normal(1, 27)], "clip": 0.8})],
)
def test_empty_inputs_and_lengths_out_of_range(hidden, direction, options):
    model, feeds = layer("LSTM", hidden, direction, **options)
    compiled, directions = tileweld.compile(model, strict=True), 1 + (direction == "bidirectional")
    for steps, batch in (0, 2), (3, 0), (0, 0):
        y, h, c = compiled.run(feeds(steps, batch))
        assert y.shape == (steps, directions, batch, hidden)
        for state in h, c:
            assert_same(state, np.zeros((directions, batch, hidden), np.float32), str((steps, batch)))
    for length in -1, 4:
        with pytest.raises(tileweld.TileweldError, match=f"LSTM.*a sequence has the length {length}"):
            compiled.run(feeds(3, 2) | {"lengths": np.array([2, length], np.int32)})


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"activations": ["Tanh", "Gelu"]}, "has the activation 'Gelu'"),
        ({"activations": ["Tanh"]}, "must have 2 entries"),
        ({"hidden_size": 3}, "weights are for 2 hidden units"),
        ({"direction": "bidirectional"}, "size 1 on axis 0, where 2 is needed"),
        ({"clip": -1.0}, "must be positive"),
    ],
)
def test_invalid_layers_are_refused(attributes, message):
    s = Sketch()
    s.output("GRU", s.input(normal(1, 1, DEPTH)), *weights_of("GRU", 2, 1), **attributes)
    with pytest.raises(tileweld.TileweldError, match=message):
        s.run()


@pytest.mark.parametrize(
    ("direction", "dtype", "per_column"), [("bidirectional", np.int8, 0), ("forward", np.uint8, 1)]
)
def test_a_dynamically_quantised_lstm(direction, dtype, per_column):
    s, hidden, directions, random = Sketch(), 12, 1 + (direction == "bidirectional"), np.random.default_rng(0)
    middle, shape = (128 if dtype is np.uint8 else 0), (directions, 4 * hidden)[: 1 + per_column]
    # Seven bits, since ONNX Runtime saturates pairs of larger products on some CPUs.
    codes = [(middle + random.integers(-63, 64, (directions, k, 4 * hidden))).astype(dtype) for k in (DEPTH, hidden)]
    ranges = [x for _ in codes for x in (random.uniform(0.005, 0.01, shape).astype("f"), np.full(shape, middle, dtype))]
    x = s.input(normal(6, 2, DEPTH), ["t", "b", DEPTH], "x")
    operands = [x, *codes, normal(directions, 8 * hidden), *[None] * 4, *ranges]
    s.output("com.microsoft.DynamicQuantizeLSTM", *operands, count=3, hidden_size=hidden, direction=direction)
    check(s.model(), lambda steps, batch: {"x": normal(steps, batch, DEPTH)}, [(6, 2), (1, 1)])
