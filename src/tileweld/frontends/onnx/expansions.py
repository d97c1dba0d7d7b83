"""Finds the function bodies by which the ONNX standard defines some of its ops."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import FunctionProto, NodeProto, TypeProto, defs

from ...errors import genuine
from .loading import read_function
from .source import Function


def schema_of(domain: str, op: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, opset, domain) if 0 < opset < 2**31 else None
    except genuine(defs.SchemaError, TypeError):
        return None


def has_expansion(domain: str, op: str, opset: int) -> bool:
    schema = schema_of(domain, op, opset)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def expansion(node: NodeProto, types: Sequence[TypeProto], opset: int) -> Function | None:
    """None if the standard has none for these attributes and types."""
    schema = defs.get_schema(node.op_type, opset, node.domain)
    fixed = [v for v in schema.function_opset_versions if v <= opset]  # type: ignore[attr-defined]
    varied = [v for v in schema.context_dependent_function_opset_versions if v <= opset]  # type: ignore[attr-defined]
    try:
        if varied:
            wire = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                max(varied), node.SerializeToString(), [kind.SerializeToString() for kind in types]
            )
        else:
            wire = schema.get_function_with_opset_version(max(fixed))  # type: ignore[attr-defined]
    except genuine(Exception):  # its builders are C++, whose errors arrive as several types
        return None
    if not wire:
        return None
    function = FunctionProto.FromString(wire)
    given = {attribute.name for attribute in function.attribute_proto}
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type and name not in given:
            function.attribute_proto.append(attribute.default_value)
    return read_function(function)
