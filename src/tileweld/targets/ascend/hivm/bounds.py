"""Fixes the tile sizes of one solution, and with them the size and the strides of every tensor."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from ....ir.graph import strides_of
from ....ir.sizes import Size, Symbol, evaluate, leaves, product, proves, substitute, symbols
from ....ir.values import Buffer
from .. import code
from ..tiling.solution import PhaseTiling

CORE = Symbol("core")


class Bounds:
    """A tensor is as large as it is at the solution's sizes. `conditions` say which other sizes that serves.

    The Cube's blocks depend on every size, so a phase with a product serves no others.
    """

    def __init__(self, function: code.Function, tiling: PhaseTiling) -> None:
        phase = function.phase
        self._sizes: dict[object, int] = dict(zip(phase.sizes, tiling.sizes, strict=True))
        self._tiles: dict[Symbol, Size] = dict(zip(phase.sizes, tiling.sizes, strict=True)) if function.mixed else {}
        self._exchange = function.mixed.exchange if function.mixed else ()
        fixed = [sign * (size - value) for size, value in self._tiles.items() for sign in (1, -1)]
        for loop, factors in zip(phase.loops, tiling.factors, strict=True):
            size, extent = factors * loop.align, self.tiled(loop.extent)
            most = math.ceil(min(size, extent if isinstance(extent, int) else size) / loop.grain)
            even = most == 1 or loop.divides or (isinstance(extent, int) and (extent <= size or extent % size == 0))
            self._tiles |= {loop.factor: factors, loop.grains: most if even else Symbol(loop.grains.name, 1, most)}
        self.valid = [x for x in self._tiles.values() if isinstance(x, Symbol)]
        views: dict[str, list[code.View]] = defaultdict(list)
        for instruction in function.instructions:
            for view in operands(instruction):
                if isinstance(view.base, code.Tensor):
                    views[view.base.name].append(view)
        needed = dict.fromkeys(condition for group in views.values() for condition in self._conditions(group))
        self.conditions = [condition for condition in (*fixed, *needed) if not proves(condition)]  # each is >= 0

    def tiled(self, size: Size) -> Size:
        """With the solution's tile sizes."""
        return substitute(size, self._tiles)

    def let(self, symbol: Symbol, value: Size) -> Size:
        if isinstance(value := self.tiled(value), int):
            self._tiles[symbol] = value
        return value

    def static(self, size: Size) -> int:
        return evaluate(self.tiled(size), self._sizes.__getitem__)

    def elements(self, tensor: code.Tensor) -> int:
        return max(math.prod(map(self.static, tensor.shape)), code.per_block(tensor.dtype))

    def bytes(self, view: code.View) -> int:
        """Of the view's whole tensor. Global memory takes none."""
        base = view.base
        return self.elements(base) // code.per_block(base.dtype) * code.BLOCK if isinstance(base, code.Tensor) else 0

    def placed(self, view: code.View) -> code.View:
        if view.base in self._exchange:
            assert isinstance(view.base, Buffer)
            view = (
                replace(view, offset=view.offset + CORE * view.base.size) if CORE not in leaves(view.offset) else view
            )
        strides = map(self.static if isinstance(view.base, code.Tensor) else self.tiled, view.strides)
        return replace(
            view, offset=self.tiled(view.offset), shape=tuple(map(self.tiled, view.shape)), strides=tuple(strides)
        )

    def _conditions(self, views: list[code.View]) -> list[Size]:
        """Rows may lie further apart than the sizes ask, unless some access relies on their distance."""
        tensor = views[0].base
        assert isinstance(tensor, code.Tensor)
        own = [self.tiled(step) for step in strides_of(tensor.shape)]
        varying = {symbol for step in own for symbol in symbols(step)}

        def by_rows(view: code.View) -> bool:
            steps = {self.tiled(step) for step, size in zip(view.strides, view.shape, strict=True) if size != 1}
            flattened = len(view.shape) < len(tensor.shape) and view.shape[-1] == product(tensor.shape)
            return steps <= set(own) and not flattened and not varying.intersection(symbols(self.tiled(view.offset)))

        found = [self.static(size) - self.tiled(size) for size in tensor.shape]
        if not all(map(by_rows, views)):
            for step in {*own, *(self.tiled(step) for view in views for step in view.strides)}:
                found += [self.static(step) - step, step - self.static(step)]
        return sorted(found, key=str)


def operands(instruction: code.Instruction) -> list[code.View]:
    """But for the workspace, which Huawei's compiler provides."""
    return [x for x in (*instruction.reads, *instruction.writes) if x is not getattr(instruction, "workspace", None)]
