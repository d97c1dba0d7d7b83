"""Makes a foreign op of a node that has no translation. Its recipe is a one-node model for `onnx.reference`."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import FunctionProto, ModelProto, NodeProto, TypeProto, ValueInfoProto, helper, numpy_helper

from ...errors import UnsupportedError, genuine
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Foreign, Shape
from ...ir.program import Form, dump_port
from ...ir.sizes import Size, Symbol
from .fallback_ops import may_fall_back
from .source import Call, OnnxModel, Reference
from .tensors import CODED, DTYPES
from .values import Composite, Value, parts_of, port_of, rebuilt


def node_of(call: Call, attributes: Mapping[str, object]) -> NodeProto:
    """The node as it was written, with the values that a function's caller gave for its references."""
    node: NodeProto = NodeProto.FromString(call.wire)
    own = [attribute for attribute in node.attribute if not attribute.ref_attr_name]
    for name, value in attributes.items():
        if isinstance(call.attributes.get(name), Reference):
            try:
                own.append(
                    helper.make_attribute(
                        name, numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
                    )
                )
            except genuine(TypeError, ValueError):
                raise UnsupportedError(f"{call}: tileweld cannot pass on its attribute {name!r}.") from None
    node.ClearField("attribute")
    node.attribute.extend(own)
    return node


def type_of(b: Builder, value: Value, sizes: dict[str, Size]) -> TypeProto:
    """`sizes` gains a name for each symbolic size."""
    if isinstance(value, Composite) and value.form is not Form.CODED:
        if value.form not in (Form.LIST, Form.PACKED):
            declared: TypeProto = TypeProto.FromString(value.declared)
            return declared
        ranks = {x.rank for x in value.parts} if value.form is Form.LIST else {value.rank}
        rank = ranks.pop() if len(ranks) == 1 else None
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_sequence_type_proto(
            helper.make_tensor_type_proto(element, None if rank is None else [None] * rank)
        )
    shape = b.shape(parts_of(value)[0])
    sizes |= {str(size): size for size in shape if not isinstance(size, int)}
    element = helper.np_dtype_to_tensor_dtype(value.dtype if isinstance(value, Composite) else value.dtype.numpy)
    return helper.make_tensor_type_proto(element, [size if isinstance(size, int) else str(size) for size in shape])


def fall_back(
    b: Builder,
    source: OnnxModel,
    node: NodeProto,
    operands: Mapping[str, Value],
    opsets: Mapping[str, int],
    reason: str,
) -> list[Value | None]:
    """`operands` has the node's inputs, and what its subgraphs capture."""
    from .evaluator import evaluator

    sizes: dict[str, Size] = {}
    model = _model(b, node, operands, opsets, sizes)
    _admit(source, model, reason)
    source.embed(model)
    try:
        evaluator(model)
        inferred = onnx.shape_inference.infer_shapes(model).graph.output
    except genuine(Exception) as error:  # of whatever type the op's own code raises
        raise UnsupportedError(
            f"{reason} Nor can onnx.reference run it: {str(error).partition(chr(10))[0][:200]}"
        ) from None
    for output in inferred:
        own = _microsoft_type(node, model.graph.input[0].type) if node.domain == "com.microsoft" else output.type
        output.type.CopyFrom(_better(own, source.declared.get(output.name)))
    values = iter(_foreign(b, model, operands, inferred, sizes))
    return [next(values) if name else None for name in node.output]


def fall_back_in_part(b: Builder, op: str, x: Value, result: TypeProto | None = None, **attributes: Any) -> Value:
    """One step of a translation, as an op of `ai.onnx.ml`. `result` is for a type that ONNX cannot infer."""
    tensors = {name: numpy_helper.from_array(a) for name, a in attributes.items() if isinstance(a, np.ndarray)}
    node = helper.make_node(op, ["x"], ["y"], domain="ai.onnx.ml", **attributes | tensors)
    sizes: dict[str, Size] = {}
    model = _model(b, node, {"x": x}, {"": 21, node.domain: 4}, sizes)
    inferred = (
        [helper.make_value_info("y", result)] if result else onnx.shape_inference.infer_shapes(model).graph.output
    )
    origin = b.origin
    if origin and origin.op.endswith("Classifier"):  # so that the warning does not say that it has no kernel
        b.origin = replace(origin, op=op, name=f"{origin.name}/labels")
    (made,), b.origin = _foreign(b, model, {"x": x}, inferred, sizes), origin
    return made


def _admit(source: OnnxModel, model: ModelProto, reason: str) -> None:
    """Refuses an op or an attribute that is not known to be right there. The model gains the functions it calls."""
    (top,) = pending = list(model.graph.node)
    opsets, called = {entry.domain: entry.version for entry in model.opset_import}, set()
    while pending:
        node = pending.pop()
        domain = "" if node.domain == "ai.onnx" else node.domain
        pending += (inner for attribute in node.attribute for inner in attribute.g.node)
        if function := source.functions.get(key := (domain, node.op_type, node.overload)):
            if key not in called:
                called.add(key)
                pending += (proto := FunctionProto.FromString(function.wire)).node
                model.functions.append(proto)
        elif not may_fall_back(node, opsets):
            inside = f" Nor can the fallback run the {node.op_type} in it."
            raise UnsupportedError(reason if node is top else reason + inside)


def _foreign(
    b: Builder,
    model: ModelProto,
    operands: Mapping[str, Value],
    inferred: Sequence[ValueInfoProto],
    sizes: Mapping[str, Size],
) -> list[Value]:
    binds: list[Symbol] = []
    likes, results = [], []
    for output in inferred:
        like, dtype, shape = _result(b, output.type, sizes, binds)
        likes.append(like)
        results.append((dtype, shape))
    inputs = tuple(part for value in operands.values() for part in parts_of(value))
    recipe = {
        "op": str(b.origin),
        "model": base64.b64encode(model.SerializeToString()).decode(),
        "inputs": [dump_port(port_of(name, value)) for name, value in operands.items()],
        "outputs": [dump_port(port_of(output.name, like)) for output, like in zip(inferred, likes, strict=True)],
        "operands": [(x.dtype.numpy.name, x.rank) for x in inputs],
        "results": [(dtype.numpy.name, len(shape)) for dtype, shape in results],
    }
    call = Foreign(DType.BOOL, (), inputs, b.origin, tuple(results), tuple(binds), json.dumps(recipe))
    return rebuilt(likes, b.results_of(call))


def _model(
    b: Builder,
    node: NodeProto,
    operands: Mapping[str, Value],
    opsets: Mapping[str, int],
    sizes: dict[str, Size],
) -> ModelProto:
    """Small constants are initializers too, since the ranks of some results follow from their values."""
    inputs = [helper.make_value_info(name, type_of(b, value, sizes)) for name, value in operands.items()]
    known = {name: b.constant_value(x) for name, x in operands.items() if not isinstance(x, Composite) and x.rank <= 1}
    constants = [numpy_helper.from_array(x, name) for name, x in known.items() if x is not None and x.size <= 64]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    has_graphs = any(attribute.HasField("g") for attribute in node.attribute)
    return helper.make_model(
        helper.make_graph([node], "fallback", inputs, outputs, constants),
        opset_imports=[
            helper.make_opsetid(*entry) for entry in opsets.items() if entry[0] in ("", node.domain) or has_graphs
        ],
    )


def _microsoft_type(node: NodeProto, given: TypeProto) -> TypeProto:
    """Of the result of a Tokenizer or a MurmurHash3, which ONNX cannot infer."""
    result: TypeProto = TypeProto.FromString(given.SerializeToString())
    if node.op_type == "MurmurHash3":
        is_signed = any(attribute.name == "positive" and attribute.i != 1 for attribute in node.attribute)
        result.tensor_type.elem_type = onnx.TensorProto.INT32 if is_signed else onnx.TensorProto.UINT32
    elif result.tensor_type.HasField("shape"):
        result.tensor_type.shape.dim.add()
    return result


def _better(inferred: TypeProto, declared: bytes | None) -> TypeProto:
    """What a model declares may mislead, so it only fills in a missing type or rank."""
    given = TypeProto.FromString(declared or b"")
    if inferred.WhichOneof("value") not in (None, "tensor_type") or not given.WhichOneof("value"):
        return inferred
    if not given.HasField("tensor_type"):
        return inferred if inferred.tensor_type.elem_type else given
    if inferred.tensor_type.HasField("shape") and inferred.tensor_type.elem_type:
        return inferred
    ranked = given.tensor_type.HasField("shape")
    shape = [None] * len(given.tensor_type.shape.dim) if ranked else None
    return helper.make_tensor_type_proto(inferred.tensor_type.elem_type or given.tensor_type.elem_type, shape)


def _result(b: Builder, kind: TypeProto, sizes: Mapping[str, Size], binds: list[Symbol]) -> tuple[Value, DType, Shape]:
    """A value of the result's form, and the type and the shape of the one tensor that carries it."""
    tensor, placeholder = kind.tensor_type, b.constant(0, DType.I64)
    if not tensor.HasField("shape") or tensor.elem_type not in DTYPES | CODED:
        form = Form.ARRAY if kind.HasField("tensor_type") else Form.OBJECT
        return Composite(form, (placeholder,), np.dtype(object), declared=kind.SerializeToString()), DType.I64, ()
    shape: list[Size] = []
    for dim in tensor.shape.dim:
        if not (dim.HasField("dim_value") and dim.dim_value >= 0) and dim.dim_param not in sizes:
            binds.append(b.measured())
            shape.append(binds[-1])
        else:
            shape.append(sizes.get(dim.dim_param, dim.dim_value))
    if tensor.elem_type in CODED:
        return Composite(Form.CODED, (placeholder,), CODED[tensor.elem_type]), DType.U8, tuple(shape)
    return b.constant(0, DTYPES[tensor.elem_type]), DTYPES[tensor.elem_type], tuple(shape)
