"""Cuts an ONNX model, as the user wrote it, into the pieces that lie between tensors whose values are known."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, ValueInfoProto, helper

from ...errors import TileweldError
from ...frontends.kinds import load
from ...frontends.onnx import OnnxModel
from ...frontends.onnx.source import Body, Call
from ...frontends.onnx.tensors import TensorReader

_IR_WITH_HIDDEN_CONSTANTS = 4  # before it, every initializer had to be an input too
_IR_WITH_OVERLOADS = 10


@dataclass(frozen=True)
class SourceOp:
    call: Call
    node: NodeProto

    @property
    def reads(self) -> list[str]:
        """With what its subgraphs capture."""
        bodies = (value for value in self.call.attributes.values() if isinstance(value, Body))
        return [*filter(None, self.call.inputs), *(name for body in bodies for name in body.captures)]

    @property
    def writes(self) -> list[str]:
        return list(filter(None, self.call.outputs))

    @property
    def reads_values(self) -> bool:
        return self.call.op not in ("Shape", "Size")


@dataclass(frozen=True)
class Piece:
    ops: tuple[SourceOp, ...]  # producers first
    inputs: tuple[str, ...]
    constants: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def tensors(self) -> list[str]:
        """All that its ops compute."""
        return [name for op in self.ops for name in op.writes]

    @property
    def varying(self) -> set[str]:
        """The tensors that depend on the values of its inputs, and not just on sizes and constants."""
        names = set(self.inputs)
        for op in self.ops:
            names.update(op.writes if op.reads_values and not names.isdisjoint(op.reads) else ())
        return names

    @property
    def working_ops(self) -> list[SourceOp]:
        """Without those that only work out sizes and constants, unless there are no others."""
        varying, needed, found = self.varying, set(self.outputs), []
        for op in reversed(self.ops):
            if not needed.isdisjoint(op.writes) and not varying.isdisjoint(op.writes):
                needed.update(op.reads)
                found.append(op)
        return found[::-1] or [op for op in self.ops if op.call.op != "Constant"]


class OnnxFile:
    """References get the file's own messages, so they share none of tileweld's reading of it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        if self.path.exists() and not (self.path.is_file() or self.path.is_dir()):
            raise TileweldError(f"check reads the model more than once, so {path} has to be a file; save it as one")
        parsed = load(self.path)
        if not parsed.is_onnx:
            raise TileweldError(f"{path} is not an ONNX model, and the references run nothing else")
        self.source: OnnxModel = parsed.source
        self._proto = onnx.load(self.path, format="protobuf", load_external_data=False)
        self._reader = TensorReader(self.path.parent)
        graph = self._proto.graph
        nodes = {tuple(node.output): node for node in graph.node}
        self.ops = [SourceOp(call, nodes[call.outputs]) for call in self.source.body.calls]
        self._producers = {name: position for position, op in enumerate(self.ops) for name in op.writes}
        self._dense = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self.declared = {info.name: info for info in (*graph.value_info, *graph.output, *graph.input)}

    def position(self, name: str) -> int:
        """Of the op that computes the tensor. Inputs and constants come before all."""
        return self._producers.get(name, -1)

    def cut(self, outputs: Sequence[str], known: Container[str]) -> Piece:
        """All that lies between the outputs and the nearest known tensors, which include the model's inputs."""
        seen, pending, positions = dict.fromkeys(outputs), list(outputs), set()
        while pending:
            name = pending.pop()
            if name not in known and name in self._producers and self._producers[name] not in positions:
                positions.add(self._producers[name])
                reads = self.ops[self._producers[name]].reads
                pending += reads
                seen |= dict.fromkeys(reads)
        leaves = [name for name in seen if self.position(name) not in positions]
        constants = [name for name in leaves if name in self.source.body.constants and name not in known]
        return Piece(
            tuple(self.ops[position] for position in sorted(positions)),
            tuple(sorted((name for name in leaves if name not in constants), key=self.position)),
            tuple(constants),
            tuple(outputs),
        )

    def model_of(
        self,
        piece: Piece,
        inputs: Iterable[ValueInfoProto],
        outputs: Iterable[ValueInfoProto],
        nodes: Iterable[NodeProto] | None = None,
    ) -> ModelProto:
        """With all of its data inside it. `nodes` take the place of the piece's own."""
        graph = helper.make_graph(
            [op.node for op in piece.ops] if nodes is None else list(nodes),
            "piece",
            list(inputs),
            list(outputs),
            [self._dense[name] for name in piece.constants if name in self._dense],
            sparse_initializer=[self._sparse[name] for name in piece.constants if name in self._sparse],
        )
        opsets = [helper.make_opsetid(*entry) for entry in self.source.opsets.items()]
        # A reference refuses a version that is newer than itself, even if the model needs nothing of it.
        enough = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), _IR_WITH_OVERLOADS)
        version = max(min(self._proto.ir_version, enough), _IR_WITH_HIDDEN_CONSTANTS)
        model = helper.make_model(graph, opset_imports=opsets, functions=self._proto.functions, ir_version=version)
        self._reader.embed(model)
        return model

    def describe(self, name: str, value: Any, dims: Sequence[int | str | None] | None = None) -> ValueInfoProto:
        """An array has any size unless `dims` says otherwise. Other values have the type that the model declares."""
        declared = self.declared.get(name)
        is_optional = declared is not None and declared.type.HasField("optional_type")
        if isinstance(value, np.ndarray) and not is_optional:
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            return helper.make_tensor_value_info(name, element, [None] * value.ndim if dims is None else dims)
        return ValueInfoProto(name=name) if declared is None else declared
