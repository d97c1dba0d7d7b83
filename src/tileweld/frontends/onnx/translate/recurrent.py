"""Recurrent layers. Half types are computed in float32, and so are their states from step to step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ....ir.dtypes import FLOATS, DType
from ....ir.sizes import Size
from ...compose import elementwise, quantised, recurrent
from ...compose.quantised import Quantised, dynamic_quantise
from ...compose.recurrent import Activation, Cell, Gru, Layer, Lstm, Simple, beside, row, tanh
from ...compose.tensor import Tensor, concat
from ..operation import Operation

# Each with the defaults of those of alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "Relu": (lambda x: x.at_least(0), {}),
    "Tanh": (tanh, {}),
    "Sigmoid": (elementwise.sigmoid, {}),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "LeakyRelu": (lambda x, alpha: elementwise.leaky_relu(x, alpha), {"alpha": 0.01}),
    "ThresholdedRelu": (lambda x, alpha: (x > alpha).select(x, 0), {"alpha": 1}),
    "ScaledTanh": (lambda x, alpha, beta: alpha * tanh(x * beta), {"alpha": 1, "beta": 1}),
    "HardSigmoid": (elementwise.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "Elu": (elementwise.elu, {"alpha": 1}),
    "Softsign": (elementwise.softsign, {}),
    "Softplus": (elementwise.softplus, {}),
}


class _Node:
    """What the layers have in common. Its tensors have time first, whatever the node's layout."""

    def __init__(self, op: Operation, gates: int, hidden: Size) -> None:
        self.op, self.gates = op, gates
        direction = op.choice("direction", ("forward", "reverse", "bidirectional"))
        self.directions, self.backwards = 1 + (direction == "bidirectional"), direction != "forward"
        self.batch_first = op.opset >= 14 and op.flag("layout")
        x = op.input(0, FLOATS, ranks=[3])
        self.dtype, self.x = x.dtype, self._swapped(x).widened()
        if op.has("hidden_size"):
            problem = "its weights are for {left} hidden units, but 'hidden_size' is {right}. Correct the model."
            hidden = op.builder.require_equal(hidden, op.positive("hidden_size"), problem)
        self.hidden = hidden
        self.clip = op.real("clip") if op.has("clip") else None
        if self.clip is not None and not self.clip > 0:
            op.fail(f"its attribute 'clip' is {self.clip}, but must be positive")
        self.input_bias, self.state_bias = (
            row(self.operand(3, 2 * gates * hidden).reshape((self.directions, 2, gates * hidden)), 1, half)
            for half in range(2)
        )

    def _swapped(self, x: Tensor) -> Tensor:
        return x.transpose((1, 0, 2)) if self.batch_first else x

    def operand(self, position: int, *sizes: Size, swapped: bool = False) -> Tensor:
        """One with these sizes for each direction. It is zeros if it is left out."""
        shape = (self.directions, *sizes)
        if not self.op.has_input(position):
            return self.x.constant(0).broadcast(shape)
        x = self.op.input(position, [self.dtype], ranks=[len(shape)])
        x = self._swapped(x) if swapped else x
        x.require_shape(shape)
        return x.widened()

    def activations(self, *defaults: str) -> list[list[Activation]]:
        """Those of each direction. They use up the alphas and the betas in order."""
        op, count = self.op, len(defaults)
        names = op.texts("activations", list(defaults) * self.directions)
        if len(names) not in (count * self.directions, 2 if count == 1 else None):  # RNN's default has two
            op.fail(f"its attribute 'activations' must have {count * self.directions} entries")
        given = {
            key: iter(op.reals(f"activation_{key}") if op.has(f"activation_{key}") else ()) for key in ("alpha", "beta")
        }
        known = {name.lower(): entry for name, entry in _ACTIVATIONS.items()}
        made: list[Activation] = []
        for name in names:
            if name.lower() not in known:
                op.fail(f"it has the activation {name!r}", f"Use one of {list(_ACTIVATIONS)}.")
            function, takes = known[name.lower()]
            values = {key: next(given[key], default) for key, default in takes.items()}
            made.append(partial(function, **values) if values else function)
        return [made[direction * count : (direction + 1) * count] for direction in range(self.directions)]

    def layer(self, cells: Sequence[Cell], products: Tensor, bias: Tensor) -> Layer:
        """`products` has those of the input and its weights, [steps, batch, directions * gates * hidden]."""
        steps, batch, _ = self.x.shape
        projected = (products + bias.reshape((products.shape[2],))).reshape((steps, batch, *bias.shape))
        if (lengths := self.op.optional(4, [DType.I32])) is not None:
            lengths.require_shape([batch])
        positions = (5, 6) if isinstance(cells[0], Lstm) else (5,)
        states = [self.operand(position, batch, self.hidden, swapped=True) for position in positions]
        return Layer(cells, self.backwards, projected, states, lengths)

    def run(self, cells: Sequence[Cell], state_bias: Tensor) -> list[Tensor]:
        self.op.input(1)  # it may not be left out
        width, depth = self.gates * self.hidden, self.x.shape[2]
        weights = self.operand(1, width, depth).reshape((self.directions * width, depth))
        layer = self.layer(cells, self.x @ weights.transpose((1, 0)), self.input_bias + state_bias)
        return self.results(recurrent.run(layer, self.operand(2, width, self.hidden)))

    def results(self, made: Sequence[Tensor]) -> list[Tensor]:
        outputs = made[0].transpose((2, 0, 1, 3)) if self.batch_first else made[0]
        return [x.cast(self.dtype) for x in (outputs, *map(self._swapped, made[1:]))]

    def lstm_cells(self) -> list[Lstm]:
        peepholes = self.operand(7, 3 * self.hidden) if self.op.has_input(7) else None
        return [
            Lstm(f, g, h, self.clip, peepholes and row(peepholes, 0, direction), self.op.flag("input_forget"))
            for direction, (f, g, h) in enumerate(self.activations("Sigmoid", "Tanh", "Tanh"))
        ]


def _float_node(op: Operation, gates: int) -> _Node:
    return _Node(op, gates, op.input(2, ranks=[3]).shape[2])


def _rnn(op: Operation) -> list[Tensor]:
    node = _float_node(op, Simple.gates)
    return node.run([Simple(f, node.clip) for (f,) in node.activations("Tanh")], node.state_bias)


def _gru(op: Operation) -> list[Tensor]:
    node = _float_node(op, Gru.gates)
    hidden, bias, reset_bias = node.hidden, node.state_bias, None
    if op.flag("linear_before_reset"):
        reset_bias = bias.slice(1, 2 * hidden, hidden)
        bias = op.wrap(op.builder.pad(bias.slice(1, 0, 2 * hidden).node, (0, 0), (0, hidden)))
    cells = [
        Gru(f, g, node.clip, reset_bias and row(reset_bias, 0, direction))
        for direction, (f, g) in enumerate(node.activations("Sigmoid", "Tanh"))
    ]
    return node.run(cells, bias)


def _lstm(op: Operation) -> list[Tensor]:
    node = _float_node(op, Lstm.gates)
    return node.run(node.lstm_cells(), node.state_bias)


def _quantised_weights(node: _Node, position: int, scale_position: int, depth: Size) -> list[Quantised]:
    """A matrix [depth, gates * hidden] for each direction, with one scale or with one for each column."""
    op, width = node.op, node.gates * node.hidden
    codes = op.input(position, (DType.I8, DType.U8))
    codes.require_shape((node.directions, depth, width))
    scale, zero = op.input(scale_position, [DType.F32], (1, 2)), op.input(scale_position + 1, [codes.dtype], (1, 2))
    for x in scale, zero:
        x.require_shape((node.directions, width)[: x.rank])
    return [Quantised(*(row(x, 0, direction) for x in (codes, scale, zero))) for direction in range(node.directions)]


def _dynamic_quantize_lstm(op: Operation) -> list[Tensor]:
    """The whole input is quantised at once, and the output of each step before it is multiplied."""
    op.input(0, [DType.F32])
    node = _Node(op, Lstm.gates, op.input(2, ranks=[3]).shape[1])
    x = dynamic_quantise(node.x)
    products = concat([quantised.product(x, weights) for weights in _quantised_weights(node, 1, 8, node.x.shape[2])], 2)

    def multiply(weights: Quantised, h: Tensor, _: range) -> Tensor:
        codes, scale, zero = weights
        inside = Quantised(beside(h, codes), beside(h, scale), zero and beside(h, zero))
        return quantised.product(dynamic_quantise(h), inside)

    layer = node.layer(node.lstm_cells(), products, node.input_bias + node.state_bias)
    multipliers = [partial(multiply, weights) for weights in _quantised_weights(node, 2, 10, node.hidden)]
    return node.results(recurrent.by_loops(layer, multipliers))


OPS: dict[str, Callable[[Operation], list[Tensor]]] = {
    "RNN": _rnn,
    "GRU": _gru,
    "LSTM": _lstm,
    "com.microsoft.DynamicQuantizeLSTM": _dynamic_quantize_lstm,
}
