"""Reads an ONNX model into an `OnnxModel`, and says what is wrong with a file that is not one."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, helper

from ...errors import LimitError, TileweldError, UnsupportedError, genuine
from ...ir.program import Ports
from .extent import require_few_nodes, require_within_limits
from .interface import interface_of
from .ordering import make_body, require_closed
from .ports import declared_port, input_port
from .source import Body, Call, Function, OnnxModel, Reference, Unreadable
from .tensors import CODED, DTYPES, TensorReader
from .wire import Malformed, split_weights

_LOOKALIKES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`.",
    b"<": "is an HTML or XML page, not a model. Download the file itself, not the page about it.",
    b"PK\x03\x04": "is a zip archive, perhaps a PyTorch checkpoint. Unpack it, or export the model to ONNX.",
    b"\x1f\x8b": "is compressed with gzip. Unpack it first.",
    b"\x89TWM": "is a saved model, which holds native code. If you trust it, use tileweld.load, or name it NAME.twm.",
}


def load(source: str | os.PathLike[str] | bytes | ModelProto) -> OnnxModel:
    if isinstance(source, ModelProto):
        if not source.HasField("graph"):
            raise TileweldError("The model is empty: it has no graph. Export it again.")
        return _convert(source, [], None)
    if isinstance(source, bytes | bytearray | memoryview):
        return _convert(*_parse(io.BytesIO(source), "The model"), None)
    if not isinstance(source, str | os.PathLike):
        raise TileweldError(f"A model is a path, bytes or an onnx.ModelProto, not a {type(source).__name__}.")
    path = Path(source)
    file = None
    try:
        with path.open("rb") as file:
            model, weights = _parse(file if file.seekable() else io.BytesIO(file.read()), str(path))
    except genuine(OSError, ValueError) as error:
        if file and isinstance(error, ValueError):  # the path was sound, so the parser is at fault
            raise
        cause = error.strerror if isinstance(error, OSError) else error
        raise TileweldError(f"The model {path} cannot be read: {cause}. Check the path.") from None
    # The path is not resolved: in a cache of symlinks, external data lies beside the link and not beside its target.
    return _convert(model, weights, path.absolute().parent)


def _parse(file: BinaryIO, subject: str) -> tuple[ModelProto, list[bytes]]:
    start, size = file.read(256), file.seek(0, os.SEEK_END)
    if not start:
        raise TileweldError(f"{subject} is empty. Export or download it again.")
    if start[4:8] == b"ORTM":
        raise UnsupportedError(
            f"{subject} is in ONNX Runtime's own format, .ort, which tileweld does not read. "
            "Pass the .onnx file that it was converted from."
        )
    file.seek(0)
    try:
        structure, weights = split_weights(file, size)
        model = ModelProto.FromString(structure)
        # The opsets come after the graph, so a file that was cut between the two still parses.
        if model.HasField("graph") and (model.opset_import or 0 < model.ir_version < 3):
            return model, weights
    except (Malformed, DecodeError) as error:
        if "depth" in str(error).lower():
            raise LimitError(f"{subject} nests its subgraphs past protobuf's limit of about 30. Nest fewer.") from None
    start = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    otherwise = "is not an ONNX model, or is truncated or corrupt. Export or download it again."
    problem = next((text for mark, text in _LOOKALIKES.items() if start.startswith(mark)), otherwise)
    raise TileweldError(f"{subject} {problem}")


def _convert(model: ModelProto, weights: Sequence[bytes], folder: Path | None) -> OnnxModel:
    reader, graph = _GraphReader(TensorReader(folder, weights)), model.graph
    body = reader.graph(graph)
    require_closed(body)
    if not body.outputs:
        raise TileweldError("The model has no outputs. Mark at least one tensor as an output.")
    if len(set(body.inputs)) < len(body.inputs):
        twice = next(name for name in body.inputs if body.inputs.count(name) > 1)
        raise TileweldError(f"The model has two inputs named {twice!r}. Rename one.")
    functions = {(_domain(f.domain), f.name, f.overload): reader.function(f) for f in model.functions}
    require_within_limits(body, functions)
    inputs = [value for value in graph.input if value.name not in body.constants]
    ports = tuple(map(input_port, inputs)), tuple(map(declared_port, graph.output))
    ranked = (
        value for value in graph.input if value.name in body.constants and value.type.tensor_type.HasField("shape")
    )
    defaults = tuple(map(declared_port, ranked))
    unranked = (
        value for value in inputs if value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape")
    )
    return OnnxModel(
        ports=Ports(*ports, tuple(port.info.name for port in defaults)),
        defaults=defaults,
        external_files=tuple(reader.tensors.files),
        body=body,
        functions=functions,
        opsets={"": 1} if 0 < model.ir_version < 3 and not model.opset_import else _opsets(model.opset_import),
        unranked=frozenset(value.name for value in unranked if value.type.tensor_type.elem_type in DTYPES | CODED),
        declared={v.name: v.type.SerializeToString() for v in (*graph.value_info, *graph.output, *graph.input)},
        interface=interface_of(model, body.constants),
        embed=reader.tensors.embed,
    )


def read_function(function: FunctionProto) -> Function:
    return _GraphReader(TensorReader(None)).function(function)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The newest, where a domain is imported twice."""
    return {_domain(entry.domain): entry.version for entry in sorted(imports, key=lambda entry: entry.version)}


class _GraphReader:
    def __init__(self, tensors: TensorReader) -> None:
        self.tensors = tensors

    def graph(self, graph: GraphProto) -> Body:
        require_few_nodes(len(graph.node))
        constants = {tensor.name: self.tensors.read(tensor, tensor.name) for tensor in graph.initializer}
        for sparse in graph.sparse_initializer:
            constants[sparse.values.name] = self.tensors.read_sparse(sparse, sparse.values.name)
        inputs, outputs = ([value.name for value in values] for values in (graph.input, graph.output))
        return make_body(inputs, outputs, constants, [self._call(node) for node in graph.node])

    def function(self, function: FunctionProto) -> Function:
        body = make_body(function.input, function.output, {}, [self._call(node) for node in function.node])
        require_closed(body)
        defaults = {a.name: self._attribute(a, function.name) for a in function.attribute_proto}
        return Function(body, defaults, _opsets(function.opset_import), function.SerializeToString())

    def _call(self, node: NodeProto) -> Call:
        outputs = tuple(node.output)
        name = node.name or next(filter(None, outputs), "")
        attributes = {attribute.name: self._attribute(attribute, name) for attribute in node.attribute}
        is_weight = node.op_type == "Constant" and all(isinstance(x, np.ndarray) for x in attributes.values())
        wire, domain = b"" if is_weight else node.SerializeToString(), _domain(node.domain)
        return Call(str(node.op_type), domain, node.overload, str(name), tuple(node.input), outputs, attributes, wire)

    def _attribute(self, attribute: AttributeProto, owner: str) -> Any:
        if attribute.ref_attr_name:
            return Reference(attribute.ref_attr_name)
        match attribute.type:
            case AttributeProto.INT | AttributeProto.FLOAT | AttributeProto.INTS | AttributeProto.FLOATS:
                return helper.get_attribute_value(attribute)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case AttributeProto.TENSOR:
                return self.tensors.read(attribute.t, owner)
            case AttributeProto.SPARSE_TENSOR:
                return self.tensors.read_sparse(attribute.sparse_tensor, owner)
            case AttributeProto.GRAPH:
                return self.graph(attribute.g)
        return Unreadable(f"of the kind {AttributeProto.AttributeType.Name(attribute.type).lower()}")
