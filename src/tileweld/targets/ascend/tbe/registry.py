"""What each op that tileweld writes declares: its kernel function, its pattern, its inputs and its attributes."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ....frontends.tbe.vocabulary import ON_NUMBERS, ON_TRUTHS, REDUCTIONS


@dataclass(frozen=True)
class Attribute:
    name: str
    dtype: str
    default: object = None


@dataclass(frozen=True)
class Registration:
    type: str  # as the document spells it
    function: str
    pattern: str
    inputs: int  # the optional ones too
    attributes: tuple[Attribute, ...]
    variadic: bool


_RESPELT = {"ReLU": "Relu", "Concat": "ConcatD", "Gather": "GatherV2"}
REGISTRY: dict[str, Registration] = {}


def _register(
    names: str, pattern: str, inputs: int, *attributes: Attribute, function: str = "", variadic: bool = False
) -> None:
    for name in names.split():
        spelt = _RESPELT.get(name, name)
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", spelt).lower()
        REGISTRY[name] = Registration(spelt, function or snake, pattern, inputs, attributes, variadic)


def _lists(*names: str) -> list[Attribute]:
    return [Attribute(name, "list_int32") for name in names]


_FORMAT, _GROUPS = Attribute("format", "str", "NCHW"), Attribute("groups", "int32", 1)
_OFFSET = Attribute("offset_x", "int32", 0)
_SLIDE = _lists("stride", "pad_list", "dilation")
_TRANSPOSED = Attribute("transpose_x1", "bool", False), Attribute("transpose_x2", "bool", False)
_MASKS = [Attribute(f"{name}_mask", "int32", 0) for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]

for _name, _op in (ON_NUMBERS | ON_TRUTHS).items():
    _register(_name, "ElemWise", _op.arity)
for _name in REDUCTIONS:
    _reduced = Attribute("axis", "list_int32"), Attribute("keep_dims", "bool", False)
    _register(_name, "CommReduce", 1, *_reduced, function=f"reduce_{_name.removeprefix('Reduce').lower()}_d")
_register("Identity Square ReLU", "ElemWise", 1)
_register("TruncateDiv FloorDiv", "ElemWise", 2)
_register("Select SelectV2", "ElemWise", 3)
_register("Cast", "ElemWise", 1, Attribute("dst_type", "int32"))

_register("BroadcastTo", "PureBroadcast", 2)
_register("Shape", "Opaque", 1)
_register("Reshape GatherNd", "Opaque", 2)
_register("Slice Range Gather PadV3", "Opaque", 3)
_register("StridedSlice", "Opaque", 4, *_MASKS)
_register("TransposeD", "Opaque", 1, *_lists("perm"))
_register("GatherElements", "Opaque", 2, Attribute("dim", "int32", 0))
_register("Concat Pack", "Opaque", 1, Attribute("axis", "int32"), variadic=True)
_register("TransData", "Opaque", 1, Attribute("src_format", "str"), Attribute("dst_format", "str"), _GROUPS)

_register("MatMul", "Matmul", 4, *_TRANSPOSED, _OFFSET)
_register("BatchMatMul", "BatchMatmul", 3, *_TRANSPOSED, function="batch_matmul")
_register("Conv2D", "Convolution", 4, *_SLIDE, _GROUPS, _FORMAT, _OFFSET)
_register("Conv3D", "Conv3d", 4, *_SLIDE, _GROUPS, _FORMAT, _OFFSET)
_POOLING = *_lists("window", "stride"), Attribute("mode", "int32"), *_lists("pad", "dilation")
_register("Pooling", "Pool2d", 1, *_POOLING, Attribute("divisor_override", "int32"))
