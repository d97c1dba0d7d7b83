"""The inputs and outputs of a model, as the tensors that carry them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TypeProto, ValueInfoProto

from ...errors import TileweldError
from ...ir.graph import Node
from ...ir.program import SHAPE_COLUMNS, Form, Port, TensorInfo
from .tensors import CODED, DTYPES
from .values import Composite, Value


def declared_port(value: ValueInfoProto) -> Port:
    """What an output declares may mislead, and its type may be missing."""
    kind = value.type.WhichOneof("value")
    tensor = value.type.tensor_type
    if kind == "sequence_type":
        tensor = value.type.sequence_type.elem_type.tensor_type
    shape: list[int | str] = []
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        else:
            shape.append(f"{value.name}_{axis}" if dim.dim_param in ("", "?", "-1") else str(dim.dim_param))
    native = DTYPES.get(tensor.elem_type)
    dtype = native.numpy if native else CODED.get(tensor.elem_type, np.dtype(object))
    info = TensorInfo(value.name, dtype, tuple(shape))
    if kind == "tensor_type":
        return Port(info, Form.TENSOR if native else Form.CODED if tensor.elem_type in CODED else Form.ARRAY, 1)
    if kind == "sequence_type" and native and tensor.HasField("shape") and len(shape) < SHAPE_COLUMNS:
        return Port(info, Form.PACKED, 2)
    return Port(TensorInfo(value.name, np.dtype(object), ()), Form.OBJECT, 1)


def input_port(value: ValueInfoProto) -> Port:
    kind, element = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
    if kind is None or (kind == "tensor_type" and not element):
        raise TileweldError(f"The input {value.name!r} has no type. Declare one in the model.")
    return declared_port(value)


def input_value(port: Port, parts: Sequence[Node], declared: bytes | None) -> Value:
    if port.form is Form.TENSOR:
        return parts[0]
    rank = len(port.info.shape) if port.form is Form.PACKED else None
    return Composite(port.form, tuple(parts), port.info.dtype, rank, declared or TypeProto().SerializeToString())
