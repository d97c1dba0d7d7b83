"""A model's inputs, outputs and metadata as it declares them, and what a session makes of those declarations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir.program import TensorInfo
from .options import SessionOptions
from .values import type_text

Declared = Mapping[str, Any]  # an argument of frontends/onnx/interface.py


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


def overrides(inputs: Sequence[Declared], options: object) -> tuple[dict[str, Any], dict[str, int]]:
    """The keyword `shapes` that the options' free-dimension overrides amount to, and the sizes of those names."""
    shapes: dict[str, Any] = {}
    named: dict[str, int] = {}
    if isinstance(options, SessionOptions):  # those of the real ONNX Runtime do not tell theirs
        for declared in inputs:
            free = list(zip(declared["shape"] or (), declared["denotations"], strict=True))
            sizes = [options._sizes_by_name.get(x, options._sizes_by_denotation.get(y.lower())) for x, y in free]
            if any(size is not None for size in sizes):
                shapes[declared["name"]] = sizes
            named |= {x: n for (x, _), n in zip(free, sizes, strict=True) if isinstance(x, str) and n is not None}
    return shapes, named


def input_arg(declared: Declared, shapes: Mapping[str, Sequence[int | None]]) -> NodeArg:
    shape = declared["shape"] or []
    fixed = shapes.get(declared["name"], [None] * len(shape))
    return NodeArg(
        declared["name"], declared["type"], [x if y is None else y for x, y in zip(shape, fixed, strict=True)]
    )


def output_arg(declared: Declared, compiled: TensorInfo | None, named: Mapping[str, int]) -> NodeArg:
    """What the model leaves open is filled in from the compiled model, as ONNX Runtime does from its inference."""
    kind, shape = declared["type"], declared["shape"]
    if compiled and (kind is None or kind.startswith("tensor")):
        known = [size if isinstance(size, int) else None for size in compiled.shape]
        if kind is None or shape is None or len(shape) != len(known):
            shape = known
        kind = kind or type_text(compiled.dtype)
        shape = [own if size is None else size for own, size in zip(shape, known, strict=True)]
    return NodeArg(declared["name"], kind or "", [named.get(size, size) for size in shape or ()])


def is_scalar(declared: Declared) -> bool:
    return declared["shape"] == [] and (declared["type"] or "").startswith("tensor")


def adapted(feeds: Mapping[str, Any], inputs: Sequence[Declared]) -> Mapping[str, Any]:
    """The feeds with None for each optional that is left out, as ONNX Runtime allows."""
    absent = {x["name"]: None for x in inputs if x["name"] not in feeds and (x["type"] or "").startswith("optional")}
    return {**feeds, **absent} if absent else feeds
