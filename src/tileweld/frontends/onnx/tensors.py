"""Turns ONNX's tensors into arrays, wherever and however their elements are stored."""

from __future__ import annotations

import math
import mmap
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from ...errors import LimitError, TileweldError, genuine
from ...ir.arrays import unpacked
from ...ir.dtypes import HALVES, DType
from ...ir.limits import MEMORY_BYTES, MOST_AXES
from ...ir.ops import Array
from ...system.paths import is_file
from .source import Coded, Unreadable
from .wire import TAKEN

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
    def __init__(self, folder: Path | None, taken: Sequence[bytes] = ()) -> None:
        self._folder = folder  # of the model's file, if it has one
        self._taken = {str(position): raw for position, raw in enumerate(taken)}  # by wire.py
        self.files: dict[Path, mmap.mmap | bytes] = {}

    def read(self, tensor: TensorProto, name: str) -> Array | Coded | Unreadable:
        """The array is read-only."""
        if (dtype := DTYPES.get(tensor.data_type)) is None:
            return self._read_rare(tensor, name)
        shape = _shape(tuple(tensor.dims), name)
        count = math.prod(shape)
        if raw := self._raw(tensor, name):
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

    def embed(self, message: Any) -> None:
        """Puts the data of every tensor inside it, so that onnx never looks for a file, which it would not check."""
        if not isinstance(message, TensorProto):
            for field, value in message.ListFields():
                if field.message_type:
                    for part in [value] if hasattr(value, "ListFields") else value:
                        self.embed(part)
        elif message.external_data or message.data_location == TensorProto.EXTERNAL:
            if raw := self._raw(message, message.name):
                message.raw_data = bytes(raw)
            message.ClearField("external_data")
            message.ClearField("data_location")

    def _raw(self, tensor: TensorProto, name: str) -> bytes | memoryview:
        """Empty if the elements are listed."""
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._external(tensor, name)
        taken = [entry.value for entry in tensor.external_data if entry.key == TAKEN]
        return self._taken.get(taken[-1], b"") if taken else tensor.raw_data

    def _read_rare(self, tensor: TensorProto, name: str) -> Coded | Unreadable:
        shape, dtype = _shape(tuple(tensor.dims), name), CODED.get(tensor.data_type)
        count, bits, raw = math.prod(shape), _bits(tensor.data_type), self._raw(tensor, name)
        if dtype is None:
            node = helper.make_node("Constant", [], ["value"], value=tensor)
            return Unreadable(f"a tensor of type {type_name(tensor.data_type)}", node.SerializeToString())
        try:
            if (8 * len(raw) or 32 * len(tensor.int32_data)) < count * bits:
                raise ValueError("it has too few elements")
            if raw and 8 % bits == 0:
                packed = np.frombuffer(raw, np.uint8)
                codes = (packed if bits == 8 else unpacked(packed, bits)).reshape(-1)[:count].reshape(shape)
            else:
                whole = TensorProto.FromString(tensor.SerializeToString())
                self.embed(whole)
                codes = np.asarray(numpy_helper.to_array(whole).view(np.uint8) & (2**bits - 1))
        except genuine(ValueError, TypeError, IndexError) as error:
            raise TileweldError(f"The tensor {name!r} cannot be read: {error}. {_DAMAGED}") from None
        codes.flags.writeable = False
        return Coded(codes, dtype)

    def read_sparse(self, tensor: SparseTensorProto, name: str) -> Array | Unreadable:
        values, indices = self.read(tensor.values, name), self.read(tensor.indices, name)
        if not isinstance(values, np.ndarray) or not isinstance(indices, np.ndarray):
            return Unreadable(f"a sparse tensor of type {type_name(tensor.values.data_type)}")
        shape = _shape(tuple(tensor.dims), name)
        if math.prod(shape) * values.itemsize > MEMORY_BYTES:
            raise LimitError(f"The sparse tensor {name!r} is {list(shape)}, which this machine's memory cannot hold.")
        try:
            dense = np.zeros(shape, values.dtype)
            dense.reshape(-1)[np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim == 2 else indices] = (
                values
            )
        except genuine(IndexError, ValueError, TypeError) as error:
            raise TileweldError(f"The sparse tensor {name!r} cannot be read: {error}. {_DAMAGED}") from None
        return dense

    def _external(self, tensor: TensorProto, name: str) -> memoryview:
        size = -(-math.prod(_shape(tuple(tensor.dims), name)) * _bits(tensor.data_type) // 8)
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
        except genuine(ValueError):
            raise TileweldError(f"{subject}, at an offset or a length that is not a number. {_DAMAGED}") from None
        if offset < 0 or length != size:
            raise TileweldError(f"{subject} as {length} bytes at {offset}, but its shape needs {size}. {_DAMAGED}")
        path = self._folder / location
        if path not in self.files:
            self.files[path] = _map(path, subject)
        if (found := len(self.files[path])) < offset + size:
            raise TileweldError(f"{subject} up to byte {offset + size}, but that file has {found}. Download it again.")
        return memoryview(self.files[path])[offset : offset + size]


def _bits(code: int) -> int:
    """Of an element in raw data. Strings and unknown types have no such form."""
    if code in DTYPES:
        return 8 * DTYPES[code].bytes
    if code in CODED:
        return int(re.findall(r"\d", CODED[code].name)[0])
    return 64 if code == TensorProto.COMPLEX64 else 128 if code == TensorProto.COMPLEX128 else 0


def _shape(dims: tuple[int, ...], name: str) -> tuple[int, ...]:
    if len(dims) > MOST_AXES:
        raise LimitError(f"The tensor {name!r} has over {MOST_AXES} axes, which is tileweld's limit. Merge some.")
    if any(size < 0 for size in dims) or math.prod(filter(None, dims)) >= 2**59:
        raise TileweldError(f"The tensor {name!r} has the impossible shape {list(dims)}. {_DAMAGED}")
    return dims


def _map(path: Path, subject: str) -> mmap.mmap | bytes:
    fix = "Put that file beside the model."
    if not is_file(path):
        raise TileweldError(f"{subject}, but there is no file {path}. {fix}")
    try:
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    except genuine(OSError) as error:
        raise TileweldError(f"{subject}, which cannot be read: {error.strerror}. {fix}") from None
