"""What a model declares about itself, as JSON, so that a warm start can tell it without parsing the model."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from onnx import ModelProto, TypeProto, ValueInfoProto

from .tensors import type_name


def interface_of(model: ModelProto, initialized: Collection[str]) -> dict[str, Any]:
    graph = model.graph
    # Before version 4 every initializer had to be listed as an input, so the listing offered nothing.
    overridable = [value for value in graph.input if value.name in initialized and model.ir_version >= 4]
    return {
        "inputs": [_argument(value) for value in graph.input if value.name not in initialized],
        "outputs": list(map(_argument, graph.output)),
        "overridable": list(map(_argument, overridable)),
        "metadata": {
            "custom_metadata_map": {_text(entry.key): _text(entry.value) for entry in model.metadata_props},
            "description": _text(model.doc_string),
            "domain": _text(model.domain),
            "graph_description": _text(graph.doc_string),
            "graph_name": _text(graph.name),
            "producer_name": _text(model.producer_name),
            "version": model.model_version if model.HasField("model_version") else 2**63 - 1,
        },
    }


def _argument(value: ValueInfoProto) -> dict[str, Any]:
    """The shape is None where a tensor's rank is not declared. In it, None is a size with no name."""
    tensor = value.type.tensor_type
    sizes = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _text(dim.dim_param) or None
        for dim in tensor.shape.dim
    ]
    return {
        "name": value.name,
        "type": _type(value.type),
        "shape": None if value.type.HasField("tensor_type") and not tensor.HasField("shape") else sizes,
        "denotations": [_text(dim.denotation) for dim in tensor.shape.dim],
    }


def _type(declared: TypeProto) -> str | None:
    """As ONNX's schemas spell it."""
    match declared.WhichOneof("value"):
        case "tensor_type" if declared.tensor_type.elem_type:
            return f"tensor({type_name(declared.tensor_type.elem_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({type_name(declared.sparse_tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type(declared.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type(declared.optional_type.elem_type)})"
        case "map_type":
            return f"map({type_name(declared.map_type.key_type)},{_type(declared.map_type.value_type)})"
    return None


def _text(value: str | bytes) -> str:
    """Protobuf hands over a text that is not valid UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="replace")
