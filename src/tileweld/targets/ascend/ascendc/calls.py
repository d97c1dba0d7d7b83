"""Prints copies and vector instructions. A call in tileweld_rows.h takes two dimensions; the others are loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ....errors import CompilerBug
from ....ir import ops
from ....ir.dtypes import DType
from ....ir.nests import typical
from ....ir.sizes import Size, Symbol, ceil_div, proves, total
from .. import code
from ..code import Scalar, Tensor, View
from .scalars import constant, element_type, scalar_type
from .scopes import Scopes

_CALLS = {op: op.name.capitalize() for op in (*code.UNARY, *code.BINARY)} | {ops.LOG: "Ln"}
_REDUCTIONS = {ops.SUM: "Sum", ops.MAXIMUM: "Max", ops.MINIMUM: "Min"}
_AS_FLOATS = {DType.I16: DType.F16, DType.I32: DType.F32}


class Calls:
    def __init__(self, out: Scopes) -> None:
        self._out = out

    def print(self, instruction: code.Instruction) -> None:
        match instruction:
            case code.Load(result, source, True):
                with self._rows(result, source) as (to, start):
                    tensor = self._pitched(replace(to, offset=0))
                    self._rowwise("LoadPadded", to, tensor, self._out.size(to.offset, "offset"), self._pitched(start))
            case code.Load(result, source) | code.Store(result, source) | code.Move(result, source):
                self._elementwise(type(instruction).__name__, [result, source], direct=False)
            case code.Unary(op, result, source):
                self._elementwise(_CALLS[op], [result, source], DType.U16 if op is ops.NOT else None)
            case code.Binary(op, result, a, View() as b):
                self._elementwise(_CALLS[op], [result, a, b], DType.U16 if op in (ops.AND, ops.OR) else None)
            case code.Binary(op, result, a, code.Constant() | code.Register() as b):
                self._elementwise(f"{_CALLS[op]}s", [result, a, self.scalar(b, a.dtype)])
            case code.Cast(result, source, rounding):
                self._elementwise("Cast", [result, source, _round_mode(source.dtype, result.dtype, rounding)])
            case code.Compare(op, result, a, b):
                name, second = ("Compare", b) if isinstance(b, View) else ("CompareScalar", self.scalar(b, a.dtype))
                self._elementwise(name, [result, a, second, f"CMPMODE::{op.name.upper()}"], direct=False)
            case code.Select():
                self._select(instruction)
            case code.Fill(result, value) if result.dtype in code.WORDS:
                self._elementwise("Duplicate", [result, self.scalar(value, result.dtype)])
            case code.Fill(result):
                self._elementwise("Duplicate", [result, constant(DType.U16, 0)], DType.U16)
            case code.Iota(result):
                count = self._out.size(result.shape[0], "count")
                guard = "" if proves(result.shape[0] - 1) else f"if ({count} > 0) "
                self._out(f"{guard}CreateVecIndex({self.start(result)}, 0, {count});")
            case code.Broadcast(result, source, axis, View() as workspace) if axis == len(result.shape) - 1:
                with self._plane(axis - 1, result, source) as (to, values):
                    self._rowwise("Spread", to, self._pitched(to), self.start(values), self.start(workspace, to.dtype))
            case code.Broadcast(result, source):
                self._elementwise("Move", [result, source], direct=False)
            case code.Reduce(reduction, result, source, axis, workspace):
                last = axis == len(source.shape) - 1
                name = f"{_REDUCTIONS[reduction]}Of{'Rows' if last else 'Columns'}"
                with self._plane(axis - last, source, result) as (start, to):
                    self._rowwise(name, start, self.start(to), self._pitched(start), self.start(workspace))
            case code.Gather(result, table, indices):
                with self._rows(result, indices) as (to, at):
                    self._rowwise("Gather", to, self._pitched(to), self.start(table), self._pitched(at, DType.U32))
            case _:
                raise CompilerBug(f"Ascend C has no call for {instruction}")

    def scalar(self, value: Scalar, dtype: DType | None = None) -> str:
        if isinstance(value, code.Constant):
            return constant(dtype or value.dtype, value.value)
        name = self._out.name(value)
        return name if dtype in (None, value.dtype) else f"tw::Converted<{scalar_type(dtype or value.dtype)}>({name})"

    def offset(self, view: View) -> str:
        """In elements of the C++ tensor, from the start of the first of its buffers."""
        base, out = view.base, self._out
        offset = out.short(_scaled(view, view.offset), "offset")
        if isinstance(base, Tensor) and base.slot != 0:
            offset = out.short(base.slot, "slot") * out.short(base.bytes // view.dtype.bytes, "span") + offset
        return out.expression(offset)

    def _select(self, select: code.Select) -> None:
        """Select takes only floats, but moves their bits untouched."""
        dtype = select.result.dtype
        moved = _AS_FLOATS.get(dtype, dtype)
        second = select.b if isinstance(select.b, View) else self.scalar(select.b, dtype)
        if isinstance(second, str) and moved is not dtype:
            second = f"tw::SameBits<{scalar_type(moved)}>({second})"
        mode = f"SELMODE::VSEL_TENSOR_{'TENSOR' if isinstance(second, View) else 'SCALAR'}_MODE"
        self._elementwise("Select", [select.result, select.mask, select.a, second, mode], moved)

    def _elementwise(
        self, name: str, operands: Sequence[View | str], dtype: DType | None = None, *, direct: bool = True
    ) -> None:
        """With a `dtype`, the views are read as that. Where `direct`, one row that cannot be empty needs no helper."""
        with self._rows(*(x for x in operands if isinstance(x, View))) as views:
            result, rest = views[0], iter(views)
            if dtype is not None:
                result = replace(result, shape=(result.shape[0], _count_as(result, result.shape[1], dtype)))
            one_row = direct and result.shape[0] == 1 and proves(views[0].shape[1] - 1)
            words = []
            for operand in operands:
                if isinstance(operand, View):
                    is_mask = operand.dtype is DType.BOOL and result.dtype is not DType.BOOL
                    words.append((self.start if one_row else self._pitched)(next(rest), None if is_mask else dtype))
                else:
                    words.append(operand)
            if one_row:
                self._out(f"{name}({', '.join(words)}, {self._out.size(result.shape[1], 'count')});")
            else:
                self._rowwise(name, result, *words)

    def _rowwise(self, name: str, view: View, *operands: str) -> None:
        rows, columns = self._out.size(view.shape[0], "rows"), self._out.size(view.shape[1], "count")
        self._out(f"tw::{name}({{{rows}, {columns}}}, {', '.join(operands)});")

    @contextmanager
    def _rows(self, *views: View) -> Iterator[list[View]]:
        """Views of the first's shape, with as few loops around them as their strides allow."""
        shape = list(views[0].shape)
        strides = [[0 if n == 1 else step for n, step in zip(v.shape, v.strides, strict=True)] for v in views]
        strides = [[*steps[:-1], 1] for steps in strides]
        for axis in reversed(range(len(shape) - 1)):
            if shape[axis] == 1 or all(steps[axis] == steps[axis + 1] * shape[axis + 1] for steps in strides):
                shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
                strides = [steps[:axis] + steps[axis + 1 :] for steps in strides]
        longest = max(reversed(range(len(shape) - 1)), key=lambda axis: typical(shape[axis]), default=-1)
        merged = (View(v.base, v.offset, tuple(shape), tuple(steps)) for v, steps in zip(views, strides, strict=True))
        with self._plane(longest, *merged) as planes:
            yield planes

    @contextmanager
    def _plane(self, axis: int, *views: View) -> Iterator[list[View]]:
        """Loops over the first view's dimensions but `axis`, which is -1 for none, and the last."""
        shape = views[0].shape
        indices = {n: Symbol(f"i{n}_") for n, extent in enumerate(shape[:-1]) if n != axis and extent != 1}
        with ExitStack() as loops:
            for n, index in indices.items():
                loops.enter_context(self._out.loop(index, shape[n], "i"))
            yield [
                View(
                    view.base,
                    total([view.offset, *(index * view.strides[n] for n, index in indices.items())]),
                    (shape[axis] if axis >= 0 else 1, shape[-1]),
                    (view.strides[axis] if axis >= 0 and shape[axis] != 1 else 0, 1),
                )
                for view in views
            ]

    def start(self, view: View, dtype: DType | None = None) -> str:
        offset = self.offset(view)
        text = self._out.name(view.base) + (f"[{offset}]" if offset != "0" else "")
        return text if dtype in (None, view.dtype) else f"{text}.ReinterpretCast<{element_type(dtype or view.dtype)}>()"

    def _pitched(self, view: View, dtype: DType | None = None) -> str:
        pitch = _count_as(view, view.strides[0], dtype) if dtype else _scaled(view, view.strides[0])
        start = self.start(view, dtype)
        return f"Rows({start})" if view.shape[0] == 1 else f"Rows({start}, {self._out.size(pitch, 'pitch')})"


def _scaled(view: View, count: Size) -> Size:
    """A mask is addressed in bytes."""
    return count // 8 if view.dtype is DType.BOOL else count


def _count_as(view: View, count: Size, dtype: DType) -> Size:
    """How many elements of the type cover that many of the view's."""
    return ceil_div(count * code.per_block(dtype), code.per_block(view.dtype))


def _round_mode(source: DType, dtype: DType, rounding: ops.Op) -> str:
    exact = (source.is_integer and dtype.is_integer) or (dtype.is_float and dtype.bytes > source.bytes)
    return f"RoundMode::CAST_{'NONE' if exact else rounding.name.upper()}"
