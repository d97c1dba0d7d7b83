"""What each op declares: its kernel function, its pattern, its inputs and its attributes."""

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
    order: tuple[int, ...]  # which of the node's inputs each of the kernel's first ones is
    dynamic_order: tuple[int, ...]  # the same, where a shape is dynamic


_RESPELT = {
    **{
        name + suffix: spelt + suffix
        for name, spelt in (("ReLU", "Relu"), ("ReLU6", "Relu6"))
        for suffix in ("", "Grad")
    },
    **{name + suffix: name[:-2] + "lu" + suffix for name in ("GeLU", "FastGeLU", "PReLU") for suffix in ("", "Grad")},
    "ReLUV2": "ReluV2",
    "SeLU": "Selu",
    "Pad": "PadD",
    "Concat": "ConcatD",
    "Gather": "GatherV2",
    "DepthwiseConv2dNative": "DepthwiseConv2D",
    "SparseApplyFtrl": "SparseApplyFtrlD",
    "TransposeNOD": "Transpose",
}

REGISTRY: dict[str, Registration] = {}


def _register(
    names: str,
    pattern: str,
    inputs: int,
    *attributes: Attribute,
    function: str = "",
    variadic: bool = False,
    order: tuple[int, ...] = (),
    dynamic_order: tuple[int, ...] = (),
) -> None:
    for name in names.split():
        spelt = _RESPELT.get(name, name)
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=6)(?=G)", "_", spelt).lower()
        REGISTRY[name] = Registration(
            spelt, function or snake, pattern, inputs, attributes, variadic, order, dynamic_order or order
        )


def _lists(*names: str) -> list[Attribute]:
    return [Attribute(name, "list_int32") for name in names]


_AXIS, _COUNT = Attribute("axis", "int32"), Attribute("N", "int32")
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
_register("Identity Square ReLU ReLUV2 ReLU6 GeLU FastGeLU SeLU", "ElemWise", 1)
_register("TruncateDiv FloorDiv PReLU ReLUGrad ReluGradV2 ReLU6Grad FastGeLUGrad", "ElemWise", 2)
_register("Select SelectV2 GeLUGrad PReLUGrad", "ElemWise", 3)
_register("Cast", "ElemWise", 1, Attribute("dst_type", "int32"))
_register("AddN", "ElemWise", 1, _COUNT, variadic=True)

_register("BroadcastTo", "PureBroadcast", 2)
_register("Shape", "Opaque", 1)
_register("Reshape TransposeNOD GatherNd", "Opaque", 2)
_register("Slice Range Gather PadV3", "Opaque", 3)
_register("StridedSlice", "Opaque", 4, *_MASKS)
_register("TransposeD", "Opaque", 1, *_lists("perm"))
_register("Pad", "Opaque", 1, Attribute("paddings", "list_list_int64"))
_register("GatherElements", "Opaque", 2, Attribute("dim", "int32", 0))
_register("Concat", "Opaque", 1, _AXIS, variadic=True)
_register("Pack", "Opaque", 1, _AXIS, variadic=True)
_register("Split", "Opaque", 1, _AXIS, Attribute("output_num", "int32"), function="split_d")
_register("TransData", "Opaque", 1, Attribute("src_format", "str"), Attribute("dst_format", "str"), _GROUPS)

_register("MatMul", "Matmul", 4, *_TRANSPOSED, _OFFSET)
_register("BatchMatMul", "BatchMatmul", 3, *_TRANSPOSED, function="batch_matmul")
_register("Conv2D", "Convolution", 4, *_SLIDE, _GROUPS, _FORMAT, _OFFSET)
_register("Conv3D", "Conv3d", 4, *_SLIDE, _GROUPS, _FORMAT, _OFFSET)
_register(
    "DepthwiseConv2dNative",
    "DepthwiseConvolution",
    4,
    *_lists("stride", "dilation", "pad_list"),
    _FORMAT,
    _OFFSET,
    function="depthwise_conv2d",
)
_POOLING = *_lists("window", "stride"), Attribute("mode", "int32"), *_lists("pad", "dilation")
_register("Pooling", "Pool2d", 1, *_POOLING, Attribute("divisor_override", "int32"))

# Training ops, whose kernels take their inputs in another order than their nodes do.
for _name, _function, _sizes, _dynamic in (
    ("Conv2DBackpropInput", "conv2d_backprop_input", "input_sizes", (2, 1, 0)),
    ("Conv2DBackpropFilter", "conv2d_backprop_filter", "filter_sizes", (1, 2, 0)),
):
    _attributes = *_lists(_sizes), *_SLIDE, _GROUPS, _FORMAT
    _register(_name, _function.capitalize(), 2, *_attributes, function=_function, order=(1, 0), dynamic_order=_dynamic)
_register("LogSoftmaxGrad", "Opaque", 2, *_lists("axis"), order=(1, 0))
_register("LayerNormGrad", "layer_norm_grad", 5, order=(1, 0))
_register("LayerNormXBackprop LayerNormXBackpropV2", "Opaque", 5, order=(1, 0))
_register("LayerNormBetaGammaBackprop", "Opaque", 4, order=(1, 0))
_register("MinimumGrad MaximumGrad", "Opaque", 3, order=(2, 0, 1))
_register("ApplyCenteredRMSProp", "Opaque", 9, order=(0, 1, 2, 3, 5, 6, 7, 8, 4))
_register("SparseApplyFtrl", "Opaque", 5)
