"""Recurrent layers. The inputs of all steps are projected by one matmul beforehand, and what is left is here.

Any cell runs as a loop over generated kernels. The two that PyTorch and Keras make by default have routines, which
need no launches within a step and run the directions side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from ...ir import ops
from ...ir.build.builder import Builder
from ...ir.build.control import Iteration, loop
from ...ir.dtypes import DType
from ...ir.graph import Node
from ...ir.sizes import Size, minimum
from . import elementwise
from .routines import routine
from .tensor import Tensor, concat

Activation: TypeAlias = Callable[[Tensor], Tensor]
# Multiplies a state [batch, hidden] by the recurrent weights of a range of gates.
Product: TypeAlias = Callable[[Tensor, range], Tensor]

_BLOCK = 16  # hidden units in a panel of the routines' weights
_BAD_LENGTH = "a sequence has the length {left}, but must have 0 to {right} steps. Check the model's inputs."


def tanh(x: Tensor) -> Tensor:
    return x.apply(ops.TANH)


def beside(x: Tensor, outer: Tensor) -> Tensor:
    """A tensor of the graph around a loop, for use with one of its body."""
    return x.wrap(x.builder.capture(outer.node))


def _split(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[-1] // count
    return [x.slice(x.rank - 1, number * size, size) for number in range(count)]


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else elementwise.clip(x, -limit, limit)


@dataclass(frozen=True)
class Simple:
    gates: ClassVar[int] = 1
    activation: Activation = tanh
    clip: float | None = None

    def step(self, projected: Tensor, states: Sequence[Tensor], product: Product) -> list[Tensor]:
        return [self.activation(_clipped(projected + product(states[0], range(1)), self.clip))]


@dataclass(frozen=True)
class Gru:
    """Its gates are update, reset and candidate."""

    gates: ClassVar[int] = 3
    gate: Activation = elementwise.sigmoid
    candidate: Activation = tanh
    clip: float | None = None
    # With this bias [hidden], the reset gate scales the biased product. Without, it scales the state before that.
    reset_bias: Tensor | None = None

    def step(self, projected: Tensor, states: Sequence[Tensor], product: Product) -> list[Tensor]:
        (h,), given, count = states, _split(projected, 3), 2 if self.reset_bias is None else 3
        made = _split(product(h, range(count)), count)
        update, reset = (self.gate(_clipped(given[n] + made[n], self.clip)) for n in range(2))
        kept = (
            product(reset * h, range(2, 3))
            if self.reset_bias is None
            else reset * (made[2] + beside(h, self.reset_bias))
        )
        return [(1 - update) * self.candidate(_clipped(given[2] + kept, self.clip)) + update * h]


@dataclass(frozen=True)
class Lstm:
    """Its gates are input, output, forget and candidate. Its states are the output and the memory."""

    gates: ClassVar[int] = 4
    gate: Activation = elementwise.sigmoid
    candidate: Activation = tanh
    output: Activation = tanh
    clip: float | None = None  # of the gates, but not of the memory
    peepholes: Tensor | None = None  # [3 * hidden]
    coupled: bool = False  # it forgets as much as it takes in

    def step(self, projected: Tensor, states: Sequence[Tensor], product: Product) -> list[Tensor]:
        h, c = states
        sums = _split(projected + product(h, range(4)), 4)

        def gate(number: int, memory: Tensor) -> Tensor:
            x = sums[number]
            if self.peepholes is not None:
                x += _split(beside(h, self.peepholes), 3)[number] * memory
            return self.gate(_clipped(x, self.clip))

        taken = gate(0, c)
        c = (1 - taken if self.coupled else gate(2, c)) * c + taken * self.candidate(_clipped(sums[3], self.clip))
        return [gate(1, c) * self.output(c), c]


Cell: TypeAlias = Simple | Gru | Lstm


@dataclass(frozen=True)
class Layer:
    """All but the recurrent weights. Only the second of two directions, or a single one, may run backwards.

    Steps past a sequence's length give zeros, and a sequence of no steps ends in states of zeros, as in ONNX Runtime.
    """

    cells: Sequence[Cell]  # one for each direction
    backwards: bool  # whether the last direction is
    projected: Tensor  # [steps, batch, directions, gates * hidden], with the biases
    states: Sequence[Tensor]  # each [directions, batch, hidden]
    lengths: Tensor | None = None  # int32 [batch]


def run(layer: Layer, weights: Tensor) -> list[Tensor]:
    """Gives the outputs [steps, directions, batch, hidden], then the last states.

    The weights are [directions, gates * hidden, hidden].
    """
    cells, hidden = layer.cells, weights.shape[2]
    if weights.dtype is DType.F32:
        if all(cell == Lstm() for cell in cells):
            return _by_routine("recurrent_lstm", layer, weights, layer.states[1])
        biases = [cell.reset_bias for cell in cells if isinstance(cell, Gru) and cell.reset_bias is not None]
        if biases and list(cells) == [Gru(reset_bias=bias) for bias in biases]:
            return _by_routine("recurrent_gru", layer, weights, concat(biases, 0))

    def product(direction: int) -> Product:
        def multiply(h: Tensor, gates: range) -> Tensor:
            rows = row(weights, 0, direction).slice(0, gates.start * hidden, len(gates) * hidden)
            return h @ beside(h, rows.transpose((1, 0)))

        return multiply

    return by_loops(layer, [product(direction) for direction in range(len(cells))])


def row(x: Tensor, axis: int, position: int) -> Tensor:
    return x.slice(axis, position, 1).squeeze([axis])


def _by_routine(name: str, layer: Layer, weights: Tensor, extra: Tensor) -> list[Tensor]:
    b, (steps, batch, directions, _), hidden = weights.builder, layer.projected.shape, weights.shape[2]
    gates, blocks = layer.cells[0].gates, (hidden + _BLOCK - 1) // _BLOCK
    by_gate = weights.reshape((directions, gates, hidden, hidden))
    padded = weights.wrap(b.pad(by_gate.node, (0,) * 4, (0, 0, blocks * _BLOCK - hidden, 0)))
    panels = padded.view((directions, blocks, gates, hidden, _BLOCK), lambda d, n, g, k, j: (d, g, n * _BLOCK + j, k))
    lengths = [] if layer.lengths is None else [layer.lengths]
    shapes = [(steps, directions, batch, hidden), *(x.shape for x in layer.states)]
    return routine(
        b,
        name,
        DType.F32,
        [layer.projected, panels, layer.states[0], extra, *lengths],
        [(DType.F32, shape) for shape in shapes],
        [steps, batch, hidden, directions, int(layer.backwards), len(lengths)],
        [_BAD_LENGTH],
    )


def by_loops(layer: Layer, products: Sequence[Product]) -> list[Tensor]:
    """Like `run`, with any product for each direction."""
    projected, lengths = layer.projected, layer.lengths
    b, steps = projected.builder, projected.shape[0]
    if lengths is None:
        has_steps = projected.wrap(b.scalar(minimum(steps, 1), DType.BOOL))
    else:
        _require_lengths(lengths, steps)
        has_steps = (lengths > 0).unsqueeze([1])
    results = [_one_direction(layer, direction, product) for direction, product in enumerate(products)]
    outputs, *states = zip(*results, strict=True)
    return [
        concat([y.unsqueeze([1]) for y in outputs], 1),
        *(has_steps.select(concat([x.unsqueeze([0]) for x in state], 0), 0) for state in states),
    ]


def _require_lengths(lengths: Tensor, steps: Size) -> None:
    b, wide = lengths.builder, lengths.cast(DType.I64)
    lowest, highest = wide.reduce(ops.MINIMUM, [0]).at_most(0), wide.max([0]).at_least(0)
    problem = "a sequence has the length {value}, which is negative. Check the model's inputs."
    b.require_at_most(b.measure((lowest < 0).select(lowest, highest).node, problem), steps, _BAD_LENGTH)


def _one_direction(layer: Layer, direction: int, product: Product) -> list[Tensor]:
    projected, backwards = row(layer.projected, 2, direction), layer.backwards and direction == len(layer.cells) - 1
    b, steps = projected.builder, projected.shape[0]

    def body(child: Builder, number: Node, carried: Sequence[Node]) -> Iteration:
        time, old = Tensor(child, number), [Tensor(child, x) for x in carried]
        if backwards:
            time = time.wrap(child.scalar(steps - 1)) - time
        given = row(beside(time, layer.projected).take(time, 0), 1, direction)
        new = layer.cells[direction].step(given, old, product)
        output = new[0]
        if layer.lengths is not None:
            within = (time < beside(time, layer.lengths).cast(DType.I64)).unsqueeze([1])
            output, new = within.select(output, 0), [within.select(*pair) for pair in zip(new, old, strict=True)]
        return Iteration(None, [x.node for x in new], [output.node])

    *states, outputs = map(
        projected.wrap, loop(b, steps, None, [row(x, 0, direction).node for x in layer.states], body)
    )
    return [outputs.slice(0, steps - 1, steps, -1) if backwards else outputs, *states]
