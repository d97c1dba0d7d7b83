"""Copies and vector instructions, in the forms for which Huawei's device library has a routine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ....errors import CompilerBug
from ....ir import ops
from ....ir.dtypes import DType
from ....ir.graph import strides_of
from ....ir.sizes import Size, Symbol, ceil_div, minimum, proves, total
from .. import code
from ..code import View
from .operands import Operands, listed

_GATHERED = 1024  # at a time: their positions and the workspace fill the 8 KiB that a Gather has free
_NAMES = {ops.LOG: "ln"}
_REDUCTIONS = {ops.SUM: "sum", ops.MAXIMUM: "max", ops.MINIMUM: "min"}


class VectorPrinter:
    def __init__(self, operands: Operands) -> None:
        self.operands, self.out = operands, operands.out

    def print(self, x: code.Instruction) -> None:
        match x:
            case code.Load():
                self._emit("load", [x.source], x.result, self._padding(x.result) if x.padded else "")
            case code.Store():
                self._emit("store", [x.source], x.result)
            case code.Move():
                self._emit("copy", [x.source], x.result)
            case code.Unary():
                self._emit(f"v{_NAMES.get(x.op, x.op.name)}", [x.source], x.result)
            case code.Binary():
                self._emit(f"v{x.op.name}", [x.a, x.b], x.result, along="broadcast")
            case code.Cast():
                sign = " cast = <cast_unsigned>" if DType.U8 in (x.source.dtype, x.result.dtype) else ""
                self._emit("vcast", [x.source], x.result, f"round_mode = <{x.rounding.name}>{sign}")
            case code.Compare():
                self._emit("vcmp", [x.a, x.b], x.result, f"compare_mode = <{x.op.name}>")
            case code.Select():
                self._emit("vsel", [x.mask, x.a, x.b], x.result)
            case code.Fill():
                self._emit("vbrc", [x.value], x.result)
            case code.Broadcast():
                self._broadcast(x)
            case code.Reduce():
                self._reduce(x)
            case code.Gather():
                self._gather(x)
            case code.Iota():
                (result,) = self.operands.memrefs([self.operands.bounds.placed(x.result)])
                steps = f"offset[{self.out.index(0)}] strides[{self.out.index(1)}]"
                self.out(f"hivm.hir.varange {steps} outs({result.name} : {result.type})")
            case _:
                raise CompilerBug(f"HIVM has no form of {x}")

    def _emit(
        self, op: str, inputs: Sequence[View | code.Scalar], result: View, attributes: str = "", along: str = ""
    ) -> None:
        """`along` names the attribute for the dimensions in which the shapes differ."""
        views = [self.operands.bounds.placed(x) for x in (*inputs, result) if isinstance(x, View)]
        last = len(result.shape) - 1
        # A last dimension of 1 stays where it gives each row a block of its own.
        kept = [axis for axis in range(last + 1) if axis == last or any(view.shape[axis] != 1 for view in views)]
        views = [_dimensions(view, kept) for view in views]
        if differing := [axis for axis in range(len(kept)) if len({view.shape[axis] for view in views}) > 1]:
            attributes = f"{along} = {differing}"
        elif op.startswith("vreduce") or (op == "vbrc" and len(views) > 1):  # along a dimension of 1
            op = "copy"
        memrefs = iter(self.operands.memrefs(views))
        given = [next(memrefs) if isinstance(x, View) else self.operands.scalar(x) for x in inputs]
        self.out(f"hivm.hir.{op} ins({listed(given)}) outs({listed(list(memrefs))}) {attributes}".rstrip())
        for x, value in zip(inputs, given, strict=True):
            # Huawei's compiler would put a small result in a dead operand's buffer, and keep all of that alive.
            if isinstance(x, View) and 0 < self.operands.bounds.bytes(result) < self.operands.bounds.bytes(x):
                self.out(f"annotation.mark {value.name} {{kept}} : {value.type}")

    def _padding(self, result: View) -> str:
        zero = self.operands.scalar(code.Constant(result.dtype, 0))
        left = self.out.index(self.operands.bounds.tiled(result.offset % code.per_block(result.dtype)))
        return f"pad_mode = <PadValue> pad_value = {listed([zero])} left_padding_num = {left} : index"

    @contextmanager
    def _for_each(self, count: int, *views: View) -> Iterator[list[View]]:
        """Loops over the first dimensions, and gives the views of the rest."""
        with ExitStack() as stack:
            point: list[Size] = []
            for axis, extent in enumerate(map(self.operands.bounds.tiled, views[0].shape[:count])):
                point.append(0 if extent == 1 else (index := Symbol(f"row{axis}")))
                if extent != 1:
                    stack.enter_context(self.out.loop(index, 0, extent))
            placed = [self.operands.bounds.placed(view) for view in views]
            starts = [view.offset + total(map(lambda i, step: i * step, point, view.strides)) for view in placed]
            rest = range(count, len(views[0].shape))
            yield [replace(_dimensions(view, rest), offset=start) for view, start in zip(placed, starts, strict=True)]

    def _broadcast(self, x: code.Broadcast) -> None:
        """Along rows, a dynamic shape would take two more tiles of room. So the padding is filled too, if it can be."""
        views, outer = (x.result, x.source), 0
        if 0 < x.axis == len(x.result.shape) - 1:
            outer = x.axis
            if all(map(_is_corner, views)):
                assert isinstance(x.result.base, code.Tensor)
                rows, length = map(self.operands.bounds.static, x.result.base.shape[-2:])
                shapes = (*x.result.shape[:-2], rows, length), (*x.source.shape[:-2], rows, 1)
                views, outer = (replace(x.result, shape=shapes[0]), replace(x.source, shape=shapes[1])), x.axis - 1
        with self._for_each(outer, *views) as (result, source):
            self._emit("vbrc", [source], result, along="broadcast_dims")

    def _reduce(self, x: code.Reduce) -> None:
        """The library reduces a matrix's rows or its columns, but no middle axis."""
        # As Huawei's converter for CPUs reads it, vreduce starts from whatever its result holds.
        along_rows = x.axis == len(x.source.shape) - 1
        rows = _dimensions(x.result, range(x.axis)) if along_rows and x.axis else x.result
        self._emit("vbrc", [code.Constant(x.result.dtype, x.reduction.identity(x.result.dtype))], rows)
        with self._for_each(max(x.axis - along_rows, 0), x.source, x.result) as (source, result):
            self._emit(f"vreduce <{_REDUCTIONS[x.reduction]}>", [source], result, along="reduce_dims")

    def _gather(self, x: code.Gather) -> None:
        """HIVM counts indices in elements, and needs a workspace as long as they are. So a row goes in pieces."""
        out, bounds = self.out, self.operands.bounds
        shift = code.Constant(DType.I32, x.table.dtype.bytes.bit_length() - 1)
        length, number = bounds.tiled(x.result.shape[-1]), Symbol("piece")
        most = min(_GATHERED, bounds.bytes(x.indices) // DType.I32.bytes)
        count = 1 if most < _GATHERED or proves(most - length) else ceil_div(length, most)
        with self._for_each(len(x.result.shape) - 1, x.indices, x.result) as rows, out.loop(number, 0, count):
            shape = (length if count == 1 else minimum(length - number * most, most),)
            in_bytes, result = (replace(row, offset=row.offset + number * most, shape=shape) for row in rows)
            self.operands.allocate(tensor := code.Tensor("positions", DType.I32, (most,)), most)
            self._emit("vshr", [in_bytes, shift], positions := View(tensor, 0, shape, (1,)))
            table, indices, chosen = (
                listed([y]) for y in self.operands.memrefs([bounds.placed(x.table), positions, result])
            )
            out(f"hivm.hir.vgather ins({table}) indices({indices}) outs({chosen})")


def _is_corner(view: View) -> bool:
    """Of its tensor, but for a last dimension of 1 that the tensor lacks."""
    own = strides_of(view.base.shape) if isinstance(view.base, code.Tensor) else ()
    return view.offset == 0 and view.strides in (own, (*own, 1))


def _dimensions(view: View, axes: Sequence[int]) -> View:
    return replace(view, shape=tuple(view.shape[a] for a in axes), strides=tuple(view.strides[a] for a in axes))
