"""Writes a scope as the document that MindSpore 1.5.1 hands to TBE. A scope of one op takes the single-op form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from ....frontends.tbe.vocabulary import OMITTED, UNKNOWN, type_name
from ....ir.sizes import Size
from .naming import kernel_name, without
from .registry import REGISTRY, Attribute
from .scope import DATA, Op, Scope, check

Json: TypeAlias = dict[str, Any]

_MODULE_PATH = "/usr/local/Ascend/opp/op_impl/built-in/ai_core/tbe"
_SINGLE_OP = {"build_type": "accurately_build", "max_kernel_id": 10, "miss_support_info": ""}
_THREE_DIMENSIONAL = ("NCDHW", "NDHWC", "DHWCN", "NDC1HWC0", "FRACTAL_Z_3D")
_CONSTANT_KEYS = {
    **dict.fromkeys(("L1_addr_offset", "addr_type", "split_index"), 0),
    **dict.fromkeys(("L1_fusion_type", "L1_workspace_size"), -1),
    **dict.fromkeys(("slice_offset", "total_shape", "valid_shape"), ()),
}


def write_document(scope: Scope, soc: str, scope_id: int = 0, device: int = 0) -> Json:
    """Unwrapped. Raises a `FusionError` for a scope that TBE does not take."""
    check(scope)
    single = len(scope.members) == 1
    full_name = scope.members[0].name if single else "_".join(["FusionOp", *(m.type for m in scope.members)])
    placeholders = count()
    computed = [_entry(member, scope, placeholders) | {"ori_name": [full_name]} for member in scope.members]
    op_list = [*_data_entries(scope, computed), *computed]
    name = kernel_name(op_list, device)
    for entry in computed:
        entry["op_name"] = name
    return {
        "SocInfo": _soc_info(soc, device),
        "full_name": full_name,
        "fusion_op_name": name,
        "graph_name": "",
        "l1_size": -1,
        "op_list": op_list,
        "scope_id": -1 if single else scope_id,
    }


def _soc_info(soc: str, device: int) -> Json:
    return {
        "socVersion": soc,
        "deviceId": str(device),
        "autoTilingMode": "NO_TUNE",
        "l1Fusion": "false",
        "l2Fusion": "false",
        "l2Mode": "2",
        "offlineTune": False,
        "op_bank_update": False,
        "op_debug_dir": "./rank_0/",
        "op_debug_level": "0",
        "op_impl_mode_list": [],
        **dict.fromkeys(("coreNum", "coreType", "op_impl_mode", "vector_fp_ceiling"), ""),
        **dict.fromkeys(("op_bank_path", "mdl_bank_path"), ""),
    }


def _entry(member: Op, scope: Scope, placeholders: Iterator[int]) -> Json:
    registration, single = REGISTRY[member.type], len(scope.members) == 1
    inputs = [_descriptor(op, single) for op in member.inputs]
    output = _descriptor(member, single)
    unknown = any(UNKNOWN in item["shape"] for item in (*inputs, output))
    if registration.variadic:
        for position, item in enumerate(inputs):
            item |= {"dyn_index": position} | ({"param_type": "dynamic"} if single else {})
    for _ in range(registration.inputs - len(inputs)):
        inputs.append({"name": f"optional_{next(placeholders)}", "shape": OMITTED, "data_type": 0})
    # A second entry for the output says that it has several users.
    stub = {"name": f"{member.name}_1", "shape": [], "data_type": output["data_type"], "output_index": 0}
    entry: Json = {
        "name": member.name,
        "type": registration.type,
        "func_name": registration.function,
        "module_name": f"impl.{registration.function}",
        "py_module_path": _MODULE_PATH,
        "pattern": _pattern(member),
        "dynamic_compile_static": False,
        "int64mode": False,
        "unknown_shape": unknown,
        "input_desc": inputs,
        "output_desc": [output, stub | _CONSTANT_KEYS] if member in scope.reused else [output],
        "output_data_desc": [without(output, "name")],
        **(_SINGLE_OP if single else {}),
    }
    if attributes := [_attribute(declared, member) for declared in registration.attributes]:
        entry["attrs"] = attributes
    if values := [item["value"] for item in attributes if item["valid"]]:
        entry["attr_desc"] = values
    return entry


def _pattern(member: Op) -> str:
    pattern = REGISTRY[member.type].pattern
    return "Broadcast" if pattern == "ElemWise" and len({op.shape for op in member.inputs}) > 1 else pattern


def _attribute(declared: Attribute, member: Op) -> Json:
    value = member.attributes.get(declared.name, declared.default)
    if value is None:
        return {"name": declared.name, "valid": False}
    return {"name": declared.name, "dtype": declared.dtype, "value": value, "valid": True}


def _sizes(shape: Sequence[Size]) -> list[int]:
    return [size if isinstance(size, int) else UNKNOWN for size in shape] or [1]


def _descriptor(op: Op, single: bool) -> Json:
    tensor = op.description
    shape = _sizes(tensor.shape if tensor.storage is None else tensor.storage)
    storage_format, logical_format = tensor.format or ("NCHW" if len(shape) == 4 else "ND"), "NCHW"
    if op.attributes.get("format") == "NCDHW" or storage_format in _THREE_DIMENSIONAL:
        logical_format = "NCDHW"
        storage_format = storage_format if storage_format in _THREE_DIMENSIONAL else "NCDHW"
    item: Json = {
        "name": op.name,
        "shape": shape,
        "ori_shape": _sizes(tensor.shape),
        "format": storage_format,
        "ori_format": logical_format,
        **dict.fromkeys(("data_type", "dtype"), type_name(tensor.dtype)),
        **_CONSTANT_KEYS,
    }
    if tensor.value is not None:
        flat = tensor.value.reshape(-1).astype(np.float64 if tensor.dtype.is_float else item["dtype"])
        item |= {"const_value": flat.tolist(), "const_value_dtype": item["dtype"]}
    if not single:
        return item | {"output_index": 0}
    ranges = [[0, UNKNOWN] if size == UNKNOWN else [size, size] for size in shape]
    return item | {"param_type": "required", "range": ranges, "valid": True}


def _data_entries(scope: Scope, computed: Sequence[Json]) -> Iterator[Json]:
    """One for each use of a tensor from outside."""
    names, convolves = {entry["name"] for entry in computed}, scope.has_convolution
    for entry in computed:
        for position, item in enumerate(item for item in entry["input_desc"] if item["name"] not in names):
            shape = item["shape"]
            # A convolution's result has its rows and columns merged, and so has a tensor that is added to it.
            if convolves and entry["type"] == "Add" and position == 0 and len(shape) == 5:
                shape = [*shape[:2], UNKNOWN if UNKNOWN in shape[2:4] else shape[2] * shape[3], shape[4]]
            yield {"name": item["name"], "type": DATA, "output_desc": [item | {"shape": shape}]}
