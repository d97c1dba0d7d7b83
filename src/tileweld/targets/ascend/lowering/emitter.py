"""Collects instructions, and hands out tiles, registers and loops. Addresses and flags come later."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from ....ir.dtypes import DType
from ....ir.graph import strides_of
from ....ir.sizes import Axis, Size, Symbol, maximum, product, proves, round_up, substitute, total
from ....ir.tile import STEP, Steps
from .. import code
from ..code import Instruction, Register, Scalar, Tensor, View

Axes: TypeAlias = tuple[Axis, ...]
Point: TypeAlias = Mapping[Axis, Size]

UNIT = Axis("unit", 1)  # the row of a tile that has one element in each block, or one element in all
_LEAST_WORKSPACE = 8192 // 4  # elements


@dataclass(frozen=True)
class Tile:
    """An element for each index of the axes, in rows along the last. Any type that is exact for them may hold them."""

    tensor: Tensor
    axes: Axes
    strides: tuple[Size, ...]
    offset: Size = 0

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    def view(self, dims: Axes | None = None) -> View:
        """With a 1 for each of the `dims` that it lacks."""
        steps = dict(zip(self.axes, self.strides, strict=True))
        dims = dims or self.axes
        shape = tuple(axis.extent if axis in steps else 1 for axis in dims)
        return View(self.tensor, self.offset, shape, tuple(steps.get(axis, 1) for axis in dims))

    def position(self, point: Point) -> Size:
        """In the tensor. An axis that the point lacks counts as 0."""
        return self.offset + total(point.get(a, 0) * step for a, step in zip(self.axes, self.strides, strict=True))

    def element(self, point: Point) -> View:
        return View(self.tensor, self.position(point), (1,), (1,))

    def at(self, point: Point) -> Tile:
        """The part at an index of some outer axes."""
        axes, strides = zip(*(p for p in zip(self.axes, self.strides, strict=True) if p[0] not in point), strict=True)
        return Tile(self.tensor, axes, strides, self.position(point))


Operand: TypeAlias = Tile | Scalar


def axes_of(*operands: Operand) -> set[Axis]:
    return {axis for x in operands if isinstance(x, Tile) for axis in x.axes if axis != UNIT}


def whole(tensor: Tensor) -> View:
    return View(tensor, 0, tensor.shape, tuple(strides_of(tensor.shape)))


def flat(tensor: Tensor) -> View:
    return View(tensor, 0, (product(tensor.shape),), (1,))


class Emitter:
    def __init__(self, ub_bytes: int) -> None:
        self.longest = ub_bytes // 4  # no axis of a tile of indices can be longer
        self.body: list[Instruction] = []
        self.order: Axes = ()  # of the dimensions of every tile that is made now
        self.capacities: dict[Axis, Size] = {}  # the most that an axis's extent can be, where that differs from it
        self.bounds: dict[Symbol, Size] = {}  # the most that a symbol of a loop can be
        self.known: ChainMap[Any, Any] = ChainMap()  # results that are in scope, by what they are
        self._numbers = itertools.count()

    def __call__(self, instruction: Instruction) -> None:
        self.body.append(instruction)

    def ordered(self, axes: Collection[Any]) -> Axes:
        return tuple(axis for axis in self.order if axis in axes) or (UNIT,)

    def capacity(self, axis: Axis) -> Size:
        return substitute(self.capacities.get(axis, axis.extent), self.bounds)

    def tile(self, dtype: DType, axes: Axes, hint: str = "v") -> Tile:
        *rows, row = map(self.capacity, axes)
        shape = (*rows, round_up(row, code.per_block(dtype)))
        return Tile(Tensor(self._name(hint), dtype, shape), axes, tuple(strides_of(shape)))

    def padded(self, axes: Axes) -> Size:
        """The elements in a tile of F32."""
        return product(map(self.capacity, axes[:-1])) * round_up(self.capacity(axes[-1]), code.per_block(DType.F32))

    def workspace(self, elements: Size) -> View:
        return flat(Tensor(self._name("work"), DType.F32, (maximum(elements, _LEAST_WORKSPACE),)))

    def register(self, dtype: DType) -> Register:
        return Register(self._name("r"), dtype)

    def symbol(self, hint: str, low: int = 0, high: int = 2**48) -> Symbol:
        return Symbol(self._name(hint), low, high)

    def let(self, hint: str, value: Size, low: int = 0, high: int = 2**48) -> Size:
        """A short name for a size that lies in that range."""
        if isinstance(value, int | Symbol):
            return value
        self(code.Let(symbol := self.symbol(hint, low, high), value))
        return symbol

    def _name(self, hint: str) -> str:
        return f"{hint}_{next(self._numbers)}"

    @contextmanager
    def block(self) -> Iterator[list[Instruction]]:
        """Collects a body apart. What is computed in it is forgotten afterwards."""
        outer, known = self.body, self.known
        self.body, self.known = [], known.new_child()
        yield self.body
        self.body, self.known = outer, known

    @contextmanager
    def loop(self, count: Size) -> Iterator[Size]:
        if count == 1:
            yield 0
            return
        index = self.symbol("i", high=count - 1) if isinstance(count, int) and count else self.symbol("i")
        with self.block() as body:
            yield index
        self(code.Loop(index, count, tuple(body)))

    @contextmanager
    def loops(self, axes: Iterable[Axis]) -> Iterator[dict[Axis, Size]]:
        with ExitStack() as stack:
            yield {axis: stack.enter_context(self.loop(axis.extent)) for axis in axes}

    @contextmanager
    def steps(self, steps: Steps | None) -> Iterator[None]:
        if not steps:
            yield
            return
        needed = self.let("needed", steps.needed(steps.last))
        count = self.let("steps", steps.count(needed), 1)
        self.bounds[steps.span] = steps.most
        with self.block() as body:
            body += [code.Let(*pair) for pair in steps.known(needed, count).items()]
            yield
        self(code.Loop(STEP, count, tuple(body)))

    @contextmanager
    def when(self, conditions: Iterable[Size]) -> Iterator[None]:
        with self.block() as body:
            yield
        self.choose(conditions, body, [])

    def choose(self, conditions: Iterable[Size], body: list[Instruction], otherwise: list[Instruction]) -> None:
        if remaining := tuple(c for c in dict.fromkeys(conditions) if not proves(c)):
            self(code.If(remaining, tuple(body), tuple(otherwise)))
        else:
            self.body += body

    @contextmanager
    def reordered(self, order: Axes) -> Iterator[None]:
        outer, known = self.order, self.known
        self.order, self.known = order, ChainMap()
        yield
        self.order, self.known = outer, known
