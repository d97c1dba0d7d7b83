"""Lays out the results that stay in the unified buffer between sweeps.

The tile IR counts the elements of scratch densely. Here each lies in padded rows, in the order of the sweep that
writes it, so that the sweep's own tile can serve.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ....ir import values
from ....ir.sizes import Axis, Size, exact_quotient, product, stride, substitute
from ....ir.tile import Phase, Store, Sweep
from ....ir.values import Buffer, Load, Role, Value
from ..code import Tensor
from .emitter import Emitter, Operand, Tile
from .indices import axes_in
from .tiles import I32, WIDE, carrier, held, is_narrow


@dataclass(frozen=True)
class _Kept:
    tile: Tile
    digits: tuple[Axis, ...]  # the tile's untiled axes, from the least significant in an offset


class Scratch:
    def __init__(self, out: Emitter, phase: Phase, tiled: Iterable[Axis]) -> None:
        self.out, self.phase = out, phase
        self.tiled = {axis: axis for axis in tiled}
        self.writers = Counter(buffer for statement in phase.body for buffer in statement.written)
        self.kept: dict[Buffer, _Kept] = {}
        self.reserved: list[Tensor] = []  # for the buffers that are written in parts

    def __getitem__(self, buffer: Buffer) -> Tile:
        return self.kept[buffer].tile

    def _untiled(self, offset: Size) -> Size:
        return substitute(offset, dict.fromkeys(self.tiled, 0))

    def _digits(self, store: Store) -> tuple[Axis, ...] | None:
        """The store's untiled axes, if it alone fills its buffer, and in plain row-major order of some kind."""
        offset = self._untiled(store.offset)
        digits: list[Axis] = []
        step: Size = 1
        while axis := next((a for a in axes_in(offset) if stride(offset, a) == step), None):
            digits.append(axis)
            offset, step = offset - axis * step, step * axis.extent
        return tuple(digits) if offset == 0 and self.writers[store.buffer] == 1 else None

    def can_keep(self, store: Store) -> bool:
        return self._digits(store) is not None

    def keep(self, store: Store, x: Operand) -> None:
        """Lets the tile of a whole store stand for its buffer."""
        dtype = carrier(store.buffer.dtype)
        tile = held(
            self.out, x, I32 if dtype in WIDE and is_narrow(x) else dtype, self.out.ordered(axes_in(store.offset))
        )
        self.kept[store.buffer] = _Kept(tile, self._digits(store) or ())

    def reserve(self, store: Store) -> Store:
        """Makes room for a buffer that is written in parts. The store that it returns has an offset in that room."""
        buffer = store.buffer
        if buffer not in self.kept:
            axes, digits = self.out.ordered(axes_in(store.offset)), self._digits(store)
            if digits is None:
                length = exact_quotient(buffer.size, product(loop.size for loop in self.phase.loops))
                assert length is not None
                digits = (Axis("flat", length),)
                tiled = [axis for axis in axes if axis in self.tiled]
                rows_are_tiled = self.out.order[-1:] == tuple(tiled[-1:]) and bool(tiled)
                axes = (*tiled[:-1], *digits, tiled[-1]) if rows_are_tiled else (*tiled, *digits)
            self.kept[buffer] = _Kept(self.out.tile(carrier(buffer.dtype), axes, buffer.name), digits)
            self.reserved.append(self[buffer].tensor)
        return replace(store, offset=self._position(buffer, store.offset))

    def _position(self, buffer: Buffer, offset: Size) -> Size:
        kept, rest = self.kept[buffer], self._untiled(offset)
        point: dict[Axis, Size] = {**self.tiled}
        for axis in kept.digits[:-1]:
            point[axis], rest = rest % axis.extent, rest // axis.extent
        return kept.tile.position(point | dict.fromkeys(kept.digits[-1:], rest))

    def located(self, sweep: Sweep) -> Sweep:
        """With the offsets of its loads from scratch counted in the tensors that hold it."""

        def rule(value: Value) -> Value:
            if not (isinstance(value, Load) and value.buffer.role is Role.SCRATCH):
                return value
            return values.remake(value, offset=self._position(value.buffer, value.offset))

        return sweep.rewritten(rule)

    def nonempty(self, buffer: Buffer) -> list[Size]:
        """The conditions under which it has a first element."""
        return [axis.extent - 1 for axis in self.kept[buffer].digits]
