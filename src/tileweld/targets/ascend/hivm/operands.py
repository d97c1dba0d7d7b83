"""Views and scalars as MLIR values. A tensor is a flat, static buffer, and each view of it has static strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ....ir.dtypes import DType
from ....ir.sizes import Size, interval
from ....ir.values import Buffer
from .. import code
from .bounds import Bounds
from .text import Writer, element_type


class Value(NamedTuple):
    name: str
    type: str


def memory_type(buffer: Buffer) -> str:
    return f"memref<?x{element_type(DType.U8 if buffer.dtype is DType.BOOL else buffer.dtype)}>"


class Operands:
    def __init__(self, out: Writer, bounds: Bounds) -> None:
        self.out, self.bounds = out, bounds
        self.registers: dict[code.Register, str] = {}
        self._storage: dict[str, Value] = {}

    def allocate(self, tensor: code.Tensor, elements: int) -> None:
        kind = f"memref<{elements}x{element_type(tensor.dtype)}>"
        self._storage[tensor.name] = value = Value(self.out.define(f"memref.alloc() : {kind}", tensor.name), kind)
        self.out(f"annotation.mark {value.name} {{hivm.multi_buffer = {tensor.buffers} : i32}} : {kind}")

    def base(self, view: code.View) -> Value:
        base = view.base
        return Value(f"%{base}", memory_type(base)) if isinstance(base, Buffer) else self._storage[base.name]

    def element(self, view: code.View) -> str:
        """The first one, as `memref.load` and `memref.store` name it."""
        base = self.base(view)
        return f"{base.name}[{self.out.index(self.bounds.placed(view).offset)}] : {base.type}"

    def scalar(self, scalar: code.Scalar) -> Value:
        name = (
            self.out.constant(scalar.value, scalar.dtype)
            if isinstance(scalar, code.Constant)
            else self.registers[scalar]
        )
        return Value(name, element_type(scalar.dtype))

    def memrefs(self, views: Sequence[code.View]) -> list[Value]:
        """For one instruction, of views that `Bounds.placed` gave. Equal extents get one value, with its bound."""
        most: dict[Size, float] = {}
        for view in views:
            for axis, size in enumerate(view.shape):
                most[size] = min(most.get(size, math.inf), interval(size)[1], self._room(view, axis))
        extents = {
            size: str(size) if isinstance(size, int) else self.out.at_most(size, int(n)) for size, n in most.items()
        }
        return [self._memref(view, [extents[size] for size in view.shape]) for view in views]

    def whole(self, view: code.View) -> Value:
        """Of global memory, with no bounds on its extents."""
        view = self.bounds.placed(view)
        return self._memref(view, [self.out.mixed(size) for size in view.shape])

    def _room(self, view: code.View, axis: int) -> float:
        step = view.strides[axis]
        if isinstance(view.base, Buffer) or not isinstance(step, int) or step == 0:
            return math.inf
        return -(-self.bounds.elements(view.base) // step)

    def _memref(self, view: code.View, extents: Sequence[str]) -> Value:
        base, out = self.base(view), self.out
        steps = list(view.strides)
        if isinstance(view.base, code.Tensor):  # Huawei's compiler judges alignment by the strides of 1s too
            for axis in (axis for axis, size in enumerate(view.shape[:-1]) if size == 1):
                steps[axis] = steps[axis - 1] if axis and steps[axis - 1] != 1 else self.bounds.elements(view.base)
        strides = [out.index(0) if step == 0 else out.mixed(step) for step in steps]  # a literal 0 is an error
        offset = out.mixed(view.offset)
        layout = f"strided<[{', '.join(map(static, strides))}], offset: {static(offset)}>"
        kind = f"memref<{'x'.join(map(static, extents))}x{element_type(view.dtype)}, {layout}>"
        where = f"offset: [{offset}], sizes: [{', '.join(extents)}], strides: [{', '.join(strides)}]"
        return Value(out.pure(f"memref.reinterpret_cast {base.name} to {where} : {base.type} to {kind}", "view"), kind)


def static(entry: str) -> str:
    """As a type has it."""
    return "?" if entry.startswith("%") else entry


def listed(values: Sequence[Value]) -> str:
    return f"{', '.join(x.name for x in values)} : {', '.join(x.type for x in values)}"
