"""The protobuf messages behind `asc_graph` and `compute_graph`, built from tables so that no protoc is needed.

A field is `name=number`, then `:type` unless it is an integer, then `*` if it repeats. `{K,V}` is a map.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

from google.protobuf import (  # type: ignore[import-untyped,unused-ignore]
    descriptor_pb2,
    descriptor_pool,
    message_factory,
)

Message: TypeAlias = Any  # its classes are made at run time

UNPUBLISHED = "Unpublished"  # the type of the messages whose fields we do not know, and do not need
OLD_ALIGN = "align=100"  # older dumps write an axis's alignment as a number

_MESSAGES = {
    "AscGraphDef": "asc_graph_attr=1:AscGraphAttr asc_node=2:AscNode* graph_name=3:string",
    "AscGraphAttr": "tiling_key=1 axis=2:Axis* type=3 size_var=4:string*",
    "Axis": "id=1 name=2:string axis_type=3 bind_block=4:bool size=5:string align=6:string from=7* "
    "split_pair_other_id=8 allow_oversize_axis=9:bool allow_unaligned_tail=10:bool",
    "AscNode": "input_src=1:InputSource* outputs=2:AscTensor* attr=3:AscNodeAttr ir_def=4:IrDef",
    "InputSource": "src_node_name=1:string src_out_index=2",
    "AscTensor": "attr=1:AscTensorAttr",
    "AscTensorAttr": "dtype=1 axis_ids=2* repeats=3:string* strides=4:string* vectorized_axis=5* "
    "vectorized_strides=6:string* mem=7:Mem que=8:Que buf=9:Buf opt=10:Opt",
    "Mem": "tensor_id=1 alloc_type=2 position=3 hardware=4 buf_ids=5* name=6:string reuse_id=7",
    "Que": "id=1 depth=2 buf_num=3 name=4:string",
    "Buf": "id=1 name=2:string",
    "Opt": "reuse_id=1 ref_tensor=2 merge_scope=3",
    "AscNodeAttr": "name=1:string type=2:string sched=3:Sched api=4:Api ir_attr_def=5:Attrs tmp_buffers=6:TmpBuffer*",
    "Sched": "exec_order=1 axis=2* loop_axis=3 exec_condition=4",
    "Api": "type=1 compute_type=2 unit=3",
    "Attrs": "attr=1:{string,AttrDef}",
    "TmpBuffer": "buf_desc=1:BufDesc mem=2:Mem id=3",
    "BufDesc": "size=1:string life_time_axis_id=2",
    "IrDef": "input_names=1:string* output_names=2:string* input_ir_type=3* output_ir_type=4* type=5:string "
    "input_nums=6* output_nums=7*",
    "GraphDef": "name=1:string input=4:string* output=5:string* op=6:OpDef* attr=11:{string,AttrDef} "
    "attr_groups=12:AttrGroups",
    "OpDef": "name=1:string type=2:string input=5:string* attr=10:{string,AttrDef} attr_groups=11:AttrGroups "
    "has_out_attr=20:bool id=21 stream_id=22 input_name=23:string* src_name=24:string* src_index=25* "
    "dst_name=26:string* dst_index=27* input_i=28* output_i=29* workspace=30* workspace_bytes=31* "
    "is_input_const=32:bool* input_desc=33:TensorDescriptor* output_desc=34:TensorDescriptor* "
    "subgraph_name=35:string*",
    "TensorDescriptor": "name=1:string dtype=2:DataType shape=3:ShapeDef layout=4:string attr=5:{string,AttrDef} "
    "attr_groups=6:AttrGroups has_out_attr=9:bool size=10 weight_size=11 reuse_input=12:bool output_tensor=13:bool "
    "device_type=14:string input_tensor=15:bool real_dim_cnt=16 reuse_input_index=17 data_offset=18 cmps_size=19 "
    "cmps_tab=20:string cmps_tab_offset=21",
    "ShapeDef": "dim=1*",
    "AttrDef": "list=1:ListValue s=2:bytes i=3 f=4:float b=5:bool bt=7:bytes func=10:NamedAttrs "
    "td=11:TensorDescriptor t=12:TensorDef g=13:GraphDef list_list_int=14:Unpublished dt=15 "
    "list_list_float=16:Unpublished expression=17:bytes",
    "ListValue": "s=2:bytes* i=3* f=4:float* b=5:bool* bt=7:bytes* td=8:TensorDescriptor* t=9:TensorDef* "
    "g=10:GraphDef* na=11:NamedAttrs* dt=12* val_type=20:ListValueType",
    "NamedAttrs": "name=1:string attr=2:{string,AttrDef}",
    "TensorDef": "desc=1:TensorDescriptor data=2:bytes",
    "AttrGroups": "other_group_def=1:Unpublished attr_group_def=2:AttrGroup*",
    "AttrGroup": "op_attr_group=2:Unpublished tensor_attr_group=3:TensorAttrGroup shape_env_attr_group=4:ShapeEnv "
    "asc_graph_attr_group=5:AscGraphAttr asc_node_attr_group=6:AscNodeAttr asc_tensor_attr_group=7:AscTensorAttr",
    "TensorAttrGroup": "origin_symbol_shape=1:string* symbolic_value=2:string*",
    "ShapeEnv": "symbol_to_value=1:{string,int64} value_to_symbol=2:{int64,Unpublished} "
    "symbol_to_source=3:{string,SymbolSource} replacements=4:{string,Unpublished} symbol_check_infos=5:Check* "
    "symbol_assert_infos=6:Check* shape_setting=7:Unpublished unique_sym_id=8",
    "SymbolSource": "input_data_idx=1 dim_idx=2",
    "Check": "expr=1:string file=2:string line=3 dfx=4:string",
    UNPUBLISHED: "",
}
_ONE_OF = ("AttrDef", "AttrGroup")  # whose fields exclude each other, and so are written even when 0

_LISTS = "NONE STRING INT FLOAT BOOL BYTES TENSOR_DESC TENSOR GRAPH NAMED_ATTRS DATA_TYPE"
_TYPES = "UNDEFINED FLOAT FLOAT16 INT8 UINT8 INT16 UINT16 INT32 INT64 UINT32 UINT64 BOOL DOUBLE"
_ENUMS: Mapping[str, Mapping[str, int]] = {
    "ListValueType": {f"VT_LIST_{name}": number for number, name in enumerate(_LISTS.split())},
    "DataType": {f"DT_{name}": number for number, name in enumerate(_TYPES.split())} | {"DT_BF16": 27},
}

_PACKAGE = "ascir"
_FIELD = re.compile(r"(\w+)=(\d+)(?::(\w+)|:\{(\w+),(\w+)\})?(\*?)")
_Field = descriptor_pb2.FieldDescriptorProto


def new(name: str, *, old: bool = False) -> Message:
    """An empty message. The `old` schema differs only in `OLD_ALIGN`."""
    return message_factory.GetMessageClass(_pool(old).FindMessageTypeByName(f"{_PACKAGE}.{name}"))()


@cache
def _pool(old: bool) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="ascir.proto", package=_PACKAGE, syntax="proto3")
    for name, values in _ENUMS.items():
        file.enum_type.add(name=name, value=[{"name": key, "number": number} for key, number in values.items()])
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        _add_fields(message, fields.replace("align=6:string", OLD_ALIGN) if old else fields)
        if name in _ONE_OF:
            message.oneof_decl.add(name="value")
            for field in message.field:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _add_fields(message: Message, fields: str) -> None:
    for name, number, kind, key, value, star in _FIELD.findall(fields):
        label = _Field.LABEL_REPEATED if star or key else _Field.LABEL_OPTIONAL
        field = message.field.add(name=name, number=int(number), label=label)
        if key:
            entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry", options={"map_entry": True})
            _add_fields(entry, f"key=1:{key} value=2:{value}")
            kind = f"{message.name}.{entry.name}"
        if kind[:1].isupper():
            field.type = _Field.TYPE_ENUM if kind in _ENUMS else _Field.TYPE_MESSAGE
            field.type_name = f".{_PACKAGE}.{kind}"
        else:
            field.type = _Field.Type.Value(f"TYPE_{(kind or 'int64').upper()}")
