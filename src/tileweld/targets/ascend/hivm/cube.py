"""A cube core's instructions. Huawei's `mmadL1` takes whole panels in L1, and feeds L0A and L0B itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....ir.dtypes import DType
from ....ir.sizes import Size, Symbol, evaluate, round_up
from .. import code
from ..code import Memory, Tensor, View
from ..cube import code as cube
from ..cube.rows import NO_WINDOWS, SIDE
from ..tiling.solution import PhaseTiling
from .operands import Operands, Value, listed, static
from .text import element_type


def has_ops(function: code.Function, tiling: PhaseTiling) -> bool:
    """HIVM has none that unfolds windows, that takes rows along two axes, or that multiplies empty matrices."""
    if not function.mixed:
        return True
    instructions = function.mixed.cube.instructions
    unfolds = any(isinstance(x, cube.Feed) and (x.windows != NO_WINDOWS or any(x.pads)) for x in instructions)
    is_flat = all(x.result.shape[0] == 1 for x in instructions if isinstance(x, cube.Fixpipe))
    return is_flat and not unfolds and 0 not in tiling.sizes


class CubePrinter:
    def __init__(self, operands: Operands, function: code.Function) -> None:
        self.biases = {x.source for x in function.instructions if isinstance(x, cube.FeedBias)}
        self.operands, self.out, self.bounds = operands, operands.out, operands.bounds
        # Of each name, in the first turn of the first tile. Any other is then 0.
        self.first: dict[object, int] = {x: x.high for x in self.bounds.valid}
        self.fetched: list[tuple[Value, tuple[Size, ...]]] = []  # with their valid shapes
        self.transposed: dict[Memory, bool] = {}
        self.sums: Value | None = None

    def most(self, size: Size) -> int:
        """No later tile or turn is larger than the first."""
        return evaluate(self.bounds.tiled(size), lambda var: self.first.get(var, 0))

    def let(self, x: code.Let) -> None:
        self.first[x.symbol] = self.most(x.value)

    def start(self, body: code.Body) -> Value:
        """The sums of the product that the body has."""
        (x,) = (x for x in code.walk(body) if isinstance(x, cube.Mmad))
        for let in (let for let in code.walk(body) if isinstance(let, code.Let)):
            self.let(let)
        return self._empty([round_up(self.most(side), SIDE) for side in (x.m, x.n)], x.result.dtype)

    def print(self, x: code.Instruction) -> None:
        match x:
            case cube.Fetch():
                self._fetch(x.source, x.result in self.biases)
            case cube.Feed(result):
                assert isinstance(result.base, Tensor)
                self.transposed[result.base.memory] = x.transposed
            case cube.Mmad():
                self._multiply(x)
            case cube.Fixpipe():
                self._store(x)

    def _empty(self, shape: Sequence[Size], dtype: DType) -> Value:
        kind = f"tensor<{shape[0]}x{shape[1]}x{element_type(dtype)}>"
        return Value(self.out.define(f"tensor.empty() : {kind}", "empty"), kind)

    def _sizes(self, shape: Sequence[Size]) -> tuple[str, str]:
        """As the sizes of a slice, and as the dimensions of its type."""
        sizes = [self.out.mixed(self.bounds.tiled(size)) for size in shape]
        return ", ".join(sizes), "x".join(map(static, sizes))

    def _fetch(self, source: View, is_bias: bool) -> None:
        """Weights in FRACTAL_NZ come one block of columns at a time."""
        out, dtype, is_packed = self.out, element_type(source.dtype), len(source.shape) == 4
        count, block = (source.shape[0], source.shape[3]) if is_packed else (1, 0)
        rows = View(source.base, source.offset, source.shape[-2:], source.strides[-2:])
        valid = rows.shape[0], count * rows.shape[1]
        grain = max(SIDE, code.per_block(source.dtype))
        height, width = (round_up(self.most(size), grain) for size in valid)
        dimensions = f"{1 if is_bias else height}x{width}x{dtype}"
        panel = out.define(f"memref.alloc() : memref<{dimensions}>", "panel")
        with out.loop(number := Symbol("block"), 0, self.bounds.tiled(count)):
            start, (sizes, shape) = out.index(number * block) if is_packed else "0", self._sizes(rows.shape)
            kind = f"memref<{shape}x{dtype}, strided<[{width}, 1]{', offset: ?' * is_packed}>>"
            part = out.define(f"memref.subview {panel}[0, {start}] [{sizes}] [1, 1] : memref<{dimensions}> to {kind}")
            rows = replace(rows, offset=rows.offset + number * source.strides[0] * is_packed)
            out(f"hivm.hir.load ins({listed([self.operands.whole(rows)])}) outs({part} : {kind})")
        tensor = out.define(f"bufferization.to_tensor {panel} restrict writable : memref<{dimensions}>", "panel")
        self.fetched.append((Value(tensor, f"tensor<{dimensions}>"), valid))

    def _multiply(self, x: cube.Mmad) -> None:
        out, (*bias, (a, shape), (b, _)) = self.out, self.fetched[-2 - bool(x.bias) :]
        a_down, b_across = self.transposed[Memory.L0A], not self.transposed[Memory.L0B]
        sizes = (Value(out.index(self.bounds.tiled(size)), "index") for size in (x.m, shape[not a_down], x.n))
        first = Value(out.holds([-self.bounds.tiled(x.step)]), "i1")
        flags = ", ".join(["a_transpose"] * a_down + ["b_transpose"] * b_across)
        self.sums = self.sums or self.start((x,))
        operands = f"ins({listed([a, b, first, *sizes, *(row for row, _ in bias)])}) outs({listed([self.sums])})"
        self.sums = self.sums._replace(name=out.define(f"hivm.hir.mmadL1 {{{flags}}} {operands} -> {self.sums.type}"))

    def _store(self, x: cube.Fixpipe) -> None:
        """Huawei's compiler makes one fixpipe of these."""
        assert self.sums
        out, sums, dtype, self.sums = self.out, self.sums, x.source.dtype, None
        shape = [int(size) for size in sums.type.removeprefix("tensor<").split("x")[:2]]
        for op, to in [("vrelu", dtype)] * x.relu + [("vcast", x.result.dtype)] * (x.result.dtype is not dtype):
            room = self._empty(shape, to)
            name = out.define(f"hivm.hir.{op} ins({listed([sums])}) outs({listed([room])}) -> {room.type}")
            sums = room._replace(name=name)
        rows = View(x.result.base, x.result.offset, x.result.shape[1:], x.result.strides[1:])
        sizes, dimensions = self._sizes(rows.shape)
        kind = f"tensor<{dimensions}x{element_type(rows.dtype)}>"
        valid = out.define(f"tensor.extract_slice {sums.name}[0, 0] [{sizes}] [1, 1] : {sums.type} to {kind}")
        out(f"hivm.hir.store ins({valid} : {kind}) outs({listed([self.operands.whole(rows)])})")
