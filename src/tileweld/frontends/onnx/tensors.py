"""Turns ONNX's tensors into arrays, wherever and however their elements are stored."""

from __future__ import annotations

import math
import mmap
import os
import re
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from ...errors import TileweldError
from ...ir.dtypes import HALVES, DType
from ...ir.ops import Array
from ..signature import MOST_AXES
from .source import Coded, Unreadable

DTYPES: dict[int, DType] = {
    TensorProto.BOOL: DType.BOOL,
    TensorProto.INT8: DType.I8,
    TensorProto.INT16: DType.I16,
    TensorProto.INT32: DType.I32,
    TensorProto.INT64: DType.I64,
    TensorProto.UINT8: DType.U8,
    TensorProto.UINT16: DType.U16,
    TensorProto.UINT32: DType.U32,
    TensorProto.UINT64: DType.U64,
    TensorProto.FLOAT16: DType.F16,
    TensorProto.BFLOAT16: DType.BF16,
    TensorProto.FLOAT: DType.F32,
    TensorProto.DOUBLE: DType.F64,
}
# The types of at most 8 bits, as far as this release of onnx has them.
CODED = {
    code: helper.tensor_dtype_to_np_dtype(code)
    for name, code in TensorProto.DataType.items()
    if re.fullmatch(r"FLOAT[468]E.*|U?INT[24]", name)
}
# Where the elements are listed if they are not raw bytes. All other types are in `int32_data`.
_FIELDS = {
    DType.F32: ("float_data", np.float32),
    DType.F64: ("double_data", np.float64),
    DType.I64: ("int64_data", np.int64),
    DType.U32: ("uint64_data", np.uint64),
    DType.U64: ("uint64_data", np.uint64),
}
_DAMAGED = "The model is damaged: export or download it again."


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"


class TensorReader:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder  # of the model's file, if it has one
        self.files: dict[Path, mmap.mmap | bytes] = {}

    def read(self, tensor: TensorProto, name: str, raw: bytes | None = None) -> Array | Coded | Unreadable:
        """The array is read-only. `raw` stands for the tensor's raw data."""
        if (dtype := DTYPES.get(tensor.data_type)) is None:
            return self._read_rare(tensor, name, raw)
        shape = _shape(tuple(tensor.dims), name)
        count = math.prod(shape)
        if tensor.data_location == TensorProto.EXTERNAL:
            flat = np.frombuffer(self._external(tensor, name, count * dtype.bytes), dtype.numpy)
        elif raw := raw or tensor.raw_data:
            if len(raw) != count * dtype.bytes:
                needs = f"its shape {list(shape)} needs {count * dtype.bytes}"
                raise TileweldError(f"The tensor {name!r} has {len(raw)} bytes, but {needs}. {_DAMAGED}")
            flat = np.frombuffer(raw, dtype.numpy)
        else:
            field, stored = _FIELDS.get(dtype, ("int32_data", np.int32))
            listed = np.array(getattr(tensor, field), stored)
            if listed.size != count:
                needs = f"its shape {list(shape)} needs {count}"
                raise TileweldError(f"The tensor {name!r} has {listed.size} elements, but {needs}. {_DAMAGED}")
            flat = listed.astype(np.uint16).view(dtype.numpy) if dtype in HALVES else listed.astype(dtype.numpy)
        if dtype is DType.BOOL:
            flat = flat.view(np.uint8) != 0  # kernels rely on true being exactly 1
        flat.flags.writeable = False
        return flat.reshape(shape)

    def _read_rare(self, tensor: TensorProto, name: str, raw: bytes | None) -> Coded | Unreadable:
        whole = TensorProto()
        whole.CopyFrom(tensor)
        count, dtype = math.prod(_shape(tuple(tensor.dims), name)), CODED.get(tensor.data_type)
        bits = int(re.findall(r"\d", dtype.name)[0]) if dtype else 0
        if dtype and tensor.data_location == TensorProto.EXTERNAL:
            raw, whole.data_location = bytes(self._external(tensor, name, -(-count * bits // 8))), TensorProto.DEFAULT
        if raw:
            whole.raw_data = raw
        if dtype is None:
            node = helper.make_node("Constant", [], ["value"], value=whole)
            usable = whole.data_location != TensorProto.EXTERNAL  # onnx would look for the file without our checks
            return Unreadable(f"a tensor of type {type_name(tensor.data_type)}", node.SerializeToString() * usable)
        try:
            if 8 * len(whole.raw_data) + 32 * len(whole.int32_data) < count * bits:
                raise ValueError("it has too few elements")
            codes = np.asarray(numpy_helper.to_array(whole).view(np.uint8) & (2**bits - 1))
        except (ValueError, TypeError, IndexError) as error:
            raise TileweldError(f"The tensor {name!r} cannot be read: {error}. {_DAMAGED}") from None
        codes.flags.writeable = False
        return Coded(codes, dtype)

    def read_sparse(self, tensor: SparseTensorProto, name: str) -> Array | Unreadable:
        values, indices = self.read(tensor.values, name), self.read(tensor.indices, name)
        if not isinstance(values, np.ndarray) or not isinstance(indices, np.ndarray):
            return Unreadable(f"a sparse tensor of type {type_name(tensor.values.data_type)}")
        try:
            dense = np.zeros(_shape(tuple(tensor.dims), name), values.dtype)
            dense.reshape(-1)[np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim == 2 else indices] = (
                values
            )
        except (IndexError, ValueError, TypeError, MemoryError) as error:
            raise TileweldError(f"The sparse tensor {name!r} cannot be read: {error}. {_DAMAGED}") from None
        return dense

    def _external(self, tensor: TensorProto, name: str, size: int) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"The tensor {name!r} is stored in {location!r}"
        if self._folder is None:
            raise TileweldError(f"{subject}, which cannot be found from a model in memory. Pass the model's path.")
        # Read as a Windows path, both kinds of slash separate, and a drive counts as absolute.
        if not isinstance(location, str) or (plain := PureWindowsPath(location)).anchor or ".." in plain.parts:
            raise TileweldError(f"{subject}, outside the model's folder. Save the model with its data beside it.")
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        except ValueError:
            raise TileweldError(f"{subject}, at an offset or a length that is not a number. {_DAMAGED}") from None
        if offset < 0 or length != size:
            raise TileweldError(f"{subject} as {length} bytes at {offset}, but its shape needs {size}. {_DAMAGED}")
        path = self._folder / location
        if path not in self.files:
            self.files[path] = _map(path, subject)
        if (found := len(self.files[path])) < offset + size:
            raise TileweldError(f"{subject} up to byte {offset + size}, but that file has {found}. Download it again.")
        return memoryview(self.files[path])[offset : offset + size]


def _shape(dims: tuple[int, ...], name: str) -> tuple[int, ...]:
    if len(dims) > MOST_AXES or any(size < 0 for size in dims) or math.prod(filter(None, dims)) >= 2**59:
        raise TileweldError(f"The tensor {name!r} has the impossible shape {list(dims)}. {_DAMAGED}")
    return dims


def _map(path: Path, subject: str) -> mmap.mmap | bytes:
    fix = "Put that file beside the model."
    if not os.path.isfile(path):
        raise TileweldError(f"{subject}, but there is no file {path}. {fix}")
    try:
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    except OSError as error:
        raise TileweldError(f"{subject}, which cannot be read: {error.strerror}. {fix}") from None
