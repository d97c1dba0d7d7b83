"""ONNX's values that are not tensors of one of our types. Each is carried by tensors that are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from onnx import TypeProto

from ...ir.graph import Node
from ...ir.program import Form, Port, TensorInfo
from .tensors import type_name


@dataclass(frozen=True)
class Composite:
    form: Form
    parts: tuple[Node, ...]
    dtype: np.dtype[Any]  # of its elements, or `object`
    rank: int | None = None  # of a packed sequence's tensors; None while it has had none
    declared: bytes = b""  # the TypeProto of a value that only the fallback can read
    labels: tuple[str | int, ...] = ()  # as in a port

    def with_parts(self, parts: tuple[Node, ...]) -> Composite:
        return replace(self, parts=parts)


Value: TypeAlias = Node | Composite
ABSENT = Composite(Form.ABSENT, (), np.dtype(object))


def parts_of(value: Value) -> tuple[Node, ...]:
    return value.parts if isinstance(value, Composite) else (value,)


def rebuilt(likes: list[Value], parts: list[Node]) -> list[Value]:
    """Values of the same forms, from all their parts in order."""
    rest = iter(parts)
    return [x.with_parts(tuple(next(rest) for _ in x.parts)) if isinstance(x, Composite) else next(rest) for x in likes]


def port_of(name: str, value: Value) -> Port:
    if not isinstance(value, Composite):
        return Port(TensorInfo(name, value.dtype.numpy, ()), Form.TENSOR, 1)
    return Port(TensorInfo(name, value.dtype, ()), value.form, len(value.parts), value.labels)


def kind_of(value: Composite) -> str:
    """For messages."""
    if value.form in (Form.LIST, Form.PACKED):
        return "a sequence"
    if value.form is Form.CODED:
        return f"a tensor of type {value.dtype}"
    return "an empty optional" if value.form is Form.ABSENT else f"a {type_text(TypeProto.FromString(value.declared))}"


def type_text(declared: TypeProto) -> str:
    kind = declared.WhichOneof("value") or "value of unknown type"
    if kind != "tensor_type":
        return kind.removesuffix("_type")
    element = type_name(declared.tensor_type.elem_type)
    return f"tensor of type {element}{'' if declared.tensor_type.HasField('shape') else ' and unknown rank'}"
